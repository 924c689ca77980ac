//! `boost` and `cap`. Each is an entry in the spec of the application's quota, so it outlasts any process and any pod.

use anyhow::{Result, bail, ensure};
use clap::Args;

use kube::Api;

use serde_json::{Map, Value, json};
use sparkquota_crd::SparkQuota;
use sparkquota_history::rfc3339;
use sparkquota_ledger::{AppReport, QuotaKey, QuotaRules};
use sparkquota_reconciler::View;
use sparkquota_reconciler::api::Failure;

use crate::cluster::Access;
use crate::dry_run::DryRun;
use crate::names;
use crate::output::{Format, printable};

pub const WHO_MAY: &str = "it takes the ClusterRole sparkquota-on-call";

#[derive(Args)]
pub struct Boost {
    /// The name or id of an application, or the name of one of its pods
    app: String,
    /// Why. It is recorded with your name
    #[arg(long, value_name = "TEXT", required_unless_present = "undo")]
    reason: Option<String>,
    /// Give it its own place again
    #[arg(long, conflicts_with = "reason")]
    undo: bool,
    #[command(flatten)]
    dry_run: DryRun,
}

#[derive(Args)]
pub struct Cap {
    /// The name or id of an application, or the name of one of its pods
    app: String,
    /// The most that it may have. It keeps its floor all the same
    #[arg(long, value_name = "N", required_unless_present = "undo", value_parser = clap::value_parser!(i32).range(0..))]
    executors: Option<i32>,
    /// Why. It is recorded with your name
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Let it grow again
    #[arg(long, conflicts_with_all = ["executors", "reason"])]
    undo: bool,
    #[command(flatten)]
    dry_run: DryRun,
}

#[derive(Clone, Copy)]
enum Field {
    Boosts,
    Caps,
}

impl Field {
    fn name(self) -> &'static str {
        match self {
            Self::Boosts => "boosts",
            Self::Caps => "caps",
        }
    }

    fn ids(self, rules: &QuotaRules) -> Vec<&String> {
        match self {
            Self::Boosts => rules.boosts.keys().collect(),
            Self::Caps => rules.caps.keys().collect(),
        }
    }
}

pub async fn boost(access: &Access, format: Format, arguments: &Boost) -> Result<()> {
    let entry = arguments.reason.as_ref().map(|reason| json!({"reason": reason}));
    let done = if arguments.undo { "is no longer put first" } else { "is put first" };
    set(access, format, &arguments.app, Field::Boosts, entry, done, arguments.dry_run).await
}

pub async fn cap(access: &Access, format: Format, arguments: &Cap) -> Result<()> {
    let entry = arguments.executors.map(|executors| json!({"executors": executors, "reason": arguments.reason}));
    let done = match arguments.executors {
        Some(executors) => format!("is capped at {executors} executor(s), or at its minimum if that is more"),
        None => "is no longer capped".to_owned(),
    };
    set(access, format, &arguments.app, Field::Caps, entry, &done, arguments.dry_run).await
}

/// `None` removes the application's entry.
async fn set(
    access: &Access,
    format: Format,
    name: &str,
    field: Field,
    mut entry: Option<Value>,
    done: &str,
    dry_run: DryRun,
) -> Result<()> {
    let cluster = access.connect().await?;
    let observer = cluster.observe().await?;
    let view = &observer.view;
    let app = names::find(&cluster, view, name)?;
    let (key, rules) = enforcing_quota(view, &app)?;
    let stored = field.ids(rules);
    match &mut entry {
        Some(entry) => {
            entry["by"] = cluster.caller().await?.into();
            entry["at"] = rfc3339(view.now).into();
            entry["uid"] = app.uid.map(|uid| uid.to_string()).into();
        }
        None => ensure!(
            stored.iter().any(|id| ***id == *app.name.id),
            "{} is not among the {} of quota {key}",
            app.title,
            field.name()
        ),
    }
    // The entries of applications that have ended go with the same write.
    let live: Vec<_> =
        view.ledger().apps().filter(|other| other.namespace == key.namespace).map(|it| it.name.id).collect();
    let ended = stored.into_iter().filter(|id| live.iter().all(|live| **live != ***id));
    let mut entries: Map<_, _> = ended.map(|id| (id.clone(), Value::Null)).collect();
    entries.insert(app.name.id.to_string(), entry.clone().unwrap_or_default());
    let quotas = Api::<SparkQuota>::namespaced(cluster.client.clone(), &key.namespace);
    let written = dry_run.patch(quotas, &key.name, json!({"spec": {field.name(): entries}})).await;
    written.map_err(|error| refusal(key.to_string(), error))?;
    let data = json!({"name": app.title, "id": app.name.id, "namespace": &*key.namespace, "quota": &*key.name, "entry": entry});
    format.print(&data, || Ok(printable(&format!("{} {done}{}.", app.title, dry_run.suffix())) + "\n"))
}

pub fn refusal(name: String, error: kube::Error) -> anyhow::Error {
    let failure = Failure::from(error);
    if failure.is(403) {
        anyhow::anyhow!("cannot change {name}; {WHO_MAY}: {failure}")
    } else {
        anyhow::anyhow!("cannot change {name}: {failure}")
    }
}

fn enforcing_quota<'a>(view: &'a View, app: &AppReport) -> Result<(&'a QuotaKey, &'a QuotaRules)> {
    match app.quota.as_ref().and_then(|key| view.quotas.get_key_value(key)) {
        Some((key, quota)) if quota.rules.enforce => Ok((key, &quota.rules)),
        Some((key, _)) => bail!("{} is under quota {key}, which has mode Observe and so holds nothing", app.title),
        None => bail!("{} is under no quota", app.title),
    }
}
