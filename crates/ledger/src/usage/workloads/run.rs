//! One attempt of an application: a driver, unless it is in client mode, and its other pods in groups.

use std::collections::BTreeSet;
use std::sync::Arc;

use sparkquota_footprint::{Resources, Role, Shape};

use super::inquiry::Inquiry;
use super::pods::{Pod, Pods, State, Template};
use crate::model::{Age, PodKey, RunKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GroupKind {
    /// Released executors of one resource profile.
    Running,
    /// Held pods of one resource profile and one size.
    Held,
    /// Held pods that have another gate too.
    Blocked,
    Leaving,
    /// Released pods that are neither drivers nor executors.
    Service,
}

impl GroupKind {
    fn of(pod: &Pod) -> Self {
        match pod.state {
            State::Released if pod.shape().role == Role::Executor => Self::Running,
            State::Released => Self::Service,
            State::Held => Self::Held,
            State::Blocked => Self::Blocked,
            State::Leaving | State::Finished => Self::Leaving,
        }
    }

    pub fn is_gated(self) -> bool {
        matches!(self, Self::Held | Self::Blocked)
    }
}

/// Never empty.
pub(crate) struct Group {
    kind: GroupKind,
    /// The template of the pod that founded it.
    sample: Arc<Template>,
    pods: BTreeSet<(Age, PodKey)>,
    size: Resources,
}

impl Group {
    fn takes(&self, pod: &Pod) -> bool {
        let (ours, theirs) = (&self.sample.shape, pod.shape());
        match GroupKind::of(pod) {
            kind if kind != self.kind => false,
            GroupKind::Running => ours.profile == theirs.profile,
            GroupKind::Held => ours.profile == theirs.profile && ours.size == theirs.size,
            _ => true,
        }
    }

    pub fn kind(&self) -> GroupKind {
        self.kind
    }

    /// Right for all its pods only in what defines the group.
    pub fn sample(&self) -> &Shape {
        &self.sample.shape
    }

    /// Oldest first.
    pub fn pods(&self) -> impl DoubleEndedIterator<Item = (Age, PodKey)> {
        self.pods.iter().copied()
    }

    pub fn oldest(&self) -> Option<(Age, PodKey)> {
        self.pods.first().copied()
    }

    pub fn contains(&self, key: PodKey, pod: &Pod) -> bool {
        self.pods.contains(&(pod.age, key))
    }

    pub fn len(&self) -> usize {
        self.pods.len()
    }

    /// Of all its pods.
    pub fn size(&self) -> &Resources {
        &self.size
    }
}

pub(crate) struct Run {
    key: RunKey,
    driver: Option<PodKey>,
    groups: Vec<Group>,
    /// The size of its charged pods that we did not release.
    unqueued: Resources,
    inquiry: Inquiry,
    has_withdrawn_a_profile: bool,
    has_asked: bool,
}

impl Run {
    pub(super) fn new(key: RunKey) -> Self {
        Self {
            key,
            driver: None,
            groups: Vec::new(),
            unqueued: Resources::ZERO,
            inquiry: Inquiry::default(),
            has_withdrawn_a_profile: false,
            has_asked: false,
        }
    }

    pub fn key(&self) -> &RunKey {
        &self.key
    }

    pub fn driver(&self) -> Option<PodKey> {
        self.driver
    }

    pub fn unqueued(&self) -> &Resources {
        &self.unqueued
    }

    pub fn inquiry(&self) -> &Inquiry {
        &self.inquiry
    }

    pub(super) fn inquiry_mut(&mut self) -> &mut Inquiry {
        &mut self.inquiry
    }

    /// A held executor of another resource profile was deleted, and none has been released since. The run may have given
    /// up its floor for that executor, and others may have that room by now.
    pub fn has_withdrawn_a_profile(&self) -> bool {
        self.has_withdrawn_a_profile
    }

    /// Whether this process has seen an executor of it.
    pub fn has_asked(&self) -> bool {
        self.has_asked
    }

    pub fn all_groups(&self) -> &[Group] {
        &self.groups
    }

    pub fn groups(&self, kind: GroupKind) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(move |group| group.kind == kind)
    }

    pub fn count(&self, kind: GroupKind) -> usize {
        self.groups(kind).map(Group::len).sum()
    }

    /// Of all its pods of one kind.
    pub fn size(&self, kind: GroupKind) -> Resources {
        let mut size = Resources::ZERO;
        for group in self.groups(kind) {
            size += group.size();
        }
        size
    }

    /// Its executors that have our gate, with or without another.
    pub fn gated_executors(&self) -> usize {
        self.count(GroupKind::Held) + self.count(GroupKind::Blocked)
    }

    pub fn charged_driver<'a>(&self, pods: &'a Pods) -> Option<&'a Pod> {
        Some(&pods[self.driver?]).filter(|driver| driver.state.is_charged())
    }

    /// The size of its charged pods. Statuses and history both take it from here, and so agree.
    pub fn used(&self, pods: &Pods) -> Resources {
        let mut used = self.charged_driver(pods).map_or(Resources::ZERO, |driver| driver.shape().size.clone());
        for group in self.groups.iter().filter(|group| !group.kind.is_gated()) {
            used += group.size();
        }
        used
    }

    pub fn oldest(&self, kind: GroupKind) -> Option<PodKey> {
        self.groups(kind).filter_map(Group::oldest).min().map(|(_, key)| key)
    }

    /// The pod that speaks for it: its driver, or else its first executor.
    pub fn lead(&self) -> Option<PodKey> {
        self.driver.or_else(|| self.first_executor())
    }

    /// Released ones first.
    pub(super) fn first_executor(&self) -> Option<PodKey> {
        use GroupKind::{Blocked, Held, Leaving, Running, Service};
        [Running, Service, Leaving, Held, Blocked].into_iter().find_map(|kind| self.oldest(kind))
    }

    pub fn pods(&self) -> impl Iterator<Item = PodKey> {
        self.groups.iter().flat_map(Group::pods).map(|(_, key)| key).chain(self.driver)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.driver.is_none() && self.groups.is_empty()
    }

    pub(super) fn add(&mut self, key: PodKey, pod: &Pod) {
        let size = &pod.shape().size;
        if pod.state.is_charged() && pod.stamp.is_none() {
            self.unqueued += size;
        }
        if pod.shape().role == Role::Driver {
            self.driver = Some(key);
            self.inquiry.forget_owner();
            return;
        }
        self.has_asked = true;
        if pod.state == State::Released || pod.shape().profile != 0 {
            self.has_withdrawn_a_profile = false;
        }
        let at = self.groups.iter().position(|group| group.takes(pod)).unwrap_or_else(|| {
            let (kind, sample) = (GroupKind::of(pod), pod.template.clone());
            self.groups.reserve_exact(1);
            self.groups.push(Group { kind, sample, pods: BTreeSet::new(), size: Resources::ZERO });
            self.groups.len() - 1
        });
        self.groups[at].pods.insert((pod.age, key));
        self.groups[at].size += size;
    }

    pub(super) fn remove(&mut self, key: PodKey, pod: &Pod) {
        let size = &pod.shape().size;
        if pod.state.is_charged() && pod.stamp.is_none() {
            self.unqueued -= size;
        }
        if pod.shape().role == Role::Driver {
            self.driver = None;
        } else if let Some(at) = self.groups.iter().position(|group| group.takes(pod)) {
            self.groups[at].pods.remove(&(pod.age, key));
            self.groups[at].size -= size;
            self.has_withdrawn_a_profile |= pod.state == State::Held && pod.shape().profile != 0;
            if self.groups[at].pods.is_empty() {
                self.groups.swap_remove(at);
            }
        }
    }
}
