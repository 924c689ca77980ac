//! The seen runs of one namespace.

use std::collections::{BTreeMap, VecDeque};

use sparkquota_footprint::{Resources, Uid};
use sparkquota_ledger::{AppDescription, AppHandle, DriverState, Millis, RunDescription, RunEvent, RunKey, Span};

use super::REMEMBERED;
use super::seen_run::{Kind, SeenRun, exit_time};
use crate::OTHERS;

/// While nothing can be stored, a seen run keeps this many intervals: that of a run, and that of many.
const MOST_INTERVALS_OF_A_RUN: usize = 8;
const MOST_INTERVALS: usize = 100;
/// Runs that get no record are summed for this many users, and for the rest together.
const MOST_USERS: usize = 50;

/// What a namespace's history has to take in: all seen runs, as they are at `at`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    pub at: Millis,
    pub seen_runs: Vec<SeenRun>,
    /// Before this time, the seen runs may lack pods.
    pub complete_since: Millis,
    /// The end of the last run that got no record.
    pub folded_until: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum News {
    Change,
    /// There is a record to write.
    End,
}

#[derive(Default)]
pub(super) struct Namespace {
    live: BTreeMap<(AppHandle, RunKey), Box<SeenRun>>,
    /// Oldest first.
    closed: VecDeque<Box<SeenRun>>,
    /// By user.
    folded: BTreeMap<String, SeenRun>,
    folded_until: Millis,
    /// The time of the last snapshot, up to which history may have counted; and up to which it certainly has.
    offered: Millis,
    stored: Millis,
    forgotten: Millis,
    /// The time of the first snapshot that is not yet archived.
    first_offered: Option<Millis>,
}

/// Held executors count only in client mode: those that a driver left behind are never released.
fn is_alive(run: &RunDescription, has_had_driver: bool) -> bool {
    match run.driver {
        Some(DriverState::Held) => true,
        None if !has_had_driver && run.held_executors > 0 => true,
        _ => !run.used.is_zero(),
    }
}

impl Namespace {
    pub fn is_empty(&self) -> bool {
        self.live.is_empty() && self.closed.is_empty() && self.folded.is_empty()
    }

    pub fn is_running(&self) -> bool {
        self.live.values().any(|seen_run| seen_run.is_running())
    }

    pub fn has_closed_since(&self, time: Millis) -> bool {
        self.closed.back().is_some_and(|last| last.closed >= Some(time))
    }

    pub fn closed_count(&self) -> usize {
        self.closed.len()
    }

    fn runs_of(&self, app: AppHandle) -> Vec<RunKey> {
        let from = self.live.range((app, RunKey::Owner(Uid::default()))..);
        from.take_while(|((owner, _), _)| *owner == app).map(|((_, run), _)| run.clone()).collect()
    }

    /// `unwatched_since` is given for a first description. A run that had ended before `too_old` is passed over.
    pub fn see(&mut self, app: &AppDescription, unwatched_since: Option<Millis>, too_old: Millis) -> News {
        let mut news = News::Change;
        for key in self.runs_of(app.app) {
            if app.runs.binary_search_by(|run| run.key.cmp(&key)).is_err() && unwatched_since.is_none() {
                self.close((app.app, key), app.at);
                news = News::End;
            }
        }
        for run in &app.runs {
            let key = (app.app, run.key.clone());
            let is_new = !self.live.contains_key(&key);
            let is_unheard_of = is_new && self.is_unheard_of(run, too_old);
            if is_new && !is_unheard_of && !is_alive(run, false) {
                continue;
            }
            let seen_run = self.live.entry(key.clone()).or_insert_with(|| Box::new(SeenRun::of_run(app, run)));
            seen_run.see(app, run, self.offered);
            if is_unheard_of || unwatched_since.is_some() {
                seen_run.catch_up(app, run, unwatched_since.unwrap_or(self.forgotten));
            }
            if !is_alive(run, seen_run.facts.has_driver) {
                self.close(key, app.at);
                news = News::End;
            }
        }
        news
    }

    /// A driver that has exited stays in the cluster, and is described whenever its application is.
    fn is_unheard_of(&self, run: &RunDescription, too_old: Millis) -> bool {
        let RunKey::Owner(driver) = run.key else { return false };
        exit_time(run).is_some_and(|exited| exited >= too_old && exited >= self.forgotten.max(self.folded_until))
            && (too_old == Millis::MIN || !self.closed.iter().rev().any(|seen_run| seen_run.owner == Some(driver)))
    }

    fn close(&mut self, key: (AppHandle, RunKey), at: Millis) {
        if let Some(mut seen_run) = self.live.remove(&key) {
            seen_run.close(at, self.offered);
            self.closed.push_back(seen_run);
        }
    }

    /// Returns how many runs it had.
    pub fn close_app(&mut self, app: AppHandle, at: Millis) -> usize {
        let runs = self.runs_of(app);
        runs.iter().for_each(|run| self.close((app, run.clone()), at));
        runs.len()
    }

    pub fn add_closed(&mut self, mut seen_run: Box<SeenRun>, at: Millis) {
        seen_run.close(at, self.offered);
        self.closed.push_back(seen_run);
    }

    pub fn note(&mut self, app: AppHandle, run: RunKey, at: Millis, event: RunEvent) {
        if let Some(seen_run) = self.live.get_mut(&(app, run)) {
            seen_run.note(at, event, self.offered);
        }
    }

    pub fn pause(&mut self, at: Millis) {
        self.live.values_mut().for_each(|seen_run| seen_run.pause(at));
    }

    /// Closes the runs that `is_described` denies, as of when they were last seen.
    pub fn close_unseen(&mut self, last_seen: Millis, is_described: impl Fn(&(AppHandle, RunKey)) -> bool) {
        for (_, mut seen_run) in self.live.extract_if(.., |key, _| !is_described(key)) {
            seen_run.close_unseen(last_seen);
            self.closed.push_back(seen_run);
        }
    }

    fn bring_up_to(&mut self, now: Millis) -> impl Iterator<Item = &SeenRun> {
        self.live.values_mut().for_each(|seen_run| seen_run.end_interval(now, self.offered));
        let runs = self.closed.iter().chain(self.live.values()).map(Box::as_ref);
        runs.chain(self.folded.values())
    }

    pub fn snapshot(&mut self, now: Millis, watched_since: Millis) -> Snapshot {
        let seen_runs = self.bring_up_to(now).cloned().collect();
        self.offered = now;
        self.first_offered.get_or_insert(now);
        Snapshot {
            at: now,
            seen_runs,
            complete_since: watched_since.max(self.forgotten),
            folded_until: self.folded_until,
        }
    }

    /// What a quota was charged in the span, up to `now`.
    pub fn hours(&mut self, quota: &str, span: Span, now: Millis) -> Resources {
        hours_of(self.bring_up_to(now), quota, span)
    }

    pub fn mark_stored(&mut self, until: Millis) {
        self.stored = until;
    }

    pub fn forget_before(&mut self, time: Millis) {
        if time <= self.forgotten {
            return;
        }
        self.forgotten = time;
        self.first_offered = None;
        self.closed.retain(|seen_run| seen_run.closed.is_some_and(|closed| closed >= time));
        let runs = self.closed.iter_mut().chain(self.live.values_mut()).map(Box::as_mut);
        for seen_run in runs.chain(self.folded.values_mut()) {
            seen_run.end_interval(time, self.offered);
            seen_run.keep_only(Span { start: time, end: Millis::MAX });
        }
        self.folded.retain(|_, seen_run| !seen_run.intervals.is_empty() || !seen_run.counts.is_empty());
        self.closed.shrink_to(2 * self.closed.len());
    }

    /// Bounds what each seen run holds, once history has been failing for long. Hours stay; their times get less exact.
    pub fn coarsen(&mut self, now: Millis) {
        if self.first_offered.is_some_and(|first| first < now - REMEMBERED) {
            for seen_run in self.closed.iter_mut().chain(self.live.values_mut()) {
                seen_run.coarsen(MOST_INTERVALS_OF_A_RUN, self.stored);
            }
        }
    }

    /// Gives up the records of the oldest runs, and keeps their hours. A run that history knows as open needs its end.
    pub fn fold(&mut self, count: usize) {
        let stored = self.stored;
        let is_known_as_open =
            |seen_run: &SeenRun| seen_run.facts.submitted < stored && seen_run.closed >= Some(stored);
        let (mut kept, mut left) = (VecDeque::new(), count);
        while left > 0
            && let Some(seen_run) = self.closed.pop_front()
        {
            if is_known_as_open(&seen_run) && seen_run.kind != Kind::HoursOnly {
                kept.push_back(seen_run);
            } else {
                self.fold_run(*seen_run);
                left -= 1;
            }
        }
        kept.append(&mut self.closed);
        self.closed = kept;
        self.folded.values_mut().for_each(|others| others.coarsen(MOST_INTERVALS, stored));
    }

    fn fold_run(&mut self, mut seen_run: SeenRun) {
        let ended = seen_run.facts.ended.unwrap_or(self.stored);
        if seen_run.kind == Kind::Found {
            return;
        }
        if seen_run.kind == Kind::Watched && seen_run.closed >= Some(self.stored) {
            seen_run.counts.push((ended.max(self.stored), seen_run.facts.counts_at_end(ended)));
            self.folded_until = self.folded_until.max(ended);
        }
        let user = &seen_run.facts.about.user;
        let has_room = self.folded.len() < MOST_USERS || self.folded.contains_key(user);
        let user = if has_room { user } else { OTHERS };
        let others = self.folded.entry(user.to_owned()).or_insert_with(|| SeenRun::of_others(user, ended));
        others.payer = seen_run.payer;
        others.intervals.append(&mut seen_run.intervals);
        others.counts.append(&mut seen_run.counts);
    }
}

pub(crate) fn hours_of<'a>(seen_runs: impl Iterator<Item = &'a SeenRun>, quota: &str, span: Span) -> Resources {
    let mut sum = Resources::ZERO;
    for interval in seen_runs.flat_map(|seen_run| &seen_run.intervals) {
        if interval.payer.as_ref().is_some_and(|(name, _)| **name == *quota) {
            sum += &interval.slot.hours_in(span);
        }
    }
    sum
}
