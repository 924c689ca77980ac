//! Kubernetes' rule for what a pod requests.

use std::collections::BTreeMap;

use super::{Container, PodSpec, PodStatus, Requirements, Stated, text};
use crate::{Amount, BadValue, MAX_RESOURCES, Resource, Resources, quantity};

impl Stated {
    fn read(&self) -> Result<(Resource, Amount), BadValue> {
        let (name, value) = (text(&self.name), text(&self.quantity.text));
        let resource = Resource::named(name);
        match quantity::parse(&resource, value) {
            _ if !resource.is_well_named() => Err(BadValue::new("resources", name, "is not the name of a resource")),
            Ok(amount) => Ok((resource, amount)),
            Err(problem) => Err(BadValue::new(format!("resources.{name}"), value, problem.to_string())),
        }
    }
}

/// Of two entries for one resource, the later counts.
fn amounts<'a>(list: impl IntoIterator<Item = &'a Stated>) -> Result<Resources, BadValue> {
    let (mut amounts, mut devices) = (Resources::ZERO, BTreeMap::new());
    for stated in list {
        match stated.read()? {
            (device @ Resource::Other(_), amount) => drop(devices.insert(device, amount)),
            (basic, amount) => amounts.set(&basic, amount),
        }
    }
    let tracked = devices.into_iter().filter(|(_, amount)| *amount != 0).take(MAX_RESOURCES + 1);
    tracked.for_each(|(device, amount)| amounts.set(&device, amount));
    Ok(amounts)
}

impl Requirements {
    /// A limit without a request is the request. The API server does this for pods, but not inside templates.
    fn effective(&self) -> Result<Resources, BadValue> {
        amounts(self.limits.iter().chain(&self.requests))
    }
}

impl PodStatus {
    /// While a container is being resized it is charged the largest of the old and the new size.
    fn resized(&self, container: &Container) -> Result<Resources, BadValue> {
        let wanted = container.resources.effective()?;
        let mut statuses = self.container_statuses.iter().chain(&self.init_container_statuses);
        let status = statuses.find(|status| status.name == container.name);
        let Some((status, actual)) = status.and_then(|status| Some((status, status.resources.as_ref()?))) else {
            return Ok(wanted);
        };
        self.during_resize(wanted, actual, &status.allocated_resources)
    }

    fn during_resize(
        &self,
        wanted: Resources,
        actual: &Requirements,
        allocated: &[Stated],
    ) -> Result<Resources, BadValue> {
        let held = amounts(&actual.requests)?.max(&amounts(allocated)?);
        let pending = self.conditions.iter().find(|condition| condition.kind == "PodResizePending");
        Ok(if pending.is_some_and(|pending| pending.reason == "Infeasible") { held } else { held.max(&wanted) })
    }
}

impl PodSpec {
    /// What ResourceQuota charges for this pod, itself included as `pods: 1`.
    pub fn requests(&self, status: &PodStatus) -> Result<Resources, BadValue> {
        let (mut sidecars, mut init_peak) = (Resources::ZERO, Resources::ZERO);
        for container in &self.init_containers {
            if container.restart_policy.as_deref() == Some("Always") {
                sidecars += &status.resized(container)?;
            } else {
                init_peak = init_peak.max(&(&sidecars + &container.resources.effective()?));
            }
        }
        let mut running = sidecars;
        for container in &self.containers {
            running += &status.resized(container)?;
        }
        let mut total = running.max(&init_peak);

        if let Some(whole_pod) = &self.resources {
            let mut stated = whole_pod.effective()?;
            if let Some(actual) = &status.resources {
                stated = status.during_resize(stated, actual, &status.allocated_resources)?;
            }
            for (entries, is_request) in [(&whole_pod.limits, false), (&whole_pod.requests, true)] {
                for resource in entries.iter().map(|entry| Resource::named(text(&entry.name))) {
                    // A pod-level limit stands in for the request only where no container has one.
                    let replaces = is_request || total.get(&resource) == 0;
                    if resource.is_hugepages() || (replaces && matches!(resource, Resource::Cpu | Resource::Memory)) {
                        total.set(&resource, stated.get(&resource));
                    }
                }
            }
        }
        total += &amounts(&self.overhead)?;
        total.pods = 1;
        Ok(total.iter().take(MAX_RESOURCES + 1).map(|(resource, amount)| (resource.clone(), amount)).collect())
    }
}
