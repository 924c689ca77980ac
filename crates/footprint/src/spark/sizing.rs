//! One pod, built as Spark builds it.

use std::collections::BTreeSet;

use super::settings::MIB;
use super::{Language, Settings, Side, Submission, Version};
use crate::pod::{Container, PodStatus, Requirements, Stated};
use crate::{Amount, BadValue, MAX_RESOURCES, Resource, Resources, quantity};

const DEFAULT: &str = "default";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartKind {
    Cpu,
    Heap,
    Overhead,
    PySpark,
    OffHeap,
    Device,
    /// All that is outside Spark's own container.
    Sidecars,
}

impl PartKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Heap => "heap",
            Self::Overhead => "overhead",
            Self::PySpark => "pyspark",
            Self::OffHeap => "off-heap",
            Self::Device => "device",
            Self::Sidecars => "sidecars",
        }
    }
}

/// One term of a pod's size, and where it came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub what: PartKind,
    pub resource: Resource,
    pub amount: Amount,
    pub source: String,
}

#[derive(Clone, Debug, Default)]
pub struct PodEstimate {
    /// They add up to the total, the pod itself aside.
    pub parts: Vec<Part>,
    pub total: Resources,
}

pub(super) fn pod(submission: &Submission, side: Side) -> Result<PodEstimate, BadValue> {
    let settings = &submission.settings;
    let extras = if side == Side::Driver { &submission.driver } else { &submission.executor };

    let mut parts = vec![cpu(settings, side)?];
    parts.extend(memory(submission, side)?);
    parts.extend(devices(settings, side)?);
    if let Some((name, amount)) = &extras.device {
        let resource = Resource::named(name);
        parts.retain(|part| part.resource != resource);
        parts.push(Part {
            what: PartKind::Device,
            resource,
            amount: (*amount).into(),
            source: format!("{}.gpu", side.name()),
        });
    }
    let mut own = Resources::ZERO;
    for part in &parts {
        own.set(&part.resource, (own.get(&part.resource) + part.amount).min(quantity::MAX));
    }

    let mut spec = extras.template.clone();
    let wanted = settings.text(&format!("spark.kubernetes.{}.podTemplateContainerName", side.name()));
    let at = spec
        .containers
        .iter()
        .position(|container| wanted.as_ref().is_some_and(|name| container.name == name))
        .unwrap_or(0);
    let mut container = if spec.containers.is_empty() { Container::default() } else { spec.containers.remove(at) };
    for Part { resource, .. } in &parts {
        let Requirements { limits, requests } = &mut container.resources;
        [limits, requests].into_iter().for_each(|list| list.retain(|stated| stated.name != resource.name()));
        container
            .resources
            .requests
            .push(Stated::new(resource.to_string(), quantity::format(resource, own.get(resource))));
    }
    spec.containers.push(container);
    add_missing(&mut spec.containers, &extras.sidecars);
    add_missing(&mut spec.init_containers, &extras.init_containers);

    let total = spec
        .requests(&PodStatus::default())
        .map_err(|bad| BadValue { field: format!("{} pod's {}", side.name(), bad.field), ..bad })?;
    for (resource, amount) in (&total - &own).iter().filter(|(resource, _)| **resource != Resource::Pods) {
        let source = "pod template and other containers".to_owned();
        parts.push(Part { what: PartKind::Sidecars, resource: resource.clone(), amount, source });
    }
    Ok(PodEstimate { parts, total })
}

/// The API server refuses two containers of one name, so a repeated name can only be the same container.
fn add_missing(containers: &mut Vec<Container>, more: &[Container]) {
    let present: BTreeSet<_> = containers.iter().map(|container| container.name.clone()).collect();
    containers.extend(more.iter().filter(|container| !present.contains(&container.name)).cloned());
}

fn cpu(settings: &Settings, side: Side) -> Result<Part, BadValue> {
    let role = side.name();
    let millicores = |key: &str| {
        let parse = |text: String| quantity::parse(&Resource::Cpu, &text);
        settings.text(key).map(parse).transpose().map_err(|problem| settings.bad(key, problem.to_string()))
    };
    let (cores_key, request_key) = (format!("spark.{role}.cores"), format!("spark.kubernetes.{role}.request.cores"));
    let cores = if side == Side::Driver && settings.version.allows_fractions_of_driver_cores() {
        millicores(&cores_key)?
    } else {
        settings.integer(&cores_key)?.map(|cores| Amount::from(cores) * 1000)
    };
    if cores.is_some_and(|cores| cores <= 0) {
        return Err(settings.bad(&cores_key, "must be at least 1"));
    }
    let (amount, source) = match (millicores(&request_key)?, cores) {
        (Some(request), _) => (request, request_key),
        (None, Some(cores)) => (cores, cores_key),
        (None, None) => (1000, DEFAULT.to_owned()),
    };
    let limit_key = format!("spark.kubernetes.{role}.limit.cores");
    let below_request = millicores(&limit_key)?.is_some_and(|limit| limit < amount);
    if below_request && side == Side::Executor && settings.version >= Version(4, 1) {
        return Err(settings.bad(&limit_key, "is below the executor's CPU request"));
    }
    Ok(Part { what: PartKind::Cpu, resource: Resource::Cpu, amount, source })
}

fn memory_part(what: PartKind, mebibytes: Amount, source: impl Into<String>) -> Part {
    Part {
        what,
        resource: Resource::Memory,
        amount: mebibytes.saturating_mul(MIB).min(quantity::MAX),
        source: source.into(),
    }
}

fn memory(submission: &Submission, side: Side) -> Result<Vec<Part>, BadValue> {
    let settings = &submission.settings;
    let heap_key = format!("spark.{}.memory", side.name());
    let heap = match settings.mebibytes(&heap_key, MIB)? {
        Some(_) if settings.bytes(settings.raw(&heap_key).unwrap_or_default(), 1).unwrap_or(0) == 0 => {
            return Err(settings.bad(&heap_key, "must be a size above 0, written out"));
        }
        Some(heap) => memory_part(PartKind::Heap, heap, heap_key),
        None => memory_part(PartKind::Heap, 1024, DEFAULT),
    };
    let overhead = overhead(submission, side, heap.amount / MIB)?;
    let mut parts = vec![heap, overhead];
    if side == Side::Driver {
        return Ok(parts);
    }

    const PYSPARK: &str = "spark.executor.pyspark.memory";
    let pyspark = settings.mebibytes(PYSPARK, MIB)?.filter(|_| submission.language == Language::Python);
    parts.extend(pyspark.map(|size| memory_part(PartKind::PySpark, size, PYSPARK)));

    const OFF_HEAP: &str = "spark.memory.offHeap.size";
    let off_heap = settings.mebibytes(OFF_HEAP, 1)?.unwrap_or(0);
    if settings.flag("spark.memory.offHeap.enabled")? == Some(true) {
        if off_heap == 0 {
            return Err(settings.bad(OFF_HEAP, "must be at least 1m with off-heap enabled; a bare number is bytes"));
        }
        parts.push(memory_part(PartKind::OffHeap, off_heap, OFF_HEAP));
    }
    Ok(parts)
}

fn overhead(submission: &Submission, side: Side, heap: Amount) -> Result<Part, BadValue> {
    let (settings, role) = (&submission.settings, side.name());

    // Read even when an explicit overhead makes them moot: Spark refuses a malformed one all the same.
    const SHARED_KEY: &str = "spark.kubernetes.memoryOverheadFactor";
    let own_key = format!("spark.{role}.memoryOverheadFactor");
    let (factor, factor_source) = match (settings.factor(&own_key)?, settings.factor(SHARED_KEY)?) {
        (Some(own), _) if own <= 0.0 => return Err(settings.bad(&own_key, "must be above 0")),
        (_, Some(shared)) if shared < 0.0 => return Err(settings.bad(SHARED_KEY, "is negative")),
        (Some(own), _) => (own, own_key.as_str()),
        (None, Some(shared)) => (shared, SHARED_KEY),
        (None, None) if submission.language == Language::Jvm => (0.1, DEFAULT),
        (None, None) => (0.4, "default for Python and R"),
    };
    let minimum_key = format!("spark.{role}.minMemoryOverhead");
    let minimum = if settings.version >= Version(4, 0) { settings.mebibytes(&minimum_key, MIB)? } else { None };

    for key in [format!("spark.{role}.memoryOverhead"), format!("spark.yarn.{role}.memoryOverhead")] {
        if let Some(stated) = settings.mebibytes(&key, MIB)? {
            return Ok(memory_part(PartKind::Overhead, stated, key));
        }
    }
    // Spark multiplies in f64 and truncates, so 0.29 × 3000 is 869, not 870.
    let by_factor = (factor * heap as f64) as Amount;
    Ok(match minimum {
        Some(minimum) if minimum > by_factor => memory_part(PartKind::Overhead, minimum, minimum_key),
        None if by_factor < 384 => memory_part(PartKind::Overhead, 384, "default minimum"),
        _ => memory_part(PartKind::Overhead, by_factor, format!("{factor} × heap, {factor_source}")),
    })
}

fn devices(settings: &Settings, side: Side) -> Result<Vec<Part>, BadValue> {
    let prefix = format!("spark.{}.resource.", side.name());
    // A device's name ends at its first dot.
    let names: BTreeSet<&str> = settings.with_prefix(&prefix).filter_map(|(rest, _)| rest.split('.').next()).collect();
    if names.len() > MAX_RESOURCES {
        return Err(BadValue::new(
            format!("{prefix}*"),
            names.len().to_string(),
            "are more kinds of device than a node can have",
        ));
    }
    let mut parts = Vec::new();
    for name in names {
        let (amount_key, vendor_key) = (format!("{prefix}{name}.amount"), format!("{prefix}{name}.vendor"));
        let amount = settings.integer(&amount_key)?.ok_or_else(|| settings.bad(&amount_key, "must be set"))?;
        if amount > 0 {
            let vendor = settings.raw(&vendor_key).ok_or_else(|| settings.bad(&vendor_key, "must be set"))?;
            let resource = Resource::named(&format!("{}/{name}", vendor.trim()));
            parts.push(Part { what: PartKind::Device, resource, amount: amount.into(), source: amount_key });
        }
    }
    Ok(parts)
}
