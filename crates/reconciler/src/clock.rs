//! The ledger's time: the wall clock at start, moved on by a clock that cannot jump.

use std::time::Instant;

use k8s_openapi::jiff::Timestamp;
use sparkquota_ledger::Millis;

pub struct Clock {
    started: Instant,
    /// What to add to the time since `started`.
    offset: Millis,
    corrected_at: Millis,
}

impl Default for Clock {
    fn default() -> Self {
        Self { started: Instant::now(), offset: Timestamp::now().as_millisecond(), corrected_at: 0 }
    }
}

impl Clock {
    pub fn now(&mut self) -> Millis {
        let elapsed = Millis::try_from(self.started.elapsed().as_millis()).unwrap_or(Millis::MAX);
        self.follow(elapsed, Timestamp::now().as_millisecond())
    }

    /// Drifts towards the wall clock by at most 1%, so that a jump neither bills phantom hours nor fires every timer.
    fn follow(&mut self, elapsed: Millis, wall: Millis) -> Millis {
        let allowed = (elapsed - self.corrected_at) / 100;
        self.corrected_at += allowed * 100;
        self.offset += (wall - elapsed - self.offset).clamp(-allowed, allowed);
        self.offset + elapsed
    }
}

pub fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(time).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_of_the_wall_clock_is_followed_slowly_and_never_backwards() {
        for jump in [-60_000, 60_000] {
            let mut clock = Clock { started: Instant::now(), offset: 0, corrected_at: 0 };
            let times: Vec<_> = (0..7000).map(|second| clock.follow(second * 1000, second * 1000 + jump)).collect();
            assert!(times.windows(2).all(|pair| (990..=1010).contains(&(pair[1] - pair[0]))));
            assert_eq!(times[6999], 6_999_000 + jump);
        }
    }
}
