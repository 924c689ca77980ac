//! Situations in which a job could wait for good, or wait beside room that it could use.

use sparkquota_footprint::launcher::Stage;
use sparkquota_footprint::{Phase, Resources, Role};
use sparkquota_ledger::{Policy, Reason};
use sparkquota_simulator::describe::{App, Launch, Level, app, gpu, member, pod_size, pool, quota};
use sparkquota_simulator::{Cluster, Successor, uid};

fn etl(cores: u32) -> Level {
    quota("etl").enforcing().cpu(cores)
}

fn with_gpu(mut size: Resources) -> Resources {
    size.set(&gpu(), 1);
    size
}

/// Keeps three small jobs of half a minute in line, until `is_done`. Gives the seconds that took.
fn beside_small_jobs(cluster: &mut Cluster, small: &App, is_done: impl Fn(&Cluster) -> bool) -> i64 {
    for seconds in (0..1800).step_by(7) {
        if is_done(cluster) {
            return seconds;
        }
        let is_waiting =
            |job: &&sparkquota_simulator::Job| job.app.name.starts_with("small") && job.started_at.is_none();
        if cluster.jobs().iter().filter(is_waiting).count() < 3 {
            let name = format!("small{}", cluster.jobs().len());
            cluster.create(small.clone().lasting(30).and(|app| app.name = name));
        }
        cluster.run(7);
    }
    panic!("small jobs have passed it for half an hour");
}

#[test]
fn a_guarantee_is_restored_while_the_lenders_own_jobs_evict_for_each_other() {
    let root = pool("p").cpu(40).policy(Policy::FairShare).terms(|terms| terms.fair_share_timeout = Some(30_000));
    let mut cluster = Cluster::new().with(root).with(member("a", "p")).with(member("b", "p").guaranteed(10));
    cluster.submit(app("wide").of("a").executor_cpu(5).executors(7).grace(2));
    cluster.submit(app("starved").of("a").executors(30).grace(2));
    cluster.submit(app("owner").of("b").floor(6));
    while !cluster.job("owner").is_started() {
        assert!(cluster.evictions.len() <= 7, "{:?}", cluster.evictions);
        assert!(cluster.now - cluster.job("owner").submitted < 60_000, "{:?}", cluster.wait("owner"));
        cluster.run(1);
    }
    cluster.run(600);
    let evicted = cluster.evictions.len();
    cluster.run(3600);
    assert_eq!(cluster.evictions.len(), evicted);
}

#[test]
fn a_guarantee_does_not_let_a_teams_small_jobs_pass_its_large_one() {
    for policy in [Policy::Never, Policy::Guarantee] {
        let team = member("etl", "p").guaranteed(8).fifo();
        let mut cluster = Cluster::new().with(pool("p").cpu(16).policy(policy)).with(team);
        (0..4).for_each(|n| cluster.submit(app(&format!("first{n}")).lasting(10 + 5 * n)));
        cluster.submit(app("large").floor(13));
        assert!(beside_small_jobs(&mut cluster, &app(""), |it| it.job("large").is_started()) <= 100);
    }
}

#[test]
fn a_floor_that_others_guarantees_leave_just_enough_for_is_not_passed_by_its_own_teams() {
    for own in [5, 10] {
        let mut cluster = Cluster::new().with(pool("p").cpu(15).policy(Policy::Guarantee));
        cluster.put_all([member("etl", "p").guaranteed(own), member("idle", "p").guaranteed(5)]);
        cluster.submit(app("first").lasting(20));
        cluster.submit(app("large").floor(10));
        assert!(beside_small_jobs(&mut cluster, &app(""), |it| it.job("large").is_started()) <= 100);
    }
}

#[test]
fn no_room_is_kept_for_a_job_that_others_guarantees_will_keep_defeating() {
    let mut cluster = Cluster::new();
    cluster.put_all([pool("p").cpu(16).policy(Policy::Guarantee), member("etl", "p"), member("b", "p").guaranteed(8)]);
    cluster.submit(app("large").floor(10));
    cluster.run(300);
    cluster.submit(app("small"));
    assert_eq!(cluster.started(), ["small"]);
}

#[test]
fn only_the_resources_that_a_request_needs_count_against_its_guarantee() {
    let root = pool("p").cpu(16).hard(gpu(), 1).policy(Policy::Guarantee);
    let mut cluster = Cluster::new().with(root).with(member("a", "p")).with(member("b", "p").guaranteed(8));
    cluster.submit(app("training").of("b").and(|app| app.footprint.executor = with_gpu(pod_size(1, 1))));
    cluster.submit(app("borrower").of("a").executors(13));
    cluster.submit(app("plain").of("b").floor(4));
    cluster.run(5);
    assert!(cluster.report("b").queue.starvation.guarantee.is_some());
    cluster.run(45);
    assert_eq!(cluster.executors(["borrower", "plain"]), [9, 1]);
}

#[test]
fn a_pod_that_never_queued_costs_the_pool_no_more_than_its_quotas_limit() {
    let mut cluster = Cluster::new().with(pool("p").cpu(20)).with(member("a", "p").cpu(8)).with(member("b", "p"));
    cluster.submit(app("server").of("a").driver_cpu(500).executors(0).and(|app| app.ungated = true));
    cluster.submit(app("neighbour").of("b").executors(50));
    assert_eq!((cluster.cores("a")[0], cluster.cores("b")[0]), (500, 12));
}

#[test]
fn an_executor_far_larger_than_declared_keeps_room_idle_for_about_a_minute() {
    let mut cluster = Cluster::new().with(etl(20));
    cluster.submit(app("stream").floor(10));
    cluster.submit(app("misdeclared").really_cpu(10));
    cluster.submit(app("small"));
    cluster.run(62);
    assert_eq!(cluster.executors(["misdeclared", "small"]), [0, 1]);
}

#[test]
fn what_is_protected_is_the_size_of_a_floor_and_not_its_count() {
    let teams = ["a", "b"].map(|name| member(name, "p").guaranteed(8));
    let mut cluster = Cluster::new().with(pool("p").cpu(16).policy(Policy::Guarantee));
    cluster.put_all(teams);
    cluster.submit(app("misdeclared").of("a").executors(4).at_least(4).really_cpu(3.75));
    assert_eq!(cluster.cores("a")[0], 16);
    cluster.submit(app("owner").of("b").floor(7));
    cluster.run(60);
    assert_eq!(cluster.executors(["misdeclared", "owner"]), [2, 1]);
}

#[test]
fn victims_that_cannot_go_or_go_slowly_hide_no_others() {
    let under_a_budget = |app: &mut App| app.protected = 28;
    let stuck_on_a_lost_node = |app: &mut App| app.lingers = 3_600_000;
    for obstacle in [under_a_budget, stuck_on_a_lost_node] {
        let root = pool("p").cpu(40).policy(Policy::Guarantee);
        let mut cluster = Cluster::new().with(root).with(member("a", "p")).with(member("b", "p").guaranteed(10));
        cluster.submit(app("older").of("a").executors(10));
        cluster.submit(app("newest").of("a").executors(28).and(obstacle));
        cluster.submit(app("owner").of("b").floor(6));
        cluster.run(60);
        assert!(cluster.job("owner").is_started(), "{:?} after {:?}", cluster.wait("owner"), cluster.evicted());
    }
}

#[test]
fn only_the_job_of_higher_priority_passes_a_claim() {
    let mut cluster = Cluster::new().with(etl(12).driver_percent(100));
    cluster.submit(app("running").floor(4));
    cluster.submit(app("large").floor(10));
    cluster.run(61);
    cluster.submit(app("younger"));
    cluster.submit(app("urgent").priority(10).lasting(5));
    assert_eq!(cluster.started(), ["running", "urgent"]);
    cluster.run(20);
    assert_eq!((cluster.started(), cluster.reason("younger")), (vec!["running"], Reason::Claimed));
    cluster.finish("running");
    assert!(cluster.job("large").is_started());
}

#[test]
fn the_driver_cap_holds_nobody_beside_an_idle_pool() {
    let mut cluster = Cluster::new().with(pool("p").cpu(100));
    cluster.put_all((0..10).map(|team| member(&format!("t{team}"), "p")));
    (0..9).for_each(|team| cluster.submit(app(&format!("only{team}")).of(&format!("t{team}"))));
    (0..20).for_each(|n| cluster.submit(app(&format!("many{n}")).of("t9")));
    assert_eq!(cluster.started().len(), 29);
}

#[test]
fn a_job_that_can_never_fit_affects_nobody() {
    let outcome = |with_giant: bool| {
        let mut cluster = Cluster::new().with(pool("p").cpu(20)).with(member("a", "p")).with(member("b", "p"));
        if with_giant {
            cluster.submit(app("giant").of("b").floor(50));
        }
        (0..12).for_each(|n| cluster.submit(app(&format!("small{n}")).of("a")));
        cluster.run(600);
        (cluster.started().len(), cluster.report("a").level.fair_share)
    };
    assert_eq!(outcome(true), outcome(false));
    assert_eq!(outcome(true).0, 10);
}

#[test]
fn jobs_without_executors_are_not_under_the_driver_cap() {
    let mut cluster = Cluster::new().with(etl(8));
    (0..4).for_each(|n| cluster.submit(app(&format!("local{n}")).driver_cpu(2).executors(0)));
    assert_eq!(cluster.started().len(), 4);
}

#[test]
fn of_two_gangs_whose_executors_get_a_sidecar_one_completes_and_then_the_other() {
    let mut cluster = Cluster::new().with(etl(10).gang());
    for name in ["first", "second"] {
        cluster.create(app(name).executors(4).really_cpu(1.1).lasting(100).and(|app| app.is_barrier = true));
    }
    cluster.run(90);
    assert_eq!(cluster.executors(["first"]), [4]);
    cluster.run(200);
    assert!(cluster.jobs().iter().all(|job| job.is_over()));
}

#[test]
fn the_first_executor_of_another_profile_is_a_minimum_and_is_not_evicted() {
    let mut cluster = Cluster::new().with(etl(10).policy(Policy::FairShare));
    for name in ["first", "second"] {
        cluster.submit(app(name).executors(4));
    }
    cluster.submit(app("waiting").executors(4).priority(-1));
    let mut asked = Vec::new();
    for name in ["first", "second"] {
        cluster.edit(name, |job| asked.push(job.add_executor(1, pod_size(2, 1))));
    }
    // Spark gives up the executors of the profile that it has left.
    cluster.scale("first", 0);
    cluster.scale("second", 0);
    let is_running = |cluster: &Cluster, name, pod| cluster.job(name).pod(pod).is_some_and(|pod| !pod.held);
    assert!(is_running(&cluster, "first", asked[0]) && is_running(&cluster, "second", asked[1]));

    cluster.submit(app("urgent").floor(6).priority(10));
    cluster.run(600);
    assert!(is_running(&cluster, "first", asked[0]) && is_running(&cluster, "second", asked[1]));
}

#[test]
fn a_job_that_changes_profile_may_use_its_own_floor_for_that() {
    let mut cluster = Cluster::new().with(etl(6));
    let mut asked = Vec::new();
    for name in ["first", "second"] {
        cluster.submit(app(name).executor_cpu(2));
    }
    for name in ["first", "second"] {
        cluster.edit(name, |job| asked.push(job.add_executor(1, pod_size(1.5, 1))));
        cluster.scale(name, 0);
    }
    assert!(!cluster.job("first").pod(asked[0]).unwrap().held && !cluster.job("second").pod(asked[1]).unwrap().held);
}

#[test]
fn an_executor_that_can_never_fit_does_not_block_a_later_one() {
    let mut cluster = Cluster::new().with(etl(10).hard(gpu(), 0));
    cluster.submit(app("job"));
    cluster.edit("job", |job| {
        job.add_executor(1, with_gpu(pod_size(1, 1)));
    });
    cluster.scale("job", 3);
    assert_eq!((cluster.executors(["job"]), cluster.reason("job")), ([3], Reason::ExecutorTooLarge));
}

#[test]
fn a_second_driver_of_one_application_is_in_line_like_any_other() {
    for (limit, fits) in [(100, true), (3, false)] {
        let mut cluster = Cluster::new().with(etl(limit).driver_percent(100));
        cluster.submit(app("job").launched(Launch::Submit));
        let (now, mut second) = (cluster.now, uid(0, 0));
        cluster.edit("job", |job| {
            second = job.next_uid();
            let mut driver = job.app.pod(Role::Driver, second, now, true);
            driver.name = "job-driver-2".to_owned();
            job.add(driver);
        });
        cluster.run(1);
        assert_eq!(cluster.job("job").pod(second).unwrap().held, !fits);
        if !fits {
            assert_eq!(cluster.reason("job"), Reason::QuotaFull);
        }
    }
}

#[test]
fn under_fifo_the_oldest_job_grows_though_small_ones_keep_coming() {
    let mut cluster = Cluster::new().with(etl(11).fifo());
    cluster.submit(app("oldest").executor_cpu(4));
    (0..3).for_each(|n| cluster.submit(app(&format!("first{n}")).lasting(10 + 10 * n)));
    cluster.scale("oldest", 2);
    (0..3).for_each(|n| cluster.submit(app(&format!("small{n}x")).lasting(30)));
    assert!(beside_small_jobs(&mut cluster, &app(""), |it| it.executors(["oldest"]) == [2]) <= 100);
}

#[test]
fn a_redeployed_stream_keeps_room_idle_for_an_hour_at_most() {
    let mut cluster = Cluster::new().with(etl(20));
    cluster.submit(app("stream").floor(10));
    cluster.submit(app("large").floor(12));
    cluster.run(86_400);
    cluster.submit(app("redeployed").floor(10));
    cluster.finish("stream");
    cluster.submit(app("small"));
    assert_eq!(cluster.reason("small"), Reason::Claimed);
    cluster.run(3600);
    assert_eq!(cluster.started(), ["redeployed", "small"]);
}

#[test]
fn room_that_frees_during_a_failover_goes_to_the_first_in_line() {
    for seed in 0..20 {
        let mut cluster = Cluster::new().with(etl(2));
        cluster.rng.seed(seed);
        cluster.submit(app("running"));
        (0..41).for_each(|n| cluster.submit(app(&format!("bare{n}")).launched(Launch::Submit)));
        // The new leader's lookups are answered in any order.
        cluster.faults.lag = 500;
        cluster.job_mut(0).finish();
        cluster.fail_over(15_000, Successor::NewProcess);
        cluster.run(5);
        assert_eq!(cluster.started(), ["bare0"]);
    }
}

#[test]
fn the_held_executors_of_a_failed_client_are_never_released() {
    let mut cluster = Cluster::new().with(etl(4));
    cluster.submit(app("running").floor(4));
    cluster.submit(app("notebook").launched(Launch::Client).executors(3));
    cluster.submit(app("live").floor(4));
    cluster.run(5);
    // No watch shows the pod that owns them.
    cluster.edit("notebook", |job| job.stage = Stage::Finished);
    cluster.finish("running");
    cluster.run(600);
    assert_eq!(cluster.started(), ["live"]);
    cluster.finish("live");
    cluster.run(600);
    assert!(cluster.job("notebook").pods().all(|pod| pod.held && pod.phase == Phase::Live));
    assert_eq!(cluster.cores("etl"), [0, 0, 0]);
}

#[test]
fn settings_that_appear_late_are_read_while_the_driver_still_waits() {
    for late_by in [15, 200] {
        let mut cluster = Cluster::new().with(etl(12).gang());
        cluster.submit(app("running").floor(12));
        let gang = app("gang").launched(Launch::Submit).executors(10);
        cluster.submit(gang.and(|app| app.settings_after = late_by * 1000));
        cluster.run(late_by);
        cluster.finish("running");
        cluster.run(1);
        let stamp = cluster.job("gang").driver().unwrap().shape.stamp.clone().unwrap();
        assert_eq!(stamp.floor.unwrap().cpu, 11_000);
    }
}

#[test]
fn a_driver_enters_the_line_when_ours_is_its_last_gate() {
    let mut cluster = Cluster::new().with(etl(2));
    cluster.submit(app("kueued").and(|app| app.has_other_gate = true));
    cluster.run(600);
    assert_eq!((cluster.reason("kueued"), cluster.cores("etl")[0]), (Reason::OtherGate, 0));
    cluster.submit(app("plain").lasting(5));
    assert_eq!(cluster.started(), ["plain"]);

    cluster.edit("kueued", |job| job.edit(uid(0, 0), |driver| driver.has_other_gate = false));
    cluster.run(6);
    assert_eq!(cluster.started(), ["kueued"]);
}

#[test]
fn a_leader_that_has_lost_its_lease_answers_as_any_other_replica() {
    let mut cluster = Cluster::new().with(etl(12).rules(|rules| rules.reject_when_full = true));
    cluster.submit(app("running").floor(4));
    cluster.submit(app("large").floor(10).by("ann"));
    cluster.run(61);
    cluster.submit(app("younger").by("bob"));
    cluster.run(2);
    assert_eq!(cluster.report("etl").queue.claims.len(), 1);

    let mut standby = cluster.listed();
    cluster.inform(&mut standby);
    cluster.standby = Some(standby);
    cluster.fail_over(15_000, Successor::Standby);
    for finished in ["younger", "large"] {
        cluster.finish(finished);
        cluster.run(2);
        let mut deposed = cluster.standby.take().unwrap();
        cluster.inform(&mut deposed);
        let asked = app("new").declared(Stage::Starting);
        let reasons =
            [&mut deposed, &mut cluster.ledger].map(|it| it.foresee(&asked).unwrap().wait.map(|it| it.reason));
        assert_eq!(reasons, [(finished == "younger").then_some(Reason::Claimed); 2]);
        cluster.standby = Some(deposed);
    }
}

#[test]
fn a_release_that_was_reported_done_and_changed_nothing_is_not_charged_for_good() {
    let mut cluster = Cluster::new().with(etl(2));
    cluster.faults.undone_percent = 100;
    cluster.submit(app("job"));
    cluster.faults.undone_percent = 0;
    assert_eq!((cluster.started().len(), cluster.cores("etl")[0]), (0, 1));
    cluster.run(120);
    assert_eq!(cluster.executors(["job"]), [1]);
}
