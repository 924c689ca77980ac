//! `queue`: who waits, in order.

use anyhow::Result;
use serde_json::{Value, json};
use sparkquota_footprint::Resource;
use sparkquota_history::rfc3339;
use sparkquota_ledger::{InLine, Millis, QuotaKey};
use sparkquota_reconciler::amounts::figures;

use crate::cluster::Access;
use crate::dates::duration;
use crate::leader;
use crate::neighbours::{add_neighbours, take_up_statuses};
use crate::output::{Format, amount, note, table};

struct Row {
    quota: QuotaKey,
    app: InLine,
    /// Its settings were not read.
    is_size_assumed: bool,
}

impl Row {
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

    fn cells(&self, now: Millis, with_namespace: bool) -> Vec<String> {
        let Self { quota, app, .. } = self;
        let size =
            |resource| format!("{}{}", if self.is_size_assumed { "~" } else { "" }, amount(&resource, &app.need, None));
        let expected = match app.wait.as_ref().and_then(|wait| wait.expected_start) {
            Some(start) => format!("{}..{}", duration(start.earliest - now), duration(start.latest - now)),
            None => "-".to_owned(),
        };
        let mut cells = Vec::from_iter(with_namespace.then(|| quota.namespace.to_string()));
        cells.extend([
            quota.name.to_string(),
            format!("{}{}", app.place, if app.is_boosted { "*" } else { "" }),
            app.title.clone(),
            duration(now - app.since),
            app.user.as_deref().unwrap_or("-").to_owned(),
            if app.started { "grow" } else { "start" }.to_owned(),
            size(Resource::Cpu),
            size(Resource::Memory),
            self.reason().to_owned(),
            expected,
        ]);
        cells
    }
}

pub async fn run(access: &Access, format: Format) -> Result<()> {
    let cluster = access.connect().await?;
    let mut observer = cluster.observe().await?;
    let assumed = observer.look_up().await;
    let view = &observer.view;
    if cluster.namespace.is_some() {
        add_neighbours(view);
    } else {
        take_up_statuses(view);
    }
    let mut rows = Vec::new();
    for quota in view.quotas.keys() {
        for app in view.ledger().line(quota) {
            let is_size_assumed = !app.started && assumed.contains(&(quota.namespace.clone(), app.name.clone()));
            rows.push(Row { quota: quota.clone(), app, is_size_assumed });
        }
    }
    if rows.is_empty() && format == Format::Table {
        note(&format!("Nothing waits{}.", cluster.scope()));
        return Ok(());
    }
    let records = view.quotas.values().map(|quota| &quota.record);
    leader::sign_of_absence(&cluster.client, records).await.inspect(|sign| note(&format!("warning: {sign}")));
    if format != Format::Table {
        return format.print(&json!({"items": rows.iter().map(Row::data).collect::<Vec<_>>()}), || Ok(String::new()));
    }
    let namespace = if access.all_namespaces { "NAMESPACE\t" } else { "" };
    let header = format!("{namespace}QUOTA\tPLACE\tAPP\tAGE\tUSER\tWAITS-TO\tCPU\tMEMORY\tREASON\tSTARTS-IN");
    crate::output::write(&table(&header, rows.iter().map(|row| row.cells(view.now, access.all_namespaces)))?)?;
    if rows.iter().any(|row| row.is_size_assumed) {
        note(
            "note: ~ assumes one executor the size of the driver. The operator adds the real size to each driver in time.",
        );
    }
    Ok(())
}
