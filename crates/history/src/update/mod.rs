//! One update of one namespace's history: read it, take in the journal, and write what has changed.
//!
//! Days and records leave `current` only once they are stored elsewhere, and readers pass over what they find twice. So
//! an update may stop after any write.

mod copies;
mod meters;

use std::sync::Arc;

use sparkquota_ledger::{Meter, Millis, Span};

use copies::{Copies, Copy, Log};
pub(crate) use meters::QuotaMeter;

use crate::current::Current;
use crate::journal::Snapshot;
use crate::totals::Totals;
use crate::{Day, MINUTE, Object, Part, Place, RUNS_KEPT, Run, Store, StoreError, TWO_PERIODS, rfc3339};

/// Replicas' clocks differ by less.
const CLOCK_SKEW: Millis = MINUTE;
/// The most that `totals` can take: an object holds 1.5 MiB.
const LARGEST_TOTALS: usize = 1 << 20;
/// With less than this for each namespace, those that still exist come first.
const SMALLEST_ROOM: usize = 8 << 10;

#[derive(Debug)]
pub struct Update {
    pub namespace: Arc<str>,
    pub(crate) snapshot: Snapshot,
    pub(crate) quotas: Vec<QuotaMeter>,
    /// In bytes.
    pub(crate) room: usize,
    pub(crate) history_began: Millis,
    pub(crate) is_archive_due: bool,
    /// Whether to look for what has grown too old.
    pub(crate) is_tidying_due: bool,
}

#[derive(Debug, Default)]
pub struct Updated {
    pub namespace: Arc<str>,
    /// Each names its object.
    pub problems: Vec<String>,
    pub(crate) at: Millis,
    pub(crate) room: usize,
    pub(crate) writes: u32,
    /// The `as_of` that was stored before, if that could be read.
    pub(crate) found: Option<Millis>,
    /// `None` unless all of the snapshot is stored.
    pub(crate) stored: Option<Stored>,
    pub(crate) records: Vec<Run>,
    /// As history has them at `at`.
    pub(crate) meters: Vec<(QuotaMeter, Meter)>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stored {
    /// 0 if the namespace has no history.
    pub bytes: usize,
    pub is_archived: bool,
    pub has_a_paused_client: bool,
}

/// The state of an update that is under way.
struct Work<'a, S> {
    update: &'a Update,
    store: &'a S,
    log: &'a mut Log,
    copies: Copies,
    current: Current,
    /// Read when it is first needed.
    totals: Option<(Copies, Totals)>,
}

impl Update {
    pub async fn carry_out(mut self, store: &impl Store) -> Updated {
        let mut log = Log::default();
        let mut updated =
            Updated { namespace: self.namespace.clone(), at: self.snapshot.at, room: self.room, ..Updated::default() };
        let result = self.try_to(store, &mut log, &mut updated).await;
        if result != Err(StoreError::Conflict) {
            log.note(result);
        }
        Updated { problems: log.problems, writes: log.writes, ..updated }
    }

    async fn try_to(&mut self, store: &impl Store, log: &mut Log, updated: &mut Updated) -> Result<(), StoreError> {
        let (copies, current) = Copies::read(store, Part::Current, Current::of, log).await?;
        let is_new = current.is_none();
        let current = current.unwrap_or_default();
        self.snapshot.seen_runs.retain(|seen_run| !current.runs.predates_history(seen_run, self.history_began));
        let mut work = Work { update: self, store, log, copies, current, totals: None };
        if is_new {
            work.begin().await?;
        }
        let as_of = work.current.as_of;
        updated.found = Some(as_of);
        if as_of > self.snapshot.at + CLOCK_SKEW {
            let problem = format!("has counted up to {}, which is in the future here", rfc3339(as_of));
            return Err(StoreError::Failed(format!("{} {problem}", store.name(Place::Namespace, Part::Current))));
        }
        if as_of >= self.snapshot.at {
            return Err(StoreError::Conflict);
        }

        let moved = work.move_closed_days().await;
        work.log.note(moved);
        work.move_records().await;
        updated.records = work.take_in().await?;
        let meters = work.read_meters().await;
        updated.meters = work.log.note(meters).unwrap_or_default();
        updated.stored = work.write().await?;
        Ok(())
    }
}

impl<S: Store> Work<'_, S> {
    /// There is no `current`. If it was deleted, the totals still say what has been counted.
    async fn begin(&mut self) -> Result<(), StoreError> {
        let totals = &self.totals().await?.1.0;
        let (as_of, bytes) = (totals.as_of, totals.bytes);
        self.current.as_of = as_of;
        self.current.other_objects.totals_bytes = bytes;
        self.current.other_objects.paged_until = self.update.snapshot.at - 1;
        Ok(())
    }

    async fn totals(&mut self) -> Result<&mut (Copies, Totals), StoreError> {
        let totals = match self.totals.take() {
            Some(totals) => totals,
            None => {
                let decode = |object: &Object| Totals::of(object.clone());
                let (copies, totals) = Copies::read(self.store, Part::Totals, decode, self.log).await?;
                (copies, totals.unwrap_or_default())
            }
        };
        Ok(self.totals.insert(totals))
    }

    fn damaged_totals(&self, problem: String) -> StoreError {
        StoreError::Unreadable(format!("{}: {problem}", self.store.name(Place::Archive, Part::Totals)))
    }

    async fn move_closed_days(&mut self) -> Result<(), StoreError> {
        // History may have to continue from the archive, so a day is closed only once it is closed there.
        let closed_by = match &self.copies.archive {
            Copy::Readable(archived) => archived.object.as_of,
            Copy::Unreadable => self.current.as_of,
            Copy::Missing => 0,
        };
        let (room, bytes) = ((self.update.room / 3).min(LARGEST_TOTALS), self.current.other_objects.totals_bytes);
        let has_closed_days = self.current.days().iter().any(|day| day.closes <= closed_by);
        let may_lack_a_copy = self.update.is_tidying_due || self.copies.home.object().is_none();
        if !has_closed_days && bytes <= room && !(bytes > 0 && may_lack_a_copy) {
            return Ok(());
        }
        self.totals().await?;
        // It is read again if it is needed, since what follows may or may not be stored.
        let Some((mut copies, mut totals)) = self.totals.take() else { return Ok(()) };
        totals.add(self.current.days(), closed_by).map_err(|problem| self.damaged_totals(problem))?;
        totals.fit(room, self.update.snapshot.at).map_err(|problem| self.damaged_totals(problem))?;

        let problems = self.log.problems.len();
        if totals.0.chunks.is_empty() {
            copies.delete(self.store, self.log).await;
            totals.0.bytes = 0;
        } else {
            copies.put(self.store, Place::Archive, &totals.0, self.log).await?;
            copies.put(self.store, Place::Namespace, &totals.0, self.log).await?;
        }
        let has_a_place = !(matches!(copies.archive, Copy::Unreadable) && self.log.is_namespace_gone);
        if self.log.problems.len() == problems && has_a_place {
            self.current.open_totals.drop_days_closed_by(totals.0.as_of);
            self.current.other_objects.totals_bytes = totals.0.bytes;
        }
        Ok(())
    }

    async fn move_records(&mut self) {
        let Some(home) = self.copies.home.object().filter(|home| home.as_of == self.current.as_of) else { return };
        let Some(page) = Current::page_of(home, self.update.room) else { return };
        let part = Part::Runs(self.current.other_objects.paged_until);
        self.log.writes += 1;
        let written = match self.store.write(Place::Namespace, part, &page, None).await {
            // An earlier update made it, and stopped.
            Err(StoreError::Conflict) => match self.store.read(Place::Namespace, part).await {
                Err(StoreError::Unreadable(problem)) => {
                    self.current.other_objects.paged_until += 1;
                    Err(StoreError::Unreadable(problem))
                }
                found => found.map(|found| found.map(|stored| stored.object)),
            },
            result => result.map(|()| Some(page)),
        };
        if let Some(Some(page)) = self.log.note(written) {
            self.current.records.retain(|run| run.recorded > page.as_of);
            self.current.other_objects.paged_until = page.as_of.max(self.current.other_objects.paged_until + 1);
            self.current.other_objects.pages_bytes += page.bytes;
        }
    }

    /// The days that a budget can rest on, from `totals`; and up to when those have closed.
    async fn recent_days(&mut self) -> Result<(Vec<Day>, Millis), StoreError> {
        if self.current.other_objects.totals_bytes == 0 {
            return Ok((Vec::new(), 0));
        }
        let since = self.update.quotas.iter().filter_map(|quota| Some(quota.inherited.as_ref()?.previous_period.start));
        let start = since.fold(self.update.snapshot.at - TWO_PERIODS, Millis::min);
        let totals = &self.totals().await?.1;
        let (days, as_of) = (totals.days_in(Span { start, end: Millis::MAX }), totals.0.as_of);
        Ok((days.map_err(|problem| self.damaged_totals(problem))?, as_of))
    }

    fn with_open_days<'a>(&'a self, (closed, closed_by): &'a (Vec<Day>, Millis)) -> Vec<&'a Day> {
        self.current.days_with(closed, *closed_by).collect()
    }

    async fn take_in(&mut self) -> Result<Vec<Run>, StoreError> {
        let (Update { snapshot, quotas, .. }, as_of) = (self.update, self.current.as_of);
        let mut carried = Vec::new();
        if quotas.iter().any(|quota| quota.ahead_of(as_of, snapshot).is_some()) {
            match self.recent_days().await {
                Ok(recent) => {
                    let (days, open_totals) = (self.with_open_days(&recent), &self.current.open_totals);
                    carried.extend(
                        quotas.iter().filter_map(|quota| quota.carry_over(&days, open_totals, as_of, snapshot)),
                    );
                }
                // Waiting would not mend it, and new runs must still be stored.
                Err(StoreError::Unreadable(problem)) => self.log.problems.push(problem),
                Err(error) => return Err(error),
            }
        }
        let records = self.current.take_in(snapshot);
        for hours in carried {
            hours.enter(&mut self.current.open_totals, Span { start: as_of, end: snapshot.at });
        }
        Ok(records)
    }

    /// Those that are not as the ledger has them.
    async fn read_meters(&mut self) -> Result<Vec<(QuotaMeter, Meter)>, StoreError> {
        let differing: Vec<_> =
            self.update.quotas.iter().filter(|it| it.differs_from(&self.current.open_totals)).collect();
        if differing.is_empty() {
            return Ok(Vec::new());
        }
        let recent = self.recent_days().await?;
        let (days, now) = (self.with_open_days(&recent), self.update.snapshot.at);
        Ok(differing
            .into_iter()
            .map(|quota| (quota.clone(), quota.read(&days, &self.current.open_totals, now)))
            .collect())
    }

    /// The pages that are too old, or that do not fit. They count no more. `other_bytes` is what the rest takes.
    async fn pages_to_delete(&mut self, other_bytes: usize) -> Vec<Part> {
        let (room, other_objects) = (self.update.room.saturating_sub(other_bytes), &mut self.current.other_objects);
        let must_look = self.update.is_tidying_due || self.copies.home.object().is_none();
        if other_objects.pages_bytes == 0 || (other_objects.pages_bytes <= room && !must_look) {
            return Vec::new();
        }
        let Some(mut pages) = self.log.note(self.store.pages().await) else { return Vec::new() };
        pages.sort_by_key(|page| page.as_of);
        if pages.is_empty() {
            // They went with their namespace.
            other_objects.folded_until = other_objects.folded_until.max(other_objects.paged_until);
        }
        other_objects.pages_bytes = pages.iter().map(|page| page.bytes).sum();
        let mut parts = Vec::new();
        for page in pages {
            if other_objects.pages_bytes > room || page.as_of < self.update.snapshot.at - RUNS_KEPT {
                other_objects.pages_bytes -= page.bytes;
                other_objects.folded_until = other_objects.folded_until.max(page.as_of);
                parts.push(page.part);
            }
        }
        parts
    }

    async fn write(&mut self) -> Result<Option<Stored>, StoreError> {
        let (store, room) = (self.store, self.update.room);
        let mut object = self.current.pack(room);
        let other_objects = self.current.other_objects.clone();
        let pages = self.pages_to_delete(object.bytes - other_objects.pages_bytes).await;
        if self.current.other_objects != other_objects {
            object = self.current.pack(room);
        }
        let nothing = Some(Stored { bytes: 0, is_archived: true, has_a_paused_client: false });
        if self.current.is_empty() && self.current.other_objects.pages_bytes == 0 {
            self.copies.delete(store, self.log).await;
            return Ok(nothing);
        }

        // With nothing new, the update serves to bring the older copy up to date.
        let unchanged = self.copies.newest().filter(|newest| newest.chunks == object.chunks).cloned();
        let is_archive_due = self.update.is_archive_due || unchanged.is_some();
        let object = unchanged.unwrap_or(object);
        let is_at_home = self.copies.put(store, Place::Namespace, &object, self.log).await?;
        let archived_bytes = object.own_size() + self.current.other_objects.totals_bytes;
        if self.log.is_namespace_gone && room < SMALLEST_ROOM && archived_bytes > room {
            let name = store.name(Place::Archive, Part::Totals);
            self.log.problems.push(format!("{name} is deleted: the cap is too low for this many namespaces"));
            self.totals().await?;
            if let Some((totals, _)) = &self.totals {
                totals.delete(store, self.log).await;
            }
            self.copies.delete(store, self.log).await;
            return Ok(nothing);
        }
        let mut is_archived = false;
        if is_archive_due || !is_at_home {
            is_archived = self.copies.put(store, Place::Archive, &object, self.log).await?;
        }
        if !is_at_home && !is_archived {
            return Ok(None);
        }
        for page in pages {
            self.log.writes += 1;
            let deleted = store.delete(Place::Namespace, page).await;
            self.log.note(deleted);
        }
        // An archive that must be left alone is not waited for.
        is_archived |= matches!(self.copies.archive, Copy::Unreadable);
        Ok(Some(Stored {
            bytes: object.bytes,
            is_archived,
            has_a_paused_client: self.current.runs.has_a_paused_client(),
        }))
    }
}
