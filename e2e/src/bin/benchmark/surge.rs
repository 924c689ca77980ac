//! Sudden large work for the ledger, and how long the webhook and the lease wait meanwhile.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use sparkquota_e2e::cluster::HOME;
use sparkquota_e2e::objects::{self, application, object, path_of, with};
use sparkquota_e2e::{Cluster, Operator, eventually_within, pause};
use sparkquota_footprint::Uid;
use sparkquota_footprint::launcher::kubeflow::SCHEDULE;
use sparkquota_footprint::marks;

use crate::load::{app, in_parallel, namespace};
use crate::{figure, percentile, watch};

const PATIENCE: Duration = Duration::from_secs(900);
const LEASE_SECONDS: i64 = 15;
/// The pause between a renewal's answer and the next renewal.
const RENEWED_AFTER: SignedDuration = SignedDuration::from_secs(LEASE_SECONDS / 5);

struct Trial {
    cluster: Cluster,
    operator: Operator,
}

impl Trial {
    async fn start() -> Self {
        let cluster = Cluster::start().await;
        let flags = format!("{} --lease-seconds={LEASE_SECONDS}", cluster.webhook_flags());
        let operator = cluster.operator_with(&format!("{flags} --history-seconds=60")).await;
        cluster.quota("probed", json!({"mode": "Enforce", "hard": {"cpu": 1}, "whenFull": "Reject"})).await;
        Self { cluster, operator }
    }

    /// Asks the webhook what the API server would: to gate a pod, and to judge an application, which needs the ledger.
    async fn probe_webhook(&self, trips: &RefCell<Vec<Duration>>) {
        let webhook = self.cluster.webhook().await;
        let review = |group: &str, object: Value| {
            let kind = json!({"group": group, "kind": object["kind"]});
            let user = json!({"username": "spark"});
            json!({"request": {"uid": "1", "namespace": "probed", "kind": kind, "userInfo": user, "object": object}})
        };
        let pod = review("", objects::executor("probed", "probe", 1, 1));
        let too_large = review("sparkoperator.k8s.io", application("probed", "probe", 1, 1));
        loop {
            for (path, review, is_allowed) in [("/mutate", &pod, true), ("/validate", &too_large, false)] {
                let started = Instant::now();
                assert_eq!(webhook.post(path, review).await.unwrap()["response"]["allowed"], is_allowed);
                trips.borrow_mut().push(started.elapsed());
            }
            pause(0.02).await;
        }
    }

    /// How long after it was due each renewal was sent, counted from when the one before it was seen.
    async fn watch_lease(&self, latest: &Cell<f64>) {
        let mut events = watch(&self.cluster, &format!("/apis/coordination.k8s.io/v1/namespaces/{HOME}/leases")).await;
        let mut due: Option<Timestamp> = None;
        while let Some(event) = events.next().await {
            let event: Value = serde_json::from_str(&event).unwrap();
            let sent: Timestamp = event["object"]["spec"]["renewTime"].as_str().unwrap().parse().unwrap();
            if let Some(due) = due.replace(Timestamp::now() + RENEWED_AFTER) {
                latest.set(latest.get().max(sent.duration_since(due).as_millis_f64()));
            }
        }
    }

    async fn measure(&self, what: String, work: impl Future<Output = ()>) {
        let (trips, lease) = (RefCell::default(), Cell::new(0.0));
        let (started, cpu) = (Instant::now(), self.operator.cpu_seconds());
        tokio::select! {
            () = work => {}
            () = self.probe_webhook(&trips) => {}
            () = self.watch_lease(&lease) => {}
        }
        let (took, cpu) = (started.elapsed().as_secs_f64(), self.operator.cpu_seconds() - cpu);
        let [usual, longest] = [0.99, 1.0].map(|part| percentile(&trips.borrow(), part));
        println!("| {what} | {} |", [took, cpu, usual, longest, lease.get()].map(figure).join(" | "));
    }

    async fn await_status(&self, object: &Value, pointer: &str, expected: Value) {
        eventually_within(PATIENCE, pointer, Some(expected), async || {
            pause(0.2).await;
            self.cluster.status(object).await.pointer(pointer).cloned()
        })
        .await;
    }

    async fn await_writes(&self, kind: &str, count: usize) {
        let series = format!("sparkquota_writes_total{{kind=\"{kind}\"}}");
        eventually_within(PATIENCE, &series, true, async || {
            pause(0.5).await;
            self.operator.metric(&series) >= Some(count as f64)
        })
        .await;
    }
}

async fn raise_a_pool(jobs: usize) {
    const TEAMS: usize = 20;
    let trial = Trial::start().await;
    let cluster = &trial.cluster;
    let pool = cluster.create(&objects::pool("all", json!({"hard": {"cpu": 1}}))).await;
    for team in 0..TEAMS {
        cluster.quota(&namespace(team), json!({"mode": "Enforce", "pool": "all"})).await;
    }
    let first_executor = |job: usize| objects::executor(&namespace(job % TEAMS), &app(job), 1, 1);
    in_parallel(0..=jobs, async |job| drop(cluster.create(&first_executor(job)).await)).await;
    trial.await_status(&pool, "/apps/waiting", jobs.into()).await;
    let work = async {
        cluster.patch(&path_of(&pool), json!({"spec": {"hard": {"cpu": jobs + 1}}})).await;
        trial.await_writes("release", jobs + 1).await;
    };
    trial.measure(format!("A pool is raised under {jobs} waiting jobs"), work).await;
}

async fn load_schedules(schedules: usize) {
    let (trial, runs) = (Trial::start().await, 6 * schedules);
    let cluster = &trial.cluster;
    let quota = cluster.quota("etl", json!({"mode": "Enforce"})).await;
    let run = |run: usize| {
        let name = format!("schedule-{}", run % schedules);
        // Each run comes first, so its owner's UID is made up. The schedule is still looked up for it.
        let uid = Uid((run as u128).to_be_bytes()).to_string();
        let owner = json!({"apiVersion": SCHEDULE.api_version(), "kind": SCHEDULE.kind, "name": name, "uid": uid});
        with(application("etl", &app(run), 1, 2), json!({"metadata": {"ownerReferences": [owner]}}))
    };
    in_parallel(0..runs, async |index| drop(cluster.create(&run(index)).await)).await;
    let schedule = |index: usize| {
        let spec = json!({"schedule": "@daily", "template": run(index)["spec"]});
        let body = json!({"metadata": {"annotations": {marks::MIN_EXECUTORS: "2"}}, "spec": spec});
        object(
            "sparkoperator.k8s.io/v1beta2",
            "ScheduledSparkApplication",
            Some("etl"),
            &format!("schedule-{index}"),
            body,
        )
    };
    let work = async {
        in_parallel(0..schedules, async |index| drop(cluster.create(&schedule(index)).await)).await;
        trial.await_status(&quota, "/recurring/cpu", (3 * schedules).to_string().into()).await;
    };
    trial.measure(format!("{schedules} schedules come beside {runs} runs"), work).await;
}

async fn enforce_everywhere(teams: usize) {
    let trial = Trial::start().await;
    let cluster = &trial.cluster;
    in_parallel(0..teams, async |team| cluster.namespace(&namespace(team)).await).await;
    let quota = |team: usize| objects::quota(&namespace(team), "main", json!({"mode": "Enforce", "hard": {"cpu": 8}}));
    let work = async {
        in_parallel(0..teams, async |team| drop(cluster.create(&quota(team)).await)).await;
        trial.await_writes("status", teams).await;
        let unlabelled = format!("/api/v1/namespaces?resourceVersion=0&labelSelector=!{}", marks::ENFORCE_LABEL);
        let is_a_teams = |it: &Value| it["metadata"]["name"].as_str().unwrap().starts_with("team");
        eventually_within(PATIENCE, "namespaces that are not gated", 0, async || {
            pause(0.5).await;
            cluster.list(&unlabelled).await.into_iter().filter(is_a_teams).count()
        })
        .await;
    };
    trial.measure(format!("{teams} namespaces begin to enforce"), work).await;
}

/// At a quarter of `percent` of the full sizes too, which shows how the cost grows.
pub async fn run(percent: usize) {
    println!("\n| | Takes, s | CPU, s | Webhook p99, ms | Webhook longest, ms | Lease late by, ms |");
    println!("|---|---|---|---|---|---|");
    for size in [percent / 4, percent] {
        raise_a_pool(100 * size).await;
    }
    for size in [percent / 4, percent] {
        load_schedules(5 * size).await;
    }
    for size in [percent / 4, percent] {
        enforce_everywhere(50 * size).await;
    }
}
