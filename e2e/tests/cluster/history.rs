//! What the operator stores of runs and hours, through faults.

use serde_json::{Value, json};
use sparkquota_e2e::objects::{self, driver, executor, object, owned_by, path_of, with};
use sparkquota_e2e::prometheus::Prometheus;
use sparkquota_e2e::proxy::{Fault, Proxy};
use sparkquota_e2e::{Api, Cluster, Job, Player, eventually, pause, tools};

const HISTORIES: &str = "/apis/sparkquota.io/v1alpha1/namespaces/etl/sparkquotahistories";
const ARCHIVES: &str = "/apis/sparkquota.io/v1alpha1/sparkquotaarchives";

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| value.as_str().unwrap().parse().unwrap())
}

/// As `name outcome`, sorted.
fn outcomes(api: &Api, scope: &str) -> Vec<String> {
    let runs = api.items(&format!("history {scope}"));
    let mut all: Vec<_> = runs.iter().map(|it| format!("{} {}", it["name"], it["outcome"]).replace('"', "")).collect();
    all.sort();
    all
}

async fn expect_outcomes(api: &Api, scope: &str, expected: &[&str]) {
    eventually("the runs", expected, async || outcomes(api, scope)).await;
}

fn core_hours(api: &Api, report: &str) -> f64 {
    api.items(report).iter().filter(|line| line["resource"] == "cpu").map(|line| number(&line["hours"])).sum()
}

/// 3,600 cores use one core-hour each second.
async fn spend_an_hour(cluster: &Cluster, name: &str) {
    let pod = cluster.create(&driver("etl", name, 3600)).await;
    cluster.expect_released(&pod).await;
    pause(1.2).await;
    cluster.set_status(&pod, json!({"phase": "Succeeded"})).await;
}

#[tokio::test]
async fn each_run_has_one_record_and_one_log_line_through_lost_replies_and_failovers_and_all_figures_agree() {
    let cluster = Cluster::start().await;
    let proxy = Proxy::start(&cluster).await;
    let access = cluster.operator_access(&proxy.url).await;
    let first = cluster.spawn_operator(&tools::built("sparkquota"), &access, "--log-format=json").ready().await;
    first.expect_to_lead().await;
    let second = cluster.operator_with(&format!("{} --log-format=json", cluster.webhook_flags())).await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 3000}})).await;
    cluster.namespace("free").await;

    let mut player = Player::new(&cluster);
    proxy.inject(Fault::LostReplies);
    for job in 0..12 {
        player.submit(Job::new("etl", format!("job-{job:02}")).executors(2, 500).lasting(2.0));
    }
    player.submit(Job::new("free", "loose").lasting(1.0));
    eventually("some runs have ended", true, async || player.unfinished() < 7).await;
    first.signal("KILL");
    player.finish_all().await;
    let expected: Vec<_> =
        (0..12).map(|job| format!("job-{job:02} Succeeded")).chain(["loose Succeeded".into()]).collect();
    eventually("the runs", expected.clone(), async || outcomes(&cluster, "-A")).await;
    assert!(proxy.hits() > 0);

    // The first may have been killed between a write and its lines.
    let log = first.log() + &second.log();
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let logged: Vec<_> = lines.filter(|line| line["message"] == "a run ended").collect();
    let runs = cluster.items("history -A");
    assert!(logged.len() >= 6, "{log}");
    for line in &logged {
        assert_eq!(logged.iter().filter(|other| other["id"] == line["id"]).count(), 1, "{line}");
        let run = runs.iter().find(|run| run["id"] == line["id"]).unwrap();
        for (column, value) in run.as_object().unwrap() {
            assert_eq!(line[column], *value, "{column}");
        }
    }

    let recorded: f64 = runs.iter().filter(|run| run["quota"] == "main").map(|run| number(&run["cpu_hours"])).sum();
    assert!(recorded > 3.0 && runs.iter().any(|run| number(&run["wait_seconds"]) > 4.0), "{runs:?}");
    let figures = async || {
        let counter = second.metric(r#"sparkquota_consumed_hours_total{namespace="etl",quota="main",resource="cpu"}"#);
        let reports = ["report -n etl", "report -n etl --by app"].map(|report| core_hours(&cluster, report));
        [number(&cluster.status(&quota).await["metering"]["total"]["cpu"]), counter.unwrap(), reports[0], reports[1]]
    };
    eventually("how far they differ", [0.0; 4], async || {
        figures().await.map(|it| ((it - recorded).abs() * 1e4).round())
    })
    .await;

    // The drivers are still there, and a new process finds them.
    second.stop().await;
    let _third = cluster.operator().await;
    cluster.create(&driver("free", "new", 1)).await;
    eventually("the runs", 14, async || outcomes(&cluster, "-A").len()).await;
    pause(3.0).await;
    assert_eq!(outcomes(&cluster, "-A")[..13], expected);
}

#[tokio::test]
async fn edits_of_a_budget_and_a_new_apply_of_its_quota_leave_it_spent_and_release_nothing() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator_with(&format!("{} --grace-seconds=60", cluster.webhook_flags())).await;
    // Days are left out, as a midnight may pass in any of the zones.
    let spec = json!({"mode": "Enforce", "budget": {"hours": {"cpu": 1}}});
    let quota = cluster.quota("etl", spec.clone()).await;
    spend_an_hour(&cluster, "spender").await;
    cluster.expect(&quota, json!({"BudgetSpent": "True Spent", "used": {"cpu": "0"}})).await;
    let late = cluster.create(&driver("etl", "late", 1)).await;
    let status = cluster.status(&quota).await;
    let same = json!({"consumed": status["consumed"], "BudgetSpent": "True Spent", "waitingApps": [{"reason": "BudgetSpent"}]});

    let edits = [
        json!({"timeZone": "Asia/Kathmandu"}),
        json!({"period": "Weekly"}),
        json!({"period": "Monthly", "timeZone": "UTC"}),
    ];
    for edit in edits {
        let edited = cluster.patch(&path_of(&quota), json!({"spec": {"budget": edit}})).await;
        cluster
            .expect(&quota, with(same.clone(), json!({"observedGeneration": edited["metadata"]["generation"]})))
            .await;
    }
    for restores_status in [false, true] {
        cluster.delete(&quota).await;
        cluster.create(&objects::quota("etl", "main", spec.clone())).await;
        if restores_status {
            cluster.set_status(&quota, status.clone()).await;
        }
        cluster.expect(&quota, with(same.clone(), json!({"metering": {"since": status["metering"]["since"]}}))).await;
    }
    assert!(cluster.is_held(&late).await);

    // It was created today, so it has no last month, and this one begins with it.
    let lines = cluster.items("report -n etl");
    assert!(lines.iter().all(|line| line["period"] == "current"));
    let created = quota["metadata"]["creationTimestamp"].as_str().unwrap();
    assert_eq!(lines[0]["from"], created.replace('Z', "+00:00"));
}

#[tokio::test]
async fn the_only_replica_stores_all_when_it_is_told_to_stop() {
    let cluster = Cluster::start().await;
    let operator = cluster.operator_with("--history-seconds=60").await;
    let quota = cluster.quota("etl", json!({})).await;
    cluster.create(&driver("etl", "stream", 3600)).await;
    spend_an_hour(&cluster, "first").await;
    expect_outcomes(&cluster, "-n etl", &["first Succeeded", "stream Running"]).await;
    let began = std::time::Instant::now();
    spend_an_hour(&cluster, "second").await;
    pause(4.0).await;
    assert_eq!(outcomes(&cluster, "-n etl").len(), 2, "one write a minute");

    assert!(!operator.log().contains("cannot list history"), "a new installation is no trouble");

    let at_least = began.elapsed().as_secs_f64() + 3.0;
    operator.stop().await;
    assert_eq!(outcomes(&cluster, "-n etl"), ["first Succeeded", "second Succeeded", "stream Running"]);
    let stored = [
        core_hours(&cluster, "report -n etl --by user"),
        number(&cluster.status(&quota).await["metering"]["total"]["cpu"]),
    ];
    assert!(stored.iter().all(|hours| *hours > at_least), "{stored:?} of {at_least}");
}

#[tokio::test]
async fn a_tenant_reads_its_own_history_and_changes_none_and_totals_outlive_the_namespace() {
    let cluster = Cluster::start().await;
    let operator = cluster.operator().await;
    let _namespaces = cluster.controller("namespace-controller");
    let tenant = cluster.tenant("etl", "ann").await;
    cluster.namespace("other").await;
    cluster.create(&driver("other", "secret", 1)).await;
    let lead = cluster.create(&driver("etl", "job", 3600)).await;
    for (id, status) in [
        json!({"phase": "Failed", "containerStatuses": [{"name": "spark", "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}]}),
        json!({"conditions": [{"type": "DisruptionTarget", "status": "True"}]}),
    ]
    .into_iter()
    .enumerate()
    {
        let pod = cluster.create(&owned_by(executor("etl", "job", id, 1), &lead)).await;
        cluster.set_status(&pod, status).await;
        cluster.delete(&pod).await;
    }
    pause(1.0).await;
    cluster.set_status(&lead, json!({"phase": "Failed"})).await;
    expect_outcomes(&tenant, "-n etl", &["job Failed"]).await;
    let run = tenant.items("history -n etl").remove(0);
    assert_eq!([&run["id"], &run["oom_kills"], &run["evictions"]], [&lead["metadata"]["uid"], &json!(1), &json!(1)]);

    let report = tenant.plugin("report -n etl --by app");
    assert!(report.out.contains("job") && report.err.is_empty(), "{report:?}");
    for scope in ["-n other", "-A"] {
        tenant.plugin(&format!("history {scope}")).refused("forbidden");
    }
    for words in ["delete sqh current -n etl", "label sqh current -n etl a=b", "get sparkquotaarchives"] {
        tenant.kubectl(words).refused("forbidden");
    }

    // The second run is cut short, and has not been archived.
    cluster.create(&driver("etl", "last", 3600)).await;
    pause(1.0).await;
    cluster.kubectl("delete namespace etl --timeout=80s").ok();
    eventually("it is archived", false, async || cluster.get(&format!("{ARCHIVES}/etl.current")).await.is_null()).await;
    expect_outcomes(&cluster, "-n etl", &["job Failed", "last Killed"]).await;
    operator.stop().await;
    assert!(core_hours(&cluster, "report -n etl --by namespace") > number(&run["cpu_hours"]) + 1.0);
    assert_eq!(
        core_hours(&cluster, "report -n etl --by app"),
        core_hours(&cluster, "report -A --by app --sort-by wait") - core_hours(&cluster, "report -n other --by app")
    );
}

#[tokio::test]
async fn an_object_that_is_damaged_or_from_a_later_release_is_named_and_left_alone_and_the_rest_is_read() {
    let cluster = Cluster::start().await;
    let operator = cluster.operator().await;
    cluster.namespace("etl").await;
    spend_an_hour(&cluster, "first").await;
    expect_outcomes(&cluster, "-n etl", &["first Succeeded"]).await;
    let (current, archived) = (format!("{HISTORIES}/current"), format!("{ARCHIVES}/etl.current"));
    eventually("it is archived", true, async || {
        cluster.get(&archived).await["spec"] == cluster.get(&current).await["spec"]
    })
    .await;

    let page = json!({"metadata": {"labels": {"sparkquota.io/part": "runs", "sparkquota.io/as-of": "1"}},
        "spec": {"format": 2, "asOf": "2030-01-01T00:00:00.000000Z", "chunks": {}}});
    cluster
        .post(HISTORIES, &object("sparkquota.io/v1alpha1", "SparkQuotaHistory", Some("etl"), "runs-0", page))
        .await
        .unwrap();
    let damaged = cluster.patch(&current, json!({"spec": {"chunks": {"books": "bm9uc2Vuc2U="}}})).await;
    spend_an_hour(&cluster, "second").await;
    expect_outcomes(&cluster, "-n etl", &["first Succeeded", "second Succeeded"]).await;
    let warnings = cluster.plugin("history -n etl").err;
    for named in ["etl/current is left out: spec.chunks.books is damaged", "etl/runs-0 is left out: spec.format is 2"] {
        assert!(warnings.contains(&format!("warning: SparkQuotaHistory {named}")), "{warnings}");
    }
    operator.expect_metric("sparkquota_history_failing_namespaces", Some(1.0)).await;
    assert_eq!(operator.log().matches("SparkQuotaHistory etl/current: spec.chunks.books").count(), 1);
    assert_eq!(cluster.get(&current).await, damaged);

    // The remedy that the alert names.
    cluster.try_delete(&current).await.unwrap();
    operator.expect_metric("sparkquota_history_failing_namespaces", Some(0.0)).await;
    assert_eq!(cluster.get(&current).await["spec"], cluster.get(&archived).await["spec"]);
}

#[tokio::test]
async fn while_history_cannot_be_written_releases_go_on_the_alert_is_raised_and_later_all_is_stored() {
    let cluster = Cluster::start().await;
    cluster.kubectl("delete -f crds/history.yaml").ok();
    let operator = cluster.operator().await;
    let prometheus = tools::have(&["prometheus"]).then(|| Prometheus::start(&cluster, &operator));
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "budget": {"hours": {"cpu": 100}}})).await;
    for series in ["start_wait_seconds_count", "preemptions_total", "abandoned_drivers_total"] {
        operator.expect_metric(&format!("sparkquota_{series}{{"), Some(0.0)).await;
    }
    spend_an_hour(&cluster, "first").await;
    cluster.expect(&quota, json!({"used": {"cpu": "0"}})).await;
    operator
        .expect_metric(r#"sparkquota_start_wait_seconds_bucket{namespace="etl",quota="main",le="60"}"#, Some(1.0))
        .await;
    cluster.plugin("history -n etl").refused("keeps no history");
    assert!(core_hours(&cluster, "report -n etl") > 1.0 && cluster.plugin("doctor").out.contains("FAILED   CRDs"));
    if let Some(prometheus) = &prometheus {
        eventually("the alert", 1, async || prometheus.query(r#"ALERTS{alertname="SparkQuotaHistoryFailing"}"#).len())
            .await;
    }

    cluster.kubectl("apply -f crds/history.yaml").ok();
    operator.expect_metric("sparkquota_history_failing_namespaces", Some(0.0)).await;
    expect_outcomes(&cluster, "-n etl", &["first Succeeded"]).await;
}
