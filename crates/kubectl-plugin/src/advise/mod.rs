//! `advise`: the smallest limits that would have kept a chosen wait, as manifests.

mod evidence;
mod manifests;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use clap::Args;
use indicatif::ProgressBar;

use sparkquota_footprint::launcher::Object;
use sparkquota_ledger::{Millis, Place, QuotaKey};
use sparkquota_reconciler::{PoolObject, QuotaObject};
use sparkquota_simulator::advice::{self, Goal, Outcome, Progress};
use sparkquota_simulator::describe::Level;
use sparkquota_simulator::job_file::Row;
use sparkquota_simulator::replay::Replay;

use evidence::Evidence;

use crate::cluster::{self, Access};
use crate::output::{Format, List, Verdict, printable};
use crate::past::{Jobs, Past};
use crate::quota_file::{self, Stated};

/// Of a quota for Spark that has none.
const NEW_QUOTA: &str = "spark";

#[derive(Args)]
pub struct Arguments {
    /// 95% of each quota's jobs are to start within this time, as in 30s, 5m or 2h
    #[arg(long, visible_alias = "p95-wait", value_name = "TIME", default_value = "5m", value_parser = crate::dates::parse_duration)]
    wait: Millis,
    #[command(flatten)]
    jobs: Jobs,
    /// Quotas and pools to start from, in place of the cluster's; - is standard input
    #[arg(short = 'f', long = "filename", value_name = "QUOTAS")]
    files: Vec<String>,
    /// The pool for quotas that have none, if there are several
    #[arg(long, value_name = "NAME", default_value = "spark", value_parser = cluster::name)]
    pool: String,
    /// Give each quota that has no pool a limit of its own instead
    #[arg(long, conflicts_with = "pool")]
    separate: bool,
    /// Replay every run, however long that takes. Without it: of very many, the busiest stretch
    #[arg(long)]
    all_runs: bool,
}

struct Bar(ProgressBar);

impl Progress for Bar {
    fn plan(&self, jobs: usize) {
        self.0.inc_length(jobs as u64);
    }

    fn advance(&self, jobs: usize) {
        self.0.inc(jobs as u64);
    }
}

pub async fn run(access: &Access, format: Format, arguments: &Arguments) -> Result<Verdict> {
    let mut past = arguments.jobs.read(access).await?;
    let mut stated = past.after_applying(quota_file::read(&arguments.files, &past.namespace)?);
    cover_every_job(&mut stated, &mut past)?;
    let levels = levels_to_size(&stated, &past, arguments);

    let bar = Bar(ProgressBar::new(0));
    let goal = Goal { p95_wait: arguments.wait, replays_all: arguments.all_runs };
    let advice = advice::advise(&levels, &past.rows, goal, &bar);
    bar.0.finish_and_clear();
    let advice = advice.map_err(|bad| past.locate(bad))?;

    let evidence = Evidence { advice: &advice, wait: arguments.wait, notes: &past.notes };
    let manifests = manifests::of(&advice, &stated);
    if manifests.is_empty() {
        bail!("{}", [evidence.problems(), past.notes.clone()].concat().join(" "));
    }
    if format == Format::Json {
        let mut list = serde_json::to_value(List::of(&manifests))?;
        list["evidence"] = evidence.data();
        format.print_data(&list)?;
    } else {
        let comments = evidence
            .text()?
            .lines()
            .map(|line| format!("# {}", printable(line)).trim_end().to_owned() + "\n")
            .collect();
        let documents = manifests.iter().map(|it| Ok(format!("---\n{}", serde_saphyr::to_string(it)?)));
        crate::output::write(&std::iter::once(Ok(comments)).chain(documents).collect::<Result<String>>()?)?;
    }
    Ok(Verdict::problem_if(advice.iter().any(|advice| matches!(advice.outcome, Outcome::OutOfReach(_)))))
}

/// Adds a quota to each namespace that has a job without one.
fn cover_every_job(stated: &mut Vec<Stated>, past: &mut Past) -> Result<()> {
    let sorter = Replay::new(stated.iter().map(|it| it.level.clone()).collect(), 0);
    let is_known = |row: &Row, name: &str| sorter.cluster().quotas.contains_key(&QuotaKey::new(&row.namespace, name));
    let (mut covered, mut rows) = (BTreeSet::new(), std::mem::take(&mut past.rows));
    let (mut unknown_names, mut added) = (BTreeSet::new(), Vec::new());
    for row in &mut rows {
        // A file from `history` names the quota that the job had.
        let named = row.quota.clone().filter(|name| !is_known(row, name));
        row.quota.take_if(|_| named.is_some());
        unknown_names.extend(named.iter().map(|name| QuotaKey::new(&row.namespace, name)));
        let (_, quota) = sorter.describe(row).map_err(|bad| past.locate(bad))?;
        if quota.is_none() && covered.insert(row.namespace.clone()) {
            let mut name = named.unwrap_or_else(|| NEW_QUOTA.to_owned());
            while is_known(row, &name) {
                name += "-rest";
            }
            let key = QuotaKey::new(&row.namespace, &name);
            added.push(key.clone());
            let empty = Object::default();
            let rules = Arc::unwrap_or_clone(QuotaObject::of(&empty).rules);
            stated.push(Stated::new(Level::Quota(key, rules), &empty));
        }
    }
    if let Some(first) = added.first().filter(|_| past.today.is_some()) {
        let more = if added.len() > 1 { format!(" and {} more", added.len() - 1) } else { String::new() };
        past.notes
            .push(format!("Proposed for jobs that match no quota, and not in the cluster yet: quota {first}{more}."));
    }
    if let Some(merged) =
        unknown_names.iter().find(|key| stated.iter().all(|it| it.name() != Place::Quota((*key).clone())))
    {
        past.notes.push(format!(
            "Jobs name quotas that are not known, such as {merged}. They count in their namespace's quota; give those with -f to keep them apart."
        ));
    }
    past.rows = rows;
    Ok(())
}

/// Those with jobs enforce. A pool is sized only where all its jobs are known.
fn levels_to_size(stated: &[Stated], past: &Past, arguments: &Arguments) -> Vec<Level> {
    let mut levels: Vec<_> = stated.iter().map(|stated| stated.level.clone()).collect();
    levels.retain(|level| past.has_whole_pools || matches!(level, Level::Quota(..)));
    let with_jobs: BTreeSet<_> = past.rows.iter().map(|row| row.namespace.as_str()).collect();
    let mut alone = Vec::new();
    for level in &mut levels {
        if let Level::Quota(key, rules) = level {
            let has_jobs = with_jobs.contains(&*key.namespace);
            rules.enforce |= has_jobs;
            rules.sharing.parent.take_if(|_| !past.has_whole_pools);
            if rules.sharing.parent.is_none() && has_jobs {
                alone.push(&mut rules.sharing);
            }
        }
    }
    if alone.len() > 1 && past.has_whole_pools && !arguments.separate {
        alone.into_iter().for_each(|sharing| sharing.parent = Some(arguments.pool.clone()));
        if !levels.iter().any(|level| matches!(level, Level::Pool(name, _) if *name == arguments.pool)) {
            levels.push(Level::Pool(arguments.pool.clone(), PoolObject::of(&Object::default()).rules));
        }
    }
    levels
}
