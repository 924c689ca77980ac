//! Ends enforcement without the engine: for uninstalling, and for an emergency.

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
use crate::api::{self, Failure, Listing};
use crate::status::{API_VERSION, Kind, Target};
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
    let quotas: Vec<Object> = api::list(client, &format!("/apis/{API_VERSION}/sparkquotas"), Listing::Whole).await?;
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
