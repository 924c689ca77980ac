//! Promise 10: a remedy that is named works.

use std::cell::Cell;

use sparkquota_footprint::{Resource, Uid};
use sparkquota_ledger::{Change, HOUR, Reason, Remedy};
use sparkquota_simulator::Cluster;
use sparkquota_simulator::describe::{Level, app, cores, quota};

use crate::history::{History, pick};
use crate::seeds::for_each_seed;

/// As the plugin gets them: from a ledger of its own.
fn remedies(cluster: &mut Cluster, name: &str) -> Vec<Remedy> {
    let mut reader = cluster.listed();
    cluster.inform(&mut reader);
    let app = &cluster.job(name).app;
    let before = reader.why_held(&app.namespace, &app.id());
    let remedies = reader.remedies(&app.namespace, &app.id());
    assert_eq!(reader.why_held(&app.namespace, &app.id()), before, "trying them changes nothing");
    remedies
}

fn apply(cluster: &mut Cluster, remedy: &Remedy) {
    let quotas = cluster.quotas.iter().map(|(key, rules)| Change::Quota(key.clone(), Some(rules.clone().into())));
    let pools = cluster.pools.iter().map(|(name, rules)| Change::Pool(name.clone(), Some(rules.clone())));
    let mut levels = Vec::new();
    for mut change in quotas.chain(pools) {
        remedy.0.iter().for_each(|edit| edit.apply(&mut change));
        levels.push(match change {
            Change::Quota(key, Some(rules)) => Level::Quota(key, (*rules).clone()),
            Change::Pool(name, Some(rules)) => Level::Pool(name, rules),
            _ => unreachable!(),
        });
    }
    cluster.put_all(levels);
}

fn held(cluster: &Cluster, name: &str) -> Vec<Uid> {
    cluster.job(name).pods().filter(|pod| pod.held).map(|pod| pod.uid).collect()
}

fn sentences(remedies: &[Remedy]) -> Vec<String> {
    remedies.iter().map(|remedy| remedy.0.iter().map(ToString::to_string).collect::<Vec<_>>().join(", and ")).collect()
}

#[test]
fn each_remedy_that_is_named_releases_the_pod_and_every_wait_for_room_has_one() {
    let tried = Cell::new(0);
    for_each_seed(300, |rng| {
        // The same history is played once for each remedy.
        for turn in 0.. {
            let mut rng = rng.clone();
            let pools = pick(&mut rng, [0, 1, 2]);
            let mut history = History::new(rng, pools);
            history.churn();
            history.cluster.run(70);
            let cluster = &mut history.cluster;
            let waiting = cluster.jobs().iter().filter(|job| !job.is_over() && job.pods().any(|pod| pod.held));
            let Some(name) = history.rng.choice(waiting.map(|job| job.app.name.clone()).collect::<Vec<_>>()) else {
                return;
            };
            let (all, wait, before) = (remedies(cluster, &name), cluster.wait(&name), held(cluster, &name));
            // Guarantees that are a part of the pool, or that were cut to fit it, grow with it.
            let is_beyond_limits = wait.reason == Reason::OtherGate || wait.message.contains("guarantee");
            assert!(!all.is_empty() || is_beyond_limits, "nothing is named for {wait:?}");
            let Some(remedy) = all.get(turn) else { return };
            apply(cluster, remedy);
            let is_released = |uid: &Uid| cluster.job(&name).pod(*uid).is_some_and(|pod| !pod.held);
            assert!(before.iter().any(is_released), "{remedy:?} leaves {:?}", cluster.wait(&name));
            tried.set(tried.get() + 1);
        }
    });
    assert!(tried.get() > 0);
}

#[test]
fn the_third_in_line_is_told_of_a_limit_that_has_room_for_those_ahead_too() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(4).enforcing());
    ["a", "b", "first", "second", "third"].into_iter().for_each(|name| cluster.submit(app(name)));
    let boost =
        "run `kubectl sparkquota boost third -n etl --reason TEXT`, and raise spec.hard.cpu of quota etl/etl to 6";
    assert_eq!(sentences(&remedies(&mut cluster, "third")), ["raise spec.hard.cpu of quota etl/etl to 10", boost]);
}

#[test]
fn in_a_quota_that_is_over_its_limit_the_remedy_covers_the_excess() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(9).enforcing());
    cluster.submit(app("running").floor(9));
    cluster.put(quota("etl").cpu(4).enforcing());
    cluster.submit(app("job"));
    assert_eq!(sentences(&remedies(&mut cluster, "job")), ["raise spec.hard.cpu of quota etl/etl to 11"]);
}

#[test]
fn a_spent_budget_is_raised_by_enough_for_an_hour() {
    let budget = quota("etl").enforcing().rules(|rules| rules.budget.allowance.set(&Resource::Cpu, cores(2) * HOUR));
    let mut cluster = Cluster::new().with(budget);
    cluster.submit(app("spender").lasting(3600));
    cluster.run(3700);
    cluster.submit(app("job"));
    let all = remedies(&mut cluster, "job");
    assert_eq!(sentences(&all), ["raise spec.budget.hours.cpu of quota etl/etl to 4"]);
    apply(&mut cluster, &all[0]);
    assert_eq!(cluster.started(), ["job"]);
}
