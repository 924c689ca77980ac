//! A check for tests.

use super::{Line, PlacedEntry, Usage};
use crate::model::{Load, RequestId, Totals};

impl Usage {
    /// Panics unless all that is kept change by change equals what it would be if worked out anew.
    pub fn check(&self) {
        assert!(!self.workloads.is_dirty(), "read before it was settled");
        for (id, quota) in self.quotas.iter() {
            let (mut totals, mut load, mut requests) = (Totals::default(), Load::default(), Vec::new());
            for app in quota.apps() {
                let (placed, fresh) = (&self.entries[app], self.assess(app));
                let same = |it: &PlacedEntry| (it.quota, &it.entry.account) == (Some(id), &placed.entry.account);
                assert!(fresh.as_ref().is_some_and(same), "an account of {} is out of date", quota.key());
                totals.add(&placed.entry.account.totals);
                load.add(&placed.entry.account.load());
                requests.extend((0..placed.entry.account.requests.len()).map(|index| RequestId { app, index }));
            }
            let level = &self.tree[quota.level()];
            assert_eq!((level.totals(), level.load()), (&totals, &load), "sums of {}", quota.key());
            let mut in_line: Vec<_> = quota.line().into_iter().flat_map(Line::all).collect();
            in_line.sort();
            assert_eq!(in_line, requests, "the line of {}", quota.key());
        }
        self.tree.check();
        self.agenda.check(&self.fresh_agenda());
    }
}
