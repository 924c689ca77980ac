//! Leader election on one Lease.
//!
//! Every write carries the version that was read, and expiry is judged by how long this process has seen the lease
//! unchanged, never by comparing clocks. A term ends two thirds of the way through the lease unless it is renewed.

use std::time::Duration;

use http::Method;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use serde_json::json;
use sparkquota_footprint::Uid;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep};

use crate::api::{self, Failure};

pub const NAME: &str = "sparkquota";

/// In seconds since 1970. While the lease has this label, the chart's policy refuses writes from earlier terms. That
/// slows every update of a pod, so it is on only while such a write can still come.
const FENCED_UNTIL: &str = "sparkquota.io/fenced-until";
/// The last leader fell silent. If its machine was only paused, it wakes believing that it leads.
const FENCE_AFTER_TAKEOVER: Duration = Duration::from_secs(24 * 3600);
/// The last term is known to be over, and only requests on their way remain. The API server drops those within a minute.
const FENCE_AFTER_HANDOVER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Term {
    /// The lease's UID and its count of transitions. The chart's admission policy refuses a release from an earlier term.
    pub lease: Uid,
    pub number: i32,
    pub ends: Instant,
}

/// Tells whether this process leads right now.
#[derive(Clone)]
pub(crate) struct Leadership(pub watch::Receiver<Option<Term>>);

impl Leadership {
    pub fn term(&self) -> Option<Term> {
        self.0.borrow().filter(|term| Instant::now() < term.ends)
    }
}

/// Where the installed operator keeps its lease, so that one started by hand stands by instead of competing.
pub async fn find_namespace(client: &Client) -> Result<Option<String>, Failure> {
    let path = format!("/apis/coordination.k8s.io/v1/leases?fieldSelector=metadata.name%3D{NAME}");
    let leases: Option<k8s_openapi::List<Lease>> = api::get(client, &path).await?;
    Ok(leases.into_iter().flat_map(|list| list.items).filter_map(|lease| lease.metadata.namespace).min())
}

/// The election, on a thread and a connection of its own, so that no work of the engine's delays a renewal.
pub(crate) struct Election {
    pub leadership: Leadership,
    /// When the engine was last fit to lead. One that has hung stops renewing, like one that cannot see.
    fit_at: watch::Sender<Option<Instant>>,
    stop: oneshot::Sender<()>,
    ended: oneshot::Receiver<Failure>,
}

impl Election {
    pub fn start(config: kube::Config, namespace: &str, identity: String, duration: Duration) -> std::io::Result<Self> {
        let ((term, leadership), (fit_at, fit)) = (watch::channel(None), watch::channel(None));
        let ((stop, stopped), (end, ended)) = (oneshot::channel(), oneshot::channel());
        let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
        let elect = async move {
            let client = Client::try_from(config)?;
            let mut candidate = Candidate { client, leases, identity, duration, term, seen: None };
            tokio::select! {
                failure = candidate.campaign(fit) => return Err(failure),
                _ = stopped => {}
            }
            candidate.resign().await;
            Ok(())
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("lease".into()).spawn(move || {
            if let Err(failure) = runtime.block_on(elect) {
                let _ = end.send(failure);
            }
        })?;
        Ok(Self { leadership: Leadership(leadership), fit_at, stop, ended })
    }

    pub fn report_fitness(&self, is_fit: bool) {
        self.fit_at.send_replace(is_fit.then(Instant::now));
    }

    /// Waits for a refusal of its very first attempt, which is a matter of set-up.
    pub async fn refusal(&mut self) -> Failure {
        (&mut self.ended).await.unwrap_or_else(|_| Failure::unanswered("the election has ended"))
    }

    /// Returns once the lease is free.
    pub async fn resign(self) {
        if self.stop.send(()).is_ok() {
            let _ = self.ended.await;
        }
    }
}

/// Labels the lease for at least this much longer, and takes the label off once its time is over.
fn keep_fenced(lease: &mut Lease, at_least: Duration) {
    let (labels, now) = (lease.metadata.labels.get_or_insert_default(), Timestamp::now().as_second());
    let stored = labels.remove(FENCED_UNTIL).and_then(|until| until.parse().ok()).unwrap_or(0);
    let until = now.saturating_add_unsigned(at_least.as_secs()).max(stored);
    if until > now {
        labels.insert(FENCED_UNTIL.to_owned(), until.to_string());
    }
}

struct Candidate {
    client: Client,
    leases: String,
    identity: String,
    duration: Duration,
    term: watch::Sender<Option<Term>>,
    /// The lease as last read or written, and since when it has been so.
    seen: Option<(Lease, Instant)>,
}

impl Candidate {
    /// Competes while the engine is fit to lead. Runs for good, unless its very first attempt is refused.
    async fn campaign(&mut self, mut fit_at: watch::Receiver<Option<Instant>>) -> Failure {
        let mut first = true;
        loop {
            let _ = fit_at.wait_for(|at| at.is_some_and(|at| at.elapsed() < self.duration)).await.map(drop);
            let attempt = tokio::time::timeout(self.duration / 3, self.attempt()).await;
            match attempt.unwrap_or_else(|_| Err(Failure::unanswered("no answer in time"))) {
                Err(failure) if first && (failure.is(401) || failure.is(403) || failure.is(404)) => return failure,
                Err(failure) if !failure.is(409) => tracing::warn!(%failure, "cannot read or write the lease"),
                _ => {}
            }
            first = false;
            let leads = self.term.borrow().is_some_and(|term| Instant::now() + self.duration / 2 < term.ends);
            sleep(self.duration / if leads { 5 } else { 15 }).await;
        }
    }

    async fn attempt(&mut self) -> Result<(), Failure> {
        let current = *self.term.borrow();
        if let (Some(term), Some((lease, _))) = (current.filter(|term| Instant::now() < term.ends), &self.seen) {
            match self.write(lease.clone(), Some(term)).await {
                // A renewal whose reply was lost has moved the version on; reading tells that from a takeover.
                Err(failure) if failure.is(409) || failure.is(404) => {}
                outcome => return outcome,
            }
        }
        let read: Option<Lease> = api::get(&self.client, &format!("{}/{NAME}", self.leases)).await?;
        // A deleted lease is judged by what it last said: its holder may not know yet.
        let (lease, since) = match (read, self.seen.take()) {
            (Some(read), Some((seen, since))) if read.metadata.resource_version == seen.metadata.resource_version => {
                (read, since)
            }
            (Some(read), _) => (read, Instant::now()),
            (None, Some((seen, since))) => (Lease { spec: seen.spec, ..Lease::default() }, since),
            (None, None) => (Lease::default(), Instant::now()),
        };
        self.seen = Some((lease.clone(), since));
        let spec = lease.spec.clone().unwrap_or_default();
        let holder = spec.holder_identity.unwrap_or_default();
        let duration = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).unsigned_abs().into());
        let ours = current.filter(|term| {
            holder == self.identity && Some(term.number) == spec.lease_transitions && Instant::now() < term.ends
        });
        if ours.is_none() {
            self.term.send_if_modified(|term| term.take().is_some());
        }
        if holder.is_empty() || holder == self.identity || since.elapsed() >= duration {
            self.write(lease, ours).await?;
        }
        Ok(())
    }

    /// Renews `term`, or begins a new one.
    async fn write(&mut self, mut lease: Lease, term: Option<Term>) -> Result<(), Failure> {
        let (sent, now) = (Instant::now(), Some(MicroTime(Timestamp::now())));
        let old = lease.spec.take().unwrap_or_default();
        let number = term.map_or(old.lease_transitions.map_or(0, |number| number.wrapping_add(1)), |term| term.number);
        let is_taken_from_another = old.holder_identity.is_some_and(|it| !it.is_empty() && it != self.identity);
        let fence_for = match term {
            None if is_taken_from_another => FENCE_AFTER_TAKEOVER,
            None if number > 0 => FENCE_AFTER_HANDOVER,
            _ => Duration::ZERO,
        };
        keep_fenced(&mut lease, fence_for);
        lease.metadata.name = Some(NAME.to_owned());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: i32::try_from(self.duration.as_secs()).ok(),
            lease_transitions: Some(number),
            acquire_time: if term.is_some() { old.acquire_time } else { now.clone() },
            renew_time: now,
            ..LeaseSpec::default()
        });
        let stored = self.store(&lease).await?;
        let uid = Uid::parse(&stored.uid).unwrap_or_default();
        lease.metadata.resource_version = Some(stored.resource_version);
        self.seen = Some((lease, sent));
        // A term that ran out meanwhile stays over; the next attempt begins another.
        if term.is_none_or(|term| Instant::now() < term.ends) {
            self.term.send_replace(Some(Term { lease: uid, number, ends: sent + self.duration * 2 / 3 }));
        }
        Ok(())
    }

    async fn store(&self, lease: &Lease) -> Result<api::WrittenMetadata, Failure> {
        let (method, path) = match lease.metadata.resource_version {
            Some(_) => (Method::PUT, format!("{}/{NAME}", self.leases)),
            None => (Method::POST, self.leases.clone()),
        };
        let written: api::Written =
            api::store(&self.client, method, &format!("{path}?fieldManager={NAME}"), &json!(lease)).await?;
        Ok(written.metadata)
    }

    /// Frees the lease, so that a standby need not wait for it to run out.
    async fn resign(mut self) {
        let (Some(_), Some((mut lease, _))) = (self.term.send_replace(None), self.seen.take()) else { return };
        lease.spec.get_or_insert_default().holder_identity = None;
        if let Ok(Err(failure)) = tokio::time::timeout(Duration::from_secs(2), self.store(&lease)).await {
            tracing::warn!(%failure, "cannot free the lease; a standby takes over when it runs out");
        }
    }
}
