//! Stackable's SparkApplication.

use serde_json::json;
use sparkquota_e2e::Cluster;
use sparkquota_e2e::objects::{driver, executor, object, path_of, with};

#[tokio::test]
async fn it_is_predicted_from_its_resource_and_its_pods_join_it() {
    let cluster = Cluster::start().await;
    let _operator = cluster.operator().await;
    let quota = cluster.quota("etl", json!({"mode": "Enforce", "hard": {"cpu": 4}})).await;
    let blocker = cluster.create(&executor("etl", "blocker", 1, 2)).await;
    cluster.expect_released(&blocker).await;
    let sized = |cpu: &str| json!({"resources": {"cpu": {"min": cpu, "max": cpu}}});
    let spec =
        json!({"mode": "cluster", "driver": {"config": sized("1")}, "executor": {"replicas": 3, "config": sized("2")}});
    let resource = |name, spec| {
        object("spark.stackable.tech/v1alpha1", "SparkApplication", Some("etl"), name, json!({"spec": spec}))
    };
    cluster.create(&resource("in-client-mode", with(spec.clone(), json!({"mode": "client"})))).await;
    let app = cluster.create(&resource("ingest", spec)).await;
    let waiting = json!({"waiting": {"cpu": "7", "memory": "4Gi"}, "apps": {"running": 1, "waiting": 1}});
    cluster.expect(&quota, waiting).await;

    let labels = json!({"app.kubernetes.io/name": "spark-k8s", "app.kubernetes.io/instance": "ingest"});
    let bob = cluster.tenant("etl", "bob").await;
    let pod = bob.create(&with(driver("etl", "ingest-1a2b", 1), json!({"metadata": {"labels": labels}}))).await;
    let lacks = json!({"name": "ingest", "lacks": {"need": "3"}});
    cluster.expect(&quota, json!({"waitingApps": [lacks], "waiting": {"cpu": "7"}})).await;
    let renamed = json!({"metadata": {"labels": {"app.kubernetes.io/instance": "other"}}});
    assert!(bob.try_patch(&path_of(&pod), renamed).await.unwrap_err().message.contains("cannot be changed"));
    assert_eq!(cluster.items("queue -n etl")[0]["user"], "admin", "its user is whoever created the resource");

    cluster.delete(&blocker).await;
    cluster.expect_released(&pod).await;
    cluster.set_status(&pod, json!({"phase": "Succeeded"})).await;
    cluster.set_status(&app, json!({"phase": "Succeeded"})).await;
    cluster.expect(&quota, json!({"used": {"cpu": "0"}, "reserved": {"cpu": "0"}, "waiting": {"cpu": "0"}})).await;
}
