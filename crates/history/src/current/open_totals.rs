//! Charges hours to quotas, day by day.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use sparkquota_footprint::Resources;
use sparkquota_ledger::{Millis, QuotaRules, Span, metered_part};

use crate::day::{QUARTER_HOUR, calendar_of_days, zone_of};
use crate::thinning::{PeriodStarts, Step};
use crate::{Counts, Day, Slot, Spender, TOTALS_KEPT};

/// What is kept of a quota's name beyond its days.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Account {
    pub since: Millis,
    pub last_used: Millis,
    pub total: Resources,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct OpenTotals {
    /// By quota; the empty name is for none.
    accounts: BTreeMap<String, Account>,
    days: Vec<Day>,
}

/// Who pays. The rules are `None` for no quota, and for one that is no longer known.
#[derive(Clone, Copy, Default)]
pub(crate) struct Terms<'a> {
    pub quota: &'a str,
    pub rules: Option<&'a QuotaRules>,
}

/// The open totals while one span of time is being counted.
pub(crate) struct Entries<'a> {
    open_totals: &'a mut OpenTotals,
    window: Span,
    starts: PeriodStarts,
}

impl OpenTotals {
    pub fn is_empty(&self) -> bool {
        self.days.is_empty() && self.accounts.is_empty()
    }

    pub fn days(&self) -> &[Day] {
        &self.days
    }

    pub fn account(&self, quota: &str) -> Option<&Account> {
        self.accounts.get(quota)
    }

    /// From when hours are the quota's. A pod that is older than its quota had none until then.
    pub fn since(&self, quota: &str, rules: &QuotaRules) -> Millis {
        self.account(quota).map_or(rules.created, |account| account.since.min(rules.created))
    }

    /// Days that close up to `window.start` are left as they are.
    pub fn open(&mut self, window: Span) -> Entries<'_> {
        Entries { open_totals: self, window, starts: PeriodStarts::at(window.end) }
    }

    pub fn drop_days_closed_by(&mut self, time: Millis) {
        self.days.retain(|day| day.closes > time);
    }

    pub fn expire(&mut self, now: Millis) {
        self.days.retain(|day| day.span.end > now - TOTALS_KEPT);
        self.accounts.retain(|_, account| account.last_used > now - TOTALS_KEPT);
    }

    pub fn thin(&mut self, step: Step) {
        step.apply(&mut self.days);
    }
}

impl Entries<'_> {
    /// Returns the hours that it has counted.
    pub fn charge(&mut self, terms: Terms, spender: &Spender, slot: &Slot) -> Resources {
        let since = terms.rules.map_or(Millis::MIN, |rules| self.open_totals.since(terms.quota, rules));
        let mut counted = Resources::ZERO;
        for (terms, span) in [
            (Terms::default(), Span { start: Millis::MIN, end: since }),
            (terms, Span { start: since, end: Millis::MAX }),
        ] {
            if let Some(part) = slot.part(span.overlap(self.window)) {
                counted += &self.add(terms, spender, part);
            }
        }
        counted
    }

    /// Whatever time they are from.
    pub fn add(&mut self, terms: Terms, spender: &Spender, mut slot: Slot) -> Resources {
        let account = self.account(terms, slot.span);
        slot.hours = metered_part(&slot.hours, &account.total, terms.rules).into_owned();
        account.total += &slot.hours;

        let mut next = slot.span.start;
        while next < slot.span.end {
            let at = self.day_at(terms, next);
            let day = &mut self.open_totals.days[at];
            let Some(part) = slot.part(day.span) else { break };
            let is_latest = day.timeline.last().is_none_or(|last| last.span.end <= part.span.end);
            if let Some(rules) = terms.rules.filter(|_| is_latest) {
                day.hard = rules.sharing.hard.to_resources();
            }
            day.spent_by(spender).hours += &part.hours;
            next = part.span.end;
            if !self.starts.has_one_in(day.span) {
                day.add_slot(part);
                continue;
            }
            let mut start = part.span.start.div_euclid(QUARTER_HOUR) * QUARTER_HOUR;
            while let Some(quarter) = part.part(Span { start, end: start + QUARTER_HOUR }) {
                day.add_slot(quarter);
                start += QUARTER_HOUR;
            }
        }
        slot.hours
    }

    /// For hours that are known to the total alone.
    pub fn raise_total(&mut self, terms: Terms, hours: &Resources, since: Millis) {
        let span = Span { start: since, end: self.window.end };
        self.account(terms, span).total += hours;
    }

    pub fn count(&mut self, terms: Terms, spender: &Spender, time: Millis, counts: &Counts) {
        let at = self.day_at(terms, time);
        self.open_totals.days[at].spent_by(spender).counts.add(counts);
    }

    fn account(&mut self, terms: Terms, used: Span) -> &mut Account {
        let since = terms.rules.map_or(used.start, |rules| rules.created.min(used.start));
        let new = || Account { since, ..Account::default() };
        let account = self.open_totals.accounts.entry(terms.quota.to_owned()).or_insert_with(new);
        account.since = account.since.min(since);
        account.last_used = account.last_used.max(used.end);
        account
    }

    /// Its place among the days.
    fn day_at(&mut self, terms: Terms, time: Millis) -> usize {
        let days = &mut self.open_totals.days;
        let (zone, pool): (TimeZone, String) = match (terms.rules, days.iter().rfind(|day| day.quota == terms.quota)) {
            (None, Some(last)) => (last.time_zone(), last.pool.clone()),
            (rules, _) => (zone_of(rules), rules.and_then(|it| it.sharing.parent.clone()).unwrap_or_default()),
        };
        let zone_name = zone.iana_name().unwrap_or("UTC").to_owned();
        let mut new = Day { quota: terms.quota.to_owned(), pool, zone: zone_name, ..Day::default() };
        let takes = |day: &Day| day.span.contains(time) && day.closes > self.window.start && day.has_same_owner(&new);
        days.iter().rposition(takes).unwrap_or_else(|| {
            new.span = calendar_of_days(zone).span(time);
            new.closes = new.span.end.max(self.window.end);
            days.push(new);
            days.len() - 1
        })
    }
}
