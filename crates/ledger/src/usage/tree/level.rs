//! A quota or a pool as a place in the tree. Only the tree writes its fields.

use std::fmt;
use std::sync::Arc;

use slotmap::SlotMap;
use sparkquota_footprint::{Limits, Resources};

use crate::model::{
    LevelId, Load, Millis, Pause, Places, Preemption, PreemptionRules, QuotaId, QuotaKey, Sharing, Totals, Unseen,
};

/// The most pools on one path. It bounds the work of each change.
pub const MAX_DEPTH: usize = 8;

pub(super) type Levels = SlotMap<LevelId, Level>;

/// Why a quota or a pool stands alone, under its own `hard`, instead of in the pool that it names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem {
    MissingParent(String),
    Cycle(String),
    TooDeep(String),
    NotEnforcing(String),
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MissingParent(pool) => write!(f, "Pool {pool:?} does not exist"),
            Self::Cycle(pool) => write!(f, "Pool {pool:?} leads back here"),
            Self::TooDeep(pool) => write!(f, "Pool {pool:?} is already {MAX_DEPTH} pools deep, which is the limit"),
            Self::NotEnforcing(pool) => write!(f, "Only a quota with mode Enforce takes part in pool {pool:?}"),
        }
    }
}

pub(crate) enum Member {
    Pool { name: Box<str>, preemption: Box<PreemptionRules> },
    Quota { key: QuotaKey, id: QuotaId, enforce: bool },
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pool { name, .. } => write!(f, "pool {name}"),
            Self::Quota { key, .. } => write!(f, "quota {key}"),
        }
    }
}

pub(crate) struct Level {
    pub(super) member: Member,
    /// As it is in force now.
    pub(super) own: Sharing,
    /// As it was written, if it depends on the time.
    pub(super) timed: Option<Box<Sharing>>,
    pub(super) unseen: Option<Box<Unseen>>,
    pub(super) totals: Totals,
    pub(super) load: Load,

    pub(super) parent: Option<LevelId>,
    pub(super) children: Vec<LevelId>,
    pub(super) problem: Option<Problem>,
    pub(super) ceiling: Limits,
    pub(super) preemption: PreemptionRules,
    pub(super) is_guarded: bool,
    pub(super) paused_by: Option<(LevelId, Arc<Pause>)>,

    pub(super) guarantee: Resources,
    /// A window names a guarantee here, or below.
    pub(super) guarantee_varies: bool,
    pub(super) floor_ceiling: Limits,
    pub(super) fair: Limits,
    pub(super) steady: Limits,
    /// Whether it was active when `fair` was solved.
    pub(super) counted_active: bool,
}

/// What is in force, and what must be kept to work that out again.
pub(super) fn resolve(stated: Sharing, now: Millis) -> (Sharing, Option<Box<Sharing>>) {
    if stated.windows.is_empty() && stated.pause.is_none() {
        return (stated, None);
    }
    (Sharing { windows: Vec::new(), ..stated.at(now) }, Some(Box::new(stated)))
}

impl Level {
    /// With no parent and nothing charged to it.
    pub(super) fn new(member: Member, stated: Sharing, now: Millis) -> Self {
        let (own, timed) = resolve(stated, now);
        Self {
            member,
            timed,
            unseen: None,
            paused_by: None,
            guarantee_varies: false,
            ceiling: own.hard.clone(),
            floor_ceiling: own.hard.clone(),
            own,
            totals: Totals::default(),
            load: Load::default(),
            parent: None,
            children: Vec::new(),
            problem: None,
            preemption: PreemptionRules::default(),
            is_guarded: false,
            guarantee: Resources::ZERO,
            fair: Limits::NONE,
            steady: Limits::NONE,
            counted_active: false,
        }
    }

    pub fn member(&self) -> &Member {
        &self.member
    }

    pub fn quota(&self) -> Option<QuotaId> {
        match self.member {
            Member::Quota { id, .. } => Some(id),
            Member::Pool { .. } => None,
        }
    }

    /// What its spec says for this moment.
    pub fn own(&self) -> &Sharing {
        &self.own
    }

    /// What its spec says, with all its windows.
    pub fn stated(&self) -> &Sharing {
        self.timed.as_deref().unwrap_or(&self.own)
    }

    /// The nearest level on its path that is paused.
    pub fn paused_by(&self) -> Option<LevelId> {
        self.paused_by.as_ref().map(|(level, _)| *level)
    }

    pub fn unseen(&self) -> Option<&Unseen> {
        self.unseen.as_deref()
    }

    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    pub fn load(&self) -> &Load {
        &self.load
    }

    pub fn parent(&self) -> Option<LevelId> {
        self.parent
    }

    pub fn children(&self) -> &[LevelId] {
        &self.children
    }

    pub fn problem(&self) -> Option<&Problem> {
        self.problem.as_ref()
    }

    /// The smallest `hard` on its path.
    pub fn ceiling(&self) -> &Limits {
        &self.ceiling
    }

    /// The most that its floors can reach once its neighbours' guarantees are set aside.
    pub fn floor_ceiling(&self) -> &Limits {
        &self.floor_ceiling
    }

    /// What the pools on its path have stated.
    pub fn stated_preemption(&self) -> PreemptionRules {
        self.preemption
    }

    /// For a quota: that of its pool.
    pub fn preemption(&self) -> Preemption {
        self.preemption.or(Preemption::POOL_DEFAULTS)
    }

    /// Preemption is on in some pool above it, so its floors must leave room for its neighbours' guarantees.
    pub fn is_guarded(&self) -> bool {
        self.is_guarded
    }

    pub fn guarantee(&self) -> &Resources {
        &self.guarantee
    }

    /// A guarantee that it names had to be cut to fit.
    pub fn is_oversubscribed(&self) -> bool {
        self.parent.is_some() && !self.own.guaranteed.to_resources().beyond(&self.guarantee).is_zero()
    }

    pub fn fair_share(&self) -> &Limits {
        &self.fair
    }

    pub fn steady_fair_share(&self) -> &Limits {
        &self.steady
    }

    pub fn is_active(&self) -> bool {
        self.load.active_apps > 0
    }

    /// A limit that is missing is not an unlimited one. Below such a level one application runs at a time, on its floor:
    /// enough to hold nothing for good, and to make an autoscaler add a node.
    pub fn is_capacity_unknown(&self) -> bool {
        let has_lost_its_pool = self.problem.as_ref().is_some_and(|it| !matches!(it, Problem::NotEnforcing(_)));
        self.own.is_capacity_unknown || (has_lost_its_pool && self.own.hard.is_empty())
    }

    pub fn places(&self) -> Places {
        Places { most: self.own.max_running_apps, taken: self.load.running_apps }
    }

    /// What never queued costs the pools above no more than this level's own limits. Otherwise one tenant's typo, in a
    /// pod that is never even scheduled, would stop every team.
    pub fn load_on_parent(&self) -> Load {
        let mut load = self.load.clone();
        if !load.unqueued.is_zero() {
            for (resource, hard) in self.own.hard.iter() {
                let (committed, unqueued) = (load.committed.get(resource), load.unqueued.get(resource));
                let excess = (committed - hard).clamp(0, unqueued);
                if excess > 0 {
                    load.committed.set(resource, committed - excess);
                    load.unqueued.set(resource, unqueued - excess);
                    load.floors.set(resource, load.floors.get(resource).min(committed - excess));
                }
            }
        }
        let excess_apps = self.places().left().map_or(0, |left| (-left).clamp(0, load.unqueued_apps));
        load.running_apps -= excess_apps;
        load.unqueued_apps -= excess_apps;
        // The parent must be able to give it its guarantee without evicting a driver.
        load.floors = load.floors.max(&self.guarantee);
        load
    }
}
