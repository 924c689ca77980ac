//! A held pod that asks to be released, and the order in which such requests are served.

use sparkquota_footprint::Resources;

use super::{Age, Lack, Millis, PodKey};

/// The priorities of a boosted application, and of an idle one's further executors. Kubernetes allows no pod the first.
pub(crate) const BOOSTED: i32 = i32::MAX;
pub(crate) const IDLE: i32 = i32::MIN;

/// Who is served first when room frees in a tree. `order::Walk` goes through these from the top.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Precedence {
    /// An executor within its application's floor. The room is its own already.
    Reserved,
    /// Executors were evicted for it, so nobody else may have their room.
    Preempting,
    /// Its quota was promised this much, whatever others wait for.
    WithinGuarantee,
    /// An executor that a started application cannot finish without. Oldest first, so that one always completes.
    Minimum,
    /// An administrator has put its application first.
    Boosted,
    /// It has a claim, and would lose the room kept so far if shares decided again.
    Claimant,
    /// The lowest share for its weight, at each level of the tree.
    ByShare,
}

impl Precedence {
    pub const IN_ORDER: [Self; 7] = [
        Self::Reserved,
        Self::Preempting,
        Self::WithinGuarantee,
        Self::Minimum,
        Self::Boosted,
        Self::Claimant,
        Self::ByShare,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// An executor that its application's reservation covers.
    Reserved,
    /// An executor that it does not cover, though the application needs it: one of its minimum that proved larger than
    /// declared or whose room was lent, or the first of a resource profile.
    Minimum,
    /// A driver, or the first executor in client mode.
    Start,
    Growth,
}

/// A reason to wait that no room would remove.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Hold {
    /// The first lookup of its settings or its owner is under way.
    Unread,
    /// That lookup found nothing yet.
    Sizing,
    OtherGate,
    ReleaseRefused,
    TooLarge(Box<TooLarge>),
    /// Its pod names more resources than are tracked, so it cannot be checked against every limit.
    TooManyResources,
    /// Its quota is, or a pool above that.
    Paused,
    Capped,
}

/// It would not fit if nothing else ran.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TooLarge {
    pub lack: Lack,
    /// What it needs, with the driver or the server that it must fit beside.
    pub whole: Resources,
    /// It would be a part of a floor, and so must leave others their guarantees.
    pub is_floor: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Request {
    pub kind: Kind,
    pub pod: PodKey,
    pub pod_age: Age,
    /// These two are its driver's, but see [`BOOSTED`].
    pub priority: i32,
    pub app_age: Age,
    pub hold: Option<Hold>,
    /// By how much `used + reserved` would rise.
    pub cost: Resources,
    /// By how much what no eviction can free would rise.
    pub floor_rise: Resources,
    /// The size of the pod, if it is a driver that will have executors.
    pub driver: Resources,
    /// The cost of all its missing minimum executors, where they proved larger than declared.
    pub whole_minimum: Option<Box<Resources>>,
    /// To be stamped on the pod.
    pub floor: Option<Box<Resources>>,
}

impl Request {
    /// When its pod was created. That is the request's clock, and so the same on every replica.
    pub fn since(&self) -> Millis {
        self.pod_age.created_at()
    }

    /// One that is being sized keeps its place. Any other hold takes it out of the line, so that it affects nobody.
    pub fn is_in_line(&self) -> bool {
        matches!(self.hold, None | Some(Hold::Unread | Hold::Sizing))
    }
}
