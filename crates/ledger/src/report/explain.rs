//! Why an application waits, or would.

use std::ops::ControlFlow;
use std::sync::Arc;

use sparkquota_footprint::Resources;
use sparkquota_footprint::launcher::{AppName, Declared};

use super::Forecast;
use super::message::{Cause, Wait, describe, first_time_for};
use crate::fit::{Candidate, Fit, Kept, Obstacle, Scope};
use crate::model::{AppId, Hold, Kind, Lack, Millis, Ordering, QuotaId, QuotaKey, Reason, RequestId};
use crate::order::{self, UserLimits};
use crate::usage::{Account, Usage};

/// What would become of an application submitted now.
#[derive(Clone, Debug)]
pub struct Outlook {
    pub quota: QuotaKey,
    pub enforced: bool,
    pub rejects_when_full: bool,
    /// `None` if it would start at once. Under `Observe`: if it would fit.
    pub wait: Option<Wait>,
}

/// `None` if nothing is in its way.
pub(crate) fn wait_of(fit: &Fit, id: RequestId, place: usize, forecast: &Forecast) -> Option<Wait> {
    let usage = fit.usage();
    let cause = cause_of(fit, id, &Kept::default())?;
    let title = usage.workloads()[id.app].title(usage.workloads().pods());
    let waits_for_others = !matches!(cause.reason, Reason::BudgetSpent | Reason::UnknownCapacity | Reason::Sizing);
    // The forecast takes today's limits to last.
    let next_turn = usage.tree().next_turn(fit.quota().level(), usage.now()).unwrap_or(Millis::MAX);
    let expected_start = forecast.start_of(id).filter(|start| waits_for_others && start.latest < next_turn);
    Some(Wait { expected_start, ..describe(fit, title, Candidate::of(usage, id), cause, place) })
}

/// What stops a request, with the room that is kept for those ahead.
pub(crate) fn obstacle_of<'a>(fit: &Fit<'a>, id: RequestId) -> Option<Obstacle<'a>> {
    let alone = fit.check(Candidate::of(fit.usage(), id), &Kept::default()).err();
    alone.or_else(|| order::obstacle_among_claims(fit, id, Kept::default()))
}

fn cause_of<'a>(fit: &Fit<'a>, id: RequestId, coming: &Kept<'a>) -> Option<Cause> {
    let candidate = Candidate::of(fit.usage(), id);
    let (obstacle, is_claimed) = match fit.check(candidate, coming) {
        Err(obstacle) => (obstacle, false),
        Ok(()) => (order::obstacle_among_claims(fit, id, coming.clone())?, true),
    };
    let mut cause = plain_cause(fit, candidate, obstacle);
    if is_claimed {
        cause.reason = Reason::Claimed;
    }
    Some(more_telling(fit, candidate, &cause, coming).unwrap_or(cause))
}

pub(super) fn plain_cause(fit: &Fit, candidate: Candidate, obstacle: Obstacle) -> Cause {
    let own = fit.quota().level();
    let cause = |reason| Cause { reason, level: own, lack: None, count: 0 };
    let lacking = |reason, level, lack| Cause { level, lack: Some(lack), ..cause(reason) };
    match obstacle {
        Obstacle::Held(Hold::Unread | Hold::Sizing) => cause(Reason::Sizing),
        Obstacle::Held(Hold::OtherGate) => cause(Reason::OtherGate),
        Obstacle::Held(Hold::ReleaseRefused) => cause(Reason::ReleaseRefused),
        Obstacle::Held(Hold::Paused) => {
            Cause { level: fit.level().paused_by().unwrap_or(own), ..cause(Reason::Paused) }
        }
        Obstacle::Held(Hold::Capped) => cause(Reason::Capped),
        Obstacle::Held(Hold::TooLarge(size)) if first_time_for(fit, candidate).is_some() => {
            lacking(Reason::WindowClosed, own, size.lack.clone())
        }
        Obstacle::Held(Hold::TooLarge(size)) => {
            let reason = if candidate.is_start() { Reason::NeverFits } else { Reason::ExecutorTooLarge };
            lacking(reason, own, size.lack.clone())
        }
        Obstacle::Held(Hold::TooManyResources) => cause(Reason::NeverFits),
        Obstacle::UnknownCapacity(level) => Cause { level, ..cause(Reason::UnknownCapacity) },
        Obstacle::BudgetSpent => cause(Reason::BudgetSpent),
        Obstacle::NoPlace(Scope::Room(level), count) => Cause { level, count, ..cause(Reason::MaxRunningApps) },
        Obstacle::NoPlace(_, count) => Cause { count, ..cause(Reason::PerUser) },
        Obstacle::NoRoom(Scope::App(_), lack) => lacking(Reason::PerApp, own, lack),
        Obstacle::NoRoom(Scope::User(..), lack) => lacking(Reason::PerUser, own, lack),
        Obstacle::NoRoom(Scope::Drivers(_), lack) => lacking(Reason::DriverCap, own, lack),
        Obstacle::NoRoom(Scope::Room(level), lack) if level == own => lacking(Reason::QuotaFull, own, lack),
        Obstacle::NoRoom(Scope::Room(level), lack) => lacking(Reason::PoolFull, level, lack),
        Obstacle::NoRoom(Scope::Floors(_), lack) => {
            // The pool's figures, as they bear on this quota.
            let need = candidate.request.floor_rise.get(&lack.resource);
            let free = need - (lack.need - lack.free);
            let limit = free + fit.level().load().floors.get(&lack.resource);
            lacking(Reason::GuaranteedToOthers, own, Lack { need, free, limit, ..lack })
        }
    }
}

/// The first obstacle is not always the one that tells its owner most.
fn more_telling(fit: &Fit, candidate: Candidate, cause: &Cause, coming: &Kept) -> Option<Cause> {
    let (own, level, cost) = (fit.quota().level(), fit.level(), &candidate.request.cost);
    let instead = |reason, lack| Some(Cause { reason, level: own, lack, count: 0 });
    if cause.reason == Reason::DriverCap {
        let full = fit.each_limit(candidate, coming, |limit| match (limit.scope, limit.lack(coming)) {
            (Scope::Room(_), Some(lack)) => ControlFlow::Break(Obstacle::NoRoom(limit.scope, lack)),
            _ => ControlFlow::Continue(()),
        });
        return Some(plain_cause(fit, candidate, full.break_value()?));
    }
    if !matches!(cause.reason, Reason::QuotaFull | Reason::PoolFull | Reason::Claimed) {
        return None;
    }
    if candidate.request.kind == Kind::Minimum {
        return instead(Reason::ExecutorTooLarge, Some(Lack::of(cost, &level.totals().drivers, level.ceiling())?));
    }

    let (quota, limits) = (fit.quota(), UserLimits::of(fit)?);
    let others = || quota.users().filter(|(name, _)| *name != candidate.user).map(|(_, user)| user);
    if let Some(excess) = limits.excess(candidate) {
        return others()
            .any(|user| user.standing.waiting_apps > 0)
            .then(|| instead(Reason::UserShare, Some(excess)))?;
    }
    let served = u32::try_from(others().filter(|user| !user.committed.is_zero()).count()).ok()?;
    let is_served = quota.user(candidate.user).is_some_and(|user| !user.committed.is_zero());
    let is_full = served.saturating_mul(quota.rules().per_user.minimum_percent?) >= 100;
    (quota.rules().ordering == Ordering::Fifo && !is_served && is_full && served > 1).then_some(Cause {
        reason: Reason::UsersAhead,
        count: served,
        ..cause.clone()
    })
}

/// Why this application has a pod held, or will have once its driver is created.
pub(crate) fn explain(usage: &mut Usage, namespace: &str, name: &AppName) -> Option<Wait> {
    let id = usage.workloads().find(namespace, name)?;
    let app = &usage.workloads()[id];
    if let Some(declared) = app.declared().filter(|it| app.runs().is_empty() && it.stage.is_live()).cloned() {
        return foresee(usage, &declared, &[]).filter(|outlook| outlook.enforced)?.wait;
    }
    why_held(usage, id)
}

pub(crate) fn why_held(usage: &Usage, id: AppId) -> Option<Wait> {
    let fit = Fit::new(usage, usage.quota_of(id)?);
    let line = order::places(&fit);
    let at = line.iter().position(|request| request.app == id)?;
    wait_of(&fit, line[at], at + 1, &Forecast::of(&fit, &line[..=at]))
}

/// One application's place in a line.
#[derive(Clone, Debug)]
pub struct InLine {
    pub name: AppName,
    pub title: String,
    pub user: Option<Arc<str>>,
    pub place: usize,
    pub since: Millis,
    pub started: bool,
    pub is_boosted: bool,
    /// What its next release takes.
    pub need: Resources,
    /// `None` if nothing is in its way.
    pub wait: Option<Wait>,
}

pub(crate) fn line_of(usage: &Usage, quota: QuotaId) -> Vec<InLine> {
    let fit = Fit::new(usage, quota);
    let line = order::places(&fit);
    let forecast = Forecast::of(&fit, &line);
    let entry = |(id, place): (&RequestId, usize)| {
        let (app, request) = (&usage.workloads()[id.app], usage.request(*id));
        InLine {
            name: app.name().clone(),
            title: app.title(usage.workloads().pods()).to_owned(),
            user: usage.entry(id.app).known_user().cloned(),
            place,
            since: request.since(),
            started: request.kind != Kind::Start,
            is_boosted: usage.boost_of(id.app).is_some(),
            need: request.cost.clone(),
            wait: wait_of(&fit, *id, place, &forecast),
        }
    };
    line.iter().zip(1..).map(entry).collect()
}

/// `None` if no quota matches the application, or it cannot be sized. `accepted` are those that were let in lately, and
/// that the watch may not have shown yet.
pub(crate) fn foresee(usage: &mut Usage, declared: &Declared, accepted: &[Declared]) -> Option<Outlook> {
    let id = usage.quotas().matching(&declared.namespace, [Some(&declared.labels), None], None)?;
    let footprint = declared.footprint.as_ref().ok()?;
    let quota = &usage.quotas()[id];
    let (key, enforced, rejects) = (quota.key().clone(), quota.rules().enforce, quota.rules().reject_when_full);
    let wait = if enforced {
        usage.with_imagined(id, (declared, footprint), |usage, request| {
            let fit = Fit::new(usage, id);
            let coming = if rejects { let_in_before(usage, id, declared, accepted) } else { Vec::new() };
            let mut kept = Kept::default();
            for (other, account) in &coming {
                for request in account.requests.iter().filter(|request| request.is_in_line()) {
                    let (user, has) = (usage.user_for(id, other), const { &Resources::ZERO });
                    fit.keep(Candidate { request, app: AppId::default(), user, has }, None, &mut kept);
                }
            }
            let cause = cause_of(&fit, request, &kept)?;
            let mut wait = describe(&fit, &declared.app.id, Candidate::of(usage, request), cause, 0);
            if let Some((first, _)) = coming.first().filter(|_| !wait.reason.needs_attention()) {
                let more = if coming.len() > 1 { format!(" and {} more", coming.len() - 1) } else { String::new() };
                wait.message += &format!(" That counts {}{more}, let in and yet to get a driver.", first.app.id);
            }
            Some(wait)
        })
    } else {
        // Under `Observe` its whole declared size counts.
        let fit = Fit::new(usage, id);
        let mut account = usage.imagine(id, declared, footprint);
        account.requests.pop().and_then(|mut request| {
            request.cost = footprint.initial_size();
            let lack = Lack::of(&request.cost, &fit.level().load().committed, &fit.level().own().hard)?;
            let cause = Cause { reason: Reason::QuotaFull, level: fit.quota().level(), lack: Some(lack), count: 0 };
            let candidate = Candidate { request: &request, app: AppId::default(), user: "", has: &Resources::ZERO };
            Some(describe(&fit, &declared.app.id, candidate, cause, 0))
        })
    };
    Some(Outlook { quota: key, enforced, rejects_when_full: enforced && rejects, wait })
}

/// The applications that were let in and have no driver yet, oldest first. They will take their room first, unless they
/// have taken longer than the start timeout.
fn let_in_before<'a>(
    usage: &'a Usage,
    quota: QuotaId,
    new: &Declared,
    accepted: &'a [Declared],
) -> Vec<(&'a Declared, Account)> {
    let (workloads, rules) = (usage.workloads(), usage.quotas()[quota].rules());
    let mut coming = Vec::new();
    for app in usage.quotas()[quota].apps().map(|id| &workloads[id]) {
        if app.runs().is_empty() && !app.is_schedule() {
            coming.extend(app.declared().filter(|it| usage.now() - it.created < rules.start_timeout));
        }
    }
    for other in accepted.iter().filter(|other| other.namespace == new.namespace) {
        let shown = workloads.find(&other.namespace, &other.app).and_then(|id| workloads[id].declared());
        let chosen = usage.quotas().matching(&other.namespace, [Some(&other.labels), None], None);
        coming.extend((shown.is_none() && chosen == Some(quota)).then_some(other));
    }
    coming.retain(|other| other.stage.is_live() && other.app != new.app);
    coming.sort_by_key(|other| (other.created, &other.app));
    coming.into_iter().filter_map(|it| Some((it, usage.imagine(quota, it, it.footprint.as_ref().ok()?)))).collect()
}
