//! The order within one quota.

use std::cmp::Reverse;

use sparkquota_footprint::Resources;

use super::UserLimits;
use crate::fit::{Candidate, Fit, Kept, Patience, keeps_entitlement};
use crate::model::{BOOSTED, ClaimKind, HashMap, IDLE, Kind, Ordering, RequestId, Share};
use crate::usage::{Line, Position, Rank};

/// Under `Fair`, half of a quota is for starting jobs: while its floors, with `more`, take less, no application grows
/// before one that waits to start. Most jobs are short, and finish on their floor long before a share would reach them.
/// Past the half, shares alone decide, so that many small jobs cannot crowd out another user's large one.
pub(crate) fn starts_go_first(fit: &Fit, more: &Resources) -> bool {
    let floors = &fit.level().load().floors + more;
    let is_below_half = |(resource, reach)| floors.get(resource) == 0 || 2 * floors.get(resource) < reach;
    fit.quota().rules().ordering == Ordering::Fair && fit.reach().iter().all(is_below_half)
}

/// The requests in a quota's line, first to last:
///
/// 1. executors that a started application cannot finish without, oldest application first;
/// 2. users within their elastic limit, before those past it;
/// 3. higher priority;
/// 4. what `ordering` says.
///
/// A request with a claim goes before the first of 2 to 4 that has no higher priority, oldest claim first.
/// Each comes with whether it lets smaller ones overtake at first.
pub(crate) fn in_order<'a>(fit: &Fit<'a>, with_starts: bool) -> Box<dyn Iterator<Item = (RequestId, Patience)> + 'a> {
    let usage = fit.usage();
    let Some(line) = fit.quota().line() else { return Box::new(std::iter::empty()) };
    let defers_growth = line.has_starts_and_growth() && starts_go_first(fit, &Resources::ZERO);
    let ordered = move || by_ordering(line, with_starts, defers_growth);
    let minimum = line.minimum().map(|id| (id, Patience::None));
    let claims = waited_claims(fit);
    let Some(limits) = UserLimits::of(fit) else {
        let unclaimed = ordered().map(|(priority, id)| (priority, id, Patience::Usual));
        return Box::new(minimum.chain(with_claims(claims, unclaimed)));
    };
    // Those past their limit must not take the room of one that is not, however short its wait.
    let limits = std::rc::Rc::new(limits);
    let is_within = move |id: RequestId| match usage.request(id).priority {
        BOOSTED => true,
        IDLE => false,
        _ => limits.excess(Candidate::of(usage, id)).is_none(),
    };
    let is_past = is_within.clone();
    let within = ordered().filter(move |(_, id)| is_within(*id)).map(|(priority, id)| (priority, id, Patience::None));
    let past = ordered().filter(move |(_, id)| !is_past(*id)).map(|(priority, id)| (priority, id, Patience::Usual));
    Box::new(minimum.chain(with_claims(claims, within.chain(past))))
}

/// The starts and the growth of its boosted applications, in order.
pub(super) fn boosted<'a>(fit: &Fit<'a>) -> impl Iterator<Item = RequestId> + use<'a> {
    let line = fit.quota().line().filter(|line| line.has_boosted());
    let requests = line.into_iter().flat_map(|line| by_ordering(line, true, false));
    requests.take_while(|(priority, _)| *priority == BOOSTED).map(|(_, id)| id)
}

/// Merges the starts and the growth. Gives each request with its priority.
fn by_ordering(line: &Line, with_starts: bool, defers_growth: bool) -> impl Iterator<Item = (i32, RequestId)> {
    let mut starts = line.of_kind(Kind::Start).take_while(move |_| with_starts).peekable();
    let mut growth = line.of_kind(Kind::Growth).peekable();
    let place = |(position, rank, _): &(Position, Rank, RequestId), is_deferred: bool| {
        (position.priority, is_deferred, position.standing, *rank)
    };
    std::iter::from_fn(move || {
        let is_growth_next = match (starts.peek(), growth.peek()) {
            (Some(start), Some(grower)) => place(grower, defers_growth) < place(start, false),
            (start, _) => start.is_none(),
        };
        let (position, _, id) = if is_growth_next { growth.next()? } else { starts.next()? };
        Some((position.priority.0, id))
    })
}

/// The requests in line that the quota's claims of this kind are for, oldest claim first.
pub(super) fn claimants(fit: &Fit, kind: ClaimKind) -> impl Iterator<Item = RequestId> {
    let usage = fit.usage();
    let claims = fit.quota().queue_state().claims.iter().filter(move |claim| claim.kind == kind);
    let requests = claims.filter_map(|claim| usage.request_for(claim.pod));
    requests.filter(|id| usage.quota_of(id.app) == Some(fit.id()) && usage.request(*id).is_in_line())
}

/// The starts and the growth that have a claim for having waited, each with its priority; in order.
fn waited_claims(fit: &Fit) -> Vec<(i32, RequestId)> {
    let mut claimed = Vec::new();
    for id in claimants(fit, ClaimKind::Waited) {
        let request = fit.usage().request(id);
        if matches!(request.kind, Kind::Start | Kind::Growth) {
            claimed.push((request.priority, id));
        }
    }
    claimed.sort_by_key(|(priority, _)| Reverse(*priority));
    claimed
}

/// Moves each claimant to the front of its priority.
fn with_claims(
    claims: Vec<(i32, RequestId)>,
    all: impl Iterator<Item = (i32, RequestId, Patience)>,
) -> impl Iterator<Item = (RequestId, Patience)> {
    let claimed = claims.clone();
    let mut rest = all.filter(move |(_, id, _)| claimed.iter().all(|(_, claimant)| claimant != id)).peekable();
    let mut claims = claims.into_iter().peekable();
    std::iter::from_fn(move || {
        let next_priority = rest.peek().map_or(i32::MIN, |(priority, ..)| *priority);
        match claims.next_if(|(priority, _)| *priority >= next_priority) {
            Some((_, id)) => Some((id, Patience::None)),
            None => rest.next().map(|(_, id, patience)| (id, patience)),
        }
    })
}

/// The requests that would leave the quota within `entitlement`, in the resources that they need and its pools limit.
///
/// Those ahead that fit, or that room is kept for, use the entitlement up first. Otherwise a guarantee would let a
/// team's small jobs pass its own large one for good.
pub(crate) fn entitled<'a>(fit: &Fit<'a>, entitlement: Resources) -> impl Iterator<Item = (RequestId, Patience)> {
    let (usage, level) = (fit.usage(), fit.quota().level());
    let mut unused = usage.tree().unused(level, &entitlement);
    let smallest = usage.smallest(level);
    let mut line = in_order(fit, fit.check_start(&Kept::default()).is_ok());
    std::iter::from_fn(move || {
        let (unused, smallest) = (unused.as_mut()?, smallest.as_ref()?);
        while unused.fits(&smallest.cost) {
            let (id, patience) = line.next()?;
            let candidate = Candidate::of(usage, id);
            let is_entitled = unused.fits(&candidate.request.cost);
            let goes_first = match fit.check(candidate, &Kept::default()) {
                Ok(()) => true,
                Err(obstacle) => keeps_entitlement(fit, candidate, &obstacle, patience),
            };
            if goes_first {
                *unused = unused.less(&candidate.request.cost);
            }
            if is_entitled {
                return Some((id, patience));
            }
        }
        None
    })
}

/// Each waiting application's most urgent request, in the order in which they can expect to be served. That is
/// [`in_order`], but that each start raises its user's share for their next.
pub(crate) fn places(fit: &Fit) -> Vec<RequestId> {
    let usage = fit.usage();
    let Some(line) = fit.quota().line() else { return Vec::new() };
    let in_line = in_order(fit, true).map(|(id, _)| id);
    let mut all: Vec<_> = line.reserved().chain(in_line).chain(line.parked()).filter(|id| id.index == 0).collect();
    if !line.has_several_users() {
        return all;
    }

    let claims = waited_claims(fit);
    let is_by_share = |id: &RequestId| {
        let request = usage.request(*id);
        request.kind == Kind::Start && request.is_in_line() && claims.iter().all(|(_, claimant)| claimant != id)
    };
    let compete = |a: &RequestId, b: &RequestId| {
        is_by_share(a) && is_by_share(b) && usage.request(*a).priority == usage.request(*b).priority
    };
    let mut expected: HashMap<&str, Resources> = HashMap::default();
    for starts in all.chunk_by_mut(compete).filter(|starts| starts.len() > 1) {
        let mut ranked = Vec::with_capacity(starts.len());
        for id in starts.iter() {
            let candidate = Candidate::of(usage, *id);
            let Some(user) = fit.quota().user(candidate.user) else { continue };
            let has = expected.entry(candidate.user).or_insert_with(|| user.committed.clone());
            ranked.push((Share::dominant(has, fit.level().ceiling()).per_weight(user.terms.weight), *id));
            *has += &candidate.request.cost;
        }
        ranked.sort_by_key(|(share, _)| *share);
        for (place, (_, id)) in starts.iter_mut().zip(ranked) {
            *place = id;
        }
    }
    all
}
