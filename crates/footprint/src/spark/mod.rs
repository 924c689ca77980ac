//! How Spark 3.5 to 4.3 sizes its pods from its settings.

mod count;
pub mod defaults;
mod hazards;
mod settings;
mod sizing;

pub use count::ExecutorCount;
pub use settings::{MIB, Settings, Version};
pub use sizing::{Part, PartKind, PodEstimate};

use crate::pod::{Container, PodSpec};
use crate::{BadValue, Resources};

/// Driver size, executor size and executor counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Footprint {
    pub driver: Resources,
    pub executor: Resources,
    pub count: ExecutorCount,
}

impl Footprint {
    pub fn with_executors(&self, executors: u32) -> Resources {
        &self.driver + &self.executor.times(executors)
    }

    /// The size before the driver runs.
    pub fn initial_size(&self) -> Resources {
        self.with_executors(self.count.initial)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Language {
    #[default]
    Jvm,
    Python,
    R,
}

impl Language {
    /// Whether a main file's ending is left to a placeholder, as in `{{ params.script }}` or `$JOB`.
    pub fn is_hidden_in(file: &str) -> bool {
        file.contains(['{', '$', '<']) && !Self::is_told_by(file)
    }

    /// Whether it ends as main files do.
    pub fn is_told_by(file: &str) -> bool {
        file.rsplit_once('.').is_some_and(|(_, ending)| ["jar", "py", "R", "r"].contains(&ending))
    }

    /// spark-submit looks at the main file's ending alone.
    pub fn of_main_file(file: &str) -> Self {
        match file.rsplit_once('.') {
            Some((_, "py")) => Self::Python,
            Some((_, "R" | "r")) => Self::R,
            _ => Self::Jvm,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Driver,
    Executor,
}

impl Side {
    /// As it is spelled in Spark's keys.
    pub fn name(self) -> &'static str {
        match self {
            Self::Driver => "driver",
            Self::Executor => "executor",
        }
    }
}

/// What a launcher adds to one side's pod besides Spark's settings.
#[derive(Clone, Debug, Default)]
pub struct PodExtras {
    pub template: PodSpec,
    /// Added after Spark has built the pod.
    pub sidecars: Vec<Container>,
    pub init_containers: Vec<Container>,
    /// A limit put on Spark's container afterwards, replacing one of the same name.
    pub device: Option<(String, i64)>,
    /// Put on Spark's container afterwards, in Spark's or Kubernetes' units.
    pub memory_limit: Option<String>,
}

/// All that decides the size of an application's pods.
#[derive(Clone, Debug, Default)]
pub struct Submission {
    pub settings: Settings,
    pub language: Language,
    /// The launcher calls Spark's builders itself, so spark-submit's stricter reading of some values is skipped.
    pub skips_spark_submit: bool,
    /// The driver runs where it was started, and has no pod.
    pub client_mode: bool,
    pub driver: PodExtras,
    pub executor: PodExtras,
    /// What had to be assumed, or was passed over, each as a sentence.
    pub remarks: Vec<String>,
}

/// A footprint, with the setting behind each part.
#[derive(Clone, Debug)]
pub struct Estimate {
    pub driver: PodEstimate,
    pub executor: PodEstimate,
    pub count: ExecutorCount,
    /// Settings that leave the sizes as shown, and end the job all the same.
    pub hazards: Vec<BadValue>,
}

impl Estimate {
    pub fn footprint(&self) -> Footprint {
        Footprint { driver: self.driver.total.clone(), executor: self.executor.total.clone(), count: self.count }
    }
}

impl Submission {
    /// Sizes the pods, or names the setting that Spark or the API server would refuse.
    pub fn estimate(&self) -> Result<Estimate, BadValue> {
        if !self.skips_spark_submit {
            hazards::check_as_spark_submit(&self.settings)?;
        }
        hazards::check_labels(&self.settings)?;
        let driver = if self.client_mode { PodEstimate::default() } else { sizing::pod(self, Side::Driver)? };
        let executor = sizing::pod(self, Side::Executor)?;
        let count = ExecutorCount::of(&self.settings)?;
        let mut hazards = hazards::at_startup(&self.settings, count);
        hazards.extend(hazards::limits_below_requests(&self.settings, Side::Driver, &self.driver, &driver));
        hazards.extend(hazards::limits_below_requests(&self.settings, Side::Executor, &self.executor, &executor));
        Ok(Estimate { driver, executor, count, hazards })
    }
}
