//! The commands that read files and need no cluster, on an input of the usual size and on ten times that.

use std::fmt::Write;
use std::process::Command;

use sparkquota_e2e::objects::{application, quota};
use sparkquota_e2e::tools::{self, must};

use crate::{figure, percentile, timed};

fn applications(count: usize) -> String {
    (0..count).map(|id| format!("---\n{}\n", application("etl", &format!("job-{id}"), 1, 4))).collect()
}

fn fair_scheduler(queues: usize) -> String {
    let queue = |id| format!("<queue name='team{id}'><minResources>2048 mb, 1 vcores</minResources></queue>");
    format!("<allocations>{}</allocations>", (0..queues).map(queue).collect::<String>())
}

/// From ten users. They take about three quarters of 200 cores.
fn jobs(count: usize) -> String {
    let (mut rng, mut submitted) = (fastrand::Rng::with_seed(1), jiff::Timestamp::constant(1_800_000_000, 0));
    let mut table = "submitted,namespace,user,name,driver_cpu,executor_cpu,executors,seconds\n".to_owned();
    for _ in 0..count {
        submitted += std::time::Duration::from_secs(rng.u64(..180));
        let (user, job, executors, seconds) = (rng.u8(..10), rng.u8(..30), rng.u8(1..=20), rng.u32(30..1200));
        writeln!(table, "{submitted},etl,user-{user},job-{job},1,2,{executors},{seconds}").unwrap();
    }
    table
}

pub fn run() {
    type Input = fn(usize) -> String;
    let commands: [(&str, &str, usize, Input); 4] = [
        ("estimate --offline -f input", "applications", 100, applications),
        ("import --capacity cpu=10000,memory=40Ti -f input", "queues", 100, fair_scheduler),
        ("simulate -f quota.json --jobs input", "jobs", 3000, jobs),
        ("advise --jobs input", "jobs", 3000, jobs),
    ];
    let (plugin, folder) = (tools::built("kubectl-sparkquota"), tempfile::tempdir().unwrap());
    let limit = quota("etl", "main", serde_json::json!({"mode": "Enforce", "hard": {"cpu": 200}}));
    std::fs::write(folder.path().join("quota.json"), limit.to_string()).unwrap();

    println!("\n| Command | Input | s, the median of 3 | At ten times that |\n|---|---|---|---|");
    for (words, what, usual, input) in commands {
        let [small, large] = [usual, 10 * usual].map(|size| {
            std::fs::write(folder.path().join("input"), input(size)).unwrap();
            let run = || must(Command::new(&plugin).current_dir(folder.path()).args(words.split(' ')));
            figure(percentile(&[(); 3].map(|()| timed(run)), 0.5) / 1000.0)
        });
        println!("| `{words}` | {usual} {what} | {small} | {large} |");
    }
}
