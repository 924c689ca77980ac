//! The full-cluster suite: the image from the Dockerfile, the chart by Helm, a real kubelet and real Spark.
//!
//! It builds the images, then runs itself again in network, mount and process namespaces of its own. Nothing in there
//! can reach out, and nothing outlives it. Arguments pick scenarios by a part of their name.
//! `--images-only` stops after the build, whose cache makes the next run quick.

mod history;
mod images;
mod launchers;
mod metrics;
mod node;
mod on_call;
mod removal;
mod safety;
mod spark;
mod submitted;

use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Instant;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use sparkquota_e2e::{Api, tools};

const INSIDE: &str = "SPARKQUOTA_INSIDE";
const PROGRAMS: [&str; 12] = [
    "unshare",
    "ip",
    "iptables",
    "conntrack",
    "containerd",
    "ctr",
    "runc",
    "buildah",
    "debootstrap",
    "javac",
    "jlink",
    "pip",
];

type Scenario = (&'static str, for<'a> fn(&'a Api) -> LocalBoxFuture<'a, Outcome>);

pub enum Outcome {
    Passed,
    Skipped(&'static str),
}

macro_rules! scenarios {
    ($($module:ident::$name:ident),* $(,)?) => { [$((stringify!($name), |api| $module::$name(api).boxed_local())),*] };
}

/// The last one uninstalls.
const SCENARIOS: [Scenario; 17] = scenarios![
    submitted::tenants_read_quotas_and_the_installation_is_healthy,
    submitted::five_executors_with_room_for_two_finish_and_match_the_prediction,
    submitted::under_a_resource_quota_the_same_job_exits_11,
    submitted::three_jobs_that_fit_one_at_a_time_finish_in_order_through_an_upgrade,
    submitted::dynamic_allocation_grows_to_the_limit_and_no_further,
    submitted::a_job_loses_executors_to_preemption_and_finishes,
    safety::a_job_with_a_sidecar_loses_twenty_executors_to_preemption_and_finishes,
    safety::a_job_that_wants_20000_executors_never_has_200_pods_and_does_not_idle,
    history::records_match_the_pods_times_and_a_sleeping_job_shows_as_idle,
    on_call::a_job_starts_past_a_driver_that_cannot_pull_its_image_and_a_boosted_one_gets_all_its_executors,
    on_call::an_idle_session_gives_up_executors_to_a_waiting_job_and_still_answers,
    launchers::kubeflows_application_waits_is_suspended_and_is_edited,
    launchers::kubeflows_retries_and_schedules_pass_the_queue,
    launchers::apaches_application_outwaits_its_start_timeout,
    removal::turning_enforcement_off_releases_what_waits,
    removal::uninstalling_after_an_upgrade_to_a_broken_image_releases_what_waits_and_ends,
    removal::uninstalling_releases_what_waits_and_keeps_the_quotas,
];

fn obstacle() -> Option<String> {
    let missing = PROGRAMS.into_iter().find(|name| tools::on_path(name).is_none());
    let missing = missing.or((!Path::new(node::CNI_PLUGINS).exists()).then_some("containernetworking-plugins"));
    missing.map(|name| format!("{name} is not installed; .ci/run lists what is needed")).or_else(|| {
        let namespaces = tools::run(Command::new("unshare").args(["--net", "--mount", "--pid", "--fork", "true"]));
        namespaces.err().map(|complaint| format!("this machine or user cannot run containers: {complaint}"))
    })
}

async fn run_scenarios(folder: &Path) -> bool {
    let node = node::Node::start(folder).await;
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    let (mut passed, mut failed, mut skipped) = (0, 0, 0);
    for (name, scenario) in
        SCENARIOS.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|part| name.contains(part)))
    {
        let started = Instant::now();
        let (count, verdict) = match AssertUnwindSafe(scenario(&node.api)).catch_unwind().await {
            Ok(Outcome::Passed) => (&mut passed, "ok".to_owned()),
            Ok(Outcome::Skipped(why)) => (&mut skipped, format!("*** SKIPPED: {why} ***")),
            Err(_) => {
                for words in
                    ["get pods,sparkquotas -A", "logs -n sparkquota -l app.kubernetes.io/name=sparkquota --tail=20"]
                {
                    eprintln!("{}", node.api.kubectl(words).out);
                }
                (&mut failed, "FAILED".to_owned())
            }
        };
        *count += 1;
        println!("{name} ... {verdict} ({} s)", started.elapsed().as_secs());
        node.api.kubectl("delete pods -A -l spark-role --wait=false");
    }
    println!("{passed} passed, {failed} failed, {skipped} skipped");
    failed == 0
}

#[tokio::main]
async fn main() -> ExitCode {
    if let Some(folder) = std::env::var_os(INSIDE) {
        return ExitCode::from(u8::from(!run_scenarios(Path::new(&folder)).await));
    }
    if let Some(why) = obstacle() {
        tools::skip(&format!("the full-cluster suite: {why}"));
        return ExitCode::SUCCESS;
    }
    // Everything that needs the network comes first.
    tools::command("helm");
    node::programs();
    let folder = tempfile::Builder::new().prefix("sparkquota-").tempdir_in(tools::cache()).unwrap();
    images::build(folder.path());
    if std::env::args().any(|argument| argument == "--images-only") {
        return ExitCode::SUCCESS;
    }
    tools::built("kubectl-sparkquota");

    let mut inside = Command::new("unshare");
    // The shell is process 1, and reaps what containers leave behind.
    inside.args([
        "--net",
        "--mount",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
        "bash",
        "-c",
        r#""$@"; exit"#,
        "bash",
    ]);
    inside
        .arg(std::env::current_exe().unwrap())
        .args(std::env::args().skip(1))
        .env(INSIDE, folder.path())
        .env("CARGO_NET_OFFLINE", "true");
    ExitCode::from(u8::from(!inside.status().unwrap().success()))
}
