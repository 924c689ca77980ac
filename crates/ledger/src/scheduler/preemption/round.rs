//! One round's plan for one tree: who is evicted, and who gets the room.

use sparkquota_footprint::pod::USUAL_GRACE;
use sparkquota_footprint::{Amount, Limits, Resource, Resources, Shape};

use super::Plan;
use super::spare::{Spare, Victim, VictimTier};
use crate::fit::{Candidate, Fit, Kept, Obstacle, Scope};
use crate::model::{AppId, Claim, HashMap, Kind, LevelId, MAX_CLAIMS, Millis, PodKey, QuotaId, RequestId, earliest};
use crate::scheduler::past_evictions::PastEvictions;
use crate::usage::{GroupKind, Usage};

/// These bound the time that one round takes, whatever the size of the tree.
const MOST_PODS_PER_CLAIM: usize = 500;
const MOST_VICTIM_SEARCHES: usize = 2000;

/// A justification for evictions: what a request may ask for, and from whom.
pub(super) trait Justification<'a> {
    /// Whether it is entitled to one more pod, beyond what the round has planned.
    fn allows_another(&self, round: &Round<'a>, candidate: Candidate<'a>) -> bool;

    /// A victim that frees `resource` where it is short, and why it must go.
    fn victim(
        &mut self,
        round: &mut Round<'a>,
        candidate: Candidate<'a>,
        shortage: Shortage<'a, '_>,
    ) -> Option<(Victim, String)>;
}

#[derive(Clone, Copy)]
pub(super) struct Shortage<'a, 'r> {
    pub scope: Scope<'a>,
    pub resource: &'r Resource,
    pub tier: VictimTier,
}

/// Each quota's requests that get a claim, with how many of their executors have room.
pub(super) type Granted = HashMap<QuotaId, Vec<(RequestId, u32)>>;

pub(super) struct Round<'a> {
    usage: &'a Usage,
    past: &'a PastEvictions,
    /// How each limit's load will have changed once the plan is carried out.
    kept: Kept<'a>,
    spare: HashMap<AppId, Spare>,
    victims: Vec<(Victim, String)>,
    /// Victims that are counted on, and evicted only once a doubtful one has gone.
    deferred: Vec<PodKey>,
    freed: Resources,
    granted: Granted,
    revision: u64,
    searches: usize,
    retry_at: Option<Millis>,
}

impl<'a> Round<'a> {
    pub fn new(usage: &'a Usage, root: LevelId, past: &'a PastEvictions) -> Self {
        let mut round = Self {
            usage,
            past,
            kept: Kept::default(),
            spare: HashMap::default(),
            victims: Vec::new(),
            deferred: Vec::new(),
            freed: Resources::ZERO,
            granted: Granted::default(),
            revision: 0,
            searches: 0,
            retry_at: None,
        };
        round.count_on_leaving_pods(root);
        round.retry_at = past.next_retry(usage.now());
        round
    }

    fn count_on_leaving_pods(&mut self, root: LevelId) {
        let (usage, pods) = (self.usage, self.usage.workloads().pods());
        let quotas = usage.tree().subtree(root).into_iter().filter_map(|level| usage.tree()[level].quota());
        for app in quotas.flat_map(|quota| usage.quotas()[quota].apps_with_leaving_pods()) {
            let mut soon = Resources::ZERO;
            for run in usage.workloads()[app].runs() {
                let others = run.groups(GroupKind::Leaving).flat_map(|group| group.pods()).map(|(_, key)| key);
                for pod in others.chain(run.driver()).map(|key| &pods[key]) {
                    if pod.is_gone_by(usage.now() + time_to_evict(pod.shape())) {
                        soon += &pod.shape().size;
                    }
                }
            }
            self.shift(app, &soon.min(usage.entry(app).account.leaving()).times(-1));
        }
    }

    fn shift(&mut self, app: AppId, by: &Resources) {
        let usage = self.usage;
        let Some(quota) = usage.quota_of(app) else { return };
        self.revision += 1;
        self.kept.add(Scope::App(app), by, 0);
        self.kept.add(Scope::User(quota, &usage.entry(app).user), by, 0);
        for level in usage.tree().path(usage.quotas()[quota].level()) {
            self.kept.add(Scope::Room(level), by, 0);
        }
    }

    pub fn usage(&self) -> &'a Usage {
        self.usage
    }

    pub fn kept(&self) -> &Kept<'a> {
        &self.kept
    }

    /// Adds `amount` to what is kept in each of a quota's pools, or with a negative one takes it back.
    pub fn set_aside(&mut self, quota: LevelId, amount: &Resources) {
        for level in self.usage.tree().path(quota).skip(1).filter(|_| !amount.is_zero()) {
            self.kept.add(Scope::Room(level), amount, 0);
        }
    }

    /// What a level will have once the plan is carried out.
    pub fn load(&self, level: LevelId) -> Resources {
        self.kept.on_top_of(Scope::Room(level), &self.usage.tree()[level].load().committed)
    }

    /// Moves with each victim that is chosen or spared, and each pod that gets room.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn retry_at(&mut self, at: Millis) {
        self.retry_at = earliest(self.retry_at, Some(at));
    }

    pub fn newest_spare(&mut self, app: AppId, shortage: Shortage) -> Option<Victim> {
        let spare = self.spare.entry(app).or_insert_with(|| Spare::of(self.usage, app, self.past));
        spare.newest(self.usage, shortage.resource, shortage.tier, self.past)
    }

    /// Gives a standing claim the room that is free or on its way. Returns whether that is enough.
    pub fn renew(&mut self, fit: &Fit<'a>, claim: &Claim) -> bool {
        let Some(id) = self.usage.request_for(claim.pod) else { return true };
        let candidate = Candidate::of(self.usage, id);
        let wanted = self.pods_alike(id).min(claim.pods);
        for _ in 0..wanted {
            match fit.check(candidate, &self.kept) {
                // A new process is still reading its size.
                Ok(()) | Err(Obstacle::Held(_)) => self.grant(fit, id),
                Err(_) => return false,
            }
        }
        true
    }

    /// Plans evictions for as many of the request's pods as its justification allows. Returns whether any was planned.
    ///
    /// A round may always serve one pod, however large. `cap` binds the rest. With `must_evict`, a request gets no
    /// claim unless an eviction is made for it.
    pub fn serve(
        &mut self,
        fit: &Fit<'a>,
        id: RequestId,
        justification: &mut impl Justification<'a>,
        cap: &Limits,
        must_evict: bool,
    ) -> bool {
        let candidate = Candidate::of(self.usage, id);
        let granted = self.granted.get(&fit.id()).map_or(&[][..], Vec::as_slice);
        let has = granted.iter().find(|(known, _)| *known == id).map_or(0, |(_, pods)| *pods);
        if has == 0 && granted.len() >= MAX_CLAIMS {
            return false;
        }
        let first_victim = self.victims.len();
        for _ in has..self.pods_alike(id) {
            let before = self.victims.len();
            let fits = justification.allows_another(self, candidate) && self.make_room(fit, candidate, justification);
            let is_past_cap = before > 0 && self.victims.len() > before && !cap.fits(&self.freed);
            if !fits || is_past_cap || (must_evict && self.victims.len() == first_victim) {
                self.spare_since(before);
                break;
            }
            self.grant(fit, id);
            self.try_the_doubtful_first(before);
        }
        self.victims.len() > first_victim
    }

    /// The victims after the first `kept` make room only together. If a disruption budget keeps one, the others would
    /// have gone for nothing, and would again at each retry.
    fn try_the_doubtful_first(&mut self, kept: usize) {
        let together = self.victims[kept..].iter().map(|(victim, _)| victim);
        if let Some(first) = together.clone().max_by_key(|it| it.doubt).filter(|it| it.doubt > VictimTier::Ordinary) {
            self.deferred.extend(together.map(|victim| victim.pod).filter(|pod| *pod != first.pod));
        }
    }

    /// How many held pods would each cost what this request does.
    fn pods_alike(&self, id: RequestId) -> u32 {
        let request = self.usage.request(id);
        let group = self.usage.workloads().held_like(request.pod).filter(|_| request.kind != Kind::Start);
        let alike = group.filter(|group| group.sample().size == request.cost && request.whole_minimum.is_none());
        alike.map_or(1, |group| group.len().min(MOST_PODS_PER_CLAIM) as u32)
    }

    fn grant(&mut self, fit: &Fit<'a>, id: RequestId) {
        self.revision += 1;
        fit.keep(Candidate::of(self.usage, id), None, &mut self.kept);
        let granted = self.granted.entry(fit.id()).or_default();
        match granted.iter_mut().find(|(known, _)| *known == id) {
            Some((_, pods)) => *pods += 1,
            None => granted.push((id, 1)),
        }
    }

    fn make_room(
        &mut self,
        fit: &Fit<'a>,
        candidate: Candidate<'a>,
        justification: &mut impl Justification<'a>,
    ) -> bool {
        loop {
            let (scope, lack) = match fit.check(candidate, &self.kept) {
                Ok(()) => return true,
                Err(Obstacle::NoRoom(scope @ (Scope::Room(_) | Scope::User(..)), lack)) => (scope, lack),
                Err(_) => return false,
            };
            self.searches += 1;
            if self.searches > MOST_VICTIM_SEARCHES {
                return false;
            }
            let mut kinds =
                VictimTier::IN_ORDER.into_iter().map(|tier| Shortage { scope, resource: &lack.resource, tier });
            let Some((victim, why)) = kinds.find_map(|shortage| justification.victim(self, candidate, shortage)) else {
                return false;
            };
            if let Some(spare) = self.spare.get_mut(&victim.app) {
                spare.take(self.usage, &victim);
            }
            self.shift(victim.app, &victim.frees.times(-1));
            self.freed += &victim.frees;
            self.victims.push((victim, why));
        }
    }

    /// Takes back the victims chosen after the first `kept`.
    fn spare_since(&mut self, kept: usize) {
        for (victim, _) in self.victims.split_off(kept) {
            self.shift(victim.app, &victim.frees);
            self.freed -= &victim.frees;
            if let Some(spare) = self.spare.get_mut(&victim.app) {
                spare.give_back(self.usage, &victim);
            }
        }
    }

    pub fn finish(self) -> (Plan, Granted) {
        let mut evictions: Vec<_> = self.victims.into_iter().map(|(victim, why)| (victim.pod, why)).collect();
        evictions.retain(|(pod, _)| !self.deferred.contains(pod));
        let retry_at = if evictions.is_empty() { self.retry_at } else { Some(self.usage.now()) };
        (Plan { evictions, retry_at }, self.granted)
    }
}

/// A terminating pod's room is counted on only if it will be free as soon as an eviction would make it. Kubernetes
/// charges a pod for twice its grace at most.
fn time_to_evict(pod: &Shape) -> Millis {
    2000 * Millis::from(pod.grace.max(USUAL_GRACE)) + 2000
}

/// `percent` of each of `capacity`.
pub(super) fn per_round(capacity: &Limits, percent: u32) -> Limits {
    capacity.map(|_, capacity| capacity * Amount::from(percent) / 100)
}
