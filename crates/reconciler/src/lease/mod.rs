//! Leader election on one Lease.
//!
//! Every write carries the version that was read, and expiry is judged by how long this process has seen the lease
//! unchanged, never by comparing clocks. A term ends two thirds of the way through the lease unless it is renewed.

mod candidate;

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep};

pub(crate) use candidate::Term;
use candidate::{Candidate, Now, Write};
pub use candidate::{NAME, VERSION};

use crate::api::Failure;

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
    let ours = ListParams::default().fields(&format!("metadata.name={NAME}"));
    let leases = Api::<Lease>::all(client.clone()).list(&ours).await?;
    Ok(leases.into_iter().filter_map(|lease| lease.metadata.namespace).min())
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
        let namespace = namespace.to_owned();
        let elect = async move {
            let leases = Api::namespaced(Client::try_from(config)?, &namespace);
            let mut campaign = Campaign { leases, candidate: Candidate::new(identity, duration), duration, term };
            tokio::select! {
                failure = campaign.run(fit) => return Err(failure),
                _ = stopped => {}
            }
            campaign.resign().await;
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

fn now() -> Now {
    Now { instant: Instant::now(), wall: Timestamp::now() }
}

/// Carries out the reads and writes that the candidate asks for.
struct Campaign {
    leases: Api<Lease>,
    candidate: Candidate,
    duration: Duration,
    term: watch::Sender<Option<Term>>,
}

impl Campaign {
    /// Competes while the engine is fit to lead. Runs for good, unless its very first attempt is refused.
    async fn run(&mut self, mut fit_at: watch::Receiver<Option<Instant>>) -> Failure {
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
            sleep(self.candidate.pause(now())).await;
        }
    }

    async fn attempt(&mut self) -> Result<(), Failure> {
        if let Some(renewal) = self.candidate.renewal(now()) {
            match self.write(renewal).await {
                // A renewal whose reply was lost has moved the version on; reading tells that from a takeover.
                Err(failure) if failure.is(409) || failure.is(404) => {}
                outcome => return outcome,
            }
        }
        let read = self.leases.get_opt(NAME).await?;
        let write = self.candidate.consider(read, now());
        self.publish_term();
        match write {
            Some(write) => self.write(write).await,
            None => Ok(()),
        }
    }

    async fn write(&mut self, write: Write) -> Result<(), Failure> {
        let stored = self.store(&write.lease).await?;
        self.candidate.confirm(&write, stored, now());
        self.publish_term();
        Ok(())
    }

    fn publish_term(&self) {
        let term = self.candidate.term();
        self.term.send_if_modified(|published| std::mem::replace(published, term) != term);
    }

    async fn store(&self, lease: &Lease) -> Result<Lease, Failure> {
        let options = PostParams { field_manager: Some(NAME.to_owned()), ..PostParams::default() };
        Ok(match lease.metadata.resource_version {
            Some(_) => self.leases.replace(NAME, &options, lease).await?,
            None => self.leases.create(&options, lease).await?,
        })
    }

    /// Frees the lease, so that a standby need not wait for it to run out.
    async fn resign(mut self) {
        let freed = self.candidate.resign();
        self.publish_term();
        if let Some(lease) = freed
            && let Ok(Err(failure)) = tokio::time::timeout(Duration::from_secs(2), self.store(&lease)).await
        {
            tracing::warn!(%failure, "cannot free the lease; a standby takes over when it runs out");
        }
    }
}
