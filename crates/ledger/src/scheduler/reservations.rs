//! Lends the reservation of a driver that has no executor, and takes it back once it has one.
//!
//! The loan is a stamp on the driver. So every replica counts the same room, and only after the stamp is stored.

use slotmap::SecondaryMap;
use sparkquota_footprint::Lent;

use crate::model::{AppId, Effect, Mark, Millis, PodKey, earliest};
use crate::usage::{GroupKind, Run, State, Usage, may_have_executors};

const WRITTEN_AGAIN_AFTER: Millis = 30_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Lend,
    TakeBack,
}

#[derive(Clone, Copy)]
struct Pending {
    driver: PodKey,
    step: Step,
    since: Millis,
    written: Option<Millis>,
}

#[derive(Default)]
pub(super) struct Reservations(SecondaryMap<AppId, Vec<Pending>>);

/// `earlier` is the step that was under way.
fn next_step(usage: &Usage, run: &Run, earlier: Option<Step>) -> Option<Step> {
    let pods = usage.workloads().pods();
    let driver = &pods[run.driver()?];
    if driver.state != State::Released {
        return None;
    }
    if driver.shape().lent.is_some() {
        // A write that is on its way cannot be called off, so the room stays the driver's even if its executor goes.
        return (run.count(GroupKind::Running) > 0 || earlier == Some(Step::TakeBack)).then_some(Step::TakeBack);
    }
    (may_have_executors(run, pods) && run.all_groups().is_empty()).then_some(Step::Lend)
}

impl Reservations {
    /// Returns when it must be called again.
    pub fn review(&mut self, usage: &mut Usage, app: AppId, effects: &mut Vec<Effect>) -> Option<Millis> {
        let earlier = self.0.remove(app).unwrap_or_default();
        let Some(rules) = usage.enforced_rules(app) else {
            usage.set_taking_back(app, false);
            return None;
        };
        let (now, workloads) = (usage.now(), usage.workloads());
        let (mut all, mut next) = (Vec::new(), None);
        for run in workloads[app].runs() {
            let Some(driver) = run.driver() else { continue };
            let known = earlier.iter().find(|known| known.driver == driver);
            let Some(step) = next_step(usage, run, known.map(|known| known.step)) else { continue };
            if step == Step::Lend && usage.entry(app).account.totals.reserved.is_zero() {
                continue;
            }
            let fresh = Pending { driver, step, since: now, written: None };
            let mut pending = known.copied().filter(|known| known.step == step).unwrap_or(fresh);
            let mut due = match (pending.written, step) {
                (Some(written), _) => written + WRITTEN_AGAIN_AFTER,
                (None, Step::Lend) => pending.since + rules.start_timeout,
                (None, Step::TakeBack) => now,
            };
            if due <= now {
                // Creation times are whole seconds.
                let saw_all = usage.was_watching(workloads.pods()[driver].charged_since() + 1000);
                let why = if saw_all && !run.has_asked() { Lent::NeverAsked } else { Lent::Unused };
                let mark = Mark::Lent((step == Step::Lend).then_some(why));
                effects.push(Effect::Mark(Box::new((workloads.pod_ref(driver), mark))));
                pending.written = Some(now);
                due = now + WRITTEN_AGAIN_AFTER;
            }
            next = earliest(next, Some(due));
            all.push(pending);
        }
        usage.set_taking_back(app, all.iter().any(|pending| pending.step == Step::TakeBack));
        if !all.is_empty() {
            self.0.insert(app, all);
        }
        next
    }
}
