//! Reads quotas and pools from files, and refuses what the API server would.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::CustomResourceExt;
use serde_json::{Map, Value, json};
use sparkquota_crd::{SparkQuota, SparkQuotaPool};
use sparkquota_footprint::BadValue;
use sparkquota_footprint::launcher::Object;
use sparkquota_ledger::{Place, QuotaKey};
use sparkquota_reconciler::api::is_name;
use sparkquota_reconciler::{PoolObject, QuotaObject};
use sparkquota_simulator::describe::Level;

use crate::manifests::{File, Located, decode};

static QUOTA_SCHEMA: LazyLock<JSONSchemaProps> = LazyLock::new(|| schema(SparkQuota::crd()));
static POOL_SCHEMA: LazyLock<JSONSchemaProps> = LazyLock::new(|| schema(SparkQuotaPool::crd()));

/// A quota or a pool, and its spec as it was written. A pause, a boost and a cap are left out: they are for the moment,
/// and belong neither in a replay of the past nor in a file to keep.
#[derive(Clone)]
pub struct Stated {
    pub level: Level,
    pub spec: Value,
    /// Its labels and annotations, which `kubectl apply` would remove if they were left out.
    pub metadata: Value,
}

impl Stated {
    pub fn new(mut level: Level, object: &Object) -> Self {
        let (labels, mut annotations) = (&object.metadata.labels, object.metadata.annotations.clone());
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        let marks = [("labels", labels), ("annotations", &annotations)].into_iter().filter(|(_, it)| !it.is_empty());
        let metadata = marks.map(|(field, marks)| (field, json!(marks))).collect();
        let mut spec: Map<String, Value> = object.spec().unwrap_or_default();
        spec.retain(|field, _| !["pause", "boosts", "caps"].contains(&field.as_str()));
        if let Level::Quota(_, rules) = &mut level {
            rules.boosts.clear();
            rules.caps.clear();
        }
        Self { level: level.sharing(|sharing| sharing.pause = None), metadata, spec: spec.into() }
    }

    pub fn name(&self) -> Place {
        name_of(&self.level)
    }
}

pub fn name_of(level: &Level) -> Place {
    match level {
        Level::Quota(key, _) => Place::Quota(key.clone()),
        Level::Pool(name, _) => Place::Pool(name.clone()),
    }
}

/// Objects of other kinds are passed over. A quota that names no namespace is in `namespace`.
pub fn read(paths: &[String], namespace: &str) -> Result<Vec<Stated>> {
    let mut levels = Vec::new();
    for path in paths {
        levels.extend(in_file(&File::read(path)?, namespace)?);
    }
    if levels.is_empty() && !paths.is_empty() {
        bail!("{}: there is no SparkQuota in it", paths.join(", "));
    }
    Ok(levels)
}

pub fn in_file(file: &File, namespace: &str) -> Result<Vec<Stated>> {
    let mut levels = Vec::new();
    for Located { line, object, .. } in file.objects()? {
        let (kind, name) =
            (object["kind"].as_str().unwrap_or_default(), object["metadata"]["name"].as_str().unwrap_or_default());
        let level = match kind {
            "SparkQuota" => check("", &object, &QUOTA_SCHEMA).and_then(|()| quota(&object, namespace)),
            "SparkQuotaPool" => check("", &object, &POOL_SCHEMA).and_then(|()| pool(&object)),
            "SparkQuotaTemplate" => {
                bail!(
                    "{}:{line}: a template's quotas are simulated once they exist; or give its quota as a SparkQuota",
                    file.name
                )
            }
            _ if object["apiVersion"].as_str().is_some_and(|version| version.starts_with("sparkquota.io/")) => {
                bail!("{}:{line}: kind: {kind:?} is neither SparkQuota nor SparkQuotaPool", file.name)
            }
            _ => continue,
        };
        levels.push(level.with_context(|| format!("{}:{line}: {kind} {name:?}", file.name))?);
    }
    Ok(levels)
}

fn refuse(problems: &[BadValue], name: &str) -> Result<()> {
    if name.is_empty() {
        bail!("metadata.name is missing");
    }
    if !is_name(name) {
        bail!("metadata.name may have only lower-case letters, digits, dashes and dots");
    }
    problems.first().map_or(Ok(()), |problem| bail!("{problem}"))
}

fn quota(object: &Value, default_namespace: &str) -> Result<Stated> {
    let object = decode(object)?;
    let (quota, meta) = (QuotaObject::of(&object), &object.metadata);
    refuse(&quota.problems, &meta.name)?;
    let namespace = if meta.namespace.is_empty() { default_namespace } else { &meta.namespace };
    let level = Level::Quota(QuotaKey::new(namespace, &meta.name), std::sync::Arc::unwrap_or_clone(quota.rules));
    Ok(Stated::new(level, &object))
}

fn pool(object: &Value) -> Result<Stated> {
    let object = decode(object)?;
    let pool = PoolObject::of(&object);
    refuse(&pool.problems, &object.metadata.name)?;
    if pool.nodes.is_some() && pool.rules.sharing.hard.is_empty() {
        bail!("spec.capacityFrom: a simulation has no nodes; give their capacity in spec.hard");
    }
    Ok(Stated::new(Level::Pool(object.metadata.name.clone(), pool.rules), &object))
}

fn schema(crd: CustomResourceDefinition) -> JSONSchemaProps {
    let schemas = crd.spec.versions.into_iter().filter_map(|version| version.schema?.open_api_v3_schema);
    let mut schema = schemas.into_iter().next().unwrap_or_default();
    // Only the spec bears on a simulation.
    for field in ["apiVersion", "kind", "metadata", "status"] {
        schema.properties.get_or_insert_default().insert(field.to_owned(), JSONSchemaProps::default());
    }
    schema
}

/// Decoding lets unknown fields and numbers out of range pass, since the API server has refused those already.
fn check(path: &str, value: &Value, schema: &JSONSchemaProps) -> Result<()> {
    match (value, &schema.properties, &schema.items) {
        (Value::Object(fields), Some(known), _) => {
            for (name, value) in fields {
                let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                let Some(schema) = known.get(name) else {
                    let nearest = known.keys().min_by_key(|known| strsim::levenshtein(known, name));
                    bail!("{path:?} is not a field; the nearest is {}", nearest.map_or("none", String::as_str));
                };
                check(&path, value, schema)?;
            }
        }
        (Value::Array(_), Some(_), _) => bail!("{path} is a list, and must have fields"),
        (Value::Array(items), _, Some(JSONSchemaPropsOrArray::Schema(schema))) => {
            for (at, item) in items.iter().enumerate() {
                check(&format!("{path}[{at}]"), item, schema)?;
            }
        }
        (Value::Number(number), ..) => {
            if let Some(least) = schema.minimum.filter(|least| number.as_f64() < Some(*least)) {
                bail!("{path}: {number} is below {least}");
            }
            if let Some(most) = schema.maximum.filter(|most| number.as_f64() > Some(*most)) {
                bail!("{path}: {number} is above {most}");
            }
        }
        _ => {}
    }
    Ok(())
}
