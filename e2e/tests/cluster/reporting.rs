//! `Observe`: status, columns, events and metrics follow the cluster.

use serde_json::{Value, json};
use sparkquota_e2e::objects::{self, application, driver, executor, of_kubeflow, path_of, with};
use sparkquota_e2e::{Cluster, eventually, pause, tools};

#[tokio::test]
async fn an_application_counts_from_its_creation_and_never_twice() {
    let cluster = Cluster::start().await;
    let operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"hard": {"cpu": 10, "requests.memory": "16Gi"}})).await;
    let app = cluster.create(&application("etl", "daily", 2, 3)).await;
    let declared =
        json!({"used": {"cpu": "0"}, "reserved": {"cpu": "7", "memory": "4Gi", "pods": "4"}, "apps": {"running": 1}});
    cluster.expect(&quota, declared).await;

    let pods = [driver("etl", "daily", 1), executor("etl", "daily", 1, 2)].map(of_kubeflow);
    for pod in &pods {
        cluster.create(pod).await;
    }
    let running = json!({
        "used": {"cpu": "3", "memory": "2Gi", "pods": "2"}, "reserved": {"cpu": "4"}, "waiting": {"cpu": "0"},
        "available": {"cpu": "3", "memory": "12Gi"}, "drivers": {"cpu": "1"}, "headroom": 1, "observedGeneration": 1,
        "topApps": [{"name": "daily", "executors": 1, "cpu": "7", "memory": "4Gi"}],
        "Ready": "True Counting", "NearLimit": "False BelowThreshold", "Enforcing": "False Observing",
    });
    cluster.expect(&quota, running).await;
    let table = cluster.kubectl("get sq -n etl").ok();
    let words: Vec<_> = table.split_whitespace().collect();
    assert_eq!(
        words[..10],
        ["NAME", "MODE", "CPU", "MEMORY", "USE", "RUNNING", "WAITING", "HELD-EXECUTORS", "STATE", "AGE"]
    );
    assert_eq!(words[10..20], ["main", "Observe", "7/10", "4Gi/16Gi", "70%", "cpu", "1", "0", "0", "OK"]);
    let used = r#"sparkquota_usage{namespace="etl",quota="main",resource="cpu",state="used"}"#;
    operator.expect_metric(used, Some(3.0)).await;
    operator
        .expect_metric(r#"sparkquota_hard{namespace="etl",quota="main",resource="memory"}"#, Some(17_179_869_184.0))
        .await;

    // A log sidecar keeps the driver's pod running after the job has completed.
    cluster.delete(&pods[1]).await;
    cluster.set_status(&app, json!({"applicationState": {"state": "COMPLETED"}, "driverInfo": {}})).await;
    cluster.expect(&quota, json!({"used": {"cpu": "1"}, "reserved": {"cpu": "0"}})).await;

    // The gauges follow the live objects when the resource is deleted, and again after a restart.
    cluster.delete(&app).await;
    operator.expect_metric(used, Some(1.0)).await;
    operator.stop().await;
    cluster.set_status(&pods[0], json!({"phase": "Succeeded"})).await;
    let operator = cluster.operator().await;
    operator.expect_metric(used, Some(0.0)).await;
    cluster.expect(&quota, json!({"used": {"cpu": "0"}, "apps": {"running": 0}, "topApps": null})).await;
    cluster.delete(&quota).await;
    operator.expect_metric("sparkquota_usage", None).await;
}

#[tokio::test]
async fn events_mark_transitions_and_nothing_is_written_when_nothing_changes() {
    let cluster = Cluster::start().await;
    let operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"hard": {"cpu": 10}})).await;
    cluster.quota("enforced", json!({"mode": "Enforce"})).await;
    let mut pods = Vec::new();
    for (id, cpu, total) in [(1, 8, "8"), (2, 1, "9"), (3, 3, "12")] {
        pods.push(cluster.create(&executor("etl", "notebook", id, cpu)).await);
        cluster.expect(&quota, json!({"used": {"cpu": total}})).await;
    }
    cluster
        .expect(&quota, json!({"available": {"cpu": "0"}, "summary": {"state": "Exceeded", "use": "120% cpu"}}))
        .await;
    for (pod, total) in [(2, "9"), (0, "1")] {
        cluster.delete(&pods[pod]).await;
        cluster.expect(&quota, json!({"used": {"cpu": total}})).await;
    }
    let expected = [
        "NearLimit: At 80% or more: 8 of 10 cpu used and reserved.",
        "Exceeded: Over the limit: 12 of 10 cpu used and reserved.",
        "WithinLimit: Used and reserved: 9 of 10 cpu.",
        "BelowThreshold: Used and reserved: 1 of 10 cpu.",
    ];
    eventually("events", expected, async || cluster.events(&quota).await).await;

    // Neither a kubelet's reports nor a new leader are a change.
    let version = async || cluster.get(&path_of(&quota)).await["metadata"]["resourceVersion"].take();
    let before = version().await;
    cluster.set_status(&pods[1], json!({"phase": "Running", "podIP": "10.0.0.1"})).await;
    // Pods are taken in in order. So once a later change shows, that one was seen; and its pause is 3.2 s at most.
    cluster.create(&driver("kube-public", "marker", 1)).await;
    operator.expect_metric(r#"sparkquota_unmatched_apps{namespace="kube-public",state="running"}"#, Some(1.0)).await;
    pause(4.0).await;
    assert_eq!(version().await, before);
    // It stores its meter as it stops.
    operator.stop().await;
    let before = version().await;
    let operator = cluster.operator().await;
    // It makes the series from the report that it compares with the status.
    operator.expect_metric(r#"sparkquota_hard{"#, Some(10.0)).await;
    pause(1.0).await;
    assert_eq!((version().await, operator.metric(r#"sparkquota_writes_total{kind="status"}"#)), (before, Some(0.0)));

    cluster.set_status(&quota, json!({"used": {"cpu": "77"}})).await;
    cluster.expect(&quota, json!({"used": {"cpu": "1"}})).await;

    let writes = || operator.metric(r#"sparkquota_writes_total{kind="status"}"#).unwrap();
    let (before, started) = (writes(), std::time::Instant::now());
    for id in 10..110 {
        cluster.create(&executor("etl", "notebook", id, 1)).await;
    }
    cluster.expect(&quota, json!({"used": {"cpu": "101"}})).await;
    assert!(writes() - before <= 8.0 + started.elapsed().as_secs_f64(), "{} writes", writes() - before);
}

#[tokio::test]
async fn each_pod_is_charged_to_one_quota_and_the_rest_is_still_measured() {
    let cluster = Cluster::start().await;
    let operator = cluster.operator().await;
    let main = cluster.quota("etl", json!({"hard": {"cpu": 50}})).await;
    let nightly = cluster
        .create(&objects::quota("etl", "nightly", json!({"selector": {"matchLabels": {"queue": "nightly"}}})))
        .await;
    let spare = cluster.create(&objects::quota("etl", "spare", json!({}))).await;
    cluster.namespace("wild").await;
    let labelled = with(driver("etl", "a", 1), json!({"metadata": {"labels": {"queue": "nightly"}}}));
    let worker =
        json!({"metadata": {"labels": {"spark-role": "worker", "spark.operator/spark-cluster-name": "standalone"}}});
    let worker = with(objects::pod("etl", "worker-0", 8), worker);
    for pod in [
        labelled,
        executor("etl", "a", 1, 2),
        driver("etl", "b", 4),
        worker,
        objects::pod("etl", "web", 16),
        driver("wild", "c", 3),
    ] {
        cluster.create(&pod).await;
    }
    cluster.expect(&nightly, json!({"used": {"cpu": "3"}})).await;
    cluster.expect(&main, json!({"used": {"cpu": "12"}, "topApps": [{"name": "standalone"}, {"name": "b"}]})).await;
    cluster.expect(&spare, json!({"used": {"cpu": "0"}, "Ready": "False NeverChosen"})).await;
    operator
        .expect_metric(r#"sparkquota_unmatched_usage{namespace="wild",resource="cpu",state="used"}"#, Some(3.0))
        .await;

    cluster.patch(&path_of(&main), json!({"spec": {"countOtherPods": true}})).await;
    cluster.expect(&main, json!({"used": {"cpu": "28"}, "apps": {"running": 2}})).await;
    cluster
        .patch(
            "/api/v1/namespaces/etl/pods/web",
            json!({"metadata": {"labels": {"spark-role": "driver", "queue": "nightly"}}}),
        )
        .await;
    cluster.expect(&main, json!({"used": {"cpu": "12"}})).await;
    cluster.expect(&nightly, json!({"used": {"cpu": "19"}})).await;
    cluster.delete(&nightly).await;
    cluster.expect(&main, json!({"used": {"cpu": "31"}})).await;
}

#[tokio::test]
async fn the_spark_operators_crds_may_arrive_and_leave() {
    let cluster = Cluster::bare(&[]).await;
    cluster.install("").await;
    let operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({})).await;
    cluster.create(&driver("etl", "bare", 1)).await;
    cluster.expect(&quota, json!({"used": {"cpu": "1"}})).await;
    for _ in 0..2 {
        cluster.install_stand_ins().await;
        cluster.create(&application("etl", "daily", 2, 3)).await;
        cluster.expect(&quota, json!({"reserved": {"cpu": "7"}})).await;
        for crd in objects::stand_in_crds() {
            cluster.kubectl(&format!("delete crd {}", crd["metadata"]["name"].as_str().unwrap())).ok();
        }
        cluster.expect(&quota, json!({"used": {"cpu": "1"}, "reserved": {"cpu": "0"}})).await;
    }
    operator.expect_metric("sparkquota_watch_stale_seconds", Some(0.0)).await;
}

#[tokio::test]
async fn both_operators_resources_are_joined_to_their_pods() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let quota = cluster.quota("default", json!({})).await;
    let spec = json!({"pyFiles": "local:///pi.py", "sparkConf": {"spark.executor.instances": "1"}, "runtimeVersions": {"sparkVersion": "4.2.0"}});
    let app = cluster
        .create(&objects::object(
            "spark.apache.org/v1",
            "SparkApplication",
            Some("default"),
            "own",
            json!({"spec": spec}),
        ))
        .await;
    cluster.expect(&quota, json!({"reserved": {"cpu": "2", "memory": "2866Mi"}})).await;
    let pod = cluster
        .create(&with(
            driver("default", "own-0", 1),
            json!({"metadata": {"labels": {"spark.operator/spark-app-name": "own"}}}),
        ))
        .await;
    cluster.expect(&quota, json!({"used": {"cpu": "1"}, "reserved": {"cpu": "1"}, "topApps": [{"name": "own"}]})).await;
    cluster.set_status(&app, json!({"currentState": {"currentStateSummary": "ResourceReleased"}})).await;
    cluster.delete(&pod).await;
    cluster.expect(&quota, json!({"reserved": {"cpu": "0"}, "topApps": Value::Null})).await;

    if objects::upstream().is_none() {
        return tools::skip("SPARKQUOTA_UPSTREAM is not set, so the operators' own examples were not applied");
    }
    // kubeflow: 2 × 896, 2 × 896, 3 × 896 and 1024 + 1536. Apache: 1408, 3 × 1433, 1408, and twice 3 × 1408.
    for (operator, cpu, memory) in [("kubeflow", "9", "8832Mi"), ("apache", "24", "24395Mi")] {
        for file in objects::upstream_files(operator, false) {
            cluster.kubectl(&format!("apply --validate=false -f {}", file.display())).ok();
        }
        cluster
            .expect(
                &quota,
                json!({"reserved": {"cpu": cpu, "memory": memory}, "recurring": {"cpu": "2", "memory": "1792Mi"}}),
            )
            .await;
    }
}

#[tokio::test]
async fn a_status_write_leaves_every_other_field_to_whoever_applied_it() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let plain = objects::quota("default", "main", json!({"hard": {"cpu": 1}}));
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "settings", "uid": "1"});
    let metadata = json!({
        "labels": {"team": "a"}, "annotations": {"note": "b"}, "finalizers": ["example.com/keep"], "ownerReferences": [owner],
    });
    let apply = |quota: &Value| {
        let applied = cluster.run(tools::command("kubectl"), "apply --server-side -o json -f -", &quota.to_string());
        serde_json::from_str::<Value>(&applied.ok()).unwrap()
    };
    apply(&with(plain.clone(), json!({"metadata": metadata, "spec": {"hard": {"pods": 1}}})));
    cluster.expect(&plain, json!({"Ready": "True Counting"})).await;

    let stored = apply(&plain);
    assert_eq!(stored["spec"]["hard"], plain["spec"]["hard"]);
    metadata
        .as_object()
        .unwrap()
        .keys()
        .for_each(|field| assert_eq!(stored["metadata"][field], Value::Null, "{field}"));
}

#[tokio::test]
async fn a_status_that_cannot_be_read_is_written_anew() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"hard": {"cpu": 4}})).await;
    cluster.create(&driver("etl", "job", 1)).await;
    cluster.expect(&quota, json!({"used": {"cpu": "1"}})).await;
    let path = format!("{}/status", objects::path_of(&quota));
    let damaged = cluster.patch(&path, json!({"status": {"used": 5, "conditions": "none"}})).await;
    assert_eq!(damaged["status"]["used"], 5);
    cluster.expect(&quota, json!({"used": {"cpu": "1"}, "Ready": "True Counting"})).await;
}
