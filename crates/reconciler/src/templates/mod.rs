//! Keeps each namespace's quota equal to its template, while we lead.

mod status;

use std::collections::BTreeSet;

use http::Method;
use serde_json::json;
use sparkquota_footprint::marks;
use sparkquota_ledger::{Millis, QuotaKey};
use tokio::task::JoinSet;

use crate::View;
use crate::api::{self, Failure};
use crate::attempts::Attempts;
use crate::health::WriteKind;
use crate::leader_client::LeaderClient;
use crate::stored::API_VERSION;
use crate::view::Step;

/// Each new quota brings more writes: a label, a status and its history. Releases share the API server with all of them.
const IN_FLIGHT: usize = 2;
/// Namespaces compared in one step of the engine, so that releases never wait long behind them.
const CHECKS_PER_STEP: usize = 200;
const CHECK_EVERY: Millis = 1000;

pub(crate) enum Done {
    Quota(String, Result<(), Failure>),
    Statuses,
}

#[derive(Default)]
pub(crate) struct TemplateWriter {
    has_begun: bool,
    unchecked: BTreeSet<String>,
    /// These go first, so that a new namespace does not wait for a template to be rolled out.
    recent: BTreeSet<String>,
    /// These are checked again each second.
    unsettled: BTreeSet<String>,
    attempts: Attempts<Step>,
    next_check: Millis,
    is_writing_statuses: bool,
    tasks: JoinSet<Done>,
}

impl TemplateWriter {
    /// Nothing is lost if this is cancelled.
    pub async fn finished(&mut self) -> Option<Done> {
        self.tasks.join_next().await?.ok()
    }

    /// Returns when it next has something to do, if that is at once.
    pub fn run(&mut self, view: &mut View, leader: &LeaderClient) -> Option<Millis> {
        if !view.knows_templates() {
            return None;
        }
        let changed = view.templates.take_changed();
        if changed.len() > CHECKS_PER_STEP {
            self.unchecked.extend(changed);
        } else {
            self.recent.extend(changed);
        }
        if !std::mem::replace(&mut self.has_begun, true) {
            self.unchecked.extend(view.templates.namespaces().cloned());
            let templated = view.quotas.iter().filter(|(_, quota)| quota.rules.is_from_template);
            self.unchecked.extend(templated.map(|(key, _)| key.namespace.to_string()));
        }
        if view.now >= self.next_check {
            self.next_check = view.now + CHECK_EVERY;
            self.unchecked.append(&mut self.unsettled);
            self.write_statuses(view, leader);
        }
        for _ in 0..CHECKS_PER_STEP {
            if self.tasks.len() >= IN_FLIGHT {
                return None;
            }
            let namespace = self.recent.pop_first().or_else(|| self.unchecked.pop_first())?;
            self.mend(view, namespace, leader);
        }
        Some(view.now)
    }

    fn mend(&mut self, view: &View, namespace: String, leader: &LeaderClient) {
        let step = view.template_step(&namespace);
        if matches!(step, Step::Nothing | Step::NameTaken(_)) {
            self.attempts.forget(&namespace);
            return;
        }
        self.unsettled.insert(namespace.clone());
        let Some(write) = Write::of(view, &namespace, &step) else { return };
        if !self.attempts.begin(&namespace, step, view.now) {
            return;
        }
        let leader = leader.clone();
        self.tasks
            .spawn(async move { Done::Quota(namespace, leader.write(WriteKind::Quota, write.send(&leader)).await) });
    }

    fn write_statuses(&mut self, view: &View, leader: &LeaderClient) {
        if self.is_writing_statuses || view.templates.iter().next().is_none() {
            return;
        }
        let outdated = status::outdated(view, |namespace| self.attempts.refusal(namespace));
        if outdated.is_empty() {
            return;
        }
        self.is_writing_statuses = true;
        let leader = leader.clone();
        self.tasks.spawn(async move {
            for (name, status) in outdated {
                let path = format!("/apis/{API_VERSION}/sparkquotatemplates/{name}/status?fieldManager=sparkquota");
                let patch = json!({"status": status});
                // A failure is counted, and the next check tries again.
                let _ =
                    leader.write(WriteKind::Status, api::patch(&leader.client, &path, api::MERGE_PATCH, &patch)).await;
            }
            Done::Statuses
        });
    }

    pub fn finish(&mut self, done: Done) {
        match done {
            Done::Statuses => self.is_writing_statuses = false,
            // The watch is about to show what has come or gone.
            Done::Quota(namespace, Err(failure)) if !failure.is(404) && !failure.is(409) => {
                if self.attempts.note_refusal(&namespace, &failure.message) {
                    tracing::warn!(namespace, %failure, "cannot write a template's quota");
                }
            }
            Done::Quota(..) => {}
        }
    }
}

enum Write {
    Create { path: String, quota: serde_json::Value },
    Update { path: String, patch: serde_json::Value },
    Delete { path: String, uid: String },
}

impl Write {
    fn of(view: &View, namespace: &str, step: &Step) -> Option<Self> {
        let quotas = format!("/apis/{API_VERSION}/namespaces/{namespace}/sparkquotas");
        let stored = |name: &str| view.quotas.get(&QuotaKey::new(namespace, name));
        Some(match step {
            Step::Create(name) => {
                let metadata = json!({"name": name, "labels": {marks::TEMPLATE: name}});
                let spec = &view.templates.get(name)?.quota;
                let quota =
                    json!({"apiVersion": API_VERSION, "kind": "SparkQuota", "metadata": metadata, "spec": spec});
                Self::Create { path: format!("{quotas}?fieldManager=sparkquota"), quota }
            }
            Step::Update(name) => {
                let (mut spec, stored) = (view.templates.get(name)?.quota.clone(), stored(name)?);
                spec.extend(stored.templated.as_ref()?.controls.clone());
                // With the generation, it cannot undo a pause or a boost that the watch has yet to show.
                let patch = json!([
                    {"op": "test", "path": "/metadata/uid", "value": stored.record.uid},
                    {"op": "test", "path": "/metadata/generation", "value": stored.record.generation},
                    {"op": "add", "path": "/spec", "value": spec},
                ]);
                Self::Update { path: format!("{quotas}/{name}?fieldManager=sparkquota"), patch }
            }
            Step::Delete(name) => {
                Self::Delete { path: format!("{quotas}/{name}"), uid: stored(name)?.record.uid.clone() }
            }
            Step::Nothing | Step::Wait | Step::NameTaken(_) => return None,
        })
    }

    async fn send(self, leader: &LeaderClient) -> Result<(), Failure> {
        match self {
            Self::Create { path, quota } => api::write(&leader.client, Method::POST, &path, &quota).await.map(drop),
            Self::Update { path, patch } => api::patch(&leader.client, &path, api::JSON_PATCH, &patch).await.map(drop),
            Self::Delete { path, uid } => api::delete_exactly(&leader.client, &path, &uid).await,
        }
    }
}
