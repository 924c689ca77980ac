//! Tables, CSV, JSON and YAML. Names come from tenants, so nothing reaches a terminal unescaped.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;
use sparkquota_footprint::quantity::abbreviate;
use sparkquota_footprint::{Amount, Resource};
use tabwriter::TabWriter;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Wide,
    Name,
    Json,
    Yaml,
    Csv,
    Html,
}

/// Whether a command found all in order. It decides the exit code.
#[derive(Clone, Copy)]
pub enum Verdict {
    Fine,
    Problem,
}

impl Verdict {
    pub fn problem_if(has_problem: bool) -> Self {
        if has_problem { Self::Problem } else { Self::Fine }
    }
}

#[derive(Serialize)]
pub struct Items<T> {
    pub items: Vec<T>,
}

/// Manifests that `kubectl apply` takes as one.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct List<'a> {
    api_version: &'static str,
    kind: &'static str,
    items: &'a [serde_json::Value],
}

impl<'a> List<'a> {
    pub fn of(items: &'a [serde_json::Value]) -> Self {
        Self { api_version: "v1", kind: "List", items }
    }
}

impl Format {
    pub fn is_data(self) -> bool {
        matches!(self, Self::Json | Self::Yaml)
    }

    /// Where [`Format::is_data`].
    pub fn print_data(self, data: &impl Serialize) -> Result<()> {
        self.print(data, || Ok(String::new()))
    }

    /// `for_people` makes the default form.
    pub fn print(self, data: &impl Serialize, for_people: impl FnOnce() -> Result<String>) -> Result<()> {
        write(&match self {
            // JSON leaves the C1 control codes as they are, and some terminals obey them.
            Self::Json => escaped(&serde_json::to_string_pretty(data)?, |c| c > '~' && is_unsafe(c)) + "\n",
            Self::Yaml => serde_saphyr::to_string(data)?,
            Self::Table | Self::Wide | Self::Name | Self::Csv | Self::Html => for_people()?,
        })
    }
}

pub fn write(text: &str) -> Result<()> {
    let mut out = std::io::stdout().lock();
    Ok(out.write_all(text.as_bytes()).and_then(|()| out.flush())?)
}

/// Control codes, and the marks that reverse the direction of text.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, is_escaped: impl Fn(char) -> bool) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if is_escaped(c) {
            out += &format!("\\u{:04x}", u32::from(c));
        } else {
            out.push(c);
        }
    }
    out
}

pub fn printable(text: &str) -> String {
    escaped(text, is_unsafe)
}

pub fn note(text: &str) {
    eprintln!("{}", printable(text));
}

/// Columns as kubectl sets them, under their names in capitals. Without names there is no line for them.
pub fn table(names: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Result<String> {
    let mut columns = TabWriter::new(Vec::new()).minwidth(0).padding(3);
    let header = (!names.is_empty()).then(|| names.iter().map(|name| name.to_uppercase()).collect());
    for row in header.into_iter().chain(rows) {
        writeln!(columns, "{}", row.iter().map(|cell| printable(cell)).collect::<Vec<_>>().join("\t"))?;
    }
    let text = String::from_utf8(columns.into_inner()?)?;
    Ok(text.lines().flat_map(|line| [line.trim_end(), "\n"]).collect())
}

pub fn csv<'a>(header: impl IntoIterator<Item = &'a str>, rows: impl Iterator<Item = Vec<String>>) -> Result<String> {
    // A spreadsheet runs a cell that starts with one of these.
    let inert = |cell: &str| {
        let quote = if cell.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
        format!("{quote}{}", printable(cell))
    };
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(header.into_iter().map(inert))?;
    for row in rows {
        csv.write_record(row.iter().map(|cell| inert(cell)))?;
    }
    Ok(String::from_utf8(csv.into_inner()?)?)
}

/// Hours or money, with enough decimals to tell a little from nothing.
pub fn number(value: f64) -> String {
    match value {
        0.0 => "0".to_owned(),
        ..0.1 => format!("{value:.4}"),
        ..1000.0 => format!("{value:.2}"),
        _ => format!("{value:.0}"),
    }
}

pub fn percent(value: Option<f64>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| format!("{value:.0}%"))
}

/// Cpu, memory, and the first few devices among `present`: those that get a column in a table.
pub fn resource_columns<'a>(present: impl Iterator<Item = &'a Resource>) -> Vec<Resource> {
    const DEVICES_SHOWN: usize = 3;
    let accelerators_first: BTreeSet<_> =
        present.filter(|it| it.is_device()).map(|it| (!it.is_accelerator(), it)).collect();
    let devices = accelerators_first.into_iter().take(DEVICES_SHOWN).map(|(_, device)| device.clone());
    [Resource::Cpu, Resource::Memory].into_iter().chain(devices).collect()
}

/// `2 cpu, 4Gi memory`; `-` for nothing.
pub fn phrase<'a>(amounts: impl Iterator<Item = (&'a Resource, Amount)>) -> String {
    let parts = amounts
        .filter(|(resource, _)| **resource != Resource::Pods)
        .map(|(resource, n)| format!("{} {resource}", abbreviate(resource, n)));
    let text = parts.collect::<Vec<_>>().join(", ");
    if text.is_empty() { "-".to_owned() } else { text }
}
