//! Each condition, with the message that says what to do about it.

use sparkquota_crd::LevelStatus;
use sparkquota_footprint::BadValue;
use sparkquota_footprint::quantity::abbreviate;
use sparkquota_ledger::{LevelReport, Problem, QuotaReport, describe_pause};

use crate::amounts::Fill;
use crate::clock::timestamp;
use crate::enforcement::Enforcement;
use crate::stored::metering::hours;
use crate::stored::{ConditionState, Kind, OBSERVING};
use crate::{QuotaObject, RulesFrom, View};

const ONE_AT_A_TIME: &str = "meanwhile one application runs at a time, on its floor";

/// The reasons for which a quota or a pool is not in the pool that it names.
const UNLINKED: [&str; 4] = ["PoolNotFound", "Cycle", "TooDeep", "ObserveInPool"];

/// Whether a stored status says that its object is not in the pool that it names.
pub fn stands_alone(status: &LevelStatus) -> bool {
    status.conditions.iter().any(|condition| UNLINKED.contains(&condition.reason.as_str()))
}

pub(super) fn of_pool(view: &View, name: &str, level: &LevelReport) -> Vec<ConditionState> {
    /// Pools have no `warnAtPercent`.
    const WARNS_AT: u32 = 80;
    let Some(pool) = view.pool(name) else { return Vec::new() };
    let no_nodes = (pool.nodes.is_some() && level.is_capacity_unknown).then(|| match view.lacks_nodes() {
        true => (
            "NoNodes",
            "The operator cannot list nodes or their pods, so nothing starts here. Its log says why.".to_owned(),
        ),
        false => ("NoNodes", format!("No usable node matches capacityFrom.nodeSelector; {ONE_AT_A_TIME}.")),
    });
    let missing = missing_pool(view, name).or_else(|| missing_pool(view, level.parent.as_ref()?));
    of_level(level, (&pool.problems, pool.source), missing.or(no_nodes), WARNS_AT)
}

fn missing_pool(view: &View, name: &str) -> Option<(&'static str, String)> {
    let until = timestamp(view.pool_is_kept_until(name)?);
    Some(("PoolDeleted", format!("Pool {name:?} was deleted. Its last limits hold until {until:.0}.")))
}

fn of_level(
    level: &LevelReport,
    (problems, source): (&[BadValue], RulesFrom),
    other: Option<(&'static str, String)>,
    warn_at: u32,
) -> Vec<ConditionState> {
    let invalid: Vec<_> = problems.iter().take(5).map(|problem| format!("{problem}.")).collect();
    let unlinked = level.problem.as_ref().map(|problem| {
        let [missing_parent, cycle, too_deep, not_enforcing] = UNLINKED;
        let reason = match problem {
            Problem::MissingParent(_) => missing_parent,
            Problem::Cycle(_) => cycle,
            Problem::TooDeep(_) => too_deep,
            Problem::NotEnforcing(_) => not_enforcing,
        };
        let outcome = if level.is_capacity_unknown { ONE_AT_A_TIME } else { "only this object's own limits apply" };
        (reason, format!("{problem}; {outcome}."))
    });
    let in_force = match source {
        RulesFrom::EarlierSpec => " The last spec that could be read applies.",
        _ => " The rest of the spec applies.",
    };
    let invalid = (!invalid.is_empty()).then(|| ("InvalidSpec", invalid.join(" ") + in_force));
    let trouble = match (unlinked, invalid) {
        // Only the reason tells `tree` that it stands alone.
        (Some((reason, unlinked)), Some((_, invalid))) => Some((reason, format!("{unlinked} {invalid}"))),
        (unlinked, invalid) => unlinked.or(invalid).or(other),
    };
    let mut states = vec![match trouble {
        Some((reason, message)) => ConditionState::new(Kind::Ready, false, reason, message),
        None => ConditionState::new(Kind::Ready, true, "Counting", "The spec is in force."),
    }];

    let limits = Fill::all(&level.hard, &level.totals.committed());
    let list = |included: &dyn Fn(&Fill) -> bool| {
        let parts = limits.iter().filter(|fill| included(fill)).map(|Fill { resource, taken, limit }| {
            format!("{} of {} {resource}", abbreviate(resource, *taken), abbreviate(resource, *limit))
        });
        parts.collect::<Vec<_>>().join(", ")
    };
    let all = if limits.is_empty() {
        "No limit is set.".to_owned()
    } else {
        format!("Used and reserved: {}.", list(&|_| true))
    };
    states.push(match list(&|fill| fill.percent() >= warn_at.into()) {
        near if near.is_empty() => ConditionState::new(Kind::NearLimit, false, "BelowThreshold", &all),
        near => ConditionState::new(
            Kind::NearLimit,
            true,
            "AboveThreshold",
            format!("At {warn_at}% or more: {near} used and reserved."),
        ),
    });
    states.push(match list(&|fill| Some(fill.taken) > level.tolerated.get(fill.resource)) {
        over if over.is_empty() => ConditionState::new(Kind::Exceeded, false, "WithinLimit", all),
        over => {
            ConditionState::new(Kind::Exceeded, true, "OverLimit", format!("Over the limit: {over} used and reserved."))
        }
    });
    if let Some((whose, pause)) = &level.pause {
        states.push(ConditionState::new(
            Kind::Paused,
            true,
            "Paused",
            format!("Nothing starts or grows: {}", describe_pause(whose, pause)),
        ));
    }
    if level.oversubscribed {
        let message =
            format!("Guarantees add up to more than there is, so this one is scaled to {}.", level.guarantee.to_list());
        states.push(ConditionState::new(Kind::Oversubscribed, true, "GuaranteeScaled", message));
    }
    states
}

pub(super) fn of_quota(
    view: &View,
    quota: &QuotaObject,
    report: &QuotaReport,
    enforcement: &Enforcement,
) -> Vec<ConditionState> {
    let shadowed = report.shadowed_by.as_ref().map(|rival| {
        (
            "NeverChosen",
            format!(
                "Quota {} takes every new application that this one could; give them different selectors.",
                rival.name
            ),
        )
    });
    let no_metrics = (view.lacks_cpu_metrics && quota.rules.reclaim_idle_after.is_some()).then(|| {
        (
            "NoMetrics",
            "metrics.k8s.io gives no cpu use, so reclaimIdleAfterSeconds does nothing; install metrics-server."
                .to_owned(),
        )
    });
    let other = report.level.parent.as_ref().and_then(|pool| missing_pool(view, pool)).or(shadowed).or(no_metrics);
    let mut states = of_level(&report.level, (&quota.problems, quota.source), other, quota.warn_at_percent);

    states.push(match &enforcement.in_place {
        _ if !quota.rules.enforce => {
            ConditionState::new(Kind::Enforcing, false, OBSERVING, "Nothing is held under mode Observe.")
        }
        Some(Ok(gate)) => ConditionState::new(
            Kind::Enforcing,
            true,
            "Gated",
            format!("New drivers and executors are gated by {gate}."),
        ),
        Some(Err((reason, message))) => ConditionState::new(Kind::Enforcing, false, reason, message),
        None => ConditionState {
            status: "Unknown",
            ..ConditionState::new(Kind::Enforcing, false, "SettingUp", "The gate is being put in place.")
        },
    });
    if report.level.parent.is_some() || quota.rules.preemption.policy.is_some() {
        let of_pool = report.level.preemption.policy;
        let own = quota.rules.preemption.policy.unwrap_or(of_pool);
        let starved = [
            (report.starved.guarantee, "BelowGuarantee", "below its guarantee", of_pool),
            (report.starved.fair_share, "BelowFairShare", "below the threshold of its fair share", of_pool),
            (report.starved.app_share, "AppBelowShare", "with an application below the threshold of its share", own),
        ];
        states.push(match starved.into_iter().find(|(since, ..)| since.is_some()) {
            Some((Some(since), reason, what, policy)) => {
                let has = report.level.totals.committed().to_list();
                let has = if has.is_empty() { "nothing" } else { &has };
                let message = format!(
                    "Waiting {what} since {:.0}; it has {has}. The preemption policy is {}.",
                    timestamp(since),
                    policy.name()
                );
                ConditionState::new(Kind::Starved, true, reason, message)
            }
            _ => ConditionState::new(Kind::Starved, false, "Served", "It waits for nothing that it is entitled to."),
        });
    }
    if !quota.rules.budget.allowance.is_empty() {
        let spent: Vec<_> = report
            .spent
            .iter()
            .map(|(resource, allowed)| format!("{} {resource}-hours", hours(resource, allowed)))
            .collect();
        let ends = timestamp(report.meter.period.end);
        states.push(if spent.is_empty() {
            ConditionState::new(Kind::BudgetSpent, false, "WithinBudget", format!("This period ends at {ends}."))
        } else {
            let message = format!("The budget of {} is spent until {ends}.", spent.join(" and "));
            ConditionState::new(Kind::BudgetSpent, true, "Spent", message)
        });
    }

    if let (count @ 1.., listed) = &report.unsizable {
        let mut parts: Vec<_> = listed.iter().map(|(name, problem)| format!("{name}: {problem}.")).collect();
        parts.extend((*count > listed.len()).then(|| format!("And {} more.", count - listed.len())));
        let message = format!("{} The pods of such an application still count in full.", parts.join(" "));
        states.push(ConditionState::new(Kind::Unsizable, true, "UnsizableApplication", message));
    }
    if let (count, [(name, stuck), ..]) = (report.stuck.0, &report.stuck.1[..]) {
        let more =
            if count > 1 { format!(" {} more are stuck; see status.stuckApps.", count - 1) } else { String::new() };
        states.push(ConditionState::new(
            Kind::Stuck,
            true,
            stuck.reason(),
            format!("Application {name} is stuck: {stuck}{more}"),
        ));
    }
    if let (count, Some(pod)) = &report.bypassed {
        let message = format!(
            "{count} running pod(s), such as {pod}, did not pass the queue: the gate was down, they name their node, or someone released them. They are counted."
        );
        states.push(ConditionState::new(Kind::Bypassed, true, "PodsNotGated", message));
    }
    if let Some((app, count)) = &report.piled_up {
        let message = format!(
            "Application {app} has {count} held pods, which load etcd and may each have a volume. \
             Set spark.kubernetes.allocation.maxPendingPods for it."
        );
        states.push(ConditionState::new(Kind::PiledUp, true, "TooManyHeldPods", message));
    }
    if let Some((name, limit)) = enforcement.overlap.as_ref().filter(|_| quota.rules.enforce) {
        let message = format!(
            "ResourceQuota {name} counts what is held toward its limit on {limit}, and fails jobs by refusing more. \
             Raise or remove that limit, or give Spark a priority class and leave that out with a scopeSelector."
        );
        states.push(ConditionState::new(Kind::Overlap, true, "ResourceQuota", message));
    }
    states
}
