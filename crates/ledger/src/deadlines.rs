//! At most one deadline for each key.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::Millis;

pub(crate) struct Deadlines<K> {
    by_key: BTreeMap<K, Millis>,
    by_time: BTreeSet<(Millis, K)>,
}

impl<K> Default for Deadlines<K> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<K: Copy + Ord> Deadlines<K> {
    /// `None` removes it.
    pub fn set(&mut self, key: K, due: Option<Millis>) {
        let old = match due {
            Some(due) => self.by_key.insert(key, due),
            None => self.by_key.remove(&key),
        };
        if old != due {
            if let Some(old) = old {
                self.by_time.remove(&(old, key));
            }
            self.by_time.extend(due.map(|due| (due, key)));
        }
    }

    /// Sets it, unless it is set to an earlier time.
    pub fn bring_forward(&mut self, key: K, due: Millis) {
        if self.by_key.get(&key).is_none_or(|known| due < *known) {
            self.set(key, Some(due));
        }
    }

    pub fn next(&self) -> Option<Millis> {
        self.by_time.first().map(|(due, _)| *due)
    }

    pub fn pop_due(&mut self, now: Millis) -> Option<K> {
        let &(_, key) = self.by_time.first().filter(|(due, _)| *due <= now)?;
        self.set(key, None);
        Some(key)
    }
}
