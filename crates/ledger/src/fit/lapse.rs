//! For how long room is kept for a request that does not fit.
//!
//! Kept room is idle, and an application in the way may be a stream that never ends. So each one is given only as long
//! as the request had waited when it started, within bounds; or twice its run time, if that is known. After that, it is
//! taken to stay.

use std::ops::ControlFlow;
use std::sync::Arc;

use sparkquota_footprint::Resources;

use super::{Candidate, Fit, Kept, Limit, Obstacle, Scope};
use crate::model::{Kind, Millis};
use crate::usage::Measure;

/// Until a request has waited this long, smaller ones may overtake it.
const OVERTAKEN_FOR: Millis = 60_000;
/// The bounds on how long an application in the way is waited for, from its own start.
const SHORTEST: Millis = 600_000;
const LONGEST: Millis = 3_600_000;
/// The same for one whose run time is known.
const LONGEST_IF_KNOWN: Millis = 6 * 3_600_000;
/// The least for one that started after the room was first lent.
const FOR_A_BORROWER: Millis = 3 * 3_600_000;
/// The application of a [`Kind::Minimum`] declared less than it needs, and others should not pay for that for long.
const SHORTEST_FOR_A_MINIMUM: Millis = 60_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    /// It lets others overtake at first.
    Usual,
    None,
}

/// Whether a request that does not fit still has first call on its quota's entitlement. Run times do not lengthen that,
/// since others are entitled now.
pub(crate) fn keeps_entitlement(fit: &Fit, candidate: Candidate, obstacle: &Obstacle, patience: Patience) -> bool {
    lapses_at(fit, candidate, obstacle, patience, LONGEST).is_some()
}

/// `None` if no room is kept for it now. `Millis::MAX` if only other claims are in its way.
pub(crate) fn keeps_room_until(
    fit: &Fit,
    candidate: Candidate,
    obstacle: &Obstacle,
    patience: Patience,
) -> Option<Millis> {
    lapses_at(fit, candidate, obstacle, patience, LONGEST_IF_KNOWN)
}

fn lapses_at(
    fit: &Fit,
    candidate: Candidate,
    obstacle: &Obstacle,
    patience: Patience,
    longest: Millis,
) -> Option<Millis> {
    let (request, now) = (candidate.request, fit.usage().now());
    let is_minimum = request.kind == Kind::Minimum;
    let is_due = is_minimum || patience == Patience::None || now - request.since() >= OVERTAKEN_FOR;
    // Room is no use to one that a count stops, or that its own application is in the way of.
    if !is_due || !matches!(obstacle, Obstacle::NoRoom(scope, _) if !matches!(scope, Scope::App(_))) {
        return None;
    }
    let shortest = if is_minimum { SHORTEST_FOR_A_MINIMUM } else { SHORTEST };
    let mut until = Millis::MAX;
    let lapsed = fit.each_limit(candidate, &Kept::default(), |limit| {
        if limit.lack(&Kept::default()).is_none() {
            return ControlFlow::Continue(());
        }
        if !matches!(limit.scope, Scope::Drivers(_) | Scope::Floors(_)) && limit.lack_beside(candidate.has).is_some() {
            return ControlFlow::Break(());
        }
        let Some(started) = start_of_first_in_the_way(fit, candidate, &limit) else { return ControlFlow::Break(()) };
        let mut waited_for = started.saturating_sub(request.since()).clamp(shortest, LONGEST);
        if !is_minimum && (waited_for..longest).contains(&now.saturating_sub(started)) {
            let run_time = fit.usage().endings(limit.scope.level(fit)).run_time_of_start(started);
            let known = (2 * run_time).min(longest);
            waited_for = match fit.quota().queue_state().lending_since(request.pod.uid) {
                // It may be a borrower with a false estimate, and that must not cost the request its place.
                Some(since) if started >= since => known.max(FOR_A_BORROWER.min(longest)),
                _ => known,
            };
        }
        until = until.min(started + waited_for);
        if until <= now { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    lapsed.is_continue().then_some(until)
}

/// When the application started that, together with all older ones, leaves too little. It is before any time if
/// guarantees alone do that, since those are served first for good.
fn start_of_first_in_the_way(fit: &Fit, candidate: Candidate, limit: &Limit) -> Option<Millis> {
    let (usage, own) = (fit.usage(), fit.quota().level());
    let level = limit.scope.level(fit);
    let measure = match limit.scope {
        Scope::Drivers(_) => Measure::Drivers,
        Scope::Floors(_) => Measure::Floors,
        Scope::Room(_) | Scope::App(_) | Scope::User(..) => Measure::Committed,
    };
    let timeline = match limit.scope {
        Scope::User(quota, user) => Arc::new(usage.timeline_of(quota, measure, |entry| *entry.user == *user)),
        _ => usage.timeline(level, measure),
    };
    // The guarantees of its own quota and pools are not in its way.
    let members = usage.tree().path(own).take_while(|member| *member != level);
    let own_members: Vec<_> =
        members.map(|it| (usage.timeline(it, measure), measure.taken_by_guarantee(&usage.tree()[it]))).collect();
    let need = if measure == Measure::Floors { &candidate.request.floor_rise } else { limit.need };
    let leaves_enough = |(started, _): &(Millis, Resources)| {
        let mut taken = timeline.at(*started).clone();
        for (timeline, guaranteed) in &own_members {
            taken -= &guaranteed.beyond(timeline.at(*started));
        }
        Limit { need, ..*limit }.lack_beside(&taken).is_none()
    };
    // A start within one of those guarantees adds nothing to the level's own sums, so their starts are tried too.
    let all_sums = own_members.iter().map(|(timeline, _)| timeline.sums()).chain([timeline.sums()]);
    all_sums.filter_map(|sums| Some(sums.get(sums.partition_point(leaves_enough))?.0)).min()
}
