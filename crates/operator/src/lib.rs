//! The operator's two HTTP servers. `main.rs` wires them to the engine.
//!
//! ```text
//! the API server ─► webhook      gates pods, names users, warns and refuses
//! Prometheus, the kubelet ─► monitoring   /metrics, /healthz, /readyz
//! ```

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod monitoring;
pub mod webhook;
