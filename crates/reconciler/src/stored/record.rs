//! What is kept of a stored quota or pool besides its spec.

use std::sync::Arc;

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use sparkquota_crd::{LevelStatus, PoolAbove, SparkQuotaStatus};
use sparkquota_footprint::launcher::Object;
use sparkquota_footprint::{Limits, Resources};
use sparkquota_ledger::{Meter, Millis, QueueState, Unseen};

use super::{Digest, Kind, OBSERVING, metering, queue};
use crate::amounts::from_figures;

#[derive(Clone, Debug)]
pub struct Record {
    pub(crate) uid: String,
    pub(crate) created: Millis,
    pub(crate) generation: i64,
    pub(crate) version: u64,
    /// Its labels and the like. The API server takes a status write without them to end their authors' ownership, and
    /// a server-side apply could then never remove them.
    marks: Box<RawValue>,
    pub(crate) digest: Digest,
    /// From its status, like the rest.
    pub meter: Option<Meter>,
    pub queue: QueueState,
    pub load: Unseen,
    /// What a pool's nodes give, for a reader who cannot see them.
    pub nodes: Option<Arc<Limits>>,
    pub is_busy: bool,
    pub(crate) was_enforcing: bool,
    /// The view takes them out, so that they are not kept once for each member.
    pub(crate) pools: Vec<PoolAbove>,
}

impl Record {
    pub(crate) fn of(object: &Object) -> Self {
        let meta = &object.metadata;
        // One that cannot be read is written anew.
        let status: SparkQuotaStatus =
            object.status.as_ref().and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default();
        let marks = (&meta.labels, &meta.annotations, &meta.finalizers, &meta.owner_references);
        let [used, reserved] = [&status.level.used, &status.level.reserved].map(|it| from_figures(it).to_resources());
        let created = meta.created().unwrap_or(0);
        Self {
            created,
            uid: meta.uid.clone(),
            generation: meta.generation,
            version: meta.resource_version.parse().unwrap_or_default(),
            marks: to_raw_value(&marks).unwrap_or_default(),
            digest: Digest::of(&status),
            meter: metering::meter(&status, created),
            queue: queue::read(&status),
            load: Unseen {
                committed: &used + &reserved,
                waiting: from_figures(&status.level.waiting).to_resources(),
                running_apps: status.level.apps.map_or(0, |apps| apps.running),
                waiting_apps: status.level.apps.map_or(0, |apps| apps.waiting),
            },
            is_busy: is_busy(&used, status.level.apps.map_or(0, |apps| apps.waiting)),
            nodes: status.level.nodes.as_ref().map(|nodes| Arc::new(from_figures(nodes))),
            was_enforcing: was_enforcing(&status.level),
            pools: status.pools,
        }
    }

    /// For a write of its status. With the version, that cannot land on a newer object, nor over a newer leader's.
    pub(crate) fn metadata(&self, name: &str, version: u64) -> Value {
        let [labels, annotations, finalizers, owners]: [Value; 4] =
            serde_json::from_str(self.marks.get()).unwrap_or_default();
        json!({
            "name": name, "uid": self.uid, "resourceVersion": version.to_string(),
            "labels": labels, "annotations": annotations, "finalizers": finalizers, "ownerReferences": owners,
        })
    }
}

/// Whether a stored status was written under mode Enforce.
fn was_enforcing(status: &LevelStatus) -> bool {
    status.conditions.iter().any(|it| it.type_ == Kind::Enforcing.name() && it.reason != OBSERVING)
}

/// A busy quota is written each minute. That stores its meter, and shows that an operator runs.
pub(crate) fn is_busy(used: &Resources, waiting_apps: i64) -> bool {
    !used.is_zero() || waiting_apps > 0
}
