//! What earlier evictions have shown about which victims are worth trying.

use slotmap::SecondaryMap;
use sparkquota_footprint::Uid;

use crate::model::{Age, AppId, HashMap, Millis, PodKey};
use crate::usage::{GroupKind, Usage};

/// How long a pod is left alone after its eviction was refused.
const REFUSAL_PAUSE: Millis = 30_000;

#[derive(Default)]
pub(super) struct PastEvictions {
    /// When the eviction of each pod was last refused.
    refused: HashMap<Uid, Millis>,
    /// The youngest executor that each application had when it first lost one.
    youngest: SecondaryMap<AppId, Age>,
}

fn running(usage: &Usage, app: AppId) -> impl Iterator<Item = (Age, PodKey)> {
    let groups = usage.workloads()[app].runs().iter().flat_map(|run| run.groups(GroupKind::Running));
    groups.filter_map(|group| group.pods().next_back())
}

impl PastEvictions {
    pub fn note_eviction(&mut self, usage: &Usage, app: AppId) {
        if !self.youngest.contains_key(app)
            && let Some((age, _)) = running(usage, app).max()
        {
            self.youngest.insert(app, age);
        }
    }

    pub fn note_refusal(&mut self, usage: &Usage, pod: Uid) {
        self.refused.retain(|uid, _| usage.workloads().pods().get(PodKey::spark(*uid)).is_some());
        self.refused.insert(pod, usage.now());
    }

    /// Its replacements miss the gate, as when they name their node. Evicting more would free nothing.
    pub fn is_futile(&self, usage: &Usage, app: AppId) -> bool {
        let Some(youngest) = self.youngest.get(app) else { return false };
        running(usage, app).any(|(age, key)| age > *youngest && usage.workloads().pods()[key].has_bypassed())
    }

    pub fn was_refused(&self, pod: Uid) -> bool {
        self.refused.contains_key(&pod)
    }

    pub fn is_paused(&self, pod: Uid, now: Millis) -> bool {
        self.refused.get(&pod).is_some_and(|refused| now < refused + REFUSAL_PAUSE)
    }

    /// When the next pod may be tried again.
    pub fn next_retry(&self, now: Millis) -> Option<Millis> {
        self.refused.values().map(|refused| refused + REFUSAL_PAUSE).filter(|end| *end > now).min()
    }
}
