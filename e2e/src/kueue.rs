//! Runs a Kueue binary outside a cluster, with its plain-pod integration.

use std::path::PathBuf;
use std::process::Command;

use crate::objects::{object, with};
use crate::process::{Process, free_port};
use crate::{Cluster, eventually};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

const VERSION: &str = "kueue.x-k8s.io/v1beta2";
pub const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";

async fn register_webhooks(cluster: &Cluster, port: u16) {
    let authority = BASE64_STANDARD.encode(std::fs::read(cluster.file("tls.crt")).unwrap());
    for (kind, verb, operations) in
        [("Mutating", "mutate", json!(["CREATE"])), ("Validating", "validate", json!(["CREATE", "UPDATE"]))]
    {
        let hooks = [("", "v1", "pod"), ("kueue.x-k8s.io", "v1beta2", "workload")].map(|(group, version, resource)| {
            let url = format!("https://127.0.0.1:{}/{verb}-{}-{version}-{resource}", port, group.replace('.', "-"));
            let status = (verb == "validate" && resource == "workload").then(|| "workloads/status".to_owned());
            let resources: Vec<_> = [format!("{resource}s")].into_iter().chain(status).collect();
            json!({
                "name": format!("{resource}.kueue.x-k8s.io"), "admissionReviewVersions": ["v1"], "sideEffects": "None",
                "clientConfig": {"url": url, "caBundle": authority},
                "rules": [{"apiGroups": [group], "apiVersions": [version], "operations": operations, "resources": resources}],
            })
        });
        cluster
            .create(&object(
                "admissionregistration.k8s.io/v1",
                &format!("{kind}WebhookConfiguration"),
                None,
                "kueue",
                json!({"webhooks": hooks}),
            ))
            .await;
    }
}

/// Its binary and the folder of its CRDs, from `KUEUE_BINARY` and `KUEUE_CRDS`.
pub fn given() -> Option<[PathBuf; 2]> {
    Some([std::env::var_os("KUEUE_BINARY")?.into(), std::env::var_os("KUEUE_CRDS")?.into()])
}

/// Each namespace gets a queue named `main`, with this many cores.
pub async fn start(cluster: &Cluster, [binary, crds]: [PathBuf; 2], namespaces: &[String], cores: u32) -> Process {
    for file in std::fs::read_dir(crds).unwrap() {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        let mut crd: Value = serde_saphyr::from_str(&text).unwrap();
        crd["spec"]["versions"].as_array_mut().unwrap().retain(|version| version["storage"] == true);
        cluster.create(&crd).await;
    }
    cluster.await_crds().await;
    let port = free_port();
    let loopback = || format!("127.0.0.1:{}", free_port());
    let concurrency = json!({"Pod": 5, "Workload.kueue.x-k8s.io": 10, "LocalQueue.kueue.x-k8s.io": 5, "ClusterQueue.kueue.x-k8s.io": 5});
    let config = json!({
        "apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "namespace": "kube-system",
        "health": {"healthProbeBindAddress": loopback()}, "metrics": {"bindAddress": loopback()},
        "webhook": {"host": "127.0.0.1", "port": port, "certDir": cluster.file("")},
        "leaderElection": {"leaderElect": false}, "internalCertManagement": {"enable": false},
        "controller": {"groupKindConcurrency": concurrency}, "clientConnection": {"qps": 2000, "burst": 4000},
        "integrations": {"frameworks": ["pod"]},
        "managedJobsNamespaceSelector": {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]}]},
    });
    std::fs::write(cluster.file("kueue.json"), config.to_string()).unwrap();
    let mut command = Command::new(binary);
    command.env("KUBECONFIG", &cluster.kubeconfig).arg("--config").arg(cluster.file("kueue.json"));
    let process = Process::spawn(
        command.args(["--feature-gates=VisibilityOnDemand=false", "--zap-log-level=error"]),
        &cluster.file("kueue-operator.log"),
    );

    register_webhooks(cluster, port).await;
    cluster.create(&object(VERSION, "ResourceFlavor", None, "any", json!({}))).await;
    for namespace in namespaces {
        let quotas = json!([{"name": "cpu", "nominalQuota": cores}, {"name": "memory", "nominalQuota": "4Ti"}]);
        let groups =
            json!([{"coveredResources": ["cpu", "memory"], "flavors": [{"name": "any", "resources": quotas}]}]);
        let queue = object(VERSION, "ClusterQueue", None, namespace, json!({"spec": {"resourceGroups": groups}}));
        let queue =
            cluster.create(&with(queue, json!({"spec": {"namespaceSelector": {"matchExpressions": []}}}))).await;
        cluster
            .create(&object(
                VERSION,
                "LocalQueue",
                Some(namespace),
                "main",
                json!({"spec": {"clusterQueue": namespace}}),
            ))
            .await;
        eventually("Kueue's queue is active", "True", async || {
            cluster.status(&queue).await["conditions"][0]["status"].clone()
        })
        .await;
    }
    process
}
