//! As much of a stored status as is needed to tell whether a new one differs, and what to announce if it does.

use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::jiff::Timestamp;
use sparkquota_crd::SparkQuotaStatus;

use super::Kind;
use crate::amounts::from_figures;

#[derive(Clone, Debug, Default)]
pub(crate) struct Digest {
    /// Of all but the running meter, which alone is no reason to write.
    pub fingerprint: u64,
    pub conditions: Box<[Known]>,
}

#[derive(Clone, Debug)]
pub(crate) struct Known {
    pub kind: Kind,
    pub status: &'static str,
    pub since: Timestamp,
    /// While it is trouble: changes when there is something new to announce.
    trouble: Option<u64>,
}

/// An event for a quota or a pool.
#[derive(Debug)]
pub(crate) struct Transition {
    pub reason: &'static str,
    pub warning: bool,
    pub message: String,
    pub kind: Kind,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Digest {
    pub fn of(status: &SparkQuotaStatus) -> Self {
        let is_at_rest = from_figures(&status.level.used).to_resources().is_zero();
        let period = status.metering.as_ref().map(|it| {
            let hours = is_at_rest.then_some((&status.consumed, &it.previous, &it.total));
            (&it.since, &it.period_start, &it.period_end, hours)
        });
        let queue = (&status.starved_since, &status.claims, &status.passed_over, &status.lending, &status.run_times);
        let apps = (&status.top_apps, &status.waiting_apps, &status.stuck_apps, &status.idle_apps);
        let steady = (&status.level, status.headroom, &status.pools, apps, queue, period);
        let conditions = status.level.conditions.iter().filter_map(|condition| {
            let kind = Kind::named(&condition.type_)?;
            // These name objects and fields, so another message is news. The others' only follow the numbers.
            let news = matches!(kind, Kind::Ready | Kind::Unsizable | Kind::Paused).then_some(&condition.message);
            Some(Known {
                kind,
                status: ["True", "False"].into_iter().find(|status| *status == condition.status).unwrap_or("Unknown"),
                since: condition.last_transition_time.0,
                trouble: kind.is_trouble(&condition.status, &condition.reason).then(|| hash(news)),
            })
        });
        Self { fingerprint: hash(serde_json::to_vec(&steady).unwrap_or_default()), conditions: conditions.collect() }
    }

    fn trouble(&self, kind: Kind) -> Option<u64> {
        self.conditions.iter().find(|known| known.kind == kind)?.trouble
    }

    /// The troubles that begin or end if `status`, summed up as `next`, replaces this one.
    pub fn transitions(&self, next: &Self, status: &SparkQuotaStatus) -> Vec<Transition> {
        let ended =
            self.conditions.iter().filter(|known| known.trouble.is_some() && next.trouble(known.kind).is_none());
        let begun =
            next.conditions.iter().filter(|known| known.trouble.is_some() && known.trouble != self.trouble(known.kind));
        let transition = |kind: Kind, warning: bool| {
            let condition = status.level.conditions.iter().find(|condition| condition.type_ == kind.name());
            Transition {
                kind,
                reason: if warning { kind.words().begun } else { kind.words().ended },
                warning,
                message: condition.map_or_else(|| kind.end_message().to_owned(), |condition| condition.message.clone()),
            }
        };
        ended
            .map(|known| transition(known.kind, false))
            .chain(begun.map(|known| transition(known.kind, true)))
            .collect()
    }
}
