//! `queue`: who waits, in order.

use std::cmp::Reverse;

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use sparkquota_footprint::Resource;
use sparkquota_history::rfc3339;
use sparkquota_ledger::{InLine, Millis, QuotaKey};
use sparkquota_reconciler::amounts::{against_limit, figures};

use crate::cluster::Access;
use crate::dates::duration;
use crate::leader;
use crate::listing::{Layout, Row, Selection};
use crate::neighbours::{add_neighbours, take_up_statuses};
use crate::output::{Format, note};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// The largest, or the oldest, comes first
    #[arg(long, default_value = "place", ignore_case = true)]
    sort_by: SortBy,
    #[command(flatten)]
    layout: Layout,
}

#[derive(Clone, Copy, ValueEnum)]
enum SortBy {
    Place,
    Name,
    Age,
    User,
    Cpu,
    Memory,
}

impl SortBy {
    /// The entries come by quota and place, which breaks ties.
    fn sort(self, entries: &mut [Entry]) {
        match self {
            Self::Place => {}
            Self::Name => entries.sort_by(|a, b| a.app.title.cmp(&b.app.title)),
            Self::Age => entries.sort_by_key(|it| it.app.since),
            Self::User => entries.sort_by(|a, b| a.app.user.cmp(&b.app.user)),
            Self::Cpu => entries.sort_by_key(|it| Reverse(it.app.need.cpu)),
            Self::Memory => entries.sort_by_key(|it| Reverse(it.app.need.memory)),
        }
    }
}

struct Entry {
    quota: QuotaKey,
    app: InLine,
    /// Its settings were not read.
    is_size_assumed: bool,
}

impl Entry {
    fn reason(&self) -> &'static str {
        self.app.wait.as_ref().map_or("Releasing", |wait| wait.reason.name())
    }

    fn data(&self) -> Value {
        let Self { quota, app, .. } = self;
        let expected = app.wait.as_ref().and_then(|wait| wait.expected_start);
        json!({
            "namespace": &*quota.namespace,
            "quota": &*quota.name,
            "place": app.place,
            "name": app.title,
            "id": app.name.id,
            "user": app.user.as_deref(),
            "since": rfc3339(app.since),
            "started": app.started,
            "boosted": app.is_boosted,
            "need": figures(app.need.iter()),
            "needIsAssumed": self.is_size_assumed,
            "reason": self.reason(),
            "message": app.wait.as_ref().map(|wait| &wait.message),
            "expectedStart": expected.map(|it| json!({"earliest": rfc3339(it.earliest), "latest": rfc3339(it.latest)})),
        })
    }

    fn row(&self, format: Format, now: Millis, with_namespace: bool) -> Row {
        let Self { quota, app, .. } = self;
        let size = |resource| {
            format!("{}{}", if self.is_size_assumed { "~" } else { "" }, against_limit(&resource, &app.need, None))
        };
        let expected = match app.wait.as_ref().and_then(|wait| wait.expected_start) {
            Some(start) => format!("{}..{}", duration(start.earliest - now), duration(start.latest - now)),
            None => "-".to_owned(),
        };
        let mut row = Row::new(&*app.name.id, format);
        if with_namespace {
            row.add("NAMESPACE", &quota.namespace);
        }
        row.add("QUOTA", &quota.name);
        row.add("PLACE", format!("{}{}", app.place, if app.is_boosted { "*" } else { "" }));
        row.add("APP", &app.title);
        row.add("AGE", duration(now - app.since));
        row.add("USER", app.user.as_deref().unwrap_or_default());
        row.add("WAITS-TO", if app.started { "grow" } else { "start" });
        row.add("CPU", size(Resource::Cpu));
        row.add("MEMORY", size(Resource::Memory));
        row.add("REASON", self.reason());
        row.add("STARTS-IN", expected);
        row.add_if_wide("ID", &app.name.id);
        row.add_if_wide("MESSAGE", app.wait.as_ref().map_or("", |wait| &wait.message));
        row
    }
}

pub async fn run(access: &Access, format: Format, arguments: &Arguments) -> Result<()> {
    let cluster = access.connect().await?;
    let mut observer = cluster.observe().await?;
    let assumed = observer.look_up().await;
    let view = &observer.view;
    if cluster.namespace.is_some() {
        add_neighbours(view);
    } else {
        take_up_statuses(view);
    }
    let (selected, mut entries) = (arguments.selection.read(&cluster).await?, Vec::new());
    for quota in view.quotas.keys().filter(|key| selected.has(Some(key))) {
        for app in view.ledger().line(quota) {
            let is_size_assumed = !app.started && assumed.contains(&(quota.namespace.clone(), app.name.clone()));
            entries.push(Entry { quota: quota.clone(), app, is_size_assumed });
        }
    }
    if entries.is_empty() && !format.is_data() {
        note(&selected.nothing("Nothing waits", &cluster));
        return Ok(());
    }
    if let Some(sign) = leader::sign_of_absence(&cluster.client, view.quotas.values().map(|quota| &quota.record)).await
    {
        note(&format!("warning: {sign}"));
    }
    arguments.sort_by.sort(&mut entries);
    if format.is_data() {
        return format.print_data(&json!({"items": entries.iter().map(Entry::data).collect::<Vec<_>>()}));
    }
    arguments.layout.print(format, entries.iter().map(|entry| entry.row(format, view.now, access.all_namespaces)))?;
    if entries.iter().any(|entry| entry.is_size_assumed) {
        note(
            "note: ~ assumes one executor the size of the driver. The operator adds the real size to each driver in time.",
        );
    }
    Ok(())
}
