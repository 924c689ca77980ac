//! The webhook's certificate: shared, rotated with overlap, and repaired.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sparkquota_e2e::cluster::HOME;
use sparkquota_e2e::objects::{driver, is_held};
use sparkquota_e2e::process::free_port;
use sparkquota_e2e::{Cluster, eventually, pause, tools};
use time::{Duration, OffsetDateTime};

const SECRET: &str = "/api/v1/namespaces/sparkquota/secrets/sparkquota-webhook";
const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/sparkquota";

fn certificate(days_left: i64) -> Value {
    let (key, mut params) =
        (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap());
    params.not_after = OffsetDateTime::now_utc() + Duration::days(days_left);
    let [certificate, key] =
        [params.self_signed(&key).unwrap().pem(), key.serialize_pem()].map(|pem| BASE64_STANDARD.encode(pem));
    json!({"tls.crt": certificate, "tls.key": key, "ca.crt": certificate})
}

async fn configure(cluster: &Cluster, edit: impl Fn(&mut Value)) {
    let mut webhooks = cluster.get(WEBHOOKS).await["webhooks"].take();
    webhooks.as_array_mut().unwrap().iter_mut().for_each(|webhook| edit(&mut webhook["clientConfig"]));
    cluster.patch(WEBHOOKS, json!({"webhooks": webhooks})).await;
}

#[tokio::test]
async fn replicas_share_one_certificate_and_replace_it_without_a_gap() {
    let cluster = Cluster::start().await;
    let expired = certificate(-1);
    cluster.patch(SECRET, json!({"data": expired})).await;
    let ports = [cluster.webhook_port, free_port()];
    let other = format!("--webhook-addr=127.0.0.1:{} --webhook-host=127.0.0.1", ports[1]);
    let (first, second) = tokio::join!(cluster.operator(), cluster.operator_with(&other));
    cluster.quota("etl", json!({"mode": "Enforce"})).await;
    assert_ne!(cluster.get(SECRET).await["data"]["tls.crt"], expired["tls.crt"]);

    // The API server opens new connections whenever the configuration changes, and so checks the certificate anew.
    let both_are_trusted = async || {
        for (from, to) in [(ports[0], ports[1]), (ports[1], ports[0])] {
            configure(&cluster, |config| {
                config["url"] = config["url"].as_str().unwrap().replace(&from.to_string(), &to.to_string()).into()
            })
            .await;
            pause(0.1).await;
            assert!(is_held(
                &cluster.post("/api/v1/namespaces/etl/pods?dryRun=All", &driver("etl", "probe", 1)).await.unwrap()
            ));
        }
    };
    both_are_trusted().await;

    let served = || [&first, &second].map(|replica| replica.log().matches("serving the webhook's certificate").count());
    cluster.patch(SECRET, json!({"data": null})).await;
    eventually("both serve a new one", [2, 2], async || {
        both_are_trusted().await;
        served()
    })
    .await;
    both_are_trusted().await;

    let ageing = certificate(30);
    cluster.patch(SECRET, json!({"data": ageing})).await;
    eventually("it is renewed early", [3, 3], async || served()).await;
    let bundle = BASE64_STANDARD.decode(cluster.get(SECRET).await["data"]["ca.crt"].as_str().unwrap()).unwrap();
    assert!(bundle.ends_with(&BASE64_STANDARD.decode(ageing["tls.crt"].as_str().unwrap()).unwrap()));

    configure(&cluster, |config| config["caBundle"] = expired["ca.crt"].clone()).await;
    let is_repaired = async || {
        cluster.get(WEBHOOKS).await["webhooks"][0]["clientConfig"]["caBundle"]
            == cluster.get(SECRET).await["data"]["ca.crt"]
    };
    eventually("a drifted bundle is repaired", true, is_repaired).await;
    first.stop().await;
    second.stop().await;
    assert!(is_repaired().await, "shutting down unregisters nothing");
}

#[tokio::test]
async fn a_certificate_kept_by_something_else_is_served_and_left_alone() {
    let cluster = Cluster::start().await;
    let issued = certificate(30);
    cluster.patch(SECRET, json!({"data": issued})).await;
    configure(&cluster, |config| config["caBundle"] = issued["ca.crt"].clone()).await;
    let _operator = cluster.operator_with(&format!("{} --external-certificate", cluster.webhook_flags())).await;
    cluster.quota("etl", json!({"mode": "Enforce"})).await;
    assert_eq!(cluster.get(SECRET).await["data"], issued);

    if tools::have(&["helm"]) {
        let chart = cluster
            .run(
                tools::command("helm"),
                &format!("template manifests/chart -n {HOME} --set webhook.certManager.enabled=true"),
                "",
            )
            .ok();
        for expected in [
            "--external-certificate",
            "secretName: sparkquota-webhook",
            "inject-ca-from: sparkquota/sparkquota-webhook",
        ] {
            assert!(chart.contains(expected), "{expected}");
        }
    }
}
