//! `boost`, `cap`, `pause`, `queue` and windows: for whoever is on call, and closed to tenants.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use sparkquota_e2e::objects::{self, driver, path_of};
use sparkquota_e2e::{Api, Cluster, Job, Player, eventually};

const ANA: &str = "system:serviceaccount:default:ana";

fn column(who: &Api, command: &str, field: &str) -> Value {
    who.items(command).iter().map(|item| item[field].clone()).collect()
}

async fn expect_event(cluster: &Cluster, object: &Value, event: &str) {
    eventually(event, true, async || cluster.events(object).await.iter().any(|it| it.contains(event))).await;
}

#[tokio::test]
async fn a_boost_and_a_cap_name_who_and_why_outlast_a_failover_and_can_be_undone() {
    let cluster = Cluster::start().await;
    let first = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 7}, "maxDriverPercent": 100})).await;
    let (ana, tenant, mut player) =
        (cluster.on_call("ana").await, cluster.tenant("etl", "bob").await, Player::new(&cluster));
    player.submit(Job::new("etl", "notebook").executors(6, 1));
    cluster.expect(&quota, json!({"used": {"cpu": "7"}})).await;
    for (name, executors, waiting) in [("older", 1, 1), ("urgent", 4, 2)] {
        player.submit(Job::new("etl", name).executors(executors, 1));
        cluster.expect(&quota, json!({"apps": {"waiting": waiting}})).await;
    }
    assert_eq!(column(&tenant, "queue -n etl", "name"), json!(["older", "urgent"]));

    tenant.plugin("boost urgent -n etl --reason mine").refused("sparkquota-on-call");
    tenant.plugin("cap notebook -n etl --executors 1").refused("sparkquota-on-call");
    let forged = json!({"spec": {"boosts": {"spark-older": {"by": "carl", "at": "2027-01-01T00:00:00Z"}}}});
    for (patch, why) in [(json!({"spec": {"hard": {"cpu": 99}}}), "may change only"), (forged, "your own name")] {
        assert!(ana.try_patch(&path_of(&quota), patch).await.unwrap_err().message.contains(why));
    }

    ana.plugin("boost urgent -n etl --reason month-end").ok();
    assert_eq!(column(&ana, "queue -n etl", "name"), json!(["urgent", "older"]));
    expect_event(&cluster, &driver("etl", "urgent", 1), &format!("Boosted: Put first by {ANA}: month-end.")).await;
    first.stop().await;
    ana.plugin("cap notebook -n etl --executors 0 --reason forgotten").ok();
    let _second = cluster.operator().await;
    let apps = json!([{"name": "urgent", "executors": 4}, {"name": "notebook", "executors": 1}]);
    cluster.expect(&quota, json!({"topApps": apps, "heldExecutors": 5})).await;
    assert_eq!(column(&tenant, "top -n etl", "state"), json!(["Running,Boosted", "Running,Capped", "Waiting"]));
    let explained = tenant.plugin("explain notebook -n etl").ok();
    assert!(explained.contains(&format!("capped at 0 executor(s) by {ANA}: forgotten.")), "{explained}");

    ana.plugin("boost urgent -n etl --undo").ok();
    ana.plugin("cap notebook -n etl --undo").ok();
    ana.plugin("cap notebook -n etl --undo").refused("is not among the caps");
    cluster.patch(&path_of(&quota), json!({"spec": {"hard": {"cpu": 14}}})).await;
    cluster.expect(&quota, json!({"used": {"cpu": "14"}})).await;
    assert_eq!(column(&tenant, "top -n etl", "state"), json!(["Running", "Running", "Running"]));
}

#[tokio::test]
async fn a_pause_of_a_quota_or_a_pool_is_told_to_what_waits_and_ends_by_hand_or_by_itself() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    cluster.create(&objects::pool("all", json!({"hard": {"cpu": 20}}))).await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "pool": "all"})).await;
    let (ana, tenant) = (cluster.on_call("ana").await, cluster.tenant("etl", "bob").await);
    tenant.plugin("pause -n etl").refused("sparkquota-on-call");
    ana.plugin("pause -n etl --until 2020-01-01T00:00:00Z").refused("has passed");

    for (name, which, whose) in [("first", "-n etl", "quota etl/main"), ("second", "all --pool", "pool all")] {
        ana.plugin(&format!("pause {which} -m Upgrade")).ok();
        cluster.expect(&quota, json!({"Paused": "True Paused", "summary": {"state": "Paused"}})).await;
        let pod = tenant.create(&driver("etl", name, 1)).await;
        expect_event(&cluster, &pod, &format!("Waiting: {whose} is paused: Upgrade.")).await;
        assert_eq!(column(&tenant, "queue -n etl", "reason"), json!(["Paused"]));
        assert!(tenant.plugin("top -n etl --by quota").ok().contains("in a pool, paused"));
        tenant.plugin(&format!("resume {}", which.replace("-n", "main -n"))).refused("sparkquota-on-call");
        ana.plugin(&format!("resume {which}")).ok();
        cluster.expect_released(&pod).await;
        cluster.expect(&quota, json!({"Paused": null})).await;
    }

    let until = Timestamp::from_second(Timestamp::now().as_second() + 8).unwrap();
    ana.plugin(&format!("pause -n etl --until {until}")).ok();
    cluster.expect(&quota, json!({"Paused": "True Paused"})).await;
    cluster.expect_released(&tenant.create(&driver("etl", "third", 1)).await).await;
    assert!(Timestamp::now() >= until);
    cluster.expect(&quota, json!({"Paused": null})).await;
}

#[tokio::test]
async fn a_window_lets_a_large_job_in_and_its_closing_raises_no_alarm() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 2}})).await;
    let tenant = cluster.tenant("etl", "bob").await;
    let in_minutes = |minutes| {
        let time = (Timestamp::now() + SignedDuration::from_mins(minutes)).in_tz("Asia/Kathmandu").unwrap();
        time.strftime("%H:%M").to_string()
    };
    let window = |from, to| {
        let window =
            json!({"from": in_minutes(from), "to": in_minutes(to), "timeZone": "Asia/Kathmandu", "hard": {"cpu": 8}});
        json!({"spec": {"windows": [window]}})
    };
    assert!(tenant.try_patch(&path_of(&quota), window(-5, 60)).await.unwrap_err().is(403));
    cluster.patch(&path_of(&quota), window(60, 120)).await;
    let large = tenant.create(&driver("etl", "large", 4)).await;
    cluster.expect(&quota, json!({"waitingApps": [{"reason": "WindowClosed"}]})).await;

    // It closes at the next whole minute that is over five seconds away.
    let closes_in = if Timestamp::now().as_second() % 60 < 52 { 1 } else { 2 };
    cluster.patch(&path_of(&quota), window(-5, closes_in)).await;
    cluster.expect_released(&large).await;
    cluster.expect(&quota, json!({"openWindow": 0, "hard": {"cpu": "8"}})).await;
    cluster
        .expect(&quota, json!({"openWindow": null, "summary": {"cpu": "8/2"}, "Exceeded": "False WithinLimit"}))
        .await;
}

#[tokio::test]
async fn what_cannot_work_is_refused_at_apply_with_its_field() {
    let cluster = Cluster::start().await;
    let window = |fields: Value| json!({"windows": [objects::with(json!({"hard": {"cpu": 1}}), fields)]});
    for (spec, field) in [
        (window(json!({"timeZone": "Europe/Berlim"})), "windows[0].timeZone"),
        (window(json!({"timeZone": "+02:00"})), "windows[0].timeZone"),
        (window(json!({"from": "25:00"})), "windows[0].from"),
        (window(json!({"to": "8pm"})), "windows[0].to"),
        (window(json!({"days": ["Saturday"]})), "windows[0].days[0]"),
        (window(json!({"days": []})), "windows[0].days"),
        (window(json!({"hard": null})), "windows[0]"),
        (window(json!({"hard": {"memory": "8GB"}})), "windows[0].hard.memory"),
        (window(json!({"guaranteed": {"cpus": 1}})), "windows[0].guaranteed"),
        (json!({"maxRunSeconds": "12h"}), "maxRunSeconds"),
        (json!({"maxWaitSeconds": 0}), "maxWaitSeconds"),
        (json!({"startTimeoutSeconds": -1}), "startTimeoutSeconds"),
        (json!({"hard": {"cpus": 1}}), "hard"),
        (json!({"pause": {"until": "tomorrow"}}), "pause.until"),
    ] {
        cluster.apply(&objects::quota("default", "main", spec.clone()).to_string()).refused(&format!("spec.{field}"));
        cluster.apply(&objects::template("all", "data", spec).to_string()).refused(&format!("spec.quota.{field}"));
    }
    cluster
        .apply(&objects::pool("all", window(json!({"timeZone": "Mars"}))).to_string())
        .refused("spec.windows[0].timeZone");
    cluster
        .apply(&objects::template("all", "data", json!({"pause": {}})).to_string())
        .refused("cannot be in a template");
    cluster.apply(&objects::template(&"a".repeat(64), "data", json!({})).to_string()).refused("at most 63");
    cluster
        .apply(
            &objects::pool("all", window(json!({"from": "8:00", "to": "24:00", "timeZone": "Europe/Berlin"})))
                .to_string(),
        )
        .ok();
}
