//! `top`: who uses what.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use sparkquota_footprint::{Limits, Resource, Resources};
use sparkquota_history::rfc3339;
use sparkquota_ledger::{AppReport, CpuSample, CpuUse, Millis, QuotaKey};
use sparkquota_reconciler::amounts::{figures, shown};
use sparkquota_reconciler::{View, cpu_use};

use crate::cluster::{Access, Cluster};
use crate::dates::duration;
use crate::neighbours::take_up_statuses;
use crate::output::{self, Format, amount, note, percent, table};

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
    /// Keep showing it as it changes
    #[arg(short, long)]
    watch: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum By {
    Namespace,
    #[value(alias = "application")]
    App,
    User,
}

#[derive(Default)]
struct Row {
    /// Namespace, application and user, as far as rows are told apart by them.
    names: Vec<(&'static str, String)>,
    quotas: BTreeSet<Option<QuotaKey>>,
    running: i64,
    waiting_apps: i64,
    held_executors: i64,
    stuck_apps: i64,
    /// Where the row is one application.
    app: Option<AppReport>,
    used: Resources,
    reserved: Resources,
    waiting: Resources,
    cpu: CpuUse,
    /// Of the quotas that it is charged to, where all of them limit a resource.
    hard: Limits,
}

impl Row {
    fn committed(&self) -> Resources {
        &self.used + &self.reserved
    }

    fn add(&mut self, app: &AppReport) {
        self.quotas.insert(app.quota.clone());
        self.running += app.totals.running_apps;
        self.waiting_apps += app.totals.waiting_apps;
        self.held_executors += app.totals.held_executors;
        self.stuck_apps += i64::from(app.stuck.is_some());
        self.used += &app.totals.used;
        self.reserved += &app.totals.reserved;
        self.waiting += &app.totals.waiting;
    }

    fn data(&self) -> Value {
        let all = |amounts| figures(shown(amounts, &self.hard));
        let mut data = json!({
            "apps": {"running": self.running, "waiting": self.waiting_apps}, "heldExecutors": self.held_executors, "stuckApps": self.stuck_apps,
            "used": all(&self.used), "reserved": all(&self.reserved), "waiting": all(&self.waiting), "hard": figures(self.hard.iter()),
        });
        if let Some(app) = &self.app {
            data["id"] = json!(app.name.id);
            data["user"] = json!(app.user.as_deref());
            data["quota"] = json!(app.quota.as_ref().map(|key| &*key.name));
            data["created"] = rfc3339(app.created).into();
            data["state"] = state_of(app).into();
        }
        if let Some(percent) = self.cpu.percent() {
            data["cpuUsedPercent"] = ((percent * 10.0).round() / 10.0).into();
        }
        self.names.iter().for_each(|(field, name)| data[field] = name.as_str().into());
        data
    }

    /// Of its fullest limit; without one, of the cpu of all rows together.
    fn bar(&self, all_cpu: i128) -> String {
        let committed = self.committed();
        let part = |amount: i128, whole: i128| amount as f64 / whole.max(1) as f64;
        let fullest = self.hard.iter().map(|(resource, hard)| part(committed.get(resource), hard)).reduce(f64::max);
        let filled = ((fullest.unwrap_or(part(committed.cpu, all_cpu)) * BAR as f64).ceil() as usize).min(BAR);
        let label = fullest.map_or("no limit".to_owned(), |part| format!("{}%", (part * 100.0 + 1e-9) as u64));
        format!("{}{} {label}", "█".repeat(filled), "░".repeat(BAR - filled))
    }
}

/// As in `Running,Boosted` or `Stuck:ImagePull`.
pub fn state_of(app: &AppReport) -> String {
    let mut state = match app.stuck {
        _ if app.stranded => "Held".to_owned(),
        Some(stuck) => format!("Stuck:{}", stuck.reason()),
        None if app.totals.waiting_apps > 0 => "Waiting".to_owned(),
        None if app.idle_since.is_some() => "Idle".to_owned(),
        None => "Running".to_owned(),
    };
    state.extend(app.boost.as_ref().map(|_| ",Boosted"));
    state.extend(app.cap.as_ref().map(|_| ",Capped"));
    state
}

fn rows(view: &View, by: By, sample: Option<&CpuSample>) -> Vec<Row> {
    let mut rows: BTreeMap<_, Row> = BTreeMap::new();
    let user = |app: &AppReport| ("user", app.user.as_deref().unwrap_or("<unknown>").to_owned());
    let ledger = view.ledger();
    for app in ledger.apps() {
        let namespace = ("namespace", app.namespace.to_string());
        let names = match by {
            By::Namespace => vec![namespace],
            By::App => vec![namespace, ("app", app.title.clone())],
            By::User => vec![user(&app)],
        };
        let row = rows.entry((names, (by == By::App).then(|| app.name.clone()))).or_default();
        row.add(&app);
        row.app = (by == By::App).then(|| app.clone());
        if let Some(sample) = sample {
            row.cpu.add(ledger.cpu_use(&app.namespace, &app.name, sample));
        }
    }
    for key in view.quotas.keys().filter(|key| by == By::Namespace && !ledger.is_never_chosen(key)) {
        rows.entry((vec![("namespace", key.namespace.to_string())], None))
            .or_default()
            .quotas
            .insert(Some(key.clone()));
    }
    let finish = |((names, _), row): ((Vec<_>, _), Row)| {
        let limits = row.quotas.iter().map(|key| key.as_ref().and_then(|key| view.quotas.get(key)));
        let limits = limits.map(|quota| quota.map(|quota| quota.rules.sharing.at(view.now).hard).unwrap_or_default());
        let sum = |a: Limits, b: Limits| {
            a.iter().filter_map(|(resource, n)| Some((resource.clone(), n + b.get(resource)?))).collect()
        };
        Row { names, hard: limits.reduce(sum).unwrap_or_default(), ..row }
    };
    let mut rows: Vec<_> = rows.into_iter().map(finish).collect();
    rows.sort_by_cached_key(|row| Reverse((row.committed().cpu, row.committed().memory)));
    rows
}

fn for_people(rows: &[Row], by: By, all_namespaces: bool, now: Millis) -> Result<String> {
    let is_shown = |field: &str| field != "namespace" || by == By::Namespace || all_namespaces;
    let fields = rows.first().into_iter().flat_map(|row| &row.names).filter(|(field, _)| is_shown(field));
    let mut header: String = fields.map(|(field, _)| field.to_uppercase() + "\t").collect();
    header += if by == By::App { "USER\tQUOTA\tAGE\tSTATE" } else { "RUNNING\tWAITING\tSTUCK" };
    let all = rows.iter().fold(Resources::ZERO, |sum, row| &sum + &row.committed());
    let devices = all
        .iter()
        .map(|(resource, _)| resource)
        .filter(|resource| matches!(resource, Resource::Other(_)) && resource.is_compute());
    let resources: Vec<_> = [&Resource::Cpu, &Resource::Memory].into_iter().chain(devices.take(3)).collect();
    header.extend(resources.iter().map(|resource| format!("\t{}", resource.name().to_uppercase())));
    let is_sampled = rows.iter().any(|row| row.cpu.percent().is_some());
    header += if is_sampled { "\tPODS\tHELD\tCPU-USED\tUSE" } else { "\tPODS\tHELD\tUSE" };
    header += if by == By::App { "\tID" } else { "" };
    table(
        &header,
        rows.iter().map(|row| {
            let mut cells: Vec<_> =
                row.names.iter().filter(|(field, _)| is_shown(field)).map(|(_, name)| name.clone()).collect();
            match &row.app {
                Some(app) => cells.extend([
                    app.user.as_deref().unwrap_or("-").to_owned(),
                    app.quota.as_ref().map_or("-", |key| &key.name).to_owned(),
                    duration(now - app.created),
                    state_of(app),
                ]),
                None => cells.extend([row.running, row.waiting_apps, row.stuck_apps].map(|count| count.to_string())),
            }
            let limit = |resource| row.hard.get(resource).filter(|_| by == By::Namespace);
            cells.extend(resources.iter().map(|resource| amount(resource, &row.committed(), limit(resource))));
            cells.push(row.used.pods.to_string());
            cells.push(row.held_executors.to_string());
            cells.extend(is_sampled.then(|| percent(row.cpu.percent())));
            cells.push(row.bar(all.cpu));
            cells.extend(row.app.as_ref().map(|app| app.name.id.to_string()));
            cells
        }),
    )
}

/// `None` where the cluster has no metrics, or the caller may not read them.
async fn sample_cpu(cluster: &Cluster) -> Option<CpuSample> {
    let sample = cpu_use::sample(&cluster.client, cluster.namespace.as_deref());
    tokio::time::timeout(SAMPLE_PATIENCE, sample).await.ok()?.ok()
}

pub async fn run(access: &Access, format: Format, arguments: &Arguments) -> Result<()> {
    let cluster = access.connect().await?;
    let by = arguments.by.unwrap_or(if access.all_namespaces { By::Namespace } else { By::App });
    let (observer, mut sample) = tokio::join!(cluster.observe(), sample_cpu(&cluster));
    let (mut observer, mut shown, mut sampled) = (observer?, None, tokio::time::Instant::now());
    for app in observer.view.ledger().apps() {
        app.unsizable.iter().for_each(|bad| {
            note(&format!("warning: {}/{} cannot be sized; its pods still count. {bad}", app.namespace, app.title))
        });
    }
    loop {
        take_up_statuses(&observer.view);
        let rows = rows(&observer.view, by, sample.as_ref());
        let data = json!({"items": rows.iter().map(Row::data).collect::<Vec<_>>()});
        if shown.as_ref() != Some(&data) {
            match (arguments.watch, format) {
                (true, Format::Table) if std::io::stdout().is_terminal() => output::write("\x1b[2J\x1b[H")?,
                (true, Format::Table) if shown.is_some() => output::write("\n")?,
                (true, Format::Yaml) => output::write("---\n")?,
                _ => {}
            }
            if rows.is_empty() && format == Format::Table {
                note(&format!("No Spark found{}.", cluster.scope()));
            } else {
                format.print(&data, || for_people(&rows, by, access.all_namespaces, observer.view.now))?;
            }
            shown = Some(data);
        }
        if !arguments.watch {
            return Ok(());
        }
        if sampled.elapsed() > SAMPLE_AFTER {
            (sample, sampled) = (sample_cpu(&cluster).await, tokio::time::Instant::now());
        }
        let redraw = tokio::time::Instant::now() + REDRAW_AFTER;
        while tokio::time::Instant::now() < redraw || !observer.view.relisting.is_empty() {
            let _ = tokio::time::timeout(REDRAW_AFTER / 4, observer.listen()).await;
            observer.absorb();
        }
    }
}
