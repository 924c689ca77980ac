//! The object that a namespace's history continues from: its open runs, its open days and its newest records.

mod open_totals;
mod runs;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sparkquota_ledger::{Millis, Span};

pub(crate) use open_totals::{OpenTotals, Terms};
use runs::Runs;

use crate::journal::Snapshot;
use crate::object::{pack, stored_size};
use crate::thinning::Step;
use crate::{Day, Object, RUNS_KEPT, Run, TOTALS_KEPT};

/// The names of its chunks. A page of records has the last alone.
const OTHER_OBJECTS: &str = "shelf";
const OPEN_TOTALS: &str = "books";
const OPEN: &str = "open";
pub(crate) const RECORDS: &str = "records";

const KIB: usize = 1024;

/// What it knows of the namespace's other objects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct OtherObjects {
    /// The records that were made up to this time are in pages.
    pub paged_until: Millis,
    /// Up to this time, some runs have no record.
    pub folded_until: Millis,
    pub pages_bytes: usize,
    pub totals_bytes: usize,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Current {
    /// It has counted all before this time, and nothing after.
    pub as_of: Millis,
    pub other_objects: OtherObjects,
    pub open_totals: OpenTotals,
    pub runs: Runs,
    /// Oldest first.
    pub records: Vec<Run>,
}

impl Current {
    pub fn of(object: &Object) -> Result<Self, String> {
        Ok(Self {
            as_of: object.as_of,
            other_objects: object.unpack(OTHER_OBJECTS)?,
            open_totals: object.unpack(OPEN_TOTALS)?,
            runs: object.unpack(OPEN)?,
            records: object.unpack(RECORDS)?,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.open_totals.is_empty()
            && self.runs.open.is_empty()
            && self.records.is_empty()
            && self.other_objects.totals_bytes == 0
    }

    /// Counts what the snapshot holds of the time since `as_of`. Returns the new records.
    pub fn take_in(&mut self, snapshot: &Snapshot) -> Vec<Run> {
        let window = Span { start: self.as_of.max(snapshot.at - TOTALS_KEPT), end: snapshot.at };
        let records = self.runs.take_in(snapshot, window, &mut self.open_totals);
        self.records.extend_from_slice(&records);
        self.other_objects.folded_until = self.other_objects.folded_until.max(snapshot.folded_until);
        self.as_of = snapshot.at;
        records
    }

    pub fn days(&self) -> &[Day] {
        self.open_totals.days()
    }

    /// With the days of a `totals` that has closed up to `closed_by`. A day that both have is given once.
    pub fn days_with<'a>(&'a self, closed: &'a [Day], closed_by: Millis) -> impl Iterator<Item = &'a Day> {
        closed.iter().chain(self.days().iter().filter(move |day| day.closes > closed_by))
    }

    /// Gives up what is too old, or too large for its part of the namespace's `room`. An object can hold 1.5 MiB.
    pub fn pack(&mut self, room: usize) -> Object {
        self.open_totals.expire(self.as_of);
        let mut open_totals = pack(&self.open_totals);
        for step in Step::FOR_OPEN_DAYS {
            if stored_size(&open_totals) > (room / 16).clamp(8 * KIB, 128 * KIB) {
                self.open_totals.thin(step);
                open_totals = pack(&self.open_totals);
            }
        }

        let mut open = pack(&self.runs);
        while stored_size(&open) > (room / 4).clamp(16 * KIB, 600 * KIB) && self.runs.shrink() {
            open = pack(&self.runs);
        }

        self.drop_records(self.records.partition_point(|run| run.recorded < self.as_of - RUNS_KEPT));
        let mut records = pack(&self.records);
        while stored_size(&records) > (room / 6).clamp(4 * KIB, 400 * KIB) {
            self.drop_records(self.records.len().div_ceil(4));
            records = pack(&self.records);
        }

        let chunks =
            [(OTHER_OBJECTS, pack(&self.other_objects)), (OPEN_TOTALS, open_totals), (OPEN, open), (RECORDS, records)];
        let mut object = Object::new(self.as_of, BTreeMap::from(chunks.map(|(name, chunk)| (name.to_owned(), chunk))));
        object.bytes = 2 * (object.bytes + self.other_objects.totals_bytes) + self.other_objects.pages_bytes;
        object
    }

    /// Their hours are in the totals already.
    fn drop_records(&mut self, oldest: usize) {
        for run in self.records.drain(..oldest) {
            self.other_objects.folded_until =
                self.other_objects.folded_until.max(run.facts.ended.unwrap_or(run.recorded));
        }
    }

    /// The records of a stored `current` as a page, if they are enough for one.
    pub fn page_of(object: &Object, room: usize) -> Option<Object> {
        let records = object.chunks.get(RECORDS)?;
        let is_full = stored_size(records) > (room / 24).clamp(2 * KIB, 32 * KIB);
        is_full.then(|| Object::new(object.as_of, BTreeMap::from([(RECORDS.to_owned(), records.clone())])))
    }
}
