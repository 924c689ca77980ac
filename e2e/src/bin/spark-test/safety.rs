//! What killed real jobs, or flooded the cluster, under default settings.

use std::time::Instant;

use serde_json::json;
use sparkquota_e2e::objects::{self, with};
use sparkquota_e2e::{Api, PATIENCE, eventually, eventually_within, pause};

use crate::Outcome;
use crate::images::PAUSE;
use crate::spark::{Team, idle_executor};

/// Waits until this many executors are terminating, and reports of each that Spark's container has exited while its
/// sidecar runs on. That is so. But this kubelet says nothing until all containers have ended, so the report is played.
async fn report_exits(team: &Team<'_>, count: usize) {
    let terminating = async || {
        let mut pods = team.pods("spark-role=executor").await;
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_string());
        pods
    };
    eventually("terminating executors", count, async || terminating().await.len()).await;
    pause(2.0).await;
    for mut pod in terminating().await {
        let mut statuses = pod["status"]["containerStatuses"].take();
        let own = statuses.as_array_mut().unwrap().iter_mut().find(|it| it["name"] == "spark-kubernetes-executor");
        own.unwrap()["state"] = json!({"terminated": {"exitCode": 143}});
        let pod = with(pod, json!({"apiVersion": "v1", "kind": "Pod"}));
        team.api.set_status(&pod, json!({"containerStatuses": statuses})).await;
    }
}

pub async fn a_job_with_a_sidecar_loses_twenty_executors_to_preemption_and_finishes(api: &Api) -> Outcome {
    let (borrower, owner) = (Team::new(api, "sidecars").await, Team::new(api, "sidecars-owner").await);
    let preemption = json!({"policy": "Guarantee", "guaranteeTimeoutSeconds": 0, "maxPerRoundPercent": 100});
    api.create(&objects::pool("sidecars", json!({"hard": {"pods": 6}, "preemption": preemption}))).await;
    let quota = borrower.enforce(json!({"pool": "sidecars"})).await;
    owner.enforce(json!({"pool": "sidecars", "guaranteed": {"pods": 4}})).await;

    // The sidecar ignores SIGTERM, so the pod stays Running for its whole grace after the executor has exited.
    let containers =
        json!([{"name": "spark-kubernetes-executor"}, {"name": "logs", "image": PAUSE, "imagePullPolicy": "Never"}]);
    let template = api.kubeconfig.with_file_name("sidecar.json");
    std::fs::write(
        &template,
        json!({"apiVersion": "v1", "kind": "Pod", "spec": {"containers": containers}}).to_string(),
    )
    .unwrap();
    let settings = format!(
        "--num-executors 5 --conf spark.kubernetes.executor.podTemplateFile={} \
         --conf spark.kubernetes.executor.terminationGracePeriodSeconds=10s",
        template.display()
    );
    borrower.submit("long", &settings, "10 1 /tmp/stop");
    let in_log = async |words: &str| api.kubectl("logs -n sidecars long-driver").out.matches(words).count();
    let all_four = json!({"metadata": {"annotations": {"sparkquota.io/min-executors": "4"}}});
    for round in 0..5 {
        eventually_within(PATIENCE * 2, "its executors", 5 + 4 * round, async || in_log("Registered executor").await)
            .await;
        let urgent: Vec<_> =
            (0..4).map(|id| with(idle_executor(owner.namespace, "urgent", 4 * round + id), all_four.clone())).collect();
        for pod in &urgent {
            api.create(pod).await;
        }
        report_exits(&borrower, 4).await;
        for pod in &urgent {
            api.expect_released(pod).await;
        }
        for pod in &urgent {
            api.delete(pod).await;
        }
    }
    let told =
        || api.kubectl("get events -n sidecars --field-selector reason=ExecutorPreempted -o name").ok().lines().count();
    eventually("the driver's events", 20, async || told()).await;
    eventually_within(PATIENCE * 2, "its executors", 25, async || in_log("Registered executor").await).await;
    api.expect(&quota, json!({"used": {"pods": "6"}})).await;
    // Spark would have given up at the 11th failure.
    assert_eq!(in_log("new failed executors").await, 0);

    // The control: one that is deleted in the ordinary way does count.
    let executor = borrower.await_pod("spark-role=executor").await;
    api.kubectl(&format!("delete pod -n sidecars --wait=false {}", executor["metadata"]["name"].as_str().unwrap()))
        .ok();
    report_exits(&borrower, 1).await;
    eventually("failures", 1, async || in_log("1 new failed executors").await).await;
    api.kubectl("exec -n sidecars long-driver -- touch /tmp/stop").ok();
    assert_eq!(borrower.outcome("long-driver").await, (0, Some(55)));
    Outcome::Passed
}

pub async fn a_job_that_wants_20000_executors_never_has_200_pods_and_does_not_idle(api: &Api) -> Outcome {
    let team = Team::new(api, "greedy").await;
    let quota = team.enforce(json!({"hard": {"cpu": 2}})).await;
    let settings = "--conf spark.dynamicAllocation.enabled=true --conf spark.dynamicAllocation.initialExecutors=20000 \
                    --conf spark.kubernetes.executor.request.cores=800m";
    team.submit("greedy", settings, "20000 1");
    let pods = async || team.pods("spark-role").await.len();
    eventually_within(PATIENCE * 2, "it has asked for many", true, async || pods().await >= 150).await;
    let (started, mut most) = (Instant::now(), 0);
    while started.elapsed().as_secs() < 30 {
        most = most.max(pods().await);
        pause(1.0).await;
    }
    println!("It had at most {most} pods");
    assert!(most <= 200);
    api.expect(&quota, json!({"used": {"cpu": "1700m"}, "PiledUp": null})).await;
    let log = api.kubectl("logs -n greedy greedy-driver").ok();
    assert!(log.contains("ready for scheduling beginning after reached minRegisteredResourcesRatio"));
    Outcome::Passed
}
