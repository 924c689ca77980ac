//! What history costs in a cluster that has kept it for 13 months.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sparkquota_e2e::objects::{self, owned_by};
use sparkquota_e2e::past::Past;
use sparkquota_e2e::{Cluster, Operator, pause, tools};
use sparkquota_history::Place;
use sparkquota_reconciler::history::objects::collection;

use crate::load::{in_parallel, namespace};
use crate::scale::releases;
use crate::{figure, percentile, timed};

const NAMESPACES: usize = 200;
const CAP: usize = 64 << 20;
/// Long enough for each namespace to be archived.
const MEASURED_FOR: Duration = Duration::from_secs(7 * 60);

/// As JSON, which is how etcd holds them.
async fn stored_mib(cluster: &Cluster) -> f64 {
    let mut bytes = 0;
    for place in [Place::Namespace, Place::Archive] {
        bytes += cluster.list(&collection(place, None)).await.iter().map(|it| it.to_string().len()).sum::<usize>();
    }
    bytes as f64 / f64::from(1 << 20)
}

/// A driver and four executors, which run for half a minute.
async fn play_run(cluster: &Cluster, id: usize) {
    let (team, name) = (namespace(id % NAMESPACES), format!("run-{id}"));
    let mut pods: Vec<Value> = vec![cluster.create(&objects::driver(&team, &name, 1)).await];
    for executor in 0..4 {
        pause(1.0).await;
        pods.push(cluster.create(&owned_by(objects::executor(&team, &name, executor, 2), &pods[0])).await);
    }
    pause(26.0).await;
    cluster.set_status(&pods[0], json!({"phase": "Succeeded"})).await;
    for pod in pods.iter().rev() {
        cluster.delete(pod).await;
    }
}

/// Plays runs at the day's pace. Returns the median times of a release, and of the same requests with no operator.
async fn play(cluster: &Cluster, runs_a_day: usize) -> [f64; 2] {
    let gap = 86_400.0 / runs_a_day as f64;
    let runs = (0..(MEASURED_FOR.as_secs_f64() / gap) as usize).map(async |id| {
        pause(id as f64 * gap).await;
        play_run(cluster, id).await;
    });
    let probe = async {
        // Once every namespace is being written.
        pause(MEASURED_FOR.as_secs_f64() - 100.0).await;
        releases(cluster, 0..600).await
    };
    tokio::join!(futures::future::join_all(runs), probe).1
}

async fn start(cluster: &Cluster, binary: &std::path::Path) -> Operator {
    let access = cluster.operator_access(&cluster.server).await;
    let mut command = std::process::Command::new("env");
    // The operator's own defaults. An earlier release knows no flag for the second.
    command.args(["SPARKQUOTA_LEASE_SECONDS=15", "SPARKQUOTA_HISTORY_SECONDS=60"]).arg(binary);
    cluster.spawn_operator_as(command, &access, &cluster.webhook_flags()).ready().await
}

async fn fill(past: &sparkquota_e2e::past::Played) -> Cluster {
    let cluster = Cluster::start().await;
    in_parallel(0..NAMESPACES, async |team| {
        past.store(&cluster, &namespace(team)).await;
        cluster.quota(&namespace(team), json!({"hard": {"cpu": 1000}})).await;
    })
    .await;
    cluster
}

/// The rows that any release of the operator has.
async fn measure(cluster: &Cluster, operator: &Operator, runs_a_day: usize) -> [f64; 4] {
    cluster.quota("urgent", json!({"mode": "Enforce"})).await;
    let latency = play(cluster, runs_a_day).await;
    [operator.peak_mib(), operator.cpu_seconds(), latency[0], latency[1]]
}

/// `SPARKQUOTA_BASELINE` may name an operator that keeps no history. It then meets the same load, in a cluster of its own.
pub async fn run(runs_a_day: usize) {
    let names = |stem: &str, count: usize| (0..count).map(|index| format!("{stem}-{index}")).collect();
    let runs = u32::try_from(runs_a_day / NAMESPACES).unwrap();
    let (users, jobs) = (names("user", 10), names("job", 30));
    let past =
        Past { days: 403, runs_a_day: runs, cores: 20 + runs / 4, users, jobs, cap: CAP / NAMESPACES, seed: 1 }.play();

    let cluster = fill(&past).await;
    let month = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(30 * 24);
    let month = month.strftime("--from %F");
    let seconds = |words: String| {
        let times: Vec<_> = (0..3).map(|_| timed(|| cluster.plugin(&words).ok())).collect();
        percentile(&times, 0.5) / 1000.0
    };
    println!("\n| {runs_a_day} runs a day in {NAMESPACES} namespaces | |\n|---|---|");
    for (what, value) in [
        ("Records kept", cluster.items("history -A").len() as f64),
        ("`report -A --by user` over a month, s", seconds(format!("report -A --by user {month}"))),
        ("The same over 13 months, s", seconds("report -A --by user --from 2020-01".to_owned())),
        ("`report -A -o html` over a month, s", seconds(format!("report -A -o html {month}"))),
        ("`history -A -o csv`, s", seconds("history -A -o csv".to_owned())),
        ("`history` of one namespace, s", seconds(format!("history -n {}", namespace(0)))),
    ] {
        println!("| {what} | {} |", figure(value));
    }

    let (operator, started) = (start(&cluster, &tools::built("sparkquota")).await, Instant::now());
    let ours = measure(&cluster, &operator, runs_a_day).await;
    let minutes = started.elapsed().as_secs_f64() / 60.0;
    let writes = operator.metric(r#"sparkquota_writes_total{kind="history"}"#).unwrap();
    assert_eq!(operator.metric("sparkquota_history_failing_namespaces"), Some(0.0));
    operator.stop().await;
    println!("| Writes a minute for each namespace | {} |", figure(writes / minutes / NAMESPACES as f64));
    println!("| Stored, MiB | {} |", figure(stored_mib(&cluster).await));
    drop(cluster);

    let mut baseline = None;
    if let Some(binary) = std::env::var_os("SPARKQUOTA_BASELINE") {
        let cluster = fill(&past).await;
        baseline = Some(measure(&cluster, &start(&cluster, binary.as_ref()).await, runs_a_day).await);
    }
    println!("\n| | With history | Without |\n|---|---|---|");
    let rows = ["Peak memory, MiB", "CPU, s", "Create to release, p50, ms", "The same with no operator involved, ms"];
    for (row, what) in rows.iter().enumerate() {
        println!(
            "| {what} | {} | {} |",
            figure(ours[row]),
            baseline.map_or("not run".to_owned(), |it| figure(it[row]))
        );
    }
}
