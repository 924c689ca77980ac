//! A lower bound on a changing set of requests. It only saves work: where it does not fit, nothing needs a look.

use std::collections::BTreeMap;

use sparkquota_footprint::{Amount, Resource, Resources};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Smallest {
    /// The least that any of them needs of each resource.
    pub cost: Resources,
    /// Each of them would start an application.
    pub only_starts: bool,
}

/// How many of the requests need each amount of one resource.
struct Tally {
    resource: Resource,
    requests: usize,
    amounts: BTreeMap<Amount, usize>,
}

#[derive(Default)]
pub(super) struct Costs {
    requests: usize,
    starts: usize,
    tallies: Vec<Tally>,
}

impl Costs {
    pub fn insert(&mut self, cost: &Resources, is_start: bool) {
        self.requests += 1;
        self.starts += usize::from(is_start);
        for (resource, amount) in cost.iter() {
            let at = self.tallies.iter().position(|tally| tally.resource == *resource).unwrap_or_else(|| {
                self.tallies.push(Tally { resource: resource.clone(), requests: 0, amounts: BTreeMap::new() });
                self.tallies.len() - 1
            });
            self.tallies[at].requests += 1;
            *self.tallies[at].amounts.entry(amount).or_default() += 1;
        }
    }

    pub fn remove(&mut self, cost: &Resources, is_start: bool) {
        self.requests -= 1;
        self.starts -= usize::from(is_start);
        for (resource, amount) in cost.iter() {
            let Some(at) = self.tallies.iter().position(|tally| tally.resource == *resource) else { continue };
            let tally = &mut self.tallies[at];
            tally.requests -= 1;
            match tally.amounts.get_mut(&amount) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(tally.amounts.remove(&amount)),
            }
            if tally.requests == 0 && matches!(resource, Resource::Other(_)) {
                self.tallies.swap_remove(at);
            }
        }
    }

    /// `None` if there are no requests.
    pub fn smallest(&self) -> Option<Smallest> {
        if self.requests == 0 {
            return None;
        }
        let mut cost = Resources::ZERO;
        for tally in self.tallies.iter().filter(|tally| tally.requests == self.requests) {
            if let Some((least, _)) = tally.amounts.first_key_value() {
                cost.set(&tally.resource, *least);
            }
        }
        Some(Smallest { cost, only_starts: self.starts == self.requests })
    }
}
