//! Totals kept change by change equal a recount, and those of a new ledger.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use sparkquota_footprint::launcher::{AppName, Declared, Launcher, Stage, app_of, kubeflow};
use sparkquota_footprint::{BadValue, Labels, Phase, PodFacts, Resources, Role, Stamp, Uid, marks};
use sparkquota_ledger::{
    Answer, Change, Ledger, Millis, Ordering, PodSet, Policy, PoolRules, Question, QuotaKey, QuotaRules, RunKey,
    RunRef, Totals,
};

use crate::history::pick;
use crate::seeds::for_each_seed;
use sparkquota_simulator::EPOCH;
use sparkquota_simulator::describe::{Level, app, gpu, pod_size, pool, quota};
use sparkquota_simulator::uid;

const NAMESPACES: [&str; 2] = ["one", "two"];
const NAMES: [&str; 3] = ["a", "b", "c"];

/// Used, reserved, recurring and drivers.
type Figures = [Resources; 4];

fn figures(totals: &Totals) -> Figures {
    [&totals.used, &totals.reserved, &totals.recurring, &totals.drivers].map(Resources::clone)
}

#[derive(Default)]
struct World {
    ledger: Ledger,
    now: Millis,
    /// Pods may be anything at all: several drivers, several attempts, labels and stamps that disagree. The design does
    /// not say whose such an application is, so only the sum over all is recounted.
    wild: bool,
    pods: BTreeMap<Uid, PodFacts>,
    declared: BTreeMap<(String, AppName), Declared>,
    quotas: BTreeMap<QuotaKey, QuotaRules>,
    pools: BTreeMap<String, PoolRules>,
    had_a_driver: BTreeSet<(String, AppName, String)>,
}

impl World {
    fn apply(&mut self, change: Change) {
        self.ledger.apply(change, self.now);
    }

    fn put_pod(&mut self, rng: &mut Rng) {
        let (job, serial) = (rng.usize(0..6), rng.u64(0..5));
        let (id, namespace) = (uid(job, serial), NAMESPACES[job % 2]);
        let role = match (self.wild && rng.u8(0..4) == 0, serial) {
            (true, _) => pick(rng, [Role::Driver, Role::Executor, Role::Service, Role::NotSpark]),
            (_, 0) => Role::Driver,
            (_, 4) => pick(rng, [Role::Service, Role::NotSpark]),
            _ => Role::Executor,
        };
        let mut pod =
            app(NAMES[job / 2]).of(namespace).pod(role, id, EPOCH, role != Role::Service && rng.u8(0..3) == 0);
        let (name, queue) =
            if self.wild { (pick(rng, NAMES), pick(rng, NAMES)) } else { (NAMES[job / 2], NAMES[job % 3]) };
        let selector = if self.wild { pick(rng, ["first", "second"]) } else { name };
        let joined = [(marks::SPARK_APP_SELECTOR, selector), (kubeflow::APP_LABEL, name)];
        let joined = joined.into_iter().take(if serial == 4 && !self.wild { 0 } else { 1 + usize::from(name != "c") });
        pod.shape.labels = joined.chain([("queue", queue)]).collect();
        pod.name = format!("pod-{job}-{serial}");
        pod.app = app_of(&pod.shape.labels, &pod.name);
        if let Some(owner) = pod.shape.owner.as_mut().filter(|_| self.wild) {
            owner.uid = uid(rng.usize(0..6), rng.u64(0..2));
        }
        pod.shape.owner.take_if(|owner| role != Role::Executor || owner.uid == id);
        pod.shape.size = pod_size(rng.u32(1..3), rng.i128(1..3));
        pod.shape.size.set(&gpu(), rng.i128(0..2));
        pod.shape.user = Some(pick(rng, ["ann", "bob"]).into());
        let terminating = Phase::Terminating { charged_until: self.now / 1000 + rng.i64(-2..20) };
        pod.phase = pick(rng, [Phase::Live, Phase::Live, Phase::Live, terminating, Phase::Finished]);
        if !pod.held && matches!(role, Role::Driver | Role::Executor) && !(self.wild && rng.bool()) {
            let mut floor = pod_size(6, 6);
            floor.pods = 3;
            floor.set(&gpu(), 2);
            let quota = if self.wild { pick(rng, NAMES) } else { NAMES[job / 2] };
            pod.shape.stamp =
                Some(Stamp { quota: quota.into(), floor: (role == Role::Driver).then_some(floor.into()) });
        }
        if role == Role::Driver {
            self.had_a_driver.insert((namespace.to_owned(), pod.app.clone(), selector.to_owned()));
        }
        let old = self.pods.insert(id, pod.clone()).map(|old| PodSet::of(old.shape.role));
        // The two watches are apart, so either may be the first to tell of a pod that moves between them.
        let mut changes = vec![Change::Pod(Box::new(pod))];
        changes.extend(old.filter(|old| *old != PodSet::of(role)).map(|old| Change::PodGone(old, id)));
        rng.shuffle(&mut changes);
        changes.into_iter().for_each(|change| self.apply(change));
    }

    fn put_declared(&mut self, rng: &mut Rng) {
        let stage = pick(rng, [Stage::Starting, Stage::Running, Stage::Running, Stage::Paused, Stage::Finished]);
        let spec =
            app(pick(rng, NAMES)).of(pick(rng, NAMESPACES)).queue(pick(rng, NAMES)).by(pick(rng, ["ann", "bob"]));
        let mut declared = spec.dynamic(rng.u32(0..3), rng.u32(2..9), 9).declared(stage);
        declared.app.launcher = pick(rng, [Launcher::Kubeflow, Launcher::Kubeflow, Launcher::KubeflowSchedule]);
        if rng.u8(0..8) == 0 {
            declared.footprint = Err(BadValue::new("memory", "1.5g", "is not whole"));
        }
        let key = (declared.namespace.clone(), declared.app.clone());
        if rng.u8(0..4) == 0 {
            self.declared.remove(&key);
            return self.apply(Change::DeclaredGone(key.0, key.1));
        }
        self.declared.insert(key, declared.clone());
        self.apply(Change::Declared(Box::new(declared)));
    }

    fn put_level(&mut self, rng: &mut Rng) {
        let mut level = match rng.u8(0..3) {
            0 => pool(pick(rng, NAMES)).policy(pick(rng, [Policy::Never, Policy::Guarantee])),
            _ => {
                let level = quota(&format!("{}/{}", pick(rng, NAMESPACES), pick(rng, NAMES))).rules(|rules| {
                    (rules.enforce, rules.count_other_pods) = (rng.u8(0..3) > 0, rng.bool());
                    rules.ordering = pick(rng, [Ordering::Fifo, Ordering::Fair]);
                    (rules.gang, rules.per_user.max_running_apps) = (rng.bool(), Some(2));
                });
                if rng.bool() { level.selecting(pick(rng, NAMES)) } else { level }
            }
        };
        level = if rng.u8(0..3) > 0 { level.under(pick(rng, NAMES)) } else { level };
        let keep = rng.u8(0..5) > 0;
        match level.cpu(rng.u32(0..30)).guaranteed(rng.u32(0..15)) {
            Level::Quota(key, rules) => {
                self.quotas.remove(&key);
                self.quotas.extend(keep.then(|| (key.clone(), rules.clone())));
                self.apply(Change::Quota(key, keep.then(|| rules.into())));
            }
            Level::Pool(name, rules) => {
                self.pools.remove(&name);
                self.pools.extend(keep.then(|| (name.clone(), rules.clone())));
                self.apply(Change::Pool(name, keep.then_some(rules)));
            }
        }
    }

    fn change(&mut self, rng: &mut Rng) {
        match rng.u8(0..20) {
            0..=9 => self.put_pod(rng),
            10 | 11 => {
                if let Some(pod) = self.pods.remove(&uid(rng.usize(0..6), rng.u64(0..5))) {
                    self.apply(Change::PodGone(PodSet::of(pod.shape.role), pod.uid));
                }
            }
            12..=14 => self.put_declared(rng),
            15..=17 => self.put_level(rng),
            18 => self.now += rng.i64(0..15_000),
            _ => {
                let set = pick(rng, [PodSet::Spark, PodSet::Other]);
                self.pods.retain(|_, pod| PodSet::of(pod.shape.role) != set || rng.u8(0..5) > 0);
                self.apply(Change::Relisting(set));
                for pod in self.pods.values().filter(|pod| PodSet::of(pod.shape.role) == set) {
                    self.ledger.apply(Change::Pod(Box::new(pod.clone())), self.now);
                }
                self.apply(Change::Relisted(set));
            }
        }
    }

    fn is_unfinished(&self, pod: &PodFacts) -> bool {
        match pod.phase {
            Phase::Live => true,
            Phase::Terminating { charged_until } => !pod.held && self.now <= charged_until * 1000,
            Phase::Finished => false,
        }
    }

    fn is_charged(&self, pod: &PodFacts) -> bool {
        self.is_unfinished(pod) && (!pod.held || pod.shape.role == Role::NotSpark)
    }

    fn quotas_in(&self, namespace: &str) -> impl Iterator<Item = (&QuotaKey, &QuotaRules)> {
        self.quotas.iter().filter(move |(key, _)| *key.namespace == *namespace)
    }

    /// Where one application is charged, and what.
    fn recount(&self, namespace: &str, name: &AppName) -> (Option<&QuotaKey>, Figures) {
        let declared = self.declared.get(&(namespace.to_owned(), name.clone()));
        let is_ours =
            |pod: &&PodFacts| pod.namespace == namespace && pod.app == *name && pod.shape.role != Role::NotSpark;
        let is_driver = |pod: &PodFacts| pod.shape.role == Role::Driver;
        let pods = || self.pods.values().filter(is_ours).filter(|pod| self.is_unfinished(pod) || is_driver(pod));
        let lead = pods().min_by_key(|pod| (!self.is_unfinished(pod), !is_driver(pod), pod.held));
        let stamp = lead.and_then(|lead| lead.shape.stamp.as_ref());
        let labels: Vec<&Labels> =
            declared.map(|declared| &declared.labels).into_iter().chain(lead.map(|pod| &pod.shape.labels)).collect();
        let first = |wanted: &dyn Fn(&QuotaKey, &QuotaRules) -> bool| {
            self.quotas_in(namespace).find(|(key, rules)| wanted(key, rules))
        };
        let quota = first(&|key, rules| rules.enforce && stamp.is_some_and(|stamp| *stamp.quota == *key.name))
            .or_else(|| {
                first(&|_, rules| rules.selector.iter().any(|wanted| labels.iter().any(|has| wanted.matches(has))))
            })
            .or_else(|| first(&|_, rules| rules.selector.is_none()));

        let [mut used, mut drivers] = [Resources::ZERO, Resources::ZERO];
        for pod in pods().filter(|pod| self.is_charged(pod)) {
            used += &pod.shape.size;
            drivers += &pod.shape.size.times(is_driver(pod));
        }
        let stage = declared.map(|declared| declared.stage);
        let size = match (declared.map(|declared| &declared.footprint), stage) {
            (Some(Ok(footprint)), Some(Stage::Starting)) => footprint.with_executors(footprint.count.initial),
            (Some(Ok(footprint)), Some(Stage::Running)) => footprint.with_executors(footprint.count.min),
            _ => Resources::ZERO,
        };
        let runs = lead.is_some_and(|lead| lead.phase == Phase::Live) && stage != Some(Stage::Finished);
        let (floor, recurring) = match quota {
            _ if name.launcher == Launcher::KubeflowSchedule => (Resources::ZERO, size),
            Some((_, rules)) if rules.enforce => (
                stamp.filter(|_| runs).and_then(|stamp| stamp.floor.as_deref().cloned()).unwrap_or_default(),
                Resources::ZERO,
            ),
            _ => (size, Resources::ZERO),
        };
        (quota.map(|(key, _)| key), [used.clone(), floor.beyond(&used), recurring, drivers])
    }

    fn check_recount(&self) {
        let mut expected: BTreeMap<String, Figures> = BTreeMap::new();
        let mut book = |name: String, figures: &Figures| {
            expected.entry(name).or_default().iter_mut().zip(figures).for_each(|(sum, amount)| *sum += amount);
        };
        let mut charges = Vec::new();
        let pods = self.pods.values().map(|pod| (pod.namespace.clone(), pod.app.clone()));
        for (namespace, name) in pods.chain(self.declared.keys().cloned()).collect::<BTreeSet<_>>() {
            match self.recount(&namespace, &name) {
                (Some(key), figures) => charges.push((key, figures)),
                (None, figures) => book(format!("unmatched {namespace}"), &figures),
            }
        }
        for pod in self.pods.values().filter(|pod| pod.shape.role == Role::NotSpark && self.is_charged(pod)) {
            let asking = self.quotas_in(&pod.namespace).find(|(_, rules)| rules.count_other_pods);
            let figures = [pod.shape.size.clone(), Resources::ZERO, Resources::ZERO, Resources::ZERO];
            charges.extend(asking.map(|(key, _)| (key, figures)));
        }
        let parent =
            |name: &String| self.pools[name].sharing.parent.as_ref().filter(|name| self.pools.contains_key(*name));
        let in_cycle =
            |name: &String| std::iter::successors(parent(name), |at| parent(at)).take(3).any(|at| at == name);
        for (key, figures) in charges {
            book(format!("quota {key}"), &figures);
            let rules = &self.quotas[key];
            let first = rules.sharing.parent.as_ref().filter(|name| rules.enforce && self.pools.contains_key(*name));
            for name in std::iter::successors(first, |name| parent(name).filter(|_| !in_cycle(name))) {
                book(format!("pool {name}"), &figures);
            }
        }
        let mut actual: BTreeMap<_, _> =
            self.totals(&self.ledger).into_iter().map(|(name, totals)| (name, figures(&totals))).collect();
        [&mut expected, &mut actual]
            .into_iter()
            .for_each(|all| all.retain(|_, figures| *figures != Figures::default()));
        if self.wild {
            let used = |all: &BTreeMap<String, Figures>| {
                let leaves = all.iter().filter(|(name, _)| !name.starts_with("pool"));
                leaves.fold(Resources::ZERO, |sum, (_, figures)| &sum + &figures[0])
            };
            assert_eq!(used(&actual), used(&expected));
        } else {
            assert_eq!(actual, expected);
        }
    }

    fn totals(&self, ledger: &Ledger) -> BTreeMap<String, Totals> {
        let quotas =
            self.quotas.keys().map(|key| (format!("quota {key}"), ledger.quota_report(key, None).unwrap().level));
        let pools = self.pools.keys().map(|name| (format!("pool {name}"), ledger.pool_report(name).unwrap()));
        let unmatched =
            ledger.unmatched().map(|(namespace, totals, _)| (format!("unmatched {namespace}"), totals.clone()));
        quotas.chain(pools).map(|(name, level)| (name, level.totals)).chain(unmatched).collect()
    }

    fn check_new_ledger(&mut self, rng: &mut Rng) {
        let mut objects: Vec<_> = self.pods.values().map(|pod| Change::Pod(Box::new(pod.clone()))).collect();
        objects.extend(self.declared.values().map(|declared| Change::Declared(Box::new(declared.clone()))));
        objects.extend(self.quotas.iter().map(|(key, rules)| Change::Quota(key.clone(), Some(rules.clone().into()))));
        objects.extend(self.pools.iter().map(|(name, rules)| Change::Pool(name.clone(), Some(rules.clone()))));
        rng.shuffle(&mut objects);
        let mut fresh = Ledger::default();
        objects.into_iter().for_each(|change| fresh.apply(change, self.now));
        // The cluster would tell either ledger that a deleted driver is gone.
        for ledger in [&mut fresh, &mut self.ledger] {
            for (namespace, app, selector) in self.had_a_driver.clone() {
                let run = RunRef { namespace: namespace.into(), app, run: RunKey::Selector(selector.into()) };
                ledger.apply(Change::Answer(run, Answer::OwnerGone), self.now);
            }
            while let lookups = ledger.take_lookups()
                && !lookups.is_empty()
            {
                for lookup in lookups {
                    let answer = match lookup.question {
                        Question::Settings { .. } => Answer::Settings(None),
                        Question::Owner(_) => Answer::OwnerGone,
                    };
                    ledger.apply(Change::Answer(lookup.run, answer), self.now);
                }
            }
        }
        self.now += 250;
        [&mut fresh, &mut self.ledger].into_iter().for_each(|ledger| ledger.settle(self.now));
        assert_eq!(self.totals(&fresh), self.totals(&self.ledger));
        for key in self.quotas.keys() {
            let [fresh, kept] = [&fresh, &self.ledger].map(|ledger| ledger.quota_report(key, None).unwrap());
            assert_eq!((fresh.level, fresh.top_apps, fresh.headroom), (kept.level, kept.top_apps, kept.headroom));
        }
        self.pools.keys().for_each(|name| assert_eq!(fresh.pool_report(name), self.ledger.pool_report(name)));
    }
}

#[test]
fn totals_equal_a_recount_and_a_new_ledgers_after_any_changes() {
    for_each_seed(300, |mut rng| {
        let mut world = World { now: EPOCH, wild: rng.bool(), ..World::default() };
        for batch in 1..=40 {
            (0..rng.usize(1..6)).for_each(|_| world.change(&mut rng));
            world.ledger.settle(world.now);
            world.ledger.check_invariants();
            world.check_recount();
            if batch % 10 == 0 {
                world.check_new_ledger(&mut rng);
            }
        }
    });
}
