//! What a tenant cannot do, and what the operator cannot.

use serde_json::{Value, json};
use sparkquota_e2e::cluster::{HOME, POLICY_FLAGS};
use sparkquota_e2e::objects::{self, application, driver, object, path_of, with};
use sparkquota_e2e::{Api, Cluster, eventually, tools};

const ANN: &str = "system:serviceaccount:etl:ann";

async fn assert_refused(who: &Api, object: &Value, patch: Value, why: &str) {
    let outcome = who.try_patch(&path_of(object), patch.clone()).await;
    assert!(outcome.as_ref().is_err_and(|failure| failure.message.contains(why)), "{patch}: {:?}", outcome.map(drop));
}

fn noted(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {format!("sparkquota.io/{key}"): value.into()}}})
}

fn labelled(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"labels": {key: value.into()}}})
}

fn user(object: &Value) -> &Value {
    &object["metadata"]["annotations"]["sparkquota.io/user"]
}

async fn a_tenant_cannot_cheat(cluster: &Cluster) {
    let operator = cluster.operator().await;
    let quota = cluster
        .quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 2}, "selector": {"matchLabels": {"queue": "a"}}}))
        .await;
    let ann = cluster.tenant("etl", "ann").await;
    let queued = |name| with(driver("etl", name, 1), labelled("queue", "a"));
    let running = ann.create(&with(queued("running"), noted("user", "bob"))).await;
    cluster.expect_released(&running).await;
    let held = ann.create(&with(queued("held"), noted("quota", "main"))).await;
    assert_eq!([user(&running), user(&held)], [ANN, ANN]);

    assert_refused(&ann, &held, json!({"spec": {"schedulingGates": []}}), "Only SparkQuota lifts its gate").await;
    assert_refused(&ann, &held, labelled("queue", Value::Null), "labels of a held pod").await;
    for (key, value) in
        [("quota", Value::Null), ("floor", "cpu=99".into()), ("released", "1".into()), ("user", "bob".into())]
    {
        assert_refused(&ann, &running, noted(key, value), "cannot be changed").await;
    }
    for (key, value) in [
        ("spark-role", Value::Null),
        ("spark-app-selector", "other".into()),
        ("sparkoperator.k8s.io/app-name", "other".into()),
    ] {
        assert_refused(&ann, &running, labelled(key, value), "labels that make a pod part").await;
    }
    let executor = ann.create(&objects::executor("etl", "elsewhere", 1, 1)).await;
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "running-driver", "uid": running["metadata"]["uid"]});
    assert_refused(&ann, &executor, json!({"metadata": {"ownerReferences": [owner]}}), "given to another").await;
    cluster.delete(&executor).await;
    let other = with(owner.clone(), json!({"uid": quota["metadata"]["uid"]}));
    let owned_by = |owners: Value| json!({"metadata": {"ownerReferences": owners}});
    let executor = ann.create(&with(objects::executor("etl", "shared", 1, 1), owned_by(json!([other, owner])))).await;
    for owners in [json!([owner, other]), json!([owner])] {
        assert_refused(&ann, &executor, owned_by(owners), "given to another").await;
    }
    // As the garbage collector does after `kubectl delete --cascade=orphan`.
    ann.patch(&path_of(&executor), owned_by(Value::Null)).await;
    cluster.delete(&executor).await;
    let plain = ann.create(&objects::pod("etl", "plain", 1)).await;
    assert_refused(&ann, &plain, labelled("spark-role", "executor"), "labels that make a pod part").await;
    assert_refused(&ann, &quota, json!({"spec": {"hard": {"cpu": 99}}}), "forbidden").await;
    assert_eq!(ann.get(&path_of(&quota)).await["kind"], "SparkQuota");
    let placed = with(with(queued("placed"), json!({"spec": {"nodeName": "node"}})), noted("quota", "main"));
    assert!(ann.try_create(&placed).await.unwrap_err().message.contains("written by SparkQuota alone"));

    // A running application whose queue label is removed is still charged.
    ann.patch(&path_of(&running), labelled("queue", Value::Null)).await;
    ann.create(&queued("later")).await;
    cluster
        .expect(&quota, json!({"used": {"cpu": "1"}, "reserved": {"cpu": "1"}, "apps": {"running": 1, "waiting": 2}}))
        .await;

    let app = ann.create(&with(application("etl", "job", 1, 1), noted("user", "bob"))).await;
    assert_eq!([user(&app), user(&ann.patch(&path_of(&app), noted("user", Value::Null)).await)], [ANN, ANN]);
    let gateway = cluster.tenant("etl", "airflow").await;
    cluster.account("etl", "airflow", &["sparkquota-delegate"]).await;
    eventually("it may delegate", 0, async || {
        gateway.kubectl("auth can-i -n etl delegate sparkquotas.sparkquota.io").code
    })
    .await;
    for object in [queued("for-bob"), application("etl", "for-bob", 1, 1)] {
        let created = gateway.create(&with(object, noted("user", "bob"))).await;
        assert_eq!((user(&created), objects::is_held(&created)), (&json!("bob"), created["kind"] == "Pod"));
    }

    // Even a tenant who may edit the namespace cannot take it out of enforcement.
    cluster.kubectl("create clusterrole namespace-editor --verb=patch --resource=namespaces").ok();
    cluster.account("etl", "ann", &["namespace-editor"]).await;
    let namespace = object("v1", "Namespace", None, "etl", json!({}));
    eventually("she may edit it", true, async || {
        ann.try_patch(&path_of(&namespace), labelled("colour", "red")).await.is_ok()
    })
    .await;
    assert_refused(
        &ann,
        &namespace,
        labelled("sparkquota.io/enforce", Value::Null),
        "follow the namespace's SparkQuotas",
    )
    .await;

    operator.stop().await;
    let forged = with(application("etl", "forged", 1, 1), noted("user", "bob"));
    assert!(ann.try_create(&forged).await.unwrap_err().message.contains("sparkquota-delegate"));
    let gated = json!({"spec": {"schedulingGates": [{"name": "sparkquota.io/admission"}]}});
    let forged = with(with(queued("forged"), noted("user", "bob")), gated);
    assert!(ann.try_create(&forged).await.map_or(true, |pod| user(&pod) == ANN));
    // What an outage must not refuse: executors from a gateway's template, and a plain `kubectl replace`.
    ann.create(&with(objects::executor("etl", "running", 1, 1), noted("user", "bob"))).await;
    ann.patch(&path_of(&app), noted("user", Value::Null)).await;
    cluster.patch(&path_of(&held), json!({"spec": {"schedulingGates": []}})).await;
}

#[tokio::test]
async fn behind_the_webhook_a_tenant_cannot_cheat() {
    a_tenant_cannot_cheat(&Cluster::start().await).await;
}

#[tokio::test]
async fn behind_the_policy_a_tenant_cannot_cheat() {
    if tools::have(&["helm"]) {
        let cluster = Cluster::bare(&POLICY_FLAGS).await;
        cluster.install_stand_ins().await;
        cluster.install("enforcement.gate=policy").await;
        a_tenant_cannot_cheat(&cluster).await;
    }
}

#[tokio::test]
async fn the_operator_may_change_only_its_own_marks_and_only_in_its_own_term() {
    let cluster = Cluster::start().await;
    let first = cluster.operator().await;
    first.expect_to_lead().await;
    first.stop().await;
    let _operator = cluster.operator().await;
    let access = cluster.operator_access(&cluster.server).await;
    cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 0}})).await;
    let pod = cluster.create(&objects::pod("default", "web", 1)).await;
    let image =
        json!({"spec": {"containers": [with(pod["spec"]["containers"][0].clone(), json!({"image": "other"}))]}});
    for patch in [
        image,
        labelled("a", "b"),
        labelled("spark-exec-id", "EXECID"),
        noted("user", "bob"),
        json!({"spec": {"activeDeadlineSeconds": 1}}),
        json!({"metadata": {"finalizers": ["a/b"]}}),
    ] {
        assert_refused(&access, &pod, patch, "may only lift its own gate").await;
    }
    let namespace = object("v1", "Namespace", None, "default", json!({}));
    assert_refused(
        &access,
        &namespace,
        labelled("pod-security.kubernetes.io/enforce", "privileged"),
        "may only change its own label",
    )
    .await;

    let held = path_of(&cluster.create(&driver("etl", "job", 1)).await);
    let path = format!("/apis/coordination.k8s.io/v1/namespaces/{HOME}/leases/sparkquota");
    eventually("the second term", 1, async || cluster.get(&path).await["spec"]["leaseTransitions"].take()).await;
    let lease = cluster.get(&path).await["metadata"]["uid"].take();
    let release = async |term: u32| {
        let path = format!("{held}?fieldManager=sparkquota:{}:{term}", lease.as_str().unwrap());
        access.try_patch(&path, json!({"spec": {"schedulingGates": []}})).await
    };
    let dry_run = format!("{held}?dryRun=All&fieldManager=sparkquota:{}:0", lease.as_str().unwrap());
    eventually("the policy has seen it", true, async || access.try_patch(&dry_run, json!({})).await.is_err()).await;
    assert!(release(0).await.unwrap_err().message.contains("whose term is over"));
    release(1).await.unwrap();
}

#[tokio::test]
async fn installed_for_reporting_alone_it_has_no_right_to_change_a_pod() {
    if !tools::have(&["helm"]) {
        return;
    }
    let cluster = Cluster::bare(&[]).await;
    cluster.install("enforcement.enabled=false").await;
    let operator = cluster.operator_with("--report-only").await;
    let quota =
        cluster.create(&objects::quota("default", "main", json!({"mode": "Enforce", "hard": {"cpu": 0}}))).await;
    let pod = cluster.create(&driver("default", "job", 1)).await;
    cluster.expect(&quota, json!({"used": {"cpu": "1"}, "Enforcing": "False ReportingOnly"})).await;

    let rights = cluster.operator_access(&cluster.server).await.kubectl("auth can-i --list").ok();
    let of_pods: Vec<_> = rights
        .lines()
        .filter(|line| ["pods", "namespaces", "configmaps", "secrets"].iter().any(|kind| line.starts_with(kind)))
        .collect();
    assert!(
        of_pods.len() == 3 && of_pods.iter().all(|it| it.ends_with("[list watch]") || it.ends_with("[list]")),
        "{rights}"
    );
    assert_eq!(cluster.kubectl("get mutatingwebhookconfigurations,validatingwebhookconfigurations -o name").ok(), "");
    assert_eq!((objects::is_held(&pod), operator.metric("sparkquota_write_errors_total")), (false, Some(0.0)));
}

#[tokio::test]
async fn after_a_reinstall_the_terms_of_the_old_lease_hold_nothing_back() {
    let cluster = Cluster::start().await;
    for _ in 0..3 {
        let operator = cluster.operator().await;
        operator.expect_to_lead().await;
        operator.stop().await;
    }
    cluster.kubectl("delete validatingadmissionpolicy,validatingadmissionpolicybinding sparkquota-fence").ok();
    sparkquota_e2e::pause(2.0).await;
    cluster.kubectl(&format!("delete lease sparkquota -n {HOME}")).ok();
    cluster.install("").await;
    let _operator = cluster.operator().await;
    cluster.quota("etl", json!({"mode": "Enforce"})).await;
    sparkquota_e2e::pause(2.0).await;
    cluster.expect_released(&cluster.create(&driver("etl", "job", 1)).await).await;
}
