//! Promise 10: what is said is so, and stays so.

use sparkquota_footprint::launcher::Stage;
use sparkquota_footprint::{Owner, Role, Uid};
use sparkquota_ledger::{Change, Policy, Reason, SubjectKind, Window};
use sparkquota_simulator::describe::{Launch, app, cpu, member, pool, quota};
use sparkquota_simulator::{Cluster, EPOCH};

fn places_told(cluster: &Cluster, name: &str) -> Vec<String> {
    let notices = cluster.notices.iter().filter(|notice| *notice.subject.name == *name);
    notices
        .map(|notice| notice.message.split(" in line").next().unwrap().rsplit(' ').next().unwrap().to_owned())
        .collect()
}

#[test]
fn a_quota_in_a_pool_that_is_all_guaranteed_to_others_is_told_so() {
    let mut cluster = Cluster::new().with(pool("p").cpu(10).policy(Policy::Guarantee)).with(member("etl", "p"));
    cluster.put(member("other", "p").guaranteed(10));
    cluster.submit(app("job"));
    let ending = "; all of that in the pool of quota etl/etl is guaranteed to others, so it can never start.";
    assert!(cluster.wait("job").message.ends_with(ending), "{}", cluster.wait("job"));
}

#[test]
fn an_executor_that_can_never_fit_beside_its_connect_server_is_a_warning_on_the_spark_connect_too() {
    let at_night = Window { hard: cpu(2), ..crate::windows::hours(20, 23) };
    for level in [
        quota("etl").cpu(4),
        quota("etl").cpu(40).rules(|rules| rules.per_app = cpu(4)),
        quota("etl").cpu(4).window(at_night),
    ] {
        let mut cluster = Cluster::new().with(level.enforcing());
        cluster.submit(app("connect").launched(Launch::Client).executor_cpu(3).and(|app| app.is_asleep = true));
        cluster.edit("connect", |job| {
            let uid = job.next_uid();
            let mut server = job.app.pod(Role::Service, uid, EPOCH, false);
            server.shape.size.cpu = 2000;
            server.shape.owner = None;
            server.shape.spark_connect = Some(Box::new(Owner { name: "shared".into(), uid: Uid([1; 16]) }));
            job.add(server);
            job.app.is_asleep = false;
        });
        cluster.run(5);
        let told =
            cluster.notices.iter().find(|notice| matches!(notice.subject.kind, SubjectKind::SparkConnect)).unwrap();
        assert!(
            told.warning && told.message.ends_with("its server leaves 2 of that, so it can never start."),
            "{told:?}"
        );
    }
}

#[test]
fn held_executors_are_counted() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(3).enforcing());
    cluster.submit(app("job").executors(6));
    assert_eq!(cluster.report("etl").level.totals.held_executors, 4);
}

#[test]
fn a_wait_is_told_again_when_its_place_has_halved_and_before_its_event_expires() {
    let mut cluster = Cluster::new().with(quota("etl").enforcing().max_apps(1));
    (0..=12).for_each(|place| cluster.submit(app(&format!("j{place}"))));
    cluster.run(5);
    (0..8).for_each(|ahead| cluster.finish(&format!("j{ahead}")));
    cluster.run(15);
    assert_eq!(places_told(&cluster, "j12"), ["12th", "4th"]);
    cluster.run(2 * 3600);
    assert_eq!(places_told(&cluster, "j12"), ["12th", "4th", "4th", "4th"]);
}

#[test]
fn a_pod_that_no_quota_held_has_not_bypassed_the_one_that_enforces_later() {
    let mut cluster = Cluster::new().with(quota("etl/first").enforcing().selecting("a")).with(quota("etl/second"));
    cluster.submit(app("job").by("ann").launched(Launch::Submit));
    cluster.put(quota("etl/second").enforcing());
    let report = cluster.ledger.quota_report(&sparkquota_simulator::describe::key("etl/second"), Some(0)).unwrap();
    assert_eq!((report.bypassed, report.top_apps[0].user.as_deref()), ((0, None), Some("ann")));
}

#[test]
fn a_rejecting_quota_names_the_application_without_pods_and_stops_counting_it_after_the_start_timeout() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(4).enforcing().rules(|rules| rules.reject_when_full = true));
    cluster.apply(Change::Declared(Box::new(app("no-pods").floor(4).declared(Stage::Starting))));
    let next = app("next").declared(Stage::Starting);
    let wait = cluster.ledger.foresee(&next).unwrap().wait.unwrap();
    assert!(wait.message.ends_with("That counts no-pods, let in and yet to get a driver."), "{wait}");
    cluster.run(300);
    assert_eq!(cluster.ledger.foresee(&next).unwrap().wait, None);

    let accepted = [app("just-now").floor(3).declared(Stage::Starting)];
    assert_eq!(cluster.ledger.foresee_after(&next, &accepted).unwrap().wait.unwrap().reason, Reason::QuotaFull);
}
