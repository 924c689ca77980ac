//! What would let a waiting application go ahead. Each remedy is tried on the ledger before it is named.

mod edit;
mod next_edit;

use sparkquota_footprint::launcher::AppName;

pub use edit::{Edit, Place, Setting};
use next_edit::next_edits;

use crate::fit::Fit;
use crate::model::{AppId, Change, Effect, LevelId, PodKey, QueueState, QuotaId, RequestId};
use crate::scheduler::Scheduler;
use crate::usage::{Member, Usage};

/// Each trial removes one obstacle.
const MOST_TRIALS: usize = 24;

/// Edits that release the application's next pod at once, if all are made together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remedy(pub Vec<Edit>);

/// The ledger must not be leading. It is left as it was.
pub(crate) fn remedies(usage: &mut Usage, namespace: &str, name: &AppName) -> Vec<Remedy> {
    let Some(mut trials) = usage.workloads().find(namespace, name).and_then(|app| Trials::new(usage, app)) else {
        return Vec::new();
    };
    let plain = trials.search(usage, Vec::new());
    let mut remedies: Vec<_> = plain.iter().filter(|edits| !edits.is_empty()).cloned().collect();
    // A boost is worth naming where it asks for less.
    if plain.as_ref().is_none_or(|edits| !edits.is_empty()) && usage.boost_of(trials.app).is_none() {
        let place = Place::Quota(usage.quotas()[trials.quota].key().clone());
        let boosted = trials.search(usage, vec![Edit { place, setting: Setting::Boost(name.id.clone()) }]);
        remedies.extend(boosted.filter(|edits| Some(&edits[1..]) != plain.as_deref()));
    }
    remedies.into_iter().map(Remedy).collect()
}

struct Trials {
    app: AppId,
    quota: QuotaId,
    pod: PodKey,
    /// What puts each level on its path back as it was.
    originals: Vec<Change>,
    queues: Vec<(QuotaId, QueueState)>,
}

enum Verdict {
    Released,
    /// With what to try next; nothing if no edit would help.
    Held(Vec<Edit>),
}

fn rules_of(usage: &Usage, level: LevelId) -> Change {
    match usage.tree()[level].member() {
        Member::Quota { key, id, .. } => Change::Quota(key.clone(), Some(usage.quotas()[*id].shared_rules())),
        Member::Pool { name, .. } => Change::Pool(name.to_string(), usage.tree().pool_rules(level)),
    }
}

impl Trials {
    fn new(usage: &Usage, app: AppId) -> Option<Self> {
        let quota = usage.quota_of(app)?;
        Some(Self {
            app,
            quota,
            pod: usage.entry(app).account.requests.first()?.pod,
            originals: usage.tree().path(usage.quotas()[quota].level()).map(|level| rules_of(usage, level)).collect(),
            queues: usage.quotas().iter().map(|(id, quota)| (id, quota.queue_state().clone())).collect(),
        })
    }

    /// Adds to `edits` until they release the pod.
    fn search(&mut self, usage: &mut Usage, mut edits: Vec<Edit>) -> Option<Vec<Edit>> {
        for _ in 0..MOST_TRIALS {
            match self.try_out(usage, &edits) {
                Verdict::Released => return Some(edits),
                Verdict::Held(more) if more.is_empty() => return None,
                Verdict::Held(more) => {
                    edits.retain(|old| !more.iter().any(|new| new.replaces(old)));
                    edits.extend(more);
                }
            }
        }
        None
    }

    fn try_out(&self, usage: &mut Usage, edits: &[Edit]) -> Verdict {
        self.put_rules(usage, edits);
        let verdict = self.play(usage);
        usage.forget_leadership();
        for (quota, state) in &self.queues {
            usage.set_queue_state(*quota, state.clone());
        }
        self.put_rules(usage, &[]);
        verdict
    }

    fn put_rules(&self, usage: &mut Usage, edits: &[Edit]) {
        for mut change in self.originals.iter().cloned() {
            edits.iter().for_each(|edit| edit.apply(&mut change));
            usage.apply(change, usage.now());
        }
        usage.settle_at_once();
    }

    /// Decides as a leader would, and writes nothing.
    fn play(&self, usage: &mut Usage) -> Verdict {
        let mut scheduler = Scheduler::new(usage, true);
        loop {
            let is_ours =
                |effect: &Effect| matches!(effect, Effect::Release(release) if release.pod.uid == self.pod.uid);
            let is_released = scheduler.run(usage).iter().any(is_ours);
            usage.settle_at_once();
            if is_released {
                return Verdict::Released;
            }
            if scheduler.next_deadline(usage.now()).is_none_or(|due| due > usage.now()) {
                break;
            }
        }
        let request: Option<RequestId> = usage.request_for(self.pod.uid);
        Verdict::Held(request.map(|id| next_edits(&Fit::new(usage, self.quota), id)).unwrap_or_default())
    }
}
