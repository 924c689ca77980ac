//! Evictions of idle executors, for a waiting pod that needs their room.

use sparkquota_footprint::Limits;

use super::round::{Justification, Round, Shortage};
use super::spare::{Victim, VictimTier};
use crate::fit::{Candidate, Fit};
use crate::model::{AppId, Kind, LevelId, Millis, QuotaId, RequestId, earliest};
use crate::usage::{Activity, Usage};

/// How far down a line a round looks.
const MOST_REQUESTS: usize = 64;

struct Holder {
    app: AppId,
    quota: QuotaId,
    since: Millis,
}

/// The idle applications of one tree that have executors to spare.
pub(super) struct IdleApps {
    /// Those that have been idle for long enough, longest first.
    holders: Vec<Holder>,
    /// When the next will have been.
    next_due: Option<Millis>,
}

impl IdleApps {
    pub fn below(usage: &Usage, root: LevelId) -> Self {
        let (mut holders, mut next_due) = (Vec::new(), None);
        let levels = if usage.has_sampled_cpu() { usage.tree().subtree(root) } else { Vec::new() };
        for quota in levels.into_iter().filter_map(|level| usage.tree()[level].quota()) {
            let Some(after) = usage.quotas()[quota].rules().reclaim_idle_after else { continue };
            for app in usage.quotas()[quota].apps_with_spare_executors() {
                let is_spared = usage.sampled(app) != Activity::Idle || usage.boost_of(app).is_some();
                match usage.idle_since(quota, &usage.workloads()[app]).filter(|_| !is_spared) {
                    Some(since) if since + after <= usage.now() => holders.push(Holder { app, quota, since }),
                    Some(since) => next_due = earliest(next_due, Some(since + after)),
                    None => {}
                }
            }
        }
        holders.sort_by_key(|holder| holder.since);
        Self { holders, next_due }
    }

    pub fn is_empty(&self) -> bool {
        self.holders.is_empty()
    }

    pub fn next_due(&self) -> Option<Millis> {
        self.next_due
    }

    pub fn serve<'a>(&mut self, round: &mut Round<'a>, fit: &Fit<'a>, requests: impl Iterator<Item = RequestId>) {
        for id in requests.take(if self.is_empty() { 0 } else { MOST_REQUESTS }) {
            // Otherwise two idle applications would take the same room from each other in turn.
            if fit.usage().request(id).kind != Kind::Growth || fit.usage().sampled(id.app) == Activity::Working {
                round.serve(fit, id, self, &Limits::NONE, true);
            }
        }
    }
}

impl<'a> Justification<'a> for IdleApps {
    fn allows_another(&self, _: &Round<'a>, _: Candidate<'a>) -> bool {
        true
    }

    fn victim(
        &mut self,
        round: &mut Round<'a>,
        candidate: Candidate<'a>,
        shortage: Shortage<'a, '_>,
    ) -> Option<(Victim, String)> {
        let usage = round.usage();
        if shortage.tier == VictimTier::IntoItsFloor {
            return None;
        }
        let asker = Fit::new(usage, usage.quota_of(candidate.app)?);
        let full = shortage.scope.level(&asker);
        for holder in self.holders.iter().filter(|holder| holder.app != candidate.app) {
            let is_below = usage.tree().path(usage.quotas()[holder.quota].level()).any(|level| level == full);
            if is_below
                && shortage.scope.includes(holder.quota, &usage.entry(holder.app).user)
                && let Some(victim) = round.newest_spare(holder.app, shortage)
            {
                let (idle, quota) = ((usage.now() - holder.since) / 1000, asker.quota().key());
                return Some((
                    victim,
                    format!("it has been idle for {idle} s, and a pod in quota {quota} needs the room"),
                ));
            }
        }
        None
    }
}
