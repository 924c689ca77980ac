//! Watches everything but pods, as JSON, through kube's watcher.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{Namespace, Node, Pod, ResourceQuota, ResourceQuotaSpec};
use kube::Api;
use kube::api::{ApiResource, GroupVersionKind, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube_runtime::watcher::{self, Event, watcher};
use serde::Deserialize;
use sparkquota_crd::{SparkQuota, SparkQuotaPool};
use sparkquota_footprint::launcher::{Declared, Object};
use sparkquota_footprint::{Labels, Resource, Resources, marks};
use sparkquota_ledger::Millis;

use super::{Input, Source, Watcher};
use crate::api::{Backoff, Failure};
use crate::{PoolObject, QuotaObject, amounts};

/// How often to look whether a CRD has been installed.
const LOOK_AGAIN: Duration = Duration::from_secs(3);

/// Namespace and name. The namespace of a cluster-scoped object is empty.
pub(crate) type ObjectName = (String, String);

pub(crate) enum Item {
    Declared(Box<Declared>),
    Quota(Box<QuotaObject>),
    Pool(Box<PoolObject>),
    Node(NodeFacts),
    Namespace(NamespaceMarks),
    /// A ResourceQuota that counts Spark's pods.
    Overlap,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamespaceMarks {
    /// Since when its pods are gated; `None` if its marks are not as we write them.
    pub since: Option<Millis>,
    pub quota_labels: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodeFacts {
    pub labels: Labels,
    pub allocatable: Resources,
}

impl Source {
    pub fn api(self) -> ApiResource {
        match self {
            Self::Quotas => ApiResource::erase::<SparkQuota>(&()),
            Self::Pools => ApiResource::erase::<SparkQuotaPool>(&()),
            Self::Nodes => ApiResource::erase::<Node>(&()),
            Self::Namespaces => ApiResource::erase::<Namespace>(&()),
            Self::ResourceQuotas => ApiResource::erase::<ResourceQuota>(&()),
            Self::Declared(launcher) if let Some(kind) = launcher.kind() => ApiResource::from_gvk_with_plural(
                &GroupVersionKind::gvk(kind.group, kind.version, kind.kind),
                kind.plural,
            ),
            Self::Pods(_) | Self::Declared(_) => ApiResource::erase::<Pod>(&()),
        }
    }

    /// `None` for an object that is of no concern.
    fn reduce(self, object: &Object) -> Option<Item> {
        #[derive(Default, Deserialize)]
        struct NodeStatus {
            allocatable: BTreeMap<String, String>,
        }
        let meta = &object.metadata;
        match self {
            Self::Pods(_) => None,
            Self::Declared(launcher) => Some(Item::Declared(Box::new(launcher.kind()?.reduce(object)))),
            Self::Quotas => Some(Item::Quota(Box::new(QuotaObject::of(object)))),
            Self::Pools => Some(Item::Pool(Box::new(PoolObject::of(object)))),
            Self::Nodes => {
                let all = amounts::from_figures(&object.status::<NodeStatus>().ok()?.allocatable);
                let allocatable = all.iter().filter(|(resource, _)| resource.is_compute());
                let allocatable = allocatable.map(|(resource, amount)| (resource.clone(), amount)).collect();
                Some(Item::Node(NodeFacts { labels: meta.labels.iter().collect(), allocatable }))
            }
            Self::Namespaces => {
                let is_ours = meta.labels.get(marks::ENFORCE_LABEL).is_some_and(|value| value.0 == "true");
                let since = meta.annotation(marks::ENFORCED_SINCE).and_then(|seconds| seconds.parse::<u32>().ok());
                Some(Item::Namespace(NamespaceMarks {
                    since: since.filter(|_| is_ours).map(|seconds| Millis::from(seconds) * 1000),
                    quota_labels: meta.annotation(marks::QUOTA_LABELS).unwrap_or_default().to_owned(),
                }))
            }
            Self::ResourceQuotas => counts_spark_pods(&object.spec().ok()?).then_some(Item::Overlap),
        }
    }
}

/// Spark's pods have requests and no deadline. A scope by priority class is how administrators leave them out.
fn counts_spark_pods(spec: &ResourceQuotaSpec) -> bool {
    let selected = spec.scope_selector.iter().flat_map(|selector| selector.match_expressions.iter().flatten());
    let mut scopes = spec.scopes.iter().flatten().chain(selected.map(|expression| &expression.scope_name));
    let is_of_pods = |key: &String| {
        let name = ["requests.", "limits.", "count/"].iter().find_map(|prefix| key.strip_prefix(prefix));
        let resource = Resource::named(name.unwrap_or(key));
        Resource::BASIC.contains(&resource)
            || resource.is_bytes()
            || (key.starts_with("requests.") && key.contains('/'))
    };
    scopes.all(|scope| scope == "NotBestEffort" || scope == "NotTerminating")
        && spec.hard.iter().flatten().any(|(key, _)| is_of_pods(key))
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
        let (mut known, mut backoff) = (BTreeSet::new(), Backoff::default());
        loop {
            let Err(failure) = self.list_and_watch(source, &mut known).await;
            if failure.is(404) {
                let gone = std::mem::take(&mut known).into_iter().map(|name| (name, None));
                self.send(Input::Objects(source, gone.collect())).await;
                self.send(Input::Failing(source, failure)).await;
                tokio::time::sleep(LOOK_AGAIN).await;
            } else {
                self.send(Input::Failing(source, failure.clone())).await;
                backoff.wait(&failure).await;
            }
        }
    }

    async fn list_and_watch(&self, source: Source, known: &mut BTreeSet<ObjectName>) -> Result<Infallible, Failure> {
        let api: Api<Watched> = match (&self.namespace, source) {
            (None, _) | (_, Source::Pools | Source::Nodes | Source::Namespaces) => {
                Api::all_with(self.client.clone(), &source.api())
            }
            (Some(namespace), _) => Api::namespaced_with(self.client.clone(), namespace, &source.api()),
        };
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
                    listed = known.iter().map(|name| (name.clone(), None)).collect();
                    continue;
                }
                Event::InitApply(watched) => {
                    listed.insert(watched.name(), source.reduce(&watched.object));
                    continue;
                }
                Event::InitDone => std::mem::take(&mut listed).into_iter().collect(),
                Event::Apply(watched) => vec![(watched.name(), source.reduce(&watched.object))],
                Event::Delete(watched) => vec![(watched.name(), None)],
            };
            for (name, item) in &changes {
                if item.is_some() {
                    known.insert(name.clone())
                } else {
                    known.remove(name)
                };
            }
            if is_list {
                self.send(Input::Following(source)).await;
            }
            self.send(Input::Objects(source, changes)).await;
        }
        Err(Failure::unanswered("the watch ended"))
    }
}
