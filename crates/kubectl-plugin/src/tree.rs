//! `tree`: pools and quotas, as the operator last reported them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sparkquota_crd::{LevelStatus, PoolAbove, SparkQuotaStatus};
use sparkquota_footprint::launcher::Object;
use sparkquota_ledger::{Sharing, WEIGHT_ONE};
use sparkquota_reconciler::amounts::from_figures;
use sparkquota_reconciler::{PoolObject, QuotaObject, Source, stands_alone};

use crate::cluster::Access;
use crate::output::{Format, note, phrase, table};

struct Member {
    is_pool: bool,
    name: String,
    weight: f64,
    status: LevelStatus,
}

/// Members by the pool that they are really in; `None` for roots.
type Families = BTreeMap<Option<String>, Vec<Member>>;

fn enrol(families: &mut Families, object: &Object, sharing: &Sharing) {
    let (meta, status) = (&object.metadata, object.status::<LevelStatus>().unwrap_or_default());
    let is_pool = meta.namespace.is_empty();
    let name = if is_pool { meta.name.clone() } else { format!("{}/{}", meta.namespace, meta.name) };
    let (parent, weight) = (
        sharing.parent.clone().filter(|_| !stands_alone(&status)),
        sharing.at(crate::dates::now()).weight as f64 / WEIGHT_ONE as f64,
    );
    families.entry(parent).or_default().push(Member { is_pool, name, weight, status });
}

/// For a tenant, who may not read pools.
fn enrol_pools_above(families: &mut Families, quotas: &[Object]) {
    let mut enrolled = BTreeSet::new();
    for quota in quotas {
        let mut pools = quota.status::<SparkQuotaStatus>().unwrap_or_default().pools.into_iter().peekable();
        while let Some(pool) = pools.next().filter(|pool| enrolled.insert(pool.name.clone())) {
            let PoolAbove { name, weight, guaranteed, fair_share, apps, summary, .. } = pool;
            let status = LevelStatus {
                guaranteed,
                fair_share,
                apps: Some(apps),
                summary: Some(summary),
                ..LevelStatus::default()
            };
            let parent = pools.peek().map(|parent| parent.name.clone());
            families.entry(parent).or_default().push(Member { is_pool: true, name, weight, status });
        }
    }
}

/// Takes the members below `parent` out of `families`, so that each is shown once, even in a cycle.
fn walk(families: &mut Families, parent: Option<String>, indent: &str, rows: &mut Vec<Vec<String>>) -> Vec<Value> {
    let members = families.remove(&parent).unwrap_or_default();
    let count = members.len();
    let visit = |(at, Member { is_pool, name, weight, status })| {
        let (branch, below) = match (&parent, at + 1 == count) {
            (None, _) => ("", ""),
            (Some(_), false) => ("├─ ", "│  "),
            (Some(_), true) => ("└─ ", "   "),
        };
        let (summary, apps) = (status.summary.clone().unwrap_or_default(), status.apps.unwrap_or_default());
        let [guaranteed, fair] =
            [&status.guaranteed, &status.fair_share].map(|figures| phrase(from_figures(figures).iter()));
        let (running, waiting) = (apps.running.to_string(), apps.waiting.to_string());
        rows.push(vec![
            format!("{indent}{branch}{name}"),
            summary.cpu,
            summary.memory,
            guaranteed,
            fair,
            format!("{weight}"),
            running,
            waiting,
            summary.state,
        ]);
        let members = if is_pool {
            walk(families, Some(String::clone(&name)), &format!("{indent}{below}"), rows)
        } else {
            Vec::new()
        };
        let (kind, status) =
            (if is_pool { "SparkQuotaPool" } else { "SparkQuota" }, LevelStatus { conditions: Vec::new(), ..status });
        json!({"kind": kind, "name": name, "weight": weight, "status": status, "members": members})
    };
    members.into_iter().enumerate().map(visit).collect()
}

pub async fn run(access: &Access, format: Format) -> Result<()> {
    let cluster = access.connect().await?;
    // A tree spans namespaces, so unless one is named it shows all that the caller may see.
    let everywhere = match access.namespace {
        Some(_) => None,
        None => cluster.list(Source::Quotas, None).await.ok().flatten(),
    };
    let quotas = if let Some(quotas) = everywhere { quotas } else { cluster.quotas().await? };
    let mut families = Families::new();
    match cluster.list(Source::Pools, None).await {
        Err(failure) if failure.is(403) => enrol_pools_above(&mut families, &quotas),
        pools => {
            for pool in pools?.context("SparkQuota is not installed in this cluster")? {
                enrol(&mut families, &pool, &PoolObject::of(&pool).rules.sharing);
            }
        }
    }
    quotas.iter().for_each(|quota| enrol(&mut families, quota, &QuotaObject::of(quota).rules.sharing));
    let (mut rows, mut items) = (Vec::new(), Vec::new());
    // After the roots come any whose pool is out of sight.
    while let Some((_, members)) = families.pop_first() {
        families.insert(None, members);
        items.extend(walk(&mut families, None, "", &mut rows));
    }
    if rows.is_empty() && format == Format::Table {
        note("No pools or quotas found.");
        return Ok(());
    }
    format.print(&json!({"items": items}), || {
        table("NAME\tCPU\tMEMORY\tGUARANTEED\tFAIR SHARE\tWEIGHT\tRUNNING\tWAITING\tSTATE", rows)
    })
}
