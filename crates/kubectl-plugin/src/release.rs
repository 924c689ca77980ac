//! `release`: the emergency exit.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;
use sparkquota_footprint::Uid;
use sparkquota_reconciler::{held_pods, release_all};

use crate::cluster::Access;
use crate::dry_run::{DryRun, Mode};
use crate::names;
use crate::output::{Format, note};

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct Arguments {
    /// The name of an application, or of one pod
    #[arg(group = "which")]
    app: Option<String>,
    /// Every held pod in the namespace, or with -A in the cluster
    #[arg(long, group = "which")]
    all: bool,
    #[command(flatten)]
    dry_run: DryRun,
}

pub async fn run(access: &Access, format: Format, arguments: &Arguments) -> Result<()> {
    let cluster = access.connect().await?;
    let mut wanted = None;
    if let Some(name) = &arguments.app {
        let view = cluster.observe().await?.view;
        let app = names::find(&cluster, &view, name)?;
        let pods: HashSet<_> = view.ledger().pods_of(&app.namespace, &app.name).into_iter().collect();
        let only = (!names::is_called(&app, name)).then(|| names::bare(name));
        wanted = Some((pods, only));
    }
    let is_wanted = |pod: &Pod| {
        let Some((pods, only)) = &wanted else { return true };
        let is_of_app = pod.uid().and_then(|uid| Uid::parse(&uid)).is_some_and(|uid| pods.contains(&uid));
        is_of_app && only.is_none_or(|name| pod.name_any() == name)
    };
    let held = held_pods(&cluster.client, cluster.namespace.as_deref(), is_wanted).await?;
    let released = match arguments.dry_run.mode {
        Mode::Client => held.iter().map(ToString::to_string).collect(),
        Mode::None | Mode::Server => release_all(&cluster.client, &held, arguments.dry_run.is_on())
            .await
            .context("not all could be released; it takes the verb `release` on sparkquotas, as cluster-admin has")?,
    };
    match &arguments.app {
        Some(app) if released.is_empty() => bail!("{app:?} has no held pod{}", cluster.scope()),
        None if released.is_empty() => note(&format!("No pod is held{}.", cluster.scope())),
        _ => {}
    }
    let suffix = arguments.dry_run.suffix();
    let data = json!({"released": released, "dryRun": arguments.dry_run.is_on()});
    format.print(&data, || Ok(released.iter().map(|pod| format!("pod {pod} released{suffix}\n")).collect()))
}
