//! What is so in a simulated cluster, worked out from its objects alone and apart from the ledger's own arithmetic.
//! Only guarantees are taken from the ledger; `shares.rs` checks those.

use sparkquota_footprint::{Limits, Phase, PodFacts, Resource, Resources};
use sparkquota_ledger::{Millis, Policy, QuotaKey, QuotaRules, Sharing};
use sparkquota_simulator::describe::Work;
use sparkquota_simulator::{Cluster, Job};

pub fn sum<T>(items: impl IntoIterator<Item = T>, amount: impl Fn(T) -> Resources) -> Resources {
    items.into_iter().fold(Resources::ZERO, |sum, item| &sum + &amount(item))
}

/// A namespace has a quota of its own name, and may have one named `side` that selects `queue=side`.
pub fn quota_of(job: &Job) -> QuotaKey {
    let name = job.app.labels.first().map_or(&job.app.namespace, |(_, queue)| queue);
    QuotaKey::new(&job.app.namespace, name)
}

pub fn driver_size(job: &Job) -> Resources {
    job.driver().filter(|_| job.is_started()).map(|driver| driver.shape.size.clone()).unwrap_or_default()
}

/// Whether its executors are, or may become, other than declared.
pub fn is_misdeclared(job: &Job) -> bool {
    job.app.real_executor.is_some() || job.pods().any(|pod| pod.shape.profile != 0)
}

pub fn is_lent(job: &Job) -> bool {
    job.driver().is_some_and(|driver| driver.shape.lent.is_some()) && job.executors().all(|pod| pod.held)
}

/// Here a level has at most one window, which is in UTC, is for every day, and limits cpu.
fn in_open_window(sharing: &Sharing, now: Millis) -> Option<Sharing> {
    let window = sharing.windows.first()?;
    let minute = |time: jiff::civil::Time| Millis::from(time.hour()) * 60 + Millis::from(time.minute());
    let (from, to, now) = (minute(window.from), minute(window.to), now / 60_000 % 1440);
    let is_open = if from < to { from <= now && now < to } else { from <= now || now < to };
    let mut replaced = sharing.clone();
    replaced.hard.set(&Resource::Cpu, window.hard.get(&Resource::Cpu)?);
    is_open.then_some(replaced)
}

pub fn is_stream(job: &Job) -> bool {
    job.app.work == Work::Endless
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    Quota(QuotaKey),
    Pool(String),
}

pub struct Truth<'a> {
    pub cluster: &'a Cluster,
    /// The jobs that have a pod other than a finished driver.
    pub jobs: Vec<&'a Job>,
    /// The levels whose window is open.
    in_window: Vec<(Node, Sharing)>,
}

impl<'a> Truth<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        let is_present = |job: &&Job| !job.is_over() || job.pods().any(|pod| pod.phase != Phase::Finished);
        let mut in_window = Vec::new();
        for (key, rules) in &cluster.quotas {
            in_window.extend(in_open_window(&rules.sharing, cluster.now).map(|it| (Node::Quota(key.clone()), it)));
        }
        for (name, rules) in &cluster.pools {
            in_window.extend(in_open_window(&rules.sharing, cluster.now).map(|it| (Node::Pool(name.clone()), it)));
        }
        Self { cluster, jobs: cluster.jobs().iter().filter(is_present).collect(), in_window }
    }

    /// Whether a window has opened or closed since then.
    pub fn has_turned_since(&self, since: Millis) -> bool {
        let quotas = self.cluster.quotas.values().map(|rules| &rules.sharing);
        let mut all = quotas.chain(self.cluster.pools.values().map(|rules| &rules.sharing));
        all.any(|sharing| in_open_window(sharing, since) != in_open_window(sharing, self.cluster.now))
    }

    pub fn is_paused_at(&self, job: &Job, time: Millis) -> bool {
        let lasts =
            |node: &Node| self.sharing(node).pause.as_ref().is_some_and(|it| it.until.is_none_or(|until| time < until));
        self.path(job).iter().any(lasts)
    }

    pub fn cap(&self, job: &Job) -> Option<usize> {
        Some(self.rules(job).caps.get(&*job.app.id().id)?.executors as usize)
    }

    pub fn rules(&self, job: &Job) -> &'a QuotaRules {
        &self.cluster.quotas[&quota_of(job)]
    }

    pub fn sharing(&self, node: &Node) -> &Sharing {
        if let Some((_, sharing)) = self.in_window.iter().find(|(known, _)| known == node) {
            return sharing;
        }
        match node {
            Node::Quota(key) => &self.cluster.quotas[key].sharing,
            Node::Pool(name) => &self.cluster.pools[name].sharing,
        }
    }

    pub fn guarantee(&self, node: &Node) -> Resources {
        match node {
            Node::Quota(key) => self.cluster.ledger.quota_report(key, None).unwrap().level.guarantee,
            Node::Pool(name) => self.cluster.pool(name).guarantee,
        }
    }

    /// The job's quota, and then the pools above it.
    pub fn path(&self, job: &Job) -> Vec<Node> {
        let parent = |node: &Node| self.sharing(node).parent.clone().map(Node::Pool);
        std::iter::successors(Some(Node::Quota(quota_of(job))), parent).collect()
    }

    pub fn children(&self, node: &Node) -> Vec<Node> {
        let Node::Pool(name) = node else { return Vec::new() };
        let quotas = self.cluster.quotas.keys().cloned().map(Node::Quota);
        let all = quotas.chain(self.cluster.pools.keys().cloned().map(Node::Pool));
        all.filter(|child| self.sharing(child).parent.as_ref() == Some(name)).collect()
    }

    pub fn below(&self, node: &Node) -> Vec<&'a Job> {
        self.jobs.iter().copied().filter(|job| self.path(job).contains(node)).collect()
    }

    /// The policy in force in each pool above a job, nearest first.
    pub fn policies(&self, job: &Job) -> Vec<Policy> {
        let stated = |node: Node| {
            if let Node::Pool(name) = node { Some(self.cluster.pools[&name].preemption.policy) } else { None }
        };
        let stated: Vec<_> = self.path(job).into_iter().filter_map(stated).collect();
        (0..stated.len()).map(|at| stated[at..].iter().find_map(|policy| *policy).unwrap_or(Policy::Never)).collect()
    }

    /// As ResourceQuota would.
    pub fn is_counted(&self, pod: &PodFacts) -> bool {
        match pod.phase {
            Phase::Live => !pod.held,
            Phase::Terminating { charged_until } => self.cluster.now <= charged_until * 1000,
            Phase::Finished => false,
        }
    }

    pub fn used(&self, job: &Job) -> Resources {
        sum(job.pods().filter(|pod| self.is_counted(pod)), |pod| pod.shape.size.clone())
    }

    /// The floor that it has, or would get.
    pub fn floor(&self, job: &Job) -> Resources {
        match (job.app.ungated, job.is_started()) {
            (true, _) => job.app.floor_with(1).max(&job.app.footprint.driver.times(2)),
            (false, true) => job.app.floor_with(job.minimum),
            (false, false) => job.app.floor_with(job.app.minimum(self.rules(job).gang)),
        }
    }

    /// The most that it may have committed: with its floor as declared, of use to it or not.
    pub fn at_most(&self, job: &Job) -> Resources {
        if job.is_started() && !is_lent(job) { self.used(job).max(&self.floor(job)) } else { self.used(job) }
    }

    /// What it surely has. A floor for other executors than the real ones promises nothing.
    pub fn at_least(&self, job: &Job) -> Resources {
        if is_misdeclared(job) || job.app.ungated || job.is_over() { self.used(job) } else { self.at_most(job) }
    }

    /// What counts against a level's `hard`. Jobs that never queued cost a pool no more than each member's own.
    pub fn load(&self, node: &Node, amount: &dyn Fn(&Job) -> Resources) -> Resources {
        if let Node::Quota(_) = node {
            return sum(self.below(node), amount);
        }
        sum(self.children(node), |child| {
            let mut load = self.load(&child, amount);
            let queued = sum(self.below(&child).into_iter().filter(|job| !job.app.ungated), amount);
            for (resource, hard) in self.sharing(&child).hard.iter() {
                load.set(resource, load.get(resource).min(hard).max(queued.get(resource)));
            }
            load
        })
    }

    pub fn user_limits(&self, job: &Job) -> (Limits, Option<u32>) {
        let per_user = &self.rules(job).per_user;
        let own = job.app.user.as_ref().and_then(|user| per_user.overrides.get(&**user));
        let hard = own.filter(|own| !own.hard.is_empty()).map_or(&per_user.hard, |own| &own.hard);
        (hard.clone(), own.and_then(|own| own.max_running_apps).or(per_user.max_running_apps))
    }

    pub fn same_user(&self, job: &Job) -> Vec<&'a Job> {
        let mut jobs = self.below(&Node::Quota(quota_of(job)));
        jobs.retain(|other| other.app.user == job.app.user);
        jobs
    }

    /// The oldest held pod of each resource profile that is in line.
    pub fn held(&self, job: &'a Job) -> Vec<&'a PodFacts> {
        let mut held: Vec<&PodFacts> = Vec::new();
        for pod in job.pods().filter(|pod| pod.held && !pod.has_other_gate && !job.is_over()) {
            if held.iter().all(|first| first.shape.profile != pod.shape.profile) {
                held.push(pod);
            }
        }
        held
    }

    /// What the job would have committed once this pod is released.
    pub fn after(&self, job: &Job, pod: &PodFacts) -> Resources {
        (&self.used(job) + &pod.shape.size).max(&self.floor(job))
    }

    /// Whether the job could have `whole` if every other job had only `beside`. With `guarantees`, other teams also
    /// have what they are guaranteed.
    pub fn fits_beside(
        &self,
        job: &Job,
        whole: &Resources,
        beside: &dyn Fn(&Job) -> Resources,
        guarantees: bool,
    ) -> bool {
        let others = |other: &Job| if std::ptr::eq(other, job) { Resources::ZERO } else { beside(other) };
        let fits = |limits: &Limits, taken: Resources| limits.less(&taken).fits(whole);
        let mut ok =
            self.rules(job).per_app.fits(whole) && fits(&self.user_limits(job).0, sum(self.same_user(job), others));
        let path = self.path(job);
        let mut promised = Resources::ZERO;
        for (at, node) in path.iter().enumerate() {
            if at > 0 && guarantees {
                let neighbours = self.children(node).into_iter().filter(|child| *child != path[at - 1]);
                promised += &sum(neighbours, |child| self.guarantee(&child));
            }
            ok &= fits(&self.sharing(node).hard, &self.load(node, &others) + &promised);
        }
        ok
    }

    /// Whether a floor of this size fits an empty tree, beside the guarantees that preemption stands behind.
    pub fn can_ever_have(&self, job: &Job, floor: &Resources) -> bool {
        let (path, policies) = (self.path(job), self.policies(job));
        let mut fits = self.fits_beside(job, floor, &|_| Resources::ZERO, false);
        let mut need = floor.clone();
        for (at, pool) in path.iter().enumerate().skip(1) {
            if policies[at - 1..].iter().any(|policy| *policy != Policy::Never) {
                let neighbours = self.children(pool).into_iter().filter(|child| *child != path[at - 1]);
                need += &sum(neighbours, |child| self.guarantee(&child));
            }
            fits &= self.sharing(pool).hard.fits(&need);
        }
        fits
    }

    pub fn running(jobs: &[&Job]) -> u32 {
        jobs.iter().filter(|job| job.is_started() || (job.driver().is_none() && job.running() > 0)).count() as u32
    }
}
