//! `reclaimIdleAfterSeconds`.

use sparkquota_ledger::{Millis, Policy};
use sparkquota_simulator::describe::{Level, app, member, pool, quota};
use sparkquota_simulator::{Cluster, Successor};

fn reclaiming(level: Level) -> Level {
    level.rules(|rules| rules.reclaim_idle_after = Some(600_000))
}

/// With a sample every 30 s, in which the notebooks are idle.
fn run(cluster: &mut Cluster, minutes: Millis) {
    for _ in 0..2 * minutes {
        cluster.sample_cpu(|job| job.app.name.starts_with("notebook"));
        cluster.run(30);
    }
}

#[test]
fn idle_executors_go_only_after_the_timeout_and_only_as_many_as_a_waiting_pod_needs() {
    let mut cluster = Cluster::new().with(reclaiming(quota("etl").cpu(8).enforcing().fifo()));
    cluster.submit(app("notebook").executors(7));
    run(&mut cluster, 5);
    cluster.submit(app("job").lasting(120));
    run(&mut cluster, 4);
    assert_eq!((cluster.started(), cluster.evictions.len()), (vec!["notebook"], 0));
    run(&mut cluster, 2);
    assert_eq!((cluster.executors(["notebook", "job"]), cluster.evictions.len()), ([5, 1], 2));
    run(&mut cluster, 120);
    assert_eq!((cluster.executors(["notebook"]), cluster.evictions.len()), ([7], 2));
}

#[test]
fn two_idle_notebooks_never_take_room_from_each_other_even_with_guarantees_and_preemption() {
    let mut cluster = Cluster::new().with(pool("p").cpu(12).policy(Policy::Guarantee));
    cluster.put(reclaiming(member("a", "p").guaranteed(5)));
    cluster.put(reclaiming(member("b", "p").guaranteed(5)));
    cluster.put(member("c", "p"));
    cluster.submit(app("notebook-a").of("a").executors(5));
    cluster.submit(app("notebook-b").of("b").executors(5));
    run(&mut cluster, 11);
    cluster.submit(app("job").of("c").executors(20));
    run(&mut cluster, 10);
    assert_eq!((cluster.executors(["notebook-a", "notebook-b", "job"]), cluster.evictions.len()), ([1, 1, 7], 8));
    run(&mut cluster, 120);
    assert_eq!(cluster.evictions.len(), 8);
}

#[test]
fn a_new_leader_keeps_the_clock_and_evicts_nothing_on_an_old_sample() {
    let mut cluster = Cluster::new().with(reclaiming(quota("etl").cpu(4).enforcing()));
    cluster.submit(app("notebook").executors(3));
    run(&mut cluster, 11);
    cluster.fail_over(0, Successor::NewProcess);
    cluster.submit(app("job"));
    cluster.run(20);
    assert_eq!(cluster.evictions.len(), 0);
    run(&mut cluster, 1);
    assert_eq!(cluster.executors(["notebook", "job"]), [1, 1]);
}

#[test]
fn without_a_sample_nothing_is_idle() {
    let mut cluster = Cluster::new().with(reclaiming(quota("etl").cpu(4).enforcing()));
    cluster.submit(app("notebook").executors(3));
    run(&mut cluster, 11);
    cluster.ledger.add_cpu_sample(None);
    cluster.submit(app("job"));
    cluster.run(3600);
    assert_eq!(cluster.evictions.len(), 0);
}
