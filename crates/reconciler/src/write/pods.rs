//! Releases and evictions.

use http::Method;
use serde_json::{Value, json};
use sparkquota_footprint::{Role, Stamp, marks};
use sparkquota_ledger::{Change, Effect, Millis, PodRef};

use super::{Aftermath, Event, Pen};
use crate::api::{self, Backoff, Failure};

/// Whatever grace period a victim asks for, the starved quota waits no longer than this.
const EVICTION_GRACE_SECONDS: u32 = 30;

/// Removes our gate by name and no other. The UID makes the patch fail on a newer pod of the same name.
/// Without a stamp, any that the pod's author wrote are cleared.
pub(crate) fn release_patch(uid: &str, stamp: Option<(&Stamp, Millis)>) -> Value {
    let annotations = json!({
        marks::QUOTA: stamp.map(|(stamp, _)| &stamp.quota),
        marks::FLOOR: stamp.and_then(|(stamp, _)| stamp.floor.as_ref()).map(|floor| floor.to_list()),
        marks::RELEASED: stamp.map(|(_, at)| (at / 1000).to_string()),
    });
    json!({
        "metadata": {"uid": uid, "annotations": annotations},
        "spec": {"schedulingGates": [{"$patch": "delete", "name": marks::GATE}]},
    })
}

fn path(pod: &PodRef) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.namespace, pod.name)
}

/// Repeats a write until it is known to have happened, or not to have. After an attempt that got no clear answer, a
/// refusal proves nothing about that attempt, so it goes on.
async fn insist<T, F>(
    pen: &Pen,
    kind: &str,
    is_final: fn(&Failure) -> bool,
    write: impl Fn() -> F,
) -> Result<(), Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let (mut backoff, mut in_doubt) = (Backoff::default(), false);
    loop {
        let Err(failure) = pen.once(kind, write()).await else { return Ok(()) };
        let is_replaced = failure.message.contains("metadata.uid") || failure.message.contains("UID in");
        if failure.is(404) || is_replaced {
            // The watch will show it gone.
            return Ok(());
        }
        if is_final(&failure) && !in_doubt {
            return Err(failure);
        }
        if !failure.is_refusal() && !std::mem::replace(&mut in_doubt, true) {
            tracing::warn!(kind, %failure, "a write got no clear answer; repeating it");
        }
        backoff.wait(&failure).await;
    }
}

pub(super) async fn carry_out(pen: Pen, effect: Effect) -> Aftermath {
    match effect {
        Effect::Release { pod, role, stamp, at, created } => {
            let patch = release_patch(&pod.uid.to_string(), stamp.as_ref().map(|stamp| (stamp, at)));
            let path = format!("{}?fieldManager=sparkquota-{}", path(&pod), pen.term);
            let is_final =
                |failure: &Failure| failure.is_refusal() && ![401, 409, 429].into_iter().any(|code| failure.is(code));
            match insist(&pen, "release", is_final, || api::patch(&pen.client, &path, api::STRATEGIC_PATCH, &patch))
                .await
            {
                Ok(()) => {
                    let role = if role == Role::Driver { "driver" } else { "executor" };
                    pen.health.wait.with_label_values(&[role]).observe((at - created).max(0) as f64 / 1000.0);
                    Aftermath::default()
                }
                Err(failure) => {
                    // What follows the first line may be a diff of the pod, with its environment.
                    let failure = failure.message.lines().next().unwrap_or_default();
                    tracing::warn!(namespace = %pod.namespace, pod = %pod.name, failure, "a release was refused");
                    Aftermath { change: Some(Change::ReleaseRefused(pod.uid)), event: None }
                }
            }
        }
        Effect::Evict { pod, quota, why } => {
            let options =
                json!({"preconditions": {"uid": pod.uid.to_string()}, "gracePeriodSeconds": EVICTION_GRACE_SECONDS});
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}, "deleteOptions": options});
            let path = format!("{}/eviction", path(&pod));
            // A pod under two disruption budgets is refused with 500.
            let is_final = |failure: &Failure| failure.is_refusal() || failure.message.contains("PodDisruptionBudget");
            match insist(&pen, "eviction", is_final, || {
                api::store::<api::Written>(&pen.client, Method::POST, &path, &eviction)
            })
            .await
            {
                Ok(()) => {
                    tracing::info!(namespace = %pod.namespace, pod = %pod.name, why, "evicted an executor");
                    pen.health.preemptions.with_label_values(&[&*quota.namespace, &*quota.name]).inc();
                    Aftermath {
                        change: None,
                        event: Some(Event::on_pod(&pod, "Preempted", format!("Evicted: {why}."))),
                    }
                }
                Err(failure) => {
                    let message = format!("Could not be evicted, though {why}: {failure}");
                    let event = Some(Event::on_pod(&pod, "PreemptionRefused", message));
                    Aftermath { change: Some(Change::EvictionRefused(pod.uid)), event }
                }
            }
        }
        _ => Aftermath::default(),
    }
}
