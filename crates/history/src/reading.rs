//! Puts a namespace's history together from its objects, for those who only read.

use std::collections::BTreeSet;

use sparkquota_ledger::{Millis, Span};

use crate::current::{Current, RECORDS};
use crate::totals::Totals;
use crate::{Day, Object, Part, Run};

/// Give it `current` first: what leaves that object afterwards is then found in the others.
#[derive(Debug)]
pub struct History {
    /// Runs and days outside it may be left out.
    wanted: Span,
    current: Current,
    closed_days: Vec<Day>,
    closed_by: Millis,
    paged: Vec<Run>,
}

fn overlaps(run: &Run, span: Span) -> bool {
    run.facts.submitted < span.end && run.facts.ended.is_none_or(|ended| run.recorded == 0 || ended >= span.start)
}

impl History {
    pub fn new(wanted: Span) -> Self {
        Self { wanted, current: Current::default(), closed_days: Vec::new(), closed_by: 0, paged: Vec::new() }
    }

    /// Of two copies, the newer counts. The error says what is damaged.
    pub fn add(&mut self, part: Part, object: Object) -> Result<(), String> {
        match part {
            Part::Current if object.as_of > self.current.as_of => self.current = Current::of(&object)?,
            Part::Totals if object.as_of > self.closed_by => {
                let as_of = object.as_of;
                self.closed_days = Totals(object).days_in(self.wanted)?;
                self.closed_by = as_of;
            }
            Part::Runs(_) => {
                let runs: Vec<Run> = object.unpack(RECORDS)?;
                self.paged.extend(runs.into_iter().filter(|run| overlaps(run, self.wanted)));
            }
            Part::Current | Part::Totals => {}
        }
        Ok(())
    }

    /// Up to when it has counted.
    pub fn as_of(&self) -> Millis {
        self.current.as_of.max(self.closed_by)
    }

    /// Whether it has a run that is using hours. Otherwise it is written only when something changes.
    pub fn is_busy(&self) -> bool {
        self.current.runs.open.iter().any(|run| run.facts.started.is_some())
    }

    /// Up to this time, some runs are in the totals alone. `None` if each has its record.
    pub fn folded_until(&self) -> Option<Millis> {
        Some(self.current.other_objects.folded_until).filter(|until| *until > 0)
    }

    /// Since when a quota of this name has been metered.
    pub fn since(&self, quota: &str) -> Option<Millis> {
        Some(self.current.open_totals.account(quota)?.since)
    }

    pub fn days(&self) -> impl Iterator<Item = &Day> {
        self.current.days_with(&self.closed_days, self.closed_by)
    }

    /// The records, and then the runs that are open.
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        let mut seen = BTreeSet::new();
        let all = self.paged.iter().chain(&self.current.records).chain(&self.current.runs.open);
        all.filter(move |run| overlaps(run, self.wanted) && seen.insert((&run.id, run.facts.submitted)))
    }
}
