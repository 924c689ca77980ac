//! What the API server does with the operator's requests.

use sparkquota_footprint::{Lifted, Phase, Uid};
use sparkquota_ledger::{Answer, Eviction, Lookup, Mark, Millis, Outcome, Question, Release};

use crate::Job;
use crate::describe::Launch;

/// How badly the API server behaves. The default is at once and without fail.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    /// The longest delay of a watch or of a write.
    pub lag: Millis,
    pub refused_percent: u32,
    /// Writes whose reply is lost, whether or not they happened, and that are therefore repeated.
    pub lost_percent: u32,
    /// Releases that are answered with success and change nothing, as when a webhook puts the gate back.
    pub undone_percent: u32,
    /// ConfigMaps and owners are never answered for.
    pub silent: bool,
    pub no_settings: bool,
}

/// A write that is about to take effect.
#[derive(Clone, Copy, Debug)]
pub enum Landed {
    Release { pod: Uid, decided: Millis },
    Eviction { pod: Uid, decided: Millis },
    Termination { driver: Uid, decided: Millis },
}

pub(crate) fn answer(job: &Job, lookup: &Lookup, faults: &Faults, now: Millis) -> Answer {
    match lookup.question {
        Question::Settings { .. } if faults.no_settings => Answer::Settings(None),
        Question::Settings { .. } if now < job.submitted + job.app.settings_after => Answer::SettingsMissing(None),
        Question::Settings { .. } => Answer::Settings(Some(Box::new(job.app.footprint.clone()))),
        Question::Owner(_) => {
            let runs = if job.app.launch == Launch::Client { !job.is_over() } else { job.is_started() };
            if runs { Answer::OwnerRuns } else { Answer::OwnerGone }
        }
    }
}

/// Whether the release would change the pod.
pub(crate) fn is_held(job: &Job, pod: Uid) -> bool {
    job.pod(pod).is_some_and(|pod| pod.held)
}

pub(crate) fn release(job: &mut Job, release: &Release) {
    job.edit(release.pod.uid, |pod| {
        pod.held = false;
        pod.shape.stamp = release.stamp.clone();
        pod.released = Some(release.at / 1000);
        pod.shape.lifted = release.stamp.is_none().then_some(Lifted::NoQuota);
        if let Some(order) = release.order {
            pod.version = order.into();
            pod.version_is_stamped = true;
        }
    });
}

pub(crate) fn mark(job: &mut Job, uid: Uid, mark: &Mark) {
    match mark {
        Mark::Lent(lent) => job.edit(uid, |pod| pod.shape.lent = *lent),
        Mark::Waiting { order, .. } if is_held(job, uid) => job.edit(uid, |pod| {
            pod.version = (*order).into();
            pod.version_is_stamped = true;
        }),
        Mark::Waiting { .. } => {}
    }
}

/// `None` if the eviction would go through. Otherwise how it ends.
pub(crate) fn stops_eviction(job: &Job, eviction: &Eviction) -> Option<Outcome> {
    let uid = eviction.pod.uid;
    if job.pod(uid).is_none_or(|pod| pod.phase != Phase::Live) {
        return Some(Outcome::Done);
    }
    let mut protected = job.executors().rev().filter(|pod| !pod.held).take(job.app.protected);
    protected.any(|pod| pod.uid == uid).then_some(Outcome::Refused)
}

/// What reading the pod tells of a write that was reported done.
pub(crate) fn verify(job: &Job, pod: Uid, was_release: bool) -> Outcome {
    let is_unchanged = job.pod(pod).is_some_and(|pod| pod.phase == Phase::Live && pod.held == was_release);
    if is_unchanged { Outcome::Refused } else { Outcome::Done }
}
