//! Releases and evictions.
//!
//! A failure is never judged by its message, which a webhook writes. Where it matters whether the pod is gone, or
//! whether an earlier attempt went through, the pod is read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::PodSchedulingGate;
use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};
use sparkquota_footprint::{Lifted, Role, marks};
use sparkquota_ledger::{Answer, Change, Eviction, Outcome, PodRef, QuotaKey, Release};
use tokio::sync::Semaphore;

use super::paths::{self, SERVER_TIMEOUT};
use super::{Event, Evictor, JobResult, lookups};
use crate::api::{self, Backoff, Failure};
use crate::health::WriteKind;
use crate::leader_client::LeaderClient;

/// For how long a write is repeated before its room is given to others.
const PATIENCE: Duration = Duration::from_secs(30);

/// Removes our gate by name and no other. The UID makes the patch fail on a newer pod of the same name.
/// Without a stamp, any that the pod's author wrote are cleared.
pub(crate) fn release_patch(uid: &str, release: Option<&Release>) -> Value {
    let stamp = release.and_then(|release| release.stamp.as_ref());
    let annotations = json!({
        marks::QUOTA: stamp.map(|stamp| &stamp.quota),
        marks::FLOOR: stamp.and_then(|stamp| stamp.floor.as_ref()).map(|floor| floor.to_list()),
        marks::RELEASED: release.map_or_else(|| Timestamp::now().as_second(), |release| release.at / 1000).to_string(),
        marks::ORDER: release.and_then(|release| release.order).map(|order| order.to_string()),
        marks::LIFTED: stamp.is_none().then(|| if release.is_some() { Lifted::NoQuota } else { Lifted::ByHand }.name()),
        marks::LENT: null,
        marks::EXECUTORS: null,
    });
    json!({
        "metadata": {"uid": uid, "annotations": annotations, "labels": {marks::WAITING: null, marks::WAITING_IN: null}},
        "spec": {"schedulingGates": [{"$patch": "delete", "name": marks::GATE}]},
    })
}

pub(super) enum PodJob {
    Release(Box<Release>),
    Evict(Evictor),
    /// Reads whether a write that was reported done has taken effect.
    Verify {
        pod: PodRef,
        was_release: bool,
    },
}

impl PodJob {
    pub fn pod(&self) -> &PodRef {
        match self {
            Self::Release(release) => &release.pod,
            Self::Evict(evictor) => &evictor.eviction.pod,
            Self::Verify { pod, .. } => pod,
        }
    }

    fn is_release(&self) -> bool {
        matches!(self, Self::Release(_) | Self::Verify { was_release: true, .. })
    }
}

/// Whether trying again would get the same answer. A disruption budget answers 429, as throttling does, and two of them
/// answer 500 with no cause. Another victim is better tried than that waited out.
fn is_final(failure: &Failure, is_release: bool) -> bool {
    let is_budget = failure.causes.iter().any(|cause| cause == "DisruptionBudget") || failure.is(500);
    (is_budget && !is_release) || (failure.is_refusal() && ![401, 409, 429].into_iter().any(|code| failure.is(code)))
}

#[derive(Deserialize)]
struct Stored {
    metadata: ObjectMeta,
    spec: Gates,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Gates {
    #[serde(default)]
    scheduling_gates: Vec<PodSchedulingGate>,
}

struct Write {
    leader: LeaderClient,
    job: PodJob,
    /// Bounds the requests that all repeated writes have open at once.
    repeats: Arc<Semaphore>,
}

impl Write {
    async fn attempt(&self) -> Result<(), Failure> {
        let leader = &self.leader;
        let uid = self.job.pod().uid.to_string();
        match &self.job {
            PodJob::Release(release) => {
                let patch = release_patch(&uid, Some(release));
                let path = paths::edit(&release.pod, leader);
                leader
                    .write(WriteKind::Release, api::patch(&leader.client, &path, api::STRATEGIC_PATCH, &patch))
                    .await
                    .map(drop)
            }
            PodJob::Evict(evictor) => leader.write(WriteKind::Eviction, evictor.attempt(leader)).await,
            PodJob::Verify { .. } if self.is_needless().await => Ok(()),
            PodJob::Verify { .. } => Err(Failure::unanswered("the API server accepted it, and the pod did not change")),
        }
    }

    /// Repeats the write for a while. If an attempt got no clear answer, a later refusal proves nothing about it, so the
    /// pod itself is asked once no attempt can still be under way.
    async fn repeat(&self, mut failure: Failure) -> Result<(), Failure> {
        let (mut backoff, mut in_doubt, started) = (Backoff::default(), false, Instant::now());
        loop {
            // These are also the answers for a pod that is gone, or has been replaced under its name.
            if [404, 409, 422].into_iter().any(|code| failure.is(code)) && self.is_needless().await {
                return Ok(());
            }
            if is_final(&failure, self.job.is_release()) {
                break;
            }
            in_doubt |= !failure.is_refusal();
            if started.elapsed() > PATIENCE {
                break;
            }
            backoff.wait(&failure).await;
            let _turn = self.repeats.acquire().await;
            let Err(next) = self.attempt().await else { return Ok(()) };
            failure = next;
        }
        if in_doubt {
            tokio::time::sleep(SERVER_TIMEOUT * 2).await;
            if self.is_needless().await {
                return Ok(());
            }
        }
        Err(failure)
    }

    /// Whether the pod is gone, or is as the write would leave it. The watch will show that.
    async fn is_needless(&self) -> bool {
        let mut backoff = Backoff::default();
        let stored = loop {
            let turn = self.repeats.acquire().await;
            let read = api::get::<Stored>(&self.leader.client, &paths::pod(self.job.pod())).await;
            drop(turn);
            match read {
                Ok(stored) => break stored,
                Err(failure) => backoff.wait(&failure).await,
            }
        };
        let Some(Stored { metadata, spec }) = stored else { return true };
        let is_held = spec.scheduling_gates.iter().any(|gate| gate.name == marks::GATE);
        metadata.uid != Some(self.job.pod().uid.to_string())
            || metadata.deletion_timestamp.is_some()
            || (self.job.is_release() && !is_held)
    }

    /// `Some` if the answer that a release rests on is no longer the same.
    async fn withdrawal(&self) -> Option<JobResult> {
        let PodJob::Release(release) = &self.job else { return None };
        let (lookup, expected) = release.provided.as_ref()?;
        let answer = lookups::answer(&self.leader.client, lookup).await;
        // With no answer the room goes to others for a while, as after a refusal.
        let outcome = if answer == Answer::Unavailable { Outcome::Refused } else { Outcome::Withdrawn };
        (answer != *expected).then(|| JobResult {
            change: Some(Change::Answer(lookup.run.clone(), answer)),
            write: Some((release.pod.uid, outcome)),
            ..JobResult::default()
        })
    }

    fn conclude(self, result: Result<(), Failure>) -> JobResult {
        let (counters, pod) = (&self.leader.metrics.counters, self.job.pod());
        let mut events = Vec::new();
        match (&self.job, &result) {
            (PodJob::Release(release), Ok(())) => {
                let role = if release.role == Role::Driver { "driver" } else { "executor" };
                let waited = (release.at - release.created).max(0);
                self.leader.health.wait.with_label_values(&[role]).observe(waited as f64 / 1000.0);
                if let Some(stamp) = release.stamp.as_ref().filter(|_| release.is_start) {
                    counters.count_start(&QuotaKey::new(&pod.namespace, &stamp.quota), waited);
                }
            }
            (PodJob::Evict(evictor), Ok(())) => {
                let Eviction { quota, why, driver, .. } = &*evictor.eviction;
                tracing::info!(namespace = %pod.namespace, pod = %pod.name, why, "evicted an executor");
                counters.count_preemption(quota);
                events.push(Event::on_pod(pod, pod.uid, "Preempted", format!("Evicted: {why}.")));
                if let Some(driver) = driver {
                    let message = format!("Lost executor {}: {why}. Its tasks are run again.", pod.name);
                    events.push(Event::on_pod(driver, pod.uid, "ExecutorPreempted", message));
                }
            }
            (PodJob::Evict(evictor), Err(failure)) => {
                let message = format!("Could not be evicted, though {}: {failure}", evictor.eviction.why);
                events.push(Event::on_pod(pod, pod.uid, "PreemptionRefused", message));
            }
            (PodJob::Verify { .. }, Ok(())) => {}
            (job, Err(failure)) => {
                let what = if job.is_release() { "a release" } else { "an eviction" };
                tracing::warn!(namespace = %pod.namespace, pod = %pod.name, %failure, "{what} was refused");
            }
        }
        let outcome = if result.is_ok() { Outcome::Done } else { Outcome::Refused };
        let mut job_result = JobResult { write: Some((pod.uid, outcome)), events, ..JobResult::default() };
        if let Self { job: PodJob::Evict(evictor), leader, .. } = self {
            job_result.later = Some(Box::pin(async move {
                evictor.follow_up(&leader, outcome == Outcome::Done).await;
                JobResult::default()
            }));
        }
        job_result
    }
}

pub(super) async fn carry_out(leader: LeaderClient, job: PodJob, repeats: Arc<Semaphore>) -> JobResult {
    let write = Write { leader, job, repeats };
    if let Some(withdrawn) = write.withdrawal().await {
        return withdrawn;
    }
    match write.attempt().await {
        Err(failure) if !matches!(write.job, PodJob::Verify { .. }) => {
            let later = async move {
                let result = write.repeat(failure).await;
                write.conclude(result)
            };
            JobResult { later: Some(Box::pin(later)), ..JobResult::default() }
        }
        result => write.conclude(result),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disruption_budget_ends_an_eviction_and_throttling_does_not_whatever_they_say() {
        let ends = |code, causes: &[&str], is_release| {
            let causes = causes.iter().map(|cause| cause.to_string()).collect();
            is_final(&Failure { code: Some(code), causes, ..Failure::unanswered("disruption budget") }, is_release)
        };
        assert!(ends(429, &["DisruptionBudget"], false) && ends(500, &[], false));
        assert!(!ends(429, &[], false) && !ends(500, &[], true));
    }
}
