//! Tells from samples of real cpu use which applications are idle, and which are at work. Only a leader has samples.

use slotmap::SecondaryMap;

use super::{App, GroupKind, Usage};
use crate::model::{AppId, CpuSample, Idle, MAX_IDLE, Millis, QuotaId};

/// A JVM without a task uses about 10. It is no part of the request, since one task may use one core of many.
const IDLE_BELOW_MILLICORES: u32 = 50;
/// A JVM that starts uses cpu, with or without work.
const STARTS_WITHIN: Millis = 60_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    Idle,
    Working,
    Unknown,
}

impl Usage {
    fn activity(&self, app: &App, sample: &CpuSample) -> Activity {
        let mut activity = if app.running_executors() > 0 { Activity::Idle } else { Activity::Unknown };
        let groups = app.runs().iter().flat_map(|run| run.groups(GroupKind::Running));
        for (_, key) in groups.flat_map(|group| group.pods()) {
            let executor = &self.workloads.pods()[key];
            match sample.get(app.namespace(), &executor.name()) {
                Some(used) if used < IDLE_BELOW_MILLICORES => {}
                Some(_) if self.now - executor.charged_since() > STARTS_WITHIN => return Activity::Working,
                _ => activity = Activity::Unknown,
            }
        }
        activity
    }

    /// `None` if no sample could be taken. Then nothing is known to be idle.
    pub fn learn_idleness(&mut self, sample: Option<&CpuSample>) {
        let reclaiming =
            |id: QuotaId| self.quotas[id].rules().enforce && self.quotas[id].rules().reclaim_idle_after.is_some();
        let all: Vec<_> = self.quotas.iter().map(|(id, _)| (id, reclaiming(id))).collect();
        let sample = sample.filter(|_| all.iter().any(|(_, reclaims)| *reclaims));
        let mut sampled = SecondaryMap::new();
        for (quota, reclaims) in all {
            let mut idle = Vec::new();
            for id in self.quotas[quota].apps() {
                let app = &self.workloads[id];
                let Some(activity) = sample.map(|sample| self.activity(app, sample)) else { continue };
                sampled.insert(id, activity);
                let since = match activity {
                    Activity::Idle => self.idle_since(quota, app).or(Some(self.now / 1000 * 1000)),
                    // A replacement that starts up does not end it.
                    Activity::Unknown => self.idle_since(quota, app).filter(|_| app.running_executors() > 0),
                    Activity::Working => None,
                };
                if let Some(since) = since.filter(|_| reclaims) {
                    idle.push((app.running_executors(), Idle { id: app.name().id.clone(), since }));
                }
            }
            idle.sort_by_key(|(executors, idle)| (std::cmp::Reverse(*executors), idle.since));
            let mut state = self.quotas[quota].queue_state().clone();
            state.idle = idle.into_iter().take(MAX_IDLE).map(|(_, idle)| idle).collect();
            state.idle.sort_by(|a, b| a.id.cmp(&b.id));
            // The application that has just gone to work may be in any quota of the tree.
            self.dirty_levels.extend((!state.idle.is_empty()).then(|| self.quotas[quota].level()));
            self.set_queue_state(quota, state);
        }
        self.sampled = sample.map(|_| sampled);
    }

    /// What an earlier leader stored may be out of date.
    pub fn has_sampled_cpu(&self) -> bool {
        self.sampled.is_some()
    }

    pub fn sampled(&self, app: AppId) -> Activity {
        self.sampled.as_ref().and_then(|sampled| sampled.get(app).copied()).unwrap_or(Activity::Unknown)
    }
}
