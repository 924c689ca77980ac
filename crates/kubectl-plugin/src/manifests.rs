//! Reads a file of manifests, and finds the Spark applications in it.

use std::cell::OnceCell;
use std::io::Read;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};
use sparkquota_footprint::BadValue;
use sparkquota_footprint::launcher::{KINDS, Kind, Object};

/// In bytes.
pub const LARGEST_MANIFESTS: u64 = 16 << 20;
const DEEPEST_NESTING: usize = 64;
/// Keys and values. Ordinary manifests of the largest size have fewer, and each takes up to 400 bytes of memory.
const MOST_NODES: usize = 1_200_000;

pub struct Manifest {
    pub kind: &'static Kind,
    pub object: Object,
    /// Where its document begins.
    line: usize,
    /// False for one in a list or inside another object.
    is_the_document: bool,
}

#[derive(Default)]
pub struct Found {
    pub manifests: Vec<Manifest>,
    /// About text inside other objects that has an application and cannot be read.
    pub warnings: Vec<String>,
}

/// A Kubernetes object.
pub struct Located {
    /// Where its document begins.
    pub line: usize,
    is_the_document: bool,
    pub object: Value,
}

pub struct File {
    pub name: String,
    text: String,
    /// The offset of each line. Only a fault needs them.
    line_starts: OnceCell<Vec<usize>>,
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
        Ok(Self { name: name.to_owned(), text, line_starts: OnceCell::new() })
    }

    pub fn into_text(self) -> String {
        self.text
    }

    /// Also those inside other objects, such as an Argo workflow.
    pub fn manifests(&self) -> Result<Found> {
        let mut found = Found::default();
        for Located { line, is_the_document, object } in self.objects()? {
            let place = || format!("{}:{line}", self.name);
            match kind_of(&object).with_context(place)? {
                Some(kind) => {
                    let object = decode(&object).with_context(place)?;
                    found.manifests.push(Manifest { kind, object, line, is_the_document });
                }
                None => self.find_inside(&object, line, &mut found).with_context(place)?,
            }
        }
        Ok(found)
    }

    fn find_inside(&self, value: &Value, line: usize, found: &mut Found) -> Result<()> {
        let mut add = |kind, object| found.manifests.push(Manifest { kind, object, line, is_the_document: false });
        match value {
            // A reference to an application has no spec.
            Value::Object(_)
                if value["spec"].is_object()
                    && let Ok(Some(kind)) = kind_of(value) =>
            {
                add(kind, decode(value)?)
            }
            // An annotation may hold a copy of the whole object.
            Value::Object(fields) => {
                for (_, field) in fields.iter().filter(|(name, _)| *name != "metadata") {
                    self.find_inside(field, line, found)?;
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.find_inside(item, line, found)?;
                }
            }
            Value::String(text) if names_an_application(text) => {
                let name = "text".to_owned();
                match (Self { name, text: text.clone(), line_starts: OnceCell::new() }).objects() {
                    Ok(objects) => {
                        for Located { object, .. } in objects.into_iter().filter(|it| it.object["spec"].is_object()) {
                            if let Some(kind) = kind_of(&object)? {
                                add(kind, decode(&object)?);
                            }
                        }
                    }
                    Err(error) => {
                        found.warnings.push(format!("{}:{line}: an application is not sized: {error:#}", self.name))
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Lists are opened.
    pub fn objects(&self) -> Result<Vec<Located>> {
        if let Some(at) = first_no_break_space(&self.text) {
            bail!(
                "{}:{}: has a no-break space (U+00A0), as from a web page; type a plain space there",
                self.name,
                at + 1
            );
        }
        let budget = serde_saphyr::budget! {
            max_depth: DEEPEST_NESTING, max_documents: usize::MAX, max_nodes: MOST_NODES, max_events: usize::MAX
        };
        // kubectl too takes the last of a repeated key.
        let options = serde_saphyr::options! { budget: budget, with_snippet: false, duplicate_keys: DuplicateKeyPolicy::LastWins };
        let documents: Vec<Spanned<Value>> =
            serde_saphyr::from_multiple_with_options(&self.text, options).map_err(|error| self.explain(&error))?;
        let mut found = Vec::new();
        for document in documents {
            let line = document.referenced.line() as usize;
            collect(document.value, line, true, &mut found).with_context(|| format!("{}:{line}", self.name))?;
        }
        Ok(found)
    }

    fn explain(&self, error: &serde_saphyr::Error) -> anyhow::Error {
        if let serde_saphyr::Error::Budget { breach: BudgetBreach::Nodes { .. }, .. } = error {
            return anyhow!("{}: has more than the limit of {MOST_NODES} keys and values; split it", self.name);
        }
        let line = error.location().map_or(1, |at| at.line());
        let hint = if self.text.contains("{{") || self.text.contains("{%") {
            "; if this is a template (Helm, Jinja, Argo), render it first, or pipe `helm template` into `-f -`"
        } else {
            ""
        };
        anyhow!("{}:{line}: {error}{hint}", self.name)
    }

    /// `file:line` of a bad value in a manifest: the first line that shows it, or else the document's own.
    pub fn locate(&self, manifest: &Manifest, bad: &BadValue) -> String {
        // The same value may well stand in the document's other objects.
        if !manifest.is_the_document {
            return format!("{}:{}", self.name, manifest.line);
        }
        let starts = self
            .line_starts
            .get_or_init(|| std::iter::once(0).chain(self.text.match_indices('\n').map(|(at, _)| at + 1)).collect());
        let start = starts.get(manifest.line.saturating_sub(1)).copied().unwrap_or(self.text.len());
        let lines = self.text[start..].lines().zip(manifest.line..);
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

/// The index of its line. The text of a block scalar is prose or code, and may have any.
fn first_no_break_space(text: &str) -> Option<usize> {
    let mut block_indent = None;
    for (at, line) in text.lines().enumerate() {
        let indent = line.len() - line.trim_start_matches(' ').len();
        if line.trim().is_empty() || block_indent.is_some_and(|block| indent > block) {
            continue;
        }
        if has_no_break_space_by_its_key(line) {
            return Some(at);
        }
        block_indent = line.trim_end().trim_end_matches(['+', '-']).ends_with(['|', '>']).then_some(indent);
    }
    None
}

/// YAML takes it for a letter. So it becomes part of a key, or hides the colon or the indentation.
fn has_no_break_space_by_its_key(line: &str) -> bool {
    const NO_BREAK: char = '\u{a0}';
    let Some((before, after)) = line.split_once(':') else { return false };
    let key = before.trim_matches([' ', '-', NO_BREAK]);
    let is_key = !key.contains([' ', NO_BREAK, '#', '"', '\'']);
    is_key && (before.contains(NO_BREAK) || after.trim_start_matches(' ').starts_with(NO_BREAK))
}

/// Whether text has a line such as `kind: SparkApplication`.
fn names_an_application(text: &str) -> bool {
    text.split(['\n', ',', '{']).filter_map(|field| field.split_once(':')).any(|(key, value)| {
        let [key, value] = [key, value].map(|word| word.trim().trim_matches(['"', '\'']));
        key == "kind" && KINDS.iter().any(|known| known.kind == value)
    })
}

fn collect(mut document: Value, line: usize, is_the_document: bool, found: &mut Vec<Located>) -> Result<()> {
    let kind = document["kind"].as_str().unwrap_or_default().to_owned();
    let items = match &mut document {
        Value::Null => return Ok(()),
        Value::Array(items) => Some(items),
        Value::Object(fields) if kind.ends_with("List") => fields.get_mut("items").and_then(Value::as_array_mut),
        Value::Object(_) if !kind.is_empty() => None,
        _ => bail!("not a Kubernetes object: it has no kind"),
    };
    match items {
        Some(items) => items.drain(..).try_for_each(|item| collect(item, line, false, found))?,
        None => found.push(Located { line, is_the_document, object: document }),
    }
    Ok(())
}

pub fn decode(object: &Value) -> Result<Object> {
    if !object["metadata"].is_object() && object.get("metadata").is_some() {
        bail!("metadata must have fields, such as name");
    }
    serde_json::from_str(&object.to_string()).context("metadata")
}

/// `None` for an object of another kind.
fn kind_of(object: &Value) -> Result<Option<&'static Kind>> {
    let [version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
    let group = version.split('/').next().unwrap_or_default();
    match KINDS.into_iter().find(|known| known.kind == kind && known.group == group) {
        Some(kind) if !object["spec"].is_object() => bail!("this {} has no spec", kind.kind),
        Some(kind) => Ok(Some(kind)),
        None if KINDS.iter().any(|known| known.kind == kind) => bail!(
            "apiVersion: {version:?} is of no Spark operator that SparkQuota knows, so this {kind} cannot be sized"
        ),
        None => Ok(None),
    }
}
