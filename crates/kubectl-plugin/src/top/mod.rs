//! `top`: who uses what.

mod groups;

use std::cmp::Reverse;
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::json;
use sparkquota_footprint::{Resource, Resources};
use sparkquota_ledger::{CpuSample, Millis};
use sparkquota_reconciler::amounts::against_limit;
use sparkquota_reconciler::cpu_use;
use tokio::time::Instant;

use groups::{By, Group};

use crate::cluster::{Access, Cluster};
use crate::dates::duration;
use crate::listing::{Layout, Row, Selection};
use crate::names::state_of;
use crate::neighbours::take_up_statuses;
use crate::output::{self, Format, note, percent, phrase, resource_columns};

const BAR: usize = 10;
const REDRAW_AFTER: Duration = Duration::from_secs(1);
/// metrics-server takes a sample every 15 s at most. One that is slow to answer must not hold up the rest.
const SAMPLE_AFTER: Duration = Duration::from_secs(15);
const SAMPLE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Arguments {
    /// Without it: namespace with -A, else app
    #[arg(long)]
    by: Option<By>,
    #[command(flatten)]
    selection: Selection,
    /// The most, or the oldest, comes first
    #[arg(long, default_value = "cpu", ignore_case = true)]
    sort_by: SortBy,
    #[command(flatten)]
    layout: Layout,
    /// Keep showing it as it changes
    #[arg(short, long)]
    watch: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum SortBy {
    Name,
    Age,
    Cpu,
    Memory,
    Pods,
    Waiting,
    Held,
    Use,
}

impl SortBy {
    /// The groups come in the order of their names, which breaks ties.
    fn sort(self, groups: &mut [Group]) {
        match self {
            Self::Name => {}
            Self::Age => groups.sort_by_key(|it| it.created.unwrap_or(Millis::MAX)),
            Self::Cpu => groups.sort_by_cached_key(|it| Reverse((it.committed().cpu, it.committed().memory))),
            Self::Memory => groups.sort_by_cached_key(|it| Reverse(it.committed().memory)),
            Self::Pods => groups.sort_by_key(|it| Reverse(it.used.pods)),
            Self::Waiting => groups.sort_by_key(|it| Reverse((it.waiting_apps, it.waiting.cpu))),
            Self::Held => groups.sort_by_key(|it| Reverse(it.held_executors)),
            Self::Use => {
                let part = |group: &Group| group.fullest().map_or(-1.0, |fill| fill.part());
                groups.sort_by(|a, b| part(b).total_cmp(&part(a)));
            }
        }
    }
}

/// What all rows of the table have in common.
struct Columns {
    by: By,
    format: Format,
    shows_namespace: bool,
    is_sampled: bool,
    /// Of all rows together.
    total: Resources,
    resources: Vec<Resource>,
    now: Millis,
}

impl Columns {
    fn row(&self, group: &Group) -> Row {
        let names: Vec<_> =
            group.names.iter().filter(|(field, _)| *field != "namespace" || self.shows_namespace).collect();
        let own_name = match &group.app {
            Some(app) => app.name.id.to_string(),
            None => names.iter().map(|(_, name)| name.as_str()).collect::<Vec<_>>().join("/"),
        };
        let mut row = Row::new(own_name, self.format);
        for (field, name) in names {
            row.add(*field, name);
        }
        if let Some(app) = &group.app {
            row.add("USER", app.user.as_deref().unwrap_or_default());
            row.add("QUOTA", app.quota.as_ref().map_or("", |key| &key.name));
            row.add("AGE", duration(self.now - app.created));
            row.add("STATE", state_of(app));
        } else {
            row.add("RUNNING", group.running);
            row.add("WAITING", group.waiting_apps);
            row.add("STUCK", group.stuck_apps);
        }
        let committed = group.committed();
        for resource in &self.resources {
            let limit = if self.by.shows_limits() { group.hard.get(resource) } else { None };
            row.add(resource.to_string(), against_limit(resource, &committed, limit));
        }
        row.add("PODS", group.used.pods);
        row.add("HELD", group.held_executors);
        if self.is_sampled {
            row.add("CPU-USED", percent(group.cpu.percent()));
        }
        row.add("USE", self.bar(group));
        if let Some(app) = &group.app {
            row.add("ID", &app.name.id);
        }
        row.add_if_wide("RESERVED", phrase(group.reserved.iter()));
        row.add_if_wide("WAITS-FOR", phrase(group.waiting.iter()));
        row
    }

    /// Of its fullest limit; without one, of the cpu of all rows together.
    fn bar(&self, group: &Group) -> String {
        let (part, label) = match group.fullest() {
            Some(fill) => (fill.part(), fill.text()),
            None => {
                let label = if group.is_pooled { "in a pool" } else { "no limit" };
                (group.committed().cpu as f64 / self.total.cpu.max(1) as f64, label.to_owned())
            }
        };
        let filled = ((part * BAR as f64).ceil() as usize).min(BAR);
        let paused = if group.is_paused { ", paused" } else { "" };
        format!("{}{} {label}{paused}", "█".repeat(filled), "░".repeat(BAR - filled))
    }
}

/// `None` where the cluster has no metrics, or the caller may not read them.
async fn sample_cpu(cluster: &Cluster) -> Option<CpuSample> {
    let sample = cpu_use::sample(&cluster.client, cluster.namespace.as_deref());
    tokio::time::timeout(SAMPLE_PATIENCE, sample).await.ok()?.ok()
}

/// With `--watch`, what sets an answer off from the one before it.
fn separator(format: Format, is_first: bool) -> &'static str {
    match format {
        Format::Table | Format::Wide if std::io::stdout().is_terminal() => "\x1b[2J\x1b[H",
        Format::Table | Format::Wide if !is_first => "\n",
        Format::Yaml => "---\n",
        _ => "",
    }
}

pub async fn run(access: &Access, format: Format, arguments: &Arguments) -> Result<()> {
    let cluster = access.connect().await?;
    let by = arguments.by.unwrap_or(if access.all_namespaces { By::Namespace } else { By::App });
    let mut selected = arguments.selection.read(&cluster).await?;
    let (observer, mut sample) = tokio::join!(cluster.observe(), sample_cpu(&cluster));
    let (mut observer, mut shown, mut sampled) = (observer?, None, Instant::now());
    for app in observer.view.ledger().apps() {
        if let Some(bad) = &app.unsizable {
            note(&format!("warning: {}/{} cannot be sized; its pods still count. {bad}", app.namespace, app.title));
        }
    }
    loop {
        take_up_statuses(&observer.view);
        let mut groups = groups::all(&observer.view, by, &selected, sample.as_ref());
        groups.retain(|group| !(access.all_namespaces && group.is_empty()));
        arguments.sort_by.sort(&mut groups);

        let data = json!({"items": groups.iter().map(Group::data).collect::<Vec<_>>()});
        if shown.as_ref() != Some(&data) {
            if arguments.watch {
                output::write(separator(format, shown.is_none()))?;
            }
            if format.is_data() {
                format.print_data(&data)?;
            } else if groups.is_empty() {
                note(&selected.nothing("No Spark found", &cluster));
            } else {
                let total = groups.iter().fold(Resources::ZERO, |sum, group| &sum + &group.committed());
                let columns = Columns {
                    by,
                    format,
                    shows_namespace: by == By::Namespace || access.all_namespaces,
                    is_sampled: groups.iter().any(|group| group.cpu.percent().is_some()),
                    resources: resource_columns(total.iter().map(|(resource, _)| resource)),
                    total,
                    now: observer.view.now,
                };
                arguments.layout.print(format, groups.iter().map(|group| columns.row(group)))?;
            }
            shown = Some(data);
        }
        if !arguments.watch {
            return Ok(());
        }
        if sampled.elapsed() > SAMPLE_AFTER {
            (sample, sampled) = (sample_cpu(&cluster).await, Instant::now());
            if let Ok(now) = arguments.selection.read(&cluster).await {
                selected = now;
            }
            // The ages have moved on.
            if !format.is_data() && std::io::stdout().is_terminal() {
                shown = None;
            }
        }
        let redraw = Instant::now() + REDRAW_AFTER;
        while Instant::now() < redraw || !observer.view.relisting.is_empty() {
            let _ = tokio::time::timeout(REDRAW_AFTER / 4, observer.listen()).await;
            observer.absorb();
        }
    }
}
