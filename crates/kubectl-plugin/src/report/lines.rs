//! A report as a table, as CSV or as JSON. The last two have a line for each resource.

use anyhow::Result;
use jiff::tz::TimeZone;
use serde::Serialize;
use serde_json::{Map, Value, json};
use sparkquota_footprint::{Limits, Resource, Resources};
use sparkquota_history::hours;
use sparkquota_ledger::Span;
use sparkquota_reconciler::amounts::all_shown;

use super::groups::{By, Group};
use super::periods::Which;
use crate::dates::{duration, local};
use crate::output::{self, Format, Items, number, percent, resource_columns, table};
use crate::prices::Prices;

pub const COLUMNS: [&str; 9] = ["namespace", "quota", "period", "from", "to", "resource", "hours", "unit", "budget"];
#[derive(Serialize)]
pub struct Line {
    namespace: String,
    quota: String,
    period: &'static str,
    from: String,
    /// For a period that has not ended, the moment up to which it is counted.
    to: String,
    resource: String,
    hours: f64,
    unit: &'static str,
    budget: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<f64>,
    /// What it was grouped by and, for JSON, its waits and its real use.
    #[serde(flatten)]
    more: Map<String, Value>,
}

/// Whose hours, and of which time.
pub struct Heading<'a> {
    pub namespace: &'a str,
    pub quota: &'a str,
    pub period: Which,
    pub span: Span,
    pub zone: &'a TimeZone,
}

fn unit(resource: &Resource) -> &'static str {
    match resource {
        Resource::Cpu => "core-hours",
        _ if resource.is_bytes() => "GiB-hours",
        _ => "hours",
    }
}

impl Line {
    pub fn all(heading: &Heading, metered: &Resources, budget: &Limits, prices: Option<&Prices>) -> Vec<Self> {
        let mut lines = Vec::new();
        for (resource, amount) in all_shown(metered, budget) {
            lines.push(Self {
                namespace: heading.namespace.to_owned(),
                quota: heading.quota.to_owned(),
                period: heading.period.name(),
                from: local(heading.span.start, heading.zone),
                to: local(heading.span.end, heading.zone),
                resource: resource.to_string(),
                hours: hours(resource, amount),
                unit: unit(resource),
                budget: budget.get(resource).map(|allowed| hours(resource, allowed)),
                cost: prices.map(|prices| prices.of(resource) * hours(resource, amount)),
                more: Map::new(),
            });
        }
        lines
    }

    /// [`COLUMNS`], then `group` and the cost where there are such.
    pub fn cells(&self, decimals: usize, group: Option<&str>) -> Vec<String> {
        let number = |hours: f64| format!("{hours:.decimals$}");
        let (hours, budget) = (number(self.hours), self.budget.map(number).unwrap_or_default());
        let cells = [
            &*self.namespace,
            &self.quota,
            self.period,
            &self.from,
            &self.to,
            &self.resource,
            &hours,
            self.unit,
            &budget,
        ];
        cells.into_iter().chain(group).map(str::to_owned).chain(self.cost.map(number)).collect()
    }
}

/// `None` where one of [`COLUMNS`] has it.
fn added_column(by: &By) -> Option<&str> {
    match by {
        By::Namespace | By::Quota => None,
        By::Label(key) if COLUMNS.contains(&key.as_str()) || key == "cost" || key == "runs" => Some("label"),
        _ => Some(by.name()),
    }
}

pub fn print_groups(
    groups: &[Group],
    by: &By,
    format: Format,
    prices: Option<&Prices>,
    all_namespaces: bool,
) -> Result<()> {
    if format == Format::Table {
        return output::write(&for_people(groups, by, prices, all_namespaces)?);
    }
    let column = added_column(by);
    let lines_of = |group: &Group| {
        let Group { namespace, quota, period, span, zone, .. } = group;
        Line::all(
            &Heading { namespace, quota, period: *period, span: *span, zone },
            &group.hours,
            &group.budget,
            prices,
        )
    };
    if format == Format::Csv {
        let header = COLUMNS.into_iter().chain(column).chain(prices.map(|_| "cost"));
        let rows = groups.iter().flat_map(|group| {
            lines_of(group).into_iter().map(|line| line.cells(6, column.map(|_| group.name.as_str())))
        });
        return output::write(&output::csv(header, rows)?);
    }
    let mut items = Vec::new();
    for group in groups {
        let seconds = |time: i64| time as f64 / 1000.0;
        let mut more = Map::new();
        more.extend(column.map(|column| (column.to_owned(), json!(group.name))));
        more.insert("is_estimate".to_owned(), json!(group.is_estimate));
        more.insert("runs".to_owned(), json!(group.counts.runs));
        more.insert("mean_wait_seconds".to_owned(), json!(group.mean_wait().map(seconds)));
        more.insert(
            "max_wait_seconds".to_owned(),
            json!(group.mean_wait().map(|_| seconds(group.counts.longest_wait))),
        );
        more.insert("cpu_used_percent".to_owned(), json!(group.counts.cpu.percent()));
        items.extend(lines_of(group).into_iter().map(|line| Line { more: more.clone(), ..line }));
    }
    format.print_data(&Items { items })
}

fn for_people(groups: &[Group], by: &By, prices: Option<&Prices>, all_namespaces: bool) -> Result<String> {
    let all = groups.iter().flat_map(|group| group.hours.iter()).map(|(resource, _)| resource);
    let resources = resource_columns(all);
    let shows_namespace = by.is_namespaced() && all_namespaces;

    let mut header = Vec::from_iter(shows_namespace.then_some("namespace"));
    header.extend([by.name(), "from", "to", "runs", "core-hours", "GiB-hours"]);
    header.extend(resources.iter().filter(|it| it.is_device()).map(Resource::name));
    header.extend(["mean-wait", "max-wait", "cpu-used"]);
    header.extend(prices.map(|_| "cost"));

    let row = |group: &Group| {
        let date = |time| local(time, &group.zone).chars().take(10).collect::<String>();
        let wait = |time: Option<i64>| time.map_or_else(|| "-".to_owned(), duration);
        let mut cells = Vec::from_iter(shows_namespace.then(|| group.namespace.clone()));
        cells.push(if group.name.is_empty() { by.nameless().to_owned() } else { group.name.clone() });
        cells.extend([date(group.span.start), date((group.span.end - 1).max(group.span.start))]);
        cells.push(group.counts.runs.to_string());
        for resource in &resources {
            cells.push(number(hours(resource, group.hours.get(resource))));
        }
        cells.extend([wait(group.mean_wait()), wait(group.mean_wait().map(|_| group.counts.longest_wait))]);
        cells.push(percent(group.counts.cpu.percent()));
        cells.extend(prices.map(|prices| number(prices.cost(&group.hours))));
        cells
    };
    table(&header, groups.iter().map(row))
}
