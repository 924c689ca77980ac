//! The API types of `sparkquota.io/v1alpha1`. `crds/` and the API reference are generated from them.
//!
//! ```text
//! SparkQuotaPool ─┬─ SparkQuotaPool ─── SparkQuota
//!                 └─ SparkQuota                      SparkQuota (in no pool)
//!
//! SparkQuotaTemplate ─ keeps one in each namespace ─► SparkQuota
//!
//! SparkQuotaHistory, in each namespace that runs Spark ─ copied to ─► SparkQuotaArchive
//! ```

#![allow(clippy::duplicated_attributes, reason = "it takes the printer columns' types for repeats")]

mod controls;
mod history;
mod pool;
mod quota;
mod status;
mod template;

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

pub use controls::*;
pub use history::*;
pub use pool::*;
pub use quota::*;
pub use status::*;
pub use template::*;

pub const LARGEST_WEIGHT: u32 = 1_000_000;
/// In `perUser.overrides`: how many entries, and the length of a user's name.
pub const MOST_OVERRIDES: usize = 200;
pub const LONGEST_USER: usize = 256;

/// Amounts by resource, as users write them.
pub type Amounts = BTreeMap<String, Amount>;

/// A Kubernetes quantity. It has no type in the schema, because int-or-string would refuse `cpu: 0.5`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Amount(pub serde_json::Value);

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        // Without `nullable` the API server would drop `cpu:` with no value, and the limit with it.
        json_schema!({"x-kubernetes-preserve-unknown-fields": true, "nullable": true})
    }
}
