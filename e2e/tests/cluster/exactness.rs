//! `used` against Kubernetes' own ResourceQuota controller.

use fastrand::Rng;
use serde_json::{Value, json};
use sparkquota_e2e::objects::{self, object, path_of, with};
use sparkquota_e2e::{Cluster, eventually, tools};

const NAMES: [&str; 6] = ["cpu", "memory", "pods", "ephemeral-storage", "hugepages-2Mi", "nvidia.com/gpu"];

fn resources(rng: &mut Rng) -> Value {
    let cpu = ["0.1", "250m", "1", "1.5", "2e0", "0"][rng.usize(..6)];
    let memory = ["896Mi", "1G", "1.5Gi", "123456789", "64Ki"][rng.usize(..5)];
    let mut resources = json!({["requests", "limits"][rng.usize(..2)]: {"cpu": cpu, "memory": memory}});
    for (name, amount) in [("ephemeral-storage", "2Gi"), ("hugepages-2Mi", "4Mi"), ("nvidia.com/gpu", "2")] {
        if rng.u8(..5) == 0 {
            resources = with(resources, json!({"limits": {name: amount}}));
        }
    }
    resources
}

fn random_pod(rng: &mut Rng, namespace: &str, id: usize) -> Value {
    let container = |rng: &mut Rng, name: String| json!({"name": name, "image": "spark", "resources": resources(rng)});
    let containers: Vec<_> = (0..rng.usize(1..4)).map(|at| container(rng, format!("main-{at}"))).collect();
    let init =
        |at| with(container(rng, format!("init-{at}")), json!({"restartPolicy": rng.bool().then_some("Always")}));
    let init: Vec<_> = (0..id % 4).map(init).collect();
    let spec = json!({
        "containers": containers, "initContainers": init, "nodeName": "node",
        "runtimeClassName": (rng.u8(..4) == 0).then_some("sandbox"),
        "resources": (rng.u8(..5) == 0).then(|| json!({"requests": {"cpu": "20", "memory": "20Gi"}})),
    });
    let pod = if rng.u8(..4) == 0 {
        objects::pod(namespace, &format!("web-{id}"), 1)
    } else {
        objects::executor(namespace, &format!("app-{}", id % 3), id, 1)
    };
    with(pod, json!({"spec": spec}))
}

/// The status that a kubelet writes part-way through a resize.
fn resizing(rng: &mut Rng, pod: &Value) -> Value {
    let statuses = |rng: &mut Rng, containers: &Value| -> Vec<Value> {
        let status = |container: &Value| {
            let [actual, allocated] = [(); 2].map(
                |()| json!({"cpu": format!("{}m", rng.u32(1..3000)), "memory": format!("{}Mi", rng.u32(1..3000))}),
            );
            let resources = (rng.u8(..4) > 0).then(|| json!({"requests": actual}));
            json!({"name": container["name"], "image": "spark", "imageID": "", "ready": true, "restartCount": 0, "resources": resources, "allocatedResources": allocated})
        };
        containers.as_array().into_iter().flatten().map(status).collect()
    };
    let reason = ["Infeasible", "Deferred"][rng.usize(..2)];
    json!({
        "phase": "Running", "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
        "containerStatuses": statuses(rng, &pod["spec"]["containers"]), "initContainerStatuses": statuses(rng, &pod["spec"]["initContainers"]),
    })
}

#[tokio::test]
async fn random_pods_give_the_same_used_as_resource_quota() {
    if !tools::have(&["kube-controller-manager"]) {
        return;
    }
    let cluster = Cluster::start().await;
    let overhead = json!({"handler": "sandbox", "overhead": {"podFixed": {"cpu": "250m", "memory": "120Mi"}}});
    cluster.create(&with(object("node.k8s.io/v1", "RuntimeClass", None, "sandbox", json!({})), overhead)).await;
    let _operator = cluster.operator().await;
    let key = |name: &str| if name == "pods" { name.to_owned() } else { format!("requests.{name}") };
    let hard: Value = NAMES.into_iter().map(|name| (key(name), "1P")).collect();
    // Older kubelets write no such status, and older controllers read none.
    let resizes = cluster.get("/version").await["minor"].as_str() >= Some("33");
    let (mut rng, mut quotas) = (Rng::with_seed(7), Vec::new());
    for namespace in (0..30).map(|team| format!("team-{team}")) {
        let ours = cluster.quota(&namespace, json!({"hard": hard, "countOtherPods": true})).await;
        for id in 0..8 {
            let pod = cluster.create(&random_pod(&mut rng, &namespace, id)).await;
            let terminate = async |grace: u32| {
                cluster.kubectl(&format!("delete --raw {}?gracePeriodSeconds={grace}", path_of(&pod))).ok()
            };
            match rng.u8(..20) {
                0 => cluster.set_status(&pod, json!({"phase": "Succeeded"})).await,
                1 => cluster.set_status(&pod, json!({"phase": "Failed"})).await,
                // With no kubelet these stay: one is still charged, the other soon stuck.
                2 => drop(terminate(3600).await),
                3 => drop(terminate(1).await),
                4..10 if resizes => cluster.set_status(&pod, resizing(&mut rng, &pod)).await,
                _ => {}
            }
        }
        quotas.push((
            ours,
            cluster
                .create(&object("v1", "ResourceQuota", Some(&namespace), "peer", json!({"spec": {"hard": hard}})))
                .await,
        ));
    }
    // The controller counts once, so by then every stuck pod must be past its time.
    sparkquota_e2e::pause(6.0).await;
    let _controller = cluster.controller("resourcequota");

    let amount = |name: &str, text: &Value| {
        sparkquota_footprint::quantity::parse(&sparkquota_footprint::Resource::named(name), text.as_str()?).ok()
    };
    for (ours, theirs) in &quotas {
        eventually("the peer has counted", true, async || cluster.status(theirs).await["used"]["pods"].is_string())
            .await;
        let used = cluster.status(theirs).await["used"].take();
        let expected = NAMES.map(|name| amount(name, &used[key(name)]));
        assert!(expected[0] > Some(0));
        eventually(&path_of(ours), expected, async || {
            let used = cluster.status(ours).await["used"].take();
            NAMES.map(|name| amount(name, &used[name]))
        })
        .await;
    }
}
