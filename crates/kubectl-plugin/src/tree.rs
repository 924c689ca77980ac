//! `tree`: pools and quotas, as the operator last reported them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Value, json};
use sparkquota_crd::{LevelStatus, PoolAbove, SparkQuotaStatus};
use sparkquota_footprint::launcher::Object;
use sparkquota_ledger::{Sharing, WEIGHT_ONE};
use sparkquota_reconciler::amounts::from_figures;
use sparkquota_reconciler::{PoolObject, QuotaObject, Source, stands_alone};

use crate::cluster::{self, Access, NOT_INSTALLED};
use crate::listing::{Layout, Row, Selection};
use crate::output::{Format, note, phrase};

#[derive(Args)]
pub struct Arguments {
    /// Only this pool, and what is below it
    #[arg(value_parser = cluster::name)]
    pool: Option<String>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    layout: Layout,
}

struct Member {
    is_pool: bool,
    name: String,
    weight: f64,
    status: LevelStatus,
}

/// Members by the pool that they are really in; `None` for roots.
type ByPool = BTreeMap<Option<String>, Vec<Member>>;

fn add_member(by_pool: &mut ByPool, object: &Object, sharing: &Sharing) {
    let (meta, status) = (&object.metadata, object.status::<LevelStatus>().unwrap_or_default());
    let is_pool = meta.namespace.is_empty();
    let name = if is_pool { meta.name.clone() } else { format!("{}/{}", meta.namespace, meta.name) };
    let (parent, weight) = (
        sharing.parent.clone().filter(|_| !stands_alone(&status)),
        sharing.at(crate::dates::now()).weight as f64 / WEIGHT_ONE as f64,
    );
    by_pool.entry(parent).or_default().push(Member { is_pool, name, weight, status });
}

/// For a tenant, who may not read pools.
fn add_pools_above(by_pool: &mut ByPool, quotas: &[Object]) {
    let mut added = BTreeSet::new();
    for quota in quotas {
        let mut pools = quota.status::<SparkQuotaStatus>().unwrap_or_default().pools.into_iter().peekable();
        while let Some(pool) = pools.next().filter(|pool| added.insert(pool.name.clone())) {
            let PoolAbove { name, weight, guaranteed, fair_share, apps, summary, .. } = pool;
            let status = LevelStatus {
                guaranteed,
                fair_share,
                apps: Some(apps),
                summary: Some(summary),
                ..LevelStatus::default()
            };
            let parent = pools.peek().map(|parent| parent.name.clone());
            by_pool.entry(parent).or_default().push(Member { is_pool: true, name, weight, status });
        }
    }
}

impl Member {
    fn kind(&self) -> &'static str {
        if self.is_pool { "SparkQuotaPool" } else { "SparkQuota" }
    }

    fn row(&self, format: Format, branches: &str) -> Row {
        let (status, name) = (&self.status, &self.name);
        let (summary, apps) = (status.summary.clone().unwrap_or_default(), status.apps.unwrap_or_default());
        let amounts = |figures| phrase(from_figures(figures).iter());
        let mut row = Row::new(name, format);
        row.add("NAME", format!("{branches}{name}"));
        row.add("CPU", summary.cpu);
        row.add("MEMORY", summary.memory);
        row.add("GUARANTEED", amounts(&status.guaranteed));
        row.add("FAIR SHARE", amounts(&status.fair_share));
        row.add("WEIGHT", self.weight);
        row.add("RUNNING", apps.running);
        row.add("WAITING", apps.waiting);
        row.add("STATE", summary.state);
        row.add_if_wide("USE", summary.r#use);
        row.add_if_wide("STEADY SHARE", amounts(&status.steady_fair_share));
        row.add_if_wide("WAITS-FOR", phrase(from_figures(&status.waiting).to_resources().iter()));
        row
    }
}

/// Turns members into rows. Each is taken out as it is shown, so it is shown once, even in a cycle.
struct Walk {
    by_pool: ByPool,
    format: Format,
    rows: Vec<Row>,
}

impl Walk {
    /// `branches` stand before its own name, and `indent` before those of its members. Returns it as data.
    fn visit(&mut self, member: Member, branches: &str, indent: &str) -> Value {
        self.rows.push(member.row(self.format, branches));
        let below = if member.is_pool { self.by_pool.remove(&Some(member.name.clone())) } else { None };
        let (mut below, mut members) = (below.unwrap_or_default().into_iter().peekable(), Vec::new());
        while let Some(next) = below.next() {
            let (branch, line) = if below.peek().is_some() { ("├─ ", "│  ") } else { ("└─ ", "   ") };
            members.push(self.visit(next, &format!("{indent}{branch}"), &format!("{indent}{line}")));
        }
        let (kind, status) = (member.kind(), LevelStatus { conditions: Vec::new(), ..member.status });
        json!({"kind": kind, "name": member.name, "weight": member.weight, "status": status, "members": members})
    }
}

/// A tree spans namespaces, so unless one is named it shows all that the caller may see.
async fn read(access: &Access, selector: &str) -> Result<ByPool> {
    let cluster = access.connect().await?;
    let named = if access.all_namespaces { None } else { access.namespace.clone() };
    let quotas = match cluster.within(named.clone()).quotas_with(selector).await {
        Err(failure) if failure.is(403) && named.is_none() => cluster.quotas_with(selector).await?,
        quotas => quotas?,
    };
    let mut by_pool = ByPool::new();
    match cluster.list(Source::Pools, None).await {
        Err(failure) if failure.is(403) => add_pools_above(&mut by_pool, &quotas),
        pools => {
            for pool in pools?.context(NOT_INSTALLED)? {
                add_member(&mut by_pool, &pool, &PoolObject::of(&pool).rules.sharing);
            }
        }
    }
    for quota in &quotas {
        add_member(&mut by_pool, quota, &QuotaObject::of(quota).rules.sharing);
    }
    Ok(by_pool)
}

fn take_pool(by_pool: &mut ByPool, name: &str) -> Option<Member> {
    for members in by_pool.values_mut() {
        if let Some(at) = members.iter().position(|member| member.is_pool && member.name == name) {
            return Some(members.remove(at));
        }
    }
    None
}

pub async fn run(access: &Access, format: Format, arguments: &Arguments) -> Result<()> {
    let by_pool = read(access, arguments.selection.selector.as_deref().unwrap_or_default()).await?;
    let (mut walk, mut items) = (Walk { by_pool, format, rows: Vec::new() }, Vec::new());
    if let Some(name) = &arguments.pool {
        let pool = take_pool(&mut walk.by_pool, name);
        let pool = pool.with_context(|| format!("there is no pool {name:?}; `kubectl sparkquota tree` shows all"))?;
        items.push(walk.visit(pool, "", ""));
    } else {
        // After the roots come any whose pool is out of sight.
        while let Some((_, members)) = walk.by_pool.pop_first() {
            items.extend(members.into_iter().map(|member| walk.visit(member, "", "")));
        }
    }
    if format.is_data() {
        return format.print_data(&json!({"items": items}));
    }
    if items.is_empty() {
        note("No pools or quotas found.");
    }
    arguments.layout.print(format, walk.rows)
}
