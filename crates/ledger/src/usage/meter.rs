//! Resource-hours, by budget period.

use std::borrow::Cow;

use jiff::{Timestamp, ToSpan};
use serde::{Deserialize, Serialize};
use sparkquota_footprint::{Amount, Limits, Resource, Resources};

use crate::model::{Calendar, Millis, Period, QuotaRules};

/// A meter counts amount × milliseconds.
pub const HOUR: Amount = 3_600_000;

/// A tenant can name any number of devices, so a quota meters only the first this many kinds of resource.
/// Beyond that it still meters those that it limits, and accelerators.
const MOST_METERED: usize = 64;

/// From `start`, up to but not including `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span {
    pub start: Millis,
    pub end: Millis,
}

impl Span {
    pub const ALWAYS: Self = Self { start: Millis::MIN, end: Millis::MAX };

    /// 0 if it is empty.
    pub fn length(self) -> Millis {
        self.end.saturating_sub(self.start).max(0)
    }

    pub fn contains(self, time: Millis) -> bool {
        self.start <= time && time < self.end
    }

    pub fn overlap(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.min(other.end) }
    }

    /// The shortest span that holds both.
    pub fn joined(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}

/// The part of `amounts` that is metered, where `so_far` has been.
pub fn metered_part<'a>(amounts: &'a Resources, so_far: &Resources, rules: Option<&QuotaRules>) -> Cow<'a, Resources> {
    let is_known = |resource: &Resource| Resource::BASIC.contains(resource) || so_far.get(resource) > 0;
    if amounts.iter().all(|(resource, _)| is_known(resource)) {
        return Cow::Borrowed(amounts);
    }
    let mut room = MOST_METERED.saturating_sub(so_far.iter().count().max(Resource::BASIC.len()));
    let mut metered = Vec::new();
    for (resource, amount) in amounts.iter() {
        let is_limited = rules.is_some_and(|rules| {
            rules.budget.allowance.get(resource).is_some() || rules.sharing.hard.get(resource).is_some()
        });
        if !is_known(resource) && !is_limited && !resource.is_accelerator() {
            if room == 0 {
                continue;
            }
            room -= 1;
        }
        metered.push((resource.clone(), amount));
    }
    Cow::Owned(metered.into_iter().collect())
}

impl Calendar {
    /// The period that holds `time`, from local midnight to local midnight.
    pub fn span(&self, time: Millis) -> Span {
        let bounds = || {
            let day = Timestamp::from_millisecond(time)?.to_zoned_datetime(self.zone.clone()).date();
            let (first, length) = match self.period {
                Period::Daily => (day, 1.day()),
                Period::Weekly => (day.checked_sub(i64::from(day.weekday().to_monday_zero_offset()).days())?, 1.week()),
                Period::Monthly => (day.first_of_month(), 1.month()),
            };
            let midnight = |day: jiff::civil::Date| {
                day.to_zoned_datetime(self.zone.clone()).map(|at| at.timestamp().as_millisecond())
            };
            Ok::<_, jiff::Error>(Span { start: midnight(first)?, end: midnight(first.checked_add(length)?)? })
        };
        // Only a time outside the years -9999 to 9999 has no period.
        bounds().unwrap_or(Span { start: time, end: Millis::MAX })
    }
}

/// What a quota's pods have used up to `as_of`. It is a view of history that runs on between two readings of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meter {
    /// When a quota of this name was first created.
    pub since: Millis,
    pub as_of: Millis,
    pub period: Span,
    pub consumed: Resources,
    pub previous_period: Span,
    pub previous: Resources,
    /// In all periods.
    pub total: Resources,
}

impl Meter {
    pub fn new(now: Millis, rules: &QuotaRules) -> Self {
        let period = rules.budget.calendar.span(now);
        let previous_period = rules.budget.calendar.span(period.start - 1);
        Self { since: rules.created.min(now), as_of: now, period, previous_period, ..Self::default() }
    }

    pub(crate) fn advance(&mut self, now: Millis, used: &Resources, rules: &QuotaRules) {
        if now > self.as_of {
            self.turn_to(now, rules);
            self.bill(Span { start: self.as_of, end: now }, rules, |span| used.times(span.length()));
            self.as_of = now;
        }
    }

    /// Begins a new period if this one has ended by `now`. The time since `as_of` is still to be billed.
    pub fn turn_to(&mut self, now: Millis, rules: &QuotaRules) {
        if now >= self.period.end {
            let ended = std::mem::replace(self, Self::new(now, rules));
            (self.since, self.as_of, self.total) = (ended.since, ended.as_of, ended.total);
            if ended.period.end == self.period.start {
                (self.previous_period, self.previous) = (ended.period, ended.consumed);
            }
        }
    }

    /// `hours_in` tells what was used in a part of `during`.
    pub fn bill(&mut self, during: Span, rules: &QuotaRules, mut hours_in: impl FnMut(Span) -> Resources) {
        let spans = [during, during.overlap(self.period), during.overlap(self.previous_period)];
        let [total, consumed, previous] =
            spans.map(|span| metered_part(&hours_in(span), &self.total, Some(rules)).into_owned());
        self.total += &total;
        self.consumed += &consumed;
        self.previous += &previous;
    }

    /// Until history is read, what was consumed stays in the new period only if all of it lies within that period.
    pub(crate) fn change_calendar(&mut self, calendar: &Calendar) {
        let period = calendar.span(self.as_of);
        if period.start > self.period.start {
            self.previous_period = Span { start: self.period.start, end: self.as_of };
            self.previous = std::mem::take(&mut self.consumed);
        }
        self.period = period;
    }

    /// Every pod needs cpu, memory and pods, so an allowance of 0 for those is spent from the start. One for a device
    /// is spent once any of it has been used.
    pub(crate) fn spent(&self, allowance: &Limits) -> impl Iterator<Item = (Resource, Amount)> {
        let spent = allowance.iter().filter(|(resource, allowed)| {
            let consumed = self.consumed.get(resource);
            consumed >= *allowed && (consumed > 0 || Resource::BASIC.contains(resource))
        });
        spent.map(|(resource, allowed)| (resource.clone(), allowed))
    }

    pub(crate) fn has_spent(&self, allowance: &Limits) -> bool {
        self.spent(allowance).next().is_some()
    }

    /// When the period ends or, sooner, an allowance runs out if `used` stays as it is.
    pub(crate) fn next_change(&self, used: &Resources, allowance: &Limits) -> Millis {
        let mut next = self.period.end;
        for (resource, allowed) in allowance.iter() {
            let (left, rate) = (allowed.max(1) - self.consumed.get(resource), used.get(resource));
            if left > 0 && rate > 0 {
                let lasts = Millis::try_from((left - 1) / rate + 1).unwrap_or(Millis::MAX);
                next = next.min(self.as_of.saturating_add(lasts));
            }
        }
        next
    }

    /// Bills the time since `as_of` from the pods that still run, each given with when it began. So nothing is counted
    /// twice, and only pods that ended meanwhile are missed.
    pub(crate) fn catch_up<'a>(
        &mut self,
        now: Millis,
        rules: &QuotaRules,
        pods: impl Iterator<Item = (&'a Resources, Millis)>,
    ) {
        self.change_calendar(&rules.budget.calendar);
        if now > self.as_of {
            self.turn_to(now, rules);
            for (size, since) in pods {
                self.bill(Span { start: self.as_of.max(since), end: now }, rules, |span| size.times(span.length()));
            }
            self.as_of = now;
        }
    }
}
