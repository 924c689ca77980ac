//! Finds an application by any name that its owner may know.

use anyhow::{Result, bail, ensure};
use sparkquota_footprint::launcher::submit::name_as_label;
use sparkquota_ledger::AppReport;
use sparkquota_reconciler::View;
use sparkquota_reconciler::api::is_name;

use crate::cluster::Cluster;
use crate::dates::duration;

const MOST_LISTED: usize = 10;

/// spark-submit's submission id is `NAMESPACE:POD`.
fn submission_id(name: &str) -> Option<(&str, &str)> {
    name.split_once(':').filter(|(namespace, pod)| is_name(namespace) && is_name(pod))
}

/// Without a kind, as in `pod/NAME`, and without the namespace of a submission id.
pub fn bare(name: &str) -> &str {
    match name.split_once('/') {
        Some((kind, rest)) if ["po", "pod", "pods"].contains(&kind) || kind.starts_with("sparkapp") => rest,
        _ => submission_id(name).map_or(name, |(_, pod)| pod),
    }
}

fn has_name(app: &AppReport, name: &str) -> bool {
    *app.name.id == *bare(name) || app.title == bare(name)
}

/// Whether `name` is the application's own, and not one of its pods'.
pub fn is_called(app: &AppReport, name: &str) -> bool {
    has_name(app, name) || app.title == name_as_label(name)
}

/// By its id, its name or one of its pods. A name that several have is an error that lists them.
pub fn find(cluster: &Cluster, view: &View, name: &str) -> Result<AppReport> {
    let (ledger, as_label) = (view.ledger(), name_as_label(name));
    let mut apps: Vec<_> = ledger.apps().collect();
    if let Some((namespace, _)) = submission_id(name).filter(|_| apps.iter().all(|app| app.title != as_label)) {
        ensure!(
            cluster.namespace.as_deref().is_none_or(|it| it == namespace),
            "{name} is in another namespace; add -n {namespace}"
        );
        apps.retain(|app| *app.namespace == *namespace);
    }
    let mut found: Vec<_> = apps.iter().filter(|app| has_name(app, name)).cloned().collect();
    if found.is_empty() {
        let mut namespaces: Vec<_> = apps.iter().map(|app| &app.namespace).collect();
        namespaces.sort();
        namespaces.dedup();
        found.extend(namespaces.into_iter().filter_map(|namespace| ledger.app_with_pod(namespace, bare(name))));
    }
    if found.is_empty() {
        found.extend(apps.iter().filter(|app| app.title == as_label).cloned());
    }
    found.sort_by_key(|app| (app.created, app.name.clone()));
    if found.len() > 1 {
        let line = |app: &AppReport| {
            let (user, age) = (app.user.as_deref().unwrap_or("an unknown user"), duration(view.now - app.created));
            format!("{} (namespace {}, {}, by {user}, {age} old)", app.name.id, app.namespace, state_of(app))
        };
        let listed: Vec<_> = found.iter().take(MOST_LISTED).map(line).collect();
        bail!("{} applications are named {name:?}; give one's id or pod: {}", found.len(), listed.join("; "));
    }
    let Some(app) = found.pop() else {
        bail!(
            "no running or waiting Spark application or pod {name:?}{}; `kubectl sparkquota top` lists them, and -n looks elsewhere",
            cluster.scope()
        )
    };
    Ok(app)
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
