//! Decides when each status is written.
//!
//! The first change after a quiet spell goes out at once. Later ones wait for a pause that doubles while changes keep
//! coming. What moves without any change of the quota's own (shares, room in a pool, the meter) trickles out slowly.

mod conditions;
pub mod metering;
mod render;
mod stored;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use serde_json::json;
use sparkquota_crd::SparkQuotaStatus;
use sparkquota_ledger::{MAX_DEPTH, Meter, Millis, QuotaKey, Starvation};
use tokio::task::JoinSet;

pub(crate) use conditions::Kind;
pub use render::read_wait;
use stored::{Stored, Transition};

use crate::View;
use crate::api::{self, Failure};
use crate::enforcement::Enforcer;
use crate::series::{Board, Sheet};
use crate::write::{Event, Pen};

const SHORTEST_PAUSE: Millis = 100;
const LONGEST_PAUSE: Millis = 3200;
const IN_FLIGHT: usize = 8;
/// Reports made in one step of the engine, so that releases never wait long behind them.
const RENDERS_PER_STEP: usize = 32;
/// Each second, how many statuses are looked over for slow changes, and how many of those are written.
const SWEPT_PER_SECOND: usize = 500;
const TRICKLE_PER_SECOND: usize = 20;
/// How often a running meter is refreshed in the metrics, and in the status.
const METER_SHOWN_EVERY: Millis = 15_000;
const METER_STORED_EVERY: Millis = 60_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    Quota(QuotaKey),
    Pool(String),
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Quota(key) => write!(f, "quota {key}"),
            Self::Pool(name) => write!(f, "pool {name}"),
        }
    }
}

#[derive(Default)]
struct Entry {
    uid: String,
    /// The resource version at which `stored` was true.
    version: u64,
    stored: Stored,
    /// The generation last seen, and the fingerprint last sent.
    generation: i64,
    sent: u64,
    /// The meter and clocks as last stored, by whichever leader.
    inheritance: Option<Box<(Option<Meter>, Starvation)>>,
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

pub(crate) struct Outcome {
    target: Target,
    uid: String,
    changed_at: Millis,
    result: Result<(u64, Stored, Vec<Transition>), Failure>,
}

#[derive(Default)]
pub(crate) struct Publisher {
    pub board: Arc<Board>,
    entries: BTreeMap<Target, Entry>,
    due: BTreeSet<(Millis, Target)>,
    trickle: VecDeque<Target>,
    /// Entries whose inheritance the ledger has yet to take up.
    heirs: BTreeSet<Target>,
    /// Where the last sweep stopped.
    swept: Option<Target>,
    next_sweep: Millis,
    pub writes: JoinSet<Outcome>,
}

impl Publisher {
    /// Takes note of the quotas and pools that the watches have shown anew. Returns the quotas that are gone.
    pub fn observe(&mut self, view: &mut View, leading: bool) -> Vec<QuotaKey> {
        let mut gone = Vec::new();
        for target in std::mem::take(&mut view.touched) {
            let seen = match &target {
                Target::Quota(key) => {
                    view.quotas.get_mut(key).map(|it| (&it.uid, it.version, it.generation, it.status.take()))
                }
                Target::Pool(name) => {
                    view.pools.get_mut(name).map(|it| (&it.uid, it.version, it.generation, it.status.take()))
                }
            };
            let Some((uid, version, generation, status)) = seen else {
                self.entries.remove(&target);
                self.heirs.remove(&target);
                self.board.post(&target, None);
                gone.extend(if let Target::Quota(key) = target { Some(key) } else { None });
                continue;
            };
            let entry = self.entries.entry(target.clone()).or_default();
            let is_new = entry.uid != *uid;
            if is_new {
                *entry = Entry { uid: uid.clone(), ..Entry::default() };
            }
            // An event from before our last write must not undo what we know of that write.
            if let Some(status) = status.filter(|_| version >= entry.version) {
                if version > entry.version {
                    (entry.version, entry.stored) = (version, Stored::of(&status));
                }
                entry.inheritance = Some(Box::new((metering::meter(&status), metering::starvation(&status))));
                if is_new || !leading {
                    self.heirs.insert(target.clone());
                }
            }
            // The echo of our own write is no change. Taken for one, it would let a pool's members write without pause.
            if std::mem::replace(&mut entry.generation, generation) != generation
                || entry.stored.fingerprint != entry.sent
            {
                self.mark(target, view.now);
            }
        }
        std::mem::take(&mut view.affected).into_iter().for_each(|key| self.mark(Target::Quota(key), view.now));
        gone
    }

    /// Hands the ledger what earlier leaders metered. The view must be whole, as the gap is billed from its pods.
    pub fn inherit(&mut self, view: &View) {
        while let Some(target) = self.heirs.pop_first() {
            if let (Target::Quota(key), Some(inheritance)) =
                (&target, self.entries.get(&target).and_then(|entry| entry.inheritance.clone()))
            {
                view.ledger().resume(key, inheritance.0, inheritance.1);
            }
        }
    }

    pub fn stand_down(&mut self, now: Millis) {
        self.writes = JoinSet::new();
        self.board.clear();
        self.entries.values_mut().for_each(|entry| (entry.in_flight, entry.changed_at) = (false, None));
        self.due.clear();
        // If its view was stale, so was what it metered.
        self.heirs.extend(self.entries.keys().cloned());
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

    pub fn publish(&mut self, view: &View, enforcer: &Enforcer, pen: &Pen) {
        let changed = view.ledger().take_changed();
        for key in changed {
            let pool = view.quotas.get(&key).and_then(|quota| quota.rules.sharing.parent.as_ref());
            let pools = std::iter::successors(pool, |pool| view.pools.get(*pool)?.rules.sharing.parent.as_ref());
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
            let idle = self.entries.get_mut(&target).filter(|entry| !entry.in_flight);
            let Some(changed_at) = idle.and_then(|entry| entry.changed_at.take()) else { continue };
            if let Some((status, next)) = self.refresh(&target, view, enforcer) {
                self.write(target, status, next, changed_at, view.now, pen.clone());
            }
        }
    }

    /// Updates the metrics, and returns the status if it should be written.
    fn refresh(&mut self, target: &Target, view: &View, enforcer: &Enforcer) -> Option<(SparkQuotaStatus, Stored)> {
        let entry = self.entries.get_mut(target)?;
        let rendered = render::render(target, view, enforcer, &entry.stored)?;
        self.board.post(target, Some(rendered.sheet));
        (entry.rendered_at, entry.pool_revision, entry.busy) = (view.now, view.ledger().pool_revision(), rendered.busy);
        if entry.written_at == 0 && rendered.busy {
            // A new leader does not rewrite every busy quota at once for the meter's sake.
            entry.written_at = view.now - LONGEST_PAUSE;
        }
        let next = Stored::of(&rendered.status);
        let meter_is_due = rendered.busy && view.now - entry.written_at >= METER_STORED_EVERY;
        (next.fingerprint != entry.stored.fingerprint || meter_is_due).then_some((rendered.status, next))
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
        status: SparkQuotaStatus,
        next: Stored,
        changed_at: Millis,
        now: Millis,
        pen: Pen,
    ) {
        let Some(entry) = self.entries.get_mut(&target) else { return };
        let was_quiet = changed_at - entry.written_at > entry.pause;
        entry.pause = if was_quiet { SHORTEST_PAUSE } else { (entry.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE) };
        (entry.in_flight, entry.written_at, entry.sent) = (true, now, next.fingerprint);
        let (uid, transitions) = (entry.uid.clone(), entry.stored.transitions(&next, &status));
        let (kind, scope, name) = match &target {
            Target::Quota(key) => ("SparkQuota", format!("namespaces/{}/sparkquotas", key.namespace), &*key.name),
            Target::Pool(name) => ("SparkQuotaPool", "sparkquotapools".to_owned(), name.as_str()),
        };
        let path = format!(
            "/apis/sparkquota.io/v1alpha1/{scope}/{name}/status?fieldManager=sparkquota&fieldValidation=Ignore"
        );
        // With the version, it cannot land on a newer object, nor over what a newer leader wrote.
        let metadata = json!({"name": name, "uid": uid, "resourceVersion": entry.version.to_string()});
        let object =
            json!({"apiVersion": "sparkquota.io/v1alpha1", "kind": kind, "metadata": metadata, "status": status});
        self.writes.spawn(async move {
            let written = pen.once("status", api::replace(&pen.client, &path, &object)).await;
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
                if version >= entry.version {
                    (entry.version, entry.stored) = (version, stored);
                }
                let event = |Transition { reason, warning, message }| {
                    Event::about(&target, &uid, version, reason, warning, message)
                };
                events.extend(transitions.into_iter().map(event));
            }
            Err(failure) => {
                if !failure.is(404) && !failure.is(409) && entry.pause < LONGEST_PAUSE {
                    tracing::warn!(object = %target, %failure, "cannot write a status; trying again");
                }
                (entry.changed_at, entry.written_at) = (Some(changed_at), now);
            }
        }
        if entry.changed_at.is_some() {
            self.due.insert((now.max(entry.written_at + entry.pause), target));
        }
        events
    }
}
