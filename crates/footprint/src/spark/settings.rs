//! Spark's settings, and its ways of reading their text.

use std::collections::BTreeMap;
use std::fmt;

use crate::{Amount, BadValue, quantity};

pub const MIB: Amount = 1 << 20;

/// Major and minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Default for Version {
    /// The newest whose rules are known.
    fn default() -> Self {
        Self(4, 3)
    }
}

impl Version {
    /// The first whose rules were checked against Spark itself.
    pub const OLDEST_CHECKED: Self = Self(3, 5);

    /// Spark 2 passed a driver's cores to Kubernetes as they were written.
    pub(super) fn allows_fractions_of_driver_cores(self) -> bool {
        self < Self(3, 0)
    }

    /// Reads `3.5.1`, `v4.0` or `4.1.0-preview`; anything else stands for the newest.
    pub fn of(text: &str) -> Self {
        let mut numbers = text.trim().trim_start_matches('v').split(['.', '-']).map(str::parse);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(major)), minor) => Self(major, minor.and_then(Result::ok).unwrap_or_default()),
            _ => Self::default(),
        }
    }
}

/// Keys and their raw values. They may hold secrets, so `Debug` shows none of them.
#[derive(Clone, Default)]
pub struct Settings {
    pub version: Version,
    values: BTreeMap<String, String>,
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} settings for Spark {:?}", self.values.len(), self.version)
    }
}

impl<K: Into<String>, V: Into<String>> Extend<(K, V)> for Settings {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, pairs: I) {
        self.values.extend(pairs.into_iter().map(|(key, value)| (key.into(), value.into())));
    }
}

/// Bounds the work of `${key}` references, which may form a cycle or double at each step.
const MAX_REFERENCES: usize = 16;

impl Settings {
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.values.insert(key.into(), value.into());
    }

    pub fn raw(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    /// The settings whose keys start with `prefix`, without it.
    pub fn with_prefix<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.values
            .range(prefix.to_owned()..)
            .map_while(move |(key, value)| Some((key.strip_prefix(prefix)?, &**value)))
    }

    /// Shows the raw value: an expanded one could quote a secret from another key.
    pub(super) fn bad(&self, key: &str, problem: impl AsRef<str>) -> BadValue {
        BadValue::new(key, self.raw(key).unwrap_or_default(), problem)
    }

    /// The value, trimmed and with `${other.key}` expanded.
    pub(super) fn text(&self, key: &str) -> Option<String> {
        let mut text = self.raw(key)?.to_owned();
        for _ in 0..MAX_REFERENCES {
            let Some((before, rest)) = text.split_once("${") else { break };
            let Some((name, after)) = rest.split_once('}') else { break };
            let Some(value) = self.raw(name) else { break };
            text = [before, value, after].concat();
        }
        Some(text.trim().to_owned())
    }

    fn read<T>(&self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, BadValue> {
        self.text(key).map(|text| parse(&text).map_err(|problem| self.bad(key, problem))).transpose()
    }

    pub(super) fn integer(&self, key: &str) -> Result<Option<i32>, BadValue> {
        self.read(key, |text| text.parse().map_err(|_| "is not a whole number".to_owned()))
    }

    pub(super) fn flag(&self, key: &str) -> Result<Option<bool>, BadValue> {
        self.read(key, |text| text.to_ascii_lowercase().parse().map_err(|_| "is neither true nor false".to_owned()))
    }

    /// Java's syntax for a double, which allows a type suffix.
    pub(super) fn factor(&self, key: &str) -> Result<Option<f64>, BadValue> {
        self.read(key, |text| {
            let number = text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text).parse::<f64>().ok();
            number.filter(|number| number.is_finite()).ok_or_else(|| "is not a factor such as 0.1".to_owned())
        })
    }

    /// A size in whole MiB, rounded down. A bare number counts in units of `bare` bytes.
    pub(super) fn mebibytes(&self, key: &str, bare: Amount) -> Result<Option<Amount>, BadValue> {
        self.read(key, |text| self.bytes(text, bare).map(|bytes| bytes / MIB))
    }

    pub(super) fn bytes(&self, text: &str, bare: Amount) -> Result<Amount, String> {
        let text = text.trim().to_ascii_lowercase();
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        if unit.starts_with('.') {
            return Err("has a fraction, which Spark refuses; use a smaller unit, as in 1536m".to_owned());
        }
        let not_a_size = || "is not a size that Spark accepts, such as 512m or 4g".to_owned();
        let number: i64 = digits.parse().map_err(|_| not_a_size())?;
        let power = "kmgtp".find(unit.get(..1).unwrap_or("-"));
        let unit = match (unit, power, unit.get(1..)) {
            ("", ..) => bare,
            ("b", ..) => 1,
            (_, Some(_), Some("i" | "ib")) if self.version < Version(4, 2) => {
                return Err(format!("has a unit that Spark accepts only from 4.2; write {digits}{}", &unit[..1]));
            }
            (_, Some(power), Some("" | "b" | "i" | "ib")) => 1 << (10 * (power + 1)),
            _ => return Err(not_a_size()),
        };
        Ok((Amount::from(number) * unit).min(quantity::MAX))
    }
}
