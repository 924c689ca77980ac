//! Runs the watches, and feeds what they show to a view.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use kube::Client;
use sparkquota_footprint::launcher::{AppName, KINDS};
use sparkquota_ledger::{Answer, Change, Lookup, Millis, PodSet, Question};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use crate::View;
use crate::clock::Clock;
use crate::watch::{Input, Source, Watcher};
use crate::write::lookups::{assumed_answer, try_answer};

/// Inputs that may queue before the watches are made to wait.
const BACKLOG: usize = 32;

/// For how long a deleted quota or pool stays in force, by default. It outlasts a failover.
pub const GRACE_SECONDS: u32 = 60;

/// Keeps a [`View`] current. Its watches end when it is dropped.
pub struct Observer {
    pub view: View,
    watcher: Watcher,
    inputs: mpsc::Receiver<Input>,
    batch: Vec<Input>,
    tickets: watch::Sender<u64>,
    pub(crate) started: BTreeSet<Source>,
    tasks: JoinSet<()>,
    /// Dropping it stops the watch of other pods.
    other_pods: Option<oneshot::Sender<()>>,
    other_pods_counted_at: Millis,
    clock: Clock,
}

impl Observer {
    /// Follows Spark's pods, the launchers' resources, quotas and pools, in one namespace or in all. Other pods and
    /// nodes are followed once a quota or a pool needs them.
    pub fn start(client: Client, namespace: Option<String>, renew_every: Duration) -> Self {
        let ((sender, inputs), tickets) = (mpsc::channel(BACKLOG), watch::Sender::new(0));
        let mut observer = Self {
            view: View::default(),
            watcher: Watcher { client, namespace, renew_every, inputs: sender, tickets: tickets.subscribe() },
            inputs,
            batch: Vec::new(),
            tickets,
            started: BTreeSet::new(),
            tasks: JoinSet::new(),
            other_pods: None,
            other_pods_counted_at: 0,
            clock: Clock::default(),
        };
        observer.view.grace = Millis::from(GRACE_SECONDS) * 1000;
        let declared = KINDS.iter().map(|kind| Source::Declared(kind.launcher));
        for source in [Source::Pods(PodSet::Spark), Source::Quotas, Source::Pools].into_iter().chain(declared) {
            observer.follow(source);
        }
        observer
    }

    pub fn follow(&mut self, source: Source) {
        if !self.started.insert(source) {
            return;
        }
        self.view.loading.insert(source);
        if source == Source::Pods(PodSet::Other) {
            let (keep, stop) = oneshot::channel();
            self.other_pods = Some(keep);
            self.tasks.spawn(self.watcher.clone().follow_other_pods(stop));
        } else {
            self.tasks.spawn(self.watcher.clone().follow(source));
        }
    }

    /// Waits for news. Nothing is lost if this is cancelled; [`Observer::absorb`] takes it in.
    pub async fn listen(&mut self) {
        self.inputs.recv_many(&mut self.batch, BACKLOG).await;
    }

    pub(crate) fn now(&mut self) -> Millis {
        self.clock.now()
    }

    /// Applies the news, if any, and settles the ledger at the present time.
    pub fn absorb(&mut self) {
        self.view.now = self.clock.now();
        if self.batch.iter().any(|input| matches!(input, Input::OtherPodsStopped)) {
            self.started.remove(&Source::Pods(PodSet::Other));
            self.tasks.try_join_next();
        }
        self.view.apply(self.batch.drain(..));
        for source in std::mem::take(&mut self.view.wanted) {
            self.follow(source);
        }
        self.follow_other_pods_if_counted();
    }

    /// They can be most of a cluster, so they are kept no longer than a quota counts them.
    fn follow_other_pods_if_counted(&mut self) {
        if !self.view.counting_other_pods.is_empty() {
            self.other_pods_counted_at = self.view.now;
            self.follow(Source::Pods(PodSet::Other));
        } else if self.view.now - self.other_pods_counted_at > self.view.grace {
            // Listing them again holds up every release, so a quota that is only being replaced must not cause that.
            self.other_pods = None;
        }
    }

    /// For a reader who only looks once. What the operator has stamped on a driver is taken on trust, and of the rest the
    /// oldest are read. Returns the applications whose size had to be assumed.
    pub async fn look_up(&mut self) -> BTreeSet<(Arc<str>, AppName)> {
        const MOST_READ: usize = 200;
        let (mut assumed, mut reads) = (BTreeSet::new(), 0);
        loop {
            let lookups = self.view.ledger().take_lookups();
            if lookups.is_empty() {
                return assumed;
            }
            let (mut answers, mut unread) = (Vec::new(), Vec::new());
            for lookup in lookups {
                if let Question::Settings { source, .. } = &lookup.question
                    && let Some(footprint) = source.stamped_footprint()
                {
                    answers.push((lookup, Some(Answer::Settings(Some(Box::new(footprint))))));
                } else if reads < MOST_READ {
                    reads += 1;
                    unread.push(lookup);
                } else {
                    answers.push((lookup, None));
                }
            }
            let client = &self.watcher.client;
            let read = async |lookup: Lookup| {
                let answer = try_answer(client, &lookup).await.ok();
                (lookup, answer)
            };
            answers.extend(stream::iter(unread).map(read).buffer_unordered(32).collect::<Vec<_>>().await);
            let mut ledger = self.view.ledger();
            for (Lookup { run, question }, answer) in answers {
                if answer.is_none() && matches!(question, Question::Settings { .. }) {
                    assumed.insert((run.namespace.clone(), run.app.clone()));
                }
                let answer = answer.unwrap_or_else(|| assumed_answer(&question));
                ledger.apply(Change::Answer(run, answer), self.view.now);
            }
            ledger.settle(self.view.now);
        }
    }

    /// Asks for a list of Spark's pods that includes every write made so far. Returns the ticket that the view will show.
    pub(crate) fn relist(&self) -> u64 {
        self.tickets.send_modify(|ticket| *ticket += 1);
        *self.tickets.borrow()
    }
}
