//! History as objects in a store.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sparkquota_ledger::Millis;

/// An object with a higher number is left alone.
pub const FORMAT: u32 = 1;
/// What etcd keeps of an object beside its chunks, in bytes.
const OVERHEAD: usize = 1000;
/// No chunk that we write unpacks to nearly this much.
const LARGEST_UNPACKED: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// Where tenants read it.
    Namespace,
    /// Outside any namespace, so that it outlives its own.
    Archive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Current,
    Totals,
    /// The records that were made after this time, up to the object's `as_of`. They are not archived.
    Runs(Millis),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Object {
    pub as_of: Millis,
    /// The room that it takes. For `current`: that all of its namespace's history takes.
    pub bytes: usize,
    /// Each is JSON in gzip.
    pub chunks: BTreeMap<String, Vec<u8>>,
}

#[derive(Clone, Debug)]
pub struct Stored {
    pub object: Object,
    pub version: String,
}

/// An object of records, as a list shows it.
#[derive(Clone, Copy, Debug)]
pub struct Page {
    pub part: Part,
    pub as_of: Millis,
    pub bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// It is damaged, or from a later release. The text names it.
    #[error("{0}")]
    Unreadable(String),
    #[error("the namespace is gone")]
    NoNamespace,
    #[error("another replica has written history meanwhile")]
    Conflict,
    /// A write may have happened all the same.
    #[error("{0}")]
    Failed(String),
}

/// Where one namespace's history is kept.
#[allow(async_fn_in_trait, reason = "each caller knows its store, and so whether the futures are Send")]
pub trait Store {
    /// For messages.
    fn name(&self, place: Place, part: Part) -> String;
    async fn read(&self, place: Place, part: Part) -> Result<Option<Stored>, StoreError>;
    /// Replaces the object that has this `version`, or creates it if there is none.
    async fn write(&self, place: Place, part: Part, object: &Object, version: Option<&str>) -> Result<(), StoreError>;
    async fn delete(&self, place: Place, part: Part) -> Result<(), StoreError>;
    /// Without those of a later release.
    async fn pages(&self) -> Result<Vec<Page>, StoreError>;
}

/// As it is stored, in base64.
pub(crate) fn stored_size(chunk: &[u8]) -> usize {
    chunk.len().div_ceil(3) * 4
}

pub(crate) fn pack(value: &impl Serialize) -> Vec<u8> {
    // Our types all have JSON, and writing to memory cannot fail.
    let mut packer = GzEncoder::new(Vec::new(), Compression::default());
    let _ = packer.write_all(&serde_json::to_vec(value).unwrap_or_default());
    packer.finish().unwrap_or_default()
}

impl Object {
    pub(crate) fn new(as_of: Millis, chunks: BTreeMap<String, Vec<u8>>) -> Self {
        let mut object = Self { as_of, bytes: 0, chunks };
        object.bytes = object.own_size();
        object
    }

    pub fn own_size(&self) -> usize {
        OVERHEAD + self.chunks.iter().map(|(name, chunk)| name.len() + stored_size(chunk)).sum::<usize>()
    }

    fn unzip(&self, name: &str) -> Result<Vec<u8>, String> {
        let chunk = self.chunks.get(name).ok_or_else(|| format!("spec.chunks.{name} is missing"))?;
        let mut json = Vec::new();
        match GzDecoder::new(&chunk[..]).take(LARGEST_UNPACKED).read_to_end(&mut json) {
            Ok(length) if (length as u64) < LARGEST_UNPACKED => Ok(json),
            Ok(_) => Err(format!("spec.chunks.{name} unpacks to more than 64 MiB")),
            Err(error) => Err(format!("spec.chunks.{name} is damaged ({error})")),
        }
    }

    pub(crate) fn unpack<T: DeserializeOwned>(&self, name: &str) -> Result<T, String> {
        serde_json::from_slice(&self.unzip(name)?).map_err(|error| format!("spec.chunks.{name} is damaged ({error})"))
    }

    /// By the checksum of each chunk.
    pub(crate) fn check(&self) -> Result<(), String> {
        self.chunks.keys().try_for_each(|name| self.unzip(name).map(drop))
    }
}
