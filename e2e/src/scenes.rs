//! What the demo plays. The dashboard's test plays the same.

use serde_json::json;

use crate::{Cluster, Job, Player, eventually, objects, pause};

/// Each scene calls `show` with a caption and a command, at the moment when that is worth looking at.
pub struct Scenes<'a, F> {
    pub cluster: &'a Cluster,
    pub player: Player,
    pub show: F,
}

impl<F: Fn(&str, &str)> Scenes<'_, F> {
    fn apply(&self, example: &str) {
        self.cluster.kubectl(&format!("apply -f manifests/examples/{example}.yaml")).ok();
    }

    pub async fn observe(&mut self) {
        let (cluster, quota) = (self.cluster, objects::quota("default", "default", json!({})));
        self.apply("observe");
        cluster.expect(&quota, json!({"Ready": "True Counting"})).await;
        (self.show)("A quota that only observes.", "kubectl get sparkquota");

        cluster.namespace("sandbox").await;
        for (namespace, executor) in [("default", None), ("default", Some(1)), ("sandbox", Some(1))] {
            cluster.create(&objects::real_pod(namespace, "adhoc", executor)).await;
        }
        cluster.expect(&quota, json!({"used": {"cpu": "200m", "memory": "1792Mi"}})).await;
        (self.show)(
            "A driver and an executor as spark-submit made them, each of 100m and 896Mi.",
            "kubectl get sparkquota",
        );

        self.apply("applications");
        cluster.expect(&quota, json!({"reserved": {"cpu": "7", "memory": "9650Mi"}, "recurring": {"cpu": "13"}})).await;
        (self.show)("Two SparkApplications count from the moment they are created.", "kubectl get sparkquota");

        cluster.create(&objects::application("default", "backfill", 2, 4)).await;
        cluster.expect(&quota, json!({"Exceeded": "True OverLimit"})).await;
        eventually("events", 2, async || cluster.events(&quota).await.len()).await;
        (self.show)("A third takes the namespace over its limit.", "kubectl get sparkquota");
        (self.show)("", "kubectl events --for sparkquota/default");
        (self.show)("", "kubectl sparkquota top");
    }

    /// kubeflow's own examples, if they are at hand.
    pub async fn upstream(&mut self) {
        let files = objects::upstream_files("kubeflow", false);
        if files.is_empty() {
            return;
        }
        let quota = self.cluster.quota("kubeflow", json!({"hard": {"cpu": 16, "memory": "16Gi"}})).await;
        for file in files {
            let moved = std::fs::read_to_string(file).unwrap().replace("namespace: default", "namespace: kubeflow");
            self.cluster.run(crate::tools::command("kubectl"), "apply --validate=false -f -", &moved).ok();
        }
        self.cluster
            .expect(&quota, json!({"reserved": {"cpu": "9", "memory": "8832Mi"}, "recurring": {"memory": "1792Mi"}}))
            .await;
        (self.show)("kubeflow's own examples.", "kubectl sparkquota top -n kubeflow");
    }

    pub async fn queue(&mut self) {
        let (cluster, quota) = (self.cluster, objects::quota("etl", "etl", json!({})));
        cluster.namespace("etl").await;
        self.apply("enforce");
        cluster.await_gate("etl").await;
        cluster.expect(&quota, json!({"Enforcing": "True Gated"})).await;
        let job = |name| Job::new("etl", name).executors(1, 3).lasting(6.0);
        for name in ["orders", "clicks", "billing", "search"] {
            self.player.submit(job(name));
            pause(0.1).await;
        }
        cluster.expect(&quota, json!({"apps": {"running": 2, "waiting": 2}, "used": {"cpu": "8"}})).await;
        (self.show)("Under Enforce, four jobs of 4 cpu meet a quota of 8.", "kubectl get sparkquota -n etl");
        (self.show)("", "kubectl sparkquota top -n etl");
        (self.show)("", "kubectl sparkquota explain search -n etl");
        cluster.expect(&quota, json!({"apps": {"running": 2, "waiting": 0}})).await;
        (self.show)("The queue drains as jobs finish.", "kubectl get sparkquota -n etl");
        self.player.finish_all().await;
        cluster.expect(&quota, json!({"used": {"cpu": "0"}})).await;
        (self.show)("All four have finished.", "kubectl get sparkquota -n etl");
    }

    pub async fn users(&mut self) {
        let (cluster, quota) = (self.cluster, objects::quota("analytics", "analytics", json!({})));
        cluster.namespace("analytics").await;
        self.apply("users");
        cluster.await_gate("analytics").await;
        self.player.submit(Job::new("analytics", "rebuild").executors(11, 1).by("ann"));
        cluster.expect(&quota, json!({"used": {"cpu": "12"}})).await;
        for name in ["sweep-1", "sweep-2", "sweep-3"] {
            self.player.submit(Job::new("analytics", name).executors(1, 5).by("ann"));
            pause(0.1).await;
        }
        self.player.submit(Job::new("analytics", "report").by("bob"));
        cluster.expect(&quota, json!({"apps": {"waiting": 4}})).await;
        (self.show)(
            "Ann fills a quota and queues three more jobs. Bob submits last, and is first in line.",
            "kubectl sparkquota explain report -n analytics",
        );
        let policy = r#"{"spec":{"preemption":{"policy":"FairShare","fairShareTimeoutSeconds":2}}}"#;
        (self.show)(
            "With preemption, he need not wait for her job to end.",
            &format!("kubectl patch sparkquota analytics -n analytics --type=merge -p {policy}"),
        );
        eventually("Bob's job runs", true, async || self.player.runs("analytics", "report")).await;
        (self.show)("Her job goes on with fewer executors.", "kubectl sparkquota top -n analytics");
        (self.show)(
            "The same scheduler, on a file of jobs and with no cluster.",
            "kubectl sparkquota simulate -f manifests/examples/users.yaml --jobs manifests/examples/jobs.csv --each",
        );
    }

    pub async fn pool(&mut self) {
        let cluster = self.cluster;
        let [ads, research] = ["ads", "research"].map(|team| objects::quota(team, team, json!({})));
        cluster.namespace("ads").await;
        cluster.namespace("research").await;
        self.apply("pool");
        cluster.await_gate("ads").await;
        cluster.await_gate("research").await;
        self.player.submit(Job::new("ads", "bidding").executors(14, 1));
        cluster.expect(&ads, json!({"used": {"cpu": "12"}})).await;
        (self.show)("In a pool, one team borrows all that is idle.", "kubectl sparkquota tree");

        self.player.submit(Job::new("research", "training").executors(1, 5));
        cluster.expect(&research, json!({"used": {"cpu": "6"}})).await;
        self.player.submit(Job::new("research", "tuning").executors(1, 5));
        cluster.expect(&research, json!({"apps": {"waiting": 1}, "Starved": "False Served"})).await;
        cluster.expect(&objects::pool("company", json!({})), json!({"apps": {"waiting": 1}})).await;
        cluster.expect(&ads, json!({"used": {"cpu": "6"}, "fairShare": {"cpu": "6"}})).await;
        (self.show)(
            "The other arrives, and gets its guarantee back. Only executors were evicted.",
            "kubectl sparkquota tree",
        );
    }

    /// After the other scenes.
    pub async fn history(&mut self) {
        let ended =
            async || self.cluster.items("history -A").iter().filter(|run| run["outcome"] == "Succeeded").count();
        eventually("runs with a record", 4, ended).await;
        let has_all = async || self.cluster.items("history -A").iter().any(|run| run["name"] == "tuning");
        eventually("the last job is in history", true, has_all).await;
        (self.show)("Every run leaves a record, with or without a quota.", "kubectl sparkquota history -A");
        (self.show)("Who spent what. The demo submits as admin.", "kubectl sparkquota report -A --by user");
    }
}
