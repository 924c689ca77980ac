//! `simulate`: what some quotas would do to a list of jobs, beside what today's do.

mod page;
mod tables;

use anyhow::{Result, ensure};
use clap::Args;
use indicatif::ProgressBar;
use serde::Serialize;
use sparkquota_simulator::describe::Level;
use sparkquota_simulator::replay::replay;
use sparkquota_simulator::summary::{Run, Summary};

pub use tables::Comparison;

use crate::cluster::Access;
use crate::output::{self, Format, Verdict, note};
use crate::past::Jobs;
use crate::quota_file;

#[derive(Args)]
pub struct Arguments {
    /// Manifests with the proposed SparkQuotas and SparkQuotaPools; - is standard input. Without it: today's, enforced
    #[arg(short = 'f', long = "filename", value_name = "QUOTAS")]
    files: Vec<String>,
    #[command(flatten)]
    jobs: Jobs,
    /// Take each proposed quota to have mode: Enforce
    #[arg(long)]
    enforce: bool,
    /// Also list what became of each job
    #[arg(long)]
    each: bool,
}

#[derive(Serialize)]
struct Answer<'a> {
    #[serde(flatten)]
    proposed: &'a Summary,
    #[serde(skip_serializing_if = "Option::is_none")]
    today: Option<&'a Summary>,
    stuck: Vec<&'a Run>,
    #[serde(skip_serializing_if = "Option::is_none")]
    runs: Option<&'a [Run]>,
}

pub async fn run(access: &Access, format: Format, arguments: &Arguments) -> Result<Verdict> {
    let past = arguments.jobs.read(access).await?;
    let stated = past.after_applying(quota_file::read(&arguments.files, &past.namespace)?);
    let mut levels: Vec<_> = stated.into_iter().map(|stated| stated.level).collect();
    ensure!(
        levels.iter().any(|level| matches!(level, Level::Quota(..))),
        "there is no SparkQuota to simulate; give one with -f, or have `kubectl sparkquota advise` propose one"
    );
    for level in levels.iter_mut().filter(|_| arguments.enforce || arguments.files.is_empty()) {
        if let Level::Quota(_, rules) = level {
            rules.enforce = true;
        }
    }

    let today = past.today.as_ref().map(|today| today.iter().map(|stated| stated.level.clone()).collect());
    let progress = ProgressBar::new(past.rows.len() as u64 * if today.is_some() { 2 } else { 1 });
    let play = |levels| replay(levels, &past.rows, || progress.inc(1)).map_err(|bad| past.locate(bad));
    let (proposed, today) = rayon::join(|| play(levels), || today.map(play).transpose());
    progress.finish_and_clear();
    let (mut proposed, mut today) = (proposed?, today?);
    today.iter_mut().for_each(|today| today.notes.clear());
    proposed.notes.extend(past.notes);
    proposed.notes.extend(note_on_stuck(&proposed));

    let comparison = Comparison { today: today.as_ref(), proposed: &proposed };
    let runs = arguments.each.then_some(&proposed.runs[..]);
    let stuck = proposed.runs.iter().filter(|run| run.stuck.is_some()).collect();
    if format == Format::Html {
        output::write(&page::render(&comparison)?)?;
    } else {
        let answer = Answer { proposed: &proposed, today: today.as_ref(), stuck, runs };
        format.print(&answer, || comparison.text(arguments.each))?;
    }
    if format == Format::Table {
        proposed.notes.iter().for_each(|text| note(&format!("note: {text}")));
    }
    Ok(Verdict::problem_if(proposed.total.never_finished > 0))
}

fn note_on_stuck(summary: &Summary) -> Option<String> {
    let (first, why) = summary.runs.iter().find_map(|run| Some((run, run.stuck.as_ref()?)))?;
    let (count, job) = (summary.total.never_finished, &first.name);
    let line = if first.line > 0 { format!(" on line {}", first.line) } else { String::new() };
    Some(format!("{count} job(s) never finish, and are left out of the waits. {job:?}{line}: {why}"))
}
