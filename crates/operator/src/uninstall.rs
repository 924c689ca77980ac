//! Leaves no pod held and no namespace labelled.

use std::time::Duration;

use anyhow::{Result, bail};
use kube::Client;
use sparkquota_reconciler::{release_all, remove_labels};

/// API servers take a moment to stop gating, so one clean pass proves nothing.
const CLEAN_PASSES: usize = 2;
const MOST_PASSES: usize = 20;

pub async fn run(client: &Client) -> Result<()> {
    let mut clean = 0;
    for _ in 0..MOST_PASSES {
        // Pods are released even if a namespace cannot be unlabelled.
        let namespaces = remove_labels(client).await;
        let (pods, namespaces) = (release_all(client, None, false, |_| true).await?.len(), namespaces?);
        tracing::info!(namespaces, pods, "unlabelled and released");
        clean = if namespaces + pods == 0 { clean + 1 } else { 0 };
        if clean == CLEAN_PASSES {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    bail!("namespaces or pods keep being gated: delete the operator first, then run this again")
}
