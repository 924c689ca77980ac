//! What earlier evictions have shown about which victims are worth trying.

use slotmap::SecondaryMap;
use sparkquota_footprint::Uid;

use crate::model::{Age, AppId, HashMap, Millis, PodKey};
use crate::usage::{GroupKind, Usage};

/// How long a pod is left alone after its eviction was refused.
const REFUSAL_PAUSE: Millis = 30_000;
/// A disruption budget may let one executor go and keep the next, so that each try costs one and frees too little. The
/// pause doubles each time that happens, up to about an hour.
const MOST_DOUBLINGS: u32 = 7;

#[derive(Default)]
struct Tries {
    /// These two count since the last doubling.
    evictions: u32,
    refusals: u32,
    last: Millis,
    doublings: u32,
}

#[derive(Default)]
pub(super) struct PastEvictions {
    /// Until when each pod is left alone, whose eviction was refused.
    refused: HashMap<Uid, Millis>,
    /// The youngest executor that each application had when it first lost one.
    youngest: SecondaryMap<AppId, Age>,
    tries: SecondaryMap<AppId, Tries>,
}

fn running(usage: &Usage, app: AppId) -> impl Iterator<Item = (Age, PodKey)> {
    let groups = usage.workloads()[app].runs().iter().flat_map(|run| run.groups(GroupKind::Running));
    groups.filter_map(|group| group.pods().next_back())
}

impl PastEvictions {
    pub fn note_eviction(&mut self, usage: &Usage, app: AppId) {
        if let Some(tries) = self.tries.entry(app).map(|entry| entry.or_default()) {
            // Those of earlier moments have had their answers.
            if tries.last < usage.now() && (1..tries.evictions).contains(&tries.refusals) {
                *tries = Tries { doublings: (tries.doublings + 1).min(MOST_DOUBLINGS), ..Tries::default() };
            }
            tries.evictions += 1;
            tries.last = usage.now();
        }
        if !self.youngest.contains_key(app)
            && let Some((age, _)) = running(usage, app).max()
        {
            self.youngest.insert(app, age);
        }
    }

    pub fn note_refusal(&mut self, usage: &Usage, pod: Uid) {
        self.refused.retain(|uid, _| usage.workloads().pods().get(PodKey::spark(*uid)).is_some());
        let app = usage.workloads().pods().get(PodKey::spark(pod)).map(|pod| pod.app);
        let mut pause = REFUSAL_PAUSE;
        if let Some(tries) = app.and_then(|app| self.tries.get_mut(app)) {
            pause <<= tries.doublings;
            tries.refusals += 1;
        }
        self.refused.insert(pod, usage.now() + pause);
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
        self.refused.get(&pod).is_some_and(|until| now < *until)
    }

    /// When the next pod may be tried again.
    pub fn next_retry(&self, now: Millis) -> Option<Millis> {
        self.refused.values().copied().filter(|end| *end > now).min()
    }
}
