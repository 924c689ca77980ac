//! What a quota reports, and which quota an application is charged to.

use sparkquota_footprint::launcher::{Launcher, Stage};
use sparkquota_footprint::quantity::MAX;
use sparkquota_footprint::{BadValue, ExecutorCount, Role};
use sparkquota_ledger::{Change, Policy, Reason};

use sparkquota_simulator::describe::{Level, app, cores, cpu, key, member, pool, quota};
use sparkquota_simulator::uid;
use sparkquota_simulator::{Cluster, EPOCH};

#[test]
fn a_spark_application_counts_from_its_creation_and_never_twice() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(10));
    cluster.apply(Change::Declared(Box::new(app("job").executors(3).declared(Stage::Starting))));
    assert_eq!(cluster.cores("etl"), [0, 4, 0]);

    cluster.submit(app("job").executors(3).and(|app| app.wants = 1));
    assert_eq!((cluster.cores("etl"), cluster.report("etl").level.available), ([2, 2, 0], cpu(6)));
    cluster.finish("job");
    assert_eq!(cluster.cores("etl"), [0, 0, 0]);
}

#[test]
fn a_schedule_is_recurring_and_charged_only_through_its_runs() {
    let mut cluster = Cluster::new().with(quota("etl"));
    let mut schedule = app("nightly").executors(3).by("ann").declared(Stage::Starting);
    schedule.app.launcher = Launcher::KubeflowSchedule;
    let mut run = app("nightly-1").by("system:serviceaccount:spark:operator").declared(Stage::Starting);
    run.schedule = Some(Box::new(sparkquota_footprint::Owner { name: "nightly".into(), uid: Default::default() }));
    [run, schedule].into_iter().for_each(|declared| cluster.apply(Change::Declared(Box::new(declared))));

    let report = cluster.report("etl");
    assert_eq!((report.level.totals.recurring.cpu, cluster.cores("etl")), (cores(4), [0, 2, 0]));
    assert_eq!(report.top_apps[0].user.as_deref(), Some("ann"));
}

#[test]
fn an_application_goes_to_the_first_matching_selector_else_to_the_first_quota_without_one() {
    let mut cluster = Cluster::new().with(quota("etl/a")).with(quota("etl/b"));
    ["etl/c", "etl/d"].into_iter().for_each(|name| cluster.put(quota(name).selecting("nightly")));
    cluster.submit(app("nightly").queue("nightly").executors(2));
    cluster.submit(app("plain"));
    let names = ["etl/a", "etl/b", "etl/c", "etl/d"];
    assert_eq!(names.map(|name| cluster.cores(name)[0]), [2, 0, 3, 0]);
    assert_eq!(
        names.map(|name| cluster.report(name).shadowed_by),
        [None, Some(key("etl/a")), None, Some(key("etl/c"))]
    );
}

#[test]
fn other_pods_take_room_where_asked_and_are_no_application() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(2).enforcing().rules(|rules| rules.count_other_pods = true));
    cluster.apply(Change::Pod(Box::new(app("web").pod(Role::NotSpark, uid(9, 0), EPOCH, false))));
    cluster.submit(app("job"));
    assert_eq!((cluster.cores("etl"), cluster.report("etl").level.totals.running_apps), ([1, 0, 2], 0));

    cluster.put(quota("etl").cpu(2).enforcing());
    assert_eq!(cluster.started(), ["job"]);
}

#[test]
fn an_unsizable_application_is_named_and_its_pods_still_count() {
    let mut cluster = Cluster::new().with(quota("etl"));
    cluster.submit(app("bad").executors(2));
    let (mut declared, problem) =
        (app("bad").declared(Stage::Running), BadValue::new("memory", "1.5g", "is not whole"));
    declared.footprint = Err(problem.clone());
    cluster.apply(Change::Declared(Box::new(declared)));
    assert_eq!(
        (cluster.report("etl").unsizable, cluster.cores("etl")),
        ((1, vec![("bad".into(), problem)]), [3, 0, 0])
    );
}

#[test]
fn the_ten_largest_and_the_first_ten_in_line_are_listed() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(200).enforcing().max_apps(12));
    (1..=24).for_each(|size| cluster.submit(app(&format!("job-{size}")).executors(size)));
    let report = cluster.report("etl");
    assert_eq!(report.top_apps.iter().map(|app| app.executors).collect::<Vec<_>>(), (3..=12).rev().collect::<Vec<_>>());
    let waiting: Vec<_> = report.waiting_apps.iter().map(|wait| (wait.place, wait.app.clone())).collect();
    assert_eq!(waiting, (1..=10).map(|place| (place, format!("job-{}", place + 12))).collect::<Vec<_>>());
    assert_eq!((report.level.totals.waiting_apps, cluster.ledger.apps().count()), (12, 24));
}

#[test]
fn only_the_quotas_that_changed_are_handed_out() {
    let mut cluster = Cluster::new().with(quota("etl")).with(quota("idle"));
    cluster.ledger.take_changed();
    cluster.submit(app("job"));
    assert_eq!(cluster.ledger.take_changed(), [key("etl")]);

    cluster.edit("job", |job| job.edit(uid(0, 1), |pod| pod.version += 1));
    cluster.run(100);
    assert_eq!(cluster.ledger.take_changed(), []);
}

#[test]
fn the_largest_amounts_and_counts_neither_wrap_nor_panic() {
    let vast = |level: Level| {
        level.weight(1_000_000).sharing(|sharing| {
            sharing.hard = cpu(1).map(|_, _| MAX);
            sharing.guaranteed = sharing.hard.clone();
        })
    };
    let mut cluster = Cluster::new().with(vast(pool("p").policy(Policy::FairShare))).with(quota("watched"));
    for name in ["a", "b", "c"] {
        cluster.put(vast(member(name, "p").gang()));
    }
    for namespace in ["a", "b", "c", "watched"] {
        cluster.submit(app(&format!("small-{namespace}")).of(namespace));
        cluster.submit(app(&format!("vast-{namespace}")).of(namespace).and(|app| {
            (app.footprint.executor.cpu, app.footprint.count) = (MAX, ExecutorCount::fixed(ExecutorCount::UNBOUNDED));
            (app.ungated, app.wants) = (namespace != "a", 3);
        }));
    }
    cluster.advance(400 * 24 * 3_600_000);
    assert_eq!((cluster.reason("vast-a"), cluster.pool("p").available), (Reason::NeverFits, cpu(0)));
    assert_eq!(cluster.report("watched").level.totals.used.cpu, 3 * MAX + cores(3));
}
