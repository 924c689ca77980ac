//! How long jobs take under each way of ordering them, on logs in `simulate`'s format.

use std::time::Instant;

use sparkquota_ledger::Policy;
use sparkquota_simulator::describe::{Level, quota};
use sparkquota_simulator::job_file;
use sparkquota_simulator::replay::replay;

use crate::figure;

type Setting = fn(Level) -> Level;

/// Each argument is `FILE=CORES`: a log of one namespace, and the size of its quota.
pub fn run(logs: &[String]) {
    assert!(!logs.is_empty(), "name each log with the size of its quota, as in nasa.csv=128");
    println!("\n| Log | Quota | Mean slowdown | Evictions a job | Mean wait, h | Longest wait, h | Simulated in, s |");
    println!("|---|---|---|---|---|---|---|");
    for log in logs {
        let (path, cores) = log.rsplit_once('=').expect("FILE=CORES");
        let text = std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{path}: {error}"));
        let settings: [(&str, Setting); 5] = [
            ("The defaults", |quota| quota),
            ("`preemption: {policy: FairShare}`", |quota| quota.policy(Policy::FairShare)),
            ("`ordering: FIFO`", Level::fifo),
            ("`start: Gang`", Level::gang),
            ("`start: Gang` with `FIFO`", |quota| quota.gang().fifo()),
        ];
        for (name, set) in settings {
            let started = Instant::now();
            let rows = job_file::read(&text).unwrap_or_else(|bad| panic!("{path}: {bad}")).rows;
            let level = set(quota(&rows[0].namespace).enforcing().cpu(cores.parse::<u32>().expect("CORES")));
            let total = replay(vec![level], &rows, |_| {}).unwrap().total;
            assert_eq!(total.never_finished, 0, "{path} has jobs that never fit");
            let figures = [
                total.mean_slowdown,
                total.evictions as f64 / total.jobs as f64,
                total.mean_wait_seconds / 3600.0,
                total.max_wait_seconds / 3600.0,
                started.elapsed().as_secs_f64(),
            ];
            let file = path.rsplit('/').next().unwrap_or(path);
            println!("| {file}, {cores} cpu | {name} | {} |", figures.map(figure).join(" | "));
        }
    }
}
