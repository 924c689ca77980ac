//! The commands of `kubectl sparkquota` that read a cluster.

use std::process::Command;

use serde_json::{Value, json};
use sparkquota_e2e::objects::{self, application, driver, executor, of_kubeflow, pool, with};
use sparkquota_e2e::process::Process;
use sparkquota_e2e::{Cluster, eventually, tools};

#[tokio::test]
async fn top_needs_nothing_installed() {
    let cluster = Cluster::bare(&[]).await;
    cluster.namespace("etl").await;
    for pod in [
        driver("etl", "orders", 1),
        executor("etl", "orders", 1, 6),
        driver("etl", "clicks", 1),
        executor("default", "notebook", 1, 2),
    ] {
        cluster.create(&pod).await;
    }
    let by_namespace = "\
NAMESPACE   RUNNING   WAITING   STUCK   CPU   MEMORY   PODS   HELD   USE
etl         2         0         0       8     3Gi      3      0      ████████░░ no limit
default     1         0         0       2     1Gi      1      0      ██░░░░░░░░ no limit
";
    assert_eq!(cluster.plugin("top -A").ok(), by_namespace);
    let reader = cluster.account("etl", "reader", &["system:aggregate-to-view"]).await;
    eventually("it may read", 0, async || reader.plugin("top -n etl").code).await;
    let apps: Value = serde_saphyr::from_str(&reader.plugin("top -n etl -o yaml").ok()).unwrap();
    assert_eq!((&apps["items"][0]["app"], &apps["items"][0]["used"]["cpu"]), (&json!("orders"), &json!("7")));
    reader.plugin("top -A").refused("cannot list pods");
    cluster.plugin("top --context nowhere").refused("nowhere");
    cluster.plugin("tree").refused("SparkQuota is not installed");
    assert_eq!(cluster.plugin("explain orders -A").code, 2);
    let gated = json!({"spec": {"schedulingGates": [{"name": "sparkquota.io/admission"}]}});
    cluster.create(&with(driver("etl", "left", 1), gated)).await;
    assert!(cluster.plugin("top -n etl").ok().lines().any(|line| line.starts_with("left ") && line.contains(" Held ")));
    assert!(cluster.plugin("explain left -n etl").ok().contains("`kubectl sparkquota release` lifts the gate"));
    assert!(cluster.plugin("completion bash").ok().contains("estimate"));

    let mut watch = Command::new(tools::built("kubectl-sparkquota"));
    let watch = Process::spawn(
        watch.args(["top", "--watch", "--kubeconfig"]).arg(&cluster.kubeconfig),
        &cluster.file("top.log"),
    );
    eventually("the first table", true, async || watch.log().contains("notebook")).await;
    cluster.create(&driver("default", "newcomer", 1)).await;
    eventually("the next", true, async || watch.log().contains("newcomer")).await;
    assert!(!watch.log().contains('\x1b'));
}

#[tokio::test]
async fn a_tenant_sees_who_uses_the_quota_and_why_a_job_waits() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let all = cluster.create(&pool("all", json!({"hard": {"cpu": 12}}))).await;
    cluster.quota("ads", json!({"mode": "Enforce", "pool": "all", "weight": 2})).await;
    let quota = cluster
        .quota("etl", json!({"mode": "Enforce", "pool": "all", "hard": {"cpu": 8}, "guaranteed": {"cpu": 2}}))
        .await;
    let ann = cluster.tenant("etl", "ann").await;
    cluster.expect_released(&cluster.create(&executor("ads", "bidding", 1, 6)).await).await;
    for (name, running) in [("orders", 1), ("search", 1)] {
        ann.create(&application("etl", name, 3, 1)).await;
        ann.create(&of_kubeflow(driver("etl", name, 1))).await;
        cluster.expect(&quota, json!({"apps": {"running": running}})).await;
    }
    cluster.expect(&quota, json!({"waitingApps": [{"reason": "PoolFull"}], "fairShare": {"cpu": "4"}})).await;
    cluster.expect(&quota, json!({"pools": [{"name": "all", "committed": {"cpu": "10"}}]})).await;
    cluster.expect(&all, json!({"used": {"cpu": "7"}, "apps": {"waiting": 1}})).await;

    let top = ann.plugin("top -n etl").ok();
    let without_age = |line: &str| {
        let mut words: Vec<_> = line.split_whitespace().collect();
        words.remove(3);
        words.join(" ")
    };
    let expected = [
        "APP USER QUOTA STATE CPU MEMORY PODS HELD USE ID",
        "orders system:serviceaccount:etl:ann main Running 4 2Gi 1 0 █████░░░░░ 50% orders",
        "search system:serviceaccount:etl:ann main Waiting 0 0 0 0 ░░░░░░░░░░ 0% search",
    ];
    assert_eq!(Vec::from_iter(top.lines().map(without_age)), expected);
    assert!(
        ann.plugin("top -n etl --by user")
            .ok()
            .contains("system:serviceaccount:etl:ann   1         1         0       4")
    );

    let explanation = "\
search waits to start: needs 4 cpu (driver 1 + 1 executor × 3); pool all has 2 of 12 free. 1st in line.
Its start cannot be foreseen. That takes the run times of those in its way, from earlier runs or sparkquota.io/expected-seconds.

Holding the room in quota etl/main:
APP      USER                            EXECUTORS   CPU   MEMORY
orders   system:serviceaccount:etl:ann   0           4     2Gi

It goes ahead at once if an administrator does one of these:
- raise spec.hard.cpu of pool all to 14
";
    assert_eq!(ann.plugin("explain search -n etl").ok(), explanation);
    assert_eq!(ann.plugin("explain pod/search-driver -n etl").ok(), explanation);
    assert!(ann.plugin("explain orders -n etl").ok().starts_with("orders is not waiting. It has 4 cpu, 2Gi memory"));
    ann.plugin("explain nothing -n etl").refused("no running or waiting Spark application");

    let estimate = |cpu| {
        ann.run(
            Command::new(tools::built("kubectl-sparkquota")),
            "estimate -f -",
            &application("etl", "new", cpu, 1).to_string(),
        )
    };
    for (cpu, code, ending) in [
        (1, 0, "It would start now, under quota etl/main.\n"),
        (2, 0, "pool all has 2 of 12 free.\n"),
        (8, 3, "can never start.\n"),
    ] {
        let ran = estimate(cpu);
        assert!(ran.code == code && ran.out.ends_with(ending), "{}: {}", ran.code, ran.out);
    }

    cluster.expect(&objects::quota("ads", "main", json!({})), json!({"fairShare": {"cpu": "8"}})).await;
    let tree = "\
NAME          CPU     MEMORY   GUARANTEED   FAIR SHARE   WEIGHT   RUNNING   WAITING   STATE
all           10/12   3Gi      -            12 cpu       1        2         1         NearLimit
├─ ads/main   6       1Gi      -            8 cpu        2        1         0         OK
└─ etl/main   4/8     2Gi      2 cpu        4 cpu        1        1         1         OK
";
    assert_eq!(cluster.plugin("tree").ok(), tree);
    ann.kubectl("get sparkquotapools").refused("forbidden");
    let her_part =
        tree.replace("├─ ads/main   6       1Gi      -            8 cpu        2        1         0         OK\n", "");
    eventually("a tenant's tree", her_part, async || ann.plugin("tree -n etl").ok()).await;
    assert!(ann.plugin("report -n etl").ok().lines().nth(1).unwrap().ends_with("core-hours"));

    ann.plugin("release search -n etl").refused("Only SparkQuota lifts its gate");
    assert_eq!(cluster.plugin("release --all -A --dry-run").ok(), "pod etl/search-driver released (dry run)\n");
    assert!(cluster.is_held(&driver("etl", "search", 1)).await);
    assert_eq!(cluster.plugin("release search -n etl").ok(), "pod etl/search-driver released\n");
    cluster.expect(&quota, json!({"apps": {"running": 2}})).await;

    ann.create(&application("etl", "no-driver-yet", 8, 1)).await;
    assert!(ann.plugin("explain no-driver-yet -n etl").ok().contains("allows 8 in all, so it can never start"));
    cluster.create(&objects::quota("etl", "never-chosen", json!({"hard": {"cpu": 2}}))).await;
    assert!(ann.plugin("top -n etl --by namespace").ok().contains(" 8/8 "));
}

#[tokio::test]
async fn doctor_finds_each_break_and_says_how_to_mend_it() {
    let cluster = Cluster::bare(&[]).await;
    let finds = async |finding: &str| {
        eventually(finding, (3, true), async || {
            let ran = cluster.plugin("doctor");
            (ran.code, ran.out.contains(finding))
        })
        .await;
    };
    finds("FAILED   CRDs: not installed\n         Install or upgrade the Helm chart").await;
    cluster.install("").await;
    finds("FAILED   operator: no operator has ever led").await;

    let operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce"})).await;
    cluster.expect(&quota, json!({"Enforcing": "True Gated"})).await;
    assert!(cluster.plugin("doctor").ok().contains("ok       namespace etl: a new executor would be gated"));
    assert!(cluster.tenant("etl", "ann").await.plugin("doctor -n etl").ok().contains("skipped  operator"));

    cluster.create(&objects::quota("etl", "spare", json!({}))).await;
    finds("FAILED   quota etl/spare: Quota main takes every new application").await;
    cluster.kubectl("delete validatingadmissionpolicybinding sparkquota-fence").ok();
    finds("guards: validatingadmissionpolicybindings/sparkquota-fence is missing").await;
    operator.stop().await;
    finds("FAILED   namespace etl: a new executor would skip the queue").await;
    finds("FAILED   operator: no operator leads").await;
}
