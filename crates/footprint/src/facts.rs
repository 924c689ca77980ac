//! A pod, reduced to what the ledger needs of it.

use std::fmt;

use crate::launcher::{self, AppName, submit::SettingsSource};
use crate::pod::{Metadata, Pod};
use crate::{BadValue, Labels, Resources, excerpt, marks};

/// An object's UID, which the API server always makes as a UUID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uid(pub [u8; 16]);

impl Uid {
    pub fn parse(text: &str) -> Option<Self> {
        u128::from_str_radix(&text.replace('-', ""), 16).ok().map(|bits| Self(bits.to_be_bytes()))
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = format!("{:032x}", u128::from_be_bytes(self.0));
        write!(f, "{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Role {
    Driver,
    Executor,
    /// Any other `spark-role`, such as a Connect server or a standalone worker: counted, never held.
    Service,
    #[default]
    NotSpark,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Live,
    /// Being deleted. If it is still there after this second, it is stuck and no longer charged.
    Terminating {
        charged_until: i64,
    },
    Finished,
}

/// What the operator wrote on a pod when it released it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub quota: Box<str>,
    pub floor: Option<Resources>,
}

/// The facts that the executors of one application have in common, and so can share in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub role: Role,
    pub size: Resources,
    pub labels: Labels,
    pub priority: i32,
    pub user: Option<Box<str>>,
    pub min_executors: Option<u32>,
    pub stamp: Option<Stamp>,
    /// The pod that owns an executor: its driver, or a notebook.
    pub owner: Option<Box<str>>,
    pub settings: Option<Box<SettingsSource>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodFacts {
    pub namespace: String,
    pub name: String,
    pub uid: Uid,
    pub app: AppName,
    /// In seconds since 1970, like `released`.
    pub created: i64,
    pub released: Option<i64>,
    /// The resource version: orders pods that were created within one second.
    pub version: u64,
    pub phase: Phase,
    pub held: bool,
    pub shape: Shape,
}

/// A user's name is a map key and part of messages; no authenticator issues one as long as this.
const LONGEST_USER: usize = 256;

impl PodFacts {
    pub fn of(pod: &Pod) -> Result<Self, BadValue> {
        let meta = &pod.metadata;
        let role = match meta.labels.get(marks::SPARK_ROLE).map(String::as_str) {
            Some("driver") => Role::Driver,
            Some("executor") => Role::Executor,
            Some(_) => Role::Service,
            None => Role::NotSpark,
        };
        let held = pod.spec.scheduling_gates.iter().any(|gate| gate.name == marks::GATE.as_bytes());
        // The label that differs between an application's executors is left out, so that they share one shape.
        let labels = meta.labels.iter().filter(|(key, _)| role != Role::NotSpark && *key != "spark-exec-id").collect();
        let owner = meta.owner_references.iter().find(|owner| role == Role::Executor && owner.kind == b"Pod");
        // Only a release writes stamps, so any on a held pod are not ours.
        let stamp = annotation(meta, marks::QUOTA).filter(|_| !held).map(|quota| Stamp {
            quota: excerpt(quota, 253).into(),
            floor: annotation(meta, marks::FLOOR).and_then(Resources::from_list),
        });
        Ok(Self {
            namespace: meta.namespace.clone(),
            name: meta.name.clone(),
            uid: Uid::parse(&meta.uid).ok_or_else(|| BadValue::new("metadata.uid", &meta.uid, "is not a UUID"))?,
            app: launcher::app_of(&labels, &meta.name),
            created: meta.creation_timestamp.seconds,
            released: stamp.as_ref().and(annotation(meta, marks::RELEASED)).and_then(|text| text.parse().ok()),
            version: meta.resource_version.parse().unwrap_or_default(),
            phase: phase(pod),
            held,
            shape: Shape {
                role,
                size: pod.spec.requests(&pod.status)?,
                labels,
                priority: pod.spec.priority,
                user: annotation(meta, marks::USER).map(user_name),
                min_executors: annotation(meta, marks::MIN_EXECUTORS).and_then(|text| text.trim().parse().ok()),
                stamp,
                owner: owner.map(|owner| excerpt(&String::from_utf8_lossy(&owner.name), 253).into()),
                settings: (role == Role::Driver).then(|| SettingsSource::of(&pod.spec).map(Box::new)).flatten(),
            },
        })
    }
}

pub(crate) fn user_name(annotation: &str) -> Box<str> {
    excerpt(annotation, LONGEST_USER).into()
}

fn annotation<'a>(meta: &'a Metadata, key: &str) -> Option<&'a str> {
    str::from_utf8(meta.annotations.get(key)?).ok()
}

fn phase(pod: &Pod) -> Phase {
    match (pod.status.phase.as_slice(), pod.metadata.deletion_timestamp) {
        (b"Succeeded" | b"Failed", _) => Phase::Finished,
        (_, Some(deletion)) => Phase::Terminating {
            charged_until: deletion.seconds.saturating_add(pod.metadata.deletion_grace_period_seconds),
        },
        _ => Phase::Live,
    }
}
