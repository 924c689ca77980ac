//! The on-call controls, with real jobs.

use std::process::{Command, Stdio};

use serde_json::json;
use sparkquota_e2e::objects::path_of;
use sparkquota_e2e::{Api, PATIENCE, eventually, eventually_within};

use crate::spark::{Team, submitter};
use crate::{Outcome, images, metrics};

pub async fn a_job_starts_past_a_driver_that_cannot_pull_its_image_and_a_boosted_one_gets_all_its_executors(
    api: &Api,
) -> Outcome {
    let team = Team::new(api, "on-call").await;
    let quota = team.enforce(json!({"hard": {"pods": 5}, "startTimeoutSeconds": 3600, "maxDriverPercent": 100})).await;
    // The node has no network, so the pull fails at once.
    let no_image = "--conf spark.kubernetes.container.image=localhost:1/absent --conf spark.kubernetes.container.image.pullPolicy=Always \
                    --num-executors 4 --conf spark.kubernetes.driver.annotation.sparkquota.io/min-executors=4";
    team.submit("stuck", no_image, "1 1");
    api.expect(&quota, json!({"stuckApps": [{"name": "stuck", "reason": "ImagePull", "lent": false}]})).await;

    // This spark-submit waits for its job, as most do.
    let log = api.kubeconfig.with_file_name("spark-submit.log");
    let mut older = submitter(Command::new(images::spark_home().join("bin/spark-submit")));
    older.env("KUBECONFIG", &api.kubeconfig).stdout(Stdio::null()).stderr(std::fs::File::create(&log).unwrap());
    let arguments = team.arguments("older", "--conf spark.kubernetes.submission.waitAppCompletion=true", "2 1");
    let mut older = older.args(arguments.split_whitespace()).spawn().unwrap();
    let is_told = async || std::fs::read_to_string(&log).unwrap().contains("sparkquota.io/waiting -> QuotaFull");
    eventually("spark-submit prints why it waits", true, is_told).await;

    team.submit("urgent", "--num-executors 3", "9 2");
    api.plugin("boost urgent -n on-call --reason test").ok();
    api.patch(&path_of(&quota), json!({"spec": {"startTimeoutSeconds": 60}})).await;
    let apps = json!({"topApps": [{"name": "urgent", "executors": 3}, {"name": "stuck"}], "apps": {"waiting": 1}});
    api.expect(&quota, json!({"stuckApps": [{"lent": true}]})).await;
    api.expect(&quota, apps).await;
    assert_eq!(team.outcome("urgent-driver").await, (0, Some(45)));
    assert_eq!(team.outcome("older-driver").await, (0, Some(3)));
    assert!(older.wait().unwrap().success());
    Outcome::Passed
}

pub async fn an_idle_session_gives_up_executors_to_a_waiting_job_and_still_answers(api: &Api) -> Outcome {
    let Some(_server) = metrics::start(api).await else { return Outcome::Skipped("METRICS_SERVER_BINARY is not set") };
    let team = Team::new(api, "idle").await;
    let quota = team.enforce(json!({"hard": {"pods": 4}, "reclaimIdleAfterSeconds": 10})).await;
    team.submit("session", "--num-executors 3 --conf spark.kubernetes.driverEnv.SUM_IDLES=1", "6 1 /tmp/ask");
    let is_idle =
        async || api.status(&quota).await["idleApps"].is_array() && api.status(&quota).await["used"]["pods"] == "4";
    eventually_within(PATIENCE * 3, "the session is idle", true, is_idle).await;
    let evictions = || api.kubectl("get events -n idle --field-selector reason=Preempted -o name").ok().lines().count();
    assert_eq!(evictions(), 0);

    team.submit("job", "", "3 1");
    assert_eq!(team.outcome("job-driver").await, (0, Some(6)));
    api.kubectl("exec -n idle session-driver -- touch /tmp/ask").ok();
    assert_eq!((team.outcome("session-driver").await, evictions()), ((0, Some(21)), 2));
    metrics::unregister(api);
    Outcome::Passed
}
