//! Submits real jobs, and reads how they ended.

use std::process::Command;

use serde_json::{Value, json};
use sparkquota_e2e::objects::{executor, path_of, with};
use sparkquota_e2e::{Api, PATIENCE, eventually, eventually_within, tools};

use crate::images;
use crate::node::{ADDRESS, PORT};

pub const JAR: &str = "local:///opt/spark/sum.jar";

/// Each pod asks for 100m and 896Mi.
pub fn settings() -> Value {
    json!({
        "spark.kubernetes.authenticate.driver.serviceAccountName": "spark",
        "spark.kubernetes.container.image": images::SPARK,
        "spark.kubernetes.container.image.pullPolicy": "Never",
        "spark.kubernetes.driver.master": format!("https://{ADDRESS}:{PORT}"),
        "spark.kubernetes.executor.useDriverPodIP": "true",
        "spark.kubernetes.driver.request.cores": "100m",
        "spark.kubernetes.executor.request.cores": "100m",
        "spark.driver.memory": "512m",
        "spark.executor.memory": "512m",
        "spark.executor.instances": "1",
        "spark.ui.enabled": "false",
    })
}

/// An executor of 10m in client mode, which only sleeps.
pub fn idle_executor(namespace: &str, app: &str, id: usize) -> Value {
    let container = json!({"name": "idle", "image": images::PAUSE, "imagePullPolicy": "Never", "resources": {"requests": {"cpu": "10m"}}});
    with(executor(namespace, app, id, 1), json!({"spec": {"containers": [container]}}))
}

/// The environment in which spark-submit runs outside the cluster.
pub fn submitter(mut command: Command) -> Command {
    command
        .env("SPARK_HOME", images::spark_home())
        .env("SPARK_LOCAL_IP", "127.0.0.1")
        .env("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1");
    command.env("KUBERNETES_SERVICE_HOST", ADDRESS).env("KUBERNETES_SERVICE_PORT", PORT.to_string());
    command
}

pub struct Team<'a> {
    pub api: &'a Api,
    pub namespace: &'a str,
}

impl<'a> Team<'a> {
    pub async fn new(api: &'a Api, namespace: &'a str) -> Self {
        api.namespace(namespace).await;
        api.kubectl(&format!("create serviceaccount spark -n {namespace}")).ok();
        api.kubectl(&format!(
            "create rolebinding spark -n {namespace} --clusterrole=edit --serviceaccount={namespace}:spark"
        ))
        .ok();
        eventually("its default account", 0, async || {
            api.kubectl(&format!("get serviceaccount default -n {namespace}")).code
        })
        .await;
        Self { api, namespace }
    }

    pub async fn enforce(&self, spec: Value) -> Value {
        self.api.quota(self.namespace, with(spec, json!({"mode": "Enforce"}))).await
    }

    /// `job` is the number of tasks and the seconds that each takes.
    pub fn arguments(&self, name: &str, more: &str, job: &str) -> String {
        let confs: String = settings()
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, value)| format!("--conf {key}={} ", value.as_str().unwrap()))
            .collect();
        format!(
            "--master k8s://https://{ADDRESS}:{PORT} --deploy-mode cluster --name {name} --class Sum {confs} \
             --conf spark.kubernetes.namespace={} --conf spark.kubernetes.submission.waitAppCompletion=false \
             --conf spark.kubernetes.driver.pod.name={name}-driver {more} {JAR} {job}",
            self.namespace
        )
    }

    pub fn submit(&self, name: &str, more: &str, job: &str) {
        self.api
            .run(
                submitter(Command::new(images::spark_home().join("bin/spark-submit"))),
                &self.arguments(name, more, job),
                "",
            )
            .ok();
    }

    pub async fn pods(&self, selector: &str) -> Vec<Value> {
        self.api
            .list(&format!("/api/v1/namespaces/{}/pods?labelSelector={}", self.namespace, selector.replace('=', "%3D")))
            .await
    }

    pub async fn await_pod(&self, selector: &str) -> Value {
        eventually_within(PATIENCE * 2, selector, false, async || self.pods(selector).await.is_empty()).await;
        with(self.pods(selector).await.remove(0), json!({"apiVersion": "v1", "kind": "Pod"}))
    }

    /// Waits for a driver's end, and returns its exit status and its answer.
    pub async fn outcome(&self, driver: &str) -> (i64, Option<u32>) {
        let path = format!("/api/v1/namespaces/{}/pods/{driver}", self.namespace);
        let code = async || {
            self.api.get(&path).await["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"].as_i64()
        };
        eventually_within(PATIENCE * 4, &path, true, async || code().await.is_some()).await;
        let log = self.api.kubectl(&format!("logs -n {} {driver}", self.namespace)).ok();
        let answer = log.lines().find_map(|line| line.strip_prefix("SUM ")?.parse().ok());
        if answer.is_none() && code().await != Some(11) {
            eprintln!(
                "{}",
                log.lines()
                    .filter(|line| line.contains("ERROR") || line.contains("Exception"))
                    .take(5)
                    .collect::<Vec<_>>()
                    .join("\n")
            );
        }
        (code().await.unwrap(), answer)
    }

    /// `estimate` is the plugin's arguments, with `input` on standard input.
    pub async fn assert_predicted(&self, estimate: &str, input: &str) {
        let ran = self.api.run(
            Command::new(tools::built("kubectl-sparkquota")),
            &format!("estimate --offline -o json {estimate}"),
            input,
        );
        let predicted = serde_json::from_str::<Value>(&ran.ok()).unwrap()["items"][0].take();
        for role in ["driver", "executor"] {
            let pod = self.await_pod(&format!("spark-role={role}")).await;
            let mut total = predicted[role]["total"].clone();
            total.as_object_mut().unwrap().remove("pods");
            assert_eq!(total, pod["spec"]["containers"][0]["resources"]["requests"], "{}", path_of(&pod));
        }
    }
}
