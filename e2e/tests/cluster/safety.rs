//! Waiting and preemption kill no job. `cargo spark-test` shows the same with real Spark.

use serde_json::{Value, json};
use sparkquota_e2e::cluster::POLICY_FLAGS;
use sparkquota_e2e::objects::{self, application, driver, executor, object, owned_by, path_of, pool, with};
use sparkquota_e2e::{Cluster, Job, Player, eventually, kueue, pause, tools};

/// A running executor on a node, so that it is given its grace.
async fn run_executor(cluster: &Cluster, driver: &Value, id: usize, spec: Value) -> Value {
    let labels = json!({"labels": {"spark-exec-id": id.to_string()}});
    let pod = with(owned_by(executor("ads", "bidding", id, 1), driver), json!({"metadata": labels, "spec": spec}));
    cluster.expect_released(&cluster.create(&pod).await).await;
    let binding = json!({"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": "node"}});
    cluster.post(&format!("{}/binding", path_of(&pod)), &binding).await.unwrap();
    cluster.set_status(&pod, json!({"phase": "Running"})).await;
    pod
}

/// Its executor id, and its grace if it is terminating.
async fn fate(cluster: &Cluster, pod: &Value) -> (String, Option<i64>) {
    let meta = cluster.get(&path_of(pod)).await["metadata"].take();
    (meta["labels"]["spark-exec-id"].as_str().unwrap().to_owned(), meta["deletionGracePeriodSeconds"].as_i64())
}

#[tokio::test]
async fn a_victim_is_hidden_from_sparks_count_its_driver_is_told_and_a_decommissioning_is_respected() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let preemption = json!({"policy": "Guarantee", "guaranteeTimeoutSeconds": 0});
    cluster.create(&pool("all", json!({"hard": {"cpu": 5}, "preemption": preemption}))).await;
    cluster.quota("ads", json!({"mode": "Enforce", "pool": "all"})).await;
    cluster.quota("research", json!({"mode": "Enforce", "pool": "all", "guaranteed": {"cpu": 3}})).await;
    let bidding = cluster.create(&driver("ads", "bidding", 1)).await;
    let hook = json!({"lifecycle": {"preStop": {"exec": {"command": ["/opt/decom.sh"]}}}});
    let hooked = with(bidding["spec"]["containers"][0].clone(), hook);
    let decommissioned = |seconds: u32| json!({"terminationGracePeriodSeconds": seconds, "containers": [hooked]});
    let first = run_executor(&cluster, &bidding, 1, json!({})).await;
    let plain = run_executor(&cluster, &bidding, 2, json!({"terminationGracePeriodSeconds": 300})).await;
    let brief = run_executor(&cluster, &bidding, 3, decommissioned(12)).await;
    let slow = run_executor(&cluster, &bidding, 4, decommissioned(300)).await;

    // The newest is slow to go, so it goes last.
    let needing = |cpu| executor("research", &format!("needs-{cpu}"), 1, cpu);
    cluster.create(&needing(2)).await;
    eventually("the plain one", ("EXECID".to_owned(), Some(30)), async || fate(&cluster, &plain).await).await;
    eventually("it decommissions", ("3".to_owned(), Some(12)), async || fate(&cluster, &brief).await).await;
    eventually("it overruns", ("EXECID".to_owned(), Some(12)), async || fate(&cluster, &brief).await).await;
    assert_eq!(fate(&cluster, &slow).await, ("4".to_owned(), None));
    for pod in [&plain, &brief] {
        cluster.delete(pod).await;
    }
    cluster.expect_released(&needing(2)).await;

    cluster.create(&needing(1)).await;
    eventually("the slow one", ("4".to_owned(), Some(300)), async || fate(&cluster, &slow).await).await;
    assert_eq!(fate(&cluster, &first).await, ("1".to_owned(), None));
    let lost = "ExecutorPreempted: Lost executor bidding-exec-4: quota research/main needs the room to reach its guarantee. \
                Its tasks are run again.";
    eventually("the driver's events", (3, Some(lost.to_owned())), async || {
        let mut events = cluster.events(&bidding).await;
        (events.len(), events.pop())
    })
    .await;
}

async fn a_driver_gets_the_defaults_that_it_does_not_set(cluster: &Cluster) {
    let _operator = cluster.operator().await;
    cluster.quota("etl", json!({"mode": "Enforce"})).await;
    let text = |stored: &Value| stored["data"]["spark.properties"].as_str().unwrap().to_owned();
    let own = "spark.kubernetes.allocation.maxPendingPods=7\n";
    let all = "# Defaults from SparkQuota\nspark.kubernetes.allocation.maxPendingPods=150\n\
               spark.scheduler.minRegisteredResourcesRatio=0.000001\nspark.stage.maxConsecutiveAttempts=20\n\
               spark.scheduler.barrier.maxConcurrentTasksCheck.maxFailures=5760\n";
    let rest = all.replace("spark.kubernetes.allocation.maxPendingPods=150\n", "");
    for (name, given, expected) in [
        ("spark-drv-1-conf-map", "a=b", format!("{all}a=b")),
        ("spark-drv-2-conf-map", own, format!("{rest}{own}")),
        ("spark-exec-1-conf-map", "a=b", "a=b".to_owned()),
        ("mine", "a=b", "a=b".to_owned()),
    ] {
        // As Spark and its operators do: immutable, and applied more than once.
        let settings = with(objects::settings("etl", name, given), json!({"immutable": true}));
        for _ in 0..2 {
            cluster
                .run(tools::command("kubectl"), "apply --server-side --force-conflicts -f -", &settings.to_string())
                .ok();
            assert_eq!(text(&cluster.get(&path_of(&settings)).await), expected);
        }
    }

    let older = with(objects::settings("default", "spark-drv-3-conf-map", "a=b"), json!({"immutable": true}));
    cluster.create(&older).await;
    cluster.quota("default", json!({"mode": "Enforce"})).await;
    assert_eq!(text(&cluster.patch(&path_of(&older), json!({"metadata": {"labels": {"a": "b"}}})).await), "a=b");
}

#[tokio::test]
async fn by_webhook_a_driver_gets_the_defaults_that_it_does_not_set() {
    a_driver_gets_the_defaults_that_it_does_not_set(&Cluster::start().await).await;
}

#[tokio::test]
async fn by_policy_a_driver_gets_the_defaults_that_it_does_not_set() {
    if tools::have(&["helm"]) {
        let cluster = Cluster::bare(&POLICY_FLAGS).await;
        cluster.install("enforcement.gate=policy").await;
        a_driver_gets_the_defaults_that_it_does_not_set(&cluster).await;
    }
}

#[tokio::test]
async fn held_pods_that_pile_up_in_client_mode_raise_a_condition() {
    let cluster = Cluster::start().await;
    let operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 2}})).await;
    for id in 1..=202 {
        cluster.create(&executor("etl", "notebook", id, 1)).await;
    }
    cluster.expect(&quota, json!({"waiting": {"pods": "200"}, "PiledUp": null})).await;
    cluster.create(&executor("etl", "notebook", 203, 1)).await;
    cluster.expect(&quota, json!({"PiledUp": "True TooManyHeldPods"})).await;
    assert!(cluster.condition(&quota, "PiledUp").await.starts_with("Application notebook has 201 held pods"));
    operator
        .expect_metric(r#"sparkquota_condition{namespace="etl",quota="main",condition="PiledUp"}"#, Some(1.0))
        .await;
}

/// The gateways are played: each driver has the label that its gateway gives, and is deleted as the gateway would.
#[tokio::test]
async fn a_held_driver_that_is_deleted_names_the_likely_timeout_and_a_visible_one_is_warned_of() {
    let cluster = Cluster::start().await;
    let operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "maxRunningApps": 1})).await;
    let running = cluster.create(&driver("etl", "running", 1)).await;
    cluster.expect_released(&running).await;
    for (gateway, label, setting) in [
        ("airflow", "spark_kubernetes_operator", "startup_timeout_seconds"),
        ("kyuubi", "kyuubi-unique-tag", "kyuubi.session.engine.initialize.timeout"),
        ("livy", "spark-app-tag", "livy.rsc.server.connect.timeout"),
        ("unknown", "team", "a start timeout"),
    ] {
        let pod =
            cluster.create(&with(driver("etl", gateway, 1), json!({"metadata": {"labels": {label: "True"}}}))).await;
        cluster.expect(&quota, json!({"waitingApps": [{"name": gateway}]})).await;
        cluster.kubectl(&format!("delete pod -n etl {gateway}-driver")).ok();
        let told = format!("DeletedWhileHeld: Driver {gateway}-driver was deleted after waiting");
        for object in [&pod, &quota] {
            let is_told =
                async || cluster.events(object).await.iter().any(|it| it.starts_with(&told) && it.contains(setting));
            eventually(setting, true, is_told).await;
        }
        operator.expect_metric(&format!(r#"sparkquota_abandoned_drivers_total{{gateway="{gateway}""#), Some(1.0)).await;
    }
    cluster.delete(&running).await;
    cluster.expect(&quota, json!({"apps": {"running": 0}})).await;
    assert_eq!(operator.metric("sparkquota_abandoned_drivers_total"), Some(4.0));

    let apache = |millis: u32| {
        let timeouts = json!({"applicationTimeoutConfig": {"driverStartTimeoutMillis": millis}});
        let spec = json!({"runtimeVersions": {"sparkVersion": "4.2.0"}, "applicationTolerations": timeouts});
        object("spark.apache.org/v1", "SparkApplication", Some("etl"), "pi", json!({"spec": spec}))
    };
    let replacing = json!({"schedule": "@daily", "concurrencyPolicy": "Replace", "template": application("etl", "a", 1, 1)["spec"]});
    let schedule = object(
        "sparkoperator.k8s.io/v1beta2",
        "ScheduledSparkApplication",
        Some("etl"),
        "often",
        json!({"spec": replacing}),
    );
    let of_airflow = json!({"spec": {"driver": {"labels": {"spark_kubernetes_operator": "True"}}}});
    for (object, warning) in [
        (apache(300_000), "driverStartTimeoutMillis: 300000 fails it"),
        (apache(0), ""),
        (schedule, "concurrencyPolicy: Replace"),
        (with(application("etl", "task", 1, 1), of_airflow), "startup_timeout_seconds"),
    ] {
        let ran = cluster.run(
            tools::command("kubectl"),
            "create --dry-run=server --validate=false -f -",
            &object.to_string(),
        );
        assert!(ran.code == 0 && ran.err.contains(warning) && ran.err.is_empty() == warning.is_empty(), "{ran:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn kueue_and_sparkquota_gate_the_same_jobs_and_all_finish() {
    let Some(given) = kueue::given() else { return tools::skip("KUEUE_BINARY and KUEUE_CRDS are not set") };
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 6}})).await;
    // Room for every driver and two executors, so that each of the two systems is at times the tighter one.
    let _kueue = kueue::start(&cluster, given, &["etl".to_owned()], 10).await;
    let probe = with(driver("etl", "probe", 1), json!({"metadata": {"labels": {kueue::QUEUE_LABEL: "main"}}}));
    let admitted = cluster.post("/api/v1/namespaces/etl/pods?dryRun=All", &probe).await.unwrap();
    let gates = admitted["spec"]["schedulingGates"].to_string();
    assert!(gates.contains("kueue.x-k8s.io/admission") && gates.contains("sparkquota.io/admission"), "{gates}");

    let mut player = Player::new(&cluster);
    for job in 0..8 {
        player.submit(
            Job::new("etl", format!("job-{job}")).executors(3, 1).lasting(2.0).with_label(kueue::QUEUE_LABEL, "main"),
        );
        pause(0.1).await;
    }
    player.finish_all().await;
    assert!(player.peak("etl") <= 6 && player.audit.borrow().started.len() == 8, "{:?}", player.audit.borrow().peak);
    cluster.expect(&quota, json!({"used": {"pods": "0"}, "waiting": {"pods": "0"}, "Bypassed": null})).await;
}
