//! A one-node cluster that runs real pods, with the chart installed by Helm. It has no DNS.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use sparkquota_e2e::cluster::{self, HOME};
use sparkquota_e2e::process::Process;
use sparkquota_e2e::tools::{self, must};
use sparkquota_e2e::{Api, eventually};

use crate::images;

pub const CNI_PLUGINS: &str = "/usr/lib/cni";
pub const ADDRESS: &str = "10.244.0.1";
pub const PORT: u16 = 6443;

/// The kubelet sets these for the whole machine. It gets private copies instead.
const KERNEL_SETTINGS: [&str; 6] = [
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
];

pub struct Node {
    pub api: Api,
    _processes: Vec<Process>,
}

/// The folder with the kubelet and kube-proxy.
pub fn programs() -> PathBuf {
    let found = tools::find("kubelet").map(|kubelet| kubelet.parent().unwrap().to_owned());
    found
        .or_else(|| tools::from_conda("kubernetes-node-1.34", &["kubernetes-node=1.34"]))
        .expect("install a kubelet and kube-proxy, or micromamba")
}

fn with(mut command: Command, words: &str) -> Command {
    command.args(words.split_whitespace());
    command
}

pub fn helm(api: &Api, words: &str) {
    let values = format!("--set image.repository={},image.pullPolicy=Never", images::OPERATOR);
    let chart = if words.starts_with("uninstall") { String::new() } else { format!("manifests/chart {values}") };
    api.run(tools::command("helm"), &format!("{words} sparkquota {chart} -n {HOME} --wait=legacy --timeout=4m"), "")
        .ok();
}

fn prepare(folder: &Path) {
    let here = folder.display();
    for words in [
        "link set lo up",
        // Without an address of its own a bridge borrows a pod's, and cuts the others off when that pod goes.
        "link add cni0 address 02:00:00:00:00:01 type bridge",
        &format!("addr add {ADDRESS}/24 dev cni0"),
        "link set cni0 up",
        "route add 10.96.0.0/16 dev cni0",
    ] {
        must(&mut with(Command::new("ip"), words));
    }
    // Private ones, so that what the node leaves there goes with it.
    for scratch in ["/run", "/var/log", "/var/lib"] {
        must(Command::new("mount").args(["-t", "tmpfs", "tmpfs", scratch]));
    }
    for setting in KERNEL_SETTINGS {
        let (real, copy) = (Path::new("/proc/sys").join(setting), folder.join(setting.replace('/', "-")));
        std::fs::write(&copy, std::fs::read(&real).unwrap()).unwrap();
        must(Command::new("mount").arg("--bind").arg(copy).arg(real));
    }
    must(Command::new("mount").args(["--make-rshared", "/"]));

    std::fs::create_dir(folder.join("cni")).unwrap();
    let ipam = json!({"type": "host-local", "subnet": "10.244.0.0/24", "gateway": ADDRESS});
    let bridge =
        json!({"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "ipam": ipam});
    let network = json!({"cniVersion": "0.4.0", "name": "test", "plugins": [bridge]});
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}}, "authorization": {"mode": "AlwaysAllow"},
        "failSwapOn": false, "resolvConf": "", "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%", "nodefs.inodesFree": "0%"},
    });
    let containerd = format!(
        "version = 2\nroot = '{here}/containerd'\n\
         [plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = '{}'\nrestrict_oom_score_adj = true\n\
         [plugins.'io.containerd.grpc.v1.cri'.cni]\nbin_dir = '{CNI_PLUGINS}'\nconf_dir = '{here}/cni'\n",
        images::PAUSE
    );
    for (name, text) in [
        ("cni/10-test.conflist", network.to_string()),
        ("kubelet.json", kubelet.to_string()),
        ("containerd.toml", containerd),
    ] {
        std::fs::write(folder.join(name), text).unwrap();
    }
}

impl Node {
    pub async fn start(folder: &Path) -> Self {
        println!("Starting the cluster");
        prepare(folder);
        let (here, mut processes) = (folder.display(), Vec::new());
        let mut spawn = |name: &str, command, words: &str| {
            processes.push(Process::spawn(&mut with(command, words), &folder.join(format!("{name}.log"))))
        };

        spawn("containerd", Command::new("containerd"), &format!("--config {here}/containerd.toml"));
        let (etcd, etcd_url) = cluster::etcd(Path::new("/run"));
        let (apiserver, token) =
            cluster::apiserver(folder, &etcd_url, &[ADDRESS, "10.96.0.1", "kubernetes.default.svc"], PORT);
        spawn("etcd", etcd, "");
        // etcd 3.4 cannot serve streaming lists, and Spark 4.3 asks for them. The proxy's flags serve metrics-server.
        spawn(
            "apiserver",
            apiserver,
            &format!(
                "--advertise-address={ADDRESS} --kubelet-preferred-address-types=InternalIP --feature-gates=WatchList=false \
                 --proxy-client-cert-file={here}/tls.crt --proxy-client-key-file={here}/tls.key \
                 --requestheader-client-ca-file={here}/tls.crt --requestheader-username-headers=X-Remote-User \
                 --requestheader-group-headers=X-Remote-Group --requestheader-extra-headers-prefix=X-Remote-Extra-"
            ),
        );
        let api = Api::new(
            &folder.join("kubeconfig"),
            &format!("https://{ADDRESS}:{PORT}"),
            &folder.join("tls.crt"),
            json!({"token": token}),
        )
        .await;
        eventually("the API server is ready", 0, async || api.kubectl("get --raw /readyz").code).await;
        for archive in ["pause", "spark", "operator"] {
            must(&mut with(Command::new("ctr"), &format!("--namespace k8s.io images import {here}/{archive}.tar")));
        }

        let access = format!("--kubeconfig={here}/kubeconfig");
        let alone = format!("{access} --leader-elect=false --secure-port=0");
        spawn(
            "controllers",
            tools::command("kube-controller-manager"),
            &format!("{alone} --service-account-private-key-file={here}/tls.key --root-ca-file={here}/tls.crt"),
        );
        spawn("scheduler", tools::command("kube-scheduler"), &alone);
        let conntrack =
            "--conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0";
        spawn(
            "proxy",
            Command::new(programs().join("kube-proxy")),
            &format!("{access} --hostname-override=test --cluster-cidr=10.244.0.0/24 --masquerade-all {conntrack}"),
        );
        spawn(
            "kubelet",
            Command::new(programs().join("kubelet")),
            &format!(
                "{access} --config={here}/kubelet.json --root-dir={here}/kubelet --hostname-override=test --node-ip={ADDRESS}"
            ),
        );
        // The kubelet's log is the one to read if this fails.
        eventually("the node is ready", 0, async || {
            api.kubectl("wait --for=condition=Ready node/test --timeout=1s").code
        })
        .await;

        api.install_launchers().await;
        api.namespace(HOME).await;
        api.kubectl(&format!("label namespace {HOME} pod-security.kubernetes.io/enforce=restricted")).ok();
        helm(&api, "install");
        Self { api, _processes: processes }
    }
}
