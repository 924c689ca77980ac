//! The labels, annotations and gate that SparkQuota reads and writes on other people's objects.

/// The scheduling gate that holds a pod.
pub const GATE: &str = "sparkquota.io/admission";

/// Stamped on a pod at its release: the quota that it stays charged to.
pub const QUOTA: &str = "sparkquota.io/quota";
/// Stamped on a driver, or on a client-mode executor: its application's floor.
pub const FLOOR: &str = "sparkquota.io/floor";
/// Stamped on a pod at its release: when, in seconds since 1970.
pub const RELEASED: &str = "sparkquota.io/released";
/// Stamped beside the floor: the application's place among those that were created in the same second.
pub const ORDER: &str = "sparkquota.io/order";

/// Stamped on a driver while its reservation is lent.
pub const LENT: &str = "sparkquota.io/lent";
/// Stamped on a pod whose gate was lifted by something other than its quota.
pub const LIFTED: &str = "sparkquota.io/lifted";
/// Labels on a bare driver while it waits, since spark-submit prints those: the reason, and the quota.
pub const WAITING: &str = "sparkquota.io/waiting";
pub const WAITING_IN: &str = "sparkquota.io/waiting-in";
/// Stamped beside those labels: its executors, for whoever may not read its settings.
pub const EXECUTORS: &str = "sparkquota.io/executors";
/// On a SparkApplication that was suspended at a time limit: why.
pub const ENDED: &str = "sparkquota.io/ended";
/// A label on a SparkQuota: the template that it is kept equal to.
pub const TEMPLATE: &str = "sparkquota.io/template";
/// Set at admission: who submitted the application.
pub const USER: &str = "sparkquota.io/user";
/// Set by users: how many executors the application needs in order to start.
pub const MIN_EXECUTORS: &str = "sparkquota.io/min-executors";
/// Set by users: for how long the application will run.
pub const EXPECTED_SECONDS: &str = "sparkquota.io/expected-seconds";

/// On a namespace, while it has an enforcing quota.
pub const ENFORCE_LABEL: &str = "sparkquota.io/enforce";
/// On a namespace, beside the label: since when, in seconds since 1970.
pub const ENFORCED_SINCE: &str = "sparkquota.io/enforced-since";
/// On a namespace, beside the label: the keys of the labels that choose a quota or a user there, joined by commas.
pub const QUOTA_LABELS: &str = "sparkquota.io/quota-labels";
/// On a namespace, beside the label: the names of its enforcing quotas, joined by commas.
pub const QUOTAS: &str = "sparkquota.io/quotas";
/// Set at admission on the operator's probe, which is never stored: `webhook` or `policy`.
pub const GATED_BY: &str = "sparkquota.io/gated-by";

/// Spark's own labels.
pub const SPARK_ROLE: &str = "spark-role";
pub const SPARK_APP_SELECTOR: &str = "spark-app-selector";
pub const SPARK_APP_NAME: &str = "spark-app-name";
pub const SPARK_VERSION: &str = "spark-version";
pub const SPARK_PROFILE: &str = "spark-exec-resourceprofile-id";
pub const SPARK_EXECUTOR_ID: &str = "spark-exec-id";
/// The id of an executor that has none yet. Spark ignores such a pod, and so does not count its end as a failure.
pub const NO_EXECUTOR_ID: &str = "EXECID";
