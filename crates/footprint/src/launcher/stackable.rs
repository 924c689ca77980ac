//! stackabletech/spark-k8s-operator: SparkApplication.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Fields, Kind, Launcher, NameLabel, Object, Reading, Stage, Text};
use crate::pod::{Container, PodSpec, Requirements, Stated, Template, null_is_empty};
use crate::spark::{Language, MIB, PodExtras, Settings, Side, Submission, Version};
use crate::{Amount, BadValue, Labels, Resource, quantity};

const PRODUCT_LABEL: &str = "app.kubernetes.io/name";
const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";
/// With it, the spec is merged with SparkApplicationTemplates.
const MERGES_TEMPLATES: &str = "spark-application.template.merge";
const SPARK_CONTAINER: &str = "spark";

pub(super) const NAME_LABEL: NameLabel =
    NameLabel { launcher: Launcher::Stackable, key: INSTANCE_LABEL, only_with: Some((PRODUCT_LABEL, "spark-k8s")) };

pub static APPLICATION: Kind = Kind {
    launcher: Launcher::Stackable,
    group: "spark.stackable.tech",
    version: "v1alpha1",
    kind: "SparkApplication",
    plural: "sparkapplications",
    read,
    predicts,
    fields: &Fields {
        required: &["mode", "mainApplicationFile", "sparkImage"],
        of_sizes: &[
            ("", &["driver", "executor", "sparkConf", "mainClass"]),
            ("/driver", &["config", "podOverrides"]),
            ("/driver/config", &["resources"]),
            ("/driver/config/resources", &["cpu", "memory"]),
            ("/driver/config/resources/cpu", &["min", "max"]),
            ("/driver/config/resources/memory", &["limit"]),
            ("/executor", &["config", "podOverrides", "replicas"]),
            ("/executor/config", &["resources"]),
            ("/executor/config/resources", &["cpu", "memory"]),
            ("/executor/config/resources/cpu", &["min", "max"]),
            ("/executor/config/resources/memory", &["limit"]),
        ],
        advice: "sizes are cpu.min, cpu.max and memory.limit under config.resources, and executor.replicas",
    },
};

/// The name of the SparkConnectServer that has asked for this executor.
pub(super) fn connect_server(labels: &Labels) -> Option<&str> {
    if labels.get(PRODUCT_LABEL) == Some("spark-connect") { labels.get(INSTANCE_LABEL) } else { None }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    mode: Option<String>,
    main_class: Option<String>,
    main_application_file: Option<String>,
    image: Option<String>,
    spark_image: Option<SparkImage>,
    spark_conf: Option<BTreeMap<String, Text>>,
    deps: Option<Dependencies>,
    s3connection: Value,
    log_file_directory: Value,
    lineage: Value,
    driver: Option<Role>,
    executor: Option<Role>,
}

#[derive(Default, Deserialize)]
struct Mode {
    mode: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SparkImage {
    product_version: Option<Text>,
}

#[derive(Deserialize)]
struct Dependencies {
    #[serde(default, deserialize_with = "null_is_empty")]
    requirements: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Role {
    replicas: Option<Text>,
    #[serde(deserialize_with = "null_is_empty")]
    config: Config,
    #[serde(deserialize_with = "null_is_empty")]
    pod_overrides: Template,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    #[serde(deserialize_with = "null_is_empty")]
    resources: Sizes,
    #[serde(deserialize_with = "null_is_empty")]
    logging: Logging,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sizes {
    #[serde(deserialize_with = "null_is_empty")]
    cpu: Cpu,
    #[serde(deserialize_with = "null_is_empty")]
    memory: Memory,
}

#[derive(Default, Deserialize)]
struct Cpu {
    min: Option<Text>,
    max: Option<Text>,
}

#[derive(Default, Deserialize)]
struct Memory {
    limit: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Logging {
    enable_vector_agent: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

fn merges_templates(object: &Object) -> bool {
    object.metadata.annotation(MERGES_TEMPLATES) == Some("true")
}

/// The phase is the driver pod's. In client mode there is none, so the resource never tells that it has ended.
fn predicts(object: &Object) -> bool {
    let mode = object.spec::<Mode>().unwrap_or_default().mode;
    !merges_templates(object) && mode.as_deref() != Some("client")
}

fn read(object: &Object) -> Result<Reading, BadValue> {
    let stage = match object.status::<Status>()?.phase.as_str() {
        "Succeeded" | "Failed" => Stage::Finished,
        "Running" => Stage::Running,
        _ => Stage::Starting,
    };
    let submission = if merges_templates(object) {
        Err(BadValue::new(MERGES_TEMPLATES, "true", "takes sizes from templates, which are not read; write them in"))
    } else {
        object.spec().and_then(submission)
    };
    Ok(Reading { stage, submission, timeouts: Vec::new() })
}

fn submission(mut spec: Spec) -> Result<Submission, BadValue> {
    let mut submission = Submission::default();
    let version = spec.spark_image.take().and_then(|image| image.product_version);
    submission.settings.version = Version::of(&version.unwrap_or_default().0);
    submission.settings.set("spark.kubernetes.memoryOverheadFactor", "0.0");

    let (driver, executor) = (spec.driver.take().unwrap_or_default(), spec.executor.take().unwrap_or_default());
    for (side, role) in [(Side::Driver, &driver), (Side::Executor, &executor)] {
        set_sizes(&mut submission.settings, side, &role.config.resources, spec.main_class.is_some())?;
    }
    submission.settings.extend(executor.replicas.clone().map(|count| ("spark.executor.instances", count)));
    submission.driver = PodExtras { template: pod_template(&spec, driver), ..PodExtras::default() };
    submission.executor = PodExtras { template: pod_template(&spec, executor), ..PodExtras::default() };
    submission.settings.extend(spec.spark_conf.unwrap_or_default());

    submission.client_mode = spec.mode.as_deref() == Some("client");
    if !submission.client_mode {
        submission.language = Language::of_main_file(&spec.main_application_file.unwrap_or_default());
    }
    Ok(submission)
}

fn set_sizes(settings: &mut Settings, side: Side, sizes: &Sizes, is_jvm: bool) -> Result<(), BadValue> {
    let role = side.name();
    let read = |field: &str, resource: Resource, given: &Option<Text>, default: &str| {
        let text = given.as_ref().map_or(default, Text::as_ref);
        let bad = |why: quantity::Error| {
            BadValue::new(format!("spec.{role}.config.resources.{field}"), text, why.to_string())
        };
        quantity::parse(&resource, text).map_err(bad)
    };
    let request = read("cpu.min", Resource::Cpu, &sizes.cpu.min, "250m")?;
    let limit = read("cpu.max", Resource::Cpu, &sizes.cpu.max, "1")?;
    let memory = read("memory.limit", Resource::Memory, &sizes.memory.limit, "1Gi")?;
    settings.set(format!("spark.{role}.cores"), ((limit + 999) / 1000).to_string());
    settings.set(format!("spark.kubernetes.{role}.request.cores"), quantity::format(&Resource::Cpu, request));
    settings.set(format!("spark.kubernetes.{role}.limit.cores"), quantity::format(&Resource::Cpu, limit));
    settings.set(format!("spark.{role}.memory"), format!("{}m", heap_within(memory, is_jvm)));
    settings.set(format!("spark.kubernetes.{role}.podTemplateContainerName"), SPARK_CONTAINER);
    Ok(())
}

/// In MiB. The operator takes Spark's usual overhead off the limit, in f32. Spark then adds only its minimum back.
fn heap_within(limit: Amount, is_jvm: bool) -> Amount {
    const LEAST_OVERHEAD: Amount = 384;
    let whole = limit / MIB;
    if whole < LEAST_OVERHEAD {
        return whole;
    }
    let factor: f32 = if is_jvm { 0.1 } else { 0.4 };
    let reduced = (limit as f32 / MIB as f32 * (1.0 / (1.0 + factor))) as Amount;
    reduced.min(whole - LEAST_OVERHEAD)
}

/// The containers that the operator adds, and the role's overrides over them.
fn pod_template(spec: &Spec, role: Role) -> PodSpec {
    let mut pod = role.pod_overrides.spec;
    let installs = spec.deps.as_ref().is_some_and(|deps| !deps.requirements.is_empty());
    let trusts_a_class =
        [&spec.s3connection, &spec.log_file_directory, &spec.lineage].into_iter().any(names_a_secret_class);
    for (is_added, name, memory) in
        [(spec.image.is_some(), "job", "128Mi"), (installs, "requirements", "1Gi"), (trusts_a_class, "tls", "1Gi")]
    {
        if is_added {
            add_container(&mut pod.init_containers, name, memory);
        }
    }
    if role.config.logging.enable_vector_agent == Some(true) {
        add_container(&mut pod.containers, "vector", "128Mi");
    }
    if pod.containers.iter().all(|container| container.name != SPARK_CONTAINER) {
        pod.containers.push(Container { name: SPARK_CONTAINER.into(), ..Container::default() });
    }
    pod
}

/// Only a connection that is written inline can be seen to.
fn names_a_secret_class(connection: &Value) -> bool {
    let Value::Object(fields) = connection else { return false };
    connection["caCert"]["secretClass"].is_string() || fields.values().any(names_a_secret_class)
}

/// Each asks for a quarter of a core. A request in an override of that name wins.
fn add_container(containers: &mut Vec<Container>, name: &'static str, memory: &str) {
    let stated = |name: &str, amount: &str| Stated::new(name.to_owned(), amount.to_owned());
    let mut requests = vec![stated("cpu", "250m"), stated("memory", memory)];
    match containers.iter_mut().find(|container| container.name == name) {
        Some(overridden) => {
            requests.append(&mut overridden.resources.requests);
            overridden.resources.requests = requests;
        }
        None => {
            let resources = Requirements { requests, limits: Vec::new() };
            containers.push(Container { name: name.into(), resources, ..Container::default() });
        }
    }
}
