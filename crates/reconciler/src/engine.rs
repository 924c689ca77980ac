//! The operator's one loop: take in what happened, and if we lead, act on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use kube::Client;
use parking_lot::{Mutex, MutexGuard};
use sparkquota_ledger::{Ledger, Millis};
use tokio::time::{Instant, sleep_until};

use crate::enforcement::Enforcer;
use crate::history::{HistorySettings, HistoryWriter};
use crate::leader_client::LeaderClient;
use crate::lease::Election;
use crate::outages::Outages;
use crate::series::SeriesRegistry;
use crate::status::{Outcome, StatusWriter};
use crate::templates::TemplateWriter;
use crate::write::lookups::Lookups;
use crate::write::{JobResult, Writer};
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
    pub metrics: Arc<SeriesRegistry>,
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
    statuses: StatusWriter,
    enforcer: Enforcer,
    history: HistoryWriter,
    templates: TemplateWriter,
    writer: Writer,
    lookups: Lookups,
    /// While we lead.
    leader: Option<LeaderClient>,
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
        let statuses = StatusWriter::default();
        let shared = Arc::new(Shared {
            health: Arc::new(health),
            metrics: statuses.metrics.clone(),
            ledger: observer.view.ledger.clone(),
            loaded: AtomicBool::new(false),
            started: Instant::now(),
            heartbeat: AtomicU64::new(0),
        });
        let enforcer = Enforcer::new(settings.report_only);
        Ok(Self {
            shared,
            history: HistoryWriter::new(&settings.history),
            settings,
            config,
            lookups: Lookups::new(client.clone()),
            client,
            observer,
            statuses,
            enforcer,
            templates: TemplateWriter::default(),
            writer: Writer::default(),
            leader: None,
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
        if outcome.is_ok() && self.leader.is_some() {
            self.observer.absorb();
            let now = self.observer.view.now;
            self.history.end_term(now);
            self.statuses.end_term(now);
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
                Some(Ok(outcome)) = self.statuses.writes.join_next() => self.finish_status(outcome),
                Some(Ok(result)) = self.enforcer.tasks.join_next() => self.enforcer.finish(result, &mut self.observer.view),
                Some(done) = self.history.finished() => self.history.finish(done, &mut self.observer.view),
                Some(done) = self.templates.finished() => self.templates.finish(done),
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
            self.settings.pace.count(self.observer.view.pod_changes, self.observer.view.now);
            self.outages.report(&mut self.observer, &self.shared.health, self.shared.is_loaded())?;
            let due = self.step(election);
            if let Some(since) = self.ending_since
                && (self.leader.is_none() || (self.history.is_idle(since + 1) && self.statuses.is_idle(since)))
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

    fn finish_job(&mut self, done: JobResult) {
        let view = &self.observer.view;
        if let Some(change) = done.change {
            view.ledger().apply(change, view.now);
        }
        if let Some((pod, outcome)) = done.write {
            view.ledger().finish_write(pod, outcome);
        }
        if let Some(leader) = &self.leader {
            for event in done.events {
                self.writer.announce(event, leader);
            }
        }
    }

    fn finish_status(&mut self, outcome: Outcome) {
        let Some(leader) = &self.leader else { return };
        for event in self.statuses.finish(outcome, self.observer.now(), leader) {
            self.writer.announce(event, leader);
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
        if self.leader.take_if(|leader| blind || !leader.is_valid()).is_some() {
            self.stand_down();
        }
        let view = &mut self.observer.view;
        self.statuses.observe(view, self.leader.is_some());
        self.history.follow(view, blind_since);
        if blind || !view.is_whole() {
            return None;
        }
        if !self.shared.loaded.swap(true, Ordering::Relaxed) {
            tracing::info!(quotas = view.quotas.len(), pools = view.pools.len(), "loaded the cluster");
        }
        if let Some(term) = leadership.term().filter(|_| self.leader.is_none()) {
            tracing::info!(term = term.number, "leading");
            self.shared.health.leader.set(1);
            self.leader = Some(LeaderClient {
                client: self.client.clone(),
                health: self.shared.health.clone(),
                metrics: self.shared.metrics.clone(),
                identity: self.settings.identity.as_str().into(),
                leadership: leadership.clone(),
                term: (term.lease, term.number),
            });
        }
        self.statuses.restore_meters(view);
        if !self.settings.report_only {
            let lookups = view.ledger().take_lookups();
            self.lookups.submit(lookups);
        }
        let dirty_namespaces = std::mem::take(&mut view.dirty_namespaces);
        let Some(leader) = &self.leader else {
            // A new leader checks every namespace.
            view.templates.take_changed();
            return None;
        };
        let templates_due = self.templates.run(view, leader);

        let enforces = !self.settings.report_only && !view.enforcing.is_empty();
        if enforces && self.barrier.is_none() {
            self.barrier = Some(self.observer.relist());
            self.observer.follow(Source::ResourceQuotas);
        }
        let view = &self.observer.view;
        let mut due = self.history.run(view, leader).into_iter().chain(templates_due).min();
        let is_informed = self.barrier.is_none_or(|ticket| view.ticket >= ticket) && !self.history.holds_releases(view);
        if !self.settings.report_only && is_informed {
            let effects = view.ledger().act();
            for effect in effects {
                self.writer.submit(effect, view, leader);
            }
            due = view.ledger().next_deadline().into_iter().chain(due).min();
        }
        self.writer.dispatch(leader);
        self.enforcer.run(view, dirty_namespaces, leader);
        if !self.enforcer.is_informed(view) {
            return due;
        }
        self.statuses.publish(view, &self.enforcer, &self.history, leader);
        self.statuses.next_due().into_iter().chain(due).min()
    }

    fn stand_down(&mut self) {
        tracing::warn!("no longer leading");
        self.shared.health.leader.set(0);
        (self.writer, self.barrier) = (Writer::default(), None);
        self.templates = TemplateWriter::default();
        self.enforcer.stand_down();
        self.history.stand_down(&self.shared.health);
        self.statuses.stand_down(self.observer.view.now);
        self.observer.view.ledger().stand_down();
    }
}
