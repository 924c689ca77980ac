//! `version`: of the plugin, and of the operator that leads.

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;

use crate::cluster::Access;
use crate::leader::{self, Leader};
use crate::output::{Format, printable};

#[derive(Args)]
pub struct Arguments {
    /// Do not ask the cluster
    #[arg(long)]
    client: bool,
}

async fn of_operator(access: &Access) -> Result<String> {
    Ok(match leader::find(&access.connect().await?.client).await {
        Ok(Leader::Leads { version: Some(version), .. }) => version,
        Ok(Leader::Leads { version: None, .. }) => "older than 0.5.0".to_owned(),
        Ok(Leader::Never | Leader::Gone { .. }) => "none is running".to_owned(),
        Err(failure) if failure.is(403) => "unknown, as you may not read its lease".to_owned(),
        Err(failure) => return Err(failure.into()),
    })
}

pub async fn run(access: &Access, format: Format, arguments: &Arguments) -> Result<()> {
    let plugin = env!("CARGO_PKG_VERSION");
    let operator = if arguments.client { Ok(None) } else { of_operator(access).await.map(Some) };
    let known = operator.as_ref().ok().and_then(Option::as_deref);
    let line = known.map(|version| format!("Operator: {}\n", printable(version))).unwrap_or_default();
    format.print(&json!({"plugin": plugin, "operator": known}), || Ok(format!("Plugin: {plugin}\n{line}")))?;
    operator.map(drop).context("cannot ask for the operator's version")
}
