//! A record as one line of the log, with the columns of `history`.

use sparkquota_history::{Columns, Run};

pub(super) fn record(namespace: &str, run: &Run) {
    let run = Columns::of(namespace, run, run.recorded);
    tracing::info!(
        submitted = run.submitted,
        namespace = run.namespace,
        user = run.user,
        name = run.name,
        driver_cpu = run.driver_cpu,
        executor_cpu = run.executor_cpu,
        executors = run.executors,
        seconds = run.seconds,
        quota = run.quota,
        driver_memory = run.driver_memory,
        executor_memory = run.executor_memory,
        min_executors = run.min_executors,
        devices = run.devices,
        labels = run.labels,
        id = run.id,
        started = run.started,
        ended = run.ended,
        outcome = run.outcome,
        wait_seconds = run.wait_seconds,
        cpu_hours = run.cpu_hours,
        memory_gib_hours = run.memory_gib_hours,
        evictions = run.evictions,
        oom_kills = run.oom_kills,
        cpu_used_percent = run.cpu_used_percent,
        "a run ended"
    );
}
