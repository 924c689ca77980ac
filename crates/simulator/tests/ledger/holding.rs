//! Holding and releasing: launchers, lookups, leftovers, failed writes and the ways out.

use sparkquota_footprint::launcher::{Launcher, Stage};
use sparkquota_footprint::{Phase, Role, Stamp};
use sparkquota_ledger::{Change, Effect, Reason};

use sparkquota_simulator::Successor;
use sparkquota_simulator::describe::{Launch, app, key, quota};
use sparkquota_simulator::uid;
use sparkquota_simulator::{Cluster, EPOCH};

fn etl(cores: u32) -> Cluster {
    Cluster::new().with(quota("etl").cpu(cores).enforcing())
}

pub fn delete_driver(cluster: &mut Cluster, name: &str) {
    cluster.edit(name, |job| {
        job.stage = Stage::Finished;
        job.remove(job.driver().unwrap().uid);
    });
}

#[test]
fn a_release_stamps_the_quota_and_on_a_driver_the_floor() {
    let mut cluster = etl(10);
    let job = app("job").executors(3).at_least(2);
    cluster.submit(job.clone());
    let stamps: Vec<_> = cluster.job("job").pods().map(|pod| pod.shape.stamp.clone().unwrap()).collect();
    assert_eq!(stamps[0], Stamp { quota: "etl".into(), floor: Some(job.floor_with(2).into()) });
    assert_eq!(stamps[1], Stamp { quota: "etl".into(), floor: None });
}

#[test]
fn a_release_stays_charged_while_the_watch_still_shows_the_pod_held() {
    let mut cluster = etl(2);
    let driver = |name, job| Change::Pod(Box::new(app(name).pod(Role::Driver, uid(job, 0), EPOCH, true)));
    let mut released = Vec::new();
    for (name, job) in [("first", 0), ("first", 0), ("second", 1)] {
        cluster.ledger.apply(Change::Declared(Box::new(app(name).declared(Stage::Starting))), EPOCH);
        cluster.ledger.apply(driver(name, job), EPOCH);
        cluster.ledger.settle(EPOCH);
        released.extend(cluster.ledger.act());
    }
    assert!(matches!(&released[..], [Effect::Release(release)] if &*release.pod.name == "first-driver"));
    assert_eq!(cluster.cores("etl"), [1, 1, 2]);

    cluster.ledger.stand_down();
    assert_eq!(cluster.cores("etl"), [0, 0, 4]);
}

#[test]
fn a_refused_release_frees_the_room_and_is_tried_again() {
    let mut cluster = etl(4);
    cluster.faults.refused_percent = 100;
    cluster.submit(app("refused").floor(3));
    assert_eq!((cluster.reason("refused"), cluster.cores("etl")), (Reason::ReleaseRefused, [0, 0, 3]));

    cluster.faults.refused_percent = 0;
    cluster.submit(app("next").lasting(10));
    assert_eq!(cluster.started(), ["next"]);
    cluster.run(31);
    assert_eq!(cluster.started(), ["refused"]);
}

#[test]
fn client_mode_executors_start_on_their_minimum_and_grow() {
    let mut cluster = etl(5);
    cluster.submit(app("filler").floor(3));
    cluster.submit(app("notebook").launched(Launch::Client).executors(9).at_least(3));
    assert_eq!((cluster.executors(["notebook"]), cluster.cores("etl")), ([0], [3, 0, 9]));

    cluster.finish("filler");
    assert_eq!((cluster.executors(["notebook"]), cluster.report("etl").level.totals.running_apps), ([5], 1));
}

#[test]
fn a_client_keeps_its_floor_when_its_first_executor_dies() {
    let mut cluster = etl(3);
    cluster.submit(app("notebook").launched(Launch::Client).executors(3).at_least(3));
    cluster.edit("notebook", |job| {
        job.app.wants = 2;
        job.delete(uid(0, 1));
    });
    assert_eq!(cluster.cores("etl"), [2, 1, 0]);
}

#[test]
fn the_held_executors_of_a_finished_driver_are_never_released_and_are_not_demand() {
    let mut cluster = etl(3);
    cluster.submit(app("killed").launched(Launch::Submit).executors(5));
    cluster.edit("killed", |job| job.crash());
    assert_eq!((cluster.executors(["killed"]), cluster.cores("etl")), ([2], [2, 0, 0]));

    cluster.fail_over(0, Successor::NewProcess);
    assert_eq!((cluster.executors(["killed"]), cluster.cores("etl")), ([2], [2, 0, 0]));
}

#[test]
fn the_executors_of_a_deleted_driver_count_the_same_before_and_after_a_restart() {
    for level in [quota("etl").cpu(3).enforcing(), quota("etl").cpu(3)] {
        for executors in [2, 5] {
            let mut cluster = Cluster::new().with(level.clone());
            cluster.submit(app("deleted").launched(Launch::Submit).executors(executors));
            let running = cluster.executors(["deleted"]);
            delete_driver(&mut cluster, "deleted");
            let before = cluster.report("etl").level.totals;
            assert!(before.waiting.is_zero());

            cluster.fail_over(0, Successor::NewProcess);
            assert_eq!((cluster.executors(["deleted"]), cluster.report("etl").level.totals), (running, before));
        }
    }
}

#[test]
fn an_application_whose_last_executors_are_terminating_is_not_running() {
    let mut cluster = Cluster::new().with(quota("etl"));
    cluster.submit(app("over").launched(Launch::Submit).grace(30));
    cluster.finish("over");
    delete_driver(&mut cluster, "over");
    cluster.fail_over(0, Successor::NewProcess);
    assert_eq!((cluster.cores("etl"), cluster.report("etl").level.totals.running_apps), ([1, 0, 0], 0));
}

#[test]
fn a_second_attempt_gets_a_floor_of_its_own_and_none_of_the_firsts_held_executors() {
    let mut cluster = etl(4);
    cluster.submit(app("retried").and(|app| app.wants = 5));
    cluster.edit("retried", |job| job.crash());
    let mut driver = app("retried").pod(Role::Driver, uid(0, 99), cluster.now, true);
    driver.shape.labels = [("spark-app-selector", "second")].into_iter().collect();
    cluster.edit("retried", |job| job.add(driver));
    assert_eq!(cluster.cores("etl")[..2], [3, 0]);

    cluster.edit("retried", |job| (1..=3).for_each(|serial| job.remove(uid(0, serial))));
    assert_eq!((cluster.executors(["retried"]), cluster.cores("etl")), ([0], [1, 1, 0]));
}

#[test]
fn a_bare_driver_waits_for_its_settings_which_are_asked_for_once() {
    let mut cluster = etl(10);
    cluster.faults.silent = true;
    cluster.submit(app("bare").launched(Launch::Submit).floor(5).and(|app| app.wants = 0));
    cluster.run(10);
    assert_eq!((cluster.reason("bare"), cluster.lookups, cluster.notices.len()), (Reason::Sizing, 1, 0));

    cluster.faults.silent = false;
    cluster.fail_over(0, Successor::NewProcess);
    assert_eq!((cluster.cores("etl"), cluster.lookups), ([1, 4, 0], 2));
}

#[test]
fn with_no_settings_to_read_one_executor_the_size_of_the_driver_is_assumed() {
    let mut cluster = etl(10);
    cluster.faults.no_settings = true;
    cluster.submit(app("bare").launched(Launch::Submit).driver_cpu(3).and(|app| app.wants = 0));
    assert_eq!(cluster.cores("etl"), [3, 3, 0]);
}

#[test]
fn settings_are_read_neither_under_observe_nor_for_a_spark_application_nor_again_after_a_release() {
    let mut cluster = etl(10).with(quota("watched"));
    cluster.submit(app("declared"));
    cluster.submit(app("observed").of("watched").launched(Launch::Submit));
    assert_eq!(cluster.lookups, 0);

    cluster.submit(app("bare").launched(Launch::Submit));
    cluster.fail_over(0, Successor::NewProcess);
    assert_eq!(cluster.lookups, 1);
}

#[test]
fn pods_that_bypass_the_gate_are_counted_and_reported() {
    let mut cluster = etl(2);
    cluster.submit(app("earlier").and(|app| app.ungated = true));
    let gated_since = cluster.now;
    cluster.run(5);
    cluster.submit(app("slipped").executors(2).and(|app| app.ungated = true));
    cluster.submit(app("queued"));
    let report = cluster.ledger.quota_report(&key("etl"), Some(gated_since)).unwrap();
    assert_eq!((report.bypassed, cluster.cores("etl")), ((3, Some("slipped-driver".into())), [5, 0, 2]));
}

#[test]
fn a_resize_is_charged() {
    let mut cluster = etl(4);
    cluster.submit(app("job"));
    cluster.edit("job", |job| job.edit(uid(0, 1), |executor| executor.shape.size.cpu *= 2));
    cluster.submit(app("next"));
    assert_eq!((cluster.started(), cluster.cores("etl")), (vec!["job"], [3, 0, 2]));
}

#[test]
fn a_pod_stuck_terminating_is_charged_until_its_grace_has_passed() {
    let mut cluster = etl(2);
    cluster.submit(app("stuck").launched(Launch::Submit));
    let now = cluster.now;
    cluster.edit("stuck", |job| {
        job.crash();
        job.edit(uid(0, 1), |executor| executor.phase = Phase::Terminating { charged_until: now / 1000 + 60 });
    });
    cluster.submit(app("next"));
    cluster.run(59);
    assert!(cluster.started().is_empty());
    cluster.run(1);
    assert_eq!(cluster.started(), ["next"]);
}

#[test]
fn a_suspended_application_is_neither_demand_nor_released() {
    let mut cluster = etl(2);
    cluster.submit(app("filler"));
    cluster.submit(app("suspended"));
    cluster.edit("suspended", |job| job.enter(Stage::Paused));
    cluster.finish("filler");
    assert_eq!((cluster.started().len(), cluster.cores("etl")), (0, [0, 0, 0]));
}

#[test]
fn lowering_a_limit_evicts_nothing_and_raising_it_releases() {
    let mut cluster = etl(6);
    cluster.submit(app("job").executors(9));
    cluster.put(quota("etl").cpu(2).enforcing());
    cluster.run(400);
    assert_eq!(cluster.executors(["job"]), [5]);

    cluster.put(quota("etl").cpu(8).enforcing());
    assert_eq!(cluster.executors(["job"]), [7]);
}

#[test]
fn returning_to_observe_or_deleting_the_quota_releases_everything() {
    let ways_out: [fn(&mut Cluster); 2] =
        [|cluster| cluster.put(quota("etl").cpu(3)), |cluster| cluster.delete_quota("etl")];
    for way_out in ways_out {
        let mut cluster = etl(3);
        cluster.submit(app("growing").executors(5));
        cluster.submit(app("never").floor(9));
        cluster.submit(app("notebook").launched(Launch::Client).executors(2));
        way_out(&mut cluster);
        assert_eq!(cluster.executors(["growing", "never", "notebook"]), [5, 1, 2]);
    }
}

#[test]
fn a_gated_pod_that_matches_no_quota_is_released_without_a_stamp() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(0).enforcing().selecting("nightly"));
    cluster.submit(app("free"));
    assert_eq!(cluster.executors(["free"]), [1]);
    assert!(cluster.job("free").pods().all(|pod| pod.shape.stamp.is_none()));
}

#[test]
fn executors_with_another_app_id_than_their_driver_get_its_floor() {
    for launch in [Launch::SparkApplication, Launch::Submit] {
        let mut cluster = etl(3);
        cluster.submit(app("stream").launched(launch).executors(3).at_least(2).and(|app| app.resumed = true));
        for _ in 0..10 {
            assert_eq!((cluster.executors(["stream"]), cluster.cores("etl")), ([2], [3, 0, 1]));
            assert_eq!(cluster.report("etl").top_apps.len(), 1);
            cluster.fail_over(0, Successor::NewProcess);
        }
    }
}

#[test]
fn a_run_takes_the_minimum_that_its_schedule_states() {
    let mut cluster = etl(3);
    let job = app("run").executors(5);
    let mut run = job.declared(Stage::Starting);
    run.schedule = Some(Box::new(sparkquota_footprint::Owner { name: "nightly".into(), uid: Default::default() }));
    let mut schedule = app("nightly").at_least(4).declared(Stage::Starting);
    schedule.app.launcher = Launcher::KubeflowSchedule;
    let driver = Change::Pod(Box::new(job.pod(Role::Driver, uid(0, 0), cluster.now, true)));
    for change in [Change::Declared(Box::new(run.clone())), driver, Change::Declared(Box::new(schedule))] {
        cluster.ledger.apply(change, cluster.now);
    }
    for wait in [cluster.ledger.explain("etl", &job.id()), cluster.ledger.foresee(&run).unwrap().wait] {
        let wait = wait.unwrap();
        assert_eq!((wait.reason, wait.lack.unwrap().need), (Reason::NeverFits, 5000));
    }
}

#[test]
fn a_minimum_that_is_no_count_is_reported_and_the_job_starts_without_it() {
    let mut cluster = etl(9);
    cluster.create(app("bare").launched(Launch::Submit).executors(2));
    cluster.edit("bare", |job| {
        let bad = sparkquota_footprint::min_executors("five").map_err(Box::new);
        job.edit(uid(0, 0), |driver| driver.shape.min_executors = Some(bad));
    });
    let (count, listed) = cluster.report("etl").unsizable;
    assert_eq!((count, listed[0].1.to_string()), (1, r#"sparkquota.io/min-executors: "five" is not a count"#.into()));
    assert_eq!(cluster.executors(["bare"]), [2]);
}

#[test]
fn a_driver_whose_settings_are_a_moment_late_is_not_passed_by_the_next() {
    for (late_by, first) in [(1300, "early"), (9000, "next")] {
        let mut cluster = etl(3);
        cluster.submit(app("early").launched(Launch::Submit).and(|app| app.settings_after = late_by));
        cluster.submit(app("next"));
        cluster.run(10);
        assert_eq!(cluster.started(), [first]);
    }
}

#[test]
fn only_a_leader_tells_of_a_driver_that_was_deleted_while_held_and_only_once() {
    let mut cluster = etl(2);
    cluster.standby = Some(cluster.listed());
    ["running", "waiting"].into_iter().for_each(|name| cluster.submit(app(name)));
    cluster.run(90);
    cluster.edit("waiting", |job| job.edit(uid(1, 0), |driver| driver.phase = Phase::Terminating { charged_until: 0 }));
    ["waiting", "running"].into_iter().for_each(|name| delete_driver(&mut cluster, name));
    cluster.fail_over(0, Successor::Standby);
    let told: Vec<_> = cluster.abandoned.iter().map(|driver| (&*driver.pod.name, driver.waited / 1000)).collect();
    assert_eq!(told, [("waiting-driver", 90)]);
}

#[test]
fn a_queue_stays_with_a_quota_that_is_created_again_and_not_with_a_new_one_that_observes() {
    let own = quota("etl/own").cpu(2).enforcing();
    let mut cluster = Cluster::new().with(own.clone()).with(quota("etl/spare"));
    ["running", "waiting"].into_iter().for_each(|name| cluster.submit(app(name)));
    cluster.run(5);
    let now = cluster.now;
    cluster.put_all([own, quota("etl/blanket")].map(|quota| quota.rules(|rules| rules.created = now)));
    assert_eq!((cluster.started(), cluster.cores("etl/own")), (vec!["running"], [2, 0, 2]));
}
