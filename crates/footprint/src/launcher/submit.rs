//! Bare spark-submit: the settings that it leaves in the driver's ConfigMap.

use crate::metadata::object_name;
use crate::pod::{Entry, Pod, PodSpec, Template, text};
use crate::spark::{Language, Settings, Submission, Version};
use crate::{BadValue, ExecutorCount, Footprint, Resources, marks};

pub const PROPERTIES_KEY: &str = "spark.properties";
pub const TEMPLATE_KEY: &str = "podspec-configmap-key";

/// The ConfigMaps in which a driver finds its settings and its executors' pod template.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SettingsSource {
    pub properties: Box<str>,
    pub executor_template: Option<Box<str>>,
    /// What the operator has read from them, as it stamps a waiting driver. A tenant can write the same, so nothing is
    /// released on its word.
    pub stamped: Option<Box<str>>,
}

impl SettingsSource {
    pub fn of(driver: &Pod) -> Option<Self> {
        let name = |volume| driver.spec.config_map(volume).map(|name| object_name(text(&name)));
        Some(Self {
            properties: name("spark-conf-volume-driver")?,
            executor_template: name("pod-template-volume"),
            stamped: Entry::find(&driver.metadata.annotations, marks::EXECUTORS).map(object_name),
        })
    }

    /// Its driver is left empty.
    pub fn stamped_footprint(&self) -> Option<Footprint> {
        let words: Vec<_> = self.stamped.as_deref()?.split(' ').collect();
        let [allocation, min, initial, max, size] = words[..] else { return None };
        let dynamic = allocation == "dynamic";
        let count =
            ExecutorCount { dynamic, min: min.parse().ok()?, initial: initial.parse().ok()?, max: max.parse().ok()? };
        Some(Footprint { driver: Resources::ZERO, executor: Resources::from_list(size)?, count })
    }
}

/// For [`marks::EXECUTORS`], as in `dynamic 1 2 10 cpu=1,memory=1408Mi,pods=1`: the least, the first and the most.
pub fn stamp_of(footprint: &Footprint) -> String {
    let ExecutorCount { dynamic, min, initial, max } = footprint.count;
    format!("{} {min} {initial} {max} {}", if dynamic { "dynamic" } else { "fixed" }, footprint.executor.to_list())
}

/// An application's name as Spark writes it into the label `spark-app-name`.
pub fn name_as_label(name: &str) -> String {
    const LONGEST_LABEL: usize = 63;
    let lower = name.to_lowercase();
    let words: Vec<_> = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut label = words.join("-");
    label.truncate(LONGEST_LABEL);
    label.trim_end_matches('-').to_owned()
}

pub fn read_properties(text: &str, settings: &mut Settings) -> Result<(), BadValue> {
    let pairs = java_properties::read(text.as_bytes());
    // The parser's own message could quote a secret.
    let pairs = pairs.map_err(|error| {
        let line = error.line_number().map_or_else(String::new, |line| format!("line {line}"));
        BadValue::new(PROPERTIES_KEY, line, "is not in Java's properties format")
    })?;
    settings.extend(pairs.into_iter().map(|(key, value)| (key, value.trim().to_owned())));
    Ok(())
}

/// Like Spark, it takes the first document.
pub fn read_template(yaml: &str) -> Result<PodSpec, BadValue> {
    let documents = serde_saphyr::from_multiple::<Template>(yaml).map_err(|error| {
        let line = error.location().map_or_else(String::new, |at| format!("line {}", at.line()));
        BadValue::new("pod template", line, "is not part of a pod in YAML")
    })?;
    Ok(documents.into_iter().next().unwrap_or_default().spec)
}

/// From the properties that a driver has mounted. `version` is its `spark-version` label.
pub fn from_properties(properties: &str, version: &str) -> Result<Submission, BadValue> {
    let mut submission = Submission { skips_spark_submit: true, ..Submission::default() };
    submission.settings.version = Version::of(version);
    read_properties(properties, &mut submission.settings)?;
    submission.language = stated_language(&submission.settings);
    Ok(submission)
}

/// Executors learn the language from this key, which spark-submit sets in cluster mode alone.
pub(super) fn stated_language(settings: &Settings) -> Language {
    match settings.raw("spark.kubernetes.resource.type") {
        Some("python") => Language::Python,
        Some("r") => Language::R,
        _ => Language::Jvm,
    }
}
