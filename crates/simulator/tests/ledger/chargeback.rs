//! Promise 9: no hour is lost or counted twice.

use std::collections::BTreeSet;

use fastrand::Rng;
use jiff::tz::TimeZone;
use sparkquota_footprint::{Amount, Resource, Resources};
use sparkquota_history::{CARRIED_OVER, DAY, Limits, MINUTE, OTHERS, Part, Place};
use sparkquota_ledger::{Calendar, HOUR, Millis, Period, QuotaKey, Reason, Span};
use sparkquota_simulator::describe::{Launch, Level, app, cores, cpu, gpu, key, quota};
use sparkquota_simulator::{Cluster, StoreFaults, Successor};

use crate::history::{one_in, pick};
use crate::recorded::{LIMITS, Recorded, at, runs_counted, total};
use crate::seeds::for_each_seed;

const ONE_HOUR: Millis = 60 * MINUTE;
const ZONES: [&str; 7] = [
    "UTC",
    "Europe/Berlin",
    "Asia/Kathmandu",
    "Pacific/Kiritimati",
    "Etc/GMT+12",
    "America/Santiago",
    "Australia/Lord_Howe",
];

fn metered(name: &str, period: Period, zone: &str) -> Level {
    quota(name).rules(|rules| rules.budget.calendar = Calendar { period, zone: TimeZone::get(zone).unwrap() })
}

/// In this period, in the last and in all.
fn core_hours(cluster: &Recorded) -> [f64; 3] {
    let meter = cluster.report("etl").meter;
    [meter.consumed, meter.previous, meter.total]
        .map(|hours| (hours.cpu as f64 / (cores(1) * HOUR) as f64 * 1e3).round() / 1e3)
}

/// One core from 20 February until 20 March.
fn a_month_of_one_core() -> Recorded {
    let mut cluster = Recorded::new("2026-02-20T00:00:00Z");
    cluster.put(quota("etl"));
    cluster.create(app("stream").executors(0));
    for _ in 0..28 {
        cluster.jump(DAY - 12 * MINUTE);
    }
    cluster.finish("stream");
    cluster.pass(2 * MINUTE);
    assert_eq!(core_hours(&cluster), [456.0, 216.0, 672.0]);
    cluster
}

#[test]
fn d1_another_time_zone_moves_the_months_boundary_and_loses_nothing() {
    let mut cluster = a_month_of_one_core();
    for (zone, moved) in [("Europe/Berlin", 1.0), ("Asia/Kathmandu", 5.75), ("America/Los_Angeles", -8.0), ("UTC", 0.0)]
    {
        cluster.put(metered("etl", Period::Monthly, zone));
        cluster.pass(1);
        assert_eq!(core_hours(&cluster), [456.0 + moved, 216.0 - moved, 672.0], "{zone}");
    }
}

#[test]
fn d2_a_period_that_is_changed_and_changed_back_is_as_before() {
    let mut cluster = a_month_of_one_core();
    // 20 March is a Friday.
    for (period, hours) in
        [(Period::Daily, [0.0, 24.0]), (Period::Weekly, [96.0, 168.0]), (Period::Monthly, [456.0, 216.0])]
    {
        cluster.put(metered("etl", period, "UTC"));
        cluster.pass(1);
        assert_eq!(core_hours(&cluster), [hours[0], hours[1], 672.0], "{period:?}");
    }
}

#[test]
fn d3_a_quota_that_is_deleted_and_applied_again_has_spent_what_it_had_even_in_a_new_namespace() {
    for deletes_namespace in [false, true] {
        let mut cluster = a_month_of_one_core();
        cluster.delete_quota("etl");
        if deletes_namespace {
            cluster.store.delete_namespace("etl");
        }
        cluster.pass(3 * MINUTE);
        cluster.restart();
        cluster.store.deleted_namespaces.clear();
        let created = cluster.now;
        cluster.put(quota("etl").enforcing().rules(|rules| {
            rules.created = created;
            rules.budget.allowance = cpu(400).map(|_, cores| cores * HOUR);
        }));
        cluster.pass(1);
        assert_eq!(core_hours(&cluster), [456.0, 216.0, 672.0]);
        cluster.submit(app("late"));
        assert_eq!(cluster.reason("late"), Reason::BudgetSpent);
        let at_home = cluster.store.read("etl", &[Place::Namespace]).unwrap();
        assert_eq!(total(&at_home, Some("etl"), Span::ALWAYS).cpu, cores(672) * HOUR);
    }
}

#[test]
fn d5_no_number_of_other_devices_pushes_out_a_gpu_or_one_that_the_quota_limits() {
    let (mut cluster, limited) = (Recorded::new("2026-03-02T00:00:00Z"), Resource::named("z.io/fpga"));
    cluster.put(quota("etl").sharing(|sharing| sharing.hard.set(&limited, 4)));
    for job in 0..20 {
        let devices = (0..29).map(|device| (Resource::named(&format!("a.io/d{job}-{device}")), 1000));
        let devices: Resources = devices.collect();
        cluster.create(app(&format!("odd-{job}")).lasting(5).and(|app| app.footprint.driver += &devices));
    }
    cluster.pass(MINUTE);
    let wanted: Resources = [(gpu(), 1), (limited.clone(), 2)].into_iter().collect();
    cluster.create(app("training").lasting(3600).and(|app| app.footprint.driver += &wanted));
    cluster.jump(ONE_HOUR);
    for hours in [cluster.report("etl").meter.consumed, total(&cluster.history("etl"), None, Span::ALWAYS)] {
        assert_eq!([hours.get(&gpu()), hours.get(&limited), hours.iter().count() as Amount], [HOUR, 2 * HOUR, 66]);
    }
}

#[test]
fn the_hours_in_a_status_from_before_history_are_carried_over_once() {
    let mut old = Cluster::at(at("2026-01-20T00:00:00Z")).with(quota("etl"));
    old.create(app("gone").executors(1).and(|app| app.cleans_up = true));
    old.create(app("completed").executors(0).lasting(40 * 86_400));
    old.advance(49 * DAY);
    old.finish("gone");
    old.create(app("running").executors(0));
    old.advance(DAY);
    let before = old.report("etl").meter;

    let mut cluster = Recorded::with_limits(old, LIMITS);
    cluster.pass(MINUTE);
    cluster.crash(Successor::NewProcess);
    cluster.finish("running");
    cluster.pass(3 * MINUTE);
    let (meter, history, minute) =
        (cluster.report("etl").meter, cluster.history("etl"), cores(1) * Amount::from(MINUTE));
    assert_eq!([meter.consumed.cpu, meter.total.cpu], [before.consumed.cpu + minute, before.total.cpu + minute]);
    assert_eq!(meter.previous, before.previous);
    assert_eq!(total(&history, None, meter.period), meter.consumed);
    assert_eq!(total(&history, None, meter.previous_period), meter.previous);
    let apps: BTreeSet<_> = history.days().flat_map(|day| &day.spenders).map(|(it, _)| it.app.as_str()).collect();
    assert_eq!(apps, [CARRIED_OVER, "running"].into());
    assert_eq!(cluster.runs("etl")[0].cpu_hours, 24.016667);
}

struct Story {
    cluster: Recorded,
    rng: Rng,
    /// Otherwise each run keeps its record.
    deletes_namespaces: bool,
    /// With no standby to take over. Hours then reach history through the status, and not their runs.
    has_crashes: bool,
}

impl Story {
    const QUOTAS: [&str; 3] = ["a", "a/side", "b"];

    fn put_quota(&mut self, name: &str) {
        let rng = &mut self.rng;
        let mut level = metered(name, pick(rng, [Period::Daily, Period::Weekly, Period::Monthly]), pick(rng, ZONES));
        if name.contains('/') {
            level = level.selecting("side");
        }
        self.cluster.put(if rng.bool() { level.enforcing().cpu(rng.u32(6..14)) } else { level });
    }

    fn submit(&mut self) {
        let (rng, name) = (&mut self.rng, format!("j{}", self.cluster.jobs().len()));
        let namespace = pick(rng, ["a", "a", "b", "none"]);
        let mut job = app(&name).of(namespace).by(pick(rng, ["ann", "bob"])).dynamic(1, rng.u32(1..4), 4);
        job = job
            .launched(pick(rng, [Launch::SparkApplication, Launch::Submit, Launch::Client]))
            .grace(pick(rng, [0, 3]));
        job = if rng.bool() { job.lasting(pick(rng, [1, 20, 400, 9000])) } else { job };
        job = if one_in(rng, 3) { job.queue("side") } else { job };
        (job.cleans_up, job.resumed) = (rng.bool(), job.launch != Launch::Client && one_in(rng, 5));
        self.cluster.store.deleted_namespaces.remove(namespace);
        self.cluster.create(job);
    }

    fn finish_all(&mut self, is_meant: impl Fn(&str) -> bool) {
        for index in 0..self.cluster.jobs().len() {
            let job = self.cluster.job_mut(index);
            if !job.is_over() && is_meant(&job.app.namespace) {
                job.finish();
            }
        }
    }

    /// Through a few faults of the store, which pass.
    fn wait_with_faults(&mut self) {
        self.cluster.store.faults = StoreFaults { failed_percent: 15, lost_percent: 30 };
        self.cluster.pass(pick(&mut self.rng, [1, 70, 200]) * 1000);
        self.cluster.store.faults = StoreFaults::default();
    }

    fn step(&mut self) {
        let (name, jobs) = (pick(&mut self.rng, Self::QUOTAS), self.cluster.jobs().len());
        match self.rng.u32(0..20) {
            0..=5 => self.submit(),
            6 | 7 if jobs > 0 => {
                let job = self.cluster.job_mut(self.rng.usize(0..jobs));
                if self.rng.bool() && !job.is_over() {
                    job.finish();
                }
                job.app.wants = self.rng.u32(1..5);
            }
            8..=10 if !self.cluster.store.deleted_namespaces.contains(&key(name).namespace) => self.put_quota(name),
            11 => self.cluster.delete_quota(name),
            12 => self.cluster.restart(),
            13 => self.cluster.crash(pick(&mut self.rng, [Successor::Standby, Successor::SameProcess])),
            14 if self.has_crashes => self.cluster.crash(Successor::NewProcess),
            15 if self.deletes_namespaces => {
                self.finish_all(|namespace| namespace == "b");
                self.cluster.delete_quota("b");
                self.cluster.store.delete_namespace("b");
            }
            16 | 17 => self.cluster.jump(self.rng.i64(0..30 * 3600) * 1000),
            _ => self.wait_with_faults(),
        }
        self.cluster.pass(pick(&mut self.rng, [1, 1, 5, 90]) * 1000);
    }

    fn check_meter(&self, key: &QuotaKey) {
        let meter = self.cluster.ledger.quota_report(key, None).unwrap().meter;
        let expected = [meter.period, meter.previous_period, Span::ALWAYS].map(|span| self.cluster.used(key, span));
        assert_eq!(meter.period, self.cluster.quotas[key].budget.calendar.span(self.cluster.now));
        assert_eq!([meter.consumed, meter.previous, meter.total], expected, "{key}");
    }

    fn check_namespace(&self, namespace: &str) {
        let (cluster, history) = (&self.cluster, self.cluster.history(namespace));
        let jobs: Vec<_> = cluster.jobs().iter().filter(|job| job.app.namespace == namespace).collect();
        let runs = cluster.runs(namespace);
        assert_eq!(runs.iter().map(|run| &run.name).collect::<BTreeSet<_>>().len(), runs.len(), "{runs:#?}");
        assert!(runs.iter().all(|run| run.ended.is_some()), "{namespace} at {}: {runs:#?}", history.as_of());
        let (totals, truth) =
            (total(&history, None, Span::ALWAYS), jobs.iter().map(|job| job.cpu_time).sum::<Amount>());
        if self.has_crashes {
            assert!(totals.cpu <= truth && runs_counted(&history) <= jobs.len());
            return;
        }
        assert_eq!((totals.cpu, runs_counted(&history)), (truth, jobs.len()), "{namespace}: {runs:#?}");
        if self.deletes_namespaces && namespace == "b" {
            return;
        }
        for job in jobs {
            let run = history.runs().find(|run| run.facts.about.name == job.app.name).expect(&job.app.name);
            assert_eq!(run.hours.cpu, job.cpu_time, "{run:?} of {:?}", job.app);
        }
        assert_eq!(history.runs().fold(Resources::ZERO, |sum, run| &sum + &run.hours), totals);
    }
}

#[test]
fn records_totals_and_meters_agree_after_any_edits_failovers_and_deletions_across_a_change_of_the_clocks() {
    for_each_seed(60, |mut rng| {
        // Berlin, Santiago and Lord Howe change their clocks within the next days, and a month ends.
        let cluster = Recorded::new(pick(
            &mut rng,
            ["2026-03-27T09:00:00Z", "2026-03-31T09:00:00Z", "2026-04-03T09:00:00Z", "2026-10-23T22:00:00Z"],
        ));
        let mut story = Story { cluster, deletes_namespaces: rng.bool(), has_crashes: one_in(&mut rng, 3), rng };
        Story::QUOTAS.into_iter().for_each(|name| story.put_quota(name));
        for _ in 0..70 {
            story.step();
            if !story.has_crashes && story.cluster.leader.failing() == 0 {
                story.cluster.quotas.keys().for_each(|key| story.check_meter(key));
            }
        }
        story.finish_all(|_| true);
        story.cluster.pass(12 * MINUTE);
        ["a", "b", "none"].into_iter().for_each(|namespace| story.check_namespace(namespace));
        for key in story.cluster.quotas.keys() {
            let (history, meter) =
                (story.cluster.history(&key.namespace), story.cluster.ledger.quota_report(key, None).unwrap().meter);
            let stored = [meter.period, meter.previous_period].map(|span| total(&history, Some(&key.name), span));
            assert_eq!([meter.consumed, meter.previous], stored, "{key}");
        }
    });
}

#[test]
fn a_crash_with_no_standby_loses_no_hour_that_a_status_had_and_bills_the_outage_from_the_pods_that_are_left() {
    let mut cluster = Recorded::new("2026-03-02T00:00:00Z");
    cluster.put(quota("etl"));
    cluster.create(app("long").executors(2));
    cluster.create(app("ends-meanwhile").executors(0).lasting(3600));
    cluster.pass(100_000);
    cluster.scale("long", 1);
    cluster.go_down_for(2 * ONE_HOUR);
    cluster.finish("long");
    cluster.pass(3 * MINUTE);
    let truth: Amount = cluster.jobs().iter().map(|job| job.cpu_time).sum();
    assert_eq!(
        [cluster.report("etl").meter.total.cpu, total(&cluster.history("etl"), None, Span::ALWAYS).cpu],
        [truth; 2]
    );
    let run = cluster.runs("etl").remove(0);
    assert_eq!(
        (run.outcome.as_str(), run.ended.as_deref(), run.cpu_hours),
        ("Succeeded", Some("2026-03-02T01:00:00Z"), 1.0)
    );
}

fn flood(cluster: &mut Recorded, minutes: usize, each_minute: usize) {
    for _ in 0..minutes {
        for _ in 0..each_minute {
            let name = format!("tiny-{:016x}", cluster.rng.u64(..));
            let job = app(&name).of("noisy").by("eve").launched(Launch::Submit).executors(0).lasting(1).queue("one");
            cluster.create(job.and(|app| app.cleans_up = true));
        }
        cluster.pass(MINUTE);
    }
}

#[test]
fn one_tenants_100000_tiny_jobs_push_out_no_others_history_and_lose_no_hour() {
    let mut cluster = Recorded::with_limits(Cluster::new(), Limits { cap: 1 << 20, ..LIMITS });
    for job in 0..300 {
        cluster.create(app(&format!("report-{job}")).of("quiet").lasting(30));
        cluster.pass(20_000);
    }
    cluster.pass(5 * MINUTE);
    let (quiet, writes) = (cluster.runs("quiet"), cluster.store.writes);
    assert_eq!(quiet.len(), 300);
    for _ in 0..10 {
        flood(&mut cluster, 10, 1000);
        assert!(cluster.store.size() <= 1 << 20, "{} bytes", cluster.store.size());
    }
    assert!(cluster.store.writes - writes <= 105, "{} writes in 100 minutes", cluster.store.writes - writes);
    cluster.pass(10 * MINUTE);
    let noisy = cluster.history("noisy");
    assert_eq!((cluster.runs("quiet"), cluster.history("quiet").folded_until()), (quiet, None));
    assert_eq!((runs_counted(&noisy), total(&noisy, None, Span::ALWAYS).cpu), (100_000, 100_000 * cores(1) * 1000));
    assert!(noisy.folded_until().is_some() && (1000..100_000).contains(&noisy.runs().count()));
    // Names that occur once are given up, and the user and the common label are not.
    let spenders: Vec<_> = noisy.days().flat_map(|day| &day.spenders).map(|(spender, _)| spender).collect();
    assert!(spenders.iter().all(|it| it.user == "eve" && it.labels.len() == 1), "{spenders:?}");
    assert!(spenders.iter().any(|it| it.app == OTHERS));
}

#[test]
fn while_nothing_can_be_stored_records_beyond_a_bound_are_given_up_and_no_hour_is() {
    let mut cluster = Recorded::new("2026-03-02T00:00:00Z");
    cluster.store.faults.failed_percent = 100;
    cluster.create(app("kept").of("quiet").lasting(30));
    flood(&mut cluster, 20, 800);
    assert_eq!(cluster.leader.failing(), 2);
    cluster.store.faults.failed_percent = 0;
    cluster.pass(10 * MINUTE);
    let noisy = cluster.history("noisy");
    assert_eq!((runs_counted(&noisy), total(&noisy, None, Span::ALWAYS).cpu), (16_000, 16_000 * cores(1) * 1000));
    assert!(noisy.folded_until().is_some() && cluster.store.logged.len() <= 11_001);
    assert_eq!((cluster.runs("quiet").len(), cluster.leader.failing()), (1, 0));
}

#[test]
fn records_go_after_35_days_totals_after_13_months_and_then_nothing_is_left() {
    let mut cluster = Recorded::with_limits(Cluster::new(), Limits { cap: 400 << 10, ..LIMITS });
    let began = cluster.now;
    for day in 0..450 {
        for user in ["ann", "bob", "cy"] {
            cluster.create(app(&format!("{user}-{day}")).by(user).lasting(3600).and(|app| app.cleans_up = true));
        }
        cluster.jump(DAY - 12 * MINUTE);
        assert!(cluster.store.size() <= 400 << 10);
    }
    let history = cluster.history("etl");
    assert!((3 * 35..3 * 60).contains(&history.runs().count()), "{} runs", history.runs().count());
    for days_ago in 1..=403 {
        let day = Span { start: cluster.now - days_ago * DAY, end: cluster.now - (days_ago - 1) * DAY };
        assert_eq!(total(&history, None, day).cpu, cores(6) * HOUR, "{days_ago} days ago");
    }
    assert!(total(&history, None, Span { start: began, end: began + 10 * DAY }).is_zero());
    for _ in 0..15 {
        cluster.jump(31 * DAY);
    }
    assert_eq!(cluster.store.objects.len(), 0);
}

#[test]
fn a_damaged_object_is_named_and_left_alone_and_history_goes_on_in_its_copy() {
    for (place, part) in
        [Place::Namespace, Place::Archive].into_iter().flat_map(|it| [(it, Part::Current), (it, Part::Totals)])
    {
        let mut cluster = a_month_of_one_core();
        cluster.pass(5 * MINUTE);
        let name = ("etl".into(), place, part);
        let damaged = &mut cluster.store.objects.get_mut(&name).unwrap().object;
        damaged.chunks.values_mut().for_each(|chunk| chunk[20] ^= 1);
        let damaged = damaged.clone();
        cluster.create(app("later").executors(0).lasting(48 * 3600));
        (0..3).for_each(|_| cluster.jump(DAY));
        cluster.put(metered("etl", Period::Monthly, "Europe/Berlin"));
        cluster.pass(1);

        assert_eq!(core_hours(&cluster), [505.0, 215.0, 720.0]);
        assert_eq!(cluster.store.objects[&name].object, damaged);
        assert!(cluster.store.problems[0].starts_with(&format!("{place:?} etl/{part:?}: spec.chunks.")));
        cluster.store.objects.remove(&name);
        assert_eq!(total(&cluster.history("etl"), None, Span::ALWAYS).cpu, cores(720) * HOUR);
    }
}

#[test]
fn a_deleted_namespace_keeps_its_totals_says_that_records_are_missing_and_logs_none_twice() {
    let mut cluster = Recorded::with_limits(Cluster::new(), Limits { cap: 200 << 10, ..LIMITS });
    flood(&mut cluster, 23, 20);
    assert_eq!(cluster.history("noisy").folded_until(), None);
    cluster.store.delete_namespace("noisy");
    cluster.pass(10 * MINUTE);
    let history = cluster.history("noisy");
    assert!(history.folded_until().is_some() && history.runs().count() < 460);
    assert_eq!((runs_counted(&history), cluster.store.logged.len()), (460, 460));
}

#[test]
fn no_hour_is_lost_in_a_day_in_which_nothing_can_be_stored() {
    let mut cluster = Recorded::new("2026-03-02T00:00:00Z");
    cluster.put(quota("etl"));
    cluster.create(app("stream").dynamic(1, 1, 9));
    cluster.pass(10 * MINUTE);
    cluster.store.faults.failed_percent = 100;
    for step in 0..300 {
        cluster.scale("stream", 1 + step % 9);
        cluster.pass(5 * MINUTE);
    }
    cluster.finish("stream");
    cluster.store.faults.failed_percent = 0;
    cluster.pass(5 * MINUTE);
    assert_eq!(total(&cluster.history("etl"), None, Span::ALWAYS).cpu, cluster.jobs()[0].cpu_time);
}
