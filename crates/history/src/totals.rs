//! The days that have ended, in one chunk for each month. Only the months that are needed are unpacked.

use std::collections::BTreeMap;

use sparkquota_ledger::{Millis, Span};

use crate::object::{pack, stored_size};
use crate::thinning::{PeriodStarts, Step};
use crate::{DAY, Day, Object, TOTALS_KEPT, TWO_PERIODS, rfc3339};

/// This month and the last are what people look at, so each gets the room of this many older ones.
const RECENT_WEIGHT: usize = 4;

/// It holds each day that closes up to its `as_of`.
#[derive(Clone, Default)]
pub(crate) struct Totals(pub Object);

/// As in `2027-01`. Those of the years 0 to 9999 sort by time.
fn month_of(time: Millis) -> String {
    rfc3339(time.clamp(0, 250_000_000_000_000)).chars().take(7).collect()
}

impl Totals {
    pub fn of(object: Object) -> Result<Self, String> {
        object.check()?;
        Ok(Self(object))
    }

    /// A day is filed by its middle in UTC, so it may reach a little into the month before or after.
    fn months_in(&self, span: Span) -> Vec<String> {
        let months = month_of(span.start.saturating_sub(DAY))..=month_of(span.end.saturating_add(DAY));
        self.0.chunks.keys().filter(|month| months.contains(*month)).cloned().collect()
    }

    /// At least all that overlap the span.
    pub fn days_in(&self, span: Span) -> Result<Vec<Day>, String> {
        let mut days = Vec::new();
        for month in self.months_in(span) {
            days.extend(self.0.unpack::<Vec<Day>>(&month)?);
        }
        Ok(days)
    }

    /// Takes the days that have closed by `as_of`, unless it has them already.
    pub fn add(&mut self, days: &[Day], as_of: Millis) -> Result<(), String> {
        let mut by_month: BTreeMap<String, Vec<Day>> = BTreeMap::new();
        for day in days.iter().filter(|day| self.0.as_of < day.closes && day.closes <= as_of) {
            by_month
                .entry(month_of(day.span.start + day.span.length() / 2))
                .or_default()
                .push(Day { peaks: day.peaks(), ..day.clone() });
        }
        if by_month.is_empty() {
            return Ok(());
        }
        // Those that may hold quarter-hours which are no longer needed.
        for month in self.months_in(Span { start: self.0.as_of - TWO_PERIODS, end: as_of }) {
            by_month.entry(month).or_default();
        }
        let starts = PeriodStarts::at(as_of);
        for (month, new) in by_month {
            let mut days: Vec<Day> =
                if self.0.chunks.contains_key(&month) { self.0.unpack(&month)? } else { Vec::new() };
            days.extend(new);
            days.iter_mut().for_each(|day| starts.thin(day));
            self.0.chunks.insert(month, pack(&days));
        }
        self.0.as_of = as_of;
        Ok(())
    }

    /// Drops the months that are too old, and gives up detail until it takes at most `room`.
    pub fn fit(&mut self, room: usize, now: Millis) -> Result<(), String> {
        let oldest = month_of(now - TOTALS_KEPT);
        self.0.chunks.retain(|month, _| *month >= oldest);
        let recent = self.0.chunks.keys().nth_back(1).cloned().unwrap_or_default();
        let mut steps_taken: BTreeMap<String, usize> = self.0.chunks.keys().map(|month| (month.clone(), 0)).collect();
        while self.0.own_size() > room {
            let burden =
                |month: &String| stored_size(&self.0.chunks[month]) / if *month >= recent { RECENT_WEIGHT } else { 1 };
            let can_shrink = steps_taken.iter_mut().filter(|(_, taken)| **taken < Step::FOR_A_MONTH.len());
            let Some((month, taken)) = can_shrink.max_by_key(|(month, _)| burden(month)) else { break };
            let old: Vec<Day> = self.0.unpack(month)?;
            let mut days = old.clone();
            while days == old && *taken < Step::FOR_A_MONTH.len() {
                Step::FOR_A_MONTH[*taken].apply(&mut days);
                *taken += 1;
            }
            self.0.chunks.insert(month.clone(), pack(&days));
        }
        // Budgets rest on the last months, so those stay whatever they take.
        let needed = month_of(now - TWO_PERIODS);
        while self.0.own_size() > room && self.0.chunks.first_key_value().is_some_and(|(month, _)| *month < needed) {
            self.0.chunks.pop_first();
        }
        self.0.bytes = self.0.own_size();
        Ok(())
    }
}
