//! `history`: the runs.

use anyhow::Result;
use clap::Args;
use jiff::tz::TimeZone;
use serde::Serialize;
use sparkquota_footprint::Resource;
use sparkquota_history::{Columns, Run, hours, rfc3339};
use sparkquota_ledger::Millis;

use crate::cluster::Access;
use crate::dates::{self, Dates, duration};
use crate::listing::{Layout, Row};
use crate::output::{self, Format, Items, note, number, percent};
use crate::prices::{self, NO_SAMPLES, Prices, Pricing, SortBy, waste};
use crate::stored::{self, Histories, Wanted};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    dates: Dates,
    #[command(flatten)]
    pricing: Pricing,
    /// Without it: the oldest first
    #[arg(long)]
    sort_by: Option<SortBy>,
    #[command(flatten)]
    layout: Layout,
}

struct Found<'a> {
    namespace: &'a str,
    run: &'a Run,
    as_of: Millis,
}

#[derive(Serialize)]
struct Item {
    #[serde(flatten)]
    columns: Columns,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<f64>,
}

impl Found<'_> {
    fn cpu_hours(&self) -> f64 {
        hours(&Resource::Cpu, self.run.hours.cpu)
    }

    fn weight(&self, order: SortBy, prices: Option<&Prices>) -> f64 {
        match order {
            SortBy::Wait => self.run.facts.wait(self.as_of) as f64,
            SortBy::Cost => prices::cost(prices, &self.run.hours),
            SortBy::Waste => waste(self.cpu_hours(), self.run.counts.cpu).unwrap_or(-1.0),
        }
    }

    fn item(&self, prices: Option<&Prices>) -> Item {
        let cost = prices.map(|prices| (prices.cost(&self.run.hours) * 1e6).round() / 1e6);
        Item { columns: Columns::of(self.namespace, self.run, self.as_of), cost }
    }

    fn row(&self, format: Format, prices: Option<&Prices>, shows_namespace: bool) -> Row {
        let (Item { columns, cost }, facts) = (self.item(prices), &self.run.facts);
        let ended = if columns.ended.is_some() { facts.ended } else { None };
        let mut row = Row::new(&columns.name, format);
        row.add("SUBMITTED", columns.submitted);
        if shows_namespace {
            row.add("NAMESPACE", columns.namespace);
        }
        row.add("NAME", columns.name);
        row.add("USER", columns.user);
        row.add("OUTCOME", columns.outcome);
        row.add("WAITED", duration(facts.wait(self.as_of)));
        row.add(
            "RAN",
            facts.started.map(|started| duration(ended.unwrap_or(self.as_of) - started)).unwrap_or_default(),
        );
        row.add("EXECUTORS", columns.executors);
        row.add("CORE-HOURS", number(self.cpu_hours()));
        row.add("GIB-HOURS", number(hours(&Resource::Memory, self.run.hours.memory)));
        row.add("CPU-USED", percent(columns.cpu_used_percent));
        row.add("OOM", columns.oom_kills);
        if let Some(cost) = cost {
            row.add("COST", number(cost));
        }
        row.add_if_wide("QUOTA", columns.quota);
        row.add_if_wide("EVICTIONS", columns.evictions);
        row.add_if_wide("ID", columns.id);
        row
    }
}

fn note_folded(histories: &Histories, from: Millis) {
    let folded = histories.iter().filter_map(|(namespace, history)| Some((history.folded_until()?, namespace)));
    let folded: Vec<_> = folded.filter(|(until, _)| *until >= from).collect();
    if let Some((until, namespace)) = folded.iter().max() {
        let others = match folded.len() - 1 {
            0 => String::new(),
            more => format!(", and earlier in {more} more"),
        };
        note(&format!(
            "Runs are missing up to {} in namespace {namespace}{others}: they were too old, or did not fit. \
             Their hours are folded into the totals that `report` shows.",
            rfc3339(*until)
        ));
    }
}

pub async fn run(access: &Access, format: Format, arguments: &Arguments) -> Result<()> {
    arguments.dates.check()?;
    let (cluster, span) = (access.connect_unchecked().await?, arguments.dates.span(&TimeZone::UTC));
    let histories = stored::read(&cluster, Wanted::Runs, span).await?;
    note_folded(&histories, span.start);
    let (mut found, now) = (Vec::new(), dates::now());
    for (namespace, history) in &histories {
        // Nothing is written while a run only waits.
        let as_of = |run: &Run| if run.facts.started.is_some() { history.as_of() } else { now };
        found.extend(history.runs().map(|run| Found { namespace, run, as_of: as_of(run) }));
    }
    let is_inside =
        |it: &&Found| span.contains(it.run.facts.submitted) && span.contains(it.run.facts.ended.unwrap_or(it.as_of));
    if let count @ 1.. = found.len() - found.iter().filter(is_inside).count() {
        note(&format!(
            "{count} run(s) reach outside these dates, and show all their hours. `report` has the hours within."
        ));
    }
    let prices = arguments.pricing.price.as_ref();
    found.sort_by_key(|it| it.run.facts.submitted);
    if let Some(order) = arguments.sort_by {
        found.sort_by(|a, b| b.weight(order, prices).total_cmp(&a.weight(order, prices)));
    }
    if arguments.sort_by == Some(SortBy::Waste) && found.first().is_some_and(|it| it.weight(SortBy::Waste, None) < 0.0)
    {
        note(NO_SAMPLES);
    }

    match format {
        Format::Json | Format::Yaml => {
            format.print_data(&Items { items: found.iter().map(|it| it.item(prices)).collect() })?;
        }
        Format::Csv => {
            let header = Columns::NAMES.into_iter().chain(prices.map(|_| "cost"));
            let row = |it: &Found| {
                let Item { columns, cost } = it.item(prices);
                columns.into_cells().into_iter().chain(cost.map(|cost| cost.to_string())).collect()
            };
            output::write(&output::csv(header, found.iter().map(row))?)?;
        }
        _ if found.is_empty() => note(&format!("No runs found{}.", cluster.scope())),
        _ => arguments.layout.print(format, found.iter().map(|it| it.row(format, prices, access.all_namespaces)))?,
    }
    Ok(())
}
