//! The harness behind the end-to-end tests, the demo and the benchmark. Nothing in it is mocked.
//!
//! ```text
//! Cluster (etcd + kube-apiserver, the chart applied)
//!   ├─ Operator    the real binary, with the chart's service account; optionally behind a Proxy that injects faults
//!   ├─ Player      creates and ends pods as Spark would, and audits what it sees released
//!   └─ Prometheus  scrapes the operator
//! ```

pub mod api;
pub mod browser;
pub mod cluster;
pub mod kueue;
pub mod objects;
pub mod operator;
pub mod past;
pub mod player;
pub mod process;
pub mod prometheus;
pub mod proxy;
pub mod release;
pub mod scenes;
pub mod tools;

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub use api::Api;
pub use cluster::Cluster;
pub use operator::Operator;
pub use player::{Job, Player};

/// Generous, so that a busy machine fails no test. Speed is the benchmark's business.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Waits until `observe` gives `expected`.
pub async fn eventually<T: PartialEq<E> + Debug, E: Debug>(what: &str, expected: E, observe: impl AsyncFnMut() -> T) {
    eventually_within(PATIENCE, what, expected, observe).await;
}

pub async fn eventually_within<T: PartialEq<E> + Debug, E: Debug>(
    patience: Duration,
    what: &str,
    expected: E,
    mut observe: impl AsyncFnMut() -> T,
) {
    let started = Instant::now();
    loop {
        let seen = observe().await;
        if seen == expected {
            return;
        }
        assert!(started.elapsed() < patience, "{what}: expected {expected:?}, but it stayed {seen:?}");
        tokio::time::sleep((started.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_secs(1))).await;
    }
}

pub async fn pause(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}
