//! Faults under churn. After each, every status equals a recount, no ceiling was passed, and no pod is held for nothing.

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sparkquota_e2e::cluster::{HOME, POLICY_FLAGS};
use sparkquota_e2e::objects::{self, application, driver, executor, path_of, with};
use sparkquota_e2e::process::free_port;
use sparkquota_e2e::proxy::{Fault, Proxy};
use sparkquota_e2e::{Cluster, Job, Operator, Player, eventually, pause, tools};

const TEAMS: [&str; 2] = ["ads", "etl"];
const HARD: u32 = 6;
const POOL: u32 = 9;

/// Two teams in a pool, with an operator behind the proxy. The gate is a policy, so that it outlasts any operator.
struct Trial {
    player: Player,
    proxy: Proxy,
    quotas: Vec<Value>,
    submitted: usize,
    cluster: Cluster,
}

impl Trial {
    async fn start() -> Option<(Self, Operator)> {
        if !tools::have(&["helm"]) {
            return None;
        }
        let cluster = Cluster::bare(&POLICY_FLAGS).await;
        cluster.install("enforcement.gate=policy").await;
        let (player, proxy) = (Player::new(&cluster), Proxy::start(&cluster).await);
        let mut trial = Self { player, proxy, quotas: Vec::new(), submitted: 0, cluster };
        let operator = trial.operator(&trial.proxy.url).await;
        trial.create_quotas().await;
        Some((trial, operator))
    }

    async fn create_quotas(&mut self) {
        self.cluster.create(&objects::pool("all", json!({"hard": {"cpu": POOL}}))).await;
        self.quotas.clear();
        for team in TEAMS {
            self.quotas
                .push(self.cluster.quota(team, json!({"mode": "Enforce", "pool": "all", "hard": {"cpu": HARD}})).await);
        }
    }

    async fn operator(&self, server: &str) -> Operator {
        self.cluster
            .spawn_operator(&tools::built("sparkquota"), &self.cluster.operator_access(server).await, "")
            .ready()
            .await
    }

    /// Submits more than fits, and returns once the queue has begun to move.
    async fn churn(&mut self) {
        let before = self.player.audit.borrow().started.len();
        for team in TEAMS.into_iter().cycle().take(16) {
            self.submitted += 1;
            self.player.submit(Job::new(team, format!("job-{}", self.submitted)).executors(2, 1).lasting(0.4));
        }
        eventually("jobs start", true, async || self.player.audit.borrow().started.len() > before + 2).await;
    }

    async fn verify(&mut self, fault: &str) {
        eprintln!("after {fault}");
        self.player.finish_all().await;
        // Something must be left running, or a stale status of 0 would pass.
        let marker = self.cluster.create(&executor("etl", "marker", self.submitted, 1)).await;
        self.cluster.expect_released(&marker).await;
        for (team, quota) in TEAMS.iter().zip(&self.quotas) {
            let pods = self
                .cluster
                .list(&format!("/api/v1/namespaces/{team}/pods?fieldSelector=status.phase!=Succeeded"))
                .await;
            assert!(!pods.iter().any(objects::is_held), "{fault}: a pod is held for nothing");
            let count = pods.len().to_string();
            self.cluster
                .expect(
                    quota,
                    json!({"used": {"cpu": count, "pods": count}, "reserved": {"cpu": "0"}, "waiting": {"cpu": "0"}}),
                )
                .await;
            assert!(
                self.player.peak(team) <= HARD && self.player.peak("") <= POOL,
                "{fault}: {:?}",
                self.player.audit.borrow().peak
            );
        }
        self.cluster.delete(&marker).await;
    }

    async fn strike(&mut self, fault: Fault, hits: usize) {
        self.churn().await;
        self.proxy.inject(fault);
        eventually("the fault strikes", true, async || self.proxy.hits() >= hits).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_outlasts_throttling_lost_replies_and_silent_watches() {
    let Some((mut trial, operator)) = Trial::start().await else { return };
    for (fault, hits) in [(Fault::LostReplies, 20), (Fault::Throttling, 20), (Fault::SilentWatches, 4)] {
        trial.strike(fault, hits).await;
        if fault == Fault::SilentWatches {
            eventually("it notices", true, async || operator.log().contains("the watch went silent")).await;
        }
        trial.proxy.inject(Fault::None);
        trial.verify(&format!("{fault:?}")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn watches_that_keep_failing_cause_no_storm_of_lists() {
    let Some((mut trial, _operator)) = Trial::start().await else { return };
    trial.strike(Fault::RefusedWatches, 1).await;
    // A slow machine only makes this take longer. Pauses that double from 75 ms add up to 4.7 s, and others to 0.6 s.
    let first = Instant::now();
    eventually("it tries again", true, async || trial.proxy.hits() >= 8).await;
    assert!(first.elapsed() > Duration::from_secs(2), "8 lists in {:?}", first.elapsed());
    trial.proxy.inject(Fault::None);
    trial.verify("refused watches").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quota_does_not_run_without_a_pool_that_is_only_out_of_sight() {
    let Some((trial, operator)) = Trial::start().await else { return };
    let cluster = &trial.cluster;
    trial.proxy.inject(Fault::HiddenPools);
    eventually("it notices", true, async || operator.log().contains("watch=sparkquotapools")).await;
    cluster.create(&objects::pool("small", json!({"hard": {"cpu": 1}}))).await;
    cluster.patch(&path_of(&trial.quotas[1]), json!({"spec": {"pool": "small"}})).await;
    let pod = cluster.create(&executor("etl", "large", 1, 2)).await;
    // Two more refusals show that the operator has been running since both came.
    let seen = trial.proxy.hits();
    eventually("it has gone on asking for pools", true, async || trial.proxy.hits() >= seen + 2).await;
    trial.proxy.inject(Fault::None);
    cluster.expect(&trial.quotas[1], json!({"Ready": "True Counting", "waiting": {"cpu": "2"}})).await;
    assert!(cluster.is_held(&pod).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_outlasts_restarts_of_the_api_server_and_etcd_and_a_compacted_watch() {
    let Some((mut trial, operator)) = Trial::start().await else { return };
    trial.churn().await;
    trial.cluster.etcd = None;
    pause(2.0).await;
    trial.cluster.revive().await;
    trial.verify("etcd's restart").await;

    // A restarted API server has no history, so the old watch is answered 410, and these deletions are never shown.
    let doomed = trial.cluster.create(&executor("ads", "doomed", 1, 2)).await;
    trial.cluster.expect(&trial.quotas[0], json!({"used": {"cpu": "2"}})).await;
    trial.strike(Fault::CutOff, 1).await;
    trial.cluster.delete(&doomed).await;
    eventually("it reports being stale", true, async || operator.metric("sparkquota_watch_stale_seconds") > Some(1.0))
        .await;
    trial.cluster.apiserver = None;
    trial.cluster.revive().await;
    trial.proxy.inject(Fault::None);
    trial.verify("the API server's restart").await;
    operator.expect_metric("sparkquota_watch_stale_seconds", Some(0.0)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_outlasts_a_restore_of_etcd_to_an_earlier_revision() {
    let Some((mut trial, _operator)) = Trial::start().await else { return };
    let revived = trial.cluster.create(&executor("ads", "revived", 1, 2)).await;
    trial.cluster.expect_released(&revived).await;
    let [live, backup] = ["etcd", "backup"].map(|name| trial.cluster.file(name));
    trial.cluster.etcd = None;
    tools::must(std::process::Command::new("cp").arg("-r").args([&live, &backup]));
    trial.cluster.revive().await;
    trial.cluster.delete(&revived).await;
    for _ in 0..3 {
        trial.churn().await;
    }
    trial.verify("the backup").await;

    (trial.cluster.apiserver, trial.cluster.etcd) = (None, None);
    std::fs::remove_dir_all(&live).and_then(|()| std::fs::rename(&backup, &live)).unwrap();
    trial.cluster.revive().await;
    trial.cluster.await_gate("ads").await;
    trial.cluster.expect_released(&trial.cluster.create(&executor("ads", "new", 1, 1)).await).await;
    trial.cluster.expect(&trial.quotas[0], json!({"used": {"cpu": "3", "pods": "2"}})).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_outlasts_a_leader_that_is_cut_off_killed_or_replaced() {
    let Some((mut trial, first)) = Trial::start().await else { return };
    let second = trial.operator(&trial.cluster.server).await;
    trial.strike(Fault::CutOff, 1).await;
    eventually("the standby leads", true, async || {
        let leads = second.leads();
        assert!(!(leads && first.leads()), "a leader that cannot renew stops before its lease ends");
        leads
    })
    .await;
    assert_eq!(first.metric("sparkquota_usage"), None);
    trial.proxy.inject(Fault::None);
    trial.verify("being cut off").await;

    trial.churn().await;
    drop(second);
    trial.verify("a kill").await;

    trial.churn().await;
    let third = trial.operator(&trial.cluster.server).await;
    first.stop().await;
    let fourth = trial.operator(&trial.cluster.server).await;
    third.stop().await;
    trial.verify("a rolling upgrade").await;

    trial.churn().await;
    trial.cluster.kubectl(&format!("delete lease -n {HOME} sparkquota")).ok();
    trial.verify("the lease's deletion").await;
    fourth.expect_to_lead().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_that_arrives_after_its_leader_is_gone_is_refused() {
    let Some((trial, first)) = Trial::start().await else { return };
    let cluster = &trial.cluster;
    cluster.expect_released(&cluster.create(&executor("ads", "warm-up", 1, 1)).await).await;
    trial.proxy.inject(Fault::DelayedReleases);
    let late = cluster.create(&driver("etl", "late", 3)).await;
    eventually("the release is on its way", 1, async || trial.proxy.hits()).await;
    drop(first);

    cluster
        .create(&objects::object("scheduling.k8s.io/v1", "PriorityClass", None, "urgent", json!({"value": 10})))
        .await;
    let urgent = with(driver("etl", "urgent", 3), json!({"spec": {"priorityClassName": "urgent"}}));
    eventually("admission knows the class", true, async || cluster.try_create(&urgent).await.is_ok()).await;
    let _second = trial.operator(&cluster.server).await;
    cluster.expect_released(&urgent).await;
    trial.proxy.inject(Fault::None);
    eventually("the API server has answered it", 1, async || trial.proxy.late_answers()).await;
    assert!(cluster.is_held(&late).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_outlasts_the_loss_of_its_rights_its_token_its_crds_and_a_namespace() {
    let Some((mut trial, operator)) = Trial::start().await else { return };
    let _namespaces = trial.cluster.controller("namespace");
    trial.churn().await;
    trial.cluster.kubectl("delete clusterrolebinding sparkquota").ok();
    eventually("it is refused", true, async || operator.metric("sparkquota_watch_stale_seconds") > Some(0.0)).await;
    eventually("it makes way, as it cannot see", false, async || operator.leads()).await;
    trial.cluster.install("enforcement.gate=policy").await;
    trial.verify("a withdrawn permission").await;

    // The old token dies with its service account. kube reads the token's file again within a minute.
    trial.churn().await;
    trial.cluster.kubectl(&format!("delete serviceaccount -n {HOME} sparkquota")).ok();
    trial.cluster.install("enforcement.gate=policy").await;
    trial.cluster.operator_access(&trial.proxy.url).await;
    eventually("the old token is refused", true, async || operator.log().contains("Unauthorized")).await;
    trial.verify("a rotated token").await;

    let doomed = trial.cluster.quota("doomed", json!({"mode": "Enforce", "pool": "all"})).await;
    trial.cluster.create(&driver("doomed", "job", 1)).await;
    trial.cluster.expect(&doomed, json!({"used": {"cpu": "1"}})).await;
    trial.churn().await;
    trial.cluster.kubectl("delete namespace doomed --wait=false").ok();
    trial.verify("a namespace's deletion").await;
    operator.expect_metric(r#"sparkquota_usage{namespace="doomed""#, None).await;

    let held = trial.cluster.create(&driver("etl", "huge", 99)).await;
    trial.cluster.kubectl("delete -f crds/").ok();
    trial.cluster.expect_released(&held).await;
    trial.cluster.delete(&held).await;
    eventually("the label is gone", "", async || {
        trial.cluster.kubectl("get namespace -l sparkquota.io/enforce -o name").ok().replace("namespace/doomed\n", "")
    })
    .await;
    trial.cluster.install("enforcement.gate=policy").await;
    trial.create_quotas().await;
    trial.player = Player::new(&trial.cluster);
    trial.churn().await;
    trial.verify("the CRDs' removal").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn objects_recreated_under_their_names_while_it_is_cut_off_are_told_apart() {
    let Some((mut trial, _operator)) = Trial::start().await else { return };
    let cluster = &trial.cluster;
    let pod = cluster.create(&executor("etl", "phoenix", 1, 2)).await;
    cluster.expect(&trial.quotas[1], json!({"used": {"cpu": "2"}})).await;
    pause(5.0).await;
    trial.proxy.inject(Fault::CutOff);
    cluster.delete(&pod).await;
    cluster.delete(&trial.quotas[1]).await;
    let quota = cluster.quota("etl", trial.quotas[1]["spec"].clone()).await;
    let pod = cluster.create(&executor("etl", "phoenix", 1, 7)).await;
    trial.proxy.inject(Fault::None);
    cluster.expect(&quota, json!({"used": {"cpu": "0"}, "waiting": {"cpu": "7"}})).await;
    let total =
        async || cluster.status(&quota).await["metering"]["total"]["cpu"].as_str().map(|it| it.parse::<f64>().unwrap());
    eventually("the old quota's 10 core-seconds are kept", true, async || total().await >= Some(2.0 * 5.0 / 3600.0))
        .await;
    assert!(cluster.is_held(&pod).await);
    cluster.delete(&pod).await;
    trial.churn().await;
    trial.verify("recreation").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_outlasts_a_wall_clock_that_jumps() {
    let folder = Path::new("/usr/lib").join(format!("{}-linux-gnu/faketime", std::env::consts::ARCH));
    if !tools::have(&["faketime"]) {
        return;
    }
    let Some((mut trial, plain)) = Trial::start().await else { return };
    plain.stop().await;
    let offset = trial.cluster.file("offset");
    std::fs::write(&offset, "+0").unwrap();
    let mut command = std::process::Command::new(tools::built("sparkquota"));
    command.env("LD_PRELOAD", folder.join("libfaketime.so.1")).env("FAKETIME_TIMESTAMP_FILE", &offset);
    command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    let operator = trial
        .cluster
        .spawn_operator_as(command, &trial.cluster.operator_access(&trial.proxy.url).await, "")
        .ready()
        .await;
    let renewed = async |trial: &Trial| {
        let lease =
            trial.cluster.get(&format!("/apis/coordination.k8s.io/v1/namespaces/{HOME}/leases/sparkquota")).await;
        let renewed: jiff::Timestamp = lease["spec"]["renewTime"].as_str().unwrap().parse().unwrap();
        (renewed.duration_since(jiff::Timestamp::now()).as_secs_f64() / 86400.0).round()
    };
    for (jump, days) in [("+40d", 40.0), ("-40d", -40.0)] {
        trial.churn().await;
        std::fs::write(&offset, jump).unwrap();
        eventually("its clock has jumped", days, async || renewed(&trial).await).await;
        trial.verify(jump).await;
    }
    let hours =
        operator.metric(r#"sparkquota_consumed_hours_total{namespace="etl",quota="main",resource="cpu"}"#).unwrap();
    assert!(hours > 0.0 && hours < 1.0, "{hours} core-hours");
}

#[tokio::test(flavor = "multi_thread")]
async fn one_tenants_flood_holds_up_no_other_and_is_not_kept_in_memory() {
    let Some((trial, operator)) = Trial::start().await else { return };
    let cluster = &trial.cluster;
    cluster.install_stand_ins().await;
    let flooded = cluster.quota("flood", json!({"mode": "Enforce", "hard": {"cpu": 0}})).await;
    let before = cfg!(target_os = "linux").then(|| operator.resident_mib());
    let ballast = "x".repeat(1 << 20);
    for id in 0..60 {
        let mut pod = driver("flood", &format!("big-{id}"), 1);
        pod["spec"]["containers"][0]["args"] = json!([ballast]);
        cluster.create(&pod).await;
        cluster
            .create(&with(
                application("flood", &format!("app-{id}"), 1, 1),
                json!({"spec": {"sparkConf": {"spark.ballast": ballast}}}),
            ))
            .await;
    }
    for id in 0..600 {
        cluster.create(&executor("flood", "many", id, 1)).await;
    }
    cluster.expect(&flooded, json!({"apps": {"waiting": 121}})).await;
    if let Some(before) = before {
        let grown = operator.resident_mib() - before;
        assert!(grown < 60.0, "120 MiB of objects made it grow by {grown} MiB");
    } else {
        tools::skip("memory is measured only on Linux");
    }

    // The flood is released all at once. Another tenant's pod goes while those releases are kept back.
    trial.proxy.inject(Fault::DelayedReleasesIn("flood"));
    cluster.patch(&path_of(&flooded), json!({"spec": {"mode": "Observe"}})).await;
    eventually("the flood's releases begin", true, async || trial.proxy.hits() > 0).await;
    cluster.expect_released(&cluster.create(&executor("etl", "bystander", 1, 1)).await).await;
    assert_eq!(trial.player.cores("flood"), 0);
    trial.proxy.inject(Fault::None);
    eventually("held pods", 0, async || trial.player.audit.borrow().held()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn releases_that_another_webhook_fails_hold_up_no_other_namespace_and_are_not_counted_for_good() {
    let Some((trial, _operator)) = Trial::start().await else { return };
    let cluster = &trial.cluster;
    let webhook = json!({
        "name": "down.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail",
        "clientConfig": {"url": format!("https://127.0.0.1:{}", free_port())},
        "objectSelector": {"matchLabels": {"spark-app-name": "stuck"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}],
    });
    let down = objects::object(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        None,
        "down",
        json!({"webhooks": [webhook]}),
    );
    cluster.create(&down).await;
    let mut quotas = Vec::new();
    for team in (0..5).map(|team| format!("stuck-{team}")) {
        quotas.push(cluster.quota(&team, json!({"mode": "Enforce"})).await);
        for id in 0..9 {
            cluster.create(&executor(&team, "stuck", id, 1)).await;
        }
    }
    cluster.expect(&quotas[4], json!({"used": {"cpu": "9"}})).await;
    cluster.expect_released(&cluster.create(&executor("etl", "bystander", 1, 1)).await).await;
    assert_eq!(cluster.status(&quotas[4]).await["used"]["cpu"], "9", "they are still being tried");
    cluster.expect(&quotas[0], json!({"used": {"cpu": "0"}, "waitingApps": [{"reason": "ReleaseRefused"}]})).await;
    cluster.delete(&down).await;
    eventually("held pods", 0, async || trial.player.audit.borrow().held()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_that_cannot_be_listed_hold_up_only_their_pool_and_throttled_statuses_no_metrics() {
    let Some((mut trial, operator)) = Trial::start().await else { return };
    trial.proxy.inject(Fault::HiddenNodes);
    let on_nodes = trial.cluster.create(&objects::pool("nodes", json!({"capacityFrom": {"nodeSelector": {}}}))).await;
    trial.cluster.expect(&on_nodes, json!({"Ready": "False NoNodes"})).await;
    assert!(trial.cluster.condition(&on_nodes, "Ready").await.starts_with("The operator cannot list nodes"));
    let member = trial.cluster.quota("on-nodes", json!({"mode": "Enforce", "pool": "nodes"})).await;
    let first = trial.cluster.create(&executor("on-nodes", "first", 1, 1)).await;
    trial.cluster.expect(&member, json!({"waitingApps": [{"reason": "UnknownCapacity"}]})).await;
    trial.cluster.delete(&first).await;
    trial.churn().await;
    trial.verify("hidden nodes").await;
    trial.proxy.inject(Fault::None);
    let node = json!({"status": {"allocatable": {"cpu": "5", "memory": "8Gi"}}});
    trial.cluster.create(&objects::object("v1", "Node", None, "one", node)).await;
    trial.cluster.expect(&on_nodes, json!({"available": {"cpu": "5"}})).await;

    trial.proxy.inject(Fault::ThrottledStatuses);
    trial.cluster.create(&executor("etl", "unwritten", 1, 1)).await;
    eventually("a status is refused", true, async || trial.proxy.hits() > 0).await;
    let refused = trial.proxy.hits();
    trial.cluster.create(&executor("etl", "unwritten", 2, 2)).await;
    operator
        .expect_metric(r#"sparkquota_usage{namespace="etl",quota="main",resource="cpu",state="used"}"#, Some(3.0))
        .await;
    assert!(trial.proxy.hits() <= refused + 2, "it waits as long as it was asked to");
}

#[tokio::test(flavor = "multi_thread")]
async fn other_pods_are_watched_only_while_a_quota_counts_them() {
    let Some((trial, operator)) = Trial::start().await else { return };
    let (cluster, quota) = (&trial.cluster, &trial.quotas[1]);
    for (round, used) in [(1, "1"), (2, "2")] {
        cluster.create(&objects::pod("etl", &format!("web-{round}"), 1)).await;
        for (is_counted, used, watch) in [(true, used, Some(0.0)), (false, "0", None)] {
            cluster.patch(&path_of(quota), json!({"spec": {"countOtherPods": is_counted}})).await;
            cluster.expect(quota, json!({"used": {"cpu": used}})).await;
            operator.expect_metric(r#"sparkquota_watch_stale_seconds{watch="other pods"}"#, watch).await;
        }
    }
}
