//! `pause` and `resume`, for a quota or a pool.

use anyhow::{Result, bail, ensure};
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use kube::Api;

use serde_json::{Value, json};
use sparkquota_crd::{SparkQuota, SparkQuotaPool};
use sparkquota_history::rfc3339;
use sparkquota_ledger::{Pause, describe_pause};
use sparkquota_reconciler::QuotaObject;

use crate::cluster::{self, Access, Cluster};
use crate::controls::refusal;
use crate::dry_run::DryRun;
use crate::output::{Format, printable};

#[derive(Args)]
pub struct Which {
    /// Without it: the namespace's only enforcing quota
    #[arg(value_parser = cluster::name)]
    name: Option<String>,
    /// NAME is a pool
    #[arg(long, requires = "name")]
    pool: bool,
    #[command(flatten)]
    dry_run: DryRun,
}

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    which: Which,
    /// What waiting applications are told
    #[arg(short, long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    message: String,
    /// When it ends by itself, as in 2027-01-09T14:00:00Z
    #[arg(long, value_name = "TIME")]
    until: Option<Timestamp>,
    /// How long it lasts, as in 90m or 2h
    #[arg(long = "for", value_name = "DURATION", conflicts_with = "until")]
    length: Option<SignedDuration>,
}

pub async fn pause(access: &Access, format: Format, arguments: &Arguments) -> Result<()> {
    let now = Timestamp::now();
    let until = arguments.length.map(|length| now.checked_add(length)).transpose()?.or(arguments.until);
    ensure!(until.is_none_or(|until| until > now), "the end of the pause has passed already");
    // It is stored in whole seconds.
    let until = until.map(|until| until.as_second() * 1000);
    // Both fields are named, so that nothing is left of an earlier pause.
    let stored = json!({"message": arguments.message, "until": until.map(rfc3339)});
    let name = write(&access.connect().await?, &arguments.which, &stored).await?;
    let done = describe_pause(&name, &Pause { message: arguments.message.clone(), until });
    format.print(&json!({"name": name, "pause": stored}), || {
        Ok(printable(&done) + arguments.which.dry_run.suffix() + "\n")
    })
}

pub async fn resume(access: &Access, format: Format, which: &Which) -> Result<()> {
    let name = write(&access.connect().await?, which, &Value::Null).await?;
    format
        .print(&json!({"name": name, "pause": null}), || Ok(format!("{name} is resumed{}.\n", which.dry_run.suffix())))
}

/// Returns what it has changed, as in `pool batch`.
async fn write(cluster: &Cluster, which: &Which, pause: &Value) -> Result<String> {
    let (client, patch) = (cluster.client.clone(), json!({"spec": {"pause": pause}}));
    if let Some(pool) = which.name.as_ref().filter(|_| which.pool) {
        let written = which.dry_run.patch(Api::<SparkQuotaPool>::all(client), pool, patch).await;
        written.map_err(|error| refusal(format!("pool {pool}"), error))?;
        return Ok(format!("pool {pool}"));
    }
    let mut quotas = cluster.quotas().await?;
    quotas.retain(|quota| which.name.as_ref().is_none_or(|name| *name == quota.metadata.name));
    let is_enforcing = |quota: &&_| QuotaObject::of(quota).rules.enforce;
    let enforcing: Vec<_> = quotas.iter().filter(is_enforcing).map(|quota| &quota.metadata).collect();
    let quota = match enforcing[..] {
        [only] => only,
        [] if quotas.is_empty() => bail!("there is no such quota{}; for a pool, add --pool", cluster.scope()),
        [] => bail!("a quota with mode Observe holds nothing, so it cannot be paused"),
        _ => {
            let names: Vec<_> = enforcing.iter().map(|quota| quota.name.as_str()).collect();
            bail!("name one of the quotas{}: {}", cluster.scope(), names.join(", "))
        }
    };
    let name = format!("quota {}/{}", quota.namespace, quota.name);
    let written =
        which.dry_run.patch(Api::<SparkQuota>::namespaced(client, &quota.namespace), &quota.name, patch).await;
    written.map_err(|error| refusal(name.clone(), error))?;
    Ok(name)
}
