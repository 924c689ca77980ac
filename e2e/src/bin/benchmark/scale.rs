//! At Kubernetes' own ceiling, and over time.

use std::sync::mpsc::TryRecvError;
use std::time::{Duration, Instant};

use serde_json::json;
use sparkquota_e2e::objects::{self, application, of_kubeflow, path_of, with};
use sparkquota_e2e::{Cluster, Job, Operator, Player, eventually, eventually_within, pause, tools};

use crate::load::{self, executor_id, in_parallel, namespace};
use crate::{figure, percentile, timed};

const PODS: usize = 150_000;
const APPLICATIONS: usize = 10_000;
const CHANGES: usize = 4000;
const PATIENCE: Duration = Duration::from_secs(600);

/// From creating an executor in a namespace that enforces, to seeing it released.
pub async fn release(cluster: &Cluster, id: usize) -> Duration {
    let started = Instant::now();
    let pod = cluster.create(&objects::executor("urgent", "probe", id, 1)).await;
    while cluster.is_held(&pod).await {}
    started.elapsed()
}

/// The same requests with no part for the operator, which shows what the machine's load adds.
pub async fn release_by_hand(cluster: &Cluster, id: usize) -> Duration {
    let gated = json!({"spec": {"schedulingGates": [{"name": "example.com/by-hand"}]}});
    let started = Instant::now();
    let pod = cluster.create(&with(objects::executor("default", "probe", id, 1), gated)).await;
    cluster.patch(&path_of(&pod), json!({"spec": {"schedulingGates": null}})).await;
    cluster.is_held(&pod).await;
    started.elapsed()
}

/// The medians of both, in milliseconds.
pub async fn releases(cluster: &Cluster, ids: std::ops::Range<usize>) -> [f64; 2] {
    let mut samples = [Vec::new(), Vec::new()];
    for id in ids {
        samples[0].push(release(cluster, id).await);
        pause(0.03).await;
        samples[1].push(release_by_hand(cluster, id).await);
        pause(0.03).await;
    }
    samples.map(|samples| percentile(&samples, 0.5))
}

/// 150,000 small pods and 10,000 SparkApplications, with a quota in each of `teams` namespaces.
pub async fn run(teams: usize) {
    let cluster = Cluster::bare(&[]).await;
    cluster.install_stand_ins().await;
    cluster.install("").await;
    let apps = PODS / 10;
    let small = |namespace: &str, app: &str, id: Option<usize>| {
        of_kubeflow(
            id.map_or_else(|| objects::driver(namespace, app, 1), |id| objects::executor(namespace, app, id, 1)),
        )
    };
    load::pods(&cluster, teams, apps, small).await;
    let home = |app: usize| namespace(app * teams / apps);
    in_parallel(0..APPLICATIONS, async |app| {
        drop(cluster.create(&application(&home(app), &load::app(app), 1, 9)).await)
    })
    .await;
    in_parallel(0..teams, async |team| {
        drop(cluster.quota(&namespace(team), json!({"hard": {"cpu": 1_000_000, "memory": "1Pi"}})).await)
    })
    .await;

    let (access, binary) = (cluster.operator_access(&cluster.server).await, tools::built("sparkquota"));
    let flags = format!("{} --lease-seconds=15 --history-seconds=60", cluster.webhook_flags());
    let started = Instant::now();
    let operator = cluster.spawn_operator(&binary, &access, &flags).ready().await;
    let loaded = started.elapsed();
    let written =
        async |count: usize| operator.metric(r#"sparkquota_writes_total{kind="status"}"#) >= Some(count as f64);
    eventually_within(PATIENCE, "every status", true, async || written(teams).await).await;
    let all_written = started.elapsed();
    let counted = |operator: &Operator| {
        let metrics = operator.metrics();
        let used = metrics.lines().filter(|line| {
            line.starts_with("sparkquota_usage{namespace=\"team") && line.contains(r#"resource="pods",state="used""#)
        });
        used.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum::<usize>()
    };
    assert_eq!(counted(&operator), PODS);

    // From here on it is a process that found every status already written.
    let first_peak = operator.peak_mib();
    operator.stop().await;
    let operator = cluster.spawn_operator(&binary, &access, &flags).ready().await;

    // The first enforcing quota makes the leader list every pod again.
    cluster.quota("urgent", json!({"mode": "Enforce"})).await;
    let relist = release(&cluster, 0).await;
    eventually("every quota has its series", PODS, async || counted(&operator)).await;
    let scrapes: Vec<_> = (0..10).map(|_| timed(|| operator.metrics())).collect();
    let quiet = releases(&cluster, 1..100).await;
    let port = operator.metrics_port;
    let (timing, done) = std::sync::mpsc::channel::<()>();
    let scraper = tokio::task::spawn_blocking(move || {
        while done.try_recv() == Err(TryRecvError::Empty) {
            sparkquota_e2e::operator::http_get(port, "/metrics");
        }
    });
    let scraped = releases(&cluster, 100..200).await;
    drop(timing);
    scraper.await.unwrap();

    let cpu = operator.cpu_seconds();
    let finish = |app: usize| small(&home(app), &load::app(app), Some(executor_id(1)));
    in_parallel(0..CHANGES, async |app| cluster.set_status(&finish(app), json!({"phase": "Succeeded"})).await).await;
    pause(4.0).await;
    let per_change = (operator.cpu_seconds() - cpu) / CHANGES as f64;
    eventually("the changes are counted", PODS - CHANGES, async || counted(&operator)).await;

    println!("\n| {PODS} small pods, {APPLICATIONS} SparkApplications | {teams} namespace(s) |\n|---|---|");
    for (what, value) in [
        ("Start to loaded, s", loaded.as_secs_f64()),
        ("Start to every status written, s", all_written.as_secs_f64()),
        ("A relist from etcd, s", relist.as_secs_f64()),
        ("Peak memory, relist and scrapes included, MiB", operator.peak_mib().max(first_peak)),
        ("CPU for one pod's end, its status included, µs", per_change * 1e6),
        ("A scrape, ms", percentile(&scrapes, 0.5)),
        ("Create to release, p50, ms", quiet[0]),
        ("The same under ceaseless scraping, ms", scraped[0]),
        ("With no operator involved, p50, ms", quiet[1]),
        ("The same under ceaseless scraping, ms", scraped[1]),
    ] {
        println!("| {what} | {} |", figure(value));
    }
}

/// Jobs queue, run and are deleted without a pause, in namespaces whose quotas come and go.
pub async fn soak(lasts: Duration) {
    let cluster = Cluster::start().await;
    let operator =
        cluster.operator_with(&format!("{} --lease-seconds=15 --history-seconds=60", cluster.webhook_flags())).await;
    cluster.create(&objects::pool("all", json!({"hard": {"cpu": 12}}))).await;
    let (started, mut jobs, mut samples) = (Instant::now(), 0, Vec::new());
    while started.elapsed() < lasts {
        let (mut player, team) = (Player::new(&cluster), namespace(jobs));
        let quota = cluster.quota(&team, json!({"mode": "Enforce", "pool": "all"})).await;
        (0..20).for_each(|id| player.submit(Job::new(&team, format!("job-{id}")).executors(3, 1).lasting(0.5)));
        player.finish_all().await;
        jobs += 20;
        cluster.try_delete(&format!("/api/v1/namespaces/{team}/pods")).await.unwrap();
        cluster.delete(&quota).await;
        operator.metrics();
        samples.push(operator.resident_mib());
    }
    let fifths: Vec<_> = (1..=5).map(|fifth| format!("{:.1}", samples[samples.len() * fifth / 5 - 1])).collect();
    println!(
        "\n{jobs} jobs in {} minutes. Resident MiB after each fifth: {}.",
        lasts.as_secs() / 60,
        fifths.join(", ")
    );
}
