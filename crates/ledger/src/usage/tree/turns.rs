//! Puts each window and each end of a pause in force when its time comes, and tells what the coming week allows.

use sparkquota_footprint::{Limits, Resources};

use super::Tree;
use super::level::resolve;
use crate::model::{LevelId, Millis};

/// The same window may turn for thousands of quotas at once, and releases go on between these batches.
const TURNS_AT_ONCE: usize = 500;

impl Tree {
    pub(super) fn schedule_turn(&mut self, id: LevelId, now: Millis) {
        self.turns.set(id, self[id].stated().next_turn(now));
    }

    /// Returns the levels whose rules changed.
    pub(super) fn turn(&mut self, now: Millis) -> Vec<LevelId> {
        let mut turned = Vec::new();
        for _ in 0..TURNS_AT_ONCE {
            let Some(id) = self.turns.pop_due(now) else { break };
            self.schedule_turn(id, now);
            let (own, _) = resolve(self[id].stated().clone(), now);
            if own != self[id].own {
                self.edit(id, |level| level.own = own);
                self.mark_members_changed(id);
                self.solve_at_once();
                turned.push(id);
            }
        }
        turned
    }

    /// When a window on its path next opens or closes.
    pub fn next_turn(&self, id: LevelId, now: Millis) -> Option<Millis> {
        self.path(id).filter_map(|level| self[level].stated().next_turn(now)).min()
    }

    /// The first time at which one application could have `need`, if nothing else ran. `None` if that is never.
    ///
    /// A neighbour's guarantee that depends on the time is taken to be out of the way, so the answer may be `now`.
    pub fn first_time_for(&self, id: LevelId, need: &Resources, is_floor: bool, now: Millis) -> Option<Millis> {
        let mut times: Vec<_> = self.path(id).flat_map(|level| self[level].stated().coming_turns(now)).collect();
        if times.is_empty() && !self[self.root(id)].guarantee_varies {
            return None;
        }
        times.push(now);
        times.sort_unstable();
        let mut path: Vec<_> = self.path(id).map(|level| (level, self.fixed_guarantees_beside(level))).collect();
        path.reverse();
        times.into_iter().find(|time| {
            let mut room = Limits::NONE;
            for (level, guaranteed) in &path {
                if is_floor {
                    room = room.less(guaranteed);
                }
                room = room.tightest(&self[*level].stated().at(*time).hard);
            }
            room.fits(need)
        })
    }

    /// What its floors must leave to its neighbours at all times.
    fn fixed_guarantees_beside(&self, id: LevelId) -> Resources {
        let mut sum = Resources::ZERO;
        if let Some(parent) = self[id].parent.filter(|_| self[id].is_guarded) {
            for &neighbour in &self[parent].children {
                if neighbour != id && !self[neighbour].guarantee_varies {
                    sum += &self[neighbour].guarantee;
                }
            }
        }
        sum
    }
}
