use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One part of a namespace's history.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sparkquota.io",
    version = "v1alpha1",
    kind = "SparkQuotaHistory",
    plural = "sparkquotahistories",
    shortname = "sqh",
    namespaced,
    doc = "Records of runs and daily totals. The operator writes it, and `kubectl sparkquota history` reads it.",
    printcolumn(name = "As of", type_ = "string", json_path = ".spec.asOf"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct HistorySpec {
    /// The version of the chunks' format. An operator leaves an object alone if this is higher than its own.
    pub format: i32,
    /// The moment up to which it has counted.
    pub as_of: MicroTime,
    /// Each is JSON, in gzip, in base64.
    pub chunks: BTreeMap<String, String>,
}

/// A copy of one part of a namespace's history.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sparkquota.io",
    version = "v1alpha1",
    kind = "SparkQuotaArchive",
    shortname = "sqa",
    doc = "A copy of a namespace's totals, which outlives the namespace. The operator writes it.",
    printcolumn(name = "As of", type_ = "string", json_path = ".spec.asOf"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct ArchiveSpec {
    #[serde(flatten)]
    pub copy: HistorySpec,
}
