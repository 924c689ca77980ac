//! `--from` and `--to`.

use anyhow::{Result, ensure};
use clap::Args;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use sparkquota_history::DAY;
use sparkquota_ledger::{Calendar, Millis, Period, Span};

#[derive(Args, Clone, Copy)]
pub struct Dates {
    /// The first day or month, as in 2027-01-15 or 2027-01; or a time, as in 2027-01-15T08:00:00Z
    #[arg(long, value_name = "DATE", value_parser = bound)]
    from: Option<Bound>,
    /// The last day or month, which is included; or a time
    #[arg(long, value_name = "DATE", value_parser = bound)]
    to: Option<Bound>,
}

#[derive(Clone, Copy)]
enum Bound {
    /// The day or the month that holds this date.
    Whole(Date, Period),
    Time(Millis),
}

fn bound(text: &str) -> Result<Bound, String> {
    let text = text.trim();
    if let Ok(time) = text.parse::<Timestamp>() {
        return Ok(Bound::Time(time.as_millisecond()));
    }
    let (date, period) = match text.matches('-').count() {
        1 => (format!("{text}-01"), Period::Monthly),
        _ => (text.to_owned(), Period::Daily),
    };
    match Date::strptime("%Y-%m-%d", date) {
        Ok(date) if (1970..9000).contains(&date.year()) => Ok(Bound::Whole(date, period)),
        _ => Err("write a day as 2027-01-15, a month as 2027-01, or a time with its offset as 2027-01-15T08:00:00Z"
            .to_owned()),
    }
}

impl Bound {
    fn span(self, zone: &TimeZone) -> Span {
        match self {
            Self::Time(time) => Span { start: time, end: time },
            Self::Whole(date, period) => {
                // Every day has a noon.
                let noon = date.at(12, 0, 0, 0).to_zoned_datetime(zone.clone());
                Calendar { period, zone: zone.clone() }.span(noon.map_or(0, |noon| noon.timestamp().as_millisecond()))
            }
        }
    }
}

impl Dates {
    pub fn is_given(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    pub fn check(&self) -> Result<()> {
        ensure!(self.span(&TimeZone::UTC).length() > 0, "--from must come before --to");
        Ok(())
    }

    pub fn span(&self, zone: &TimeZone) -> Span {
        Span {
            start: self.from.map_or(Millis::MIN, |from| from.span(zone).start),
            end: self.to.map_or(Millis::MAX, |to| to.span(zone).end),
        }
    }

    /// It holds the span of every time zone.
    pub fn widest(&self) -> Span {
        let span = self.span(&TimeZone::UTC);
        Span { start: span.start.saturating_sub(DAY), end: span.end.saturating_add(DAY) }
    }
}

pub fn now() -> Millis {
    Timestamp::now().as_millisecond()
}

/// To the second, with the zone's offset.
pub fn local(time: Millis, zone: &TimeZone) -> String {
    let time = Timestamp::from_millisecond(time).unwrap_or(Timestamp::MAX);
    format!("{:.0}", time.display_with_offset(zone.to_offset(time)))
}

/// As in `45s`, `12m30s` or `3h05m`.
pub fn duration(length: Millis) -> String {
    match (length.max(0) + 500) / 1000 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..172_800 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Millis, &'static str> {
    let seconds = text.parse().ok().map(jiff::SignedDuration::from_secs);
    let time = seconds.or_else(|| text.parse().ok()).filter(|time| !time.is_negative());
    time.and_then(|time| time.as_millis().try_into().ok()).ok_or("write a time such as 30s, 5m or 2h")
}
