//! The words that all other modules share. Nothing here decides anything.

mod change;
mod history_input;
mod ids;
mod queue_state;
mod reason;
mod request;
mod rules;
mod run_times;
mod totals;
mod windows;

pub use change::{
    Abandoned, Answer, Change, Effect, Eviction, Lookup, Mark, Notice, Outcome, PodRef, Question, Release, RunRef,
    Subject, SubjectKind, Termination,
};
pub use history_input::{
    AppDescription, AppHandle, CpuSample, CpuUse, DeclaredDescription, DriverState, HistoryInput, JobSize,
    RunDescription, RunEvent,
};
pub(crate) use ids::{Age, AppId, LevelId, PodKey, QuotaId, RequestId};
pub use ids::{PodSet, QuotaKey, RunKey};
pub use queue_state::{Claim, ClaimKind, Idle, Lending, MAX_CLAIMS, MAX_IDLE, PassedOver, QueueState, Starvation};
pub use reason::{Lack, Reason};
pub(crate) use request::{BOOSTED, Hold, IDLE, Kind, Precedence, Request, TooLarge};
pub(crate) use rules::UserTerms;
pub use rules::{
    Budget, Calendar, Cap, Control, Ordering, PerUser, Period, Policy, PoolRules, Preemption, PreemptionRules,
    QuotaRules, Sharing, UserOverride, WEIGHT_ONE,
};
pub(crate) use run_times::JobKind;
pub use run_times::RunTimes;
pub(crate) use totals::{Load, Places, Share};
pub use totals::{Totals, Unseen};
pub use windows::{Pause, Window};

/// Milliseconds since 1970.
pub type Millis = i64;

pub(crate) type HashMap<K, V> = foldhash::HashMap<K, V>;

/// The earlier of two deadlines, either of which may not be set.
pub(crate) fn earliest(a: Option<Millis>, b: Option<Millis>) -> Option<Millis> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}
