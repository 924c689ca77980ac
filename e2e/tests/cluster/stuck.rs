//! Drivers that get nowhere, time limits, and idle executors.

use serde_json::{Value, json};
use sparkquota_e2e::objects::{self, application, driver, executor, of_kubeflow, owned_by, path_of, with};
use sparkquota_e2e::{Cluster, eventually};

#[tokio::test]
async fn stuck_drivers_show_their_cause_and_lend_their_room_and_one_that_wakes_goes_first() {
    let cluster = Cluster::start().await;
    let first = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 4}, "startTimeoutSeconds": 600})).await;
    let tenant = cluster.tenant("etl", "bob").await;
    let [no_image, no_node] =
        [tenant.create(&driver("etl", "no-image", 1)).await, tenant.create(&driver("etl", "no-node", 1)).await];
    cluster.expect(&quota, json!({"reserved": {"cpu": "2"}})).await;
    let waiting = json!({"name": "spark", "image": "spark", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": {"reason": "ImagePullBackOff"}}});
    cluster.set_status(&no_image, json!({"containerStatuses": [waiting]})).await;
    cluster
        .set_status(
            &no_node,
            json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}),
        )
        .await;
    let next = tenant.create(&driver("etl", "next", 1)).await;
    let stuck = |lent| json!([{"name": "no-image", "reason": "ImagePull", "lent": lent}, {"name": "no-node", "reason": "Unschedulable", "lent": lent}]);
    cluster.expect(&quota, json!({"stuckApps": stuck(false), "Stuck": "True ImagePull", "apps": {"waiting": 1}})).await;
    first.expect_metric("sparkquota_stuck_apps", Some(2.0)).await;
    assert!(tenant.plugin("top -n etl").ok().contains("Stuck:Unschedulable"));
    assert!(tenant.plugin("explain no-image -n etl").ok().contains("is stuck: its driver's image cannot be pulled."));
    eventually("its event", vec!["Stuck: It was released, but its driver's image cannot be pulled."], async || {
        cluster.events(&no_image).await
    })
    .await;

    cluster.patch(&path_of(&quota), json!({"spec": {"startTimeoutSeconds": 2}})).await;
    cluster.expect_released(&next).await;
    let used = tenant.create(&executor("etl", "next", 1, 1)).await;
    cluster.expect(&quota, json!({"stuckApps": stuck(true), "used": {"cpu": "4"}})).await;
    let taken_back = json!({"metadata": {"annotations": {"sparkquota.io/lent": null}}});
    assert!(tenant.try_patch(&path_of(&no_image), taken_back).await.unwrap_err().message.contains("cannot be changed"));

    first.stop().await;
    let _second = cluster.operator().await;
    let younger = tenant.create(&driver("etl", "younger", 1)).await;
    let woken = tenant.create(&executor("etl", "no-image", 1, 1)).await;
    cluster.expect(&quota, json!({"waitingApps": [{"name": "no-image"}, {"name": "younger"}]})).await;
    cluster.delete(&used).await;
    cluster.delete(&next).await;
    cluster.expect_released(&woken).await;
    let stamp = async || cluster.get(&path_of(&no_image)).await["metadata"]["annotations"]["sparkquota.io/lent"].take();
    eventually("the loan has ended", Value::Null, stamp).await;
    assert!(cluster.is_held(&younger).await);
}

#[tokio::test]
async fn time_limits_end_each_kind_of_application_through_its_launcher_and_say_why() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 2}})).await;
    let tenant = cluster.tenant("etl", "bob").await;
    let running = tenant.create(&driver("etl", "bare", 1)).await;
    cluster.expect_released(&running).await;
    let retried = tenant
        .create(&with(application("etl", "retried", 1, 1), json!({"spec": {"restartPolicy": {"type": "Always"}}})))
        .await;
    let schedule = json!({"apiVersion": retried["apiVersion"], "kind": "ScheduledSparkApplication", "metadata": quota["metadata"]});
    let scheduled = tenant.create(&owned_by(application("etl", "scheduled", 1, 1), &schedule)).await;
    for name in ["retried", "scheduled"] {
        tenant.create(&of_kubeflow(driver("etl", name, 1))).await;
    }
    let limit = json!({"spec": {"maxWaitSeconds": 1}});
    assert!(tenant.try_patch(&path_of(&quota), limit.clone()).await.unwrap_err().is(403));
    cluster.patch(&path_of(&quota), limit).await;

    eventually("it is suspended", true, async || cluster.get(&path_of(&retried)).await["spec"]["suspend"].take()).await;
    let why = "Application retried waited for over 1 s, the maxWaitSeconds of quota etl/main.";
    assert_eq!(cluster.get(&path_of(&retried)).await["metadata"]["annotations"]["sparkquota.io/ended"], why);
    eventually("the scheduled run is gone", Value::Null, async || cluster.get(&path_of(&scheduled)).await).await;
    assert!(!cluster.get(&path_of(&running)).await.is_null());

    cluster.patch(&path_of(&quota), json!({"spec": {"maxRunSeconds": 1}})).await;
    eventually("the bare driver is gone", Value::Null, async || cluster.get(&path_of(&running)).await).await;
    let ended = async || {
        let events = cluster.events(&quota).await.concat();
        [
            "It was suspended",
            "Its SparkApplication was deleted",
            "MaxRunExceeded: Application bare ran",
            "DeletedWhileHeld",
        ]
        .map(|it| events.contains(it))
    };
    eventually("the quota's events", [true, true, true, false], ended).await;

    // The rights for this serve for nothing else.
    let access = cluster.operator_access(&cluster.server).await;
    let web = cluster.create(&objects::pod("etl", "web", 1)).await;
    assert!(access.try_delete(&path_of(&web)).await.unwrap_err().message.contains("only Spark's pods"));
    let other_image = json!({"spec": {"image": "other"}});
    assert!(access.try_patch(&path_of(&retried), other_image).await.unwrap_err().message.contains("may only suspend"));
}

#[tokio::test]
async fn a_launcher_too_old_to_suspend_has_its_application_deleted() {
    let cluster = Cluster::bare(&[]).await;
    for mut crd in objects::stand_in_crds() {
        // Like those of old versions, this schema drops the fields that it does not name.
        let any = json!({"x-kubernetes-preserve-unknown-fields": true});
        let spec = json!({"type": "object", "properties": {"driver": any, "executor": any}});
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] = spec;
        cluster.create(&crd).await;
    }
    cluster.install("").await;
    cluster.await_crds().await;
    let _operator = cluster.operator().await;
    cluster.quota("etl", json!({"mode": "Enforce", "maxRunningApps": 0, "maxWaitSeconds": 2})).await;
    let app = cluster.create(&application("etl", "job", 1, 1)).await;
    let pod = cluster.create(&of_kubeflow(driver("etl", "job", 1))).await;
    for object in [app, pod] {
        eventually("it is gone", Value::Null, async || cluster.get(&path_of(&object)).await).await;
    }
}

#[tokio::test]
async fn without_metrics_a_quota_says_that_it_cannot_reclaim() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "reclaimIdleAfterSeconds": 600})).await;
    cluster.expect(&quota, json!({"Ready": "False NoMetrics"})).await;
    let off = json!({"spec": {"reclaimIdleAfterSeconds": null}});
    assert!(cluster.tenant("etl", "bob").await.try_patch(&path_of(&quota), off.clone()).await.unwrap_err().is(403));
    cluster.patch(&path_of(&quota), off).await;
    cluster.expect(&quota, json!({"Ready": "True Counting"})).await;
}
