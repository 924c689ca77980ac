//! Resource-hours, and what happens when they are spent.

use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};
use sparkquota_e2e::objects::{application, driver, executor, path_of};
use sparkquota_e2e::{Cluster, eventually, pause};

fn number(text: &Value) -> f64 {
    text.as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_known_workload_is_metered_once_across_a_killed_leader() {
    let cluster = Cluster::start().await;
    let first = cluster.operator_with("").await;
    first.expect_to_lead().await;
    let second = cluster.operator_with("").await;
    let quota = cluster.quota("etl", json!({})).await;
    cluster.expect(&quota, json!({"used": {"cpu": "0"}})).await;

    // 3,600 cores use one core-hour each second.
    let before = std::time::Instant::now();
    let pod = cluster.create(&driver("etl", "job", 3600)).await;
    cluster.expect(&quota, json!({"used": {"cpu": "3600"}})).await;
    let seen = std::time::Instant::now();
    pause(2.0).await;
    drop(first);
    second.expect_to_lead().await;
    pause(2.0).await;
    let at_least = seen.elapsed().as_secs_f64();
    cluster.delete(&pod).await;
    cluster.expect(&quota, json!({"used": {"cpu": "0"}})).await;

    let status = cluster.status(&quota).await;
    let hours = number(&status["metering"]["total"]["cpu"]);
    assert!((at_least - 0.01..=before.elapsed().as_secs_f64()).contains(&hours), "{hours} core-hours in {at_least} s");
    let counter =
        second.metric(r#"sparkquota_consumed_hours_total{namespace="etl",quota="main",resource="cpu"}"#).unwrap();
    assert!((counter - hours).abs() < 0.001, "{counter}");
}

#[tokio::test]
async fn a_period_that_ends_while_no_operator_runs_is_closed_and_the_queue_opens() {
    let cluster = Cluster::start().await;
    let operator = cluster.operator().await;
    let budget = json!({"period": "Daily", "timeZone": "Pacific/Auckland", "hours": {"cpu": 1}});
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "budget": budget})).await;
    let running = cluster.create(&driver("etl", "running", 3600)).await;
    cluster.expect(&quota, json!({"BudgetSpent": "True Spent", "summary": {"state": "BudgetSpent"}})).await;
    eventually("the event", true, async || {
        cluster.events(&quota).await.concat().starts_with("BudgetSpent: The budget of 1 cpu-hours is spent until")
    })
    .await;

    let late = cluster.create(&driver("etl", "late", 1)).await;
    cluster.expect_released(&cluster.create(&executor("etl", "running", 1, 1)).await).await;
    cluster.expect(&quota, json!({"waitingApps": [{"name": "late", "reason": "BudgetSpent"}]})).await;
    cluster.set_status(&running, json!({"phase": "Succeeded"})).await;
    cluster.delete(&executor("etl", "running", 1, 1)).await;
    cluster.expect(&quota, json!({"used": {"cpu": "0"}})).await;
    operator.stop().await;

    // The same status, as a leader that kept no history would have left it yesterday.
    cluster.kubectl("delete sparkquotahistories,sparkquotaarchives -n etl --all").ok();
    let status = cluster.status(&quota).await;
    let today = status["metering"]["periodStart"]
        .as_str()
        .unwrap()
        .parse::<Timestamp>()
        .unwrap()
        .in_tz("Pacific/Auckland")
        .unwrap();
    let yesterday = (&today - 1.day()).timestamp();
    let stored = json!({"metering": {"since": null, "periodStart": yesterday, "periodEnd": today.timestamp(), "asOf": format!("{:.6}", yesterday + 1.hour())}});
    cluster.patch(&format!("{}/status", path_of(&quota)), json!({"status": stored})).await;
    let _operator = cluster.operator().await;
    cluster.expect_released(&late).await;
    let closed = json!({"previous": {"cpu": status["consumed"]["cpu"]}, "previousStart": yesterday, "periodStart": today.timestamp()});
    cluster.expect(&quota, json!({"BudgetSpent": "False WithinBudget", "metering": closed})).await;

    let report = cluster.plugin("report -n etl -o csv").ok();
    let previous = format!(
        "etl,main,previous,{0}T00:00:00{1},{2}T00:00:00{3},cpu,{4:.6},core-hours,",
        (&today - 1.day()).date(),
        (&today - 1.day()).strftime("%:z"),
        today.date(),
        today.strftime("%:z"),
        number(&status["consumed"]["cpu"])
    );
    assert!(
        report.starts_with("namespace,quota,period,from,to,resource,hours,unit,budget\n") && report.contains(&previous),
        "{report}"
    );
}

#[tokio::test]
async fn a_standby_knows_that_a_budget_is_spent_and_that_it_was_raised() {
    let cluster = Cluster::start().await;
    let leader = cluster.operator_with("").await;
    leader.expect_to_lead().await;
    let _standby_with_the_webhook = cluster.operator().await;
    let quota =
        cluster.quota("etl", json!({"mode": "Enforce", "whenFull": "Reject", "budget": {"hours": {"cpu": 1}}})).await;
    cluster.create(&driver("etl", "running", 3600)).await;
    let path = "/apis/sparkoperator.k8s.io/v1beta2/namespaces/etl/sparkapplications?dryRun=All";
    let is_refused = async || {
        cluster
            .post(path, &application("etl", "late", 1, 1))
            .await
            .is_err_and(|failure| failure.message.contains("spent its budget"))
    };
    eventually("it is refused", true, is_refused).await;
    cluster.patch(&path_of(&quota), json!({"spec": {"budget": {"hours": {"cpu": "1M"}}}})).await;
    eventually("it is refused", false, is_refused).await;
}
