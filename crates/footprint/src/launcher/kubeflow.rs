//! kubeflow/spark-operator: SparkApplication and ScheduledSparkApplication.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::gateway::{AIRFLOW, Gateway};
use super::{Fields, Kind, Launcher, Metadata, Object, Reading, Stage, Text};
use crate::BadValue;
use crate::pod::{Container, Template};
use crate::spark::{Language, PodExtras, Settings, Side, Submission, Version};

pub const APP_LABEL: &str = "sparkoperator.k8s.io/app-name";
pub const CONNECT_LABEL: &str = "sparkoperator.k8s.io/connect-name";
pub const CONNECT_API_VERSION: &str = "sparkoperator.k8s.io/v1alpha1";
pub const CONNECT_KIND: &str = "SparkConnect";
/// On each SparkApplication that a schedule creates.
pub const SCHEDULE_LABEL: &str = "sparkoperator.k8s.io/scheduled-app-name";

pub static APPLICATION: Kind = Kind {
    launcher: Launcher::Kubeflow,
    group: "sparkoperator.k8s.io",
    version: "v1beta2",
    kind: "SparkApplication",
    plural: "sparkapplications",
    read: read_application,
    predicts: |_| true,
    fields: &FIELDS,
};

const POD_SIZES: &[&str] = &["cores", "coreRequest", "coreLimit", "memory", "memoryOverhead", "instances", "sidecars"];
static FIELDS: Fields = Fields {
    required: &["type", "mainApplicationFile", "driver", "executor"],
    of_sizes: &[
        ("", &["driver", "executor", "sparkConf", "dynamicAllocation", "memoryOverheadFactor"]),
        ("/driver", POD_SIZES),
        ("/executor", POD_SIZES),
        ("/dynamicAllocation", &["enabled", "initialExecutors", "minExecutors", "maxExecutors"]),
    ],
    advice: "sizes are cores, memory and instances, under driver and executor",
};

pub static SCHEDULE: Kind = Kind {
    launcher: Launcher::KubeflowSchedule,
    kind: "ScheduledSparkApplication",
    plural: "scheduledsparkapplications",
    read: read_schedule,
    ..APPLICATION
};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    r#type: Option<String>,
    mode: Option<String>,
    spark_version: Option<Text>,
    main_application_file: Option<String>,
    memory_overhead_factor: Option<Text>,
    spark_conf: Option<BTreeMap<String, Text>>,
    driver: Option<PodFields>,
    executor: Option<PodFields>,
    dynamic_allocation: Option<DynamicAllocation>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodFields {
    cores: Option<Text>,
    core_request: Option<Text>,
    core_limit: Option<Text>,
    memory: Option<Text>,
    memory_overhead: Option<Text>,
    memory_limit: Option<Text>,
    instances: Option<Text>,
    kubernetes_master: Option<Text>,
    labels: Option<BTreeMap<String, Text>>,
    gpu: Option<Gpu>,
    template: Option<Template>,
    sidecars: Option<Vec<Container>>,
    init_containers: Option<Vec<Container>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Gpu {
    name: String,
    quantity: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DynamicAllocation {
    enabled: Option<bool>,
    initial_executors: Option<Text>,
    min_executors: Option<Text>,
    max_executors: Option<Text>,
    shuffle_tracking_enabled: Option<Text>,
}

/// Read apart from the sizes, so that an unsizable application is still seen to finish.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Lifecycle {
    suspend: Option<bool>,
    restart_policy: Option<RestartPolicy>,
    concurrency_policy: Option<String>,
    driver: Option<Labelled>,
}

#[derive(Deserialize)]
struct Labelled {
    labels: Option<BTreeMap<String, Text>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RestartPolicy {
    r#type: String,
    on_failure_retries: Option<i64>,
    on_submission_failure_retries: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    application_state: State,
    execution_attempts: i64,
    submission_attempts: i64,
    schedule_state: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    state: String,
}

#[derive(Default, Deserialize)]
struct Schedule {
    template: Option<Spec>,
}

fn read_application(object: &Object) -> Result<Reading, BadValue> {
    let submission = object.spec().and_then(|spec| submission(spec, &object.metadata));
    let lifecycle: Lifecycle = object.spec()?;
    let driver_labels = lifecycle.driver.iter().flat_map(|driver| driver.labels.iter().flatten());
    let gateway = Gateway::of(&driver_labels.chain(&object.metadata.labels).collect());
    let timeouts = gateway.filter(|gateway| **gateway == AIRFLOW).map(|airflow| airflow.gives_up.to_owned());
    Ok(Reading { stage: stage(lifecycle, &object.status()?), submission, timeouts: timeouts.into_iter().collect() })
}

fn read_schedule(object: &Object) -> Result<Reading, BadValue> {
    let lifecycle: Lifecycle = object.spec()?;
    let idle = lifecycle.suspend == Some(true) || object.status::<Status>()?.schedule_state == "FailedValidation";
    let mut timeouts = Vec::new();
    if lifecycle.concurrency_policy.as_deref() == Some("Replace") {
        timeouts
            .push("spec.concurrencyPolicy: Replace deletes a waiting run when the next is due; write Forbid".into());
    }
    Ok(Reading {
        timeouts,
        stage: if idle { Stage::Paused } else { Stage::Starting },
        submission: object.spec::<Schedule>().and_then(|schedule| {
            let template = schedule.template.ok_or_else(|| BadValue::new("spec.template", "", "must be set"))?;
            submission(template.into_run(), &object.metadata)
        }),
    })
}

impl Spec {
    /// The operator's webhook gives each run one executor by default, and leaves the schedule as it is.
    fn into_run(mut self) -> Self {
        let is_dynamic = self.dynamic_allocation.as_ref().is_some_and(|dynamic| dynamic.enabled == Some(true));
        if !is_dynamic {
            self.spark_conf
                .get_or_insert_default()
                .entry("spark.executor.instances".into())
                .or_insert(Text("1".into()));
        }
        self
    }
}

fn stage(lifecycle: Lifecycle, status: &Status) -> Stage {
    let policy = lifecycle.restart_policy.unwrap_or_default();
    let again = |attempts: i64, retries: Option<i64>| {
        let retries_left = policy.r#type == "OnFailure" && retries.is_some_and(|retries| attempts <= retries);
        if policy.r#type == "Always" || retries_left { Stage::Starting } else { Stage::Paused }
    };
    match status.application_state.state.as_str() {
        "COMPLETED" | "FAILED" => Stage::Finished,
        "SUSPENDING" => Stage::Paused,
        _ if lifecycle.suspend == Some(true) => Stage::Paused,
        "RUNNING" | "UNKNOWN" => Stage::Running,
        "SUCCEEDING" => again(0, None),
        "FAILING" => again(status.execution_attempts, policy.on_failure_retries),
        "SUBMISSION_FAILED" => again(status.submission_attempts, policy.on_submission_failure_retries),
        _ => Stage::Starting,
    }
}

/// Settings are made in the order of the operator's `--conf` arguments, where the later of two wins.
fn submission(spec: Spec, meta: &Metadata) -> Result<Submission, BadValue> {
    if let Some(mode) = spec.mode.filter(|mode| !["", "cluster"].contains(&mode.as_str())) {
        return Err(BadValue::new("spec.mode", mode, "is not implemented by kubeflow's operator; write cluster"));
    }
    let mut settings = Settings::default();
    settings.version = Version::of(&spec.spark_version.unwrap_or_default().0);
    let factor = spec.memory_overhead_factor.filter(|factor| !factor.0.is_empty());
    settings.extend(factor.map(|factor| ("spark.kubernetes.memoryOverheadFactor", factor)));
    settings.extend(spec.spark_conf.unwrap_or_default());
    settings
        .extend(meta.labels.iter().map(|(key, value)| (format!("spark.kubernetes.driver.label.{key}"), value.clone())));
    let driver = apply_fields(&mut settings, Side::Driver, spec.driver.unwrap_or_default());
    let executor = apply_fields(&mut settings, Side::Executor, spec.executor.unwrap_or_default());
    let (dynamic, mut remarks) = (spec.dynamic_allocation.filter(|dynamic| dynamic.enabled == Some(true)), Vec::new());
    if dynamic.is_none() && settings.raw("spark.executor.instances").is_none() {
        remarks.push(
            "No executor count is given, so Spark's default is shown. kubeflow's webhook, where it runs, sets 1."
                .to_owned(),
        );
    }
    if let Some(dynamic) = dynamic {
        let on = || Text("true".to_owned());
        let fields = [
            ("enabled", Some(on())),
            ("initialExecutors", dynamic.initial_executors),
            ("minExecutors", dynamic.min_executors),
            ("maxExecutors", dynamic.max_executors),
            ("shuffleTracking.enabled", dynamic.shuffle_tracking_enabled.or_else(|| Some(on()))),
        ];
        settings.extend(
            fields.into_iter().filter_map(|(key, value)| Some((format!("spark.dynamicAllocation.{key}"), value?))),
        );
    }
    let main_file = spec.main_application_file.unwrap_or_default();
    // The type has no say in sizes, but it tells how a placeholder will end.
    let language = match spec.r#type.as_deref() {
        Some("Python") if Language::is_hidden_in(&main_file) => Language::Python,
        Some("R") if Language::is_hidden_in(&main_file) => Language::R,
        _ => Language::of_main_file(&main_file),
    };
    Ok(Submission { settings, language, skips_spark_submit: false, client_mode: false, driver, executor, remarks })
}

fn apply_fields(settings: &mut Settings, side: Side, pod: PodFields) -> PodExtras {
    let role = side.name();
    let container = pod.template.is_some().then(|| Text(format!("spark-kubernetes-{role}")));
    let fields = [
        (format!("spark.{role}.cores"), pod.cores),
        (format!("spark.kubernetes.{role}.request.cores"), pod.core_request),
        (format!("spark.kubernetes.{role}.limit.cores"), pod.core_limit),
        (format!("spark.{role}.memory"), pod.memory),
        (format!("spark.{role}.memoryOverhead"), pod.memory_overhead),
        (format!("spark.{role}.instances"), pod.instances),
        (format!("spark.kubernetes.{role}.master"), pod.kubernetes_master),
        (format!("spark.kubernetes.{role}.podTemplateContainerName"), container),
    ];
    let labels = pod.labels.into_iter().flatten();
    settings.extend(labels.map(|(key, value)| (format!("spark.kubernetes.{role}.label.{key}"), value)));
    settings.extend(fields.into_iter().filter_map(|(key, value)| Some((key, value?))));
    PodExtras {
        template: pod.template.unwrap_or_default().spec,
        memory_limit: pod.memory_limit.map(String::from),
        sidecars: pod.sidecars.unwrap_or_default(),
        init_containers: pod.init_containers.unwrap_or_default(),
        device: pod.gpu.filter(|gpu| !gpu.name.is_empty() && gpu.quantity > 0).map(|gpu| (gpu.name, gpu.quantity)),
    }
}
