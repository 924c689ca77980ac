//! Finds out whether new pods really get the gate.
//!
//! The right to create pods would be a right to do almost anything, so the probe is an event. It has an executor's
//! label, and the chart sends it through the very webhook or policy that gates executors. It is never stored.

use std::fmt;

use http::Method;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client};
use serde::de::IgnoredAny;
use serde_json::json;
use sparkquota_footprint::launcher::Object;
use sparkquota_footprint::marks;

use crate::api::{self, Failure};

/// The names that the chart gives.
pub const WEBHOOK_CONFIGURATION: &str = "sparkquota";
const GATE_POLICY: &str = "sparkquota-gate";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Webhook,
    Policy,
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Webhook { "the webhook" } else { "a MutatingAdmissionPolicy" })
    }
}

/// What is registered to add the gate to new pods.
pub async fn find_gate(client: &Client) -> Result<Option<Gate>, Failure> {
    let group = "/apis/admissionregistration.k8s.io";
    let configuration = Api::<MutatingWebhookConfiguration>::all(client.clone()).get_opt(WEBHOOK_CONFIGURATION).await?;
    let webhooks = configuration.and_then(|found| found.webhooks);
    let mut trusted = webhooks.iter().flatten().filter(|webhook| webhook.client_config.ca_bundle.is_some());
    if trusted.any(|webhook| webhook.name.starts_with("pods.")) {
        return Ok(Some(Gate::Webhook));
    }
    for version in ["v1", "v1beta1"] {
        let exists =
            async |kind| api::get::<IgnoredAny>(client, &format!("{group}/{version}/{kind}/{GATE_POLICY}")).await;
        if exists("mutatingadmissionpolicybindings").await?.is_some()
            && exists("mutatingadmissionpolicies").await?.is_some()
        {
            return Ok(Some(Gate::Policy));
        }
    }
    Ok(None)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Probed {
    Gated(Gate),
    /// It is registered, and did nothing.
    Unreachable(Gate),
    Missing,
    /// The probe was not let in, so nothing is known.
    Refused,
}

/// `namespace` must have our label.
pub(super) async fn probe(client: &Client, namespace: &str) -> Result<Probed, Failure> {
    let event = json!({
        "metadata": {"name": "sparkquota-probe", "labels": {marks::SPARK_ROLE: "executor"}},
        "eventTime": MicroTime(Timestamp::now()),
        "reportingController": "sparkquota.io/operator",
        "reportingInstance": "probe",
        "action": "Probe",
        "reason": "Probe",
        "type": "Normal",
        "regarding": {"kind": "Pod", "namespace": namespace, "name": "sparkquota-probe"},
    });
    let path = format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events?dryRun=All");
    let admitted = match api::store::<Object>(client, Method::POST, &path, &event).await {
        Ok(admitted) => admitted,
        Err(failure) if failure.is(401) || failure.is(429) => return Err(failure),
        Err(failure) if failure.is_refusal() => {
            tracing::debug!(namespace, %failure, "the probe was refused");
            return Ok(Probed::Refused);
        }
        // A webhook's timeout may be longer than ours. If the API server itself is away, the next request fails too.
        Err(_) => Object::default(),
    };
    Ok(match admitted.metadata.annotation(marks::GATED_BY) {
        Some("webhook") => Probed::Gated(Gate::Webhook),
        Some(_) => Probed::Gated(Gate::Policy),
        None => find_gate(client).await?.map_or(Probed::Missing, Probed::Unreachable),
    })
}
