//! Stores history while we lead. Packing and unpacking run on another thread, so that no release waits for them.

mod log;
pub mod objects;
mod store;

use sparkquota_history::{Known, Limits, Recorder, Updated};
use sparkquota_ledger::{CpuSample, Millis, QuotaKey};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use store::ApiStore;

use crate::leader_client::LeaderClient;
use crate::{Health, View, cpu_use};

/// Updates under way at once: as a rule, and while the process stops.
const AT_ONCE: usize = 3;
const AT_ONCE_WHILE_ENDING: usize = 16;
/// The API server answers the first list of each new kind with 429, and fills its cache within a second.
const LISTS_EXCUSED: usize = 3;

pub struct HistorySettings {
    /// In bytes.
    pub cap: usize,
    /// A namespace costs one write in this many seconds. Cpu use is sampled twice as often.
    pub seconds: u32,
    pub runtime: Handle,
}

pub(crate) enum Done {
    Updated(Updated),
    Listed(Result<Vec<Known>, String>),
    /// `None` if the cluster has no metrics to give.
    Sampled(Option<CpuSample>),
}

/// What is kept for one term.
#[derive(Default)]
struct Term {
    updates: usize,
    /// `None` while one is under way.
    next_list: Option<Millis>,
    next_sample: Option<Millis>,
    /// In a row.
    failed_lists: usize,
    next_gauges: Millis,
    is_ending: bool,
}

pub(crate) struct HistoryWriter {
    recorder: Recorder,
    pause: Millis,
    runtime: Handle,
    term: Option<Term>,
    tasks: JoinSet<Done>,
}

impl HistoryWriter {
    pub fn new(settings: &HistorySettings) -> Self {
        let pause = Millis::from(settings.seconds) * 1000;
        let recorder = Recorder::new(Limits { cap: settings.cap, pause });
        Self { recorder, pause, runtime: settings.runtime.clone(), term: None, tasks: JoinSet::new() }
    }

    /// On every replica. `blind_since` is given once pods have been out of sight for long.
    pub fn follow(&mut self, view: &View, blind_since: Option<Millis>) {
        match blind_since {
            Some(since) => self.recorder.pause(&mut view.ledger(), since),
            None if view.is_whole() || !self.recorder.is_paused() => self.recorder.follow(&mut view.ledger()),
            None => {}
        }
    }

    /// Starts what is due. Returns when something next is.
    pub fn run(&mut self, view: &View, leader: &LeaderClient) -> Option<Millis> {
        let now = view.now;
        let term = self.term.get_or_insert_with(|| {
            let statuses = view.quotas.iter().map(|(key, quota)| (key.clone(), quota.record.meter.clone()));
            self.recorder.lead(&mut view.ledger(), statuses);
            Term { next_list: Some(now), next_sample: Some(now + self.pause / 4), ..Term::default() }
        });
        if !self.recorder.has_learned() && term.next_list.take_if(|due| *due <= now).is_some() {
            let client = leader.client.clone();
            self.tasks.spawn_on(async move { Done::Listed(store::list_known(&client).await) }, &self.runtime);
        }
        if term.next_sample.take_if(|due| *due <= now).is_some() {
            let client = leader.client.clone();
            self.tasks.spawn_on(async move { Done::Sampled(cpu_use::sample(&client, None).await.ok()) }, &self.runtime);
        }
        if term.next_gauges <= now {
            term.next_gauges = now + 1000;
            let failing = self.recorder.failing().max((term.failed_lists > LISTS_EXCUSED).into());
            leader.health.set_history(self.recorder.size(), failing);
        }
        let most = if term.is_ending { AT_ONCE_WHILE_ENDING } else { AT_ONCE };
        while term.updates < most {
            let Some(update) = self.recorder.next_update(&mut view.ledger()) else { return self.recorder.next_due() };
            let store = ApiStore { leader: leader.clone(), namespace: update.namespace.clone() };
            term.updates += 1;
            self.tasks.spawn_on(async move { Done::Updated(update.carry_out(&store).await) }, &self.runtime);
        }
        None
    }

    /// Nothing is lost if this is cancelled.
    pub async fn finished(&mut self) -> Option<Done> {
        self.tasks.join_next().await?.ok()
    }

    pub fn finish(&mut self, done: Done, view: &mut View) {
        let Some(term) = &mut self.term else { return };
        match done {
            Done::Updated(mut updated) => {
                term.updates -= 1;
                let records = self.recorder.finish(&mut updated, &mut view.ledger());
                for problem in &updated.problems {
                    tracing::warn!(namespace = &*updated.namespace, problem, "history is not stored as it should be");
                }
                let log_all = move || records.iter().for_each(|run| log::record(&updated.namespace, run));
                // A flood of records must not hold up releases, but the process must not end before the last are out.
                if term.is_ending {
                    log_all();
                } else {
                    self.runtime.spawn(async move { log_all() });
                }
            }
            Done::Listed(Ok(known)) => {
                term.failed_lists = 0;
                self.recorder.learn(&known, view.now);
            }
            Done::Listed(Err(problem)) => {
                term.failed_lists += 1;
                if term.failed_lists == LISTS_EXCUSED + 1 {
                    tracing::warn!(problem, "cannot list history; trying again");
                }
                let pause = if term.failed_lists > LISTS_EXCUSED { self.pause / 4 } else { 1000 };
                term.next_list = Some(view.now + pause);
            }
            Done::Sampled(sample) => {
                term.next_sample = Some(view.now + self.pause / 2);
                view.put_cpu_sample(sample.as_ref());
            }
        }
    }

    /// Whether the quota's meter is being read from history.
    pub fn is_reading(&self, quota: &QuotaKey, now: Millis) -> bool {
        self.recorder.is_awaited(quota, now)
    }

    /// Whether a job could be released on a budget that only seems unspent. That lasts for one read.
    pub fn holds_releases(&self, view: &View) -> bool {
        self.recorder.awaited(view.now).any(|quota| view.ledger().waits_on_budget(quota))
    }

    pub fn end_term(&mut self, now: Millis) {
        if let Some(term) = &mut self.term {
            term.is_ending = true;
            self.recorder.end_term(now);
        }
    }

    /// Whether no update is under way, or due by then.
    pub fn is_idle(&self, by: Millis) -> bool {
        self.term.as_ref().is_none_or(|term| term.updates == 0) && self.recorder.next_due().is_none_or(|due| due > by)
    }

    pub fn stand_down(&mut self, health: &Health) {
        self.tasks = JoinSet::new();
        self.term = None;
        self.recorder.stand_down();
        health.set_history(0, 0);
    }
}
