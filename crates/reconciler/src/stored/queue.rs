//! A quota's clocks, claims and run times, as its status stores them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use sparkquota_crd::{self as crd, SparkQuotaStatus, StarvedSince};
use sparkquota_footprint::Uid;
use sparkquota_ledger::{
    Claim, ClaimKind, Idle, Lending, MAX_CLAIMS, MAX_IDLE, Millis, PassedOver, QueueState, RunTimes, Starvation,
};

use crate::clock::timestamp;

fn stored(time: Millis) -> MicroTime {
    MicroTime(timestamp(time))
}

fn millis(time: &MicroTime) -> Millis {
    time.0.as_millisecond()
}

pub(crate) fn store(status: &mut SparkQuotaStatus, state: &QueueState) {
    status.run_times = state.run_times.to_string();
    let starvation = state.starvation;
    status.starved_since = (starvation != Starvation::default()).then(|| StarvedSince {
        guarantee: starvation.guarantee.map(stored),
        fair_share: starvation.fair_share.map(stored),
        app_share: starvation.app_share.map(stored),
    });
    status.passed_over =
        state.passed_over.map(|clock| crd::PassedOver { pod_uid: clock.pod.to_string(), since: stored(clock.since) });
    for idle in &state.idle {
        status.idle_apps.push(crd::IdleApp { id: idle.id.to_string(), since: Time(timestamp(idle.since)) });
    }
    for lending in &state.lending {
        status.lending.push(crd::Lending { pod_uid: lending.pod.to_string(), since: stored(lending.since) });
    }
    for claim in &state.claims {
        status.claims.push(crd::Claim {
            pod_uid: claim.pod.to_string(),
            preempting: claim.kind == ClaimKind::Preempting,
            since: stored(claim.since),
            pods: claim.pods.into(),
        });
    }
}

pub(crate) fn read(status: &SparkQuotaStatus) -> QueueState {
    let mut state = QueueState { run_times: RunTimes::parse(&status.run_times), ..QueueState::default() };
    if let Some(since) = &status.starved_since {
        state.starvation.guarantee = since.guarantee.as_ref().map(millis);
        state.starvation.fair_share = since.fair_share.as_ref().map(millis);
        state.starvation.app_share = since.app_share.as_ref().map(millis);
    }
    if let Some(clock) = &status.passed_over {
        state.passed_over = Uid::parse(&clock.pod_uid).map(|pod| PassedOver { pod, since: millis(&clock.since) });
    }
    for idle in status.idle_apps.iter().take(MAX_IDLE) {
        state.idle.push(Idle { id: idle.id.as_str().into(), since: idle.since.0.as_millisecond() });
    }
    for lending in status.lending.iter().take(MAX_CLAIMS) {
        state.lending.extend(Uid::parse(&lending.pod_uid).map(|pod| Lending { pod, since: millis(&lending.since) }));
    }
    for claim in status.claims.iter().take(2 * MAX_CLAIMS) {
        if let (Some(pod), Ok(pods)) = (Uid::parse(&claim.pod_uid), u32::try_from(claim.pods)) {
            let kind = if claim.preempting { ClaimKind::Preempting } else { ClaimKind::Waited };
            state.claims.push(Claim { pod, kind, since: millis(&claim.since), pods });
        }
    }
    state
}
