//! `kubectl sparkquota estimate`, without a cluster.

use std::process::Command;

use serde_json::{Value, json};
use sparkquota_e2e::api::Ran;
use sparkquota_e2e::{objects, tools};

const JOB: &str = "\
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: features
spec:
  mainApplicationFile: local:///features.py
  sparkConf:
    spark.executor.pyspark.memory: 2000
    spark.memory.offHeap.enabled: true
    spark.memory.offHeap.size: 1g
  executor:
    instances: 3
    cores: 2
    memory: 4g
    sidecars:
    - name: log
      resources: {requests: {cpu: 0.1}}
";

fn estimate(words: &str, input: impl AsRef<[u8]>) -> Ran {
    let mut plugin = Command::new(tools::built("kubectl-sparkquota"));
    Ran::of(
        plugin.env_clear().env("HOME", "/nonexistent").arg("estimate").args(words.split_whitespace()),
        input.as_ref(),
    )
}

#[test]
fn it_shows_each_part_and_the_setting_behind_it() {
    let expected = "\
SparkApplication features
POD        PART           AMOUNT   FROM
driver     cpu            1        default
driver     heap           1Gi      default
driver     overhead       409Mi    0.4 × heap, default for Python and R
driver     total                   cpu=1,memory=1433Mi
executor   cpu            2        spark.executor.cores
executor   heap           4Gi      spark.executor.memory
executor   overhead       1638Mi   0.4 × heap, default for Python and R
executor   pyspark        2000Mi   spark.executor.pyspark.memory
executor   off-heap       1Gi      spark.memory.offHeap.size
executor   sidecars cpu   100m     pod template and other containers
executor   total                   cpu=2100m,memory=8758Mi
With 3 executor(s): cpu=7300m,memory=27707Mi,pods=4
";
    assert_eq!(estimate("-f -", JOB).ok(), expected);

    let submit = "-o json -- bin/spark-submit --name etl --conf spark.executor.memory=1g --executor-memory=8g --num-executors 5 job.jar --conf x";
    let job = serde_json::from_str::<Value>(&estimate(submit, "").ok()).unwrap()["items"][0].take();
    assert_eq!((&job["name"], &job["total"]), (&json!("etl"), &json!({"cpu": "6", "memory": "46463Mi", "pods": "6"})));
}

#[test]
fn manifests_read_the_same_however_people_keep_them() {
    let object: Value = serde_saphyr::from_str(JOB).unwrap();
    let other = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: other}\n";
    let clean = estimate("-f -", JOB).ok();
    for (form, text) in [
        ("CRLF", JOB.replace('\n', "\r\n")),
        ("an empty namespace", JOB.replace("metadata:\n", "metadata:\n  namespace:\n")),
        ("BOM", format!("\u{feff}{JOB}")),
        ("Helm", format!("---\n# Source: a.yaml\n{other}---\n# Source: empty.yaml\n---\n{JOB}---\n")),
        ("JSON", serde_json::to_string_pretty(&object).unwrap().replace("  ", "\t")),
        ("List", json!({"apiVersion": "v1", "kind": "List", "items": [{"kind": "Secret"}, object]}).to_string()),
    ] {
        assert_eq!(estimate("-f -", text).ok(), clean, "{form}");
    }
}

#[test]
fn what_would_kill_the_job_is_named_with_its_line() {
    let fails = |text: String, with: &str| {
        let ran = estimate("-f -", text);
        assert!(ran.code == 3 && ran.out.contains(with), "{ran:?}");
    };
    fails(
        JOB.replace("memory: 4g", "memory: 1.5g"),
        r#"standard input:14: spark.executor.memory: "1.5g" has a fraction"#,
    );
    fails(
        JOB.replace("cores: 2", "coreRequest: half"),
        r#"standard input:13: spark.kubernetes.executor.request.cores: "half""#,
    );
    fails(
        JOB.replace("memory: 4g", "memory: 4g\n    memoryLimit: 4g"),
        r#"executor.memoryLimit: "4g" is below the request of 8758Mi"#,
    );
    fails(format!("{JOB}  driver: {{cores: 2, coreLimit: 1200m}}\n"), r#""1200m" is below the request of 2"#);
    fails(
        JOB.replace("  executor:", "  executors:"),
        r#"standard input:11: spec: "executors" is not a field; write executor"#,
    );
    fails(format!("{JOB}  dynamicAllocation: {{minExecutor: 9}}\n"), "is not a field; write minExecutors");
    let apache = JOB.replace("sparkoperator.k8s.io/v1beta2", "spark.apache.org/v1");
    fails(apache.replace("  executor:", "  executorSpec:"), "is not a field; sizes are Spark's own settings");
    fails(JOB.replace("  name: features", "  labels: {spark-version: 4}"), "a label that Spark keeps for itself");
    fails(JOB.replace("memory: 4g", "memory: 4096"), r#"would fail. spark.executor.memory: "4096" is below the 450m"#);
    fails(
        JOB.replace("memory: 4g", r#"memory: "\e[2J""#).replace("features\n", "\"\\e[31m\"\n"),
        "SparkApplication \\u001b[31m\n",
    );
}

#[test]
fn anything_else_gets_its_line_and_cause() {
    estimate("-f -", JOB.replace("    cores", "\tcores"))
        .refused("standard input:12: while scanning a plain scalar, found a tab");
    estimate("-f -", JOB.replace("name: features", "name: {{ .Release.Name }}-job")).refused("pipe `helm template`");
    estimate("-f -", format!("{JOB}---\njust some text\n")).refused("standard input:19: not a Kubernetes object");
    estimate("-f -", JOB.replace("sparkoperator.k8s.io", "spark.example.com")).refused("cannot be sized");
    estimate("-f -", [0xff, 0xfe, b'a', 0]).refused("standard input:1: not UTF-8");
    estimate("-f -", "").refused("no SparkApplication");
    estimate("-f missing.yaml", "").refused("missing.yaml: No such file");
    estimate("-f -", "[".repeat(100_000)).refused("standard input:1:");
    estimate("-f -", format!("a: {}{}", "[".repeat(70), "]".repeat(70))).refused("standard input:1:");
    estimate("-f -", "#".repeat(17 << 20)).refused("larger than the limit of 16 MiB");
    estimate("-- --executor-memroy 4g job.jar", "").refused(r#""--executor-memroy" is not an option of spark-submit"#);
}

#[test]
fn every_example_of_both_operators_is_estimated() {
    if objects::upstream().is_none() {
        return tools::skip("SPARKQUOTA_UPSTREAM is not set");
    }
    let files = ["kubeflow", "apache"].into_iter().flat_map(|operator| objects::upstream_files(operator, false));
    let words: String = files.map(|file| format!("-f {} ", file.display())).collect();
    let jobs: Value = serde_json::from_str(&estimate(&(words + "-o json"), "").ok()).unwrap();
    let totals: Vec<_> = jobs["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|job| format!("{} {}", job["name"], job["total"]["memory"]).replace('"', ""))
        .collect();
    let expected = [
        "spark-pi-dynamic-allocation 2688Mi",
        "spark-pi-pod-template 2560Mi",
        "spark-pi-python 1792Mi",
        "spark-pi-scheduled 1792Mi",
        "spark-pi 1792Mi",
        "pi-python 4299Mi",
        "pi-with-one-pod 1408Mi",
        "pi-with-template 4224Mi",
        "pi 1408Mi",
        "spark-connect-server 4224Mi",
    ];
    assert_eq!(totals, expected);
}

#[test]
fn a_client_has_no_driver_pod_and_its_executors_get_the_jvms_overhead() {
    for command in ["pyspark", "--deploy-mode client"] {
        let words = format!(
            "-o json -- {command} --executor-memory 10g --conf spark.executor.pyspark.memory=2g --num-executors 10 a.py"
        );
        let job: Value = serde_json::from_str(&estimate(&words, "").ok()).unwrap();
        assert_eq!(job["items"][0]["total"], json!({"cpu": "10", "memory": "110Gi", "pods": "10"}));
    }
    estimate("-- --master local[4] a.py", "").refused("would create no pods");
    estimate("-- —executor-memory 8g a.py", "").refused("plain hyphens");
}

/// Its cpu and memory, and then all that it says besides.
fn total(words: &str, input: &str) -> (String, String) {
    let ran = estimate(&format!("-o json {words}"), input);
    assert_eq!(ran.code, 0, "{ran:?}");
    let job = serde_json::from_str::<Value>(&ran.out).unwrap()["items"][0].take();
    (
        format!("{} {}", job["total"]["cpu"], job["total"]["memory"]).replace('"', ""),
        format!("{} {}", job["remarks"], ran.err),
    )
}

#[test]
fn manifests_as_they_are_found_in_repositories_are_sized_or_explained() {
    const WHOLE: &str = "7300m 27707Mi";
    let indented = JOB.replace('\n', "\n    ");
    let object = serde_saphyr::from_str::<Value>(JOB).unwrap();
    let hidden = |file: &str| JOB.replace("local:///features.py", &format!("\"{file}\"\n  type: Python"));
    for (form, text) in [
        ("a repeated key", JOB.replace("    memory: 4g\n", "    memory: 1g\n    memory: 4g\n")),
        ("Jinja in the main file", hidden("{{ params.script }}")),
        ("a variable in the main file", hidden("local:///${JOB}")),
        ("a workflow", format!("kind: Workflow\nspec:\n  manifest: |\n    {indented}")),
        ("JSON in a ConfigMap", json!({"kind": "ConfigMap", "data": {"job": object.to_string()}}).to_string()),
        ("a reference beside it", format!("{JOB}---\nkind: Workflow\nmanifest: |\n  kind: SparkApplication\n")),
        ("French beside it", format!("{JOB}---\nkind: ConfigMap\ntext: |-\n  Remarque\u{a0}: bonjour\n")),
        ("a trigger", json!({"kind": "Sensor", "spec": {"triggers": [{"resource": object}]}}).to_string()),
        ("a no-break space in a comment", format!("# note\u{a0}: a\n{JOB}")),
    ] {
        assert_eq!(total("-f -", &text).0, WHOLE, "{form}");
    }
    let small = |setting: &str| {
        JOB.replace("memory: 4g", "memory: 300m").replace("  sparkConf:", &format!("  sparkConf:\n    {setting}"))
    };
    total("-f -", &small("spark.testing.reservedMemory: 0"));
    total("-f -", &small("spark.testing: true"));
    assert!(estimate("-f -", small("spark.testing.reservedMemory: 419430400")).out.contains("below the 600m"));

    let (size, remarks) = total("-f -", &format!("{JOB}  sparkVersion: 2.4.0\n  driver: {{cores: 0.5}}\n"));
    assert!(size.starts_with("6800m") && remarks.contains("Spark 2.4 may size pods otherwise"), "{size} {remarks}");
    let patch = "apiVersion: sparkoperator.k8s.io/v1beta2\nkind: SparkApplication\nspec: {executor: {instances: 12}}";
    assert!(total("-f -", patch).1.contains("lacks spec.type, spec.mainApplicationFile, spec.driver, so defaults"));

    estimate("-f -", JOB.replace("instances: 3", "instances: {{ params.workers }}")).refused("(Helm, Jinja, Argo)");
    estimate("-f -", format!("{{% if a %}}\n{JOB}{{% endif %}}")).refused("(Helm, Jinja, Argo)");
    estimate("-f -", format!("kind: Workflow\nmanifest: |\n    {indented}  a: ["))
        .refused("an application is not sized");
    for spaced in ["memory:\u{a0}4g", "memory\u{a0}: 4g", "\u{a0}memory: 4g"] {
        estimate("-f -", JOB.replace("memory: 4g", spaced)).refused("standard input:14: has a no-break space");
    }
    estimate("-f -", format!("kind: List\nitems: [{}]", "{a: 1},".repeat(500_000)))
        .refused("keys and values; split it");
}

#[test]
fn no_option_of_a_command_line_is_dropped_in_silence() {
    const SIZES: &str = "--executor-memory 4g --num-executors 3";
    for (words, expected) in [
        (format!("sbin/start-thriftserver.sh --hiveconf a=b {SIZES}"), "3 13515Mi"),
        (format!("spark-sql -e select -S {SIZES} -f a.sql"), "3 13515Mi"),
        (format!("sudo -u etl /opt/spark/bin/spark-submit \\ {SIZES} \\ job.jar"), "4 14923Mi"),
        (format!("A=/opt/pyspark sudo -u pyspark spark-submit {SIZES} job.jar"), "4 14923Mi"),
        (format!("docker run --name x spark spark-submit {SIZES} app.zip --name y"), "4 14923Mi"),
        (format!("--jars /opt/pyspark -c a=jupyter/pyspark {SIZES} job.jar"), "4 14923Mi"),
        (format!("env A=b spark3-submit {SIZES} job.jar spark-sql"), "4 14923Mi"),
    ] {
        assert_eq!(total(&format!("-- {words}"), "").0, expected, "{words}");
    }
    estimate(&format!("-- ./run-job.sh {SIZES}"), "").refused("would hide --executor-memory");
    estimate(&format!("-- --name My App {SIZES} job.jar"), "").refused("\"App\" is neither a command");
    estimate("-- run.sh -c spark.executor.instances=9 a.py", "").refused("would hide -c");
    estimate("-- spark-sql --deploy-mode cluster", "").refused("write client");
    for words in ["spark.executor.memory=8g a.py", "spark-shell -executor-memory 8g", "spark-shell executor-memory 8g"]
    {
        estimate(&format!("-- {words}"), "").refused("would be passed over");
    }
    estimate("-- spark-sql --executor-memroy 4g", "").refused("is not an option");
    assert!(total(&format!("-- job.jar {SIZES}"), "").1.contains("--executor-memory follows the main file"));
    assert!(total("-- $JOB", "").1.contains("taken for a jar"));
}
