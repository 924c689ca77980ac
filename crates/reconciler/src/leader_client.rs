//! Sends writes for as long as one term lasts.

use std::sync::Arc;

use kube::Client;
use sparkquota_footprint::Uid;

use crate::Health;
use crate::api::Failure;
use crate::health::WriteKind;
use crate::lease::Leadership;
use crate::series::SeriesRegistry;

/// The right to write, for one term.
#[derive(Clone)]
pub(crate) struct LeaderClient {
    pub client: Client,
    pub health: Arc<Health>,
    pub metrics: Arc<SeriesRegistry>,
    pub identity: Arc<str>,
    pub leadership: Leadership,
    pub term: (Uid, i32),
}

impl LeaderClient {
    pub fn is_valid(&self) -> bool {
        self.leadership.term().is_some_and(|term| (term.lease, term.number) == self.term)
    }

    /// Sends one write, unless the term is over. Then it waits for the engine to drop it.
    pub async fn write<T>(
        &self,
        kind: WriteKind,
        write: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        if !self.is_valid() {
            return std::future::pending().await;
        }
        let outcome = write.await;
        self.health.count_write(kind, &outcome);
        outcome
    }
}
