//! metrics-server, where its binary is at hand.

use std::process::Command;

use serde_json::json;
use sparkquota_e2e::objects::object;
use sparkquota_e2e::process::Process;
use sparkquota_e2e::{Api, eventually};

use crate::node::ADDRESS;

const METRICS_PORT: u16 = 4443;
const REGISTRATION: &str = "v1beta1.metrics.k8s.io";

/// The real one, as a process beside the kubelet. `None` unless `METRICS_SERVER_BINARY` names it.
pub async fn start(api: &Api) -> Option<Process> {
    let mut command = Command::new(std::env::var_os("METRICS_SERVER_BINARY")?);
    for flag in ["kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"] {
        command.arg(format!("--{flag}={}", api.kubeconfig.display()));
    }
    command.arg(format!("--cert-dir={}", api.kubeconfig.with_file_name("metrics-server").display()));
    command.args(["--kubelet-insecure-tls", "--kubelet-preferred-address-types=InternalIP", "--metric-resolution=15s"]);
    command.args([format!("--bind-address={ADDRESS}"), format!("--secure-port={METRICS_PORT}")]);
    let process = Process::spawn(&mut command, &api.kubeconfig.with_file_name("metrics-server.log"));

    let (home, name, ports) = (Some("kube-system"), "metrics-server", json!([{"name": "https", "port": METRICS_PORT}]));
    api.create(&object("v1", "Service", home, name, json!({"spec": {"ports": ports}}))).await;
    let labels = json!({"labels": {"kubernetes.io/service-name": name}});
    let slice =
        json!({"metadata": labels, "addressType": "IPv4", "ports": ports, "endpoints": [{"addresses": [ADDRESS]}]});
    api.create(&object("discovery.k8s.io/v1", "EndpointSlice", home, name, slice)).await;
    let spec = json!({
        "group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "service": {"namespace": home, "name": name, "port": METRICS_PORT}, "insecureSkipTLSVerify": true,
    });
    api.create(&object("apiregistration.k8s.io/v1", "APIService", None, REGISTRATION, json!({"spec": spec}))).await;
    eventually("metrics are served", false, async || api.get("/apis/metrics.k8s.io/v1beta1/pods").await.is_null())
        .await;
    Some(process)
}

pub fn unregister(api: &Api) {
    api.kubectl(&format!("delete apiservice {REGISTRATION}")).ok();
    api.kubectl("delete service,endpointslice metrics-server -n kube-system --ignore-not-found").ok();
}
