//! A real Prometheus, the alert rules and the dashboard.

use serde_json::{Value, json};
use sparkquota_e2e::api::Ran;
use sparkquota_e2e::objects::{self, application, driver};
use sparkquota_e2e::prometheus::Prometheus;
use sparkquota_e2e::scenes::Scenes;
use sparkquota_e2e::{Cluster, PATIENCE, Player, eventually, eventually_within, tools};

fn read(path: &str) -> String {
    std::fs::read_to_string(tools::workspace().join(path)).unwrap()
}

/// The kind of each panel, and its queries as Grafana would send them.
fn panels() -> Vec<(String, Vec<String>)> {
    let variables =
        [("$namespace", ".*"), ("$__rate_interval", "5m"), ("$__range", "5m"), ("$__interval", "1s"), ("$top", "5")];
    let query = |target: &Value| {
        variables
            .iter()
            .fold(target["expr"].as_str().unwrap().to_owned(), |query, (name, value)| query.replace(name, value))
    };
    let dashboard: Value = serde_json::from_str(&read("manifests/dashboard.json")).unwrap();
    let mut panels = Vec::new();
    for panel in dashboard["panels"].as_array().unwrap() {
        let queries = panel["targets"].as_array().into_iter().flatten().map(query).collect();
        panels.push((panel["type"].as_str().unwrap().to_owned(), queries));
    }
    assert!(panels.len() > 20);
    panels
}

#[test]
fn every_alert_has_a_rule_test_and_a_runbook_entry() {
    let (rules, tests, runbook) =
        (read("manifests/alerts.yaml"), read("e2e/fixtures/alerts-test.yaml"), read("docs/alerts.md"));
    let alerts: Vec<_> = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    assert!(alerts.len() > 10);
    for alert in alerts {
        assert!(
            tests.contains(&format!("alertname: {alert}\n")) && runbook.contains(&format!("## {alert}\n")),
            "{alert}"
        );
    }
    if tools::have(&["promtool"]) {
        tools::must(
            tools::command("promtool")
                .args(["test", "rules"])
                .arg(tools::workspace().join("e2e/fixtures/alerts-test.yaml")),
        );
    }
}

#[test]
fn the_chart_offers_the_same_rules_and_dashboard() {
    if !tools::have(&["helm"]) {
        return;
    }
    let values = "serviceMonitor.enabled=true,prometheusRule.enabled=true,dashboard.enabled=true";
    let chart = tools::must(tools::command("helm").current_dir(tools::workspace()).args([
        "template",
        "manifests/chart",
        "-s",
        "templates/monitoring.yaml",
        "--set",
        values,
    ]));
    let objects: Vec<Value> = serde_saphyr::from_multiple(&chart).unwrap();
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
    assert_eq!(of_kind("ServiceMonitor")["spec"]["endpoints"][0]["honorLabels"], true);
    let mut rules = of_kind("PrometheusRule")["spec"].clone();
    for rule in rules["groups"][0]["rules"].as_array_mut().unwrap() {
        let url = rule["annotations"].as_object_mut().unwrap().remove("runbook_url").unwrap();
        assert_eq!(url, rule["annotations"]["runbook"]);
    }
    assert_eq!(rules, serde_saphyr::from_str::<Value>(&read("manifests/alerts.yaml")).unwrap());
    assert_eq!(of_kind("ConfigMap")["data"]["sparkquota.json"], read("manifests/dashboard.json"));
}

#[tokio::test(flavor = "multi_thread")]
async fn prometheus_scrapes_the_demo_every_panel_has_data_and_the_exceeded_alert_fires_and_resolves() {
    if !tools::have(&["prometheus"]) {
        return;
    }
    let cluster = Cluster::start().await;
    let operator = cluster.operator().await;
    let prometheus = Prometheus::start(&cluster, &operator);
    // Before there is any quota, the figures at the top tell of what runs.
    cluster.namespace("unlimited").await;
    cluster.create(&driver("unlimited", "early", 3)).await;
    let figures = async || {
        Vec::from_iter(panels().iter().filter(|(kind, _)| kind == "stat").flat_map(|(_, it)| prometheus.query(&it[0])))
    };
    eventually("the figures", [1.0, 0.0, 0.0, 0.0, 3.0, 3.0], figures).await;
    let mut scenes = Scenes { cluster: &cluster, player: Player::new(&cluster), show: |_: &str, _: &str| {} };
    scenes.observe().await;
    scenes.queue().await;
    scenes.pool().await;

    cluster.create(&objects::pool("gpus", json!({"hard": {"cpu": 99}}))).await;
    let limits = json!({"mode": "Enforce", "pool": "gpus", "hard": {"nvidia.com/gpu": 2}, "guaranteed": {"cpu": 2}});
    cluster.quota("training", limits).await;
    let stuck = cluster.create(&driver("training", "no-node", 1)).await;
    cluster.expect_released(&stuck).await;
    let unschedulable = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    cluster.set_status(&stuck, json!({"conditions": [unschedulable]})).await;
    for team in 0..45 {
        cluster.quota(&format!("team-{team}"), json!({"hard": {"cpu": 9}})).await;
    }
    // Rates need a change between two scrapes.
    cluster.create(&driver("etl", "one-more", 1)).await;
    for (kind, queries) in panels() {
        for query in queries {
            eventually(&query, true, async || prometheus.query(&query).iter().any(|value| value.is_finite())).await;
            assert!(kind != "timeseries" || prometheus.query(&query).len() <= 10, "too many lines: {query}");
        }
    }
    if tools::have(&["promtool"]) {
        // Budgets are in hours on purpose.
        let lint = Ran::of(tools::command("promtool").args(["check", "metrics"]), operator.metrics().as_bytes());
        assert!(lint.err.lines().all(|line| line.ends_with(r#"instead of "hours""#)), "{lint:?}");
    }

    let firing = async || {
        prometheus
            .query(
                r#"ALERTS{alertname="SparkQuotaExceeded", alertstate="firing", namespace="default", quota="default"}"#,
            )
            .len()
    };
    eventually_within(PATIENCE * 2, "the alert fires", 1, firing).await;
    cluster.delete(&application("default", "backfill", 1, 1)).await;
    cluster.expect(&objects::quota("default", "default", json!({})), json!({"Exceeded": "False WithinLimit"})).await;
    eventually("the alert resolves", 0, firing).await;
}
