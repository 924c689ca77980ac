//! Plays a list of jobs under some quotas.

use std::collections::BTreeSet;

use sparkquota_footprint::launcher::Stage;
use sparkquota_footprint::{Amount, ExecutorCount, Footprint, Operator, Resource};
use sparkquota_ledger::{Ledger, Millis, QuotaKey};

use crate::describe::{App, Level, Work, app};
use crate::job_file::{BadLine, Row};
use crate::summary::{Run, Summary, summarise};
use crate::{Cluster, Job};

/// A pod of Spark's default size: 1Gi of heap, and 384Mi of overhead.
const DEFAULT_MEMORY: Amount = 1408 << 20;
/// Shorter jobs count as this long in a slowdown, or a few of them would make the whole figure.
const SHORTEST_RUN: Millis = 10_000;
/// If no job runs and none has started for this long, those left never will. A spent budget is new within a month.
const GIVE_UP_AFTER: Millis = 40 * 24 * 3_600_000;

fn is_namespace(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    name.len() <= 63 && name.bytes().all(is_allowed) && name.trim_matches('-') == name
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

fn app_of(cluster: &Cluster, row: &Row, number: usize) -> Result<App, BadLine> {
    // Names in a log repeat, and those of applications may not.
    let mut app = app(&format!("job{number}")).of(&row.namespace).titled(&row.name);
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
    app.expected_seconds = row.expected_seconds;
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

/// Jobs of the same moment arrive one by one, in the order of the file.
pub fn in_order(rows: &[Row]) -> Vec<&Row> {
    let mut rows: Vec<_> = rows.iter().collect();
    rows.sort_by_key(|row| row.submitted);
    rows
}

/// `on_progress` is called for each job that has been submitted.
pub fn replay(levels: Vec<Level>, rows: &[Row], mut on_progress: impl FnMut()) -> Result<Summary, BadLine> {
    let rows = in_order(rows);
    let mut replay = Replay::new(levels, rows.first().map_or(0, |row| row.submitted));
    for row in rows {
        replay.submit(row)?;
        on_progress();
    }
    Ok(replay.finish())
}

pub struct Replay<'a> {
    cluster: Cluster,
    /// These two have an entry for each job that has been submitted.
    rows: Vec<&'a Row>,
    quotas: Vec<Option<QuotaKey>>,
}

impl<'a> Replay<'a> {
    pub fn new(levels: Vec<Level>, began: Millis) -> Self {
        let mut cluster = Cluster::at(began);
        cluster.ledger = Ledger::quiet();
        cluster.sees_each_pod_go = true;
        cluster.put_all(levels);
        Self { cluster, rows: Vec::new(), quotas: Vec::new() }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// The job as an application, and the quota that it would be charged to.
    pub fn describe(&self, row: &Row) -> Result<(App, Option<QuotaKey>), BadLine> {
        let app = app_of(&self.cluster, row, self.rows.len())?;
        let quota = self.cluster.ledger.quota_for(&app.declared(Stage::Starting));
        if let Some(named) = row.quota.as_ref().filter(|named| quota.as_ref().is_none_or(|it| *it.name != ***named)) {
            let problem =
                format!("quota: {named:?} can never be chosen for this job; another quota's selector takes it");
            return Err(BadLine { line: row.line, problem });
        }
        if quota.is_none() && !is_namespace(&row.namespace) {
            let problem = format!("namespace: {:?} may have only lower-case letters, digits and dashes", row.namespace);
            return Err(BadLine { line: row.line, problem });
        }
        Ok((app, quota))
    }

    /// No job may come before an earlier call's.
    pub fn submit(&mut self, row: &'a Row) -> Result<(), BadLine> {
        self.cluster.advance(row.submitted - self.cluster.now);
        let (app, quota) = self.describe(row)?;
        self.rows.push(row);
        self.quotas.push(quota);
        self.cluster.create(app);
        self.cluster.advance(0);
        self.cluster.evictions.clear();
        Ok(())
    }

    pub fn finish(self) -> Summary {
        let Self { mut cluster, rows, quotas } = self;
        play_to_the_end(&mut cluster);
        let mut runs = Vec::with_capacity(rows.len());
        for (index, (row, quota)) in rows.iter().zip(&quotas).enumerate() {
            runs.push(run_of(&cluster, &cluster.jobs()[index], row, quota.as_ref()));
        }
        let ended = cluster.jobs().iter().filter_map(|job| job.ended_at).max();
        let span = ended.zip(rows.first()).map_or(0, |(ended, first)| ended - first.submitted);
        summarise(&cluster, runs, span, notes(&cluster, &rows, &quotas))
    }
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
        submitted: row.submitted,
        namespace: row.namespace.clone(),
        name: row.name.clone(),
        user: row.user.clone(),
        quota: quota.map(|quota| quota.name.to_string()),
        wait_seconds: job.started_at.map(|started| (started - job.submitted) as f64 / 1000.0),
        slowdown: job.ended_at.filter(|_| job.ended_because.is_none()).map(slowdown),
        evictions: job.evictions,
        stuck: job.ended_because.clone().or_else(|| job.ended_at.is_none().then(why)),
        cpu_time: job.cpu_time,
    }
}

fn notes(cluster: &Cluster, rows: &[&Row], quotas: &[Option<QuotaKey>]) -> Vec<String> {
    let mut notes = Vec::new();
    let unmatched: Vec<_> = rows.iter().zip(quotas).filter(|(_, quota)| quota.is_none()).map(|(row, _)| row).collect();
    if let Some(first) = unmatched.first() {
        let (count, namespace) = (unmatched.len(), &first.namespace);
        let line = if first.line > 0 { format!(" on line {}", first.line) } else { String::new() };
        notes
            .push(format!("{count} job(s) match no quota and ran without limit, as{line} in namespace {namespace:?}."));
    }
    let without_memory = rows
        .iter()
        .zip(quotas)
        .filter(|(row, _)| !row.states_memory[0] || (!row.states_memory[1] && row.executors > 0));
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
        if rules.reclaim_idle_after.is_some() {
            notes.push(format!("Quota {key} has reclaimIdleAfterSeconds. Here no executor is ever idle."));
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
