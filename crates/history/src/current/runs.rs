//! Joins a journal's seen runs to the runs that history knows, and makes each ended run a record once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sparkquota_ledger::{Millis, Span};

use super::open_totals::{Entries, OpenTotals, Terms};
use crate::journal::{Kind, Payer, REMEMBERED, SeenRun, Snapshot};
use crate::{About, Facts, MINUTE, Outcome, Run, Spender};

/// A client that has had no executor for this long has ended. If it asks again, that is another run.
const CLIENT_PAUSE: Millis = MINUTE;
const MOST_RECENT: usize = 500;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Recorded {
    id: String,
    ended: Millis,
    recorded: Millis,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Runs {
    pub open: Vec<Run>,
    /// Replicas see a run end at slightly different times, so the latest records are known by name. Oldest first.
    recent: Vec<Recorded>,
    /// A run that ended before this has had its chance of a record.
    settled_until: Millis,
}

/// A run while seen runs are being joined to it.
struct Joined<'a> {
    run: Run,
    is_alive: bool,
    payer: Option<&'a Payer>,
}

fn terms(payer: &Payer) -> Terms<'_> {
    payer.as_ref().map_or_else(Terms::default, |(quota, rules)| Terms { quota, rules: Some(rules) })
}

impl Runs {
    /// Whether a client's run will become a record if nothing more happens.
    pub fn has_a_paused_client(&self) -> bool {
        self.open.iter().any(|run| !run.facts.has_driver && run.facts.ended.is_some())
    }

    /// Whether it had ended before there was any history. Only its driver is left to tell, and that is no true account.
    pub fn predates_history(&self, seen_run: &SeenRun, history_began: Millis) -> bool {
        let is_open = |driver: String| self.open.iter().any(|run| run.id == driver);
        seen_run.kind == Kind::Found
            && seen_run.closed.is_some()
            && seen_run.facts.ended < Some(history_began)
            && !seen_run.owner.map(|driver| driver.to_string()).is_some_and(is_open)
    }

    pub fn take_in(&mut self, snapshot: &Snapshot, window: Span, open_totals: &mut OpenTotals) -> Vec<Run> {
        let mut entries = open_totals.open(window);
        let runs = self.join_seen_runs(snapshot, window, &mut entries);

        let mut records = Vec::new();
        for Joined { mut run, is_alive, payer } in runs.into_values() {
            let Some(ended) = settle_end(&mut run.facts, is_alive, window) else {
                self.open.push(run);
                continue;
            };
            let terms = payer.map_or(Terms { quota: &run.facts.quota, rules: None }, terms);
            entries.count(terms, &Spender::of(&run.facts.about), ended, &run.facts.counts_at_end(ended));
            run.recorded = window.end;
            records.push(run);
        }
        records.sort_by_key(|run| run.facts.ended);
        self.remember(&records, window.end);
        self.settled_until = self.settled_until.max(snapshot.folded_until);
        records
    }

    /// Takes the open runs out, adds what the seen runs tell, and charges their hours. The result is by id.
    fn join_seen_runs<'a>(
        &mut self,
        snapshot: &'a Snapshot,
        window: Span,
        entries: &mut Entries,
    ) -> BTreeMap<String, Joined<'a>> {
        let mut runs = BTreeMap::new();
        for run in std::mem::take(&mut self.open) {
            runs.insert(run.id.clone(), Joined { run, is_alive: false, payer: None });
        }
        let recent: BTreeMap<&str, Millis> = self.recent.iter().map(|it| (it.id.as_str(), it.ended)).collect();
        let drivers: BTreeSet<_> =
            snapshot.seen_runs.iter().filter(|it| it.facts.has_driver).map(|it| it.owner).collect();

        for seen_run in &snapshot.seen_runs {
            // The executors of a deleted driver still belong to its run.
            let id = match seen_run.owner.map(|owner| owner.to_string()) {
                Some(id)
                    if drivers.contains(&seen_run.owner) || runs.contains_key(&id) || recent.contains_key(&*id) =>
                {
                    id
                }
                _ => seen_run.app_id.to_string(),
            };
            let is_recorded = recent.get(id.as_str()).is_some_and(|ended| seen_run.facts.submitted <= *ended);
            let is_too_late = self.is_too_late(seen_run, runs.get(&id).map(|joined| &joined.run));
            if seen_run.kind == Kind::HoursOnly || is_recorded || is_too_late {
                charge(entries, seen_run, window, &mut Run { facts: seen_run.facts.clone(), ..Run::default() });
                continue;
            }
            let new = || Run { id: id.clone(), facts: seen_run.facts.clone(), ..Run::default() };
            let joined = runs.entry(id.clone()).or_insert_with(|| Joined { run: new(), is_alive: false, payer: None });
            joined.run.facts.merge(&seen_run.facts);
            joined.is_alive |= seen_run.closed.is_none_or(|closed| closed >= window.end);
            joined.payer = Some(&seen_run.payer);
            charge(entries, seen_run, window, &mut joined.run);
        }
        runs
    }

    /// Whether it has had its chance of a record. `open` is the open run of the same id.
    fn is_too_late(&self, seen_run: &SeenRun, open: Option<&Run>) -> bool {
        if open.is_some_and(|run| seen_run.closed.is_none_or(|at| at >= run.facts.submitted)) {
            return false;
        }
        let over_at = if seen_run.kind == Kind::Found { seen_run.facts.ended } else { seen_run.closed };
        over_at.is_some_and(|at| at < self.settled_until)
    }

    fn remember(&mut self, records: &[Run], now: Millis) {
        if records.is_empty() {
            return;
        }
        for run in records {
            self.recent.push(Recorded { id: run.id.clone(), ended: run.facts.ended.unwrap_or(now), recorded: now });
        }
        let old = self.recent.partition_point(|it| it.recorded < now - REMEMBERED);
        self.forget(old.max(self.recent.len().saturating_sub(MOST_RECENT)));
    }

    fn forget(&mut self, oldest: usize) {
        for forgotten in self.recent.drain(..oldest) {
            self.settled_until = self.settled_until.max(forgotten.recorded);
        }
    }

    /// Gives up something; false if nothing is left. The record of a run that is dropped here lacks its earlier hours,
    /// which stay in the totals.
    pub fn shrink(&mut self) -> bool {
        if !self.recent.is_empty() {
            self.forget(self.recent.len());
        } else if self.open.iter().any(|run| !run.facts.about.labels.is_empty()) {
            // The journal tells them again.
            for run in &mut self.open {
                run.facts.about = Arc::new(About { labels: BTreeMap::new(), ..About::clone(&run.facts.about) });
            }
        } else if !self.open.is_empty() {
            self.open.sort_by_key(|run| Reverse(run.hours.cpu));
            self.open.truncate(self.open.len() * 3 / 4);
        } else {
            return false;
        }
        true
    }
}

/// Adds what the seen run has within the window to the run, and to the totals.
fn charge(entries: &mut Entries, seen_run: &SeenRun, window: Span, run: &mut Run) {
    let spender = Spender::of(&run.facts.about);
    for interval in &seen_run.intervals {
        run.hours += &entries.charge(terms(&interval.payer), &spender, &interval.slot);
        run.counts.slowed += interval.slowed_in(window);
    }
    for (at, counts) in seen_run.counts.iter().filter(|(at, _)| window.contains(*at)) {
        run.counts.add(counts);
        entries.count(terms(&seen_run.payer), &spender, *at, counts);
    }
}

/// When the run ended, if it is over.
fn settle_end(facts: &mut Facts, is_alive: bool, window: Span) -> Option<Millis> {
    if is_alive {
        if !facts.has_driver {
            (facts.ended, facts.outcome) = (None, Outcome::Unknown);
        }
        return None;
    }
    // With no end, it vanished while no operator watched, and was last seen when history was last written.
    let ended = *facts.ended.get_or_insert(window.start.max(facts.submitted));
    if facts.started.is_some() && facts.outcome == Outcome::NeverStarted {
        facts.outcome = Outcome::Ended;
    }
    (facts.has_driver || ended + CLIENT_PAUSE <= window.end).then_some(ended)
}
