//! What tests ask of a cluster, by the names of its jobs, quotas and pools. A name that is not there is a panic.

use sparkquota_ledger::{CpuSample, LevelReport, QuotaReport, QuotaRules, Reason, Wait};

use crate::describe::{Level, key};
use crate::{Cluster, Job};

impl Cluster {
    pub(crate) fn index_of(&self, name: &str) -> usize {
        self.jobs().iter().position(|job| job.app.name == name).unwrap_or_else(|| panic!("no job is named {name}"))
    }

    pub fn job(&self, name: &str) -> &Job {
        &self.jobs()[self.index_of(name)]
    }

    pub fn started(&self) -> Vec<&str> {
        self.jobs().iter().filter(|job| job.is_started()).map(|job| job.app.name.as_str()).collect()
    }

    /// How many executors each of them runs.
    pub fn executors<const N: usize>(&self, names: [&str; N]) -> [usize; N] {
        names.map(|name| self.job(name).running())
    }

    pub fn report(&self, quota: &str) -> QuotaReport {
        self.ledger.quota_report(&key(quota), None).unwrap_or_else(|| panic!("no quota is named {quota}"))
    }

    pub fn pool(&self, name: &str) -> LevelReport {
        self.ledger.pool_report(name).unwrap_or_else(|| panic!("no pool is named {name}"))
    }

    /// A quota's used, reserved and waiting cores.
    pub fn cores(&self, quota: &str) -> [i128; 3] {
        let totals = self.report(quota).level.totals;
        [totals.used, totals.reserved, totals.waiting].map(|amount| amount.cpu / 1000)
    }

    pub fn wait(&self, name: &str) -> Wait {
        let app = &self.job(name).app;
        self.ledger.why_held(&app.namespace, &app.id()).unwrap_or_else(|| panic!("{name} has no reason to wait"))
    }

    pub fn reason(&self, name: &str) -> Reason {
        self.wait(name).reason
    }

    /// Gives the ledger a sample in which each executor uses a core, but for those of the jobs that are `idle`.
    pub fn sample_cpu(&mut self, is_idle: impl Fn(&Job) -> bool) {
        let mut sample = CpuSample::default();
        for job in self.jobs() {
            for pod in job.executors().filter(|pod| !pod.held) {
                sample.insert(&pod.namespace, &pod.name, if is_idle(job) { 8 } else { 1000 });
            }
        }
        self.ledger.add_cpu_sample(Some(&sample));
        self.advance(0);
    }

    /// Changes the rules of a quota that is there.
    pub fn edit_quota(&mut self, name: &str, edit: impl FnOnce(&mut QuotaRules)) {
        self.put(Level::Quota(key(name), self.quotas[&key(name)].clone()).rules(edit));
    }

    pub fn evicted(&self) -> Vec<&str> {
        self.evictions.iter().map(|(_, pod, _)| pod.as_str()).collect()
    }
}
