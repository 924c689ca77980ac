//! A pod, reduced to what the ledger needs of it.

use crate::launcher::{self, AppName, kubeflow, submit::SettingsSource};
use crate::metadata::{object_name, user_name};
use crate::pod::{Entry, Pod, text};
use crate::{BadValue, Fate, Labels, Owner, Resources, Role, Uid, expected_seconds, marks, min_executors};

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
    /// Boxed, since executors have none.
    pub floor: Option<Box<Resources>>,
}

/// Why a driver's reservation is lent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lent {
    NeverAsked,
    /// It has had executors, as with dynamic allocation.
    Unused,
}

impl Lent {
    /// As it is stamped.
    pub fn name(self) -> &'static str {
        match self {
            Self::NeverAsked => "never-asked",
            Self::Unused => "unused",
        }
    }

    fn named(name: &str) -> Self {
        if name == Self::NeverAsked.name() { Self::NeverAsked } else { Self::Unused }
    }
}

/// Why a pod that was gated runs without a quota's stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lifted {
    NoQuota,
    ByHand,
}

impl Lifted {
    /// As it is stamped.
    pub fn name(self) -> &'static str {
        match self {
            Self::NoQuota => "no-quota",
            Self::ByHand => "by-hand",
        }
    }

    fn named(name: &str) -> Self {
        if name == Self::NoQuota.name() { Self::NoQuota } else { Self::ByHand }
    }
}

/// The facts that the executors of one application have in common, and so can share in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub role: Role,
    pub size: Resources,
    pub labels: Labels,
    pub priority: i32,
    /// An executor's resource profile. A stage runs only on executors of its own.
    pub profile: u32,
    /// The seconds of grace that it gets if it is evicted.
    pub grace: u16,
    pub is_decommissioned: bool,
    pub user: Option<Box<str>>,
    pub min_executors: Option<Result<u32, Box<BadValue>>>,
    pub expected_seconds: Option<Result<u32, Box<BadValue>>>,
    pub stamp: Option<Stamp>,
    pub lent: Option<Lent>,
    pub lifted: Option<Lifted>,
    pub owner: Option<Box<Owner>>,
    /// The SparkConnect that a server belongs to.
    pub spark_connect: Option<Box<Owner>>,
    /// A controller would create it again for ever, if it were deleted.
    pub is_kept_alive: bool,
    pub settings: Option<Box<SettingsSource>>,
    pub fate: Fate,
}

impl Shape {
    /// Empty if it has none.
    pub fn selector(&self) -> &str {
        self.labels.get(marks::SPARK_APP_SELECTOR).unwrap_or_default()
    }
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
    /// It is the version from before the pod's release, which later updates do not move.
    pub version_is_stamped: bool,
    pub phase: Phase,
    pub held: bool,
    /// Another system holds it too, or instead.
    pub has_other_gate: bool,
    pub shape: Shape,
}

const KEEPING_ALIVE: [&str; 4] = ["ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController"];

impl PodFacts {
    pub fn of(pod: &Pod) -> Result<Self, BadValue> {
        let meta = &pod.metadata;
        let annotation = |key| Entry::find(&meta.annotations, key);
        let role = match Entry::find(&meta.labels, marks::SPARK_ROLE) {
            Some("driver") => Role::Driver,
            Some("executor") => Role::Executor,
            Some(_) => Role::Service,
            None => Role::NotSpark,
        };
        let held = pod.spec.scheduling_gates.iter().any(|gate| gate.name == marks::GATE);
        // An executor's id is left out, so that executors share one shape; and so are our own labels.
        let is_kept = |key| ![marks::SPARK_EXECUTOR_ID, marks::WAITING, marks::WAITING_IN].contains(&key);
        let labels = meta.labels.iter().filter(|label| role != Role::NotSpark && is_kept(text(&label.key)));
        let labels = labels.map(|label| (text(&label.key), text(&label.value))).collect();
        let owner_of_kind = |kind: &str| {
            let owner = meta.owner_references.iter().find(|owner| owner.kind == kind && owner.uid != meta.uid)?;
            let uid = Uid::parse(text(&owner.uid)).unwrap_or_default();
            Some(Box::new(Owner { name: object_name(text(&owner.name)), uid }))
        };
        // Only a release writes stamps, so any on a held pod are not ours.
        let stamp = annotation(marks::QUOTA).filter(|_| !held).map(|quota| Stamp {
            quota: object_name(quota),
            floor: annotation(marks::FLOOR).and_then(Resources::from_list).map(Box::new),
        });
        let lifted = annotation(marks::LIFTED).filter(|_| !held).map(Lifted::named);
        // Labelling a held driver moves its version, so it gets its order then. That only tells apart pods of one second.
        let order = annotation(marks::ORDER).filter(|_| held || stamp.is_some()).and_then(|order| order.parse().ok());
        let profile = Entry::find(&meta.labels, marks::SPARK_PROFILE).and_then(|id| id.parse().ok());
        let uid = text(&meta.uid);
        Ok(Self {
            namespace: meta.namespace.clone(),
            name: meta.name.clone(),
            uid: Uid::parse(uid).ok_or_else(|| BadValue::new("metadata.uid", uid, "is not a UUID"))?,
            app: launcher::app_of(&labels, &meta.name),
            created: meta.creation_timestamp.seconds,
            released: annotation(marks::RELEASED)
                .filter(|_| stamp.is_some() || lifted.is_some())
                .and_then(|it| it.parse().ok()),
            version: order.unwrap_or_else(|| meta.resource_version.parse().unwrap_or_default()),
            version_is_stamped: order.is_some(),
            phase: phase(pod),
            held,
            has_other_gate: pod.spec.scheduling_gates.iter().any(|gate| gate.name != marks::GATE),
            shape: Shape {
                role,
                size: pod.spec.requests(&pod.status)?,
                labels,
                priority: pod.spec.priority,
                profile: profile.unwrap_or(0),
                grace: pod.spec.eviction_grace(),
                is_decommissioned: pod.spec.is_decommissioned(),
                user: annotation(marks::USER).map(user_name),
                min_executors: annotation(marks::MIN_EXECUTORS).map(|text| min_executors(text).map_err(Box::new)),
                expected_seconds: annotation(marks::EXPECTED_SECONDS).map(expected_seconds),
                stamp,
                lent: annotation(marks::LENT).filter(|_| !held).map(Lent::named),
                lifted,
                owner: if role == Role::Executor { owner_of_kind("Pod") } else { None },
                spark_connect: if role == Role::Service { owner_of_kind(kubeflow::CONNECT_KIND) } else { None },
                is_kept_alive: meta
                    .owner_references
                    .iter()
                    .any(|owner| owner.controller && KEEPING_ALIVE.contains(&text(&owner.kind))),
                settings: if role == Role::Driver { SettingsSource::of(pod).map(Box::new) } else { None },
                fate: Fate::of(pod, role),
            },
        })
    }
}

fn phase(pod: &Pod) -> Phase {
    match (&*pod.status.phase, pod.metadata.deletion_timestamp) {
        (b"Succeeded" | b"Failed", _) => Phase::Finished,
        (_, Some(deletion)) => Phase::Terminating {
            charged_until: deletion.seconds.saturating_add(pod.metadata.deletion_grace_period_seconds),
        },
        _ => Phase::Live,
    }
}
