//! Other replicas, and changes of leader.

use sparkquota_ledger::{Change, Ledger, Millis, QuotaKey, QuotaReport};

use super::{Cluster, Request};
use crate::Job;

/// Who leads after a failover.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Successor {
    SameProcess,
    NewProcess,
    /// The old leader becomes the standby.
    Standby,
}

impl Cluster {
    /// A new ledger that has listed the cluster's objects, in any order.
    pub fn listed(&mut self) -> Ledger {
        let quotas = self.quotas.iter().map(|(key, rules)| Change::Quota(key.clone(), Some(rules.clone().into())));
        let pools = self.pools.iter().map(|(name, rules)| Change::Pool(name.clone(), Some(rules.clone())));
        let pods = self.jobs.iter().flat_map(Job::pods).map(|pod| Change::Pod(Box::new(pod.clone())));
        let mut objects: Vec<_> = quotas.chain(pools).chain(pods).collect();
        objects.extend(self.jobs.iter().filter_map(Job::declaration));
        self.rng.shuffle(&mut objects);
        let mut ledger = Ledger::default();
        objects.into_iter().for_each(|change| ledger.apply(change, self.now));
        ledger.settle(self.now);
        ledger
    }

    /// Brings a ledger that does not lead up to date: it makes its lookups, and reads the leader's statuses.
    pub fn inform(&self, follower: &mut Ledger) {
        follower.settle(self.now);
        loop {
            let lookups = follower.take_lookups();
            if lookups.is_empty() {
                break;
            }
            lookups.iter().for_each(|lookup| follower.apply(self.look_up(lookup), self.now));
        }
        resume(follower, self.statuses());
        follower.settle(self.now);
    }

    fn statuses(&self) -> Vec<(QuotaKey, QuotaReport)> {
        self.quotas.keys().filter_map(|key| Some((key.clone(), self.ledger.quota_report(key, None)?))).collect()
    }

    /// The leader stops, with some of its writes through and some not. After `outage` another leads.
    pub fn fail_over(&mut self, outage: Millis, successor: Successor) {
        self.ledger.settle(self.now);
        let statuses = self.statuses();
        for (_, request) in std::mem::take(&mut self.requests) {
            match request {
                Request::Write { effect, decided, .. } if self.rng.bool() => drop(self.write(&effect, decided, false)),
                Request::Write { .. } => {}
                Request::Lookup(lookup) => self.ledger.apply(self.look_up(&lookup), self.now),
            }
        }
        self.ledger.stand_down();
        self.watch();
        self.now += outage;
        self.watch();
        for watch in 0..self.watches.len() {
            while let Some((_, change)) = self.watches[watch].pop_front() {
                self.show(change);
            }
        }
        match (successor, &mut self.standby) {
            (Successor::SameProcess, _) => {}
            (Successor::Standby, Some(standby)) => std::mem::swap(&mut self.ledger, standby),
            _ => self.ledger = self.listed(),
        }
        self.ledger.settle(self.now);
        resume(&mut self.ledger, statuses);
        self.advance(0);
    }
}

fn resume(ledger: &mut Ledger, statuses: Vec<(QuotaKey, QuotaReport)>) {
    for (key, status) in statuses {
        ledger.resume(&key, Some(status.meter), status.queue);
    }
}
