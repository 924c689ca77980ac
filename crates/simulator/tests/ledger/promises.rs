//! The design's promises, judged from the cluster's own objects.

use sparkquota_footprint::launcher::Stage;
use sparkquota_footprint::{Limits, Phase, PodFacts, Resources, Role, Uid};
use sparkquota_ledger::{Ledger, Millis, Policy, Reason};
use sparkquota_simulator::describe::app;
use sparkquota_simulator::{Cluster, Job, Landed, job_of};

use crate::truth::{Node, Truth, driver_size, is_misdeclared, is_stream, sum};

/// How long a refused or undone release keeps its job out of the line, or charged.
const REFUSAL_PAUSE: Millis = 65_000;

/// Promises 2 and 5, as each write lands.
pub fn audit(cluster: &Cluster, landed: Landed) {
    match landed {
        Landed::Release { pod, decided } if decided > cluster.edited => Truth::of(cluster).check_release(pod, decided),
        Landed::Release { .. } => {}
        Landed::Eviction { pod, decided } => check_eviction(cluster, pod, decided),
        Landed::Termination { driver, decided } if decided > cluster.edited => check_termination(cluster, driver),
        Landed::Termination { .. } => {}
    }
}

fn check_termination(cluster: &Cluster, driver: Uid) {
    let job = &cluster.jobs()[job_of(driver)];
    let rules = Truth::of(cluster).rules(job);
    let is_past = |since: Option<Millis>, most: Option<Millis>| {
        since.zip(most).is_some_and(|(since, most)| cluster.now - since > most)
    };
    // A run counts from the decision to release it.
    let released = job.driver().and_then(|pod| pod.released.or((!pod.held).then_some(pod.created))).map(|it| it * 1000);
    let is_due = is_past(Some(job.submitted), rules.max_wait) || is_past(released, rules.max_run);
    assert!(is_due || job.is_over() || job.refused > 0, "promise 5: {} is ended", job.app.name);
}

fn check_eviction(cluster: &Cluster, uid: Uid, decided: Millis) {
    let job = &cluster.jobs()[job_of(uid)];
    let pod = job.pod(uid).unwrap();
    assert!(pod.shape.role == Role::Executor && !pod.held, "promise 5: {} is evicted", pod.name);
    // An executor that died by itself a moment ago was beyond the ledger's sight.
    if job.shrank < decided - cluster.faults.lag {
        let left = job.executors().filter(|it| !it.held && it.shape.profile == pod.shape.profile).count() - 1;
        let keeps = if is_misdeclared(job) || job.app.ungated { 1 } else { job.minimum as usize };
        assert!(left >= keeps, "promise 5: {} is left with {left} executors", job.app.name);
    }
}

impl Truth<'_> {
    fn check_release(&self, uid: Uid, decided: Millis) {
        let job = &self.cluster.jobs()[job_of(uid)];
        let pod = job.pod(uid).unwrap();
        if job.is_over() || self.has_turned_since(decided) {
            return;
        }
        let is_beyond_floor = job.running() >= job.minimum.max(1) as usize && !is_misdeclared(job) && !job.app.ungated;
        if job.shrank < decided - self.cluster.faults.lag && job.refused == 0 {
            let is_stopped = pod.shape.role == Role::Driver || (is_beyond_floor && job.evictions == 0);
            assert!(!(is_stopped && self.is_paused_at(job, decided)), "{} is released in a pause", pod.name);
        }
        let after = self.after(job, pod);
        // Room that was reserved stays its owner's, even if a limit has been lowered or passed since.
        let rise = after.beyond(&self.at_most(job));
        // What never queued can appear at any moment, and the ledger sees it only after the watch's delay.
        let was_seen = |pod: &&PodFacts| pod.created * 1000 + 1000 < decided - self.cluster.faults.lag;
        let has = |other: &Job| match other.app.ungated {
            _ if std::ptr::eq(other, job) => after.clone(),
            true => sum(other.pods().filter(|it| self.is_counted(it)).filter(was_seen), |it| it.shape.size.clone()),
            false => self.at_least(other),
        };
        let check = |what: &dyn std::fmt::Debug, limits: &Limits, committed: Resources| {
            for (resource, limit) in limits.iter().filter(|(resource, _)| rise.get(resource) > 0) {
                let has = committed.get(resource);
                assert!(has <= limit, "promise 2: {} takes {what:?} to {has} of {limit} {resource}", pod.name);
            }
        };
        for node in self.path(job) {
            check(&node, &self.sharing(&node).hard, self.load(&node, &has));
            let drivers =
                self.below(&node).into_iter().filter(|it| it.driver().is_some() && it.is_started() && !it.app.ungated);
            let (running, max) = (drivers.count(), self.sharing(&node).max_running_apps);
            let is_full = pod.shape.role == Role::Driver && max.is_some_and(|max| running >= max as usize);
            assert!(!is_full, "promise 2: {node:?} runs {running} already");
        }
        check(&"perApp", &self.rules(job).per_app, after.clone());
        let queued = self.same_user(job).into_iter().filter(|other| !other.app.ungated);
        check(&"perUser", &self.user_limits(job).0, sum(queued, has));
    }

    fn is_paused(&self, job: &Job) -> bool {
        self.cluster.now - job.refused <= REFUSAL_PAUSE
    }

    /// Whether the ledger knows all that there is to know.
    fn is_at_rest(&self) -> bool {
        let is_sizing = |job: &Job| !job.is_started() && self.cluster.now - job.submitted < 2 * job.app.settings_after;
        self.cluster.is_caught_up() && !self.jobs.iter().any(|job| self.is_paused(job) || is_sizing(job))
    }

    /// Promises 1, 3, 4 and 10, once the watches and the writes have caught up.
    pub fn check_at_rest(&self) {
        self.cluster.ledger.check_invariants();
        if !self.is_at_rest() {
            return;
        }
        for key in self.cluster.quotas.keys() {
            let totals = self.cluster.ledger.quota_report(key, None).unwrap().level.totals;
            let jobs = self.below(&Node::Quota(key.clone()));
            assert_eq!(totals.used, sum(&jobs, |job| self.used(job)), "promise 1: {key}");
            let (least, most) = (sum(&jobs, |job| self.at_least(job)), sum(&jobs, |job| self.at_most(job)));
            assert_eq!(totals.committed().max(&least).min(&most), totals.committed(), "promise 3: floors of {key}");
        }
        self.check_controls();
        for job in self.jobs.iter().filter(|job| !job.is_over() && job.pods().any(|pod| pod.held)) {
            let (name, held) = (&job.app.name, self.held(job));
            let is_owed = |pod: &&PodFacts| self.after(job, pod) == self.at_least(job);
            assert!(!held.iter().any(is_owed), "promise 3: {name} waits for its own floor");
            let wait = self.cluster.ledger.why_held(&job.app.namespace, &job.app.id());
            let wait = wait.unwrap_or_else(|| panic!("promise 4: {name} waits for no reason"));
            let is_true = match wait.reason {
                Reason::OtherGate => job.pods().any(|pod| pod.held && pod.has_other_gate),
                reason => held.iter().any(|pod| self.is_true(reason, job, pod)),
            };
            assert!(is_true, "promise 4: it is untrue that {wait:?}");
        }
    }

    /// Caps and time limits are kept.
    fn check_controls(&self) {
        let now = self.cluster.now;
        for job in self.jobs.iter().filter(|job| !job.is_over()) {
            let (name, rules) = (&job.app.name, self.rules(job));
            let is_plain = !is_misdeclared(job) && !job.app.ungated && job.app.protected == 0;
            if let Some(cap) = self.cap(job).filter(|_| is_plain && self.cluster.faults.refused_percent == 0) {
                let is_kept = job.running() <= cap.max(job.minimum as usize).max(1);
                assert!(is_kept || now - self.cluster.edited < REFUSAL_PAUSE, "{name} is above its cap");
            }
            if let Some(driver) =
                job.driver().filter(|it| !it.has_other_gate && self.cluster.faults.refused_percent == 0)
            {
                let (since, most) =
                    if driver.held { (Some(job.submitted), rules.max_wait) } else { (job.started_at, rules.max_run) };
                let ends = since
                    .zip(most)
                    .map_or(Millis::MAX, |(since, most)| (since + most).max(self.cluster.edited) + 4 * REFUSAL_PAUSE);
                assert!(now <= ends, "{name} is past its time limit");
            }
        }
    }

    fn is_true(&self, reason: Reason, job: &Job, pod: &PodFacts) -> bool {
        let (path, rules) = (self.path(job), self.rules(job));
        let mut after = self.after(job, pod);
        if is_misdeclared(job) {
            let missing = job.minimum.saturating_sub(job.running() as u32);
            let others = sum(self.held(job).into_iter().filter(|it| it.uid != pod.uid), |it| it.shape.size.clone());
            after = after.max(&(&(&self.used(job) + &others) + &pod.shape.size.times(missing.max(1))));
        }
        let cost = after.beyond(&self.at_least(job));
        let lacks = |limits: &Limits, taken: Resources| !limits.less(&taken).fits(&cost);
        let is_full = |node: &Node| lacks(&self.sharing(node).hard, self.load(node, &|job| self.at_most(job)));
        let is_at_max =
            |jobs: &[&Job], max: Option<u32>| !job.is_started() && max.is_some_and(|max| Self::running(jobs) >= max);
        let is_guarded = self.policies(job).iter().any(|policy| *policy != Policy::Never);
        match reason {
            Reason::QuotaFull => is_full(&path[0]),
            Reason::PoolFull => path[1..].iter().any(is_full),
            Reason::MaxRunningApps => {
                path.iter().any(|it| is_at_max(&self.below(it), self.sharing(it).max_running_apps))
            }
            Reason::PerApp => !rules.per_app.fits(&after),
            Reason::PerUser => {
                let ((hard, max), own) = (self.user_limits(job), self.same_user(job));
                lacks(&hard, sum(&own, |job| self.at_most(job))) || is_at_max(&own, max)
            }
            Reason::UserShare | Reason::UsersAhead => {
                rules.per_user.minimum_percent.is_some() && (path.iter().any(is_full) || self.may_be_claimed(job))
            }
            Reason::DriverCap => {
                // The cap is of no less than what the quota has and what is free for it.
                let (has, drivers) =
                    (self.load(&path[0], &|job| self.at_least(job)), self.load(&path[0], &driver_size));
                let free = |node: &Node| self.sharing(node).hard.less(&self.load(node, &|job| self.at_most(job)));
                let free = path.iter().fold(Limits::NONE, |least, node| least.tightest(&free(node)));
                let cap = free.map(|it, free| (free + has.get(it)) * i128::from(rules.max_driver_percent) / 100);
                !drivers.is_zero() && !cap.less(&drivers).fits(&pod.shape.size)
            }
            Reason::ExecutorTooLarge => {
                let own = &driver_size(job) + &pod.shape.size;
                !self.can_ever_have(job, &own) || !self.fits_beside(job, &after, &driver_size, false)
            }
            Reason::NeverFits => !job.is_started() && !self.can_ever_have(job, &after),
            Reason::GuaranteedToOthers => {
                is_guarded && (!job.is_started() || is_misdeclared(job) || job.running() == 0)
            }
            Reason::Claimed => self.may_be_claimed(job),
            Reason::Paused => self.is_paused_at(job, self.cluster.now),
            Reason::Capped => self.cap(job).is_some_and(|cap| job.executors().filter(|it| !it.held).count() >= cap),
            Reason::WindowClosed => {
                let need = if job.is_started() { &driver_size(job) + &pod.shape.size } else { after };
                !self.can_ever_have(job, &need) && path.iter().any(|node| !self.sharing(node).windows.is_empty())
            }
            Reason::UnknownCapacity
            | Reason::BudgetSpent
            | Reason::Sizing
            | Reason::OtherGate
            | Reason::ReleaseRefused => false,
        }
    }

    /// Promise 4: room idles only for a claim that can be met. So some other request in the tree must fit beside the
    /// streams that were there before it, or be having executors evicted for it.
    fn may_be_claimed(&self, job: &Job) -> bool {
        let (now, root) = (self.cluster.now, self.path(job).pop().unwrap());
        let is_evicting = self.cluster.evictions.last().is_some_and(|(at, ..)| now - at <= 70_000);
        let is_terminating = |job: &&Job| job.pods().any(|pod| matches!(pod.phase, Phase::Terminating { .. }));
        let can_be_met = |other: &Job, pod: &PodFacts| {
            let waits_for =
                if other.is_started() && other.running() < other.minimum as usize { 61_000 } else { 601_000 };
            let is_old_stream = |it: &Job| {
                let started = it.started_at.filter(|_| is_stream(it) && it.driver().is_some());
                started.is_some_and(|started| started <= pod.created * 1000 && now - started >= waits_for)
            };
            let beside = |it: &Job| if is_old_stream(it) { self.at_least(it) } else { Resources::ZERO };
            let cost = self.after(other, pod).beyond(&self.at_most(other));
            let is_met = |node: &Node| self.sharing(node).hard.less(&self.load(node, &beside)).fits(&cost);
            // Room is kept only up to the first level that lacks it, but only if all levels can give it.
            self.path(other).iter().all(is_met)
        };
        let is_boosted_and_starting = |other: &&Job| {
            let is_new = other.started_at.is_some_and(|started| now - started <= self.rules(other).start_timeout);
            is_new && self.rules(other).boosts.contains_key(&*other.app.id().id)
        };
        let rivals = self.below(&root);
        let has_claim = |other: &&Job| self.held(other).into_iter().any(|pod| can_be_met(other, pod));
        rivals.iter().filter(|other| !std::ptr::eq(**other, job)).any(has_claim)
            || rivals.iter().any(is_boosted_and_starting)
            || self.held(job).len() > 1
            || (is_evicting && rivals.iter().any(is_terminating))
            || self.is_preempting_for_leaving_pods()
    }

    fn is_preempting_for_leaving_pods(&self) -> bool {
        let is_leaving = |job: &&Job| job.pods().any(|pod| pod.phase != Phase::Live && self.is_counted(pod));
        let preempts = |job: &&Job| {
            self.policies(job).iter().any(|policy| *policy != Policy::Never)
                || self.rules(job).reclaim_idle_after.is_some()
        };
        self.jobs.iter().any(is_leaving) && self.jobs.iter().any(preempts)
    }

    /// What no eviction may take from a job.
    fn kept_from_eviction(&self, job: &Job) -> Resources {
        if job.app.ungated {
            return self.at_most(job);
        }
        if is_misdeclared(job) || job.app.protected > 0 {
            let firsts = sum(job.executors().filter(|pod| pod.shape.profile != 0), |pod| pod.shape.size.clone());
            let protected = job.app.executor().times(job.app.protected as u32 + 1);
            return (&(&driver_size(job) + &firsts) + &protected).max(&self.floor(job)).min(&self.at_most(job));
        }
        self.floor(job).min(&self.at_most(job))
    }

    /// The least that evictions for a guarantee can bring a level down to.
    fn after_evictions(&self, node: &Node, own: &[Node]) -> Resources {
        let has = self.load(node, &|job| self.at_most(job));
        let least = match node {
            _ if *node == own[0] => return has,
            Node::Quota(_) => self.load(node, &|job| self.kept_from_eviction(job)),
            Node::Pool(_) => sum(self.children(node), |child| self.after_evictions(&child, own)),
        };
        if own.contains(node) { least } else { least.max(&has.min(&self.guarantee(node))) }
    }

    /// Promise 6, once evictions have had their time: no pod that is within its guarantee, in the resources that it
    /// needs, still waits for room that evictions could free. Unless edits, or pods that never queued or may not be
    /// evicted, have put something there, they always can.
    pub fn check_guarantees(&self, always_can: bool) {
        for job in self.jobs.iter().filter(|job| !job.is_over()) {
            let (path, held) = (self.path(job), self.held(job));
            let [pod] = held[..] else { continue };
            let is_idle = self.cluster.ledger.apps().any(|app| app.name == job.app.id() && app.idle_since.is_some());
            if is_idle || path.len() == 1 || self.policies(job).contains(&Policy::Never) {
                continue;
            }
            let wait = self.cluster.wait(&job.app.name);
            let cost = self.after(job, pod).beyond(&self.at_least(job));
            let unused = self.guarantee(&path[0]).beyond(&self.load(&path[0], &|job| self.at_most(job)));
            let mut shared = path[1..].iter().flat_map(|pool| self.sharing(pool).hard.iter());
            let is_within = shared.all(|(resource, _)| cost.get(resource) <= unused.get(resource));
            // A guarantee gives no right to more drivers than the quota's own cap allows of it.
            let (drivers, percent) = (self.load(&path[0], &driver_size), self.rules(job).max_driver_percent);
            let with_own = (&drivers + &job.app.footprint.driver).times(100);
            let past_cap = with_own.beyond(&self.guarantee(&path[0]).times(percent));
            let mut limited = path[1..].iter().flat_map(|pool| self.sharing(pool).hard.iter());
            if !job.is_started() && !drivers.is_zero() && limited.any(|(resource, _)| past_cap.get(resource) > 0) {
                continue;
            }
            let can_be_freed =
                |pool: &Node| self.sharing(pool).hard.less(&self.after_evictions(pool, &path)).fits(&cost);
            let is_broken = match wait.reason {
                Reason::PoolFull | Reason::Claimed if wait.level.starts_with("pool") => {
                    let is_whole_minimum = wait.message.contains("the rest of its minimum");
                    !is_whole_minimum && (always_can || path[1..].iter().all(can_be_freed))
                }
                Reason::GuaranteedToOthers => always_can,
                _ => false,
            };
            assert!(!(is_within && is_broken), "promise 6: {wait:?}");
        }
    }

    /// Whether the job could start beside the streams, the pods that never queued, and other teams' guarantees.
    pub fn can_start_in_time(&self, job: &Job) -> bool {
        let stays = |other: &Job| other.is_started() && (is_stream(other) || is_misdeclared(other));
        let beside = |other: &Job| if stays(other) { self.at_most(other) } else { Resources::ZERO };
        let has_place = |jobs: Vec<&Job>, max: Option<u32>| {
            max.is_none_or(|max| jobs.into_iter().filter(|other| stays(other)).count() < max as usize)
        };
        let path = self.path(job);
        // Beside streams, the driver cap may never have room.
        let lasting_drivers = self.below(&path[0]).into_iter().any(stays) && self.rules(job).max_driver_percent < 100;
        // Others within their guarantee take each place under a pool's count first.
        let is_counted_pool = |node: &Node| {
            self.sharing(node).max_running_apps.is_some()
                && self.children(node).iter().any(|it| !self.guarantee(it).is_zero())
        };
        self.fits_beside(job, &self.floor(job), &beside, true)
            && path.iter().all(|node| has_place(self.below(node), self.sharing(node).max_running_apps))
            && has_place(self.same_user(job), self.user_limits(job).1)
            && !lasting_drivers
            && !path.iter().any(is_counted_pool)
    }
}

/// Promise 7: a standby and a new process give the leader's figures, order, reasons and outlooks.
pub fn check_others_agree(cluster: &mut Cluster) {
    let truth = Truth::of(cluster);
    // The leader learns within 30 s that a client has died; a new process asks at once.
    let died_lately =
        |job: &&Job| job.ended_at.is_some_and(|ended| cluster.now - ended <= 31_000) && job.executors().count() > 0;
    if !truth.is_at_rest() || truth.jobs.iter().any(died_lately) {
        return;
    }
    let mut fresh = cluster.listed();
    let mut standby = cluster.standby.take().unwrap();
    cluster.inform(&mut fresh);
    cluster.inform(&mut standby);
    let keys: Vec<_> = cluster.quotas.keys().cloned().collect();
    for key in keys {
        let mut new = app("new").of(&key.namespace).by("ann").floor(cluster.rng.u32(2..6));
        if key.name != key.namespace {
            new = new.queue(&key.name);
        }
        let answers = |ledger: &mut Ledger| {
            let report = ledger.quota_report(&key, None).unwrap();
            let outlook = ledger.foresee(&new.declared(Stage::Starting)).unwrap().wait;
            ledger.settle(0);
            (report.level, report.waiting_apps, report.top_apps, outlook)
        };
        let leaders = answers(&mut cluster.ledger);
        assert_eq!(answers(&mut standby), leaders, "promise 7: the standby, on {key}");
        assert_eq!(answers(&mut fresh), leaders, "promise 7: a new process, on {key}");
    }
    cluster.standby = Some(standby);
}
