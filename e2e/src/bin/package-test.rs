//! Installs both binaries outside the checkout, from its git HEAD, release files and packages, and has each pair do its main job.
//! Then upgrades the last release to it.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use sparkquota_e2e::objects::{application, driver, path_of, pool, settings, with};
use sparkquota_e2e::release::{Platform, Release};
use sparkquota_e2e::tools::{self, must, workspace};
use sparkquota_e2e::{Cluster, Job, Player, eventually, pause};

const BINARIES: [&str; 2] = ["sparkquota", "kubectl-sparkquota"];
/// The commit of release 0.1.0.
const LAST_RELEASE: &str = "ed915f3";
const LIBRARIES: [&str; 7] = [
    "sparkquota-crd",
    "sparkquota-footprint",
    "sparkquota-history",
    "sparkquota-ledger",
    "sparkquota-reconciler",
    "sparkquota-simulator",
    "sparkquota-yarn",
];
/// In the workspace's own debug builds, for the sake of the simulation.
const OPTIMISED: [&str; 6] = [
    "sparkquota-footprint",
    "sparkquota-history",
    "sparkquota-ledger",
    "sparkquota-simulator",
    "miniz_oxide",
    "serde_json",
];

fn cargo(folder: &Path) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(folder).env("CARGO_TARGET_DIR", workspace().join("target/installed"));
    // A package has no profile of its own. With the same one everywhere, the libraries are built once.
    cargo.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0");
    cargo.args(OPTIMISED.map(|name| format!("--config=profile.dev.package.{name}.opt-level=0")));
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

/// Helm upgrades the chart under the old operator, as in a rolling update, and then the new one takes over.
async fn upgrades_with_jobs_running_and_waiting(old: &Path, new: &Path, flags: &str) {
    let cluster = Cluster::bare(&[]).await;
    cluster.helm("install", &old.join("manifests/chart").display().to_string(), "").ok();
    cluster.await_chart().await;
    let access = cluster.operator_access(&cluster.server).await;
    let start = |root: &Path| cluster.spawn_operator(&root.join("bin/sparkquota"), &access, &cluster.webhook_flags());
    let operator = start(old).ready().await;
    cluster.create(&pool("all", json!({"hard": {"cpu": 4}}))).await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "pool": "all"})).await;
    let mut player = Player::new(&cluster);
    player.submit(Job::new("etl", "stream"));
    eventually("the stream runs", true, async || player.runs("etl", "stream")).await;
    let blocker = cluster.create(&driver("etl", "blocker", 1)).await;
    (0..6).for_each(|id| player.submit(Job::new("etl", format!("job-{id}")).lasting(0.3)));
    let before = json!({"used": {"cpu": "3"}, "reserved": {"cpu": "1"}, "apps": {"running": 2, "waiting": 6}});
    cluster.expect(&quota, before.clone()).await;

    cluster.helm("upgrade", "manifests/chart", flags).ok();
    pause(2.0).await;
    cluster.create(&settings("etl", "spark-drv-1-conf-map", "a=b")).await;
    operator.stop().await;
    let _operator = start(new).ready().await;
    cluster.expect(&quota, with(before, json!({"pools": [{"name": "all"}], "Enforcing": "True Gated"}))).await;
    assert_eq!(cluster.get(&path_of(&quota)).await["spec"], quota["spec"]);
    cluster.delete(&blocker).await;
    eventually("all but the stream have finished", 1, async || player.unfinished()).await;
    assert_eq!((player.peak("etl"), player.runs("etl", "stream")), (4, true));
}

/// The plugin comes from its archive, and runs with no Rust in sight. The chart comes from its package.
async fn installs_from_release_files(programs: &Path, outside: &Path) {
    let (dist, platform) = (outside.join("dist"), Platform::named(&tools::platform()).unwrap());
    let release = Release::in_folder(&dist);
    release.add_plugin(platform, programs);
    release.add_chart("localhost/released");
    release.add_index("https://example.invalid");
    let checked = must(Command::new("sha256sum").current_dir(&dist).args(["--check", "SHA256SUMS"]));
    let krew: Value = serde_saphyr::from_str(&std::fs::read_to_string(dist.join("sparkquota.yaml")).unwrap()).unwrap();
    let [uri, sum] = ["uri", "sha256"].map(|field| krew["spec"]["platforms"][0][field].as_str().unwrap());
    let name = uri.rsplit('/').next().unwrap();
    assert!(checked.lines().count() == 3 && must(Command::new("sha256sum").arg(dist.join(name))).starts_with(sum));

    let path = outside.join("path");
    std::fs::create_dir(&path).unwrap();
    must(Command::new("tar").arg("-xzf").arg(dist.join(name)).arg("-C").arg(&path));
    let cluster = Cluster::bare(&[]).await;
    cluster.helm("install", &release.chart().display().to_string(), "").ok();
    cluster.await_chart().await;
    let image = format!("localhost/released:{}", env!("CARGO_PKG_VERSION"));
    assert!(cluster.kubectl("get deployment -n sparkquota -o wide").ok().contains(&image));
    let access = cluster.operator_access(&cluster.server).await;
    let _operator =
        cluster.spawn_operator(&programs.join("sparkquota"), &access, &cluster.webhook_flags()).ready().await;
    cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 1}})).await;
    cluster.create(&driver("etl", "large", 2)).await;
    let kubectl = |words: &str| {
        let mut kubectl = tools::command("kubectl");
        kubectl.env_clear().env("PATH", &path);
        cluster.run(kubectl, words, "").ok()
    };
    assert!(kubectl("sparkquota explain large -n etl").contains("can never start"));
    assert!(kubectl("__complete sparkquota explain -n etl l").starts_with("large\n"));
}

#[tokio::main]
async fn main() {
    let scratch = tempfile::tempdir().unwrap();
    let (outside, version) = (scratch.path(), env!("CARGO_PKG_VERSION"));
    let url = format!("file://{}", workspace().display());
    must(cargo(outside).args(["install", "--debug", "--locked", "--root=from-git", "--git", &url]).args(BINARIES));
    does_its_main_job(&outside.join("from-git")).await;
    println!("installed from git ... ok");

    installs_from_release_files(&outside.join("from-git/bin"), outside).await;
    println!("installed from release files ... ok");

    let old = outside.join("last-release");
    must(cargo(outside).args([
        "install",
        "--debug",
        "--locked",
        "--root=last-release",
        "--git",
        &url,
        "--rev",
        LAST_RELEASE,
        "sparkquota",
    ]));
    let archive = format!("--output={}/chart.tar", old.display());
    must(Command::new("git").current_dir(workspace()).args(["archive", &archive, LAST_RELEASE, "manifests/chart"]));
    must(Command::new("tar").current_dir(&old).args(["-xf", "chart.tar"]));
    for flags in ["--reset-then-reuse-values", "--reuse-values"] {
        upgrades_with_jobs_running_and_waiting(&old, &outside.join("from-git"), flags).await;
    }
    println!("upgraded from the last release ... ok");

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
    println!("installed from packages ... ok\n4 passed, 0 failed");
}
