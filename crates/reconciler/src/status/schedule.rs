//! When each status is written. It has no I/O and no clock.
//!
//! The first change after a quiet spell goes out at once. Later ones wait for a pause that doubles while changes keep
//! coming.

use std::collections::{BTreeMap, BTreeSet};

use sparkquota_ledger::Millis;

const SHORTEST_PAUSE: Millis = 100;
pub(super) const LONGEST_PAUSE: Millis = 3200;
/// A shorter lull is still the same burst. Otherwise a few changes a second would cost a write each.
const QUIET_SPELL: Millis = 1000;
/// However long the API server asks for.
const LONGEST_HOLD: Millis = 60_000;

#[derive(Default)]
struct Timing {
    /// Since when a change has been waiting to be written.
    changed_at: Option<Millis>,
    is_being_written: bool,
    /// `None` until this process has written it.
    written_at: Option<Millis>,
    pause: Millis,
}

impl Timing {
    fn due(&self, now: Millis) -> Millis {
        self.written_at.map_or(now, |written_at| now.max(written_at + self.pause))
    }
}

pub(super) struct Schedule<K> {
    timings: BTreeMap<K, Timing>,
    due: BTreeSet<(Millis, K)>,
    /// Nothing is written before then.
    held_until: Millis,
}

impl<K> Default for Schedule<K> {
    fn default() -> Self {
        Self { timings: BTreeMap::new(), due: BTreeSet::new(), held_until: 0 }
    }
}

impl<K: Clone + Ord> Schedule<K> {
    /// For an object that is new under its name.
    pub fn add(&mut self, key: K) {
        self.timings.insert(key, Timing::default());
    }

    pub fn remove(&mut self, key: &K) {
        self.timings.remove(key);
    }

    pub fn note_change(&mut self, key: K, now: Millis) {
        let Some(timing) = self.timings.get_mut(&key) else { return };
        if timing.changed_at.is_none() {
            timing.changed_at = Some(now);
            if !timing.is_being_written {
                self.due.insert((timing.due(now), key));
            }
        }
    }

    /// Makes it due at once, whatever its pause.
    pub fn hurry(&mut self, key: K, now: Millis) {
        let Some(timing) = self.timings.get_mut(&key) else { return };
        (timing.changed_at, timing.pause) = (Some(now), 0);
        self.due.insert((now, key));
    }

    pub fn changed_at(&self, key: &K) -> Option<Millis> {
        self.timings.get(key)?.changed_at
    }

    /// Even if it is held.
    pub fn has_due(&self, by: Millis) -> bool {
        self.due.first().is_some_and(|(at, _)| *at <= by)
    }

    pub fn next_due(&self) -> Option<Millis> {
        self.due.first().map(|(at, _)| self.held_until.max(*at))
    }

    /// One that is due, with since when its change has waited. That change now counts as dealt with.
    pub fn pop_due(&mut self, now: Millis) -> Option<(K, Millis)> {
        while self.next_due()? <= now {
            let (_, key) = self.due.pop_first()?;
            if let Some(timing) = self.timings.get_mut(&key)
                && !timing.is_being_written
                && let Some(changed_at) = timing.changed_at.take()
            {
                return Some((key, changed_at));
            }
        }
        None
    }

    /// Puts back what [`Schedule::pop_due`] gave.
    pub fn postpone(&mut self, key: K, changed_at: Millis, until: Millis) {
        if let Some(timing) = self.timings.get_mut(&key) {
            timing.changed_at = Some(changed_at);
            self.due.insert((until, key));
        }
    }

    pub fn begin_write(&mut self, key: &K, changed_at: Millis, now: Millis) {
        let Some(timing) = self.timings.get_mut(key) else { return };
        let was_quiet = timing.written_at.is_none_or(|at| changed_at - at > timing.pause.max(QUIET_SPELL));
        timing.pause = if was_quiet { SHORTEST_PAUSE } else { (timing.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE) };
        (timing.is_being_written, timing.written_at) = (true, Some(now));
    }

    pub fn end_write(&mut self, key: K, now: Millis) {
        let Some(timing) = self.timings.get_mut(&key) else { return };
        timing.is_being_written = false;
        if timing.changed_at.is_some() {
            self.due.insert((timing.due(now), key));
        }
    }

    /// The change is due again after a pause. Returns whether that pause is still growing, and so the failure is news.
    pub fn fail_write(&mut self, key: K, changed_at: Millis, now: Millis) -> bool {
        let Some(timing) = self.timings.get_mut(&key) else { return false };
        (timing.changed_at, timing.written_at) = (Some(changed_at), Some(now));
        let is_news = timing.pause < LONGEST_PAUSE;
        self.end_write(key, now);
        is_news
    }

    /// For an API server that asks to be left alone for a while.
    pub fn hold(&mut self, length: Millis, now: Millis) {
        self.held_until = self.held_until.max(now + length.min(LONGEST_HOLD));
    }

    /// When a term ends, its writes are dropped. So everything is due for the next one.
    pub fn restart(&mut self, now: Millis) {
        self.due.clear();
        for (key, timing) in &mut self.timings {
            (timing.is_being_written, timing.changed_at) = (false, Some(now));
            self.due.insert((timing.due(now), key.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When writes begin in two minutes, with a change every `gap` in the first. Each write takes 20 ms.
    fn writes(gap: Millis, fails_until: Millis) -> Vec<Millis> {
        let (mut schedule, mut begun, mut open) = (Schedule::default(), Vec::new(), None);
        schedule.add("quota");
        for now in 0..120_000 {
            if now < 60_000 && now % gap == 0 {
                schedule.note_change("quota", now);
            }
            match open.take_if(|(ends, _)| *ends == now) {
                Some((_, changed_at)) if now < fails_until => drop(schedule.fail_write("quota", changed_at, now)),
                Some(_) => schedule.end_write("quota", now),
                None => {}
            }
            if let Some((key, changed_at)) = schedule.pop_due(now) {
                assert!(open.replace((now + 20, changed_at)).is_none(), "two writes of one status at once");
                schedule.begin_write(&key, changed_at, now);
                begun.push(now);
            }
        }
        begun
    }

    #[test]
    fn a_stream_of_changes_is_coalesced_at_any_rate_and_its_last_is_written() {
        for gap in [1, 20, 99, 101, 215, 500, 1000] {
            let (writes, last_change) = (writes(gap, 0), 59_999 / gap * gap);
            assert!(writes.len() <= 25, "{} writes for a change every {gap} ms", writes.len());
            assert!(
                (last_change..=last_change + LONGEST_PAUSE).contains(&writes[writes.len() - 1]),
                "{gap}: {writes:?}"
            );
        }
    }

    #[test]
    fn a_change_after_a_quiet_spell_is_written_at_once() {
        assert_eq!(writes(1500, 0), (0..40).map(|change| change * 1500).collect::<Vec<_>>());
    }

    #[test]
    fn a_failed_write_is_repeated_ever_more_slowly_until_it_succeeds() {
        let writes = writes(60_000, 30_000);
        assert!(writes.len() < 20 && (30_000..34_000).contains(&writes[writes.len() - 1]), "{writes:?}");
    }

    #[test]
    fn an_api_server_gets_the_rest_that_it_asks_for_up_to_a_minute() {
        for (asked, given) in [(2000, 2000), (86_400_000, 60_000)] {
            let mut schedule = Schedule::default();
            schedule.add("quota");
            schedule.hold(asked, 0);
            schedule.note_change("quota", 0);
            assert_eq!((schedule.pop_due(given - 1), schedule.pop_due(given)), (None, Some(("quota", 0))));
        }
    }

    #[test]
    fn a_write_that_its_term_took_with_it_is_due_in_the_next() {
        let mut schedule = Schedule::default();
        schedule.add("quota");
        schedule.begin_write(&"quota", 0, 0);
        schedule.restart(5000);
        assert_eq!(schedule.pop_due(5000), Some(("quota", 5000)));
    }
}
