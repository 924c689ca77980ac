//! A real etcd and kube-apiserver on loopback, with the chart applied.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::api::Ran;
use crate::objects::{self, object};
use crate::process::{Process, free_port};
use crate::{Api, eventually, tools};

/// The namespace that the chart is installed in.
pub const HOME: &str = "sparkquota";

pub struct Cluster {
    pub admin: Api,
    pub server: String,
    /// Where the API server calls the webhook.
    pub webhook_port: u16,
    pub etcd_url: String,
    pub apiserver: Option<Process>,
    pub etcd: Option<Process>,
    commands: [Command; 2],
    folder: TempDir,
}

impl Deref for Cluster {
    type Target = Api;
    fn deref(&self) -> &Api {
        &self.admin
    }
}

/// Writes the keys and the administrator's token, and returns an API server that uses them, and the token.
pub fn apiserver(folder: &Path, etcd_url: &str, names: &[&str], port: u16) -> (Command, String) {
    let serving =
        rcgen::generate_simple_self_signed(names.iter().map(|name| name.to_string()).collect::<Vec<_>>()).unwrap();
    let token = format!("{:032x}", fastrand::u128(..));
    let mut command = tools::command("kube-apiserver");
    for (flags, file, text) in [
        ("tls-cert-file", "tls.crt", serving.cert.pem()),
        ("tls-private-key-file service-account-signing-key-file", "tls.key", serving.signing_key.serialize_pem()),
        ("service-account-key-file", "tls.pub", serving.signing_key.public_key_pem()),
        ("token-auth-file", "tokens.csv", format!("{token},admin,admin,system:masters\n")),
    ] {
        std::fs::write(folder.join(file), text).unwrap();
        command.args(flags.split(' ').map(|flag| format!("--{flag}={}", folder.join(file).display())));
    }
    command.args([
        format!("--etcd-servers={etcd_url}"),
        format!("--bind-address={}", names[0]),
        format!("--secure-port={port}"),
    ]);
    command.args([
        "--authorization-mode=RBAC",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--service-account-issuer=https://kubernetes.default.svc",
    ]);
    (command, token)
}

pub fn etcd(folder: &Path) -> (Command, String) {
    let [url, peers] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
    let mut command = tools::command("etcd");
    command.arg("--data-dir").arg(folder.join("etcd")).args(["--quota-backend-bytes=8589934592", "--name=test"]);
    command.args(["listen-client-urls", "advertise-client-urls"].map(|flag| format!("--{flag}={url}")));
    command.args(["listen-peer-urls", "initial-advertise-peer-urls"].map(|flag| format!("--{flag}={peers}")));
    command.arg(format!("--initial-cluster=test={peers}"));
    (command, url)
}

pub const POLICY_FLAGS: [&str; 2] =
    ["--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true"];

impl Cluster {
    /// With nothing installed.
    pub async fn bare(apiserver_flags: &[&str]) -> Self {
        // In memory where possible: etcd syncs every write.
        let mut folder = tempfile::Builder::new();
        let folder = folder.prefix("sparkquota-").tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let (port, (etcd, etcd_url)) = (free_port(), etcd(folder.path()));
        let (mut apiserver, token) = apiserver(folder.path(), &etcd_url, &["127.0.0.1"], port);
        // No controller runs that would create service accounts, and no network is needed.
        apiserver.args([
            "--disable-admission-plugins=ServiceAccount",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
        ]);
        apiserver.args(apiserver_flags);
        let server = format!("https://127.0.0.1:{port}");
        let admin = Api::new(
            &folder.path().join("admin.kubeconfig"),
            &server,
            &folder.path().join("tls.crt"),
            json!({"token": token}),
        )
        .await;
        let mut cluster = Self {
            admin,
            server,
            webhook_port: free_port(),
            etcd_url,
            apiserver: None,
            etcd: None,
            commands: [etcd, apiserver],
            folder,
        };
        cluster.revive().await;
        cluster
    }

    /// With `manifests/install.yaml` and the Spark operators' CRDs.
    pub async fn start() -> Self {
        let cluster = Self::bare(&[]).await;
        cluster.install_launchers().await;
        cluster.install("").await;
        cluster
    }

    /// Starts whichever of etcd and the API server is not running.
    pub async fn revive(&mut self) {
        let [etcd, apiserver] = &mut self.commands;
        self.etcd.get_or_insert_with(|| Process::spawn(etcd, &self.folder.path().join("etcd.log")));
        self.apiserver.get_or_insert_with(|| Process::spawn(apiserver, &self.folder.path().join("apiserver.log")));
        let ready = || self.client.request_text(http::Request::get("/readyz").body(Vec::new()).unwrap());
        eventually("the API server is ready", true, async || {
            ready().await.is_ok() && !self.get("/api/v1/namespaces/default").await.is_null()
        })
        .await;
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Applies the chart with Helm's `--set values`; without any, `install.yaml`. The Deployment stays without pods,
    /// as there is no kubelet, so the webhooks are pointed at loopback.
    pub async fn install(&self, values: &str) {
        let yaml = match values {
            "" => std::fs::read_to_string(tools::workspace().join("manifests/install.yaml")).unwrap(),
            values => {
                // `helm install` would ask the server for these.
                let version = "admissionregistration.k8s.io/v1";
                let served = self.get(&format!("/apis/{version}")).await;
                let kinds = served["resources"].as_array().unwrap().iter().map(|resource| &resource["kind"]);
                let mut helm = tools::command("helm");
                helm.args(kinds.map(|kind| format!("--api-versions={version}/{}", kind.as_str().unwrap())));
                self.run(helm, &format!("template sparkquota manifests/chart -n {HOME} --set {values}"), "").ok()
            }
        };
        let yaml = yaml.replace(
            &format!("service: {{name: sparkquota, namespace: {HOME}, path: "),
            &format!("{{url: https://127.0.0.1:{}", self.webhook_port),
        );
        let documents: Vec<_> = yaml.split("\n---\n").filter(|document| !document.contains("helm.sh/hook")).collect();
        self.namespace(HOME).await;
        let applied = self.run(
            tools::command("kubectl"),
            "apply --server-side --force-conflicts -f -",
            &documents.join("\n---\n"),
        );
        assert!(applied.code == 0 && applied.err.is_empty(), "{}", applied.err);
        self.await_chart().await;
    }

    /// `helm install` or `helm upgrade` of the chart in this folder, with the webhooks pointed at loopback.
    pub fn helm(&self, verb: &str, chart: &str, flags: &str) -> Ran {
        let url = format!("--set webhook.url=https://127.0.0.1:{}", self.webhook_port);
        self.run(
            tools::command("helm"),
            &format!("{verb} sparkquota {chart} -n {HOME} --create-namespace {url} {flags}"),
            "",
        )
    }

    pub async fn await_chart(&self) {
        let (path, mistake) =
            ("/apis/sparkquota.io/v1alpha1/namespaces/default/sparkquotas?dryRun=All", json!({"hard": {"cpus": 1}}));
        let refused = async || {
            self.post(path, &objects::quota("default", "probe", mistake.clone()))
                .await
                .is_err_and(|failure| failure.is(422))
        };
        eventually("the admission policies are in force", true, refused).await;
        eventually("pools are served", false, async || {
            self.get("/apis/sparkquota.io/v1alpha1/sparkquotapools").await.is_null()
        })
        .await;
    }

    /// A service account in `namespace`, bound there to the given cluster roles.
    pub async fn account(&self, namespace: &str, name: &str, roles: &[&str]) -> Api {
        self.namespace(namespace).await;
        let _ = self.try_create(&object("v1", "ServiceAccount", Some(namespace), name, json!({}))).await;
        for role in roles {
            let binding = json!({
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
                "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
            });
            self.create(&object(
                "rbac.authorization.k8s.io/v1",
                "RoleBinding",
                Some(namespace),
                &format!("{name}-{role}"),
                binding,
            ))
            .await;
        }
        let user = json!({"token": self.token(namespace, name).await});
        Api::new(&self.file(&format!("{namespace}-{name}.kubeconfig")), &self.server, &self.file("tls.crt"), user).await
    }

    /// What the role `edit` comes to once a controller has aggregated it, with the Spark operators' resources.
    pub async fn tenant(&self, namespace: &str, name: &str) -> Api {
        let rules = json!({"rules": [{"apiGroups": ["sparkoperator.k8s.io", "spark.apache.org"], "resources": ["*"], "verbs": ["*"]}]});
        let _ =
            self.try_create(&object("rbac.authorization.k8s.io/v1", "ClusterRole", None, "spark-user", rules)).await;
        let tenant = self
            .account(
                namespace,
                name,
                &["system:aggregate-to-edit", "system:aggregate-to-view", "spark-user", "sparkquota-view"],
            )
            .await;
        eventually("the tenant has its rights", 0, async || {
            tenant.kubectl(&format!("auth can-i -n {namespace} list sparkquotas")).code
        })
        .await;
        tenant
    }

    /// Someone with the chart's on-call role in every namespace, and no other.
    pub async fn on_call(&self, name: &str) -> Api {
        let api = self.account("default", name, &[]).await;
        self.kubectl(&format!(
            "create clusterrolebinding {name} --clusterrole=sparkquota-on-call --serviceaccount=default:{name}"
        ))
        .ok();
        eventually("the role is bound", 0, async || api.kubectl("auth can-i patch sparkquotapools").code).await;
        api
    }

    pub async fn token(&self, namespace: &str, account: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let issued = self.post(&path, &json!({"spec": {"expirationSeconds": 86400}})).await.unwrap();
        issued["status"]["token"].as_str().unwrap().to_owned()
    }

    /// One of Kubernetes' own controllers.
    pub fn controller(&self, name: &str) -> Process {
        let mut command = tools::command("kube-controller-manager");
        command.arg("--kubeconfig").arg(&self.kubeconfig).args([
            "--controllers",
            name,
            "--leader-elect=false",
            "--secure-port=0",
        ]);
        Process::spawn(command.args(["--kube-api-qps=2000", "--kube-api-burst=4000"]), &self.file("controller.log"))
    }
}

impl Api {
    /// The Spark operators' real CRDs where they are at hand, and stand-ins for the rest.
    pub async fn install_launchers(&self) {
        for file in ["kubeflow", "apache"].into_iter().flat_map(|operator| objects::upstream_files(operator, true)) {
            self.kubectl(&format!("create --validate=false -f {}", file.display())).ok();
        }
        self.install_stand_ins().await;
    }

    /// For each launcher that has no CRD yet.
    pub async fn install_stand_ins(&self) {
        for crd in objects::stand_in_crds() {
            let name = crd["metadata"]["name"].as_str().unwrap();
            if self.get(&format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}")).await.is_null() {
                self.create(&crd).await;
            }
        }
        self.await_launchers().await;
    }

    /// `kubectl wait` fails on a CRD so new that its conditions are still null.
    pub async fn await_crds(&self) {
        let wait = "wait --for=condition=Established crd --all";
        eventually("every CRD is established", 0, async || self.kubectl(wait).code).await;
    }

    async fn await_launchers(&self) {
        for kind in sparkquota_footprint::launcher::KINDS {
            let path = format!("/apis/{}/{}", kind.api_version(), kind.plural);
            eventually(&path, false, async || self.get(&path).await == Value::Null).await;
        }
    }
}
