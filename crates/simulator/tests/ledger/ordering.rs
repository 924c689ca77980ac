//! Who goes first in one quota, and the limits that it can set.

use sparkquota_ledger::Reason;

use sparkquota_simulator::Cluster;
use sparkquota_simulator::describe::{Level, app, cpu, quota};

fn etl(cores: u32) -> Level {
    quota("etl").cpu(cores).enforcing()
}

#[test]
fn a_driver_waits_until_one_executor_fits_beside_it() {
    let mut cluster = Cluster::new().with(etl(4));
    cluster.submit(app("first").driver_cpu(1).executor_cpu(2));
    cluster.submit(app("second").driver_cpu(1).executor_cpu(2));
    assert_eq!((cluster.started(), cluster.cores("etl")), (vec!["first"], [3, 0, 3]));

    cluster.finish("first");
    assert_eq!(cluster.started(), ["second"]);
}

#[test]
fn a_floor_is_kept_until_its_executors_come() {
    let mut cluster = Cluster::new().with(etl(4));
    cluster.submit(app("slow").floor(3).and(|app| app.wants = 0));
    cluster.submit(app("eager"));
    assert_eq!((cluster.started(), cluster.cores("etl")), (vec!["slow"], [1, 2, 2]));

    cluster.scale("slow", 1);
    assert_eq!(cluster.executors(["slow"]), [1]);
}

#[test]
fn fifo_serves_the_higher_priority_and_then_the_older() {
    let mut cluster = Cluster::new().with(etl(2));
    ["running", "old", "new"].into_iter().for_each(|name| cluster.submit(app(name)));
    cluster.submit(app("urgent").and(|app| app.priority = 10));
    for (ends, starts) in [("running", "urgent"), ("urgent", "old"), ("old", "new")] {
        cluster.finish(ends);
        assert_eq!(cluster.started(), [starts]);
    }
}

/// Two applications that each want more, and then six cores to share between them.
fn after_room_frees(level: Level) -> [usize; 2] {
    let mut cluster = Cluster::new().with(level);
    cluster.submit(app("filler").floor(6));
    cluster.create(app("old").executors(9));
    cluster.submit(app("new").executors(9));
    cluster.finish("filler");
    cluster.executors(["old", "new"])
}

#[test]
fn under_fifo_the_older_application_grows_first() {
    assert_eq!(after_room_frees(etl(10).fifo()), [7, 1]);
}

#[test]
fn under_fair_the_smaller_application_grows_first() {
    assert_eq!(after_room_frees(etl(10)), [4, 4]);
}

#[test]
fn fair_compares_each_applications_dominant_resource() {
    let mut cluster = Cluster::new().with(etl(12).memory(24));
    cluster.submit(app("filler").floor(8));
    cluster.create(app("memory").executors(9).and(|app| app.footprint.executor.memory *= 4));
    cluster.submit(app("cpu").executors(9));
    cluster.finish("filler");
    assert_eq!(cluster.executors(["memory", "cpu"]), [4, 6]);
}

#[test]
fn a_gang_waits_for_all_its_executors() {
    let mut cluster = Cluster::new().with(etl(6).gang());
    cluster.submit(app("first"));
    cluster.submit(app("gang").executors(4));
    assert_eq!(cluster.started(), ["first"]);

    cluster.finish("first");
    assert_eq!(cluster.executors(["gang"]), [4]);
}

#[test]
fn the_minimum_is_the_annotation_then_min_executors_between_one_and_the_maximum() {
    let cases = [
        (app("a").executors(5), 1),
        (app("a").executors(5).at_least(3), 3),
        (app("a").executors(5).at_least(9), 5),
        (app("a").executors(5).at_least(0), 1),
        (app("a").dynamic(2, 4, 9), 2),
        (app("a").dynamic(0, 4, 9), 1),
        (app("a").dynamic(2, 4, 9).at_least(6), 6),
        (app("a").executors(0), 0),
    ];
    for (app, minimum) in cases {
        let mut cluster = Cluster::new().with(etl(20));
        cluster.submit(app.clone().and(|app| app.wants = 0));
        assert_eq!(cluster.cores("etl")[..2], [1, minimum], "{app:?}");
    }
}

#[test]
fn a_floor_stays_as_stamped_when_the_quota_changes() {
    let mut cluster = Cluster::new().with(etl(10).gang());
    cluster.submit(app("gang").executors(4).and(|app| app.wants = 0));
    cluster.put(etl(2));
    cluster.scale("gang", 5);
    assert_eq!((cluster.executors(["gang"]), cluster.cores("etl")), ([4], [5, 0, 1]));
}

#[test]
fn drivers_take_at_most_their_percentage_but_the_first_may_always_start() {
    let mut cluster = Cluster::new().with(etl(10).driver_percent(20));
    cluster.submit(app("large").driver_cpu(3));
    ["a", "b", "c"].into_iter().for_each(|name| cluster.submit(app(name)));
    assert_eq!(cluster.started(), ["large"]);

    cluster.finish("large");
    assert_eq!((cluster.started(), cluster.reason("c")), (vec!["a", "b"], Reason::DriverCap));
}

#[test]
fn max_running_apps_holds_drivers_and_no_executors() {
    let mut cluster = Cluster::new().with(etl(20).max_apps(1));
    cluster.submit(app("first").executors(5));
    cluster.submit(app("second"));
    assert_eq!((cluster.executors(["first"]), cluster.reason("second")), ([5], Reason::MaxRunningApps));

    cluster.finish("first");
    assert_eq!(cluster.started(), ["second"]);
}

#[test]
fn per_app_caps_growth_and_refuses_a_larger_floor() {
    let mut cluster = Cluster::new().with(etl(20).rules(|rules| rules.per_app = cpu(4)));
    cluster.submit(app("greedy").executors(9));
    cluster.submit(app("large").floor(5));
    assert_eq!(cluster.executors(["greedy"]), [3]);
    assert_eq!([cluster.reason("greedy"), cluster.reason("large")], [Reason::PerApp, Reason::NeverFits]);
}

#[test]
fn per_user_limits_one_user_and_lets_others_pass() {
    let mut cluster = Cluster::new().with(etl(40).rules(|rules| rules.per_user.hard = cpu(5)));
    cluster.submit(app("anns").by("ann").executors(3));
    cluster.submit(app("anns-next").by("ann"));
    cluster.submit(app("bobs").by("bob").executors(9));
    cluster.submit(app("nobodys").executors(9));
    assert_eq!(cluster.executors(["anns", "anns-next", "bobs", "nobodys"]), [3, 0, 4, 9]);
    assert_eq!(cluster.reason("anns-next"), Reason::PerUser);

    cluster.put(etl(40).rules(|rules| rules.per_user.max_running_apps = Some(2)));
    cluster.submit(app("anns-third").by("ann"));
    assert_eq!(cluster.started(), ["anns", "anns-next", "bobs", "nobodys"]);
}

#[test]
fn smaller_applications_overtake_for_a_minute_and_then_room_is_kept() {
    let mut cluster = Cluster::new().with(etl(10));
    cluster.submit(app("filler").floor(4));
    cluster.submit(app("large").floor(8));
    cluster.run(58);
    cluster.submit(app("in-time"));
    cluster.run(4);
    cluster.submit(app("too-late"));
    assert_eq!((cluster.started(), cluster.reason("too-late")), (vec!["filler", "in-time"], Reason::Claimed));

    cluster.finish("filler");
    assert_eq!(cluster.started(), ["large", "in-time"]);
}

#[test]
fn a_claim_stops_growth_but_not_a_floor() {
    let mut cluster = Cluster::new().with(etl(10));
    cluster.submit(app("running").dynamic(2, 2, 9).and(|app| app.wants = 0));
    cluster.submit(app("large").floor(8));
    cluster.run(62);
    cluster.scale("running", 9);
    assert_eq!((cluster.executors(["running"]), cluster.reason("running")), ([2], Reason::Claimed));
}

#[test]
fn a_place_under_max_running_apps_is_kept_for_an_overdue_waiter() {
    let mut cluster = Cluster::new().with(etl(10).max_apps(2));
    ["a", "b"].into_iter().for_each(|name| cluster.submit(app(name).floor(3)));
    cluster.submit(app("large").floor(9));
    cluster.submit(app("small").floor(3));
    cluster.run(62);
    cluster.finish("a");
    cluster.finish("b");
    assert_eq!(cluster.started(), ["large"]);
}

#[test]
fn room_under_the_driver_cap_is_kept_for_an_overdue_driver_unless_streams_hold_it() {
    for (seconds, expected) in [(62, vec!["c", "large"]), (610, vec!["c", "small"])] {
        let mut cluster = Cluster::new().with(etl(30).driver_percent(10));
        ["a", "b", "c"].into_iter().for_each(|name| cluster.submit(app(name)));
        cluster.submit(app("large").driver_cpu(2));
        cluster.submit(app("small"));
        cluster.run(seconds);
        cluster.finish("a");
        cluster.finish("b");
        assert_eq!(cluster.started(), expected);
    }
}

#[test]
fn a_waiter_stopped_by_its_users_count_keeps_no_room_from_other_users() {
    let mut cluster = Cluster::new().with(etl(10).rules(|rules| rules.per_user.max_running_apps = Some(1)));
    cluster.submit(app("anns").by("ann"));
    cluster.submit(app("anns-next").by("ann").floor(8));
    cluster.run(70);
    cluster.submit(app("bobs").by("bob").floor(5));
    assert_eq!(cluster.started(), ["anns", "bobs"]);
}
