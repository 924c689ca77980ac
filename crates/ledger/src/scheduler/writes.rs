//! Releases and evictions, from asking for one until the watch has shown it.

use sparkquota_footprint::{Role, Stamp};

use super::past_evictions::PastEvictions;
use crate::deadlines::Deadlines;
use crate::model::{AppId, Effect, Eviction, Millis, Outcome, PodKey, Release, RequestId, earliest};
use crate::usage::{GroupKind, Run, State, Usage};

/// How long an application is passed over after a refused release.
const REFUSAL_PAUSE: Millis = 30_000;
/// A write that is done shows in the watch within moments. After this long, the pod is read to see whether it was.
const VERIFY_AFTER: Millis = 30_000;

#[derive(PartialEq, Eq)]
pub(super) enum Finished {
    EvictionRefused,
    Otherwise,
}

#[derive(Default)]
pub(super) struct Writes {
    verify_at: Deadlines<PodKey>,
    retry_at: Deadlines<AppId>,
    past_evictions: PastEvictions,
}

impl Writes {
    pub fn past_evictions(&self) -> &PastEvictions {
        &self.past_evictions
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        earliest(self.verify_at.next(), self.retry_at.next())
    }

    pub fn release(&mut self, usage: &mut Usage, id: RequestId, effects: &mut Vec<Effect>) {
        let Some(quota) = usage.quota_of(id.app) else { return };
        let request = usage.request(id);
        let stamp = Stamp { quota: (*usage.quotas()[quota].key().name).into(), floor: request.floor.clone() };
        let pod = request.pod;
        effects.push(release_effect(usage, pod, Some(stamp.clone())));
        self.verify_at.set(pod, None);
        usage.assume_released(pod, Some(stamp));
    }

    /// No quota holds its pods, so they get no stamp.
    pub fn release_stranded(&mut self, usage: &mut Usage, app: AppId, effects: &mut Vec<Effect>) {
        let pods = usage.workloads().pods();
        let held: Vec<_> = usage.workloads()[app].pods().filter(|key| pods[*key].state.is_gated()).collect();
        for pod in held {
            effects.push(release_effect(usage, pod, None));
            self.verify_at.set(pod, None);
            usage.assume_released(pod, None);
        }
    }

    pub fn evict(&mut self, usage: &mut Usage, pod: PodKey, why: String, effects: &mut Vec<Effect>) {
        let app = usage.workloads().pods()[pod].app;
        let Some(quota) = usage.quota_of(app) else { return };
        self.past_evictions.note_eviction(usage, app);
        let quota = usage.quotas()[quota].key().clone();
        let (workloads, shape) = (usage.workloads(), usage.workloads().pods()[pod].shape());
        effects.push(Effect::Evict(Box::new(Eviction {
            pod: workloads.pod_ref(pod),
            driver: workloads.run_of(pod).and_then(|run| run.driver()).map(|driver| workloads.pod_ref(driver)),
            quota,
            why,
            grace: shape.grace,
            is_decommissioned: shape.is_decommissioned,
        })));
        self.verify_at.set(pod, None);
        usage.assume_evicted(pod);
    }

    pub fn finish(&mut self, usage: &mut Usage, key: PodKey, outcome: Outcome) -> Finished {
        let (pods, now) = (usage.workloads().pods(), usage.now());
        let Some(pod) = pods.get(key).filter(|pod| pod.assumed) else { return Finished::Otherwise };
        let mut finished = Finished::Otherwise;
        match (outcome, pod.state) {
            (Outcome::Done, _) => {
                self.verify_at.set(key, Some(now + VERIFY_AFTER));
                return finished;
            }
            (Outcome::Withdrawn, _) => {}
            (Outcome::Refused, State::Leaving) => {
                self.past_evictions.note_refusal(usage, key.uid);
                finished = Finished::EvictionRefused;
            }
            (Outcome::Refused, _) => {
                let app = pod.app;
                self.retry_at.set(app, Some(now + REFUSAL_PAUSE));
                usage.set_refused(app, true);
            }
        }
        usage.forget_assumption(key.uid);
        finished
    }

    pub fn expire(&mut self, usage: &mut Usage, effects: &mut Vec<Effect>) {
        while let Some(app) = self.retry_at.pop_due(usage.now()) {
            usage.set_refused(app, false);
        }
        while let Some(key) = self.verify_at.pop_due(usage.now()) {
            if let Some(pod) = usage.workloads().pods().get(key).filter(|pod| pod.assumed) {
                let was_release = pod.state == State::Released;
                effects.push(Effect::Verify { pod: usage.workloads().pod_ref(key), was_release });
            }
        }
    }
}

fn release_effect(usage: &Usage, key: PodKey, stamp: Option<Stamp>) -> Effect {
    let workloads = usage.workloads();
    let pod = &workloads.pods()[key];
    let role = pod.shape().role;
    let has_nothing_running = |run: &Run| run.driver().is_none() && run.count(GroupKind::Running) == 0;
    let mut provided = None;
    // A driver's settings bear on its own release alone, and an owner on that of each executor.
    if let Some(run) = workloads.run_of(key)
        && stamp.is_some()
        && run.driver().is_none_or(|driver| driver == key)
        && let Some(answer) = run.inquiry().provisional_answer()
    {
        provided = workloads.lookup(pod.app, run).map(|lookup| (lookup, answer.clone()));
    }
    Effect::Release(Box::new(Release {
        pod: workloads.pod_ref(key),
        role,
        order: stamp.as_ref().is_some_and(|stamp| stamp.floor.is_some()).then_some(pod.age.version),
        stamp,
        at: usage.now(),
        created: pod.age.created_at(),
        is_start: role == Role::Driver || workloads.run_of(key).is_some_and(has_nothing_running),
        provided,
    }))
}
