//! The advice as objects to apply. Each keeps all that the advice is not about.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sparkquota_footprint::{Limits, Resource, quantity};
use sparkquota_simulator::advice::{Advice, Outcome};
use sparkquota_simulator::describe::Level;

use crate::quota_file::{Stated, name_of};

/// Pools come first, so that their quotas find them.
pub fn of(advice: &[Advice], stated: &[Stated]) -> Vec<Value> {
    let by_name: BTreeMap<_, _> = stated.iter().map(|stated| (stated.name(), stated)).collect();
    let mut manifests = Vec::new();
    for advice in advice {
        let Outcome::Found(proposal) = &advice.outcome else { continue };
        for level in &proposal.levels {
            let name = name_of(level);
            let (mut metadata, mut spec) =
                by_name.get(&name).map_or((json!({}), json!({})), |it| (it.metadata.clone(), it.spec.clone()));

            let (kind, sharing) = match level {
                Level::Quota(key, _) if proposal.idle.contains(key) => continue,
                Level::Pool(_, rules) if rules.sharing.parent.is_some() => continue,
                Level::Pool(name, rules) => {
                    metadata["name"] = json!(name);
                    ("SparkQuotaPool", &rules.sharing)
                }
                Level::Quota(key, rules) => {
                    metadata["name"] = json!(*key.name);
                    metadata["namespace"] = json!(*key.namespace);
                    spec["mode"] = json!("Enforce");
                    if let Some(pool) = &rules.sharing.parent {
                        spec["pool"] = json!(pool);
                    }
                    ("SparkQuota", &rules.sharing)
                }
            };
            set_amounts(&mut spec, "hard", &sharing.hard, &proposal.resources);
            set_amounts(&mut spec, "guaranteed", &sharing.guaranteed, &proposal.resources);
            manifests.push(
                json!({"apiVersion": "sparkquota.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}),
            );
        }
    }
    manifests.sort_by_key(|manifest| manifest["kind"] != "SparkQuotaPool");
    manifests
}

/// Only the resources that were sized change.
fn set_amounts(spec: &mut Value, field: &str, advised: &Limits, sized: &[Resource]) {
    let mut amounts = spec[field].as_object().cloned().unwrap_or_default();
    for resource in sized {
        amounts.retain(|name, _| name.trim_start_matches("requests.") != resource.name());
        if let Some(amount) = advised.get(resource) {
            amounts.insert(resource.name().to_owned(), json!(quantity::format(resource, amount)));
        }
    }
    if amounts.is_empty() {
        spec.as_object_mut().map(|fields| fields.remove(field));
    } else {
        spec[field] = amounts.into();
    }
}
