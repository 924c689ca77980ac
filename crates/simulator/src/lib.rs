//! Spark and the API server on a virtual clock, around the real ledger. It serves the ledger's tests, the benchmark,
//! `kubectl sparkquota simulate` and `advise`.
//!
//! ```text
//! job file ─► App ─► Job ─ changes ─► watches ─► Ledger ─ effects ─► writes ─► Job …
//!                    └──────────────── Cluster: jumps from one event to the next ───────┘ ─► Summary
//! ```

pub mod advice;
mod api_server;
mod by_name;
mod cluster;
pub mod describe;
mod job;
pub mod job_file;
mod memory_store;
mod objects;
pub mod replay;
pub mod summary;

pub use api_server::{Faults, Landed};
pub use cluster::{Cluster, Successor};
pub use describe::EPOCH;
pub use job::Job;
pub use memory_store::{MemoryStore, StoreFaults};
pub use objects::{is_charged, job_of, uid};
