//! Random trees, jobs and mishaps.

use fastrand::Rng;
use jiff::civil::time;
use sparkquota_footprint::{Phase, Resource};
use sparkquota_ledger::{Cap, Control, Ledger, Ordering, Policy, QuotaKey, UserOverride, WEIGHT_ONE, Window};
use sparkquota_simulator::describe::{App, GI, Launch, Level, Work, app, cpu, gpu, member, pod_size, pool, quota};
use sparkquota_simulator::{Cluster, Successor, uid};

use crate::promises;
use crate::truth::{Truth, quota_of};
use crate::windows::daily;

pub fn one_in(rng: &mut Rng, chances: u32) -> bool {
    rng.u32(0..chances) == 0
}

pub fn pick<T: Copy, const N: usize>(rng: &mut Rng, options: [T; N]) -> T {
    options[rng.usize(0..N)]
}

/// Each history has some of these, so that the rest are not lost in the noise.
#[derive(Clone, Copy, Debug)]
pub struct Features {
    pub edits: bool,
    pub priorities: bool,
    pub gpus: bool,
    pub oversized_executors: bool,
    pub profiles: bool,
    pub streams: bool,
    pub disruption_budgets: bool,
    pub slow_terminations: bool,
    pub unqueued_pods: bool,
    pub other_gates: bool,
    /// Drivers that ask for no executor for a while.
    pub sleepers: bool,
    pub boosts_and_caps: bool,
    pub pauses: bool,
    pub windows: bool,
    pub time_limits: bool,
    pub idlers: bool,
}

impl Features {
    fn random(rng: &mut Rng) -> Self {
        let mut has = || one_in(rng, 3);
        Self {
            edits: has(),
            priorities: has(),
            gpus: has(),
            oversized_executors: has(),
            profiles: has(),
            streams: has(),
            disruption_budgets: has(),
            slow_terminations: has(),
            unqueued_pods: has(),
            other_gates: has(),
            sleepers: has(),
            boosts_and_caps: has(),
            pauses: has(),
            windows: has(),
            time_limits: has() && has(),
            idlers: has(),
        }
    }
}

pub struct History {
    pub cluster: Cluster,
    pub rng: Rng,
    pub features: Features,
    pub quotas: Vec<QuotaKey>,
}

impl Drop for History {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let (cluster, truth) = (&self.cluster, Truth::of(&self.cluster));
        println!("{:?}", self.features);
        cluster.pools.iter().for_each(|(name, rules)| println!("{name}: {rules:?}"));
        cluster.quotas.iter().for_each(|(key, rules)| println!("{key}: {rules:?}"));
        for job in &truth.jobs {
            let App { name, launch, wants, work, priority, user, ungated, .. } = &job.app;
            let (has, executor) = (truth.at_most(job).to_list(), job.app.executor().to_list());
            let (quota, running, minimum, age) =
                (quota_of(job), job.running(), job.minimum, cluster.now - job.submitted);
            let wait = cluster.ledger.why_held(&job.app.namespace, &job.app.id()).map(|wait| wait.to_string());
            println!("{quota} {name} {launch:?} {user:?} priority {priority} ungated {ungated} {work:?}, {age} ms old");
            println!("    has {has}; {running} of {minimum}..{wants} × {executor}; {wait:?}");
        }
        println!("at {}, after {:?}", cluster.now, cluster.evictions.iter().rev().take(8).collect::<Vec<_>>());
    }
}

impl History {
    /// With no pools, one quota stands alone.
    pub fn new(mut rng: Rng, pools: usize) -> Self {
        let mut cluster = Cluster::new();
        cluster.rng = rng.fork();
        cluster.audit = Some(promises::audit);
        cluster.standby = Some(Ledger::default());
        let mut quotas = Vec::new();
        for namespace in (0..if pools == 0 { 1 } else { rng.usize(2..4) }).map(|index| format!("q{index}")) {
            quotas.push(QuotaKey::new(&namespace, &namespace));
            quotas.extend(one_in(&mut rng, 4).then(|| QuotaKey::new(&namespace, "side")));
        }
        let mut history = Self { features: Features::random(&mut rng), cluster, rng, quotas };
        (0..pools).for_each(|index| history.put_pool(index));
        (0..history.quotas.len()).for_each(|index| history.put_quota(index));
        history.cluster.advance(250);
        history
    }

    fn with_capacity(&mut self, level: Level) -> Level {
        let (rng, gpus) = (&mut self.rng, self.features.gpus);
        level.cpu(rng.u32(8..24)).sharing(|sharing| {
            if one_in(rng, 3) {
                sharing.hard.set(&Resource::Memory, rng.i128(10..30) * GI);
            }
            if gpus && !one_in(rng, 4) {
                sharing.hard.set(&gpu(), rng.i128(0..5));
            }
            sharing.max_running_apps = one_in(rng, 8).then(|| rng.u32(1..5));
        })
    }

    fn with_sharing(&mut self, level: Level) -> Level {
        let level = if one_in(&mut self.rng, 4) { self.with_capacity(level) } else { level };
        let level = if self.rng.bool() { level.guaranteed(self.rng.u32(1..10)) } else { level };
        level.weight(pick(&mut self.rng, [1.0, 1.0, 1.0, 2.0, 0.25, 0.0]))
    }

    fn with_preemption(&mut self, level: Level) -> Level {
        let rng = &mut self.rng;
        let policy = pick(rng, [Policy::Never, Policy::Guarantee, Policy::FairShare, Policy::FairShare]);
        level.policy(policy).per_round(pick(rng, [0, 10, 50])).terms(|terms| {
            terms.guarantee_timeout = Some(rng.i64(0..6000));
            terms.fair_share_timeout = Some(rng.i64(0..12_000));
            terms.fair_share_threshold_percent = Some(pick(rng, [30, 50, 100]));
        })
    }

    /// It turns within the first minutes, while jobs come and go.
    fn with_window(&mut self, level: Level) -> Level {
        if !self.features.windows || self.rng.bool() {
            return level;
        }
        let [from, to] = [(); 2]
            .map(|()| pick(&mut self.rng, [time(0, 1, 0, 0), time(0, 2, 0, 0), time(0, 3, 0, 0), time(23, 0, 0, 0)]));
        level.window(Window { hard: cpu(self.rng.u32(4..24)), ..daily(from, to) })
    }

    /// Every driver asks for its executors, and every pause ends.
    pub fn wake_and_resume(&mut self) {
        for index in 0..self.cluster.jobs().len() {
            self.cluster.job_mut(index).app.is_asleep = false;
        }
        for level in self.levels().into_iter().filter(|_| self.features.pauses) {
            self.cluster.put(level.sharing(|sharing| sharing.pause = None));
        }
    }

    fn levels(&self) -> Vec<Level> {
        let quotas = self.cluster.quotas.iter().map(|(key, rules)| Level::Quota(key.clone(), rules.clone()));
        quotas.chain(self.cluster.pools.iter().map(|(name, rules)| Level::Pool(name.clone(), rules.clone()))).collect()
    }

    fn pause_or_resume(&mut self) {
        let level = self.rng.choice(self.levels()).unwrap();
        let until = self.rng.bool().then(|| self.cluster.now + self.rng.i64(1..60_000));
        self.cluster.put(if self.rng.bool() { level.paused("", until) } else { level.sharing(|it| it.pause = None) });
    }

    fn boost_or_cap(&mut self) {
        let Some(job) = self.rng.choice(self.cluster.jobs()) else { return };
        let (id, quota, rng) = (job.app.id().id.to_string(), quota_of(job).to_string(), &mut self.rng);
        self.cluster.edit_quota(&quota, |rules| match rng.u32(0..5) {
            0 | 1 => drop(rules.boosts.insert(id, Control::default())),
            2 | 3 => drop(rules.caps.insert(id, Cap { executors: rng.u32(0..4), control: Control::default() })),
            _ => drop((rules.boosts.pop_first(), rules.caps.pop_first())),
        });
    }

    /// Every other job is idle.
    pub fn sample_cpu(&mut self) {
        if self.features.idlers {
            self.cluster.sample_cpu(|job| job.app.name.ends_with(['0', '2', '4', '6', '8']));
        }
    }

    fn put_pool(&mut self, index: usize) {
        let mut level = pool(&format!("p{index}"));
        if index == 0 {
            level = self.with_capacity(level);
        } else {
            let parent = format!("p{}", self.rng.usize(0..index));
            level = self.with_sharing(level.under(&parent));
        }
        if index == 0 || one_in(&mut self.rng, 3) {
            level = self.with_preemption(level);
        }
        let level = self.with_window(level);
        self.cluster.put(level);
    }

    fn put_quota(&mut self, index: usize) {
        let (key, pools) = (self.quotas[index].clone(), self.cluster.pools.len());
        let mut level = if pools == 0 {
            self.with_capacity(quota(&key.to_string()).enforcing())
        } else {
            let parent = format!("p{}", self.rng.usize(0..pools));
            self.with_sharing(member(&key.to_string(), &parent))
        };
        if key.name != key.namespace {
            level = level.selecting(&key.name);
        }
        if one_in(&mut self.rng, 3) {
            level = self.with_preemption(level);
        }
        let level = self.with_window(level);
        let (rng, features) = (&mut self.rng, self.features);
        self.cluster.put(level.rules(|rules| {
            if features.sleepers {
                rules.start_timeout = pick(rng, [15_000, 40_000]);
            }
            if features.time_limits {
                rules.max_wait = rng.bool().then(|| pick(rng, [30_000, 600_000]));
                rules.max_run = rng.bool().then(|| pick(rng, [40_000, 600_000]));
            }
            rules.reclaim_idle_after = (features.idlers && !one_in(rng, 4)).then(|| pick(rng, [1000, 20_000]));
            rules.ordering = pick(rng, [Ordering::Fair, Ordering::Fifo]);
            rules.gang = one_in(rng, 4);
            rules.reject_when_full = one_in(rng, 4);
            rules.max_driver_percent = pick(rng, [30, 50, 100, 100]);
            if one_in(rng, 8) {
                rules.per_app = cpu(rng.u32(4..10));
            }
            if one_in(rng, 8) {
                rules.per_user.hard = cpu(rng.u32(4..12));
            }
            if one_in(rng, 6) {
                let (weight, hard) =
                    (Some(pick(rng, [0, 2]) * WEIGHT_ONE), if rng.bool() { cpu(14) } else { Default::default() });
                rules.per_user.overrides.insert("ann".into(), UserOverride { weight, hard, max_running_apps: None });
            }
            rules.per_user.minimum_percent = one_in(rng, 6).then(|| pick(rng, [10, 50]));
            rules.per_user.max_running_apps = one_in(rng, 10).then(|| rng.u32(1..3));
        }));
    }

    pub fn random_quota(&mut self) -> QuotaKey {
        self.quotas[self.rng.usize(0..self.quotas.len())].clone()
    }

    /// A job of the smallest size, with nothing odd about it.
    pub fn plain_app(&mut self, quota: &QuotaKey) -> App {
        let rng = &mut self.rng;
        let app = app(&format!("j{}", self.cluster.jobs().len())).of(&quota.namespace).lasting(rng.i64(5..90));
        let app = app.by(pick(rng, ["ann", "bob", "cy"]));
        if quota.name == quota.namespace { app } else { app.queue(&quota.name) }
    }

    pub fn random_app(&mut self, quota: &QuotaKey) -> App {
        let mut app = self.plain_app(quota);
        let (rng, features) = (&mut self.rng, self.features);
        app = app
            .launched(pick(rng, [Launch::SparkApplication, Launch::Submit, Launch::Submit, Launch::Client]))
            .driver_cpu(pick(rng, [1, 1, 1, 2]))
            .executor_cpu(pick(rng, [1, 1, 2, 3, 5]))
            .grace(pick(rng, [0, 3, 10]));
        let min = rng.u32(0..3);
        app = if rng.bool() { app.executors(rng.u32(1..9)) } else { app.dynamic(min, min.max(1) + rng.u32(0..4), 8) };
        let has_driver = app.launch != Launch::Client;
        app.footprint.executor.memory = rng.i128(1..5) * GI;
        app.footprint.executor.set(&gpu(), (features.gpus && one_in(rng, 3)).into());
        app.min_executors = one_in(rng, 5).then(|| rng.u32(1..4));
        // Right, wrong and dishonest alike.
        app.expected_seconds = one_in(rng, 3).then(|| pick(rng, [1, 30, 90, 5000]));
        app.resumed = has_driver && one_in(rng, 6);
        app.settings_after = pick(rng, [0, 0, 1500]);
        app.priority = (features.priorities && one_in(rng, 3)).into();
        if features.oversized_executors && has_driver && one_in(rng, 3) {
            let mut larger = app.footprint.executor.clone();
            larger.cpu += pick(rng, [100, 500, 2000, 8000]);
            app.real_executor = Some(larger);
            app.is_barrier = rng.bool();
        }
        if features.streams && one_in(rng, 4) {
            app.work = Work::Endless;
        }
        if features.disruption_budgets && one_in(rng, 3) {
            app.protected = pick(rng, [1, 2, 100]);
        }
        if features.slow_terminations && one_in(rng, 3) {
            app.grace = pick(rng, [30_000, 600_000]);
            app.lingers = pick(rng, [0, 200_000]);
        }
        if features.unqueued_pods && app.launch == Launch::SparkApplication && one_in(rng, 3) {
            app.ungated = true;
            app.footprint.driver.cpu *= pick(rng, [1, 1, 500]);
        }
        app.is_asleep = features.sleepers && has_driver && one_in(rng, 3);
        app.has_other_gate = features.other_gates && !app.ungated && one_in(rng, 4);
        app
    }

    pub fn submit_random(&mut self) {
        let quota = self.random_quota();
        let app = self.random_app(&quota);
        self.cluster.create(app);
    }

    pub fn lift_other_gate(&mut self, index: usize) {
        if self.cluster.jobs()[index].driver().is_some_and(|driver| driver.has_other_gate) {
            self.cluster.job_mut(index).edit(uid(index, 0), |driver| driver.has_other_gate = false);
        }
    }

    pub fn disturb(&mut self) {
        match self.rng.u32(0..16) {
            0..=6 if !self.cluster.jobs().is_empty() => self.disturb_a_job(),
            7 => {
                let successor =
                    pick(&mut self.rng, [Successor::SameProcess, Successor::NewProcess, Successor::Standby]);
                self.cluster.fail_over(self.rng.i64(0..20_000), successor);
            }
            8 if self.features.edits => {
                let index = self.rng.usize(0..self.quotas.len());
                self.put_quota(index);
            }
            9 if self.features.edits && !self.cluster.pools.is_empty() => {
                let index = self.rng.usize(0..self.cluster.pools.len());
                self.put_pool(index);
            }
            10 if self.features.pauses => self.pause_or_resume(),
            11 | 12 if self.features.boosts_and_caps => self.boost_or_cap(),
            _ => (0..pick(&mut self.rng, [0, 1, 1, 1, 4])).for_each(|_| self.submit_random()),
        }
    }

    fn disturb_a_job(&mut self) {
        let (now, index) = (self.cluster.now, self.rng.usize(0..self.cluster.jobs().len()));
        self.lift_other_gate(index);
        let (job, rng) = (self.cluster.job_mut(index), &mut self.rng);
        job.app.is_asleep &= rng.bool();
        let count = job.app.footprint.count;
        match rng.u32(0..8) {
            _ if job.is_over() => {}
            0..=2 if count.dynamic => job.app.wants = rng.u32(count.min.max(1)..=8),
            3 | 4 => {
                let oldest = job.executors().find(|pod| !pod.held).map(|pod| pod.uid);
                if let Some(uid) = oldest {
                    job.edit(uid, |pod| pod.phase = Phase::Finished);
                    job.remove(uid);
                    job.shrank = now;
                }
            }
            5 => {
                if rng.bool() {
                    job.remove(uid(index, 0));
                }
                job.finish();
            }
            6 if job.app.launch == Launch::Client && job.running() == 0 => job.crash(),
            _ if self.features.profiles && job.is_started() && job.driver().is_some() => {
                job.add_executor(rng.u32(1..3), pod_size(pick(rng, [1, 3]), 1));
            }
            _ => {}
        }
    }
}
