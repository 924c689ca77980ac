//! Limits for nights and weekends, and pauses.

use jiff::Timestamp;
use jiff::civil::{Time, Weekday, time};
use jiff::tz::TimeZone;
use sparkquota_footprint::{Limits, Resource};
use sparkquota_ledger::{Millis, Policy, Reason, Sharing, Window};
use sparkquota_simulator::describe::{GI, app, cpu, member, pool, quota};
use sparkquota_simulator::{Cluster, EPOCH};

use crate::seeds::for_each_seed;

const HOUR: Millis = 3600;

/// In UTC. It changes nothing yet.
pub fn daily(from: Time, to: Time) -> Window {
    let days = Weekday::Monday.cycle_forward().take(7).collect();
    Window { days, from, to, zone: TimeZone::UTC, hard: Limits::NONE, guaranteed: Limits::NONE, weight: None }
}

pub fn hours(from: i8, to: i8) -> Window {
    daily(time(from, 0, 0, 0), time(to, 0, 0, 0))
}

fn at(text: &str) -> Millis {
    text.parse::<Timestamp>().unwrap().as_millisecond()
}

#[test]
fn a_night_belongs_to_the_day_on_which_it_begins_and_follows_the_clocks() {
    let zone = TimeZone::get("Europe/Berlin").unwrap();
    let sharing =
        Sharing { windows: vec![Window { days: vec![Weekday::Saturday], zone, ..hours(20, 6) }], ..Sharing::default() };
    // The clocks go forward in the first of these nights, and back in the second.
    for (opens, closes) in [("2027-03-27T19:00Z", "2027-03-28T04:00Z"), ("2027-10-30T18:00Z", "2027-10-31T05:00Z")] {
        let (opens, closes) = (at(opens), at(closes));
        let open = [opens - 1, opens, closes - 1, closes].map(|time| sharing.open_window(time).is_some());
        assert_eq!(open, [false, true, true, false]);
        assert_eq!([opens - 1, opens].map(|time| sharing.next_turn(time)), [Some(opens), Some(closes)]);
        assert_eq!(sharing.open_window(opens + 24 * HOUR * 1000), None, "on Sunday night");
    }
}

#[test]
fn nothing_changes_between_one_turn_and_the_next() {
    for_each_seed(300, |mut rng| {
        let zone = rng.choice(["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"]).unwrap();
        let [from, to] =
            [(); 2].map(|()| time(rng.choice([0, 1, 2, 3, 23]).unwrap(), rng.choice([0, 30]).unwrap(), 0, 0));
        let mut window = Window { zone: TimeZone::get(zone).unwrap(), ..daily(from, to) };
        window.days.retain(|day| *day == Weekday::Sunday || rng.bool());
        let sharing = Sharing { windows: vec![window], ..Sharing::default() };
        let change_of_clocks =
            rng.choice(["2027-03-26", "2027-04-02", "2027-09-03", "2027-10-01", "2027-10-29"]).unwrap();
        let mut now = at(&format!("{change_of_clocks}T00:00Z"));
        for _ in 0..8 {
            let next = sharing.next_turn(now).unwrap();
            assert!(next > now);
            for time in (now..next).step_by(900_000).chain([next - 1]) {
                assert_eq!(sharing.open_window(time), sharing.open_window(now), "{:?} at {time}", sharing.windows);
            }
            now = next;
        }
    });
}

#[test]
fn a_job_that_fits_only_at_night_starts_then_and_is_left_alone_in_the_morning() {
    let etl = quota("etl").cpu(4).memory(100).enforcing().window(Window { hard: cpu(10), ..hours(20, 6) });
    let mut cluster = Cluster::at(EPOCH + 12 * HOUR * 1000).with(etl);
    cluster.submit(app("large").executors(7).at_least(7));
    cluster.submit(app("too-large").floor(11));
    cluster.submit(app("small").lasting(60));
    assert_eq!([cluster.reason("large"), cluster.reason("too-large")], [Reason::WindowClosed, Reason::NeverFits]);
    assert!(cluster.wait("large").message.ends_with("It fits from 2026-01-15T20:00:00Z."));
    assert_eq!(cluster.started(), ["small"]);

    cluster.run(8 * HOUR);
    assert_eq!(cluster.job("large").started_at, Some(at("2026-01-15T20:00Z")));
    assert_eq!(cluster.report("etl").level.hard.get(&Resource::Memory), Some(100 * GI));

    cluster.run(11 * HOUR);
    let level = cluster.report("etl").level;
    assert_eq!([&level.hard, &level.tolerated].map(|it| it.get(&Resource::Cpu)), [Some(4000), Some(8000)]);
    assert_eq!((cluster.executors(["large"]), cluster.evictions.len()), ([7], 0));
}

#[test]
fn what_starts_by_day_is_over_the_limit_though_the_night_would_allow_it() {
    let mut cluster = Cluster::at(EPOCH + 12 * HOUR * 1000)
        .with(quota("etl").cpu(4).window(Window { hard: cpu(10), ..hours(20, 6) }));
    cluster.submit(app("large").executors(7));
    assert_eq!(cluster.report("etl").level.tolerated.get(&Resource::Cpu), Some(4000));
}

#[test]
fn a_job_that_fits_once_a_neighbours_guarantee_ends_is_not_told_that_it_never_will() {
    let by_day = Window { guaranteed: cpu(8), ..hours(0, 18) };
    let mut cluster = Cluster::new().with(pool("p").cpu(10).policy(Policy::Guarantee)).with(member("etl", "p"));
    cluster.put(member("office", "p").window(by_day));
    cluster.submit(app("job").floor(6));
    assert_eq!(cluster.reason("job"), Reason::WindowClosed);
    cluster.run(18 * HOUR);
    assert_eq!(cluster.started(), ["job"]);
}

#[test]
fn in_a_pause_a_job_gets_its_floor_and_no_more_and_the_rest_are_told_until_when() {
    let mut cluster = Cluster::new().with(pool("p").cpu(20)).with(member("etl", "p"));
    cluster.submit(app("early").executors(5).at_least(2).and(|app| app.is_asleep = true));
    cluster.put(pool("p").cpu(20).paused("Maintenance", Some(EPOCH + 100_000)));
    cluster.edit("early", |job| job.app.is_asleep = false);
    cluster.submit(app("late"));
    cluster.run(10);
    assert_eq!((cluster.started(), cluster.executors(["early"])), (vec!["early"], [2]));
    let told = cluster.notices.iter().find(|notice| *notice.subject.name == *"late").unwrap();
    assert_eq!(told.message, "Waiting: pool p is paused until 2026-01-15T00:01:40Z: Maintenance.");

    cluster.put(pool("p").cpu(20).paused("Nearly done", Some(EPOCH + 100_000)));
    cluster.run(90);
    assert!(cluster.notices.iter().any(|it| *it.subject.name == *"late" && it.message.ends_with("Nearly done.")));
    assert_eq!(cluster.executors(["early", "late"]), [5, 1]);
}

#[test]
fn a_paused_team_keeps_no_room_from_the_others() {
    let mut cluster = Cluster::new().with(pool("p").cpu(10)).with(member("a", "p").guaranteed(8).paused("", None));
    cluster.put(member("b", "p"));
    cluster.submit(app("paused").of("a").floor(8));
    cluster.run(120);
    cluster.submit(app("other").of("b").executors(9));
    assert_eq!(cluster.executors(["other"]), [9]);
}
