//! A cluster on a virtual clock. It plays the operator's loop around the ledger, and jumps from one event to the next.

mod failover;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fastrand::Rng;
use sparkquota_footprint::Uid;
use sparkquota_ledger::{
    Abandoned, Change, Effect, Ledger, Lookup, Millis, Notice, Outcome, PoolRules, QuotaKey, QuotaRules, Release,
    RunKey,
};

pub use failover::Successor;

use crate::api_server::{self, Faults, Landed};
use crate::describe::{App, Level, key};
use crate::job::{Job, Versions};
use crate::objects::job_of;

/// What passes after [`Cluster::submit`], so that jobs arrive one by one.
const BETWEEN_SUBMISSIONS: Millis = 250;

enum Request {
    Write { effect: Effect, decided: Millis, repeated: bool },
    Lookup(Lookup),
}

pub struct Cluster {
    pub ledger: Ledger,
    /// It sees all that the leader sees, and never acts.
    pub standby: Option<Ledger>,
    pub now: Millis,
    pub quotas: BTreeMap<QuotaKey, QuotaRules>,
    pub pools: BTreeMap<String, PoolRules>,
    pub faults: Faults,
    /// Otherwise the ledger sees all that happens in one instant as one batch.
    pub sees_each_pod_go: bool,
    pub rng: Rng,
    /// Called as each write lands.
    pub audit: Option<fn(&Cluster, Landed)>,
    /// When a quota or a pool was last edited.
    pub edited: Millis,
    pub notices: Vec<Notice>,
    pub abandoned: Vec<Abandoned>,
    /// When, which pod and why.
    pub evictions: Vec<(Millis, String, String)>,
    pub lookups: usize,

    jobs: Vec<Job>,
    /// The jobs that were changed from outside, and when each other one next does something.
    touched: BTreeSet<usize>,
    job_events: BTreeSet<(Millis, usize)>,
    next_job_event: Vec<Option<Millis>>,
    versions: Versions,
    /// Pods and SparkApplications each arrive in order, but apart.
    watches: [VecDeque<(Millis, Change)>; 2],
    /// Each with when it reaches the API server.
    requests: Vec<(Millis, Request)>,
}

impl Default for Cluster {
    fn default() -> Self {
        Self::at(crate::EPOCH)
    }
}

impl Cluster {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn at(now: Millis) -> Self {
        Self {
            ledger: Ledger::default(),
            standby: None,
            now,
            quotas: BTreeMap::new(),
            pools: BTreeMap::new(),
            faults: Faults::default(),
            sees_each_pod_go: false,
            rng: Rng::with_seed(0),
            audit: None,
            edited: 0,
            notices: Vec::new(),
            abandoned: Vec::new(),
            evictions: Vec::new(),
            lookups: 0,
            jobs: Vec::new(),
            touched: BTreeSet::new(),
            job_events: BTreeSet::new(),
            next_job_event: Vec::new(),
            versions: Versions::default(),
            watches: Default::default(),
            requests: Vec::new(),
        }
    }

    pub fn with(mut self, level: Level) -> Self {
        self.put(level);
        self
    }

    pub fn put(&mut self, level: Level) {
        self.put_all([level]);
    }

    /// As one batch.
    pub fn put_all(&mut self, levels: impl IntoIterator<Item = Level>) {
        self.edited = self.now;
        for level in levels {
            let change = match level {
                Level::Quota(key, rules) => {
                    self.quotas.insert(key.clone(), rules.clone());
                    Change::Quota(key, Some(rules.into()))
                }
                Level::Pool(name, rules) => {
                    self.pools.insert(name.clone(), rules.clone());
                    Change::Pool(name, Some(rules))
                }
            };
            self.show(change);
        }
        self.advance(0);
    }

    pub fn delete_quota(&mut self, name: &str) {
        self.edited = self.now;
        self.quotas.remove(&key(name));
        self.apply(Change::Quota(key(name), None));
    }

    pub fn delete_pool(&mut self, name: &str) {
        self.edited = self.now;
        self.pools.remove(name);
        self.apply(Change::Pool(name.to_owned(), None));
    }

    pub fn apply(&mut self, change: Change) {
        self.show(change);
        self.advance(0);
    }

    fn show(&mut self, change: Change) {
        if let Some(standby) = &mut self.standby {
            standby.apply(change.clone(), self.now);
        }
        self.ledger.apply(change, self.now);
    }

    /// Creates it, and lets no time pass: the ledger sees all that were created as one batch.
    pub fn create(&mut self, app: App) {
        let gated = self.is_gated(&app.namespace);
        self.touched.insert(self.jobs.len());
        self.jobs.push(Job::submit(app, self.jobs.len(), self.now, gated, self.versions.clone()));
        self.next_job_event.push(None);
    }

    pub fn submit(&mut self, app: App) {
        self.create(app);
        self.advance(BETWEEN_SUBMISSIONS);
    }

    /// In the order of their creation.
    pub fn jobs(&self) -> &[Job] {
        &self.jobs
    }

    /// The ledger learns of a change when time next advances.
    pub fn job_mut(&mut self, index: usize) -> &mut Job {
        self.touched.insert(index);
        self.jobs[index].catch_up(self.now);
        &mut self.jobs[index]
    }

    pub fn edit(&mut self, name: &str, edit: impl FnOnce(&mut Job)) {
        edit(self.job_mut(self.index_of(name)));
        self.advance(0);
    }

    pub fn finish(&mut self, name: &str) {
        self.edit(name, Job::finish);
    }

    pub fn scale(&mut self, name: &str, executors: u32) {
        self.edit(name, |job| job.app.wants = executors);
    }

    pub fn run(&mut self, seconds: Millis) {
        self.advance(seconds * 1000);
    }

    /// Plays all that happens in this much time.
    pub fn advance(&mut self, time: Millis) {
        let until = self.now + time;
        self.play_this_instant();
        while self.now < until {
            self.now = self.next_event().map_or(until, |next| next.clamp(self.now + 1, until));
            self.play_this_instant();
        }
    }

    /// When anything next happens by itself.
    pub fn next_event(&self) -> Option<Millis> {
        let watches = self.watches.iter().filter_map(|watch| Some(watch.front()?.0));
        let requests = self.requests.iter().map(|(due, _)| *due);
        let jobs = self.job_events.first().map(|(due, _)| *due);
        watches.chain(requests).chain(jobs).chain(self.ledger.next_deadline()).min()
    }

    /// Whether some job will do something by itself, such as end.
    pub fn has_busy_jobs(&self) -> bool {
        !self.job_events.is_empty()
    }

    pub fn is_caught_up(&self) -> bool {
        self.requests.is_empty() && self.watches.iter().all(VecDeque::is_empty)
    }

    /// Runs the operator's loop until nothing more happens at this moment.
    fn play_this_instant(&mut self) {
        for _ in 0..100_000 {
            self.watch();
            self.ledger.settle(self.now);
            for lookup in self.ledger.take_lookups() {
                self.lookups += 1;
                if !self.faults.silent {
                    self.send(Request::Lookup(lookup));
                }
            }
            for effect in self.ledger.act() {
                self.carry_out(effect);
            }
            let has_landed = self.land_requests();
            if !has_landed && self.next_event().is_none_or(|due| due > self.now) {
                return;
            }
        }
        panic!("the ledger never comes to rest");
    }

    fn delay(&mut self) -> Millis {
        if self.faults.lag == 0 { self.now } else { self.now + self.rng.i64(0..=self.faults.lag) }
    }

    fn chance(&mut self, percent: u32) -> bool {
        percent > 0 && self.rng.u32(0..100) < percent
    }

    fn is_gated(&self, namespace: &str) -> bool {
        let from = self.quotas.range(QuotaKey::new(namespace, "")..);
        from.take_while(|(key, _)| *key.namespace == *namespace).any(|(_, rules)| rules.enforce)
    }

    /// Lets each job that is due act, and shows the ledger what has reached it.
    fn watch(&mut self) {
        let due = self.job_events.iter().take_while(|(due, _)| *due <= self.now);
        self.touched.extend(due.map(|(_, index)| *index));
        while let Some(index) = self.touched.pop_first() {
            let gated = self.is_gated(&self.jobs[index].app.namespace);
            let job = &mut self.jobs[index];
            job.catch_up(self.now);
            job.reconcile(gated);
            if let Some(old) = std::mem::replace(&mut self.next_job_event[index], job.next_event()) {
                self.job_events.remove(&(old, index));
            }
            self.job_events.extend(job.next_event().map(|due| (due, index)));
            for change in job.take_changes() {
                let (due, is_pod) = (self.delay(), matches!(change, Change::Pod(_) | Change::PodGone(..)));
                self.watches[usize::from(!is_pod)].push_back((due, change));
            }
        }
        for watch in 0..self.watches.len() {
            while let Some((_, change)) = self.watches[watch].pop_front_if(|(due, _)| *due <= self.now) {
                // A job's pods go one by one, so a small request may take room that a larger one would have got.
                let frees_room = matches!(change, Change::PodGone(..));
                self.show(change);
                if frees_room && self.sees_each_pod_go {
                    return;
                }
            }
        }
    }

    fn send(&mut self, request: Request) {
        let due = self.delay();
        self.requests.push((due, request));
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Notify(notice) => return self.notices.push(*notice),
            Effect::Abandoned(driver) => return self.abandoned.push(*driver),
            _ => {}
        }
        if let Effect::Release(release) = &effect
            && let Some(stamp) = release.stamp.as_ref().filter(|stamp| stamp.floor.is_some())
            && let Some(job) = self.jobs.get_mut(job_of(release.pod.uid)).filter(|job| !job.is_started())
        {
            job.minimum = job.app.minimum(self.quotas[&QuotaKey::new(&release.pod.namespace, &stamp.quota)].gang);
        }
        self.send(Request::Write { effect, decided: self.now, repeated: false });
    }

    /// True if any was due.
    fn land_requests(&mut self) -> bool {
        let due: Vec<_> = self.requests.extract_if(.., |(due, _)| *due <= self.now).collect();
        let any = !due.is_empty();
        for (_, request) in due {
            match request {
                Request::Lookup(lookup) => self.ledger.apply(self.look_up(&lookup), self.now),
                Request::Write { effect, decided, repeated: false } if self.chance(self.faults.lost_percent) => {
                    if self.rng.bool() {
                        self.write(&effect, decided, false);
                    }
                    self.send(Request::Write { effect, decided, repeated: true });
                }
                Request::Write { effect, decided, .. } => {
                    let refuse = self.chance(self.faults.refused_percent);
                    if let Some((pod, outcome)) = self.write(&effect, decided, refuse) {
                        self.ledger.finish_write(pod, outcome);
                    }
                }
            }
        }
        any
    }

    fn look_up(&self, lookup: &Lookup) -> Change {
        let RunKey::Owner(owner) = lookup.run.run else { panic!("{lookup:?} is of a run with no owner") };
        Change::Answer(
            lookup.run.clone(),
            api_server::answer(&self.jobs[job_of(owner)], lookup, &self.faults, self.now),
        )
    }

    /// `None` for a write that needs no outcome, and for a pod that the API server has never had.
    fn write(&mut self, effect: &Effect, decided: Millis, refuse: bool) -> Option<(Uid, Outcome)> {
        match effect {
            Effect::Release(release) => {
                self.jobs.get(job_of(release.pod.uid))?;
                Some((release.pod.uid, self.release(release, decided, refuse)))
            }
            Effect::Evict(eviction) => {
                let (pod, index) = (eviction.pod.uid, job_of(eviction.pod.uid));
                let stopped = api_server::stops_eviction(&self.jobs[index], eviction);
                if let Some(outcome) = stopped.or(refuse.then_some(Outcome::Refused)) {
                    return Some((pod, outcome));
                }
                self.audit.inspect(|audit| audit(self, Landed::Eviction { pod, decided }));
                self.evictions.push((self.now, eviction.pod.name.to_string(), eviction.why.clone()));
                self.job_mut(index).evict(pod);
                Some((pod, Outcome::Done))
            }
            Effect::Verify { pod, was_release } => {
                Some((pod.uid, api_server::verify(self.jobs.get(job_of(pod.uid))?, pod.uid, *was_release)))
            }
            Effect::Mark(marked) => {
                let (uid, index, now) = (marked.0.uid, job_of(marked.0.uid), self.now);
                self.jobs.get(index)?;
                if refuse {
                    self.jobs[index].refused = now;
                } else {
                    api_server::mark(self.job_mut(index), uid, &marked.1);
                }
                None
            }
            Effect::Terminate(ending) if !refuse => {
                let driver = ending.driver.uid;
                self.audit.inspect(|audit| audit(self, Landed::Termination { driver, decided }));
                self.job_mut(job_of(driver)).end_early(&ending.message);
                None
            }
            Effect::Notify(_) | Effect::Abandoned(_) | Effect::Terminate(_) => None,
        }
    }

    fn release(&mut self, release: &Release, decided: Millis, refuse: bool) -> Outcome {
        let (pod, index) = (release.pod.uid, job_of(release.pod.uid));
        if !api_server::is_held(&self.jobs[index], pod) {
            return Outcome::Done;
        }
        if let Some((lookup, expected)) = &release.provided
            && api_server::answer(&self.jobs[index], lookup, &self.faults, self.now) != *expected
        {
            self.ledger.apply(self.look_up(lookup), self.now);
            return Outcome::Withdrawn;
        }
        let is_undone = self.chance(self.faults.undone_percent);
        if refuse || is_undone {
            self.jobs[index].refused = self.now;
            return if refuse { Outcome::Refused } else { Outcome::Done };
        }
        self.audit.inspect(|audit| audit(self, Landed::Release { pod, decided }));
        api_server::release(self.job_mut(index), release);
        Outcome::Done
    }
}
