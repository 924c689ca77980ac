//! Pods and SparkApplications as the watches show them, sorted into applications and runs. It knows of no quota.

mod app;
mod inquiry;
mod pods;
mod run;

use std::collections::{BTreeSet, VecDeque};
use std::num::NonZeroU32;
use std::ops::Index;
use std::sync::Arc;

use slotmap::SlotMap;
use sparkquota_footprint::launcher::{AppName, Declared, Launcher, app_of};
use sparkquota_footprint::{Fate, Phase, PodFacts, Role, Shape, Stamp, Uid, marks};

pub(crate) use app::App;
use pods::{Interner, Template, split_number};
pub(crate) use pods::{Pod, Pods, State, second};
pub(crate) use run::{Group, GroupKind, Run};

use crate::model::{
    Age, Answer, AppId, HashMap, Lookup, Millis, PodKey, PodRef, PodSet, Question, RunEvent, RunKey, RunRef,
};

#[derive(Default)]
struct Namespace {
    apps: HashMap<AppName, AppId>,
    /// The applications that each schedule made, by its name.
    scheduled: HashMap<Box<str>, BTreeSet<AppId>>,
}

#[derive(Default)]
pub(crate) struct Workloads {
    pods: Pods,
    apps: SlotMap<AppId, App>,
    namespaces: HashMap<Arc<str>, Namespace>,
    templates: Interner<Template>,
    stamps: Interner<Stamp>,
    /// The applications that changed since [`Workloads::pop_dirty`].
    dirty: BTreeSet<AppId>,
    /// What befell pods since [`Workloads::take_events`].
    events: Vec<(AppId, RunKey, RunEvent)>,
    /// The SparkApplications that were deleted last.
    deleted: VecDeque<Uid>,
}

impl Index<AppId> for Workloads {
    type Output = App;
    fn index(&self, id: AppId) -> &App {
        &self.apps[id]
    }
}

fn schedule_name(declared: &Declared) -> Option<&str> {
    Some(&declared.schedule.as_ref()?.name)
}

impl Workloads {
    pub fn pods(&self) -> &Pods {
        &self.pods
    }

    pub fn get(&self, id: AppId) -> Option<&App> {
        self.apps.get(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (AppId, &App)> {
        self.apps.iter()
    }

    pub fn find(&self, namespace: &str, name: &AppName) -> Option<AppId> {
        self.namespaces.get(namespace)?.apps.get(name).copied()
    }

    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = AppId> + use<'_> {
        self.namespaces.get(namespace).into_iter().flat_map(|namespace| namespace.apps.values().copied())
    }

    pub fn schedule_of(&self, run: &Declared) -> Option<&Declared> {
        let owner = run.schedule.as_ref()?;
        let name = AppName { launcher: Launcher::KubeflowSchedule, id: owner.name.clone() };
        self.apps[self.find(&run.namespace, &name)?].declared().filter(|schedule| schedule.uid == owner.uid)
    }

    /// The minimum executors that it states, or else its schedule: kubeflow's operator copies no annotation to a run.
    pub fn stated_minimum(&self, declared: &Declared) -> Option<u32> {
        declared.min_executors.or_else(|| self.schedule_of(declared)?.min_executors)
    }

    pub fn pod_ref(&self, key: PodKey) -> PodRef {
        let pod = &self.pods[key];
        PodRef { namespace: self.apps[pod.app].namespace().clone(), name: pod.name(), uid: key.uid }
    }

    pub fn run_of(&self, key: PodKey) -> Option<&Run> {
        let pod = self.pods.get(key)?;
        self.apps[pod.app].run(&pod.template.run)
    }

    /// The held executors that are just like this one, itself included; oldest first.
    pub fn held_like(&self, key: PodKey) -> Option<&Group> {
        self.run_of(key)?.groups(GroupKind::Held).find(|group| group.contains(key, &self.pods[key]))
    }

    /// The question that a run has for the cluster, if it has one.
    pub fn lookup(&self, app: AppId, run: &Run) -> Option<Lookup> {
        let app = &self.apps[app];
        let lead = self.pods[run.lead()?].shape();
        let question = if run.driver().is_some() {
            let spark_version = lead.labels.get(marks::SPARK_VERSION).unwrap_or_default().to_owned();
            Question::Settings { source: lead.settings.as_deref()?.clone(), spark_version }
        } else {
            Question::Owner(lead.owner.as_deref()?.clone())
        };
        let run = RunRef { namespace: app.namespace().clone(), app: app.name().clone(), run: run.key().clone() };
        Some(Lookup { run, question })
    }

    pub(super) fn is_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub(super) fn mark_dirty(&mut self, id: AppId) {
        self.dirty.insert(id);
    }

    /// An application that changed. If nothing is left of it, it is forgotten here.
    pub(super) fn pop_dirty(&mut self) -> Option<AppId> {
        let id = self.dirty.pop_first()?;
        if self.apps.get(id).is_some_and(App::is_empty)
            && let Some(app) = self.apps.remove(id)
            && let Some(namespace) = self.namespaces.get_mut(app.namespace())
        {
            namespace.apps.remove(app.name());
            if namespace.apps.is_empty() {
                self.namespaces.remove(app.namespace());
            }
        }
        Some(id)
    }

    /// An application that no name leads to. Having nothing, it is forgotten as soon as it is marked dirty.
    pub(super) fn add_imaginary(&mut self, namespace: Arc<str>) -> AppId {
        // No launcher allows a slash in a name.
        self.apps.insert(App::new(namespace, AppName { launcher: Launcher::Alone, id: "/".into() }))
    }

    fn find_or_add(&mut self, namespace: &str, name: AppName) -> AppId {
        if let Some(id) = self.find(namespace, &name) {
            return id;
        }
        let shared = self.namespaces.get_key_value(namespace).map_or_else(|| namespace.into(), |(it, _)| it.clone());
        let id = self.apps.insert(App::new(shared.clone(), name.clone()));
        self.namespaces.entry(shared).or_default().apps.insert(name, id);
        id
    }

    pub(super) fn put_declared(&mut self, declared: Box<Declared>) {
        let id = self.find_or_add(&declared.namespace, declared.app.clone());
        if self.apps[id].declared() != Some(&declared) {
            self.set_declared(id, Some(declared));
        }
    }

    pub fn has_seen(&self, declared: &Declared) -> bool {
        let shown = self.find(&declared.namespace, &declared.app).and_then(|id| self.apps[id].declared());
        shown.is_some_and(|shown| shown.uid == declared.uid) || self.deleted.contains(&declared.uid)
    }

    pub(super) fn remove_declared(&mut self, namespace: &str, name: &AppName) {
        const MOST_REMEMBERED: usize = 256;
        if let Some(id) = self.find(namespace, name) {
            self.deleted.truncate(MOST_REMEMBERED);
            if let Some(declared) = self.apps[id].declared() {
                self.deleted.push_front(declared.uid);
            }
            self.set_declared(id, None);
        }
    }

    fn set_declared(&mut self, id: AppId, declared: Option<Box<Declared>>) {
        self.dirty.insert(id);
        let app = &mut self.apps[id];
        let old = app.set_declared(declared);
        let Some(namespace) = self.namespaces.get_mut(app.namespace()) else { return };
        if let Some(schedule) = old.as_deref().and_then(schedule_name)
            && let Some(runs) = namespace.scheduled.get_mut(schedule)
        {
            runs.remove(&id);
            if runs.is_empty() {
                namespace.scheduled.remove(schedule);
            }
        }
        if let Some(schedule) = app.declared().and_then(schedule_name) {
            namespace.scheduled.entry(schedule.into()).or_default().insert(id);
        }
        if app.is_schedule() {
            // Its runs take their user and their minimum from it.
            self.dirty.extend(namespace.scheduled.get(&app.name().id).into_iter().flatten());
        }
    }

    pub(super) fn put_pod(&mut self, facts: PodFacts, now: Millis) {
        let key = PodKey { set: PodSet::of(facts.shape.role), uid: facts.uid };
        let (mut state, charged_until) = state_of(&facts, now);
        let PodFacts { mut shape, .. } = facts;
        self.note_events(key, &shape);
        if state == State::Finished && shape.role != Role::Driver {
            return self.remove_pod(key, now);
        }
        let mut stamp = shape.stamp.take();
        let mut since = second(facts.released.unwrap_or(facts.created));
        let known = self.pods.get(key);
        let assumed = known.filter(|known| is_behind_our_write(known, state));
        if let Some(assumed) = assumed {
            state = assumed.state;
            since = assumed.since;
            stamp = assumed.stamp.as_deref().cloned();
        }
        let assumed = assumed.is_some();

        // No order may depend on when a process first looked, so a running pod's own version, which each update moves,
        // is not used. Spark numbers its executors.
        let (stem, number) = split_number(&facts.name);
        let has_order = facts.held || facts.version_is_stamped;
        let shown_version = if has_order { facts.version as u32 } else { number.map_or(0, NonZeroU32::get) };
        let version = known.filter(|_| assumed).map_or(shown_version, |known| known.age.version);
        let age = Age { created: second(facts.created), version };
        // Most pod updates are a kubelet's reports, which change nothing here.
        let is_same = |known: &Pod| {
            (known.state, known.charged_until, known.age) == (state, charged_until, age)
                && known.stamp.as_deref() == stamp.as_ref()
                && *known.shape() == shape
        };
        if known.is_some_and(is_same) {
            return self.pods.mark_seen(key, assumed, shown_version);
        }

        let (app, run) = self.place_of(key, &facts.namespace, &shape, facts.app);
        let pod = Pod {
            template: self.templates.share(Template { shape, stem: stem.into(), run }),
            stamp: stamp.map(|stamp| self.stamps.share(stamp)),
            number,
            age,
            shown_version,
            app,
            since,
            charged_until,
            state,
            assumed,
            seen: true,
        };
        self.replace_with_executors(key, Some(pod), now);
    }

    /// Only a change is an event. What a pod shows when it is first seen, an earlier process may have counted.
    fn note_events(&mut self, key: PodKey, new: &Shape) {
        if new.fate == Fate::default() {
            return;
        }
        let Some(known) = self.pods.get(key) else { return };
        let old = known.shape().fate;
        if new.fate.is_oom_killed && !old.is_oom_killed {
            self.events.push((known.app, known.template.run.clone(), RunEvent::OomKill));
        }
        if new.fate.is_evicted && !old.is_evicted {
            self.events.push((known.app, known.template.run.clone(), RunEvent::Eviction));
        }
    }

    pub(super) fn take_events(&mut self) -> Vec<(AppId, RunKey, RunEvent)> {
        std::mem::take(&mut self.events)
    }

    /// An executor is in the application and the run of the driver that owns it, whatever its labels say. They differ
    /// when a stream resumes from a checkpoint under its old `spark.app.id`, and when the driver is a notebook.
    fn place_of(&mut self, key: PodKey, namespace: &str, pod: &Shape, labelled: AppName) -> (AppId, RunKey) {
        if let Some(driver) = self.pods.owning_driver(pod)
            && **self.apps[driver.app].namespace() == *namespace
        {
            return (driver.app, driver.template.run.clone());
        }
        let app = self.find_or_add(namespace, if pod.role == Role::NotSpark { App::other_pods() } else { labelled });
        let run = match (pod.role, &pod.owner) {
            (Role::Driver, _) => RunKey::Owner(key.uid),
            (_, Some(owner)) => RunKey::Owner(owner.uid),
            (Role::Executor, None) => self.run_for_ownerless(key, app, pod.selector()),
            _ => RunKey::Selector(pod.selector().into()),
        };
        (app, run)
    }

    /// That of the most alive driver with its selector. Once all of those are deleted, it stays where it was.
    fn run_for_ownerless(&self, key: PodKey, app: AppId, selector: &str) -> RunKey {
        let drivers = self.apps[app].runs().iter().filter_map(Run::driver).map(|key| (key, &self.pods[key]));
        let matching = drivers.filter(|(_, driver)| driver.shape().selector() == selector);
        let best = matching.min_by_key(|(key, it)| (it.state == State::Finished, it.state.is_gated(), it.age, *key));
        if let Some((driver, _)) = best {
            return RunKey::Owner(driver.uid);
        }
        match self.pods.get(key) {
            Some(known) if known.app == app && self.is_orphan(known) => known.template.run.clone(),
            _ => RunKey::Selector(selector.into()),
        }
    }

    /// An executor with no owner, whose driver was deleted.
    fn is_orphan(&self, pod: &Pod) -> bool {
        let RunKey::Owner(driver) = pod.template.run else { return false };
        pod.shape().owner.is_none() && self.pods.get(PodKey::spark(driver)).is_none()
    }

    /// If the pod is or was a driver, executors follow it.
    fn replace_with_executors(&mut self, key: PodKey, new: Option<Pod>, now: Millis) {
        let as_driver = |pod: Option<&Pod>| pod.filter(|pod| pod.shape().role == Role::Driver).map(|pod| pod.app);
        let (old_app, new_app) = (as_driver(self.pods.get(key)), as_driver(new.as_ref()));
        let is_deleted = new.is_none();
        self.replace(key, new);
        if old_app.is_none() && new_app.is_none() {
            return;
        }

        let mut executors = self.pods.take_strays(key.uid);
        for app in [old_app, new_app.filter(|_| new_app != old_app)].into_iter().flatten() {
            for pod in self.apps[app].pods() {
                let shape = self.pods[pod].shape();
                let may_move = match &shape.owner {
                    Some(owner) => owner.uid == key.uid && old_app != new_app,
                    None => shape.role == Role::Executor,
                };
                executors.extend(may_move.then_some(pod));
            }
        }
        for executor in executors {
            let app = self.place_again(executor);
            if is_deleted {
                self.learn(app, &RunKey::Owner(key.uid), Answer::OwnerGone, now);
            }
        }
    }

    /// Returns the application that it is in now.
    fn place_again(&mut self, key: PodKey) -> AppId {
        let mut pod = self.pods[key].clone();
        let namespace = self.apps[pod.app].namespace().clone();
        let (app, run) = self.place_of(key, &namespace, pod.shape(), app_of(&pod.shape().labels, &pod.name()));
        if run != pod.template.run {
            pod.template = self.templates.share(Template { run, ..Template::clone(&pod.template) });
        }
        pod.app = app;
        self.replace(key, Some(pod));
        app
    }

    fn replace(&mut self, key: PodKey, new: Option<Pod>) {
        if let Some(old) = self.pods.get(key) {
            self.apps[old.app].remove(key, old);
        }
        if let Some(new) = &new {
            self.apps[new.app].add(key, new);
            self.dirty.insert(new.app);
        }
        if let Some(old) = self.pods.replace(key, new) {
            self.apps[old.app].drop_run_if_empty(&old.template.run);
            self.dirty.insert(old.app);
        }
    }

    pub(super) fn remove_pod(&mut self, key: PodKey, now: Millis) {
        self.replace_with_executors(key, None, now);
    }

    pub(super) fn begin_list(&mut self, set: PodSet) {
        self.pods.mark_unseen(set);
    }

    pub(super) fn end_list(&mut self, set: PodSet, now: Millis) {
        let unseen = self.pods.iter().filter(|(key, pod)| key.set == set && !pod.seen).map(|(key, _)| key);
        for key in unseen.collect::<Vec<_>>() {
            self.remove_pod(key, now);
        }
    }

    /// Stops charging the pods that are stuck terminating.
    pub(super) fn expire(&mut self, now: Millis) {
        while let Some(key) = self.first_stuck(now) {
            let mut pod = self.pods[key].clone();
            pod.state = State::Finished;
            pod.charged_until = None;
            let kept = (pod.shape().role == Role::Driver).then_some(pod);
            self.replace_with_executors(key, kept, now);
        }
    }

    fn first_stuck(&self, now: Millis) -> Option<PodKey> {
        let (stuck_from, key) = self.pods.terminating().next()?;
        (stuck_from <= now).then_some(key)
    }

    pub(super) fn mark_asked(&mut self, app: AppId, run: &RunKey) {
        if let Some(run) = self.apps[app].run_mut(run) {
            run.inquiry_mut().mark_asked();
            self.dirty.insert(app);
        }
    }

    pub(super) fn learn(&mut self, app: AppId, run: &RunKey, answer: Answer, now: Millis) {
        let Some(run) = self.apps[app].run_mut(run) else { return };
        let Some(lead) = run.lead() else { return };
        run.inquiry_mut().learn(answer, now - self.pods[lead].age.created_at(), now);
        self.dirty.insert(app);
    }

    /// Charges a held pod as released, before the watch shows it.
    pub(super) fn assume_released(&mut self, key: PodKey, stamp: Option<Stamp>, now: Millis) {
        let mut pod = self.pods[key].clone();
        if stamp.as_ref().is_none_or(|stamp| stamp.floor.is_none()) {
            pod.age.version = pod.number.map_or(0, NonZeroU32::get);
        }
        pod.stamp = stamp.map(|stamp| self.stamps.share(stamp));
        pod.since = second(now / 1000);
        pod.state = State::Released;
        pod.assumed = true;
        self.replace(key, Some(pod));
    }

    pub(super) fn assume_evicted(&mut self, key: PodKey) {
        let pod = Pod { state: State::Leaving, assumed: true, ..self.pods[key].clone() };
        self.replace(key, Some(pod));
    }

    /// Takes back what was assumed of a pod, unless the watch has shown it since.
    pub(super) fn forget_assumption(&mut self, uid: Uid) {
        let key = PodKey::spark(uid);
        let Some(mut pod) = self.pods.get(key).filter(|pod| pod.assumed).cloned() else { return };
        pod.assumed = false;
        pod.age.version = pod.shown_version;
        if pod.state == State::Leaving {
            pod.state = State::Released;
        } else {
            pod.state = State::Held;
            pod.stamp = None;
        }
        self.replace(key, Some(pod));
    }
}

fn is_behind_our_write(known: &Pod, shown: State) -> bool {
    match known.state {
        State::Released => known.assumed && shown.is_gated(),
        State::Leaving => known.assumed && (shown.is_gated() || shown == State::Released),
        _ => false,
    }
}

fn state_of(facts: &PodFacts, now: Millis) -> (State, Option<NonZeroU32>) {
    // The gate on a pod that is not Spark's is not of our making; ResourceQuota would charge it.
    let is_held = facts.held && facts.shape.role != Role::NotSpark;
    match facts.phase {
        Phase::Live if is_held && facts.has_other_gate => (State::Blocked, None),
        Phase::Live if is_held => (State::Held, None),
        Phase::Live => (State::Released, None),
        Phase::Terminating { charged_until } if !facts.held && now <= Millis::from(second(charged_until)) * 1000 => {
            (State::Leaving, NonZeroU32::new(second(charged_until)))
        }
        _ => (State::Finished, None),
    }
}
