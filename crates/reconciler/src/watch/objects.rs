//! Watches everything but pods, as JSON, through kube's watcher.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::time::Duration;

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{Namespace, Node, Pod, ResourceQuota};
use kube::api::{ApiResource, GroupVersionKind, ListParams, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube::{Api, Client};
use kube_runtime::watcher::{self, Event, watcher};
use serde::Deserialize;
use sparkquota_crd::{SparkQuota, SparkQuotaPool, SparkQuotaTemplate};
use sparkquota_footprint::launcher::Object;
use sparkquota_footprint::marks;

use super::{Input, Item, Source, Watcher};
use crate::api::{self, Backoff, Failure};

/// How often to look whether a CRD has been installed.
const LOOK_AGAIN: Duration = Duration::from_secs(3);

/// Namespace and name. The namespace of a cluster-scoped object is empty.
pub(crate) type ObjectName = (String, String);

/// The objects that a watch has passed on, as `namespace/name`. There are many, so each is one allocation.
#[derive(Default)]
struct Known(HashSet<Box<str>>);

impl Known {
    fn set(&mut self, (namespace, name): &ObjectName, is_known: bool) {
        let joined = format!("{namespace}/{name}");
        if is_known {
            self.0.insert(joined.as_str().into());
        } else {
            self.0.remove(joined.as_str());
        }
    }

    fn all_gone(&self) -> impl Iterator<Item = (ObjectName, Option<Item>)> {
        let names = self.0.iter().filter_map(|joined| joined.split_once('/'));
        names.map(|(namespace, name)| ((namespace.to_owned(), name.to_owned()), None))
    }
}

impl Source {
    pub fn api(self) -> ApiResource {
        match self {
            Self::Quotas => ApiResource::erase::<SparkQuota>(&()),
            Self::Pools => ApiResource::erase::<SparkQuotaPool>(&()),
            Self::Nodes => ApiResource::erase::<Node>(&()),
            Self::Templates => ApiResource::erase::<SparkQuotaTemplate>(&()),
            Self::Namespaces | Self::AllNamespaces => ApiResource::erase::<Namespace>(&()),
            Self::ResourceQuotas => ApiResource::erase::<ResourceQuota>(&()),
            Self::Declared(launcher) if let Some(kind) = launcher.kind() => ApiResource::from_gvk_with_plural(
                &GroupVersionKind::gvk(kind.group, kind.version, kind.kind),
                kind.plural,
            ),
            Self::Pods(_) | Self::Daemons | Self::Declared(_) => ApiResource::erase::<Pod>(&()),
        }
    }

    /// All that match the labels, in one namespace or in all, read once.
    pub async fn list(self, client: &Client, namespace: Option<&str>, labels: &str) -> Result<Vec<Object>, Failure> {
        let (params, mut objects) = (ListParams::default().labels(labels).limit(500), Vec::new());
        api::for_each(&self.api_in(client, namespace), params, |watched| objects.push(watched.object)).await?;
        Ok(objects)
    }

    fn api_in(self, client: &Client, namespace: Option<&str>) -> Api<Watched> {
        match (namespace, self) {
            (Some(namespace), Self::Quotas | Self::Declared(_) | Self::ResourceQuotas) => {
                Api::namespaced_with(client.clone(), namespace, &self.api())
            }
            _ => Api::all_with(client.clone(), &self.api()),
        }
    }
}

/// An [`Object`] in the form that kube's watcher needs.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Object")]
struct Watched {
    metadata: ObjectMeta,
    object: Object,
}

impl From<Object> for Watched {
    fn from(object: Object) -> Self {
        let resource_version = Some(object.metadata.resource_version.clone());
        Self { metadata: ObjectMeta { resource_version, ..ObjectMeta::default() }, object }
    }
}

impl Watched {
    fn name(&self) -> ObjectName {
        (self.object.metadata.namespace.clone(), self.object.metadata.name.clone())
    }
}

impl kube::Resource for Watched {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(api: &ApiResource) -> Cow<'_, str> {
        api.kind.as_str().into()
    }
    fn group(api: &ApiResource) -> Cow<'_, str> {
        api.group.as_str().into()
    }
    fn version(api: &ApiResource) -> Cow<'_, str> {
        api.version.as_str().into()
    }
    fn plural(api: &ApiResource) -> Cow<'_, str> {
        api.plural.as_str().into()
    }
    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl Watcher {
    /// Any error starts again from a list: only a finished list shows that the view is current again.
    pub(super) async fn follow_objects(self, source: Source) {
        let (mut known, mut backoff) = (Known::default(), Backoff::default());
        loop {
            let Err(failure) = self.list_and_watch(source, &mut known).await;
            if failure.is(404) {
                let gone = std::mem::take(&mut known).all_gone().collect();
                self.send(Input::Objects(source, gone)).await;
                self.send(Input::Failing(source, failure)).await;
                tokio::time::sleep(LOOK_AGAIN).await;
            } else {
                self.send(Input::Failing(source, failure.clone())).await;
                backoff.wait(&failure).await;
            }
        }
    }

    async fn list_and_watch(&self, source: Source, known: &mut Known) -> Result<Infallible, Failure> {
        let api = source.api_in(&self.client, self.namespace.as_deref());
        let config = watcher::Config::default().timeout(u32::try_from(self.renew_every.as_secs()).unwrap_or(u32::MAX));
        let config = match source {
            Source::Namespaces => config.labels(marks::ENFORCE_LABEL),
            // A page is held whole, and a tenant can make each of these 1 MB.
            Source::Declared(_) | Source::Nodes => config.page_size(40),
            _ => config.page_size(250),
        };
        let mut events = std::pin::pin!(watcher(api, config));
        // A list is passed on only when it is whole, together with what has vanished.
        let mut listed = BTreeMap::new();
        while let Some(event) = events.try_next().await.map_err(|error| Failure::caused_by(&error))? {
            let is_list = matches!(event, Event::InitDone);
            let changes = match event {
                Event::Init => {
                    listed = known.all_gone().collect();
                    continue;
                }
                Event::InitApply(watched) => {
                    listed.insert(watched.name(), Item::of(source, &watched.object));
                    continue;
                }
                Event::InitDone => std::mem::take(&mut listed).into_iter().collect(),
                Event::Apply(watched) => vec![(watched.name(), Item::of(source, &watched.object))],
                Event::Delete(watched) => vec![(watched.name(), None)],
            };
            for (name, item) in &changes {
                known.set(name, item.is_some());
            }
            if is_list {
                self.send(Input::Following(source)).await;
            }
            self.send(Input::Objects(source, changes)).await;
        }
        Err(Failure::unanswered("the watch ended"))
    }
}
