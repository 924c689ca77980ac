//! Describes applications as they change, for history. The meters move at the same moments, so both count the same hours.

use std::collections::BTreeMap;

use slotmap::Key;
use sparkquota_footprint::{Resources, Role, Uid};

use super::workloads::Pod;
use super::{GroupKind, Run, State, Usage};
use crate::model::{
    AppDescription, AppHandle, AppId, CpuSample, CpuUse, DeclaredDescription, DriverState, HistoryInput, JobSize,
    Millis, PodKey, RunDescription, RunEvent,
};

fn handle(app: AppId) -> AppHandle {
    app.data().as_ffi()
}

impl Usage {
    /// Gives a first description of each application. Later ones wait for [`Usage::take_history_inputs`].
    pub fn start_history_inputs(&mut self, mut each: impl FnMut(AppDescription)) {
        self.history_inputs = Some(Vec::new());
        for (id, app) in self.workloads.iter() {
            let Some(mut description) = self.describe(id) else { continue };
            for (run, described) in app.runs().iter().zip(&mut description.runs) {
                described.charged_since = self.charged_since(run);
            }
            each(description);
        }
    }

    pub fn stop_history_inputs(&mut self) {
        self.history_inputs = None;
    }

    pub fn take_history_inputs(&mut self) -> Vec<HistoryInput> {
        self.history_inputs.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub(super) fn tell(&mut self, input: HistoryInput) {
        if let Some(inputs) = &mut self.history_inputs {
            inputs.push(input);
        }
    }

    /// Before their applications are described again: a pod's last news may also end its run.
    pub(super) fn tell_events(&mut self) {
        for (app, run, event) in self.workloads.take_events() {
            self.tell(HistoryInput::Event { app: handle(app), run, at: self.now, event });
        }
    }

    /// A driver's start, its exit and its deletion may come in one batch, and history must see each.
    pub(super) fn describe_before_end(&mut self, pod: Uid) {
        let is_driver = |pod: &Pod| pod.shape().role == Role::Driver;
        if self.history_inputs.is_some() && self.workloads.pods().get(PodKey::spark(pod)).is_some_and(is_driver) {
            self.assess_changes();
        }
    }

    /// After the application was assessed.
    pub(super) fn tell_of(&mut self, id: AppId) {
        if self.history_inputs.is_some() {
            match self.describe(id) {
                Some(description) => self.tell(HistoryInput::App(Box::new(description))),
                None => self.tell(HistoryInput::AppGone { app: handle(id), at: self.now }),
            }
        }
    }

    pub fn tell_cpu_use(&mut self, sample: &CpuSample) {
        let mut events = Vec::new();
        for (id, app) in self.workloads.iter().filter(|(_, app)| !app.is_other_pods()) {
            for run in app.runs() {
                let cpu = self.cpu_use(id, run, sample);
                if cpu.requested > 0 {
                    let event = RunEvent::CpuSampled(cpu);
                    events.push(HistoryInput::Event { app: handle(id), run: run.key().clone(), at: self.now, event });
                }
            }
        }
        events.into_iter().for_each(|event| self.tell(event));
    }

    pub fn cpu_use(&self, app: AppId, run: &Run, sample: &CpuSample) -> CpuUse {
        let mut cpu = CpuUse::default();
        for pod in run.pods().map(|key| &self.workloads.pods()[key]) {
            if pod.state.is_charged()
                && let Some(used) = sample.get(self.workloads[app].namespace(), &pod.name())
            {
                let requested = pod.shape().size.cpu.try_into().unwrap_or(i64::MAX);
                cpu.add(CpuUse { used: used.into(), requested });
            }
        }
        cpu
    }

    /// `None` if it is gone, or is of no concern to history.
    fn describe(&self, id: AppId) -> Option<AppDescription> {
        let (app, placed) = (self.workloads.get(id)?, self.entries.get(id)?);
        if app.is_schedule() || (app.is_other_pods() && placed.quota.is_none()) {
            return None;
        }
        let declared = app.declared().map(|declared| {
            let mut size = JobSize { min_executors: self.workloads.stated_minimum(declared), ..JobSize::default() };
            if let Ok(footprint) = &declared.footprint {
                size.driver = footprint.driver.clone();
                size.executor = footprint.executor.clone();
                size.executors = footprint.count.initial;
            }
            let schedule = declared.schedule.as_ref().map(|schedule| schedule.name.clone());
            DeclaredDescription { stage: declared.stage, labels: declared.labels.clone(), schedule, size }
        });
        let quota = placed.quota.map(|quota| &self.quotas[quota]);
        Some(AppDescription {
            app: handle(id),
            at: self.now,
            namespace: app.namespace().clone(),
            id: app.name().id.clone(),
            quota: quota.map(|quota| (quota.key().name.clone(), quota.shared_rules())),
            user: placed.entry.user.clone(),
            declared,
            runs: app.runs().iter().filter_map(|run| self.describe_run(id, run)).collect(),
        })
    }

    fn describe_run(&self, app: AppId, run: &Run) -> Option<RunDescription> {
        let pods = self.workloads.pods();
        let lead = &pods[run.lead()?];
        let running_executors = u32::try_from(run.count(GroupKind::Running)).unwrap_or(u32::MAX);
        let held_executors = u32::try_from(run.gated_executors()).unwrap_or(u32::MAX);
        let mut size = JobSize { executors: running_executors + held_executors, ..JobSize::default() };
        size.min_executors = lead.shape().min_executors.clone().and_then(Result::ok);

        for group in run.all_groups() {
            let sample = group.sample();
            if sample.role == Role::Executor && (sample.profile == 0 || size.executor.is_zero()) {
                size.executor = sample.size.clone();
            }
        }
        if let Some(footprint) = run.inquiry().footprint().filter(|_| size.executor.is_zero()) {
            size.executor = footprint.executor.clone();
            size.executors = footprint.count.initial;
        }
        let mut driver = None;
        if run.driver().is_some() {
            size.driver = lead.shape().size.clone();

            driver = Some(match lead.state {
                State::Blocked | State::Held => DriverState::Held,
                State::Released => DriverState::Running,
                State::Leaving => DriverState::Terminating,
                State::Finished => DriverState::Finished(lead.shape().fate.exit),
            });
        }
        let has_started = lead.state.is_charged() || lead.shape().fate.exit.is_some();
        Some(RunDescription {
            key: run.key().clone(),
            driver,
            title: self.workloads[app].name().title(Some(&lead.shape().labels)).to_owned(),
            labels: lead.shape().labels.clone(),
            created: lead.age.created_at(),
            started: has_started.then(|| lead.charged_since()),
            size,
            used: run.used(pods),
            running_executors,
            held_executors,
            charged_since: Vec::new(),
        })
    }

    fn charged_since(&self, run: &Run) -> Vec<(Millis, Resources)> {
        let mut parts: BTreeMap<Millis, Resources> = BTreeMap::new();
        for pod in run.pods().map(|key| &self.workloads.pods()[key]) {
            if pod.state.is_charged() {
                *parts.entry(pod.charged_since()).or_default() += &pod.shape().size;
            }
        }
        parts.into_iter().collect()
    }
}
