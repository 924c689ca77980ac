//! Ends enforcement without the engine: for uninstalling, and for an emergency.

use std::fmt;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, PartialObjectMeta};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sparkquota_crd::LevelStatus;
use sparkquota_footprint::launcher::Object;
use sparkquota_footprint::marks;
use sparkquota_ledger::QuotaKey;

use super::label::label;
use crate::Source;
use crate::api::{self, Failure};
use crate::stored::{Kind, Target};
use crate::write::pods::release_patch;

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

/// No operator may be left to correct a status that says `Enforcing`.
pub async fn mark_uninstalled(client: &Client) -> Result<(), Failure> {
    let quotas: Vec<Object> = Source::Quotas.list(client, None, "").await?;
    let mark = async |quota: Object| {
        let mut status: LevelStatus = quota.status().unwrap_or_default();
        let is_enforcing = |it: &&mut Condition| it.type_ == Kind::Enforcing.name() && it.status != "False";
        let Some(condition) = status.conditions.iter_mut().find(is_enforcing) else { return Ok(()) };
        condition.status = "False".to_owned();
        condition.reason = "Uninstalled".to_owned();
        condition.message = "The gate was uninstalled, and this status is no longer kept.".to_owned();
        condition.last_transition_time = Time(Timestamp::now());
        let summary = json!({"state": Kind::Enforcing.words().begun});
        let patch = json!({"status": {"conditions": status.conditions, "summary": summary}});
        let target = Target::Quota(QuotaKey::new(&quota.metadata.namespace, &quota.metadata.name));
        api::patch(client, &target.status_path(), api::MERGE_PATCH, &patch).await.map(drop)
    };
    let outcomes: Vec<_> = stream::iter(quotas).map(mark).buffer_unordered(16).collect().await;
    outcomes.into_iter().filter_map(Result::err).find(|failure| !failure.is(404)).map_or(Ok(()), Err)
}

pub struct HeldPod {
    namespace: String,
    name: String,
    uid: String,
}

impl fmt::Display for HeldPod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The pods with our gate that `wanted` picks, in one namespace or in all.
pub async fn held_pods(
    client: &Client,
    namespace: Option<&str>,
    wanted: impl Fn(&Pod) -> bool,
) -> Result<Vec<HeldPod>, Failure> {
    let pods: Api<Pod> = match namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    };
    let params = ListParams::default().labels(marks::SPARK_ROLE).fields("spec.nodeName=").limit(200);
    let mut held = Vec::new();
    let visit = |pod: Pod| {
        let mut gates = pod.spec.iter().flat_map(|spec| spec.scheduling_gates.iter().flatten());
        if gates.any(|gate| gate.name == marks::GATE) && wanted(&pod) {
            let (namespace, uid) = (pod.namespace().unwrap_or_default(), pod.uid().unwrap_or_default());
            held.push(HeldPod { namespace, name: pod.name_any(), uid });
        }
    };
    api::for_each(&pods, params, visit).await?;
    Ok(held)
}

/// Lifts our gate, whatever the quota. Returns those that still existed, as `namespace/name`.
pub async fn release_all(client: &Client, pods: &[HeldPod], is_dry_run: bool) -> Result<Vec<String>, Failure> {
    let query = if is_dry_run { "?dryRun=All" } else { "" };
    let releases = pods.iter().map(async |pod| {
        let path = format!("/api/v1/namespaces/{}/pods/{}{query}", pod.namespace, pod.name);
        api::patch(client, &path, api::STRATEGIC_PATCH, &release_patch(&pod.uid, None)).await.map(|_| pod.to_string())
    });
    // One refusal must not leave the rest held.
    let outcomes: Vec<_> = stream::iter(releases).buffered(16).collect().await;
    outcomes.into_iter().filter(|outcome| !outcome.as_ref().is_err_and(|failure| failure.is(404))).collect()
}
