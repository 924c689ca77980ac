//! A real Prometheus that scrapes the operator each second, with the shipped alert rules.

use serde_json::{Value, json};

use crate::operator::http_get;
use crate::process::{Process, free_port};
use crate::{Cluster, Operator, tools};

pub struct Prometheus {
    port: u16,
    _process: Process,
}

impl Prometheus {
    pub fn start(cluster: &Cluster, operator: &Operator) -> Self {
        let scrape = json!({"job_name": "sparkquota", "honor_labels": true, "static_configs": [{"targets": [format!("127.0.0.1:{}", operator.metrics_port)]}]});
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [tools::workspace().join("manifests/alerts.yaml")],
            "scrape_configs": [scrape],
        });
        std::fs::write(cluster.file("prometheus.yaml"), config.to_string()).unwrap();
        let (mut command, port) = (tools::command("prometheus"), free_port());
        command
            .arg("--config.file")
            .arg(cluster.file("prometheus.yaml"))
            .arg("--storage.tsdb.path")
            .arg(cluster.file("prometheus"));
        command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
        Self { port, _process: Process::spawn(&mut command, &cluster.file("prometheus.log")) }
    }

    /// The values that a query gives now.
    pub fn query(&self, query: &str) -> Vec<f64> {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let (code, body) = http_get(self.port, &format!("/api/v1/query?query={escaped}"));
        assert!(code != 400 && code != 422, "{query}: {body}");
        let answer: Value = serde_json::from_str(&body).unwrap_or_default();
        let series = answer["data"]["result"].as_array().into_iter().flatten();
        series.map(|series| series["value"][1].as_str().unwrap().parse().unwrap()).collect()
    }
}
