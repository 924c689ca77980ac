//! Sums over applications.

use sparkquota_footprint::quantity::MAX;
use sparkquota_footprint::{Amount, Limits, Resources};

use super::WEIGHT_ONE;

/// The figures that are reported for one application, or for those below a quota or a pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub used: Resources,
    pub reserved: Resources,
    pub waiting: Resources,
    pub recurring: Resources,
    /// The drivers' part of `used`.
    pub drivers: Resources,
    pub running_apps: i64,
    pub waiting_apps: i64,
    /// Those of live applications.
    pub held_executors: i64,
}

/// What a pool has from members that are out of sight, as other teams are for a tenant.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unseen {
    pub committed: Resources,
    pub waiting: Resources,
    pub running_apps: i64,
    pub waiting_apps: i64,
}

impl Totals {
    pub fn committed(&self) -> Resources {
        &self.used + &self.reserved
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.merge(other, |ours, theirs| *ours += theirs, 1);
    }

    pub(crate) fn subtract(&mut self, other: &Self) {
        self.merge(other, |ours, theirs| *ours -= theirs, -1);
    }

    fn merge(&mut self, other: &Self, merge: impl Fn(&mut Resources, &Resources), sign: i64) {
        merge(&mut self.used, &other.used);
        merge(&mut self.reserved, &other.reserved);
        merge(&mut self.waiting, &other.waiting);
        merge(&mut self.recurring, &other.recurring);
        merge(&mut self.drivers, &other.drivers);
        self.running_apps += sign * other.running_apps;
        self.waiting_apps += sign * other.waiting_apps;
        self.held_executors += sign * other.held_executors;
    }
}

/// The figures that limits are checked against. In a pool they can be below its [`Totals`]: see `Level::load_on_parent`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Load {
    /// `used + reserved`.
    pub committed: Resources,
    /// The part of it that never passed the queue.
    pub unqueued: Resources,
    /// What no eviction can free. In a pool, each member counts with at least its guarantee.
    pub floors: Resources,
    /// The drivers that have executors.
    pub drivers: Resources,
    /// The drivers of the incomplete applications.
    pub incomplete_drivers: Resources,
    pub running_apps: i64,
    pub unqueued_apps: i64,
    /// Applications that lack some of their minimum executors, and whose floor is too small for them; or that lack
    /// the first executor of a resource profile.
    pub incomplete_apps: i64,
    /// Applications that are started or in line.
    pub active_apps: i64,
}

impl Load {
    pub fn add(&mut self, other: &Self) {
        self.merge(other, |ours, theirs| *ours += theirs, 1);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.merge(other, |ours, theirs| *ours -= theirs, -1);
    }

    fn merge(&mut self, other: &Self, merge: impl Fn(&mut Resources, &Resources), sign: i64) {
        merge(&mut self.committed, &other.committed);
        merge(&mut self.unqueued, &other.unqueued);
        merge(&mut self.floors, &other.floors);
        merge(&mut self.drivers, &other.drivers);
        merge(&mut self.incomplete_drivers, &other.incomplete_drivers);
        self.running_apps += sign * other.running_apps;
        self.unqueued_apps += sign * other.unqueued_apps;
        self.incomplete_apps += sign * other.incomplete_apps;
        self.active_apps += sign * other.active_apps;
    }
}

/// A part of a whole, in a fixed point fine enough to order by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Share(u64);

impl Share {
    pub const WHOLE: Self = Self(1 << 40);

    pub fn of(amount: Amount, whole: Amount) -> Self {
        Self::saturating((amount.clamp(0, MAX) << 40) / whole.max(1))
    }

    /// The largest part of any resource that `whole` names.
    pub fn dominant(amounts: &Resources, whole: &Limits) -> Self {
        whole.iter().map(|(resource, whole)| Self::of(amounts.get(resource), whole)).max().unwrap_or_default()
    }

    /// A weight of 0 comes after all others.
    pub fn per_weight(self, weight: u64) -> Self {
        match weight {
            WEIGHT_ONE => self,
            0 => Self((u64::MAX / 2).saturating_add(self.0)),
            _ => Self::saturating(Amount::from(self.0) * Amount::from(WEIGHT_ONE) / Amount::from(weight)),
        }
    }

    /// Whether it is below this percentage of an equal part of what it and `other` have together.
    pub fn is_below(self, percent: u32, other: Self) -> bool {
        let (ours, theirs) = (u128::from(self.0), u128::from(other.0));
        ours * 200 < (ours + theirs) * u128::from(percent)
    }

    fn saturating(value: Amount) -> Self {
        Self(u64::try_from(value).unwrap_or(u64::MAX).min(u64::MAX / 4))
    }
}

/// Under `maxRunningApps`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Places {
    /// `None` is any number.
    pub most: Option<u32>,
    pub taken: i64,
}

impl Places {
    /// How many more applications may run; `None` is any number.
    pub fn left(self) -> Option<i64> {
        self.most.map(|most| i64::from(most) - self.taken)
    }
}
