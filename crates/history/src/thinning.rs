//! Makes totals smaller by giving up detail. No step changes a quota's hours for a day.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use sparkquota_ledger::{Calendar, Millis, Period, Span};

use crate::day::{QUARTER_HOUR, calendar_of_days};
use crate::{Day, MINUTE, OTHERS, Slot, Spender, Spent};

const ONE_HOUR: Millis = 60 * MINUTE;
/// How far the time zones reach to the east and the west of UTC.
const EAST: Millis = 14 * ONE_HOUR;
const WEST: Millis = 12 * ONE_HOUR;

/// The times at which this budget period or the last could have begun, whatever the period and the zone. Only there does
/// a timeline need quarter-hours. A time in the past that is not among them never will be.
pub(crate) struct PeriodStarts(Vec<Span>);

impl PeriodStarts {
    pub fn at(now: Millis) -> Self {
        let mut spans = Vec::new();
        for period in [Period::Daily, Period::Weekly, Period::Monthly] {
            let calendar = Calendar { period, ..Calendar::default() };
            for local_time in [now - WEST, now + EAST] {
                let this = calendar.span(local_time).start;
                for start in [this, calendar.span(this - 1).start] {
                    spans.push(Span { start: start - EAST, end: start + WEST + 1 });
                }
            }
        }
        Self(spans)
    }

    pub fn has_one_in(&self, span: Span) -> bool {
        self.0.iter().any(|starts| starts.overlap(span).length() > 0)
    }

    /// Joins the slots that no period can separate.
    pub fn thin(&self, day: &mut Day) {
        join_slots(day, |earlier, later| {
            let first = earlier.span.start.div_euclid(QUARTER_HOUR) * QUARTER_HOUR;
            !self.has_one_in(Span { start: first + 1, end: later.span.end })
        });
    }
}

/// Never across a midnight.
fn join_slots(day: &mut Day, may_join: impl Fn(&Slot, &Slot) -> bool) {
    let days = calendar_of_days(day.time_zone());
    day.timeline.dedup_by(|later, earlier| {
        let joins = may_join(earlier, later) && days.span(earlier.span.start).contains(later.span.start);
        if joins {
            earlier.join(later);
        }
        joins
    });
}

#[derive(Clone, Copy)]
pub(crate) enum Step {
    /// Where a day has more spenders than this, the smaller ones lose the name or the label that sets most of them apart.
    DropRareNames(usize),
    /// A timeline has whole hours, and then whole days.
    Hourly,
    Daily,
    /// Spenders are kept for the month, not for each day.
    JoinDays,
    /// The smaller spenders keep only their user, and if there are still more than this, not even that.
    KeepLargest(usize),
}

impl Step {
    /// What is given up first comes first.
    pub const FOR_A_MONTH: [Self; 11] = [
        Self::DropRareNames(256),
        Self::DropRareNames(64),
        Self::DropRareNames(16),
        Self::Hourly,
        Self::JoinDays,
        Self::DropRareNames(256),
        Self::DropRareNames(32),
        Self::KeepLargest(256),
        Self::KeepLargest(32),
        Self::Daily,
        Self::KeepLargest(1),
    ];
    pub const FOR_OPEN_DAYS: [Self; 9] = [
        Self::DropRareNames(1024),
        Self::DropRareNames(256),
        Self::DropRareNames(64),
        Self::DropRareNames(16),
        Self::KeepLargest(1024),
        Self::KeepLargest(128),
        Self::Hourly,
        Self::KeepLargest(16),
        Self::KeepLargest(1),
    ];

    pub fn apply(self, days: &mut Vec<Day>) {
        let hour = |slot: &Slot| slot.span.start.div_euclid(ONE_HOUR);
        match self {
            Self::JoinDays => join_days(days),
            Self::DropRareNames(most) => days.iter_mut().for_each(|day| drop_rare_names(day, most)),
            Self::KeepLargest(most) => days.iter_mut().for_each(|day| keep_largest(day, most)),
            Self::Hourly => days.iter_mut().for_each(|day| join_slots(day, |a, b| hour(a) == hour(b))),
            Self::Daily => days.iter_mut().for_each(|day| join_slots(day, |_, _| true)),
        }
    }
}

fn join_days(days: &mut Vec<Day>) {
    for day in std::mem::take(days) {
        match days.iter_mut().find(|known| known.has_same_owner(&day) && known.hard == day.hard) {
            Some(known) => known.join(day),
            None => days.push(day),
        }
    }
}

/// All but the `kept` that used most cpu. The day's spenders are out of order afterwards.
fn smaller(day: &mut Day, kept: usize) -> &mut [(Spender, Spent)] {
    day.spenders.sort_by_key(|(_, spent)| Reverse(spent.hours.cpu));
    day.spenders.get_mut(kept..).unwrap_or_default()
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Name {
    App,
    Label(String),
}

/// A label such as `team` has few values, and stays. One such as Airflow's `run_id` goes.
fn drop_rare_names(day: &mut Day, most: usize) {
    while day.spenders.len() > most {
        let small = smaller(day, most / 4);
        let rarest = name_with_most_values(small).filter(|(count, _)| *count > most / 2);
        for (spender, _) in small {
            match &rarest {
                Some((_, Name::App)) => OTHERS.clone_into(&mut spender.app),
                Some((_, Name::Label(key))) => spender.lacks_labels |= spender.labels.remove(key).is_some(),
                None => {}
            }
        }
        day.join_equal_spenders();
        if rarest.is_none() {
            return;
        }
    }
}

fn name_with_most_values(spenders: &[(Spender, Spent)]) -> Option<(usize, Name)> {
    let mut apps = BTreeSet::new();
    let mut labels: BTreeMap<&String, BTreeSet<&String>> = BTreeMap::new();
    for (spender, _) in spenders {
        apps.insert(&spender.app);
        for (key, value) in &spender.labels {
            labels.entry(key).or_default().insert(value);
        }
    }
    let labels = labels.into_iter().map(|(key, values)| (values.len(), Name::Label(key.clone())));
    labels.chain([(apps.len(), Name::App)]).max()
}

fn keep_largest(day: &mut Day, most: usize) {
    let unnamed = |user: &str| Spender {
        user: user.to_owned(),
        app: OTHERS.to_owned(),
        labels: BTreeMap::new(),
        lacks_labels: true,
    };
    if day.spenders.len() > most {
        for (spender, _) in smaller(day, most / 4) {
            *spender = unnamed(&spender.user);
        }
        day.join_equal_spenders();
    }
    if day.spenders.len() > most {
        for (spender, _) in smaller(day, most - 1) {
            *spender = unnamed(OTHERS);
        }
        day.join_equal_spenders();
    }
}
