//! Evictions of idle executors, for a waiting pod that needs their room.

use sparkquota_footprint::Limits;

use super::round::{Ground, Round, Short};
use super::spare::{Reluctance, Victim};
use crate::fit::{Candidate, Fit, Kept};
use crate::model::{AppId, Kind, LevelId, Millis, QuotaId};
use crate::order;
use crate::usage::Usage;

/// How far down a line a round looks.
const MOST_REQUESTS: usize = 64;

struct Holder {
    app: AppId,
    quota: QuotaId,
    since: Millis,
    /// When it will have been idle for long enough.
    due: Millis,
}

/// The idle applications of one tree that have executors to spare, longest idle first.
pub(super) struct IdleApps(Vec<Holder>);

impl IdleApps {
    pub fn below(usage: &Usage, root: LevelId) -> Self {
        let mut holders = Vec::new();
        let levels = if usage.has_sampled_cpu() { usage.tree().subtree(root) } else { Vec::new() };
        for quota in levels.into_iter().filter_map(|level| usage.tree()[level].quota()) {
            let Some(after) = usage.quotas()[quota].rules().reclaim_idle_after else { continue };
            for app in usage.quotas()[quota].apps_with_spare_executors() {
                if let Some(since) = usage.idle_since(quota, &usage.workloads()[app])
                    && usage.boost_of(app).is_none()
                {
                    holders.push(Holder { app, quota, since, due: since + after });
                }
            }
        }
        holders.sort_by_key(|holder| holder.since);
        Self(holders)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn serve<'a>(&mut self, round: &mut Round<'a>, fit: &Fit<'a>) {
        let usage = fit.usage();
        if let Some(due) = self.0.iter().map(|holder| holder.due).filter(|due| *due > usage.now()).min() {
            round.retry_at(due);
        }
        for (id, _) in order::in_order(fit, fit.check_start(&Kept::default()).is_ok()).take(MOST_REQUESTS) {
            // Otherwise two idle applications would take the same room from each other in turn.
            if usage.request(id).kind != Kind::Growth || usage.is_working(id.app) {
                round.serve(fit, id, self, &Limits::NONE, true);
            }
        }
    }
}

impl<'a> Ground<'a> for IdleApps {
    fn allows_another(&self, _: &Round<'a>, _: Candidate<'a>) -> bool {
        true
    }

    fn victim(
        &mut self,
        round: &mut Round<'a>,
        candidate: Candidate<'a>,
        short: Short<'a, '_>,
    ) -> Option<(Victim, String)> {
        let usage = round.usage();
        if short.reluctance == Reluctance::IntoItsFloor {
            return None;
        }
        let asker = Fit::new(usage, usage.quota_of(candidate.app)?);
        let full = short.scope.level(&asker);
        for holder in self.0.iter().filter(|holder| holder.due <= usage.now() && holder.app != candidate.app) {
            let is_below = usage.tree().path(usage.quotas()[holder.quota].level()).any(|level| level == full);
            if is_below
                && short.scope.includes(holder.quota, &usage.entry(holder.app).user)
                && let Some(victim) = round.newest_spare(holder.app, short)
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
