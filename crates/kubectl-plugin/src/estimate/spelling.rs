//! Finds fields that the API server would refuse or drop, which would leave sizes at defaults that nobody meant.

use serde_json::Value;
use sparkquota_footprint::BadValue;
use sparkquota_footprint::launcher::Fields;

/// What people write for a size where it does not belong.
const SIZES: [&str; 10] =
    ["resources", "requests", "limits", "replicas", "cpu", "cores", "memory", "instances", "driver", "executor"];

pub fn misspelt(fields: &Fields, spec: &Value) -> Option<BadValue> {
    for (place, known) in fields.of_sizes {
        let Some(Value::Object(written)) = spec.pointer(place) else { continue };
        for key in written.keys().filter(|key| !known.contains(&key.as_str())) {
            let is_near = |name: &&&str| strsim::damerau_levenshtein(&name.to_lowercase(), &key.to_lowercase()) <= 1;
            let advice = match known.iter().find(is_near) {
                Some(name) => format!("write {name}"),
                None if SIZES.contains(&key.as_str()) => fields.advice.to_owned(),
                None => continue,
            };
            let parent = format!("spec{}", place.replace('/', "."));
            return Some(BadValue::new(parent, key, format!("is not a field; {advice}")));
        }
    }
    None
}

/// The required fields that it lacks, as a patch or an excerpt does.
pub fn missing(fields: &Fields, spec: &Value) -> Vec<String> {
    fields.required.iter().filter(|name| spec.get(name).is_none()).map(|name| format!("spec.{name}")).collect()
}
