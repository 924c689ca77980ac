//! Kept room is lent to jobs that are expected to end in time, and waiting jobs are told when they may start.

use sparkquota_ledger::{Change, ExpectedStart, Millis, Policy, Reason};
use sparkquota_simulator::describe::{App, app, key, member, pool, quota};
use sparkquota_simulator::{Cluster, Successor};

fn report(run: u32) -> App {
    app(&format!("report-{run}")).floor(2).lasting(30)
}

/// Of 10 cpu, `long` has 6 until second 500. `large` needs 9, and room is kept for it from second 60.
fn keep_room(cluster: &mut Cluster) {
    cluster.create(app("long").floor(6).lasting(500).expecting(500));
    cluster.advance(0);
    cluster.create(app("large").floor(9).lasting(100));
    cluster.run(70);
}

fn cluster() -> Cluster {
    Cluster::new().with(quota("etl").enforcing().cpu(10).fifo())
}

fn waited(cluster: &Cluster, name: &str) -> Millis {
    (cluster.job(name).started_at.unwrap() - cluster.job(name).submitted) / 1000
}

#[test]
fn a_job_that_has_been_short_before_uses_kept_room_and_the_large_one_starts_on_time() {
    for successor in [Successor::SameProcess, Successor::NewProcess] {
        let mut cluster = cluster();
        cluster.submit(report(1).by("ann"));
        cluster.run(40);
        cluster.fail_over(0, successor);
        keep_room(&mut cluster);
        cluster.submit(app("unknown").by("bob").floor(2).lasting(30));
        cluster.submit(report(2).by("ann"));
        assert_eq!((cluster.started(), cluster.reason("unknown")), (vec!["long", "report-2"], Reason::Claimed));
        cluster.run(500);
        assert_eq!(waited(&cluster, "large"), 500);
    }
}

#[test]
fn a_job_that_would_outlast_the_wait_gets_only_what_the_large_one_will_not_need() {
    let mut cluster = cluster();
    keep_room(&mut cluster);
    cluster.submit(app("too-wide").floor(2).expecting(1000));
    cluster.submit(app("narrow").executors(0).expecting(1000));
    cluster.submit(app("one-too-many").executors(0).expecting(1000));
    assert_eq!(cluster.started(), ["long", "narrow"]);
    cluster.run(500);
    assert_eq!(waited(&cluster, "large"), 500);
}

#[test]
fn a_job_in_the_way_that_ends_a_moment_late_lets_nobody_in() {
    let mut cluster = cluster();
    cluster.create(app("long").floor(6).lasting(505).expecting(500));
    cluster.advance(0);
    cluster.create(app("large").floor(9));
    cluster.run(400);
    cluster.create(app("medium").floor(2).lasting(300).expecting(300));
    cluster.run(110);
    assert_eq!(waited(&cluster, "large"), 505);
}

#[test]
fn a_run_that_failed_teaches_nothing() {
    let mut cluster = cluster();
    cluster.submit(report(1));
    cluster.edit("report-1", |job| {
        job.edit(sparkquota_simulator::uid(0, 0), |driver| {
            driver.phase = sparkquota_footprint::Phase::Finished;
            driver.shape.fate.exit = Some(sparkquota_footprint::Exit { has_succeeded: false, at: None });
        });
    });
    assert_eq!(cluster.report("etl").queue.run_times.to_string(), "");
}

#[test]
fn endless_false_estimates_kill_nothing_and_cost_the_large_job_one_of_their_runs_at_most() {
    for lasts in [20, 90, 400, 3600] {
        let mut cluster = cluster();
        keep_room(&mut cluster);
        for liar in 0..100 {
            cluster.create(app(&format!("liar-{liar}")).floor(2).lasting(lasts).expecting(1));
            cluster.run(10);
        }
        cluster.run(lasts);
        assert!(cluster.job("liar-0").is_over() && cluster.evictions.is_empty());
        assert!((500..=500 + lasts).contains(&waited(&cluster, "large")), "{}", waited(&cluster, "large"));
    }
}

#[test]
fn lending_has_its_end_even_across_failovers() {
    let mut cluster = cluster();
    cluster.create(app("long").floor(2).lasting(100).expecting(100));
    cluster.advance(0);
    cluster.create(app("large").floor(10).lasting(100));
    cluster.run(70);
    for liar in 0..100 {
        cluster.create(app(&format!("liar-{liar}")).floor(2).lasting(35).expecting(1));
        cluster.run(10);
        cluster.fail_over(0, Successor::NewProcess);
    }
    // The first loan is at second 70, and the last is at most three times that later.
    assert!((200..=70 + 210 + 35).contains(&waited(&cluster, "large")), "{}", waited(&cluster, "large"));
}

#[test]
fn room_is_kept_longer_behind_a_job_whose_own_run_time_is_known_but_not_behind_a_stream_nor_for_good() {
    for (expected, minutes_kept) in [(None, 10), (Some(1800), 60), (Some(u32::MAX), 360)] {
        let mut cluster = cluster();
        cluster.submit(report(1).by("ann").lasting(3600));
        cluster.run(3600);
        cluster.create(app("endless").by("ann").floor(6).and(|app| app.expected_seconds = expected));
        cluster.advance(0);
        cluster.create(app("large").floor(9));
        cluster.run(70);
        cluster.create(app("unknown").by("bob").floor(2));
        cluster.run(minutes_kept * 60 - 72);
        assert_eq!(cluster.reason("unknown"), Reason::Claimed);
        cluster.run(3);
        assert!(cluster.job("unknown").is_started(), "{expected:?}");
    }
}

/// More applications than the ledger visits for each decision.
fn crowd(cluster: &mut Cluster) {
    (0..2000).for_each(|job| cluster.create(app(&format!("crowd-{job}")).floor(11)));
}

#[test]
fn in_a_long_line_one_loan_does_not_make_room_seem_spare_for_the_next() {
    let mut cluster = Cluster::new().with(quota("etl").enforcing().cpu(12).fifo().driver_percent(100));
    cluster.create(app("long").floor(6).lasting(500).expecting(500));
    cluster.create(app("stays").floor(2).expecting(36_000));
    cluster.advance(0);
    cluster.create(app("large").floor(10));
    cluster.run(70);
    cluster.create(report(1).expecting(30));
    cluster.create(app("slow").floor(2).expecting(32_400));
    crowd(&mut cluster);
    cluster.run(5);
    assert_eq!(cluster.started(), ["long", "stays", "report-1"]);
}

#[test]
fn a_quota_that_is_deleted_from_a_large_tree_is_gone_from_its_neighbours_forecasts() {
    let mut cluster = Cluster::new().with(pool("all").cpu(12)).with(member("etl", "all")).with(member("ads", "all"));
    cluster.submit(app("long").of("ads").floor(6).expecting(500));
    crowd(&mut cluster);
    cluster.run(1);
    assert!(cluster.wait("crowd-0").expected_start.is_some());
    cluster.quotas.remove(&key("ads"));
    cluster.ledger.apply(Change::Quota(key("ads"), None), cluster.now);
    cluster.ledger.settle(cluster.now);
    assert!(cluster.report("etl").waiting_apps.iter().all(|wait| wait.expected_start.is_none()));
}

#[test]
fn gangs_under_a_pool_that_preempts_lend_and_are_foreseen_too() {
    let all = pool("all").cpu(10).policy(Policy::Guarantee);
    let mut cluster = Cluster::new().with(all).with(member("etl", "all").fifo().gang());
    keep_room(&mut cluster);
    cluster.submit(report(1).expecting(30));
    assert!(cluster.job("report-1").is_started() && cluster.wait("large").expected_start.is_some());
}

#[test]
fn room_is_lent_across_a_pool_but_not_what_is_kept_for_a_guarantee() {
    for (guaranteed, is_lent) in [(0, true), (9, false)] {
        let own = member("etl", "all").guaranteed(guaranteed);
        let mut cluster = Cluster::new().with(pool("all").cpu(10)).with(own).with(member("ads", "all"));
        cluster.submit(app("long").of("ads").floor(6).expecting(500));
        cluster.submit(app("large").floor(9));
        cluster.run(70);
        cluster.submit(report(1).of("ads").expecting(30));
        assert_eq!(cluster.job("report-1").is_started(), is_lent);
    }
}

#[test]
fn the_range_holds_the_real_start_survives_a_failover_and_is_absent_where_a_run_time_is_unknown() {
    let mut cluster = cluster();
    let began = cluster.now;
    keep_room(&mut cluster);
    cluster.submit(app("behind").floor(9));
    let range = Some(ExpectedStart { earliest: began + 250_000, latest: began + 1_500_000 });
    assert_eq!([cluster.wait("large").expected_start, cluster.wait("behind").expected_start], [range, None]);
    let told: Vec<_> = cluster.notices.iter().map(|notice| notice.message.as_str()).collect();
    let outlook = "If the jobs in its way take their usual time, \
                   it starts between 2026-01-15T00:04:10Z and 2026-01-15T00:25:00Z.";
    assert!(told[0].ends_with(outlook), "{told:?}");
    assert_eq!(cluster.wait("behind").outlook().unwrap(), "Its start cannot be foreseen.");

    cluster.fail_over(5000, Successor::NewProcess);
    assert_eq!(cluster.wait("large").expected_start, range);
}

#[test]
fn a_range_follows_max_running_apps_and_moves_on_once_a_job_has_outlived_it() {
    let mut cluster = Cluster::new().with(quota("etl").enforcing().max_apps(1));
    let began = cluster.now;
    for name in ["first", "second", "third"] {
        cluster.submit(app(name).expecting(100));
    }
    let latest = |cluster: &Cluster| {
        ["second", "third"].map(|it| (cluster.wait(it).expected_start.unwrap().latest - began) / 1000)
    };
    assert_eq!(latest(&cluster), [300, 600]);
    cluster.run(350);
    assert_eq!(latest(&cluster), [600, 900]);
}

#[test]
fn an_expected_run_time_that_is_no_number_is_named_and_the_job_runs() {
    let mut cluster = cluster();
    cluster.create(app("typo").titled("typo"));
    let bad = sparkquota_footprint::expected_seconds("2h");
    cluster.edit("typo", |job| job.edit(sparkquota_simulator::uid(0, 0), |pod| pod.shape.expected_seconds = Some(bad)));
    let (_, listed) = cluster.report("etl").unsizable;
    assert_eq!(
        listed[0].1.to_string(),
        r#"sparkquota.io/expected-seconds: "2h" is not a count of seconds, such as 3600"#
    );
    assert_eq!(cluster.started(), ["typo"]);
}
