//! A queue for each namespace, served in turn, so that one tenant's backlog does not delay another's.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use tokio::task::JoinSet;

use super::JobResult;

struct Lane<T> {
    queued: VecDeque<T>,
    running: usize,
    has_turn: bool,
}

pub(super) struct Lanes<T> {
    lanes: HashMap<Arc<str>, Lane<T>>,
    turns: VecDeque<Arc<str>>,
    running: JoinSet<(Arc<str>, JobResult)>,
    most: usize,
    most_each: usize,
}

impl<T> Lanes<T> {
    pub fn new(most: usize, most_each: usize) -> Self {
        Self { lanes: HashMap::new(), turns: VecDeque::new(), running: JoinSet::new(), most, most_each }
    }

    pub fn queued(&self, namespace: &str) -> usize {
        self.lanes.get(namespace).map_or(0, |lane| lane.queued.len())
    }

    pub fn push(&mut self, namespace: Arc<str>, job: T) {
        let new = || Lane { queued: VecDeque::new(), running: 0, has_turn: false };
        self.lanes.entry(namespace.clone()).or_insert_with(new).queued.push_back(job);
        self.line_up(namespace);
    }

    fn line_up(&mut self, namespace: Arc<str>) {
        let Some(lane) = self.lanes.get_mut(&namespace) else { return };
        if lane.queued.is_empty() && lane.running == 0 {
            self.lanes.remove(&namespace);
        } else if !lane.has_turn && !lane.queued.is_empty() && lane.running < self.most_each {
            lane.has_turn = true;
            self.turns.push_back(namespace);
        }
    }

    pub fn dispatch<F: Future<Output = JobResult> + Send + 'static>(&mut self, run: impl Fn(T) -> F) {
        while self.running.len() < self.most
            && let Some(namespace) = self.turns.pop_front()
            && let Some(lane) = self.lanes.get_mut(&namespace)
            && let Some(job) = lane.queued.pop_front()
        {
            (lane.has_turn, lane.running) = (false, lane.running + 1);
            let (job, owner) = (run(job), namespace.clone());
            self.running.spawn(async move { (owner, job.await) });
            self.line_up(namespace);
        }
    }

    pub async fn finished(&mut self) -> JobResult {
        let Some(Ok((namespace, job_result))) = self.running.join_next().await else {
            return std::future::pending().await;
        };
        self.lanes.entry(namespace.clone()).and_modify(|lane| lane.running -= 1);
        self.line_up(namespace);
        job_result
    }
}
