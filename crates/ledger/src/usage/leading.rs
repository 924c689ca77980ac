//! What only a leader needs: what to look at next, and its own writes that the watch has not shown yet.

use sparkquota_footprint::launcher::gateway::Gateway;
use sparkquota_footprint::{Role, Stamp, Uid};

use super::{Line, State, Usage, set_membership};
use crate::model::{Abandoned, AppId, LevelId, PodKey, QueueState};

impl Usage {
    pub fn pop_dirty_root(&mut self) -> Option<LevelId> {
        loop {
            let level = self.dirty_levels.pop_first()?;
            if self.tree.get(level).is_some() {
                return Some(self.tree.root(level));
            }
        }
    }

    pub fn pop_dirty_request(&mut self) -> Option<AppId> {
        self.dirty_requests.pop_first()
    }

    pub fn pop_dirty_app(&mut self) -> Option<AppId> {
        self.dirty_apps.pop_first()
    }

    /// So that a new scheduler looks at everything.
    pub fn begin_leadership(&mut self) {
        self.abandoned = Some(Vec::new());
        for (_, quota) in self.quotas.iter() {
            self.dirty_levels.insert(quota.level());
            self.dirty_apps.extend(quota.apps().filter(|_| quota.rules().enforce));
            self.dirty_requests.extend(quota.line().into_iter().flat_map(Line::all).map(|id| id.app));
        }
    }

    pub(super) fn is_leading(&self) -> bool {
        self.abandoned.is_some()
    }

    /// The pod is ending, and is still on record as it was before.
    pub(super) fn note_if_abandoned(&mut self, uid: Uid) {
        let key = PodKey::spark(uid);
        if let Some(pod) = self.workloads.pods().get(key)
            && pod.state == State::Held
            && pod.shape().role == Role::Driver
            && let Some(quota) = self.quota_of(pod.app)
            // It is no news that one goes which we have ended.
            && self.time_limit(pod).is_none_or(|(_, ends)| self.now < ends)
            && let Some(abandoned) = &mut self.abandoned
        {
            abandoned.push(Abandoned {
                pod: self.workloads.pod_ref(key),
                quota: self.quotas[quota].key().clone(),
                waited: (self.now - pod.age.created_at()).max(0),
                gateway: Gateway::of(&pod.shape().labels),
            });
        }
    }

    pub fn take_abandoned(&mut self) -> Vec<Abandoned> {
        self.abandoned.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn first_stranded(&self) -> Option<AppId> {
        self.stranded.first().copied()
    }

    /// These three are a leader's writes that the watch has not shown yet. [`Usage::assess_changes`] must follow.
    pub fn assume_released(&mut self, pod: PodKey, stamp: Option<Stamp>) {
        self.workloads.assume_released(pod, stamp, self.now);
    }

    pub fn assume_evicted(&mut self, pod: PodKey) {
        self.workloads.assume_evicted(pod);
    }

    pub fn forget_assumption(&mut self, pod: Uid) {
        self.workloads.forget_assumption(pod);
    }

    pub fn set_refused(&mut self, app: AppId, is_refused: bool) {
        set_membership(&mut self.refused, app, is_refused);
        self.workloads.mark_dirty(app);
    }

    pub fn set_taking_back(&mut self, app: AppId, is_taking_back: bool) {
        if self.taking_back.contains(&app) != is_taking_back {
            set_membership(&mut self.taking_back, app, is_taking_back);
            self.workloads.mark_dirty(app);
        }
    }

    /// Drops all that only a leader knows.
    pub fn forget_leadership(&mut self) {
        self.abandoned = None;
        self.sampled = None;
        self.dirty_apps.clear();
        for app in self.taking_back.clone() {
            self.set_taking_back(app, false);
        }
        let assumed = self.workloads.pods().iter().filter(|(_, pod)| pod.assumed).map(|(key, _)| key.uid);
        for pod in assumed.collect::<Vec<_>>() {
            self.forget_assumption(pod);
        }
        for app in self.refused.clone() {
            self.set_refused(app, false);
        }
        self.assess_changes();
        for quota in self.quotas.iter().map(|(id, _)| id).collect::<Vec<_>>() {
            self.set_queue_state(quota, QueueState::default());
        }
    }
}
