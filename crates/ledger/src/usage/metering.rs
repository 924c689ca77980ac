//! Keeps each quota's meter running, and takes up readings from elsewhere.

use super::{Meter, Usage};
use crate::model::QuotaId;

impl Usage {
    pub(super) fn advance_meter(&mut self, id: QuotaId) {
        let quota = &mut self.quotas[id];
        quota.advance_meter(self.now, &self.tree[quota.level()].totals().used);
    }

    pub(super) fn schedule_meter(&mut self, id: QuotaId) {
        let quota = &self.quotas[id];
        let next = quota.meter().next_change(&self.tree[quota.level()].totals().used, &quota.rules().budget.allowance);
        self.meters_due.set(id, Some(next.max(self.now + 1)));
    }

    /// As it reads now.
    pub fn meter(&self, id: QuotaId) -> Meter {
        let quota = &self.quotas[id];
        let mut meter = quota.meter().clone();
        meter.advance(self.now, &self.tree[quota.level()].totals().used, quota.rules());
        meter
    }

    /// Takes up a quota's meter as the last leader stored it in the status.
    pub fn resume_meter(&mut self, id: QuotaId, stored: Option<Meter>) {
        self.assess_changes();
        let (quota, pods) = (&self.quotas[id], self.workloads.pods());
        let all = quota.apps().flat_map(|app| self.workloads[app].pods()).map(|key| &pods[key]);
        let charged = all.filter(|pod| pod.state.is_charged()).map(|pod| (&pod.shape().size, pod.charged_since()));
        let mut meter = stored.unwrap_or_else(|| Meter::new(self.now, quota.rules()));
        meter.catch_up(self.now, quota.rules(), charged);
        self.set_meter(id, meter);
    }

    pub fn set_meter(&mut self, id: QuotaId, meter: Meter) {
        self.quotas[id].set_meter(meter);
        self.advance_meter(id);
        self.schedule_meter(id);
        self.mark_changed(id);
    }
}
