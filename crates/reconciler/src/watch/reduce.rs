//! What is kept of each kind of object.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ResourceQuotaSpec, ResourceQuotaStatus};
use serde::Deserialize;
use sparkquota_footprint::launcher::{Declared, Object};
use sparkquota_footprint::pod::{Pod, text};
use sparkquota_footprint::{Labels, Resource, Resources, marks, quantity};
use sparkquota_ledger::Millis;

use super::Source;
use crate::spec::TemplateObject;
use crate::{PoolObject, QuotaObject, amounts};

/// GKE limits the pods of every namespace, far above what most use. So a limit on a count matters only from here on.
const NEAR_PERCENT: i128 = 80;

pub enum Item {
    Declared(Box<Declared>),
    Quota(Box<QuotaObject>),
    Pool(Box<PoolObject>),
    Template(Box<TemplateObject>),
    AnyNamespace(NamespaceFacts),
    Node(NodeFacts),
    Namespace(NamespaceMarks),
    /// A ResourceQuota that can refuse what a job creates, with the limit that would.
    Overlap(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamespaceMarks {
    /// Since when its pods are gated; `None` if its marks are not as we write them.
    pub since: Option<Millis>,
    pub quotas: String,
    pub quota_labels: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeFacts {
    pub labels: Labels,
    pub allocatable: Resources,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamespaceFacts {
    pub labels: Labels,
    pub is_terminating: bool,
}

/// A pod of a DaemonSet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Daemon {
    pub node: Box<str>,
    pub size: Resources,
}

impl Daemon {
    pub fn of(pod: &Pod) -> Option<Self> {
        pod.metadata.owner_references.iter().find(|owner| owner.kind == "DaemonSet")?;
        Some(Self { node: text(&pod.spec.node_name).into(), size: pod.spec.requests(&pod.status).ok()? })
    }
}

impl Item {
    /// `None` for an object that is of no concern.
    pub fn of(source: Source, object: &Object) -> Option<Self> {
        match source {
            Source::Pods(_) | Source::Daemons => None,
            Source::Declared(launcher) => {
                let kind = launcher.kind()?;
                (kind.predicts)(object).then(|| Self::Declared(Box::new(kind.reduce(object))))
            }
            Source::Quotas => Some(Self::Quota(Box::new(QuotaObject::of(object)))),
            Source::Pools => Some(Self::Pool(Box::new(PoolObject::of(object)))),
            Source::Templates => Some(Self::Template(Box::new(TemplateObject::of(object)))),
            Source::AllNamespaces => Some(Self::AnyNamespace(NamespaceFacts {
                labels: object.metadata.labels.iter().collect(),
                is_terminating: object.metadata.deletion_timestamp.is_some(),
            })),
            Source::Nodes => usable_node(object).map(Self::Node),
            Source::Namespaces => Some(Self::Namespace(namespace_marks(object))),
            Source::ResourceQuotas => limit_in_the_way(object).map(Self::Overlap),
        }
    }
}

fn usable_node(node: &Object) -> Option<NodeFacts> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Spec {
        unschedulable: bool,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Status {
        allocatable: BTreeMap<String, String>,
        conditions: Vec<Condition>,
    }
    #[derive(Deserialize)]
    struct Condition {
        r#type: String,
        status: String,
    }
    let (spec, status): (Spec, Status) = (node.spec().ok()?, node.status().ok()?);
    let is_down = status.conditions.iter().any(|it| it.r#type == "Ready" && it.status != "True");
    if spec.unschedulable || is_down || node.metadata.deletion_timestamp.is_some() {
        return None;
    }
    let all = amounts::from_figures(&status.allocatable);
    let compute = all.iter().filter(|(resource, _)| resource.is_compute());
    let allocatable = compute.map(|(resource, amount)| (resource.clone(), amount)).collect();
    Some(NodeFacts { labels: node.metadata.labels.iter().collect(), allocatable })
}

fn namespace_marks(namespace: &Object) -> NamespaceMarks {
    let meta = &namespace.metadata;
    let is_ours = meta.labels.get(marks::ENFORCE_LABEL).is_some_and(|value| value.0 == "true");
    let since = meta.annotation(marks::ENFORCED_SINCE).and_then(|seconds| seconds.parse::<u32>().ok());
    NamespaceMarks {
        since: since.filter(|_| is_ours).map(|seconds| Millis::from(seconds) * 1000),
        quotas: meta.annotation(marks::QUOTAS).unwrap_or_default().to_owned(),
        quota_labels: meta.annotation(marks::QUOTA_LABELS).unwrap_or_default().to_owned(),
    }
}

fn limit_in_the_way(quota: &Object) -> Option<String> {
    let (spec, status): (ResourceQuotaSpec, ResourceQuotaStatus) = (quota.spec().ok()?, quota.status().ok()?);
    // Spark's pods have requests and no deadline. A scope by priority class is how administrators leave them out.
    let selected = spec.scope_selector.iter().flat_map(|selector| selector.match_expressions.iter().flatten());
    let mut scopes = spec.scopes.iter().flatten().chain(selected.map(|expression| &expression.scope_name));
    if !scopes.all(|scope| scope == "NotBestEffort" || scope == "NotTerminating") {
        return None;
    }
    for (key, hard) in spec.hard.iter().flatten() {
        let is_near = || {
            let used = status.used.as_ref()?.get(key)?;
            let [used, hard] = [used, hard].map(|amount| quantity::parse(&Resource::Pods, &amount.0).ok());
            Some(used? > 0 && used? * 100 >= hard? * NEAR_PERCENT)
        };
        if is_on_requests(key) || (is_on_what_a_job_creates(key) && is_near() == Some(true)) {
            return Some(key.clone());
        }
    }
    None
}

fn is_on_requests(key: &str) -> bool {
    let name = ["requests.", "limits."].iter().find_map(|prefix| key.strip_prefix(prefix));
    let resource = Resource::named(name.unwrap_or(key));
    resource == Resource::Cpu || resource.is_bytes() || (key.starts_with("requests.") && key.contains('/'))
}

/// A held driver has its Service and its ConfigMap, and a held executor its volume claims.
fn is_on_what_a_job_creates(key: &str) -> bool {
    // As in `count/services`, or `fast.storageclass.storage.k8s.io/requests.storage`.
    let name = key.rsplit('/').next().unwrap_or(key);
    ["pods", "persistentvolumeclaims", "requests.storage", "services", "configmaps"].contains(&name)
}
