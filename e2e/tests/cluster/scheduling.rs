//! Who goes next, where the answer rests on what the API server does.

use serde_json::{Value, json};
use sparkquota_e2e::objects::{self, driver, executor, object, path_of, with};
use sparkquota_e2e::{Cluster, Job, Player, eventually, pause};

/// The quota has room for this pod alone.
async fn filled(cluster: &Cluster, spec: Value) -> (Value, Value) {
    let quota = cluster.quota("etl", with(json!({"mode": "Enforce", "hard": {"cpu": 12}}), spec)).await;
    let running = cluster.create(&executor("etl", "running", 1, 12)).await;
    cluster.expect_released(&running).await;
    (quota, running)
}

async fn submit_bare(cluster: &Cluster, name: &str, properties: &str) -> Value {
    cluster.create(&objects::settings("etl", name, properties)).await;
    cluster.create(&objects::mounting(driver("etl", name, 1), name)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn room_that_frees_during_a_failover_goes_to_the_first_in_line() {
    let cluster = Cluster::start().await;
    let first = cluster.operator().await;
    let (quota, running) = filled(&cluster, json!({})).await;
    let mut drivers = Vec::new();
    // Their names sort the other way, as a list gives them.
    for id in (10..51).rev() {
        drivers.push(submit_bare(&cluster, &format!("job-{id}"), "spark.executor.cores=11").await);
    }
    cluster.expect(&quota, json!({"apps": {"waiting": 41}})).await;
    first.stop().await;
    cluster.delete(&running).await;
    let _second = cluster.operator().await;
    cluster.expect(&quota, json!({"apps": {"running": 1, "waiting": 40}})).await;
    cluster.expect_released(&drivers[0]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_clients_executors_stay_held_and_settings_that_come_late_are_read() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let (quota, running) = filled(&cluster, json!({"start": "Gang"})).await;
    let notebook = cluster.create(&objects::pod("etl", "notebook", 1)).await;
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "notebook", "uid": notebook["metadata"]["uid"]});
    let orphan = with(executor("etl", "session", 1, 4), json!({"metadata": {"ownerReferences": [owner]}}));
    cluster.create(&orphan).await;
    let gang = cluster.create(&objects::mounting(driver("etl", "gang", 1), "gang")).await;
    cluster.expect(&quota, json!({"apps": {"waiting": 2}})).await;

    pause(15.0).await;
    cluster.set_status(&notebook, json!({"phase": "Failed"})).await;
    cluster.create(&objects::settings("etl", "gang", "spark.executor.instances=10")).await;
    cluster.delete(&running).await;
    cluster.expect_released(&gang).await;
    cluster.expect(&quota, json!({"used": {"cpu": "1"}, "reserved": {"cpu": "10"}, "waiting": {"cpu": "0"}})).await;
    assert!(cluster.is_held(&orphan).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_with_another_gate_waits_for_that_one_whose_owner_may_label_it() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let spec = json!({"mode": "Enforce", "hard": {"cpu": 4}, "selector": {"matchLabels": {"queue": "a"}}});
    let quota = cluster.quota("etl", spec).await;
    let kueue = cluster.tenant("etl", "kueue").await;
    let marked = json!({
        "metadata": {"labels": {"queue": "a"}},
        "spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]},
    });
    let pod = kueue.create(&with(executor("etl", "job", 1, 1), marked)).await;
    cluster.expect(&quota, json!({"used": {"cpu": "0"}, "waitingApps": [{"reason": "OtherGate"}]})).await;

    let moved = kueue.try_patch(&path_of(&pod), json!({"metadata": {"labels": {"queue": "b"}}})).await;
    assert!(moved.unwrap_err().message.contains("labels of a held pod"));
    let admitted = json!({
        "metadata": {"labels": {"kueue.x-k8s.io/podset": "main"}},
        "spec": {"schedulingGates": [{"name": "sparkquota.io/admission"}]},
    });
    kueue.patch(&path_of(&pod), admitted).await;
    cluster.expect_released(&pod).await;
    cluster.expect(&quota, json!({"used": {"cpu": "1"}})).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_that_quotes_the_pods_uid_is_not_taken_for_a_release() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce"})).await;
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]});
    let refusal = json!({"expression": "false", "message": "metadata.uid: Invalid value: field is immutable"});
    let install = async |kind, spec| {
        cluster.create(&object("admissionregistration.k8s.io/v1", kind, None, "frozen", json!({"spec": spec}))).await
    };
    let rules = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [refusal]});
    install("ValidatingAdmissionPolicy", rules).await;
    let binding = json!({"policyName": "frozen", "validationActions": ["Deny"]});
    let binding = install("ValidatingAdmissionPolicyBinding", binding).await;
    let plain = path_of(&cluster.create(&objects::pod("etl", "plain", 1)).await);
    eventually("the policy is in force", true, async || cluster.try_patch(&plain, json!({})).await.is_err()).await;

    let pod = cluster.create(&executor("etl", "job", 1, 1)).await;
    cluster.expect(&quota, json!({"used": {"cpu": "0"}, "waitingApps": [{"reason": "ReleaseRefused"}]})).await;
    cluster.delete(&binding).await;
    cluster.expect_released(&pod).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn users_share_a_quota_by_weight_and_take_their_part_back_when_it_preempts() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let users = json!({"label": "user", "overrides": [{"user": "bob", "weight": 2}]});
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 12}, "perUser": users})).await;
    assert_eq!(quota["spec"]["ordering"], "Fair");
    let mut player = Player::new(&cluster);
    player.submit(Job::new("etl", "first").executors(11, 1).by("ann"));
    cluster.expect(&quota, json!({"used": {"cpu": "12"}})).await;
    player.submit(Job::new("etl", "second").executors(11, 1).by("bob"));
    cluster.expect(&quota, json!({"apps": {"waiting": 1}})).await;

    let preemption = json!({
        "policy": "FairShare", "fairShareTimeoutSeconds": 1, "fairShareThresholdPercent": 100, "maxPerRoundPercent": 100,
    });
    cluster.patch(&path_of(&quota), json!({"spec": {"preemption": preemption}})).await;
    let shares = json!([{"name": "second", "user": "bob", "cpu": "8"}, {"name": "first", "user": "ann", "cpu": "4"}]);
    cluster.expect(&quota, json!({"topApps": shares})).await;
    assert_eq!((player.peak("etl"), player.audit.borrow().drivers_deleted), (12, 0));
}
