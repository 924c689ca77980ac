//! Settings that a driver gets in an enforcing namespace, unless it has its own. The chart's policy is made from them.

use serde::Serialize;

#[derive(Serialize)]
pub struct Setting {
    pub line: &'static str,
    /// It is left out of settings that have one of these anywhere.
    pub unless: &'static [&'static str],
}

/// An application with more held pods than this has no bound of its own.
pub const MOST_HELD_PODS: usize = 200;

pub const HEADER: &str = "# Defaults from SparkQuota";

pub const DEFAULTS: [Setting; 4] = [
    // Spark goes on asking for executors while earlier ones wait. This leaves a margin below MOST_HELD_PODS.
    // A Volcano gang may need more than that to be pending at once.
    Setting {
        line: "spark.kubernetes.allocation.maxPendingPods=150",
        unless: &["maxPendingPods", "podGroupTemplateFile"],
    },
    // Spark would idle for 30 s unless 80% of its executors came. Any ratio above 0 still waits for the first.
    Setting { line: "spark.scheduler.minRegisteredResourcesRatio=0.000001", unless: &["RegisteredResources"] },
    // An evicted executor takes its shuffle files with it, which costs a stage one of its attempts. Spark allows 4.
    Setting { line: "spark.stage.maxConsecutiveAttempts=20", unless: &["maxConsecutiveAttempts"] },
    // A barrier stage looks every 15 s whether it has all its executors, and fails after 40 looks. This is a day.
    Setting {
        line: "spark.scheduler.barrier.maxConcurrentTasksCheck.maxFailures=5760",
        unless: &["maxConcurrentTasksCheck"],
    },
];

/// `properties`, the text of a driver's `spark.properties`, with the defaults. Of two lines for one key Spark takes
/// the later, so they go first.
pub fn with_defaults(properties: &str) -> String {
    let mut lines = vec![HEADER];
    for default in DEFAULTS {
        if !default.unless.iter().any(|word| properties.contains(word)) {
            lines.push(default.line);
        }
    }
    lines.push(properties);
    lines.join("\n")
}
