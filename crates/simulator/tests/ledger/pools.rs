//! Pools: ceilings along a path, the order between quotas, and trees that are broken.

use sparkquota_ledger::{MAX_DEPTH, Policy, Problem, Reason};

use sparkquota_simulator::Cluster;
use sparkquota_simulator::describe::{Level, app, cores, cpu, gpu, member, pool};

/// How many executors each of two hungry quotas gets when twelve more cores free up at once.
fn split(a: Level, b: Level) -> [usize; 2] {
    let mut cluster = Cluster::new().with(pool("p").cpu(16)).with(a).with(b).with(member("c", "p"));
    cluster.submit(app("filler").of("c").floor(12));
    cluster.create(app("first").of("a").executors(20));
    cluster.submit(app("second").of("b").executors(20));
    cluster.finish("filler");
    cluster.executors(["first", "second"])
}

#[test]
fn freed_room_goes_by_weight() {
    assert_eq!(split(member("a", "p"), member("b", "p")), [7, 7]);
    assert_eq!(split(member("a", "p").weight(0.25), member("b", "p").weight(0.75)), [3, 11]);
    assert_eq!(split(member("a", "p").weight(0), member("b", "p")), [1, 13]);
}

#[test]
fn a_quota_below_its_guarantee_goes_first() {
    assert_eq!(split(member("a", "p").weight(9), member("b", "p").guaranteed(12)), [3, 11]);
}

#[test]
fn idle_capacity_is_lent_past_shares_and_guarantees() {
    let mut cluster = Cluster::new().with(pool("p").cpu(10).policy(Policy::FairShare));
    ["a", "b"].into_iter().for_each(|name| cluster.put(member(name, "p").guaranteed(5)));
    cluster.submit(app("borrower").of("a").executors(20));
    assert_eq!(cluster.executors(["borrower"]), [9]);
}

#[test]
fn available_and_headroom_respect_every_ceiling_on_the_path() {
    let mut cluster = Cluster::new().with(pool("root").cpu(20)).with(pool("team").under("root").cpu(15));
    cluster = cluster.with(member("etl", "team").cpu(100)).with(member("other", "root"));
    cluster.submit(app("small"));
    cluster.submit(app("large").executor_cpu(3));
    let room = |cluster: &Cluster| (cluster.report("etl").level.available, cluster.report("etl").headroom);
    assert_eq!(room(&cluster), (cpu(9), Some(3)));

    let revision = cluster.ledger.pool_revision();
    cluster.submit(app("neighbour").of("other").floor(9));
    assert_eq!((room(&cluster), cluster.pool("team").available), ((cpu(5), Some(1)), cpu(5)));
    assert_ne!(cluster.ledger.pool_revision(), revision);
}

#[test]
fn a_pools_max_running_apps_binds_all_its_quotas() {
    let mut cluster = Cluster::new().with(pool("p").max_apps(1)).with(member("a", "p")).with(member("b", "p"));
    cluster.submit(app("first").of("a"));
    cluster.submit(app("second").of("b"));
    assert_eq!(cluster.wait("second").level, "pool p");

    cluster.finish("first");
    assert_eq!(cluster.started(), ["second"]);
}

#[test]
fn the_driver_cap_is_of_what_the_quota_could_have_now_and_at_least_of_its_fair_share() {
    for (neighbour, drivers) in [(5, 3), (12, 2)] {
        let mut cluster =
            Cluster::new().with(pool("p").cpu(20)).with(member("a", "p").driver_percent(20)).with(member("b", "p"));
        cluster.submit(app("neighbour").of("b").floor(neighbour));
        ["1", "2", "3", "4", "5"].into_iter().for_each(|name| cluster.submit(app(name).of("a")));
        assert_eq!((cluster.started().len() - 1, cluster.reason("4")), (drivers, Reason::DriverCap));

        cluster.finish("neighbour");
        assert_eq!(cluster.started(), ["1", "2", "3", "4"]);
    }
}

#[test]
fn without_its_pool_a_quota_keeps_its_own_limit_and_joins_when_the_pool_comes() {
    let mut cluster = Cluster::new().with(member("etl", "late").cpu(4));
    cluster.submit(app("job").executors(9));
    let problem = cluster.report("etl").level.problem.unwrap();
    assert_eq!(problem.to_string(), "Pool \"late\" does not exist");
    assert_eq!(cluster.executors(["job"]), [3]);

    cluster.put(pool("late").cpu(10));
    assert_eq!((cluster.report("etl").level.problem, cluster.pool("late").totals.used.cpu), (None, cores(4)));
}

#[test]
fn deleting_a_pool_in_use_leaves_no_pod_held_by_it() {
    let mut cluster = Cluster::new().with(pool("p").cpu(3)).with(member("etl", "p").cpu(8));
    cluster.submit(app("job").executors(4));
    cluster.submit(app("next").floor(3));
    cluster.run(70);
    cluster.delete_pool("p");
    assert_eq!(cluster.executors(["job", "next"]), [4, 1]);
    assert_eq!(cluster.report("etl").level.problem, Some(Problem::MissingParent("p".into())));
}

#[test]
fn each_pool_of_a_cycle_stands_alone_with_its_members() {
    let mut cluster = Cluster::new().with(pool("x").under("y").cpu(5)).with(pool("y").under("x").cpu(2));
    cluster = cluster.with(pool("self").under("self")).with(member("etl", "x"));
    cluster.submit(app("job").executors(9));
    let problems = ["x", "y", "self"].map(|name| cluster.pool(name).problem);
    assert_eq!(problems, ["y", "x", "self"].map(|name| Some(Problem::Cycle(name.into()))));
    assert_eq!(cluster.executors(["job"]), [4]);
}

#[test]
fn a_tree_is_cut_where_it_gets_too_deep() {
    let mut cluster = Cluster::new().with(pool("1").cpu(2));
    (2..=MAX_DEPTH + 1).for_each(|depth| cluster.put(pool(&depth.to_string()).under(&(depth - 1).to_string())));
    let [deepest, too_deep] = [MAX_DEPTH, MAX_DEPTH + 1].map(|depth| depth.to_string());
    cluster = cluster.with(member("in", &deepest)).with(member("out", &too_deep));
    ["in", "out"].into_iter().for_each(|name| cluster.submit(app(name).of(name).executors(5)));
    assert_eq!([&deepest, &too_deep].map(|name| cluster.pool(name).problem), [None, Some(Problem::TooDeep(deepest))]);
    // Cut off with no limit of its own, the pool is not an unlimited one.
    assert_eq!((cluster.executors(["in", "out"]), cluster.reason("out")), ([1, 1], Reason::UnknownCapacity));
    cluster.put(pool(&too_deep).under(&MAX_DEPTH.to_string()).cpu(5));
    assert_eq!(cluster.executors(["in", "out"]), [1, 4]);
}

#[test]
fn preemption_settings_are_inherited_field_by_field() {
    let cluster = Cluster::new().with(pool("root").policy(Policy::FairShare).per_round(30));
    let cluster = cluster.with(pool("team").under("root").per_round(5)).with(member("etl", "team"));
    let terms = cluster.report("etl").level.preemption;
    assert_eq!((terms.policy, terms.max_per_round_percent, terms.guarantee_timeout), (Policy::FairShare, 5, 30_000));
}

#[test]
fn a_claim_stops_binding_as_soon_as_a_neighbour_takes_the_pools_last_place() {
    let mut cluster = Cluster::new().with(pool("p").max_apps(2)).with(member("a", "p").cpu(10)).with(member("b", "p"));
    cluster.submit(app("running").of("a"));
    cluster.submit(app("large").of("a").floor(9));
    cluster.run(62);
    cluster.scale("running", 3);
    assert_eq!(cluster.reason("running"), Reason::Claimed);

    cluster.submit(app("neighbour").of("b"));
    assert_eq!(cluster.executors(["running"]), [3]);
}

#[test]
fn editing_a_pool_does_not_let_others_take_the_room_kept_for_a_claim() {
    let mut cluster = Cluster::new().with(pool("p").cpu(10)).with(member("a", "p")).with(member("b", "p"));
    cluster.submit(app("filler").of("b").floor(5));
    cluster.submit(app("large").of("a").floor(9));
    cluster.run(62);
    cluster.submit(app("small").of("b"));
    cluster.put(pool("unrelated"));
    assert_eq!(cluster.started(), ["filler"]);
}

#[test]
fn a_device_that_no_node_offers_goes_to_one_application_at_a_time() {
    let nodes = pool("nodes").sharing(|sharing| sharing.limit_to_nodes(sparkquota_simulator::describe::cpu(100)));
    let mut cluster = Cluster::new().with(nodes.clone()).with(member("etl", "nodes"));
    for name in ["first", "second"] {
        cluster.submit(app(name).executors(3).and(|app| app.footprint.executor.set(&gpu(), 1)));
    }
    cluster.submit(app("plain").executors(3));
    assert_eq!(cluster.executors(["first", "second", "plain"]), [1, 0, 3]);
    assert_eq!(cluster.reason("second"), Reason::UnknownCapacity);
    cluster.put(nodes.hard(gpu(), 6));
    assert_eq!(cluster.executors(["first", "second"]), [3, 3]);
}
