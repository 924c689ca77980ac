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
        let (mut old, new) = (object["status"].clone(), cluster.status(object).await);
        // The column has gained the name of the resource.
        old["summary"]["use"] = format!("{} cpu", old["summary"]["use"].as_str().unwrap()).into();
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

#[tokio::test]
async fn the_first_format_of_history_is_read_whole() {
    let cluster = Cluster::start().await;
    cluster.namespace("etl").await;
    cluster.kubectl("create -f e2e/fixtures/released/0.3.0.json").ok();
    let runs = cluster.items("history -n etl");
    let hours: f64 = runs.iter().map(|run| run["cpu_hours"].as_f64().unwrap()).sum();
    assert_eq!((runs.len(), format!("{hours:.3}")), (114, "70.976".to_owned()));
    let first = json!({"name": "hourly", "user": "bo", "seconds": 95.0, "labels": "run=8cf7b561;team=team-1"});
    assert_eq!(runs[0], with(runs[0].clone(), first));

    let spent = || {
        let lines = cluster.items("report -n etl --by user --from 2027-01 --to 2027-01");
        let of_cpu = lines.iter().filter(|line| line["resource"] == "cpu");
        of_cpu
            .map(|it| format!("{} {} {:.3}", it["user"], it["runs"], it["hours"].as_f64().unwrap()))
            .collect::<Vec<_>>()
    };
    assert_eq!(spent(), ["\"ana\" 88 46.999", "\"bo\" 26 23.976"]);
    cluster.kubectl("delete sparkquotahistories -n etl --all").ok();
    assert_eq!(spent(), ["\"ana\" 88 46.999", "\"bo\" 26 23.976"], "from the archive alone");
}
