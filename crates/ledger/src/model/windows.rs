//! Limits that depend on the time: windows, and a pause with an end.

use jiff::civil::{Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use sparkquota_footprint::Limits;

use super::{Millis, Sharing};

/// Windows repeat each week. One more day covers a window that began the day before, and a change of the clocks.
const DAYS_AROUND: i64 = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    /// The days on which it opens.
    pub days: Vec<Weekday>,
    pub from: Time,
    /// On the next day, unless it is later than `from`.
    pub to: Time,
    pub zone: TimeZone,
    /// Each replaces the amounts of the resources that it names.
    pub hard: Limits,
    pub guaranteed: Limits,
    pub weight: Option<u64>,
}

/// Nothing starts, or grows past its floor.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pause {
    pub message: String,
    pub until: Option<Millis>,
}

impl Window {
    /// When it opens and closes, if it opens this many days after the local date of `now`.
    fn opening(&self, now: Millis, days_later: i64) -> Option<(Millis, Millis)> {
        let today = self.zone.to_datetime(Timestamp::from_millisecond(now).ok()?).date();
        let first_day = today.checked_add(days_later.days()).ok()?;
        if !self.days.contains(&first_day.weekday()) {
            return None;
        }
        let last_day = if self.to > self.from { first_day } else { first_day.tomorrow().ok()? };
        // A time that the clocks skip is moved forward, and of one that they repeat the first counts.
        let opens = self.zone.to_timestamp(first_day.to_datetime(self.from)).ok()?;
        let closes = self.zone.to_timestamp(last_day.to_datetime(self.to)).ok()?;
        Some((opens.as_millisecond(), closes.as_millisecond()))
    }

    pub fn is_open(&self, now: Millis) -> bool {
        (-1..=0).filter_map(|day| self.opening(now, day)).any(|(opens, closes)| (opens..closes).contains(&now))
    }

    /// Each time that it opens or closes within a week of `now`, oldest first.
    fn turns(&self, now: Millis, first_day: i64) -> impl Iterator<Item = Millis> {
        let openings = (first_day..=DAYS_AROUND).filter_map(move |day| self.opening(now, day));
        openings.flat_map(|(opens, closes)| [opens, closes])
    }
}

impl Sharing {
    /// The place in `windows` of the first that is open.
    pub fn open_window(&self, now: Millis) -> Option<usize> {
        self.windows.iter().position(|window| window.is_open(now))
    }

    /// As it is in force at this time.
    pub fn at(&self, now: Millis) -> Self {
        let mut in_force = self.clone();
        in_force.pause.take_if(|pause| pause.until.is_some_and(|until| until <= now));
        if let Some(window) = self.open_window(now).map(|place| &self.windows[place]) {
            for (resource, amount) in window.hard.iter() {
                in_force.hard.set(resource, amount);
            }
            for (resource, amount) in window.guaranteed.iter() {
                in_force.guaranteed.set(resource, amount);
            }
            in_force.weight = window.weight.unwrap_or(self.weight);
        }
        in_force
    }

    /// When a window next opens or closes, or the pause ends.
    pub fn next_turn(&self, now: Millis) -> Option<Millis> {
        let windows = self.windows.iter().filter_map(|window| window.turns(now, -1).find(|turn| *turn > now));
        windows.chain(self.pause.as_ref().and_then(|pause| pause.until).filter(|until| *until > now)).min()
    }

    /// When a window last opened or closed.
    pub(crate) fn last_turn(&self, now: Millis) -> Option<Millis> {
        self.windows.iter().flat_map(|window| window.turns(now, -DAYS_AROUND)).filter(|turn| *turn <= now).max()
    }

    /// Each time in the coming week that a window opens or closes.
    pub(crate) fn coming_turns(&self, now: Millis) -> impl Iterator<Item = Millis> {
        self.windows.iter().flat_map(move |window| window.turns(now, -1)).filter(move |turn| *turn > now)
    }

    /// The most that it allows of each resource at any time.
    pub(crate) fn widest_hard(&self) -> Limits {
        self.hard.map(|resource, hard| {
            self.windows.iter().filter_map(|window| window.hard.get(resource)).fold(hard, std::cmp::max)
        })
    }
}
