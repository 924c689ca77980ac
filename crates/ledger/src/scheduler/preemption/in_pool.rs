//! Evictions for a quota that is starved of its guarantee or its fair share.

use super::round::{Justification, Round, Shortage, per_round};
use super::spare::{Victim, VictimTier};
use crate::fit::{Candidate, Fit, Scope};
use crate::model::{Lack, LevelId, Share};
use crate::scheduler::starvation::{Entitlement, starved};

/// Hopeless requests at the head of a line hide no more than this many.
const MOST_REQUESTS: usize = 64;

pub(super) fn serve<'a>(round: &mut Round<'a>, fit: &Fit<'a>, entitlement: Entitlement) {
    let Some(pool) = fit.level().parent() else { return };
    let cap = per_round(round.usage().tree()[pool].ceiling(), fit.level().preemption().max_per_round_percent);
    let has = round.load(fit.quota().level());
    for id in starved(fit, entitlement, has).take(MOST_REQUESTS) {
        round.serve(
            fit,
            id,
            &mut BelowEntitlement { fit, entitlement, pool },
            &cap,
            entitlement != Entitlement::Guarantee,
        );
    }
}

struct BelowEntitlement<'a, 'f> {
    fit: &'f Fit<'a>,
    entitlement: Entitlement,
    pool: LevelId,
}

impl<'a> Justification<'a> for BelowEntitlement<'a, '_> {
    /// The quota must be within its entitlement afterwards, and a victim's above its own before. Then the victim's
    /// replacement is never entitled to take the room back.
    fn allows_another(&self, round: &Round<'a>, candidate: Candidate<'a>) -> bool {
        let entitled = self.entitlement.of(self.fit.level());
        let limits = round.usage().tree()[self.pool].ceiling().map(|resource, _| entitled.get(resource));
        Lack::of(&candidate.request.cost, &round.load(self.fit.quota().level()), &limits).is_none()
    }

    /// The nearest neighbours first, and none beyond the pools that ask for preemption.
    fn victim(
        &mut self,
        round: &mut Round<'a>,
        _: Candidate<'a>,
        shortage: Shortage<'a, '_>,
    ) -> Option<(Victim, String)> {
        let Scope::Room(full) = shortage.scope else { return None };
        if shortage.tier == VictimTier::IntoItsFloor && self.entitlement != Entitlement::Guarantee {
            return None;
        }
        let tree = round.usage().tree();
        for own in tree.path(self.fit.quota().level()).take_while(|level| *level != full) {
            let pool =
                tree[own].parent().filter(|pool| tree[*pool].preemption().policy >= self.entitlement.policy())?;
            if let Some(victim) = self.take_below(round, pool, Some(own), shortage) {
                let what = if self.entitlement == Entitlement::Guarantee { "guarantee" } else { "fair share" };
                return Some((victim, format!("quota {} needs the room to reach its {what}", self.fit.quota().key())));
            }
        }
        None
    }
}

impl<'a> BelowEntitlement<'a, '_> {
    /// The newest spare executor of the member that is furthest above its entitlement.
    fn take_below(
        &self,
        round: &mut Round<'a>,
        pool: LevelId,
        except: Option<LevelId>,
        shortage: Shortage,
    ) -> Option<Victim> {
        let (usage, tree) = (round.usage(), round.usage().tree());
        let mut above = Vec::new();
        for &member in tree[pool].children().iter().filter(|member| Some(**member) != except) {
            let has = round.load(member).get(shortage.resource);
            let entitled = self.entitlement.of(&tree[member]).get(shortage.resource);
            if has > entitled {
                above.push((Share::of(has, entitled), has, member));
            }
        }
        above.sort_unstable();
        above.into_iter().rev().find_map(|(.., member)| match tree[member].quota() {
            Some(quota) => {
                let apps = usage.quotas()[quota].apps_with_spare_executors();
                apps.filter_map(|app| round.newest_spare(app, shortage)).max_by_key(|victim| victim.age)
            }
            None => self.take_below(round, member, None, shortage),
        })
    }
}
