//! What people expect of the plugin because kubectl does it.

use std::process::Command;

use serde_json::json;
use sparkquota_e2e::objects::{driver, executor, owned_by, path_of, pool};
use sparkquota_e2e::{Cluster, eventually, tools};

#[tokio::test]
async fn tables_take_kubectls_flags() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    cluster.create(&pool("all", json!({"hard": {"cpu": 99}}))).await;
    cluster.create(&pool("batch", json!({"parent": "all"}))).await;
    let etl = cluster.quota("etl", json!({"mode": "Enforce", "pool": "batch", "hard": {"cpu": 3}})).await;
    cluster.patch(&path_of(&etl), json!({"metadata": {"labels": {"team": "data"}}})).await;
    cluster.quota("idle", json!({"mode": "Enforce", "pool": "all"})).await;
    cluster.create(&executor("default", "unlimited", 1, 9)).await;
    cluster.expect_released(&cluster.create(&executor("etl", "running", 1, 3)).await).await;
    for (name, cpu) in [("small", 1), ("large", 2)] {
        cluster.create(&executor("etl", name, 1, cpu)).await;
    }
    cluster.expect(&etl, json!({"apps": {"waiting": 2}, "summary": {"use": "100% cpu"}})).await;

    for (words, expected) in [
        ("top -A -o name", "default etl"),
        ("top -A -o name --sort-by waiting", "etl default"),
        ("top -A -o name --sort-by age -l team", "etl"),
        ("top -A -o name --by quota", "default/<none> etl/main"),
        ("top -n idle -o name --by quota", "main"),
        ("top -A -o name -l team=data", "etl"),
        ("queue -A -o name", "spark-small spark-large"),
        ("queue -A -o name --sort-by CPU", "spark-large spark-small"),
        ("queue -A -o name -l team!=data", ""),
        ("tree -o name", "all batch etl/main idle/main"),
        ("tree batch -o name", "batch etl/main"),
        ("tree -o name -l team", "all batch etl/main"),
    ] {
        assert_eq!(Vec::from_iter(cluster.plugin(words).ok().lines()).join(" "), expected, "{words}");
    }
    assert!(cluster.plugin("top -A --no-headers").ok().starts_with("default "));
    assert!(cluster.plugin("queue -n etl -o wide").ok().contains("has 0 of 3 free"));
    eventually("history", true, async || cluster.plugin("history -n etl -o wide").ok().contains(" EVICTIONS ")).await;
    cluster.plugin("tree nothing").refused("there is no pool \"nothing\"");
    cluster.plugin("top -A -l =").refused("-l =");
    assert_eq!(cluster.plugin("doctor -o wide").code, 2);
    for command in ["top", "queue", "tree", "history", "report", "explain a", "doctor", "pause", "advise"] {
        cluster.plugin(&format!("{command} -n typo")).refused("namespace \"typo\" does not exist");
    }

    let version = env!("CARGO_PKG_VERSION");
    assert_eq!(cluster.plugin("version").ok(), format!("Plugin: {version}\nOperator: {version}\n"));
    cluster.plugin("top -A --as ann").refused("User \"ann\" cannot list");
    cluster.plugin("top -A --as ann --as-group system:masters --request-timeout 30s").ok();

    let before = cluster.get(&path_of(&etl)).await["spec"].take();
    for command in ["pause", "boost small --reason test", "cap running --executors 0", "release --all"] {
        for mode in ["--dry-run", "--dry-run=client", "--dry-run=server"] {
            assert!(cluster.plugin(&format!("{command} -n etl {mode}")).ok().contains("(dry run)"));
        }
    }
    assert_eq!(cluster.get(&path_of(&etl)).await["spec"], before);
    assert!(cluster.is_held(&executor("etl", "small", 1, 1)).await);
    let tenant = cluster.tenant("etl", "bob").await;
    tenant.plugin("pause -n etl --dry-run=client").ok();
    tenant.plugin("pause -n etl --dry-run=server").refused("sparkquota-on-call");

    cluster.plugin("pause -n idle").ok();
    assert!(cluster.plugin("top -n idle --by quota").ok().ends_with("in a pool, paused\n"));
    // As after a checkpoint, this executor has another selector than its driver.
    let stream = cluster.create(&driver("idle", "stream", 1)).await;
    cluster.create(&owned_by(executor("idle", "resumed", 1, 1), &stream)).await;
    assert_eq!(cluster.plugin("release stream -n idle --dry-run").ok().lines().count(), 2);

    for (typed, expected) in [
        ("hist", "history"),
        ("top --sort", "--sort-by"),
        ("top --by q", "quota"),
        ("queue -n i", "idle"),
        ("queue --output=w", "wide"),
        ("explain -n etl s", "small"),
        ("-n etl boost l", "large"),
        ("tree b", "batch"),
        ("--as report hist", "history"),
        ("pause -n etl m", "main"),
    ] {
        let mut kubectl = tools::command("kubectl");
        kubectl.env("PATH", tools::built("kubectl-sparkquota").parent().unwrap());
        assert_eq!(
            cluster.run(kubectl, &format!("__complete sparkquota {typed}"), "").ok(),
            format!("{expected}\n:4\n"),
            "{typed}"
        );
    }
}

#[tokio::test]
async fn a_tenant_is_not_warned_of_what_is_not_installed() {
    let cluster = Cluster::bare(&[]).await;
    cluster.create(&driver("default", "job", 1)).await;
    let reader = cluster.account("default", "reader", &["system:aggregate-to-view"]).await;
    eventually("it may read", 0, async || reader.plugin("top").code).await;
    assert_eq!(reader.plugin("top").err, "");
    cluster.install_stand_ins().await;
    assert!(reader.plugin("top").err.contains("warning: sparkapplications.sparkoperator.k8s.io are left out"));
}

#[tokio::test]
async fn an_api_server_that_is_silent_or_shows_an_authoritys_certificate_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let mut params = rcgen::CertificateParams::new(["localhost".to_owned()]).unwrap();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let key = rcgen::KeyPair::generate().unwrap();
    let [certificate_file, key_file] = ["ca.crt", "ca.key"].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&certificate_file, params.self_signed(&key).unwrap().pem()).unwrap();
    std::fs::write(&key_file, key.serialize_pem()).unwrap();
    let cluster = Cluster::bare(&[&format!("--tls-sni-cert-key={certificate_file},{key_file}:localhost")]).await;
    let server = cluster.server.replace("127.0.0.1", "localhost");
    let odd =
        sparkquota_e2e::Api::new(&cluster.file("odd"), &server, certificate_file.as_ref(), json!({"token": "any"}))
            .await;
    odd.plugin("top").refused("give the API server one with CA:FALSE");
    odd.run(Command::new(tools::built("sparkquota")), "", "").refused("give the API server one with CA:FALSE");

    cluster.apiserver.as_ref().unwrap().signal("STOP");
    let silent = cluster.plugin("top --request-timeout 1s");
    cluster.apiserver.as_ref().unwrap().signal("CONT");
    silent.refused("cannot list pods");
}
