//! `Enforce` beside the API server's floor, and beside Kueue if `KUEUE_BINARY` and `KUEUE_CRDS` are set.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt};
use serde_json::{Value, json};
use sparkquota_e2e::cluster::POLICY_FLAGS;
use sparkquota_e2e::objects::{self, path_of, with};
use sparkquota_e2e::process::Process;
use sparkquota_e2e::{Api, Cluster, kueue, pause};
use sparkquota_footprint::marks;
use sparkquota_reconciler::api;

use crate::load::{self, in_parallel};
use crate::{figure, percentile, watch, writes};

const TEAMS: usize = 20;
const SINGLES: usize = 100;

#[derive(Clone, Copy)]
enum Contender<'a> {
    /// The client gates its pod and lifts the gate again, with nothing installed.
    Floor,
    /// The chart's policies gate and guard the pod, and the client lifts the gate with the operator's rights.
    Guarded(&'a Api),
    Kueue,
    Ours,
}

struct Figures {
    per_second: f64,
    latency: [f64; 2],
    writes_each: f64,
    cpu: Option<f64>,
    memory: Option<f64>,
}

/// An executor as Spark sends it.
fn executor(contender: Contender<'_>, id: usize) -> Value {
    let pod = objects::real_pod(&load::namespace(id % TEAMS), "burst", Some(id));
    let pod = with(pod, json!({"metadata": {"managedFields": null}, "spec": {"nodeName": null}, "status": null}));
    match contender {
        Contender::Floor => with(pod, json!({"spec": {"schedulingGates": [{"name": marks::GATE}]}})),
        Contender::Kueue => with(pod, json!({"metadata": {"labels": {kueue::QUEUE_LABEL: "main"}}})),
        Contender::Guarded(_) | Contender::Ours => pod,
    }
}

async fn submit(cluster: &Cluster, contender: Contender<'_>, id: usize) {
    let pod = executor(contender, id);
    assert!(cluster.create(&pod).await["spec"]["schedulingGates"].is_array(), "it must pass the queue");
    let lifter = match contender {
        Contender::Floor => &cluster.admin,
        Contender::Guarded(operator) => operator,
        Contender::Kueue | Contender::Ours => return,
    };
    let lift = json!({"spec": {"schedulingGates": [{"$patch": "delete", "name": marks::GATE}]}});
    api::patch(&lifter.client, &path_of(&pod), api::STRATEGIC_PATCH, &lift).await.unwrap();
}

async fn released(events: &mut (impl Stream<Item = String> + Unpin), mut ids: BTreeSet<usize>) {
    while !ids.is_empty() {
        let event = events.next().await.unwrap();
        let id = event.split_once("\"name\":\"burst-exec-").and_then(|(_, rest)| rest.split('"').next()?.parse().ok());
        if let Some(id) = id.filter(|_| !event.contains("\"schedulingGates\":")) {
            ids.remove(&id);
        }
    }
}

async fn measure(cluster: &Cluster, contender: Contender<'_>, process: Option<&Process>, pods: usize) -> Figures {
    let mut events = watch(cluster, "/api/v1/pods").await;
    let mut latencies = Vec::new();
    for id in 0..TEAMS + SINGLES {
        let started = Instant::now();
        tokio::join!(submit(cluster, contender, id), released(&mut events, [id].into()));
        // The first pod of each namespace only warms up.
        latencies.extend((id >= TEAMS).then(|| started.elapsed()));
        pause(0.03).await;
    }
    pause(3.0).await;

    let ids = TEAMS + SINGLES..TEAMS + SINGLES + pods;
    let (before, cpu, started) = (writes(cluster).await, process.map(Process::cpu_seconds), Instant::now());
    tokio::join!(
        in_parallel(ids.clone(), |id| submit(cluster, contender, id)),
        released(&mut events, ids.clone().collect())
    );
    let per_second = pods as f64 / started.elapsed().as_secs_f64();
    // Statuses and events trail the last release.
    let _ = tokio::time::timeout(Duration::from_secs(5), events.count()).await;
    Figures {
        per_second,
        latency: [percentile(&latencies, 0.5), percentile(&latencies, 0.99)],
        writes_each: (writes(cluster).await - before) / pods as f64 - 1.0,
        cpu: process.zip(cpu).map(|(process, before)| process.cpu_seconds() - before),
        memory: process.map(Process::peak_mib),
    }
}

/// Round trips over TLS with a real-size executor, as the API server makes them.
async fn webhook_latency(cluster: &Cluster) -> [f64; 2] {
    let webhook = cluster.webhook().await;
    let pod = with(objects::real_pod("etl", "burst", Some(1)), json!({"spec": {"nodeName": null}, "status": null}));
    let review = json!({"request": {"uid": "1", "kind": {"group": "", "kind": "Pod"}, "userInfo": {"username": "spark"}, "object": pod}});
    let mut samples = Vec::new();
    for _ in 0..2000 {
        let started = Instant::now();
        assert!(webhook.post("/mutate", &review).await.unwrap()["response"]["patch"].is_string());
        samples.push(started.elapsed());
    }
    [percentile(&samples, 0.5), percentile(&samples, 0.99)]
}

async fn cluster(namespaces: &[String]) -> Cluster {
    let cluster = Cluster::bare(&POLICY_FLAGS).await;
    in_parallel(namespaces, |namespace| cluster.namespace(namespace)).await;
    cluster
}

async fn guarded_floor(namespaces: &[String], pods: usize) -> Figures {
    let cluster = cluster(namespaces).await;
    cluster.install("enforcement.gate=policy").await;
    for namespace in namespaces {
        cluster.kubectl(&format!("label namespace {namespace} {}=true", marks::ENFORCE_LABEL)).ok();
        cluster.await_gate(namespace).await;
    }
    measure(&cluster, Contender::Guarded(&cluster.operator_access(&cluster.server).await), None, pods).await
}

pub async fn run(pods: usize) {
    let namespaces: Vec<_> = (0..TEAMS).map(load::namespace).collect();
    let mut columns = Vec::new();
    if let Some(given) = kueue::given() {
        let cluster = cluster(&namespaces).await;
        let process = kueue::start(&cluster, given, &namespaces, 1000).await;
        columns.push(("Kueue", measure(&cluster, Contender::Kueue, Some(&process), pods).await));
    } else {
        println!("\nKueue is left out: KUEUE_BINARY and KUEUE_CRDS are not set.");
    }
    columns.push(("Floor", measure(&cluster(&namespaces).await, Contender::Floor, None, pods).await));
    columns.push(("Floor with admission", guarded_floor(&namespaces, pods).await));
    let mut webhook = [0.0; 2];
    for (name, gate) in [("By webhook", "webhook"), ("By policy", "policy")] {
        let cluster = cluster(&namespaces).await;
        cluster.install(&format!("enforcement.gate={gate}")).await;
        let operator = cluster
            .operator_with(&format!("{} --lease-seconds=15 --history-seconds=60", cluster.webhook_flags()))
            .await;
        for namespace in &namespaces {
            cluster.quota(namespace, json!({"mode": "Enforce", "hard": {"cpu": 1000, "memory": "4Ti"}})).await;
        }
        columns.push((name, measure(&cluster, Contender::Ours, Some(&operator), pods).await));
        webhook = webhook_latency(&cluster).await;
    }

    let names: Vec<_> = columns.iter().map(|(name, _)| *name).collect();
    println!("\n| {pods} executors over {TEAMS} quotas | {} |\n|---|{}", names.join(" | "), "---|".repeat(names.len()));
    let row = |what: &str, value: fn(&Figures) -> Option<f64>| {
        let cells: Vec<_> = columns.iter().map(|(_, figures)| value(figures).map(figure).unwrap_or_default()).collect();
        println!("| {what} | {} |", cells.join(" | "));
    };
    row("Released each second", |figures| Some(figures.per_second));
    row("One executor, create to release, p50, ms", |figures| Some(figures.latency[0]));
    row("One executor, create to release, p99, ms", |figures| Some(figures.latency[1]));
    row("Writes for each pod, its creation aside", |figures| Some(figures.writes_each));
    row("CPU for the burst, s", |figures| figures.cpu);
    row("Peak memory, MiB", |figures| figures.memory);
    println!("\nThe webhook's round trip: p50 {} ms, p99 {} ms.", figure(webhook[0]), figure(webhook[1]));
}
