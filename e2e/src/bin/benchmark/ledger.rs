//! The ledger alone, at sizes and rates beyond one API server.

use std::time::Duration;

use sparkquota_e2e::process::memory_mib;
use sparkquota_footprint::launcher::app_of;
use sparkquota_footprint::{Limits, Phase, PodFacts, Resource, Resources, Role, Shape, Uid};
use sparkquota_ledger::{Change, Effect, Ledger, Millis, PodSet, PoolRules, QuotaKey, QuotaRules, Sharing};

use crate::load::namespace;
use crate::{figure, percentile, timed};

const GIB: i128 = 1 << 30;

#[derive(Default)]
struct Bench {
    ledger: Ledger,
    now: Millis,
    pods: u64,
}

fn limits(cores: usize) -> Limits {
    [(Resource::Cpu, cores as i128 * 1000), (Resource::Memory, cores as i128 * 8 * GIB)].into_iter().collect()
}

impl Bench {
    /// Of one core; no two applications ask for the same memory.
    fn pod(&mut self, team: usize, app: usize, role: Role, held: bool) -> (Uid, Change) {
        self.pods += 1;
        let labels = [("spark-app-selector", format!("spark-{app:032}")), ("spark-app-name", format!("job-{app}"))]
            .into_iter()
            .collect();
        let size: Resources =
            [(Resource::Cpu, 1000), (Resource::Memory, GIB + app as i128), (Resource::Pods, 1)].into_iter().collect();
        let uid = Uid(u128::from(self.pods).to_be_bytes());
        let facts = PodFacts {
            namespace: namespace(team),
            name: format!("job-{app}-0123456789abcdef-exec-{}", self.pods),
            uid,
            app: app_of(&labels, ""),
            created: self.now / 1000,
            released: None,
            version: self.pods,
            phase: Phase::Live,
            held,
            version_is_stamped: false,
            has_other_gate: false,
            shape: Shape { role, size, labels, ..Shape::default() },
        };
        (uid, Change::Pod(Box::new(facts)))
    }

    fn quota(&mut self, team: usize, sharing: Sharing) {
        let rules = QuotaRules { sharing, enforce: true, ..QuotaRules::default() };
        self.ledger.apply(Change::Quota(QuotaKey::new(&namespace(team), "main"), Some(rules.into())), self.now);
    }

    /// All that the engine does for a change. Returns the pods released.
    fn step(&mut self, change: Option<Change>) -> Vec<Uid> {
        change.into_iter().for_each(|change| self.ledger.apply(change, self.now));
        self.ledger.settle(self.now);
        let mut released = Vec::new();
        loop {
            for effect in self.ledger.act() {
                if let Effect::Release(release) = effect {
                    released.push(release.pod.uid);
                }
            }
            if self.ledger.next_deadline().is_none_or(|due| due > self.now) {
                self.ledger.take_changed();
                return released;
            }
        }
    }

    /// Each time a pod ends, one that waits takes its place.
    fn turnover(&mut self, mut running: Vec<Uid>) -> Vec<Duration> {
        let mut rng = fastrand::Rng::with_seed(1);
        let one = |_| {
            let gone = running.swap_remove(rng.usize(..running.len()));
            let mut released = Vec::new();
            let took = timed(|| released = self.step(Some(Change::PodGone(PodSet::Spark, gone))));
            assert_eq!(released.len(), 1);
            running.extend(released);
            took
        };
        (0..400).map(one).collect()
    }
}

fn long_queue() -> Vec<Duration> {
    let mut bench = Bench::default();
    bench.quota(0, Sharing { hard: limits(200), ..Sharing::default() });
    for app in 0..10_500 {
        let (_, pod) = bench.pod(0, app, Role::Driver, true);
        bench.ledger.apply(pod, 0);
    }
    let running = bench.step(None);
    bench.turnover(running)
}

/// A full tree, four levels deep with the quotas, in which every quota runs 30 pods and waits for more.
fn tree(quotas: usize) -> [f64; 5] {
    let memory = || memory_mib(std::process::id(), "VmRSS:");
    let (before, mut bench) = (memory(), Bench::default());
    let fan = (quotas as f64).cbrt().ceil() as usize;
    let mut pool = |name: String, parent: Option<String>, hard| {
        let rules = PoolRules { sharing: Sharing { parent, hard, ..Sharing::default() }, ..PoolRules::default() };
        bench.ledger.apply(Change::Pool(name, Some(rules)), 0);
    };
    pool("root".to_owned(), None, limits(quotas * 30));
    (0..fan).for_each(|at| pool(format!("division-{at}"), Some("root".to_owned()), Limits::NONE));
    (0..fan * fan).for_each(|at| pool(format!("group-{at}"), Some(format!("division-{}", at / fan)), Limits::NONE));
    let mut running = Vec::new();
    let load = timed(|| {
        for team in 0..=quotas {
            let parent = Some(format!("group-{}", team % (fan * fan)));
            bench.quota(
                team,
                Sharing { parent, guaranteed: limits(10), weight: 1 + team as u64 % 7, ..Sharing::default() },
            );
            for place in (0..32).filter(|_| team < quotas) {
                let role = if place % 10 == 0 && place < 30 { Role::Driver } else { Role::Executor };
                let (uid, pod) = bench.pod(team, team * 3 + place.min(29) / 10, role, place >= 30);
                running.extend((role == Role::Executor && place < 30).then_some(uid));
                bench.ledger.apply(pod, 0);
            }
        }
        // Solving the shares of a large tree is put off for a moment after its links have changed.
        for _ in 0..2 {
            assert_eq!(bench.step(None), []);
            bench.now += 1000;
        }
    });
    let grown = memory() - before;
    let changes = bench.turnover(running);

    // The one idle quota wakes and sleeps, which moves every share.
    let mut solves = Vec::new();
    for app in 0..20 {
        let (uid, pod) = bench.pod(quotas, usize::MAX / 2 + app, Role::Executor, false);
        for change in [pod, Change::PodGone(PodSet::Spark, uid)] {
            bench.now += 1000;
            bench.ledger.apply(change, bench.now);
            let share = |bench: &Bench| {
                bench.ledger.quota_report(&QuotaKey::new(&namespace(quotas), "main"), None).unwrap().level.fair_share
            };
            let before = share(&bench);
            solves.push(timed(|| bench.ledger.settle(bench.now)));
            assert_ne!(share(&bench), before);
        }
    }
    // Kept, so that the next tree's memory is not this one's reused.
    std::mem::forget(bench);
    [
        percentile(&changes, 0.5) * 1000.0,
        percentile(&changes, 0.99) * 1000.0,
        percentile(&solves, 0.5),
        load.as_secs_f64() * 1000.0,
        grown,
    ]
}

pub fn run() {
    let [small, large] = [tree(500), tree(5000)];
    println!(
        "\n| The ledger, in a full tree 4 deep with 32 pods a quota | 500 quotas | 5,000 quotas | Target |\n|---|---|---|---|"
    );
    let rows = [
        ("A pod ends and another is released, p50, µs", "< 100"),
        ("The same, p99, µs", ""),
        ("Solving all shares, ms", "< 10"),
        ("Loading, ms", "linear"),
        ("Memory, MiB", "linear"),
    ];
    for (at, (what, target)) in rows.into_iter().enumerate() {
        println!("| {what} | {} | {} | {target} |", figure(small[at]), figure(large[at]));
    }
    let decisions = long_queue();
    let [median, worst] = [0.5, 0.99].map(|part| figure(percentile(&decisions, part)));
    println!("\nOne decision with 10,000 applications waiting in one quota: p50 {median} ms, p99 {worst} ms.");
}
