//! The records of real jobs, and their real use of cpu.

use jiff::Timestamp;
use serde_json::{Value, json};
use sparkquota_e2e::{Api, PATIENCE, eventually, eventually_within, tools};

use crate::spark::Team;
use crate::{Outcome, metrics};

const CORES_OF_A_POD: f64 = 0.4;

/// From each pod's release, or its creation, to the end of its container.
async fn core_hours_of_pods(team: &Team<'_>) -> f64 {
    let second = |time: &Value| time.as_str().map(|time| time.parse::<Timestamp>().unwrap().as_second());
    let end = |pod: &Value| second(&pod["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"]);
    let have_ended = async || team.pods("spark-role").await.iter().filter_map(end).count();
    eventually("both pods have ended", 2, have_ended).await;
    let mut seconds = 0;
    for pod in team.pods("spark-role").await {
        let released = pod["metadata"]["annotations"]["sparkquota.io/released"].as_str().map(|it| it.parse().unwrap());
        seconds += end(&pod).unwrap() - released.or(second(&pod["metadata"]["creationTimestamp"])).unwrap();
    }
    seconds as f64 * CORES_OF_A_POD / 3600.0
}

pub async fn records_match_the_pods_times_and_a_sleeping_job_shows_as_idle(api: &Api) -> Outcome {
    let metrics = metrics::start(api).await;
    let teams = [Team::new(api, "sleeping").await, Team::new(api, "busy").await];
    teams[1].enforce(json!({})).await;
    let settings = format!(
        "--conf spark.kubernetes.driver.request.cores={CORES_OF_A_POD} \
         --conf spark.kubernetes.executor.request.cores={CORES_OF_A_POD} \
         --conf spark.kubernetes.executor.deleteOnTermination=false"
    );
    teams[0].submit("job", &settings, "1 190");
    teams[1].submit("job", &format!("{settings} --conf spark.executorEnv.SUM_SPINS=1"), "1 190");
    if metrics.is_some() {
        let used =
            |namespace| api.items(&format!("top -n {namespace}")).first().and_then(|it| it["cpuUsedPercent"].as_f64());
        let shown = async || [used("sleeping").is_some_and(|percent| percent < 10.0), used("busy") > Some(80.0)];
        eventually_within(PATIENCE * 2, "one is idle and one is busy", [true; 2], shown).await;
        print!("{}", api.plugin("top -A --by app").ok());
    }

    let mut cpu_used = Vec::new();
    for team in &teams {
        assert_eq!(team.outcome("job-driver").await, (0, Some(1)));
        let expected = core_hours_of_pods(team).await;
        let runs = || api.items(&format!("history -n {}", team.namespace));
        let outcomes = async || Value::from_iter(runs().iter().map(|run| run["outcome"].clone()));
        eventually_within(PATIENCE * 2, "the record", json!(["Succeeded"]), outcomes).await;
        let run = runs().remove(0);
        let recorded = run["cpu_hours"].as_f64().unwrap();
        println!("{}: {recorded} core-hours recorded, {expected:.6} by the pods' times", team.namespace);
        assert!((recorded / expected - 1.0).abs() < 0.02);
        assert_eq!([&run["executors"], &run["executor_memory"]], [&json!(1), &json!("896Mi")]);
        cpu_used.push(run["cpu_used_percent"].as_f64());
    }
    if metrics.is_none() {
        assert_eq!(cpu_used, [None; 2]);
        tools::skip("the part on real use of cpu: METRICS_SERVER_BINARY is not set");
        return Outcome::Passed;
    }
    print!(
        "{}",
        api.plugin("history -A --sort-by waste")
            .ok()
            .lines()
            .take(3)
            .map(|line| format!("{line}\n"))
            .collect::<String>()
    );
    metrics::unregister(api);
    // A JVM's start counts too.
    assert!(cpu_used[0].unwrap() < 50.0 && cpu_used[1].unwrap() > 80.0, "{cpu_used:?}");
    Outcome::Passed
}
