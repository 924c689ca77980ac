//! Reads a file of manifests, and finds the Spark applications in it.

use std::io::Read;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;
use serde_saphyr::Spanned;
use sparkquota_footprint::BadValue;
use sparkquota_footprint::launcher::{KINDS, Kind, Object};

/// In bytes.
pub const LARGEST_MANIFESTS: u64 = 16 << 20;
const DEEPEST_NESTING: usize = 64;

pub struct Manifest {
    pub kind: &'static Kind,
    pub object: Object,
    /// Where its document begins.
    line: usize,
}

pub struct File {
    pub name: String,
    text: String,
}

impl File {
    /// `-` is standard input.
    pub fn read(path: &str) -> Result<Self> {
        Self::read_up_to(path, LARGEST_MANIFESTS)
    }

    pub fn read_up_to(path: &str, largest: u64) -> Result<Self> {
        match path {
            "-" => Self::of("standard input", std::io::stdin(), largest),
            path => Self::of(path, std::fs::File::open(path).with_context(|| path.to_owned())?, largest),
        }
    }

    pub fn of(name: &str, source: impl Read, largest: u64) -> Result<Self> {
        let mut bytes = Vec::new();
        source.take(largest + 1).read_to_end(&mut bytes).with_context(|| name.to_owned())?;
        if bytes.len() as u64 > largest {
            bail!("{name}: larger than the limit of {} MiB", largest >> 20);
        }
        let text = String::from_utf8(bytes).map_err(|error| {
            let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|byte| *byte == b'\n').count();
            anyhow!("{name}:{line}: not UTF-8; save the file in that encoding")
        })?;
        Ok(Self { name: name.to_owned(), text })
    }

    pub fn into_text(self) -> String {
        self.text
    }

    /// Other kinds are passed over.
    pub fn manifests(&self) -> Result<Vec<Manifest>> {
        let mut found = Vec::new();
        for (line, object) in self.objects()? {
            found.extend(manifest(&object, line).with_context(|| format!("{}:{line}", self.name))?);
        }
        Ok(found)
    }

    /// Each Kubernetes object, with the line on which its document begins. Lists are opened.
    pub fn objects(&self) -> Result<Vec<(usize, Value)>> {
        // The size limit bounds everything but nesting and aliases.
        let budget = serde_saphyr::budget! { max_depth: DEEPEST_NESTING, max_documents: usize::MAX, max_nodes: usize::MAX, max_events: usize::MAX };
        let options = serde_saphyr::options! { budget: budget, with_snippet: false };
        let documents: Vec<Spanned<Value>> =
            serde_saphyr::from_multiple_with_options(&self.text, options).map_err(|error| {
                let line = error.location().map_or(1, |at| at.line());
                let is_template =
                    self.text.lines().nth(line.saturating_sub(1) as usize).is_some_and(|text| text.contains("{{"));
                let hint =
                    if is_template { "; if this is a Helm template, pipe `helm template` into `-f -`" } else { "" };
                anyhow!("{}:{line}: {error}{hint}", self.name)
            })?;
        let mut found = Vec::new();
        for document in documents {
            let line = document.referenced.line() as usize;
            collect(document.value, line, &mut found).with_context(|| format!("{}:{line}", self.name))?;
        }
        Ok(found)
    }

    /// `file:line` of a bad value in a manifest: the first line that shows it, or else the manifest's own.
    pub fn locate(&self, manifest: &Manifest, bad: &BadValue) -> String {
        let lines = self.text.lines().zip(1..).skip(manifest.line.saturating_sub(1));
        let lines = lines.take_while(|(text, line)| *line == manifest.line || !text.starts_with("---"));
        // A typed field has another name than the setting that it becomes, so the value decides, and the name breaks ties.
        let shows =
            |text: &str, word: &str| text.split(|c: char| " \t:,{}[]\"'".contains(c)).any(|token| token == word);
        let mut candidates = lines.filter(|(text, _)| !bad.value.is_empty() && shows(text, &bad.value));
        let named =
            candidates.clone().find(|(text, _)| bad.field.rsplit('.').next().is_some_and(|key| text.contains(key)));
        let line = named.or_else(|| candidates.next()).map_or(manifest.line, |(_, line)| line);
        format!("{}:{line}", self.name)
    }
}

fn collect(mut document: Value, line: usize, found: &mut Vec<(usize, Value)>) -> Result<()> {
    let kind = document["kind"].as_str().unwrap_or_default().to_owned();
    let items = match &mut document {
        Value::Null => return Ok(()),
        Value::Array(items) => Some(items),
        Value::Object(fields) if kind.ends_with("List") => fields.get_mut("items").and_then(Value::as_array_mut),
        Value::Object(_) if !kind.is_empty() => None,
        _ => bail!("not a Kubernetes object: it has no kind"),
    };
    match items {
        Some(items) => items.drain(..).try_for_each(|item| collect(item, line, found))?,
        None => found.push((line, document)),
    }
    Ok(())
}

pub fn decode(object: &Value) -> Result<Object> {
    serde_json::from_str(&object.to_string()).context("metadata")
}

/// `None` for an object of another kind.
fn manifest(object: &Value, line: usize) -> Result<Option<Manifest>> {
    let [version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
    let group = version.split('/').next().unwrap_or_default();
    match KINDS.into_iter().find(|known| known.kind == kind && known.group == group) {
        Some(kind) if !object["spec"].is_object() => bail!("this {} has no spec", kind.kind),
        Some(kind) => Ok(Some(Manifest { kind, object: decode(object)?, line })),
        None if KINDS.iter().any(|known| known.kind == kind) => bail!(
            "apiVersion: {version:?} is of neither kubeflow's nor Apache's Spark operator, so this {kind} cannot be sized"
        ),
        None => Ok(None),
    }
}
