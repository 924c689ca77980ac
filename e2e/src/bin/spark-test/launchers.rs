//! Jobs from the real Spark operators. Each is given by path, and needs its real CRDs from `SPARKQUOTA_UPSTREAM`.

use std::process::Command;

use serde_json::{Value, json};
use sparkquota_e2e::objects::{self, is_held, object, path_of, with};
use sparkquota_e2e::process::Process;
use sparkquota_e2e::{Api, PATIENCE, Player, eventually, eventually_within, pause};

use crate::Outcome;
use crate::images::{SPARK, SPARK_VERSION};
use crate::spark::{JAR, Team, settings, submitter};

const NO_KUBEFLOW: Outcome = Outcome::Skipped("SPARKQUOTA_KUBEFLOW_OPERATOR and SPARKQUOTA_UPSTREAM are not both set");

fn launch(api: &Api, variable: &str, arguments: &str) -> Option<Process> {
    let mut command = submitter(Command::new(objects::upstream().and(std::env::var_os(variable))?));
    command.env("KUBECONFIG", &api.kubeconfig).args(arguments.split_whitespace());
    Some(Process::spawn(&mut command, &api.kubeconfig.with_file_name(format!("{variable}-operator.log"))))
}

fn kubeflow(api: &Api, namespace: &str) -> Option<Process> {
    let flags =
        format!("controller start --namespaces={namespace} --enable-ui-service=false --health-probe-bind-address=0");
    launch(api, "SPARKQUOTA_KUBEFLOW_OPERATOR", &flags)
}

fn spec(arguments: [&str; 2]) -> Value {
    json!({
        "type": "Java", "mode": "cluster", "sparkVersion": SPARK_VERSION, "image": SPARK, "mainClass": "Sum", "mainApplicationFile": JAR,
        "arguments": arguments, "sparkConf": settings(),
        "driver": {"memory": "600m", "coreRequest": "150m"}, "executor": {"memory": "512m", "memoryOverhead": "500m", "instances": 1},
    })
}

fn kubeflow_object(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    object("sparkoperator.k8s.io/v1beta2", kind, Some(namespace), name, json!({"spec": spec}))
}

async fn expect_state(api: &Api, app: &Value, state: &str) {
    eventually_within(PATIENCE * 3, &path_of(app), state, async || {
        api.status(app).await["applicationState"]["state"].take()
    })
    .await;
}

pub async fn kubeflows_application_waits_is_suspended_and_is_edited(api: &Api) -> Outcome {
    let Some(_operator) = kubeflow(api, "kubeflow") else { return NO_KUBEFLOW };
    let team = Team::new(api, "kubeflow").await;
    let quota = team.enforce(json!({"maxRunningApps": 0})).await;
    let manifest = kubeflow_object("SparkApplication", "kubeflow", "job", spec(["3", "600"]));
    let app = api.create(&manifest).await;
    let driver = team.await_pod("spark-role=driver").await;
    // Longer than the 10 s for which the operator tolerates a missing driver.
    pause(15.0).await;
    expect_state(api, &app, "SUBMITTED").await;
    assert!(api.is_held(&driver).await && api.events(&app).await[0].starts_with("Waiting"));
    api.expect(&quota, json!({"used": {"pods": "0"}, "waiting": {"cpu": "250m", "memory": "1996Mi"}})).await;

    api.patch(&path_of(&quota), json!({"spec": {"maxRunningApps": 1}})).await;
    team.assert_predicted("-f -", &manifest.to_string()).await;
    api.expect(&quota, json!({"used": {"cpu": "250m", "memory": "1996Mi"}, "reserved": {"memory": "0"}, "topApps": [{"name": "job", "user": "admin"}]})).await;

    api.patch(&path_of(&app), json!({"spec": {"suspend": true}})).await;
    expect_state(api, &app, "SUSPENDED").await;
    let nothing = json!({"used": {"pods": "0"}, "reserved": {"pods": "0"}, "waiting": {"pods": "0"}, "apps": {"running": 0, "waiting": 0}});
    api.expect(&quota, nothing.clone()).await;
    api.patch(&path_of(&app), json!({"spec": {"suspend": false}})).await;
    api.expect(&quota, json!({"used": {"pods": "2"}})).await;

    api.patch(&path_of(&app), json!({"spec": {"arguments": ["3", "1"], "executor": {"memory": "612m"}}})).await;
    eventually_within(PATIENCE * 2, "the new size", "2096Mi", async || {
        api.status(&quota).await["used"]["memory"].take()
    })
    .await;
    expect_state(api, &app, "COMPLETED").await;
    assert_eq!(team.outcome("job-driver").await, (0, Some(6)));
    api.expect(&quota, nothing).await;
    Outcome::Passed
}

pub async fn kubeflows_retries_and_schedules_pass_the_queue(api: &Api) -> Outcome {
    let Some(_operator) = kubeflow(api, "again") else { return NO_KUBEFLOW };
    let (team, player) = (Team::new(api, "again").await, Player::new(api));
    let quota = team.enforce(json!({"hard": {"pods": 2}})).await;
    let retrying = json!({"restartPolicy": {"type": "OnFailure", "onFailureRetries": 1, "onFailureRetryInterval": 1, "onSubmissionFailureRetryInterval": 1}});
    let app = api
        .create(&kubeflow_object("SparkApplication", "again", "flaky", with(spec(["not a number", "1"]), retrying)))
        .await;
    expect_state(api, &app, "FAILED").await;
    assert_eq!(api.status(&app).await["executionAttempts"], 2);
    assert_eq!(team.await_pod("spark-role=driver").await["metadata"]["annotations"]["sparkquota.io/quota"], "main");

    let schedule = json!({"schedule": "@every 10s", "concurrencyPolicy": "Allow", "successfulRunHistoryLimit": 9, "template": spec(["3", "1"])});
    let schedule = api.create(&kubeflow_object("ScheduledSparkApplication", "again", "often", schedule)).await;
    api.expect(&quota, json!({"recurring": {"memory": "1996Mi"}, "apps": {"running": 1, "waiting": 1}})).await;
    api.patch(&path_of(&schedule), json!({"spec": {"suspend": true}})).await;
    api.expect(&quota, json!({"recurring": {"pods": "0"}})).await;
    let runs = api.list("/apis/sparkoperator.k8s.io/v1beta2/namespaces/again/sparkapplications?labelSelector=sparkoperator.k8s.io/scheduled-app-name").await;
    assert!(runs.len() >= 2);
    for run in &runs {
        expect_state(api, run, "COMPLETED").await;
    }
    assert_eq!(player.peak_pods("again"), 2);
    Outcome::Passed
}

pub async fn apaches_application_outwaits_its_start_timeout(api: &Api) -> Outcome {
    let Some(_operator) = launch(api, "SPARKQUOTA_APACHE_OPERATOR", "") else {
        return Outcome::Skipped("SPARKQUOTA_APACHE_OPERATOR and SPARKQUOTA_UPSTREAM are not both set");
    };
    let team = Team::new(api, "apache").await;
    let quota = team.enforce(json!({"maxRunningApps": 0})).await;
    let manifest = |name: &str, timeouts: Value| {
        let spec = json!({
            "mainClass": "Sum", "jars": JAR, "driverArgs": ["4", "2"], "runtimeVersions": {"sparkVersion": SPARK_VERSION},
            "sparkConf": with(settings(), json!({"spark.executor.memoryOverhead": "500m"})),
            "applicationTolerations": {"resourceRetainPolicy": "Always", "applicationTimeoutConfig": timeouts},
        });
        object("spark.apache.org/v1", "SparkApplication", Some("apache"), name, json!({"spec": spec}))
    };
    let history = async |app: &Value| api.status(app).await["stateTransitionHistory"].to_string();
    let patient = api.create(&manifest("patient", json!({}))).await;
    let driver = team.await_pod("spark.operator/spark-app-name=patient").await;
    let held_since = std::time::Instant::now();
    assert!(is_held(&driver));
    api.expect(&quota, json!({"waiting": {"memory": "1908Mi"}, "waitingApps": [{"name": "patient"}]})).await;

    // A timeout that the user set stays, and shows that the operator does fail a held job.
    let hasty = api.create(&manifest("hasty", json!({"driverStartTimeoutMillis": 5000}))).await;
    eventually_within(PATIENCE * 3, "it times out", true, async || {
        history(&hasty).await.contains("DriverStartTimedOut")
    })
    .await;
    api.delete(&hasty).await;
    pause((310.0 - held_since.elapsed().as_secs_f64()).max(0.0)).await;
    api.patch(&path_of(&driver), json!({"metadata": {"annotations": {"looked-at": "again"}}})).await;
    pause(5.0).await;
    assert!(!history(&patient).await.contains("TimedOut"));

    api.patch(&path_of(&quota), json!({"spec": {"maxRunningApps": 1}})).await;
    team.assert_predicted("-f -", &patient.to_string()).await;
    api.expect(&quota, json!({"used": {"memory": "1908Mi"}, "topApps": [{"name": "patient", "executors": 1}]})).await;
    assert_eq!(team.outcome(driver["metadata"]["name"].as_str().unwrap()).await, (0, Some(10)));
    eventually("it succeeds", true, async || history(&patient).await.contains("Succeeded")).await;
    api.expect(&quota, json!({"used": {"pods": "0"}, "reserved": {"pods": "0"}, "waiting": {"pods": "0"}})).await;
    Outcome::Passed
}
