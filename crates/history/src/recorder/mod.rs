//! Follows the ledger, and on the leader says when each namespace's history is updated.

mod plans;
mod room;

use std::collections::BTreeMap;
use std::sync::Arc;

use sparkquota_ledger::{Ledger, Meter, Millis, QuotaKey, QuotaRules, Span};

use plans::Plans;

use crate::journal::{Journal, News};
use crate::update::QuotaMeter;
use crate::{MINUTE, Run, Update, Updated};

/// In pauses: how long the archive may be behind, and how long a namespace whose pods do not change goes unwritten.
const ARCHIVED_EVERY: Millis = 5;
const STEADY_WRITTEN_EVERY: Millis = 5;
/// A namespace rests one pause for each write of its last update, up to this many.
const LONGEST_REST: u32 = 5;
/// For how long a quota's status and releases wait for its meter to be read.
const READ_PATIENCE: Millis = 2000;
const SUBMISSIONS_CHECKED_EVERY: Millis = 2000;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// On all of history, in bytes.
    pub cap: usize,
    /// A namespace costs one write in this time.
    pub pause: Millis,
}

/// A namespace that has history, as a list shows it.
#[derive(Clone, Debug)]
pub struct Known {
    pub namespace: Arc<str>,
    pub bytes: usize,
    pub created: Millis,
}

/// What is kept for one term.
#[derive(Default)]
struct Term {
    plans: Plans,
    /// When the first object of history was made. `None` until they have been listed.
    history_began: Option<Millis>,
    /// The quotas whose meters may be far off until history is read, and how long each is waited for.
    awaited: BTreeMap<QuotaKey, Millis>,
    is_ending: bool,
}

pub struct Recorder {
    limits: Limits,
    journal: Journal,
    term: Option<Term>,
    next_tidying: Millis,
    next_check: Millis,
}

impl Recorder {
    pub fn new(limits: Limits) -> Self {
        Self { limits, journal: Journal::new(), term: None, next_tidying: 0, next_check: 0 }
    }

    /// The ledger has been out of date since `at`. What it has shown since then is not billed.
    pub fn pause(&mut self, ledger: &mut Ledger, at: Millis) {
        self.follow_changes(ledger);
        self.journal.pause(ledger, at);
    }

    pub fn is_paused(&self) -> bool {
        self.journal.is_paused()
    }

    /// To be called on every replica whenever the ledger is whole and may have changed.
    pub fn follow(&mut self, ledger: &mut Ledger) {
        self.journal.resume(ledger);
        self.follow_changes(ledger);
    }

    fn follow_changes(&mut self, ledger: &mut Ledger) {
        let reset = self.journal.follow(ledger);
        let now = ledger.now();
        if now >= self.next_check {
            self.next_check = now + SUBMISSIONS_CHECKED_EVERY;
            self.journal.close_submissions(now);
        }
        if now >= self.next_tidying {
            self.next_tidying = now + self.limits.pause.min(MINUTE);
            self.journal.tidy(now, self.term.is_some());
            self.plan_tidying(now);
        }
        let news = self.journal.take_news();
        let Some(term) = &mut self.term else { return };
        for (namespace, news) in news {
            // The pods of a run go one after the other, and so do the runs of a batch.
            let wait = if news == News::End { self.limits.pause / 60 } else { self.limits.pause };
            term.plans.make_due_once_rested(&namespace, now + wait.max(1));
        }
        for key in reset {
            self.read_meter_soon(key, now);
        }
    }

    fn read_meter_soon(&mut self, key: QuotaKey, now: Millis) {
        let Some(term) = &mut self.term else { return };
        let has_history = term.plans.get(&key.namespace).is_some_and(|plan| plan.bytes > 0);
        if term.history_began.is_none() || has_history || self.journal.has(&key.namespace) {
            term.plans.of(&key.namespace).reset.push((key.name.clone(), now));
            term.plans.make_due(&key.namespace, now + 1);
            term.awaited.insert(key, now + READ_PATIENCE);
        }
    }

    /// Once a day, and when others have taken so much that a namespace must shrink.
    fn plan_tidying(&mut self, now: Millis) {
        let Some(term) = &mut self.term else { return };
        term.plans.drop_idle(now);
        let mut sizes: Vec<_> = term.plans.iter().map(|(_, plan)| plan.bytes).filter(|bytes| *bytes > 0).collect();
        sizes.sort_unstable();
        sizes.pop();
        let room = room::room_beside(sizes, self.limits.cap);
        let mut due = Vec::new();
        for (namespace, plan) in term.plans.iter() {
            let must_shrink = plan.bytes > room && plan.room > room;
            if must_shrink || (plan.tidied_at.is_some() && plan.is_tidying_due(now)) {
                due.push(namespace.clone());
            }
        }
        due.iter().for_each(|namespace| term.plans.make_due_once_rested(namespace, now));
    }

    /// `statuses` has each quota, with the meter in its status.
    pub fn lead(&mut self, ledger: &mut Ledger, statuses: impl Iterator<Item = (QuotaKey, Option<Meter>)>) {
        self.follow(ledger);
        let (now, mut term, mut unread) = (ledger.now(), Term::default(), Vec::new());
        let mut namespaces: Vec<_> = self.journal.namespaces().cloned().collect();
        for (key, status) in statuses {
            let rules = ledger.meters_in(&key.namespace).find(|(it, ..)| **it == key).map(|(_, rules, _)| rules);
            let Some(rules) = rules else { continue };
            let is_current = status.as_ref().is_some_and(|it| it.period == rules.budget.calendar.span(it.as_of));
            if !is_current && (status.is_some() || !rules.budget.allowance.is_empty()) {
                unread.push(key.clone());
            }
            if let Some(meter) = status.filter(|meter| !meter.total.is_zero()) {
                term.plans.of(&key.namespace).inherited.push((key.name, meter));
                namespaces.push(key.namespace);
            }
        }
        spread(&mut term.plans, &namespaces, now, self.limits.pause);
        self.term = Some(term);
        unread.into_iter().for_each(|key| self.read_meter_soon(key, now));
    }

    /// Once the leader has listed the stored history.
    pub fn learn(&mut self, known: &[Known], now: Millis) {
        let Some(term) = &mut self.term else { return };
        term.history_began = Some(known.iter().map(|it| it.created).fold(now, Millis::min));
        for Known { namespace, bytes, .. } in known {
            let plan = term.plans.of(namespace);
            plan.bytes = plan.bytes.max(*bytes);
        }
        let namespaces: Vec<_> = known.iter().map(|it| it.namespace.clone()).collect();
        spread(&mut term.plans, &namespaces, now, self.limits.pause);
    }

    pub fn has_learned(&self) -> bool {
        self.term.as_ref().is_some_and(|term| term.history_began.is_some())
    }

    pub fn stand_down(&mut self) {
        self.term = None;
    }

    /// Makes all that is not yet stored and archived due at once.
    pub fn end_term(&mut self, now: Millis) {
        let Some(term) = &mut self.term else { return };
        term.is_ending = true;
        self.journal.tidy(now, true);
        for namespace in self.journal.namespaces() {
            term.plans.make_due(namespace, now + 1);
        }
    }

    pub fn next_due(&self) -> Option<Millis> {
        self.term.as_ref().filter(|_| !self.journal.is_paused())?.plans.next_due()
    }

    /// The quotas whose status must wait, and whose budget cannot be trusted.
    pub fn awaited(&self, now: Millis) -> impl Iterator<Item = &QuotaKey> {
        self.term.iter().flat_map(|term| &term.awaited).filter(move |(_, until)| now < **until).map(|(key, _)| key)
    }

    pub fn is_awaited(&self, key: &QuotaKey, now: Millis) -> bool {
        self.term.as_ref().and_then(|term| term.awaited.get(key)).is_some_and(|until| now < *until)
    }

    /// In bytes, as far as the leader knows.
    pub fn size(&self) -> usize {
        self.term.iter().flat_map(|term| term.plans.iter()).map(|(_, plan)| plan.bytes).sum()
    }

    /// The namespaces whose last update had a problem.
    pub fn failing(&self) -> usize {
        self.term.iter().flat_map(|term| term.plans.iter()).filter(|(_, plan)| !plan.problems.is_empty()).count()
    }

    /// Each must be carried out, and handed to [`Recorder::finish`].
    pub fn next_update(&mut self, ledger: &mut Ledger) -> Option<Update> {
        let now = ledger.now();
        self.next_due().filter(|due| *due <= now)?;
        self.follow_changes(ledger);
        let term = self.term.as_mut()?;
        let namespace = term.plans.begin_next(now)?;
        let others = term.plans.iter().filter(|(name, plan)| **name != namespace && plan.bytes > 0);
        let room = room::room_beside(others.map(|(_, plan)| plan.bytes).collect(), self.limits.cap);
        let plan = term.plans.of(&namespace);
        let mut quotas = Vec::new();
        for (key, rules, meter) in ledger.meters_in(&namespace) {
            let inherited = plan.inherited.iter().find(|(name, _)| *name == key.name).map(|(_, meter)| meter.clone());
            let was_reset = plan.reset.iter().any(|(name, _)| *name == key.name);
            quotas.push(QuotaMeter { key: key.clone(), rules, meter, inherited, was_reset });
        }
        let is_overdue = plan.unarchived_since.is_some_and(|since| since + ARCHIVED_EVERY * self.limits.pause <= now);
        Some(Update {
            snapshot: self.journal.snapshot(&namespace, now),
            quotas,
            room,
            history_began: term.history_began.unwrap_or(0),
            is_archive_due: is_overdue || term.is_ending,
            is_tidying_due: plan.is_tidying_due(now),
            namespace,
        })
    }

    /// Returns the records that are now known to be stored. Problems that were reported before are taken out.
    pub fn finish(&mut self, updated: &mut Updated, ledger: &mut Ledger) -> Vec<Run> {
        self.follow_changes(ledger);
        for (quota, meter) in std::mem::take(&mut updated.meters) {
            self.set_meter(ledger, &quota, meter);
        }
        let (now, pause) = (ledger.now(), self.limits.pause);
        let Some(term) = &mut self.term else { return Vec::new() };
        let (namespace, at) = (updated.namespace.clone(), updated.at);
        let plan = term.plans.of(&namespace);
        plan.rested_at = at + pause * Millis::from(updated.writes.min(LONGEST_REST));
        plan.room = updated.room;
        let is_urgent = term.is_ending || plan.reset.iter().any(|(_, reset)| *reset >= at);
        if !is_urgent {
            term.awaited.retain(|key, _| key.namespace != namespace);
        }

        let records = plan.take_stored_records(updated);
        let next = match updated.stored {
            Some(stored) => {
                plan.note_stored(stored, at, updated.problems.is_empty());
                self.journal.mark_stored(&namespace, at, stored.is_archived);
                let is_running = self.journal.is_running(&namespace);
                let must_be_archived = !stored.is_archived && !is_running;
                let has_an_end_to_record = stored.has_a_paused_client || self.journal.has_closed_since(&namespace, at);
                if must_be_archived || has_an_end_to_record || !updated.problems.is_empty() {
                    Some(at + pause)
                } else {
                    is_running.then_some(at + STEADY_WRITTEN_EVERY * pause)
                }
            }
            None => Some(now + pause),
        };

        let known = std::mem::replace(&mut plan.problems, updated.problems.clone());
        updated.problems.retain(|problem| !known.contains(problem));
        term.plans.end(&namespace, is_urgent);
        if let Some(next) = next {
            term.plans.make_due_once_rested(&namespace, next);
        }
        records
    }

    /// `meter` is as history had it a moment ago. The journal has the rest.
    fn set_meter(&mut self, ledger: &mut Ledger, quota: &QuotaMeter, mut meter: Meter) {
        let is_same = |rules: &QuotaRules| rules.budget.calendar == quota.rules.budget.calendar;
        let is_unchanged = ledger.meters_in(&quota.key.namespace).any(|(key, it, _)| *key == quota.key && is_same(&it));
        if !is_unchanged || self.journal.is_paused() {
            return;
        }
        let now = ledger.now();
        let since = Span { start: meter.as_of, end: now };
        meter.turn_to(now, &quota.rules);
        meter.bill(since, &quota.rules, |span| self.journal.hours(&quota.key, span, now));
        meter.as_of = now;
        ledger.set_meter(&quota.key, meter);
    }
}

/// Over one pause, but for its beginning: a new leader's statuses and releases come first.
fn spread(plans: &mut Plans, namespaces: &[Arc<str>], now: Millis, pause: Millis) {
    let count = Millis::try_from(namespaces.len()).unwrap_or(Millis::MAX);
    let step = (pause * 11 / 12 / count.max(1)).min(pause / 200);
    for (namespace, place) in namespaces.iter().zip(0..) {
        plans.make_due_once_rested(namespace, now + 1 + pause / 12 + place * step);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_that_was_written_before_history_was_listed_still_rests() {
        let namespace: Arc<str> = "etl".into();
        let mut term = Term::default();
        term.plans.of(&namespace).rested_at = MINUTE;
        let mut recorder = Recorder { term: Some(term), ..Recorder::new(Limits { cap: 1 << 20, pause: MINUTE }) };
        recorder.learn(&[Known { namespace, bytes: 1000, created: 0 }], 1000);
        assert_eq!(recorder.term.and_then(|term| term.plans.next_due()), Some(MINUTE));
    }
}
