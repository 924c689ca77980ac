//! What one replica does about the lease. It has no I/O and no clock.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use sparkquota_footprint::Uid;
use tokio::time::Instant;

pub const NAME: &str = "sparkquota";
/// An annotation with the holder's version.
pub const VERSION: &str = "sparkquota.io/version";

/// In seconds since 1970. While the lease has this label, the chart's policy refuses writes from earlier terms. That
/// slows every update of a pod, so it is on only while such a write can still come.
const FENCED_UNTIL: &str = "sparkquota.io/fenced-until";
/// The last leader fell silent. If its machine was only paused, it wakes believing that it leads.
const FENCE_AFTER_TAKEOVER: Duration = Duration::from_secs(24 * 3600);
/// The last term is known to be over, and only requests on their way remain. The API server drops those within a minute.
const FENCE_AFTER_HANDOVER: Duration = Duration::from_secs(60);

/// A replica that never hears back from its writes cannot lead, and yet keeps the lease. After this many it makes way.
const MOST_UNANSWERED: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Term {
    /// The lease's UID and its count of transitions. The chart's admission policy refuses a release from an earlier term.
    pub lease: Uid,
    pub number: i32,
    pub ends: Instant,
}

#[derive(Clone, Copy)]
pub(super) struct Now {
    pub instant: Instant,
    /// It is only written down, and decides nothing about a term.
    pub wall: Timestamp,
}

/// A lease to store. It carries the version that was read, if there was one.
pub(super) struct Write {
    pub lease: Lease,
    renews: Option<Term>,
    number: i32,
    sent: Instant,
}

pub(super) struct Candidate {
    identity: String,
    duration: Duration,
    term: Option<Term>,
    /// The lease as last read or written, and since when it has been so.
    seen: Option<(Lease, Instant)>,
    /// Its writes in a row that were stored, as a read has shown, and got no answer.
    unanswered: u32,
}

impl Candidate {
    pub fn new(identity: String, duration: Duration) -> Self {
        Self { identity, duration, term: None, seen: None, unanswered: 0 }
    }

    /// It may have run out.
    pub fn term(&self) -> Option<Term> {
        self.term
    }

    fn running_term(&self, now: Now) -> Option<Term> {
        self.term.filter(|term| now.instant < term.ends)
    }

    /// Until the next attempt.
    pub fn pause(&self, now: Now) -> Duration {
        let has_time = self.term.is_some_and(|term| now.instant + self.duration / 2 < term.ends);
        self.duration / if has_time { 5 } else { 15 }
    }

    /// A leader need not read first.
    pub fn renewal(&self, now: Now) -> Option<Write> {
        let (term, (lease, _)) = (self.running_term(now)?, self.seen.as_ref()?);
        Some(self.write(lease.clone(), Some(term), now))
    }

    /// Takes in what a read has shown, and returns a write if the lease is ours or can be had.
    pub fn consider(&mut self, read: Option<Lease>, now: Now) -> Option<Write> {
        let last_version = self.seen.as_ref().map(|(seen, _)| seen.metadata.resource_version.clone());
        let (lease, since) = match (read, self.seen.take()) {
            (Some(read), Some((seen, since))) if read.metadata.resource_version == seen.metadata.resource_version => {
                (read, since)
            }
            (Some(read), _) => (read, now.instant),
            // A deleted lease is judged by what it last said: its holder may not know yet.
            (None, Some((seen, since))) => (Lease { spec: seen.spec, ..Lease::default() }, since),
            (None, None) => (Lease::default(), now.instant),
        };
        self.seen = Some((lease.clone(), since));
        let spec = lease.spec.clone().unwrap_or_default();
        let holder = spec.holder_identity.unwrap_or_default();
        let is_ours = holder == self.identity;
        self.term = self.running_term(now).filter(|term| is_ours && Some(term.number) == spec.lease_transitions);
        let lasts = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).unsigned_abs().into());
        if last_version.is_some_and(|last| last != lease.metadata.resource_version) {
            self.unanswered = if is_ours { self.unanswered + 1 } else { 0 };
        }
        let must_be_unchanged_for = if holder.is_empty() {
            Duration::ZERO
        } else if !is_ours {
            lasts
        } else if self.unanswered >= MOST_UNANSWERED {
            lasts * 2
        } else {
            Duration::ZERO
        };
        (now.instant - since >= must_be_unchanged_for).then(|| self.write(lease, self.term, now))
    }

    /// Renews `term`, or begins a new one.
    fn write(&self, mut lease: Lease, term: Option<Term>, now: Now) -> Write {
        let old = lease.spec.take().unwrap_or_default();
        let number = match term {
            Some(term) => term.number,
            None => old.lease_transitions.map_or(0, |number| number.wrapping_add(1)),
        };
        let is_taken_from_another = old.holder_identity.is_some_and(|it| !it.is_empty() && it != self.identity);
        let fence_for = match term {
            None if is_taken_from_another => FENCE_AFTER_TAKEOVER,
            None if number > 0 => FENCE_AFTER_HANDOVER,
            _ => Duration::ZERO,
        };
        keep_fenced(&mut lease, fence_for, now.wall.as_second());
        lease.metadata.name = Some(NAME.to_owned());
        lease
            .metadata
            .annotations
            .get_or_insert_default()
            .insert(VERSION.to_owned(), env!("CARGO_PKG_VERSION").to_owned());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: i32::try_from(self.duration.as_secs()).ok(),
            lease_transitions: Some(number),
            acquire_time: if term.is_some() { old.acquire_time } else { Some(MicroTime(now.wall)) },
            renew_time: Some(MicroTime(now.wall)),
            ..LeaseSpec::default()
        });
        Write { lease, renews: term, number, sent: now.instant }
    }

    /// The API server has stored the write.
    pub fn confirm(&mut self, write: &Write, stored: Lease, now: Now) {
        let uid = stored.metadata.uid.as_deref().and_then(Uid::parse).unwrap_or_default();
        self.seen = Some((stored, write.sent));
        self.unanswered = 0;
        // A term that ran out meanwhile stays over; the next attempt begins another.
        if write.renews.is_none_or(|term| now.instant < term.ends) {
            self.term = Some(Term { lease: uid, number: write.number, ends: write.sent + self.duration * 2 / 3 });
        }
    }

    /// Ends its term. Returns the lease without a holder, if it had it.
    pub fn resign(&mut self) -> Option<Lease> {
        let (_, (mut lease, _)) = (self.term.take()?, self.seen.take()?);
        lease.spec.get_or_insert_default().holder_identity = None;
        lease.metadata.annotations.get_or_insert_default().remove(VERSION);
        Some(lease)
    }
}

/// Labels the lease for at least this much longer, and takes the label off once its time is over.
fn keep_fenced(lease: &mut Lease, at_least: Duration, now: i64) {
    let labels = lease.metadata.labels.get_or_insert_default();
    let stored = labels.remove(FENCED_UNTIL).and_then(|until| until.parse().ok()).unwrap_or(0);
    let until = now.saturating_add_unsigned(at_least.as_secs()).max(stored);
    if until > now {
        labels.insert(FENCED_UNTIL.to_owned(), until.to_string());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: Duration = Duration::from_secs(15);

    /// Three replicas and their lease, on a virtual clock.
    struct Replicas {
        candidates: [Candidate; 3],
        lease: Option<Lease>,
        now: Now,
        versions: u32,
    }

    impl Replicas {
        fn new() -> Self {
            let candidates = ["a", "b", "c"].map(|name| Candidate::new(name.to_owned(), LEASE));
            Self {
                candidates,
                lease: None,
                now: Now { instant: Instant::now(), wall: Timestamp::UNIX_EPOCH },
                versions: 0,
            }
        }

        fn begin(&mut self, who: usize) -> Option<Write> {
            let candidate = &mut self.candidates[who];
            let version = |lease: &Lease| lease.metadata.resource_version.clone();
            let renewal =
                candidate.renewal(self.now).filter(|it| version(&it.lease) == self.lease.as_ref().and_then(version));
            renewal.or_else(|| candidate.consider(self.lease.clone(), self.now))
        }

        /// `None` for a conflict.
        fn store(&mut self, mut lease: Lease) -> Option<Lease> {
            if lease.metadata.resource_version
                != self.lease.as_ref().and_then(|it| it.metadata.resource_version.clone())
            {
                return None;
            }
            self.versions += 1;
            lease.metadata.resource_version = Some(self.versions.to_string());
            Some(self.lease.insert(lease).clone())
        }

        fn attempt(&mut self, who: usize) {
            let Some(write) = self.begin(who) else { return };
            if let Some(stored) = self.store(write.lease.clone()) {
                self.candidates[who].confirm(&write, stored, self.now);
            }
        }

        fn leaders(&self) -> Vec<usize> {
            (0..3).filter(|who| self.candidates[*who].running_term(self.now).is_some()).collect()
        }

        fn fence(&self) -> Option<&str> {
            Some(self.lease.as_ref()?.metadata.labels.as_ref()?.get(FENCED_UNTIL)?)
        }
    }

    #[test]
    fn a_silent_leader_stops_after_two_thirds_and_is_replaced_after_the_whole_lease() {
        let (mut replicas, mut leaders) = (Replicas::new(), Vec::new());
        replicas.attempt(0);
        for _ in 0..16 {
            replicas.attempt(1);
            leaders.push(replicas.leaders());
            replicas.now.instant += Duration::from_secs(1);
        }
        assert_eq!(leaders, [vec![vec![0]; 10], vec![vec![]; 5], vec![vec![1]]].concat());
        assert_eq!(replicas.fence(), Some("86400"));
    }

    #[test]
    fn a_replica_that_hears_no_answer_to_its_writes_makes_way_and_leads_again_if_it_is_alone() {
        for standby in [Some(1), None] {
            let mut replicas = Replicas::new();
            replicas.attempt(0);
            for _ in 0..25 {
                replicas.now.instant += Duration::from_secs(1);
                if let Some(write) = replicas.begin(0) {
                    replicas.store(write.lease);
                }
                if let Some(standby) = standby {
                    replicas.attempt(standby);
                }
            }
            assert_eq!(replicas.leaders(), Vec::from_iter(standby));
            if standby.is_none() {
                replicas.now.instant += LEASE;
                replicas.attempt(0);
                assert_eq!(replicas.leaders(), [0]);
            }
        }
    }

    #[test]
    fn a_lease_that_was_freed_is_taken_at_once() {
        let mut replicas = Replicas::new();
        replicas.attempt(0);
        let freed = replicas.candidates[0].resign();
        assert!(freed.and_then(|lease| replicas.store(lease)).is_some());
        replicas.attempt(1);
        assert_eq!((replicas.leaders(), replicas.fence()), (vec![1], Some("60")));
    }

    #[test]
    fn two_never_lead_at_once_however_requests_are_delayed_or_lost() {
        let mut takeovers = 0;
        for seed in 0..200 {
            let (mut rng, mut replicas) = (fastrand::Rng::with_seed(seed), Replicas::new());
            let mut open: [Option<(Write, Option<Lease>)>; 3] = Default::default();
            for _ in 0..500 {
                replicas.now.instant += Duration::from_millis(rng.u64(..3000));
                let who = rng.usize(..3);
                open[who] = match open[who].take() {
                    Some(_) if rng.u8(..10) == 0 => None,
                    None => replicas.begin(who).map(|write| (write, None)),
                    Some((write, None)) => replicas.store(write.lease.clone()).map(|stored| (write, Some(stored))),
                    Some((write, Some(stored))) => {
                        replicas.candidates[who].confirm(&write, stored, replicas.now);
                        takeovers += u32::from(write.renews.is_none());
                        None
                    }
                };
                assert!(replicas.leaders().len() <= 1, "seed {seed}");
            }
        }
        assert!(takeovers > 1000, "only {takeovers} terms began");
    }
}
