//! Plays thirty random jobs on a real API server, and compares their waits with what `simulate` says of them.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sparkquota_e2e::{Cluster, Job, Player, eventually_within, objects, pause};

const JOBS: usize = 30;

/// Each with when it is submitted. Together they ask for about seven times the quota.
fn random_jobs(seed: u64) -> Vec<(Duration, Job)> {
    let (mut rng, mut after) = (fastrand::Rng::with_seed(seed), Duration::ZERO);
    let mut jobs = Vec::new();
    for index in 0..JOBS {
        let job = Job::new("etl", format!("job-{index:02}")).by(["ann", "ann", "bob", "cy"][rng.usize(..4)]);
        let job = job.executors(rng.usize(1..=3), rng.u32(1..=2)).lasting(20.0 + 40.0 * rng.f64());
        jobs.push((after, Job { shares_work: true, ..job }));
        after += Duration::from_millis(rng.u64(300..900));
    }
    jobs
}

fn simulated_waits(cluster: &Cluster, quota: &Value, jobs: &[(Duration, Job)]) -> Vec<f64> {
    let mut table = "submitted,namespace,user,name,driver_cpu,executor_cpu,executors,seconds\n".to_owned();
    for (after, job) in jobs {
        let submitted = jiff::Timestamp::constant(1_800_000_000, 0) + *after;
        let Job { name, executor_cpu, executors, .. } = job;
        let (user, seconds) = (&job.labels["user"], job.lasts.as_secs_f64());
        table += &format!("{submitted},etl,{user},{name},1,{executor_cpu},{executors},{seconds}\n");
    }
    let files = [("quota.yaml", quota.to_string()), ("jobs.csv", table)].map(|(name, text)| {
        std::fs::write(cluster.file(name), text).unwrap();
        cluster.file(name).display().to_string()
    });
    let answer = cluster.plugin(&format!("simulate -f {} --jobs {} --each -o json", files[0], files[1])).ok();
    let answer: Value = serde_json::from_str(&answer).unwrap();
    answer["runs"].as_array().unwrap().iter().map(|run| run["waitSeconds"].as_f64().unwrap()).collect()
}

pub async fn run(seed: u64) {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let spec = json!({"mode": "Enforce", "hard": {"cpu": 16}, "perUser": {"label": "user"}});
    let jobs = random_jobs(seed);
    let simulated = simulated_waits(&cluster, &objects::quota("etl", "main", spec.clone()), &jobs);
    cluster.quota("etl", spec).await;

    let (mut player, began) = (Player::new(&cluster), Instant::now());
    for (after, job) in &jobs {
        pause(after.saturating_sub(began.elapsed()).as_secs_f64()).await;
        player.submit(job.clone());
    }
    let started = async || player.audit.borrow().started.len();
    eventually_within(Duration::from_secs(900), "started jobs", JOBS, started).await;

    println!("\n| Job | Simulated wait, s | Real wait, s | Within 10% or 2 s |\n|---|---|---|---|");
    let (mut agreeing, mut sums) = (0, [0.0; 2]);
    for ((after, job), simulated) in jobs.iter().zip(simulated) {
        let real = (player.audit.borrow().started_at[&job.name] - began - *after).as_secs_f64();
        let agrees = (real - simulated).abs() <= (simulated / 10.0).max(2.0);
        println!("| {} | {simulated:.1} | {real:.1} | {} |", job.name, if agrees { "yes" } else { "no" });
        agreeing += usize::from(agrees);
        sums = [sums[0] + simulated, sums[1] + real];
    }
    let [simulated, real] = sums.map(|sum| sum / JOBS as f64);
    println!(
        "\nSeed {seed}: {agreeing} of {JOBS} agree. The mean wait is {simulated:.1} s simulated, {real:.1} s real."
    );
}
