//! Resource-hours, by budget period.

use jiff::{Timestamp, ToSpan};
use sparkquota_footprint::{Amount, Limits, Resource, Resources};

use crate::model::{Calendar, Millis, Period};

/// A meter counts amount × milliseconds.
pub const HOUR: Amount = 3_600_000;

/// From `start`, up to but not including `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: Millis,
    pub end: Millis,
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

/// What a quota's pods have used up to `as_of`. Stored in its status, and so carried from leader to leader.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meter {
    pub as_of: Millis,
    pub period: Span,
    pub consumed: Resources,
    pub previous_period: Span,
    pub previous: Resources,
    /// In all periods.
    pub total: Resources,
}

impl Meter {
    pub(crate) fn new(now: Millis, calendar: &Calendar) -> Self {
        let period = calendar.span(now);
        Self { as_of: now, period, previous_period: calendar.span(period.start - 1), ..Self::default() }
    }

    pub(crate) fn advance(&mut self, now: Millis, used: &Resources, calendar: &Calendar) {
        if now > self.as_of {
            self.turn_to(now, calendar);
            self.bill(used, Span { start: self.as_of, end: now });
            self.as_of = now;
        }
    }

    fn turn_to(&mut self, now: Millis, calendar: &Calendar) {
        if now >= self.period.end {
            let ended = std::mem::replace(self, Self::new(now, calendar));
            (self.as_of, self.total) = (ended.as_of, ended.total);
            if ended.period.end == self.period.start {
                (self.previous_period, self.previous) = (ended.period, ended.consumed);
            }
        }
    }

    fn bill(&mut self, size: &Resources, during: Span) {
        let within = |span: Span| size.times((during.end.min(span.end) - during.start.max(span.start)).max(0));
        self.total += &within(during);
        self.consumed += &within(self.period);
        self.previous += &within(self.previous_period);
    }

    /// What was consumed stays in the new period only if all of it lies within that period.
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
        calendar: &Calendar,
        pods: impl Iterator<Item = (&'a Resources, Millis)>,
    ) {
        self.change_calendar(calendar);
        if now > self.as_of {
            self.turn_to(now, calendar);
            for (size, since) in pods {
                self.bill(size, Span { start: self.as_of.max(since), end: now });
            }
            self.as_of = now;
        }
    }
}
