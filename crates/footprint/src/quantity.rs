//! Kubernetes quantities, read exactly and without floats.

use crate::{Amount, Resource};

/// Kubernetes caps a quantity at the largest 64-bit integer too.
pub const MAX: Amount = i64::MAX as Amount;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("is not a Kubernetes quantity")]
    Malformed,
    #[error("is negative")]
    Negative,
}

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [(&str, i32); 10] =
    [("n", -9), ("u", -6), ("m", -3), ("", 0), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];

/// Millicores, bytes or a count: rounded up, and cut at [`MAX`].
pub fn parse(resource: &Resource, text: &str) -> Result<Amount, Error> {
    parse_scaled(text, resource.scale()).map(|amount| amount.min(MAX))
}

/// The quantity times `scale`, rounded up; the largest [`Amount`] if it is more.
pub fn parse_scaled(text: &str, scale: Amount) -> Result<Amount, Error> {
    let text = text.trim();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (number, suffix) =
        unsigned.split_at(unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len()));
    let (digits, point) = significand(number).ok_or(Error::Malformed)?;
    let (factor, exponent) = multiplier(suffix).ok_or(Error::Malformed)?;
    if digits == 0 {
        return Ok(0);
    }
    if text.starts_with('-') {
        return Err(Error::Negative);
    }
    let exponent = exponent.saturating_add(point);
    let power = Amount::checked_pow(10, exponent.unsigned_abs());
    let Some(product) = digits.checked_mul(factor).and_then(|product| product.checked_mul(scale)) else {
        return Ok(Amount::MAX);
    };
    Ok(match (power, exponent >= 0) {
        (Some(power), true) => product.saturating_mul(power),
        (Some(power), false) => (product - 1) / power + 1,
        (None, true) => Amount::MAX,
        (None, false) => 1,
    })
}

/// The number as digits × 10^exponent. Past 20 digits the rest only rounds up, as a 64-bit amount cannot show it.
fn significand(number: &str) -> Option<(Amount, i32)> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
        return None;
    }
    let fraction = fraction.trim_end_matches('0');
    let mut exponent = -i32::try_from(fraction.len()).ok()?;
    let (mut digits, mut dropped): (Amount, bool) = (0, false);
    for digit in whole.bytes().chain(fraction.bytes()).map(|byte| Amount::from(byte - b'0')) {
        if digits < Amount::pow(10, 19) {
            digits = digits * 10 + digit;
        } else {
            exponent = exponent.saturating_add(1);
            dropped |= digit != 0;
        }
    }
    Some((digits + Amount::from(dropped), exponent))
}

/// A suffix as factor × 10^exponent.
fn multiplier(suffix: &str) -> Option<(Amount, i32)> {
    if let Some(at) = BINARY.iter().position(|known| *known == suffix) {
        return Some((1 << (10 * (at + 1)), 0));
    }
    match DECIMAL.iter().find(|(known, _)| *known == suffix) {
        Some((_, exponent)) => Some((1, *exponent)),
        None => Some((1, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)),
    }
}

/// The exact amount as Kubernetes would write it: `1500m`, `896Mi`, `4`.
pub fn format(resource: &Resource, amount: Amount) -> String {
    if amount % resource.scale() != 0 {
        return format!("{amount}m");
    }
    let whole = amount / resource.scale();
    let unit = binary_units().find(|(size, _)| resource.is_bytes() && whole != 0 && whole % size == 0);
    unit.map_or_else(|| whole.to_string(), |(size, suffix)| format!("{}{suffix}", whole / size))
}

/// The amount for a reader at a glance: `1.5`, `2.6Gi`. Bytes are rounded to a tenth of their unit.
pub fn abbreviate(resource: &Resource, amount: Amount) -> String {
    let trimmed = |text: String| text.trim_end_matches('0').trim_end_matches('.').to_owned();
    match binary_units().find(|(size, _)| resource.is_bytes() && amount >= *size) {
        Some((size, suffix)) => trimmed(format!("{:.1}", amount as f64 / size as f64)) + suffix,
        None if *resource == Resource::Cpu => trimmed(format!("{}.{:03}", amount / 1000, amount % 1000)),
        None => amount.to_string(),
    }
}

/// Largest first.
fn binary_units() -> impl Iterator<Item = (Amount, &'static str)> {
    BINARY.into_iter().enumerate().rev().map(|(at, suffix)| (1 << (10 * (at + 1)), suffix))
}
