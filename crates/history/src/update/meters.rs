//! A quota's meter is a view of its days. And what only a status remembers is carried over into them.

use std::sync::Arc;

use sparkquota_footprint::Resources;
use sparkquota_ledger::{Meter, Millis, QuotaKey, QuotaRules, Span};

use crate::current::{OpenTotals, Terms};
use crate::journal::{SeenRun, Snapshot, hours_of};
use crate::{Day, Slot, Spender};

#[derive(Clone, Debug)]
pub(crate) struct QuotaMeter {
    pub key: QuotaKey,
    pub rules: Arc<QuotaRules>,
    /// As the ledger has it when the snapshot is taken.
    pub meter: Meter,
    /// As its status had it when this process began to lead.
    pub inherited: Option<Meter>,
    pub was_reset: bool,
}

/// Hours that a status has and history lacks: from before there was history, or from just before a crash.
pub(super) struct CarryOver<'a> {
    quota: &'a QuotaMeter,
    slots: Vec<Slot>,
    /// Of periods before the last.
    earlier: Resources,
    since: Millis,
}

impl QuotaMeter {
    fn hours_in(&self, days: &[&Day], span: Span) -> Resources {
        let mut sum = Resources::ZERO;
        for day in days.iter().filter(|day| day.quota == *self.key.name) {
            sum += &day.hours_in(span);
        }
        sum
    }

    /// The status's meter, if it has counted a time that neither history nor this process has seen.
    pub fn ahead_of(&self, as_of: Millis, snapshot: &Snapshot) -> Option<&Meter> {
        let inherited = self.inherited.as_ref()?;
        (inherited.as_of > as_of && snapshot.complete_since > as_of && !inherited.total.is_zero()).then_some(inherited)
    }

    /// `days` and `open_totals` must be as they were stored at `as_of`.
    pub(super) fn carry_over(
        &self,
        days: &[&Day],
        open_totals: &OpenTotals,
        as_of: Millis,
        snapshot: &Snapshot,
    ) -> Option<CarryOver<'_>> {
        let status = self.ahead_of(as_of, snapshot)?;
        let unstored = Span { start: as_of.max(open_totals.since(&self.key.name, &self.rules)), end: status.as_of };
        let in_journal = |span: Span| hours_of(snapshot.seen_runs.iter(), &self.key.name, span.overlap(unstored));
        let mut total = in_journal(Span::ALWAYS);
        if let Some(account) = open_totals.account(&self.key.name) {
            total += &account.total;
        }

        let mut slots: Vec<Slot> = Vec::new();
        for (period, counted) in [(status.previous_period, &status.previous), (status.period, &status.consumed)] {
            let mut known = &self.hours_in(days, period) + &in_journal(period);
            slots.iter().for_each(|carried| known += &carried.hours_in(period));
            let hours = counted.beyond(&known);
            // The status does not say when. Most likely it was in the time that history lacks.
            let spans = [period.overlap(unstored), period.overlap(Span { start: Millis::MIN, end: status.as_of })];
            if let Some(span) = spans.into_iter().find(|span| span.length() > 0).filter(|_| !hours.is_zero()) {
                total += &hours;
                slots.push(Slot { span, hours });
            }
        }
        Some(CarryOver { quota: self, slots, earlier: status.total.beyond(&total), since: status.since })
    }

    pub fn differs_from(&self, open_totals: &OpenTotals) -> bool {
        match open_totals.account(&self.key.name) {
            Some(account) => self.was_reset || (&account.total, account.since) != (&self.meter.total, self.meter.since),
            None => !self.meter.total.is_zero(),
        }
    }

    pub(super) fn read(&self, days: &[&Day], open_totals: &OpenTotals, now: Millis) -> Meter {
        let mut meter = Meter::new(now, &self.rules);
        meter.consumed = self.hours_in(days, meter.period);
        meter.previous = self.hours_in(days, meter.previous_period);
        if let Some(account) = open_totals.account(&self.key.name) {
            (meter.since, meter.total) = (account.since, account.total.clone());
        }
        meter
    }
}

impl CarryOver<'_> {
    pub fn enter(self, open_totals: &mut OpenTotals, window: Span) {
        let terms = Terms { quota: &self.quota.key.name, rules: Some(&self.quota.rules) };
        let spender = Spender::of(&SeenRun::carried_over());
        let mut entries = open_totals.open(window);
        for slot in self.slots {
            entries.add(terms, &spender, slot);
        }
        if !self.earlier.is_zero() {
            entries.raise_total(terms, &self.earlier, self.since);
        }
    }
}
