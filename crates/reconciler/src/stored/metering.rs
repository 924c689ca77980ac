//! A quota's meter, as its status stores it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use sparkquota_crd::{Figures, Metering, SparkQuotaStatus};
use sparkquota_footprint::{Amount, Resource, Resources, quantity};
use sparkquota_ledger::{HOUR, Meter, Millis, Span};

use crate::clock::timestamp;

const MIB: Amount = 1 << 20;

/// Resource-hours as a quantity, to a millionth of a core, a piece or a MiB. Rounded down, so never counted twice.
pub(crate) fn hours(resource: &Resource, metered: Amount) -> String {
    let (unit, suffix) = if resource.is_bytes() { (MIB, "Mi") } else { (resource.scale(), "") };
    let millionths = metered.saturating_mul(1_000_000) / (unit * HOUR);
    let number = format!("{}.{:06}", millionths / 1_000_000, millionths % 1_000_000);
    format!("{}{suffix}", number.trim_end_matches('0').trim_end_matches('.'))
}

fn figures(metered: &Resources) -> Figures {
    metered.iter().map(|(resource, amount)| (resource.to_string(), hours(resource, amount))).collect()
}

fn metered(figures: &Figures) -> Resources {
    let amount = |(name, text): (&String, &String)| {
        let resource = Resource::named(name);
        quantity::parse_scaled(text, resource.scale() * HOUR).ok().map(|amount| (resource, amount))
    };
    figures.iter().filter_map(amount).collect()
}

pub(crate) fn store(status: &mut SparkQuotaStatus, meter: &Meter) {
    let time = |time: Millis| Time(timestamp(time));
    status.consumed = figures(&meter.consumed);
    status.metering = Some(Metering {
        since: Some(time(meter.since)),
        as_of: MicroTime(timestamp(meter.as_of)),
        period_start: time(meter.period.start),
        period_end: time(meter.period.end),
        previous_start: time(meter.previous_period.start),
        previous_end: time(meter.previous_period.end),
        previous: figures(&meter.previous),
        total: figures(&meter.total),
    });
}

/// `created` is when the quota was.
pub(crate) fn meter(status: &SparkQuotaStatus, created: Millis) -> Option<Meter> {
    let stored = status.metering.as_ref()?;
    let span = |start: &Time, end: &Time| Span { start: start.0.as_millisecond(), end: end.0.as_millisecond() };
    // Before 0.3.0 it was not stored. A status that was restored onto a new quota may be older than that quota.
    let unstated = match [&stored.previous_start, &stored.period_start].map(|start| start.0.as_millisecond()) {
        [previous, current] if !stored.previous.is_empty() && created >= current => previous,
        [_, current] if created > stored.as_of.0.as_millisecond() => current,
        _ => created,
    };
    Some(Meter {
        since: stored.since.as_ref().map_or(unstated, |since| since.0.as_millisecond()),
        as_of: stored.as_of.0.as_millisecond(),
        period: span(&stored.period_start, &stored.period_end),
        consumed: metered(&status.consumed),
        previous_period: span(&stored.previous_start, &stored.previous_end),
        previous: metered(&stored.previous),
        total: metered(&stored.total),
    })
}
