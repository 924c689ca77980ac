//! `Enforce`: applications wait their turn.

use std::process::Command;

use serde_json::{Value, json};
use sparkquota_e2e::cluster::{HOME, POLICY_FLAGS};
use sparkquota_e2e::objects::{self, application, driver, executor, object, of_kubeflow, owned_by, path_of, with};
use sparkquota_e2e::{Cluster, Job, Player, eventually, pause, tools};

/// The quota fits five applications. The leader is killed once, and its successor frozen past its lease.
async fn a_hundred_applications_finish(cluster: &Cluster, gate: &str) {
    let first = cluster.operator_with("").await;
    first.expect_to_lead().await;
    let second = cluster.operator_with("").await;
    // The API server calls one address here, so this replica serves the webhook. It joins last, and never leads.
    let proxy = sparkquota_e2e::proxy::Proxy::start(cluster).await;
    let access = cluster.operator_access(&proxy.url).await;
    let webhook = cluster.spawn_operator(&tools::built("sparkquota"), &access, &cluster.webhook_flags()).ready().await;
    proxy.inject(sparkquota_e2e::proxy::Fault::CutOff);

    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 15}, "start": "Gang"})).await;
    cluster.expect(&quota, json!({"Enforcing": "True Gated"})).await;
    assert!(cluster.condition(&quota, "Enforcing").await.contains(gate));
    let mut player = Player::new(cluster);
    (0..100).for_each(|id| player.submit(Job::new("etl", format!("job-{id}")).executors(2, 1).lasting(0.3)));
    let audit = player.audit.clone();
    let started = async |count| eventually("jobs start", true, async || audit.borrow().started.len() >= count).await;

    started(20).await;
    drop(first);
    second.expect_to_lead().await;
    let third = cluster.operator_with("").await;
    started(45).await;
    second.signal("STOP");
    third.expect_to_lead().await;
    started(65).await;
    second.signal("CONT");

    player.finish_all().await;
    assert_eq!((player.peak("etl"), audit.borrow().started.len()), (15, 100));
    cluster
        .expect(
            &quota,
            json!({"used": {"pods": "0"}, "reserved": {"pods": "0"}, "waiting": {"pods": "0"}, "Bypassed": null}),
        )
        .await;
    assert!(!second.leads() && !webhook.leads());
}

#[tokio::test(flavor = "multi_thread")]
async fn by_webhook_a_hundred_applications_finish_and_the_limit_is_never_passed() {
    a_hundred_applications_finish(&Cluster::start().await, "the webhook").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn by_policy_a_hundred_applications_finish_and_the_limit_is_never_passed() {
    if tools::have(&["helm"]) {
        let cluster = Cluster::bare(&POLICY_FLAGS).await;
        cluster.install("enforcement.gate=policy").await;
        a_hundred_applications_finish(&cluster, "MutatingAdmissionPolicy").await;
    }
}

#[tokio::test]
async fn waiting_explains_itself_and_costs_no_event_where_there_was_none() {
    let cluster = Cluster::start().await;
    let operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 3.5}})).await;
    let (mut apps, mut drivers) = (Vec::new(), Vec::new());
    for (name, executor_cpu) in [("huge", 9), ("first", 2), ("second", 2)] {
        apps.push(cluster.create(&application("etl", name, executor_cpu, 1)).await);
        cluster.expect(&quota, json!({"waiting": {"pods": if name == "huge" { "2" } else { "4" }}})).await;
        drivers.push(cluster.create(&of_kubeflow(driver("etl", name, 1))).await);
        if name == "first" {
            cluster.expect(&quota, json!({"apps": {"running": 1}})).await;
        }
    }
    let lacks = json!({"resource": "cpu", "need": "3", "free": "500m", "limit": "3500m"});
    let line = json!([{"name": "second", "place": 1, "reason": "QuotaFull", "lacks": lacks}, {"name": "huge", "reason": "NeverFits"}]);
    cluster
        .expect(
            &quota,
            json!({"used": {"cpu": "1"}, "reserved": {"cpu": "2"}, "waiting": {"cpu": "13"}, "waitingApps": line}),
        )
        .await;
    let stamps = cluster.get(&path_of(&drivers[1])).await["metadata"]["annotations"].take();
    assert_eq!([&stamps["sparkquota.io/quota"], &stamps["sparkquota.io/floor"]], ["main", "cpu=3,memory=2Gi,pods=2"]);

    let waiting = "Waiting: Waiting: needs 3 cpu (driver 1 + 1 executor × 2); quota etl/main has 0.5 of 3.5 free. 1st in line. \
         Its start cannot be foreseen.";
    for object in [&apps[2], &drivers[2]] {
        eventually("its event", [waiting], async || cluster.events(object).await).await;
    }
    eventually("it is told", true, async || cluster.events(&apps[0]).await.concat().contains("can never start")).await;
    operator.expect_metric(r#"sparkquota_apps{namespace="etl",quota="main",state="waiting"}"#, Some(2.0)).await;

    cluster.set_status(&drivers[1], json!({"phase": "Succeeded"})).await;
    cluster.expect_released(&drivers[2]).await;
    eventually("it is told", true, async || {
        cluster.events(&apps[2]).await.concat().contains("Released: Started after waiting")
    })
    .await;
    assert_eq!(cluster.events(&drivers[1]).await, Vec::<String>::new());
    operator.expect_metric(r#"sparkquota_wait_seconds_count{role="driver"}"#, Some(2.0)).await;
}

#[tokio::test]
async fn executors_grow_to_the_limit_and_only_those_of_a_live_driver_or_notebook() {
    let cluster = Cluster::start().await;
    let first = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 31}})).await;
    let job = cluster.create(&objects::mounting(driver("etl", "job", 1), "job")).await;
    pause(0.5).await;
    cluster
        .create(&objects::settings(
            "etl",
            "job",
            "spark.dynamicAllocation.enabled=true\nspark.dynamicAllocation.minExecutors=4\n",
        ))
        .await;
    cluster.expect(&quota, json!({"used": {"cpu": "1"}, "reserved": {"cpu": "4", "memory": "5632Mi"}})).await;

    let mut executors = Vec::new();
    for id in 0..100 {
        executors.push(cluster.create(&owned_by(executor("etl", "job", id, 1), &job)).await);
    }
    cluster
        .expect(&quota, json!({"used": {"cpu": "31"}, "waiting": {"cpu": "70"}, "waitingApps": [{"started": true}]}))
        .await;

    cluster.delete(&job).await;
    for executor in &executors[..30] {
        cluster.delete(executor).await;
    }
    let notebook = cluster.create(&objects::pod("etl", "jupyter-driver", 1)).await;
    cluster.expect_released(&cluster.create(&owned_by(executor("etl", "session", 1, 2), &notebook)).await).await;

    // A new process cannot remember the deleted driver, and must come to the same answer, though another pod has its name.
    first.stop().await;
    cluster.create(&objects::pod("etl", job["metadata"]["name"].as_str().unwrap(), 1)).await;
    let operator = cluster.operator().await;
    cluster.expect_released(&cluster.create(&executor("etl", "session", 2, 2)).await).await;
    cluster
        .expect(&quota, json!({"used": {"cpu": "4"}, "waiting": {"cpu": "0"}, "apps": {"running": 1, "waiting": 0}}))
        .await;
    assert!(cluster.is_held(&executors[30]).await);
    assert_eq!(operator.metric(r#"sparkquota_writes_total{kind="release"}"#), Some(1.0));
}

#[tokio::test]
async fn applications_get_warnings_refusals_and_lifted_timeouts_at_apply() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 4}, "start": "Gang"})).await;
    let apply =
        |object: Value| cluster.run(tools::command("kubectl"), "create --validate=false -f -", &object.to_string());
    let warned = |object: Value, warning: &str| {
        let ran = apply(object);
        assert!(ran.code == 0 && ran.err.contains(warning), "{ran:?}");
    };
    warned(application("etl", "huge", 9, 1), "Warning: This application needs 10 cpu (driver 1 + 1 executor × 9)");
    warned(
        with(application("etl", "odd", 1, 1), json!({"spec": {"driver": {"memory": "1.5g"}}})),
        r#"spark.driver.memory: "1.5g" has a fraction"#,
    );

    cluster.patch(&path_of(&quota), json!({"spec": {"whenFull": "Reject"}})).await;
    assert_eq!(apply(application("etl", "fits", 1, 1)).err, "");
    cluster.expect(&quota, json!({"observedGeneration": 2, "waiting": {"cpu": "12"}})).await;
    apply(application("etl", "late", 1, 3))
        .refused("needs 4 cpu (driver 1 + 3 executors × 1); quota etl/main has 2 of 4 free.");

    let timeouts = json!({"applicationTimeoutConfig": {"driverReadyTimeoutMillis": 60000}});
    let spec = json!({"spec": {"sparkConf": {"spark.executor.instances": "1"}, "runtimeVersions": {"sparkVersion": "4.2.0"}, "applicationTolerations": timeouts}});
    let apache = |namespace| object("spark.apache.org/v1", "SparkApplication", Some(namespace), "pi", spec.clone());
    let lifted =
        json!({"driverReadyTimeoutMillis": 60000, "driverStartTimeoutMillis": 0, "executorStartTimeoutMillis": 0});
    assert_eq!(
        cluster.create(&apache("etl")).await["spec"]["applicationTolerations"]["applicationTimeoutConfig"],
        lifted
    );
    let replaced =
        json!({"spec": {"applicationTolerations": {"applicationTimeoutConfig": {"driverStartTimeoutMillis": null}}}});
    let edited = cluster.patch(&path_of(&apache("etl")), replaced).await;
    assert_eq!(edited["spec"]["applicationTolerations"]["applicationTimeoutConfig"], lifted);
    assert_eq!(
        cluster.create(&apache("default")).await["spec"]["applicationTolerations"]["applicationTimeoutConfig"],
        timeouts["applicationTimeoutConfig"]
    );
}

#[tokio::test]
async fn with_the_webhook_down_no_pod_is_refused_and_the_bypass_shows() {
    let cluster = Cluster::start().await;
    let operator = cluster.operator().await;
    cluster.namespace("etl").await;
    cluster.create(&driver("etl", "older", 1)).await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 4}})).await;
    cluster.expect(&quota, json!({"used": {"cpu": "1"}, "Enforcing": "True Gated"})).await;
    // Only a pod that comes over two seconds after the label counts as having passed the gate.
    pause(5.0).await;
    operator.stop().await;

    let pod = cluster.tenant("etl", "ann").await.create(&driver("etl", "lucky", 8)).await;
    assert!(!objects::is_held(&pod));
    let operator = cluster.operator().await;
    cluster
        .expect(&quota, json!({"used": {"cpu": "9"}, "Bypassed": "True PodsNotGated", "Exceeded": "True OverLimit"}))
        .await;
    assert!(cluster.condition(&quota, "Bypassed").await.starts_with("1 running pod(s), such as lucky-driver,"));
    operator.expect_metric("sparkquota_bypassed_pods", Some(1.0)).await;

    cluster.kubectl("delete mutatingwebhookconfiguration sparkquota").ok();
    cluster.expect(&quota, json!({"Enforcing": "False GateMissing"})).await;
    operator
        .expect_metric(r#"sparkquota_condition{namespace="etl",quota="main",condition="Enforcing"}"#, Some(0.0))
        .await;
}

#[tokio::test]
async fn observing_again_deleting_the_quota_and_uninstalling_each_release_everything() {
    let cluster = Cluster::start().await;
    let operator = cluster.operator().await;
    let (mut quotas, mut pods) = (Vec::new(), Vec::new());
    for namespace in ["observed", "deleted", "uninstalled"] {
        quotas.push(cluster.quota(namespace, json!({"mode": "Enforce", "hard": {"cpu": 0}})).await);
        pods.push(cluster.create(&driver(namespace, "job", 1)).await);
    }
    let labelled = || cluster.kubectl("get namespaces -l sparkquota.io/enforce -o name").ok();
    cluster.patch(&path_of(&quotas[0]), json!({"spec": {"mode": "Observe"}})).await;
    cluster.delete(&quotas[1]).await;
    cluster.expect_released(&pods[0]).await;
    cluster.expect_released(&pods[1]).await;
    eventually("labels", "namespace/uninstalled\n", async || labelled()).await;

    operator.stop().await;
    assert!(cluster.is_held(&pods[2]).await);
    cluster.kubectl("apply -f manifests/uninstall.yaml").ok();
    cluster
        .account(HOME, "sparkquota-uninstall", &[])
        .await
        .run(Command::new(tools::built("sparkquota")), "uninstall", "")
        .ok();
    assert_eq!((cluster.is_held(&pods[2]).await, labelled()), (false, String::new()));
}

#[tokio::test]
async fn an_overlapping_resource_quota_is_reported_and_the_documented_recipe_ends_it() {
    if !tools::have(&["kube-controller-manager"]) {
        return;
    }
    let cluster = Cluster::start().await;
    let (_operator, _controller) = (cluster.operator().await, cluster.controller("resourcequota"));
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 2}})).await;
    let native = cluster
        .create(&object("v1", "ResourceQuota", Some("etl"), "everything", json!({"spec": {"hard": {"cpu": 2}}})))
        .await;
    cluster.expect(&quota, json!({"Overlap": "True ResourceQuota"})).await;
    cluster.expect(&native, json!({"used": {"cpu": "0"}})).await;
    let refuses = async |pod: &Value| {
        cluster.try_create(pod).await.is_err_and(|failure| failure.message.contains("exceeded quota"))
    };
    assert!(refuses(&executor("etl", "job", 1, 3)).await);

    let page = std::fs::read_to_string(tools::workspace().join("docs/enforcing.md")).unwrap();
    cluster.delete(&native).await;
    cluster
        .apply(
            page.split("```yaml").find(|block| block.contains("scopeSelector:")).unwrap().split("```").next().unwrap(),
        )
        .ok();
    cluster.expect(&quota, json!({"Overlap": null})).await;
    cluster
        .expect(&object("v1", "ResourceQuota", Some("etl"), "not-spark", json!({})), json!({"used": {"cpu": "0"}}))
        .await;
    assert!(objects::is_held(
        &cluster.create(&with(executor("etl", "job", 1, 300), json!({"spec": {"priorityClassName": "spark"}}))).await
    ));
    assert!(refuses(&objects::pod("etl", "web", 300)).await);
}

#[tokio::test]
async fn a_notebook_labelled_as_a_driver_and_a_connect_server_each_count_as_one_application() {
    let cluster = Cluster::start().await;
    let operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "maxRunningApps": 1})).await;
    let labelled = |pod, labels: Value| with(pod, json!({"metadata": {"labels": labels}}));
    let notebook = cluster.create(&labelled(objects::pod("etl", "notebook", 1), json!({"spark-role": "driver"}))).await;
    cluster.expect_released(&notebook).await;
    let own = cluster.create(&owned_by(executor("etl", "a-session", 1, 2), &notebook)).await;
    cluster.expect_released(&own).await;

    let of_server = |pod, role| labelled(pod, json!({"spark-role": role, "sparkoperator.k8s.io/connect-name": "sql"}));
    cluster.create(&of_server(objects::pod("etl", "sql-server", 1), "connect-server")).await;
    let three = json!({"metadata": {"annotations": {"sparkquota.io/min-executors": "3"}}});
    cluster.create(&with(of_server(executor("etl", "sql", 1, 2), "executor"), three)).await;
    // A new process lists the notebook's executor before the notebook.
    operator.stop().await;
    let _operator = cluster.operator().await;
    cluster.expect_released(&cluster.create(&owned_by(executor("etl", "a-session", 2, 2), &notebook)).await).await;
    let top = json!([{"name": "notebook", "cpu": "5"}, {"name": "sql", "cpu": "1"}]);
    cluster.expect(&quota, json!({"topApps": top, "waitingApps": [{"name": "sql", "reason": "MaxRunningApps"}]})).await;
    let explained = cluster.plugin(&format!("explain -n etl {}", own["metadata"]["name"].as_str().unwrap())).ok();
    assert!(explained.starts_with("notebook is not waiting. It has 5 cpu"), "{explained}");

    for pod in [own, executor("etl", "a-session", 2, 2), notebook] {
        cluster.delete(&pod).await;
    }
    cluster.expect(&quota, json!({"used": {"cpu": "3"}, "reserved": {"cpu": "4"}, "apps": {"running": 1}})).await;
}

#[tokio::test]
async fn by_policy_apaches_timeouts_are_lifted_with_no_operator_running() {
    if !tools::have(&["helm"]) {
        return;
    }
    let cluster = Cluster::bare(&POLICY_FLAGS).await;
    cluster.install_launchers().await;
    cluster.install("enforcement.gate=policy").await;
    cluster.kubectl("label namespace default sparkquota.io/enforce=true").ok();
    let path = "/apis/spark.apache.org/v1/namespaces/default/sparkapplications?dryRun=All";
    for ready in [None, Some(60000)] {
        let own = ready.map(|millis| json!({"applicationTimeoutConfig": {"driverReadyTimeoutMillis": millis}}));
        let spec = json!({"spec": {"runtimeVersions": {"sparkVersion": "4.2.0"}, "applicationTolerations": own}});
        let app = object("spark.apache.org/v1", "SparkApplication", Some("default"), "pi", spec);
        let lifted = json!({"driverReadyTimeoutMillis": ready.unwrap_or(0), "driverStartTimeoutMillis": 0, "executorStartTimeoutMillis": 0});
        let admitted = async || {
            cluster
                .post(path, &app)
                .await
                .map(|mut app| app["spec"]["applicationTolerations"]["applicationTimeoutConfig"].take())
        };
        eventually("its timeouts", Ok(lifted), admitted).await;
        if ready.is_some() {
            let stored = cluster.create(&app).await;
            let edited = cluster.patch(&path_of(&stored), json!({"spec": {"applicationTolerations": null}})).await;
            assert_eq!(
                edited["spec"]["applicationTolerations"]["applicationTimeoutConfig"]["driverStartTimeoutMillis"],
                0
            );
        }
    }
}
