//! Splits an application's demand into used, reserved and waiting, and says what it asks for next.

use std::borrow::Cow;

use sparkquota_footprint::launcher::Stage;
use sparkquota_footprint::{Footprint, Limits, Resources};

use super::assessment::{Assessment, start_request};
use super::workloads::{App, GroupKind, Pods, Run, State};
use crate::model::{Age, Hold, Load, Millis, Request, RunKey, Totals};

/// All that an application adds to its quota. It is stored, so that the same can be taken out again.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Account {
    pub totals: Totals,
    /// `None` under `Observe`, where it follows from the totals. Most applications are only observed, and it is large.
    enforced: Option<Box<Enforced>>,
    /// The most urgent first.
    pub requests: Vec<Request>,
    /// The run whose lookup is due first, and when.
    pub lookup: Option<(Millis, RunKey)>,
    /// It has held pods, and no quota that enforces.
    pub is_stranded: bool,
    /// It has an executor beyond the first of each resource profile.
    pub has_spare_executors: bool,
    /// It is that of a namespace's pods that are not Spark's.
    pub is_other_pods: bool,
    pub coming: Option<Box<Coming>>,
}

/// The executors that a boosted application has declared, and has yet to ask for. A driver takes seconds to start, and
/// others would take that room meanwhile.
#[derive(Debug, PartialEq)]
pub(crate) struct Coming {
    pub size: Resources,
    /// When its driver was released.
    pub since: Millis,
}

#[derive(Debug, Default, PartialEq)]
struct Enforced {
    load: Load,
    leaving: Resources,
}

/// What an enforcing quota means for one of its applications.
pub(super) struct Terms<'a> {
    pub gang: bool,
    /// The minimum executors that its SparkApplication or its schedule states.
    pub stated_minimum: Option<u32>,
    /// The most that one application can have, and the most that its floor can be.
    pub ceiling: &'a Limits,
    pub floor_ceiling: &'a Limits,
    /// The API server refused its last release.
    pub is_refused: bool,
    /// The stamp that lends its reservation is being removed.
    pub is_taking_back: bool,
    pub is_paused: bool,
    pub is_boosted: bool,
    pub is_idle: bool,
    /// The most executors that it may have, beyond its floor.
    pub cap: Option<u32>,
}

/// The floor that was stamped at a run's start: on its driver, or in client mode on each executor.
pub(crate) fn stamped_floor<'a>(run: &Run, pods: &'a Pods) -> Option<&'a Resources> {
    let carrier = run.driver().or_else(|| run.oldest(GroupKind::Running))?;
    pods[carrier].stamp.as_ref()?.floor.as_deref()
}

/// False for the floor of a `local[*]` driver, which is that one pod.
pub(super) fn has_executors(floor: &Resources) -> bool {
    floor.pods > 1
}

/// A run that never queued has no floor to tell, and is taken to have some.
pub(crate) fn may_have_executors(run: &Run, pods: &Pods) -> bool {
    stamped_floor(run, pods).is_none_or(has_executors)
}

pub(super) fn declared_size(app: &App) -> Resources {
    match (app.declared_footprint(), app.stage()) {
        (Some(footprint), Some(Stage::Starting)) => footprint.initial_size(),
        (Some(footprint), Some(Stage::Running)) => footprint.with_executors(footprint.count.min),
        _ => Resources::ZERO,
    }
}

impl Account {
    pub fn load(&self) -> Cow<'_, Load> {
        if let Some(enforced) = &self.enforced {
            return Cow::Borrowed(&enforced.load);
        }
        let all = self.totals.committed();
        Cow::Owned(Load { committed: all.clone(), unqueued: all.clone(), floors: all, ..Load::default() })
    }

    /// Its `used + reserved`, as its requests are checked against. Under `Observe` it has no requests, and this is 0.
    pub fn committed(&self) -> &Resources {
        self.enforced.as_ref().map_or(const { &Resources::ZERO }, |enforced| &enforced.load.committed)
    }

    /// By how much `used + reserved` falls once its terminating pods are gone.
    pub fn leaving(&self) -> &Resources {
        self.enforced.as_ref().map_or(const { &Resources::ZERO }, |enforced| &enforced.leaving)
    }

    /// Under `Observe`, or under no quota: nothing waits, and its floor is its declared size.
    pub(super) fn observed(app: &App, pods: &Pods, is_refused: bool) -> Self {
        let mut account = Self { is_other_pods: app.is_other_pods(), ..Self::default() };
        let totals = &mut account.totals;
        if app.is_schedule() {
            totals.recurring = declared_size(app);
            return account;
        }
        let mut is_live = app.stage().is_some_and(Stage::is_live);
        for run in app.runs() {
            totals.used += &run.used(pods);
            for group in run.all_groups() {
                account.is_stranded |= group.kind().is_gated();
                is_live |= run.driver().is_none() && matches!(group.kind(), GroupKind::Running | GroupKind::Service);
            }
            if let Some(driver) = run.driver().map(|key| &pods[key]) {
                is_live |= driver.state != State::Finished;
                account.is_stranded |= driver.state.is_gated();
            }
            if let Some(driver) = run.charged_driver(pods) {
                totals.drivers += &driver.shape().size;
            }
        }
        account.is_stranded &= !is_refused;
        totals.reserved = declared_size(app).beyond(&totals.used);
        totals.running_apps = i64::from((is_live || account.is_stranded) && !app.is_other_pods());
        account
    }

    pub(super) fn enforced(app: &App, pods: &Pods, terms: &Terms) -> Self {
        let (mut account, load, leaving) = Assessment::of(app, pods, terms);
        account.enforced = Some(Box::new(Enforced { load, leaving }));
        account
    }

    /// That of an application whose driver would be created now.
    pub(super) fn imagined(footprint: &Footprint, terms: &Terms, now: Millis) -> Self {
        let age = Age { created: super::workloads::second(now / 1000), version: u32::MAX };
        let floor = footprint.with_executors(footprint.count.minimum(terms.stated_minimum, terms.gang));
        let mut request = start_request(floor, &Resources::ZERO, &footprint.driver, terms);
        if footprint.driver.is_cut_short() {
            request.hold = Some(Hold::TooManyResources);
        }
        request.pod_age = age;
        request.app_age = age;
        let load = Load { active_apps: request.is_in_line().into(), ..Load::default() };
        Self {
            totals: Totals { waiting_apps: 1, ..Totals::default() },
            enforced: Some(Box::new(Enforced { load, leaving: Resources::ZERO })),
            requests: vec![request],
            ..Self::default()
        }
    }
}
