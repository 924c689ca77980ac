//! The few fields of a Pod that matter here.
//!
//! Pods arrive as protobuf (the tags are those of `k8s.io/api/core/v1/generated.proto`) and pod templates as JSON or
//! YAML. All other fields, the environment among them, are skipped without being read. Text stays a slice of the bytes
//! received: copying it took a fifth of the operator's time, and the API server does not promise that it is UTF-8.

mod requests;

use std::collections::BTreeMap;

use prost::Message;
use prost::bytes::Bytes;
use serde::{Deserialize, Deserializer};

use crate::text::Text;

/// The most grace that an evicted executor gets, in seconds: as a rule, and if it is decommissioned.
pub const USUAL_GRACE: u16 = 30;
const DECOMMISSIONING_GRACE: u16 = 600;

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
    #[prost(bytes = "bytes", tag = "5")]
    pub uid: Bytes,
    #[prost(string, tag = "6")]
    pub resource_version: String,
    #[prost(message, required, tag = "8")]
    pub creation_timestamp: Time,
    #[prost(message, optional, tag = "9")]
    pub deletion_timestamp: Option<Time>,
    #[prost(int64, tag = "10")]
    pub deletion_grace_period_seconds: i64,
    /// Sorted by key, as the API server writes every map.
    #[prost(message, repeated, tag = "11")]
    pub labels: Vec<Entry>,
    #[prost(message, repeated, tag = "12")]
    pub annotations: Vec<Entry>,
    #[prost(message, repeated, tag = "13")]
    pub owner_references: Vec<OwnerReference>,
}

/// A label or an annotation.
#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Time {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct OwnerReference {
    #[prost(bytes = "bytes", tag = "1")]
    pub kind: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub name: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    pub uid: Bytes,
    #[prost(bool, tag = "6")]
    pub controller: bool,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    /// Decoded only for a driver.
    #[prost(bytes = "bytes", repeated, tag = "1")]
    #[serde(skip)]
    pub volumes: Vec<Bytes>,
    #[prost(message, repeated, tag = "2")]
    #[serde(deserialize_with = "null_is_empty")]
    pub containers: Vec<Container>,
    #[prost(int64, tag = "4")]
    #[serde(skip)]
    pub termination_grace_period_seconds: i64,
    #[prost(bytes = "bytes", tag = "10")]
    #[serde(skip)]
    pub node_name: Bytes,
    #[prost(message, repeated, tag = "20")]
    #[serde(deserialize_with = "null_is_empty")]
    pub init_containers: Vec<Container>,
    #[prost(int32, tag = "25")]
    #[serde(skip)]
    pub priority: i32,
    #[prost(message, repeated, tag = "32")]
    #[serde(deserialize_with = "resource_list")]
    pub overhead: Vec<Stated>,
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
    #[prost(bytes = "bytes", tag = "1")]
    pub name: Bytes,
}

#[derive(Clone, PartialEq, Message)]
struct Volume {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(message, required, tag = "2")]
    source: VolumeSource,
}

#[derive(Clone, PartialEq, Message)]
struct VolumeSource {
    #[prost(message, optional, tag = "19")]
    config_map: Option<ConfigMapSource>,
}

#[derive(Clone, PartialEq, Message)]
struct ConfigMapSource {
    #[prost(message, required, tag = "1")]
    reference: Named,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    #[prost(bytes = "bytes", tag = "1")]
    #[serde(deserialize_with = "scalar")]
    pub name: Bytes,
    #[prost(message, required, tag = "8")]
    #[serde(deserialize_with = "null_is_empty")]
    pub resources: Requirements,
    /// Decoded only where it is needed.
    #[prost(bytes = "bytes", tag = "12")]
    #[serde(skip)]
    pub lifecycle: Bytes,
    #[prost(string, optional, tag = "24")]
    pub restart_policy: Option<String>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct Requirements {
    #[prost(message, repeated, tag = "1")]
    #[serde(deserialize_with = "resource_list")]
    pub limits: Vec<Stated>,
    #[prost(message, repeated, tag = "2")]
    #[serde(deserialize_with = "resource_list")]
    pub requests: Vec<Stated>,
}

/// An entry of a resource list.
#[derive(Clone, PartialEq, Message)]
pub struct Stated {
    #[prost(bytes = "bytes", tag = "1")]
    pub name: Bytes,
    #[prost(message, required, tag = "2")]
    pub quantity: Quantity,
}

#[derive(Clone, PartialEq, Message)]
pub struct Quantity {
    #[prost(bytes = "bytes", tag = "1")]
    pub text: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct PodStatus {
    #[prost(bytes = "bytes", tag = "1")]
    pub phase: Bytes,
    #[prost(message, repeated, tag = "2")]
    pub conditions: Vec<Condition>,
    #[prost(message, repeated, tag = "8")]
    pub container_statuses: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = "10")]
    pub init_container_statuses: Vec<ContainerStatus>,
    /// These two are of the pod as a whole.
    #[prost(message, repeated, tag = "19")]
    pub allocated_resources: Vec<Stated>,
    #[prost(message, optional, tag = "20")]
    pub resources: Option<Requirements>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Condition {
    #[prost(bytes = "bytes", tag = "1")]
    pub kind: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub status: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    pub reason: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct ContainerStatus {
    #[prost(bytes = "bytes", tag = "1")]
    pub name: Bytes,
    #[prost(message, required, tag = "2")]
    pub state: ContainerState,
    #[prost(message, repeated, tag = "10")]
    pub allocated_resources: Vec<Stated>,
    #[prost(message, optional, tag = "11")]
    pub resources: Option<Requirements>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ContainerState {
    #[prost(message, optional, tag = "1")]
    pub waiting: Option<Waiting>,
    #[prost(message, optional, tag = "3")]
    pub terminated: Option<Terminated>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Waiting {
    #[prost(bytes = "bytes", tag = "1")]
    pub reason: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct Terminated {
    #[prost(bytes = "bytes", tag = "3")]
    pub reason: Bytes,
    #[prost(message, required, tag = "6")]
    pub finished_at: Time,
}

/// What is not UTF-8 reads as one replacement character, which is no valid name or number.
pub fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or("\u{fffd}")
}

impl Entry {
    pub fn find<'a>(entries: &'a [Self], key: &str) -> Option<&'a str> {
        entries.iter().find(|entry| entry.key == key).map(|entry| text(&entry.value))
    }
}

impl Stated {
    pub fn new(name: String, quantity: String) -> Self {
        Self { name: name.into(), quantity: Quantity { text: quantity.into() } }
    }
}

#[derive(Clone, PartialEq, Message)]
struct Lifecycle {
    /// Left encoded: only a word is looked for in it.
    #[prost(bytes = "bytes", tag = "2")]
    pre_stop: Bytes,
}

fn decommissions(lifecycle: &Bytes) -> bool {
    let hook = Lifecycle::decode(lifecycle.clone()).unwrap_or_default().pre_stop;
    // The script's name is a setting, so `decommission.sh` counts too.
    ["decom.", "decommission"].iter().any(|name| hook.windows(name.len()).any(|word| word == name.as_bytes()))
}

impl PodSpec {
    /// With `spark.decommission.enabled`, Spark gives an executor the hook `/opt/decom.sh`, which moves its data away.
    pub fn is_decommissioned(&self) -> bool {
        self.containers.iter().any(|container| decommissions(&container.lifecycle))
    }

    /// In seconds. Whoever needs its room waits this long.
    pub fn eviction_grace(&self) -> u16 {
        let most = if self.is_decommissioned() { DECOMMISSIONING_GRACE } else { USUAL_GRACE };
        u16::try_from(self.termination_grace_period_seconds).map_or(most, |own| own.min(most))
    }

    /// The name of the ConfigMap behind a volume.
    pub fn config_map(&self, volume: &str) -> Option<Bytes> {
        let mut volumes = self.volumes.iter().cloned().flat_map(Volume::decode);
        Some(volumes.find(|known| known.name == volume)?.source.config_map?.reference.name)
    }
}

/// Go writes an empty list or map as `null`, and so does a YAML key with nothing under it.
pub(crate) fn null_is_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

fn scalar<'de, D: Deserializer<'de>>(from: D) -> Result<Bytes, D::Error> {
    Text::deserialize(from).map(|text| text.0.into())
}

fn resource_list<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Stated>, D::Error> {
    let list: BTreeMap<String, Text> = null_is_empty(from)?;
    Ok(list.into_iter().map(|(name, quantity)| Stated::new(name, quantity.0)).collect())
}
