//! `maxWaitSeconds` and `maxRunSeconds`. Both clocks are a driver's own times, so a new leader goes on where the last stopped.

use super::workloads::Pod;
use super::{State, Usage};
use crate::model::Millis;

/// Pods' times are rounded down to a second, and nothing may be ended early.
const ROUNDING: Millis = 1000;

#[derive(Clone, Copy)]
pub(crate) enum TimeLimit {
    Wait(Millis),
    Run(Millis),
}

impl Usage {
    /// The limit that the driver is under now, and when that ends it.
    pub fn time_limit(&self, driver: &Pod) -> Option<(TimeLimit, Millis)> {
        let rules = self.enforced_rules(driver.app)?;
        // Its controller would only start another.
        if driver.shape().is_kept_alive && self.workloads[driver.app].declared().is_none() {
            return None;
        }
        let (limit, ends) = match (driver.state, rules.max_wait, rules.max_run) {
            (State::Held, Some(most), _) => (TimeLimit::Wait(most), driver.age.created_at() + most),
            (State::Released, _, Some(most)) => (TimeLimit::Run(most), driver.charged_since() + most),
            _ => return None,
        };
        Some((limit, ends + ROUNDING))
    }
}
