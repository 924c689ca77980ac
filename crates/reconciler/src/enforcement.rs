//! Puts gating in place, by labelling the namespaces that have an enforcing quota, and tells whether it really is.

use std::collections::BTreeMap;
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

async fn label(client: &Client, namespace: &str, since: Option<Millis>) -> Result<(), Failure> {
    let patch = json!({"metadata": {
        "labels": {marks::ENFORCE_LABEL: since.map(|_| "true")},
        "annotations": {marks::ENFORCED_SINCE: since.map(|since| (since / 1000).to_string())},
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

#[derive(Default)]
pub(crate) struct Enforcer {
    pub report_only: bool,
    gate: Option<Option<Gate>>,
    has_looked: bool,
    next_check: Millis,
    /// When each namespace's label was last written, and the refusal if there was one.
    attempts: BTreeMap<String, (Millis, Option<String>)>,
    /// Something may have changed since the labels were last compared with the quotas.
    pub stirred: bool,
    pub tasks: JoinSet<Finding>,
}

impl Enforcer {
    pub fn enforcement(&self, view: &View, namespace: &str) -> Enforcement {
        let since = view.labelled.get(namespace).copied().flatten();
        let refusal = self.attempts.get(namespace).and_then(|(_, refusal)| refusal.as_ref());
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

    pub fn run(&mut self, view: &View, pen: &Pen) {
        if self.report_only {
            return;
        }
        if view.now >= self.next_check && !(view.enforcing.is_empty() && view.labelled.is_empty()) {
            (self.next_check, self.stirred) = (view.now + CHECK_EVERY, true);
            let client = pen.client.clone();
            self.tasks.spawn(async move { Finding::Gate(find_gate(&client).await) });
        }
        if !std::mem::take(&mut self.stirred) {
            return;
        }
        let unlabelled = view
            .enforcing
            .keys()
            .map(|name| &**name)
            .filter(|name| view.labelled.get(*name).is_none_or(Option::is_none));
        let obsolete = view.labelled.keys().map(String::as_str).filter(|name| !view.enforcing.contains_key(*name));
        let wrong: BTreeMap<_, _> =
            unlabelled.map(|name| (name, Some(view.now))).chain(obsolete.map(|name| (name, None))).collect();
        self.attempts.retain(|name, _| wrong.contains_key(name.as_str()));
        for (name, since) in wrong {
            let attempt = self.attempts.entry(name.to_owned()).or_default();
            if view.now - attempt.0 >= CHECK_EVERY && self.tasks.len() < LABELS_IN_FLIGHT {
                attempt.0 = view.now;
                let (name, pen) = (name.to_owned(), pen.clone());
                self.tasks.spawn(async move {
                    let outcome = pen.once("namespace", label(&pen.client, &name, since)).await;
                    Finding::Labelled(name, outcome)
                });
            }
        }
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
                self.stirred = true;
                if let (Err(failure), Some(attempt)) = (outcome, self.attempts.get_mut(&name)) {
                    tracing::warn!(namespace = name, %failure, "cannot change the namespace's label");
                    attempt.1 = Some(failure.message);
                    view.touch_namespace(&name);
                }
            }
        }
    }
}
