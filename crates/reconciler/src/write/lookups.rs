//! Answers the ledger's questions about objects that are not watched. Each is read once; the ledger asks again.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use serde::Deserialize;
use sparkquota_footprint::launcher::submit::{self, SettingsSource};
use sparkquota_footprint::{BadValue, Owner};
use sparkquota_ledger::{Answer, Change, Lookup, Question, RunRef};

use super::JobResult;
use super::lanes::Lanes;
use crate::api::{self, Failure};

/// The lookups under way. They only read, so they need no lease and outlast a term.
pub(crate) struct Lookups {
    client: Client,
    lanes: Lanes<Lookup>,
}

impl Lookups {
    pub fn new(client: Client) -> Self {
        Self { client, lanes: Lanes::new(64, 32) }
    }

    pub fn submit(&mut self, lookups: Vec<Lookup>) {
        for lookup in lookups {
            self.lanes.push(lookup.run.namespace.clone(), lookup);
        }
        self.lanes.dispatch(|lookup| {
            let client = self.client.clone();
            async move {
                let answer = answer(&client, &lookup).await;
                JobResult { change: Some(Change::Answer(lookup.run, answer)), ..JobResult::default() }
            }
        });
    }

    /// Nothing is lost if this is cancelled.
    pub async fn finished(&mut self) -> JobResult {
        self.lanes.finished().await
    }
}

pub(super) async fn answer(client: &Client, lookup: &Lookup) -> Answer {
    match try_answer(client, lookup).await {
        Ok(answer) => answer,
        Err(failure) if failure.is(403) => {
            if matches!(lookup.question, Question::Settings { .. }) {
                log_assumed_size(&lookup.run, &failure.message);
            }
            assumed_answer(&lookup.question)
        }
        Err(_) => Answer::Unavailable,
    }
}

/// For a question that cannot be looked up.
pub(crate) fn assumed_answer(question: &Question) -> Answer {
    match question {
        Question::Settings { .. } => Answer::Settings(None),
        // Releasing a leftover is the smaller harm.
        Question::Owner(_) => Answer::OwnerRuns,
    }
}

pub(crate) async fn try_answer(client: &Client, lookup: &Lookup) -> Result<Answer, Failure> {
    match &lookup.question {
        Question::Settings { source, spark_version } => settings(client, &lookup.run, source, spark_version).await,
        Question::Owner(owner) => check_owner(client, &lookup.run, owner).await,
    }
}

async fn read<T: serde::de::DeserializeOwned>(
    client: &Client,
    run: &RunRef,
    kind: &str,
    name: &str,
) -> Result<Option<T>, Failure> {
    if !api::is_name(name) {
        return Ok(None);
    }
    api::get(client, &format!("/api/v1/namespaces/{}/{kind}/{name}", run.namespace)).await
}

async fn check_owner(client: &Client, run: &RunRef, owner: &Owner) -> Result<Answer, Failure> {
    let Some(pod) = read::<Pod>(client, run, "pods", &owner.name).await? else { return Ok(Answer::OwnerGone) };
    let phase = pod.status.and_then(|status| status.phase);
    let has_ended = matches!(phase.as_deref(), Some("Succeeded" | "Failed"));
    Ok(if pod.metadata.uid == Some(owner.uid.to_string()) && !has_ended {
        Answer::OwnerRuns
    } else {
        Answer::OwnerGone
    })
}

#[derive(Deserialize)]
struct ConfigMap {
    #[serde(default)]
    data: BTreeMap<String, String>,
}

fn log_assumed_size(run: &RunRef, why: &str) {
    tracing::info!(namespace = %run.namespace, app = %run.app.id, why, "assuming one executor the size of the driver");
}

fn unreadable(run: &RunRef, why: &str) -> Answer {
    log_assumed_size(run, why);
    Answer::Settings(None)
}

fn without_value(bad: BadValue) -> String {
    format!("{} {}", bad.field, bad.problem)
}

/// The settings may hold secrets, so only the footprint leaves this function.
async fn settings(client: &Client, run: &RunRef, source: &SettingsSource, version: &str) -> Result<Answer, Failure> {
    let entry = |mut found: ConfigMap, name: &str, key: &str| {
        found.data.remove(key).ok_or_else(|| format!("ConfigMap {name} has no {key}"))
    };
    let Some(found) = read(client, run, "configmaps", &source.properties).await? else {
        return Ok(Answer::SettingsMissing(None));
    };
    let properties = entry(found, &source.properties, submit::PROPERTIES_KEY);
    let mut submission =
        match properties.and_then(|text| submit::from_properties(&text, version).map_err(without_value)) {
            Ok(submission) => submission,
            Err(why) => return Ok(unreadable(run, &why)),
        };
    let mut is_template_missing = false;
    if let Some(name) = &source.executor_template {
        let found = read(client, run, "configmaps", name).await?;
        let text = found.map(|found| entry(found, name, submit::TEMPLATE_KEY));
        match text.map(|text| submit::read_template(&text?).map_err(without_value)) {
            None => is_template_missing = true,
            Some(Ok(template)) => submission.executor.template = template,
            Some(Err(why)) => {
                tracing::warn!(namespace = %run.namespace, app = %run.app.id, why, "sizing executors without their template");
            }
        }
    }
    Ok(match submission.estimate().map(|estimate| Box::new(estimate.footprint())) {
        Ok(footprint) if is_template_missing => Answer::SettingsMissing(Some(footprint)),
        Ok(footprint) => Answer::Settings(Some(footprint)),
        Err(bad) => unreadable(run, &without_value(bad)),
    })
}
