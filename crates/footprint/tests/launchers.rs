//! The Spark operators' resources: their sizes, their states, and whose a pod is.

use serde_json::{Value, json};
use sparkquota_footprint::Labels;
use sparkquota_footprint::launcher::{Declared, Kind, Launcher, Stage, apache, app_of, kubeflow, stackable};

fn reduce(kind: &Kind, spec: Value, status: Value) -> Declared {
    let object = json!({"metadata": {"name": "job"}, "spec": spec, "status": status});
    kind.reduce(&serde_json::from_str(&object.to_string()).unwrap())
}

/// The driver, one executor, and the whole.
fn sizes(kind: &Kind, spec: Value) -> [String; 3] {
    let footprint = reduce(kind, spec, Value::Null).footprint.unwrap();
    [&footprint.driver, &footprint.executor, &footprint.initial_size()].map(|size| size.to_list())
}

fn kubeflow_sizes(spec: Value) -> [String; 3] {
    sizes(&kubeflow::APPLICATION, spec)
}

#[test]
fn a_cpu_limit_does_not_count_and_the_minimum_overhead_does() {
    let pod = json!({"memory": "512m", "cores": 1, "coreLimit": "1200m", "instances": 2});
    let [driver, _, whole] = kubeflow_sizes(json!({"driver": pod, "executor": pod}));
    assert_eq!([driver, whole], ["cpu=1,memory=896Mi,pods=1", "cpu=3,memory=2688Mi,pods=3"]);
}

#[test]
fn pyspark_memory_is_added_to_executors_alone() {
    let pod = json!({"memory": "4096m", "memoryOverhead": "1200m"});
    let conf = json!({"spark.executor.pyspark.memory": "2000"});
    let [driver, executor, _] =
        kubeflow_sizes(json!({"mainApplicationFile": "a.py", "sparkConf": conf, "driver": pod, "executor": pod}));
    assert_eq!([driver, executor], ["cpu=1,memory=5296Mi,pods=1", "cpu=1,memory=7296Mi,pods=1"]);
}

#[test]
fn sizes_in_spark_conf_equal_those_in_typed_fields() {
    let conf = json!({"spark.driver.memory": "2g", "spark.executor.cores": "3", "spark.executor.instances": "4"});
    let typed = json!({"driver": {"memory": "2g"}, "executor": {"cores": 3, "instances": 4}});
    assert_eq!(kubeflow_sizes(json!({"sparkConf": conf})), kubeflow_sizes(typed.clone()));
    assert_eq!(kubeflow_sizes(typed)[2], "cpu=13,memory=8064Mi,pods=5");
}

#[test]
fn the_suffix_m_is_mebibytes_in_spark_memory_and_thousandths_in_cpu() {
    let [driver, ..] = kubeflow_sizes(json!({"driver": {"memory": "500m", "coreRequest": "500m"}}));
    assert_eq!(driver, "cpu=500m,memory=884Mi,pods=1");
}

#[test]
fn typed_fields_beat_spark_conf_key_by_key_except_the_overhead_factor() {
    let conf = json!({
        "spark.executor.memory": "1g",
        "spark.kubernetes.executor.request.cores": "250m",
        "spark.kubernetes.memoryOverheadFactor": "0.5",
    });
    let spec = json!({"memoryOverheadFactor": "0.2", "sparkConf": conf, "executor": {"memory": "10g", "cores": 4}});
    assert_eq!(kubeflow_sizes(spec)[1], "cpu=250m,memory=15Gi,pods=1");
}

#[test]
fn templates_sidecars_and_gpus_add_to_the_pod() {
    let spark = json!({"name": "spark-kubernetes-executor", "resources": {"requests": {"cpu": 9}, "limits": {"nvidia.com/gpu": 1}}});
    let proxy = json!({"name": "proxy", "resources": {"limits": {"cpu": "100m"}}});
    let executor = json!({
        "template": {"spec": {"containers": [proxy, spark]}},
        "sidecars": [proxy, {"name": "log", "resources": {"requests": {"memory": "128Mi"}}}],
        "initContainers": [{"name": "fetch", "resources": {"requests": {"memory": "2Gi"}}}],
        "gpu": {"name": "nvidia.com/gpu", "quantity": 2},
    });
    assert_eq!(kubeflow_sizes(json!({"executor": executor}))[1], "cpu=1100m,memory=2Gi,pods=1,nvidia.com/gpu=2");
}

#[test]
fn dynamic_allocation_bounds_count_only_when_the_block_is_enabled() {
    let pods = |enabled: bool| {
        let dynamic = json!({"enabled": enabled, "minExecutors": 1, "initialExecutors": 5});
        reduce(&kubeflow::APPLICATION, json!({"dynamicAllocation": dynamic}), Value::Null)
            .footprint
            .unwrap()
            .initial_size()
            .pods
    };
    assert_eq!([pods(true), pods(false)], [6, 3]);
}

#[test]
fn kubeflow_reserves_in_every_state_that_leads_to_a_run() {
    use Stage::*;
    let retrying =
        json!({"restartPolicy": {"type": "OnFailure", "onFailureRetries": 2, "onSubmissionFailureRetries": 1}});
    let specs = [json!({}), json!({"restartPolicy": {"type": "Always"}}), retrying, json!({"suspend": true})];
    for (state, expected) in [
        ("", [Starting, Starting, Starting, Paused]),
        ("SUBMITTED", [Starting, Starting, Starting, Paused]),
        ("RUNNING", [Running, Running, Running, Paused]),
        ("UNKNOWN", [Running, Running, Running, Paused]),
        ("SUBMISSION_FAILED", [Paused, Starting, Paused, Paused]),
        ("SUCCEEDING", [Paused, Starting, Paused, Paused]),
        ("FAILING", [Paused, Starting, Starting, Paused]),
        ("PENDING_RERUN", [Starting, Starting, Starting, Paused]),
        ("INVALIDATING", [Starting, Starting, Starting, Paused]),
        ("SUSPENDING", [Paused; 4]),
        ("SUSPENDED", [Starting, Starting, Starting, Paused]),
        ("RESUMING", [Starting, Starting, Starting, Paused]),
        ("COMPLETED", [Finished; 4]),
        ("FAILED", [Finished; 4]),
    ] {
        let status = json!({"applicationState": {"state": state}, "executionAttempts": 2, "submissionAttempts": 2});
        assert_eq!(
            specs.clone().map(|spec| reduce(&kubeflow::APPLICATION, spec, status.clone()).stage),
            expected,
            "{state}"
        );
    }
}

#[test]
fn a_schedule_is_sized_by_its_template_and_idle_when_suspended() {
    for (template, whole) in [
        (json!({"executor": {"instances": 3}}), "cpu=4,memory=5632Mi,pods=4"),
        (json!({}), "cpu=2,memory=2816Mi,pods=2"),
        (json!({"dynamicAllocation": {"enabled": true}}), "cpu=1,memory=1408Mi,pods=1"),
    ] {
        assert_eq!(sizes(&kubeflow::SCHEDULE, json!({"template": template}))[2], whole);
    }
    assert_eq!(reduce(&kubeflow::SCHEDULE, json!({"suspend": true}), Value::Null).stage, Stage::Paused);
}

#[test]
fn an_unsizable_application_names_the_field_and_is_still_seen_to_finish() {
    let done = json!({"applicationState": {"state": "FAILED"}});
    let problem = |spec| {
        let declared = reduce(&kubeflow::APPLICATION, spec, done.clone());
        assert_eq!(declared.stage, Stage::Finished);
        declared.footprint.unwrap_err().to_string()
    };
    assert!(
        problem(json!({"driver": {"memory": "1.5g"}})).starts_with(r#"spark.driver.memory: "1.5g" has a fraction"#)
    );
    assert_eq!(
        problem(json!({"driver": {"gpu": {"quantity": "two"}}})),
        r#"spec.driver.gpu.quantity: "two" is not i64"#
    );
}

#[test]
fn huge_values_saturate() {
    let executor = json!({"memory": "8000p", "memoryOverhead": "8000p", "cores": i32::MAX, "instances": i32::MAX});
    let footprint = reduce(&kubeflow::APPLICATION, json!({"executor": executor}), Value::Null).footprint.unwrap();
    assert_eq!(footprint.executor.memory, i128::from(i64::MAX));
    assert!(footprint.initial_size().memory > footprint.executor.memory);
}

#[test]
fn apache_takes_the_language_from_the_first_kind_of_file_given() {
    let driver = |spec| sizes(&apache::APPLICATION, spec)[0].clone();
    assert_eq!(driver(json!({"pyFiles": "a.py"})), "cpu=1,memory=1433Mi,pods=1");
    assert_eq!(driver(json!({"sparkRFiles": "a.R"})), "cpu=1,memory=1433Mi,pods=1");
    assert_eq!(driver(json!({"pyFiles": "a.py", "jars": "a.jar"})), "cpu=1,memory=1408Mi,pods=1");
}

#[test]
fn a_local_driver_has_no_executors() {
    let spec = json!({"sparkConf": {"spark.kubernetes.driver.master": "local[10]"}});
    assert_eq!(sizes(&apache::APPLICATION, spec)[2], "cpu=1,memory=1408Mi,pods=1");
    assert_eq!(kubeflow_sizes(json!({"driver": {"kubernetesMaster": "local[*]"}}))[2], "cpu=1,memory=1408Mi,pods=1");
}

#[test]
fn what_the_launcher_or_spark_would_refuse_is_named() {
    for (kind, spec, field) in [
        (&kubeflow::APPLICATION, json!({"mode": "client"}), "spec.mode"),
        (&apache::APPLICATION, json!({"deploymentMode": "ClientMode"}), "spec.deploymentMode"),
        (
            &kubeflow::APPLICATION,
            json!({"executor": {"labels": {"spark-version": "4"}}}),
            "spark.kubernetes.executor.label.spark-version",
        ),
    ] {
        assert_eq!(reduce(kind, spec, Value::Null).footprint.unwrap_err().field, field);
    }
}

#[test]
fn apache_reserves_after_an_attempt_only_if_a_restart_follows() {
    use Stage::*;
    let stage = |policy: &str, state: &str, restarts: u32| {
        let spec = json!({"applicationTolerations": {"restartConfig": {"restartPolicy": policy}}});
        let attempt = json!({"attemptInfo": {"restartCounter": restarts}});
        let status = json!({"currentState": {"currentStateSummary": state}, "currentAttemptSummary": attempt});
        reduce(&apache::APPLICATION, spec, status).stage
    };
    for (state, expected) in [
        ("ScheduledToRestart", [Starting; 4]),
        ("RunningHealthy", [Running; 4]),
        ("Succeeded", [Paused, Starting, Paused, Paused]),
        ("Failed", [Paused, Starting, Starting, Paused]),
        ("SchedulingFailure", [Paused, Starting, Starting, Starting]),
        ("ResourceReleased", [Finished; 4]),
    ] {
        let policies = ["Never", "Always", "OnFailure", "OnInfrastructureFailure"];
        assert_eq!(policies.map(|policy| stage(policy, state, 2)), expected, "{state}");
    }
    assert_eq!(stage("Always", "Failed", 3), Paused);
}

#[test]
fn each_launchers_pods_go_under_a_name_that_people_know() {
    let spark = [("spark-app-selector", "spark-0f3a"), ("spark-app-name", "notebook")];
    let stackable = [("app.kubernetes.io/name", "spark-k8s"), ("app.kubernetes.io/instance", "ingest")];
    for (own, launcher, title) in [
        (&[][..], Launcher::Submit, "notebook"),
        (&stackable, Launcher::Stackable, "ingest"),
        (&stackable[1..], Launcher::Submit, "notebook"),
        (&[("app.kubernetes.io/name", "spark-connect"), stackable[1]], Launcher::Submit, "ingest"),
        (&[(kubeflow::APP_LABEL, "pi")], Launcher::Kubeflow, "pi"),
        (&[(kubeflow::CONNECT_LABEL, "sql")], Launcher::KubeflowConnect, "sql"),
        (&[(apache::APP_LABEL, "pi")], Launcher::Apache, "pi"),
        (&[(apache::CLUSTER_LABEL, "prod")], Launcher::ApacheCluster, "prod"),
    ] {
        let labels: Labels = own.iter().chain(&spark).copied().collect();
        let app = app_of(&labels, "pod");
        assert_eq!((app.launcher, app.title(Some(&labels))), (launcher, title));
    }
}

#[test]
fn apaches_servers_and_jobs_for_a_standalone_cluster_have_no_executors() {
    let history = json!({"mainClass": "org.apache.spark.deploy.history.HistoryServer"});
    for spec in [history, json!({"sparkConf": {"spark.master": "spark://prod:7077"}})] {
        assert_eq!(sizes(&apache::APPLICATION, spec)[2], "cpu=1,memory=1408Mi,pods=1");
    }
}

#[test]
fn a_suspended_apache_application_declares_nothing() {
    let stage = |suspend: bool, state: &str| {
        let status = json!({"currentState": {"currentStateSummary": state}});
        reduce(&apache::APPLICATION, json!({"suspend": suspend}), status).stage
    };
    assert_eq!([stage(false, "Submitted"), stage(true, "Submitted")], [Stage::Starting, Stage::Paused]);
    assert_eq!([stage(true, "RunningHealthy"), stage(true, "ResourceReleased")], [Stage::Paused, Stage::Finished]);
}

#[test]
fn stackables_sizes_become_sparks_settings() {
    let role = |min: &str, max: &str, limit: &str| json!({"config": {"resources": {"cpu": {"min": min, "max": max}, "memory": {"limit": limit}}}});
    let driver = |spec| sizes(&stackable::APPLICATION, spec)[0].clone();
    assert_eq!(driver(json!({})), "cpu=250m,memory=1Gi,pods=1");
    assert_eq!(driver(json!({"driver": role("250m", "1", "512Mi")})), "cpu=250m,memory=512Mi,pods=1");
    // 8192 ÷ 1.1 and 8192 ÷ 1.4, each with the least overhead.
    assert_eq!(driver(json!({"mainClass": "a.B", "driver": role("1", "1300m", "8Gi")})), "cpu=1,memory=7831Mi,pods=1");
    assert_eq!(driver(json!({"driver": role("1", "2", "8Gi")})), "cpu=1,memory=6235Mi,pods=1");
    assert_eq!(driver(json!({"sparkConf": {"spark.driver.memory": "2g"}})), "cpu=250m,memory=2432Mi,pods=1");

    let small = role("100m", "1", "900Mi");
    assert_eq!(driver(json!({"driver": small, "deps": {"requirements": ["a"]}})), "cpu=250m,memory=1Gi,pods=1");
    let tls = json!({"inline": {"tls": {"verification": {"server": {"caCert": {"secretClass": "a"}}}}}});
    assert_eq!(driver(json!({"driver": small, "s3connection": tls})), "cpu=250m,memory=1Gi,pods=1");
    let mut logged = json!({"config": {"logging": {"enableVectorAgent": true}}});
    assert_eq!(driver(json!({"driver": logged})), "cpu=500m,memory=1152Mi,pods=1");
    logged["podOverrides"] =
        json!({"spec": {"containers": [{"name": "vector", "resources": {"requests": {"cpu": 1}}}]}});
    assert_eq!(driver(json!({"driver": logged})), "cpu=1250m,memory=1152Mi,pods=1");
    assert_eq!(sizes(&stackable::APPLICATION, json!({"executor": {"replicas": 3}}))[2], "cpu=1,memory=4Gi,pods=4");
}

#[test]
fn stackables_resource_predicts_nothing_where_it_cannot_tell() {
    let predicts =
        |object: Value| (stackable::APPLICATION.predicts)(&serde_json::from_str(&object.to_string()).unwrap());
    assert!(predicts(json!({"spec": {"mode": "cluster"}})));
    assert!(!predicts(json!({"spec": {"mode": "client"}})));
    assert!(!predicts(json!({"metadata": {"annotations": {"spark-application.template.merge": "true"}}})));
    let stages = ["Unknown", "Pending", "Running", "Failed"]
        .map(|phase| reduce(&stackable::APPLICATION, json!({}), json!({"phase": phase})).stage);
    assert_eq!(stages, [Stage::Starting, Stage::Starting, Stage::Running, Stage::Finished]);
}
