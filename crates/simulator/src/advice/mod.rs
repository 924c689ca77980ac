//! Finds the smallest limits under which some jobs would have kept a chosen wait.
//!
//! Each tree is sized on its own: a root pool with all below it, or a quota that stands alone. Its jobs are replayed under
//! larger and smaller limits. Cpu and memory grow together, in the proportion of their peaks.

mod demand;
mod search;
mod stretch;

use std::collections::BTreeMap;

use rayon::prelude::*;
use sparkquota_footprint::{Amount, Limits, Resource, Resources};
use sparkquota_ledger::{Millis, QuotaKey, Sharing};

use demand::Demand;
pub use search::Trial;

use crate::describe::{GI, Level};
use crate::job_file::{BadLine, Row};
use crate::replay::{Replay, in_order};
use crate::summary::Summary;

/// With fewer, a 95th percentile is just the longest wait.
pub const FEWEST_RUNS: usize = 20;

/// Told of work as it is planned and done, in jobs replayed.
pub trait Progress: Sync {
    fn plan(&self, jobs: usize);
    fn advance(&self, jobs: usize);
}

impl Progress for () {
    fn plan(&self, _: usize) {}
    fn advance(&self, _: usize) {}
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Top {
    Pool(String),
    Quota(QuotaKey),
}

pub struct Advice {
    pub top: Top,
    pub runs: usize,
    /// Fewer, if only the busiest stretch was.
    pub replayed: usize,
    /// From its first submission to its last end.
    pub span: Millis,
    /// If nothing had waited.
    pub peak: Resources,
    pub outcome: Outcome,
}

pub enum Outcome {
    TooFewRuns,
    /// Something other than cpu and memory makes jobs wait. The summary is of a replay with plenty of both.
    OutOfReach(Box<Summary>),
    Found(Box<Proposal>),
}

pub struct Proposal {
    /// The tree's pools and quotas, with their new `hard` and `guaranteed`.
    pub levels: Vec<Level>,
    /// Those that were sized.
    pub resources: Vec<Resource>,
    /// Its quotas that had no job.
    pub idle: Vec<QuotaKey>,
    pub summary: Summary,
    /// The limits that were replayed, the smallest first.
    pub trials: Vec<Trial>,
}

/// One tree, what all its jobs ask for, and those that are replayed, in order.
struct Tree<'a> {
    top: Top,
    levels: Vec<Level>,
    jobs: Vec<(&'a Row, QuotaKey)>,
    demand: Demand,
    of_quotas: BTreeMap<QuotaKey, Demand>,
    /// Cpu, and memory if a job gives its own or a level limits it.
    resources: Vec<Resource>,
}

/// Whole cores and GiB.
fn step_of(resource: &Resource) -> Amount {
    if *resource == Resource::Memory { GI } else { resource.scale() }
}

#[derive(Clone, Copy)]
pub struct Goal {
    /// In each quota.
    pub p95_wait: Millis,
    /// However long that takes. Otherwise, of very many jobs only the busiest stretch is.
    pub replays_all: bool,
}

/// The quotas must enforce. Jobs that match none are left out.
pub fn advise(levels: &[Level], rows: &[Row], goal: Goal, progress: &dyn Progress) -> Result<Vec<Advice>, BadLine> {
    let mut trees = trees_of(levels, rows)?;
    let all_pods = rows.iter().map(stretch::pods).sum();
    for tree in &mut trees {
        if !goal.replays_all {
            let jobs: Vec<_> = tree.jobs.iter().map(|(row, _)| *row).collect();
            tree.jobs = tree.jobs[stretch::busiest(&jobs, all_pods)].to_vec();
        }
        progress.plan(tree.jobs.len() * search::USUAL_TRIALS);
    }
    trees.into_par_iter().map(|tree| tree.advise(goal.p95_wait, progress)).collect()
}

fn trees_of<'a>(levels: &[Level], rows: &'a [Row]) -> Result<Vec<Tree<'a>>, BadLine> {
    let sorter = Replay::new(levels.to_vec(), 0);
    let ledger = &sorter.cluster().ledger;
    let root_of = |pool: String| std::iter::successors(Some(pool), |pool| ledger.pool_report(pool)?.parent).last();
    let top_of_quota = |key: &QuotaKey| {
        let pool = ledger.quota_report(key, None).and_then(|report| root_of(report.level.parent?));
        pool.map_or(Top::Quota(key.clone()), Top::Pool)
    };

    let (mut trees, mut tops) = (BTreeMap::new(), BTreeMap::new());
    for level in levels {
        let top = match level {
            Level::Quota(key, _) => tops.entry(key.clone()).or_insert(top_of_quota(key)).clone(),
            Level::Pool(name, _) => Top::Pool(root_of(name.clone()).unwrap_or_default()),
        };
        let tree = trees.entry(top.clone()).or_insert_with(|| Tree::new(top));
        tree.levels.push(level.clone());
        if level.as_sharing().hard.get(&Resource::Memory).is_some() {
            tree.size_memory();
        }
    }
    for row in in_order(rows) {
        let (app, Some(quota)) = sorter.describe(row)? else { continue };
        let Some(tree) = trees.get_mut(&tops[&quota]) else { continue };
        let size = app.footprint.initial_size();
        let is_gang = sorter.cluster().quotas[&quota].gang;
        let floor = app.footprint.with_executors(app.footprint.count.minimum(app.min_executors, is_gang));
        for demand in [&mut tree.demand, tree.of_quotas.entry(quota.clone()).or_default()] {
            demand.add(&size, &floor, row.submitted, row.run_time);
        }
        if row.states_memory.contains(&true) {
            tree.size_memory();
        }
        tree.jobs.push((row, quota));
    }
    Ok(trees.into_values().collect())
}

impl Tree<'_> {
    fn new(top: Top) -> Self {
        let resources = vec![Resource::Cpu];
        Self {
            top,
            levels: Vec::new(),
            jobs: Vec::new(),
            demand: Demand::default(),
            of_quotas: BTreeMap::new(),
            resources,
        }
    }

    fn size_memory(&mut self) {
        if !self.resources.contains(&Resource::Memory) {
            self.resources.push(Resource::Memory);
        }
    }

    fn quotas(&self) -> impl Iterator<Item = (&QuotaKey, &Sharing)> {
        self.levels.iter().filter_map(|level| match level {
            Level::Quota(key, rules) => Some((key, &rules.sharing)),
            Level::Pool(..) => None,
        })
    }

    fn idle_quotas(&self) -> Vec<QuotaKey> {
        self.quotas().map(|(key, _)| key).filter(|key| !self.of_quotas.contains_key(key)).cloned().collect()
    }

    /// Each job must be able to start, and a pool must have what it guarantees.
    fn least(&self, resource: &Resource) -> Amount {
        let members = self.quotas().filter(|(_, sharing)| sharing.parent.is_some());
        let guaranteed: Amount = members.filter_map(|(_, sharing)| sharing.guaranteed.get(resource)).sum();
        guaranteed.max(self.demand.largest_floor.get(resource))
    }

    fn advise(mut self, p95_wait: Millis, progress: &dyn Progress) -> Result<Advice, BadLine> {
        let (peak, span, runs) = (self.demand.peak(), self.demand.whole_time().length(), self.demand.jobs);
        self.resources.retain(|resource| peak.get(resource) > 0);
        let outcome = if runs < FEWEST_RUNS {
            Outcome::TooFewRuns
        } else {
            self.share_out();
            search::smallest(&self, &peak, p95_wait, progress)?
        };
        Ok(Advice { top: self.top, runs, replayed: self.jobs.len(), span, peak, outcome })
    }

    /// In a pool each quota is guaranteed what it uses on average, and may borrow all the rest.
    fn share_out(&mut self) {
        let usual = self.demand.usual_time();
        for level in self.levels.iter_mut().filter(|_| matches!(self.top, Top::Pool(_))) {
            let Level::Quota(key, rules) = level else { continue };
            let Some(demand) = self.of_quotas.get(key) else { continue };
            let others = rules.sharing.hard.iter().filter(|(resource, _)| !self.resources.contains(resource));
            rules.sharing.hard = others.map(|(resource, most)| (resource.clone(), most)).collect();
            for resource in &self.resources {
                let step = step_of(resource);
                rules.sharing.guaranteed.set(resource, demand.mean_in(usual, resource) / step * step);
            }
        }
    }

    /// With this ceiling at the top.
    fn levels_under(&self, hard: &Limits) -> Vec<Level> {
        let mut levels = self.levels.clone();
        for level in &mut levels {
            let sharing = match (level, &self.top) {
                (Level::Pool(name, rules), Top::Pool(top)) if name == top => &mut rules.sharing,
                (Level::Quota(_, rules), Top::Quota(_)) => &mut rules.sharing,
                _ => continue,
            };
            hard.iter().for_each(|(resource, most)| sharing.hard.set(resource, most));
        }
        levels
    }
}
