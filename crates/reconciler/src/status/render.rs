//! Turns the ledger's report into a status, its metrics, and the events for what changed.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use sparkquota_crd::{
    AppCounts, ExpectedStart, Lack, LevelStatus, PoolAbove, SparkQuotaStatus, StuckApp, Summary, TopApp, WaitingApp,
};
use sparkquota_footprint::quantity::{abbreviate, format, parse};
use sparkquota_footprint::{Limits, Resource, Resources};
use sparkquota_ledger::{AppReport, LevelReport, QuotaKey, Reason, Stuck, WEIGHT_ONE, Wait};

use super::conditions;
use crate::View;
use crate::amounts::{Fill, against_limit, figures, shown};
use crate::clock::timestamp;
use crate::enforcement::Enforcer;
use crate::series::Series;
use crate::spec::store_pause;
use crate::stored::{ConditionState, Digest, Target, is_busy, metering, queue};

pub(super) struct Rendered {
    /// A pool's has only `level`.
    pub status: SparkQuotaStatus,
    pub series: Series,
    /// See [`is_busy`].
    pub busy: bool,
}

pub(super) fn render(target: &Target, view: &View, enforcer: &Enforcer, stored: &Digest) -> Option<Rendered> {
    match target {
        Target::Quota(key) => quota(key, view, enforcer, stored),
        Target::Pool(name) => {
            let (pool, report) = (view.pools.get(name)?, view.ledger().pool_report(name)?);
            let states = conditions::of_pool(view, name, &report);
            let level = level(&report, pool.record.generation, states, view, stored);
            let series = Series::of_pool(name, &report, &level.conditions);
            Some(Rendered { status: SparkQuotaStatus { level, ..SparkQuotaStatus::default() }, series, busy: false })
        }
    }
}

fn quota(key: &QuotaKey, view: &View, enforcer: &Enforcer, stored: &Digest) -> Option<Rendered> {
    let (quota, enforcement) = (view.quotas.get(key)?, enforcer.enforcement(view, &key.namespace));
    let report = view.ledger().quota_report(key, enforcement.gated_since)?;
    let states = conditions::of_quota(view, quota, &report, &enforcement);
    let mut status = SparkQuotaStatus {
        level: level(&report.level, quota.record.generation, states, view, stored),
        headroom: report.headroom.map(|count| i64::try_from(count).unwrap_or(i64::MAX)),
        pools: pools_above(view, &report.level),
        top_apps: report.top_apps.iter().map(top_app).collect(),
        waiting_apps: report.waiting_apps.iter().map(waiting_app).collect(),
        stuck_apps: report.stuck.1.iter().map(stuck_app).collect(),
        ..SparkQuotaStatus::default()
    };
    metering::store(&mut status, &report.meter);
    queue::store(&mut status, &report.queue);
    let busy = is_busy(&report.level.totals.used, report.level.totals.waiting_apps);
    let series = Series::of_quota([&key.namespace, &key.name], &quota.rules, &report, &status.level.conditions);
    Some(Rendered { status, series, busy })
}

fn pools_above(view: &View, quota: &LevelReport) -> Vec<PoolAbove> {
    let (mut pools, mut next) = (Vec::new(), quota.parent.clone());
    while let Some(name) = next
        && let Some(pool) = view.pool(&name)
        && let Some(report) = { view.ledger().pool_report(&name) }
    {
        pools.push(PoolAbove {
            weight: report.weight as f64 / WEIGHT_ONE as f64,
            max_running_apps: pool.rules.sharing.max_running_apps.map(i64::from),
            hard: figures(report.hard.iter()),
            nodes: report.nodes.as_ref().map(|nodes| figures(nodes.iter())),
            capacity_unknown: report.is_capacity_unknown,
            committed: figures(shown(&report.totals.committed(), &report.hard)),
            waiting: figures(shown(&report.totals.waiting, &report.hard).into_iter().filter(|(_, amount)| *amount > 0)),
            pause: pool.rules.sharing.at(view.now).pause.as_deref().map(store_pause),
            guaranteed: figures(report.guarantee.iter()),
            fair_share: figures(report.fair_share.iter()),
            apps: AppCounts { running: report.totals.running_apps, waiting: report.totals.waiting_apps },
            summary: summary(&report, &conditions::of_pool(view, &name, &report)),
            name,
        });
        next = report.parent;
    }
    pools
}

fn level(
    report: &LevelReport,
    generation: i64,
    states: Vec<ConditionState>,
    view: &View,
    stored: &Digest,
) -> LevelStatus {
    let totals = &report.totals;
    let all = |amounts: &Resources| figures(shown(amounts, &report.available));
    let summary = summary(report, &states);
    let condition = |state: ConditionState| {
        let known = stored.conditions.iter().find(|known| known.kind == state.kind && known.status == state.status);
        state.into_stored(known.map(|known| known.since), view.now)
    };
    LevelStatus {
        observed_generation: Some(generation),
        hard: figures(report.hard.iter()),
        nodes: report.nodes.as_ref().map(|nodes| figures(nodes.iter())),
        open_window: report.open_window.map(|place| place as i64),
        held_executors: Some(totals.held_executors),
        used: all(&totals.used),
        reserved: all(&totals.reserved),
        waiting: all(&totals.waiting),
        recurring: all(&totals.recurring),
        available: figures(report.available.iter()),
        drivers: all(&totals.drivers),
        apps: Some(AppCounts { running: totals.running_apps, waiting: totals.waiting_apps }),
        guaranteed: figures(report.guarantee.iter()),
        fair_share: figures(report.fair_share.iter()),
        steady_fair_share: figures(report.steady_fair_share.iter()),
        summary: Some(summary),
        conditions: states.into_iter().map(condition).collect(),
    }
}

fn summary(report: &LevelReport, states: &[ConditionState]) -> Summary {
    let committed = report.totals.committed();
    let column = |resource: &Resource| against_limit(resource, &committed, report.hard.get(resource));
    let share = |share: &Limits| {
        let parts = share.iter().filter(|(resource, _)| **resource != Resource::Pods);
        let parts: Vec<_> =
            parts.map(|(resource, amount)| format!("{resource}={}", abbreviate(resource, amount))).collect();
        (!parts.is_empty()).then(|| parts.join(","))
    };
    Summary {
        cpu: column(&Resource::Cpu),
        memory: column(&Resource::Memory),
        r#use: match Fill::all(&report.hard, &committed).first() {
            Some(fullest) => format!("{} {}", fullest.text(), fullest.resource),
            None => "-".to_owned(),
        },
        state: ConditionState::summary(states),
        fair_share: share(&report.fair_share),
        steady_fair_share: share(&report.steady_fair_share),
    }
}

fn top_app(app: &AppReport) -> TopApp {
    TopApp {
        name: app.title.clone(),
        user: app.user.as_deref().map(str::to_owned),
        executors: i64::try_from(app.executors).unwrap_or(i64::MAX),
        cpu: format(&Resource::Cpu, app.totals.committed().cpu),
        memory: format(&Resource::Memory, app.totals.committed().memory),
    }
}

fn stuck_app((name, stuck): &(String, Stuck)) -> StuckApp {
    let (reason, since) = (stuck.reason().to_owned(), Time(timestamp(stuck.since)));
    StuckApp { name: name.clone(), reason, message: stuck.to_string(), since, lent: stuck.is_lent }
}

fn waiting_app(wait: &Wait) -> WaitingApp {
    WaitingApp {
        name: wait.app.clone(),
        place: i64::try_from(wait.place).unwrap_or(i64::MAX),
        started: wait.started,
        since: Time(timestamp(wait.since)),
        reason: wait.reason.name().to_owned(),
        level: wait.level.clone(),
        message: wait.message.clone(),
        lacks: wait.lack.as_ref().map(|lack| {
            let [need, free, limit] = [lack.need, lack.free, lack.limit].map(|amount| format(&lack.resource, amount));
            Lack { resource: lack.resource.to_string(), need, free, limit }
        }),
        expected_start: wait.expected_start.map(|start| {
            let [earliest, latest] = [start.earliest, start.latest].map(|time| Time(timestamp(time / 1000 * 1000)));
            ExpectedStart { earliest, latest }
        }),
    }
}

/// Reads an entry of `waitingApps` back.
pub fn read_wait(stored: &WaitingApp) -> Option<Wait> {
    let lack = stored.lacks.as_ref().and_then(|lack| {
        let resource = Resource::named(&lack.resource);
        let [need, free, limit] = [&lack.need, &lack.free, &lack.limit].map(|text| parse(&resource, text).ok());
        Some(sparkquota_ledger::Lack { need: need?, free: free?, limit: limit?, resource })
    });
    Some(Wait {
        app: stored.name.clone(),
        started: stored.started,
        place: usize::try_from(stored.place).ok()?,
        since: stored.since.0.as_millisecond(),
        reason: Reason::named(&stored.reason)?,
        level: stored.level.clone(),
        lack,
        message: stored.message.clone(),
        expected_start: stored.expected_start.as_ref().map(|start| sparkquota_ledger::ExpectedStart {
            earliest: start.earliest.0.as_millisecond(),
            latest: start.latest.0.as_millisecond(),
        }),
    })
}
