//! Objects to create.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::{Value, json};
use sparkquota_footprint::launcher::{KINDS, apache};

pub fn path_of(object: &Value) -> String {
    let [version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap());
    let meta = &object["metadata"];
    let scope = meta["namespace"].as_str().map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
    let root = if version == "v1" { "api" } else { "apis" };
    let plural = kube::api::ApiResource::from_gvk(&kube::api::GroupVersionKind::gvk("", "", kind)).plural;
    format!("/{root}/{version}{scope}/{plural}/{}", meta["name"].as_str().unwrap())
}

/// Applies a JSON merge patch.
pub fn with(mut object: Value, patch: Value) -> Value {
    let (Value::Object(fields), Value::Object(changes)) = (&mut object, &patch) else { return patch };
    for (name, change) in changes {
        let old = fields.remove(name).unwrap_or_default();
        if !change.is_null() {
            fields.insert(name.clone(), with(old, change.clone()));
        }
    }
    object
}

pub fn object(version: &str, kind: &str, namespace: Option<&str>, name: &str, body: Value) -> Value {
    let head = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}});
    with(with(head, json!({"metadata": {"namespace": namespace}})), body)
}

pub fn quota(namespace: &str, name: &str, spec: Value) -> Value {
    object("sparkquota.io/v1alpha1", "SparkQuota", Some(namespace), name, json!({"spec": spec}))
}

pub fn pool(name: &str, spec: Value) -> Value {
    object("sparkquota.io/v1alpha1", "SparkQuotaPool", None, name, json!({"spec": spec}))
}

/// For the namespaces with the label `team` of this value.
pub fn template(name: &str, team: &str, quota: Value) -> Value {
    let spec = json!({"namespaceSelector": {"matchLabels": {"team": team}}, "quota": quota});
    object("sparkquota.io/v1alpha1", "SparkQuotaTemplate", None, name, json!({"spec": spec}))
}

pub fn namespace_of_team(name: &str, team: &str) -> Value {
    object("v1", "Namespace", None, name, json!({"metadata": {"labels": {"team": team}}}))
}

/// A kubeflow SparkApplication whose pods take 1Gi each.
pub fn application(namespace: &str, name: &str, executor_cpu: u32, executors: u32) -> Value {
    let spec = json!({
        "type": "Scala", "mode": "cluster", "sparkVersion": "4.0.1", "mainApplicationFile": "local:///job.jar",
        "driver": {"cores": 1, "memory": "640m"},
        "executor": {"cores": executor_cpu, "memory": "640m", "instances": executors},
    });
    object("sparkoperator.k8s.io/v1beta2", "SparkApplication", Some(namespace), name, json!({"spec": spec}))
}

pub fn node(name: &str, cpu: u32) -> Value {
    let status = json!({"allocatable": {"cpu": cpu, "pods": 110}, "conditions": [{"type": "Ready", "status": "True"}]});
    object("v1", "Node", None, name, json!({"status": status}))
}

/// A small pod of 1Gi that is not Spark's.
pub fn pod(namespace: &str, name: &str, cpu: u32) -> Value {
    let container =
        json!({"name": "spark", "image": "spark", "resources": {"requests": {"cpu": cpu, "memory": "1Gi"}}});
    object("v1", "Pod", Some(namespace), name, json!({"spec": {"restartPolicy": "Never", "containers": [container]}}))
}

fn spark_labels(app: &str, role: &str) -> Value {
    json!({"metadata": {"labels": {"spark-role": role, "spark-app-selector": format!("spark-{app}"), "spark-app-name": app}}})
}

pub fn driver(namespace: &str, app: &str, cpu: u32) -> Value {
    with(pod(namespace, &format!("{app}-driver"), cpu), spark_labels(app, "driver"))
}

pub fn executor(namespace: &str, app: &str, id: usize, cpu: u32) -> Value {
    with(pod(namespace, &format!("{app}-exec-{id}"), cpu), spark_labels(app, "executor"))
}

pub fn owned_by(object: Value, owner: &Value) -> Value {
    let (meta, version) = (&owner["metadata"], &owner["apiVersion"]);
    let owner = json!({"apiVersion": version, "kind": owner["kind"], "name": meta["name"], "uid": meta["uid"]});
    with(object, json!({"metadata": {"ownerReferences": [owner]}}))
}

/// The pod as kubeflow's operator would label it.
pub fn of_kubeflow(pod: Value) -> Value {
    let app = pod["metadata"]["labels"]["spark-app-name"].clone();
    with(pod, json!({"metadata": {"labels": {"sparkoperator.k8s.io/app-name": app}}}))
}

/// A pod of 100m and 896Mi as Spark 4.3 and a kubelet left it, renamed. `None` is the driver.
/// The API server drops the status of a new pod; write it afterwards.
pub fn real_pod(namespace: &str, app: &str, executor: Option<usize>) -> Value {
    static PODS: LazyLock<[Value; 2]> = LazyLock::new(|| {
        [include_str!("../fixtures/driver.json"), include_str!("../fixtures/executor.json")]
            .map(|text| serde_json::from_str(text).unwrap())
    });
    let (name, role) =
        executor.map_or((format!("{app}-driver"), "driver"), |id| (format!("{app}-exec-{id}"), "executor"));
    let fresh =
        json!({"name": name, "namespace": namespace, "uid": null, "resourceVersion": null, "ownerReferences": null});
    with(with(PODS[usize::from(executor.is_some())].clone(), json!({"metadata": fresh})), spark_labels(app, role))
}

/// The ConfigMap that spark-submit makes for a driver.
pub fn settings(namespace: &str, name: &str, properties: &str) -> Value {
    object("v1", "ConfigMap", Some(namespace), name, json!({"data": {"spark.properties": properties}}))
}

pub fn mounting(driver: Value, settings: &str) -> Value {
    with(driver, json!({"spec": {"volumes": [{"name": "spark-conf-volume-driver", "configMap": {"name": settings}}]}}))
}

pub fn is_held(pod: &Value) -> bool {
    pod["spec"]["schedulingGates"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|gate| gate["name"] == "sparkquota.io/admission")
}

/// A folder with the real CRDs and examples of both Spark operators, in `kubeflow/` and `apache/`.
pub fn upstream() -> Option<PathBuf> {
    std::env::var_os("SPARKQUOTA_UPSTREAM").map(PathBuf::from)
}

pub fn upstream_files(operator: &str, crds: bool) -> Vec<PathBuf> {
    let folder = upstream().into_iter().flat_map(|upstream| std::fs::read_dir(upstream.join(operator)).unwrap());
    let mut files: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.file_name().unwrap().to_string_lossy().starts_with("crd-") == crds);
    files.sort();
    files
}

/// Stand-ins for the Spark operators' CRDs, which accept any content.
pub fn stand_in_crds() -> impl Iterator<Item = Value> {
    let open = |properties: Value| json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": properties});
    // The API server drops a null only from a field that the schema names. The real CRD names those that we patch.
    let [tolerations, timeouts] = apache::TIMEOUTS_PATH;
    let root = open(json!({"spec": open(json!({tolerations: open(json!({timeouts: open(json!({}))}))}))}));
    KINDS.into_iter().map(move |kind| {
        let schema = json!({"openAPIV3Schema": root});
        let version = json!({"name": kind.version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
        let spec = json!({"group": kind.group, "scope": "Namespaced", "names": {"kind": kind.kind, "plural": kind.plural}, "versions": [version]});
        // Groups under k8s.io must carry this.
        let body = json!({"metadata": {"annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in"}}, "spec": spec});
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", None, &format!("{}.{}", kind.plural, kind.group), body)
    })
}
