//! Promise 10, as users meet it.

use futures::future::join_all;
use serde_json::{Value, json};
use sparkquota_e2e::objects::{application, driver, executor, mounting, path_of, settings, with};
use sparkquota_e2e::{Api, Cluster, eventually};

fn explain(who: &Api, name: &str) -> Value {
    serde_json::from_str(&who.plugin(&format!("explain {name} -n etl -o json")).ok()).unwrap()
}

#[tokio::test]
async fn far_back_in_line_a_bare_job_is_labelled_and_explained_and_the_remedy_starts_it() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 3}, "ordering": "FIFO"})).await;
    cluster.create(&settings("etl", "conf", "spark.executor.cores=2\nspark.executor.instances=1\n")).await;
    let mut last = Value::Null;
    for job in 0..13 {
        last = cluster.create(&mounting(driver("etl", &format!("job-{job}"), 1), "conf")).await;
    }
    let labels = async || cluster.get(&path_of(&last)).await["metadata"]["labels"].take();
    eventually("the label that spark-submit prints", "QuotaFull", async || {
        labels().await["sparkquota.io/waiting"].take()
    })
    .await;
    assert_eq!(labels().await["sparkquota.io/waiting-in"], "main");

    // This role may not read ConfigMaps.
    let ana = cluster.on_call("ana").await;
    let line = ana.items("queue -n etl");
    assert_eq!(
        Value::from_iter(line.iter().map(|it| it["name"].clone())),
        Value::from_iter((1..13).map(|job| format!("job-{job}")))
    );
    let told = explain(&ana, "job-12");
    assert_eq!([&told["reason"], &told["place"], &told["caveats"]], [&json!("QuotaFull"), &json!(12), &json!([])]);
    assert_eq!(told["remedies"][0], "raise spec.hard.cpu of quota etl/main to 39");
    cluster.patch(&path_of(&quota), json!({"spec": {"hard": {"cpu": 39}}})).await;
    cluster.expect_released(&last).await;
    assert_eq!(labels().await["sparkquota.io/waiting"], Value::Null);
}

#[tokio::test]
async fn a_job_is_found_by_any_name_and_one_that_two_have_changes_nothing() {
    let cluster = Cluster::start().await;
    let operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "maxRunningApps": 0})).await;
    let tenant = cluster.tenant("etl", "bob").await;
    let named =
        |id: &str| with(driver("etl", id, 1), json!({"metadata": {"labels": {"spark-app-name": "daily-billing"}}}));
    let first = tenant.create(&named("one")).await;
    let mut by_title = std::process::Command::new(sparkquota_e2e::tools::built("kubectl-sparkquota"));
    by_title.args(["explain", "Daily Billing"]);
    assert!(tenant.run(by_title, "-n etl", "").ok().starts_with("daily-billing waits to start"));
    assert_eq!(explain(&tenant, "etl:one-driver")["id"], "spark-one");

    cluster.plugin("release other:one-driver -n etl").refused("add -n other");

    let second = tenant.create(&named("two")).await;
    for command in ["explain", "release", "boost --reason=x"] {
        let ran = cluster.plugin(&format!("{command} daily-billing -n etl"));
        assert!(ran.code == 1 && ran.err.contains("spark-one") && ran.err.contains("spark-two"), "{ran:?}");
    }
    cluster.plugin("release spark-one -n etl").ok();
    assert_eq!([cluster.is_held(&first).await, cluster.is_held(&second).await], [false, true]);
    cluster.expect(&quota, json!({"topApps": [{"user": "system:serviceaccount:etl:bob"}]})).await;

    let annotations = cluster.get(&path_of(&first)).await["metadata"]["annotations"].take();
    assert!(annotations["sparkquota.io/released"].is_string(), "its run time counts from now");

    let unseen = cluster
        .create(&with(driver("etl", "three", 1), json!({"spec": {"schedulingGates": [{"name": "example.com/other"}]}})))
        .await;
    cluster.plugin("release three -n etl").ok();
    cluster.expect(&quota, json!({"stuckApps": [{"name": "three", "reason": "OtherGate"}]})).await;
    cluster.delete(&unseen).await;

    operator.stop().await;
    assert!(cluster.plugin("explain two-driver -n etl").ok().starts_with("No operator is running. Its status is old"));
    assert!(cluster.plugin("doctor").out.contains("their figures and conditions are old"));
    let long_ago = json!({"metering": {"asOf": "2026-01-01T00:00:00.000000Z"}});
    cluster.set_status(&quota, long_ago).await;
    assert!(
        tenant.plugin("explain two-driver -n etl").ok().contains("the quota was last written at 2026-01-01T00:00:00Z")
    );

    cluster.run(std::process::Command::new(sparkquota_e2e::tools::built("sparkquota")), "uninstall", "").ok();
    cluster.expect(&quota, json!({"Enforcing": "False Uninstalled", "summary": {"state": "NotEnforcing"}})).await;
}

#[tokio::test]
async fn held_executors_show_and_a_burst_into_a_rejecting_quota_lets_in_only_what_fits() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 2}, "whenFull": "Reject"})).await;
    let all: Vec<_> = (0..16).map(|job| application("etl", &format!("job-{job}"), 1, 1)).collect();
    let (accepted, refused): (Vec<_>, Vec<_>) =
        join_all(all.iter().map(|app| cluster.try_create(app))).await.into_iter().partition(Result::is_ok);
    assert_eq!(accepted.len(), 1);
    let (accepted, refusal) = (accepted[0].clone().unwrap(), refused[0].clone().unwrap_err());
    assert!(refusal.message.contains(&format!("That counts {},", accepted["metadata"]["name"].as_str().unwrap())));
    cluster.delete(&accepted).await;
    cluster.expect(&quota, json!({"apps": {"waiting": 0}})).await;

    cluster.expect_released(&cluster.create(&driver("etl", "wide", 1)).await).await;
    for id in 1..=5 {
        cluster.create(&executor("etl", "wide", id, 1)).await;
    }
    cluster.expect(&quota, json!({"heldExecutors": 4})).await;
    let table = cluster.kubectl("get sparkquota -n etl").ok();
    let [header, row] = [0, 1].map(|line| table.lines().nth(line).unwrap().split_whitespace().collect::<Vec<_>>());
    // From the end, since USE is two words.
    assert_eq!(row[row.len() - 1 - header.iter().rev().position(|name| *name == "HELD-EXECUTORS").unwrap()], "4");
    assert_eq!(cluster.items("top -n etl")[0]["heldExecutors"], 4);
}
