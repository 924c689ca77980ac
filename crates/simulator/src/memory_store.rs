//! Keeps history's objects in memory, for the tests of its rules and to make up a past for the benchmark.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use futures::FutureExt;
use sparkquota_history::{History, Known, Object, Page, Part, Place, Recorder, Run, Store, StoreError, Stored};
use sparkquota_ledger::{Ledger, Millis, Span};

/// How badly it behaves. The default is without fail.
#[derive(Clone, Copy, Default)]
pub struct StoreFaults {
    pub failed_percent: u32,
    /// Writes that happen, and are reported as failed.
    pub lost_percent: u32,
}

#[derive(Default)]
pub struct MemoryStore {
    pub objects: BTreeMap<(Arc<str>, Place, Part), Stored>,
    pub deleted_namespaces: BTreeSet<Arc<str>>,
    pub faults: StoreFaults,
    pub writes: u64,
    /// What the recorder has handed out for the log.
    pub logged: Vec<Run>,
    pub problems: Vec<String>,
    rng: Option<Rng>,
    began: Option<Millis>,
}

struct OfNamespace<'a> {
    all: RefCell<&'a mut MemoryStore>,
    namespace: Arc<str>,
}

impl MemoryStore {
    fn fail(&mut self, percent: u32) -> Result<(), StoreError> {
        let fails = self.rng.get_or_insert_with(|| Rng::with_seed(1)).u32(0..100) < percent;
        if fails { Err(StoreError::Failed("no answer".to_owned())) } else { Ok(()) }
    }

    /// Tells a new leader what there is.
    pub fn show_to(&mut self, recorder: &mut Recorder, now: Millis) {
        let created = *self.began.get_or_insert(now);
        let currents = self.objects.iter().filter(|((.., part), _)| *part == Part::Current);
        let known = currents.map(|((namespace, ..), it)| Known {
            namespace: namespace.clone(),
            bytes: it.object.bytes,
            created,
        });
        recorder.learn(&known.collect::<Vec<_>>(), now);
    }

    /// Carries out the updates that are due.
    pub fn serve(&mut self, recorder: &mut Recorder, ledger: &mut Ledger) {
        recorder.follow(ledger);
        while let Some(update) = recorder.next_update(ledger) {
            let store = OfNamespace { namespace: update.namespace.clone(), all: RefCell::new(self) };
            let Some(mut updated) = update.carry_out(&store).now_or_never() else { unreachable!("it never waits") };
            self.logged.extend(recorder.finish(&mut updated, ledger));
            self.problems.append(&mut updated.problems);
        }
    }

    pub fn delete_namespace(&mut self, name: &str) {
        self.objects.retain(|(namespace, place, _), _| **namespace != *name || *place == Place::Archive);
        self.deleted_namespaces.insert(name.into());
    }

    /// As someone who may read these places finds it. The error is that of the first damaged object.
    pub fn read(&self, name: &str, places: &[Place]) -> Result<History, String> {
        let mut history = History::new(Span::ALWAYS);
        for ((namespace, place, part), stored) in &self.objects {
            if **namespace == *name && places.contains(place) {
                history.add(*part, stored.object.clone())?;
            }
        }
        Ok(history)
    }

    pub fn size(&self) -> usize {
        self.objects.values().map(|stored| stored.object.own_size()).sum()
    }
}

impl Store for OfNamespace<'_> {
    fn name(&self, place: Place, part: Part) -> String {
        format!("{place:?} {}/{part:?}", self.namespace)
    }

    async fn read(&self, place: Place, part: Part) -> Result<Option<Stored>, StoreError> {
        let all = &mut **self.all.borrow_mut();
        all.fail(all.faults.failed_percent)?;
        Ok(all.objects.get(&(self.namespace.clone(), place, part)).cloned())
    }

    async fn write(&self, place: Place, part: Part, object: &Object, version: Option<&str>) -> Result<(), StoreError> {
        let (all, key) = (&mut **self.all.borrow_mut(), (self.namespace.clone(), place, part));
        all.writes += 1;
        all.fail(all.faults.failed_percent)?;
        if all.objects.get(&key).map(|stored| stored.version.as_str()) != version {
            return Err(StoreError::Conflict);
        }
        if place == Place::Namespace && all.deleted_namespaces.contains(&self.namespace) {
            return Err(StoreError::NoNamespace);
        }
        all.objects.insert(key, Stored { object: object.clone(), version: all.writes.to_string() });
        all.fail(all.faults.lost_percent)
    }

    async fn delete(&self, place: Place, part: Part) -> Result<(), StoreError> {
        let all = &mut **self.all.borrow_mut();
        all.writes += 1;
        all.fail(all.faults.failed_percent)?;
        all.objects.remove(&(self.namespace.clone(), place, part));
        all.fail(all.faults.lost_percent)
    }

    async fn pages(&self) -> Result<Vec<Page>, StoreError> {
        let all = &mut **self.all.borrow_mut();
        all.fail(all.faults.failed_percent)?;
        let mut pages = Vec::new();
        for ((namespace, _, part), Stored { object, .. }) in &all.objects {
            if *namespace == self.namespace && matches!(part, Part::Runs(_)) {
                pages.push(Page { part: *part, as_of: object.as_of, bytes: object.bytes });
            }
        }
        Ok(pages)
    }
}
