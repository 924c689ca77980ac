//! What earlier releases stored opens whole. `cargo package-test` upgrades from the last release's chart and binary.

use serde_json::{Value, json};
use sparkquota_e2e::objects::{path_of, with};
use sparkquota_e2e::{Cluster, eventually};

#[tokio::test]
async fn what_the_first_release_stored_is_read_whole() {
    let list: Value = serde_json::from_str(include_str!("../../fixtures/released/0.1.0.json")).unwrap();
    let objects = list["items"].as_array().unwrap();
    let cluster = Cluster::start().await;
    let mut driver_uid = Value::Null;
    for stored in objects {
        let mut object = with(stored.clone(), json!({"metadata": {"uid": null}}));
        if let Some(owner) = object.pointer_mut("/metadata/ownerReferences/0") {
            owner["uid"] = driver_uid.clone();
        }
        let created = cluster.create(&object).await;
        if created["kind"] == "Pod" && driver_uid.is_null() {
            driver_uid = created["metadata"]["uid"].clone();
        }
        if created["apiVersion"] == "sparkquota.io/v1alpha1" {
            cluster.set_status(&created, stored["status"].clone()).await;
            let kept = cluster.get(&path_of(stored)).await;
            assert_eq!([&kept["spec"], &kept["status"]], [&stored["spec"], &stored["status"]]);
        }
    }

    let _operator = cluster.operator().await;
    let [pool, quota] =
        ["SparkQuotaPool", "SparkQuota"].map(|kind| objects.iter().find(|it| it["kind"] == kind).unwrap());
    cluster.expect(quota, json!({"pools": [{"name": "company"}], "Enforcing": "True Gated"})).await;
    for object in [pool, quota] {
        let (old, new) = (&object["status"], cluster.status(object).await);
        for field in
            ["used", "reserved", "waiting", "available", "apps", "guaranteed", "fairShare", "topApps", "summary"]
        {
            assert_eq!(new[field], old[field], "{field} of {}", object["kind"]);
        }
    }
    let (old, new) = (&quota["status"], cluster.status(quota).await);
    assert_eq!(new["waitingApps"][0]["message"], old["waitingApps"][0]["message"]);
    let hours = |status: &Value| status["metering"]["total"]["cpu"].as_str().unwrap().parse::<f64>().unwrap();
    assert!(hours(&new) >= hours(old), "{} hours are left of {}", hours(&new), hours(old));

    let waiting = objects.last().unwrap();
    assert!(cluster.is_held(waiting).await);
    cluster.patch(&path_of(quota), json!({"spec": {"hard": {"cpu": 5000}}})).await;
    eventually("it is held", false, async || cluster.is_held(waiting).await).await;
}
