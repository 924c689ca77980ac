//! The cluster's side of SparkQuota: watches in; status, events, releases and evictions out; the lease.
//!
//! ```text
//! watch/ ─ Input ─► View (the ledger, and each quota's spec and stored status)
//!                     │ engine: settle, and act while the lease is ours
//!                     ├─ effects ─► write/   releases, evictions, lookups, events: bounded, and fair between namespaces
//!                     ├─ reports ─► status/  coalesced status writes, and the series behind /metrics
//!                     └─ runs ─► history/  records and totals, on a thread of their own
//! ```
//!
//! The kubectl plugin reads the cluster through the same [`Observer`], and writes nothing but emergency releases.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod amounts;
pub mod api;
mod attempts;
mod clock;
pub mod cpu_use;
mod enforcement;
mod engine;
mod health;
pub mod history;
mod leader_client;
pub mod lease;
mod observer;
mod outages;
mod pace;
pub mod series;
mod spec;
mod status;
mod stored;
mod templates;
mod view;
mod watch;
mod write;

pub use enforcement::{
    Gate, WEBHOOK_CONFIGURATION, find_gate, held_pods, mark_uninstalled, release_all, remove_labels,
};
pub use engine::{Engine, Settings, Shared};
pub use health::Health;
pub use history::HistorySettings;
pub use observer::{GRACE_SECONDS, Observer};
pub use pace::Pace;
pub use spec::{PoolObject, QuotaObject, RulesFrom, TemplateObject};
pub use status::{read_wait, stands_alone};
pub use stored::{Kind as ConditionKind, Record};
pub use view::View;
pub use watch::{Item, NamespaceMarks, Source, protobuf};
