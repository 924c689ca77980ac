//! Plays a list of jobs under some quotas, and sums up how long they waited.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use sparkquota_footprint::launcher::Stage;
use sparkquota_footprint::{Amount, ExecutorCount, Footprint, Operator, Resource};
use sparkquota_ledger::{Millis, QuotaKey};

use crate::describe::{App, Level, Work, app};
use crate::job_file::{BadLine, Row};
use crate::{Cluster, Job};

/// A pod of Spark's default size: 1Gi of heap, and 384Mi of overhead.
const DEFAULT_MEMORY: Amount = 1408 << 20;
/// Shorter jobs count as this long in a slowdown, or a few of them would make the whole figure.
const SHORTEST_RUN: Millis = 10_000;
/// If no job runs and none has started for this long, those left never will. A spent budget is new within a month.
const GIVE_UP_AFTER: Millis = 40 * 24 * 3_600_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub jobs: usize,
    /// These are left out of the waits and the slowdown.
    pub never_finished: usize,
    pub mean_wait_seconds: f64,
    pub p95_wait_seconds: f64,
    pub max_wait_seconds: f64,
    pub mean_slowdown: f64,
    pub evictions: usize,
    /// The part of the cpu limit that was used, from the first submission to the last end. `None` without a limit.
    pub utilisation: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct QuotaFigures {
    pub namespace: String,
    pub name: String,
    #[serde(flatten)]
    pub figures: Figures,
}

/// What became of one job.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub line: u64,
    pub namespace: String,
    pub name: String,
    pub user: String,
    pub quota: Option<String>,
    /// From its submission to its driver's release.
    pub wait_seconds: Option<f64>,
    /// From its submission to its end, as a multiple of its run time.
    pub slowdown: Option<f64>,
    pub evictions: usize,
    /// Why it never finished.
    pub stuck: Option<String>,
    #[serde(skip)]
    cpu_time: Amount,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub total: Figures,
    pub quotas: Vec<QuotaFigures>,
    /// What the figures rest on that the files did not say.
    pub notes: Vec<String>,
    /// In the order of their submission.
    #[serde(skip)]
    pub runs: Vec<Run>,
}

/// Labels that the named quota's selector matches.
fn labels_for_quota(cluster: &Cluster, row: &Row, name: &str) -> Result<Vec<(String, String)>, BadLine> {
    let Some(rules) = cluster.quotas.get(&QuotaKey::new(&row.namespace, name)) else {
        let problem = format!("quota: {name:?} is not among the quotas of namespace {:?}", row.namespace);
        return Err(BadLine { line: row.line, problem });
    };
    let mut labels = Vec::new();
    for requirement in rules.selector.iter().flat_map(|selector| &selector.0) {
        if matches!(requirement.operator, Operator::In | Operator::Exists) {
            labels.push((requirement.key.clone(), requirement.values.first().cloned().unwrap_or_default()));
        }
    }
    Ok(labels)
}

fn app_of(cluster: &Cluster, row: &Row) -> Result<App, BadLine> {
    // Names in a log repeat, and those of applications may not.
    let mut app = app(&format!("line{}", row.line)).of(&row.namespace);
    let count = ExecutorCount::fixed(row.executors);
    app.footprint = Footprint { driver: row.driver.clone(), executor: row.executor.clone(), count };
    for (size, is_stated) in [&mut app.footprint.driver, &mut app.footprint.executor].into_iter().zip(row.states_memory)
    {
        if !is_stated {
            size.memory = DEFAULT_MEMORY;
        }
    }
    app.wants = row.executors;
    app.min_executors = row.min_executors;
    app.user = (!row.user.is_empty()).then(|| row.user.as_str().into());
    app.work = match row.executors {
        0 => Work::Fixed(row.run_time),
        executors => Work::Shared(row.run_time * Millis::from(executors)),
    };
    app.cleans_up = true;
    if let Some(name) = &row.quota {
        app.labels = labels_for_quota(cluster, row, name)?;
    }
    app.labels.extend(row.labels.iter().cloned());
    Ok(app)
}

/// `on_progress` is told how many jobs have been submitted.
pub fn replay(levels: Vec<Level>, rows: &[Row], mut on_progress: impl FnMut(usize)) -> Result<Summary, BadLine> {
    let mut rows: Vec<_> = rows.iter().collect();
    rows.sort_by_key(|row| row.submitted);
    let began = rows.first().map_or(0, |row| row.submitted);
    let mut cluster = Cluster::at(began);
    cluster.sees_each_pod_go = true;
    cluster.put_all(levels);

    let mut quotas = Vec::with_capacity(rows.len());
    for row in &rows {
        // Jobs of the same moment arrive one by one, in the order of the file.
        cluster.advance(row.submitted - cluster.now);
        let app = app_of(&cluster, row)?;
        let quota = cluster.ledger.quota_for(&app.declared(Stage::Starting));
        if let Some(named) = row.quota.as_ref().filter(|named| quota.as_ref().is_none_or(|it| *it.name != ***named)) {
            let problem =
                format!("quota: {named:?} can never be chosen for this job; another quota's selector takes it");
            return Err(BadLine { line: row.line, problem });
        }
        quotas.push(quota);
        cluster.create(app);
        cluster.notices.clear();
        cluster.evictions.clear();
        on_progress(quotas.len());
    }
    play_to_the_end(&mut cluster);

    let mut runs = Vec::with_capacity(rows.len());
    for (index, (row, quota)) in rows.iter().zip(&quotas).enumerate() {
        runs.push(run_of(&cluster, &cluster.jobs()[index], row, quota.as_ref()));
    }
    let span = cluster.jobs().iter().filter_map(|job| job.ended_at).max().map_or(0, |ended| ended - began);
    Ok(summarise(&cluster, runs, span, notes(&cluster, &rows, &quotas)))
}

fn play_to_the_end(cluster: &mut Cluster) {
    cluster.advance(0);
    let mut last_busy = cluster.now;
    while let Some(next) = cluster.next_event() {
        if cluster.has_busy_jobs() {
            last_busy = next;
        } else if next - last_busy > GIVE_UP_AFTER {
            return;
        }
        cluster.advance((next - cluster.now).max(1));
    }
}

fn run_of(cluster: &Cluster, job: &Job, row: &Row, quota: Option<&QuotaKey>) -> Run {
    let slowdown = |ended: Millis| ((ended - job.submitted) as f64 / row.run_time.max(SHORTEST_RUN) as f64).max(1.0);
    let why =
        || cluster.ledger.why_held(&job.app.namespace, &job.app.id()).map(|wait| wait.message).unwrap_or_default();
    Run {
        line: row.line,
        namespace: row.namespace.clone(),
        name: row.name.clone(),
        user: row.user.clone(),
        quota: quota.map(|quota| quota.name.to_string()),
        wait_seconds: job.started_at.map(|started| (started - job.submitted) as f64 / 1000.0),
        slowdown: job.ended_at.map(slowdown),
        evictions: job.evictions,
        stuck: job.ended_at.is_none().then(why),
        cpu_time: job.cpu_time,
    }
}

/// The smallest cpu limit on a quota's path, and the widest level that has one.
fn cpu_limits(cluster: &Cluster, key: &QuotaKey) -> (Option<Amount>, Option<(String, Amount)>) {
    let mut next = cluster.ledger.quota_report(key, None).map(|report| (key.to_string(), report.level));
    let (mut smallest, mut widest) = (None, None);
    while let Some((name, level)) = next {
        if let Some(limit) = level.hard.get(&Resource::Cpu) {
            smallest = Some(limit.min(smallest.unwrap_or(limit)));
            widest = Some((name, limit));
        }
        next = level.parent.and_then(|pool| Some((pool.clone(), cluster.ledger.pool_report(&pool)?)));
    }
    (smallest, widest)
}

fn summarise(cluster: &Cluster, runs: Vec<Run>, span: Millis, notes: Vec<String>) -> Summary {
    let mut by_quota: BTreeMap<QuotaKey, Vec<&Run>> = BTreeMap::new();
    for run in &runs {
        if let Some(quota) = &run.quota {
            by_quota.entry(QuotaKey::new(&run.namespace, quota)).or_default().push(run);
        }
    }
    let (mut quotas, mut capacities) = (Vec::new(), BTreeMap::new());
    let mut is_all_limited = runs.iter().all(|run| run.quota.is_some());
    for key in cluster.quotas.keys() {
        let (own, (ceiling, widest)) = (by_quota.remove(key).unwrap_or_default(), cpu_limits(cluster, key));
        is_all_limited &= widest.is_some() || own.is_empty();
        capacities.extend(widest);
        let (namespace, name) = (key.namespace.to_string(), key.name.to_string());
        quotas.push(QuotaFigures { namespace, name, figures: figures(&own, ceiling, span) });
    }
    let capacity = is_all_limited.then(|| capacities.values().sum());
    let total = figures(&runs.iter().collect::<Vec<_>>(), capacity, span);
    Summary { total, quotas, notes, runs }
}

fn figures(runs: &[&Run], cpu_limit: Option<Amount>, span: Millis) -> Figures {
    let finished = || runs.iter().filter(|run| run.stuck.is_none());
    let mut waits: Vec<_> = finished().filter_map(|run| run.wait_seconds).collect();
    waits.sort_by(f64::total_cmp);
    let mean = |sum: f64| if waits.is_empty() { 0.0 } else { sum / waits.len() as f64 };
    let cpu_time: f64 = runs.iter().map(|run| run.cpu_time as f64).sum();
    Figures {
        jobs: runs.len(),
        never_finished: runs.len() - waits.len(),
        mean_wait_seconds: mean(waits.iter().sum()),
        p95_wait_seconds: waits.get((waits.len() * 95).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0.0),
        max_wait_seconds: waits.last().copied().unwrap_or(0.0),
        mean_slowdown: mean(finished().filter_map(|run| run.slowdown).sum()),
        evictions: runs.iter().map(|run| run.evictions).sum(),
        utilisation: cpu_limit
            .filter(|limit| *limit > 0 && span > 0)
            .map(|limit| cpu_time / (limit as f64 * span as f64)),
    }
}

fn notes(cluster: &Cluster, rows: &[&Row], quotas: &[Option<QuotaKey>]) -> Vec<String> {
    let mut notes = Vec::new();
    let unmatched: Vec<_> = rows.iter().zip(quotas).filter(|(_, quota)| quota.is_none()).map(|(row, _)| row).collect();
    if let Some(first) = unmatched.first() {
        let (count, line, namespace) = (unmatched.len(), first.line, &first.namespace);
        notes.push(format!(
            "{count} job(s) match no quota and ran without limit, as on line {line} in namespace {namespace:?}."
        ));
    }
    let without_memory = rows.iter().zip(quotas).filter(|(row, _)| row.states_memory != [true; 2]);
    let guessed_for: BTreeSet<_> = without_memory.filter_map(|(_, quota)| quota.as_ref()).collect();
    for (key, rules) in &cluster.quotas {
        let Some(report) = cluster.ledger.quota_report(key, None) else { continue };
        notes.extend(report.level.problem.map(|problem| format!("Quota {key}: {problem}")));
        if !rules.enforce {
            notes.push(format!(
                "Quota {key} has mode Observe, so nothing waits in it. Set mode: Enforce to see the waits."
            ));
        } else if guessed_for.contains(key) && report.level.available.get(&Resource::Memory).is_some() {
            notes.push(format!(
                "Quota {key} limits memory. Pods whose memory the file does not give count as 1408Mi, Spark's default."
            ));
        }
        if rules.reject_when_full {
            notes.push(format!("Quota {key} has whenFull: Reject. Here its jobs wait instead."));
        }
    }
    for name in cluster.pools.keys() {
        let problem = cluster.ledger.pool_report(name).and_then(|report| report.problem);
        notes.extend(problem.map(|problem| format!("Pool {name}: {problem}")));
    }
    notes
}
