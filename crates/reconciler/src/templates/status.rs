//! What each template says of itself.

use std::collections::BTreeMap;

use sparkquota_crd::SparkQuotaTemplateStatus as Status;

use crate::View;

use crate::spec::TemplateObject;
use crate::stored::{ConditionState, Kind};
use crate::view::Step;

#[derive(Default)]
struct Tally {
    status: Status,
    /// The first of each, as a reason and a message.
    trouble: Option<(&'static str, String)>,
    overlap: Option<String>,
}

/// The statuses that differ from what is stored. `refusal` tells why the last write in a namespace failed.
pub(super) fn outdated<'a>(view: &View, refusal: impl Fn(&str) -> Option<&'a str>) -> Vec<(String, Status)> {
    let mut tallies: BTreeMap<&String, Tally> = BTreeMap::new();
    for namespace in view.templates.namespaces() {
        let names: Vec<_> = view.templates.matching(namespace).map(|(name, _)| name).collect();
        for (place, name) in names.iter().enumerate() {
            let tally = tallies.entry(name).or_default();
            tally.status.namespaces += 1;
            if let Some(other) = names.iter().find(|other| *other != name) {
                let first = names[0];
                tally.overlap.get_or_insert_with(|| {
                    format!("Template {other} also matches namespace {namespace}. The first by name applies: {first}.")
                });
            }
            if view.has_own_quota(namespace) {
                tally.status.own_quotas += 1;
            } else if place == 0 {
                tally.count_quota(namespace, view.template_step(namespace), refusal(namespace));
            }
        }
    }
    let mut outdated = Vec::new();
    for (name, template) in view.templates.iter() {
        let status = tallies.remove(name).unwrap_or_default().finish(view, template);
        if status != template.status {
            outdated.push((name.clone(), status));
        }
    }
    outdated
}

impl Tally {
    fn count_quota(&mut self, namespace: &str, step: Step, refusal: Option<&str>) {
        match (step, refusal) {
            (Step::Nothing, _) => self.status.quotas += 1,
            _ if self.trouble.is_some() => {}
            (Step::NameTaken(name), _) => {
                let message =
                    format!("Namespace {namespace} has its own quota {name}, with a selector; rename one of the two.");
                self.trouble = Some(("NameTaken", message));
            }
            (_, Some(refusal)) => {
                self.trouble =
                    Some(("WriteRefused", format!("The quota in namespace {namespace} was refused: {refusal}")));
            }
            (_, None) => {}
        }
    }

    fn finish(self, view: &View, template: &TemplateObject) -> Status {
        let invalid =
            template.problems.first().map(|it| ("InvalidSpec", format!("{it}. Its quotas stay as they are.")));
        let missing_pool = template.pool.as_ref().filter(|pool| !view.pools.contains_key(*pool));
        let missing_pool = missing_pool.map(|pool| ("PoolNotFound", format!("Pool {pool:?} does not exist.")));
        let mut states = vec![match invalid.or(self.trouble).or(missing_pool) {
            Some((reason, message)) => ConditionState::new(Kind::Ready, false, reason, message),
            None => ConditionState::new(Kind::Ready, true, "Keeping", "Its quotas are kept equal to it."),
        }];
        states.extend(self.overlap.map(|message| ConditionState::new(Kind::Overlap, true, "SameNamespace", message)));

        let (state, mut conditions) = (ConditionState::summary(&states), Vec::new());
        for new in states {
            let stored =
                template.status.conditions.iter().find(|it| it.type_ == new.kind.name() && it.status == new.status);
            conditions.push(new.into_stored(stored.map(|stored| stored.last_transition_time.0), view.now));
        }
        Status { observed_generation: template.generation, state, conditions, ..self.status }
    }
}
