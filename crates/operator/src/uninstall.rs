//! Leaves no pod held and no namespace labelled.

use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::api::PostParams;
use kube::{Api, Client};
use sparkquota_reconciler::{held_pods, mark_uninstalled, release_all, remove_labels};

/// API servers take a moment to stop gating, so one clean pass proves nothing.
const CLEAN_PASSES: usize = 2;
const MOST_PASSES: usize = 20;

pub async fn run(client: &Client) -> Result<()> {
    let mut clean = 0;
    for _ in 0..MOST_PASSES {
        // Pods are released even if a namespace cannot be unlabelled.
        let namespaces = remove_labels(client).await;
        let held = held_pods(client, None, |_| true).await?;
        let (pods, namespaces) = (release_all(client, &held, false).await?.len(), namespaces?);
        tracing::info!(namespaces, pods, "unlabelled and released");
        clean = if namespaces + pods == 0 { clean + 1 } else { 0 };
        if clean == CLEAN_PASSES {
            // The pods are free, which is what matters. The CRD may well be gone.
            if let Err(failure) = mark_uninstalled(client).await {
                tracing::warn!(%failure, "some statuses may still say Enforcing");
            }
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    bail!("namespaces or pods keep being gated: delete the operator first, then run this again")
}

/// Returns once the chart's hook has swapped this account's rights for those of uninstalling. The hook's own Job may
/// have an image that cannot run, so a replica that is still terminating does the work too.
pub async fn has_begun(client: &Client) {
    loop {
        if may(client, "release", "").await == Some(true) && may(client, "update", "status").await == Some(false) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

async fn may(client: &Client, verb: &str, subresource: &str) -> Option<bool> {
    let asked = ResourceAttributes {
        group: Some("sparkquota.io".to_owned()),
        resource: Some("sparkquotas".to_owned()),
        subresource: Some(subresource.to_owned()),
        verb: Some(verb.to_owned()),
        ..ResourceAttributes::default()
    };
    let mut review = SelfSubjectAccessReview::default();
    review.spec.resource_attributes = Some(asked);
    Some(Api::all(client.clone()).create(&PostParams::default(), &review).await.ok()?.status?.allowed)
}
