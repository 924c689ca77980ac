//! Changes objects as they are created. It reads no ledger. The chart's gate-policy.yaml does the same in CEL.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use sparkquota_footprint::launcher::submit::PROPERTIES_KEY;
use sparkquota_footprint::launcher::{Launcher, Object, apache};
use sparkquota_footprint::marks;
use sparkquota_footprint::spark::defaults;

use super::review::Request;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodSpec {
    node_name: Option<IgnoredAny>,
    scheduling_gates: Option<Vec<Value>>,
}

fn add(path: impl Into<String>, value: Value) -> Value {
    json!({"op": "add", "path": path.into(), "value": value})
}

pub fn answer(request: &Request, delegated: bool) -> Value {
    let mut patch = Vec::new();
    let kind = request.kind.kind.as_str();
    match kind {
        "Pod" if request.old_object.is_none() => patch.extend(gate(&request.object)),
        "ConfigMap" => patch.extend(add_spark_defaults(request)),
        // The operator's probe.
        "Event" => patch.push(add("/metadata/annotations", json!({marks::GATED_BY: "webhook"}))),
        _ => {}
    }
    // On an edit too, as `kubectl replace` brings the timeouts back. That operator reruns nothing for it.
    if request.launcher_kind().is_some_and(|kind| kind.launcher == Launcher::Apache) {
        patch.extend(lift_start_timeouts(&request.object));
    }
    let has_a_user = !matches!(kind, "ConfigMap" | "Event");
    if has_a_user && !delegated {
        patch.extend(name_user(request));
    }
    if patch.is_empty() {
        return json!({"allowed": true});
    }
    json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(Value::from(patch).to_string())})
}

fn gate(pod: &Object) -> Option<Value> {
    // The API server refuses a gate on a pod that names its node.
    let spec = pod.spec::<PodSpec>().ok().filter(|spec| spec.node_name.is_none())?;
    let (mut gates, ours) = (spec.scheduling_gates.unwrap_or_default(), json!({"name": marks::GATE}));
    (!gates.contains(&ours)).then(|| {
        gates.push(ours);
        add("/spec/schedulingGates", gates.into())
    })
}

/// The creator, who stays the same through later edits.
fn name_user(request: &Request) -> Option<Value> {
    let user = request
        .old_object
        .as_ref()
        .map_or(Some(request.user_info.username.as_str()), |old| old.metadata.annotation(marks::USER));
    let (meta, path) = (&request.object.metadata, format!("/metadata/annotations/{}", marks::USER.replace('/', "~1")));
    match user {
        _ if meta.annotation(marks::USER) == user => None,
        None => Some(json!({"op": "remove", "path": path})),
        Some(user) if meta.annotations.is_empty() => Some(add("/metadata/annotations", json!({marks::USER: user}))),
        Some(user) => Some(add(path, user.into())),
    }
}

/// Waiting must not fail a job. A timeout that the user set stays.
fn lift_start_timeouts(application: &Object) -> Option<Value> {
    let [tolerations, timeouts] = apache::TIMEOUTS_PATH;
    let mut spec = application.spec::<serde_json::Map<String, Value>>().ok().filter(|spec| !spec.is_empty())?;
    let mut lifted = spec.remove(tolerations).filter(|given| !given.is_null()).unwrap_or_else(|| json!({}));
    let config = lifted.as_object_mut()?.entry(timeouts).or_insert_with(|| json!({})).as_object_mut()?;
    for timeout in apache::START_TIMEOUTS {
        config.entry(timeout).or_insert(0.into());
    }
    Some(add(format!("/spec/{tolerations}"), lifted))
}

/// A driver's ConfigMap is immutable, and Spark's operators apply it again. So an edit gets the defaults exactly if
/// what is stored has them.
fn add_spark_defaults(request: &Request) -> Option<Value> {
    let properties = |object: &Object| object.data::<BTreeMap<String, String>>().ok()?.remove(PROPERTIES_KEY);
    let has_defaults = |text: &str| text.starts_with(defaults::HEADER);
    let text = properties(&request.object).filter(|text| !has_defaults(text))?;
    if let Some(stored) = &request.old_object {
        properties(stored).filter(|text| has_defaults(text))?;
    }
    Some(add(format!("/data/{PROPERTIES_KEY}"), defaults::with_defaults(&text).into()))
}
