//! Carries out the ledger's effects, a bounded number at a time.

mod events;
mod eviction;
mod lanes;
pub(crate) mod lookups;
mod marks;
pub(crate) mod pods;
mod termination;

use std::sync::Arc;

use futures::future::BoxFuture;
use kube::Client;
use sparkquota_footprint::Uid;
use sparkquota_ledger::{Change, Effect, Mark, Outcome};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

pub(crate) use events::Event;
use eviction::Evictor;
use lanes::Lanes;
use pods::PodJob;

use crate::api::Failure;
use crate::lease::Leadership;
use crate::series::Board;
use crate::{Health, View};

/// The right to write, for one term.
#[derive(Clone)]
pub(crate) struct Pen {
    pub client: Client,
    pub health: Arc<Health>,
    pub board: Arc<Board>,
    pub identity: Arc<str>,
    pub leadership: Leadership,
    pub term: (Uid, i32),
}

impl Pen {
    pub fn is_valid(&self) -> bool {
        self.leadership.term().is_some_and(|term| (term.lease, term.number) == self.term)
    }

    /// The chart's policy refuses an edit of a pod that names an earlier term.
    pub fn field_manager(&self) -> String {
        format!("sparkquota:{}:{}", self.term.0, self.term.1)
    }

    /// Sends one write, unless the term is over. Then it waits for the engine to drop it.
    pub async fn once<T>(&self, kind: &str, write: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        if !self.is_valid() {
            return std::future::pending().await;
        }
        let outcome = write.await;
        self.health.count_write(kind, &outcome);
        outcome
    }
}

/// What a finished job has to tell the ledger, and the cluster's users.
#[derive(Default)]
pub(crate) struct Aftermath {
    pub change: Option<Change>,
    /// How the write of this pod ended.
    pub write: Option<(Uid, Outcome)>,
    pub events: Vec<Event>,
    /// The rest of a job that must wait, and so gives up its place.
    pub later: Option<BoxFuture<'static, Aftermath>>,
}

type Job = BoxFuture<'static, Aftermath>;

/// Three kinds of work, apart, so that a flood of events delays no release.
pub(crate) struct Writer {
    pods: Lanes<PodJob>,
    /// Loans of reservations, and time limits.
    controls: Lanes<Job>,
    /// Events, and the labels of waiting drivers.
    news: Lanes<Job>,
    /// Writes being repeated, and the requests that they may have open at once.
    lingering: JoinSet<Aftermath>,
    repeats: Arc<Semaphore>,
}

impl Default for Writer {
    fn default() -> Self {
        Self {
            pods: Lanes::new(32, 8),
            controls: Lanes::new(4, 2),
            news: Lanes::new(2, 1),
            lingering: JoinSet::new(),
            repeats: Arc::new(Semaphore::new(8)),
        }
    }
}

impl Writer {
    pub fn submit(&mut self, effect: Effect, view: &View, pen: &Pen) {
        let job = match effect {
            Effect::Release(release) => PodJob::Release(release),
            Effect::Evict(eviction) => PodJob::Evict(Evictor::new(eviction)),
            Effect::Verify { pod, was_release } => PodJob::Verify { pod, was_release },
            Effect::Notify(notice) => return self.announce(Event::of(&notice), pen),
            Effect::Mark(marked) => {
                let (pod, mark) = *marked;
                let (namespace, is_news) = (pod.namespace.clone(), matches!(mark, Mark::Waiting { .. }));
                let job = Box::pin(marks::write(pen.clone(), pod, mark));
                return if is_news { self.push_news(namespace, job, pen) } else { self.controls.push(namespace, job) };
            }
            Effect::Terminate(ending) => {
                let quota = view.quotas.get(&ending.quota).map(|quota| quota.record.uid.clone());
                let namespace = ending.driver.namespace.clone();
                return self.controls.push(namespace, Box::pin(termination::carry_out(pen.clone(), ending, quota)));
            }
            Effect::Abandoned(driver) => {
                pen.board.counters.count_abandoned(&driver.quota, driver.gateway);
                let quota = view.quotas.get(&driver.quota).map(|quota| quota.record.uid.as_str());
                return Event::of_abandoned(&driver, quota).into_iter().for_each(|event| self.announce(event, pen));
            }
        };
        self.pods.push(job.pod().namespace.clone(), job);
    }

    pub fn announce(&mut self, event: Event, pen: &Pen) {
        self.push_news(event.namespace.clone(), Box::pin(event.send(pen.clone())), pen);
    }

    fn push_news(&mut self, namespace: Arc<str>, job: Job, pen: &Pen) {
        const MOST_QUEUED: usize = 1000;
        if self.news.queued(&namespace) < MOST_QUEUED {
            self.news.push(namespace, job);
        } else {
            pen.health.dropped_events.inc();
        }
    }

    pub fn dispatch(&mut self, pen: &Pen) {
        self.pods.dispatch(|job| pods::carry_out(pen.clone(), job, self.repeats.clone()));
        self.controls.dispatch(|job| job);
        self.news.dispatch(|job| job);
    }

    /// Nothing is lost if this is cancelled.
    pub async fn finished(&mut self) -> Aftermath {
        let mut done = tokio::select! {
            Some(Ok(done)) = self.lingering.join_next() => done,
            done = self.pods.finished() => done,
            done = self.controls.finished() => done,
            done = self.news.finished() => done,
        };
        if let Some(later) = done.later.take() {
            self.lingering.spawn(later);
        }
        done
    }
}
