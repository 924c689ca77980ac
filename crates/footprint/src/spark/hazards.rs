//! Settings that end a job without changing the size of its pods.

use super::count::{INSTANCES, MAX, MIN};
use super::settings::MIB;
use super::{ExecutorCount, PartKind, PodEstimate, PodExtras, Settings, Side};
use crate::{Amount, BadValue, Resource, marks, quantity};

/// spark-submit reads these counts as raw text, before any trimming or expansion.
pub(super) fn check_as_spark_submit(settings: &Settings) -> Result<(), BadValue> {
    for key in ["spark.driver.cores", "spark.executor.cores", INSTANCES] {
        let may_be_a_fraction = key == "spark.driver.cores" && settings.version.allows_fractions_of_driver_cores();
        if !may_be_a_fraction && settings.raw(key).is_some_and(|raw| raw.parse::<i32>().is_err()) {
            return Err(settings.bad(key, "is not a whole number"));
        }
    }
    Ok(())
}

/// Spark refuses a job that sets one of these.
const OWN_LABELS: [&str; 4] =
    [marks::SPARK_ROLE, marks::SPARK_APP_SELECTOR, marks::SPARK_APP_NAME, marks::SPARK_VERSION];

pub(super) fn check_labels(settings: &Settings) -> Result<(), BadValue> {
    for role in ["driver", "executor"] {
        for label in OWN_LABELS {
            let key = format!("spark.kubernetes.{role}.label.{label}");
            if settings.raw(&key).is_some() {
                return Err(settings.bad(&key, "sets a label that Spark keeps for itself"));
            }
        }
    }
    Ok(())
}

/// In bytes: one and a half times what Spark's memory manager sets aside.
fn smallest_heap(settings: &Settings) -> Amount {
    let usual = if settings.raw("spark.testing").is_some() { 0 } else { 300 * MIB };
    let stated = settings.text("spark.testing.reservedMemory").and_then(|bytes| bytes.parse::<i64>().ok());
    stated.map_or(usual, Amount::from) * 3 / 2
}

/// What the JVM or the SparkContext refuses once the driver pod runs.
pub(super) fn at_startup(settings: &Settings, count: ExecutorCount) -> Vec<BadValue> {
    let integer = |key: &str| settings.integer(key).ok().flatten();
    let flag = |key: &str| settings.flag(key).ok().flatten();
    let mut hazards = Vec::new();
    let mut check = |fatal: bool, key: &str, problem: &str| hazards.extend(fatal.then(|| settings.bad(key, problem)));

    const DRIVER_HEAP: &str = "spark.driver.memory";
    const EXECUTOR_HEAP: &str = "spark.executor.memory";
    let too_small = |key| {
        settings.text(key).is_some_and(|heap| settings.bytes(&heap, 1).is_ok_and(|n| n < smallest_heap(settings)))
    };
    let jvm_refuses =
        |heap: String| !matches!(heap.trim_start_matches(|c: char| c.is_ascii_digit()), "" | "k" | "m" | "g" | "t");
    check(
        settings.text(DRIVER_HEAP).map(|heap| heap.to_ascii_lowercase()).is_some_and(jvm_refuses),
        DRIVER_HEAP,
        "goes to the JVM as -Xmx, which knows only the units k, m, g and t",
    );
    for key in [DRIVER_HEAP, EXECUTOR_HEAP] {
        let least = smallest_heap(settings) / MIB;
        let problem = format!("is below the {least}m that Spark needs; at start-up a bare number is read as bytes");
        check(too_small(key), key, &problem);
    }
    check(
        count.max > 0 && integer("spark.task.cpus") > integer("spark.executor.cores").or(Some(1)),
        "spark.task.cpus",
        "is more than an executor's cores",
    );
    for name in settings.with_prefix("spark.driver.resource.").filter_map(|(rest, _)| rest.strip_suffix(".amount")) {
        let key = format!("spark.driver.resource.{name}.amount");
        let finders = [
            &format!("spark.driver.resource.{name}.discoveryScript"),
            "spark.driver.resourcesFile",
            "spark.resources.discoveryPlugin",
        ];
        let unfindable = finders.iter().all(|key| settings.raw(key).is_none());
        check(integer(&key) > Some(0) && unfindable, &key, "needs a discoveryScript beside it");
    }
    if count.dynamic {
        const TRACKING: &str = "spark.dynamicAllocation.shuffleTracking.enabled";
        let substitute = flag("spark.shuffle.service.enabled") == Some(true)
            || flag("spark.storage.decommission.shuffleBlocks.enabled") == Some(true)
            || settings.raw("spark.shuffle.sort.io.plugin.class").is_some();
        check(count.max == 0, MAX, "must be at least 1");
        check(integer(MIN).is_some_and(i32::is_negative), MIN, "is negative");
        check(
            flag(TRACKING) == Some(false) && !substitute,
            TRACKING,
            "leaves dynamic allocation no way to keep shuffle data",
        );
    }
    hazards
}

/// Spark builds such a pod, and the API server refuses it.
pub(super) fn limits_below_requests(
    settings: &Settings,
    side: Side,
    extras: &PodExtras,
    pod: &PodEstimate,
) -> Vec<BadValue> {
    let cpu_key = format!("spark.kubernetes.{}.limit.cores", side.name());
    let cpu = settings.text(&cpu_key).and_then(|text| Some((quantity::parse(&Resource::Cpu, &text).ok()?, text)));
    let memory = extras.memory_limit.clone().and_then(|text| {
        Some((settings.bytes(&text, 1).ok().or_else(|| quantity::parse(&Resource::Memory, &text).ok())?, text))
    });
    let limits = [(Resource::Cpu, cpu_key, cpu), (Resource::Memory, format!("{}.memoryLimit", side.name()), memory)];
    let too_low = |(resource, field, limit): (Resource, String, Option<(Amount, String)>)| {
        let own = pod.parts.iter().filter(|part| part.resource == resource && part.what != PartKind::Sidecars);
        let (request, (limit, text)) = (own.map(|part| part.amount).sum(), limit?);
        let problem =
            format!("is below the request of {}, so the pod is refused", quantity::format(&resource, request));
        (limit < request).then(|| BadValue::new(field, text, problem))
    };
    limits.into_iter().filter_map(too_low).collect()
}
