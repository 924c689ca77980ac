//! Jobs from a real spark-submit.

use serde_json::json;
use sparkquota_e2e::objects::{self, object};
use sparkquota_e2e::{Api, PATIENCE, Player, eventually, eventually_within};

use crate::Outcome;
use crate::node::helm;
use crate::spark::Team;

const FIVE: &str = "--num-executors 5 --executor-memory 700m --conf spark.executor.memoryOverheadFactor=0.7";

pub async fn tenants_read_quotas_and_the_installation_is_healthy(api: &Api) -> Outcome {
    Team::new(api, "tenant").await.enforce(json!({})).await;
    let may = |verb: &str| {
        api.kubectl(&format!("auth can-i {verb} sparkquotas -n tenant --as=system:serviceaccount:tenant:spark")).code
            == 0
    };
    assert_eq!([may("list"), may("update"), may("release")], [true, false, false]);
    assert_eq!(api.kubectl("get deployment sparkquota -n sparkquota -o jsonpath={.status.readyReplicas}").ok(), "2");
    eventually("doctor", 0, async || api.plugin("doctor").code).await;
    // The controller manager type-checks each policy's expressions.
    for policy in api.list("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies").await {
        assert_eq!(policy["status"]["typeChecking"], json!({}), "{}", policy["metadata"]["name"]);
    }
    Outcome::Passed
}

pub async fn five_executors_with_room_for_two_finish_and_match_the_prediction(api: &Api) -> Outcome {
    let (team, player) = (Team::new(api, "room-for-two").await, Player::new(api));
    let quota = team.enforce(json!({"hard": {"cpu": "300m"}})).await;
    team.submit("five", FIVE, "10 1");
    let driver = team.await_pod("spark-role=driver").await;
    api.expect_released(&driver).await;
    let stamps = team.await_pod("spark-role=driver").await["metadata"]["annotations"].take();
    assert_eq!(stamps["sparkquota.io/floor"], "cpu=200m,memory=2085Mi,pods=2", "from the driver's ConfigMap");
    team.assert_predicted(&format!("-- {}", team.arguments("five", FIVE, "10 1")), "").await;
    api.expect(&quota, json!({"used": {"pods": "3", "memory": "3274Mi"}, "waiting": {"pods": "3"}})).await;
    assert_eq!(team.outcome("five-driver").await, (0, Some(55)));
    assert_eq!(player.peak_pods(team.namespace), 3);
    api.expect(&quota, json!({"used": {"pods": "0"}, "reserved": {"pods": "0"}, "waiting": {"pods": "0"}})).await;
    Outcome::Passed
}

pub async fn under_a_resource_quota_the_same_job_exits_11(api: &Api) -> Outcome {
    let team = Team::new(api, "native").await;
    let quota = api
        .create(&object("v1", "ResourceQuota", Some("native"), "main", json!({"spec": {"hard": {"cpu": "300m"}}})))
        .await;
    api.expect(&quota, json!({"used": {"cpu": "0"}})).await;
    team.submit("five", FIVE, "10 1");
    assert_eq!(team.outcome("five-driver").await, (11, None));
    Outcome::Passed
}

pub async fn three_jobs_that_fit_one_at_a_time_finish_in_order_through_an_upgrade(api: &Api) -> Outcome {
    let (team, player) = (Team::new(api, "in-order").await, Player::new(api));
    let quota = team.enforce(json!({"hard": {"pods": 2}})).await;
    for (name, job) in [("first", "4 5"), ("second", "4 1"), ("third", "4 1")] {
        team.submit(name, "", job);
    }
    let replicas = || api.kubectl("get pods -n sparkquota -l app.kubernetes.io/name=sparkquota -o name").ok();
    let before = replicas();
    api.expect(&quota, json!({"apps": {"running": 1, "waiting": 2}})).await;
    helm(api, "upgrade --set logFormat=json");
    for name in ["first", "second", "third"] {
        assert_eq!(team.outcome(&format!("{name}-driver")).await, (0, Some(10)), "{name}");
    }
    assert!(replicas().lines().all(|replica| !before.contains(replica)));
    assert!(player.audit.borrow().started.ends_with(&["first", "second", "third"].map(str::to_owned)));
    assert_eq!(player.peak_pods(team.namespace), 2);
    assert!(!api.events(&quota).await.concat().contains("Bypassed"));
    Outcome::Passed
}

pub async fn dynamic_allocation_grows_to_the_limit_and_no_further(api: &Api) -> Outcome {
    let (team, player) = (Team::new(api, "dynamic").await, Player::new(api));
    let quota = team.enforce(json!({"hard": {"pods": 4}})).await;
    team.submit(
        "growing",
        "--conf spark.dynamicAllocation.enabled=true --conf spark.dynamicAllocation.maxExecutors=12",
        "30 2",
    );
    api.expect(&quota, json!({"used": {"pods": "4"}, "waiting": {"pods": "9"}})).await;
    assert_eq!(team.outcome("growing-driver").await, (0, Some(465)));
    assert_eq!(player.peak_pods(team.namespace), 4);
    Outcome::Passed
}

pub async fn a_job_loses_executors_to_preemption_and_finishes(api: &Api) -> Outcome {
    let (borrower, owner, player) = (Team::new(api, "borrower").await, Team::new(api, "owner").await, Player::new(api));
    api.create(&objects::pool(
        "shared",
        json!({"hard": {"pods": 4}, "preemption": {"policy": "Guarantee", "guaranteeTimeoutSeconds": 2}}),
    ))
    .await;
    borrower.enforce(json!({"pool": "shared"})).await;
    owner.enforce(json!({"pool": "shared", "guaranteed": {"pods": 2}})).await;
    borrower.submit("long", "--num-executors 3", "40 2");
    let working = async || api.kubectl("logs -n borrower long-driver").out.matches("Registered executor").count();
    eventually_within(PATIENCE * 2, "its executors work", 3, working).await;

    owner.submit("short", "", "3 1");
    assert_eq!(owner.outcome("short-driver").await, (0, Some(6)));
    assert_eq!(borrower.outcome("long-driver").await, (0, Some(820)));
    assert_eq!(api.kubectl("get events -n borrower --field-selector reason=Preempted -o name").ok().lines().count(), 2);
    assert_eq!(player.peak_pods(""), 4);
    Outcome::Passed
}
