//! The Grafana dashboard.

use serde_json::{Value, json};

/// Title, unit, and queries with their legends. `NS` stands for the chosen namespaces.
type Panel = (&'static str, &'static str, &'static [(&'static str, &'static str)]);

const QUOTA: &str = "{{namespace}}/{{quota}}";

const ROWS: [(&str, &[Panel]); 5] = [
    (
        "Usage against limits",
        &[
            (
                "CPU, used and reserved",
                "short",
                &[
                    (
                        r#"sum by (namespace, quota) (sparkquota_usage{NS, resource="cpu", state=~"used|reserved"})"#,
                        QUOTA,
                    ),
                    (
                        r#"max by (namespace, quota) (sparkquota_hard{NS, resource="cpu"})"#,
                        "{{namespace}}/{{quota}} limit",
                    ),
                ],
            ),
            (
                "Memory, used and reserved",
                "bytes",
                &[
                    (
                        r#"sum by (namespace, quota) (sparkquota_usage{NS, resource="memory", state=~"used|reserved"})"#,
                        QUOTA,
                    ),
                    (
                        r#"max by (namespace, quota) (sparkquota_hard{NS, resource="memory"})"#,
                        "{{namespace}}/{{quota}} limit",
                    ),
                ],
            ),
            (
                "Fullest limit",
                "percentunit",
                &[(
                    r#"max by (namespace, quota) (sum without (state) (sparkquota_usage{NS, state=~"used|reserved"}) / (sparkquota_hard > 0))"#,
                    QUOTA,
                )],
            ),
        ],
    ),
    (
        "Waiting",
        &[
            (
                "Applications waiting",
                "short",
                &[(r#"max by (namespace, quota) (sparkquota_apps{NS, state="waiting"})"#, QUOTA)],
            ),
            (
                "Longest wait now",
                "s",
                &[("time() - min by (namespace, quota) (sparkquota_waiting_since_seconds{NS})", QUOTA)],
            ),
            (
                "Wait to start, 95th percentile",
                "s",
                &[(
                    "histogram_quantile(0.95, sum by (le, namespace, quota) (rate(sparkquota_start_wait_seconds_bucket{NS}[$__rate_interval])))",
                    QUOTA,
                )],
            ),
        ],
    ),
    (
        "Pools",
        &[
            (
                "CPU against fair share",
                "short",
                &[
                    (
                        r#"max by (namespace, quota) (sparkquota_share{NS, resource="cpu", kind="fair"})"#,
                        "{{namespace}}/{{quota}} share",
                    ),
                    (
                        r#"sum by (namespace, quota) (sparkquota_usage{NS, resource="cpu", state="used"}) and on (namespace, quota) sparkquota_share"#,
                        QUOTA,
                    ),
                ],
            ),
            (
                "CPU by pool",
                "short",
                &[
                    (r#"sum by (pool) (sparkquota_pool_usage{resource="cpu", state=~"used|reserved"})"#, "{{pool}}"),
                    (r#"max by (pool) (sparkquota_pool_hard{resource="cpu"})"#, "{{pool}} limit"),
                ],
            ),
            (
                "Executors preempted",
                "short",
                &[("sum by (namespace, quota) (increase(sparkquota_preemptions_total{NS}[$__rate_interval]))", QUOTA)],
            ),
        ],
    ),
    (
        "Spend",
        &[
            (
                "Core-hours in the last day",
                "short",
                &[(
                    r#"sum by (namespace, quota) (increase(sparkquota_consumed_hours_total{NS, resource="cpu"}[1d]))"#,
                    QUOTA,
                )],
            ),
            (
                "Budget spent",
                "percentunit",
                &[(
                    r#"max by (namespace, quota) (sparkquota_budget_hours{NS, kind="consumed"} / ignoring (kind) sparkquota_budget_hours{kind="allowed"})"#,
                    QUOTA,
                )],
            ),
            (
                "CPU outside any quota",
                "short",
                &[(
                    r#"max by (namespace) (sparkquota_unmatched_usage{NS, resource="cpu", state="used"})"#,
                    "{{namespace}}",
                )],
            ),
        ],
    ),
    (
        "Operator",
        &[
            (
                "Leaders, and seconds that a watch has failed",
                "short",
                &[("sum(sparkquota_leader)", "leaders"), ("max(sparkquota_watch_stale_seconds)", "stale")],
            ),
            (
                "Writes and errors",
                "ops",
                &[
                    ("sum by (kind) (rate(sparkquota_writes_total[$__rate_interval]))", "{{kind}}"),
                    ("sum(rate(sparkquota_write_errors_total[$__rate_interval]))", "errors"),
                ],
            ),
            (
                "Status lag and webhook time, 99th percentile",
                "s",
                &[
                    (
                        "histogram_quantile(0.99, sum by (le) (rate(sparkquota_status_lag_seconds_bucket[$__rate_interval])))",
                        "status",
                    ),
                    (
                        "histogram_quantile(0.99, sum by (le) (rate(sparkquota_webhook_seconds_bucket[$__rate_interval])))",
                        "webhook",
                    ),
                ],
            ),
        ],
    ),
];

pub fn dashboard() -> Value {
    let datasource = json!({"type": "prometheus", "uid": "${datasource}"});
    let mut panels = Vec::new();
    for (row, (title, members)) in ROWS.into_iter().enumerate() {
        let top = row * 9;
        panels.push(json!({"id": panels.len() + 1, "type": "row", "title": title, "gridPos": {"x": 0, "y": top, "w": 24, "h": 1}}));
        for (column, (title, unit, queries)) in members.iter().enumerate() {
            let targets = queries.iter().zip(["A", "B"]).map(|((query, legend), id)| {
                json!({"refId": id, "expr": query.replace("NS", r#"namespace=~"$namespace""#), "legendFormat": legend})
            });
            let dashed = json!({
                "matcher": {"id": "byRegexp", "options": ".* (limit|share)"},
                "properties": [{"id": "custom.lineStyle", "value": {"fill": "dash", "dash": [10, 10]}}],
            });
            panels.push(json!({
                "id": panels.len() + 1, "type": "timeseries", "title": title, "datasource": datasource,
                "gridPos": {"x": column * 8, "y": top + 1, "w": 8, "h": 8},
                "fieldConfig": {"defaults": {"unit": unit, "min": 0}, "overrides": [dashed]},
                "targets": targets.collect::<Vec<_>>(),
            }));
        }
    }
    json!({
        "uid": "sparkquota", "title": "SparkQuota", "schemaVersion": 39, "refresh": "30s",
        "time": {"from": "now-6h", "to": "now"},
        "templating": {"list": [
            {"name": "datasource", "type": "datasource", "query": "prometheus"},
            {
                "name": "namespace", "type": "query", "datasource": datasource, "query": "label_values(sparkquota_apps, namespace)",
                "refresh": 2, "multi": true, "includeAll": true, "allValue": ".*", "current": {"text": "All", "value": "$__all"},
            },
        ]},
        "panels": panels,
    })
}
