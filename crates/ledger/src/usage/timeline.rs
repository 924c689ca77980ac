//! What the applications below a level hold, summed in the order in which they started.

use std::sync::Arc;

use sparkquota_footprint::Resources;

use super::cache::Built;
use super::{Entry, Level, Usage};
use crate::model::{LevelId, Load, Millis, QuotaId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Measure {
    Committed,
    Floors,
    Drivers,
}

impl Measure {
    pub(super) fn of(self, load: &Load) -> &Resources {
        match self {
            Self::Committed => &load.committed,
            Self::Floors => &load.floors,
            Self::Drivers => &load.drivers,
        }
    }

    /// What a member takes of its pool however its applications come and go, because it is served first.
    pub fn taken_by_guarantee(self, member: &Level) -> Resources {
        match self {
            Self::Committed if member.quota().is_some() && member.is_active() => {
                (&member.load().committed + &member.totals().waiting).min(member.guarantee())
            }
            Self::Floors => member.guarantee().clone(),
            _ => Resources::ZERO,
        }
    }
}

pub(crate) struct Timeline {
    /// The first sum is from before any start.
    sums: Vec<(Millis, Resources)>,
}

impl Timeline {
    pub(super) fn new(base: Resources, mut rises: Vec<(Millis, Resources)>) -> Self {
        rises.push((Millis::MIN, base));
        rises.sort_by_key(|(started, _)| *started);
        let mut sum = Resources::ZERO;
        for (_, amount) in &mut rises {
            sum += amount;
            amount.clone_from(&sum);
        }
        // Of those that started in one second, only the last sum is whole.
        rises.dedup_by(|later, earlier| {
            let is_same_second = later.0 == earlier.0;
            if is_same_second {
                std::mem::swap(later, earlier);
            }
            is_same_second
        });
        Self { sums: rises }
    }

    /// Each start, with what the applications up to it hold.
    pub fn sums(&self) -> &[(Millis, Resources)] {
        &self.sums
    }

    /// What those hold that had started by then.
    pub fn at(&self, time: Millis) -> &Resources {
        let after = self.sums.partition_point(|(started, _)| *started <= time);
        &self.sums[after.max(1) - 1].1
    }
}

impl Usage {
    pub fn timeline(&self, id: LevelId, measure: Measure) -> Arc<Timeline> {
        self.timelines.get_or_build((id, measure), (self.revision, self.now), || {
            let timeline = self.build_timeline(id, measure);
            Built { size: timeline.sums.len(), value: timeline, right_until: Millis::MAX }
        })
    }

    fn build_timeline(&self, id: LevelId, measure: Measure) -> Timeline {
        match self.tree[id].quota() {
            Some(quota) => self.timeline_of(quota, measure, |_| true),
            None => self.timeline_of_pool(id, measure),
        }
    }

    /// Of some of a quota's applications.
    pub fn timeline_of(&self, quota: QuotaId, measure: Measure, is_wanted: impl Fn(&Entry) -> bool) -> Timeline {
        let pods = self.workloads.pods();
        let mut rises = Vec::new();
        for app in self.quotas[quota].apps() {
            let entry = self.entry(app);
            let load = entry.account.load();
            if !measure.of(&load).is_zero()
                && is_wanted(entry)
                && let Some(lead) = self.workloads[app].lead(pods)
            {
                rises.push((pods[lead].charged_since(), measure.of(&load).clone()));
            }
        }
        Timeline::new(Resources::ZERO, rises)
    }

    /// Each member counts with at least what its guarantee takes, and at most with what it costs the pool.
    fn timeline_of_pool(&self, pool: LevelId, measure: Measure) -> Timeline {
        let (mut base, mut rises) = (Resources::ZERO, Vec::new());
        if let Some(unseen) = self.tree[pool].unseen() {
            base += &unseen.committed;
        }
        for &id in self.tree[pool].children() {
            let member = &self.tree[id];
            let mut counted = measure.taken_by_guarantee(member);
            base += &counted;
            let timeline = self.build_timeline(id, measure);
            let only_guaranteed = timeline.at(Millis::MAX).beyond(measure.of(member.load()));
            let most = measure.of(&member.load_on_parent()) + &only_guaranteed;
            for (started, sum) in timeline.sums() {
                let rise = sum.min(&most).beyond(&counted);
                if !rise.is_zero() {
                    counted += &rise;
                    rises.push((*started, rise));
                }
            }
        }
        Timeline::new(base, rises)
    }
}
