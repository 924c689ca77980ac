//! Lists and watches pods as protobuf. kube speaks only JSON, which takes the API server over twice as long to encode.

use std::time::Duration;

use http::Request;
use http::header::ACCEPT;
use sparkquota_footprint::pod::{Pod, text};
use sparkquota_footprint::{BadValue, PodFacts, Uid};
use sparkquota_ledger::{Change, PodSet};

use super::protobuf::{self, ListMeta, Reader, Status};
use super::{Daemon, Input, Source, Watcher};
use crate::api::{self, Backoff, Bytes, Failure};

/// Small enough that a release never waits long behind a list.
const BATCH: usize = 128;
/// For lists from etcd, which the API server holds in memory page by page. Its cache ignores the limit.
const PAGE: usize = 2000;

/// How new a list must be.
enum Freshness {
    /// Whatever the API server's cache has; the watch brings the rest.
    Any,
    /// A relist must not take the view back in time.
    NotOlderThan(String),
    Present,
}

impl Watcher {
    pub(super) async fn follow_pods(mut self, source: Source) {
        let mut tickets = self.tickets.clone();
        let (mut version, mut relist, mut backoff) = (String::new(), Some(Freshness::Any), Backoff::default());
        loop {
            let step = match &relist {
                Some(freshness) => self.list(source, freshness).await.map(|listed| (version, relist) = (listed, None)),
                None => tokio::select! {
                    ended = self.watch(source, &mut version) => ended,
                    Ok(()) = tickets.changed(), if source == Source::Pods(PodSet::Spark) => {
                        relist = Some(Freshness::Present);
                        Ok(())
                    }
                },
            };
            let Err(failure) = step else { continue };
            relist = match relist {
                // 410: the pages have expired. 504: our version is newer than the API server's own.
                Some(_) if failure.is(410) || failure.is(504) => Some(Freshness::Present),
                // If etcd was restored meanwhile, a watch from our version would be accepted, and show nothing.
                None if !failure.is(429) => Some(Freshness::NotOlderThan(version.clone())),
                unchanged => unchanged,
            };
            self.send(Input::Failing(source, failure.clone())).await;
            backoff.wait(&failure).await;
        }
    }

    async fn open(&self, source: Source, query: &str) -> Result<Reader, Failure> {
        let namespace = self.namespace.as_ref().filter(|_| source != Source::Daemons);
        let scope = namespace.map_or_else(String::new, |namespace| format!("/namespaces/{namespace}"));
        let selector = match source {
            Source::Pods(PodSet::Spark) => "labelSelector=spark-role",
            _ => "labelSelector=%21spark-role&fieldSelector=status.phase%21%3DSucceeded,status.phase%21%3DFailed",
        };
        let request =
            Request::get(format!("/api/v1{scope}/pods?{selector}&{query}")).header(ACCEPT, protobuf::MEDIA_TYPE);
        let message = |body: &Bytes| Some(protobuf::decode::<Status>(protobuf::unwrap(body).ok()?).ok()?.message);
        api::send(&self.client, request, Vec::new(), message).await.map(Reader::new)
    }

    /// Returns the version from which to watch.
    async fn list(&mut self, source: Source, freshness: &Freshness) -> Result<String, Failure> {
        let (mut query, ticket) = match freshness {
            Freshness::Any => ("resourceVersion=0".to_owned(), 0),
            Freshness::NotOlderThan(version) => {
                (format!("resourceVersion={version}&resourceVersionMatch=NotOlderThan"), 0)
            }
            Freshness::Present => (format!("limit={PAGE}"), *self.tickets.borrow()),
        };
        let mut batch = Batch::of(source);
        if let Batch::Charged(set, changes) = &mut batch {
            changes.push(Change::Relisting(*set));
        }
        loop {
            let mut reader = self.open(source, &query).await?;
            let (end, mut meta) = (reader.open_list().await?, ListMeta::default());
            while let Some((field, bytes)) = reader.next_in_list(end).await? {
                match field {
                    1 => meta = protobuf::decode(bytes)?,
                    _ => self.add(&mut batch, protobuf::decode(bytes).as_ref()).await,
                }
                if let Batch::Charged(_, changes) = &mut batch
                    && changes.len() >= BATCH
                {
                    self.send(Input::Pods(std::mem::take(changes))).await;
                    // The engine runs on this thread too.
                    tokio::task::yield_now().await;
                }
            }
            if meta.next_page.is_empty() {
                match batch {
                    Batch::Charged(set, changes) => {
                        self.send(Input::Pods(changes)).await;
                        self.send(Input::PodsListed(set, ticket)).await;
                    }
                    Batch::Daemons(pods) => self.send(Input::Daemons { pods, are_all: true }).await,
                }
                return Ok(meta.resource_version);
            }
            query = format!("limit={PAGE}&continue={}", meta.next_page);
        }
    }

    /// Follows one watch to its end, keeping `version` at the last event passed on.
    async fn watch(&self, source: Source, version: &mut String) -> Result<(), Failure> {
        let seconds = self.renew_every.as_secs();
        let query = format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={version}");
        let events = async {
            let mut reader = self.open(source, &query).await?;
            self.send(Input::Following(source)).await;
            while let Some(event) = reader.next_event().await? {
                let object = protobuf::unwrap(&event.object.raw)?;
                if event.kind == "ERROR" {
                    let Status { message, code } = protobuf::decode(object)?;
                    return Err(Failure { code: u16::try_from(code).ok(), ..Failure::unanswered(message) });
                }
                let pod = protobuf::decode::<Pod>(object);
                let mut batch = Batch::of(source);
                match (text(&event.kind), &pod) {
                    ("BOOKMARK", _) => {}
                    ("DELETED", Ok(pod)) => batch.add_deleted(pod),
                    _ => self.add(&mut batch, pod.as_ref()).await,
                }
                match batch {
                    Batch::Charged(_, changes) if !changes.is_empty() => self.send(Input::Pods(changes)).await,
                    Batch::Daemons(pods) if !pods.is_empty() => {
                        self.send(Input::Daemons { pods, are_all: false }).await
                    }
                    _ => {}
                }
                if let Ok(pod) = pod {
                    *version = pod.metadata.resource_version;
                }
            }
            Ok(())
        };
        let overdue = self.renew_every + Duration::from_secs(5);
        tokio::time::timeout(overdue, events)
            .await
            .unwrap_or_else(|_| Err(Failure::unanswered("the watch went silent")))
    }

    async fn add(&self, batch: &mut Batch, pod: Result<&Pod, &Failure>) {
        let problem = match pod.map(|pod| (batch.add(pod), &pod.metadata)) {
            Ok((Ok(()), _)) => return,
            Ok((Err(bad), meta)) => format!("pod {}/{} is not counted: {bad}", meta.namespace, meta.name),
            Err(_) => "a pod that could not be decoded is not counted".to_owned(),
        };
        self.send(Input::Unreadable(problem)).await;
    }
}

/// Reduced pods that have yet to be passed on.
enum Batch {
    Charged(PodSet, Vec<Change>),
    Daemons(Vec<(Uid, Option<Daemon>)>),
}

impl Batch {
    fn of(source: Source) -> Self {
        if let Source::Pods(set) = source { Self::Charged(set, Vec::new()) } else { Self::Daemons(Vec::new()) }
    }

    fn add(&mut self, pod: &Pod) -> Result<(), BadValue> {
        match self {
            Self::Charged(_, changes) => changes.push(Change::Pod(Box::new(PodFacts::of(pod)?))),
            Self::Daemons(pods) => pods.extend(Daemon::of(pod).and_then(|daemon| Some((uid(pod)?, Some(daemon))))),
        }
        Ok(())
    }

    fn add_deleted(&mut self, pod: &Pod) {
        match self {
            Self::Charged(set, changes) => changes.extend(uid(pod).map(|uid| Change::PodGone(*set, uid))),
            Self::Daemons(pods) => pods.extend(uid(pod).map(|uid| (uid, None))),
        }
    }
}

fn uid(pod: &Pod) -> Option<Uid> {
    Uid::parse(text(&pod.metadata.uid))
}
