//! `maxWaitSeconds` and `maxRunSeconds`. Both clocks are a driver's own times, so a new leader goes on where the last stopped.

use slotmap::SecondaryMap;

use super::subjects;
use crate::model::{AppId, Effect, Millis, PodKey, QuotaKey, Termination, earliest};
use crate::usage::{State, Usage};

/// A launcher has this long to remove its driver.
const ASKED_AGAIN_AFTER: Millis = 30_000;
const LONGEST_PAUSE: Millis = 600_000;
/// Pods' times are rounded down to a second, and nothing may be ended early.
const ROUNDING: Millis = 1000;

/// When the end of each application may next be asked for, and the pause before that. It doubles, so that requests do
/// not pile up behind many that are slow.
#[derive(Default)]
pub(super) struct TimeLimits(SecondaryMap<AppId, (Millis, Millis)>);

#[derive(Clone, Copy)]
enum Limit {
    Wait(Millis),
    Run(Millis),
}

impl TimeLimits {
    /// Returns when it must be called again.
    pub fn review(&mut self, usage: &Usage, app: AppId, effects: &mut Vec<Effect>) -> Option<Millis> {
        let rules = usage.enforced_rules(app).filter(|rules| rules.max_wait.or(rules.max_run).is_some())?;
        let quota = usage.quotas()[usage.quota_of(app)?].key();
        let (not_before, last_pause) = self.0.get(app).copied().unwrap_or_default();
        let mut next = None;
        for key in usage.workloads()[app].runs().iter().filter_map(|run| run.driver()) {
            let driver = &usage.workloads().pods()[key];
            let (limit, ends) = match (driver.state, rules.max_wait, rules.max_run) {
                _ if driver.shape().is_kept_alive && usage.workloads()[app].declared().is_none() => continue,
                (State::Held, Some(most), _) => (Limit::Wait(most), driver.age.created_at() + most),
                (State::Released, _, Some(most)) => (Limit::Run(most), driver.charged_since() + most),
                _ => continue,
            };
            let mut due = (ends + ROUNDING).max(not_before);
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

fn termination(usage: &Usage, id: AppId, driver: PodKey, quota: &QuotaKey, limit: Limit) -> Termination {
    let (reason, verb, field, most) = match limit {
        Limit::Wait(most) => ("MaxWaitExceeded", "waited", "maxWaitSeconds", most),
        Limit::Run(most) => ("MaxRunExceeded", "ran", "maxRunSeconds", most),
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
