//! Random histories, each held to the design's promises.

use std::collections::BTreeMap;

use sparkquota_ledger::Millis;
use sparkquota_simulator::describe::{Level, Work, app, gpu, member, pool, quota};
use sparkquota_simulator::{Cluster, Faults, Job};

use crate::history::{History, one_in, pick};
use crate::promises::{audit, check_others_agree};
use crate::seeds::for_each_seed;
use crate::truth::{Truth, driver_size, is_lent, is_misdeclared, is_stream, quota_of, sum};

const MINUTE: Millis = 60_000;

impl History {
    fn step(&mut self, time: Millis) {
        self.cluster.advance(time);
        self.sample_cpu();
        Truth::of(&self.cluster).check_at_rest();
        if one_in(&mut self.rng, 4) {
            check_others_agree(&mut self.cluster);
        }
    }

    /// Jobs come, go and fail, while the API server lags, refuses and loses replies.
    pub fn churn(&mut self) {
        let rng = &mut self.rng;
        let (lag, failing) = (pick(rng, [0, 0, 1000, 4000]), pick(rng, [0, 0, 0, 10]));
        self.cluster.faults = Faults {
            lag,
            refused_percent: failing,
            undone_percent: failing / 2,
            lost_percent: 10,
            ..Faults::default()
        };
        for _ in 0..30 {
            self.disturb();
            // Updates that change nothing, some of which the watch delivers after a release or an eviction was decided.
            for index in (0..self.cluster.jobs().len()).filter(|_| one_in(&mut self.rng, 3)) {
                let job = self.cluster.job_mut(index);
                let touched = [job.pods().find(|pod| pod.held), job.executors().rfind(|pod| !pod.held)];
                for uid in touched.map(|pod| pod.map(|pod| pod.uid)).into_iter().flatten() {
                    job.edit(uid, |_| {});
                }
            }
            let time = pick(&mut self.rng, [250, 250, 1000, 3000, 8000, 30_000]);
            self.step(time);
        }
        self.cluster.faults = Faults { lag, ..Faults::default() };
        (0..self.cluster.jobs().len()).for_each(|index| self.lift_other_gate(index));
        self.step(0);
        while !self.cluster.is_caught_up() {
            self.step(4000);
        }
        self.cluster.faults = Faults::default();
        check_others_agree(&mut self.cluster);
    }

    /// Nothing arrives and nothing ends. Evictions must stop, with every guarantee restored.
    fn hold_steady(&mut self) {
        let jobs = 0..self.cluster.jobs().len();
        let work: Vec<_> =
            jobs.map(|index| std::mem::replace(&mut self.cluster.job_mut(index).app.work, Work::Endless)).collect();
        let before = self.cluster.evictions.len();
        for minutes in [1, 1, 10, 60, 80] {
            self.step(minutes * MINUTE);
            assert!(
                self.cluster.evictions.len() - before < 100,
                "evictions go on: {:?}",
                self.cluster.evictions.last()
            );
        }
        let features = self.features;
        let always_can =
            !features.edits && !features.windows && !features.unqueued_pods && !features.disruption_budgets;
        Truth::of(&self.cluster).check_guarantees(always_can);
        for job in self.cluster.jobs().iter().filter(|job| job.app.is_asleep && job.is_started() && !job.app.ungated) {
            // One that was just released has its timeout yet to come.
            let is_new = job.started_at.is_some_and(|started| self.cluster.now - started < 2 * MINUTE);
            assert!(
                is_lent(job) || is_new || job.executors().next().is_some(),
                "promise 4: {} keeps room that it does not use",
                job.app.name
            );
        }
        for (index, work) in work.into_iter().enumerate() {
            self.cluster.job_mut(index).app.work = work;
        }
    }

    /// The streams are stopped. Then every job must finish, but for those that can never fit.
    fn drain(&mut self) {
        self.wake_and_resume();
        for index in 0..self.cluster.jobs().len() {
            if is_stream(&self.cluster.jobs()[index]) {
                self.cluster.job_mut(index).app.work = Work::Fixed(MINUTE);
            }
        }
        loop {
            self.step(0);
            while self.cluster.has_busy_jobs() {
                self.step(5 * MINUTE);
            }
            // Claims against jobs that are stuck take this long to lapse.
            let unfinished = |cluster: &Cluster| cluster.jobs().iter().filter(|job| !job.is_over()).count();
            let before = unfinished(&self.cluster);
            self.step(125 * MINUTE);
            if unfinished(&self.cluster) < before || self.cluster.has_busy_jobs() {
                continue;
            }
            let truth = Truth::of(&self.cluster);
            let may_start = |job: &&&Job| job.is_started() || truth.can_ever_have(job, &truth.floor(job));
            let Some(stuck) = truth.jobs.iter().filter(may_start).find(|job| !job.is_over()) else { return };
            // The ceiling wins over an executor that is larger than declared, and then its owner gives up.
            let features = self.features;
            let is_doomed = |job: &&&Job| {
                let needs = if job.app.is_barrier || job.app.real_executor.is_none() { job.minimum } else { 1 };
                let others = job.executors().filter(|pod| pod.shape.profile != 0 && !pod.held);
                let base = &driver_size(job) + &sum(others, |pod| pod.shape.size.clone());
                let whole = (&base + &job.app.executor().times(needs)).max(&truth.floor(job));
                let beside =
                    |other: &Job| if is_misdeclared(other) { driver_size(other) } else { truth.at_most(other) };
                let is_guarded = truth.policies(job).iter().any(|policy| *policy != sparkquota_ledger::Policy::Never);
                // It also wins over a lent floor, where room has been taken away since.
                let has_lost_room = is_lent(job) && (features.edits || features.windows || features.unqueued_pods);
                job.is_started()
                    && (is_misdeclared(job) || has_lost_room)
                    && !truth.fits_beside(job, &whole, &beside, is_guarded)
            };
            let doomed = truth.jobs.iter().find(is_doomed).map(|job| job.app.name.clone());
            let doomed = doomed.unwrap_or_else(|| panic!("promises 3 and 4: {} never finishes", stuck.app.name));
            self.cluster.finish(&doomed);
        }
    }

    /// Every quota keeps a few jobs in line for hours. Each job that could start must do so within `bound`.
    fn keep_busy(&mut self, bound: Millis) {
        const IN_LINE: usize = 3;
        let mut could_since: BTreeMap<String, Millis> = BTreeMap::new();
        self.wake_and_resume();
        let began = self.cluster.now;
        for round in 0.. {
            for quota in self.quotas.clone() {
                let own = self.cluster.jobs().iter().rev().take(200).filter(|job| quota_of(job) == quota);
                for _ in own.filter(|job| !job.is_over() && !job.is_started()).count()..IN_LINE {
                    let app =
                        self.plain_app(&quota).floor(pick(&mut self.rng, [2, 2, 3])).lasting(self.rng.i64(60..240));
                    self.cluster.create(app.and(|app| app.cleans_up = true));
                }
            }
            if round == 5 {
                for _ in 0..3 {
                    let quota = self.random_quota();
                    let large = self.plain_app(&quota).floor(self.rng.u32(4..16));
                    self.cluster.create(large);
                }
            }
            self.cluster.advance(MINUTE / 2);
            if round % 10 != 0 {
                continue;
            }
            let (now, truth) = (self.cluster.now, Truth::of(&self.cluster));
            truth.check_at_rest();
            let waiting =
                truth.jobs.iter().filter(|job| !job.is_over() && !job.is_started() && truth.can_start_in_time(job));
            let since = |job: &&Job| (job.app.name.clone(), could_since.get(&job.app.name).copied().unwrap_or(now));
            could_since = waiting.map(since).collect();
            for (name, since) in &could_since {
                assert!(
                    now - since <= bound,
                    "promise 4: {name} could have started for {} min",
                    (now - since) / MINUTE
                );
            }
            // On until each job that was there early has had its time.
            if round > 10 && could_since.values().all(|since| *since > began + 10 * MINUTE) {
                return;
            }
        }
    }
}

#[test]
fn one_quota_keeps_its_promises_through_any_history() {
    for_each_seed(400, |rng| {
        let mut history = History::new(rng, 0);
        history.churn();
        history.hold_steady();
        history.drain();
    });
}

#[test]
fn a_tree_keeps_its_promises_through_any_history_and_evictions_stop() {
    for_each_seed(600, |mut rng| {
        let pools = pick(&mut rng, [1, 1, 2, 3]);
        let mut history = History::new(rng, pools);
        history.churn();
        history.hold_steady();
        history.drain();
    });
}

#[test]
fn a_guarantee_is_restored_whatever_its_team_runs_already() {
    for_each_seed(600, |mut rng| {
        let pools = pick(&mut rng, [1, 1, 2]);
        let mut history = History::new(rng, pools);
        for quota in history.quotas.clone() {
            let mut running = history.plain_app(&quota).executors(history.rng.u32(1..3));
            running.footprint.executor.set(&gpu(), history.features.gpus.into());
            history.cluster.submit(running);
        }
        let borrower = history.random_quota();
        let borrower = history.plain_app(&borrower).executors(30);
        history.cluster.submit(borrower);
        for quota in history.quotas.clone() {
            let late = history.plain_app(&quota);
            history.cluster.submit(late);
        }
        history.hold_steady();
    });
}

#[test]
fn what_can_fit_starts_within_a_bound_while_jobs_keep_arriving() {
    for_each_seed(150, |mut rng| {
        let pools = pick(&mut rng, [0, 1, 1, 2]);
        let mut history = History::new(rng, pools);
        history.churn();
        // Each waiting job may be passed over for half an hour, one after the other.
        let waiting = history.cluster.jobs().iter().filter(|job| !job.is_over() && !job.is_started()).count() as Millis;
        history.keep_busy((waiting + 7) * 30 * MINUTE);
    });
}

#[test]
fn an_endless_run_of_small_jobs_starves_no_large_one_for_more_than_minutes() {
    for_each_seed(100, |mut rng| {
        let (capacity, pooled) = (rng.u32(8..14), rng.bool());
        let counted = one_in(&mut rng, 3).then(|| rng.u32(2..4));
        let limit = |level: Level| level.cpu(capacity).sharing(|sharing| sharing.max_running_apps = counted);
        let mut own = quota("a").enforcing().driver_percent(pick(&mut rng, [30, 50, 100]));
        own = if rng.bool() { own.fifo() } else { own };
        let mut cluster = match pooled {
            true => {
                let own = own.under("p").guaranteed(pick(&mut rng, [0, capacity / 2]));
                Cluster::new().with(limit(pool("p"))).with(own).with(member("b", "p"))
            }
            false => Cluster::new().with(limit(own)),
        };
        cluster.audit = Some(audit);
        let small_jobs = if pooled { pick(&mut rng, [["a", "a"], ["a", "b"], ["b", "b"]]) } else { ["a", "a"] };
        for step in 0..120 {
            while cluster.jobs().iter().filter(|job| !job.is_over()).count() < 9 {
                let small =
                    app(&format!("j{}", cluster.jobs().len())).of(pick(&mut rng, small_jobs)).floor(rng.u32(2..4));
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
