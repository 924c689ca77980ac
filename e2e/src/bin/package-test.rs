//! Installs both binaries outside the checkout, from its git HEAD and from packages, and has each pair do its main job.

use std::path::Path;
use std::process::Command;

use serde_json::json;
use sparkquota_e2e::objects::{application, driver};
use sparkquota_e2e::tools::{must, workspace};
use sparkquota_e2e::{Cluster, Job, Player};

const BINARIES: [&str; 2] = ["sparkquota", "kubectl-sparkquota"];
const LIBRARIES: [&str; 5] =
    ["sparkquota-crd", "sparkquota-footprint", "sparkquota-ledger", "sparkquota-reconciler", "sparkquota-simulator"];

fn cargo(folder: &Path) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(folder).env("CARGO_TARGET_DIR", workspace().join("target/installed"));
    cargo
}

async fn does_its_main_job(root: &Path) {
    let cluster = Cluster::start().await;
    let access = cluster.operator_access(&cluster.server).await;
    let _operator =
        cluster.spawn_operator(&root.join("bin/sparkquota"), &access, &cluster.webhook_flags()).ready().await;
    let observed = cluster.quota("observed", json!({"hard": {"cpu": 4}})).await;
    cluster.create(&application("observed", "daily", 2, 2)).await;
    cluster.create(&driver("observed", "adhoc", 1)).await;
    cluster
        .expect(&observed, json!({"used": {"cpu": "1"}, "reserved": {"cpu": "5"}, "Exceeded": "True OverLimit"}))
        .await;
    assert!(cluster.run(Command::new(root.join("bin/kubectl-sparkquota")), "top -A", "").ok().contains("6/4"));

    cluster.quota("enforced", json!({"mode": "Enforce", "hard": {"cpu": 2}})).await;
    let mut player = Player::new(&cluster);
    (0..3).for_each(|id| player.submit(Job::new("enforced", format!("job-{id}")).lasting(0.2)));
    player.finish_all().await;
    assert_eq!(player.peak("enforced"), 2);
}

#[tokio::main]
async fn main() {
    let scratch = tempfile::tempdir().unwrap();
    let (outside, version) = (scratch.path(), env!("CARGO_PKG_VERSION"));
    let url = format!("file://{}", workspace().display());
    must(cargo(outside).args(["install", "--debug", "--locked", "--root=from-git", "--git", &url]).args(BINARIES));
    does_its_main_job(&outside.join("from-git")).await;
    println!("installed from git ... ok");

    must(cargo(workspace()).args([
        "package",
        "--workspace",
        "--exclude=sparkquota-e2e",
        "--exclude=sparkquota-fuzz",
        "--no-verify",
        "--allow-dirty",
    ]));
    for name in BINARIES.iter().chain(&LIBRARIES) {
        must(
            Command::new("tar")
                .current_dir(outside)
                .arg("-xzf")
                .arg(workspace().join(format!("target/installed/package/{name}-{version}.crate"))),
        );
    }
    let unpublished =
        LIBRARIES.map(|name| format!("--config=patch.crates-io.{name}.path='{}/{name}-{version}'", outside.display()));
    for name in BINARIES {
        must(
            cargo(outside)
                .args(["install", "--debug", "--root=from-packages", &format!("--path={name}-{version}")])
                .args(&unpublished),
        );
    }
    does_its_main_job(&outside.join("from-packages")).await;
    println!("installed from packages ... ok\n2 passed, 0 failed");
}
