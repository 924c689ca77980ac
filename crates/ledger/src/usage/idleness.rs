//! Tells from samples of real cpu use which applications are idle, and which are at work. Only a leader has samples.

use std::collections::BTreeSet;

use super::{App, GroupKind, Usage};
use crate::model::{AppId, CpuSample, Idle, MAX_IDLE, Millis, QuotaId};

/// A JVM without a task uses about 10. It is no part of the request, since one task may use one core of many.
const IDLE_BELOW_MILLICORES: u32 = 50;
/// A JVM that starts uses cpu, with or without work.
const STARTS_WITHIN: Millis = 60_000;

#[derive(PartialEq, Eq)]
enum Activity {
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
        let mut working = BTreeSet::new();
        for (quota, reclaims) in all {
            let mut idle = Vec::new();
            for id in self.quotas[quota].apps() {
                let app = &self.workloads[id];
                match sample.map(|sample| self.activity(app, sample)) {
                    Some(Activity::Idle) if reclaims => {
                        let since = self.idle_since(quota, app).unwrap_or(self.now / 1000 * 1000);
                        idle.push((app.running_executors(), Idle { id: app.name().id.clone(), since }));
                    }
                    Some(Activity::Working) => drop(working.insert(id)),
                    _ => {}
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
        self.working = sample.map(|_| working);
    }

    /// What an earlier leader stored may be out of date.
    pub fn has_sampled_cpu(&self) -> bool {
        self.working.is_some()
    }

    pub fn is_working(&self, app: AppId) -> bool {
        self.working.as_ref().is_some_and(|working| working.contains(&app))
    }
}
