//! `release`: the emergency exit.

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;
use sparkquota_footprint::Labels;
use sparkquota_footprint::launcher::app_of;
use sparkquota_footprint::launcher::submit::name_as_label;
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
    let app = match &arguments.app {
        Some(name) => Some(names::find(&cluster, &cluster.observe().await?.view, name)?),
        None => None,
    };
    let is_wanted = |pod: &Pod| {
        let (Some(app), Some(wanted)) = (&app, &arguments.app) else { return true };
        let (name, labels): (_, Labels) = (pod.name_any(), pod.labels().iter().collect());
        let is_of_app = pod.namespace().as_deref() == Some(&app.namespace) && app_of(&labels, &name) == app.name;
        let names_the_app =
            [&*app.name.id, &app.title].contains(&names::bare(wanted)) || app.title == name_as_label(wanted);
        if names_the_app { is_of_app } else { name == names::bare(wanted) }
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
