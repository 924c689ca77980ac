//! The jobs that `simulate` and `advise` replay, and the quotas that they ran under.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use jiff::tz::TimeZone;
use sparkquota_crd::SparkQuotaStatus;
use sparkquota_footprint::launcher::Object;
use sparkquota_history::{DAY, rfc3339};
use sparkquota_ledger::QuotaKey;
use sparkquota_reconciler::{PoolObject, QuotaObject, Source};
use sparkquota_simulator::describe::Level;
use sparkquota_simulator::job_file::{self, BadLine, Row};

use crate::cluster::{Access, Cluster};
use crate::dates::{self, Dates};
use crate::manifests::File;
use crate::quota_file::Stated;
use crate::stored::{self, Wanted};

/// About a million jobs.
const LARGEST_JOB_FILE: u64 = 64 << 20;

#[derive(Args)]
pub struct Jobs {
    /// CSV with the columns submitted, namespace, user, name, driver_cpu, executor_cpu, executors and seconds.
    /// Without it: the cluster's history, of the last 30 days
    #[arg(long, value_name = "FILE", conflicts_with_all = ["from", "to"])]
    jobs: Option<String>,
    #[command(flatten)]
    dates: Dates,
}

pub struct Past {
    pub rows: Vec<Row>,
    /// The cluster's quotas and pools. `None` if the jobs are from a file.
    pub today: Option<Vec<Stated>>,
    /// Whether it has every job of a pool, and not only one namespace's.
    pub has_whole_pools: bool,
    /// Of a quota that names none.
    pub namespace: String,
    pub notes: Vec<String>,
    file: String,
}

impl Jobs {
    pub async fn read(&self, access: &Access) -> Result<Past> {
        let namespace = access.namespace.clone().unwrap_or_else(|| "default".to_owned());
        let mut past = Past {
            rows: Vec::new(),
            today: None,
            has_whole_pools: access.namespace.is_none() || access.all_namespaces,
            namespace,
            notes: Vec::new(),
            file: String::new(),
        };
        match &self.jobs {
            Some(path) => past.read_file(path)?,
            None => past.read_history(&access.connect_unchecked().await?, &self.dates).await?,
        }
        Ok(past)
    }
}

impl Past {
    pub fn locate(&self, bad: BadLine) -> anyhow::Error {
        anyhow!("{}:{}: {}", self.file, bad.line, bad.problem)
    }

    /// Today's quotas and pools, as `kubectl apply` of these would leave them.
    pub fn after_applying(&self, applied: Vec<Stated>) -> Vec<Stated> {
        let all = self.today.iter().flatten().cloned().chain(applied);
        let by_name: BTreeMap<_, _> = all.map(|stated| (stated.name(), stated)).collect();
        by_name.into_values().collect()
    }

    fn read_file(&mut self, path: &str) -> Result<()> {
        let file = File::read_up_to(path, LARGEST_JOB_FILE)?;
        self.file = file.name.clone();
        let jobs = job_file::read(&file.into_text()).map_err(|bad| self.locate(bad))?;
        if !jobs.unused_columns.is_empty() {
            self.notes.push(format!("These columns are not used: {}.", jobs.unused_columns.join(", ")));
        }
        self.rows = jobs.rows;
        Ok(())
    }

    async fn read_history(&mut self, cluster: &Cluster, dates: &Dates) -> Result<()> {
        dates.check()?;
        let mut span = dates.span(&TimeZone::UTC);
        if !dates.is_given() {
            span.start = dates::now() - 30 * DAY;
        }
        let (histories, mut never_started) = (stored::read(cluster, Wanted::Runs, span).await?, 0);
        for (namespace, history) in &histories {
            for run in history.runs() {
                match Row::of_run(namespace, run, history.as_of()) {
                    Some(row) => self.rows.push(row),
                    None => never_started += 1,
                }
            }
        }
        let when = if dates.is_given() { "within those dates" } else { "in the last 30 days" };
        ensure!(
            !self.rows.is_empty(),
            "too little history: no run has started{} {when}. Go by `top`, or give a file of jobs with --jobs",
            cluster.scope()
        );
        if never_started > 0 {
            self.notes.push(format!(
                "{never_started} run(s) never started, so their run times are unknown. They are left out."
            ));
        }
        let folded_until = histories.values().filter_map(|history| history.folded_until()).max();
        if let Some(until) = folded_until.filter(|until| *until > span.start) {
            let until = rfc3339(until);
            self.notes.push(format!("History lacks some runs up to {until}, so waits before then come out too short."));
        }

        let today = stated_in(cluster).await?;
        if let Some(namespace) = &cluster.namespace {
            (self.namespace, self.has_whole_pools) = (namespace.clone(), false);
            if today.iter().any(|stated| matches!(stated.level, Level::Pool(..))) {
                self.notes.push(
                    "The pool's other teams are left out. Their jobs and guarantees can make waits far longer: add -A."
                        .to_owned(),
                );
            }
        }
        self.today = Some(today);
        Ok(())
    }
}

/// The quotas, and the pools above them.
async fn stated_in(cluster: &Cluster) -> Result<Vec<Stated>> {
    let (mut stated, mut pools) = (Vec::new(), BTreeMap::new());
    // A quota's status has its pools even for a tenant, who may not read them, and with what their nodes give.
    for object in cluster.quotas().await? {
        let above = object.status::<SparkQuotaStatus>().unwrap_or_default().pools;
        for (name, pool) in PoolObject::all_recalled(&above) {
            pools.insert(name.clone(), (pool.rules, Object::default()));
        }
        let key = QuotaKey::new(&object.metadata.namespace, &object.metadata.name);
        let rules = std::sync::Arc::unwrap_or_clone(QuotaObject::of(&object).rules);
        stated.push(Stated::new(Level::Quota(key, rules), &object));
    }
    let listed = match cluster.list(Source::Pools, None).await {
        Err(failure) if failure.is(403) && cluster.namespace.is_some() => None,
        listed => listed.context("cannot list pools")?,
    };
    for object in listed.unwrap_or_default() {
        let mut pool = PoolObject::of(&object);
        if pool.nodes.is_some() {
            pool.rules.sharing.limit_to_nodes(pool.stored_capacity());
        }
        if pools.contains_key(&object.metadata.name) || cluster.namespace.is_none() {
            pools.insert(object.metadata.name.clone(), (pool.rules, object));
        }
    }
    for (name, (mut rules, object)) in pools {
        // That it has no node now says nothing of the time that is replayed, so its own limit stands in.
        if !rules.sharing.hard.is_empty() && rules.sharing.nodes.take_if(|nodes| nodes.is_empty()).is_some() {
            rules.sharing.is_capacity_unknown = false;
        }
        stated.push(Stated::new(Level::Pool(name, rules), &object));
    }
    Ok(stated)
}
