//! A SparkQuotaTemplate, and what is kept of a quota that comes from one.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::value::to_raw_value;
use serde_json::{Map, Value};
use sparkquota_crd::SparkQuotaTemplateStatus;
use sparkquota_footprint::launcher::Object;
use sparkquota_footprint::{BadValue, Selector, marks};

use super::{QuotaObject, selector};

/// These are set on each quota by whoever is on call, and a template leaves them as they are.
const CONTROLS: [&str; 3] = ["pause", "boosts", "caps"];
const APPLIED_BY_KUBECTL: &str = "kubectl.kubernetes.io/last-applied-configuration";

type Spec = Map<String, Value>;

fn checksum(spec: &Spec) -> u32 {
    crc32fast::hash(&serde_json::to_vec(spec).unwrap_or_default())
}

#[derive(Clone, Debug)]
pub(crate) struct Templated {
    /// Of its spec without the controls.
    pub checksum: u32,
    pub controls: Spec,
}

impl Templated {
    /// `None` if it is a team's own. That includes one that somebody has applied over the template's.
    pub(super) fn of(quota: &Object) -> Option<Self> {
        let meta = &quota.metadata;
        if meta.labels.get(marks::TEMPLATE)?.0 != meta.name || meta.annotation(APPLIED_BY_KUBECTL).is_some() {
            return None;
        }
        let mut spec: Spec = quota.spec().unwrap_or_default();
        let controls = CONTROLS.into_iter().filter_map(|field| spec.remove_entry(field)).collect();
        Some(Self { checksum: checksum(&spec), controls })
    }
}

#[derive(Debug)]
pub struct TemplateObject {
    pub generation: i64,
    /// `None` if its spec has problems. Its quotas then stay as they are.
    pub selector: Option<Selector>,
    pub problems: Vec<BadValue>,
    pub quota: Spec,
    pub checksum: u32,
    pub enforces: bool,
    pub pool: Option<String>,
    pub status: SparkQuotaTemplateStatus,
}

impl TemplateObject {
    pub fn of(object: &Object) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Stored {
            namespace_selector: LabelSelector,
            quota: Spec,
        }
        let mut problems = Vec::new();
        let stored: Stored = object.spec().unwrap_or_else(|problem| {
            problems.push(problem);
            Stored::default()
        });
        let selector = selector("spec.namespaceSelector", stored.namespace_selector, &mut problems);
        let quota = QuotaObject::of(&Object { spec: to_raw_value(&stored.quota).ok(), ..Object::default() });
        for problem in quota.problems {
            problems.push(BadValue { field: problem.field.replacen("spec", "spec.quota", 1), ..problem });
        }
        Self {
            generation: object.metadata.generation,
            selector: problems.is_empty().then_some(selector),
            problems,
            checksum: checksum(&stored.quota),
            quota: stored.quota,
            enforces: quota.rules.enforce,
            pool: quota.rules.sharing.parent.clone(),
            status: object.status().unwrap_or_default(),
        }
    }
}
