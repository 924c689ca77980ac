//! How many executors an application asks for.

use super::Settings;
use crate::BadValue;

pub const INSTANCES: &str = "spark.executor.instances";
pub const DYNAMIC: &str = "spark.dynamicAllocation.enabled";
pub const MIN: &str = "spark.dynamicAllocation.minExecutors";
pub const MAX: &str = "spark.dynamicAllocation.maxExecutors";
const INITIAL: &str = "spark.dynamicAllocation.initialExecutors";

/// Without dynamic allocation all three counts are equal. A `local[*]` driver has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExecutorCount {
    pub dynamic: bool,
    pub initial: u32,
    pub min: u32,
    pub max: u32,
}

impl ExecutorCount {
    /// Spark's default for `maxExecutors`.
    pub const UNBOUNDED: u32 = i32::MAX as u32;

    pub fn fixed(count: u32) -> Self {
        Self { dynamic: false, initial: count, min: count, max: count }
    }

    pub(super) fn of(settings: &Settings) -> Result<Self, BadValue> {
        if settings.text("spark.kubernetes.driver.master").is_some_and(|master| master.starts_with("local")) {
            return Ok(Self::fixed(0));
        }
        let count = |key| Ok::<_, BadValue>(settings.integer(key)?.map(|count| count.max(0).unsigned_abs()));
        let instances = count(INSTANCES)?;
        if settings.flag(DYNAMIC)? != Some(true) {
            return match instances {
                Some(0) => Err(settings.bad(INSTANCES, "must be at least 1 without dynamic allocation")),
                instances => Ok(Self::fixed(instances.unwrap_or(2))),
            };
        }
        let (min, max) = (count(MIN)?.unwrap_or(0), count(MAX)?.unwrap_or(Self::UNBOUNDED));
        let initial = min.max(count(INITIAL)?.unwrap_or(0)).max(instances.unwrap_or(0));
        if initial > max {
            return Err(settings.bad(MAX, format!("is below the {initial} executors that the application starts with")));
        }
        Ok(Self { dynamic: true, initial, min, max })
    }

    /// The executors in an application's floor. `stated` is its annotation; `gang` is its quota's `start`.
    pub fn minimum(&self, stated: Option<u32>, gang: bool) -> u32 {
        let unstated = if self.dynamic || gang { self.min } else { 1 };
        stated.unwrap_or(unstated).max(1).min(self.max)
    }
}
