//! `import`: YARN's queues as pools and quotas.

use std::path::Path;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use serde_json::{Value, json};
use sparkquota_crd::SparkQuotaSpec;
use sparkquota_footprint::{Resource, Resources, quantity};
use sparkquota_yarn::{File, Import};

use crate::output::{Format, List, note};
use crate::prices::split_by_resource;

/// These are written even where they have their default, since YARN's differs.
const ALWAYS_WRITTEN: [&str; 3] = ["ordering", "maxDriverPercent", "weight"];
/// Less is surely meant in YARN's MB.
const LEAST_MEMORY: i128 = 128 << 20;

#[derive(Args)]
pub struct Arguments {
    /// fair-scheduler.xml, capacity-scheduler.xml, or an export from Ambari or EMR; - is standard input.
    /// Repeat it to add yarn-site.xml, which says whether preemption is on
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<String>,
    /// The size of the cluster, as in cpu=1000,memory=4000Gi. YARN's percentages are of this
    #[arg(long, value_name = "AMOUNTS", value_parser = capacity)]
    capacity: Resources,
    /// Also make a Namespace for each quota. Then `kubectl delete -f` deletes those too
    #[arg(long)]
    with_namespaces: bool,
}

fn capacity(text: &str) -> Result<Resources, String> {
    const EXAMPLE: &str = "cpu=1000,memory=4000Gi";
    let mut capacity = Resources::ZERO;
    for (resource, amount) in split_by_resource(text, EXAMPLE)? {
        if resource == Resource::Pods {
            return Err("YARN does not count pods; leave them out".to_owned());
        }
        capacity.set(
            &resource,
            quantity::parse(&resource, amount).map_err(|why| format!("{resource}={amount}: it {why}"))?,
        );
    }
    if capacity.cpu == 0 || capacity.memory < LEAST_MEMORY {
        return Err(format!("it needs cpu, and memory with its unit; write {EXAMPLE}"));
    }
    Ok(capacity)
}

/// Without what would only repeat a default.
fn manifest(object: &impl Serialize, defaults: &Value) -> Result<Value> {
    let mut manifest = serde_json::to_value(object)?;
    if let Some(spec) = manifest["spec"].as_object_mut() {
        spec.retain(|field, value| ALWAYS_WRITTEN.contains(&field.as_str()) || defaults[field] != *value);
        if let Some(Value::Object(preemption)) = spec.get_mut("preemption") {
            preemption.retain(|_, value| !value.is_null());
        }
    }
    Ok(manifest)
}

pub fn run(format: Format, arguments: &Arguments) -> Result<()> {
    let open = |path: &String| match path.as_str() {
        "-" => File::read("standard input", std::io::stdin()),
        path => File::open(Path::new(path)),
    };
    let files = arguments.files.iter().map(open).collect::<Result<Vec<_>, _>>()?;
    let Import { pools, quotas, notes } = sparkquota_yarn::import(&files, &arguments.capacity)?;

    let (mut items, defaults) = (Vec::new(), serde_json::to_value(SparkQuotaSpec::default())?);
    for quota in quotas.iter().filter(|_| arguments.with_namespaces) {
        items.push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": quota.metadata.namespace}}));
    }
    for pool in &pools {
        items.push(manifest(pool, &defaults)?);
    }
    for quota in &quotas {
        items.push(manifest(quota, &defaults)?);
    }
    let list = List::of(&items);
    format.print(&list, || Ok(serde_saphyr::to_string(&list)?))?;

    for group in notes.chunk_by(|a, b| a.why == b.why) {
        note(group[0].why);
        group.iter().for_each(|it| note(&format!("  {}: {}", it.place, it.subject)));
    }
    let hint =
        if arguments.with_namespaces { "" } else { " Each quota's namespace must exist; --with-namespaces adds them." };
    note(&format!("Made {} pool(s) and {} quota(s).{hint}", pools.len(), quotas.len()));
    Ok(())
}
