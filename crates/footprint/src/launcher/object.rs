//! A custom resource as it comes from the API server or from a file.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::pod::null_is_empty;
use crate::text::Text;
use crate::{BadValue, Owner, Uid, metadata};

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

    pub(super) fn owner_of_kind(&self, kind: &str) -> Option<Box<Owner>> {
        #[derive(Deserialize)]
        struct Reference {
            kind: String,
            name: String,
            uid: String,
        }
        let owners: Vec<Reference> = serde_json::from_str(self.owner_references.as_ref()?.get()).ok()?;
        let owner = owners.into_iter().find(|owner| owner.kind == kind)?;
        Some(Box::new(Owner { name: metadata::object_name(&owner.name), uid: Uid::parse(&owner.uid)? }))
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
