//! When each namespace's history is next updated.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use sparkquota_ledger::{Meter, Millis};

use crate::update::Stored;
use crate::{DAY, Run, Updated};

/// What a leader knows of one namespace.
#[derive(Default)]
pub(super) struct Plan {
    due: Option<Millis>,
    pub is_under_way: bool,
    /// It has earned its next write by then.
    pub rested_at: Millis,
    /// Since when the archive has been behind.
    pub unarchived_since: Option<Millis>,
    /// The `as_of` of its last write, while the archive is behind that.
    stored_until: Option<Millis>,
    pub tidied_at: Option<Millis>,
    /// What its history takes, and what it was last allowed.
    pub bytes: usize,
    pub room: usize,
    pub problems: Vec<String>,
    /// The records of a write that may have happened, and its `as_of`.
    in_doubt: Option<(Millis, Vec<Run>)>,
    /// By quota: the meters that statuses held when this term began.
    pub inherited: Vec<(Arc<str>, Meter)>,
    /// The quotas whose meters were reset, and when.
    pub reset: Vec<(Arc<str>, Millis)>,
}

impl Plan {
    /// The records that an update has stored, or has found that the last one did. Each is returned once.
    pub fn take_stored_records(&mut self, updated: &mut Updated) -> Vec<Run> {
        let mut stored = Vec::new();
        if updated.found.is_some()
            && let Some((as_of, doubted)) = self.in_doubt.take()
            && updated.found == Some(as_of)
        {
            stored = doubted;
        }
        let mut new = std::mem::take(&mut updated.records);
        if updated.stored.is_some() {
            if updated.found < self.stored_until {
                // History has continued from the archive, and made some records again.
                new.retain(|run| run.facts.ended >= self.stored_until);
            }
            stored.append(&mut new);
        } else if updated.writes > 0 {
            self.in_doubt = Some((updated.at, new));
        }
        stored
    }

    /// All that was seen up to `at` is stored.
    pub fn note_stored(&mut self, stored: Stored, at: Millis, were_meters_read: bool) {
        self.bytes = stored.bytes;
        self.inherited = Vec::new();
        if self.is_tidying_due(at) {
            self.tidied_at = Some(at);
        }
        if stored.is_archived {
            self.stored_until = None;
            self.unarchived_since = None;
        } else {
            self.stored_until = Some(at);
            self.unarchived_since.get_or_insert(at);
        }
        if were_meters_read {
            self.reset.retain(|(_, reset)| *reset >= at);
        }
    }

    pub fn is_tidying_due(&self, now: Millis) -> bool {
        self.tidied_at.is_none_or(|at| at + DAY <= now)
    }
}

#[derive(Default)]
pub(super) struct Plans {
    plans: HashMap<Arc<str>, Plan>,
    /// Those that are not under way.
    queue: BTreeSet<(Millis, Arc<str>)>,
}

impl Plans {
    pub fn get(&self, namespace: &str) -> Option<&Plan> {
        self.plans.get(namespace)
    }

    pub fn of(&mut self, namespace: &Arc<str>) -> &mut Plan {
        self.plans.entry(namespace.clone()).or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &Plan)> {
        self.plans.iter()
    }

    /// Unless it is due sooner.
    pub fn make_due(&mut self, namespace: &Arc<str>, at: Millis) {
        let plan = self.plans.entry(namespace.clone()).or_default();
        if plan.due.is_some_and(|due| due <= at) {
            return;
        }
        if let Some(old) = plan.due.replace(at) {
            self.queue.remove(&(old, namespace.clone()));
        }
        if !plan.is_under_way {
            self.queue.insert((at, namespace.clone()));
        }
    }

    pub fn make_due_once_rested(&mut self, namespace: &Arc<str>, at: Millis) {
        let rested_at = self.of(namespace).rested_at;
        self.make_due(namespace, at.max(rested_at));
    }

    pub fn next_due(&self) -> Option<Millis> {
        self.queue.first().map(|(due, _)| *due)
    }

    pub fn begin_next(&mut self, now: Millis) -> Option<Arc<str>> {
        self.next_due().filter(|due| *due <= now)?;
        let (_, namespace) = self.queue.pop_first()?;
        let plan = self.of(&namespace);
        (plan.due, plan.is_under_way) = (None, true);
        Some(namespace)
    }

    /// What became due meanwhile waits until the namespace has rested, unless it is urgent.
    pub fn end(&mut self, namespace: &Arc<str>, is_urgent: bool) {
        let plan = self.of(namespace);
        plan.is_under_way = false;
        match plan.due.take() {
            Some(due) if is_urgent => self.make_due(namespace, due),
            Some(due) => self.make_due_once_rested(namespace, due),
            None => {}
        }
    }

    /// Forgets the namespaces that have no history and nothing to do.
    pub fn drop_idle(&mut self, now: Millis) {
        self.plans.retain(|_, plan| plan.bytes > 0 || plan.due.is_some() || plan.is_under_way || plan.rested_at > now);
    }
}
