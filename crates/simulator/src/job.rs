//! One application as Spark and its launcher run it: the true state of its objects, and the changes to them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use sparkquota_footprint::launcher::Stage;
use sparkquota_footprint::{Amount, Exit, Phase, PodFacts, Resources, Role, Uid};
use sparkquota_ledger::{Change, Millis, PodSet};

use crate::describe::{App, Launch, Work};
use crate::objects::{is_charged, serial_of, uid};

/// Spark asks for executors in batches. This many waiting are more than any one decision can use.
const MOST_HELD: usize = 1000;
/// The tasks that an evicted executor was running are run again.
const WORK_LOST: Millis = 60_000;

/// The API server's counter of resource versions.
pub(crate) type Versions = Rc<Cell<u64>>;

/// Sums over a job's pods.
#[derive(Default)]
struct Census {
    /// Live executors of the default resource profile, and those of them that are released.
    executors: usize,
    running: usize,
    used: Resources,
}

impl Census {
    fn count(&mut self, pod: &PodFacts, sign: isize) {
        if pod.shape.role == Role::Executor && pod.phase == Phase::Live && pod.shape.profile == 0 {
            self.executors = self.executors.wrapping_add_signed(sign);
            self.running = self.running.wrapping_add_signed(if pod.held { 0 } else { sign });
        }
        match (is_charged(pod), sign > 0) {
            (true, true) => self.used += &pod.shape.size,
            (true, false) => self.used -= &pod.shape.size,
            (false, _) => {}
        }
    }
}

pub struct Job {
    pub app: App,
    pub stage: Stage,
    /// The executors in its floor, fixed when it starts.
    pub minimum: u32,
    pub submitted: Millis,
    pub started_at: Option<Millis>,
    pub ended_at: Option<Millis>,
    /// Why a time limit ended it.
    pub ended_because: Option<String>,
    pub evictions: usize,
    /// Millicores × milliseconds.
    pub cpu_time: Amount,
    /// When it last lost an executor other than by eviction, and when a release of its was last refused.
    pub shrank: Millis,
    pub refused: Millis,

    index: usize,
    /// By serial, and so oldest first.
    pods: BTreeMap<u64, Box<PodFacts>>,
    census: Census,
    next_serial: u64,
    gone_at: Vec<(Millis, Uid)>,
    /// The moment up to which its work is counted.
    now: Millis,
    versions: Versions,
    /// Changes that no watch has taken yet.
    changes: Vec<Change>,
}

impl Job {
    pub(crate) fn submit(app: App, index: usize, now: Millis, gated: bool, versions: Versions) -> Self {
        let mut job = Self {
            minimum: app.minimum(false),
            app: App { created: now, ..app },
            stage: Stage::Starting,
            ended_because: None,
            submitted: now,
            started_at: None,
            ended_at: None,
            evictions: 0,
            cpu_time: 0,
            shrank: 0,
            refused: 0,
            index,
            pods: BTreeMap::new(),
            census: Census::default(),
            next_serial: 1,
            gone_at: Vec::new(),
            now,
            versions,
            changes: Vec::new(),
        };
        job.enter(Stage::Starting);
        if job.app.launch != Launch::Client {
            job.add(job.app.pod(Role::Driver, uid(index, 0), now, gated && !job.app.ungated));
        }
        job
    }

    pub(crate) fn declaration(&self) -> Option<Change> {
        let exists = self.app.launch == Launch::SparkApplication && !(self.is_over() && self.app.cleans_up);
        exists.then(|| Change::Declared(Box::new(self.app.declared(self.stage))))
    }

    pub fn enter(&mut self, stage: Stage) {
        self.stage = stage;
        self.changes.extend(self.declaration());
    }

    pub(crate) fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    fn next_version(&self) -> u64 {
        self.versions.replace(self.versions.get() + 1)
    }

    /// The uid for one more pod of this job.
    pub fn next_uid(&mut self) -> Uid {
        self.next_serial += 1;
        uid(self.index, self.next_serial - 1)
    }

    pub fn add(&mut self, mut pod: PodFacts) {
        pod.version = self.next_version();
        self.census.count(&pod, 1);
        let pod = Box::new(pod);
        self.changes.push(Change::Pod(pod.clone()));
        self.pods.insert(serial_of(pod.uid), pod);
    }

    /// Asks for one executor of another resource profile. It is not replaced when it goes.
    pub fn add_executor(&mut self, profile: u32, size: Resources) -> Uid {
        let uid = self.next_uid();
        let mut pod = self.app.pod(Role::Executor, uid, self.now, !self.app.ungated);
        pod.shape.profile = profile;
        pod.shape.size = size;
        self.add(pod);
        uid
    }

    /// Oldest first.
    pub fn pods(&self) -> impl DoubleEndedIterator<Item = &PodFacts> {
        self.pods.values().map(Box::as_ref)
    }

    pub fn pod(&self, uid: Uid) -> Option<&PodFacts> {
        self.pods.get(&serial_of(uid)).map(Box::as_ref)
    }

    pub fn edit(&mut self, uid: Uid, edit: impl FnOnce(&mut PodFacts)) {
        let version = self.next_version();
        let Some(pod) = self.pods.get_mut(&serial_of(uid)) else { return };
        self.census.count(pod, -1);
        edit(pod);
        self.census.count(pod, 1);
        if !pod.version_is_stamped {
            pod.version = version;
        }
        self.changes.push(Change::Pod(pod.clone()));
    }

    pub fn remove(&mut self, uid: Uid) {
        if let Some(pod) = self.pods.remove(&serial_of(uid)) {
            self.census.count(&pod, -1);
            self.changes.push(Change::PodGone(PodSet::Spark, uid));
        }
    }

    pub fn delete(&mut self, uid: Uid) {
        self.terminate(uid, self.app.grace);
    }

    pub(crate) fn evict(&mut self, uid: Uid) {
        let ran_for = self.pod(uid).map_or(0, |pod| self.now - pod.released.unwrap_or(pod.created) * 1000);
        if let Work::Shared(left) = &mut self.app.work {
            *left += ran_for.min(WORK_LOST);
        }
        self.evictions += 1;
        self.terminate(uid, Millis::from(self.app.eviction_grace()) * 1000);
    }

    fn terminate(&mut self, uid: Uid, grace: Millis) {
        let Some(pod) = self.pod(uid) else { return };
        // A pod that was never scheduled has no grace period.
        if pod.held || grace + self.app.lingers == 0 {
            self.remove(uid);
        } else if pod.phase == Phase::Live {
            let charged_until = (self.now + 2 * grace) / 1000 + 1;
            self.edit(uid, |pod| pod.phase = Phase::Terminating { charged_until });
            self.gone_at.push((self.now + grace + self.app.lingers, uid));
        }
    }

    pub fn driver(&self) -> Option<&PodFacts> {
        self.pod(uid(self.index, 0))
    }

    /// Those that are live, of any resource profile.
    pub fn executors(&self) -> impl DoubleEndedIterator<Item = &PodFacts> {
        self.pods().filter(|pod| pod.shape.role == Role::Executor && pod.phase == Phase::Live)
    }

    /// Its released executors of the default resource profile.
    pub fn running(&self) -> usize {
        self.census.running
    }

    pub fn is_over(&self) -> bool {
        self.stage == Stage::Finished
    }

    pub fn is_started(&self) -> bool {
        match self.app.launch {
            Launch::Client => self.running() > 0,
            _ => self.driver().is_some_and(is_charged),
        }
    }

    pub fn used(&self) -> &Resources {
        &self.census.used
    }

    /// The driver ends, and leaves its executors as they are.
    pub fn crash(&mut self) {
        let exit = Exit { has_succeeded: true, at: Some(self.now / 1000) };
        self.edit(uid(self.index, 0), |driver| {
            driver.phase = Phase::Finished;
            driver.shape.fate.exit = (!driver.held).then_some(exit);
        });
        self.stage = Stage::Finished;
        self.ended_at = Some(self.now);
    }

    pub fn finish(&mut self) {
        for executor in self.executors().rev().map(|pod| pod.uid).collect::<Vec<_>>() {
            self.delete(executor);
        }
        self.crash();
        self.enter(Stage::Finished);
        self.shrank = self.now;
        if self.app.cleans_up {
            self.remove(uid(self.index, 0));
            self.changes.push(Change::DeclaredGone(self.app.namespace.clone(), self.app.id()));
        }
    }

    /// As its launcher would, at a time limit.
    pub(crate) fn end_early(&mut self, why: &str) {
        if !self.is_over() {
            self.ended_because = Some(why.to_owned());
            self.remove(uid(self.index, 0));
            self.finish();
        }
    }

    /// How much of its work it does in a millisecond.
    fn pace(&self) -> Millis {
        let runs_on_what_it_gets = self.app.real_executor.is_some() && !self.app.is_barrier;
        let needs = if runs_on_what_it_gets { 1 } else { self.minimum.min(self.app.wants) };
        match self.app.work {
            _ if self.is_over() || !self.is_started() || self.app.is_asleep => 0,
            Work::Endless => 0,
            Work::Fixed(_) => (self.running() >= needs as usize).into(),
            Work::Shared(_) => self.running() as Millis,
        }
    }

    /// Works until `now`. Its pods must not have changed since it was last called.
    pub(crate) fn catch_up(&mut self, now: Millis) {
        let (elapsed, pace) = (now - self.now, self.pace());
        if let Work::Fixed(left) | Work::Shared(left) = &mut self.app.work {
            *left = left.saturating_sub(elapsed.saturating_mul(pace));
        }
        self.cpu_time += self.census.used.cpu * Amount::from(elapsed);
        self.now = now;
    }

    fn ends_at(&self) -> Option<Millis> {
        let (Work::Fixed(left) | Work::Shared(left)) = self.app.work else { return None };
        let pace = Some(self.pace()).filter(|pace| *pace > 0)?;
        Some(self.now + (left.max(0) + pace - 1) / pace)
    }

    /// When it next does something by itself.
    pub(crate) fn next_event(&self) -> Option<Millis> {
        self.gone_at.iter().map(|(due, _)| *due).chain(self.ends_at()).min()
    }

    /// Ends what is due, and asks for as many executors as it wants.
    pub(crate) fn reconcile(&mut self, gated: bool) {
        if self.stage == Stage::Starting && self.is_started() {
            self.started_at = Some(self.now);
            self.enter(Stage::Running);
        }
        if self.ends_at() == Some(self.now) {
            self.finish();
        }
        let now = self.now;
        for (_, uid) in self.gone_at.extract_if(.., |(due, _)| *due <= now).collect::<Vec<_>>() {
            self.remove(uid);
        }
        if self.is_over() || (self.app.launch != Launch::Client && !self.is_started()) {
            return;
        }
        let (has, wants) = (self.census.executors, if self.app.is_asleep { 0 } else { self.app.wants as usize });
        if has > wants {
            let of_default_profile = self.executors().filter(|pod| pod.shape.profile == 0);
            for surplus in of_default_profile.skip(wants).map(|pod| pod.uid).collect::<Vec<_>>() {
                self.delete(surplus);
            }
            self.shrank = now;
        } else if has < wants {
            let held = gated && !self.app.ungated;
            let most = if held { wants.min(self.running() + MOST_HELD.max(self.minimum as usize)) } else { wants };
            self.ask_for_executors(most.saturating_sub(has), held);
        }
    }

    fn ask_for_executors(&mut self, count: usize, held: bool) {
        let template = self.app.pod(Role::Executor, uid(self.index, 0), self.now, held);
        for _ in 0..count {
            let uid = self.next_uid();
            self.add(PodFacts { uid, name: self.app.executor_name(uid), ..template.clone() });
        }
    }
}
