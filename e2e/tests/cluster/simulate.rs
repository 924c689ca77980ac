//! `kubectl sparkquota simulate`, without a cluster.

use serde_json::Value;
use sparkquota_e2e::api::Ran;
use sparkquota_e2e::tools;

const QUOTAS: &str = "manifests/examples/users.yaml";
const JOBS: &str = include_str!("../../../manifests/examples/jobs.csv");

fn simulate(words: &str, input: impl AsRef<[u8]>) -> Ran {
    let mut plugin = std::process::Command::new(tools::built("kubectl-sparkquota"));
    plugin.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).env("KUBECONFIG", "/nonexistent");
    Ran::of(plugin.arg("simulate").args(words.split(' ')), input.as_ref())
}

fn waits(ran: Ran) -> Vec<f64> {
    let answer: Value = serde_json::from_str(&ran.ok()).unwrap();
    answer["runs"].as_array().unwrap().iter().map(|run| run["waitSeconds"].as_f64().unwrap()).collect()
}

#[test]
fn the_example_gives_the_same_waits_however_a_spreadsheet_saved_it() {
    let words = format!("-f {QUOTAS} --jobs - --each -o json");
    let clean = waits(simulate(&words, JOBS));
    // Bob's job goes as soon as Ann's first ends, before two of her sweeps.
    assert_eq!(clean, [0.0, 1140.0, 1199.0, 1738.0, 900.0]);

    let saved = format!("\u{feff}{}", JOBS.replace(',', ";").replace('\n', "\r\n"));
    assert_eq!(waits(simulate(&words, &saved)), clean);
    let utf16: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    simulate(&words, utf16).refused("not UTF-8; save the file in that encoding");
}

#[test]
fn a_quota_with_preemption_shows_what_it_gains_and_costs() {
    let quota = include_str!("../../../manifests/examples/users.yaml").to_owned() + "  preemption: {policy: FairShare}";
    let answer = simulate("-f - --jobs manifests/examples/jobs.csv --each -o json", quota).ok();
    let answer: Value = serde_json::from_str(&answer).unwrap();
    assert_eq!(answer["runs"][4]["waitSeconds"], 10.0);
    assert!(answer["total"]["evictions"].as_u64() > Some(0));
}

#[test]
fn a_bad_cell_is_named_with_its_line_and_a_job_that_never_fits_fails_the_command() {
    let words = format!("-f {QUOTAS} --jobs -");
    simulate(&words, JOBS.replace(",60\n", ",1:00\n")).refused(r#":6: seconds: "1:00" is not a number"#);
    let ran = simulate(&words, JOBS.replace("report,1,1", "report,1,40"));
    assert_eq!(ran.code, 3);
    assert!(ran.err.contains(r#""report" on line 6: needs 41 cpu"#), "{}", ran.err);
}

#[test]
fn a_quota_whose_name_the_api_server_would_refuse_is_refused() {
    for (metadata, why) in [
        ("{name: Team A}", "may have only lower-case"),
        ("{}", "metadata.name is missing"),
        ("null", "metadata must have fields"),
    ] {
        let quota =
            format!("{{apiVersion: sparkquota.io/v1alpha1, kind: SparkQuota, metadata: {metadata}, spec: {{}}}}");
        simulate("-f - --jobs manifests/examples/jobs.csv", quota).refused(why);
    }
}

#[test]
fn advice_changes_only_what_it_has_sized() {
    let quotas = r#"
        {apiVersion: sparkquota.io/v1alpha1, kind: SparkQuotaPool, metadata: {name: all},
         spec: {capacityFrom: {nodeSelector: {}}, hard: {requests.cpu: 900, nvidia.com/gpu: 8}}}"#;
    let quota = r#"{apiVersion: sparkquota.io/v1alpha1, kind: SparkQuota, spec: {pool: all, start: Gang},
         metadata: {name: main, namespace: analytics, labels: {team: ads}}}"#;
    let jobs = tempfile::NamedTempFile::new().unwrap();
    let (header, rows) = JOBS.split_once('\n').unwrap();
    std::fs::write(&jobs, format!("{header}\n{}", rows.repeat(5))).unwrap();
    let advise = |flags: &str| {
        let mut plugin = std::process::Command::new(tools::built("kubectl-sparkquota"));
        plugin.args(["advise", "-f", "-", "-o", "json", flags, "--jobs"]).arg(jobs.path());
        let ran = Ran::of(&mut plugin, format!("{}\n---\n{quota}", quotas.trim()).as_bytes());
        serde_json::from_str::<Value>(&ran.ok()).unwrap()["items"].clone()
    };
    let items = advise("-A");
    let hard: Vec<_> = items[0]["spec"]["hard"].as_object().unwrap().keys().collect();
    assert!(hard == ["cpu", "nvidia.com/gpu"] && items[0]["spec"]["capacityFrom"].is_object(), "{items}");
    assert_eq!([&items[1]["metadata"]["labels"]["team"], &items[1]["spec"]["start"]], ["ads", "Gang"]);
    let alone = advise("--namespace=analytics");
    assert!(alone[0]["kind"] == "SparkQuota" && alone[1].is_null(), "{alone}");
}
