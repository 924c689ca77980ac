//! The figures of a quota, a pool and an application.

use std::cmp::Reverse;
use std::sync::{Arc, LazyLock};

use sparkquota_footprint::launcher::AppName;
use sparkquota_footprint::spark::defaults::MOST_HELD_PODS;
use sparkquota_footprint::{Amount, BadValue, Limits, MAX_RESOURCES, Resources, Role, Uid};

use super::{Forecast, Stuck, Wait, stuck, wait_of};
use crate::fit::Fit;
use crate::model::{
    AppId, Cap, Control, LevelId, Millis, Pause, Preemption, QueueState, QuotaId, QuotaKey, RunKey, Starvation, Totals,
};
use crate::order;
use crate::usage::{App, GroupKind, Measure, Member, Meter, Problem, Usage};

/// How many applications a report lists by name.
const LISTED: usize = 10;

/// What quotas and pools have in common.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LevelReport {
    /// The pool that it really is in.
    pub parent: Option<String>,
    pub problem: Option<Problem>,
    /// As it is in force now, like `weight`.
    pub hard: Limits,
    pub weight: u64,
    /// What it may have without being over its limit. That is more than `hard` for what a window let in.
    pub tolerated: Limits,
    /// The place in its spec of the window that is open.
    pub open_window: Option<usize>,
    /// Its own, or that of a pool above, with whose it is.
    pub pause: Option<(String, Arc<Pause>)>,
    pub is_capacity_unknown: bool,
    /// What its nodes give.
    pub nodes: Option<Arc<Limits>>,
    pub totals: Totals,
    /// Under every ceiling on its path.
    pub available: Limits,
    pub guarantee: Resources,
    pub oversubscribed: bool,
    pub fair_share: Limits,
    pub steady_fair_share: Limits,
    pub preemption: Preemption,
}

#[derive(Clone, Debug)]
pub struct QuotaReport {
    pub level: LevelReport,
    pub shadowed_by: Option<QuotaKey>,
    pub headroom: Option<Amount>,
    pub top_apps: Vec<AppReport>,
    pub waiting_apps: Vec<Wait>,
    /// How many are stuck, and those that have been for longest.
    pub stuck: (usize, Vec<(String, Stuck)>),
    /// How many cannot be sized, and the first few with the reason.
    pub unsizable: (usize, Vec<(String, BadValue)>),
    /// How many running pods never queued, and one of them.
    pub bypassed: (usize, Option<String>),
    /// The application with the most held pods, and how many, if those are more than [`MOST_HELD_PODS`].
    pub piled_up: Option<(String, usize)>,
    /// When the application that has waited longest to start was submitted.
    pub waiting_since: Option<Millis>,
    pub queue: QueueState,
    /// The starvation clocks that are past their timeouts.
    pub starved: Starvation,
    pub meter: Meter,
    /// The allowances of its budget that are used up.
    pub spent: Limits,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AppReport {
    pub namespace: Arc<str>,
    pub name: AppName,
    pub title: String,
    pub quota: Option<QuotaKey>,
    pub user: Option<Arc<str>>,
    /// Released executors.
    pub executors: usize,
    pub totals: Totals,
    /// It has held pods and no enforcing quota, which lasts only while no operator runs.
    pub stranded: bool,
    pub unsizable: Option<BadValue>,
    /// Of its SparkApplication, or else of its driver or notebook.
    pub uid: Option<Uid>,
    /// When its SparkApplication was created, or else its first pod.
    pub created: Millis,
    pub stuck: Option<Stuck>,
    pub idle_since: Option<Millis>,
    pub boost: Option<Control>,
    pub cap: Option<Cap>,
}

/// A window that closes leaves what it let in. So the applications from before the last turn may keep what they have.
fn tolerated(usage: &Usage, id: LevelId) -> Limits {
    let level = &usage.tree()[id];
    let hard = &level.own().hard;
    if hard.fits(&level.totals().committed()) {
        return hard.clone();
    }
    let Some(turned) = level.stated().last_turn(usage.now()) else { return hard.clone() };
    let (timeline, widest) = (usage.timeline(id, Measure::Committed), level.stated().widest_hard());
    hard.map(|resource, hard| {
        let let_in = timeline.at(turned).get(resource);
        hard.max(widest.get(resource).map_or(let_in, |widest| let_in.min(widest)))
    })
}

pub(crate) fn level_report(usage: &Usage, id: LevelId) -> LevelReport {
    let (tree, level) = (usage.tree(), &usage.tree()[id]);
    let parent = match level.parent().map(|parent| tree[parent].member()) {
        Some(Member::Pool { name, .. }) => Some(name.to_string()),
        _ => None,
    };
    // Under Observe a pause holds nothing.
    let paused_by = level.paused_by().filter(|_| !matches!(level.member(), Member::Quota { enforce: false, .. }));
    LevelReport {
        problem: level.problem().cloned(),
        hard: level.own().hard.clone(),
        weight: level.own().weight,
        tolerated: tolerated(usage, id),
        open_window: level.stated().open_window(usage.now()),
        pause: paused_by.and_then(|by| Some((tree[by].member().to_string(), tree[by].own().pause.clone()?))),
        is_capacity_unknown: level.is_capacity_unknown(),
        nodes: level.own().nodes.clone(),
        totals: level.totals().clone(),
        available: tree.available(id),
        guarantee: if parent.is_some() { level.guarantee().clone() } else { Resources::ZERO },
        oversubscribed: level.is_oversubscribed(),
        fair_share: level.fair_share().clone(),
        steady_fair_share: level.steady_fair_share().clone(),
        preemption: level.preemption(),
        parent,
    }
}

fn owner_of(usage: &Usage, app: &App) -> Option<Uid> {
    let lead = app.lead(usage.workloads().pods())?;
    // An executor without an owner stays in the run of a driver that is gone, and a new process could not tell whose.
    let shape = usage.workloads().pods()[lead].shape();
    if shape.role == Role::Executor && shape.owner.is_none() {
        return None;
    }
    match usage.workloads().run_of(lead)?.key() {
        RunKey::Owner(uid) => Some(*uid),
        RunKey::Selector(_) => None,
    }
}

pub(crate) fn app_report(usage: &Usage, id: AppId) -> AppReport {
    let (app, entry) = (&usage.workloads()[id], usage.entry(id));
    AppReport {
        namespace: app.namespace().clone(),
        name: app.name().clone(),
        title: app.title(usage.workloads().pods()).to_owned(),
        quota: usage.quota_of(id).map(|quota| usage.quotas()[quota].key().clone()),
        user: entry.known_user().cloned(),
        executors: app.running_executors(),
        totals: entry.account.totals.clone(),
        stranded: entry.account.is_stranded,
        unsizable: unsizable(usage, app).cloned(),
        uid: app.declared().map(|declared| declared.uid).or_else(|| owner_of(usage, app)),
        created: app.declared().map(|it| it.created).or(entry.lead.map(|(_, age)| age.created_at())).unwrap_or(0),
        stuck: stuck(usage, id),
        idle_since: usage.quota_of(id).and_then(|quota| usage.idle_since(quota, app)),
        boost: usage.boost_of(id).cloned(),
        cap: usage.cap_of(id).cloned(),
    }
}

pub(crate) fn unsizable<'a>(usage: &'a Usage, app: &'a App) -> Option<&'a BadValue> {
    if let Some(declared) = app.declared().filter(|declared| declared.stage.is_live())
        && let Some(bad) = declared.footprint.as_ref().err().or_else(|| problem_of(&declared.expected_seconds))
    {
        return Some(bad);
    }
    let pods = usage.workloads().pods();
    let lead = &pods[app.lead(pods)?];
    let mut groups = app.runs().iter().flat_map(|run| run.all_groups());
    if (lead.state.is_charged() && lead.shape().size.is_cut_short()) || groups.any(|it| it.sample().size.is_cut_short())
    {
        static TOO_MANY: LazyLock<BadValue> = LazyLock::new(|| {
            BadValue::new("resources", "…", format!("names more than {MAX_RESOURCES}, and the rest are not counted"))
        });
        return Some(&TOO_MANY);
    }
    let is_live = lead.state.is_gated() || lead.state.is_charged();
    let shape = is_live.then_some(lead.shape())?;
    problem_of(&shape.min_executors).or_else(|| problem_of(&shape.expected_seconds))
}

fn problem_of(annotation: &Option<Result<u32, Box<BadValue>>>) -> Option<&BadValue> {
    annotation.as_ref()?.as_ref().err().map(Box::as_ref)
}

/// The application that a pod is charged with.
pub(crate) fn app_with_pod(usage: &Usage, namespace: &str, name: &str) -> Option<AppId> {
    let workloads = usage.workloads();
    let has_pod = |app: &App| app.pods().any(|key| *workloads.pods()[key].name() == *name);
    workloads.in_namespace(namespace).find(|id| !workloads[*id].is_other_pods() && has_pod(&workloads[*id]))
}

/// How many more executors fit, of the largest size that a running application has or declares.
fn headroom(usage: &Usage, apps: &[AppId], available: &Limits) -> Option<Amount> {
    let mut fewest = None;
    for &id in apps {
        let app = &usage.workloads()[id];
        let groups = app.runs().iter().flat_map(|run| run.groups(GroupKind::Running));
        let newest = groups.filter_map(|group| group.pods().next_back());
        let running = newest.map(|(_, key)| &usage.workloads().pods()[key].shape().size);
        let is_running = usage.entry(id).account.totals.running_apps > 0;
        let declared = app.declared_footprint().filter(|footprint| footprint.count.max > 0 && is_running);
        let sizes = running.chain(declared.map(|footprint| &footprint.executor));
        fewest = sizes.filter_map(|size| available.holds(size)).chain(fewest).min();
    }
    fewest
}

/// The running pods that were created after `gated_since` and never queued.
fn bypassed(usage: &Usage, apps: &[AppId], gated_since: Millis) -> (usize, Option<String>) {
    let pods = usage.workloads().pods();
    let unqueued = apps.iter().filter(|id| !usage.entry(**id).account.load().unqueued.is_zero());
    let all = unqueued.flat_map(|id| usage.workloads()[*id].pods()).map(|key| &pods[key]);
    let names: Vec<_> =
        all.filter(|pod| pod.has_bypassed() && pod.age.created_at() > gated_since).map(|pod| pod.name()).collect();
    (names.len(), names.iter().min().map(|name| name.to_string()))
}

fn piled_up(fit: &Fit) -> Option<(String, usize)> {
    let workloads = fit.usage().workloads();
    let held = |app: &App| app.runs().iter().map(|run| run.count(GroupKind::Held)).sum::<usize>();
    let apps = fit.quota().line()?.all().map(|request| &workloads[request.app]);
    let (count, title) =
        apps.filter(|app| held(app) > MOST_HELD_PODS).map(|app| (held(app), app.title(workloads.pods()))).max()?;
    Some((title.to_owned(), count))
}

fn largest(usage: &Usage, apps: &[AppId]) -> Vec<AppReport> {
    let by_size = |id: &AppId| {
        let entry = usage.entry(*id);
        let committed = entry.account.totals.committed();
        (Reverse((entry.share, committed.cpu, committed.memory)), usage.workloads()[*id].name(), *id)
    };
    let mut ranked: Vec<_> = apps.iter().map(by_size).collect();
    if ranked.len() > LISTED {
        ranked.select_nth_unstable(LISTED);
        ranked.truncate(LISTED);
    }
    ranked.sort_unstable();
    ranked.into_iter().map(|(.., id)| app_report(usage, id)).collect()
}

fn longest_stuck(usage: &Usage, apps: &[AppId]) -> (usize, Vec<(String, Stuck)>) {
    let mut all = Vec::new();
    for &app in apps {
        all.extend(stuck(usage, app).map(|stuck| (usage.workloads()[app].title(usage.workloads().pods()), stuck)));
    }
    all.sort_by_key(|(title, stuck)| (stuck.since, *title));
    (all.len(), all.into_iter().take(LISTED).map(|(title, stuck)| (title.to_owned(), stuck)).collect())
}

pub(crate) fn quota_report(usage: &Usage, id: QuotaId, gated_since: Option<Millis>) -> QuotaReport {
    let fit = Fit::new(usage, id);
    let (quota, level) = (fit.quota(), level_report(usage, fit.quota().level()));
    let (mut holders, mut problems) = (Vec::new(), Vec::new());
    for id in quota.apps() {
        let (app, account) = (&usage.workloads()[id], &usage.entry(id).account);
        problems.extend(unsizable(usage, app).map(|problem| (&app.name().id, problem)));
        if !account.totals.committed().is_zero() && !app.is_other_pods() {
            holders.push(id);
        }
    }
    problems.sort_unstable_by_key(|(name, _)| *name);
    let first_problems = problems.iter().take(3).map(|(name, bad)| (name.to_string(), (*bad).clone()));

    let meter = usage.meter(id);
    let mut line = order::places(&fit);
    line.truncate(LISTED);
    let forecast = Forecast::of(&fit, &line);
    let oldest_start = quota.line().and_then(|line| line.starts_by_age().next());
    QuotaReport {
        shadowed_by: usage.quotas().shadowed_by(id).cloned(),
        headroom: headroom(usage, &holders, &level.available),
        top_apps: largest(usage, &holders),
        stuck: longest_stuck(usage, &holders),
        waiting_apps: line.iter().zip(1..).filter_map(|(id, place)| wait_of(&fit, *id, place, &forecast)).collect(),
        unsizable: (problems.len(), first_problems.collect()),
        bypassed: match gated_since {
            Some(since) if quota.rules().enforce => bypassed(usage, &holders, since),
            _ => (0, None),
        },
        piled_up: piled_up(&fit),
        waiting_since: oldest_start.map(|request| usage.request(request).since()),
        queue: quota.queue_state().clone(),
        starved: quota.queue_state().starvation.overdue(&level.preemption, usage.now()),
        spent: meter.spent(&quota.rules().budget.allowance).collect(),
        meter,
        level,
    }
}
