//! Evictions that bring an application down to its cap.

use sparkquota_footprint::Resource;

use super::Plan;
use super::spare::{Spare, VictimTier};
use crate::model::{AppId, earliest};
use crate::scheduler::past_evictions::PastEvictions;
use crate::usage::Usage;

/// Its newest executors go, and never those of its floor.
pub(in crate::scheduler) fn plan_for_cap(usage: &Usage, id: AppId, past: &PastEvictions) -> Plan {
    let mut plan = Plan::default();
    let Some(cap) = usage.cap_of(id) else { return plan };
    let (app, pods) = (&usage.workloads()[id], usage.workloads().pods());
    let excess = app.running_executors().saturating_sub(cap.executors as usize);
    if excess == 0 {
        return plan;
    }
    let why = format!("its application was capped at {} executor(s) {}", cap.executors, cap.control);
    let mut spare = Spare::of(usage, id, past);
    while plan.evictions.len() < excess {
        let Some(victim) = spare.newest(usage, &Resource::Pods, VictimTier::Refused, past) else {
            // A release that is under way is no victim yet, and its end changes nothing that would bring us back.
            let is_releasing = app.pods().any(|key| pods[key].assumed);
            plan.retry_at = earliest(past.next_retry(usage.now()), is_releasing.then(|| usage.now() + 1000));
            break;
        };
        spare.take(usage, &victim);
        plan.evictions.push((victim.pod, why.clone()));
    }
    plan
}
