//! apache/spark-kubernetes-operator: SparkApplication.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Fields, Kind, Launcher, Object, Reading, Stage, Text};
use crate::BadValue;
use crate::pod::Template;
use crate::spark::{Language, PodExtras, Settings, Submission, Version};

pub const APP_LABEL: &str = "spark.operator/spark-app-name";
pub const CLUSTER_LABEL: &str = "spark.operator/spark-cluster-name";

/// Where its timeouts are in a spec.
pub const TIMEOUTS_PATH: [&str; 2] = ["applicationTolerations", "applicationTimeoutConfig"];
/// Each fails a job that is held for 300 s, unless it is set; 0 turns it off.
pub const START_TIMEOUTS: [&str; 3] =
    ["driverStartTimeoutMillis", "driverReadyTimeoutMillis", "executorStartTimeoutMillis"];

pub static APPLICATION: Kind = Kind {
    launcher: Launcher::Apache,
    group: "spark.apache.org",
    version: "v1",
    kind: "SparkApplication",
    plural: "sparkapplications",
    read,
    predicts: |_| true,
    fields: &Fields {
        required: &["runtimeVersions"],
        of_sizes: &[
            ("", &["sparkConf", "driverSpec", "executorSpec", "runtimeVersions", "pyFiles"]),
            ("/driverSpec", &["podTemplateSpec"]),
            ("/executorSpec", &["podTemplateSpec"]),
        ],
        advice: "sizes are Spark's own settings, under sparkConf",
    },
};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    deployment_mode: Option<String>,
    jars: Option<String>,
    main_class: Option<String>,
    py_files: Option<String>,
    spark_r_files: Option<String>,
    spark_conf: Option<BTreeMap<String, Text>>,
    runtime_versions: Option<Versions>,
    driver_spec: Option<PodFields>,
    executor_spec: Option<PodFields>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Versions {
    spark_version: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodFields {
    pod_template_spec: Option<Template>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Lifecycle {
    suspend: Option<bool>,
    application_tolerations: Option<Tolerations>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tolerations {
    restart_config: Option<RestartConfig>,
    application_timeout_config: Option<BTreeMap<String, serde_json::Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RestartConfig {
    restart_policy: String,
    max_restart_attempts: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    current_state: State,
    current_attempt_summary: Attempt,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct State {
    current_state_summary: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Attempt {
    attempt_info: AttemptInfo,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttemptInfo {
    restart_counter: i64,
}

fn read(object: &Object) -> Result<Reading, BadValue> {
    let lifecycle: Lifecycle = object.spec()?;
    let tolerations = lifecycle.application_tolerations.unwrap_or_default();
    let stage = match stage(&tolerations.restart_config.unwrap_or_default(), &object.status()?) {
        live if live.is_live() && lifecycle.suspend == Some(true) => Stage::Paused,
        stage => stage,
    };
    let mut timeouts = Vec::new();
    for (name, millis) in tolerations.application_timeout_config.unwrap_or_default() {
        if START_TIMEOUTS.contains(&name.as_str()) && millis.as_i64().is_some_and(|millis| millis > 0) {
            timeouts.push(format!("{name}: {millis} fails it after that many milliseconds; write 0"));
        }
    }
    Ok(Reading { stage, submission: object.spec().and_then(submission), timeouts })
}

fn stage(restart: &RestartConfig, status: &Status) -> Stage {
    let restarts_left =
        status.current_attempt_summary.attempt_info.restart_counter < restart.max_restart_attempts.unwrap_or(3);
    let again_under = |policies: &[&str]| {
        if restarts_left && policies.contains(&restart.restart_policy.as_str()) {
            Stage::Starting
        } else {
            Stage::Paused
        }
    };
    match status.current_state.current_state_summary.as_str() {
        "" | "Submitted" | "ScheduledToRestart" | "DriverRequested" | "DriverStarted" => Stage::Starting,
        "ResourceReleased" | "TerminatedWithoutReleaseResources" => Stage::Finished,
        "Succeeded" => again_under(&["Always"]),
        "Failed" | "DriverEvicted" | "DriverReadyTimedOut" => again_under(&["Always", "OnFailure"]),
        "SchedulingFailure" | "DriverStartTimedOut" | "ExecutorsStartTimedOut" => {
            again_under(&["Always", "OnFailure", "OnInfrastructureFailure"])
        }
        _ => Stage::Running,
    }
}

fn submission(spec: Spec) -> Result<Submission, BadValue> {
    if let Some(mode) = spec.deployment_mode.filter(|mode| mode == "ClientMode") {
        return Err(BadValue::new("spec.deploymentMode", mode, "is refused by Apache's operator; write ClusterMode"));
    }
    let given = |field: &Option<String>| field.as_ref().is_some_and(|text| !text.is_empty());
    let language = if given(&spec.jars) {
        Language::Jvm
    } else if given(&spec.py_files) || spec.main_class.as_deref() == Some("org.apache.spark.deploy.PythonRunner") {
        Language::Python
    } else if given(&spec.spark_r_files) {
        Language::R
    } else {
        Language::Jvm
    };
    let mut settings = Settings::default();
    settings.version =
        Version::of(&spec.runtime_versions.and_then(|versions| versions.spark_version).unwrap_or_default().0);
    settings.extend(spec.spark_conf.unwrap_or_default());
    // The operator keeps a master that the user names, and these never ask Kubernetes for an executor.
    let elsewhere = settings
        .raw("spark.master")
        .is_some_and(|master| master.starts_with("spark://") || master.starts_with("local"));
    if elsewhere || spec.main_class.is_some_and(|class| class.ends_with(".HistoryServer")) {
        settings.set("spark.kubernetes.driver.master", "local");
    }
    let extras = |pod: Option<PodFields>| PodExtras {
        template: pod.and_then(|pod| pod.pod_template_spec).unwrap_or_default().spec,
        ..PodExtras::default()
    };
    let (driver, executor) = (extras(spec.driver_spec), extras(spec.executor_spec));
    Ok(Submission { settings, language, skips_spark_submit: true, driver, executor, ..Submission::default() })
}
