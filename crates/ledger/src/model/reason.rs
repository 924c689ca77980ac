//! Why a pod is held, as users are told.

use sparkquota_footprint::{Amount, Limits, Resource, Resources};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    QuotaFull,
    PoolFull,
    /// The room is there, but kept for a request that is ahead.
    Claimed,
    GuaranteedToOthers,
    NeverFits,
    ExecutorTooLarge,
    MaxRunningApps,
    DriverCap,
    PerApp,
    PerUser,
    /// Its user has reached the elastic limit, and others wait.
    UserShare,
    /// As many users run as `minimumPercent` has room for.
    UsersAhead,
    BudgetSpent,
    UnknownCapacity,
    Sizing,
    OtherGate,
    ReleaseRefused,
    Paused,
    Capped,
    /// It is too large now, and fits at another time.
    WindowClosed,
}

impl Reason {
    /// These names are stored in statuses.
    const NAMES: [(Self, &'static str); 20] = [
        (Self::QuotaFull, "QuotaFull"),
        (Self::PoolFull, "PoolFull"),
        (Self::Claimed, "Claimed"),
        (Self::GuaranteedToOthers, "GuaranteedToOthers"),
        (Self::NeverFits, "NeverFits"),
        (Self::ExecutorTooLarge, "ExecutorTooLarge"),
        (Self::MaxRunningApps, "MaxRunningApps"),
        (Self::DriverCap, "DriverCap"),
        (Self::PerApp, "PerApp"),
        (Self::PerUser, "PerUser"),
        (Self::UserShare, "UserShare"),
        (Self::UsersAhead, "UsersAhead"),
        (Self::BudgetSpent, "BudgetSpent"),
        (Self::UnknownCapacity, "UnknownCapacity"),
        (Self::Sizing, "Sizing"),
        (Self::OtherGate, "OtherGate"),
        (Self::ReleaseRefused, "ReleaseRefused"),
        (Self::Paused, "Paused"),
        (Self::Capped, "Capped"),
        (Self::WindowClosed, "WindowClosed"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(reason, _)| *reason == self).map_or("", |(_, name)| name)
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|(_, known)| *known == name).map(|(reason, _)| *reason)
    }

    /// Waiting alone is unlikely to end it.
    pub fn needs_attention(self) -> bool {
        matches!(self, Self::NeverFits | Self::ExecutorTooLarge | Self::ReleaseRefused)
    }
}

/// The resource that is short, with the numbers that show it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lack {
    pub resource: Resource,
    pub need: Amount,
    pub free: Amount,
    pub limit: Amount,
}

impl Lack {
    /// `None` if `need` fits beside `taken`. Needing nothing of a resource always fits.
    #[inline]
    pub(crate) fn of(need: &Resources, taken: &Resources, limits: &Limits) -> Option<Self> {
        for (resource, limit) in limits.iter() {
            let need = need.get(resource);
            let free = (limit - taken.get(resource)).max(0);
            if need > free {
                return Some(Self { resource: resource.clone(), need, free, limit });
            }
        }
        None
    }
}
