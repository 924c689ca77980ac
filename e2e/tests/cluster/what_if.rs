//! `simulate` and `advise` on a cluster's history.

use serde_json::{Value, json};
use sparkquota_e2e::past::Past;
use sparkquota_e2e::{Cluster, browser, objects, tools};

async fn cluster_with_history(namespaces: &[&str]) -> Cluster {
    let cluster = Cluster::start().await;
    let names = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
    for (seed, namespace) in (1..).zip(namespaces) {
        let (users, jobs) = (names(&["ana", "<b>bo</b>"]), names(&["load", "train", "clean", "join"]));
        let past = Past { days: 8, runs_a_day: 60, cores: 100, users, jobs, cap: 4 << 20, seed };
        past.play().store(&cluster, namespace).await;
    }
    cluster
}

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[tokio::test]
async fn simulate_shows_what_an_observing_quota_would_do_under_enforce_and_what_another_limit_would() {
    let cluster = cluster_with_history(&["etl"]).await;
    cluster.create(&objects::quota("etl", "main", json!({"hard": {"cpu": 8}, "start": "Gang"}))).await;
    let tenant = cluster.tenant("etl", "ana").await;
    let runs = cluster.items("history -n etl");
    let too_wide = runs.iter().filter(|run| run["executors"] == 4).count();

    let ran = tenant.plugin("simulate -n etl -o json");
    let answer = parsed(&ran.out);
    assert_eq!(
        (ran.code, &answer["total"]["jobs"], &answer["today"]["total"]["waited"]),
        (3, &json!(runs.len()), &json!(0))
    );
    assert!(too_wide > 0 && answer["stuck"].as_array().unwrap().len() == too_wide);
    assert!(answer["users"].as_array().unwrap().iter().all(|user| user["waited"].as_u64() > Some(0)), "{answer}");
    let table = tenant.plugin("simulate -n etl").out;
    assert!(table.contains("0s → ") && table.contains("etl/join") && table.contains("can never start"), "{table}");

    let proposed = objects::quota("etl", "main", json!({"mode": "Enforce", "hard": {"cpu": 12}})).to_string();
    let simulate = |format: &str| {
        let plugin = std::process::Command::new(tools::built("kubectl-sparkquota"));
        tenant.run(plugin, &format!("simulate -n etl -f - -o {format}"), &proposed).ok()
    };
    assert!(
        parsed(&simulate("json"))["total"]["meanWaitSeconds"].as_f64() < answer["total"]["meanWaitSeconds"].as_f64()
    );
    std::fs::write(cluster.file("page.html"), simulate("html")).unwrap();
    if !tools::have(&["chromium"]) {
        return;
    }
    let page = browser::open(&cluster.file("page.html"), &cluster.file("page.png"), 1200);
    assert!(page.matches("<svg").count() == 4 && page.contains("&lt;b&gt;bo") && !page.contains("<b>bo"));
}

#[tokio::test]
async fn in_a_replay_a_pools_nodes_cut_its_windows_and_without_a_node_its_own_limit_stands_in() {
    let cluster = cluster_with_history(&["etl"]).await;
    let _operator = cluster.operator().await;
    let spec = json!({"capacityFrom": {"nodeSelector": {}}, "hard": {"cpu": 500}, "windows": [{"hard": {"cpu": 400}}]});
    cluster.create(&objects::pool("all", spec)).await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "pool": "all", "start": "Gang"})).await;
    let tenant = cluster.tenant("etl", "ana").await;
    let replays = || [cluster.plugin("simulate -A -o json"), tenant.plugin("simulate -n etl -o json")];

    cluster.expect(&quota, json!({"pools": [{"capacityUnknown": true}]})).await;
    assert_eq!(replays().map(|ran| parsed(&ran.ok())["total"]["waited"].clone()), [0, 0]);
    // The widest jobs need 9 cpu.
    cluster.create(&objects::node("a", 8)).await;
    cluster.expect(&quota, json!({"pools": [{"nodes": {"cpu": "8"}}]})).await;
    cluster.expect(&objects::pool("all", json!({})), json!({"nodes": {"cpu": "8"}})).await;
    assert_eq!(replays().map(|ran| ran.code), [3, 3]);
}

#[tokio::test]
async fn what_on_call_has_set_is_neither_replayed_nor_advised() {
    let cluster = cluster_with_history(&["etl"]).await;
    let quota = cluster.create(&objects::quota("etl", "main", json!({"mode": "Enforce", "hard": {"cpu": 12}}))).await;
    let answers = || ["simulate -n etl -o json", "advise -n etl -o json"].map(|words| cluster.plugin(words).ok());
    let before = answers();
    let control = json!({"by": "admin", "at": "2027-01-15T07:00:00Z", "reason": "Urgent"});
    let caps = json!({"join": objects::with(control.clone(), json!({"executors": 1}))});
    let spec = json!({"pause": {"message": "Upgrade"}, "boosts": {"load": control}, "caps": caps});
    cluster.patch(&objects::path_of(&quota), json!({"spec": spec})).await;
    assert_eq!(answers(), before);

    let bound = "# Nothing lower is tried";
    assert!(!cluster.plugin("advise -n etl --wait 0").ok().contains(bound));
    assert!(cluster.plugin("advise -n etl --wait 200h").ok().contains(bound));
}

#[tokio::test]
async fn advice_for_namespaces_with_no_quota_applies_cleanly_and_keeps_the_wait() {
    let cluster = cluster_with_history(&["ads", "etl"]).await;
    let _operator = cluster.operator().await;
    cluster.namespace("new").await;
    cluster.plugin("advise -n new").refused("too little history");

    let advice = cluster.plugin("advise -A --wait 10m").ok();
    assert!(advice.contains("# For pool spark: ") && !advice.contains("Too little history"), "{advice}");
    cluster.apply(&advice).ok();
    cluster.run(tools::command("kubectl"), "apply -f -", &cluster.plugin("advise -A --wait 10m -o json").ok()).ok();
    for namespace in ["ads", "etl"] {
        let quota = objects::quota(namespace, "spark", json!({}));
        cluster.expect(&quota, json!({"pools": [{"name": "spark"}], "Enforcing": "True Gated"})).await;
        assert!(cluster.status(&quota).await["guaranteed"]["cpu"].is_string());
    }
    for quota in parsed(&cluster.plugin("simulate -A -o json").ok())["quotas"].as_array().unwrap() {
        assert!(quota["waited"].as_u64() > Some(0) && quota["p95WaitSeconds"].as_f64() <= Some(600.0), "{quota}");
    }
    let alone = cluster.plugin("advise -n etl").ok();
    assert!(
        !alone.contains("SparkQuotaPool") && alone.contains("pool: spark"),
        "one team's jobs size no pool: {alone}"
    );
}
