//! Evicts an executor so that Spark does not count it as a failure.
//!
//! Spark counts a pod that is still `Running` while one of its containers has exited, which a kubelet may report
//! while a sidecar ends. Past `spark.executor.maxNumFailures` the job dies. But Spark ignores a pod whose id
//! is [`marks::NO_EXECUTOR_ID`], and at its next poll drops the executor as lost through no fault of the job. So the
//! victim is hidden behind that id first.

use std::sync::OnceLock;
use std::time::Duration;

use http::Method;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use sparkquota_footprint::marks;
use sparkquota_ledger::Eviction;

use super::paths;
use crate::api::{self, Backoff, Failure};
use crate::health::WriteKind;
use crate::leader_client::LeaderClient;

/// How long before the kubelet kills a decommissioning executor it is hidden.
const MARGIN: Duration = Duration::from_secs(5);
const ATTEMPTS: usize = 8;

#[derive(Deserialize)]
struct Stored {
    metadata: ObjectMeta,
    spec: Containers,
}

#[derive(Deserialize)]
struct Containers {
    containers: Vec<IgnoredAny>,
}

enum Hiding {
    /// With its id, to put back if it stays after all.
    First(Option<String>),
    /// A hidden executor is dropped, which would end its decommissioning. If that finishes in time it exits with 0.
    AtTheEnd,
}

pub(super) struct Evictor {
    pub eviction: Box<Eviction>,
    /// Decided at the first attempt, before the pod is changed.
    hiding: OnceLock<Hiding>,
}

impl Evictor {
    pub fn new(eviction: Box<Eviction>) -> Self {
        Self { eviction, hiding: OnceLock::new() }
    }

    pub async fn attempt(&self, leader: &LeaderClient) -> Result<(), Failure> {
        if self.hiding.get().is_none() {
            // A disruption budget's refusal is found out before Spark is told anything.
            self.evict(leader, true).await?;
            let Some(mut pod) = api::get::<Stored>(&leader.client, &paths::pod(&self.eviction.pod)).await? else {
                return Ok(());
            };
            // A sidecar is stopped at once, and Spark takes that for the executor's end.
            let hiding = if self.eviction.is_decommissioned && pod.spec.containers.len() == 1 {
                Hiding::AtTheEnd
            } else {
                Hiding::First(pod.metadata.labels.get_or_insert_default().remove(marks::SPARK_EXECUTOR_ID))
            };
            let _ = self.hiding.set(hiding);
        }
        if let Some(Hiding::First(_)) = self.hiding.get() {
            self.set_id(leader, Some(marks::NO_EXECUTOR_ID)).await?;
        }
        self.evict(leader, false).await
    }

    /// What is left to do once the eviction has gone through, or has been given up.
    pub async fn follow_up(&self, leader: &LeaderClient, is_evicted: bool) {
        let id = match self.hiding.get() {
            Some(Hiding::First(id)) if !is_evicted => id.as_deref(),
            Some(Hiding::AtTheEnd) if is_evicted => {
                tokio::time::sleep(Duration::from_secs(self.eviction.grace.into()).saturating_sub(MARGIN)).await;
                Some(marks::NO_EXECUTOR_ID)
            }
            _ => return,
        };
        let mut backoff = Backoff::default();
        for _ in 0..ATTEMPTS {
            match leader.write(WriteKind::Eviction, self.set_id(leader, id)).await {
                Err(failure) if !failure.is(404) && !failure.is(409) => {
                    let pod = &self.eviction.pod;
                    tracing::warn!(namespace = %pod.namespace, pod = %pod.name, %failure, "cannot set an executor's id");
                    backoff.wait(&failure).await;
                }
                _ => return,
            }
        }
    }

    async fn set_id(&self, leader: &LeaderClient, id: Option<&str>) -> Result<(), Failure> {
        let uid = self.eviction.pod.uid.to_string();
        let patch = json!({"metadata": {"uid": uid, "labels": {marks::SPARK_EXECUTOR_ID: id}}});
        let path = paths::edit(&self.eviction.pod, leader);
        api::patch(&leader.client, &path, api::MERGE_PATCH, &patch).await.map(drop)
    }

    async fn evict(&self, leader: &LeaderClient, is_dry_run: bool) -> Result<(), Failure> {
        let Eviction { pod, grace, .. } = &*self.eviction;
        let options = json!({"preconditions": {"uid": pod.uid.to_string()}, "gracePeriodSeconds": grace});
        let metadata = json!({"name": pod.name});
        let body =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options});
        let path = paths::eviction(pod, is_dry_run);
        api::store::<api::Written>(&leader.client, Method::POST, &path, &body).await.map(drop)
    }
}
