//! Drivers that get nowhere, and time limits.

use sparkquota_footprint::Stall;
use sparkquota_ledger::Reason;
use sparkquota_simulator::describe::{App, Launch, app, quota};
use sparkquota_simulator::{Cluster, Successor, uid};

fn asleep(name: &str) -> App {
    app(name).and(|app| app.is_asleep = true)
}

fn wake(cluster: &mut Cluster, name: &str) {
    cluster.edit(name, |job| job.app.is_asleep = false);
}

fn causes(cluster: &Cluster) -> Vec<(String, &'static str, bool)> {
    cluster.report("etl").stuck.1.into_iter().map(|(name, stuck)| (name, stuck.reason(), stuck.is_lent)).collect()
}

#[test]
fn two_drivers_that_never_run_hold_the_quota_only_until_the_start_timeout() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(4).enforcing());
    cluster.submit(asleep("no-image"));
    cluster.submit(asleep("silent"));
    cluster.submit(app("next"));
    cluster.edit("no-image", |job| job.edit(uid(0, 0), |driver| driver.shape.fate.stall = Some(Stall::ImagePull)));
    cluster.run(298);
    assert_eq!(
        (causes(&cluster), cluster.reason("next")),
        (vec![("no-image".into(), "ImagePull", false)], Reason::QuotaFull)
    );

    cluster.run(2);
    assert_eq!(causes(&cluster), [("no-image".into(), "ImagePull", true), ("silent".into(), "NeverAsked", true)]);
    assert_eq!(cluster.executors(["next"]), [1]);
    let told = cluster.notices.iter().find(|notice| *notice.subject.name == *"silent").unwrap();
    assert!(told.warning && told.message.starts_with("It was released, but its driver has asked for no executor."));
}

#[test]
fn one_that_wakes_is_first_in_line_for_its_whole_floor_and_then_has_it_for_good() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(5).enforcing().driver_percent(100).fifo());
    cluster.submit(asleep("late").executors(3).at_least(3));
    cluster.run(301);
    cluster.submit(app("borrower").floor(4));
    cluster.submit(app("urgent").priority(9));
    cluster.fail_over(0, Successor::NewProcess);
    wake(&mut cluster, "late");
    assert_eq!((cluster.executors(["late"]), cluster.wait("late").place), ([0], 1));

    cluster.finish("borrower");
    assert_eq!((cluster.executors(["late"]), cluster.started()), ([3], vec!["late"]));
    cluster.edit("late", |job| job.app.is_asleep = true);
    cluster.run(60);
    assert_eq!(cluster.cores("etl")[..2], [1, 3]);
}

#[test]
fn a_notebook_at_rest_lends_its_room_and_is_not_called_stuck() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(4).enforcing());
    cluster.submit(app("notebook").dynamic(0, 1, 3));
    cluster.run(1000);
    cluster.scale("notebook", 0);
    cluster.run(299);
    assert_eq!(cluster.cores("etl")[1], 1);
    cluster.run(2);
    assert_eq!((cluster.cores("etl")[1], causes(&cluster)), (0, Vec::new()));
}

#[test]
fn time_limits_count_from_the_drivers_own_times_through_a_failover() {
    let limited =
        quota("etl").cpu(4).enforcing().rules(|rules| (rules.max_wait, rules.max_run) = (Some(100_000), Some(200_000)));
    let mut cluster = Cluster::new().with(limited);
    cluster.submit(app("runs"));
    cluster.submit(app("notebook").launched(Launch::Client));
    cluster.submit(app("waits").floor(3));
    cluster.run(90);
    cluster.fail_over(5000, Successor::NewProcess);
    let ended = |cluster: &Cluster| ["runs", "notebook", "waits"].map(|name| cluster.job(name).is_over());
    assert_eq!(ended(&cluster), [false; 3]);
    cluster.run(6);
    assert_eq!(ended(&cluster), [false, false, true]);
    cluster.run(100);
    assert_eq!(ended(&cluster), [true, false, true]);
    let why = cluster.job("waits").ended_because.clone().unwrap();
    assert_eq!(why, "Application waits waited for over 100 s, the maxWaitSeconds of quota etl/etl.");
    assert!(cluster.abandoned.is_empty());
}

#[test]
fn a_driver_that_a_deployment_would_create_again_is_not_ended() {
    let mut cluster = Cluster::new().with(quota("etl").enforcing().rules(|rules| rules.max_run = Some(10_000)));
    cluster.submit(app("service").launched(Launch::Submit));
    cluster.edit("service", |job| job.edit(uid(0, 0), |driver| driver.shape.is_kept_alive = true));
    cluster.run(100);
    assert_eq!(cluster.started(), ["service"]);
}

#[test]
fn a_held_driver_that_no_time_limit_ends_is_told_of_when_someone_else_deletes_it() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(2).enforcing().rules(|rules| rules.max_wait = Some(60_000)));
    cluster.submit(app("running"));
    cluster.submit(app("service").launched(Launch::Submit));
    cluster.edit("service", |job| job.edit(uid(1, 0), |driver| driver.shape.is_kept_alive = true));
    cluster.run(300);
    crate::holding::delete_driver(&mut cluster, "service");
    assert_eq!(cluster.abandoned.iter().map(|driver| driver.waited / 1000).collect::<Vec<_>>(), [300]);
}

#[test]
fn where_preemption_is_on_a_lent_floor_is_taken_back_from_executors_above_their_floors() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(6).enforcing().policy(sparkquota_ledger::Policy::Guarantee));
    cluster.submit(asleep("late").executors(3).at_least(3));
    cluster.submit(app("borrower").executors(9));
    cluster.run(301);
    assert_eq!(cluster.executors(["borrower"]), [4]);
    wake(&mut cluster, "late");
    cluster.run(2);
    assert_eq!(cluster.executors(["late", "borrower"]), [3, 1]);
}
