//! Resource-hours and budgets.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use sparkquota_footprint::{Amount, Resources};
use sparkquota_ledger::{Calendar, HOUR, Millis, Period, Reason, Span};

use sparkquota_simulator::Cluster;
use sparkquota_simulator::Successor;
use sparkquota_simulator::describe::{GI, Level, app, cores, cpu, key, quota};

fn at(time: &str) -> Millis {
    time.parse::<Timestamp>().unwrap().as_millisecond()
}

fn hours(count: Millis) -> Millis {
    count * 3_600_000
}

fn berlin(period: Period) -> Calendar {
    Calendar { period, zone: TimeZone::get("Europe/Berlin").unwrap() }
}

fn metered(period: Period) -> Level {
    quota("etl").enforcing().rules(|rules| rules.budget.calendar = berlin(period))
}

/// Four cores and 4Gi, from exactly `time`.
fn running_since(time: &str, level: Level) -> Cluster {
    let mut cluster = Cluster::at(at(time)).with(level);
    cluster.create(app("job").executors(3));
    cluster.advance(0);
    cluster
}

fn core_hours(amount: &Resources) -> Amount {
    assert_eq!(amount.cpu % (cores(1) * HOUR), 0, "{amount:?} is not whole core-hours");
    amount.cpu / (cores(1) * HOUR)
}

/// In this period, in the last and in all.
fn spent(cluster: &Cluster) -> [Amount; 3] {
    let meter = cluster.report("etl").meter;
    [meter.consumed, meter.previous, meter.total].map(|amount| core_hours(&amount))
}

#[test]
fn what_is_used_is_metered_and_what_is_reserved_or_waiting_is_not() {
    let mut cluster = running_since("2026-01-15T00:00:00Z", metered(Period::Monthly).cpu(6));
    cluster.create(app("reserving").and(|app| app.wants = 0));
    cluster.create(app("waiting").floor(6));
    cluster.advance(0);
    cluster.advance(hours(2));
    cluster.scale("job", 1);
    cluster.advance(hours(1));
    assert_eq!((spent(&cluster), cluster.report("etl").meter.consumed.memory), ([13, 0, 13], 13 * GI * HOUR));
}

#[test]
fn a_new_leader_bills_the_outage_once() {
    for successor in [Successor::NewProcess, Successor::SameProcess] {
        let mut cluster = running_since("2026-01-15T00:00:00Z", metered(Period::Monthly));
        cluster.advance(hours(1));
        cluster.fail_over(hours(2), successor);
        cluster.fail_over(0, successor);
        cluster.advance(hours(1));
        assert_eq!(spent(&cluster), [16, 0, 16]);
    }
}

#[test]
fn a_pod_released_after_the_stored_reading_is_billed_from_its_release() {
    let mut cluster = running_since("2026-01-15T00:00:00Z", metered(Period::Monthly).cpu(4));
    cluster.scale("job", 4);
    cluster.advance(hours(1));
    let stored = cluster.report("etl");
    cluster.advance(hours(1));
    cluster.put(metered(Period::Monthly));
    cluster.advance(hours(1));
    cluster.ledger = cluster.listed();
    cluster.ledger.resume(&key("etl"), Some(stored.meter), stored.queue);
    assert_eq!(spent(&cluster), [13, 0, 13]);
}

#[test]
fn a_periods_end_splits_the_hours_even_during_an_outage() {
    for outage in [false, true] {
        let mut cluster = running_since("2026-01-31T20:00:00Z", metered(Period::Monthly));
        cluster.advance(hours(1));
        if outage {
            cluster.fail_over(hours(4), Successor::NewProcess)
        } else {
            cluster.advance(hours(4))
        }
        assert_eq!(spent(&cluster), [8, 12, 20]);
    }
}

#[test]
fn after_several_silent_periods_the_last_one_is_still_right() {
    let mut cluster = running_since("2026-01-14T23:00:00Z", metered(Period::Daily));
    cluster.fail_over(hours(3 * 24 + 1), Successor::NewProcess);
    assert_eq!(spent(&cluster), [4, 96, 292]);
}

#[test]
fn the_days_on_which_the_clocks_change_have_23_and_25_hours() {
    for (midnight, length) in [("2026-03-28T23:00:00Z", 23), ("2026-10-24T22:00:00Z", 25)] {
        let mut cluster = running_since(midnight, metered(Period::Daily));
        cluster.advance(hours(1));
        cluster.fail_over(hours(3), Successor::NewProcess);
        cluster.advance(hours(22));
        assert_eq!(spent(&cluster), [4 * (26 - length), 4 * length, 4 * 26]);
    }
}

#[test]
fn periods_run_from_local_midnight_to_local_midnight() {
    let santiago = Calendar { period: Period::Daily, zone: TimeZone::get("America/Santiago").unwrap() };
    let cases = [
        (berlin(Period::Weekly), "2026-03-22T23:00:00Z", "2026-03-29T22:00:00Z"),
        (berlin(Period::Weekly), "2026-10-18T22:00:00Z", "2026-10-25T23:00:00Z"),
        (berlin(Period::Monthly), "2026-02-28T23:00:00Z", "2026-03-31T22:00:00Z"),
        (berlin(Period::Monthly), "2026-09-30T22:00:00Z", "2026-10-31T23:00:00Z"),
        (Calendar::default(), "2028-02-01T00:00:00Z", "2028-03-01T00:00:00Z"),
        // This day has no midnight: it begins at one.
        (santiago, "2026-09-06T04:00:00Z", "2026-09-07T03:00:00Z"),
    ];
    for (calendar, start, end) in cases {
        let span = Span { start: at(start), end: at(end) };
        assert_eq!([calendar.span(span.start), calendar.span(span.end - 1)], [span; 2], "{start}");
        assert_eq!(calendar.span(span.end).start, span.end);
    }
}

#[test]
fn a_longer_period_keeps_what_was_consumed_and_a_shorter_one_starts_anew() {
    let mut cluster = running_since("2026-01-15T00:00:00Z", metered(Period::Daily));
    cluster.advance(hours(2));
    cluster.put(metered(Period::Monthly));
    cluster.advance(hours(24));
    assert_eq!(spent(&cluster), [104, 0, 104]);

    cluster.put(metered(Period::Daily));
    cluster.advance(hours(1));
    assert_eq!(spent(&cluster), [4, 104, 108]);
}

fn eight_core_hours_a_day() -> Level {
    metered(Period::Daily).rules(|rules| rules.budget.allowance = cpu(8).map(|_, cores| cores * HOUR))
}

#[test]
fn a_spent_budget_holds_new_applications_until_the_next_period_while_running_ones_grow() {
    let mut cluster = running_since("2026-01-15T12:00:00Z", eight_core_hours_a_day());
    cluster.advance(hours(2) - 1000);
    assert!(cluster.report("etl").spent.is_empty());
    cluster.advance(1000);
    cluster.submit(app("late"));
    cluster.scale("job", 6);
    assert_eq!((cluster.executors(["job"]), cluster.report("etl").spent.is_empty()), ([6], false));
    let message = "quota etl/etl has spent its budget; the next period begins at 2026-01-15T23:00:00Z.";
    assert_eq!(cluster.wait("late").message, message);

    cluster.finish("job");
    cluster.fail_over(hours(8), Successor::NewProcess);
    assert_eq!(cluster.reason("late"), Reason::BudgetSpent);
    cluster.advance(hours(1));
    assert_eq!(cluster.started(), ["late"]);
}

#[test]
fn raising_a_spent_budget_releases_and_under_observe_it_holds_nothing() {
    for edit in [metered(Period::Daily), eight_core_hours_a_day().rules(|rules| rules.enforce = false)] {
        let mut cluster = running_since("2026-01-15T12:00:00Z", eight_core_hours_a_day());
        cluster.advance(hours(3));
        cluster.submit(app("late"));
        assert_eq!(cluster.started(), ["job"]);
        cluster.put(edit);
        cluster.run(1);
        assert_eq!(cluster.started(), ["job", "late"]);
    }
}

#[test]
fn no_hours_of_a_device_stop_only_the_applications_that_need_it() {
    let gpu = sparkquota_simulator::describe::gpu();
    let mut cluster = Cluster::new().with(quota("etl").enforcing().rules(|rules| rules.budget.allowance.set(&gpu, 0)));
    cluster.submit(app("training").and(|app| app.footprint.executor.set(&gpu, 1)));
    cluster.submit(app("plain"));
    assert_eq!((cluster.started(), cluster.reason("training")), (vec!["plain"], Reason::BudgetSpent));
}
