use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::SparkQuotaSpec;

/// One SparkQuota, for many namespaces.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sparkquota.io",
    version = "v1alpha1",
    kind = "SparkQuotaTemplate",
    shortname = "sqt",
    doc = "Keeps a SparkQuota of its own name in each matching namespace that has no quota without a selector.",
    status = "SparkQuotaTemplateStatus",
    validation = Rule::new("self.metadata.name.size() <= 63").message("metadata.name may have at most 63 characters"),
    printcolumn(name = "Mode", type_ = "string", json_path = ".spec.quota.mode"),
    printcolumn(name = "Namespaces", type_ = "integer", json_path = ".status.namespaces"),
    printcolumn(name = "Quotas", type_ = "integer", json_path = ".status.quotas"),
    printcolumn(name = "Own", type_ = "integer", json_path = ".status.ownQuotas"),
    printcolumn(name = "State", type_ = "string", json_path = ".status.state"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct SparkQuotaTemplateSpec {
    /// `{}` is every namespace. Where several templates match, the first by name applies.
    pub namespace_selector: LabelSelector,
    /// A SparkQuota's spec, without `pause`, `boosts` and `caps`. Those are set on each quota, and stay there.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!has(self.pause) && !has(self.boosts) && !has(self.caps)",
        "message": "pause, boosts and caps cannot be in a template; set them on a quota, or pause the pool",
    }]))]
    pub quota: SparkQuotaSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SparkQuotaTemplateStatus {
    /// The generation of the spec that this status reflects.
    pub observed_generation: i64,
    /// How many its selector matches.
    pub namespaces: i64,
    /// How many of those have its quota, as it is written now.
    pub quotas: i64,
    /// How many of those have a quota of their own instead.
    pub own_quotas: i64,
    /// The most pressing condition, or `OK`.
    pub state: String,
    /// `Ready`; and `Overlap`, while another template matches one of its namespaces.
    pub conditions: Vec<Condition>,
}
