//! Turning enforcement off, and uninstalling, leave no pod held.

use serde_json::{Value, json};
use sparkquota_e2e::cluster::HOME;
use sparkquota_e2e::objects::is_held;
use sparkquota_e2e::{Api, eventually, tools};

use crate::Outcome;
use crate::node::helm;
use crate::spark::{Team, idle_executor};

async fn hold_a_pod(api: &Api, namespace: &str) -> Value {
    Team::new(api, namespace).await.enforce(json!({"maxRunningApps": 0})).await;
    let pod = api.create(&idle_executor(namespace, "waiting", 1)).await;
    assert!(is_held(&pod));
    pod
}

fn labelled(api: &Api) -> String {
    api.kubectl("get namespaces -l sparkquota.io/enforce -o name").ok()
}

pub async fn turning_enforcement_off_releases_what_waits(api: &Api) -> Outcome {
    let pod = hold_a_pod(api, "turned-off").await;
    helm(api, "upgrade --set enforcement.enabled=false");
    assert_eq!((api.is_held(&pod).await, labelled(api)), (false, String::new()));
    helm(api, "upgrade --set enforcement.enabled=false");
    assert_eq!(api.run(tools::command("helm"), &format!("get hooks sparkquota -n {HOME}"), "").ok().trim(), "");
    helm(api, "upgrade --reset-values");
    Outcome::Passed
}

pub async fn uninstalling_after_an_upgrade_to_a_broken_image_releases_what_waits_and_ends(api: &Api) -> Outcome {
    let pod = hold_a_pod(api, "broken-image").await;
    let run = |words: &str| api.run(tools::command("helm"), &format!("{words} -n {HOME}"), "");
    run("upgrade sparkquota manifests/chart --reuse-values --set image.tag=missing,uninstall.timeoutSeconds=15").ok();
    run("uninstall sparkquota").refused("sparkquota-uninstall");
    assert_eq!((api.is_held(&pod).await, labelled(api)), (false, String::new()));
    let left = || api.kubectl(&format!("get jobs,pods -n {HOME} -o name")).ok() + &run("list --short").ok();
    eventually("what is left", "", async || left()).await;
    assert!(!api.kubectl("get clusterrolebindings -o name").ok().contains("sparkquota"));
    helm(api, "install");
    Outcome::Passed
}

pub async fn uninstalling_releases_what_waits_and_keeps_the_quotas(api: &Api) -> Outcome {
    let team = Team::new(api, "left-behind").await;
    team.enforce(json!({"maxRunningApps": 0})).await;
    team.submit("waiting", "", "3 1");
    assert!(is_held(&team.await_pod("spark-role=driver").await));
    helm(api, "uninstall");
    assert_eq!(team.outcome("waiting-driver").await, (0, Some(6)));
    assert_eq!(api.kubectl("get sparkquota -n left-behind -o name").ok(), "sparkquota.sparkquota.io/main\n");
    assert_eq!(labelled(api), "");
    Outcome::Passed
}
