//! One condition of a quota, a pool or a template, before it is stored.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use sparkquota_ledger::Millis;

use super::Kind;
use crate::clock::timestamp;

#[derive(Clone, Debug)]
pub(crate) struct ConditionState {
    pub kind: Kind,
    pub status: &'static str,
    pub reason: &'static str,
    pub message: String,
}

impl ConditionState {
    pub fn new(kind: Kind, holds: bool, reason: &'static str, message: impl Into<String>) -> Self {
        Self { kind, status: if holds { "True" } else { "False" }, reason, message: message.into() }
    }

    /// For the column STATE: the first trouble in the order of [`Kind`].
    pub fn summary(all: &[Self]) -> String {
        let troubles = all.iter().filter(|state| state.kind.is_trouble(state.status, state.reason));
        troubles.map(|state| state.kind).min().map_or("OK", |kind| kind.words().begun).to_owned()
    }

    /// `since` is given if the stored condition of this kind has the same status.
    pub fn into_stored(self, since: Option<Timestamp>, now: Millis) -> Condition {
        Condition {
            type_: self.kind.name().to_owned(),
            status: self.status.to_owned(),
            reason: self.reason.to_owned(),
            message: self.message,
            observed_generation: None,
            // Stored in whole seconds, and compared with what is stored.
            last_transition_time: Time(since.unwrap_or(timestamp(now / 1000 * 1000))),
        }
    }
}
