//! The tracks of one namespace.

use std::collections::{BTreeMap, VecDeque};

use sparkquota_footprint::{Resources, Uid};
use sparkquota_ledger::{AppHandle, AppSighting, DriverState, Millis, RunEvent, RunKey, RunSighting, Span};

use super::REMEMBERED;
use super::track::{Kind, Track, exit_time};
use crate::OTHERS;

/// While nothing can be stored, a track keeps this many stretches: that of a run, and that of many.
const MOST_STRETCHES_OF_A_RUN: usize = 8;
const MOST_STRETCHES: usize = 100;
/// Runs that get no record are summed for this many users, and for the rest together.
const MOST_USERS: usize = 50;

/// What a namespace's history has to take in: all tracks, as they are at `at`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    pub at: Millis,
    pub tracks: Vec<Track>,
    /// Before this time, the tracks may lack pods.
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
    live: BTreeMap<(AppHandle, RunKey), Box<Track>>,
    /// Oldest first.
    closed: VecDeque<Box<Track>>,
    /// By user.
    folded: BTreeMap<String, Track>,
    folded_until: Millis,
    /// The time of the last snapshot, up to which history may have counted; and up to which it certainly has.
    offered: Millis,
    stored: Millis,
    forgotten: Millis,
    /// The time of the first snapshot that is not yet archived.
    first_offered: Option<Millis>,
}

/// Held executors count only in client mode: those that a driver left behind are never released.
fn is_alive(run: &RunSighting, has_had_driver: bool) -> bool {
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
        self.live.values().any(|track| track.is_running())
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

    /// `unwatched_since` is given for a first sighting. A run that had ended before `too_old` is passed over.
    pub fn see(&mut self, app: &AppSighting, unwatched_since: Option<Millis>, too_old: Millis) -> News {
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
            let track = self.live.entry(key.clone()).or_insert_with(|| Box::new(Track::of_run(app, run)));
            track.see(app, run, self.offered);
            if is_unheard_of || unwatched_since.is_some() {
                track.catch_up(app, run, unwatched_since.unwrap_or(self.forgotten));
            }
            if !is_alive(run, track.facts.has_driver) {
                self.close(key, app.at);
                news = News::End;
            }
        }
        news
    }

    /// A driver that has exited stays in the cluster, and is sighted whenever its application is.
    fn is_unheard_of(&self, run: &RunSighting, too_old: Millis) -> bool {
        let RunKey::Owner(driver) = run.key else { return false };
        exit_time(run).is_some_and(|exited| exited >= too_old && exited >= self.forgotten.max(self.folded_until))
            && (too_old == Millis::MIN || !self.closed.iter().rev().any(|track| track.owner == Some(driver)))
    }

    fn close(&mut self, key: (AppHandle, RunKey), at: Millis) {
        if let Some(mut track) = self.live.remove(&key) {
            track.close(at, self.offered);
            self.closed.push_back(track);
        }
    }

    /// Returns how many runs it had.
    pub fn close_app(&mut self, app: AppHandle, at: Millis) -> usize {
        let runs = self.runs_of(app);
        runs.iter().for_each(|run| self.close((app, run.clone()), at));
        runs.len()
    }

    pub fn add_closed(&mut self, mut track: Box<Track>, at: Millis) {
        track.close(at, self.offered);
        self.closed.push_back(track);
    }

    pub fn note(&mut self, app: AppHandle, run: RunKey, at: Millis, event: RunEvent) {
        if let Some(track) = self.live.get_mut(&(app, run)) {
            track.note(at, event, self.offered);
        }
    }

    pub fn pause(&mut self, at: Millis) {
        self.live.values_mut().for_each(|track| track.pause(at));
    }

    /// Closes the runs that `is_sighted` denies, as of when they were last seen.
    pub fn close_unseen(&mut self, last_seen: Millis, is_sighted: impl Fn(&(AppHandle, RunKey)) -> bool) {
        for (_, mut track) in self.live.extract_if(.., |key, _| !is_sighted(key)) {
            track.close_unseen(last_seen);
            self.closed.push_back(track);
        }
    }

    fn bring_up_to(&mut self, now: Millis) -> impl Iterator<Item = &Track> {
        self.live.values_mut().for_each(|track| track.end_stretch(now, self.offered));
        let runs = self.closed.iter().chain(self.live.values()).map(Box::as_ref);
        runs.chain(self.folded.values())
    }

    pub fn snapshot(&mut self, now: Millis, watched_since: Millis) -> Snapshot {
        let tracks = self.bring_up_to(now).cloned().collect();
        self.offered = now;
        self.first_offered.get_or_insert(now);
        Snapshot { at: now, tracks, complete_since: watched_since.max(self.forgotten), folded_until: self.folded_until }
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
        self.closed.retain(|track| track.closed.is_some_and(|closed| closed >= time));
        let runs = self.closed.iter_mut().chain(self.live.values_mut()).map(Box::as_mut);
        for track in runs.chain(self.folded.values_mut()) {
            track.end_stretch(time, self.offered);
            track.keep_only(Span { start: time, end: Millis::MAX });
        }
        self.folded.retain(|_, track| !track.stretches.is_empty() || !track.counts.is_empty());
        self.closed.shrink_to(2 * self.closed.len());
    }

    /// Bounds what each track holds, once history has been failing for long. Hours stay; their times get less exact.
    pub fn coarsen(&mut self, now: Millis) {
        if self.first_offered.is_some_and(|first| first < now - REMEMBERED) {
            for track in self.closed.iter_mut().chain(self.live.values_mut()) {
                track.coarsen(MOST_STRETCHES_OF_A_RUN, self.stored);
            }
        }
    }

    /// Gives up the records of the oldest runs, and keeps their hours. A run that history knows as open needs its end.
    pub fn fold(&mut self, count: usize) {
        let stored = self.stored;
        let is_known_as_open = |track: &Track| track.facts.submitted < stored && track.closed >= Some(stored);
        let (mut kept, mut left) = (VecDeque::new(), count);
        while left > 0
            && let Some(track) = self.closed.pop_front()
        {
            if is_known_as_open(&track) && track.kind != Kind::HoursOnly {
                kept.push_back(track);
            } else {
                self.fold_track(*track);
                left -= 1;
            }
        }
        kept.append(&mut self.closed);
        self.closed = kept;
        self.folded.values_mut().for_each(|others| others.coarsen(MOST_STRETCHES, stored));
    }

    fn fold_track(&mut self, mut track: Track) {
        let ended = track.facts.ended.unwrap_or(self.stored);
        if track.kind == Kind::Found {
            return;
        }
        if track.kind == Kind::Watched && track.closed >= Some(self.stored) {
            track.counts.push((ended.max(self.stored), track.facts.counts_at_end(ended)));
            self.folded_until = self.folded_until.max(ended);
        }
        let user = &track.facts.about.user;
        let has_room = self.folded.len() < MOST_USERS || self.folded.contains_key(user);
        let user = if has_room { user } else { OTHERS };
        let others = self.folded.entry(user.to_owned()).or_insert_with(|| Track::of_others(user, ended));
        others.payer = track.payer;
        others.stretches.append(&mut track.stretches);
        others.counts.append(&mut track.counts);
    }
}

pub(crate) fn hours_of<'a>(tracks: impl Iterator<Item = &'a Track>, quota: &str, span: Span) -> Resources {
    let mut sum = Resources::ZERO;
    for stretch in tracks.flat_map(|track| &track.stretches) {
        if stretch.payer.as_ref().is_some_and(|(name, _)| **name == *quota) {
            sum += &stretch.slot.hours_in(span);
        }
    }
    sum
}
