//! `report` with no options: each quota's budget periods, as its status has them.

use anyhow::Result;
use sparkquota_footprint::Limits;
use sparkquota_ledger::Span;
use sparkquota_reconciler::QuotaObject;

use super::lines::{COLUMNS, Heading, Line};
use super::periods::Which;
use crate::cluster::Cluster;
use crate::output::{self, Format, Items, note, table};
use crate::prices::Prices;

pub async fn print(cluster: &Cluster, format: Format, prices: Option<&Prices>) -> Result<()> {
    let mut items = Vec::new();
    for object in cluster.quotas().await? {
        let (namespace, name, quota) = (&object.metadata.namespace, &object.metadata.name, QuotaObject::of(&object));
        let (Some(meter), budget) = (quota.record.meter, &quota.rules.budget) else {
            note(&format!("warning: quota {namespace}/{name} has not been metered yet; is the operator running?"));
            continue;
        };
        let metered = Span { start: meter.since, end: meter.as_of };
        let heading = |period, span: Span| Heading {
            namespace,
            quota: name,
            period,
            span: span.overlap(metered),
            zone: &budget.calendar.zone,
        };
        items.extend(Line::all(&heading(Which::Current, meter.period), &meter.consumed, &budget.allowance, prices));
        if meter.previous_period.end > meter.since {
            let previous = heading(Which::Previous, meter.previous_period);
            items.extend(Line::all(&previous, &meter.previous, &Limits::NONE, prices));
        }
    }
    let header: Vec<_> = COLUMNS.into_iter().chain(prices.map(|_| "cost")).collect();
    match format {
        Format::Table if items.is_empty() => note(&format!("No metered SparkQuota found{}.", cluster.scope())),
        Format::Table => {
            output::write(&table(&header, items.iter().map(|line| line.cells(2, None)))?)?;
        }
        Format::Csv => output::write(&output::csv(header, items.iter().map(|line| line.cells(6, None)))?)?,
        _ => format.print_data(&Items { items })?,
    }
    Ok(())
}
