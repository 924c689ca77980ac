//! A limit holds while the objects behind it are missing, replaced or unreadable.

use http::Method;
use serde_json::{Value, json};
use sparkquota_e2e::objects::{
    self, application, driver, executor, is_held, node, object, owned_by, path_of, pool, with,
};
use sparkquota_e2e::{Cluster, Operator, eventually, pause, tools};
use sparkquota_reconciler::api;

const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/sparkquota";

async fn operator_with_grace(cluster: &Cluster, seconds: u32) -> Operator {
    cluster.operator_with(&format!("{} --grace-seconds={seconds}", cluster.webhook_flags())).await
}

/// Thirty drivers in `etl`, each with a floor of 2 cpu.
async fn submit_thirty(cluster: &Cluster) {
    for job in 0..30 {
        cluster.create(&driver("etl", &format!("job-{job}"), 1)).await;
    }
}

async fn released(cluster: &Cluster) -> usize {
    cluster.list("/api/v1/namespaces/etl/pods").await.iter().filter(|pod| !is_held(pod)).count()
}

fn running(count: usize) -> Value {
    json!({"apps": {"running": count, "waiting": 30 - count}})
}

fn warnings(cluster: &Cluster, object: &Value) -> String {
    let applied = cluster.apply(&object.to_string());
    assert_eq!(applied.code, 0, "{}", applied.err);
    applied.err
}

#[tokio::test]
async fn a_deleted_pool_keeps_its_limits_for_a_grace_period_and_across_a_failover() {
    let cluster = Cluster::start().await;
    let operator = operator_with_grace(&cluster, 600).await;
    let all = pool("all", json!({"hard": {"cpu": 4}}));
    cluster.create(&all).await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "pool": "all", "hard": {"cpu": 20}})).await;
    submit_thirty(&cluster).await;
    cluster.expect(&quota, running(2)).await;

    cluster.delete(&all).await;
    cluster.create(&all).await;
    cluster.expect(&all, running(2)).await;
    cluster.delete(&all).await;
    cluster.expect(&quota, with(running(2), json!({"Ready": "False PoolDeleted"}))).await;

    operator.stop().await;
    let operator = operator_with_grace(&cluster, 600).await;
    cluster.delete(&driver("etl", "job-0", 1)).await;
    cluster.expect(&quota, json!({"apps": {"running": 2, "waiting": 27}, "Ready": "False PoolDeleted"})).await;

    operator.stop().await;
    let _operator = operator_with_grace(&cluster, 1).await;
    cluster.expect(&quota, json!({"apps": {"running": 10}, "Ready": "False PoolNotFound"})).await;
}

#[tokio::test]
async fn a_deleted_quota_holds_its_queue_for_a_grace_period_and_across_a_failover() {
    let cluster = Cluster::start().await;
    let operator = operator_with_grace(&cluster, 600).await;
    let spec = json!({"mode": "Enforce", "hard": {"cpu": 4}});
    let quota = cluster.quota("etl", spec.clone()).await;
    submit_thirty(&cluster).await;
    cluster.expect(&quota, running(2)).await;

    // Under another name too, and pods are gated meanwhile.
    cluster.delete(&quota).await;
    pause(1.0).await;
    assert!(is_held(
        &cluster.post("/api/v1/namespaces/etl/pods?dryRun=All", &driver("etl", "probe", 1)).await.unwrap()
    ));
    let renamed = cluster.create(&objects::quota("etl", "renamed", spec.clone())).await;
    cluster.expect(&renamed, running(2)).await;
    let names =
        async || cluster.get("/api/v1/namespaces/etl").await["metadata"]["annotations"]["sparkquota.io/quotas"].take();
    eventually("the namespace names its quotas", "renamed", names).await;

    operator.stop().await;
    cluster.delete(&renamed).await;
    let operator = operator_with_grace(&cluster, 600).await;
    cluster.quota("other", spec).await;
    cluster.expect_released(&cluster.create(&driver("other", "job", 1)).await).await;
    assert_eq!(released(&cluster).await, 2);

    operator.stop().await;
    let _operator = operator_with_grace(&cluster, 1).await;
    eventually("released", 30, async || released(&cluster).await).await;
}

#[tokio::test]
async fn a_quota_whose_pool_is_misspelt_is_warned_and_starts_one_application_at_a_time() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    cluster.namespace("etl").await;
    let quota = objects::quota("etl", "main", json!({"mode": "Enforce", "pool": "al"}));
    let warning = r#"Warning: Pool "al" does not exist. Until it does, one application runs at a time."#;
    assert_eq!(warnings(&cluster, &quota).trim(), warning);
    cluster.await_gate("etl").await;
    submit_thirty(&cluster).await;
    for id in 1..=3 {
        cluster.create(&executor("etl", "job-0", id, 1)).await;
    }
    cluster.expect(&quota, with(running(1), json!({"used": {"cpu": "2"}, "waiting": {"cpu": "60"}}))).await;
    assert_eq!(cluster.status(&quota).await["waitingApps"][0]["reason"], "UnknownCapacity");

    assert!(
        warnings(&cluster, &pool("child", json!({"parent": "nowhere"}))).contains(r#"Pool "nowhere" does not exist"#)
    );
    assert_eq!(warnings(&cluster, &pool("al", json!({"hard": {"cpu": 4}}))), "");
    cluster.expect(&quota, json!({"Ready": "True Counting", "available": {"cpu": "0"}})).await;
}

#[tokio::test]
async fn without_nodes_the_last_capacity_holds_and_then_one_application_goes_at_a_time() {
    let cluster = Cluster::start().await;
    let _operator = operator_with_grace(&cluster, 6).await;
    let all = cluster.create(&pool("all", json!({"capacityFrom": {"nodeSelector": {}}}))).await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "pool": "all"})).await;
    submit_thirty(&cluster).await;
    cluster.expect(&all, with(running(1), json!({"Ready": "False NoNodes"}))).await;
    cluster.create(&node("a", 4)).await;
    cluster.expect(&quota, running(2)).await;

    cluster.delete(&node("a", 4)).await;
    pause(0.5).await;
    cluster.delete(&driver("etl", "job-0", 1)).await;
    cluster.expect(&all, json!({"Ready": "False NoNodes", "apps": {"running": 2, "waiting": 27}})).await;
    for job in ["job-1", "job-2"] {
        cluster.delete(&driver("etl", job, 1)).await;
    }
    cluster.expect(&all, json!({"apps": {"running": 1, "waiting": 26}})).await;
}

#[tokio::test]
async fn a_tenant_is_told_what_the_operator_knows_of_a_pools_nodes() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let all = cluster.create(&pool("all", json!({"hard": {"cpu": 100}, "capacityFrom": {"nodeSelector": {}}}))).await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "pool": "all"})).await;
    let tenant = cluster.tenant("etl", "bob").await;
    cluster.expect_released(&cluster.create(&driver("etl", "first", 1)).await).await;
    let outlook = |options: &str| {
        let ran = tenant.plugin(&format!("estimate -n etl -o json -- {options} app.jar"));
        serde_json::from_str::<Value>(&ran.out).unwrap()["items"][0]["outlook"]["startsNow"].clone()
    };
    cluster.expect(&quota, json!({"pools": [{"capacityUnknown": true, "apps": {"running": 1}}]})).await;
    assert_eq!(outlook("--executor-memory 1g"), false);

    cluster.create(&node("a", 200)).await;
    cluster.expect(&all, json!({"hard": {"cpu": "100"}, "nodes": {"cpu": "200"}})).await;
    cluster.expect(&quota, json!({"pools": [{"nodes": {"cpu": "200"}}]})).await;
    assert_eq!(outlook("--executor-memory 1g"), true);
    // Spark refuses so small a heap, and a job that would fail is not said to start.
    assert_eq!(outlook("--executor-memory 100m"), Value::Null);
}

#[tokio::test]
async fn a_quota_with_a_bad_field_is_not_drawn_inside_a_pool_that_it_is_not_in() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    cluster.create(&pool("all", json!({"hard": {"cpu": 4}}))).await;
    let quota = cluster.quota("etl", json!({"pool": "all", "budget": {"timeZone": "Mars/Olympus"}})).await;
    cluster.expect(&quota, json!({"Ready": "False ObserveInPool"})).await;
    assert!(cluster.condition(&quota, "Ready").await.contains("Mars/Olympus"));
    assert!(!cluster.plugin("tree all -A").ok().contains("etl/main"));
}

#[tokio::test]
async fn capacity_is_the_usable_nodes_less_what_daemon_sets_take() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let dead = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    for node in [
        node("a", 8),
        node("b", 8),
        with(node("c", 8), json!({"spec": {"unschedulable": true}})),
        with(node("d", 8), dead),
    ] {
        cluster.create(&node).await;
    }
    let daemon_set = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "logs", "uid": "1"}});
    let on =
        |node: &str| with(objects::pod("kube-system", &format!("on-{node}"), 1), json!({"spec": {"nodeName": node}}));
    for pod in [owned_by(on("a"), &daemon_set), owned_by(on("c"), &daemon_set)] {
        cluster.create(&pod).await;
    }
    let all = cluster.create(&pool("all", json!({"capacityFrom": {"nodeSelector": {}}}))).await;
    cluster.expect(&all, json!({"available": {"cpu": "15", "pods": "219"}})).await;

    cluster.create(&on("b")).await;
    cluster.patch(&path_of(&node("c", 8)), json!({"spec": {"unschedulable": null}})).await;
    cluster.expect(&all, json!({"available": {"cpu": "22"}})).await;
    cluster.delete(&on("a")).await;
    cluster.expect(&all, json!({"available": {"cpu": "23"}})).await;
}

#[tokio::test]
async fn enforcing_is_false_while_the_webhook_cannot_be_reached_and_what_passes_holds_back_the_rest() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 4}})).await;
    cluster.expect(&quota, json!({"Enforcing": "True Gated"})).await;

    // It plays a firewall: connections are accepted by the kernel, and never answered.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let working = cluster.get(WEBHOOKS).await["webhooks"].take();
    let [from, to] = [cluster.webhook_port, silent.local_addr().unwrap().port()].map(|port| format!(":{port}/"));
    let broken: Value = serde_json::from_str(&working.to_string().replace(&from, &to)).unwrap();
    cluster.patch(WEBHOOKS, json!({"webhooks": broken})).await;
    cluster.expect(&quota, json!({"Enforcing": "False GateUnreachable"})).await;
    let lucky = cluster.create(&executor("etl", "lucky", 1, 8)).await;
    cluster.expect(&quota, json!({"used": {"cpu": "8"}, "Bypassed": "True PodsNotGated"})).await;

    cluster.patch(WEBHOOKS, json!({"webhooks": working})).await;
    cluster.expect(&quota, json!({"Enforcing": "True Gated"})).await;
    let next = cluster.create(&driver("etl", "next", 1)).await;
    cluster.expect(&quota, json!({"waitingApps": [{"name": "next", "reason": "QuotaFull"}]})).await;
    cluster.delete(&lucky).await;
    cluster.expect_released(&next).await;
    assert!(!cluster.kubectl("get events -n etl").ok().contains("Probe"));

    let mut rules = cluster.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/sparkquota").await["rules"].take();
    rules.as_array_mut().unwrap().retain(|rule| rule["resources"][0] != "events");
    cluster.patch("/apis/rbac.authorization.k8s.io/v1/clusterroles/sparkquota", json!({"rules": rules})).await;
    cluster.expect(&quota, json!({"Enforcing": "False ProbeRefused"})).await;
}

#[tokio::test]
async fn a_replaced_webhook_configuration_or_namespace_is_repaired_on_the_watch_event() {
    let cluster = Cluster::start().await;
    // With this lease the certificate is checked only every 40 s.
    let operator = cluster.operator_with(&format!("{} --lease-seconds=120", cluster.webhook_flags())).await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 4}})).await;
    for _ in 0..2 {
        let mut bare = cluster.get(WEBHOOKS).await;
        for webhook in bare["webhooks"].as_array_mut().unwrap() {
            webhook["clientConfig"]["caBundle"].take();
        }
        api::store::<Value>(&cluster.client, Method::PUT, WEBHOOKS, &bare).await.unwrap();
        let is_trusted = async || cluster.get(WEBHOOKS).await["webhooks"][0]["clientConfig"]["caBundle"].is_string();
        sparkquota_e2e::eventually_within(std::time::Duration::from_secs(15), "its bundle", true, is_trusted).await;
    }

    // The operator is paused, so that a pod surely passes while the label is off.
    pause(3.0).await;
    operator.signal("STOP");
    let namespace = object("v1", "Namespace", None, "etl", json!({}));
    cluster.run(tools::command("kubectl"), "replace -f -", &namespace.to_string()).ok();
    pause(1.0).await;
    assert!(!is_held(&cluster.create(&driver("etl", "lucky", 1)).await));
    operator.signal("CONT");
    cluster.await_gate("etl").await;
    cluster.expect(&quota, json!({"Enforcing": "True Gated", "Bypassed": "True PodsNotGated"})).await;
}

#[tokio::test]
async fn a_resize_past_a_limit_is_refused_and_one_within_it_is_not() {
    let cluster = Cluster::start().await;
    let operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"memory": "4Gi"}})).await;
    let pods = [1, 2].map(|id| executor("etl", "job", id, 1));
    for pod in &pods {
        cluster.expect_released(&cluster.create(pod).await).await;
    }
    let resize = async |pod: &Value, memory: &str| {
        let patch = json!({"spec": {"containers": [{"name": "spark", "resources": {"requests": {"memory": memory}}}]}});
        let resized =
            api::patch(&cluster.client, &format!("{}/resize", path_of(pod)), api::STRATEGIC_PATCH, &patch).await;
        resized.map(drop).map_err(|failure| failure.message)
    };
    let refusal = resize(&pods[0], "64Gi").await.unwrap_err();
    assert!(refusal.ends_with("the resize needs 63Gi more memory; quota etl/main has 2Gi of 4Gi free."), "{refusal}");
    let both = tokio::join!(resize(&pods[0], "3Gi"), resize(&pods[1], "3Gi"));
    assert!(both.0.is_ok() != both.1.is_ok(), "{both:?}");
    cluster.expect(&quota, json!({"used": {"memory": "4Gi"}})).await;
    resize(&pods[0], "512Mi").await.unwrap();

    operator.stop().await;
    assert!(resize(&pods[0], "64Gi").await.unwrap_err().contains("resizes.sparkquota.io"));
}

#[tokio::test]
async fn a_pod_with_thirty_devices_cannot_hide_its_gpus_and_a_budget_of_nothing_starts_nothing() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"nvidia.com/gpu": 1}})).await;
    let with_devices = |name: &str, others: usize| {
        let devices = (0..others).map(|device| (format!("a.example/device-{device}"), json!(1)));
        let limits: Value = devices.chain([("nvidia.com/gpu".to_owned(), json!(8))]).collect();
        let mut pod = executor("etl", name, 1, 1);
        pod["spec"]["containers"][0]["resources"]["limits"] = limits;
        pod
    };
    for others in [28, 29, 30, 300] {
        let pod = cluster.create(&with_devices(&format!("with-{others}"), others)).await;
        cluster.expect(&quota, json!({"used": {"pods": "0"}, "waitingApps": [{"name": format!("with-{others}"), "reason": "NeverFits"}]})).await;
        cluster.delete(&pod).await;
    }
    let observed = cluster.quota("observed", json!({})).await;
    cluster.create(&with(with_devices("many", 30), json!({"metadata": {"namespace": "observed"}}))).await;
    cluster.expect(&observed, json!({"Unsizable": "True UnsizableApplication"})).await;

    let broke = cluster.quota("broke", json!({"mode": "Enforce", "budget": {"hours": {"cpu": 0}}})).await;
    cluster.create(&driver("broke", "first", 1)).await;
    cluster.expect(&broke, json!({"BudgetSpent": "True Spent", "waitingApps": [{"reason": "BudgetSpent"}]})).await;
}

#[tokio::test]
async fn a_spec_that_cannot_be_decoded_keeps_its_limits() {
    let cluster = Cluster::start().await;
    let operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 4}})).await;
    submit_thirty(&cluster).await;
    cluster.expect(&quota, running(2)).await;

    // As a later release's CRD would allow.
    let field = |name: &str| format!("/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/{name}/enum");
    let wider = ["mode", "ordering"].map(|name| json!({"op": "remove", "path": field(name)}));
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/sparkquotas.sparkquota.io";
    api::patch(&cluster.client, crd, api::JSON_PATCH, &json!(wider)).await.unwrap();
    let later = json!({"spec": {"mode": "Strict", "ordering": "Shortest", "hard": {"cpu": 6}}});
    eventually("it is stored", true, async || cluster.try_patch(&path_of(&quota), later.clone()).await.is_ok()).await;
    cluster.expect(&quota, with(running(2), json!({"observedGeneration": 2, "Ready": "False InvalidSpec"}))).await;
    assert!(cluster.condition(&quota, "Ready").await.ends_with("The last spec that could be read applies."));

    // A new process never saw that spec, and takes what it can read of this one.
    operator.stop().await;
    let _operator = cluster.operator().await;
    cluster.expect(&quota, with(running(3), json!({"Ready": "False InvalidSpec", "Enforcing": "True Gated"}))).await;
}

#[tokio::test]
async fn a_blanket_quota_is_warned_of_and_takes_no_running_job() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let own = cluster.quota("etl", json!({"hard": {"cpu": 9}})).await;
    cluster.create(&driver("etl", "running", 2)).await;
    cluster.expect(&own, json!({"used": {"cpu": "2"}})).await;
    pause(1.0).await;

    let blanket = objects::quota("etl", "default", json!({"hard": {"cpu": 1}}));
    assert!(
        warnings(&cluster, &blanket)
            .contains("Quota etl/default takes every new application that quota etl/main could")
    );
    pause(2.0).await;
    cluster.create(&driver("etl", "new", 1)).await;
    cluster.expect(&blanket, json!({"used": {"cpu": "1"}})).await;
    cluster.expect(&own, json!({"used": {"cpu": "2"}, "Ready": "False NeverChosen"})).await;
}

#[tokio::test]
async fn a_run_is_its_schedules_by_its_owner_and_not_by_its_label() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce"})).await;
    let spec = json!({"spec": {"schedule": "@daily", "template": application("etl", "run", 1, 1)["spec"]}});
    let schedule = object("sparkoperator.k8s.io/v1beta2", "ScheduledSparkApplication", Some("etl"), "nightly", spec);
    let (schedule, account) = (cluster.create(&schedule).await, cluster.tenant("etl", "robot").await);
    let label = json!({"metadata": {"labels": {"sparkoperator.k8s.io/scheduled-app-name": "nightly"}}});
    account.create(&with(application("etl", "copied", 1, 1), label.clone())).await;
    account.create(&owned_by(with(application("etl", "owned", 1, 1), label), &schedule)).await;
    for name in ["copied", "owned"] {
        account.create(&objects::of_kubeflow(driver("etl", name, 1))).await;
    }
    let users =
        json!([{"name": "copied", "user": "system:serviceaccount:etl:robot"}, {"name": "owned", "user": "admin"}]);
    cluster.expect(&quota, json!({"topApps": users})).await;
}
