//! The ways in which Spark is launched. Each has one module, and a line in the tables here.

pub mod apache;
pub mod gateway;
pub mod kubeflow;
pub mod submit;

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{DeserializeOwned, Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::pod::null_is_empty;
use crate::spark::Submission;
use crate::{BadValue, Footprint, Labels, Owner, Uid, facts, marks};

/// A custom resource that declares Spark applications before their pods exist.
#[derive(Debug)]
pub struct Kind {
    pub launcher: Launcher,
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub read: fn(&Object) -> Result<Reading, BadValue>,
}

pub static KINDS: [&Kind; 3] = [&kubeflow::APPLICATION, &kubeflow::SCHEDULE, &apache::APPLICATION];

/// The label by which each launcher names the application of a pod. The first that a pod has decides.
const POD_LABELS: [(Launcher, &str); 5] = [
    (Launcher::Kubeflow, kubeflow::APP_LABEL),
    (Launcher::KubeflowConnect, kubeflow::CONNECT_LABEL),
    (Launcher::Apache, apache::APP_LABEL),
    (Launcher::ApacheCluster, apache::CLUSTER_LABEL),
    (Launcher::Submit, marks::SPARK_APP_SELECTOR),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Launcher {
    Kubeflow,
    KubeflowSchedule,
    KubeflowConnect,
    Apache,
    ApacheCluster,
    /// spark-submit or a SparkSession, called directly or by a tool such as Airflow or Stackable.
    Submit,
    /// A pod with a `spark-role` and nothing that joins it to others.
    Alone,
}

impl Launcher {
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
        let given = labels.filter(|_| self.launcher == Launcher::Submit).and_then(submit::given_name);
        given.unwrap_or(&self.id)
    }
}

pub fn app_of(labels: &Labels, pod_name: &str) -> AppName {
    let named = POD_LABELS.iter().find_map(|(launcher, key)| Some((*launcher, labels.get(key)?)));
    let (launcher, id) = named.unwrap_or((Launcher::Alone, pod_name));
    AppName { launcher, id: id.into() }
}

/// A custom resource whose body is still unread, so that one bad object cannot fail a whole list.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub metadata: Metadata,
    pub spec: Option<Box<RawValue>>,
    pub status: Option<Box<RawValue>>,
    /// A ConfigMap's.
    pub data: Option<Box<RawValue>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    #[serde(deserialize_with = "null_is_empty")]
    pub name: String,
    #[serde(deserialize_with = "null_is_empty")]
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<String>,
    pub deletion_timestamp: Option<String>,
    #[serde(deserialize_with = "null_is_empty")]
    pub labels: BTreeMap<String, Text>,
    #[serde(deserialize_with = "null_is_empty")]
    pub annotations: BTreeMap<String, Text>,
    pub finalizers: Option<Box<RawValue>>,
    pub owner_references: Option<Box<RawValue>>,
}

impl Metadata {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(Text::as_ref)
    }

    /// In milliseconds since 1970.
    pub fn created(&self) -> Option<i64> {
        Some(self.creation_timestamp.as_ref()?.parse::<jiff::Timestamp>().ok()?.as_millisecond())
    }

    fn owner_of_kind(&self, kind: &str) -> Option<Box<Owner>> {
        #[derive(Deserialize)]
        struct Reference {
            kind: String,
            name: String,
            uid: String,
        }
        let owners: Vec<Reference> = serde_json::from_str(self.owner_references.as_ref()?.get()).ok()?;
        let owner = owners.into_iter().find(|owner| owner.kind == kind)?;
        Some(Box::new(Owner { name: facts::object_name(&owner.name), uid: Uid::parse(&owner.uid)? }))
    }
}

impl Object {
    pub fn spec<T: DeserializeOwned + Default>(&self) -> Result<T, BadValue> {
        decode("spec", self.spec.as_deref())
    }

    pub fn status<T: DeserializeOwned + Default>(&self) -> Result<T, BadValue> {
        decode("status", self.status.as_deref())
    }

    pub fn data<T: DeserializeOwned + Default>(&self) -> Result<T, BadValue> {
        decode("data", self.data.as_deref())
    }
}

fn decode<T: DeserializeOwned + Default>(part: &str, raw: Option<&RawValue>) -> Result<T, BadValue> {
    let Some(raw) = raw else { return Ok(T::default()) };
    serde_path_to_error::deserialize(raw).map_err(|error| {
        // The position in serde's message is within this part, which nobody sees on its own.
        let message = error.inner().to_string();
        let problem = message.split(" at line ").next().unwrap_or_default();
        let (found, wanted) = problem.split_once(", expected ").unwrap_or((problem, "readable"));
        let value = found.split(['"', '`']).nth(1).or(found.rsplit(": ").next()).unwrap_or_default();
        BadValue::new(format!("{part}.{}", error.path()).trim_end_matches('.'), value, format!("is not {wanted}"))
    })
}

/// A string, which people may also write as an unquoted number or boolean.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Text(pub String);

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        text.0
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Scalar;
        impl Visitor<'_> for Scalar {
            type Value = String;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or a number")
            }
            fn visit_str<E: Error>(self, value: &str) -> Result<String, E> {
                Ok(value.to_owned())
            }
            fn visit_bool<E: Error>(self, value: bool) -> Result<String, E> {
                Ok(value.to_string())
            }
            fn visit_i64<E: Error>(self, value: i64) -> Result<String, E> {
                Ok(value.to_string())
            }
            fn visit_u64<E: Error>(self, value: u64) -> Result<String, E> {
                Ok(value.to_string())
            }
            fn visit_f64<E: Error>(self, value: f64) -> Result<String, E> {
                Ok(value.to_string())
            }
            fn visit_unit<E: Error>(self) -> Result<String, E> {
                Ok(String::new())
            }
        }
        deserializer.deserialize_any(Scalar).map(Self)
    }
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

impl Kind {
    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version)
    }

    pub fn reduce(&self, object: &Object) -> Declared {
        let meta = &object.metadata;
        // With an unreadable status it counts as live, so that it is reported and not passed over.
        let reading = (self.read)(object).unwrap_or_else(|bad| Reading {
            stage: Stage::Starting,
            submission: Err(bad),
            timeouts: Vec::new(),
        });
        let min_executors = meta.annotation(marks::MIN_EXECUTORS).map(facts::min_executors).transpose();
        let footprint = reading.submission.and_then(|submission| submission.estimate());
        Declared {
            namespace: meta.namespace.clone(),
            app: AppName { launcher: self.launcher, id: meta.name.as_str().into() },
            uid: Uid::parse(&meta.uid).unwrap_or_default(),
            created: meta.created().unwrap_or(0),
            labels: meta.labels.iter().collect(),
            user: meta.annotation(marks::USER).map(facts::user_name),
            min_executors: min_executors.clone().unwrap_or_default(),
            expected_seconds: meta.annotation(marks::EXPECTED_SECONDS).map(facts::expected_seconds),
            schedule: meta.owner_of_kind(kubeflow::SCHEDULE.kind),
            stage: reading.stage,
            footprint: min_executors.and(footprint).map(|estimate| estimate.footprint()),
        }
    }
}
