//! How a pod ended, and what befell it.

use crate::pod::{Pod, text};
use crate::{Role, marks};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fate {
    /// Only a driver has one, so that executors still share their shape.
    pub exit: Option<Exit>,
    pub is_oom_killed: bool,
    /// By SparkQuota, a drain, the scheduler or a kubelet.
    pub is_evicted: bool,
    /// Only a driver has one.
    pub stall: Option<Stall>,
}

/// Why a driver does not run, though no quota holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stall {
    OtherGate,
    Unschedulable,
    ImagePull,
    /// As when a Secret that it names does not exist.
    ContainerConfig,
}

impl Stall {
    fn of(pod: &Pod) -> Option<Self> {
        let status = &pod.status;
        if !pod.spec.scheduling_gates.is_empty() {
            let is_held = pod.spec.scheduling_gates.iter().any(|gate| gate.name == marks::GATE);
            return (!is_held).then_some(Self::OtherGate);
        }
        for container in status.init_container_statuses.iter().chain(&status.container_statuses) {
            match container.state.waiting.as_ref().map(|waiting| text(&waiting.reason)) {
                Some("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName") => {
                    return Some(Self::ImagePull);
                }
                Some("CreateContainerConfigError" | "CreateContainerError") => return Some(Self::ContainerConfig),
                _ => {}
            }
        }
        let scheduled = status.conditions.iter().find(|condition| condition.kind == "PodScheduled")?;
        (scheduled.status == "False" && scheduled.reason == "Unschedulable").then_some(Self::Unschedulable)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Exit {
    pub has_succeeded: bool,
    /// When its last container ended, in seconds since 1970. `None` if none ran.
    pub at: Option<i64>,
}

impl Fate {
    pub(crate) fn of(pod: &Pod, role: Role) -> Self {
        let status = &pod.status;
        let mut fate = Self::default();
        let mut ended_at = None;
        for container in status.container_statuses.iter().chain(&status.init_container_statuses) {
            if let Some(terminated) = &container.state.terminated {
                fate.is_oom_killed |= terminated.reason == "OOMKilled";
                ended_at = ended_at.max(Some(terminated.finished_at.seconds));
            }
        }
        fate.is_evicted = status.conditions.iter().any(|it| it.kind == "DisruptionTarget" && it.status == "True");
        let has_succeeded = status.phase == "Succeeded";
        if role == Role::Driver && (has_succeeded || status.phase == "Failed") {
            fate.exit = Some(Exit { has_succeeded, at: ended_at.filter(|seconds| *seconds > 0) });
        } else if role == Role::Driver {
            fate.stall = Stall::of(pod);
        }
        fate
    }
}
