//! A wait, in words.

use std::fmt;

use sparkquota_footprint::quantity::abbreviate;
use sparkquota_footprint::{Limits, MAX_RESOURCES, Resource};

use super::ExpectedStart;
use crate::fit::{Candidate, Fit};
use crate::model::{Hold, Lack, LevelId, Millis, Pause, Reason};
use crate::usage::own_limits;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub app: String,
    pub started: bool,
    /// From 1; 0 for an application that is not in line yet.
    pub place: usize,
    pub since: Millis,
    pub reason: Reason,
    /// The quota or pool in the way, as in `pool analytics`.
    pub level: String,
    pub lack: Option<Lack>,
    /// Without the place in line.
    pub message: String,
    /// `None` if it cannot be known, or the application has started.
    pub expected_start: Option<ExpectedStart>,
}

impl Wait {
    /// A sentence, for one that waits in line to start.
    pub fn outlook(&self) -> Option<String> {
        if self.started || !self.is_in_line() || self.reason == Reason::BudgetSpent {
            return None;
        }
        Some(match self.expected_start {
            Some(start) => format!("If the jobs in its way take their usual time, it starts {start}."),
            None => "Its start cannot be foreseen.".to_owned(),
        })
    }

    fn is_in_line(&self) -> bool {
        let is_set_aside =
            matches!(self.reason, Reason::OtherGate | Reason::Paused | Reason::Capped | Reason::WindowClosed);
        self.place > 0 && !self.reason.needs_attention() && !is_set_aside
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match (self.place % 10, self.place % 100) {
            (_, 11..=13) => "th",
            (1, _) => "st",
            (2, _) => "nd",
            (3, _) => "rd",
            _ => "th",
        };
        f.write_str(&self.message)?;
        if !self.is_in_line() {
            return Ok(());
        }
        write!(f, " {}{suffix} in line.", self.place)
    }
}

#[derive(Clone)]
pub(super) struct Cause {
    pub reason: Reason,
    pub level: LevelId,
    pub lack: Option<Lack>,
    /// Of applications or users, where one is in the way.
    pub count: u32,
}

pub(super) fn describe(fit: &Fit, app: &str, candidate: Candidate, cause: Cause, place: usize) -> Wait {
    let level = fit.usage().tree()[cause.level].member().to_string();
    let message = match &cause.lack {
        Some(lack) => format!("{}{}", need(candidate, &cause, lack), shortage(fit, candidate, &cause, lack, &level)),
        None => without_amounts(fit, candidate, &cause, &level),
    };
    let (started, since) = (!candidate.is_start(), candidate.request.since());
    let Cause { reason, lack, .. } = cause;
    Wait { app: app.to_owned(), started, place, since, reason, level, lack, message, expected_start: None }
}

/// Why a running pod may not grow.
pub(super) fn describe_resize(fit: &Fit, candidate: Candidate, cause: &Cause) -> String {
    let level = fit.usage().tree()[cause.level].member().to_string();
    let Some(lack) = &cause.lack else { return without_amounts(fit, candidate, cause, &level) };
    let more = abbreviate(&lack.resource, lack.need);
    format!("the resize needs {more} more {}{}", lack.resource, shortage(fit, candidate, cause, lack, &level))
}

fn need(candidate: Candidate, cause: &Cause, lack: &Lack) -> String {
    let (request, resource) = (candidate.request, &lack.resource);
    let need = format!("needs {} {resource}", abbreviate(resource, lack.need));
    if !candidate.is_start() {
        let is_whole = request.whole_minimum.as_ref().is_some_and(|whole| whole.get(resource) == lack.need);
        return need + if is_whole { " for the rest of its minimum executors" } else { " for its next executor" };
    }
    let (driver, executors) = (request.driver.get(resource), request.cost.pods - request.driver.pods);
    if cause.reason == Reason::DriverCap || lack.need < request.cost.get(resource) {
        return need + " for its driver";
    }
    if request.driver.pods == 0 || executors <= 0 || *resource == Resource::Pods {
        return need;
    }
    let each = abbreviate(resource, (lack.need - driver).max(0) / executors);
    let plural = if executors == 1 { "" } else { "s" };
    format!("{need} (driver {} + {executors} executor{plural} × {each})", abbreviate(resource, driver))
}

/// The first time at which a request that is too large now would fit. `None` if that is never.
pub(super) fn first_time_for(fit: &Fit, candidate: Candidate) -> Option<Millis> {
    let Some(Hold::TooLarge(size)) = &candidate.request.hold else { return None };
    if !own_limits(fit.quota().rules(), candidate.user).fits(&size.whole) {
        return None;
    }
    fit.usage().tree().first_time_for(fit.quota().level(), &size.whole, size.is_floor, fit.usage().now())
}

fn time(time: Millis) -> String {
    format!("{:.0}", jiff::Timestamp::from_millisecond(time).unwrap_or(jiff::Timestamp::MAX))
}

/// As in `pool batch is paused until 2027-01-09T14:00:00Z: Maintenance.`
pub fn describe_pause(level: &str, pause: &Pause) -> String {
    let until = pause.until.map(|until| format!(" until {}", time(until))).unwrap_or_default();
    match pause.message.trim().trim_end_matches('.') {
        "" => format!("{level} is paused{until}."),
        message => format!("{level} is paused{until}: {message}."),
    }
}

/// Why one application can have no more than `lack.limit`.
fn most_for_one(fit: &Fit, candidate: Candidate, lack: &Lack, level: &str) -> String {
    let limit = abbreviate(&lack.resource, lack.limit);
    let is_the_limit = |limits: &Limits| limits.get(&lack.resource).is_some_and(|stated| stated <= lack.limit);
    if is_the_limit(fit.level().ceiling()) {
        return format!("{level} allows {limit} in all");
    }
    if is_the_limit(&own_limits(fit.quota().rules(), candidate.user)) {
        return format!("{level} allows one application at most {limit}");
    }
    match lack.limit {
        0 => format!("all of that in the pool of {level} is guaranteed to others"),
        _ => format!("what its pool guarantees to others leaves {level} at most {limit}"),
    }
}

fn shortage(fit: &Fit, candidate: Candidate, cause: &Cause, lack: &Lack, level: &str) -> String {
    let (free, limit) = (abbreviate(&lack.resource, lack.free), abbreviate(&lack.resource, lack.limit));
    let (user, count) = (candidate.user, cause.count);
    match cause.reason {
        Reason::NeverFits if lack.free < lack.limit => {
            let most = most_for_one(fit, candidate, lack, level);
            format!("; {most}, and its server leaves {free} of that, so it can never start.")
        }
        Reason::NeverFits => format!("; {}, so it can never start.", most_for_one(fit, candidate, lack, level)),
        Reason::ExecutorTooLarge if candidate.request.hold.is_some() => {
            format!("; {}, and its driver leaves {free} of that.", most_for_one(fit, candidate, lack, level))
        }
        Reason::WindowClosed => {
            let when = match first_time_for(fit, candidate).filter(|first| *first > fit.usage().now()) {
                Some(first) => format!("It fits from {}", time(first)),
                None => "It may fit when a window changes those guarantees".to_owned(),
            };
            format!("; for now {}. {when}.", most_for_one(fit, candidate, lack, level))
        }
        Reason::ExecutorTooLarge => format!("; beside the running drivers {level} has only {free} of {limit}."),
        Reason::Claimed => format!("; {level} has {free} of {limit} free beyond what is kept for those ahead."),
        Reason::GuaranteedToOthers => format!("; others' guarantees and floors leave {level} {free} of {limit}."),
        Reason::DriverCap => format!("; drivers in {level} have {free} of {limit} free (maxDriverPercent)."),
        Reason::PerApp => format!("; {level} allows each application {limit} (perApp), of which it has {free} left."),
        Reason::PerUser => format!("; user {user:?} has {free} of {limit} free in {level} (perUser)."),
        Reason::UserShare => {
            format!("; while others wait, user {user:?} has {free} of {limit} free in {level} (minimumPercent).")
        }
        Reason::UsersAhead => format!("; {level} is shared among the {count} users who came first (minimumPercent)."),
        _ => format!("; {level} has {free} of {limit} free."),
    }
}

fn without_amounts(fit: &Fit, candidate: Candidate, cause: &Cause, level: &str) -> String {
    let (user, count) = (candidate.user, cause.count);
    let applications = if count == 1 { "application" } else { "applications" };
    match cause.reason {
        Reason::MaxRunningApps => format!("{level} runs at most {count} {applications} at once (maxRunningApps)."),
        Reason::PerUser => {
            format!("user {user:?} may run at most {count} {applications} at once in {level} (perUser).")
        }
        Reason::Claimed => format!("the last place under maxRunningApps in {level} is kept for one that is ahead."),
        Reason::BudgetSpent => {
            format!("{level} has spent its budget; the next period begins at {}.", time(fit.quota().meter().period.end))
        }
        Reason::Paused => {
            describe_pause(level, &fit.usage().tree()[cause.level].own().pause.clone().unwrap_or_default())
        }
        Reason::Capped => {
            let cap = fit.usage().cap_of(candidate.app).cloned().unwrap_or_default();
            format!("it was capped at {} executor(s) {}.", cap.executors, cap.control)
        }
        Reason::UnknownCapacity => {
            format!(
                "{level} does not know how much it has of what this needs, so it gives that to one application, on its floor."
            )
        }
        Reason::NeverFits => format!("its pod names more than {MAX_RESOURCES} resources, so it can never start."),
        Reason::OtherGate => "another scheduling gate holds it; it enters the line when that is lifted.".to_owned(),
        Reason::ReleaseRefused => "the API server refused to lift its gate; the operator's log says why.".to_owned(),
        _ => "its Spark settings are being read.".to_owned(),
    }
}
