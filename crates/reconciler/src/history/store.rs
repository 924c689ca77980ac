//! The Kubernetes API as the store of one namespace's history.

use std::sync::Arc;

use http::Method;
use kube::Client;
use sparkquota_footprint::launcher::Object as ApiObject;
use sparkquota_history::{FORMAT, Known, Object, Page, Part, Place, Store, StoreError, Stored};

use super::objects::{self, FORMAT_LABEL, PART};
use crate::api::{self, FROM_CACHE, Failure, Listing};
use crate::health::WriteKind;
use crate::leader_client::LeaderClient;

const NOT_INSTALLED: &str = "its CRD is not installed: run `kubectl apply -f crds/`, or upgrade the Helm chart";

pub(super) struct ApiStore {
    pub leader: LeaderClient,
    pub namespace: Arc<str>,
}

impl ApiStore {
    fn path(&self, place: Place, part: Part) -> String {
        format!("{}/{}", objects::collection(place, Some(&self.namespace)), objects::name(place, &self.namespace, part))
    }

    fn failed(&self, verb: &str, place: Place, part: Part, failure: &Failure) -> StoreError {
        let why = if failure.is(404) { NOT_INSTALLED } else { &failure.message };
        StoreError::Failed(format!("cannot {verb} {}: {why}", self.name(place, part)))
    }
}

impl Store for ApiStore {
    fn name(&self, place: Place, part: Part) -> String {
        objects::title(place, &self.namespace, &objects::name(place, &self.namespace, part))
    }

    async fn read(&self, place: Place, part: Part) -> Result<Option<Stored>, StoreError> {
        let read = api::get::<ApiObject>(&self.leader.client, &self.path(place, part)).await;
        let Some(stored) = read.map_err(|failure| self.failed("read", place, part, &failure))? else { return Ok(None) };
        match objects::decode(&stored) {
            Ok(object) => Ok(Some(Stored { object, version: stored.metadata.resource_version })),
            Err(problem) => Err(StoreError::Unreadable(format!("{}: {problem}", self.name(place, part)))),
        }
    }

    async fn write(&self, place: Place, part: Part, object: &Object, version: Option<&str>) -> Result<(), StoreError> {
        let (method, path) = match version {
            Some(_) => (Method::PUT, self.path(place, part)),
            None => (Method::POST, objects::collection(place, Some(&self.namespace))),
        };
        let path = format!("{path}?fieldManager=sparkquota");
        let body = objects::encode(place, &self.namespace, part, object, version);
        match self.leader.write(WriteKind::History, api::write(&self.leader.client, method, &path, &body)).await {
            Ok(_) => Ok(()),
            // With a version, 404 says that the object was deleted since it was read.
            Err(failure) if failure.is(409) || (failure.is(404) && version.is_some()) => Err(StoreError::Conflict),
            Err(failure) if failure.is_gone() && place == Place::Namespace => Err(StoreError::NoNamespace),
            Err(failure) => Err(self.failed("write", place, part, &failure)),
        }
    }

    async fn delete(&self, place: Place, part: Part) -> Result<(), StoreError> {
        let deleted =
            self.leader.write(WriteKind::History, api::delete(&self.leader.client, &self.path(place, part))).await;
        deleted.map_err(|failure| self.failed("delete", place, part, &failure))
    }

    async fn pages(&self) -> Result<Vec<Page>, StoreError> {
        let collection = objects::collection(Place::Namespace, Some(&self.namespace));
        let path = format!("{collection}?labelSelector={PART}%3Druns,{FORMAT_LABEL}%3D{FORMAT}");
        let listed = api::list(&self.leader.client, &path, Listing::Metadata).await;
        let failed = |failure| StoreError::Failed(format!("cannot list history in {}: {failure}", self.namespace));
        let mut pages = Vec::new();
        for ApiObject { metadata, .. } in listed.map_err(failed)? {
            if let Some((_, part @ Part::Runs(_))) = objects::identify(Place::Namespace, &metadata)
                && let Some(as_of) = objects::as_of(&metadata)
            {
                pages.push(Page { part, as_of, bytes: objects::bytes_of(&metadata) });
            }
        }
        Ok(pages)
    }
}

/// The namespaces that have history, or had it before they were deleted.
pub(super) async fn list_known(client: &Client) -> Result<Vec<Known>, String> {
    let mut known = Vec::new();
    for place in [Place::Namespace, Place::Archive] {
        let path = format!("{}?{FROM_CACHE}&labelSelector={PART}%3Dcurrent", objects::collection(place, None));
        let listed = api::list(client, &path, Listing::Metadata).await;
        let why = |failure: Failure| if failure.is(404) { NOT_INSTALLED.to_owned() } else { failure.message };
        for ApiObject { metadata, .. } in listed.map_err(why)? {
            if let (Some((namespace, _)), Some(created)) = (objects::identify(place, &metadata), metadata.created()) {
                let bytes = objects::bytes_of(&metadata).max(1);
                known.push(Known { namespace: namespace.into(), bytes, created });
            }
        }
    }
    Ok(known)
}
