//! `simulate`: what some quotas would do to a list of jobs.

use anyhow::{Result, anyhow};
use clap::Args;
use indicatif::ProgressBar;
use serde::Serialize;
use sparkquota_simulator::job_file::{self, BadLine};
use sparkquota_simulator::replay::{Figures, Run, Summary, replay};

use crate::cluster::Access;
use crate::manifests::File;
use crate::output::{Format, note, table};
use crate::{Fine, quota_file};

/// About a million jobs.
const LARGEST_JOB_FILE: u64 = 64 << 20;

#[derive(Args)]
pub struct Arguments {
    /// Manifests with the SparkQuotas and SparkQuotaPools; - is standard input
    #[arg(short = 'f', long = "filename", value_name = "QUOTAS", required = true)]
    files: Vec<String>,
    /// CSV with the columns submitted, namespace, user, name, driver_cpu, executor_cpu, executors and seconds
    #[arg(long, value_name = "FILE")]
    jobs: String,
    /// Also list what became of each job
    #[arg(long)]
    each: bool,
}

#[derive(Serialize)]
struct Answer<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    #[serde(skip_serializing_if = "Option::is_none")]
    runs: Option<&'a [Run]>,
}

pub fn run(access: &Access, format: Format, arguments: &Arguments) -> Result<Fine> {
    let levels = quota_file::read(&arguments.files, access.namespace.as_deref().unwrap_or("default"))?;
    let file = File::read_up_to(&arguments.jobs, LARGEST_JOB_FILE)?;
    let name = file.name.clone();
    let located = |bad: BadLine| anyhow!("{name}:{}: {}", bad.line, bad.problem);
    let jobs = job_file::read(&file.into_text()).map_err(located)?;

    let progress = ProgressBar::new(jobs.rows.len() as u64);
    let summary = replay(levels, &jobs.rows, |submitted| progress.set_position(submitted as u64));
    progress.finish_and_clear();
    let mut summary = summary.map_err(located)?;

    if !jobs.unused_columns.is_empty() {
        summary.notes.push(format!("These columns are not used: {}.", jobs.unused_columns.join(", ")));
    }
    if let Some((first, why)) = summary.runs.iter().find_map(|run| Some((run, run.stuck.as_ref()?))) {
        let (count, line, job) = (summary.total.never_finished, first.line, &first.name);
        summary
            .notes
            .push(format!("{count} job(s) never finish, and are left out of the waits. {job:?} on line {line}: {why}"));
    }
    let runs = arguments.each.then_some(&summary.runs[..]);
    format.print(&Answer { summary: &summary, runs }, || {
        let each = runs.map(each_job).transpose()?.map(|table| table + "\n");
        Ok(each.unwrap_or_default() + &by_quota(&summary)?)
    })?;
    if format == Format::Table {
        summary.notes.iter().for_each(|text| note(&format!("note: {text}")));
    }
    Ok(summary.total.never_finished == 0)
}

/// As kubectl shows an age.
fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{}m", seconds / 3600, seconds % 3600 / 60),
    }
}

fn by_quota(summary: &Summary) -> Result<String> {
    let row = |name: String, figures: &Figures| {
        let if_any = |text: String| if figures.jobs > figures.never_finished { text } else { "-".to_owned() };
        let waits = [figures.mean_wait_seconds, figures.p95_wait_seconds, figures.max_wait_seconds];
        let mut cells = vec![name, figures.jobs.to_string()];
        cells.extend(waits.map(duration).map(if_any));
        cells.push(if_any(format!("{:.2}", figures.mean_slowdown)));
        cells.push(figures.evictions.to_string());
        cells.push(figures.utilisation.map_or("-".to_owned(), |part| format!("{:.0}%", part * 100.0)));
        cells
    };
    let quotas = summary.quotas.iter().map(|quota| row(format!("{}/{}", quota.namespace, quota.name), &quota.figures));
    let header = "QUOTA\tJOBS\tMEAN WAIT\tP95 WAIT\tMAX WAIT\tSLOWDOWN\tEVICTIONS\tCPU USE";
    table(header, quotas.chain([row("total".to_owned(), &summary.total)]))
}

fn each_job(runs: &[Run]) -> Result<String> {
    let row = |run: &Run| {
        let wait = run.wait_seconds.map_or("never".to_owned(), duration);
        let slowdown = run.slowdown.map_or("-".to_owned(), |slowdown| format!("{slowdown:.2}"));
        let user = if run.user.is_empty() { "-" } else { &run.user };
        vec![
            run.line.to_string(),
            run.namespace.clone(),
            run.name.clone(),
            user.to_owned(),
            wait,
            slowdown,
            run.evictions.to_string(),
        ]
    };
    table("LINE\tNAMESPACE\tNAME\tUSER\tWAIT\tSLOWDOWN\tEVICTIONS", runs.iter().map(row))
}
