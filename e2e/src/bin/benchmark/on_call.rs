//! A template over many namespaces, a window that turns for all of them, and the plugin on a long line.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;
use sparkquota_e2e::objects::{self, driver, mounting, namespace_of_team, path_of, template};
use sparkquota_e2e::{Cluster, eventually_within, pause};

use crate::load::{self, in_parallel, namespace};
use crate::scale::{release, release_by_hand};
use crate::{figure, percentile, timed};

const PATIENCE: Duration = Duration::from_secs(1200);

/// Releases, and the same requests with no part for the operator, in turn until `is_over`.
async fn sample_releases(cluster: &Cluster, what: &str, first_id: usize, mut is_over: impl AsyncFnMut() -> bool) {
    let (mut ours, mut by_hand) = (Vec::new(), Vec::new());
    while ours.len() % 20 != 19 || !is_over().await {
        ours.push(release(cluster, first_id + ours.len()).await);
        pause(0.03).await;
        by_hand.push(release_by_hand(cluster, first_id + by_hand.len()).await);
        pause(0.03).await;
    }
    let figures = |samples: &[Duration]| [0.5, 0.99, 1.0].map(|part| figure(percentile(samples, part))).join(", ");
    println!("| Create to release {what}: p50, p99, most; ms | {} |", figures(&ours));
    println!("| The same with no operator involved | {} |", figures(&by_hand));
}

pub async fn templates(teams: usize) {
    let cluster = Cluster::start().await;
    let operator =
        cluster.operator_with(&format!("{} --lease-seconds=15 --history-seconds=60", cluster.webhook_flags())).await;
    cluster.create(&objects::pool("all", json!({"hard": {"cpu": 1_000_000}}))).await;
    in_parallel(0..teams, async |team| drop(cluster.create(&namespace_of_team(&namespace(team), "data")).await)).await;
    cluster.quota("urgent", json!({"mode": "Enforce"})).await;
    release(&cluster, 0).await;

    println!("\n| A template over {teams} namespaces | |\n|---|---|");
    sample_releases(&cluster, "at rest", 1, async || true).await;
    // Open for one minute of every two, so that a turn comes soon after the quotas are there.
    let time = |minute: i64| Timestamp::from_second(minute * 60).unwrap().strftime("%H:%M").to_string();
    let first_minute = Timestamp::now().as_second() / 60;
    let window = |at: i64| json!({"from": time(first_minute + 2 * at), "to": time(first_minute + 2 * at + 1), "hard": {"cpu": 80}});
    let windows: Vec<_> = (0..8).map(window).collect();
    let (started, cpu) = (Instant::now(), operator.cpu_seconds());
    let all = cluster
        .create(&template(
            "teams",
            "data",
            json!({"mode": "Enforce", "pool": "all", "hard": {"cpu": 40}, "windows": windows}),
        ))
        .await;
    sample_releases(&cluster, "while its quotas are made", 10_000, async || {
        cluster.status(&all).await["quotas"] == teams
    })
    .await;
    println!("| Until every namespace has its quota, s | {} |", figure(started.elapsed().as_secs_f64()));
    println!("| CPU for that, s | {} |", figure(operator.cpu_seconds() - cpu));

    let turn = (Timestamp::now().as_second() + 10) / 60 * 60 + 60;
    pause((turn - 2 - Timestamp::now().as_second()) as f64).await;
    sample_releases(&cluster, "as the window turns", 20_000, async || Timestamp::now().as_second() > turn + 10).await;

    let mut samples = Vec::new();
    for team in teams..teams + 10 {
        let (name, started) = (namespace(team), Instant::now());
        cluster.create(&namespace_of_team(&name, "data")).await;
        cluster.await_gate(&name).await;
        samples.push(started.elapsed());
    }
    println!(
        "| A new namespace until its pods are gated: p50, most; ms | {}, {} |",
        figure(percentile(&samples, 0.5)),
        figure(percentile(&samples, 1.0))
    );
    println!("| Peak memory, MiB | {} |", figure(operator.peak_mib()));
}

pub async fn line(jobs: usize) {
    let cluster = Cluster::start().await;
    let operator = cluster.operator_with(&format!("{} --lease-seconds=15", cluster.webhook_flags())).await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 3}})).await;
    cluster.create(&objects::settings("etl", "conf", "spark.executor.cores=2\n")).await;
    in_parallel(0..=jobs, async |job| drop(cluster.create(&mounting(driver("etl", &load::app(job), 1), "conf")).await))
        .await;
    eventually_within(PATIENCE, "all wait", jobs, async || {
        cluster.get(&path_of(&quota)).await["status"]["apps"]["waiting"].take()
    })
    .await;
    // The commands are timed on a quiet machine.
    operator.stop().await;

    println!("\n| {jobs} jobs waiting | s, the median of 5 |\n|---|---|");
    let (sixth, last) = (load::app(5), load::app(jobs));
    let on_one_job = [
        format!("explain {sixth}"),
        format!("explain {last}"),
        format!("boost {last} --reason test --dry-run"),
        format!("cap {last} --executors 1 --dry-run"),
        format!("release {last} --dry-run"),
    ];
    let others = [
        "queue",
        "queue -o json",
        "top",
        "tree",
        "doctor",
        "pause --dry-run",
        "version",
        "estimate -f manifests/examples/applications.yaml",
    ];
    let commands = others.into_iter().map(str::to_owned).chain(on_one_job).map(|words| format!("{words} -n etl"));
    for command in commands.chain(["__complete -n etl explain job".to_owned()]) {
        let samples = [(); 5].map(|()| timed(|| assert!(!cluster.plugin(&command).out.is_empty(), "{command}")));
        println!("| `{command}` | {} |", figure(percentile(&samples, 0.5) / 1000.0));
    }
}
