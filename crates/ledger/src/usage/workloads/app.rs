//! An application: its SparkApplication, if it has one, and its runs.

use std::sync::Arc;

use sparkquota_footprint::Footprint;
use sparkquota_footprint::launcher::{AppName, Declared, Launcher, Stage};

use super::pods::{Pod, Pods, State};
use super::run::{GroupKind, Run};
use crate::model::{PodKey, RunKey};

pub(crate) struct App {
    namespace: Arc<str>,
    name: AppName,
    declared: Option<Box<Declared>>,
    /// Sorted by key. Usually one; more while an earlier attempt lingers, or during a rolling update.
    runs: Vec<Run>,
}

impl App {
    pub(super) fn new(namespace: Arc<str>, name: AppName) -> Self {
        Self { namespace, name, declared: None, runs: Vec::new() }
    }

    /// A namespace's pods that are not Spark's are kept as one application, under a name that no pod can have.
    pub(super) fn other_pods() -> AppName {
        AppName { launcher: Launcher::Alone, id: "".into() }
    }

    pub fn is_other_pods(&self) -> bool {
        self.name.launcher == Launcher::Alone && self.name.id.is_empty()
    }

    pub fn is_schedule(&self) -> bool {
        self.name.launcher.is_schedule()
    }

    pub fn is_empty(&self) -> bool {
        self.declared.is_none() && self.runs.is_empty()
    }

    pub fn namespace(&self) -> &Arc<str> {
        &self.namespace
    }

    pub fn name(&self) -> &AppName {
        &self.name
    }

    pub fn declared(&self) -> Option<&Declared> {
        self.declared.as_deref()
    }

    pub fn declared_footprint(&self) -> Option<&Footprint> {
        self.declared()?.footprint.as_ref().ok()
    }

    pub fn stage(&self) -> Option<Stage> {
        Some(self.declared()?.stage)
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    pub fn run(&self, key: &RunKey) -> Option<&Run> {
        self.position(key).ok().map(|at| &self.runs[at])
    }

    pub fn running_executors(&self) -> usize {
        self.runs.iter().map(|run| run.count(GroupKind::Running)).sum()
    }

    pub fn pods(&self) -> impl Iterator<Item = PodKey> {
        self.runs.iter().flat_map(Run::pods)
    }

    /// The pod that speaks for the application: that of its most alive run, and of those the oldest.
    pub fn lead(&self, pods: &Pods) -> Option<PodKey> {
        let ranked = self.runs.iter().filter_map(|run| {
            let driver = run.driver().map(|key| (key, pods[key].state));
            let (rank, lead) = match driver {
                Some((driver, State::Released | State::Leaving)) => (0, driver),
                Some((driver, State::Held | State::Blocked)) => (1, driver),
                _ => match run.first_executor() {
                    Some(executor) => (if run.count(GroupKind::Running) > 0 { 2 } else { 3 }, executor),
                    None => (4, driver?.0),
                },
            };
            Some((rank, pods[lead].age, lead))
        });
        ranked.min().map(|(.., lead)| lead)
    }

    /// What people call it.
    pub fn title<'a>(&'a self, pods: &'a Pods) -> &'a str {
        self.name.title(self.lead(pods).map(|key| &pods[key].shape().labels))
    }

    fn position(&self, key: &RunKey) -> Result<usize, usize> {
        self.runs.binary_search_by(|run| run.key().cmp(key))
    }

    pub(super) fn set_declared(&mut self, declared: Option<Box<Declared>>) -> Option<Box<Declared>> {
        std::mem::replace(&mut self.declared, declared)
    }

    pub(super) fn run_mut(&mut self, key: &RunKey) -> Option<&mut Run> {
        self.position(key).ok().map(|at| &mut self.runs[at])
    }

    pub(super) fn add(&mut self, key: PodKey, pod: &Pod) {
        let at = self.position(&pod.template.run).unwrap_or_else(|at| {
            self.runs.reserve_exact(1);
            self.runs.insert(at, Run::new(pod.template.run.clone()));
            at
        });
        self.runs[at].add(key, pod);
    }

    /// Its run stays, with what lookups have told, until [`App::drop_run_if_empty`].
    pub(super) fn remove(&mut self, key: PodKey, pod: &Pod) {
        if let Some(run) = self.run_mut(&pod.template.run) {
            run.remove(key, pod);
        }
    }

    pub(super) fn drop_run_if_empty(&mut self, key: &RunKey) {
        if let Ok(at) = self.position(key)
            && self.runs[at].is_empty()
        {
            self.runs.remove(at);
        }
    }
}
