//! Windows, pauses, boosts and caps, from a spec into the ledger's units.

use std::sync::Arc;

use jiff::civil::{Time, Weekday};
use jiff::tz::TimeZone;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use sparkquota_crd::{self as crd, Day};
use sparkquota_footprint::{BadValue, Uid};
use sparkquota_ledger::{Cap, Control, Pause, Window};

use super::{count, weight};
use crate::amounts;
use crate::clock::timestamp;

pub(super) fn pause(spec: crd::Pause) -> Arc<Pause> {
    Arc::new(Pause { message: spec.message, until: spec.until.map(|until| until.0.as_millisecond()) })
}

pub(crate) fn store_pause(pause: &Pause) -> crd::Pause {
    crd::Pause { message: pause.message.clone(), until: pause.until.map(|until| meta::Time(timestamp(until))) }
}

pub(super) fn control(spec: crd::Control) -> Control {
    // One that is no UID matches no application.
    let uid = spec.uid.map(|uid| Uid::parse(&uid).unwrap_or_default());
    Control { uid, by: spec.by, reason: spec.reason, at: spec.at.0.as_millisecond() }
}

pub(super) fn cap(spec: crd::Cap) -> Cap {
    Cap { executors: count(spec.executors), control: control(spec.control) }
}

fn weekday(day: Day) -> Weekday {
    match day {
        Day::Mon => Weekday::Monday,
        Day::Tue => Weekday::Tuesday,
        Day::Wed => Weekday::Wednesday,
        Day::Thu => Weekday::Thursday,
        Day::Fri => Weekday::Friday,
        Day::Sat => Weekday::Saturday,
        Day::Sun => Weekday::Sunday,
    }
}

fn time_of_day(field: String, text: &str) -> Result<Time, BadValue> {
    Time::strptime("%H:%M", text).map_err(|_| BadValue::new(field, text, "is not a time of day such as 20:00"))
}

fn hours(field: &str, spec: &crd::Window) -> Result<(Time, Time, TimeZone), BadValue> {
    let from = time_of_day(format!("{field}.from"), &spec.from)?;
    let to = if spec.to == "24:00" { Time::midnight() } else { time_of_day(format!("{field}.to"), &spec.to)? };
    let not_a_zone =
        |_| BadValue::new(format!("{field}.timeZone"), &spec.time_zone, "is not a time zone such as Europe/Berlin");
    Ok((from, to, TimeZone::get(&spec.time_zone).map_err(not_a_zone)?))
}

/// One whose hours cannot be read keeps its place, and never opens.
pub(super) fn windows(specs: Vec<crd::Window>, problems: &mut Vec<BadValue>) -> Vec<Window> {
    let mut windows = Vec::new();
    for (place, spec) in specs.into_iter().enumerate() {
        let field = format!("spec.windows[{place}]");
        let mut days = match &spec.days {
            Some(days) => days.iter().copied().map(weekday).collect(),
            None => Weekday::Monday.cycle_forward().take(7).collect(),
        };
        let (from, to, zone) = hours(&field, &spec).unwrap_or_else(|problem| {
            problems.push(problem);
            days = Vec::new();
            (Time::midnight(), Time::midnight(), TimeZone::UTC)
        });
        let hard = amounts::read(&format!("{field}.hard"), &spec.hard, 1, problems);
        let guaranteed = amounts::read(&format!("{field}.guaranteed"), &spec.guaranteed, 1, problems);
        windows.push(Window { days, from, to, zone, hard, guaranteed, weight: spec.weight.map(weight) });
    }
    windows
}
