//! The chart on the large clouds. The API server and Helm are real; each cloud's own part is played, as each test says.

use serde_json::{Value, json};
use sparkquota_e2e::cluster::HOME;
use sparkquota_e2e::objects::{self, driver, is_held, object, path_of, with};
use sparkquota_e2e::operator::http_get;
use sparkquota_e2e::process::free_port;
use sparkquota_e2e::{Cluster, eventually, tools};
use sparkquota_reconciler::api;

const CHART: &str = "manifests/chart";

fn template(flags: &str) -> Result<Vec<Value>, String> {
    let mut helm = tools::command("helm");
    helm.current_dir(tools::workspace()).args(["template", "sparkquota", CHART]).args(flags.split_whitespace());
    tools::run(&mut helm).map(|yaml| serde_saphyr::from_multiple(&yaml).unwrap())
}

fn of_kind(objects: &[Value], kind: &str) -> Value {
    objects.iter().find(|object| object["kind"] == kind).cloned().unwrap_or_default()
}

#[test]
fn by_default_the_chart_has_nothing_that_a_cloud_refuses() {
    if !tools::have(&["helm"]) {
        return;
    }
    let objects = template("").unwrap();
    let text = json!(objects).to_string();
    for unwanted in ["system:authenticated", "runAsUser", "runAsGroup", "0.0.0.0"] {
        assert!(!text.contains(unwanted), "{unwanted}");
    }
    assert!(text.contains("--webhook-addr=:10250") && text.contains("securitycontextconstraints"));
    assert_eq!(of_kind(&objects, "Job")["spec"]["template"]["metadata"]["labels"]["sidecar.istio.io/inject"], "false");

    for (flags, version) in [
        ("--kube-version=1.35.0", Value::Null),
        ("--kube-version=1.35.0 --set=enforcement.gate=policy", "admissionregistration.k8s.io/v1beta1".into()),
        ("--kube-version=1.36.0", "admissionregistration.k8s.io/v1".into()),
        ("--kube-version=1.36.0-gke.1 --set=enforcement.gate=policy", "admissionregistration.k8s.io/v1".into()),
        ("--kube-version=1.36.0 --api-versions=admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy", Value::Null),
    ] {
        assert_eq!(of_kind(&template(flags).unwrap(), "MutatingAdmissionPolicy")["apiVersion"], version, "{flags}");
    }
}

#[test]
fn alerts_can_be_tuned_or_turned_off() {
    if !tools::have(&["helm"]) {
        return;
    }
    let values = "--set=serviceMonitor.enabled=true,serviceMonitor.interval=15s,prometheusRule.enabled=true \
                  --set=prometheusRule.runbookUrl=https://wiki.example/alerts";
    let changes = "--set=prometheusRule.alerts.SparkQuotaNearLimit.enabled=false \
                   --set=prometheusRule.alerts.SparkQuotaExceeded.for=9m,prometheusRule.alerts.SparkQuotaExceeded.severity=page";
    let objects = template(&format!("{values} {changes}")).unwrap();
    assert_eq!(of_kind(&objects, "ServiceMonitor")["spec"]["endpoints"][0]["interval"], "15s");
    let first = of_kind(&objects, "PrometheusRule")["spec"]["groups"][0]["rules"][0].take();
    assert_eq!(
        [&first["alert"], &first["for"], &first["labels"]["severity"], &first["annotations"]["runbook_url"]],
        ["SparkQuotaExceeded", "9m", "page", "https://wiki.example/alerts#sparkquotaexceeded"]
    );
    let misspelt = template(&format!("{values} --set=prometheusRule.alerts.NearLimit.enabled=false")).unwrap_err();
    assert!(misspelt.contains("there is no alert named NearLimit"), "{misspelt}");
}

#[tokio::test]
async fn helm_takes_over_the_crds_of_a_laptop_and_the_api_server_accepts_every_value() {
    if !tools::have(&["helm"]) {
        return;
    }
    let cluster = Cluster::bare(&[]).await;
    cluster.kubectl("apply -f crds/").ok();
    let digest = format!("sha256:{}", "0".repeat(64));
    let terms = json!([{"matchExpressions": [{"key": "kubernetes.io/arch", "operator": "In", "values": ["arm64"]}]}]);
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
    let monitoring = json!([{"namespaceSelector": {"matchLabels": {"name": "monitoring"}}}]);
    let values = json!({
        "image": {"digest": digest}, "affinity": affinity, "podLabels": {"team": "platform"}, "podAnnotations": {"note": "yes"},
        "hostNetwork": true, "metrics": {"port": 18080}, "logLevel": "debug", "extraEnv": [{"name": "NO_PROXY", "value": "*"}],
        "podSecurityContext": {"runAsUser": 1000}, "networkPolicy": {"enabled": true, "metricsFrom": monitoring},
    });
    std::fs::write(cluster.file("values.json"), values.to_string()).unwrap();
    let notes = cluster.helm("install", CHART, &format!("-f {}", cluster.file("values.json").display())).ok();
    assert!(notes.contains("kubectl sparkquota doctor"), "{notes}");

    let pod = cluster.get(&format!("/apis/apps/v1/namespaces/{HOME}/deployments/sparkquota")).await["spec"]["template"]
        .take();
    let (spec, container) = (&pod["spec"], &pod["spec"]["containers"][0]);
    assert_eq!([&pod["metadata"]["labels"]["team"], &pod["metadata"]["annotations"]["note"]], ["platform", "yes"]);
    assert_eq!(
        [&spec["affinity"], &spec["hostNetwork"], &spec["securityContext"]["runAsUser"]],
        [&affinity, &json!(true), &json!(1000)]
    );
    assert_eq!([&container["image"], &container["env"][2]["name"]], [&format!("sparkquota@{digest}"), "NO_PROXY"]);
    let arguments = container["args"].to_string();
    for expected in ["--metrics-addr=:18080", "--webhook-addr=:9443", "--log-level=debug"] {
        assert!(arguments.contains(expected), "{arguments}");
    }
    let policy = cluster.get(&format!("/apis/networking.k8s.io/v1/namespaces/{HOME}/networkpolicies/sparkquota")).await;
    assert_eq!(policy["spec"]["ingress"][0]["from"], monitoring);
}

/// AKS's admissions enforcer is played: it edits each configuration that lacks its annotation.
#[tokio::test]
async fn helm_upgrades_beside_aks_admissions_enforcer() {
    if !tools::have(&["helm"]) {
        return;
    }
    let cluster = Cluster::bare(&[]).await;
    cluster.helm("install", CHART, "").ok();
    let enforce = async |kind: &str| {
        let path = format!("/apis/admissionregistration.k8s.io/v1/{kind}/sparkquota?fieldManager=admissionsenforcer");
        let not_aks = json!([{"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]}]);
        let patch = json!([{"op": "add", "path": "/webhooks/0/namespaceSelector/matchExpressions", "value": not_aks}]);
        api::patch(&cluster.client, &path, api::JSON_PATCH, &patch).await.unwrap();
    };
    for kind in ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"] {
        let stored = cluster.get(&format!("/apis/admissionregistration.k8s.io/v1/{kind}/sparkquota")).await;
        if stored["metadata"]["annotations"]["admissions.enforcer/disabled"] != "true" {
            enforce(kind).await;
        }
    }
    cluster.helm("upgrade", CHART, "--set=logFormat=json").ok();
}

/// OpenShift's admission is played by an edit with the operator's account that also rewrites its annotations.
#[tokio::test]
async fn a_release_passes_the_guard_when_openshift_admits_the_pod_anew() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 0}})).await;
    let admitted = |constraint| json!({"metadata": {"annotations": {"openshift.io/scc": constraint}}});
    let pod = cluster.create(&with(driver("etl", "job", 1), admitted("anyuid"))).await;
    let access = cluster.operator_access(&cluster.server).await;
    let subject = json!({"metadata": {"annotations": {"security.openshift.io/validated-scc-subject-type": "user"}}});
    let release = with(with(admitted("restricted-v2"), subject), json!({"spec": {"schedulingGates": []}}));
    assert!(!is_held(&access.patch(&path_of(&pod), release).await));

    let asked = json!({"group": "security.openshift.io", "resource": "securitycontextconstraints", "name": "anyuid", "verb": "use"});
    let review = json!({"spec": {"resourceAttributes": asked}});
    let answer = access.post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review).await.unwrap();
    assert_eq!(answer["status"]["allowed"], true);
}

/// GKE is played by the ResourceQuota that it puts in each namespace.
#[tokio::test]
async fn a_resource_quota_on_a_count_is_an_overlap_only_near_its_limit() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce"})).await;
    for (key, hard, far, near) in [
        ("pods", "1500", "1199", "1200"),
        ("persistentvolumeclaims", "10", "0", "10"),
        ("requests.storage", "1Ti", "100Gi", "900Gi"),
        ("fast.storageclass.storage.k8s.io/requests.storage", "1Ti", "100Gi", "900Gi"),
        ("services", "500", "1", "499"),
        ("count/configmaps", "50", "1", "50"),
    ] {
        let native =
            object("v1", "ResourceQuota", Some("etl"), "gke-resource-quotas", json!({"spec": {"hard": {key: hard}}}));
        cluster.create(&native).await;
        cluster.set_status(&native, json!({"used": {key: near}})).await;
        cluster.expect(&quota, json!({"Overlap": "True ResourceQuota"})).await;
        assert!(cluster.condition(&quota, "Overlap").await.contains(key));
        cluster.set_status(&native, json!({"used": {key: far}})).await;
        cluster.expect(&quota, json!({"Overlap": null})).await;
        cluster.delete(&native).await;
    }
}

#[tokio::test]
async fn an_address_without_a_host_is_served_over_ipv6_and_ipv4() {
    let cluster = Cluster::start().await;
    let (access, port) = (cluster.operator_access(&cluster.server).await, free_port());
    let mut command = std::process::Command::new(tools::built("sparkquota"));
    command.env("KUBECONFIG", &access.kubeconfig).arg(format!("--metrics-addr=:{port}"));
    let _operator = sparkquota_e2e::process::Process::spawn(&mut command, &cluster.file("operator.log"));
    eventually("over IPv4", 200, async || http_get(port, "/readyz").0).await;
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        return tools::skip("this machine has no IPv6, so only the fallback to IPv4 was tested");
    }
    std::net::TcpStream::connect(("::1", port)).unwrap();
}

#[tokio::test]
async fn doctor_names_an_apache_operator_that_is_too_old_and_its_timeouts_are_still_lifted() {
    let cluster = Cluster::bare(&[]).await;
    let mut crd = objects::stand_in_crds().find(|crd| crd["spec"]["group"] == "spark.apache.org").unwrap();
    crd["spec"]["versions"][0]["name"] = "v1beta1".into();
    cluster.create(&crd).await;
    cluster.install("").await;
    let _operator = cluster.operator().await;
    cluster.quota("etl", json!({"mode": "Enforce"})).await;
    assert!(cluster.plugin("doctor").out.contains("FAILED   Apache's Spark operator: is older than 0.5"));
    let app =
        object("spark.apache.org/v1beta1", "SparkApplication", Some("etl"), "pi", json!({"spec": {"jars": "a.jar"}}));
    let timeouts = cluster.create(&app).await["spec"]["applicationTolerations"]["applicationTimeoutConfig"].take();
    assert_eq!(timeouts["driverStartTimeoutMillis"], 0);
}
