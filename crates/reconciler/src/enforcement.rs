//! Puts gating in place, by labelling the namespaces that have an enforcing quota, and tells whether it really is.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use futures::{StreamExt, stream};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::{ListParams, PartialObjectMeta};
use kube::{Api, Client, ResourceExt};
use serde::de::IgnoredAny;
use serde_json::json;
use sparkquota_footprint::marks;
use sparkquota_ledger::Millis;
use tokio::task::JoinSet;

use crate::api::{self, Failure};
use crate::watch::NamespaceMarks;
use crate::write::Pen;
use crate::write::pods::release_patch;
use crate::{Source, View};

/// The names that the chart gives.
pub const WEBHOOK_CONFIGURATION: &str = "sparkquota";
const GATE_POLICY: &str = "sparkquota-gate";

const CHECK_EVERY: Millis = 5000;
/// How long a namespace's label takes to reach every API server's admission, and a second for rounding.
const SPREAD: Millis = 2000;
const LABELS_IN_FLIGHT: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Webhook,
    Policy,
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Webhook { "the webhook" } else { "a MutatingAdmissionPolicy" })
    }
}

/// What is registered to add the gate to new pods.
pub async fn find_gate(client: &Client) -> Result<Option<Gate>, Failure> {
    let group = "/apis/admissionregistration.k8s.io";
    let path = format!("{group}/v1/mutatingwebhookconfigurations/{WEBHOOK_CONFIGURATION}");
    let webhooks = api::get::<MutatingWebhookConfiguration>(client, &path).await?.and_then(|found| found.webhooks);
    let mut trusted = webhooks.iter().flatten().filter(|webhook| webhook.client_config.ca_bundle.is_some());
    if trusted.any(|webhook| webhook.name.starts_with("pods.")) {
        return Ok(Some(Gate::Webhook));
    }
    for version in ["v1", "v1beta1"] {
        let exists =
            async |kind| api::get::<IgnoredAny>(client, &format!("{group}/{version}/{kind}/{GATE_POLICY}")).await;
        if exists("mutatingadmissionpolicybindings").await?.is_some()
            && exists("mutatingadmissionpolicies").await?.is_some()
        {
            return Ok(Some(Gate::Policy));
        }
    }
    Ok(None)
}

/// `None` takes them off.
async fn label(client: &Client, namespace: &str, wanted: Option<NamespaceMarks>) -> Result<(), Failure> {
    let since = wanted.as_ref().and_then(|wanted| wanted.since).map(|since| (since / 1000).to_string());
    let quota_labels = wanted.as_ref().map(|wanted| &wanted.quota_labels).filter(|keys| !keys.is_empty());
    let patch = json!({"metadata": {
        "labels": {marks::ENFORCE_LABEL: wanted.as_ref().map(|_| "true")},
        "annotations": {marks::ENFORCED_SINCE: since, marks::QUOTA_LABELS: quota_labels},
    }});
    api::patch(client, &format!("/api/v1/namespaces/{namespace}?fieldManager=sparkquota"), api::MERGE_PATCH, &patch)
        .await
        .map(drop)
}

/// Takes our label off every namespace, and returns how many had it.
pub async fn remove_labels(client: &Client) -> Result<usize, Failure> {
    let namespaces = Api::<PartialObjectMeta<Namespace>>::all(client.clone());
    let labelled = namespaces.list(&ListParams::default().labels(marks::ENFORCE_LABEL)).await?.items;
    let mut refused = None;
    for namespace in &labelled {
        refused = refused.or(label(client, &namespace.name_any(), None).await.err().filter(|failure| !failure.is(404)));
    }
    refused.map_or(Ok(labelled.len()), Err)
}

/// Lifts our gate from every held pod that `wanted` picks, whatever the quota, and returns them as `namespace/name`.
pub async fn release_all(
    client: &Client,
    namespace: Option<&str>,
    dry_run: bool,
    wanted: impl Fn(&Pod) -> bool,
) -> Result<Vec<String>, Failure> {
    let pods = namespace
        .map_or_else(|| Api::<Pod>::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace));
    let mut params = ListParams::default().labels(marks::SPARK_ROLE).fields("spec.nodeName=").limit(200);
    let is_held = |pod: &Pod| {
        pod.spec.iter().flat_map(|spec| spec.scheduling_gates.iter().flatten()).any(|gate| gate.name == marks::GATE)
    };
    let (mut released, mut refused) = (Vec::new(), None);
    loop {
        let page = pods.list(&params).await?;
        let releases = page.items.into_iter().filter(|pod| is_held(pod) && wanted(pod)).map(async |pod| {
            let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
            let path =
                format!("/api/v1/namespaces/{namespace}/pods/{name}{}", if dry_run { "?dryRun=All" } else { "" });
            let patch = release_patch(&pod.uid().unwrap_or_default(), None);
            api::patch(client, &path, api::STRATEGIC_PATCH, &patch).await.map(|_| format!("{namespace}/{name}"))
        });
        let mut releases = stream::iter(releases).buffered(16);
        // One refusal must not leave the rest held.
        while let Some(outcome) = releases.next().await {
            match outcome {
                Ok(name) => released.push(name),
                Err(failure) => refused = refused.or((!failure.is(404)).then_some(failure)),
            }
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return refused.map_or(Ok(released), Err);
        }
    }
}

/// How things stand in one namespace.
pub(crate) struct Enforcement {
    /// `None` while it is being set up; the error is a condition's reason and message.
    pub in_place: Option<Result<Gate, (&'static str, String)>>,
    /// A pod created later than this should have got the gate.
    pub gated_since: Option<Millis>,
    pub overlap: Option<String>,
}

pub(crate) enum Finding {
    Gate(Result<Option<Gate>, Failure>),
    Labelled(String, Result<(), Failure>),
}

/// The last write of a namespace's marks, until the watch shows them right.
struct Attempt {
    at: Millis,
    /// `None` where it took the marks off.
    quota_labels: Option<String>,
    refusal: Option<String>,
}

#[derive(Default)]
pub(crate) struct Enforcer {
    pub report_only: bool,
    gate: Option<Option<Gate>>,
    has_looked: bool,
    next_check: Millis,
    attempts: BTreeMap<String, Attempt>,
    /// The namespaces whose marks have yet to be compared with their quotas.
    unchecked: BTreeSet<String>,
    pub tasks: JoinSet<Finding>,
}

impl Enforcer {
    pub fn enforcement(&self, view: &View, namespace: &str) -> Enforcement {
        let since = view.labelled.get(namespace).and_then(|marks| marks.since);
        let refusal = self.attempts.get(namespace).and_then(|attempt| attempt.refusal.as_ref());
        let in_place = match (self.gate, since, refusal) {
            _ if self.report_only => Some(Err((
                "ReportingOnly",
                "This installation only reports; upgrade it with enforcement.enabled=true.".to_owned(),
            ))),
            (Some(None), ..) => Some(Err((
                "GateMissing",
                "No webhook or policy adds the gate to new pods; install the Helm chart.".to_owned(),
            ))),
            (_, None, Some(refusal)) => {
                Some(Err(("NamespaceNotLabelled", format!("The namespace could not be labelled: {refusal}"))))
            }
            (Some(Some(gate)), Some(_), _) => Some(Ok(gate)),
            _ => None,
        };
        let overlap = view
            .overlaps
            .range((namespace.to_owned(), String::new())..)
            .next()
            .filter(|(within, _)| within == namespace);
        Enforcement {
            in_place,
            gated_since: since.map(|since| since + SPREAD),
            overlap: overlap.map(|(_, name)| name.clone()),
        }
    }

    /// Until it is, a new leader would replace true conditions with guesses.
    pub fn is_informed(&self, view: &View) -> bool {
        let overlaps = Source::ResourceQuotas;
        let knows_overlaps = !view.loading.contains(&overlaps) || view.failing.contains_key(&overlaps);
        self.report_only || view.enforcing.is_empty() || (self.has_looked && knows_overlaps)
    }

    pub fn stand_down(&mut self) {
        *self = Self { report_only: self.report_only, ..Self::default() };
    }

    /// `changed` are the namespaces whose marks or quotas have changed. All are compared every few seconds.
    pub fn run(&mut self, view: &View, changed: BTreeSet<String>, pen: &Pen) {
        if self.report_only {
            return;
        }
        self.unchecked.extend(changed);
        if view.now >= self.next_check && !(view.enforcing.is_empty() && view.labelled.is_empty()) {
            self.next_check = view.now + CHECK_EVERY;
            self.unchecked.extend(view.enforcing.keys().map(|name| name.to_string()));
            self.unchecked.extend(view.labelled.keys().chain(self.attempts.keys()).cloned());
            let client = pen.client.clone();
            self.tasks.spawn(async move { Finding::Gate(find_gate(&client).await) });
        }
        while self.tasks.len() < LABELS_IN_FLIGHT
            && let Some(name) = self.unchecked.pop_first()
        {
            self.mend(view, name, pen);
        }
    }

    fn mend(&mut self, view: &View, name: String, pen: &Pen) {
        let stored = view.labelled.get(&name);
        let wanted = view.enforcing.contains_key(name.as_str()).then(|| NamespaceMarks {
            since: stored.and_then(|marks| marks.since).or(Some(view.now)),
            quota_labels: view.quota_labels(&name),
        });
        if stored == wanted.as_ref() {
            self.attempts.remove(&name);
            return;
        }
        let quota_labels = wanted.as_ref().map(|marks| marks.quota_labels.clone());
        let last = self.attempts.get(&name);
        if last.is_some_and(|last| last.quota_labels == quota_labels && view.now - last.at < CHECK_EVERY) {
            return;
        }
        let refusal = last.and_then(|last| last.refusal.clone());
        self.attempts.insert(name.clone(), Attempt { at: view.now, quota_labels, refusal });
        let pen = pen.clone();
        self.tasks.spawn(async move {
            let outcome = pen.once("namespace", label(&pen.client, &name, wanted)).await;
            Finding::Labelled(name, outcome)
        });
    }

    pub fn finish(&mut self, finding: Finding, view: &mut View) {
        self.has_looked |= matches!(finding, Finding::Gate(_));
        match finding {
            Finding::Gate(Ok(gate)) if self.gate.replace(gate) != Some(gate) => {
                view.enforcing.keys().cloned().collect::<Vec<_>>().iter().for_each(|name| view.touch_namespace(name));
            }
            Finding::Gate(Ok(_)) => {}
            Finding::Gate(Err(failure)) => tracing::warn!(%failure, "cannot tell whether the gate is registered"),
            Finding::Labelled(name, outcome) => {
                if let (Err(failure), Some(attempt)) = (outcome, self.attempts.get_mut(&name)) {
                    tracing::warn!(namespace = name, %failure, "cannot change the namespace's label");
                    attempt.refusal = Some(failure.message);
                    view.touch_namespace(&name);
                }
            }
        }
    }
}
