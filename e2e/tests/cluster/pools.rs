//! Teams borrow idle capacity, and get their share back.

use serde_json::{Value, json};
use sparkquota_e2e::objects::{self, driver, executor, object, path_of, pool};
use sparkquota_e2e::{Cluster, Job, Player, eventually};

fn member(more: Value) -> Value {
    objects::with(json!({"mode": "Enforce", "pool": "all"}), more)
}

#[tokio::test(flavor = "multi_thread")]
async fn one_team_fills_the_pool_a_second_arrives_and_both_reach_their_shares() {
    let cluster = Cluster::start().await;
    let operator = cluster.operator().await;
    let preemption = json!({"policy": "FairShare", "guaranteeTimeoutSeconds": 1, "fairShareTimeoutSeconds": 2, "fairShareThresholdPercent": 100, "maxPerRoundPercent": 25});
    let all = cluster.create(&pool("all", json!({"hard": {"cpu": 20}, "preemption": preemption}))).await;
    let ads = cluster.quota("ads", member(json!({"weight": 0.25}))).await;
    let research = cluster.quota("research", member(json!({"weight": 0.75, "guaranteed": {"cpu": 4}}))).await;
    let mut player = Player::new(&cluster);
    player.submit(Job::new("ads", "bidding").executors(25, 1));
    cluster
        .expect(&ads, json!({"used": {"cpu": "20"}, "fairShare": {"cpu": "20"}, "steadyFairShare": {"cpu": "5"}}))
        .await;
    cluster.expect(&research, json!({"available": {"cpu": "0"}, "fairShare": {"cpu": "0"}})).await;

    player.submit(Job::new("research", "training").executors(25, 1));
    cluster
        .expect(&research, json!({"used": {"cpu": "15"}, "fairShare": {"cpu": "15"}, "Starved": "False Served"}))
        .await;
    cluster.expect(&ads, json!({"used": {"cpu": "5"}})).await;
    cluster
        .expect(
            &all,
            json!({"used": {"cpu": "20"}, "apps": {"running": 2}, "summary": {"cpu": "20/20", "fairShare": "cpu=20"}}),
        )
        .await;
    assert_eq!(player.unfinished(), 2);
    assert_eq!((player.peak(""), player.audit.borrow().drivers_deleted), (20, 0));
    operator.expect_metric(r#"sparkquota_preemptions_total{namespace="ads""#, Some(15.0)).await;
    operator
        .expect_metric(r#"sparkquota_share{namespace="ads",quota="main",resource="cpu",kind="fair"}"#, Some(5.0))
        .await;

    let newest = cluster.events(&executor("ads", "bidding", 19, 1)).await;
    assert_eq!(newest, ["Preempted: Evicted: quota research/main needs the room to reach its guarantee."]);
    assert!(cluster.events(&research).await[0].starts_with("Starved: Waiting below its guarantee since"));
    assert!(cluster.kubectl("get sqp").ok().contains("FAIR SHARE"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_starvation_clock_survives_a_failover_and_a_protected_executor_is_passed_over() {
    let cluster = Cluster::start().await;
    let operator = cluster.operator().await;
    let all =
        cluster.create(&pool("all", json!({"hard": {"cpu": 6}, "preemption": {"guaranteeTimeoutSeconds": 1}}))).await;
    let ads = cluster.quota("ads", member(json!({}))).await;
    let research = cluster.quota("research", member(json!({"guaranteed": {"cpu": 2}}))).await;
    let mut player = Player::new(&cluster);
    player.submit(Job::new("ads", "bidding").executors(5, 1));
    cluster.expect(&ads, json!({"used": {"cpu": "6"}})).await;
    player.submit(Job::new("research", "training"));
    cluster
        .expect(
            &research,
            json!({"Starved": "True BelowGuarantee", "waitingApps": [{"reason": "PoolFull", "level": "pool all"}]}),
        )
        .await;
    let since = cluster.status(&research).await["starvedSince"].take();

    drop(operator);
    let operator = cluster.operator().await;
    operator
        .expect_metric(r#"sparkquota_condition{namespace="research",quota="main",condition="Starved"}"#, Some(1.0))
        .await;
    cluster.create(&driver("research", "second", 1)).await;
    cluster.expect(&research, json!({"apps": {"waiting": 2}, "starvedSince": since})).await;
    assert_eq!(player.cores("ads"), 6, "preemption is off unless the pool asks for it");

    let protected = executor("ads", "bidding", 5, 1);
    cluster.patch(&path_of(&protected), json!({"metadata": {"labels": {"precious": "yes"}}})).await;
    let budget = json!({"spec": {"maxUnavailable": 0, "selector": {"matchLabels": {"precious": "yes"}}}});
    let budget = cluster.create(&object("policy/v1", "PodDisruptionBudget", Some("ads"), "precious", budget)).await;
    cluster.set_status(&budget, json!({"observedGeneration": 1, "disruptionsAllowed": 0, "currentHealthy": 0, "desiredHealthy": 1, "expectedPods": 1})).await;
    cluster.patch(&path_of(&all), json!({"spec": {"preemption": {"policy": "Guarantee"}}})).await;
    cluster.expect(&research, json!({"used": {"cpu": "2"}})).await;
    assert!(cluster.events(&protected).await[0].starts_with("PreemptionRefused: Could not be evicted"));
    assert!(!cluster.is_held(&protected).await);
}

#[tokio::test]
async fn a_broken_tree_is_named_and_holds_no_pod_for_good() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let node = |name: &str, kind: &str| {
        let node = json!({"metadata": {"labels": {"kind": kind}}, "status": {"allocatable": {"cpu": "1500m", "memory": "8Gi", "pods": "110", "nvidia.com/gpu": "1"}}});
        object("v1", "Node", None, name, node)
    };
    let all = cluster.create(&pool("all", json!({"capacityFrom": {"nodeSelector": {"kind": "spark"}}}))).await;
    cluster.expect(&all, json!({"Ready": "False NoNodes"})).await;
    for (name, kind) in [("a", "spark"), ("b", "spark"), ("c", "web")] {
        cluster.create(&node(name, kind)).await;
    }
    let quota = cluster.quota("etl", member(json!({"guaranteed": {"cpu": 4}}))).await;
    let scaled = json!({"available": {"cpu": "3", "nvidia.com/gpu": "2"}, "guaranteed": {"cpu": "3"}, "Oversubscribed": "True GuaranteeScaled"});
    cluster.expect(&quota, scaled).await;

    let pod = cluster.create(&driver("etl", "job", 2)).await;
    cluster.expect(&quota, json!({"waitingApps": [{"reason": "NeverFits"}]})).await;
    cluster.delete(&all).await;
    cluster.expect(&quota, json!({"Ready": "False PoolNotFound"})).await;
    cluster.expect_released(&pod).await;

    for (name, parent) in [("all", "other"), ("other", "all")] {
        cluster.create(&pool(name, json!({"parent": parent}))).await;
    }
    cluster.expect(&all, json!({"Ready": "False Cycle", "used": {"cpu": "2"}})).await;
    eventually("its event", true, async || cluster.events(&all).await.concat().contains("leads back here")).await;
    cluster.patch(&path_of(&quota), json!({"spec": {"mode": "Observe"}})).await;
    cluster.expect(&quota, json!({"Ready": "False ObserveInPool"})).await;
}

#[tokio::test]
async fn a_busy_member_causes_no_storm_of_writes_to_the_others() {
    let cluster = Cluster::start().await;
    cluster.create(&pool("all", json!({"hard": {"cpu": 1000}}))).await;
    let mut idle = Vec::new();
    for team in (0..100).map(|team| format!("team-{team}")) {
        cluster.namespace(&team).await;
        idle.push(cluster.create(&objects::quota(&team, "main", member(json!({})))).await);
    }
    let operator = cluster.operator().await;
    cluster.quota("busy", member(json!({}))).await;
    for quota in &idle {
        cluster.expect(quota, json!({"steadyFairShare": {"cpu": "9900m"}, "Enforcing": "True Gated"})).await;
    }

    let writes = || operator.metric(r#"sparkquota_writes_total{kind="status"}"#).unwrap();
    let (before, started) = (writes(), std::time::Instant::now());
    for id in 0..100 {
        cluster.create(&executor("busy", "job", id, 1)).await;
        sparkquota_e2e::pause(0.03).await;
    }
    for quota in &idle {
        cluster.expect(quota, json!({"available": {"cpu": "900"}})).await;
    }
    // Each of the 100 pods moved the figures of 100 quotas.
    assert!(writes() - before <= 40.0 + 22.0 * started.elapsed().as_secs_f64(), "{} writes", writes() - before);
}
