//! The pods on record, in a few bytes each.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::num::NonZeroU32;
use std::ops::Index;
use std::sync::Arc;

use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use sparkquota_footprint::{Lifted, Role, Shape, Stamp, Uid};

use crate::model::{Age, AppId, Millis, PodKey, PodSet, RunKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// Held, and by another system's gate too. It enters the line when ours is its last.
    Blocked,
    Held,
    Released,
    /// Terminating or being evicted: still charged.
    Leaving,
    /// Kept for drivers alone, whose leftover executors must not be released.
    Finished,
}

impl State {
    pub fn is_gated(self) -> bool {
        matches!(self, Self::Blocked | Self::Held)
    }

    pub fn is_charged(self) -> bool {
        matches!(self, Self::Released | Self::Leaving)
    }
}

/// What the executors of one run have in common, kept once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Template {
    /// Without its stamp.
    pub shape: Shape,
    /// Their name up to its final number.
    pub stem: Box<str>,
    pub run: RunKey,
}

#[derive(Clone, Debug)]
pub(crate) struct Pod {
    pub template: Arc<Template>,
    pub stamp: Option<Arc<Stamp>>,
    pub number: Option<NonZeroU32>,
    pub age: Age,
    /// That of its `age` as the watch last showed it, to go back to if a release is refused.
    pub shown_version: u32,
    pub app: AppId,
    /// The second from which it has been charged.
    pub since: u32,
    /// The second after which a terminating pod is stuck and no longer charged.
    pub charged_until: Option<NonZeroU32>,
    pub state: State,
    /// Its state is that of a release or an eviction that the watch has not shown yet.
    pub assumed: bool,
    /// The list under way has shown it.
    pub seen: bool,
}

impl Pod {
    pub fn shape(&self) -> &Shape {
        &self.template.shape
    }

    pub fn name(&self) -> Box<str> {
        match self.number {
            Some(number) => format!("{}{number}", self.template.stem).into(),
            None => self.template.stem.clone(),
        }
    }

    /// Outside an enforcing namespace, the pod's author may have stamped any time.
    pub fn charged_since(&self) -> Millis {
        Millis::from(self.since.max(self.age.created)) * 1000
    }

    /// Whether it is terminating, and will no longer be charged by then.
    pub fn is_gone_by(&self, time: Millis) -> bool {
        self.state == State::Leaving && self.charged_until.is_none_or(|until| Millis::from(until.get()) * 1000 <= time)
    }

    /// A driver or an executor that runs, though we never released it.
    pub fn has_bypassed(&self) -> bool {
        let may_queue = matches!(self.shape().role, Role::Driver | Role::Executor);
        may_queue
            && self.state == State::Released
            && self.stamp.is_none()
            && self.shape().lifted != Some(Lifted::NoQuota)
    }
}

/// `job-exec-12` as `job-exec-` and 12. Leading zeros stay in the stem.
pub(super) fn split_number(name: &str) -> (&str, Option<NonZeroU32>) {
    let digits = name[name.trim_end_matches(|c: char| c.is_ascii_digit()).len()..].trim_start_matches('0');
    digits.parse().map_or((name, None), |number| (&name[..name.len() - digits.len()], Some(number)))
}

/// Pods are many, so their times are kept in 32 bits: enough until 2106.
pub(crate) fn second(seconds: i64) -> u32 {
    u32::try_from(seconds.max(0)).unwrap_or(u32::MAX)
}

/// Keeps each distinct value once.
pub(super) struct Interner<T> {
    values: HashSet<Arc<T>>,
    /// Values that nothing uses any more are dropped when there are this many in all.
    sweep_at: usize,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: HashSet::default(), sweep_at: 0 }
    }
}

impl<T: Eq + Hash> Interner<T> {
    pub fn share(&mut self, value: T) -> Arc<T> {
        if let Some(known) = self.values.get(&value) {
            return known.clone();
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|known| Arc::strong_count(known) > 1);
            self.sweep_at = self.values.len() + self.values.capacity() / 8 + 16;
        }
        let value = Arc::new(value);
        self.values.insert(value.clone());
        value
    }
}

#[derive(Default)]
pub(crate) struct Pods {
    /// Dense, where a hash table of whole pods would be up to half empty.
    by_key: IndexMap<PodKey, Pod, RandomState>,
    /// The terminating pods, by `charged_until`.
    deadlines: BTreeSet<(NonZeroU32, PodKey)>,
    /// Executors whose owner is no driver on record, by that owner.
    strays: BTreeSet<(Uid, Uid)>,
}

impl Index<PodKey> for Pods {
    type Output = Pod;
    fn index(&self, key: PodKey) -> &Pod {
        &self.by_key[&key]
    }
}

impl Pods {
    pub fn get(&self, key: PodKey) -> Option<&Pod> {
        self.by_key.get(&key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (PodKey, &Pod)> {
        self.by_key.iter().map(|(key, pod)| (*key, pod))
    }

    /// The terminating pods, each with the first moment at which it is no longer charged; soonest first.
    pub fn terminating(&self) -> impl Iterator<Item = (Millis, PodKey)> {
        self.deadlines.iter().map(|(until, key)| (Millis::from(until.get()) * 1000 + 1, *key))
    }

    /// The driver that owns an executor.
    pub(super) fn owning_driver(&self, executor: &Shape) -> Option<&Pod> {
        let owner = self.get(PodKey::spark(executor.owner.as_ref()?.uid))?;
        (owner.shape().role == Role::Driver).then_some(owner)
    }

    pub(super) fn mark_unseen(&mut self, set: PodSet) {
        for (key, pod) in &mut self.by_key {
            pod.seen &= key.set != set;
        }
    }

    pub(super) fn mark_seen(&mut self, key: PodKey, assumed: bool, shown_version: u32) {
        if let Some(pod) = self.by_key.get_mut(&key) {
            pod.seen = true;
            pod.assumed = assumed;
            pod.shown_version = shown_version;
        }
    }

    /// The executors that were seen before their driver.
    pub(super) fn take_strays(&mut self, owner: Uid) -> Vec<PodKey> {
        let owned = self.strays.extract_if((owner, Uid([0; 16]))..=(owner, Uid([0xff; 16])), |_| true);
        owned.map(|(_, uid)| PodKey::spark(uid)).collect()
    }

    /// Returns the pod that was on record.
    pub(super) fn replace(&mut self, key: PodKey, new: Option<Pod>) -> Option<Pod> {
        let deadline = new.as_ref().and_then(|pod| pod.charged_until);
        let mut stray_of = None;
        let old = match new {
            Some(pod) => {
                if self.owning_driver(pod.shape()).is_none() {
                    stray_of = pod.shape().owner.as_ref().map(|owner| owner.uid);
                }
                self.by_key.insert(key, pod)
            }
            None => self.by_key.swap_remove(&key),
        };
        if let Some(old) = &old {
            if let Some(until) = old.charged_until {
                self.deadlines.remove(&(until, key));
            }
            if let Some(owner) = &old.shape().owner {
                self.strays.remove(&(owner.uid, key.uid));
            }
        }
        self.deadlines.extend(deadline.map(|until| (until, key)));
        self.strays.extend(stray_of.map(|owner| (owner, key.uid)));
        old
    }
}
