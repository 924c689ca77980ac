//! Under heavy churn, takes pods' changes in a few at a time.
//!
//! Waking for one change costs several times what handling it does. A timer would not help, since each packet wakes
//! the runtime whether or not a task waits for it; so the thread itself rests. `cargo benchmark plumbing` measures what that saves.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sparkquota_ledger::Millis;

const WINDOW: Millis = 100;
/// At this rate a rest gathers more than one change.
const CHANGES_PER_SECOND: Millis = 200;

#[derive(Default)]
pub struct Pace {
    is_heavy: Arc<AtomicBool>,
    since: Millis,
    changes: Millis,
}

impl Pace {
    /// For the engine's runtime to call whenever it has nothing left to do. `rest` is the most that it adds to each step
    /// of a release.
    pub fn idler(&self, rest: Duration) -> impl Fn() + use<> {
        let is_heavy = self.is_heavy.clone();
        move || {
            if is_heavy.load(Ordering::Relaxed) {
                std::thread::sleep(rest);
            }
        }
    }

    pub(crate) fn count(&mut self, changes: u32, now: Millis) {
        self.changes += Millis::from(changes);
        if now - self.since >= WINDOW {
            self.is_heavy.store(self.changes * 1000 >= CHANGES_PER_SECOND * (now - self.since), Ordering::Relaxed);
            (self.since, self.changes) = (now, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_rests_only_while_changes_are_dense() {
        let (mut pace, mut now) = (Pace::default(), 0);
        for (gap, rests) in [(10, false), (2, true), (10, false)] {
            for _ in 0..200 {
                now += gap;
                pace.count(1, now);
            }
            assert_eq!(pace.is_heavy.load(Ordering::Relaxed), rests, "a change every {gap} ms");
        }
    }
}
