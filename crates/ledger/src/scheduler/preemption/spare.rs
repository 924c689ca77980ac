//! The executors that an application can lose.

use sparkquota_footprint::pod::USUAL_GRACE;
use sparkquota_footprint::{Resource, Resources, Shape};

use crate::model::{Age, AppId, PodKey};
use crate::scheduler::past_evictions::PastEvictions;
use crate::usage::{GroupKind, State, Usage, stamped_floor};

/// Every victim of one tier is taken, anywhere, before any of the next. So those that cannot go hide no others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum VictimTier {
    Ordinary,
    /// It is decommissioned for longer than others take to end.
    Slow,
    /// The eviction of another executor of its application was refused. Most disruption budgets cover them all.
    NeighbourRefused,
    Refused,
    /// Its application has more than its floor's size, but by less than this executor, which is larger than declared.
    /// It goes only for a guarantee.
    IntoItsFloor,
}

impl VictimTier {
    pub const IN_ORDER: [Self; 5] =
        [Self::Ordinary, Self::Slow, Self::NeighbourRefused, Self::Refused, Self::IntoItsFloor];
}

#[derive(Clone, Debug)]
pub(super) struct Victim {
    pub pod: PodKey,
    pub age: Age,
    pub app: AppId,
    /// By how much `used + reserved` falls once it is gone.
    pub frees: Resources,
    /// How likely its eviction is to be refused: from [`VictimTier::Ordinary`] to [`VictimTier::Refused`].
    pub doubt: VictimTier,
    run: usize,
}

struct SpareOfRun {
    /// Oldest first.
    executors: Vec<(Age, PodKey)>,
    /// What stays of the run, the victims chosen so far aside.
    has: Resources,
    floor: Resources,
}

pub(super) struct Spare {
    app: AppId,
    runs: Vec<SpareOfRun>,
    was_refused: bool,
}

impl Spare {
    pub fn of(usage: &Usage, id: AppId, past: &PastEvictions) -> Self {
        let (app, pods) = (&usage.workloads()[id], usage.workloads().pods());
        let mut spare = Self { app: id, runs: Vec::new(), was_refused: false };
        if past.is_futile(usage, id) {
            return spare;
        }
        for run in app.runs() {
            let mut has = Resources::ZERO;
            match run.driver().map(|key| &pods[key]) {
                Some(driver) if driver.state == State::Released => has += &driver.shape().size,
                Some(_) => {}
                None => app.runs().iter().for_each(|it| has += &it.size(GroupKind::Service)),
            }
            let mut executors = Vec::new();
            for group in run.groups(GroupKind::Running) {
                // A release that is still under way may be refused, so its pod cannot stand in for an evicted one.
                let confirmed = group.pods().filter(|(_, key)| !pods[*key].assumed);
                for (at, (age, key)) in confirmed.enumerate() {
                    has += &pods[key].shape().size;
                    spare.was_refused |= past.was_refused(key.uid);
                    // The first of each resource profile stays.
                    executors.extend((at > 0).then_some((age, key)));
                }
            }
            executors.sort_unstable();
            spare.runs.push(SpareOfRun {
                executors,
                has,
                floor: stamped_floor(run, pods).cloned().unwrap_or_default(),
            });
        }
        spare
    }

    /// Its newest executor that would free some of `resource`.
    pub fn newest(&self, usage: &Usage, resource: &Resource, most: VictimTier, past: &PastEvictions) -> Option<Victim> {
        if self.was_refused && most < VictimTier::NeighbourRefused {
            return None;
        }
        for (at, run) in self.runs.iter().enumerate() {
            for &(age, pod) in run.executors.iter().rev() {
                let Shape { size, grace, .. } = usage.workloads().pods()[pod].shape();
                let frees = run.has.max(&run.floor).beyond(&(&run.has - size).max(&run.floor));
                let doubt = match (past.was_refused(pod.uid), self.was_refused) {
                    (true, _) => VictimTier::Refused,
                    (false, true) => VictimTier::NeighbourRefused,
                    (false, false) => VictimTier::Ordinary,
                };
                let tier = if frees.get(resource) < size.get(resource) {
                    VictimTier::IntoItsFloor
                } else if *grace > USUAL_GRACE {
                    doubt.max(VictimTier::Slow)
                } else {
                    doubt
                };
                if frees.get(resource) > 0 && tier <= most && !past.is_paused(pod.uid, usage.now()) {
                    return Some(Victim { pod, age, app: self.app, frees, doubt, run: at });
                }
            }
        }
        None
    }

    pub fn take(&mut self, usage: &Usage, victim: &Victim) {
        let run = &mut self.runs[victim.run];
        if let Ok(at) = run.executors.binary_search(&(victim.age, victim.pod)) {
            run.executors.remove(at);
            run.has -= &usage.workloads().pods()[victim.pod].shape().size;
        }
    }

    pub fn give_back(&mut self, usage: &Usage, victim: &Victim) {
        let run = &mut self.runs[victim.run];
        if let Err(at) = run.executors.binary_search(&(victim.age, victim.pod)) {
            run.executors.insert(at, (victim.age, victim.pod));
            run.has += &usage.workloads().pods()[victim.pod].shape().size;
        }
    }
}
