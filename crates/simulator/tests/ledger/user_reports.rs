//! Situations in which the users of other tools lost jobs or were misled.

use sparkquota_footprint::Resource;
use sparkquota_footprint::launcher::Stage;
use sparkquota_ledger::{Change, Lack, Policy, Reason};

use sparkquota_simulator::Cluster;
use sparkquota_simulator::describe::{Launch, app, cores, member, pool, quota};

#[test]
fn a_driver_that_a_sidecar_keeps_running_after_the_job_is_still_used() {
    for level in [quota("etl"), quota("etl").enforcing()] {
        let mut cluster = Cluster::new().with(level);
        cluster.submit(app("done").executors(2));
        cluster.scale("done", 0);
        assert_eq!(cluster.cores("etl")[..1], [1]);
        cluster.edit("done", |job| job.enter(Stage::Finished));
        assert_eq!(cluster.cores("etl"), [1, 0, 0]);
    }
}

#[test]
fn the_pods_of_a_deleted_spark_application_count_before_and_after_a_restart() {
    let mut cluster = Cluster::new().with(quota("etl"));
    cluster.submit(app("orphan").executors(3).and(|app| app.wants = 1));
    assert_eq!(cluster.cores("etl"), [2, 2, 0]);
    let gone = Change::DeclaredGone("etl".into(), app("orphan").id());
    cluster.apply(gone.clone());
    assert_eq!(cluster.cores("etl"), [2, 0, 0]);

    cluster.ledger = cluster.listed();
    cluster.apply(gone);
    assert_eq!(cluster.cores("etl"), [2, 0, 0]);
}

#[test]
fn of_two_applications_with_room_for_both_drivers_only_one_starts() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(3.5).enforcing().driver_percent(100));
    cluster.create(app("first").driver_cpu(1).executor_cpu(2));
    cluster.submit(app("second").driver_cpu(1).executor_cpu(2));
    assert_eq!((cluster.started(), cluster.executors(["first"])), (vec!["first"], [1]));

    cluster.finish("first");
    assert_eq!(cluster.started(), ["second"]);
}

#[test]
fn ten_runs_that_fire_at_once_all_finish_in_turn() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(4).enforcing().gang());
    (0..10).for_each(|run| cluster.create(app(&format!("run-{run}")).executors(2).lasting(10)));
    cluster.run(105);
    assert!(cluster.jobs().iter().all(|job| job.is_over()));
    assert!(cluster.jobs().is_sorted_by(|a, b| a.started_at.unwrap() + 10_000 <= b.started_at.unwrap()));
}

#[test]
fn a_hundred_jobs_larger_than_the_quota_run_on_what_fits_oldest_first() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(12).enforcing());
    (0..100).for_each(|job| cluster.create(app(&format!("job-{job}")).executors(50).lasting(10)));
    for _ in 0..101 {
        cluster.advance(10_000);
        let used: i128 = cluster.jobs().iter().map(|job| job.used().cpu).sum();
        assert!(used == cores(12) || cluster.jobs().iter().all(|job| job.is_over()));
    }
    assert!(cluster.jobs().iter().all(|job| job.is_over()));
    assert!(cluster.jobs().is_sorted_by_key(|job| job.started_at));
}

#[test]
fn a_gang_that_would_wait_is_foreseen_with_resource_need_free_and_limit() {
    let rejecting = quota("etl").cpu(4).enforcing().gang().rules(|rules| rules.reject_when_full = true);
    let mut cluster = Cluster::new().with(rejecting);
    cluster.submit(app("running"));
    let outlook = cluster.ledger.foresee(&app("new").executors(3).declared(Stage::Starting)).unwrap();
    let wait = outlook.wait.unwrap();
    assert!(outlook.rejects_when_full);
    assert_eq!(wait.lack, Some(Lack { resource: Resource::Cpu, need: cores(4), free: cores(2), limit: cores(4) }));
    assert_eq!(wait.to_string(), "needs 4 cpu (driver 1 + 3 executors × 1); quota etl/etl has 2 of 4 free.");
}

#[test]
fn a_job_that_can_never_fit_is_told_so_and_a_small_one_runs() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(4).enforcing());
    cluster.submit(app("large").floor(5));
    cluster.run(70);
    cluster.submit(app("small"));
    assert_eq!((cluster.started(), cluster.reason("large")), (vec!["small"], Reason::NeverFits));
}

#[test]
fn a_bare_submission_to_a_full_quota_waits_and_then_runs() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(4).enforcing());
    cluster.submit(app("filler").floor(4));
    cluster.submit(app("task").launched(Launch::Submit));
    cluster.run(1800);
    assert_eq!(cluster.reason("task"), Reason::QuotaFull);

    cluster.finish("filler");
    assert_eq!(cluster.executors(["task"]), [1]);
}

#[test]
fn dynamic_allocation_runs_on_as_many_executors_as_fit() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(31).enforcing());
    cluster.submit(app("elastic").dynamic(0, 1, 100));
    cluster.scale("elastic", 100);
    assert_eq!((cluster.executors(["elastic"]), cluster.cores("etl")), ([30], [31, 0, 70]));
}

#[test]
fn reclaiming_room_takes_executors_and_no_driver() {
    let mut cluster = Cluster::new().with(pool("p").cpu(12).policy(Policy::Guarantee));
    ["a", "b"].into_iter().for_each(|name| cluster.put(member(name, "p").guaranteed(6)));
    cluster.submit(app("old").of("a").executors(8));
    cluster.run(1);
    cluster.submit(app("new").of("a").executors(2));
    cluster.submit(app("owner").of("b").executors(5));
    cluster.run(120);
    assert_eq!((cluster.started().len(), cluster.executors(["old", "new", "owner"])), (3, [3, 1, 5]));
}

#[test]
fn an_application_whose_queue_label_is_removed_is_still_charged() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(4).enforcing().selecting("nightly"));
    cluster.submit(app("job").queue("nightly").executors(5));
    cluster.edit("job", |job| {
        job.app.labels.clear();
        job.enter(Stage::Running);
        let labels = job.pods().next().unwrap().shape.labels.clone();
        for uid in job.pods().map(|pod| pod.uid).collect::<Vec<_>>() {
            job.edit(uid, |pod| pod.shape.labels = labels.clone());
        }
    });
    assert_eq!((cluster.cores("etl"), cluster.ledger.unmatched().count()), ([4, 0, 2], 0));
}
