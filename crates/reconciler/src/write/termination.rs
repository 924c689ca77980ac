//! Ends an application that has reached a time limit, in such a way that nothing starts it again.

use serde::Deserialize;
use serde_json::json;
use sparkquota_footprint::launcher::Kind;
use sparkquota_footprint::marks;
use sparkquota_ledger::{Subject, SubjectKind, Termination};

use super::{Event, JobResult, paths};
use crate::api::{self, Failure, Written};
use crate::health::WriteKind;
use crate::leader_client::LeaderClient;

#[derive(Deserialize)]
struct Stored {
    spec: Suspension,
}

#[derive(Deserialize)]
struct Suspension {
    suspend: Option<bool>,
}

/// `quota_uid` is for an event on the quota, which outlasts the application.
pub(super) async fn carry_out(leader: LeaderClient, ending: Box<Termination>, quota_uid: Option<String>) -> JobResult {
    let driver = &ending.driver;
    let (reason, outcome) = match leader.write(WriteKind::Termination, end(&leader, &ending)).await {
        Ok(None) => return JobResult::default(),
        Ok(Some(how)) => {
            tracing::info!(namespace = %driver.namespace, pod = %driver.name, why = ending.message, "ended an application");
            (ending.reason, how.to_owned())
        }
        Err(failure) => ("EndRefused", format!("It could not be ended: {failure}")),
    };
    let message = format!("{} {outcome}", ending.message);
    JobResult { events: Event::of_termination(&ending, quota_uid.as_deref(), reason, &message), ..JobResult::default() }
}

/// Returns how, as a sentence. `None` if the driver has gone meanwhile: a run that was started since must be left alone.
async fn end(leader: &LeaderClient, ending: &Termination) -> Result<Option<&'static str>, Failure> {
    let (driver, uid) = (&ending.driver, ending.driver.uid.to_string());
    let driver_path = paths::pod(driver);
    if api::get::<Written>(&leader.client, &driver_path).await?.is_none_or(|pod| pod.metadata.uid != uid) {
        return Ok(None);
    }
    let mut how = "Its driver was deleted.";
    if let Some(resource @ Subject { kind: SubjectKind::Declared(kind), .. }) = &ending.resource {
        let path = path_of(kind, &driver.namespace, &resource.name);
        if !ending.is_scheduled && suspend(leader, &path, resource, &ending.message).await? {
            return Ok(Some("It was suspended; set spec.suspend to false to run it again."));
        }
        api::delete_exactly(&leader.client, &path, &resource.uid.to_string()).await?;
        how = "Its SparkApplication was deleted.";
    }
    api::delete_exactly(&leader.client, &driver_path, &uid).await?;
    Ok(Some(how))
}

fn path_of(kind: &Kind, namespace: &str, name: &str) -> String {
    format!("/apis/{}/namespaces/{namespace}/{}/{name}", kind.api_version(), kind.plural)
}

/// False if its operator is too old to have the field, which the API server then drops.
async fn suspend(leader: &LeaderClient, path: &str, resource: &Subject, why: &str) -> Result<bool, Failure> {
    let metadata = json!({"uid": resource.uid.to_string(), "annotations": {marks::ENDED: why}});
    let patch = json!({"metadata": metadata, "spec": {"suspend": true}});
    let path = format!("{path}?fieldManager=sparkquota");
    let stored: Stored = api::patch_and_read(&leader.client, &path, &patch).await?;
    Ok(stored.spec.suspend == Some(true))
}
