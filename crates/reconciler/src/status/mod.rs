//! Keeps each status, and its metrics, equal to the ledger's report.
//!
//! A change of the quota's own is written when its `schedule` says. What moves without one (shares, room in a pool, the
//! meter) is found by a sweep, and trickles out slowly.

mod conditions;
mod render;
mod schedule;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use http::Method;
use serde::Serialize;
use serde_json::Value;
use sparkquota_crd::SparkQuotaStatus;
use sparkquota_ledger::{MAX_DEPTH, Millis, QuotaKey};
use tokio::task::JoinSet;

pub use conditions::stands_alone;
pub use render::read_wait;
use schedule::{LONGEST_PAUSE, Schedule};

use crate::View;
use crate::api::{self, Failure};
use crate::enforcement::Enforcer;
use crate::health::WriteKind;
use crate::history::HistoryWriter;
use crate::leader_client::LeaderClient;
use crate::series::{Series, SeriesRegistry};
use crate::stored::{API_VERSION, Digest, Record, Target, Transition};
use crate::write::Event;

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
    is_trickling: bool,
    /// `None` until this process has seen its meter run.
    meter_stored_at: Option<Millis>,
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
pub(crate) struct StatusWriter {
    pub metrics: Arc<SeriesRegistry>,
    entries: BTreeMap<Target, Entry>,
    schedule: Schedule<Target>,
    trickle: VecDeque<Target>,
    /// Quotas whose stored meter and clocks the ledger has yet to take up.
    meters_to_restore: BTreeSet<QuotaKey>,
    /// Where the last sweep stopped.
    swept: Option<Target>,
    next_sweep: Millis,
    pub writes: JoinSet<Outcome>,
}

impl StatusWriter {
    /// Takes note of the quotas and pools that the watches have shown anew.
    pub fn observe(&mut self, view: &mut View, leading: bool) {
        for target in std::mem::take(&mut view.dirty_objects) {
            let Some(record) = view.record(&target) else {
                self.entries.remove(&target);
                self.schedule.remove(&target);
                self.metrics.set(&target, None);
                if let Some(key) = target.quota() {
                    self.metrics.counters.forget(key);
                }
                continue;
            };
            let entry = self.entries.entry(target.clone()).or_default();
            let is_new = entry.uid != record.uid;
            if is_new {
                *entry = Entry { uid: record.uid.clone(), ..Entry::default() };
                self.schedule.add(target.clone());
            }
            entry.written.take_if(|(version, _)| *version <= record.version);
            if is_new || !leading {
                self.meters_to_restore.extend(target.quota().cloned());
            }
            // The echo of our own write is no change. Taken for one, it would let a pool's members write without pause.
            let is_edited = std::mem::replace(&mut entry.generation, record.generation) != record.generation;
            if is_edited || entry.stored(record).1.fingerprint != entry.sent {
                self.schedule.note_change(target, view.now);
            }
        }
        for target in std::mem::take(&mut view.dirty_statuses) {
            self.schedule.note_change(target, view.now);
        }
    }

    /// Hands the ledger what earlier leaders metered. The view must be whole, as the gap is billed from its pods.
    pub fn restore_meters(&mut self, view: &View) {
        while let Some(key) = self.meters_to_restore.pop_first() {
            if let Some(quota) = view.quotas.get(&key) {
                view.ledger().resume(&key, quota.record.meter.clone(), quota.record.queue.clone());
            }
        }
    }

    pub fn stand_down(&mut self, now: Millis) {
        self.writes = JoinSet::new();
        self.metrics.clear();
        self.schedule.restart(now);
        // If its view was stale, so was what it metered.
        self.meters_to_restore.extend(self.entries.keys().filter_map(Target::quota).cloned());
    }

    /// When there is next something to write, if a write could start.
    pub fn next_due(&self) -> Option<Millis> {
        if self.writes.len() < IN_FLIGHT { self.schedule.next_due() } else { None }
    }

    /// Makes each running meter, and each change that waits for its pause, due at once.
    pub fn end_term(&mut self, now: Millis) {
        for (target, entry) in &mut self.entries {
            if entry.busy || self.schedule.changed_at(target).is_some() {
                entry.meter_stored_at = Some(now - METER_STORED_EVERY);
                self.schedule.hurry(target.clone(), now);
            }
        }
    }

    /// Whether no write is under way, or due by then.
    pub fn is_idle(&self, by: Millis) -> bool {
        self.writes.is_empty() && !self.schedule.has_due(by)
    }

    pub fn publish(&mut self, view: &View, enforcer: &Enforcer, history: &HistoryWriter, leader: &LeaderClient) {
        let changed = view.ledger().take_changed();
        for key in changed {
            let pool = view.quotas.get(&key).and_then(|quota| quota.rules.sharing.parent.as_ref());
            let pools = std::iter::successors(pool, |pool| view.pool(pool)?.rules.sharing.parent.as_ref());
            for pool in pools.take(MAX_DEPTH) {
                self.schedule.note_change(Target::Pool(pool.clone()), view.now);
            }
            self.schedule.note_change(Target::Quota(key), view.now);
        }
        if view.now >= self.next_sweep {
            self.next_sweep = view.now + 1000;
            self.sweep(view, enforcer, history);
        }
        for _ in 0..RENDERS_PER_STEP {
            if self.writes.len() >= IN_FLIGHT {
                return;
            }
            let Some((target, changed_at)) = self.schedule.pop_due(view.now) else { return };
            if target.quota().is_some_and(|key| history.is_reading(key, view.now)) {
                self.schedule.postpone(target, changed_at, view.now + METER_AWAITED_FOR);
                continue;
            }
            if let Some((status, next)) = self.refresh(&target, view, enforcer) {
                self.write(target, (status, next), changed_at, view, leader.clone());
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
        self.metrics.set(target, Some(rendered.series));
        if let Some(key) = target.quota().filter(|key| view.quotas.get(key).is_some_and(|quota| quota.rules.enforce)) {
            self.metrics.counters.start(key);
        }
        (entry.rendered_at, entry.pool_revision, entry.busy) = (view.now, view.ledger().pool_revision(), rendered.busy);
        // A new leader does not rewrite every busy quota at once for the meter's sake.
        let meter_is_due =
            rendered.busy && view.now - *entry.meter_stored_at.get_or_insert(view.now) >= METER_STORED_EVERY;
        (differs || meter_is_due).then_some((rendered.status, next))
    }

    fn sweep(&mut self, view: &View, enforcer: &Enforcer, history: &HistoryWriter) {
        let ledger = view.ledger();
        self.metrics.set_unmatched(
            ledger.unmatched().map(|(name, totals, unsizable)| Series::of_unmatched(name, totals, unsizable)),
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
            match self.schedule.changed_at(target) {
                _ if target.quota().is_some_and(|key| history.is_reading(key, view.now)) => false,
                // Its write is held up, and its metrics must not go stale meanwhile.
                Some(changed_at) => view.now - changed_at.max(entry.rendered_at) > LONGEST_PAUSE,
                None => meter_moved || (entry.pool_revision != revision && is_pooled(target)),
            }
        });
        let outdated: Vec<_> = outdated.take(SWEPT_PER_SECOND).map(|(target, _)| target.clone()).collect();
        self.swept = outdated.get(SWEPT_PER_SECOND - 1).cloned();
        for target in outdated {
            let differs = self.refresh(&target, view, enforcer).is_some();
            if let Some(entry) = self.entries.get_mut(&target).filter(|entry| differs && !entry.is_trickling) {
                entry.is_trickling = true;
                self.trickle.push_back(target);
            }
        }
        for _ in 0..TRICKLE_PER_SECOND {
            let Some(target) = self.trickle.pop_front() else { break };
            self.entries.entry(target.clone()).and_modify(|entry| entry.is_trickling = false);
            self.schedule.note_change(target, view.now);
        }
    }

    fn write(
        &mut self,
        target: Target,
        (status, next): (SparkQuotaStatus, Digest),
        changed_at: Millis,
        view: &View,
        leader: LeaderClient,
    ) {
        let (Some(entry), Some(record)) = (self.entries.get_mut(&target), view.record(&target)) else { return };
        self.schedule.begin_write(&target, changed_at, view.now);
        (entry.meter_stored_at, entry.sent) = (Some(view.now), next.fingerprint);
        let (version, stored) = entry.stored(record);
        let (uid, transitions) = (entry.uid.clone(), stored.transitions(&next, &status));
        let metadata = record.metadata(target.name(), version);
        let update = Update { api_version: API_VERSION, kind: target.kind(), metadata, status };
        self.writes.spawn(async move {
            let written = leader
                .write(WriteKind::Status, api::write(&leader.client, Method::PUT, &target.status_path(), &update))
                .await;
            let result = written
                .map(|written| (written.metadata.resource_version.parse().unwrap_or_default(), next, transitions));
            Outcome { target, uid, changed_at, result }
        });
    }

    /// Returns the events to send, now that the status which explains them is stored.
    pub fn finish(&mut self, outcome: Outcome, now: Millis, leader: &LeaderClient) -> Vec<Event> {
        let Outcome { target, uid, changed_at, result } = outcome;
        let Some(entry) = self.entries.get_mut(&target).filter(|entry| entry.uid == uid) else { return Vec::new() };
        match result {
            Ok((version, stored, transitions)) => {
                leader.health.status_lag.observe((now - changed_at) as f64 / 1000.0);
                entry.written = Some((version, stored));
                let event = |transition| Event::of_transition(&target, &uid, version, transition);
                let events = transitions.into_iter().map(event).collect();
                self.schedule.end_write(target, now);
                events
            }
            Err(failure) => {
                // After a restore of etcd, the version of our last write no longer exists.
                if failure.is(409) {
                    entry.written = None;
                }
                entry.meter_stored_at = Some(now - METER_STORED_EVERY);
                if let Some(rest) = failure.retry_after {
                    self.schedule.hold(rest.as_millis().try_into().unwrap_or(Millis::MAX), now);
                }
                if self.schedule.fail_write(target.clone(), changed_at, now) && !failure.is(404) && !failure.is(409) {
                    tracing::warn!(object = %target, %failure, "cannot write a status; trying again");
                }
                Vec::new()
            }
        }
    }
}
