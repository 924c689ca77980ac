//! The design's promises, judged from the cluster's own objects. Each namespace has one enforcing quota, of its name.

use sparkquota_footprint::{Limits, Resources, Role, Uid};
use sparkquota_ledger::{Ledger, Policy, QuotaRules, Reason, Sharing, Totals};

use sparkquota_simulator::Cluster;
use sparkquota_simulator::{Job, job_of};
use sparkquota_simulator::describe::key;

/// A quota or a pool, and the jobs below it.
struct Step<'a> {
    name: &'a str,
    sharing: &'a Sharing,
    jobs: Vec<&'a Job>,
}

fn sum<'a>(jobs: impl IntoIterator<Item = &'a &'a Job>, amount: impl Fn(&Job) -> Resources) -> Resources {
    jobs.into_iter().fold(Resources::ZERO, |sum, job| &sum + &amount(job))
}

fn driver(job: &Job) -> Resources {
    job.driver().filter(|_| job.is_started()).map(|driver| driver.shape.size.clone()).unwrap_or_default()
}

impl Step<'_> {
    fn committed(&self) -> Resources {
        sum(&self.jobs, Job::committed)
    }

    fn is_at_max_apps(&self) -> bool {
        let running = self.jobs.iter().filter(|job| job.is_started()).count();
        self.sharing.max_running_apps.is_some_and(|max| running >= max as usize)
    }

    /// With every floor as declared, of use to its owner or not: the most that may be in the way.
    fn lacks(&self, cost: &Resources) -> bool {
        !self.sharing.hard.less(&sum(&self.jobs, as_declared)).fits(cost)
    }
}

fn as_declared(job: &Job) -> Resources {
    if job.is_started() { job.used().max(&job.app.floor_with(job.minimum)) } else { job.used() }
}

impl Cluster {
    pub fn rules(&self, namespace: &str) -> &QuotaRules {
        self.quotas.iter().find(|(key, _)| *key.namespace == *namespace).unwrap().1
    }

    pub fn pools_above<'a>(&'a self, namespace: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let parent = |sharing: &Sharing| Some(self.pools.get_key_value(sharing.parent.as_ref()?)?.0.as_str());
        std::iter::successors(parent(&self.rules(namespace).sharing), move |name| parent(&self.pools[*name].sharing))
    }

    /// The policy in force in each pool above a quota, nearest first.
    fn policies(&self, namespace: &str) -> Vec<Policy> {
        let stated: Vec<_> = self.pools_above(namespace).map(|name| self.pools[name].policy).collect();
        (0..stated.len()).map(|at| stated[at..].iter().find_map(|policy| *policy).unwrap_or(Policy::Never)).collect()
    }

    fn path<'a>(&'a self, namespace: &'a str) -> Vec<Step<'a>> {
        let present =
            || self.jobs.iter().filter(|job| !job.is_over() || job.pods.len() > usize::from(job.driver().is_some()));
        let jobs = present().filter(|job| job.app.namespace == namespace).collect();
        let pools = self.pools_above(namespace).map(|name| {
            let below = |job: &&Job| self.pools_above(&job.app.namespace).any(|pool| pool == name);
            Step { name, sharing: &self.pools[name].sharing, jobs: present().filter(below).collect() }
        });
        [Step { name: namespace, sharing: &self.rules(namespace).sharing, jobs }].into_iter().chain(pools).collect()
    }

    /// Promise 2, as a release lands. `before` is what its application had committed.
    pub fn check_release(&self, uid: Uid, before: &Resources) {
        let job = &self.jobs[job_of(uid)];
        let pod = job.pod(uid).unwrap();
        let is_driver = pod.shape.role == Role::Driver;
        // Room that was reserved stays its owner's, even if the limit has been lowered since.
        let was_reserved = !is_driver && self.edited >= job.submitted;
        let allowed = if was_reserved { job.app.floor_with(job.minimum).max(before) } else { before.clone() };
        let rise = job.committed().beyond(&allowed);
        if rise.is_zero() {
            return;
        }
        let check = |name: &str, limits: &Limits, committed: Resources| {
            for (resource, limit) in limits.iter().filter(|(resource, _)| rise.get(resource) > 0) {
                let has = committed.get(resource);
                assert!(has <= limit, "promise 2: {} takes {name} to {has} of {limit} {resource}", pod.name);
            }
        };
        let (path, rules) = (self.path(&job.app.namespace), self.rules(&job.app.namespace));
        for step in &path {
            check(step.name, &step.sharing.hard, step.committed());
            let running = step.jobs.iter().filter(|job| job.driver().is_some() && job.is_started()).count();
            let max = step.sharing.max_running_apps.filter(|_| is_driver);
            assert!(max.is_none_or(|max| running <= max as usize), "promise 2: {} runs {running}", step.name);
        }
        check("perApp", &rules.per_app, job.committed());
        let same_user = path[0].jobs.iter().filter(|other| other.app.user == job.app.user);
        check("perUser", &rules.per_user.hard, sum(same_user, Job::committed));
    }

    /// Promises 1, 3 and 4, once the watches and the writes have caught up.
    pub fn check_at_rest(&self) {
        for key in self.quotas.keys() {
            let totals = self.ledger.quota_report(key, None).unwrap().level.totals;
            let jobs: Vec<_> = self.jobs.iter().filter(|job| job.app.namespace == *key.namespace).collect();
            assert_eq!(totals.used, sum(&jobs, Job::used), "promise 1: {key}");
            let (least, most) = (sum(&jobs, Job::committed), sum(&jobs, as_declared));
            assert_eq!(totals.committed().max(&least).min(&most), totals.committed(), "promise 3: floors of {key}");
        }
        for (job, cost) in self.requests() {
            assert!(!cost.is_zero(), "promise 3: {} waits for its own floor", job.app.name);
            let wait = self.ledger.explain(&job.app.namespace, &job.app.id());
            let wait = wait.unwrap_or_else(|| panic!("promise 4: {} waits for no reason", job.app.name));
            assert!(self.is_true(wait.reason, job, &cost), "promise 4: it is untrue that {wait:?}");
        }
    }

    /// Each job with a held pod and no recent refusal, and by how much that pod would raise what it has committed.
    fn requests(&self) -> impl Iterator<Item = (&Job, Resources)> {
        self.jobs.iter().filter(|job| self.now - job.refused > 30_000).filter_map(|job| {
            let size = &job.next_held()?.shape.size;
            let gang = self.rules(&job.app.namespace).gang;
            let floor = job.app.floor_with(if job.is_started() { job.minimum } else { job.app.minimum(gang) });
            Some((job, (&job.used() + size).max(&floor).beyond(&job.committed())))
        })
    }

    fn is_true(&self, reason: Reason, job: &Job, cost: &Resources) -> bool {
        let namespace = &job.app.namespace;
        let (path, rules) = (self.path(namespace), self.rules(namespace));
        let preempts = |namespace| self.policies(namespace).iter().any(|policy| *policy != Policy::Never);
        let same_user = || path[0].jobs.iter().filter(|other| other.app.user == job.app.user);
        match reason {
            Reason::QuotaFull => path[0].lacks(cost),
            Reason::PoolFull => path[1..].iter().any(|pool| pool.lacks(cost)),
            Reason::MaxRunningApps => !job.is_started() && path.iter().any(Step::is_at_max_apps),
            Reason::PerApp => !rules.per_app.less(&job.committed()).fits(cost),
            Reason::PerUser => {
                let running = same_user().filter(|job| job.is_started()).count();
                !rules.per_user.hard.less(&sum(same_user(), as_declared)).fits(cost)
                    || rules.per_user.max_running_apps.is_some_and(|max| running >= max as usize)
            }
            Reason::DriverCap => {
                let drivers = sum(&path[0].jobs, driver);
                let cap = rules.sharing.hard.map(|_, hard| hard * i128::from(rules.max_driver_percent) / 100);
                let is_overdue = |other: &&Job| other.app.name != job.app.name && self.now - other.submitted >= 60_000;
                path[0].jobs.iter().filter(|other| !other.is_started()).any(is_overdue)
                    || (!drivers.is_zero() && (path.len() > 1 || !cap.less(&drivers).fits(&job.app.footprint.driver)))
            }
            Reason::ExecutorTooLarge => {
                path.iter().any(|step| !step.sharing.hard.less(&sum(&step.jobs, driver)).fits(cost))
            }
            Reason::NeverFits => !job.is_started() && !self.can_fit(job),
            Reason::GuaranteedToOthers => !job.is_started() && preempts(namespace),
            Reason::Claimed => path.last().unwrap().jobs.iter().any(|other| {
                let is_owed = other.is_started() && other.running() < other.minimum as usize;
                // A claim made under the policy before an edit stands until the next review.
                let may_preempt = preempts(&other.app.namespace) || self.now - self.edited <= 4000;
                let may_claim = |since: i64| is_owed || may_preempt || self.now - since >= 60_000;
                other.app.name != job.app.name && other.next_held().is_some_and(|pod| may_claim(pod.created * 1000))
            }),
            Reason::BudgetSpent | Reason::Sizing | Reason::ReleaseRefused => false,
        }
    }

    /// Whether its floor fits an empty tree, beside the guarantees that preemption stands behind.
    pub fn can_fit(&self, job: &Job) -> bool {
        let namespace = &job.app.namespace;
        let rules = self.rules(namespace);
        let mut need = job.app.floor_with(job.app.minimum(rules.gang));
        let mut fits = [&rules.sharing.hard, &rules.per_app, &rules.per_user.hard].iter().all(|hard| hard.fits(&need));
        let mut own = self.report(namespace).level.guarantee;
        let policies = self.policies(namespace);
        for (at, name) in self.pools_above(namespace).enumerate() {
            if policies[at..].iter().any(|policy| *policy != Policy::Never) {
                let quotas = self.quotas.keys().map(|key| self.report(&key.namespace).level);
                let members = quotas.chain(self.pools.keys().map(|name| self.pool(name)));
                members
                    .filter(|level| level.parent.as_deref() == Some(name))
                    .for_each(|level| need += &level.guarantee);
                need -= &own;
            }
            own = self.pool(name).guarantee;
            fits &= self.pools[name].sharing.hard.fits(&need);
        }
        fits
    }

    /// Promise 6, once evictions have had their time: no pod within a guarantee still waits for room in a pool.
    pub fn check_guarantees(&self) {
        for (job, cost) in self.requests() {
            let namespace = &job.app.namespace;
            let path = self.path(namespace);
            if path.len() == 1 || self.policies(namespace).contains(&Policy::Never) {
                continue;
            }
            let (after, guarantee) = (&path[0].committed() + &cost, self.report(namespace).level.guarantee);
            let mut shared = path[1..].iter().flat_map(|pool| pool.sharing.hard.iter());
            let is_within = shared.all(|(resource, _)| after.get(resource) <= guarantee.get(resource));
            let wait = self.wait(&job.app.name);
            let by_others = wait.level.starts_with("pool") || wait.reason == Reason::GuaranteedToOthers;
            assert!(!(is_within && by_others) || wait.reason == Reason::MaxRunningApps, "promise 6: {wait:?}");
        }
    }

    /// Promise 7. What waits is left out, since a new process has yet to read the settings of bare submissions.
    pub fn check_new_process(&mut self) {
        let figures = |ledger: &Ledger, name: &str| {
            let Totals { used, reserved, drivers, running_apps, .. } =
                ledger.quota_report(&key(name), None).unwrap().level.totals;
            (used, reserved, drivers, running_apps)
        };
        let fresh = self.listed();
        for key in self.quotas.keys() {
            assert_eq!(figures(&fresh, &key.namespace), figures(&self.ledger, &key.namespace), "promise 7: {key}");
        }
    }
}
