//! `explain`: why an application waits.

use std::cmp::Reverse;

use anyhow::Result;
use serde_json::{Value, json};
use sparkquota_crd::SparkQuotaStatus;
use sparkquota_footprint::{Resource, marks};
use sparkquota_history::rfc3339;
use sparkquota_ledger::{AppReport, Edit, Millis, Place, QuotaKey, Reason, Remedy, Setting, Wait};
use sparkquota_reconciler::amounts::{against_limit, figures};
use sparkquota_reconciler::{Observer, Source, View, read_wait};

use crate::cluster::{Access, Cluster};
use crate::dates::duration;
use crate::neighbours::{add_neighbours, take_up_statuses};
use crate::output::{Format, phrase, printable, table};
use crate::{leader, names};

const HOLDERS: usize = 5;

struct Explanation {
    app: AppReport,
    wait: Option<Wait>,
    /// The largest of those that have the room.
    holders: Vec<AppReport>,
    remedies: Vec<String>,
    /// What makes the rest less sure.
    caveats: Vec<String>,
    now: Millis,
}

pub async fn run(access: &Access, format: Format, name: &str) -> Result<()> {
    let cluster = access.connect().await?;
    let observer = cluster.observe().await?;
    let app = names::find(&cluster, &observer.view, name)?;
    let explanation = Explanation::of(&cluster, observer, app).await;
    format.print(&explanation.data(), || explanation.text())
}

/// In a pool, other teams' jobs bear on the answer. Whoever may not see those goes by the pool's status.
async fn widen(cluster: &Cluster, observer: Observer, app: &AppReport) -> Observer {
    let quota = app.quota.as_ref().and_then(|key| observer.view.quotas.get(key));
    if quota.is_some_and(|quota| quota.rules.sharing.parent.is_some())
        && !app.totals.waiting.is_zero()
        && let Ok(whole) = cluster.within(None).observe().await
        && [Source::Quotas, Source::Pools, Source::Nodes].iter().all(|source| !whole.view.loading.contains(source))
    {
        take_up_statuses(&whole.view);
        return whole;
    }
    add_neighbours(&observer.view);
    observer
}

/// What the operator says of the first in line. It knows more than one namespace shows, such as other teams' claims.
async fn stored_wait(cluster: &Cluster, view: &View, app: &AppReport) -> Option<Wait> {
    let is_namesake =
        |other: &AppReport| other.title == app.title && other.quota == app.quota && !other.totals.waiting.is_zero();
    if app.totals.waiting.is_zero() || view.ledger().apps().filter(is_namesake).count() != 1 {
        return None;
    }
    let (key, quotas) = (app.quota.as_ref()?, cluster.list(Source::Quotas, Some(&app.namespace)).await.ok()??);
    let quota = quotas.iter().find(|quota| quota.metadata.name == *key.name)?;
    let status: SparkQuotaStatus = quota.status().ok()?;
    if status.level.observed_generation != Some(quota.metadata.generation) {
        return None;
    }
    read_wait(status.waiting_apps.iter().find(|waiting| waiting.name == app.title)?)
}

fn sentence(view: &View, remedy: &Remedy) -> String {
    let mut edits: Vec<_> = remedy.0.iter().map(ToString::to_string).collect();
    // A template would undo the edit.
    let is_templated = |key: &QuotaKey| view.quotas.get(key).is_some_and(|quota| quota.rules.is_from_template);
    let mut edits_of_limits =
        remedy.0.iter().filter(|it| !matches!(it.setting, Setting::Resume | Setting::Boost(_) | Setting::Uncap(_)));
    if let Some(Edit { place: Place::Quota(key), .. }) =
        edits_of_limits.find(|it| matches!(&it.place, Place::Quota(key) if is_templated(key)))
    {
        let command = format!("kubectl label sparkquota {} -n {} {}-", key.name, key.namespace, marks::TEMPLATE);
        edits.insert(0, format!("take the quota from its template with `{command}`"));
    }
    edits.join(", and ")
}

/// For a wait that no edit of a spec would end.
fn other_way_out(wait: &Wait) -> Option<String> {
    Some(match wait.reason {
        Reason::UnknownCapacity => format!("It needs {} to get the pool or the nodes that it lacks.", wait.level),
        Reason::NeverFits if wait.lack.is_none() => "Submit it again with fewer kinds of resource.".to_owned(),
        Reason::NeverFits => {
            format!("To need less, submit it again with smaller pods or a lower {}.", marks::MIN_EXECUTORS)
        }
        Reason::ReleaseRefused | Reason::Sizing => {
            "If this lasts over a minute, run `kubectl sparkquota doctor`.".to_owned()
        }
        _ => return None,
    })
}

/// As the event has it, and then from now.
fn outlook(wait: &Wait, now: Millis) -> Option<String> {
    let outlook = wait.outlook()?;
    Some(match wait.expected_start {
        Some(start) if start.latest <= now => format!(
            "It was expected to start by {}, but the jobs in its way take longer than usual.",
            rfc3339(start.latest)
        ),
        Some(start) if start.earliest <= now => format!("{outlook} That is within {}.", duration(start.latest - now)),
        Some(start) => {
            format!("{outlook} That is in {} to {}.", duration(start.earliest - now), duration(start.latest - now))
        }
        None => format!(
            "{outlook} That takes the run times of those in its way, from earlier runs or {}.",
            marks::EXPECTED_SECONDS
        ),
    })
}

impl Explanation {
    async fn of(cluster: &Cluster, observer: Observer, app: AppReport) -> Self {
        let mut observer = widen(cluster, observer, &app).await;
        let is_size_assumed = observer.look_up().await.contains(&(app.namespace.clone(), app.name.clone()));
        let view = &observer.view;
        let record = app.quota.as_ref().and_then(|key| Some(&view.quotas.get(key)?.record));
        let absence =
            if record.is_some() { leader::sign_of_absence(&cluster.client, record.into_iter()).await } else { None };
        let stored = if absence.is_none() { stored_wait(cluster, view, &app).await } else { None };
        let mut caveats = Vec::from_iter(absence);

        let mut ledger = view.ledger();
        let wait = stored.clone().or_else(|| ledger.explain(&app.namespace, &app.name));
        let mut remedies = Vec::new();
        if !is_size_assumed {
            remedies.extend(
                wait.iter().flat_map(|_| ledger.remedies(&app.namespace, &app.name)).map(|it| sentence(view, &it)),
            );
        } else if stored.is_none() && wait.is_some() {
            caveats
                .push("Its settings could not be read, so one executor the size of its driver is assumed.".to_owned());
        }
        let resource =
            wait.as_ref().and_then(|wait| Some(wait.lack.as_ref()?.resource.clone())).unwrap_or(Resource::Cpu);
        let lacks_room = wait.as_ref().is_some_and(|wait| !matches!(wait.reason, Reason::Paused | Reason::Capped));
        let holds_room =
            |other: &AppReport| lacks_room && other.quota == app.quota && !other.totals.committed().is_zero();
        let mut holders: Vec<_> = ledger.apps().filter(holds_room).collect();
        holders.sort_by_cached_key(|holder| (Reverse(holder.totals.committed().get(&resource)), holder.title.clone()));
        holders.truncate(HOLDERS);
        Self { app, wait, holders, remedies, caveats, now: view.now }
    }

    fn quota(&self) -> String {
        self.app.quota.as_ref().map_or("no quota".to_owned(), |key| format!("quota {key}"))
    }

    fn summary(&self) -> String {
        let (app, quota) = (&self.app, self.quota());
        let (title, has) = (&app.title, phrase(app.totals.committed().iter()));
        if app.stranded {
            return format!(
                "{title} has held pods, though no quota enforces here. A deleted quota holds them for a minute more. \
                 After that no operator runs: `kubectl sparkquota release` lifts the gate."
            );
        }
        if let Some(stuck) = app.stuck {
            return format!("{title} was released {} ago, and is stuck: {stuck}", duration(self.now - stuck.since));
        }
        match (&self.wait, app.totals.running_apps > 0) {
            (Some(wait), true) => format!("{title} runs with {has}, and waits to grow: {wait}"),
            (Some(wait), false) => format!("{title} waits to start: {wait}"),
            (None, true) => format!("{title} is not waiting. It has {has} under {quota}."),
            (None, false) if app.totals.waiting_apps == 0 => {
                format!("{title} has no driver or executor to start, and its pods take {has} under {quota}.")
            }
            (None, false) => format!(
                "Nothing in {quota} keeps {title} waiting. If its driver exists and stays held, run `kubectl sparkquota doctor`."
            ),
        }
    }

    fn data(&self) -> Value {
        let Self { app, wait, .. } = self;
        let holder = |holder: &AppReport| json!({"name": holder.title, "user": holder.user.as_deref(), "committed": figures(holder.totals.committed().iter())});
        let expected = wait.as_ref().and_then(|wait| wait.expected_start);
        json!({
            "name": app.title,
            "id": app.name.id,
            "quota": app.quota.as_ref().map(|key| &*key.name),
            "started": app.totals.running_apps > 0,
            "reason": wait.as_ref().map(|wait| wait.reason.name()),
            "stuck": app.stuck.map(|stuck| stuck.reason()),
            "place": wait.as_ref().map(|wait| wait.place),
            "message": self.summary(),
            "expectedStart": expected.map(|it| json!({"earliest": rfc3339(it.earliest), "latest": rfc3339(it.latest)})),
            "unsizable": app.unsizable.as_ref().map(ToString::to_string),
            "holders": self.holders.iter().map(holder).collect::<Vec<_>>(),
            "remedies": self.remedies,
            "caveats": self.caveats,
        })
    }

    fn text(&self) -> Result<String> {
        let Self { app, wait, .. } = self;
        let mut lines = self.caveats.clone();
        lines.push(self.summary());
        lines.extend(wait.as_ref().and_then(|wait| outlook(wait, self.now)));
        lines
            .extend(app.stuck.map(|_| "`kubectl describe pod` on its driver shows Kubernetes' own events.".to_owned()));
        lines.extend(app.boost.as_ref().map(|boost| format!("It was put first {boost}.")));
        lines.extend(app.unsizable.as_ref().map(|bad| format!("It cannot be sized. {bad}")));
        let mut text: String = lines.iter().map(|line| printable(line) + "\n").collect();
        if !self.holders.is_empty() {
            let holders = table(&["APP", "USER", "EXECUTORS", "CPU", "MEMORY"], self.holders.iter().map(holder_row))?;
            text += &format!("\nHolding the room in {}:\n{holders}", self.quota());
        }
        if !self.remedies.is_empty() {
            text += "\nIt goes ahead at once if an administrator does one of these:\n";
            text.extend(self.remedies.iter().map(|remedy| format!("- {}\n", printable(remedy))));
        }
        text.extend(wait.as_ref().and_then(other_way_out).map(|sentence| format!("\n{sentence}\n")));
        Ok(text)
    }
}

fn holder_row(holder: &AppReport) -> Vec<String> {
    let size = |resource| against_limit(&resource, &holder.totals.committed(), None);
    let user = holder.user.as_deref().unwrap_or("-").to_owned();
    vec![holder.title.clone(), user, holder.executors.to_string(), size(Resource::Cpu), size(Resource::Memory)]
}
