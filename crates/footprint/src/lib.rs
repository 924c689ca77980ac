//! What an object costs.
//!
//! ```text
//! Pod (protobuf) ─► pod rule ──────────────────────────► PodFacts   what it costs now, and whose it is
//! SparkApplication ─► launcher ─► Spark's settings ─► Footprint   what its pods will cost
//! ```
//!
//! Nothing here does I/O. Amounts are integers: millicores, bytes and counts.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod error;
mod facts;
mod fate;
mod labels;
pub mod launcher;
pub mod marks;
mod metadata;
pub mod pod;
pub mod quantity;
mod resource;
mod resources;
pub mod spark;
mod text;

pub use error::{BadValue, excerpt};
pub use facts::{Lent, Lifted, Phase, PodFacts, Shape, Stamp};
pub use fate::{Exit, Fate, Stall};
pub use labels::{Labels, Operator, Requirement, Selector};
pub use metadata::{Owner, Role, Uid, expected_seconds, min_executors};
pub use resource::{Amount, Resource};
pub use resources::{Limits, MAX_RESOURCES, Resources};
pub use spark::{ExecutorCount, Footprint};
