//! Fluent descriptions of quotas, pools and applications.

use sparkquota_footprint::{Amount, ExecutorCount, Footprint, Limits, Requirement, Resource, Resources, Selector};
use sparkquota_ledger::{
    Millis, Ordering, Pause, Policy, PoolRules, PreemptionRules, QuotaKey, QuotaRules, Sharing, WEIGHT_ONE, Window,
};

/// 2026-01-15T00:00:00Z.
pub const EPOCH: Millis = 1_768_435_200_000;

pub const GI: Amount = 1 << 30;

pub fn cores(cores: impl Into<f64>) -> Amount {
    (cores.into() * 1000.0) as Amount
}

pub fn cpu(limit: impl Into<f64>) -> Limits {
    [(Resource::Cpu, cores(limit))].into_iter().collect()
}

pub fn pod_size(cpu: impl Into<f64>, gibibytes: Amount) -> Resources {
    [(Resource::Cpu, cores(cpu)), (Resource::Memory, gibibytes * GI), (Resource::Pods, 1)].into_iter().collect()
}

pub fn gpu() -> Resource {
    Resource::named("nvidia.com/gpu")
}

/// `etl` is short for `etl/etl`.
pub fn key(name: &str) -> QuotaKey {
    let (namespace, name) = name.split_once('/').unwrap_or((name, name));
    QuotaKey::new(namespace, name)
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "few are made, and a box would be in the way of every test")]
pub enum Level {
    Quota(QuotaKey, QuotaRules),
    Pool(String, PoolRules),
}

pub fn quota(name: &str) -> Level {
    Level::Quota(key(name), QuotaRules::default())
}

pub fn pool(name: &str) -> Level {
    Level::Pool(name.to_owned(), PoolRules::default())
}

/// An enforcing quota in a pool.
pub fn member(name: &str, pool: &str) -> Level {
    quota(name).enforcing().under(pool)
}

impl Level {
    pub fn as_sharing(&self) -> &Sharing {
        match self {
            Self::Quota(_, rules) => &rules.sharing,
            Self::Pool(_, rules) => &rules.sharing,
        }
    }

    pub fn sharing(mut self, edit: impl FnOnce(&mut Sharing)) -> Self {
        match &mut self {
            Self::Quota(_, rules) => edit(&mut rules.sharing),
            Self::Pool(_, rules) => edit(&mut rules.sharing),
        }
        self
    }

    pub fn rules(mut self, edit: impl FnOnce(&mut QuotaRules)) -> Self {
        let Self::Quota(_, rules) = &mut self else { panic!("not a quota") };
        edit(rules);
        self
    }

    pub fn terms(mut self, edit: impl FnOnce(&mut PreemptionRules)) -> Self {
        match &mut self {
            Self::Quota(_, rules) => edit(&mut rules.preemption),
            Self::Pool(_, rules) => edit(&mut rules.preemption),
        }
        self
    }

    pub fn hard(self, resource: Resource, amount: Amount) -> Self {
        self.sharing(|sharing| sharing.hard.set(&resource, amount))
    }

    pub fn cpu(self, limit: impl Into<f64>) -> Self {
        self.hard(Resource::Cpu, cores(limit))
    }

    pub fn memory(self, gibibytes: Amount) -> Self {
        self.hard(Resource::Memory, gibibytes * GI)
    }

    pub fn under(self, pool: &str) -> Self {
        self.sharing(|sharing| sharing.parent = Some(pool.to_owned()))
    }

    pub fn guaranteed(self, limit: impl Into<f64>) -> Self {
        self.sharing(|sharing| sharing.guaranteed = cpu(limit))
    }

    pub fn weight(self, weight: impl Into<f64>) -> Self {
        self.sharing(|sharing| sharing.weight = (weight.into() * WEIGHT_ONE as f64) as u64)
    }

    pub fn max_apps(self, max: u32) -> Self {
        self.sharing(|sharing| sharing.max_running_apps = Some(max))
    }

    pub fn paused(self, message: &str, until: Option<Millis>) -> Self {
        self.sharing(|sharing| sharing.pause = Some(Pause { message: message.to_owned(), until }.into()))
    }

    pub fn window(self, window: Window) -> Self {
        self.sharing(|sharing| sharing.windows.push(window))
    }

    pub fn enforcing(self) -> Self {
        self.rules(|rules| rules.enforce = true)
    }

    pub fn ordering(self, ordering: Ordering) -> Self {
        self.rules(|rules| rules.ordering = ordering)
    }

    pub fn fifo(self) -> Self {
        self.ordering(Ordering::Fifo)
    }

    pub fn gang(self) -> Self {
        self.rules(|rules| rules.gang = true)
    }

    pub fn driver_percent(self, percent: u32) -> Self {
        self.rules(|rules| rules.max_driver_percent = percent)
    }

    pub fn selecting(self, queue: &str) -> Self {
        self.rules(|rules| rules.selector = Some(Selector(vec![Requirement::equals("queue", queue)])))
    }

    pub fn policy(self, policy: Policy) -> Self {
        self.terms(|terms| terms.policy = Some(policy))
    }

    pub fn per_round(self, percent: u32) -> Self {
        self.terms(|terms| terms.max_per_round_percent = Some(percent))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launch {
    SparkApplication,
    Submit,
    Client,
}

/// What an application has left to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// A stream.
    Endless,
    /// It must run this long on its minimum. More executors do not help.
    Fixed(Millis),
    /// Its executors must work this long together.
    Shared(Millis),
}

#[derive(Clone, Debug)]
pub struct App {
    /// What people call it, if that is not its name. Only `spark-submit` has both.
    pub title: Option<String>,
    pub name: String,
    pub namespace: String,
    pub launch: Launch,
    pub footprint: Footprint,
    /// The executor size that its code sets, unknown to its declaration.
    pub real_executor: Option<Resources>,
    pub wants: u32,
    pub min_executors: Option<u32>,
    pub expected_seconds: Option<u32>,
    /// From a checkpoint, so that its executors carry an older `spark.app.id` than its driver.
    pub resumed: bool,
    pub priority: i32,
    pub user: Option<Box<str>>,
    pub labels: Vec<(String, String)>,
    pub work: Work,
    /// It makes no progress without all of its minimum executors, even if they are larger than declared.
    pub is_barrier: bool,
    /// How long its pods take to terminate.
    pub grace: Millis,
    /// Its executors get all of that when they are evicted.
    pub is_decommissioned: bool,
    /// How much longer than that a finalizer or a lost node keeps them.
    pub lingers: Millis,
    /// How long after its driver its ConfigMap appears.
    pub settings_after: Millis,
    /// Its objects are deleted as soon as it ends.
    pub cleans_up: bool,
    /// Its pods are created without the gate.
    pub ungated: bool,
    /// Its driver is created with another system's gate too.
    pub has_other_gate: bool,
    /// A disruption budget covers this many of its newest executors.
    pub protected: usize,
    /// It asks for no executor, as when its driver cannot run.
    pub is_asleep: bool,
    /// When its SparkApplication was. Submitting it sets this.
    pub created: Millis,
}

/// A SparkApplication in `etl` with a driver and one executor, each of 1 cpu and 1Gi, that runs until told to end.
pub fn app(name: &str) -> App {
    App {
        title: None,
        name: name.to_owned(),
        namespace: "etl".to_owned(),
        launch: Launch::SparkApplication,
        footprint: Footprint { driver: pod_size(1, 1), executor: pod_size(1, 1), count: ExecutorCount::fixed(1) },
        real_executor: None,
        wants: 1,
        min_executors: None,
        expected_seconds: None,
        resumed: false,
        priority: 0,
        user: None,
        labels: Vec::new(),
        work: Work::Endless,
        is_barrier: false,
        grace: 0,
        is_decommissioned: false,
        lingers: 0,
        settings_after: 0,
        cleans_up: false,
        ungated: false,
        has_other_gate: false,
        protected: 0,
        is_asleep: false,
        created: EPOCH,
    }
}

impl App {
    pub fn and(mut self, edit: impl FnOnce(&mut Self)) -> Self {
        edit(&mut self);
        self
    }

    pub fn of(self, namespace: &str) -> Self {
        self.and(|app| app.namespace = namespace.to_owned())
    }

    pub fn by(self, user: &str) -> Self {
        self.and(|app| app.user = Some(user.into()))
    }

    pub fn queue(self, queue: &str) -> Self {
        self.and(|app| app.labels.push(("queue".to_owned(), queue.to_owned())))
    }

    pub fn launched(self, launch: Launch) -> Self {
        self.and(|app| app.launch = launch)
    }

    pub fn driver_cpu(self, cpu: impl Into<f64>) -> Self {
        self.and(|app| app.footprint.driver.cpu = cores(cpu))
    }

    pub fn executor_cpu(self, cpu: impl Into<f64>) -> Self {
        self.and(|app| app.footprint.executor.cpu = cores(cpu))
    }

    /// A floor of `cpu`: a driver of 1, and one executor with the rest.
    pub fn floor(self, cpu: u32) -> Self {
        self.executor_cpu(cpu - 1)
    }

    pub fn executors(self, count: u32) -> Self {
        self.and(|app| (app.footprint.count, app.wants) = (ExecutorCount::fixed(count), count))
    }

    pub fn dynamic(self, min: u32, initial: u32, max: u32) -> Self {
        self.and(|app| (app.footprint.count, app.wants) = (ExecutorCount { dynamic: true, initial, min, max }, initial))
    }

    pub fn at_least(self, executors: u32) -> Self {
        self.and(|app| app.min_executors = Some(executors))
    }

    pub fn really_cpu(self, cpu: impl Into<f64>) -> Self {
        self.and(|app| app.real_executor = Some(pod_size(cpu, 1)))
    }

    pub fn lasting(self, seconds: Millis) -> Self {
        self.and(|app| app.work = Work::Fixed(seconds * 1000))
    }

    pub fn expecting(self, seconds: u32) -> Self {
        self.and(|app| app.expected_seconds = Some(seconds))
    }

    pub fn titled(self, title: &str) -> Self {
        self.and(|app| (app.title, app.launch) = (Some(title.to_owned()), Launch::Submit))
    }

    pub fn priority(self, priority: i32) -> Self {
        self.and(|app| app.priority = priority)
    }

    pub fn grace(self, seconds: Millis) -> Self {
        self.and(|app| app.grace = seconds * 1000)
    }

    pub fn executor(&self) -> &Resources {
        self.real_executor.as_ref().unwrap_or(&self.footprint.executor)
    }

    /// The design's rule for minimum executors, written apart from the product's.
    pub fn minimum(&self, gang: bool) -> u32 {
        let count = self.footprint.count;
        match (self.launch, self.min_executors) {
            (Launch::Client, stated) => stated.unwrap_or(1).max(1),
            (_, Some(stated)) => stated.max(1).min(count.max),
            _ if count.dynamic || gang => count.min.max(1).min(count.max),
            _ => count.max.min(1),
        }
    }

    pub fn floor_with(&self, executors: u32) -> Resources {
        match self.launch {
            Launch::Client => self.executor().times(executors),
            _ => self.footprint.with_executors(executors),
        }
    }
}
