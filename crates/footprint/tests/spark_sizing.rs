//! Predicted pods against the pods that Spark 3.5 to 4.3 built from the same settings.

use serde_json::{Value, json};
use sparkquota_footprint::launcher::{command_line, submit};
use sparkquota_footprint::pod::{PodSpec, PodStatus};
use sparkquota_footprint::spark::{Submission, Version};
use sparkquota_footprint::{BadValue, Resources};

fn submission(vector: &Value, version: &str) -> Submission {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut arguments = Vec::new();
    for (key, value) in vector["conf"].as_object().unwrap() {
        arguments.extend(["--conf".to_owned(), format!("{key}={}", text(value))]);
    }
    for role in ["driver", "executor"].into_iter().filter(|role| vector.get(format!("{role}_template")).is_some()) {
        arguments.push(format!("--conf=spark.kubernetes.{role}.podTemplateFile={role}_template"));
    }
    arguments.extend(vector["argv"].as_array().into_iter().flatten().map(text));
    arguments.push(vector.get("main").map(text).unwrap_or_else(|| match vector["type"].as_str().unwrap() {
        "Python" => "app.py".to_owned(),
        "R" => "app.R".to_owned(),
        _ => "app.jar".to_owned(),
    }));
    let mut submission = command_line::submission(&arguments, |file| Ok(vector[file].to_string())).unwrap();
    submission.settings.version = Version::of(version);
    submission
}

/// What Kubernetes charges for the pod that Spark built.
fn charged(built: &Value) -> Result<Resources, BadValue> {
    let mut requests = built.get("requests").cloned().unwrap_or_else(|| json!({}));
    requests["cpu"] = built["cpu"].clone();
    requests["memory"] = built["memory"].clone();
    let mut containers = built["other_containers"].as_array().cloned().unwrap_or_default();
    containers.push(json!({"resources": {"requests": requests, "limits": built["extended"]}}));
    let spec = json!({"containers": containers, "initContainers": built["init_containers"]});
    serde_json::from_value::<PodSpec>(spec).unwrap().requests(&PodStatus::default())
}

fn check(submission: &Submission, answer: &Value, name: &str) {
    let estimate = submission.estimate();
    let Some(expect) = answer.get("expect") else {
        return assert!(estimate.is_err(), "{name}: Spark refuses this");
    };
    let (Ok(driver), Ok(executor)) = (charged(&expect["driver"]), charged(&expect["executor"])) else {
        return assert!(estimate.is_err(), "{name}: the API server refuses the pod that Spark builds");
    };
    let estimate = estimate.unwrap_or_else(|error| panic!("{name}: {error}"));
    assert_eq!((&estimate.driver.total, &estimate.executor.total), (&driver, &executor), "{name}");
    assert_eq!(estimate.count.initial, expect["executors"], "{name}");
    // The vectors stop short of the API server and of the driver's own JVM, so they flag neither limits nor its heap.
    let dies = estimate
        .hazards
        .iter()
        .any(|hazard| hazard.field != "spark.driver.memory" && !hazard.field.contains(".limit."));
    if !name.starts_with("random") {
        assert_eq!(dies, answer.get("startup_error").is_some(), "{name}: {:?}", estimate.hazards);
    }
}

#[test]
fn every_vector_holds_for_each_of_its_versions_with_and_without_spark_submit() {
    let vectors: Vec<Value> =
        include_str!("vectors/spark-sizing.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(vectors.len(), 254);
    for vector in &vectors {
        for version in vector["holds_for"].as_array().unwrap() {
            let name = format!("{} on {version}", vector["name"].as_str().unwrap());
            let mut submission = submission(vector, version.as_str().unwrap());
            check(&submission, vector, &name);
            submission.skips_spark_submit = true;
            check(&submission, vector.get("without_spark_submit").unwrap_or(vector), &name);
        }
    }
}

#[test]
fn a_driver_heap_that_the_jvm_cannot_read_is_a_hazard() {
    for (heap, fatal) in [("1GB", true), ("1Gi", true), ("4096", true), ("1G", false), ("512m", false)] {
        let vector = json!({"type": "Java", "conf": {"spark.driver.memory": heap}});
        assert_eq!(submission(&vector, "4.3").estimate().unwrap().hazards.len(), usize::from(fatal), "{heap}");
    }
}

#[test]
fn an_error_never_quotes_another_setting() {
    let conf = json!({"spark.secret": "hunter2", "spark.executor.memoryOverhead": "${spark.secret}"});
    let error = submission(&json!({"type": "Java", "conf": conf}), "4.3").estimate().unwrap_err().to_string();
    assert!(error.starts_with(r#"spark.executor.memoryOverhead: "${spark.secret}" is not a size"#), "{error}");
}

#[test]
fn a_drivers_config_maps_give_the_executor_size() {
    let properties = "#Java properties\nspark.kubernetes.resource.type=python\nspark.executor.memory=4g \n\
        spark.kubernetes.memoryOverheadFactor=0.4\nspark.master=k8s\\://x\nspark.executor.pyspark.memory=1g\n";
    let template = "spec:\n  containers:\n  - name: spark\n  - name: log\n    resources: {limits: {cpu: 0.5}}\n";
    for template in [template.to_owned(), format!("---\n{template}---\n"), template.replace("name: spark", "name:")] {
        let mut submission = submit::from_properties(properties, "3.5.1").unwrap();
        submission.executor.template = submit::read_template(&template).unwrap();
        assert_eq!(submission.estimate().unwrap().executor.total.to_list(), "cpu=1500m,memory=6758Mi,pods=1");
    }
}

fn executor_memory(arguments: &str) -> Result<i128, String> {
    let arguments: Vec<_> = arguments.split(' ').map(str::to_owned).collect();
    let submission = command_line::submission(&arguments, |heap| Ok(format!("spark.executor.memory={heap}")));
    let estimate = submission.and_then(|submission| submission.estimate());
    estimate.map(|estimate| estimate.executor.total.memory >> 20).map_err(|bad| bad.to_string())
}

#[test]
fn an_extra_properties_file_beats_the_main_one_in_either_order() {
    assert_eq!(executor_memory("--extra-properties-file 2g --properties-file 1g a.jar"), Ok(2432));
    assert_eq!(executor_memory("--properties-file 1g --extra-properties-file 2g a.jar"), Ok(2432));
}

#[test]
fn in_client_mode_only_a_stated_language_reaches_the_executors() {
    let job = "--deploy-mode client -c spark.executor.pyspark.memory=4g -c spark.executor.memoryOverhead=1g";
    assert_eq!(executor_memory(&format!("{job} a.py")), Ok(2048));
    assert_eq!(executor_memory(&format!("{job} -c spark.kubernetes.resource.type=python a.py")), Ok(6144));
    assert_eq!(
        executor_memory("--deploy-mode Client a.py"),
        Err(r#"--deploy-mode: "Client" is neither client nor cluster"#.into())
    );
}
