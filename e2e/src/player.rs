//! Plays Spark where there is no kubelet, and audits from its own watch what was released.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube_runtime::WatchStreamExt;
use kube_runtime::watcher::{Config, Event, watcher};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use crate::objects::{self, path_of};
use crate::{Api, pause};

#[derive(Clone, Debug)]
pub struct Seen {
    pub namespace: String,
    pub app: String,
    pub is_driver: bool,
    pub cores: u32,
    pub held: bool,
    pub finished: bool,
}

#[derive(Debug, Default)]
pub struct Audit {
    /// By path.
    pub pods: BTreeMap<String, Seen>,
    /// The most cores, and pods, ever seen released at once: by namespace, and under `""` in all.
    pub peak: BTreeMap<String, (u32, usize)>,
    /// Applications, in the order in which their drivers were released.
    pub started: Vec<String>,
    pub started_at: BTreeMap<String, Instant>,
    pub drivers_deleted: usize,
}

impl Audit {
    /// `""` is every namespace.
    fn released(&self, namespace: &str) -> (u32, usize) {
        let charged = self.pods.values().filter(|pod| !pod.held && !pod.finished);
        let within = charged.filter(|pod| namespace.is_empty() || pod.namespace == namespace);
        within.fold((0, 0), |(cores, pods), pod| (cores + pod.cores, pods + 1))
    }

    pub fn held(&self) -> usize {
        self.pods.values().filter(|pod| pod.held).count()
    }

    fn note(&mut self, pod: &Pod) {
        let (namespace, spec) = (pod.namespace().unwrap(), pod.spec.as_ref().unwrap());
        let cpu = spec.containers[0].resources.as_ref().and_then(|resources| resources.requests.as_ref()?.get("cpu"));
        let seen = Seen {
            app: pod.labels().get("spark-app-name").cloned().unwrap_or_default(),
            is_driver: pod.labels()["spark-role"] == "driver",
            cores: cpu.and_then(|cpu| cpu.0.parse().ok()).unwrap_or(0),
            held: spec.scheduling_gates.is_some(),
            // Kubernetes stops charging a pod whose grace period is over, a moment before it is gone.
            finished: pod.metadata.deletion_grace_period_seconds == Some(0)
                || matches!(
                    pod.status.as_ref().and_then(|status| status.phase.as_deref()),
                    Some("Succeeded" | "Failed")
                ),
            namespace: namespace.clone(),
        };
        if seen.is_driver && !seen.held && !self.started.contains(&seen.app) {
            self.started.push(seen.app.clone());
            self.started_at.insert(seen.app.clone(), Instant::now());
        }
        self.pods.insert(path(pod), seen);
        for scope in [namespace, String::new()] {
            let (cores, pods) = self.released(&scope);
            let peak = self.peak.entry(scope).or_default();
            *peak = (peak.0.max(cores), peak.1.max(pods));
        }
    }
}

fn path(pod: &Pod) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.namespace().unwrap(), pod.name_any())
}

/// A bare spark-submit with a driver of 1 cpu.
#[derive(Clone)]
pub struct Job {
    pub namespace: String,
    pub name: String,
    pub executor_cpu: u32,
    pub executors: usize,
    /// How long it works once it has an executor.
    pub lasts: Duration,
    /// `lasts` holds with all of its executors, and it takes longer on fewer, as in `simulate`.
    pub shares_work: bool,
    /// Added to those of its pods.
    pub labels: BTreeMap<String, String>,
}

impl Job {
    pub fn new(namespace: &str, name: impl Into<String>) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.into(),
            executor_cpu: 1,
            executors: 1,
            lasts: Duration::from_secs(86400),
            shares_work: false,
            labels: BTreeMap::new(),
        }
    }

    pub fn executors(self, executors: usize, executor_cpu: u32) -> Self {
        Self { executors, executor_cpu, ..self }
    }

    pub fn lasting(self, seconds: f64) -> Self {
        Self { lasts: Duration::from_secs_f64(seconds), ..self }
    }

    pub fn by(self, user: &str) -> Self {
        self.with_label("user", user)
    }

    pub fn with_label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    fn labelled(&self, pod: Value) -> Value {
        objects::with(pod, json!({"metadata": {"labels": self.labels}}))
    }

    /// How many seconds of `lasts` pass in one, with this many executors running.
    fn pace(&self, running: usize) -> f64 {
        if self.shares_work { running as f64 / self.executors as f64 } else { running.min(1) as f64 }
    }
}

pub struct Player {
    api: Api,
    pub audit: watch::Receiver<Audit>,
    jobs: JoinSet<()>,
    watch: JoinHandle<()>,
}

impl Drop for Player {
    fn drop(&mut self) {
        self.watch.abort();
    }
}

impl Player {
    pub fn new(api: &Api) -> Self {
        let (sender, audit) = watch::channel(Audit::default());
        let events = watcher(kube::Api::<Pod>::all(api.client.clone()), Config::default().labels("spark-role"))
            .default_backoff();
        let watch = tokio::spawn(async move {
            let (mut events, mut listed) = (std::pin::pin!(events), Vec::new());
            while let Some(event) = events.next().await {
                sender.send_modify(|audit| match event {
                    Ok(Event::Init) => listed.clear(),
                    Ok(Event::InitApply(pod)) => listed.push(pod),
                    Ok(Event::InitDone) => {
                        audit.pods.clear();
                        listed.drain(..).for_each(|pod| audit.note(&pod));
                    }
                    Ok(Event::Apply(pod)) => audit.note(&pod),
                    Ok(Event::Delete(pod)) => {
                        audit.drivers_deleted +=
                            usize::from(audit.pods.remove(&path(&pod)).is_some_and(|pod| pod.is_driver))
                    }
                    Err(_) => {}
                });
            }
        });
        Self { api: api.clone(), audit, jobs: JoinSet::new(), watch }
    }

    pub fn submit(&mut self, job: Job) {
        self.jobs.spawn(play(self.api.clone(), self.audit.clone(), Arc::new(job)));
    }

    pub fn unfinished(&mut self) -> usize {
        while let Some(ended) = self.jobs.try_join_next() {
            ended.unwrap();
        }
        self.jobs.len()
    }

    pub async fn finish_all(&mut self) {
        crate::eventually_within(crate::PATIENCE * 3, "unfinished jobs", 0, async || self.unfinished()).await;
    }

    pub fn cores(&self, namespace: &str) -> u32 {
        self.audit.borrow().released(namespace).0
    }

    /// Whether an executor of this application is released.
    pub fn runs(&self, namespace: &str, app: &str) -> bool {
        let is_its = |pod: &&Seen| pod.namespace == namespace && pod.app == app;
        self.audit.borrow().pods.values().filter(is_its).any(|pod| !pod.is_driver && !pod.held)
    }

    pub fn peak(&self, namespace: &str) -> u32 {
        self.audit.borrow().peak.get(namespace).map_or(0, |peak| peak.0)
    }

    pub fn peak_pods(&self, namespace: &str) -> usize {
        self.audit.borrow().peak.get(namespace).map_or(0, |peak| peak.1)
    }
}

/// Waits out an API server that is away. A refusal fails the job, as it would a real one.
async fn persist<F: Future<Output = Result<Value, sparkquota_reconciler::api::Failure>>>(request: impl Fn() -> F) {
    loop {
        match request().await {
            Err(failure) if failure.is(409) || failure.is(404) => return,
            Err(failure) if failure.is_refusal() && !failure.is(429) => panic!("a job was refused: {failure}"),
            Err(_) => pause(0.2).await,
            Ok(_) => return,
        }
    }
}

async fn play(api: Api, mut audit: watch::Receiver<Audit>, job: Arc<Job>) {
    let Job { namespace, name, .. } = &*job;
    let properties = format!(
        "spark.executor.cores={}\nspark.executor.memory=640m\nspark.executor.instances={}\n",
        job.executor_cpu, job.executors
    );
    let driver = job.labelled(objects::mounting(objects::driver(namespace, name, 1), name));
    let settings = objects::settings(namespace, name, &properties);
    let set_phase = async |pod: &str, phase: &str| {
        let path = format!("{pod}/status");
        persist(|| api.try_patch(&path, json!({"status": {"phase": phase}}))).await;
    };
    persist(|| api.try_create(&driver)).await;
    persist(|| api.try_create(&settings)).await;
    let driver = path_of(&driver);
    drop(audit.wait_for(|audit| audit.pods.get(&driver).is_some_and(|pod| !pod.held)).await);
    set_phase(&driver, "Running").await;

    // Each executor asked for, whether the watch has shown it, and whether it has been set running.
    let (mut executors, mut next_id): (Vec<(String, bool, bool)>, _) = (Vec::new(), 1..);
    let (mut worked, mut pace, mut counted_to) = (Duration::ZERO, 0.0, Instant::now());
    while pace == 0.0 || worked < job.lasts {
        while executors.len() < job.executors {
            let executor = job.labelled(objects::executor(namespace, name, next_id.next().unwrap(), job.executor_cpu));
            persist(|| api.try_create(&executor)).await;
            executors.push((path_of(&executor), false, false));
        }
        let mut released = Vec::new();
        // An evicted executor is replaced.
        executors.retain_mut(|(path, shown, running)| match audit.borrow().pods.get(path) {
            Some(pod) => {
                released.extend((!pod.held && !std::mem::replace(running, true)).then(|| path.clone()));
                *shown = true;
                true
            }
            None => !*shown,
        });
        for executor in released {
            set_phase(&executor, "Running").await;
        }
        worked += std::mem::replace(&mut counted_to, Instant::now()).elapsed().mul_f64(pace);
        pace = job.pace(executors.iter().filter(|(_, _, running)| *running).count());
        pause(0.03).await;
    }
    for (executor, ..) in executors.iter().rev() {
        persist(|| api.try_delete(executor)).await;
    }
    set_phase(&driver, "Succeeded").await;
}
