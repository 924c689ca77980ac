//! The real operator, as a process with the chart's service account.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::cluster::HOME;
use crate::process::{Process, free_port};
use crate::{Api, Cluster, eventually, tools};

pub struct Operator {
    process: Process,
    pub metrics_port: u16,
}

impl Deref for Operator {
    type Target = Process;
    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Operator {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// The status and body of a plain HTTP GET on loopback; status 0 if nothing answers.
pub fn http_get(port: u16, path: &str) -> (u16, String) {
    let exchange = || {
        let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
        stream.set_read_timeout(Some(std::time::Duration::from_secs(10))).ok()?;
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
        stream.read_to_string(&mut answer).ok()?;
        Some((answer.get(9..12)?.parse().ok()?, answer.split_once("\r\n\r\n")?.1.to_owned()))
    };
    exchange().unwrap_or_default()
}

impl Cluster {
    /// A kubeconfig with the operator's own rights. Its token is in a file, as in a pod.
    pub async fn operator_access(&self, server: &str) -> Api {
        std::fs::write(self.file("operator.token"), self.token(HOME, "sparkquota").await).unwrap();
        let file = self.file(&format!("operator-{}.kubeconfig", fastrand::u32(..)));
        Api::new(&file, server, &self.file("tls.crt"), json!({"tokenFile": self.file("operator.token")})).await
    }

    /// The flags of the replica that the API server calls.
    pub fn webhook_flags(&self) -> String {
        format!("--webhook-addr=127.0.0.1:{} --webhook-host=127.0.0.1", self.webhook_port)
    }

    /// A client of the webhook itself, over TLS.
    pub async fn webhook(&self) -> Api {
        let secret = self.get(&format!("/api/v1/namespaces/{HOME}/secrets/sparkquota-webhook")).await;
        let authority: k8s_openapi::ByteString = serde_json::from_value(secret["data"]["ca.crt"].clone()).unwrap();
        std::fs::write(self.file("webhook.crt"), authority.0).unwrap();
        let url = format!("https://127.0.0.1:{}", self.webhook_port);
        Api::new(&self.file("webhook.kubeconfig"), &url, &self.file("webhook.crt"), json!({})).await
    }

    /// Ready, and serving the webhook.
    pub async fn operator(&self) -> Operator {
        self.operator_with(&self.webhook_flags()).await
    }

    pub async fn operator_with(&self, flags: &str) -> Operator {
        let access = self.operator_access(&self.server).await;
        self.spawn_operator(&tools::built("sparkquota"), &access, flags).ready().await
    }

    pub fn spawn_operator(&self, binary: &Path, access: &Api, flags: &str) -> Operator {
        self.spawn_operator_as(Command::new(binary), access, flags)
    }

    /// Unless `flags` say otherwise, its lease, its grace period and its pause between writes of history are short.
    pub fn spawn_operator_as(&self, mut command: Command, access: &Api, flags: &str) -> Operator {
        let metrics_port = free_port();
        command
            .env("KUBECONFIG", &access.kubeconfig)
            .env("SPARKQUOTA_LEASE_SECONDS", "6")
            .env("SPARKQUOTA_GRACE_SECONDS", "2")
            .env("SPARKQUOTA_HISTORY_SECONDS", "2")
            .env("SPARKQUOTA_NAMESPACE", HOME);
        command.arg(format!("--metrics-addr=127.0.0.1:{metrics_port}")).args(flags.split_whitespace());
        Operator {
            process: Process::spawn(&mut command, &self.file(&format!("operator-{metrics_port}.log"))),
            metrics_port,
        }
    }
}

impl Operator {
    pub async fn ready(self) -> Self {
        eventually("the operator is ready", 200, async || http_get(self.metrics_port, "/readyz").0).await;
        self
    }

    pub fn metrics(&self) -> String {
        http_get(self.metrics_port, "/metrics").1
    }

    /// The sum of the series that start with `prefix`; `None` if there is none.
    pub fn metric(&self, prefix: &str) -> Option<f64> {
        let metrics = self.metrics();
        let values = metrics
            .lines()
            .filter(|line| line.starts_with(prefix))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|sum, value| sum + value)
    }

    pub async fn expect_metric(&self, prefix: &str, expected: Option<f64>) {
        eventually(prefix, expected, async || self.metric(prefix)).await;
    }

    pub fn leads(&self) -> bool {
        self.metric("sparkquota_leader") == Some(1.0)
    }

    pub async fn expect_to_lead(&self) {
        eventually("it leads", true, async || self.leads()).await;
    }

    /// By SIGTERM, as the kubelet does.
    pub async fn stop(mut self) {
        self.signal("TERM");
        eventually("a clean exit", Some(Some(0)), async || self.exited().map(|status| status.code())).await;
    }
}
