//! What each kind of run leaves in history.

use sparkquota_footprint::launcher::Stage;
use sparkquota_footprint::{Exit, Phase};
use sparkquota_history::{Columns, DAY, MINUTE};
use sparkquota_ledger::{Change, CpuSample, HOUR, Span};
use sparkquota_simulator::describe::{Launch, app, cores, quota};
use sparkquota_simulator::{Successor, job_file, uid};

use crate::recorded::{Recorded, at, total};

fn cluster() -> Recorded {
    let mut cluster = Recorded::new("2026-03-02T00:00:00Z");
    cluster.put(quota("etl").enforcing().cpu(4));
    cluster
}

fn outcomes(cluster: &Recorded) -> Vec<String> {
    cluster.runs("etl").iter().map(|run| format!("{} {}", run.name, run.outcome)).collect()
}

#[test]
fn a_record_says_who_waited_how_long_and_what_the_job_took_and_simulate_reads_it() {
    let mut cluster = cluster();
    cluster.create(app("first").executors(3).lasting(600));
    cluster.pass(100_000);
    cluster.create(app("second").by("ann").queue("night").executors(6).lasting(3600));
    cluster.pass(40 * MINUTE);
    cluster.crash(Successor::Standby);
    cluster.jump(2 * 60 * MINUTE);
    let run = cluster.runs("etl").remove(1);
    let row = "2026-03-02T00:01:40Z,etl,ann,second,1,1,6,1800,etl,1Gi,1Gi,,,queue=night,00000000-0000-0001-0000-000000000000,\
               2026-03-02T00:10:00Z,2026-03-02T01:10:00Z,Succeeded,500,4,4,0,0,";
    assert_eq!(run.clone().into_cells().join(","), row);

    let json = serde_json::to_value(&run).unwrap();
    for (name, cell) in Columns::NAMES.into_iter().zip(run.into_cells()) {
        let value = json.get(name).unwrap();
        assert!(*value == cell || value.as_f64() == cell.parse().ok(), "{name}");
    }
    let replayed = job_file::read(&format!("{}\n{row}\n", Columns::NAMES.join(","))).unwrap().rows.remove(0);
    assert_eq!((replayed.executors, replayed.run_time, replayed.user.as_str()), (6, 1_800_000, "ann"));
}

#[test]
fn each_way_to_end_has_its_outcome() {
    let mut cluster = cluster();
    for name in ["fails", "killed", "waits"] {
        cluster.create(app(name).launched(Launch::Submit).grace(5));
        cluster.pass(1000);
    }
    cluster.pass(2 * MINUTE);
    assert_eq!(outcomes(&cluster), ["fails Running", "killed Running", "waits Waiting"]);
    cluster.job_mut(2).remove(uid(2, 0));
    cluster.job_mut(0).edit(uid(0, 0), |driver| {
        driver.phase = Phase::Finished;
        driver.shape.fate.exit = Some(Exit { has_succeeded: false, at: None });
    });
    cluster.job_mut(0).delete(uid(0, 1));
    [0, 1].into_iter().for_each(|pod| cluster.job_mut(1).delete(uid(1, pod)));
    cluster.job_mut(1).app.wants = 0;
    cluster.pass(3 * MINUTE);
    assert_eq!(outcomes(&cluster), ["fails Failed", "killed Killed", "waits NeverStarted"]);
    let never = cluster.runs("etl").remove(2);
    assert_eq!((never.started, never.wait_seconds, never.cpu_hours), (None, 121.0, 0.0));
}

#[test]
fn an_application_that_its_launcher_could_not_submit_has_a_record_and_each_retry_has_its_own() {
    let mut cluster = cluster();
    for stage in [Stage::Starting, Stage::Paused, Stage::Finished] {
        cluster.apply(Change::Declared(Box::new(app("broken").declared(stage))));
        cluster.pass(5000);
    }
    for _ in 0..2 {
        cluster.create(app("retried").lasting(10).and(|app| app.cleans_up = true));
        cluster.pass(15_000);
    }
    cluster.crash(Successor::Standby);
    cluster.pass(5 * MINUTE);
    assert_eq!(outcomes(&cluster), ["broken NeverStarted", "retried Succeeded", "retried Succeeded"]);
}

#[test]
fn a_client_is_one_run_through_a_short_pause_and_another_after_a_long_one() {
    let mut cluster = cluster();
    cluster.create(app("notebook").launched(Launch::Client));
    for (pause, executors) in [(300, 0), (30, 1), (300, 0), (600, 1), (600, 0)] {
        cluster.pass(pause * 1000);
        cluster.scale("notebook", executors);
    }
    cluster.pass(3 * MINUTE);
    let runs = cluster.runs("etl");
    assert_eq!(outcomes(&cluster), ["notebook Ended"; 2]);
    assert_eq!([runs[0].cpu_hours, runs[1].cpu_hours, runs[0].driver_cpu], [0.166667, 0.166667, 0.0]);
    assert_ne!(runs[0].id, runs[1].id);
}

#[test]
fn a_stream_is_billed_day_by_day_while_it_runs() {
    let mut cluster = cluster();
    cluster.create(app("stream"));
    (0..3).for_each(|_| cluster.jump(DAY));
    for day in 0..3 {
        let start = at("2026-03-02T00:00:00Z") + day * DAY;
        assert_eq!(total(&cluster.history("etl"), None, Span { start, end: start + DAY }).cpu, cores(48) * HOUR);
    }
    assert_eq!(outcomes(&cluster), ["stream Running"]);
}

#[test]
fn oom_kills_evictions_and_samples_of_cpu_count_once_across_failovers() {
    let mut cluster = cluster();
    cluster.create(app("job").executors(3));
    cluster.pass(1000);
    let mut sample = CpuSample::default();
    sample.insert("etl", "job-driver", 100);
    sample.insert("etl", "job-exec-1", 400);
    sample.insert("other", "job-exec-2", 1000);
    cluster.ledger.add_cpu_sample(Some(&sample));
    cluster.pass(2 * MINUTE);
    for _ in 0..2 {
        cluster.job_mut(0).edit(uid(0, 1), |pod| (pod.phase, pod.shape.fate.is_oom_killed) = (Phase::Finished, true));
        cluster.job_mut(0).edit(uid(0, 2), |pod| pod.shape.fate.is_evicted = true);
        cluster.pass(1000);
        cluster.crash(Successor::Standby);
    }
    cluster.restart();
    cluster.finish("job");
    cluster.pass(3 * MINUTE);
    let run = cluster.runs("etl").remove(0);
    assert_eq!((run.oom_kills, run.evictions, run.cpu_used_percent), (1, 1, Some(25.0)));
}

#[test]
fn what_a_process_saw_while_its_watches_were_broken_is_not_billed() {
    let mut cluster = cluster();
    cluster.create(app("stays").executors(0));
    cluster.create(app("vanishes").executors(0).and(|app| app.cleans_up = true));
    cluster.pass(10 * MINUTE);
    let broke = cluster.now;
    cluster.cluster.advance(30_000);
    cluster.leader.pause(&mut cluster.cluster.ledger, broke);
    cluster.cluster.advance(50 * MINUTE - 30_000);
    cluster.finish("vanishes");
    cluster.pass(0);
    cluster.finish("stays");
    cluster.pass(5 * MINUTE);
    assert_eq!(outcomes(&cluster), ["stays Succeeded", "vanishes Unknown"]);
    assert_eq!(cluster.runs("etl").iter().map(|run| run.cpu_hours).collect::<Vec<_>>(), [1.0, 0.166667]);
}

#[test]
fn a_run_that_comes_and_goes_within_one_batch_of_news_has_its_record() {
    let mut cluster = Recorded::new("2026-03-02T00:00:00Z");
    cluster.create(app("brief").launched(Launch::Submit).and(|app| app.cleans_up = true));
    cluster.job_mut(0).finish();
    cluster.pass(MINUTE);
    assert_eq!(outcomes(&cluster), ["brief Succeeded"]);
}

#[test]
fn under_enforce_a_name_that_admission_did_not_check_is_never_charged_not_even_once_its_driver_has_ended() {
    let mut cluster = cluster();
    cluster.create(app("sneaks").launched(Launch::Submit).by("ann").lasting(5).and(|app| app.ungated = true));
    cluster.pass(2 * MINUTE);
    assert_eq!(cluster.runs("etl")[0].user, "");
}

#[test]
fn a_run_that_ends_at_the_very_time_of_a_write_gets_its_record() {
    for writes in 0..4 {
        let mut cluster = cluster();
        cluster.create(app("job"));
        for _ in 0..writes {
            cluster.pass(0);
            cluster.pass(cluster.leader.next_due().unwrap() - cluster.now);
        }
        cluster.pass(0);
        let until_the_next = cluster.leader.next_due().unwrap() - cluster.now;
        cluster.cluster.advance(until_the_next);
        cluster.finish("job");
        cluster.pass(10 * MINUTE);
        assert_eq!(outcomes(&cluster), ["job Succeeded"], "after {writes} writes");
    }
}
