//! SparkQuotaTemplate.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sparkquota_e2e::objects::{self, driver, namespace_of_team, path_of, template};
use sparkquota_e2e::{Cluster, Player, eventually};

fn limit(cpu: u32) -> Value {
    json!({"mode": "Enforce", "hard": {"cpu": cpu}})
}

fn quota(namespace: &str, name: &str) -> Value {
    objects::quota(namespace, name, json!({}))
}

/// Each is its name and its cpu.
async fn expect_quotas(cluster: &Cluster, namespace: &str, expected: Value) {
    let listed = async || {
        let all = cluster.list(&format!("/apis/sparkquota.io/v1alpha1/namespaces/{namespace}/sparkquotas")).await;
        Value::from_iter(all.iter().map(|it| json!([it["metadata"]["name"], it["spec"]["hard"]["cpu"]])))
    };
    eventually(namespace, expected, listed).await;
}

/// Each takes 2 cpu.
async fn submit_five(cluster: &Cluster, namespace: &str) {
    cluster.await_gate(namespace).await;
    for job in 0..5 {
        cluster.create(&driver(namespace, &format!("job-{job}"), 1)).await;
    }
}

#[tokio::test]
async fn one_template_covers_each_team_and_keeps_its_quotas_equal_to_it() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    cluster.create(&namespace_of_team("old", "data")).await;
    cluster.create(&driver("old", "unlimited", 1)).await;
    assert!(
        cluster
            .plugin("doctor")
            .out
            .contains("FAILED   Spark outside any quota: applications run with no limit: 1 in old")
    );

    let teams = cluster.create(&template("teams", "data", limit(4))).await;
    for (name, team) in [("new", "data"), ("web", "web")] {
        cluster.create(&namespace_of_team(name, team)).await;
    }
    cluster.expect(&quota("new", "teams"), json!({"Enforcing": "True Gated"})).await;
    cluster.expect(&teams, json!({"namespaces": 2, "quotas": 2, "state": "OK"})).await;
    assert!(cluster.plugin("doctor").out.contains("ok       Spark outside any quota: none"));
    let tenant = cluster.tenant("new", "bob").await;
    assert!(tenant.try_create(&template("a", "data", limit(99))).await.unwrap_err().is(403));

    cluster.on_call("ana").await.plugin("pause -n new -m Audit").ok();
    cluster.patch(&path_of(&teams), json!({"spec": {"quota": limit(6)}})).await;
    expect_quotas(&cluster, "new", json!([["teams", 6]])).await;
    let edit = cluster.kubectl(r#"patch sparkquota teams -n new --type=merge -p {"spec":{"hard":{"cpu":99}}}"#);
    assert!(edit.err.contains("Template teams keeps this quota, and undoes edits"), "{edit:?}");
    expect_quotas(&cluster, "new", json!([["teams", 6]])).await;
    cluster.expect(&quota("new", "teams"), json!({"Paused": "True Paused"})).await;
    cluster.delete(&quota("old", "teams")).await;
    expect_quotas(&cluster, "old", json!([["teams", 6]])).await;

    let earlier = cluster.create(&template("a-first", "data", limit(8))).await;
    expect_quotas(&cluster, "old", json!([["a-first", 8]])).await;
    for (template, quotas) in [(&earlier, 2), (&teams, 0)] {
        cluster.expect(template, json!({"Overlap": "True SameNamespace", "quotas": quotas})).await;
        assert!(cluster.condition(template, "Overlap").await.ends_with("The first by name applies: a-first."));
    }

    cluster.apply(&objects::quota("old", "a-first", limit(20)).to_string()).ok();
    cluster.expect(&earlier, json!({"quotas": 1, "ownQuotas": 1})).await;
    cluster.kubectl("label namespace new team-").ok();
    expect_quotas(&cluster, "new", json!([])).await;
    expect_quotas(&cluster, "old", json!([["a-first", 20]])).await;
    expect_quotas(&cluster, "web", json!([])).await;
}

#[tokio::test]
async fn no_change_of_hands_between_a_template_and_a_teams_own_quota_lets_one_job_too_many_in() {
    const GRACE: Duration = Duration::from_secs(6);
    let cluster = Cluster::start().await;
    let _operator =
        cluster.operator_with(&format!("{} --grace-seconds={}", cluster.webhook_flags(), GRACE.as_secs())).await;
    let player = Player::new(&cluster);
    let started = || player.audit.borrow().started.len();
    cluster.create(&namespace_of_team("etl", "data")).await;
    let teams = template("teams", "data", limit(4));
    cluster.create(&teams).await;
    submit_five(&cluster, "etl").await;
    let two_run = json!({"apps": {"running": 2, "waiting": 3}});
    cluster.expect(&quota("etl", "teams"), two_run.clone()).await;

    let before = cluster.get(&path_of(&quota("etl", "teams"))).await["metadata"]["uid"].take();
    cluster.delete(&teams).await;
    cluster.create(&teams).await;
    cluster.expect(&teams, json!({"quotas": 1})).await;
    assert_eq!(cluster.get(&path_of(&quota("etl", "teams"))).await["metadata"]["uid"], before);

    // Its name sorts first, so it would take the waiting jobs and leave the running ones.
    let own = cluster.create(&objects::quota("etl", "own", limit(4))).await;
    expect_quotas(&cluster, "etl", json!([["own", 4]])).await;
    cluster.expect(&own, two_run.clone()).await;
    cluster.delete(&own).await;
    cluster.expect(&quota("etl", "teams"), two_run).await;
    assert_eq!(started(), 2);

    let deleted = Instant::now();
    cluster.delete(&teams).await;
    eventually("the queue is freed", 5, async || started()).await;
    assert!(deleted.elapsed() >= GRACE);
    expect_quotas(&cluster, "etl", json!([])).await;
}
