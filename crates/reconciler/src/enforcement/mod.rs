//! Puts gating in place, by labelling the namespaces that have an enforcing quota, and tells whether it really is.

mod gate;
mod label;
mod probes;
mod undo;

use std::collections::BTreeSet;
use std::ops::Bound;

use sparkquota_ledger::Millis;
use tokio::task::JoinSet;

use gate::Probed;
pub use gate::{Gate, WEBHOOK_CONFIGURATION, find_gate};
use probes::Probes;
pub use undo::{held_pods, mark_uninstalled, release_all, remove_labels};

use crate::api::Failure;
use crate::attempts::{Attempts, REPEATED_AFTER};
use crate::health::WriteKind;
use crate::leader_client::LeaderClient;
use crate::watch::NamespaceMarks;
use crate::{Source, View};

/// So that each check may repeat a write that has failed.
const CHECK_EVERY: Millis = REPEATED_AFTER;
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

pub(crate) enum TaskResult {
    /// With when the probe was sent.
    Gate(Millis, Result<Probed, Failure>),
    Labelled(String, Result<(), Failure>),
}

#[derive(Default)]
pub(crate) struct Enforcer {
    report_only: bool,
    probes: Probes,
    /// Namespaces take turns, so that one which refuses the probe hides nothing.
    last_probed: String,
    next_check: Millis,
    /// The marks without their time; `None` to take them off.
    attempts: Attempts<Option<NamespaceMarks>>,
    /// The namespaces whose marks have yet to be compared with their quotas.
    unchecked: BTreeSet<String>,
    pub tasks: JoinSet<TaskResult>,
}

impl Enforcer {
    pub fn new(report_only: bool) -> Self {
        Self { report_only, ..Self::default() }
    }

    pub fn enforcement(&self, view: &View, namespace: &str) -> Enforcement {
        let is_labelled = view.labelled.get(namespace).is_some_and(|marks| marks.since.is_some());
        let refusal = self.attempts.refusal(namespace);
        let down = |reason, message: &str| Some(Err((reason, message.to_owned())));
        let in_place = match (self.probes.verdict(), is_labelled, refusal) {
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
        self.report_only || view.enforcing.is_empty() || (self.probes.has_looked() && knows_overlaps)
    }

    pub fn stand_down(&mut self) {
        *self = Self::new(self.report_only);
    }

    /// `changed` are the namespaces whose marks or quotas have changed. All are compared every few seconds.
    pub fn run(&mut self, view: &View, changed: BTreeSet<String>, leader: &LeaderClient) {
        if self.report_only {
            return;
        }
        self.unchecked.extend(changed);
        if view.now >= self.next_check {
            self.next_check = view.now + CHECK_EVERY;
            self.unchecked.extend(view.enforcing.iter().map(|name| name.to_string()));
            self.unchecked.extend(view.labelled.keys().chain(self.attempts.namespaces()).cloned());
        }
        if self.probes.is_due(view.now) && !view.enforcing.is_empty() {
            self.probe(view, leader);
        }
        while self.tasks.len() < LABELS_IN_FLIGHT
            && let Some(name) = self.unchecked.pop_first()
        {
            self.mend(view, name, leader);
        }
    }

    fn probe(&mut self, view: &View, leader: &LeaderClient) {
        let later = view.labelled.range::<str, _>((Bound::Excluded(&*self.last_probed), Bound::Unbounded));
        let Some((namespace, _)) = later.chain(&view.labelled).find(|(_, marks)| marks.since.is_some()) else {
            self.probes.skip();
            return;
        };
        self.last_probed.clone_from(namespace);
        self.probes.begin();
        let (client, namespace, sent) = (leader.client.clone(), namespace.clone(), view.now);
        self.tasks.spawn(async move { TaskResult::Gate(sent, gate::probe(&client, &namespace).await) });
    }

    fn mend(&mut self, view: &View, name: String, leader: &LeaderClient) {
        let wanted = label::wanted(view, &name);
        if view.labelled.get(&name) == wanted.as_ref() {
            self.attempts.forget(&name);
            return;
        }
        let marks = wanted.clone().map(|marks| NamespaceMarks { since: None, ..marks });
        if !self.attempts.begin(&name, marks, view.now) {
            return;
        }
        let leader = leader.clone();
        self.tasks.spawn(async move {
            let outcome = leader.write(WriteKind::Namespace, label::label(&leader.client, &name, wanted)).await;
            TaskResult::Labelled(name, outcome)
        });
    }

    pub fn finish(&mut self, result: TaskResult, view: &mut View) {
        match result {
            TaskResult::Gate(sent, Ok(probed)) => {
                if self.probes.finish(sent, probed, view.now) {
                    for namespace in view.enforcing.clone() {
                        view.dirty_statuses_in(&namespace);
                    }
                }
            }
            TaskResult::Gate(_, Err(failure)) => {
                tracing::warn!(namespace = self.last_probed, %failure, "cannot probe the gate");
                self.probes.fail(view.now);
            }
            TaskResult::Labelled(_, Ok(())) => {}
            // If it is created again, it must be labelled at once.
            TaskResult::Labelled(name, Err(failure)) if failure.is(404) => self.attempts.forget(&name),
            TaskResult::Labelled(name, Err(failure)) => {
                if self.attempts.note_refusal(&name, &failure.message) {
                    tracing::warn!(namespace = name, %failure, "cannot change the namespace's label");
                    view.dirty_statuses_in(&name);
                }
            }
        }
    }
}
