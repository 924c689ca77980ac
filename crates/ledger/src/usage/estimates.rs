//! For how long an application is expected to run: as it states, or as its last runs did.

use sparkquota_footprint::launcher::Declared;
use sparkquota_footprint::{PodFacts, Shape};

use super::Usage;
use crate::model::{AppId, Millis, PodKey};

/// Pods' times are whole seconds.
const SHORTEST: Millis = 1000;

#[derive(Clone, Copy)]
pub(crate) struct Estimate {
    pub run_time: Millis,
    /// It is stated, or from runs of the same name. Otherwise it is from its user's other jobs, and it may be a stream.
    pub is_its_own: bool,
}

impl Usage {
    /// On its SparkApplication, its schedule, or else its first pod.
    pub(super) fn stated_seconds(&self, declared: Option<&Declared>, lead: Option<&Shape>) -> Option<u32> {
        let of_resource = declared.and_then(|declared| {
            declared
                .expected_seconds
                .as_ref()
                .or_else(|| self.workloads.schedule_of(declared)?.expected_seconds.as_ref())
        });
        of_resource.or_else(|| lead?.expected_seconds.as_ref())?.as_ref().ok().copied()
    }

    pub fn estimate(&self, app: AppId) -> Option<Estimate> {
        let (entry, known) = (self.entry(app), &self.quotas[self.quota_of(app)?].queue_state().run_times);
        let own =
            entry.expected_seconds.map(|seconds| Millis::from(seconds) * 1000).or_else(|| known.of_job(entry.kind));
        // Jobs whose user is not known have nothing in common.
        let run_time = own.or_else(|| entry.known_user().and_then(|_| known.of_user(entry.kind)))?.max(SHORTEST);
        Some(Estimate { run_time, is_its_own: own.is_some() })
    }

    /// The pod is ending, and is still on record as it was before. A run that failed says nothing of how long the next
    /// will take. Only a leader learns; the others read its status.
    pub(super) fn learn_run_time(&mut self, ending: &PodFacts) {
        let Some(exit) = ending.shape.fate.exit.filter(|exit| exit.has_succeeded && self.is_leading()) else { return };
        self.assess_changes();
        if let Some(driver) = self.workloads.pods().get(PodKey::spark(ending.uid))
            && driver.state.is_charged()
            && let Some(quota) = self.quota_of(driver.app)
        {
            let seconds = exit.at.unwrap_or(self.now / 1000).min(self.now / 1000) - driver.charged_since() / 1000;
            let mut state = self.quotas[quota].queue_state().clone();
            state.run_times = state.run_times.with_run(self.entry(driver.app).kind, seconds.try_into().unwrap_or(0));
            self.set_queue_state(quota, state);
        }
    }
}
