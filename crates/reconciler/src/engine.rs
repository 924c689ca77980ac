//! The operator's one loop: take in what happened, and if we lead, act on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use kube::Client;
use parking_lot::{Mutex, MutexGuard};
use sparkquota_ledger::{Ledger, Millis};
use tokio::time::{Instant, sleep_until};

use crate::enforcement::Enforcer;
use crate::history::{Historian, HistorySettings};
use crate::lease::Election;
use crate::outages::Outages;
use crate::series::Board;
use crate::status::{Outcome, Publisher};
use crate::templates::Templater;
use crate::write::lookups::Lookups;
use crate::write::{Aftermath, Pen, Writer};
use crate::{Health, Observer, Pace, Source};

/// The longest that the ledger's timers go unchecked.
const TICK: Millis = 250;
/// The ledger is locked for milliseconds at a time. Past this, the webhook answers without it.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);
/// How long a leader that is told to stop goes on, to store its hours. Releases go on meanwhile.
const LONGEST_ENDING: Duration = Duration::from_secs(8);

pub struct Settings {
    /// Where the lease is.
    pub namespace: String,
    pub identity: String,
    pub lease: Duration,
    /// For how long a deleted quota or pool stays in force.
    pub grace_seconds: u32,
    /// Never change a pod or a namespace.
    pub report_only: bool,
    pub pace: Pace,
    pub history: HistorySettings,
}

/// What the HTTP servers read from the engine.
pub struct Shared {
    pub health: Arc<Health>,
    pub board: Arc<Board>,
    ledger: Arc<Mutex<Ledger>>,
    loaded: AtomicBool,
    started: Instant,
    /// When the loop last ran, in seconds after `started`.
    heartbeat: AtomicU64,
}

impl Shared {
    pub fn is_loaded(&self) -> bool {
        self.loaded.load(Ordering::Relaxed)
    }

    /// A cluster that cannot be reached is no reason for a restart; a loop that has stopped is.
    pub fn is_alive(&self) -> bool {
        self.started.elapsed().as_secs() < self.heartbeat.load(Ordering::Relaxed) + 60
    }

    /// `None` until the cluster is loaded. It may block, so not on a thread that serves other requests.
    pub fn ledger(&self) -> Option<MutexGuard<'_, Ledger>> {
        if self.is_loaded() { self.ledger.try_lock_for(LOCK_PATIENCE) } else { None }
    }
}

pub struct Engine {
    pub shared: Arc<Shared>,
    settings: Settings,
    config: kube::Config,
    client: Client,
    observer: Observer,
    publisher: Publisher,
    enforcer: Enforcer,
    historian: Historian,
    templater: Templater,
    writer: Writer,
    lookups: Lookups,
    /// While we lead.
    pen: Option<Pen>,
    /// The list of pods that shows all that earlier leaders wrote.
    barrier: Option<u64>,
    outages: Outages,
    /// When it was told to stop.
    ending_since: Option<Millis>,
}

impl Engine {
    pub fn new(config: &kube::Config, settings: Settings, health: Health) -> Result<Self, kube::Error> {
        // kube's own retries would go on past the end of a term, and hide whether an attempt may have succeeded.
        let mut config = config.clone();
        config.default_retry = false;
        config.read_timeout = Some(settings.lease * 2 + Duration::from_secs(10));
        let client = Client::try_from(config.clone())?;
        let mut observer = Observer::start(client.clone(), None, settings.lease * 2);
        observer.view.grace = Millis::from(settings.grace_seconds) * 1000;
        if !settings.report_only {
            observer.follow(Source::Namespaces);
        }
        observer.follow(Source::Templates);
        let publisher = Publisher::default();
        let shared = Arc::new(Shared {
            health: Arc::new(health),
            board: publisher.board.clone(),
            ledger: observer.view.ledger.clone(),
            loaded: AtomicBool::new(false),
            started: Instant::now(),
            heartbeat: AtomicU64::new(0),
        });
        let enforcer = Enforcer::new(settings.report_only);
        Ok(Self {
            shared,
            historian: Historian::new(&settings.history),
            settings,
            config,
            lookups: Lookups::new(client.clone()),
            client,
            observer,
            publisher,
            enforcer,
            templater: Templater::default(),
            writer: Writer::default(),
            pen: None,
            barrier: None,
            outages: Outages::default(),
            ending_since: None,
        })
    }

    /// Runs until `shutdown`. An error is one line that says what to set up.
    pub async fn run(mut self, shutdown: impl Future<Output = ()>) -> Result<(), String> {
        let Settings { namespace, identity, lease, .. } = &self.settings;
        let mut election = Election::start(self.config.clone(), namespace, identity.clone(), *lease)
            .map_err(|error| format!("cannot start the leader election: {error}"))?;
        let outcome = tokio::select! {
            outcome = self.work(&mut election) => outcome,
            () = shutdown => Ok(()),
        };
        if outcome.is_ok() && self.pen.is_some() {
            self.observer.absorb();
            let now = self.observer.view.now;
            self.historian.end_term(now);
            self.publisher.end_term(now);
            self.ending_since = Some(now);
            if tokio::time::timeout(LONGEST_ENDING, self.work(&mut election)).await.is_err() {
                tracing::warn!("stopping before all history is stored; a standby stores the rest");
            }
        }
        // Our writes end before the lease is freed.
        drop(self);
        election.resign().await;
        outcome
    }

    /// Returns on a problem of set-up, or once it was told to stop and has stored all.
    async fn work(&mut self, election: &mut Election) -> Result<(), String> {
        let mut leadership = election.leadership.clone();
        let mut wake = std::pin::pin!(sleep_until(Instant::now()));
        loop {
            tokio::select! {
                () = self.observer.listen() => {}
                done = self.writer.finished() => self.finish_job(done),
                done = self.lookups.finished() => self.finish_job(done),
                Some(Ok(outcome)) = self.publisher.writes.join_next() => self.finish_status(outcome),
                Some(Ok(finding)) = self.enforcer.tasks.join_next() => self.enforcer.finish(finding, &mut self.observer.view),
                Some(done) = self.historian.finished() => self.historian.finish(done, &mut self.observer.view),
                Some(done) = self.templater.finished() => self.templater.finish(done),
                Ok(()) = leadership.0.changed() => {}
                () = &mut wake => {}
                failure = election.refusal() => {
                    let namespace = &self.settings.namespace;
                    return Err(format!(
                        "cannot take part in leader election ({failure}): create the namespace {namespace:?} and \
                         allow leases in it, or name another with --namespace"
                    ));
                }
            }
            self.observer.absorb();
            self.settings.pace.count(self.observer.view.churn, self.observer.view.now);
            self.outages.report(&mut self.observer, &self.shared.health, self.shared.is_loaded())?;
            let due = self.step(election);
            if let Some(since) = self.ending_since
                && (self.pen.is_none() || (self.historian.is_idle(since + 1) && self.publisher.is_idle(since)))
            {
                return Ok(());
            }
            let pause = due.map_or(TICK, |due| (due - self.observer.view.now).clamp(0, TICK));
            let next = Instant::now() + Duration::from_millis(pause.unsigned_abs());
            if wake.is_elapsed() || next < wake.deadline() {
                wake.as_mut().reset(next);
            }
        }
    }

    fn finish_job(&mut self, done: Aftermath) {
        let view = &self.observer.view;
        if let Some(change) = done.change {
            view.ledger().apply(change, view.now);
        }
        if let Some((pod, outcome)) = done.write {
            view.ledger().finish_write(pod, outcome);
        }
        if let Some(pen) = &self.pen {
            done.events.into_iter().for_each(|event| self.writer.announce(event, pen));
        }
    }

    fn finish_status(&mut self, outcome: Outcome) {
        let Some(pen) = &self.pen else { return };
        for event in self.publisher.finish(outcome, self.observer.now(), pen) {
            self.writer.announce(event, pen);
        }
    }

    /// Returns when a decision or a status is next due.
    fn step(&mut self, election: &Election) -> Option<Millis> {
        let leadership = &election.leadership;
        self.shared.heartbeat.store(self.shared.started.elapsed().as_secs(), Ordering::Relaxed);
        // A leader that cannot see makes way for one that can, and neither releases nor bills meanwhile.
        let blind_since = self.observer.view.blind_since(self.settings.lease * 2);
        let blind = blind_since.is_some();
        let fit = !blind && (self.shared.is_loaded() || self.observer.view.is_whole());
        election.report_fitness(fit);
        if self.pen.take_if(|pen| blind || !pen.is_valid()).is_some() {
            self.stand_down();
        }
        let view = &mut self.observer.view;
        self.publisher.observe(view, self.pen.is_some());
        self.historian.follow(view, blind_since);
        if blind || !view.is_whole() {
            return None;
        }
        if !self.shared.loaded.swap(true, Ordering::Relaxed) {
            tracing::info!(quotas = view.quotas.len(), pools = view.pools.len(), "loaded the cluster");
        }
        if let Some(term) = leadership.term().filter(|_| self.pen.is_none()) {
            tracing::info!(term = term.number, "leading");
            self.shared.health.leader.set(1);
            self.pen = Some(Pen {
                client: self.client.clone(),
                health: self.shared.health.clone(),
                board: self.shared.board.clone(),
                identity: self.settings.identity.as_str().into(),
                leadership: leadership.clone(),
                term: (term.lease, term.number),
            });
        }
        self.publisher.inherit(view);
        if !self.settings.report_only {
            let lookups = view.ledger().take_lookups();
            self.lookups.submit(lookups);
        }
        let remarked = std::mem::take(&mut view.remarked);
        let Some(pen) = &self.pen else {
            // A new leader checks every namespace.
            view.templates.take_changed();
            return None;
        };
        let templates_due = self.templater.run(view, pen);

        let enforces = !self.settings.report_only && !view.enforcing.is_empty();
        if enforces && self.barrier.is_none() {
            self.barrier = Some(self.observer.relist());
            self.observer.follow(Source::ResourceQuotas);
        }
        let view = &self.observer.view;
        let mut due = self.historian.run(view, pen).into_iter().chain(templates_due).min();
        let is_informed =
            self.barrier.is_none_or(|ticket| view.ticket >= ticket) && !self.historian.holds_releases(view);
        if !self.settings.report_only && is_informed {
            let effects = view.ledger().act();
            effects.into_iter().for_each(|effect| self.writer.submit(effect, view, pen));
            due = view.ledger().next_deadline().into_iter().chain(due).min();
        }
        self.writer.dispatch(pen);
        self.enforcer.run(view, remarked, pen);
        if !self.enforcer.is_informed(view) {
            return due;
        }
        self.publisher.publish(view, &self.enforcer, &self.historian, pen);
        self.publisher.next_due().into_iter().chain(due).min()
    }

    fn stand_down(&mut self) {
        tracing::warn!("no longer leading");
        self.shared.health.leader.set(0);
        (self.writer, self.barrier) = (Writer::default(), None);
        self.templater = Templater::default();
        self.enforcer.stand_down();
        self.historian.stand_down(&self.shared.health);
        self.publisher.stand_down(self.observer.view.now);
        self.observer.view.ledger().stand_down();
    }
}
