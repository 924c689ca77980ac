//! The few fields of a Pod that matter here, and Kubernetes' rule for what a pod requests.
//!
//! Pods arrive as protobuf (the tags are those of `k8s.io/api/core/v1/generated.proto`) and pod templates as JSON or
//! YAML. All other fields, the environment among them, are skipped without being read. Free text is kept as bytes:
//! the API server does not promise that it is UTF-8.

use std::collections::BTreeMap;

use prost::Message;
use serde::{Deserialize, Deserializer};

use crate::{BadValue, Resource, Resources, quantity};

/// No node offers more kinds of resource than this, so a pod that names more never runs. The rest are not tracked.
pub const MAX_RESOURCES: usize = 32;

#[derive(Clone, PartialEq, Message)]
pub struct Pod {
    #[prost(message, required, tag = "1")]
    pub metadata: Metadata,
    #[prost(message, required, tag = "2")]
    pub spec: PodSpec,
    #[prost(message, required, tag = "3")]
    pub status: PodStatus,
}

#[derive(Clone, PartialEq, Message)]
pub struct Metadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
    #[prost(string, tag = "5")]
    pub uid: String,
    #[prost(string, tag = "6")]
    pub resource_version: String,
    #[prost(message, required, tag = "8")]
    pub creation_timestamp: Time,
    #[prost(message, optional, tag = "9")]
    pub deletion_timestamp: Option<Time>,
    #[prost(int64, tag = "10")]
    pub deletion_grace_period_seconds: i64,
    #[prost(btree_map = "string, string", tag = "11")]
    pub labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, bytes", tag = "12")]
    pub annotations: BTreeMap<String, Vec<u8>>,
    #[prost(message, repeated, tag = "13")]
    pub owner_references: Vec<OwnerReference>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Time {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct OwnerReference {
    #[prost(bytes, tag = "1")]
    pub kind: Vec<u8>,
    #[prost(bytes, tag = "3")]
    pub name: Vec<u8>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    #[prost(message, repeated, tag = "1")]
    #[serde(skip)]
    pub volumes: Vec<Volume>,
    #[prost(message, repeated, tag = "2")]
    #[serde(deserialize_with = "null_is_empty")]
    pub containers: Vec<Container>,
    #[prost(message, repeated, tag = "20")]
    #[serde(deserialize_with = "null_is_empty")]
    pub init_containers: Vec<Container>,
    #[prost(int32, tag = "25")]
    #[serde(skip)]
    pub priority: i32,
    #[prost(btree_map = "string, message", tag = "32")]
    #[serde(deserialize_with = "null_is_empty")]
    pub overhead: ResourceList,
    #[prost(message, repeated, tag = "38")]
    #[serde(skip)]
    pub scheduling_gates: Vec<Named>,
    #[prost(message, optional, tag = "40")]
    pub resources: Option<Requirements>,
}

/// A pod template, inside a custom resource or as a file.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Template {
    #[serde(default, deserialize_with = "null_is_empty")]
    pub spec: PodSpec,
}

#[derive(Clone, PartialEq, Message)]
pub struct Named {
    #[prost(bytes, tag = "1")]
    pub name: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Volume {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub source: VolumeSource,
}

#[derive(Clone, PartialEq, Message)]
pub struct VolumeSource {
    #[prost(message, optional, tag = "19")]
    pub config_map: Option<ConfigMapSource>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ConfigMapSource {
    #[prost(message, required, tag = "1")]
    pub reference: Named,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "8")]
    #[serde(deserialize_with = "null_is_empty")]
    pub resources: Requirements,
    #[prost(string, optional, tag = "24")]
    pub restart_policy: Option<String>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct Requirements {
    #[prost(btree_map = "string, message", tag = "1")]
    #[serde(deserialize_with = "null_is_empty")]
    pub limits: ResourceList,
    #[prost(btree_map = "string, message", tag = "2")]
    #[serde(deserialize_with = "null_is_empty")]
    pub requests: ResourceList,
}

pub type ResourceList = BTreeMap<String, Quantity>;

#[derive(Clone, PartialEq, Message)]
pub struct Quantity {
    #[prost(string, tag = "1")]
    pub text: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct PodStatus {
    #[prost(bytes, tag = "1")]
    pub phase: Vec<u8>,
    #[prost(message, repeated, tag = "2")]
    pub conditions: Vec<Condition>,
    #[prost(message, repeated, tag = "8")]
    pub container_statuses: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = "10")]
    pub init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Condition {
    #[prost(bytes, tag = "1")]
    pub kind: Vec<u8>,
    #[prost(bytes, tag = "5")]
    pub reason: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ContainerStatus {
    #[prost(bytes, tag = "1")]
    pub name: Vec<u8>,
    #[prost(btree_map = "string, message", tag = "10")]
    pub allocated_resources: ResourceList,
    #[prost(message, optional, tag = "11")]
    pub resources: Option<Requirements>,
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::launcher::Text::deserialize(deserializer).map(|text| Self { text: text.0 })
    }
}

/// Go writes an empty list or map as `null`, and so does a YAML key with nothing under it.
pub(crate) fn null_is_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

fn amounts(list: &ResourceList) -> Result<Resources, BadValue> {
    let amount = |(name, value): (&String, &Quantity)| {
        let resource = Resource::named(name);
        match quantity::parse(&resource, &value.text) {
            _ if !resource.is_well_named() => Err(BadValue::new("resources", name, "is not the name of a resource")),
            Ok(amount) => Ok((resource, amount)),
            Err(problem) => Err(BadValue::new(format!("resources.{name}"), &value.text, problem.to_string())),
        }
    };
    let amounts = list.iter().map(amount).filter(|amount| !matches!(amount, Ok((_, 0))));
    let (mut devices, is_device) = (0, |amount: &Result<_, _>| matches!(amount, Ok((Resource::Other(_), _))));
    amounts
        .filter(|amount| {
            devices += usize::from(is_device(amount));
            devices <= MAX_RESOURCES || !is_device(amount)
        })
        .collect()
}

impl Requirements {
    /// A limit without a request is the request. The API server does this for pods, but not inside templates.
    fn effective(&self) -> Result<Resources, BadValue> {
        let mut requests = amounts(&self.requests)?;
        if self.limits.keys().any(|name| !self.requests.contains_key(name)) {
            let limits = amounts(&self.limits)?;
            let unrequested = limits.iter().filter(|(resource, _)| !self.requests.contains_key(resource.name()));
            unrequested.for_each(|(resource, limit)| requests.set(resource, limit));
        }
        Ok(requests)
    }
}

impl PodStatus {
    /// While a container is being resized it is charged the largest of the old and the new size.
    fn resized(&self, container: &Container) -> Result<Resources, BadValue> {
        let wanted = container.resources.effective()?;
        let mut statuses = self.container_statuses.iter().chain(&self.init_container_statuses);
        let status = statuses.find(|status| status.name == container.name.as_bytes());
        let Some((status, actual)) = status.and_then(|status| Some((status, status.resources.as_ref()?))) else {
            return Ok(wanted);
        };
        let held = amounts(&actual.requests)?.max(&amounts(&status.allocated_resources)?);
        let pending = self.conditions.iter().find(|condition| condition.kind == b"PodResizePending");
        Ok(if pending.is_some_and(|pending| pending.reason == b"Infeasible") { held } else { held.max(&wanted) })
    }
}

impl PodSpec {
    /// What ResourceQuota charges for this pod, itself included as `pods: 1`.
    pub fn requests(&self, status: &PodStatus) -> Result<Resources, BadValue> {
        let (mut sidecars, mut init_peak) = (Resources::ZERO, Resources::ZERO);
        for container in &self.init_containers {
            if container.restart_policy.as_deref() == Some("Always") {
                sidecars += &status.resized(container)?;
            } else {
                init_peak = init_peak.max(&(&sidecars + &container.resources.effective()?));
            }
        }
        let mut running = sidecars;
        for container in &self.containers {
            running += &status.resized(container)?;
        }
        let mut total = running.max(&init_peak);

        if let Some(whole_pod) = &self.resources {
            let stated = whole_pod.effective()?;
            for name in whole_pod.requests.keys().chain(whole_pod.limits.keys()) {
                let resource = Resource::named(name);
                // A pod-level limit stands in for the request only where no container has one.
                let replaces = whole_pod.requests.contains_key(name) || total.get(&resource) == 0;
                if resource.is_hugepages() || (replaces && matches!(resource, Resource::Cpu | Resource::Memory)) {
                    total.set(&resource, stated.get(&resource));
                }
            }
        }
        total += &amounts(&self.overhead)?;
        total.pods = 1;
        Ok(total.iter().take(MAX_RESOURCES).map(|(resource, amount)| (resource.clone(), amount)).collect())
    }

    /// The name of the ConfigMap behind a volume.
    pub fn config_map(&self, volume: &str) -> Option<&str> {
        let source = self.volumes.iter().find(|known| known.name == volume)?.source.config_map.as_ref()?;
        str::from_utf8(&source.reference.name).ok()
    }
}
