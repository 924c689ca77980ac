//! Where requests about one pod go.

use std::time::Duration;

use sparkquota_ledger::PodRef;

use crate::leader_client::LeaderClient;

/// The API server gives up on a write after this long, a little before we do.
pub(super) const SERVER_TIMEOUT: Duration = Duration::from_secs(8);

pub(super) fn pod(pod: &PodRef) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.namespace, pod.name)
}

/// The field manager names the term. The chart's policy refuses an edit that names an earlier one.
pub(super) fn edit(target: &PodRef, leader: &LeaderClient) -> String {
    let (lease, number) = leader.term;
    format!("{}?timeout={}s&fieldManager=sparkquota:{lease}:{number}", pod(target), SERVER_TIMEOUT.as_secs())
}

pub(super) fn eviction(target: &PodRef, is_dry_run: bool) -> String {
    let dry_run = if is_dry_run { "&dryRun=All" } else { "" };
    format!("{}/eviction?timeout={}s{dry_run}", pod(target), SERVER_TIMEOUT.as_secs())
}
