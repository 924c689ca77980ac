//! History's objects in the Kubernetes API: their names, labels and JSON.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::{Value, json};
use sparkquota_crd::HistorySpec;
use sparkquota_footprint::launcher::{Metadata, Object as ApiObject};
use sparkquota_history::{FORMAT, Object, Part, Place};
use sparkquota_ledger::Millis;

use crate::clock::timestamp;
use crate::stored::API_VERSION;

/// `current`, `totals` or `runs`.
pub const PART: &str = "sparkquota.io/part";
/// Whose history it is.
pub const NAMESPACE: &str = "sparkquota.io/namespace";
/// These two repeat the spec, so that a list can select by them. The time is in milliseconds since 1970.
pub const AS_OF: &str = "sparkquota.io/as-of";
pub(super) const FORMAT_LABEL: &str = "sparkquota.io/format";
/// An annotation: see [`Object::bytes`].
const BYTES: &str = "sparkquota.io/bytes";

fn kind(place: Place) -> &'static str {
    match place {
        Place::Namespace => "SparkQuotaHistory",
        Place::Archive => "SparkQuotaArchive",
    }
}

/// The path of the objects of one namespace, or of all.
pub fn collection(place: Place, namespace: Option<&str>) -> String {
    match (place, namespace) {
        (Place::Namespace, Some(namespace)) => {
            format!("/apis/{API_VERSION}/namespaces/{namespace}/sparkquotahistories")
        }
        (Place::Namespace, None) => format!("/apis/{API_VERSION}/sparkquotahistories"),
        (Place::Archive, _) => format!("/apis/{API_VERSION}/sparkquotaarchives"),
    }
}

pub fn label_of(part: Part) -> &'static str {
    match part {
        Part::Current => "current",
        Part::Totals => "totals",
        Part::Runs(_) => "runs",
    }
}

pub(super) fn name(place: Place, namespace: &str, part: Part) -> String {
    match (place, part) {
        (Place::Namespace, Part::Runs(after)) => format!("runs-{after}"),
        (Place::Namespace, _) => label_of(part).to_owned(),
        (Place::Archive, _) => format!("{namespace}.{}", label_of(part)),
    }
}

/// Its namespace and its part. `None` for a name that we never give.
pub fn identify(place: Place, meta: &Metadata) -> Option<(&str, Part)> {
    let (namespace, name) = match place {
        Place::Namespace => (meta.namespace.as_str(), meta.name.as_str()),
        Place::Archive => meta.name.split_once('.')?,
    };
    match name {
        "current" => Some((namespace, Part::Current)),
        "totals" => Some((namespace, Part::Totals)),
        _ => Some((namespace, Part::Runs(name.strip_prefix("runs-")?.parse().ok()?))),
    }
}

/// For messages.
pub fn title(place: Place, namespace: &str, name: &str) -> String {
    match place {
        Place::Namespace => format!("{} {namespace}/{name}", kind(place)),
        Place::Archive => format!("{} {name}", kind(place)),
    }
}

pub(super) fn bytes_of(meta: &Metadata) -> usize {
    meta.annotation(BYTES).and_then(|bytes| bytes.parse::<u32>().ok()).unwrap_or(0) as usize
}

pub fn as_of(meta: &Metadata) -> Option<Millis> {
    meta.labels.get(AS_OF)?.0.parse().ok()
}

pub fn encode(place: Place, namespace: &str, part: Part, object: &Object, version: Option<&str>) -> Value {
    let spec = HistorySpec {
        format: FORMAT.cast_signed(),
        as_of: MicroTime(timestamp(object.as_of)),
        chunks: object.chunks.iter().map(|(name, chunk)| (name.clone(), BASE64_STANDARD.encode(chunk))).collect(),
    };
    let labels = json!({PART: label_of(part), NAMESPACE: namespace, AS_OF: object.as_of.to_string(), FORMAT_LABEL: FORMAT.to_string()});
    let metadata = json!({
        "name": name(place, namespace, part), "resourceVersion": version,
        "labels": labels, "annotations": {BYTES: object.bytes.to_string()},
    });
    json!({"apiVersion": API_VERSION, "kind": kind(place), "metadata": metadata, "spec": spec})
}

/// The error says what is wrong with it.
pub fn decode(stored: &ApiObject) -> Result<Object, String> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        format: i64,
    }
    if let Ok(Some(Versioned { format })) = stored.spec()
        && format != i64::from(FORMAT)
    {
        return Err(format!("spec.format is {format}, and this release reads {FORMAT}"));
    }
    let spec: Option<HistorySpec> = stored.spec().map_err(|bad| bad.to_string())?;
    let spec = spec.ok_or("spec is missing")?;
    let mut chunks = BTreeMap::new();
    for (name, text) in spec.chunks {
        let chunk = BASE64_STANDARD.decode(text).map_err(|error| format!("spec.chunks.{name} is damaged ({error})"))?;
        chunks.insert(name, chunk);
    }
    Ok(Object { as_of: spec.as_of.0.as_millisecond(), bytes: bytes_of(&stored.metadata), chunks })
}
