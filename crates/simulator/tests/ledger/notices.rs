//! What a waiting application is told, and what one is told before it is submitted.

use sparkquota_footprint::launcher::Stage;
use sparkquota_ledger::{Change, Policy, Reason};

use sparkquota_simulator::Cluster;
use sparkquota_simulator::describe::{App, Launch, Level, app, cpu, member, pool, quota};

fn told<'a>(cluster: &'a Cluster, subject: &str) -> Vec<(&'a str, bool, &'a str)> {
    let notices = cluster.notices.iter().filter(|notice| *notice.subject.name == *subject);
    notices.map(|notice| (notice.reason, notice.warning, notice.message.as_str())).collect()
}

#[test]
fn an_application_that_never_waited_costs_no_notice() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(20).enforcing());
    for (name, launch) in [("a", Launch::SparkApplication), ("b", Launch::Submit), ("c", Launch::Client)] {
        cluster.submit(app(name).launched(launch).executors(3).lasting(10));
    }
    cluster.run(20);
    assert!(cluster.notices.is_empty() && cluster.jobs().iter().all(|job| job.is_over()));
}

#[test]
fn a_wait_is_told_once_to_the_driver_and_its_spark_application_and_so_is_its_end() {
    let mut cluster = Cluster::new().with(quota("etl/nightly").cpu(40).enforcing());
    cluster.submit(app("filler").floor(37));
    cluster.submit(app("ahead").floor(4));
    cluster.submit(app("job").executor_cpu(4).executors(2).at_least(2));
    cluster.run(30);
    cluster.finish("filler");
    let waiting = "Waiting: needs 9 cpu (driver 1 + 2 executors × 4); quota etl/nightly has 3 of 40 free. 2nd in line. \
                   Its start cannot be foreseen.";
    let expected = [("Waiting", false, waiting), ("Released", false, "Started after waiting 30 s.")];
    assert_eq!([told(&cluster, "job-driver"), told(&cluster, "job")], [expected, expected]);
}

#[test]
fn waiting_executors_are_told_of_once() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(3).enforcing());
    cluster.submit(app("job").executors(9));
    cluster.run(30);
    cluster.put(quota("etl").cpu(4).enforcing());
    cluster.run(30);
    let message = "Waiting: needs 1 cpu for its next executor; quota etl/etl has 0 of 3 free. 1st in line.";
    assert_eq!(told(&cluster, "job"), [("ExecutorsWaiting", false, message)]);
}

#[test]
fn a_wait_that_will_not_end_is_a_warning() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(4).enforcing());
    cluster.submit(app("job").floor(5));
    cluster.run(30);
    let message = "Waiting: needs 5 cpu (driver 1 + 1 executor × 4); quota etl/etl allows 4 in all, \
                   so it can never start.";
    assert_eq!(told(&cluster, "job"), [("NeverFits", true, message)]);
}

#[test]
fn each_reason_names_the_thing_and_the_numbers() {
    let etl = || member("etl", "p").cpu(10);
    let job = || app("job").by("ann");
    let cases: [(Level, App, &str); 8] = [
        (
            etl().memory(3).driver_percent(100),
            job(),
            "needs 2Gi memory (driver 1Gi + 1 executor × 1Gi); quota etl/etl has 1Gi of 3Gi free.",
        ),
        (member("etl", "p"), job().floor(19), "needs 19 cpu (driver 1 + 1 executor × 18); pool p has 18 of 20 free."),
        (etl().max_apps(1), job(), "quota etl/etl runs at most 1 application at once (maxRunningApps)."),
        (
            etl().driver_percent(15),
            job(),
            "needs 1 cpu for its driver; drivers in quota etl/etl have 0.5 of 1.5 free (maxDriverPercent).",
        ),
        (
            etl().rules(|rules| rules.per_app = cpu(2)),
            job().executors(2),
            "needs 1 cpu for its next executor; quota etl/etl allows each application 2 (perApp), of which it has 0 left.",
        ),
        (
            etl().rules(|rules| rules.per_user.hard = cpu(3)),
            job(),
            "needs 2 cpu (driver 1 + 1 executor × 1); user \"ann\" has 1 of 3 free in quota etl/etl (perUser).",
        ),
        (
            etl().rules(|rules| rules.per_user.max_running_apps = Some(1)),
            job(),
            "user \"ann\" may run at most 1 application at once in quota etl/etl (perUser).",
        ),
        (
            etl(),
            job().really_cpu(9),
            "needs 9 cpu for its next executor; beside the running drivers quota etl/etl has only 8 of 10.",
        ),
    ];
    for (level, job, message) in cases {
        let mut cluster = Cluster::new().with(pool("p").cpu(20)).with(level);
        cluster.submit(app("running").by("ann"));
        cluster.submit(job);
        assert_eq!(cluster.wait("job").message, message);
    }
}

#[test]
fn a_floor_stopped_by_guarantees_says_what_is_left() {
    let mut cluster = Cluster::new().with(pool("p").cpu(10).policy(Policy::Guarantee)).with(member("etl", "p"));
    cluster.put(member("other", "p").guaranteed(5));
    cluster.submit(app("running").floor(3));
    cluster.submit(app("job").floor(3));
    let message = "needs 3 cpu (driver 1 + 1 executor × 2); others' guarantees and floors leave quota etl/etl 2 of 5.";
    assert_eq!(cluster.wait("job").message, message);
}

#[test]
fn places_in_line_are_spelled_as_ordinals() {
    let mut cluster = Cluster::new().with(quota("etl").enforcing().max_apps(0));
    (1..=23).for_each(|place| cluster.submit(app(&place.to_string())));
    for ordinal in ["1st", "2nd", "3rd", "4th", "11th", "12th", "13th", "21st", "22nd", "23rd"] {
        let wait = cluster.wait(&ordinal[..ordinal.len() - 2]).to_string();
        assert!(wait.ends_with(&format!(" {ordinal} in line.")), "{wait}");
    }
}

fn foreseen(cluster: &mut Cluster, app: App) -> Option<Reason> {
    cluster.ledger.foresee(&app.declared(Stage::Starting)).unwrap().wait.map(|wait| wait.reason)
}

#[test]
fn an_outlook_tells_starting_from_waiting_from_never_fitting() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(5).enforcing()).with(quota("watched").cpu(5));
    cluster.submit(app("running"));
    let outlooks = [3, 4, 6].map(|floor| foreseen(&mut cluster, app("new").floor(floor)));
    assert_eq!(outlooks, [None, Some(Reason::QuotaFull), Some(Reason::NeverFits)]);
    assert_eq!(foreseen(&mut cluster, app("new").of("watched").executors(5)), Some(Reason::QuotaFull));
    assert!(cluster.ledger.foresee(&app("new").of("elsewhere").declared(Stage::Starting)).is_none());
}

#[test]
fn a_rejecting_quota_counts_applications_that_were_let_in_and_have_no_driver_yet() {
    let rejecting = |level: Level| level.rules(|rules| rules.reject_when_full = true);
    let alone = Cluster::new().with(rejecting(quota("etl").cpu(5).enforcing()));
    let pooled = Cluster::new().with(pool("p").cpu(5)).with(rejecting(member("etl", "p")));
    for mut cluster in [alone, pooled] {
        cluster.apply(Change::Declared(Box::new(app("let-in").floor(3).declared(Stage::Starting))));
        assert_eq!([2, 3].map(|floor| foreseen(&mut cluster, app("new").floor(floor)).is_some()), [false, true]);
        assert_eq!(foreseen(&mut cluster, app("let-in").floor(3)), None);
    }
}

#[test]
fn a_rejecting_quota_counts_those_let_in_against_their_user_too() {
    let level = quota("etl").enforcing().rules(|rules| {
        (rules.reject_when_full, rules.per_user.hard, rules.per_user.max_running_apps) = (true, cpu(5), Some(2));
    });
    let mut cluster = Cluster::new().with(level);
    cluster.apply(Change::Declared(Box::new(app("let-in").by("ann").declared(Stage::Starting))));
    let outlooks = [("ann", 3), ("ann", 4), ("bob", 4)]
        .map(|(user, floor)| foreseen(&mut cluster, app("new").by(user).floor(floor)));
    assert_eq!(outlooks, [None, Some(Reason::PerUser), None]);

    cluster.apply(Change::Declared(Box::new(app("too").by("ann").executor_cpu(0).declared(Stage::Starting))));
    assert_eq!(foreseen(&mut cluster, app("new").by("ann")), Some(Reason::PerUser));
}
