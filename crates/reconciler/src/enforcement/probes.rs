//! When to probe the gate, and what to conclude. It has no I/O and no clock.

use sparkquota_ledger::Millis;

use super::gate::Probed;

const PROBE_EVERY: Millis = 5000;
/// Probes must miss for this long before the gate counts as down: a label takes a moment to spread, and a replica to
/// start serving.
const MISSED_FOR: Millis = 3000;
const PROBE_AGAIN: Millis = 200;

#[derive(Default)]
pub(super) struct Probes {
    verdict: Option<Probed>,
    has_looked: bool,
    is_under_way: bool,
    next: Millis,
    missed_since: Option<Millis>,
}

impl Probes {
    pub fn verdict(&self) -> Option<Probed> {
        self.verdict
    }

    /// Whether it knows all that it can for now.
    pub fn has_looked(&self) -> bool {
        self.has_looked
    }

    pub fn is_due(&self, now: Millis) -> bool {
        !self.is_under_way && self.next <= now
    }

    pub fn begin(&mut self) {
        self.is_under_way = true;
    }

    /// For when there is no namespace to probe in.
    pub fn skip(&mut self) {
        self.has_looked = true;
    }

    /// A probe that got no answer tells nothing about the gate.
    pub fn fail(&mut self, now: Millis) {
        (self.is_under_way, self.has_looked, self.next) = (false, true, now + PROBE_EVERY);
    }

    /// Returns whether the verdict has changed.
    pub fn finish(&mut self, sent: Millis, probed: Probed, now: Millis) -> bool {
        self.is_under_way = false;
        if matches!(probed, Probed::Gated(_)) {
            self.missed_since = None;
        } else if now - *self.missed_since.get_or_insert(sent) < MISSED_FOR {
            self.next = now + PROBE_AGAIN;
            return false;
        }
        (self.has_looked, self.next) = (true, now + PROBE_EVERY);
        self.verdict.replace(probed) != Some(probed)
    }
}

#[cfg(test)]
mod tests {
    use super::super::Gate;
    use super::*;

    const UP: Probed = Probed::Gated(Gate::Webhook);
    const DOWN: Probed = Probed::Unreachable(Gate::Webhook);

    /// Each verdict in a minute, with its time, if the gate is down in `outage`.
    fn verdicts(outage: std::ops::Range<Millis>) -> Vec<(Millis, Probed)> {
        let (mut probes, mut verdicts) = (Probes::default(), Vec::new());
        for now in 0..60_000 {
            if probes.is_due(now) {
                probes.begin();
                assert!(!probes.is_due(now + 60_000), "one probe at a time");
                let probed = if outage.contains(&now) { DOWN } else { UP };
                verdicts.extend(probes.finish(now, probed, now).then_some((now, probed)));
            }
        }
        verdicts
    }

    #[test]
    fn a_short_miss_is_no_outage() {
        assert_eq!(verdicts(9000..12_900), [(0, UP)]);
        assert_eq!(verdicts(0..1000), [(1000, UP)]);
    }

    #[test]
    fn an_outage_is_reported_within_eight_seconds_and_its_end_within_five() {
        assert_eq!(verdicts(5001..30_000), [(0, UP), (13_000, DOWN), (33_000, UP)]);
    }
}
