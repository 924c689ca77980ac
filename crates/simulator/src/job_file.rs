//! Reads jobs from CSV, as a script writes it or a spreadsheet saves it. What could mean two things is refused.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use sparkquota_footprint::{Amount, MAX_RESOURCES, Resource, Resources, excerpt, quantity};
use sparkquota_history::Run;
use sparkquota_ledger::Millis;

pub const MOST_EXECUTORS: u32 = 100_000;
/// Ten years.
const LONGEST_RUN: Millis = 315_360_000_000;
/// How many rows of titles and notes may come before the header.
const MOST_TITLE_ROWS: usize = 20;

const REQUIRED: [&str; 8] =
    ["submitted", "namespace", "user", "name", "driver_cpu", "executor_cpu", "executors", "seconds"];
const OPTIONAL: [&str; 7] =
    ["quota", "driver_memory", "executor_memory", "min_executors", "devices", "labels", "expected_seconds"];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct BadLine {
    pub line: u64,
    pub problem: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// 0 for a job from history.
    pub line: u64,
    pub submitted: Millis,
    pub namespace: String,
    pub user: String,
    pub name: String,
    pub quota: Option<String>,
    pub labels: Vec<(String, String)>,
    /// These two have no memory where `states_memory` is false.
    pub driver: Resources,
    pub executor: Resources,
    pub states_memory: [bool; 2],
    pub executors: u32,
    pub min_executors: Option<u32>,
    /// Its run time if it had all its executors.
    pub run_time: Millis,
    /// What it states of that.
    pub expected_seconds: Option<u32>,
}

impl Row {
    /// Its labels choose its quota, since the one that it had may be gone. `None` if it never started, so that nothing
    /// says for how long it would run.
    pub fn of_run(namespace: &str, run: &Run, as_of: Millis) -> Option<Self> {
        let (facts, size) = (&run.facts, &run.facts.size);
        facts.started?;
        let pod = |size: &Resources| {
            let mut size = size.clone();
            size.pods = 1;
            size
        };
        Some(Self {
            line: 0,
            submitted: facts.submitted,
            namespace: namespace.to_owned(),
            user: facts.about.user.clone(),
            name: facts.about.name.clone(),
            quota: None,
            labels: facts.about.labels.clone().into_iter().collect(),
            driver: pod(&size.driver),
            executor: pod(&size.executor),
            states_memory: [true; 2],
            executors: size.executors.min(MOST_EXECUTORS),
            min_executors: size.min_executors,
            run_time: run.run_time(as_of).min(LONGEST_RUN),
            expected_seconds: None,
        })
    }
}

#[derive(Debug)]
pub struct JobFile {
    pub rows: Vec<Row>,
    pub unused_columns: Vec<String>,
}

/// `Driver CPU` is `driver_cpu`.
fn column_name(cell: &str) -> String {
    cell.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}').to_lowercase().replace([' ', '-', '\u{a0}'], "_")
}

/// Each record with the line on which it begins.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (u64, csv::StringRecord)> {
    let mut builder = csv::ReaderBuilder::new();
    let reader = builder.has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes());
    let (mut line, mut counted_to) = (1, 0);
    // Text that is UTF-8 and may have any number of cells cannot fail to be read.
    reader.into_records().flatten().map(move |record| {
        // The reader's own position is before any empty lines, and it does not count a lone CR.
        let from = record.position().map_or(0, |position| position.byte() as usize);
        let start = from + text[from..].len() - text[from..].trim_start_matches(['\r', '\n']).len();
        let skipped = &text[counted_to..start];
        line += (skipped.matches(['\r', '\n']).count() - skipped.matches("\r\n").count()) as u64;
        counted_to = start;
        (line, record)
    })
}

/// The delimiter and the row that give the most of the required columns.
fn find_header(text: &str) -> (u8, u64, Vec<String>) {
    let mut best = (0, (b',', 1, Vec::new()));
    for delimiter in *b",;\t|" {
        for (line, record) in records(text, delimiter).take(MOST_TITLE_ROWS + 1) {
            let names: Vec<_> = record.iter().map(column_name).collect();
            let found = REQUIRED.iter().filter(|required| names.iter().any(|name| name == *required)).count();
            if found > best.0 {
                best = (found, (delimiter, line, names));
            }
        }
    }
    best.1
}

pub fn read(text: &str) -> Result<JobFile, BadLine> {
    let (delimiter, header_line, names) = find_header(text);
    let bad_header = |problem| BadLine { line: header_line, problem };
    let missing: Vec<_> = REQUIRED.into_iter().filter(|required| !names.iter().any(|name| name == required)).collect();
    if !missing.is_empty() {
        return Err(bad_header(format!("the header lacks {}; it needs {}", missing.join(", "), REQUIRED.join(","))));
    }
    let (mut columns, mut unused_columns) = (BTreeMap::new(), Vec::new());
    for (at, name) in names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
        if !REQUIRED.contains(&name.as_str()) && !OPTIONAL.contains(&name.as_str()) {
            unused_columns.push(name.clone());
        } else if columns.insert(name.as_str(), at).is_some() {
            return Err(bad_header(format!("the header has {name} twice")));
        }
    }

    let mut rows = Vec::new();
    for (line, record) in records(text, delimiter).skip_while(|(line, _)| *line <= header_line) {
        if record.iter().all(|cell| cell.trim().is_empty()) {
            continue;
        }
        let cells = Cells { record: &record, columns: &columns, has_decimal_comma: delimiter != b',' };
        let beyond_header = record.iter().enumerate().any(|(at, cell)| at >= names.len() && !cell.trim().is_empty());
        let row = if beyond_header {
            Err(format!(
                "has {} cells and the header {}; quote a cell that holds the delimiter",
                record.len(),
                names.len()
            ))
        } else {
            cells.row(line)
        };
        rows.push(row.map_err(|problem| BadLine { line, problem })?);
    }
    if rows.is_empty() {
        return Err(bad_header("no job follows the header".to_owned()));
    }
    Ok(JobFile { rows, unused_columns })
}

struct Cells<'a> {
    record: &'a csv::StringRecord,
    columns: &'a BTreeMap<&'a str, usize>,
    /// Spreadsheets use another delimiter where the comma may be the decimal mark.
    has_decimal_comma: bool,
}

impl Cells<'_> {
    fn text(&self, column: &str) -> &str {
        self.columns.get(column).and_then(|at| self.record.get(*at)).unwrap_or_default().trim()
    }

    /// `None` for an empty cell.
    fn optional<T>(&self, column: &str, read: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
        match self.text(column) {
            "" => Ok(None),
            text => read(text).map(Some).map_err(|problem| format!("{column}: {:?} {problem}", excerpt(text, 60))),
        }
    }

    fn required<T>(&self, column: &str, read: impl Fn(&str) -> Result<T, String>) -> Result<T, String> {
        self.optional(column, read)?.ok_or_else(|| format!("{column} is empty"))
    }

    fn row(&self, line: u64) -> Result<Row, String> {
        let submitted = self.required("submitted", time)?;
        let devices = self.optional("devices", devices)?.unwrap_or_default();
        let (mut driver, mut executor) = (Resources::ZERO, devices);
        let mut states_memory = [false; 2];
        let columns =
            [("driver_cpu", "driver_memory", &mut driver), ("executor_cpu", "executor_memory", &mut executor)];
        for ((cpu, memory, size), is_stated) in columns.into_iter().zip(&mut states_memory) {
            let memory = self.optional(memory, |text| self.memory(text))?;
            size.cpu = self.required(cpu, |text| self.cpu(text))?;
            size.memory = memory.unwrap_or(0);
            size.pods = 1;
            *is_stated = memory.is_some();
        }
        Ok(Row {
            line,
            submitted,
            namespace: self.required("namespace", |text| Ok(text.to_owned()))?,
            user: self.text("user").to_owned(),
            name: self.text("name").to_owned(),
            quota: self.optional("quota", |text| Ok(text.to_owned()))?,
            labels: self.optional("labels", pairs)?.unwrap_or_default(),
            driver,
            executor,
            states_memory,
            executors: self.required("executors", |text| self.count(text))?,
            min_executors: self.optional("min_executors", |text| self.count(text))?,
            run_time: self.required("seconds", |text| self.run_time(text))?,
            expected_seconds: self.optional("expected_seconds", |text| Ok((self.run_time(text)? / 1000) as u32))?,
        })
    }

    /// The number as Kubernetes writes it: with a decimal point, and no marks between thousands.
    fn plain(&self, text: &str) -> Result<String, String> {
        let marks: Vec<_> = text.match_indices([',', '.']).collect();
        let is_group = |at: usize| text[at + 1..].chars().take_while(char::is_ascii_digit).count() == 3;
        let could_be_thousands = |at: usize| is_group(at) && (1..=3).contains(&at) && !text.starts_with('0');
        let ambiguous = || {
            Err("could mean thousands or a fraction; write it without marks between thousands, as in 1234 or 1.2340"
                .to_owned())
        };
        match marks[..] {
            [] => Ok(text.to_owned()),
            [(at, ".")] if self.has_decimal_comma && could_be_thousands(at) => ambiguous(),
            [(_, ".")] => Ok(text.to_owned()),
            [(at, _)] if !could_be_thousands(at) => Ok(text.replace(',', ".")),
            [_] => ambiguous(),
            _ => Err("has marks between thousands; write it as in 1234567.5".to_owned()),
        }
    }

    fn number(&self, text: &str) -> Result<f64, String> {
        match self.plain(text)?.parse::<f64>() {
            Ok(number) if number.is_finite() && number >= 0.0 => Ok(number),
            Ok(number) if number < 0.0 => Err("is negative".to_owned()),
            _ => Err("is not a number such as 1234 or 1.5".to_owned()),
        }
    }

    fn count(&self, text: &str) -> Result<u32, String> {
        match self.number(text)? {
            number if number.fract() != 0.0 => Err("is not a whole number".to_owned()),
            number if number > MOST_EXECUTORS.into() => Err(format!("is above the limit of {MOST_EXECUTORS}")),
            number => Ok(number as u32),
        }
    }

    fn run_time(&self, text: &str) -> Result<Millis, String> {
        let millis = (self.number(text)? * 1000.0).round();
        if millis > LONGEST_RUN as f64 {
            Err("is above the limit of ten years".to_owned())
        } else {
            Ok(millis as Millis)
        }
    }

    fn cpu(&self, text: &str) -> Result<Amount, String> {
        let number = text.strip_suffix('m').unwrap_or(text);
        self.number(number).map_err(|problem| problem.replace("1234 or 1.5", "2, 0.5 or 500m"))?;
        quantity::parse(&Resource::Cpu, &self.plain(text)?).map_err(|problem| problem.to_string())
    }

    fn memory(&self, text: &str) -> Result<Amount, String> {
        match quantity::parse(&Resource::Memory, &self.plain(text)?) {
            Ok(bytes) if bytes == 0 || bytes >= 1 << 20 => Ok(bytes),
            _ => Err("is not a pod's memory as Kubernetes writes it, such as 512Mi or 4Gi".to_owned()),
        }
    }
}

/// A time without an offset is in UTC.
fn time(text: &str) -> Result<Millis, String> {
    let local = || {
        let bare = text.strip_suffix("UTC").unwrap_or(text).trim_end();
        let formats =
            ["%Y/%m/%d %H:%M:%S", "%Y/%m/%d %H:%M", "%d.%m.%Y %H:%M:%S", "%d.%m.%Y %H:%M", "%Y-%m-%d %H:%M:%S"];
        let spelt = || formats.into_iter().find_map(|format| DateTime::strptime(format, bare).ok());
        Some(bare.parse().ok().or_else(spelt)?.to_zoned_datetime(TimeZone::UTC).ok()?.timestamp())
    };
    let Some(time) = text.parse::<Timestamp>().ok().or_else(local) else {
        let is_slashed = text.split('/').count() == 3;
        let problem = if is_slashed { "could have the day or the month first" } else { "is not a date and time" };
        return Err(format!("{problem}; write it as in 2026-01-31T14:00:00Z"));
    };
    // Pods' times are kept in 32 bits.
    match time.as_second() {
        86_400..4_000_000_000 => Ok(time.as_millisecond()),
        _ => Err("is not between 1970 and 2096; write it as in 2026-01-31T14:00:00Z".to_owned()),
    }
}

/// `a=1;b=2`, or with commas or spaces between.
fn pairs(text: &str) -> Result<Vec<(String, String)>, String> {
    let mut pairs = Vec::new();
    for pair in text.split([';', ',', ' ']).filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').ok_or("is not a list such as a=1;b=2")?;
        pairs.push((key.to_owned(), value.to_owned()));
    }
    Ok(pairs)
}

/// Those of each executor.
fn devices(text: &str) -> Result<Resources, String> {
    if text.matches('=').count() > MAX_RESOURCES {
        return Err(format!("names more than {MAX_RESOURCES} devices"));
    }
    let mut devices = Resources::ZERO;
    for (name, count) in pairs(text)? {
        let resource = Resource::named(&name);
        match quantity::parse(&resource, &count) {
            Ok(count) if name.contains('/') && resource.is_well_named() => devices.set(&resource, count),
            _ => return Err("is not a list such as nvidia.com/gpu=1".to_owned()),
        }
    }
    Ok(devices)
}
