//! Puts gating in place, by labelling the namespaces that have an enforcing quota, and tells whether it really is.

mod gate;
mod label;
mod undo;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use sparkquota_ledger::Millis;
use tokio::task::JoinSet;

use gate::Probed;
pub use gate::{Gate, WEBHOOK_CONFIGURATION, find_gate};
pub use undo::{mark_uninstalled, release_all, remove_labels};

use crate::api::Failure;
use crate::watch::NamespaceMarks;
use crate::write::Pen;
use crate::{Source, View};

const CHECK_EVERY: Millis = 5000;
/// Probes must miss for this long before the gate counts as down: a label takes a moment to spread, and a replica to
/// start serving.
const MISSED_FOR: Millis = 3000;
const PROBE_AGAIN: Millis = 200;
/// How long a namespace's label takes to reach every API server's admission, and a second for rounding.
const SPREAD: Millis = 2000;
const LABELS_IN_FLIGHT: usize = 8;

/// How things stand in one namespace.
pub(crate) struct Enforcement {
    /// `None` while it is being set up; the error is a condition's reason and message.
    pub in_place: Option<Result<Gate, (&'static str, String)>>,
    /// A pod created later than this should have got the gate.
    pub gated_since: Option<Millis>,
    /// A ResourceQuota, and its limit that is in the way.
    pub overlap: Option<(String, String)>,
}

pub(crate) enum Finding {
    /// With when the probe was sent.
    Gate(Millis, Result<Probed, Failure>),
    Labelled(String, Result<(), Failure>),
}

/// The last write of a namespace's marks, until the watch shows them right.
struct Attempt {
    at: Millis,
    /// Without their time. `None` where it took the marks off.
    marks: Option<NamespaceMarks>,
    refusal: Option<String>,
}

#[derive(Default)]
pub(crate) struct Enforcer {
    report_only: bool,
    gate: Option<Probed>,
    has_looked: bool,
    /// `None` while a probe is under way.
    next_probe: Option<Millis>,
    /// Namespaces take turns, so that one which refuses the probe hides nothing.
    last_probed: String,
    missed_since: Option<Millis>,
    next_check: Millis,
    attempts: BTreeMap<String, Attempt>,
    /// The namespaces whose marks have yet to be compared with their quotas.
    unchecked: BTreeSet<String>,
    pub tasks: JoinSet<Finding>,
}

impl Enforcer {
    pub fn new(report_only: bool) -> Self {
        Self { report_only, next_probe: Some(0), ..Self::default() }
    }

    pub fn enforcement(&self, view: &View, namespace: &str) -> Enforcement {
        let is_labelled = view.labelled.get(namespace).is_some_and(|marks| marks.since.is_some());
        let refusal = self.attempts.get(namespace).and_then(|attempt| attempt.refusal.as_ref());
        let down = |reason, message: &str| Some(Err((reason, message.to_owned())));
        let in_place = match (self.gate, is_labelled, refusal) {
            _ if self.report_only => {
                down("ReportingOnly", "This installation only reports; upgrade it with enforcement.enabled=true.")
            }
            (Some(Probed::Missing), ..) => {
                down("GateMissing", "No webhook or policy adds the gate to new pods; install the Helm chart.")
            }
            (Some(Probed::Unreachable(Gate::Webhook)), ..) => down(
                "GateUnreachable",
                "The API server cannot reach the webhook, so new pods skip the queue. Check firewalls and network \
                 policies, or set hostNetwork=true.",
            ),
            (Some(Probed::Unreachable(Gate::Policy)), ..) => down(
                "GateUnreachable",
                "The API server does not apply the MutatingAdmissionPolicy, so new pods skip the queue. Turn on that \
                 feature gate, or set enforcement.gate=webhook.",
            ),
            (Some(Probed::Refused), ..) => down(
                "ProbeRefused",
                "The API server refuses the operator's probe, a dry run of an event, so the gate cannot be checked. \
                 The log says why at level debug.",
            ),
            (_, false, Some(refusal)) => {
                down("NamespaceNotLabelled", &format!("The namespace could not be labelled: {refusal}"))
            }
            (Some(Probed::Gated(gate)), true, _) => Some(Ok(gate)),
            _ => None,
        };
        let first = view.overlaps.range((namespace.to_owned(), String::new())..).next();
        let overlap = first.filter(|((within, _), _)| within == namespace);
        Enforcement {
            in_place,
            gated_since: view.gated_since(namespace).map(|since| since + SPREAD),
            overlap: overlap.map(|((_, name), limit)| (name.clone(), limit.clone())),
        }
    }

    /// Until it is, a new leader would replace true conditions with guesses.
    pub fn is_informed(&self, view: &View) -> bool {
        let overlaps = Source::ResourceQuotas;
        let knows_overlaps = !view.loading.contains(&overlaps) || view.failing.contains_key(&overlaps);
        self.report_only || view.enforcing.is_empty() || (self.has_looked && knows_overlaps)
    }

    pub fn stand_down(&mut self) {
        *self = Self::new(self.report_only);
    }

    /// `changed` are the namespaces whose marks or quotas have changed. All are compared every few seconds.
    pub fn run(&mut self, view: &View, changed: BTreeSet<String>, pen: &Pen) {
        if self.report_only {
            return;
        }
        self.unchecked.extend(changed);
        if view.now >= self.next_check {
            self.next_check = view.now + CHECK_EVERY;
            self.unchecked.extend(view.enforcing.iter().map(|name| name.to_string()));
            self.unchecked.extend(view.labelled.keys().chain(self.attempts.keys()).cloned());
        }
        if self.next_probe.is_some_and(|due| due <= view.now) && !view.enforcing.is_empty() {
            self.probe(view, pen);
        }
        while self.tasks.len() < LABELS_IN_FLIGHT
            && let Some(name) = self.unchecked.pop_first()
        {
            self.mend(view, name, pen);
        }
    }

    fn probe(&mut self, view: &View, pen: &Pen) {
        let later = view.labelled.range::<str, _>((Bound::Excluded(&*self.last_probed), Bound::Unbounded));
        let Some((namespace, _)) = later.chain(&view.labelled).find(|(_, marks)| marks.since.is_some()) else {
            self.has_looked = true;
            return;
        };
        self.last_probed.clone_from(namespace);
        self.next_probe = None;
        let (client, namespace, sent) = (pen.client.clone(), namespace.clone(), view.now);
        self.tasks.spawn(async move { Finding::Gate(sent, gate::probe(&client, &namespace).await) });
    }

    fn mend(&mut self, view: &View, name: String, pen: &Pen) {
        let wanted = label::wanted(view, &name);
        if view.labelled.get(&name) == wanted.as_ref() {
            self.attempts.remove(&name);
            return;
        }
        let marks = wanted.clone().map(|marks| NamespaceMarks { since: None, ..marks });
        let last = self.attempts.get(&name);
        if last.is_some_and(|last| last.marks == marks && view.now - last.at < CHECK_EVERY) {
            return;
        }
        let refusal = last.and_then(|last| last.refusal.clone());
        self.attempts.insert(name.clone(), Attempt { at: view.now, marks, refusal });
        let pen = pen.clone();
        self.tasks.spawn(async move {
            let outcome = pen.once("namespace", label::label(&pen.client, &name, wanted)).await;
            Finding::Labelled(name, outcome)
        });
    }

    pub fn finish(&mut self, finding: Finding, view: &mut View) {
        match finding {
            Finding::Gate(sent, Ok(probed)) => self.finish_probe(sent, probed, view),
            Finding::Gate(_, Err(failure)) => {
                tracing::warn!(namespace = self.last_probed, %failure, "cannot probe the gate");
                self.has_looked = true;
                self.next_probe = Some(view.now + CHECK_EVERY);
            }
            Finding::Labelled(_, Ok(())) => {}
            // If it is created again, it must be labelled at once.
            Finding::Labelled(name, Err(failure)) if failure.is(404) => drop(self.attempts.remove(&name)),
            Finding::Labelled(name, Err(failure)) => {
                if let Some(attempt) = self.attempts.get_mut(&name) {
                    tracing::warn!(namespace = name, %failure, "cannot change the namespace's label");
                    attempt.refusal = Some(failure.message);
                    view.touch_namespace(&name);
                }
            }
        }
    }

    fn finish_probe(&mut self, sent: Millis, probed: Probed, view: &mut View) {
        if matches!(probed, Probed::Gated(_)) {
            self.missed_since = None;
        } else if view.now - *self.missed_since.get_or_insert(sent) < MISSED_FOR {
            self.next_probe = Some(view.now + PROBE_AGAIN);
            return;
        }
        self.has_looked = true;
        self.next_probe = Some(view.now + CHECK_EVERY);
        if self.gate.replace(probed) != Some(probed) {
            for namespace in view.enforcing.clone() {
                view.touch_namespace(&namespace);
            }
        }
    }
}
