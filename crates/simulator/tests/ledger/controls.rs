//! `boost` and `cap`, and quotas from templates.

use sparkquota_footprint::Uid;
use sparkquota_ledger::{Cap, Control, Reason};
use sparkquota_simulator::describe::{Launch, app, member, pool, quota};
use sparkquota_simulator::{Cluster, Successor};

fn by_ana() -> Control {
    Control { by: "ana".into(), reason: "month end".into(), ..Control::default() }
}

#[test]
fn a_boosted_job_gets_all_its_executors_before_any_other_team_and_within_the_limit() {
    let mut cluster =
        Cluster::new().with(pool("p").cpu(8)).with(member("etl", "p").weight(0)).with(member("other", "p"));
    cluster.submit(app("running").of("other").floor(8));
    cluster.submit(app("older").of("other"));
    cluster.submit(app("important").priority(9));
    cluster.submit(app("urgent").executors(20));
    cluster.edit_quota("etl", |rules| drop(rules.boosts.insert("urgent".into(), by_ana())));
    cluster.fail_over(0, Successor::NewProcess);
    assert_eq!(cluster.wait("urgent").place, 1);
    cluster.finish("running");
    assert_eq!((cluster.started(), cluster.executors(["urgent"])), (vec!["urgent"], [7]));
    assert!(cluster.notices.iter().any(|notice| notice.message == "Put first by ana: month end."));

    cluster.edit_quota("etl", |rules| rules.boosts.clear());
    assert_eq!(cluster.wait("important").place, 1);
}

#[test]
fn a_boost_is_not_inherited_by_a_later_application_of_the_same_name() {
    let of_an_earlier_one = Control { uid: Some(Uid([7; 16])), ..by_ana() };
    let mut cluster = Cluster::new().with(quota("etl").enforcing().max_apps(0));
    cluster.edit_quota("etl", |rules| drop(rules.boosts.insert("nightly".into(), of_an_earlier_one)));
    cluster.submit(app("first"));
    cluster.submit(app("nightly"));
    assert_eq!(cluster.wait("nightly").place, 2);
}

#[test]
fn a_cap_shrinks_a_notebook_to_no_less_than_its_floor_and_keeps_it_there() {
    let mut cluster = Cluster::new().with(quota("etl").cpu(10).enforcing());
    cluster.submit(app("notebook").launched(Launch::Client).executors(8).at_least(2));
    for (executors, left) in [(5, 5), (0, 2)] {
        cluster.edit_quota("etl", |rules| {
            drop(rules.caps.insert("spark-notebook".into(), Cap { executors, control: by_ana() }))
        });
        cluster.fail_over(0, Successor::NewProcess);
        cluster.run(600);
        assert_eq!((cluster.executors(["notebook"]), cluster.evictions.len()), ([left], 8 - left));
    }
    assert_eq!(cluster.reason("notebook"), Reason::Capped);
    assert_eq!(cluster.evictions[0].2, "its application was capped at 5 executor(s) by ana: month end");

    cluster.edit_quota("etl", |rules| rules.caps.clear());
    assert_eq!(cluster.executors(["notebook"]), [8]);
}

#[test]
fn a_teams_own_quota_takes_over_the_running_jobs_of_a_templates_at_once() {
    let mut cluster =
        Cluster::new().with(quota("etl/a-template").cpu(4).enforcing().rules(|rules| rules.is_from_template = true));
    ["first", "second", "third", "fourth"].into_iter().for_each(|name| cluster.submit(app(name)));
    cluster.put(quota("etl/own").cpu(6).enforcing());
    assert_eq!(cluster.started(), ["first", "second", "third"]);
    assert_eq!([cluster.cores("etl/a-template"), cluster.cores("etl/own")], [[0, 0, 0], [6, 0, 2]]);
}
