//! One quota's totals for one day: when its hours were used, and by whom.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use sparkquota_footprint::{Amount, Resources};
use sparkquota_ledger::{Calendar, Millis, Period, QuotaRules, Span};

use crate::run::is_default;
use crate::{About, Counts, MINUTE};

/// Stand-ins for a user or an application. No name in Kubernetes has brackets.
pub const OTHERS: &str = "(others)";
pub const CARRIED_OVER: &str = "(carried over)";
pub const NOT_SPARK: &str = "(not Spark)";

/// Every time zone's midnight falls on one of these.
pub(crate) const QUARTER_HOUR: Millis = 15 * MINUTE;

/// A day in the quota's time zone of the time, or in UTC for Spark with no quota. Where room is short, the days of a
/// month are joined into one of these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Day {
    /// Empty for none, like `pool`.
    pub quota: String,
    #[serde(skip_serializing_if = "is_default")]
    pub pool: String,
    pub zone: String,
    pub span: Span,
    /// It changes no more once history has counted up to this time. Hours that come later get another `Day`.
    pub closes: Millis,
    /// The quota's last `hard` on that day.
    #[serde(skip_serializing_if = "is_default")]
    pub hard: Resources,
    /// In order. They add up to the same hours as `spenders`.
    pub timeline: Vec<Slot>,
    /// For each day, its start and the millicores of its busiest quarter-hour. Empty while the timeline still tells.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) peaks: Vec<(Millis, Amount)>,
    /// Sorted.
    pub spenders: Vec<(Spender, Spent)>,
}

/// Hours, which count as spread evenly over their span.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pub span: Span,
    /// In amount × milliseconds.
    pub hours: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Spender {
    #[serde(skip_serializing_if = "is_default")]
    pub user: String,
    pub app: String,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// Some labels were dropped to save room.
    #[serde(skip_serializing_if = "is_default")]
    pub lacks_labels: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spent {
    pub hours: Resources,
    #[serde(skip_serializing_if = "is_default")]
    pub counts: Counts,
}

impl Spender {
    pub(crate) fn of(about: &About) -> Self {
        let app = if about.schedule.is_empty() { &about.name } else { &about.schedule };
        let lacks_labels = [OTHERS, CARRIED_OVER].contains(&app.as_str());
        Self { user: about.user.clone(), app: app.clone(), labels: about.labels.clone(), lacks_labels }
    }
}

impl Spent {
    pub(crate) fn add(&mut self, other: &Self) {
        self.hours += &other.hours;
        self.counts.add(&other.counts);
    }
}

impl Slot {
    /// The parts of neighbouring spans add up to the whole, with nothing lost to rounding.
    pub fn hours_in(&self, span: Span) -> Resources {
        let inside = self.span.overlap(span);
        if inside == self.span {
            self.hours.clone()
        } else if inside.length() == 0 {
            Resources::ZERO
        } else {
            &self.hours_before(inside.end) - &self.hours_before(inside.start)
        }
    }

    fn hours_before(&self, time: Millis) -> Resources {
        let part = Amount::from(Span { start: self.span.start, end: time }.length());
        let whole = Amount::from(self.span.length());
        self.hours.map(|amount| amount / whole * part + amount % whole * part / whole)
    }

    /// `None` if nothing of it is in the span.
    pub(crate) fn part(&self, span: Span) -> Option<Self> {
        let inside = self.span.overlap(span);
        (inside.length() > 0).then(|| Self { span: inside, hours: self.hours_in(inside) })
    }

    pub(crate) fn join(&mut self, other: &Self) {
        self.span = self.span.joined(other.span);
        self.hours += &other.hours;
    }
}

pub(crate) fn calendar_of_days(zone: TimeZone) -> Calendar {
    Calendar { period: Period::Daily, zone }
}

pub(crate) fn zone_of(rules: Option<&QuotaRules>) -> TimeZone {
    rules.map_or(TimeZone::UTC, |rules| rules.budget.calendar.zone.clone())
}

impl Day {
    pub fn time_zone(&self) -> TimeZone {
        TimeZone::get(&self.zone).unwrap_or(TimeZone::UTC)
    }

    pub fn hours_in(&self, span: Span) -> Resources {
        let mut sum = Resources::ZERO;
        for slot in &self.timeline {
            sum += &slot.hours_in(span);
        }
        sum
    }

    /// For each day, its start and the millicores of its busiest quarter-hour.
    pub fn peaks(&self) -> Vec<(Millis, Amount)> {
        if !self.peaks.is_empty() {
            return self.peaks.clone();
        }
        let mean = |slot: &Slot| slot.hours.cpu / Amount::from(slot.span.length().max(QUARTER_HOUR));
        vec![(self.span.start, self.timeline.iter().map(mean).max().unwrap_or(0))]
    }

    pub(crate) fn spent_by(&mut self, spender: &Spender) -> &mut Spent {
        let at = self.spenders.binary_search_by(|(known, _)| known.cmp(spender)).unwrap_or_else(|at| {
            self.spenders.insert(at, (spender.clone(), Spent::default()));
            at
        });
        &mut self.spenders[at].1
    }

    /// The slot must lie within one quarter-hour, or else be as coarse as the timeline may be there.
    pub(crate) fn add_slot(&mut self, slot: Slot) {
        let quarter = |slot: &Slot| slot.span.start.div_euclid(QUARTER_HOUR);
        match self.timeline.binary_search_by_key(&quarter(&slot), quarter) {
            Ok(at) => self.timeline[at].join(&slot),
            Err(at) => self.timeline.insert(at, slot),
        }
    }

    pub(crate) fn has_same_owner(&self, other: &Self) -> bool {
        (&self.quota, &self.pool, &self.zone) == (&other.quota, &other.pool, &other.zone)
    }

    /// `later` must have the same owner.
    pub(crate) fn join(&mut self, later: Self) {
        self.span = self.span.joined(later.span);
        self.closes = self.closes.max(later.closes);
        self.hard = later.hard;
        self.peaks.extend(later.peaks);
        later.timeline.into_iter().for_each(|slot| self.add_slot(slot));
        self.spenders.extend(later.spenders);
        self.join_equal_spenders();
    }

    pub(crate) fn join_equal_spenders(&mut self) {
        self.spenders.sort_by(|a, b| a.0.cmp(&b.0));
        self.spenders.dedup_by(|next, kept| {
            let is_same = next.0 == kept.0;
            if is_same {
                kept.1.add(&next.1);
            }
            is_same
        });
    }
}
