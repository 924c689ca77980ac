//! Kubernetes events. kube's recorder would fold a repeat into the first and keep its old numbers, so each is created.

use std::hash::Hash;
use std::sync::Arc;

use http::Method;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1 as events;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;
use sparkquota_footprint::launcher::kubeflow;
use sparkquota_footprint::{Uid, excerpt};
use sparkquota_ledger::{Abandoned, Notice, PodRef, QuotaKey, Subject, SubjectKind, Termination};

use super::JobResult;
use crate::api::{self, Backoff};
use crate::health::WriteKind;
use crate::leader_client::LeaderClient;
use crate::stored::{API_VERSION, Target, Transition};

/// The API server refuses a note over 1 kB.
const LONGEST_NOTE: usize = 1020;
const ATTEMPTS: usize = 5;

pub(crate) struct Event {
    pub namespace: Arc<str>,
    name: String,
    regarding: ObjectReference,
    reason: &'static str,
    warning: bool,
    note: String,
}

fn reference(api_version: &str, kind: &str, namespace: Option<&str>, name: &str, uid: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some(api_version.to_owned()),
        kind: Some(kind.to_owned()),
        namespace: namespace.map(str::to_owned),
        name: Some(name.to_owned()),
        uid: Some(uid.to_owned()),
        ..ObjectReference::default()
    }
}

fn pod_reference(pod: &PodRef) -> ObjectReference {
    reference("v1", "Pod", Some(&pod.namespace), &pod.name, &pod.uid.to_string())
}

fn quota_reference(quota: &QuotaKey, uid: &str) -> ObjectReference {
    reference(API_VERSION, "SparkQuota", Some(&quota.namespace), &quota.name, uid)
}

fn subject_reference(namespace: &str, subject: &Subject) -> ObjectReference {
    let (api_version, kind) = match subject.kind {
        SubjectKind::Pod => ("v1".to_owned(), "Pod"),
        SubjectKind::Declared(kind) => (kind.api_version(), kind.kind),
        SubjectKind::SparkConnect => (kubeflow::CONNECT_API_VERSION.to_owned(), kubeflow::CONNECT_KIND),
    };
    reference(&api_version, kind, Some(namespace), &subject.name, &subject.uid.to_string())
}

impl Event {
    /// A warning, which names the plugin's `command` that says more.
    ///
    /// Its name follows from the object and the `occasion`, so a retry or a new leader cannot send it twice.
    fn new(
        regarding: ObjectReference,
        occasion: impl Hash,
        reason: &'static str,
        message: &str,
        command: &str,
    ) -> Self {
        let mut checksum = crc32fast::Hasher::new();
        (&regarding.uid, reason, occasion).hash(&mut checksum);
        let name = regarding.name.as_deref().unwrap_or_default();
        let prefix = name.get(..200).unwrap_or(name).trim_end_matches(['-', '.']);
        let scope = regarding.namespace.as_ref().map(|namespace| format!(" -n {namespace}")).unwrap_or_default();
        let more = format!(" See: kubectl sparkquota {command}{scope}");
        Self {
            namespace: regarding.namespace.as_deref().unwrap_or("default").into(),
            name: format!("{prefix}.{:08x}", checksum.finalize()),
            note: excerpt(message, LONGEST_NOTE - more.len()) + &more,
            regarding,
            reason,
            warning: true,
        }
    }

    pub fn of(notice: &Notice) -> Self {
        let (regarding, command) =
            (subject_reference(&notice.namespace, &notice.subject), format!("explain {}", notice.app));
        Self {
            warning: notice.warning,
            ..Self::new(regarding, notice.occasion, notice.reason, &notice.message, &command)
        }
    }

    /// `about` is the pod that it tells of, which may be another.
    pub fn on_pod(pod: &PodRef, about: Uid, reason: &'static str, message: String) -> Self {
        Self::new(pod_reference(pod), about, reason, &message, "top")
    }

    /// On the driver and, since nobody may think to ask for the events of a pod that is gone, on its quota.
    pub fn of_abandoned(driver: &Abandoned, quota_uid: Option<&str>) -> Vec<Self> {
        let Abandoned { pod, quota, waited, gateway } = driver;
        let cause = gateway.map_or("Whatever submitted it may have a start timeout", |gateway| gateway.gives_up);
        let message = format!("Driver {} was deleted after waiting {} s. {cause}.", pod.name, waited / 1000);
        let objects = quota_uid.map(|uid| quota_reference(quota, uid)).into_iter().chain([pod_reference(pod)]);
        objects.map(|object| Self::new(object, pod.uid, "DeletedWhileHeld", &message, "history")).collect()
    }

    /// On the driver, its SparkApplication and its quota.
    pub fn of_termination(
        ending: &Termination,
        quota_uid: Option<&str>,
        reason: &'static str,
        message: &str,
    ) -> Vec<Self> {
        let mut objects = vec![pod_reference(&ending.driver)];
        objects.extend(ending.resource.as_ref().map(|resource| subject_reference(&ending.driver.namespace, resource)));
        objects.extend(quota_uid.map(|uid| quota_reference(&ending.quota, uid)));
        objects.into_iter().map(|object| Self::new(object, ending.driver.uid, reason, message, "history")).collect()
    }

    /// `version` is that of the status which made the transition.
    pub fn of_transition(target: &Target, uid: &str, version: u64, transition: Transition) -> Self {
        let Transition { reason, warning, message, kind } = transition;
        let (regarding, command) = match target {
            Target::Quota(key) => (quota_reference(key, uid), kind.words().command),
            Target::Pool(name) => (reference(API_VERSION, target.kind(), None, name, uid), "tree"),
        };
        Self { warning, ..Self::new(regarding, version, reason, &message, command) }
    }

    pub(super) async fn send(self, leader: LeaderClient) -> JobResult {
        let event = events::Event {
            metadata: ObjectMeta { name: Some(self.name), ..ObjectMeta::default() },
            event_time: Some(MicroTime(Timestamp::now())),
            reporting_controller: Some("sparkquota.io/operator".to_owned()),
            reporting_instance: Some(excerpt(&leader.identity, 120)),
            action: Some(self.reason.to_owned()),
            reason: Some(self.reason.to_owned()),
            type_: Some(if self.warning { "Warning" } else { "Normal" }.to_owned()),
            regarding: Some(self.regarding),
            note: Some(self.note),
            ..events::Event::default()
        };
        let path = format!("/apis/events.k8s.io/v1/namespaces/{}/events", self.namespace);
        let mut backoff = Backoff::default();
        for _ in 0..ATTEMPTS {
            match leader.write(WriteKind::Event, api::write(&leader.client, Method::POST, &path, &event)).await {
                Err(failure) if !failure.is_refusal() || failure.is(429) => backoff.wait(&failure).await,
                Err(failure) if !failure.is(409) => {
                    tracing::warn!(namespace = %self.namespace, %failure, "an event was refused");
                    break;
                }
                _ => break,
            }
        }
        JobResult::default()
    }
}
