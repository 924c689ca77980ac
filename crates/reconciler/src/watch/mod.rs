//! Follows the cluster. Each object is reduced as it arrives, and only the reduction is passed on.

mod objects;
mod pods;
pub mod protobuf;
mod reduce;

use std::fmt;
use std::time::Duration;

use kube::Client;
use sparkquota_footprint::Uid;
use sparkquota_footprint::launcher::Launcher;
use sparkquota_ledger::{Change, PodSet};
use tokio::sync::{mpsc, oneshot, watch};

pub(crate) use objects::ObjectName;
pub(crate) use reduce::{Daemon, NamespaceFacts, NodeFacts};
pub use reduce::{Item, NamespaceMarks};

use crate::api::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Pods(PodSet),
    Quotas,
    Pools,
    Declared(Launcher),
    Nodes,
    /// The pods of DaemonSets.
    Daemons,
    /// Those with our label.
    Namespaces,
    ResourceQuotas,
    Templates,
    /// For templates to choose from.
    AllNamespaces,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.api()) {
            (Self::Pods(PodSet::Other), _) => f.write_str("other pods"),
            (Self::AllNamespaces, _) => f.write_str("all namespaces"),
            (Self::Daemons, _) => f.write_str("pods of DaemonSets"),
            (_, api) if api.group.is_empty() => f.write_str(&api.plural),
            (_, api) => write!(f, "{}.{}", api.plural, api.group),
        }
    }
}

pub(crate) enum Input {
    Pods(Vec<Change>),
    /// A whole list of pods is in. It is as new as the request with this ticket; 0 if it came from a cache.
    PodsListed(PodSet, u64),
    /// `None` for an object that is gone.
    Objects(Source, Vec<(ObjectName, Option<Item>)>),
    /// `None` for one that is gone.
    Daemons {
        pods: Vec<(Uid, Option<Daemon>)>,
        are_all: bool,
    },
    /// An object that could not be reduced, and why.
    Unreadable(String),
    Failing(Source, Failure),
    Following(Source),
    /// The last input of a watch of other pods that was told to stop.
    OtherPodsStopped,
}

/// What every watch needs.
#[derive(Clone)]
pub(crate) struct Watcher {
    pub client: Client,
    /// `None` for the whole cluster.
    pub namespace: Option<String>,
    /// Each watch is renewed this often, so that one that has gone silent is noticed.
    pub renew_every: Duration,
    pub inputs: mpsc::Sender<Input>,
    /// A new number asks for Spark's pods to be listed again, from etcd's present.
    pub tickets: watch::Receiver<u64>,
}

impl Watcher {
    pub async fn follow(self, source: Source) {
        match source {
            Source::Pods(_) | Source::Daemons => self.follow_pods(source).await,
            _ => self.follow_objects(source).await,
        }
    }

    /// Until `stop` is dropped.
    pub async fn follow_other_pods(self, stop: oneshot::Receiver<()>) {
        tokio::select! {
            () = self.clone().follow(Source::Pods(PodSet::Other)) => {}
            _ = stop => {}
        }
        self.send(Input::OtherPodsStopped).await;
    }

    async fn send(&self, input: Input) {
        // The receiver is only dropped together with the watches.
        let _ = self.inputs.send(input).await;
    }
}
