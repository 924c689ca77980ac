//! Fair shares. The figures in `vectors/yarn-shares.jsonl` are from the tests of Apache Hadoop's Fair Scheduler
//! (Apache-2.0); each line names the test that it comes from.

use serde_json::Value;
use sparkquota_footprint::{Amount, Limits, Resource};
use sparkquota_ledger::LevelReport;

use crate::seeds::for_each_seed;
use sparkquota_simulator::Cluster;
use sparkquota_simulator::describe::{Level, app, cores, cpu, gpu, member, pool};

fn level(cluster: &Cluster, name: &str) -> LevelReport {
    cluster.ledger.pool_report(name).unwrap_or_else(|| cluster.report(name).level)
}

fn guarantee(level: Level, resource: &Resource, amount: Amount) -> Level {
    level.sharing(|sharing| sharing.guaranteed.set(resource, amount))
}

#[test]
fn shares_are_those_that_yarn_gives() {
    let cases = include_str!("../vectors/yarn-shares.jsonl").lines().map(|line| serde_json::from_str(line).unwrap());
    let cases: Vec<Value> = cases.collect();
    assert_eq!(cases.len(), 39);
    let amount = |value: &Value| value.as_i64().map(Amount::from);
    for case in cases {
        let mut cluster = Cluster::new().with(pool("root").hard(gpu(), amount(&case["total"]).unwrap()));
        let queues = case["queues"].as_array().unwrap();
        for queue in queues {
            let path = queue["path"].as_str().unwrap();
            let parent = path.rsplit_once('.').unwrap().0;
            let is_leaf = !queues.iter().any(|other| other["path"].as_str().unwrap().starts_with(&format!("{path}.")));
            let level = if is_leaf { member(path, parent) } else { pool(path).under(parent) };
            let level =
                guarantee(level.weight(queue["weight"].as_f64().unwrap()), &gpu(), amount(&queue["min"]).unwrap());
            cluster.put(amount(&queue["max"]).into_iter().fold(level, |level, max| level.hard(gpu(), max)));
            if is_leaf && queue["active"] == true {
                cluster.submit(app(path).of(path));
            }
        }
        let yarn_overshoots = case["name"].as_str().unwrap().contains("rounds-up");
        let tolerance = if yarn_overshoots { 1.0 } else { case["tolerance"].as_f64().unwrap() };
        for (path, expected) in case["expect"].as_object().unwrap() {
            let level = level(&cluster, path);
            let share = if case["kind"] == "steady" { level.steady_fair_share } else { level.fair_share };
            let share = share.get(&gpu()).unwrap() as f64;
            assert!((share - expected.as_f64().unwrap()).abs() <= tolerance, "{}: {path} has {share}", case["name"]);
        }
    }
}

#[test]
fn shares_never_sum_past_their_parents_and_leave_only_a_remainder() {
    for_each_seed(300, |mut rng| {
        let scale: Amount = [1, 1000, 1 << 55][rng.usize(0..3)];
        let resources = [Resource::Memory, gpu()];
        let mut cluster = Cluster::new();
        let (pools, mut members) = (rng.usize(1..5), Vec::new());
        for index in 0..pools + rng.usize(1..8) {
            let (name, parent) = (format!("n{index}"), format!("n{}", rng.usize(0..index.clamp(1, pools))));
            let mut level = match index {
                0 => pool(&name),
                _ if index < pools => pool(&name).under(&parent),
                _ => member(&name, &parent),
            };
            let weight = [0.0, 0.25, 1.0, 1.0, 3.0, 1000.0][rng.usize(0..6)];
            for resource in &resources {
                if index == 0 || rng.u8(0..4) == 0 {
                    level = level.hard(resource.clone(), rng.i128(0..100) * scale);
                }
                if rng.u8(0..3) == 0 {
                    level = guarantee(level, resource, rng.i128(0..60) * scale);
                }
            }
            cluster.put(level.weight(weight));
            if index >= pools && rng.bool() {
                cluster.submit(app(&name).of(&name));
            }
            members.push((name, weight));
        }
        let levels: Vec<_> = members.iter().map(|(name, weight)| (name, level(&cluster, name), *weight)).collect();
        for ((name, parent, _), resource) in
            levels[..pools].iter().flat_map(|at| resources.iter().map(move |r| (at, r)))
        {
            let children = || levels.iter().filter(|(_, child, _)| child.parent.as_ref() == Some(name));
            let of = |share: &Limits| share.get(resource).unwrap();
            let fair: Amount = children().map(|(_, child, _)| of(&child.fair_share)).sum();
            let steady: Amount = children().map(|(_, child, _)| of(&child.steady_fair_share)).sum();
            assert!(fair <= of(&parent.fair_share) && steady <= of(&parent.steady_fair_share), "{name}");
            for (name, child, weight) in children() {
                let (share, hard) = (of(&child.steady_fair_share), child.hard.get(resource).unwrap_or(Amount::MAX));
                assert!(child.guarantee.get(resource) <= share && share <= hard, "{name}");
                let left = of(&parent.steady_fair_share) - steady;
                assert!(
                    *weight == 0.0 || share == hard || left < children().count() as Amount,
                    "{name} could have more"
                );
            }
        }
    });
}

#[test]
fn the_fair_share_is_among_the_active_and_the_steady_share_among_all() {
    let mut cluster = Cluster::new().with(pool("p").cpu(12)).with(member("a", "p")).with(member("b", "p").weight(2));
    let shares = |cluster: &Cluster, name| {
        let level = cluster.report(name).level;
        [level.fair_share, level.steady_fair_share]
    };
    cluster.submit(app("first").of("a"));
    assert_eq!([shares(&cluster, "a"), shares(&cluster, "b")], [[cpu(12), cpu(4)], [cpu(0), cpu(8)]]);

    cluster.submit(app("second").of("b"));
    assert_eq!([shares(&cluster, "a"), shares(&cluster, "b")], [[cpu(4), cpu(4)], [cpu(8), cpu(8)]]);

    cluster.finish("first");
    cluster.run(1);
    assert_eq!(cluster.report("b").level.fair_share.get(&Resource::Cpu), Some(cores(12)));
}
