//! Sharing one quota between its users. The figures in `vectors/yarn-user-limits.jsonl` are what the Capacity Scheduler
//! of Apache Hadoop 3.4.1 gave each user when it was run.

use serde_json::Value;
use sparkquota_ledger::{Ordering, Policy, Reason, UserOverride, WEIGHT_ONE};
use sparkquota_simulator::Cluster;
use sparkquota_simulator::describe::{App, Launch, Level, app, cpu, quota};

fn etl(cores: u32) -> Level {
    quota("etl").enforcing().cpu(cores)
}

fn except(level: Level, user: &str, terms: UserOverride) -> Level {
    level.rules(|rules| drop(rules.per_user.overrides.insert(user.to_owned(), terms)))
}

fn weighing(level: Level, user: &str, weight: u64) -> Level {
    except(level, user, UserOverride { weight: Some(weight * WEIGHT_ONE), ..UserOverride::default() })
}

fn at_least(level: Level, percent: u32) -> Level {
    level.rules(|rules| rules.per_user.minimum_percent = Some(percent))
}

fn greedy(user: &str) -> App {
    app(user).by(user).executors(1000)
}

/// All the jobs wait, and then the whole quota comes free.
fn fill(level: Level, jobs: impl IntoIterator<Item = App>) -> Cluster {
    let mut cluster = Cluster::new().with(level.clone().cpu(0));
    jobs.into_iter().for_each(|job| cluster.submit(job));
    cluster.put(level);
    cluster
}

/// Where YARN's own figures come from a flaw of its, each user's containers here.
fn without_yarns_flaw(case: &str) -> Option<&'static [usize]> {
    Some(match case {
        // It checks the limit without the request, so each user passes it by one container and the last pays for that.
        "p25-three-users" => &[34, 33, 33],
        "p25-five-users" => &[25, 25, 25, 25, 0],
        // It applies the weight after the cap.
        "weight-2-passes-factor-1" => &[100],
        // Here a weight of 0 means only what nobody else wants, and there is room for both.
        "weight-zero" => &[100, 100],
        // It lets a request that can never fit hold the other user at 26.
        "unplaceable-demand-holds-others-at-floor" => &[100, 0],
        _ => return None,
    })
}

#[test]
fn users_get_what_yarn_gives_them_within_one_container() {
    let lines = include_str!("../vectors/yarn-user-limits.jsonl").lines();
    let cases: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(cases.len(), 15);
    let cores = |pair: &Value| pair[1].as_u64().unwrap() as u32;
    for case in cases {
        let (name, users) = (case["name"].as_str().unwrap(), case["users"].as_array().unwrap());
        let mut level = at_least(etl(cores(&case["max"])), case["minimumUserLimitPercent"].as_u64().unwrap() as u32);
        level = level.ordering(if case["ordering"] == "fair" { Ordering::Fair } else { Ordering::Fifo });
        if let Some(factor) = case["userLimitFactor"].as_u64() {
            level = level.rules(|rules| rules.per_user.hard = cpu(factor as u32 * cores(&case["guaranteed"])));
        }
        let mut jobs = Vec::new();
        for user in users {
            let name = user["name"].as_str().unwrap();
            level = weighing(level, name, user["weight"].as_u64().unwrap());
            let containers = app(name).by(name).launched(Launch::Client).executor_cpu(cores(&user["container"]));
            jobs.push(containers.executors(user["wants"].as_u64().unwrap() as u32));
        }
        let mut cluster = match case["arrival"] == "together" {
            true => fill(level, std::mem::take(&mut jobs)),
            false => Cluster::new().with(level),
        };
        jobs.into_iter().for_each(|job| cluster.submit(job));

        let ours: Vec<_> = cluster.jobs().iter().map(|job| job.running()).collect();
        match without_yarns_flaw(name) {
            Some(expected) => assert_eq!(ours, expected, "{name}"),
            None => {
                for (ours, user) in ours.iter().zip(users) {
                    let yarns = (cores(&user["used"]) / cores(&user["container"])) as usize;
                    assert!(ours.abs_diff(yarns) <= 1, "{name}: user {} has {ours}, and {yarns} in YARN", user["name"]);
                }
            }
        }
    }
}

#[test]
fn a_user_with_one_job_goes_before_another_users_fifty() {
    let mut cluster = Cluster::new().with(etl(6));
    (0..50).for_each(|n| cluster.submit(app(&format!("sweep{n}")).by("ann")));
    cluster.run(600);
    cluster.submit(app("one").by("bob"));
    assert_eq!(cluster.wait("one").place, 1);
    cluster.finish("sweep0");
    assert_eq!(cluster.started(), ["sweep1", "sweep2", "one"]);
}

#[test]
fn room_is_shared_by_user_and_weight_however_many_jobs_each_has() {
    let jobs = [greedy("ann"), greedy("bob"), greedy("bob").and(|app| app.name = "bob2".to_owned())];
    assert_eq!(fill(etl(60), jobs.clone()).executors(["ann", "bob", "bob2"]), [29, 14, 14]);
    assert_eq!(fill(weighing(etl(60), "ann", 2), jobs.clone()).executors(["ann", "bob", "bob2"]), [39, 9, 9]);
    assert_eq!(fill(etl(60).fifo(), jobs).cores("etl")[0], 60);
}

#[test]
fn a_label_names_the_user_where_one_account_submits_for_all() {
    let by_label = etl(60).rules(|rules| rules.per_user.label = Some("owner".to_owned()));
    let job = |name: &str, owner: &str| {
        app(name).by("airflow").executors(100).and(|app| app.labels.push(("owner".to_owned(), owner.to_owned())))
    };
    let jobs = [job("a", "ann"), job("b", "bob"), job("c", "bob")];
    assert_eq!(fill(by_label, jobs.clone()).executors(["a", "b", "c"]), [29, 14, 14]);
    assert_eq!(fill(etl(60), jobs).executors(["a", "b", "c"]), [19, 19, 19]);
}

#[test]
fn an_override_replaces_only_what_it_states() {
    let level = etl(100).rules(|rules| (rules.per_user.hard, rules.per_user.max_running_apps) = (cpu(10), Some(1)));
    let mut cluster = Cluster::new().with(except(level, "ann", UserOverride { hard: cpu(30), ..Default::default() }));
    cluster.submit(greedy("ann"));
    cluster.submit(greedy("bob"));
    assert_eq!(cluster.executors(["ann", "bob"]), [29, 9]);
    cluster.scale("ann", 1);
    cluster.submit(app("second").by("ann"));
    assert_eq!(cluster.reason("second"), Reason::PerUser);
}

#[test]
fn the_elastic_limit_gives_each_wait_its_own_reason() {
    let cluster =
        fill(at_least(etl(20), 50).fifo(), ["ann", "bob", "cy"].map(|it| greedy(it).launched(Launch::Client)));
    assert_eq!(cluster.executors(["ann", "bob", "cy"]), [10, 10, 0]);
    assert_eq!([cluster.reason("ann"), cluster.reason("cy")], [Reason::UserShare, Reason::UsersAhead]);
}

/// Ann fills the quota, and then `late` comes.
fn after_ten_minutes(level: Level, late: App) -> Cluster {
    let mut cluster = Cluster::new().with(level);
    cluster.submit(greedy("ann").grace(2));
    cluster.submit(late);
    cluster.run(600);
    let evicted = cluster.evictions.len();
    cluster.run(3600);
    assert_eq!(cluster.evictions.len(), evicted);
    cluster
}

#[test]
fn a_quota_evicts_nothing_unless_it_has_a_policy() {
    let cluster = after_ten_minutes(at_least(etl(100), 25), greedy("bob").priority(10));
    assert_eq!(cluster.executors(["ann", "bob"]), [99, 0]);
}

#[test]
fn the_guarantee_policy_of_a_quota_serves_priorities_and_the_elastic_limit_alone() {
    let level = || etl(100).policy(Policy::Guarantee);
    assert_eq!(after_ten_minutes(level(), greedy("bob")).executors(["ann", "bob"]), [99, 0]);
    assert_eq!(after_ten_minutes(level(), greedy("bob").priority(10)).executors(["ann", "bob"]), [1, 97]);
    assert_eq!(after_ten_minutes(at_least(level(), 25), greedy("bob")).executors(["ann", "bob"]), [49, 49]);
}

#[test]
fn a_users_first_job_is_within_the_elastic_limit_for_evictions_too() {
    let mut cluster = Cluster::new().with(at_least(etl(12), 25).policy(Policy::Guarantee));
    cluster.submit(greedy("ann").grace(2));
    for user in ["bob", "cy"] {
        cluster.submit(app(user).by(user).executors(4).at_least(4));
    }
    cluster.run(600);
    // Each user's limit is 4 cpu, and each of these floors is 5.
    assert_eq!(cluster.executors(["bob"]), [4]);
    assert!(cluster.executors(["ann"]) <= [6]);
    let evicted = cluster.evictions.len();
    cluster.run(3600);
    assert_eq!(cluster.evictions.len(), evicted);
}

#[test]
fn the_fair_share_policy_of_a_quota_evens_out_users_up_to_its_threshold() {
    let level = |percent| etl(100).policy(Policy::FairShare).terms(|it| it.fair_share_threshold_percent = percent);
    assert_eq!(after_ten_minutes(level(Some(100)), greedy("bob")).executors(["ann", "bob"]), [49, 49]);
    // Bob's part would be 50 cpu, and evictions stop just past 30% of that.
    assert_eq!(after_ten_minutes(level(None), greedy("bob")).executors(["ann", "bob"]), [83, 15]);
    assert_eq!(after_ten_minutes(level(None), greedy("bob").priority(-1)).executors(["ann", "bob"]), [99, 0]);
}

#[test]
fn a_short_job_starts_within_seconds_in_a_quota_that_evicts_for_shares() {
    let mut cluster = Cluster::new().with(etl(100).policy(Policy::FairShare));
    cluster.submit(greedy("ann").grace(2));
    cluster.submit(app("short").by("bob"));
    cluster.run(9);
    assert!(cluster.evictions.is_empty());
    cluster.run(5);
    assert_eq!(cluster.executors(["ann", "short"]), [97, 1]);
    assert_eq!(cluster.evictions[0].2, "application short needs the room to reach its share of quota etl/etl");
}
