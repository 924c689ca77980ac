//! Backfill and expected starts, on a real API server.

use serde_json::{Value, json};
use sparkquota_e2e::objects::{driver, with};
use sparkquota_e2e::{Cluster, eventually, pause};

/// A driver with no executors, so that its size is all that it needs.
fn job(name: &str, cpu: u32, user: &str) -> Value {
    let labels = json!({"spark-app-selector": null, "user": user});
    with(driver("etl", name, cpu), json!({"metadata": {"name": name, "labels": labels}}))
}

fn expecting(job: Value, seconds: u32) -> Value {
    with(job, json!({"metadata": {"annotations": {"sparkquota.io/expected-seconds": seconds.to_string()}}}))
}

#[tokio::test]
async fn a_short_recurring_job_uses_room_kept_for_a_large_one_which_starts_on_time_and_a_failover_changes_no_estimate()
{
    let cluster = Cluster::start().await;
    let first = cluster.operator().await;
    let quota =
        cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 10}, "perUser": {"label": "user"}})).await;
    let long = cluster.create(&expecting(job("long", 6, "ann"), 600)).await;
    cluster.expect_released(&long).await;
    let earlier = cluster.create(&job("report-20270103", 2, "cy")).await;
    cluster.expect_released(&earlier).await;
    pause(3.0).await;
    cluster.set_status(&earlier, json!({"phase": "Succeeded"})).await;
    eventually("its run time is stored", true, async || cluster.status(&quota).await["runTimes"].is_string()).await;
    let large = cluster.create(&job("large", 9, "bob")).await;
    cluster.expect(&quota, json!({"apps": {"running": 1, "waiting": 1}})).await;

    let estimates = async || {
        let status = cluster.status(&quota).await;
        [status["runTimes"].clone(), status["waitingApps"][0]["expectedStart"].clone()]
    };
    let before = estimates().await;
    let [earliest, latest] = ["earliest", "latest"].map(|end| before[1][end].as_str().unwrap().to_owned());
    let sentence = format!("If the jobs in its way take their usual time, it starts between {earliest} and {latest}.");
    eventually("the event has the range", true, async || cluster.events(&large).await.concat().contains(&sentence))
        .await;
    let explained = cluster.plugin("explain large -n etl").ok();
    assert!(explained.contains(&format!("{sentence} That is in 4m")), "{explained}");

    drop(first);
    let second = cluster.operator().await;
    second.expect_to_lead().await;
    // Smaller jobs may overtake the large one for a minute, whatever their run times.
    let created: jiff::Timestamp = large["metadata"]["creationTimestamp"].as_str().unwrap().parse().unwrap();
    pause((61.0 - jiff::Timestamp::now().duration_since(created).as_secs_f64()).max(0.0)).await;
    let unknown = cluster.create(&job("unknown", 2, "dee")).await;
    cluster.expect(&quota, json!({"apps": {"running": 1, "waiting": 2}})).await;
    assert_eq!(estimates().await, before);
    assert!(cluster.plugin("explain unknown -n etl").ok().contains("Its start cannot be foreseen."));

    let again = cluster.create(&job("report-20270104", 2, "cy")).await;
    cluster.expect_released(&again).await;
    for ended in [&again, &long] {
        assert!(cluster.is_held(&large).await && cluster.is_held(&unknown).await);
        cluster.set_status(ended, json!({"phase": "Succeeded"})).await;
    }
    cluster.expect_released(&large).await;
    assert!(cluster.is_held(&unknown).await);
}
