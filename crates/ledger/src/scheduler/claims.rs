//! Who gets a claim for having waited, and when a claim ends.

use crate::fit::Fit;
use crate::model::{Age, Claim, ClaimKind, Kind, Lending, MAX_CLAIMS, Millis, PassedOver, QueueState, RequestId};
use crate::usage::Usage;

/// Shares alone would never serve a team of weight 0, or a user whose stream has their whole share. Any sooner, and
/// shares would count for little where jobs are long.
const PASSED_OVER_FOR: Millis = 1_800_000;

fn has_space(state: &QueueState) -> bool {
    state.claims.iter().filter(|claim| claim.kind == ClaimKind::Waited).count() < MAX_CLAIMS
}

fn has_claim(state: &QueueState, usage: &Usage, id: RequestId) -> bool {
    state.claims.iter().any(|claim| claim.pod == usage.request(id).pod.uid)
}

fn grant(state: &mut QueueState, usage: &Usage, id: RequestId) {
    state.claims.push(Claim { pod: usage.request(id).pod.uid, kind: ClaimKind::Waited, since: usage.now(), pods: 1 });
}

/// Room is being kept for this request. As others' jobs end their shares fall, and they would come first and take that
/// room. So where other users or teams wait, it keeps its place from now on.
pub(super) fn confirm(usage: &mut Usage, id: RequestId) {
    let Some(quota_id) = usage.quota_of(id.app) else { return };
    let (tree, quota) = (usage.tree(), &usage.quotas()[quota_id]);
    let others_wait = tree[tree.root(quota.level())].totals().waiting != tree[quota.level()].totals().waiting;
    let has_rivals = others_wait || quota.line().is_some_and(|line| line.has_several_users());
    let is_minimum = usage.request(id).kind == Kind::Minimum;
    if has_rivals && !is_minimum && has_space(quota.queue_state()) && !has_claim(quota.queue_state(), usage, id) {
        let mut state = quota.queue_state().clone();
        grant(&mut state, usage, id);
        usage.set_queue_state(quota_id, state);
    }
}

/// The room that is kept for this request is being lent. How long that may go on is counted from the first time.
pub(super) fn note_loan(usage: &mut Usage, id: RequestId) {
    let Some(quota) = usage.quota_of(id.app) else { return };
    let (mut state, pod) = (usage.quotas()[quota].queue_state().clone(), usage.request(id).pod.uid);
    if state.lending.len() < MAX_CLAIMS && state.lending_since(pod).is_none() {
        state.lending.push(Lending { pod, since: usage.now() });
        usage.set_queue_state(quota, state);
    }
}

/// The request is about to be released. A claim that covers more executors passes to the next.
pub(super) fn serve(usage: &mut Usage, id: RequestId) {
    let Some(quota) = usage.quota_of(id.app) else { return };
    let (old, pod) = (usage.quotas()[quota].queue_state(), usage.request(id).pod);
    if !has_claim(old, usage, id) {
        return;
    }
    let next = usage.workloads().held_like(pod).and_then(|group| group.pods().nth(1));
    let mut state = old.clone();
    state.claims.retain_mut(|claim| match next {
        _ if claim.pod != pod.uid => true,
        Some((_, next)) if claim.pods > 1 => {
            claim.pod = next.uid;
            claim.pods -= 1;
            true
        }
        _ => false,
    });
    usage.set_queue_state(quota, state);
}

/// Drops the claims of pods that no longer wait, and gives one to a job that has been passed over for too long.
/// Returns when that is next due.
pub(super) fn review(fit: &Fit, state: &mut QueueState, youngest_released: Option<Age>) -> Option<Millis> {
    let (usage, now) = (fit.usage(), fit.usage().now());
    let is_waiting = |id: RequestId| usage.quota_of(id.app) == Some(fit.id()) && usage.request(id).is_in_line();
    state.claims.retain(|claim| usage.request_for(claim.pod).is_some_and(is_waiting));
    state.lending.retain(|lending| usage.request_for(lending.pod).is_some_and(is_waiting));

    let clock = state.passed_over.take();
    let mut starts = fit.quota().line()?.starts_by_age();
    let oldest = starts.find(|id| is_waiting(*id) && !has_claim(state, usage, *id))?;
    let request = usage.request(oldest);
    let since = match clock {
        Some(clock) if clock.pod == request.pod.uid => clock.since,
        _ if youngest_released > Some(request.pod_age) => now,
        _ => return None,
    };
    if now - since >= PASSED_OVER_FOR && has_space(state) {
        grant(state, usage, oldest);
        return None;
    }
    state.passed_over = Some(PassedOver { pod: request.pod.uid, since });
    Some(since + PASSED_OVER_FOR).filter(|due| *due > now)
}
