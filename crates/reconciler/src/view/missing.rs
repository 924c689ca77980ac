//! Objects that were deleted, and are kept for a grace period. Replacing one by a delete and a create must not release
//! all that it held.

use std::borrow::Borrow;
use std::collections::{BTreeMap, VecDeque};

use sparkquota_ledger::Millis;

pub(super) struct Missing<K, V> {
    kept: BTreeMap<K, (V, Millis)>,
    /// Every grace period is as long as the others, so they end in this order.
    ends: VecDeque<(Millis, K)>,
}

impl<K, V> Default for Missing<K, V> {
    fn default() -> Self {
        Self { kept: BTreeMap::new(), ends: VecDeque::new() }
    }
}

impl<K: Clone + Ord, V> Missing<K, V> {
    pub fn keep(&mut self, key: K, value: V, until: Millis) {
        self.ends.push_back((until, key.clone()));
        self.kept.insert(key, (value, until));
    }

    /// With the end of its grace period.
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&(V, Millis)>
    where
        K: Borrow<Q>,
    {
        self.kept.get(key)
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.kept.remove(key).map(|(value, _)| value)
    }

    /// In the order of their keys, from `first` on.
    pub fn from(&self, first: K) -> impl Iterator<Item = (&K, &V)> {
        self.kept.range(first..).map(|(key, (value, _))| (key, value))
    }

    /// Forgets one whose grace period is over.
    pub fn pop_expired(&mut self, now: Millis) -> Option<(K, V)> {
        while let Some((end, key)) = self.ends.pop_front_if(|(end, _)| *end <= now) {
            if self.kept.get(&key).is_some_and(|(_, until)| *until == end) {
                return self.remove(&key).map(|value| (key, value));
            }
        }
        None
    }
}
