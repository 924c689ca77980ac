use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Amounts, LARGEST_WEIGHT};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pause {
    /// What waiting applications are told.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 256))]
    pub message: String,
    /// When it ends by itself, as in `2027-01-09T14:00:00Z`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The days on which it opens. Without them, every day.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 7))]
    pub days: Option<Vec<Day>>,
    /// When it opens, as in `20:00`.
    #[serde(default = "midnight")]
    #[schemars(regex(pattern = r"^([01]?[0-9]|2[0-3]):[0-5][0-9]$"))]
    pub from: String,
    /// When it closes. That is on the next day, unless it is later than `from`.
    #[serde(default = "midnight")]
    #[schemars(regex(pattern = r"^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$"))]
    pub to: String,
    /// An IANA name, such as `Europe/Berlin`.
    #[serde(default = "utc")]
    // CEL also takes an offset, and the API server's own zone.
    #[schemars(length(min = 1, max = 64), extend("x-kubernetes-validations" = [{
        "rule": "self != 'Local' && !self.contains(':') && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0",
        "message": "must be a time zone such as Europe/Berlin",
    }]))]
    pub time_zone: String,
    /// Replaces `hard` in the resources that it names.
    #[serde(default, skip_serializing_if = "Amounts::is_empty")]
    pub hard: Amounts,
    /// Replaces `guaranteed` in the resources that it names.
    #[serde(default, skip_serializing_if = "Amounts::is_empty")]
    pub guaranteed: Amounts,
    /// Replaces `weight`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = LARGEST_WEIGHT))]
    pub weight: Option<f64>,
}

fn midnight() -> String {
    "00:00".to_owned()
}

fn utc() -> String {
    "UTC".to_owned()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Control {
    /// Who set it. The API server refuses any name but the caller's.
    #[schemars(length(max = 256))]
    pub by: String,
    /// Why.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 256))]
    pub reason: String,
    /// When.
    pub at: Time,
    /// Of its SparkApplication or else its driver, so that a later one of the same id is left alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 36))]
    pub uid: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cap {
    /// The most executors that it may have. It keeps its floor all the same.
    #[schemars(range(min = 0))]
    pub executors: i32,
    #[serde(flatten)]
    pub control: Control,
}
