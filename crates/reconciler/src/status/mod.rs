//! Decides when each status is written.
//!
//! The first change after a quiet spell goes out at once. Later ones wait for a pause that doubles while changes keep
//! coming. What moves without any change of the quota's own (shares, room in a pool, the meter) trickles out slowly.

mod cadence;
mod conditions;
mod digest;
mod kind;
mod metering;
mod queue;
mod record;
mod render;
mod target;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use http::Method;
use serde::Serialize;
use serde_json::Value;
use sparkquota_crd::SparkQuotaStatus;
use sparkquota_ledger::{MAX_DEPTH, Millis, QuotaKey};
use tokio::task::JoinSet;

use cadence::LONGEST_PAUSE;
pub use conditions::stands_alone;
use digest::Digest;
pub(crate) use digest::Transition;
pub use kind::Kind;
pub use record::Record;
pub use render::read_wait;
pub(crate) use target::{API_VERSION, Target};

use crate::View;
use crate::api::{self, Failure};
use crate::enforcement::Enforcer;
use crate::history::Historian;
use crate::series::{Board, Sheet};
use crate::write::{Event, Pen};

const IN_FLIGHT: usize = 8;
/// Reports made in one step of the engine, so that releases never wait long behind them.
const RENDERS_PER_STEP: usize = 32;
/// Each second, how many statuses are looked over for slow changes, and how many of those are written.
const SWEPT_PER_SECOND: usize = 500;
const TRICKLE_PER_SECOND: usize = 20;
/// How often a running meter is refreshed in the metrics, and in the status.
const METER_SHOWN_EVERY: Millis = 15_000;
const METER_STORED_EVERY: Millis = 60_000;
/// How soon a quota is looked at again while its meter is being read from history.
const METER_AWAITED_FOR: Millis = 10;

/// The body of a write.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Update {
    api_version: &'static str,
    kind: &'static str,
    metadata: Value,
    status: SparkQuotaStatus,
}

#[derive(Default)]
struct Entry {
    uid: String,
    /// Our last write and the version that it made, until the watch has shown it.
    written: Option<(u64, Digest)>,
    /// The generation last seen, and the fingerprint last sent.
    generation: i64,
    sent: u64,
    /// Since when a change has been waiting to be written.
    changed_at: Option<Millis>,
    in_flight: bool,
    trickling: bool,
    written_at: Millis,
    pause: Millis,
    rendered_at: Millis,
    pool_revision: u64,
    busy: bool,
}

impl Entry {
    /// The newest version that we know of, and its status.
    fn stored<'a>(&'a self, record: &'a Record) -> (u64, &'a Digest) {
        let ours = self.written.as_ref().filter(|(version, _)| *version > record.version);
        ours.map_or((record.version, &record.digest), |(version, digest)| (*version, digest))
    }
}

pub(crate) struct Outcome {
    target: Target,
    uid: String,
    changed_at: Millis,
    result: Result<(u64, Digest, Vec<Transition>), Failure>,
}

#[derive(Default)]
pub(crate) struct Publisher {
    pub board: Arc<Board>,
    entries: BTreeMap<Target, Entry>,
    due: BTreeSet<(Millis, Target)>,
    trickle: VecDeque<Target>,
    /// Quotas whose stored meter and clocks the ledger has yet to take up.
    heirs: BTreeSet<QuotaKey>,
    /// Where the last sweep stopped.
    swept: Option<Target>,
    next_sweep: Millis,
    pub writes: JoinSet<Outcome>,
}

impl Publisher {
    /// Takes note of the quotas and pools that the watches have shown anew.
    pub fn observe(&mut self, view: &mut View, leading: bool) {
        for target in std::mem::take(&mut view.touched) {
            let Some(record) = view.record(&target) else {
                self.entries.remove(&target);
                self.board.post(&target, None);
                target.quota().inspect(|key| self.board.counters.forget(key));
                continue;
            };
            let entry = self.entries.entry(target.clone()).or_default();
            let is_new = entry.uid != record.uid;
            if is_new {
                *entry = Entry { uid: record.uid.clone(), ..Entry::default() };
            }
            entry.written.take_if(|(version, _)| *version <= record.version);
            self.heirs.extend(target.quota().filter(|_| is_new || !leading).cloned());
            // The echo of our own write is no change. Taken for one, it would let a pool's members write without pause.
            let is_edited = std::mem::replace(&mut entry.generation, record.generation) != record.generation;
            if is_edited || entry.stored(record).1.fingerprint != entry.sent {
                self.mark(target, view.now);
            }
        }
        std::mem::take(&mut view.affected).into_iter().for_each(|target| self.mark(target, view.now));
    }

    /// Hands the ledger what earlier leaders metered. The view must be whole, as the gap is billed from its pods.
    pub fn inherit(&mut self, view: &View) {
        while let Some(key) = self.heirs.pop_first() {
            if let Some(quota) = view.quotas.get(&key) {
                view.ledger().resume(&key, quota.record.meter.clone(), quota.record.queue.clone());
            }
        }
    }

    pub fn stand_down(&mut self, now: Millis) {
        self.writes = JoinSet::new();
        self.board.clear();
        self.entries.values_mut().for_each(|entry| (entry.in_flight, entry.changed_at) = (false, None));
        self.due.clear();
        // If its view was stale, so was what it metered.
        self.heirs.extend(self.entries.keys().filter_map(Target::quota).cloned());
        self.entries.keys().cloned().collect::<Vec<_>>().into_iter().for_each(|target| self.mark(target, now));
    }

    fn mark(&mut self, target: Target, now: Millis) {
        if let Some(entry) = self.entries.get_mut(&target).filter(|entry| entry.changed_at.is_none()) {
            entry.changed_at = Some(now);
            if !entry.in_flight {
                self.due.insert((now.max(entry.written_at + entry.pause), target));
            }
        }
    }

    /// When there is next something to write, if a write could start.
    pub fn next_due(&self) -> Option<Millis> {
        self.due.first().filter(|_| self.writes.len() < IN_FLIGHT).map(|(at, _)| *at)
    }

    /// Makes each running meter, and each change that waits for its pause, due at once.
    pub fn end_term(&mut self, now: Millis) {
        for (target, entry) in self.entries.iter_mut().filter(|(_, entry)| entry.busy || entry.changed_at.is_some()) {
            (entry.changed_at, entry.written_at) = (Some(now), now - METER_STORED_EVERY);
            self.due.insert((now, target.clone()));
        }
    }

    /// Whether no write is under way, or due by then.
    pub fn is_idle(&self, by: Millis) -> bool {
        self.writes.is_empty() && self.next_due().is_none_or(|due| due > by)
    }

    pub fn publish(&mut self, view: &View, enforcer: &Enforcer, historian: &Historian, pen: &Pen) {
        let changed = view.ledger().take_changed();
        for key in changed {
            let pool = view.quotas.get(&key).and_then(|quota| quota.rules.sharing.parent.as_ref());
            let pools = std::iter::successors(pool, |pool| view.pool(pool)?.rules.sharing.parent.as_ref());
            pools.take(MAX_DEPTH).for_each(|pool| self.mark(Target::Pool(pool.clone()), view.now));
            self.mark(Target::Quota(key), view.now);
        }
        if view.now >= self.next_sweep {
            self.next_sweep = view.now + 1000;
            self.sweep(view, enforcer);
        }
        for _ in 0..RENDERS_PER_STEP {
            let Some((_, target)) = self.next_due().filter(|at| *at <= view.now).and_then(|_| self.due.pop_first())
            else {
                return;
            };
            if target.quota().is_some_and(|key| historian.is_reading(key, view.now)) {
                self.due.insert((view.now + METER_AWAITED_FOR, target));
                continue;
            }
            let idle = self.entries.get_mut(&target).filter(|entry| !entry.in_flight);
            let Some(changed_at) = idle.and_then(|entry| entry.changed_at.take()) else { continue };
            if let Some((status, next)) = self.refresh(&target, view, enforcer) {
                self.write(target, (status, next), changed_at, view, pen.clone());
            }
        }
    }

    /// Updates the metrics, and returns the status if it should be written.
    fn refresh(&mut self, target: &Target, view: &View, enforcer: &Enforcer) -> Option<(SparkQuotaStatus, Digest)> {
        let entry = self.entries.get_mut(target)?;
        let (_, stored) = entry.stored(view.record(target)?);
        let rendered = render::render(target, view, enforcer, stored)?;
        let next = Digest::of(&rendered.status);
        let differs = next.fingerprint != stored.fingerprint;
        self.board.post(target, Some(rendered.sheet));
        if let Some(key) = target.quota().filter(|key| view.quotas.get(key).is_some_and(|quota| quota.rules.enforce)) {
            self.board.counters.start(key);
        }
        (entry.rendered_at, entry.pool_revision, entry.busy) = (view.now, view.ledger().pool_revision(), rendered.busy);
        if entry.written_at == 0 && rendered.busy {
            // A new leader does not rewrite every busy quota at once for the meter's sake.
            entry.written_at = view.now - LONGEST_PAUSE;
        }
        let meter_is_due = rendered.busy && view.now - entry.written_at >= METER_STORED_EVERY;
        (differs || meter_is_due).then_some((rendered.status, next))
    }

    fn sweep(&mut self, view: &View, enforcer: &Enforcer) {
        let ledger = view.ledger();
        self.board.post_unmatched(
            ledger.unmatched().map(|(name, totals, unsizable)| Sheet::of_unmatched(name, totals, unsizable)),
        );
        let revision = ledger.pool_revision();
        drop(ledger);

        let is_pooled = |target: &Target| match target {
            Target::Quota(key) => view.quotas.get(key).is_some_and(|quota| quota.rules.sharing.parent.is_some()),
            Target::Pool(_) => true,
        };
        let rest = self.entries.range((self.swept.take().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let outdated = rest.filter(|(target, entry)| {
            let meter_moved = entry.busy && view.now - entry.rendered_at >= METER_SHOWN_EVERY;
            entry.changed_at.is_none() && (meter_moved || (entry.pool_revision != revision && is_pooled(target)))
        });
        let outdated: Vec<_> = outdated.take(SWEPT_PER_SECOND).map(|(target, _)| target.clone()).collect();
        self.swept = outdated.last().filter(|_| outdated.len() == SWEPT_PER_SECOND).cloned();
        for target in outdated {
            let differs = self.refresh(&target, view, enforcer).is_some();
            if let Some(entry) = self.entries.get_mut(&target).filter(|entry| differs && !entry.trickling) {
                entry.trickling = true;
                self.trickle.push_back(target);
            }
        }
        for _ in 0..TRICKLE_PER_SECOND {
            let Some(target) = self.trickle.pop_front() else { break };
            self.entries.entry(target.clone()).and_modify(|entry| entry.trickling = false);
            self.mark(target, view.now);
        }
    }

    fn write(
        &mut self,
        target: Target,
        (status, next): (SparkQuotaStatus, Digest),
        changed_at: Millis,
        view: &View,
        pen: Pen,
    ) {
        let (Some(entry), Some(record)) = (self.entries.get_mut(&target), view.record(&target)) else { return };
        entry.pause = cadence::next_pause(entry.pause, changed_at - entry.written_at);
        (entry.in_flight, entry.written_at, entry.sent) = (true, view.now, next.fingerprint);
        let (version, stored) = entry.stored(record);
        let (uid, transitions) = (entry.uid.clone(), stored.transitions(&next, &status));
        let metadata = record.metadata(target.name(), version);
        let update = Update { api_version: API_VERSION, kind: target.kind(), metadata, status };
        self.writes.spawn(async move {
            let written =
                pen.once("status", api::write(&pen.client, Method::PUT, &target.status_path(), &update)).await;
            if let Some(pause) = written.as_ref().err().and_then(|failure| failure.retry_after) {
                tokio::time::sleep(pause).await;
            }
            let result = written
                .map(|written| (written.metadata.resource_version.parse().unwrap_or_default(), next, transitions));
            Outcome { target, uid, changed_at, result }
        });
    }

    /// Returns the events to send, now that the status which explains them is stored.
    pub fn finish(&mut self, outcome: Outcome, now: Millis, pen: &Pen) -> Vec<Event> {
        let Outcome { target, uid, changed_at, result } = outcome;
        let Some(entry) = self.entries.get_mut(&target).filter(|entry| entry.uid == uid) else { return Vec::new() };
        entry.in_flight = false;
        let mut events = Vec::new();
        match result {
            Ok((version, stored, transitions)) => {
                pen.health.status_lag.observe((now - changed_at) as f64 / 1000.0);
                entry.written = Some((version, stored));
                let event = |transition| Event::of_transition(&target, &uid, version, transition);
                events.extend(transitions.into_iter().map(event));
            }
            Err(failure) => {
                if !failure.is(404) && !failure.is(409) && entry.pause < LONGEST_PAUSE {
                    tracing::warn!(object = %target, %failure, "cannot write a status; trying again");
                }
                // After a restore of etcd, the version of our last write no longer exists.
                entry.written.take_if(|_| failure.is(409));
                (entry.changed_at, entry.written_at) = (Some(changed_at), now);
            }
        }
        if entry.changed_at.is_some() {
            self.due.insert((now.max(entry.written_at + entry.pause), target));
        }
        events
    }
}
