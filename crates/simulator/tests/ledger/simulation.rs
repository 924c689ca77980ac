//! Random histories, each held to the design's promises.

use fastrand::Rng;
use sparkquota_footprint::{Phase, Resource};
use sparkquota_ledger::{Millis, Policy};

use sparkquota_simulator::{Cluster, Faults};
use crate::seeds::for_each_seed;
use sparkquota_simulator::describe::{App, GI, Launch, Level, app, cpu, gpu, member, pool, quota};

struct History {
    cluster: Cluster,
    rng: Rng,
    namespaces: Vec<String>,
    /// Whether quotas get edited, and executors turn out larger than declared. Either can put floors where a guarantee
    /// should be, which no eviction undoes.
    unruly: bool,
}

impl Drop for History {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let cluster = &self.cluster;
        cluster.pools.iter().for_each(|(name, rules)| println!("{name}: {rules:?}"));
        cluster.quotas.iter().for_each(|(key, rules)| println!("{key}: {rules:?}"));
        for job in cluster.jobs().iter().filter(|job| !job.is_over()) {
            let App { name, namespace, launch, wants, .. } = &job.app;
            let (has, executor) = (job.committed().to_list(), job.app.executor().to_list());
            let wait = cluster.ledger.explain(namespace, &job.app.id()).map(|wait| wait.message);
            let (running, minimum) = (job.running(), job.minimum);
            println!("{namespace}/{name} {launch:?} has {has}; {running} of {minimum}..{wants} × {executor}; {wait:?}");
        }
        println!("at {}, after {:?}", cluster.now, cluster.evictions.iter().rev().take(8).collect::<Vec<_>>());
    }
}

fn one_in(rng: &mut Rng, chances: u32) -> bool {
    rng.u32(0..chances) == 0
}

fn random_quota(rng: &mut Rng, name: &str, parent: Option<&str>) -> Level {
    let mut level = match parent {
        Some(parent) => random_sharing(rng, member(name, parent)),
        None => random_capacity(rng, quota(name).enforcing()),
    };
    level = level.rules(|rules| {
        (rules.fair, rules.gang) = (one_in(rng, 3), one_in(rng, 4));
        rules.max_driver_percent = [30, 50, 100][rng.usize(0..3)];
        if one_in(rng, 8) {
            rules.per_app = cpu(rng.u32(4..10));
        }
        if one_in(rng, 8) {
            rules.per_user.hard = cpu(rng.u32(4..12));
        }
        rules.per_user.max_running_apps = one_in(rng, 10).then(|| rng.u32(1..3));
    });
    level
}

fn random_capacity(rng: &mut Rng, level: Level) -> Level {
    level.cpu(rng.u32(8..20)).sharing(|sharing| {
        if one_in(rng, 3) {
            sharing.hard.set(&Resource::Memory, rng.i128(10..30) * GI);
        }
        if one_in(rng, 6) {
            sharing.hard.set(&gpu(), rng.i128(0..5));
        }
        sharing.max_running_apps = one_in(rng, 6).then(|| rng.u32(1..5));
    })
}

fn random_sharing(rng: &mut Rng, level: Level) -> Level {
    let level = if one_in(rng, 4) { random_capacity(rng, level) } else { level };
    let level = if rng.bool() { level.guaranteed(rng.u32(1..9)) } else { level };
    level.weight([1.0, 1.0, 1.0, 2.0, 0.25, 0.0][rng.usize(0..6)])
}

fn random_pool(rng: &mut Rng, index: usize) -> Level {
    let policy = [Policy::Never, Policy::Guarantee, Policy::FairShare, Policy::FairShare][rng.usize(0..4)];
    if index > 0 {
        let parent = format!("p{}", rng.usize(0..index));
        let level = random_sharing(rng, pool(&format!("p{index}")).under(&parent));
        return if one_in(rng, 3) { level.policy(policy) } else { level };
    }
    random_capacity(rng, pool("p0")).policy(policy).per_round([0, 10, 50][rng.usize(0..3)]).terms(|terms| {
        (terms.guarantee_timeout, terms.fair_share_timeout) = (Some(rng.i64(0..6000)), Some(rng.i64(0..12_000)));
        terms.fair_share_threshold_percent = Some([50, 100][rng.usize(0..2)]);
    })
}

impl History {
    fn new(mut rng: Rng, pools: usize) -> Self {
        let mut cluster = Cluster::new();
        (cluster.rng, cluster.audited) = (rng.fork(), true);
        (0..pools).for_each(|index| cluster.put(random_pool(&mut rng, index)));
        let quotas = if pools == 0 { 1 } else { rng.usize(2..5) };
        let namespaces = (0..quotas).map(|index| format!("q{index}")).collect();
        let mut history = Self { unruly: one_in(&mut rng, 3), cluster, rng, namespaces };
        (0..quotas).for_each(|index| history.put_quota(index));
        history.cluster.advance(250);
        history
    }

    fn put_quota(&mut self, index: usize) {
        let pools = self.cluster.pools.len();
        let parent = (pools > 0).then(|| format!("p{}", self.rng.usize(0..pools)));
        self.cluster.put(random_quota(&mut self.rng, &self.namespaces[index], parent.as_deref()));
    }

    fn random_app(&mut self) -> App {
        let rng = &mut self.rng;
        let mut app = app(&format!("j{}", self.cluster.jobs().len()))
            .of(&self.namespaces[rng.usize(0..self.namespaces.len())])
            .by(["ann", "bob"][rng.usize(0..2)])
            .launched([Launch::SparkApplication, Launch::Submit, Launch::Submit, Launch::Client][rng.usize(0..4)])
            .driver_cpu([1, 1, 1, 2][rng.usize(0..4)])
            .executor_cpu(rng.u32(1..4))
            .lasting(rng.i64(5..90))
            .grace([0, 3, 10][rng.usize(0..3)]);
        let min = rng.u32(0..3);
        app = if rng.bool() { app.executors(rng.u32(1..6)) } else { app.dynamic(min, min.max(1) + rng.u32(0..4), 8) };
        app.footprint.executor.memory = rng.i128(1..5) * GI;
        app.footprint.executor.set(&gpu(), one_in(rng, 8).into());
        app.min_executors = one_in(rng, 5).then(|| rng.u32(1..4));
        app.priority = one_in(rng, 6).into();
        app.resumed = app.launch != Launch::Client && one_in(rng, 6);
        if self.unruly && app.launch != Launch::Client && one_in(rng, 5) {
            let mut larger = app.footprint.executor.clone();
            larger.cpu += 2000;
            app.real_executor = Some(larger);
        }
        app
    }

    fn disturb(&mut self) {
        let (now, jobs) = (self.cluster.now, self.cluster.jobs().len());
        let job = self.cluster.jobs().get_mut(self.rng.usize(0..jobs.max(1))).filter(|job| !job.is_over());
        match (self.rng.u32(0..16), job) {
            (0..=2, Some(job)) if job.app.footprint.count.dynamic => {
                job.app.wants = self.rng.u32(job.app.footprint.count.min.max(1)..=8);
            }
            (3 | 4, Some(job)) => {
                let oldest = job.executors().find(|pod| !pod.held).map(|pod| pod.uid);
                oldest.into_iter().for_each(|uid| job.edit(uid, |pod| pod.phase = Phase::Finished));
                oldest.into_iter().for_each(|uid| job.remove(uid));
                job.shrank = now;
            }
            (5, Some(job)) => {
                let deleted = job.driver().filter(|_| self.rng.bool()).map(|driver| driver.uid);
                deleted.into_iter().for_each(|uid| job.remove(uid));
                job.finish(now);
            }
            (6, _) => self.cluster.fail_over(self.rng.i64(0..20_000), self.rng.bool()),
            (7, _) if self.unruly => {
                let index = self.rng.usize(0..self.namespaces.len());
                self.put_quota(index);
            }
            (8, _) if self.unruly && !self.cluster.pools.is_empty() => {
                let index = self.rng.usize(0..self.cluster.pools.len());
                self.cluster.put(random_pool(&mut self.rng, index));
            }
            (9..=12, _) => {
                for _ in 0..[1, 1, 1, 4][self.rng.usize(0..4)] {
                    let app = self.random_app();
                    self.cluster.create(app);
                }
            }
            _ => {}
        }
    }

    fn step(&mut self, time: Millis) {
        self.cluster.advance(time);
        if self.cluster.is_caught_up() {
            self.cluster.check_at_rest();
        }
    }

    fn churn(&mut self) {
        let rng = &mut self.rng;
        let (lag, refused_percent) = ([0, 1000, 4000][rng.usize(0..3)], [0, 0, 15][rng.usize(0..3)]);
        self.cluster.faults = Faults { lag, refused_percent, lost_percent: 10, ..Faults::default() };
        for _ in 0..25 {
            self.disturb();
            // Updates that change nothing, some of which the watch delivers after a release or an eviction was decided.
            for job in self.cluster.jobs().iter_mut().filter(|_| one_in(&mut self.rng, 3)) {
                let touched = job.next_held().into_iter().chain(job.executors().rfind(|pod| !pod.held));
                touched.map(|pod| pod.uid).collect::<Vec<_>>().into_iter().for_each(|uid| job.edit(uid, |_| {}));
            }
            let time = [250, 250, 1000, 3000, 8000][self.rng.usize(0..5)];
            self.step(time);
        }
        self.cluster.faults.refused_percent = 0;
        while !self.cluster.is_caught_up() {
            self.step(4000);
        }
        self.cluster.faults = Faults::default();
        self.cluster.check_new_process();
    }

    /// Nothing arrives and nothing ends, until no executor has been evicted for longer than any timer runs.
    fn hold_steady(&mut self) {
        let work: Vec<_> = self.cluster.jobs().iter_mut().map(|job| job.app.work.take()).collect();
        let began = self.cluster.now;
        while self.cluster.now - self.cluster.evictions.last().map_or(began, |(at, ..)| began.max(*at)) < 80_000 {
            assert!(self.cluster.now - began < 900_000, "evictions go on: {:?}", self.cluster.evictions.last());
            self.cluster.advance(5000);
        }
        self.cluster.check_at_rest();
        if !self.unruly {
            self.cluster.check_guarantees();
        }
        self.cluster.jobs().iter_mut().zip(work).for_each(|(job, work)| job.app.work = work);
    }

    fn drain(&mut self) {
        // An executor larger than declared may never fit, and then its owner gives up.
        let now = self.cluster.now;
        let misdeclared = self.cluster.jobs().iter_mut().filter(|job| job.app.real_executor.is_some() && !job.is_over());
        misdeclared.for_each(|job| job.finish(now));
        for _ in 0..200 {
            self.step(45_000);
            let cluster = &self.cluster;
            if cluster.jobs().iter().all(|job| job.is_over() || (!job.is_started() && !cluster.can_fit(job))) {
                return;
            }
        }
        let stuck = self.cluster.jobs().iter().filter(|job| job.next_held().is_some());
        panic!("promise 4: {:#?}", stuck.map(|job| self.cluster.wait(&job.app.name)).collect::<Vec<_>>());
    }
}

#[test]
fn one_quota_keeps_its_promises_through_any_history() {
    for_each_seed(1000, |rng| {
        let mut history = History::new(rng, 0);
        history.churn();
        history.drain();
    });
}

#[test]
fn a_tree_keeps_its_promises_through_any_history_and_evictions_stop() {
    for_each_seed(1000, |mut rng| {
        let pools = rng.usize(1..4);
        let mut history = History::new(rng, pools);
        history.churn();
        history.hold_steady();
        history.drain();
    });
}

#[test]
fn an_endless_run_of_small_jobs_starves_no_large_one() {
    for_each_seed(100, |mut rng| {
        let (capacity, pooled) = (rng.u32(8..14), rng.bool());
        let counted = one_in(&mut rng, 3).then(|| rng.u32(2..4));
        let driver_percent = [30, 50, 100][rng.usize(0..3)];
        let limit = |level: Level| level.cpu(capacity).sharing(|sharing| sharing.max_running_apps = counted);
        let own = quota("a").enforcing().driver_percent(driver_percent).rules(|rules| rules.fair = rng.bool());
        let mut cluster = match pooled {
            true => Cluster::new().with(limit(pool("p"))).with(own.under("p")).with(member("b", "p")),
            false => Cluster::new().with(limit(own)),
        };
        (cluster.rng, cluster.audited) = (rng.fork(), true);
        let small_jobs = if pooled { [["a", "a"], ["a", "b"], ["b", "b"]][rng.usize(0..3)] } else { ["a", "a"] };
        for step in 0..120 {
            while cluster.jobs().iter().filter(|job| !job.is_over()).count() < 9 {
                let small =
                    app(&format!("j{}", cluster.jobs().len())).of(small_jobs[rng.usize(0..2)]).floor(rng.u32(2..4));
                cluster.create(small.lasting(rng.i64(15..60)));
            }
            if step == 3 {
                cluster.create(app("large").of("a").driver_cpu(2).executor_cpu(capacity - 3));
            }
            cluster.advance(5000);
            if step >= 3 && cluster.job("large").is_started() {
                return;
            }
        }
        panic!("promise 4: after ten minutes {:?}", cluster.wait("large"));
    });
}
