//! All that a queue remembers beyond its pods. The leader keeps it, and stores it in the quota's status for the others.

use sparkquota_footprint::Uid;

use super::{Millis, Preemption, RunTimes};

/// Of each [`ClaimKind`], and of [`Lending`], in one quota. It bounds the status, and the work of each decision.
pub const MAX_CLAIMS: usize = 16;
/// In one quota. Beyond that, an idle application is left alone until it gets a place.
pub const MAX_IDLE: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueState {
    pub starvation: Starvation,
    pub passed_over: Option<PassedOver>,
    /// Oldest first.
    pub claims: Vec<Claim>,
    pub lending: Vec<Lending>,
    pub run_times: RunTimes,
    /// Sorted by id. It is kept only where the quota reclaims idle executors.
    pub idle: Vec<Idle>,
}

/// An application none of whose executors has used any cpu to speak of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Idle {
    pub id: Box<str>,
    pub since: Millis,
}

impl QueueState {
    /// To the second, like the starts of pods.
    pub(crate) fn lending_since(&self, pod: Uid) -> Option<Millis> {
        Some(self.lending.iter().find(|lending| lending.pod == pod)?.since / 1000 * 1000)
    }

    pub(crate) fn has_clocks_or_claims(&self) -> bool {
        let has_clocks = self.starvation != Starvation::default() || self.passed_over.is_some();
        has_clocks || !self.claims.is_empty() || !self.lending.is_empty()
    }
}

/// Since when a quota has waited, without a break, for something that it is entitled to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Starvation {
    pub guarantee: Option<Millis>,
    pub fair_share: Option<Millis>,
    /// One of its own applications, for which executors of another are being evicted.
    pub app_share: Option<Millis>,
}

impl Starvation {
    /// The clocks that have run past their timeouts.
    pub(crate) fn overdue(&self, terms: &Preemption, now: Millis) -> Self {
        Self {
            guarantee: self.guarantee.filter(|since| now - since >= terms.guarantee_timeout),
            fair_share: self.fair_share.filter(|since| now - since >= terms.fair_share_timeout),
            app_share: self.app_share,
        }
    }
}

/// The oldest application that waits to start, and since when younger requests have been served before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PassedOver {
    pub pod: Uid,
    pub since: Millis,
}

/// A held pod, and since when the room that is kept for it has been lent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lending {
    pub pod: Uid,
    pub since: Millis,
}

/// A held pod's right to go before those with a lower share. It ends with the pod's release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub pod: Uid,
    pub kind: ClaimKind,
    pub since: Millis,
    /// How many of its application's held executors it covers, from this one on.
    pub pods: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimKind {
    /// Executors are being evicted for it.
    Preempting,
    /// Room has been kept for it, or it was passed over for too long.
    Waited,
}
