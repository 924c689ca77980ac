//! The pods on record, and the writes to them that the watch has yet to confirm.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::num::NonZeroU32;
use std::ops::{Deref, Index};
use std::sync::Arc;

use sparkquota_footprint::launcher::{AppName, Launcher};
use sparkquota_footprint::{Phase, PodFacts, Role, Shape, Stamp, Uid};

use crate::app::{App, Lookup, Run};
use crate::{AppId, Effect, Ledger, Millis, PodRef, PodSet};

/// How long an application is passed over after a refused release, and a pod after a refused eviction.
const REFUSAL_PAUSE: Millis = 30_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PodKey {
    pub set: PodSet,
    pub uid: Uid,
}

impl PodKey {
    fn spark(uid: Uid) -> Self {
        Self { set: PodSet::Spark, uid }
    }
}

/// Sorts oldest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Age {
    pub created: u32,
    /// The low bits of the resource version at first sight.
    pub version: u32,
}

impl Age {
    pub fn created_at(&self) -> Millis {
        Millis::from(self.created) * 1000
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Held,
    Released,
    /// Terminating or being evicted: still charged.
    Leaving,
    /// Kept for drivers alone, whose leftover executors must not be released.
    Finished,
}

/// What an application's executors have in common, kept once: their shape, and their name up to its final number.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Likeness {
    shape: Shape,
    stem: Box<str>,
}

impl Deref for Likeness {
    type Target = Shape;
    fn deref(&self) -> &Shape {
        &self.shape
    }
}

/// `job-exec-12` as `job-exec-` and 12. Leading zeros stay in the stem.
fn split_number(name: &str) -> (&str, Option<NonZeroU32>) {
    let digits = name[name.trim_end_matches(|c: char| c.is_ascii_digit()).len()..].trim_start_matches('0');
    digits.parse().map_or((name, None), |number| (&name[..name.len() - digits.len()], Some(number)))
}

#[derive(Clone, Debug)]
pub(crate) struct Pod {
    pub shape: Arc<Likeness>,
    number: Option<NonZeroU32>,
    pub age: Age,
    pub app: AppId,
    /// The second from which it has been charged.
    pub since: u32,
    /// The second after which a terminating pod is stuck and no longer charged.
    charged_until: Option<u32>,
    pub state: State,
    /// Its state is that of a release or an eviction that the watch has not shown yet.
    unconfirmed: bool,
    seen: bool,
}

impl Pod {
    pub fn name(&self) -> Box<str> {
        self.number.map_or_else(|| self.shape.stem.clone(), |number| format!("{}{number}", self.shape.stem).into())
    }

    pub fn charged_since(&self) -> Millis {
        Millis::from(self.since) * 1000
    }
}

/// Pods are many, so their times are kept in 32 bits: enough until 2106.
fn second(seconds: i64) -> u32 {
    u32::try_from(seconds.max(0)).unwrap_or(u32::MAX)
}

#[derive(Default)]
pub(crate) struct Pods {
    by_key: HashMap<PodKey, Box<Pod>>,
    /// Each distinct shape, once.
    shapes: HashSet<Arc<Likeness>>,
    deadlines: BTreeSet<(u32, PodKey)>,
    /// Until when not to try evicting a pod again.
    spared: HashMap<Uid, Millis>,
}

impl Index<PodKey> for Pods {
    type Output = Pod;
    fn index(&self, key: PodKey) -> &Pod {
        &self.by_key[&key]
    }
}

impl Pods {
    pub fn mark_unseen(&mut self, set: PodSet) {
        self.by_key.iter_mut().filter(|(key, _)| key.set == set).for_each(|(_, pod)| pod.seen = false);
    }

    pub fn unseen(&self, set: PodSet) -> Vec<PodKey> {
        self.by_key.iter().filter(|(key, pod)| key.set == set && !pod.seen).map(|(key, _)| *key).collect()
    }

    pub fn is_spared(&self, uid: Uid, now: Millis) -> bool {
        self.spared.get(&uid).is_some_and(|until| *until > now)
    }

    fn restamped(&mut self, like: &Likeness, stamp: Option<Stamp>) -> Arc<Likeness> {
        self.share(Likeness { shape: Shape { stamp, ..like.shape.clone() }, stem: like.stem.clone() })
    }

    fn share(&mut self, shape: Likeness) -> Arc<Likeness> {
        self.shapes.get(&shape).cloned().unwrap_or_else(|| {
            let shape = Arc::new(shape);
            self.shapes.insert(shape.clone());
            shape
        })
    }

    fn insert(&mut self, key: PodKey, pod: Pod) {
        self.deadlines.extend(pod.charged_until.map(|until| (until, key)));
        self.by_key.insert(key, Box::new(pod));
    }

    fn remove(&mut self, key: PodKey) {
        let Some(pod) = self.by_key.remove(&key) else { return };
        if let Some(until) = pod.charged_until {
            self.deadlines.remove(&(until, key));
        }
        // Ours and the set's are the last two references.
        if Arc::strong_count(&pod.shape) == 2 {
            self.shapes.remove(&pod.shape);
        }
    }
}

impl Ledger {
    pub(crate) fn put_pod(&mut self, facts: PodFacts) {
        let PodFacts { mut shape, .. } = facts;
        let key = PodKey { set: PodSet::of(shape.role), uid: facts.uid };
        let (mut state, charged_until) = match facts.phase {
            // The gate on a pod that is not Spark's is not of our making; ResourceQuota would charge it.
            Phase::Live if facts.held && key.set == PodSet::Spark => (State::Held, None),
            Phase::Live => (State::Released, None),
            Phase::Terminating { charged_until } if !facts.held && !self.has_passed(second(charged_until)) => {
                (State::Leaving, Some(second(charged_until)))
            }
            _ => (State::Finished, None),
        };
        if state == State::Finished && shape.role != Role::Driver {
            return self.remove_pod(key);
        }

        let known = self.pods.by_key.get(&key).map(Box::as_ref);
        let mut since = second(facts.released.unwrap_or(facts.created));
        let behind_our_write = known.filter(|known| {
            known.unconfirmed
                && matches!(
                    (known.state, state),
                    (State::Released, State::Held) | (State::Leaving, State::Released | State::Held)
                )
        });
        if let Some(known) = behind_our_write {
            (state, since, shape.stamp) = (known.state, known.since, known.shape.stamp.clone());
        }
        let unconfirmed = behind_our_write.is_some();
        let age =
            known.map_or(Age { created: second(facts.created), version: facts.version as u32 }, |known| known.age);

        // Most pod updates are a kubelet's reports, which change nothing here.
        if let Some(known) = self.pods.by_key.get_mut(&key)
            && (known.state, known.charged_until) == (state, charged_until)
            && known.shape.shape == shape
        {
            (known.seen, known.unconfirmed) = (true, unconfirmed);
            return;
        }
        let hosts = shape.role == Role::Driver && facts.app.launcher == Launcher::Alone;
        let app = match (key.set, self.host(&facts.namespace, &shape)) {
            (PodSet::Other, _) => self.app_named(&facts.namespace, App::other_pods()),
            (_, Some(host)) => host,
            _ => self.app_named(&facts.namespace, facts.app),
        };
        let (stem, number) = split_number(&facts.name);
        let shape = self.pods.share(Likeness { shape, stem: stem.into() });
        let pod = Pod { shape, number, age, app, since, charged_until, state, unconfirmed, seen: true };
        self.replace_pod(key, Some(pod));
        if hosts {
            self.adopt(app);
        }
    }

    /// A notebook labelled as a driver has no `spark-app-selector`, so its executors are joined to it as their owner.
    fn host(&self, namespace: &str, shape: &Shape) -> Option<AppId> {
        let id = self.find_app(namespace, &AppName { launcher: Launcher::Alone, id: shape.owner.clone()? })?;
        self.apps[id].runs.iter().any(|run| !run.drivers.is_empty()).then_some(id)
    }

    /// Joins to such a driver the executors that were seen before it.
    fn adopt(&mut self, host: AppId) {
        let (namespace, name) = (&self.apps[host].namespace, Some(&self.apps[host].name.id));
        let is_owned = |key: &PodKey| self.pods[*key].shape.owner.as_ref() == name;
        let others = self.namespaces.get(namespace).into_iter().flat_map(|namespace| namespace.apps.values());
        let runs = others.filter(|id| **id != host).flat_map(|id| &self.apps[*id].runs);
        let owned: Vec<_> = runs.filter(|run| run.drivers.is_empty()).flat_map(Run::keys).filter(is_owned).collect();
        owned.into_iter().for_each(|key| self.edit_pod(key, |pod, _| pod.app = host));
    }

    pub(crate) fn remove_pod(&mut self, key: PodKey) {
        self.pods.spared.remove(&key.uid);
        self.replace_pod(key, None);
    }

    fn replace_pod(&mut self, key: PodKey, new: Option<Pod>) {
        let old_app = self.pods.by_key.get(&key).map(|old| old.app);
        if old_app.is_some() && new.as_ref().is_some_and(|new| Some(new.app) != old_app) {
            self.replace_pod(key, None);
            return self.replace_pod(key, new);
        }
        let Some(id) = old_app.or(new.as_ref().map(|new| new.app)) else { return };
        self.edit_app(id, |app, pods| {
            app.replace(key, pods.by_key.get(&key).map(Box::as_ref), new.as_ref());
            pods.remove(key);
            if let Some(new) = new {
                pods.insert(key, new);
            }
        });
    }

    fn edit_pod(&mut self, key: PodKey, edit: impl FnOnce(&mut Pod, &mut Pods)) {
        let Some(mut pod) = self.pods.by_key.get(&key).map(|pod| Pod::clone(pod)) else { return };
        edit(&mut pod, &mut self.pods);
        self.replace_pod(key, Some(pod));
    }

    fn has_passed(&self, second: u32) -> bool {
        self.now > Millis::from(second) * 1000
    }

    pub(crate) fn expire_pods(&mut self) {
        while let Some(&(_, key)) = self.pods.deadlines.first().filter(|(until, _)| self.has_passed(*until)) {
            if self.pods[key].shape.role == Role::Driver {
                self.edit_pod(key, |pod, _| (pod.state, pod.charged_until) = (State::Finished, None));
            } else {
                self.remove_pod(key);
            }
        }
    }

    pub(crate) fn pod_ref(&self, key: PodKey) -> PodRef {
        let pod = &self.pods[key];
        PodRef { namespace: self.apps[pod.app].namespace.clone(), name: pod.name(), uid: key.uid }
    }

    /// Charges a held pod as released, and asks for the write.
    pub(crate) fn release(&mut self, key: PodKey, stamp: Option<Stamp>) {
        let (pod, at) = (&self.pods[key], self.now);
        let (role, created) = (pod.shape.role, pod.age.created_at());
        self.effects.push(Effect::Release { pod: self.pod_ref(key), role, stamp: stamp.clone(), at, created });
        self.edit_pod(key, |pod, pods| {
            pod.shape = pods.restamped(&pod.shape, stamp);
            (pod.state, pod.unconfirmed, pod.since) = (State::Released, true, second(at / 1000));
        });
    }

    pub(crate) fn is_confirmed(&self, key: PodKey) -> bool {
        !self.pods[key].unconfirmed
    }

    pub(crate) fn mark_evicted(&mut self, key: PodKey) {
        self.edit_pod(key, |pod, _| (pod.state, pod.unconfirmed) = (State::Leaving, true));
    }

    fn undo_write(&mut self, key: PodKey) {
        self.edit_pod(key, |pod, pods| {
            pod.unconfirmed = false;
            if pod.state == State::Leaving {
                pod.state = State::Released;
            } else {
                pod.state = State::Held;
                pod.shape = pods.restamped(&pod.shape, None);
            }
        });
    }

    fn awaiting(&self, uid: Uid, state: State) -> Option<&Pod> {
        self.pods.by_key.get(&PodKey::spark(uid)).map(Box::as_ref).filter(|pod| pod.unconfirmed && pod.state == state)
    }

    pub(crate) fn refuse_release(&mut self, uid: Uid) {
        let Some(id) = self.awaiting(uid, State::Released).map(|pod| pod.app) else { return };
        self.edit_app(id, |app, _| app.refused = true);
        self.undo_write(PodKey::spark(uid));
        self.retries.insert((self.now + REFUSAL_PAUSE, id));
    }

    pub(crate) fn retry_refused(&mut self) {
        while let Some(&(due, id)) = self.retries.first().filter(|(due, _)| *due <= self.now) {
            self.retries.remove(&(due, id));
            if self.apps.contains(id) {
                self.edit_app(id, |app, _| app.refused = false);
            }
        }
    }

    pub(crate) fn refuse_eviction(&mut self, uid: Uid) {
        if self.awaiting(uid, State::Leaving).is_some() {
            self.pods.spared.insert(uid, self.now + REFUSAL_PAUSE);
            self.undo_write(PodKey::spark(uid));
        }
    }

    /// Forgets the writes and questions under way. For a process that is no longer the leader.
    pub fn stand_down(&mut self) {
        let unconfirmed = self.pods.by_key.iter().filter(|(_, pod)| pod.unconfirmed).map(|(key, _)| *key);
        unconfirmed.collect::<Vec<_>>().into_iter().for_each(|key| self.undo_write(key));

        let is_asking = |app: &App| app.runs.iter().any(|run| run.settings.is_asked() || run.owner_alive.is_asked());
        let asking: Vec<_> = self.apps.iter().filter(|(_, app)| is_asking(app)).map(|(id, _)| id).collect();
        for id in asking {
            self.edit_app(id, |app, _| {
                app.runs
                    .iter_mut()
                    .for_each(|run| (run.settings, run.owner_alive) = (Lookup::Unasked, Lookup::Unasked));
            });
        }
    }
}
