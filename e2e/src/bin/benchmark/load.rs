//! Fills a cluster quickly. One pod of each role goes through the API server; the rest are copies put into etcd.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use sparkquota_e2e::{Api, Cluster, eventually};

/// Names have one length, so that a copy's bytes can be replaced in place.
pub fn namespace(team: usize) -> String {
    format!("team-{team:05}")
}

pub fn app(index: usize) -> String {
    format!("job-{index:06}")
}

pub fn executor_id(executor: usize) -> usize {
    100 + executor
}

pub async fn in_parallel<T, F: Future<Output = ()>>(items: impl IntoIterator<Item = T>, work: impl FnMut(T) -> F) {
    stream::iter(items).for_each_concurrent(8, work).await;
}

fn replace(bytes: &mut [u8], old: &str, new: &str) {
    assert_eq!(old.len(), new.len());
    for at in 0..=bytes.len() - old.len() {
        if bytes[at..].starts_with(old.as_bytes()) {
            bytes[at..at + new.len()].copy_from_slice(new.as_bytes());
        }
    }
}

/// Stores `apps` applications of a driver and nine executors, spread over `teams` namespaces in order.
/// `pod` makes a driver, or the executor with the given id.
pub async fn pods(cluster: &Cluster, teams: usize, apps: usize, pod: impl Fn(&str, &str, Option<usize>) -> Value) {
    in_parallel(0..teams, async |team| cluster.namespace(&namespace(team)).await).await;
    let etcd = Api::new(&cluster.file("etcd.kubeconfig"), &cluster.etcd_url, &cluster.file("tls.crt"), json!({})).await;
    let key = |namespace: &str, name: &str| BASE64_STANDARD.encode(format!("/registry/pods/{namespace}/{name}"));
    let (first_team, model_app) = (namespace(0), app(999_999));
    let mut models = Vec::new();
    for executor in [None, Some(executor_id(0))] {
        let pod = pod(&first_team, &model_app, executor);
        let created = cluster.create(&pod).await;
        cluster.set_status(&pod, pod.get("status").cloned().unwrap_or(json!({"phase": "Running"}))).await;
        let [name, uid] = ["name", "uid"].map(|field| created["metadata"][field].as_str().unwrap().to_owned());
        let stored = etcd.post("/v3/kv/range", &json!({"key": key(&first_team, &name)})).await.unwrap();
        models.push((name, uid, BASE64_STANDARD.decode(stored["kvs"][0]["value"].as_str().unwrap()).unwrap()));
        cluster.delete(&pod).await;
    }

    for index in 0..apps {
        let (namespace, app) = (namespace(index * teams / apps), app(index));
        let copy = |place: usize| {
            let (model_name, uid, mut bytes) = models[place.min(1)].clone();
            let name = if place == 0 { format!("{app}-driver") } else { format!("{app}-exec-{}", executor_id(place)) };
            let new_uid = sparkquota_footprint::Uid(fastrand::u128(..).to_be_bytes()).to_string();
            for (old, new) in [(&model_name, &name), (&model_app, &app), (&first_team, &namespace), (&uid, &new_uid)] {
                replace(&mut bytes, old, new);
            }
            json!({"requestPut": {"key": key(&namespace, &name), "value": BASE64_STANDARD.encode(bytes)}})
        };
        etcd.post("/v3/kv/txn", &json!({"success": (0..10).map(copy).collect::<Vec<_>>()})).await.unwrap();
    }
    let last = format!(
        "/api/v1/namespaces/{}/pods/{}-driver?resourceVersion=0",
        namespace((apps - 1) * teams / apps),
        app(apps - 1)
    );
    eventually("the API server's cache has caught up", false, async || cluster.get(&last).await.is_null()).await;
}
