//! Carries out the ledger's effects, a bounded number at a time.

mod events;
mod eviction;
mod lanes;
pub(crate) mod lookups;
mod marks;
mod paths;
pub(crate) mod pods;
mod termination;

use std::sync::Arc;

use futures::future::BoxFuture;

use sparkquota_footprint::Uid;
use sparkquota_ledger::{Change, Effect, Mark, Outcome};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

pub(crate) use events::Event;
use eviction::Evictor;
use lanes::Lanes;
use pods::PodJob;

use crate::View;
use crate::leader_client::LeaderClient;

/// What a finished job has to tell the ledger, and the cluster's users.
#[derive(Default)]
pub(crate) struct JobResult {
    pub change: Option<Change>,
    /// How the write of this pod ended.
    pub write: Option<(Uid, Outcome)>,
    pub events: Vec<Event>,
    /// The rest of a job that must wait, and so gives up its place.
    pub later: Option<BoxFuture<'static, JobResult>>,
}

type Job = BoxFuture<'static, JobResult>;

/// Three kinds of work, apart, so that a flood of events delays no release.
pub(crate) struct Writer {
    pods: Lanes<PodJob>,
    /// Loans of reservations, and time limits.
    controls: Lanes<Job>,
    /// Events, and the labels of waiting drivers.
    news: Lanes<Job>,
    /// Writes being repeated, and the requests that they may have open at once.
    retries: JoinSet<JobResult>,
    repeats: Arc<Semaphore>,
}

impl Default for Writer {
    fn default() -> Self {
        Self {
            pods: Lanes::new(32, 8),
            controls: Lanes::new(4, 2),
            news: Lanes::new(2, 1),
            retries: JoinSet::new(),
            repeats: Arc::new(Semaphore::new(8)),
        }
    }
}

impl Writer {
    pub fn submit(&mut self, effect: Effect, view: &View, leader: &LeaderClient) {
        let job = match effect {
            Effect::Release(release) => PodJob::Release(release),
            Effect::Evict(eviction) => PodJob::Evict(Evictor::new(eviction)),
            Effect::Verify { pod, was_release } => PodJob::Verify { pod, was_release },
            Effect::Notify(notice) => return self.announce(Event::of(&notice), leader),
            Effect::Mark(marked) => {
                let (pod, mark) = *marked;
                let (namespace, is_news) = (pod.namespace.clone(), matches!(mark, Mark::Waiting { .. }));
                let job = Box::pin(marks::write(leader.clone(), pod, mark));
                return if is_news {
                    self.push_news(namespace, job, leader)
                } else {
                    self.controls.push(namespace, job)
                };
            }
            Effect::Terminate(ending) => {
                let quota = view.quotas.get(&ending.quota).map(|quota| quota.record.uid.clone());
                let namespace = ending.driver.namespace.clone();
                return self.controls.push(namespace, Box::pin(termination::carry_out(leader.clone(), ending, quota)));
            }
            Effect::Abandoned(driver) => {
                leader.metrics.counters.count_abandoned(&driver.quota, driver.gateway);
                let quota = view.quotas.get(&driver.quota).map(|quota| quota.record.uid.as_str());
                return Event::of_abandoned(&driver, quota).into_iter().for_each(|event| self.announce(event, leader));
            }
        };
        self.pods.push(job.pod().namespace.clone(), job);
    }

    pub fn announce(&mut self, event: Event, leader: &LeaderClient) {
        self.push_news(event.namespace.clone(), Box::pin(event.send(leader.clone())), leader);
    }

    fn push_news(&mut self, namespace: Arc<str>, job: Job, leader: &LeaderClient) {
        const MOST_QUEUED: usize = 1000;
        if self.news.queued(&namespace) < MOST_QUEUED {
            self.news.push(namespace, job);
        } else {
            leader.health.dropped_events.inc();
        }
    }

    pub fn dispatch(&mut self, leader: &LeaderClient) {
        self.pods.dispatch(|job| pods::carry_out(leader.clone(), job, self.repeats.clone()));
        self.controls.dispatch(|job| job);
        self.news.dispatch(|job| job);
    }

    /// Nothing is lost if this is cancelled.
    pub async fn finished(&mut self) -> JobResult {
        let mut done = tokio::select! {
            Some(Ok(done)) = self.retries.join_next() => done,
            done = self.pods.finished() => done,
            done = self.controls.finished() => done,
            done = self.news.finished() => done,
        };
        if let Some(later) = done.later.take() {
            self.retries.spawn(later);
        }
        done
    }
}
