//! `Observe` beside Kubernetes' ResourceQuota controller, and `top` beside `kubectl get pods`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt};
use serde_json::{Value, json};
use sparkquota_e2e::objects::{self, object};
use sparkquota_e2e::process::Process;
use sparkquota_e2e::{Cluster, Operator, pause, tools};

use sparkquota_reconciler::api;

use crate::load::{self, executor_id, in_parallel, namespace};
use crate::{figure, percentile, timed, watch, writes};

const TEAMS: usize = 200;
const STARTS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Contender {
    Peer,
    Ours,
}

impl Contender {
    fn quota(self, team: usize) -> Value {
        let (namespace, spec) = (namespace(team), json!({"hard": {"cpu": "1000", "memory": "4Ti", "pods": "5000"}}));
        match self {
            Self::Peer => object("v1", "ResourceQuota", Some(&namespace), "main", json!({"spec": spec})),
            Self::Ours => objects::quota(&namespace, "main", spec),
        }
    }

    fn collection(self) -> &'static str {
        if self == Self::Peer { "/api/v1/resourcequotas" } else { "/apis/sparkquota.io/v1alpha1/sparkquotas" }
    }
}

enum Running {
    Peer(Process),
    Ours(Operator),
}

impl Running {
    fn process(&self) -> &Process {
        match self {
            Self::Peer(process) => process,
            Self::Ours(operator) => operator,
        }
    }
}

/// Returns once each of the namespaces' quotas has shown its expected number of pods, with their cpu.
async fn settled(events: &mut (impl Stream<Item = String> + Unpin), mut expected: BTreeMap<String, usize>) {
    while !expected.is_empty() {
        let event: Value = serde_json::from_str(&events.next().await.unwrap()).unwrap();
        let (namespace, used) =
            (event["object"]["metadata"]["namespace"].as_str().unwrap(), &event["object"]["status"]["used"]);
        let cpu = |pods: usize| {
            sparkquota_footprint::quantity::format(&sparkquota_footprint::Resource::Cpu, pods as i128 * 100)
        };
        if expected
            .get(namespace)
            .is_some_and(|pods| used["pods"].as_str() == Some(&pods.to_string()) && used["cpu"] == cpu(*pods))
        {
            expected.remove(namespace);
        }
    }
}

struct Bench {
    cluster: Cluster,
    apps_each: usize,
}

impl Bench {
    /// With fresh quotas, and the pods that each namespace is known to have left.
    async fn start(&self, contender: Contender, pods: impl Fn(usize) -> usize) -> (Running, Duration) {
        let cluster = &self.cluster;
        in_parallel(0..TEAMS, async |team| {
            let _ = cluster.try_delete(&objects::path_of(&contender.quota(team))).await;
            cluster.create(&contender.quota(team)).await;
        })
        .await;
        let _ = cluster.try_delete("/apis/coordination.k8s.io/v1/namespaces/sparkquota/leases/sparkquota").await;
        let (access, binary) = (cluster.operator_access(&cluster.server).await, tools::built("sparkquota"));
        let mut events = watch(cluster, contender.collection()).await;
        pause(3.0).await;
        let started = Instant::now();
        let running = match contender {
            Contender::Peer => Running::Peer(cluster.controller("resourcequota")),
            Contender::Ours => {
                Running::Ours(cluster.spawn_operator(&binary, &access, "--lease-seconds=15 --history-seconds=60"))
            }
        };
        settled(&mut events, (0..TEAMS).map(|team| (namespace(team), pods(team))).collect()).await;
        (running, started.elapsed())
    }

    async fn change(&self, team: usize, app: usize, executor: usize, status: Value) {
        let pod =
            objects::executor(&namespace(team), &load::app(team * self.apps_each + app), executor_id(executor), 0);
        self.cluster.set_status(&pod, status).await;
    }

    /// Eight executors of each application in `teams` report once, and then finish. Returns CPU seconds and writes.
    async fn churn(&self, contender: Contender, running: &Running, teams: Range<usize>) -> (f64, f64) {
        let mut events = watch(&self.cluster, contender.collection()).await;
        let (cpu, before) = (running.process().cpu_seconds(), writes(&self.cluster).await);
        let pods: Vec<_> = teams
            .clone()
            .flat_map(|team| (0..self.apps_each).flat_map(move |app| (1..9).map(move |executor| (team, app, executor))))
            .collect();
        let changes = async {
            for status in [json!({"message": "working"}), json!({"phase": "Succeeded"})] {
                in_parallel(&pods, async |(team, app, executor)| {
                    self.change(*team, *app, *executor, status.clone()).await
                })
                .await;
            }
        };
        tokio::join!(changes, settled(&mut events, teams.map(|team| (namespace(team), self.apps_each * 2)).collect()));
        (running.process().cpu_seconds() - cpu, writes(&self.cluster).await - before - 2.0 * pods.len() as f64)
    }

    /// From sending a pod's change to seeing its quota's status, in namespaces that have been quiet.
    async fn latencies(&self, contender: Contender, teams: Range<usize>) -> Vec<Duration> {
        let (mut events, mut samples) = (watch(&self.cluster, contender.collection()).await, Vec::new());
        for (executor, team) in (1..5).flat_map(|executor| teams.clone().map(move |team| (executor, team))) {
            pause(0.03).await;
            let (started, expected) = (Instant::now(), [(namespace(team), self.apps_each * 10 - executor)].into());
            tokio::join!(self.change(team, 0, executor, json!({"phase": "Succeeded"})), settled(&mut events, expected));
            samples.push(started.elapsed());
        }
        samples
    }

    /// The API server's floor for that: the pod's change, and at once the write of the same status, with no operator.
    async fn floor(&self, teams: Range<usize>) -> Vec<Duration> {
        let (mut events, mut samples) = (watch(&self.cluster, Contender::Ours.collection()).await, Vec::new());
        let operator = self.cluster.operator_access(&self.cluster.server).await;
        for (executor, team) in (5..9).flat_map(|executor| teams.clone().map(move |team| (executor, team))) {
            let path = objects::path_of(&Contender::Ours.quota(team));
            let used = json!({"status": {"used": {"pods": executor.to_string(), "cpu": format!("{executor}00m")}}});
            let quota = objects::with(self.cluster.get(&path).await, used);
            pause(0.03).await;
            let started = Instant::now();
            let writes = async {
                self.change(team, 0, executor, json!({"phase": "Succeeded"})).await;
                api::write(
                    &operator.client,
                    http::Method::PUT,
                    &format!("{path}/status?fieldValidation=Ignore"),
                    &quota,
                )
                .await
                .unwrap();
            };
            tokio::join!(writes, settled(&mut events, [(namespace(team), executor)].into()));
            samples.push(started.elapsed());
        }
        samples
    }
}

pub async fn run(pods: usize) {
    let bench = Bench { cluster: Cluster::start().await, apps_each: pods / TEAMS / 10 };
    let (cluster, each) = (&bench.cluster, bench.apps_each * 10);
    load::pods(cluster, TEAMS, pods / 10, objects::real_pod).await;

    let mut starts = [Vec::new(), Vec::new()];
    for (at, contender) in [Contender::Peer, Contender::Ours].into_iter().enumerate().cycle().take(2 * STARTS) {
        starts[at].push(bench.start(contender, |_| each).await.1);
    }
    let example = "estimate --offline -f manifests/examples/applications.yaml";
    let median = |runs, work: &dyn Fn() -> String| percentile(&(0..runs).map(|_| timed(work)).collect::<Vec<_>>(), 0.5);
    let listing = [median(3, &|| cluster.kubectl("get pods -A").ok()), median(3, &|| cluster.plugin("top -A").ok())];
    let estimate = median(21, &|| cluster.plugin(example).ok());

    // Each contender gets 50 namespaces to churn and 50 to be timed in.
    let mut columns = Vec::new();
    for (at, contender) in [Contender::Peer, Contender::Ours].into_iter().enumerate() {
        let left =
            |team: usize| [bench.apps_each * 2, each - 4].get(team / 50).filter(|_| at == 1).copied().unwrap_or(each);
        let (running, _) = bench.start(contender, left).await;
        pause(2.0).await;
        let latencies = bench.latencies(contender, at * 100 + 50..at * 100 + 100).await;
        let (cpu, writes) = bench.churn(contender, &running, at * 100..at * 100 + 50).await;
        let start = percentile(&starts[at], 0.5) / 1000.0;
        columns.push([
            start,
            running.process().peak_mib(),
            cpu,
            writes,
            percentile(&latencies, 0.5),
            percentile(&latencies, 0.99),
            listing[at] / 1000.0,
        ]);
    }

    let floor = bench.floor(150..200).await;

    let changes = 50 * bench.apps_each * 16;
    println!(
        "\n| {pods} real-size pods in {TEAMS} namespaces | Peer | SparkQuota | Ratio | Target |\n|---|---|---|---|---|"
    );
    let rows = [
        ("Start to every status right, s".to_owned(), "≤ 0.5"),
        ("Peak memory, MiB".to_owned(), "≤ 0.05"),
        (format!("CPU for {changes} pod changes, s"), "≤ 0.2"),
        ("Writes for those changes".to_owned(), "≤ 1"),
        ("Pod change to status, p50, ms".to_owned(), "≤ 1"),
        ("Pod change to status, p99, ms".to_owned(), "≤ 1"),
        ("`top -A` against `kubectl get pods -A`, s".to_owned(), "≤ 0.5"),
    ];
    for (at, (what, target)) in rows.into_iter().enumerate() {
        let (peer, ours) = (columns[0][at], columns[1][at]);
        println!("| {what} | {} | {} | {:.3} | {target} |", figure(peer), figure(ours), ours / peer);
    }
    println!("| `estimate` of one file, ms | | {} | | ≤ 20 ms |", figure(estimate));
    let [median, worst] = [0.5, 0.99].map(|part| figure(percentile(&floor, part)));
    println!("\nThe floor for a pod's change and a SparkQuota's status: p50 {median} ms, p99 {worst} ms.");
}
