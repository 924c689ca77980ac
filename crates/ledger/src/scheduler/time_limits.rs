//! Ends the applications that are past a time limit.

use slotmap::SecondaryMap;

use super::subjects;
use crate::model::{AppId, Effect, Millis, PodKey, QuotaKey, Termination, earliest};
use crate::usage::{TimeLimit, Usage};

/// A launcher has this long to remove its driver.
const ASKED_AGAIN_AFTER: Millis = 30_000;
const LONGEST_PAUSE: Millis = 600_000;

/// When the end of each application may next be asked for, and the pause before that. It doubles, so that requests do
/// not pile up behind many that are slow.
#[derive(Default)]
pub(super) struct TimeLimits(SecondaryMap<AppId, (Millis, Millis)>);

impl TimeLimits {
    /// Returns when it must be called again.
    pub fn review(&mut self, usage: &Usage, app: AppId, effects: &mut Vec<Effect>) -> Option<Millis> {
        let quota = usage.quotas()[usage.quota_of(app)?].key();
        let (not_before, last_pause) = self.0.get(app).copied().unwrap_or_default();
        let mut next = None;
        for key in usage.workloads()[app].runs().iter().filter_map(|run| run.driver()) {
            let Some((limit, ends)) = usage.time_limit(&usage.workloads().pods()[key]) else { continue };
            let mut due = ends.max(not_before);
            if due <= usage.now() {
                effects.push(Effect::Terminate(Box::new(termination(usage, app, key, quota, limit))));
                // A later run of the same application begins anew.
                let pause = if ends > not_before { ASKED_AGAIN_AFTER } else { (2 * last_pause).min(LONGEST_PAUSE) };
                due = usage.now() + pause;
                self.0.insert(app, (due, pause));
            }
            next = earliest(next, Some(due));
        }
        next
    }
}

fn termination(usage: &Usage, id: AppId, driver: PodKey, quota: &QuotaKey, limit: TimeLimit) -> Termination {
    let (reason, verb, field, most) = match limit {
        TimeLimit::Wait(most) => ("MaxWaitExceeded", "waited", "maxWaitSeconds", most),
        TimeLimit::Run(most) => ("MaxRunExceeded", "ran", "maxRunSeconds", most),
    };
    let app = &usage.workloads()[id];
    let title = app.title(usage.workloads().pods());
    Termination {
        driver: usage.workloads().pod_ref(driver),
        resource: subjects::resource(app).filter(|_| app.stage().is_some_and(|stage| stage.is_live())),
        is_scheduled: app.declared().is_some_and(|declared| declared.schedule.is_some()),
        quota: quota.clone(),
        reason,
        message: format!("Application {title} {verb} for over {} s, the {field} of quota {quota}.", most / 1000),
    }
}
