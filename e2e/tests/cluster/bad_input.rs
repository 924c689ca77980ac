//! Mistakes are named, and stop nothing else.

use std::process::Command;

use serde_json::json;
use sparkquota_e2e::api::Ran;
use sparkquota_e2e::objects::{self, application, driver, of_kubeflow, path_of, with};
use sparkquota_e2e::process::free_port;
use sparkquota_e2e::{Api, Cluster, eventually, tools};

const MISTAKES: [(&str, &str); 19] = [
    ("memory: 32", r#"spec.hard.memory: "32" is in bytes; add a unit, as in 32Gi."#),
    ("cpu: 8Gi", r#"spec.hard.cpu: "8Gi" has a unit of memory; write cores, as in 8 or 500m."#),
    ("cpu: 500M", r#"spec.hard.cpu: "500M" has a unit of memory; write cores, as in 8 or 500m."#),
    ("memory: 512m", r#"spec.hard.memory: "512m" is in thousandths of a byte; write 512Mi."#),
    ("memory: 4g", r#"spec.hard.memory: "4g" is not a Kubernetes quantity; write 4Gi."#),
    ("memory: 16GB", r#"spec.hard.memory: "16GB" is not a Kubernetes quantity; write 16Gi."#),
    ("memory: Gi", r#"spec.hard.memory: "Gi" is not a Kubernetes quantity."#),
    ("cpu: lots", r#"spec.hard.cpu: "lots" is not a Kubernetes quantity."#),
    ("cpu: [1]", "is not a Kubernetes quantity."),
    ("cpus: 4", r#"spec.hard: "cpus" is not a resource of pods; write cpu."#),
    ("CPU: 4", r#"spec.hard: "CPU" is not a resource of pods; write cpu."#),
    ("gpu: 1", r#"spec.hard: "gpu" is not a resource of pods; write it with its vendor, as in nvidia.com/gpu."#),
    ("count/pods: 9", r#"spec.hard: "count/pods" is not a resource of pods; write pods."#),
    (
        "limits.cpu: 8, requests.cpu: 4",
        r#"spec.hard: "limits.cpu" is a limit, and only requests are counted; remove it."#,
    ),
    (
        "count/sparkapplications.sparkoperator.k8s.io: 4",
        r#"spec.hard: "count/sparkapplications.sparkoperator.k8s.io" is not a resource of pods; write the number as spec.maxRunningApps."#,
    ),
    ("limits.cpu: 4", r#"spec.hard: "limits.cpu" is a limit, and only requests are counted; write cpu."#),
    ("cpu: -1", r#"spec.hard.cpu: "-1" is negative."#),
    ("pods: 1.5", r#"spec.hard.pods: "1.5" is not a whole number."#),
    ("cpu: 1, requests.cpu: 2", r#"spec.hard: "requests.cpu" means the same as cpu; keep one."#),
];

fn quota(spec: &str) -> String {
    format!(
        "apiVersion: sparkquota.io/v1alpha1\nkind: SparkQuota\nmetadata: {{name: main, namespace: default}}\nspec: {{{spec}}}\n"
    )
}

#[tokio::test]
async fn a_mistaken_amount_is_refused_and_if_it_gets_past_is_named_in_the_same_words() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    for (amounts, message) in MISTAKES {
        cluster.apply(&quota(&format!("hard: {{{amounts}}}"))).refused(message);
    }
    cluster.apply(&quota("perUser: {overrides: [{user: ann, hard: {cpus: 1}}]}")).refused(r#""cpus""#);
    cluster.apply(&quota("perUser: {hard: {cpus: 1}}")).refused(r#"spec.perUser.hard: "cpus""#);
    cluster.apply(&quota("budget: {hours: {memory: 20000}}")).refused("as in 20000Gi");
    cluster.apply(&quota("hard: {memory: 1073741824, hugepages-2Mi: 0}, budget: {hours: {cpu: 1M}}")).ok();
    cluster.apply(&quota("selector: {matchExpressions: [{key: a, operator: Equals}]}")).refused("must be In, NotIn");
    cluster.apply(&quota("mode: enforce")).refused(r#"supported values: "Observe", "Enforce""#);
    assert!(
        cluster
            .try_create(&objects::pool("all", json!({"guaranteed": {"memory": "4g"}})))
            .await
            .unwrap_err()
            .message
            .contains("write 4Gi")
    );

    let stored = objects::quota("default", "main", json!({}));
    cluster
        .apply(&quota(
            "weight: 0.25, hard: {cpu: 0.5, requests.memory: 1.5Gi, requests.nvidia.com/gpu: '2', pods: 1e30}",
        ))
        .ok();
    let available = json!({"cpu": "500m", "memory": "1536Mi", "nvidia.com/gpu": "2", "pods": i64::MAX.to_string()});
    cluster.expect(&stored, json!({"available": available, "Ready": "True Counting"})).await;

    cluster.kubectl("delete validatingadmissionpolicybinding sparkquota-amounts").ok();
    cluster.create(&driver("default", "job", 1)).await;
    for (amounts, message) in MISTAKES {
        eventually("it gets past", 0, async || {
            cluster.apply(&quota(&format!("hard: {{{amounts}, ephemeral-storage: 1Gi}}"))).code
        })
        .await;
        eventually(message, true, async || cluster.condition(&stored, "Ready").await.contains(message)).await;
        cluster
            .expect(
                &stored,
                json!({"Ready": "False InvalidSpec", "used": {"cpu": "1"}, "available": {"ephemeral-storage": "1Gi"}}),
            )
            .await;
    }
    cluster.apply(&quota("budget: {timeZone: CEST}")).ok();
    eventually("the zone", true, async || {
        cluster.condition(&stored, "Ready").await.contains(r#"spec.budget.timeZone: "CEST""#)
    })
    .await;
}

#[test]
fn a_mistaken_value_of_the_chart_is_refused() {
    if !tools::have(&["helm"]) {
        return;
    }
    let render = |value: &str| {
        tools::run(tools::command("helm").current_dir(tools::workspace()).args(["template", "manifests/chart", value]))
    };
    for (value, named) in [
        ("--set=enforcment.enabled=false", "enforcment"),
        ("--set-string=enforcement.enabled=false", "boolean"),
        ("--set=enforcement.gate=policies", "gate"),
        ("--set=image.repository=example.com/sparkquota:0.1.0", "repository"),
    ] {
        let complaint = render(value).unwrap_err();
        assert!(complaint.split_once("schema").is_some_and(|(_, rest)| rest.contains(named)), "{complaint}");
    }
    assert!(render("--set=image.repository=example.com:5000/sparkquota").unwrap().contains(":5000/sparkquota:0"));
}

#[tokio::test]
async fn an_application_that_cannot_be_sized_is_named_and_everything_else_is_counted() {
    let cluster = Cluster::bare(&[]).await;
    cluster.install_stand_ins().await;
    cluster.install("").await;
    let quota = cluster.quota("etl", json!({"hard": {"cpu": 100}})).await;
    let bad = |name, spec| with(application("etl", name, 1, 1), json!({"spec": spec}));
    let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
    let secret = json!({"driver": {"memory": "1.5g"}, "sparkConf": {"spark.password": "hunter2"}});
    cluster.create(&bad("deep", json!({"arguments": deep}))).await;
    let broken = [
        cluster.create(&bad("fraction", secret)).await,
        cluster.create(&bad("garbled", json!({"executor": "many"}))).await,
    ];
    cluster.create(&of_kubeflow(driver("etl", "fraction", 5))).await;

    let operator = cluster.operator_with("--log-level=debug --log-format=json").await;
    cluster.create(&bad("deep-later", json!({"arguments": deep}))).await;
    cluster
        .expect(
            &quota,
            json!({"used": {"cpu": "5"}, "reserved": {"cpu": "4"}, "Unsizable": "True UnsizableApplication"}),
        )
        .await;
    let message = cluster.condition(&quota, "Unsizable").await;
    assert!(message.starts_with(r#"fraction: spark.driver.memory: "1.5g" has a fraction"#), "{message}");
    assert!(message.contains(r#"garbled: spec.executor: "many" is not"#), "{message}");
    eventually("the event", [format!("Unsizable: {message}")], async || cluster.events(&quota).await).await;
    operator.expect_metric(r#"sparkquota_apps{namespace="etl",quota="main",state="unsizable"}"#, Some(2.0)).await;

    cluster.delete(&broken[1]).await;
    let huge = json!({"driver": {"memory": "8000p"}, "executor": {"memory": "8000p", "cores": i32::MAX, "instances": i32::MAX}});
    cluster.patch(&path_of(&broken[0]), json!({"spec": huge})).await;
    cluster
        .expect(&quota, json!({"Unsizable": null, "Exceeded": "True OverLimit", "summary": {"use": ">9999% cpu"}}))
        .await;
    assert!(
        operator
            .log()
            .lines()
            .all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok() && !line.contains("hunter2"))
    );
}

#[track_caller]
fn assert_fails_with_one_line(ran: Ran, advice: &str) {
    let errors: Vec<_> = ran.err.lines().filter(|line| !line.contains(" INFO ")).collect();
    assert!(ran.code == 1 && errors.len() == 1 && errors[0].contains(advice), "{ran:?}");
}

#[tokio::test]
async fn what_is_missing_at_start_is_said_in_one_line() {
    let operator = || Command::new(tools::built("sparkquota"));
    assert_fails_with_one_line(
        Ran::of(operator().env_clear().env("HOME", "/nonexistent"), b""),
        "found no cluster: set KUBECONFIG",
    );

    let cluster = Cluster::bare(&[]).await;
    let nowhere = Api::new(
        &cluster.file("nowhere"),
        &format!("https://127.0.0.1:{}", free_port()),
        &cluster.file("tls.crt"),
        json!({}),
    )
    .await;
    assert_fails_with_one_line(nowhere.run(operator(), "", ""), "check the kubeconfig and the network");
    assert_fails_with_one_line(cluster.run(operator(), "", ""), "is not installed: run `kubectl apply -f crds/`");

    cluster.install("").await;
    cluster.kubectl("delete clusterrolebinding sparkquota").ok();
    assert_fails_with_one_line(
        cluster.operator_access(&cluster.server).await.run(operator(), "", ""),
        "grant that, as the chart's ClusterRole does",
    );
}

#[tokio::test]
async fn with_only_the_crds_and_a_kubeconfig_it_reports_and_releases() {
    let cluster = Cluster::bare(&[]).await;
    cluster.kubectl("apply -f crds/").ok();
    cluster.await_crds().await;
    let quota =
        cluster.create(&objects::quota("default", "main", json!({"mode": "Enforce", "hard": {"cpu": 2}}))).await;
    let _operator = sparkquota_e2e::process::Process::spawn(
        Command::new(tools::built("sparkquota")).env("KUBECONFIG", &cluster.kubeconfig),
        &cluster.file("operator.log"),
    );
    let gated = json!({"spec": {"schedulingGates": [{"name": "sparkquota.io/admission"}]}});
    let first = cluster.create(&with(driver("default", "first", 1), gated.clone())).await;
    let second = cluster.create(&with(driver("default", "second", 1), gated)).await;
    cluster.expect_released(&first).await;
    cluster.expect(&quota, json!({"used": {"cpu": "1"}, "reserved": {"cpu": "1"}, "apps": {"waiting": 1}, "Enforcing": "False GateMissing"})).await;
    assert!(cluster.is_held(&second).await);
}
