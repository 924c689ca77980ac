//! The ways in which Spark is launched. Each has one module, and a line in the tables here.

pub mod apache;
pub mod command_line;
pub mod gateway;
pub mod kubeflow;
mod object;
pub mod stackable;
pub mod submit;

pub use object::{Metadata, Object};

use crate::spark::{Estimate, Submission};
use crate::text::Text;
use crate::{BadValue, Footprint, Labels, Owner, Uid, marks, metadata};

/// A custom resource that declares Spark applications before their pods exist. The watches, the webhook, `estimate` and
/// the chart's rules all follow from this.
#[derive(Debug)]
pub struct Kind {
    pub launcher: Launcher,
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub read: fn(&Object) -> Result<Reading, BadValue>,
    /// False for an object that does not tell what will run. Its pods then count as a bare spark-submit's do.
    pub predicts: fn(&Object) -> bool,
    pub fields: &'static Fields,
}

/// What `estimate` must know of a spec to find the mistakes that the API server would.
#[derive(Debug)]
pub struct Fields {
    pub required: &'static [&'static str],
    /// The fields that bear on sizes, by the JSON pointer of their parent.
    pub of_sizes: &'static [(&'static str, &'static [&'static str])],
    /// For someone who has put a size elsewhere.
    pub advice: &'static str,
}

pub static KINDS: [&Kind; 4] =
    [&kubeflow::APPLICATION, &kubeflow::SCHEDULE, &apache::APPLICATION, &stackable::APPLICATION];

/// The label by which a launcher names the application of a pod.
pub struct NameLabel {
    pub launcher: Launcher,
    pub key: &'static str,
    /// Where others use that key too: the label and the value that mark this launcher's pods.
    pub only_with: Option<(&'static str, &'static str)>,
}

impl NameLabel {
    const fn new(launcher: Launcher, key: &'static str) -> Self {
        Self { launcher, key, only_with: None }
    }
}

/// The first that a pod has decides.
pub static NAME_LABELS: [NameLabel; 6] = [
    NameLabel::new(Launcher::Kubeflow, kubeflow::APP_LABEL),
    NameLabel::new(Launcher::KubeflowConnect, kubeflow::CONNECT_LABEL),
    NameLabel::new(Launcher::Apache, apache::APP_LABEL),
    NameLabel::new(Launcher::ApacheCluster, apache::CLUSTER_LABEL),
    stackable::NAME_LABEL,
    NameLabel::new(Launcher::Submit, marks::SPARK_APP_SELECTOR),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Launcher {
    Kubeflow,
    KubeflowSchedule,
    KubeflowConnect,
    Apache,
    ApacheCluster,
    Stackable,
    /// spark-submit or a SparkSession, called directly or by a tool such as Airflow.
    Submit,
    /// A pod with a `spark-role` and nothing that joins it to others.
    Alone,
}

impl Launcher {
    /// Whether its resource only creates others, and never runs itself.
    pub fn is_schedule(self) -> bool {
        self == Self::KubeflowSchedule
    }

    pub fn kind(self) -> Option<&'static Kind> {
        KINDS.into_iter().find(|kind| kind.launcher == self)
    }
}

/// Identifies an application within its namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AppName {
    pub launcher: Launcher,
    pub id: Box<str>,
}

impl AppName {
    /// What people call it, given the labels of one of its pods: Spark's own ids are random.
    pub fn title<'a>(&'a self, labels: Option<&'a Labels>) -> &'a str {
        let given = labels
            .filter(|_| self.launcher == Launcher::Submit)
            .and_then(|labels| stackable::connect_server(labels).or(labels.get(marks::SPARK_APP_NAME)));
        given.unwrap_or(&self.id)
    }
}

pub fn app_of(labels: &Labels, pod_name: &str) -> AppName {
    for label in &NAME_LABELS {
        if let Some(id) = labels.get(label.key)
            && label.only_with.is_none_or(|(key, value)| labels.get(key) == Some(value))
        {
            return AppName { launcher: label.launcher, id: id.into() };
        }
    }
    AppName { launcher: Launcher::Alone, id: pod_name.into() }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Its driver is yet to run, for the first time or again.
    Starting,
    Running,
    /// Suspended, or at the end of its last attempt.
    Paused,
    Finished,
}

impl Stage {
    /// Whether the declared size counts as demand.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Starting | Self::Running)
    }
}

/// What a launcher's module makes of one of its resources.
#[derive(Debug)]
pub struct Reading {
    pub stage: Stage,
    pub submission: Result<Submission, BadValue>,
    /// The settings that would end it while it waits, each as a sentence without its full stop.
    pub timeouts: Vec<String>,
}

/// A SparkApplication or a schedule, reduced to what the ledger needs of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declared {
    pub namespace: String,
    pub app: AppName,
    pub uid: Uid,
    /// In milliseconds since 1970.
    pub created: i64,
    pub labels: Labels,
    pub user: Option<Box<str>>,
    pub min_executors: Option<u32>,
    pub expected_seconds: Option<Result<u32, Box<BadValue>>>,
    /// The schedule that owns it.
    pub schedule: Option<Box<Owner>>,
    pub stage: Stage,
    pub footprint: Result<Footprint, BadValue>,
}

/// All that can be told of one resource, for whoever explains it to its author.
pub struct Inspection {
    pub declared: Declared,
    pub submission: Option<Submission>,
    pub estimate: Result<Estimate, BadValue>,
    /// See [`Reading::timeouts`].
    pub timeouts: Vec<String>,
}

impl Declared {
    /// Whether creating its resource asks for a run, and so `whenFull: Reject` applies.
    pub fn asks_to_run(&self) -> bool {
        self.app.launcher.kind().is_some() && !self.app.launcher.is_schedule() && self.stage.is_live()
    }
}

impl Kind {
    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version)
    }

    pub fn reduce(&self, object: &Object) -> Declared {
        self.inspect(object).declared
    }

    pub fn inspect(&self, object: &Object) -> Inspection {
        let meta = &object.metadata;
        // With an unreadable status it counts as live, so that it is reported and not passed over.
        let reading = (self.read)(object).unwrap_or_else(|bad| Reading {
            stage: Stage::Starting,
            submission: Err(bad),
            timeouts: Vec::new(),
        });
        let min_executors = meta.annotation(marks::MIN_EXECUTORS).map(metadata::min_executors).transpose();
        let estimate = reading.submission.as_ref().map_err(Clone::clone).and_then(Submission::estimate);
        let footprint = estimate.as_ref().map(Estimate::footprint).map_err(Clone::clone);
        let declared = Declared {
            namespace: meta.namespace.clone(),
            app: AppName { launcher: self.launcher, id: meta.name.as_str().into() },
            uid: Uid::parse(&meta.uid).unwrap_or_default(),
            created: meta.created().unwrap_or(0),
            labels: meta.labels.iter().collect(),
            user: meta.annotation(marks::USER).map(metadata::user_name),
            min_executors: min_executors.clone().unwrap_or_default(),
            expected_seconds: meta.annotation(marks::EXPECTED_SECONDS).map(metadata::expected_seconds),
            schedule: meta.owner_of_kind(kubeflow::SCHEDULE.kind),
            stage: reading.stage,
            footprint: min_executors.and(footprint),
        };
        Inspection { declared, submission: reading.submission.ok(), estimate, timeouts: reading.timeouts }
    }
}
