//! Cases that each break a simpler rule of admission or preemption.

use sparkquota_footprint::Resource;
use sparkquota_ledger::{Policy, Problem, Reason};

use sparkquota_simulator::Cluster;
use sparkquota_simulator::describe::{GI, Level, app, cores, cpu, member, pool, quota};

fn teams(root: Level, a: Level, b: Level) -> Cluster {
    Cluster::new().with(root).with(a.driver_percent(100)).with(b.driver_percent(100))
}

fn equals(root: Level) -> Cluster {
    teams(root, member("a", "p"), member("b", "p"))
}

fn guaranteed_five_each(root: Level) -> Cluster {
    teams(root, member("a", "p").guaranteed(5), member("b", "p").guaranteed(5))
}

#[test]
fn two_overdue_waiters_do_not_keep_room_from_each_other() {
    let mut cluster = equals(pool("p").cpu(10));
    cluster.submit(app("filler").of("a").floor(10));
    cluster.submit(app("older").of("b").floor(6));
    cluster.run(5);
    cluster.submit(app("newer").of("a").floor(6));
    cluster.run(70);
    cluster.finish("filler");
    assert_eq!(cluster.started(), ["older"]);

    cluster.finish("older");
    assert_eq!(cluster.started(), ["newer"]);
}

#[test]
fn a_claim_never_binds_another_quotas_request_within_its_guarantee() {
    let mut cluster = teams(pool("p").cpu(10), member("a", "p"), member("b", "p").guaranteed(2));
    cluster.put(member("c", "p"));
    cluster.submit(app("filler").of("c").floor(5));
    cluster.submit(app("waiter").of("a").floor(8));
    cluster.run(70);
    cluster.submit(app("within").of("b").floor(2));
    cluster.submit(app("beyond").of("b").floor(2));
    assert_eq!(cluster.started(), ["filler", "within"]);
    assert_eq!(cluster.reason("beyond"), Reason::Claimed);
}

#[test]
fn a_waiter_stopped_by_a_count_keeps_no_room_in_the_pool() {
    let mut cluster = teams(pool("p").cpu(10), member("a", "p").max_apps(1), member("b", "p"));
    cluster.submit(app("stream").of("a").floor(2));
    cluster.submit(app("waiter").of("a").floor(6));
    cluster.run(70);
    cluster.submit(app("job").of("b").floor(3));
    assert_eq!(cluster.started(), ["stream", "job"]);
    assert_eq!(cluster.reason("waiter"), Reason::MaxRunningApps);
}

#[test]
fn a_claim_reaches_only_up_to_the_level_where_it_does_not_fit() {
    let mut cluster =
        teams(pool("p").cpu(10), member("a", "inner"), member("b", "p")).with(pool("inner").under("p").cpu(7));
    cluster.submit(app("filler").of("a").floor(2));
    cluster.submit(app("waiter").of("a").floor(6));
    cluster.run(70);
    cluster.submit(app("inside").of("a").floor(2));
    cluster.submit(app("outside").of("b").floor(7));
    assert_eq!(cluster.started(), ["filler", "outside"]);
}

#[test]
fn no_room_is_kept_for_a_waiter_that_cannot_fit_beside_a_stream() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(10).enforcing());
    cluster.submit(app("stream").floor(6));
    cluster.submit(app("waiter").floor(5));
    cluster.run(70);
    cluster.submit(app("small").floor(2));
    assert_eq!(cluster.reason("small"), Reason::Claimed);

    cluster.run(535);
    assert_eq!(cluster.started(), ["stream", "small"]);
}

#[test]
fn oversubscribed_guarantees_are_scaled_to_fit_and_say_so() {
    let cluster = teams(pool("p").cpu(100), member("a", "p").guaranteed(80), member("b", "p").guaranteed(80));
    for level in ["a", "b"].map(|name| cluster.report(name).level) {
        assert_eq!((level.guarantee.cpu, level.oversubscribed), (cores(50), true));
    }
}

#[test]
fn a_pool_without_a_guarantee_takes_on_its_members() {
    let cluster =
        teams(pool("p").cpu(10), member("a", "inner").guaranteed(8), member("b", "p")).with(pool("inner").under("p"));
    let level = cluster.report("a").level;
    assert_eq!((level.guarantee.cpu, level.oversubscribed, level.steady_fair_share), (cores(8), false, cpu(8)));
    assert_eq!(cluster.pool("inner").guarantee.cpu, cores(8));
}

#[test]
fn floors_leave_room_for_every_guarantee() {
    let mut cluster =
        teams(pool("p").cpu(10).policy(Policy::Guarantee), member("a", "p"), member("b", "p").guaranteed(4));
    cluster.submit(app("first").of("a").floor(4));
    cluster.submit(app("second").of("a").floor(4));
    assert_eq!(cluster.reason("second"), Reason::GuaranteedToOthers);

    cluster.submit(app("owner").of("b").floor(4));
    assert_eq!(cluster.started(), ["first", "owner"]);
}

#[test]
fn floors_in_a_pool_without_preemption_still_leave_room_for_guarantees_above_it() {
    let root = pool("p").cpu(10).policy(Policy::Guarantee);
    let mut cluster = teams(root, member("a", "calm"), member("b", "p").guaranteed(4));
    cluster.put(pool("calm").under("p").policy(Policy::Never));
    cluster.submit(app("first").of("a").floor(4));
    cluster.submit(app("second").of("a").floor(4));
    cluster.submit(app("huge").of("a").floor(7));
    assert_eq!([cluster.reason("second"), cluster.reason("huge")], [Reason::GuaranteedToOthers, Reason::NeverFits]);
}

#[test]
fn below_a_pool_with_preemption_every_guarantee_is_set_aside() {
    let root = pool("p").cpu(10).policy(Policy::Guarantee);
    let mut cluster = teams(root, member("a", "calm"), member("b", "calm").guaranteed(8));
    cluster.put(pool("calm").under("p").policy(Policy::Never));
    cluster.submit(app("job").of("a").floor(4));
    assert_eq!(cluster.reason("job"), Reason::NeverFits);
}

#[test]
fn a_floor_larger_than_the_unguaranteed_room_starts_only_where_preemption_is_off() {
    let mut cluster = guaranteed_five_each(pool("p").cpu(10).policy(Policy::Guarantee));
    cluster.submit(app("six").of("a").floor(6));
    assert_eq!(cluster.reason("six"), Reason::NeverFits);

    cluster.put(pool("p").cpu(10));
    assert_eq!(cluster.started(), ["six"]);
}

#[test]
fn a_guarantee_of_cpu_alone_keeps_the_same_part_of_the_memory() {
    let root = pool("p").cpu(10).memory(20).policy(Policy::Guarantee);
    let mut cluster = teams(root, member("a", "p"), member("b", "p").guaranteed(5));
    assert_eq!(cluster.report("b").level.guarantee.memory, 10 * GI);
    for name in ["first", "second"] {
        cluster.submit(app(name).of("a").and(|app| app.footprint.executor.memory = 9 * GI));
    }
    assert_eq!(cluster.reason("second"), Reason::GuaranteedToOthers);
    assert_eq!(cluster.wait("second").lack.unwrap().resource, Resource::Memory);
}

#[test]
fn a_victim_above_its_guarantee_may_be_taken_below_it() {
    let mut cluster = guaranteed_five_each(pool("p").cpu(10).policy(Policy::Guarantee));
    cluster.submit(app("borrower").of("a").executor_cpu(3).executors(3));
    cluster.submit(app("owner").of("b").floor(5));
    cluster.run(45);
    assert_eq!(cluster.executors(["borrower", "owner"]), [1, 1]);
}

#[test]
fn two_quotas_that_each_want_more_than_their_share_do_not_evict_each_other_in_turn() {
    let mut cluster = guaranteed_five_each(pool("p").cpu(11).policy(Policy::FairShare));
    cluster.submit(app("first").of("a").executor_cpu(3).executors(2));
    cluster.submit(app("second").of("b").executor_cpu(3).executors(2));
    (0..900).for_each(|_| cluster.advance(5000));
    assert_eq!((cluster.executors(["first", "second"]), cluster.evictions.len()), ([2, 1], 0));
}

#[test]
fn a_round_evicts_enough_for_one_pod_even_past_its_cap() {
    let root = pool("p").cpu(20).policy(Policy::Guarantee).per_round(10);
    let mut cluster = teams(root, member("a", "p"), member("b", "p").guaranteed(10));
    cluster.submit(app("borrower").of("a").driver_cpu(2).executor_cpu(3).executors(6));
    cluster.submit(app("owner").of("b").executor_cpu(3).executors(3));
    cluster.run(33);
    assert_eq!((cluster.evictions.len(), cluster.executors(["owner"])), (2, [1]));

    cluster.run(120);
    assert_eq!((cluster.evictions.len(), cluster.executors(["borrower", "owner"])), (4, [2, 3]));
}

#[test]
fn an_observing_quota_takes_no_part_in_its_pool() {
    let root = pool("p").cpu(10).policy(Policy::FairShare);
    let mut cluster = teams(root, quota("a").under("p"), member("b", "p").guaranteed(10));
    cluster.submit(app("watched").of("a").executors(20));
    cluster.submit(app("owner").of("b").executors(12));
    cluster.run(400);
    assert_eq!((cluster.executors(["watched", "owner"]), cluster.evictions.len()), ([20, 9], 0));
    assert_eq!(cluster.report("a").level.problem, Some(Problem::NotEnforcing("p".into())));
    assert_eq!(cluster.pool("p").totals.used.cpu, cores(10));
}

#[test]
fn with_a_share_of_zero_the_driver_cap_is_of_the_smallest_hard() {
    let mut cluster = Cluster::new().with(pool("p").cpu(10)).with(member("etl", "p").weight(0).driver_percent(30));
    ["a", "b", "c", "d"].into_iter().for_each(|name| cluster.submit(app(name)));
    assert_eq!(cluster.report("etl").level.fair_share, cpu(0));
    assert_eq!((cluster.started(), cluster.reason("d")), (vec!["a", "b", "c"], Reason::DriverCap));
}

#[test]
fn a_gang_under_dynamic_allocation_is_promised_only_its_minimum() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(10).enforcing().gang());
    cluster.submit(app("elastic").dynamic(1, 9, 9));
    cluster.scale("elastic", 1);
    assert_eq!(cluster.cores("etl"), [2, 0, 0]);
}

#[test]
fn reservations_too_small_for_the_real_executors_go_to_the_oldest_first() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(10).enforcing());
    let names = ["a", "b", "c", "d", "e"];
    names.into_iter().for_each(|name| cluster.create(app(name).really_cpu(4)));
    cluster.run(1);
    assert_eq!((cluster.started().len(), cluster.executors(names)), (5, [1, 0, 0, 0, 0]));

    cluster.finish("a");
    assert_eq!(cluster.executors(names), [0, 1, 0, 0, 0]);
}

#[test]
fn an_executor_that_cannot_fit_beside_the_drivers_is_told_so_and_blocks_nobody() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(10).enforcing());
    cluster.submit(app("huge").really_cpu(10));
    cluster.run(70);
    cluster.submit(app("small"));
    assert_eq!((cluster.reason("huge"), cluster.executors(["small"])), (Reason::ExecutorTooLarge, [1]));
}

#[test]
fn a_resource_that_nothing_limits_is_reported_but_neither_shared_nor_ordered_by() {
    let mut cluster = Cluster::new().with(pool("p").cpu(10)).with(member("etl", "p"));
    cluster.create(app("heavy").executors(9).and(|app| app.footprint.executor.memory = 100 * GI));
    cluster.submit(app("light").executors(9));
    let level = cluster.report("etl").level;
    assert_eq!((level.totals.used.memory, level.fair_share), (406 * GI, cpu(10)));
    assert_eq!(cluster.executors(["heavy", "light"]), [4, 4]);
}

#[test]
fn a_refused_eviction_moves_on_to_the_next_victim() {
    let root = pool("p").cpu(10).policy(Policy::Guarantee);
    let mut cluster = teams(root, member("a", "p"), member("b", "p").guaranteed(2));
    cluster.submit(app("borrower").of("a").executor_cpu(2).executors(4).and(|app| app.protected = 2));
    cluster.submit(app("owner").of("b"));
    cluster.run(45);
    assert_eq!((cluster.evicted(), cluster.started()), (vec!["borrower-exec-2"], vec!["borrower", "owner"]));
}

#[test]
fn room_is_free_only_when_the_evicted_pod_is_gone() {
    let root = pool("p").cpu(10).policy(Policy::Guarantee);
    let mut cluster = teams(root, member("a", "p"), member("b", "p").guaranteed(2));
    cluster.submit(app("borrower").of("a").executors(9).grace(3600));
    cluster.submit(app("owner").of("b"));
    cluster.run(55);
    assert_eq!((cluster.evictions.len(), cluster.started()), (2, vec!["borrower"]));

    cluster.run(10);
    assert_eq!((cluster.evictions.len(), cluster.executors(["borrower", "owner"])), (2, [7, 1]));
}

#[test]
fn a_pod_is_charged_once_our_gate_is_gone_whether_or_not_it_is_scheduled() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(2).enforcing());
    // Behind another system's gate the driver never runs, so it asks for no executor.
    cluster.submit(app("elsewhere").and(|app| app.wants = 0));
    cluster.submit(app("next"));
    assert_eq!((cluster.started(), cluster.cores("etl")), (vec!["elsewhere"], [1, 1, 2]));
}
