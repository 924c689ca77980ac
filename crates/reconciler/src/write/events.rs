//! Kubernetes events. kube's recorder would fold a repeat into the first and keep its old numbers, so each is created.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use sparkquota_footprint::{Uid, excerpt};
use sparkquota_ledger::{Abandoned, Notice, PodRef};

use super::{Aftermath, Pen};
use crate::api::{self, Backoff};
use crate::status::{API_VERSION, Target};

/// The API server refuses a note over 1 kB.
const LONGEST_NOTE: usize = 1020;
const ATTEMPTS: usize = 5;

pub(crate) struct Event {
    pub namespace: Arc<str>,
    name: String,
    regarding: Value,
    reason: &'static str,
    warning: bool,
    message: String,
}

impl Event {
    /// The name follows from the object and the `occasion`, so a retry or a new leader cannot send it twice.
    fn new(
        namespace: Option<&Arc<str>>,
        object: [&str; 4],
        occasion: impl Hash,
        reason: &'static str,
        warning: bool,
        message: String,
    ) -> Self {
        let [api_version, kind, name, uid] = object;
        let mut hasher = DefaultHasher::new();
        (uid, reason, occasion).hash(&mut hasher);
        let prefix = name.get(..200).unwrap_or(name).trim_end_matches(['-', '.']);
        Self {
            namespace: namespace.cloned().unwrap_or_else(|| "default".into()),
            name: format!("{prefix}.{:016x}", hasher.finish()),
            regarding: json!({"apiVersion": api_version, "kind": kind, "namespace": namespace.map(|name| &**name), "name": name, "uid": uid}),
            reason,
            warning,
            message: excerpt(&message, LONGEST_NOTE),
        }
    }

    pub fn of(notice: &Notice) -> Self {
        let subject = &notice.subject;
        let (api_version, kind) = subject.kind.map_or(("v1".to_owned(), "Pod"), |kind| (kind.api_version(), kind.kind));
        let object = [&api_version, kind, &subject.name, &subject.uid.to_string()];
        Self::new(
            Some(&notice.namespace),
            object,
            notice.occasion,
            notice.reason,
            notice.warning,
            notice.message.clone(),
        )
    }

    /// A warning. `about` is the pod that it tells of, which may be another.
    pub fn on_pod(pod: &PodRef, about: Uid, reason: &'static str, message: String) -> Self {
        Self::new(Some(&pod.namespace), ["v1", "Pod", &pod.name, &pod.uid.to_string()], about, reason, true, message)
    }

    /// On the driver and, since nobody may think to ask for the events of a pod that is gone, on its quota.
    pub fn of_abandoned(driver: &Abandoned, quota_uid: Option<&str>) -> Vec<Self> {
        const REASON: &str = "DeletedWhileHeld";
        let Abandoned { pod, quota, waited, gateway } = driver;
        let cause = gateway.map_or("Whatever submitted it may have a start timeout", |gateway| gateway.gives_up);
        let message = format!("Driver {} was deleted after waiting {} s. {cause}.", pod.name, waited / 1000);
        let on_quota = quota_uid.map(|uid| {
            let object = [API_VERSION, "SparkQuota", &quota.name, uid];
            Self::new(Some(&quota.namespace), object, pod.uid, REASON, true, message.clone())
        });
        on_quota.into_iter().chain([Self::on_pod(pod, pod.uid, REASON, message)]).collect()
    }

    /// `version` is that of the status which made the transition.
    pub fn about(
        target: &Target,
        uid: &str,
        version: u64,
        reason: &'static str,
        warning: bool,
        message: String,
    ) -> Self {
        let namespace = target.quota().map(|key| &key.namespace);
        Self::new(namespace, [API_VERSION, target.kind(), target.name(), uid], version, reason, warning, message)
    }

    pub(super) async fn send(self, pen: Pen) -> Aftermath {
        let event = json!({
            "metadata": {"name": self.name},
            "eventTime": MicroTime(Timestamp::now()),
            "reportingController": "sparkquota.io/operator",
            "reportingInstance": excerpt(&pen.identity, 120),
            "action": self.reason,
            "reason": self.reason,
            "type": if self.warning { "Warning" } else { "Normal" },
            "regarding": self.regarding,
            "note": self.message,
        });
        let path = format!("/apis/events.k8s.io/v1/namespaces/{}/events", self.namespace);
        let mut backoff = Backoff::default();
        for _ in 0..ATTEMPTS {
            match pen.once("event", api::store::<api::Written>(&pen.client, Method::POST, &path, &event)).await {
                Err(failure) if !failure.is_refusal() || failure.is(429) => backoff.wait(&failure).await,
                Err(failure) if !failure.is(409) => {
                    tracing::warn!(namespace = %self.namespace, %failure, "an event was refused");
                    break;
                }
                _ => break,
            }
        }
        Aftermath::default()
    }
}
