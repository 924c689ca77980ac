//! The stored form of a quota's or a pool's status, and what is kept of it in memory.

mod condition;
mod digest;
mod kind;
pub(crate) mod metering;
pub(crate) mod queue;
mod record;
mod target;

pub(crate) use condition::ConditionState;
pub(crate) use digest::{Digest, Transition};
pub use kind::Kind;
pub(crate) use kind::OBSERVING;
pub use record::Record;
pub(crate) use record::is_busy;
pub(crate) use target::{API_VERSION, Target};
