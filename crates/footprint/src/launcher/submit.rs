//! Bare spark-submit: its command line, and the settings that it leaves in the driver's ConfigMap.

use crate::facts::object_name;
use crate::pod::{Entry, Pod, PodSpec, Template, text};
use crate::spark::{Language, Settings, Submission, Version};
use crate::{BadValue, ExecutorCount, Footprint, Labels, Resources, marks};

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

/// Stackable's name for the application, or else the one given to Spark.
pub(super) fn given_name(labels: &Labels) -> Option<&str> {
    let by_stackable = matches!(labels.get("app.kubernetes.io/name"), Some("spark-k8s" | "spark-connect"));
    labels.get("app.kubernetes.io/instance").filter(|_| by_stackable).or(labels.get(marks::SPARK_APP_NAME))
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
fn stated_language(settings: &Settings) -> Language {
    match settings.raw("spark.kubernetes.resource.type") {
        Some("python") => Language::Python,
        Some("r") => Language::R,
        _ => Language::Jvm,
    }
}

/// Options that beat `--conf`, with the key that each sets.
const SIZING_OPTIONS: [(&str, &str); 8] = [
    ("--master", "spark.master"),
    ("--deploy-mode", "spark.submit.deployMode"),
    ("--driver-memory", "spark.driver.memory"),
    ("--driver-cores", "spark.driver.cores"),
    ("--executor-memory", "spark.executor.memory"),
    ("--executor-cores", "spark.executor.cores"),
    ("--num-executors", "spark.executor.instances"),
    ("--name", "spark.app.name"),
];
const SWITCHES: [&str; 4] = ["--verbose", "-v", "--supervise", "--load-spark-defaults"];
const OTHER_OPTIONS: [&str; 18] = [
    "--remote",
    "--class",
    "--jars",
    "--packages",
    "--exclude-packages",
    "--repositories",
    "--py-files",
    "--files",
    "--archives",
    "--driver-java-options",
    "--driver-library-path",
    "--driver-class-path",
    "--driver-default-class-path",
    "--proxy-user",
    "--principal",
    "--keytab",
    "--queue",
    "--total-executor-cores",
];

/// These take spark-submit's options, and always run in client mode.
const SHELLS: [&str; 4] = ["pyspark", "spark-shell", "spark-sql", "sparkR"];

/// From spark-submit's arguments, with or without the command. Cluster mode is assumed unless they say otherwise.
/// `read` gives the text of a properties file or pod template that they name.
pub fn from_arguments(
    arguments: &[String],
    read: impl Fn(&str) -> Result<String, BadValue>,
) -> Result<Submission, BadValue> {
    let mut submission = Submission::default();
    let (mut file, mut extra_files, mut confs, mut options) = (None, Vec::new(), Vec::new(), Vec::new());
    let mut arguments = arguments.iter().map(String::as_str).peekable();
    let program = |word: &str| word.rsplit('/').next().unwrap_or_default().to_owned();
    let command = arguments.next_if(|word| program(word) == "spark-submit" || SHELLS.contains(&&*program(word)));
    while let Some(argument) = arguments.next() {
        if (argument.contains(" --") && !argument.starts_with("--")) || argument.starts_with(['–', '—', '−']) {
            return Err(BadValue::new(
                "argument",
                argument,
                "is not one option; give each as a word of its own, with plain hyphens",
            ));
        }
        if !argument.starts_with('-') {
            // What follows the main file belongs to the application.
            submission.language = Language::of_main_file(argument);
            break;
        }
        if SWITCHES.contains(&argument) {
            continue;
        }
        let joined = argument.split_once('=').filter(|_| argument.starts_with("--"));
        let pair = joined.or_else(|| Some((argument, arguments.next()?)));
        let (option, value) = pair.ok_or_else(|| BadValue::new("argument", argument, "needs a value"))?;
        match (option, SIZING_OPTIONS.iter().find(|(known, _)| *known == option)) {
            (_, Some((_, key))) => options.push((*key, value)),
            ("--conf" | "-c", _) => {
                confs.push(value.split_once('=').ok_or_else(|| BadValue::new(option, value, "is not key=value"))?)
            }
            ("--properties-file", _) => file = Some(value),
            ("--extra-properties-file", _) => extra_files.push(value),
            _ if OTHER_OPTIONS.contains(&option) => {}
            _ => return Err(BadValue::new("argument", option, "is not an option of spark-submit")),
        }
    }
    for file in file.into_iter().chain(extra_files) {
        read_properties(&read(file)?, &mut submission.settings)?;
    }
    submission.settings.extend(confs.into_iter().chain(options));
    let settings = &submission.settings;
    if let Some(master) = settings.raw("spark.master").filter(|master| !master.starts_with("k8s:")) {
        return Err(BadValue::new(
            "--master",
            master,
            "is not k8s://…, so Spark would create no pods; leave it out to size the job for Kubernetes",
        ));
    }
    let is_shell = command.is_some_and(|word| SHELLS.contains(&&*program(word)));
    let is_client = match settings.raw("spark.submit.deployMode") {
        None | Some("cluster") => is_shell,
        Some("client") => true,
        Some(other) => return Err(BadValue::new("--deploy-mode", other, "is neither client nor cluster")),
    };
    if is_client {
        (submission.client_mode, submission.language) = (true, stated_language(settings));
    }
    for (role, extras) in [("driver", &mut submission.driver), ("executor", &mut submission.executor)] {
        let key = format!("spark.kubernetes.{role}.podTemplateFile");
        match submission.settings.raw(&key).map(|file| file.strip_prefix("file://").unwrap_or(file)) {
            Some(url) if url.contains("://") => {
                return Err(BadValue::new(key, url, "is not a local file; name a copy of it"));
            }
            Some(file) => extras.template = read_template(&read(file)?)?,
            None => {}
        }
    }
    Ok(submission)
}
