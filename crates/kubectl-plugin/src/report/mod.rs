//! `report`: who spent what.
//!
//! ```text
//! statuses ─► metered.rs ─┐
//! history ──► groups.rs ──┴─► lines.rs (table, CSV, JSON)   or   page.rs (HTML)
//! ```

mod groups;
mod lines;
mod metered;
mod page;
mod periods;

use anyhow::Result;
use clap::Args;

use groups::By;
use periods::Periods;

use crate::cluster::Access;
use crate::dates::Dates;
use crate::output::{self, Format, note};
use crate::prices::{NO_SAMPLES, Pricing, SortBy};
use crate::stored::{self, Wanted};

#[derive(Args)]
pub struct Arguments {
    /// namespace, quota, pool, user, app or label=KEY
    #[arg(long, value_parser = By::parse)]
    by: Option<By>,
    #[command(flatten)]
    dates: Dates,
    #[command(flatten)]
    pricing: Pricing,
    /// Without it: cost
    #[arg(long)]
    sort_by: Option<SortBy>,
}

pub async fn run(access: &Access, format: Format, arguments: &Arguments) -> Result<()> {
    let Arguments { by, dates, pricing, sort_by } = arguments;
    dates.check()?;
    let (cluster, prices) = (access.connect_unchecked().await?, pricing.price.as_ref());
    if by.is_none() && !dates.is_given() && sort_by.is_none() && format != Format::Html {
        cluster.check_namespace().await?;
        return metered::print(&cluster, format, prices).await;
    }
    let by = by.clone().unwrap_or(if format == Format::Html { By::Namespace } else { By::Quota });
    let periods = Periods::read(&cluster, *dates, by == By::Quota && format != Format::Html).await;
    let histories = stored::read(&cluster, Wanted::Totals, periods.widest()).await?;
    if format == Format::Html {
        return output::write(&page::render(&cluster, &histories, &periods, &by, prices)?);
    }
    let mut groups = groups::sum(&histories, &periods, &by);
    groups::sort(&mut groups, sort_by.unwrap_or(SortBy::Cost), prices);
    if *sort_by == Some(SortBy::Waste) && !groups.is_empty() && groups.iter().all(|group| group.waste().is_none()) {
        note(NO_SAMPLES);
    }
    if groups.iter().any(|group| group.is_estimate) {
        note(groups::ESTIMATED);
    }
    if by == By::User && format == Format::Table && groups.iter().any(|group| group.name.is_empty()) {
        note(
            "<unknown> is for runs with no user on record. The submitter is recorded only where a quota enforces; elsewhere set perUser.label.",
        );
    }
    if groups.is_empty() && format == Format::Table {
        note(&format!("No hours found{}.", cluster.scope()));
        return Ok(());
    }
    lines::print_groups(&groups, &by, format, prices, access.all_namespaces)
}
