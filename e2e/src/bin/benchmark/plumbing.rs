//! Each piece of plumbing that is written by hand, beside the library's way.

use std::collections::BTreeMap;
use std::time::Instant;

use kube::api::{Api, Patch, PatchParams};
use prometheus::{GaugeVec, Opts, Registry, TextEncoder};
use serde_json::json;
use sparkquota_crd::SparkQuota;
use sparkquota_e2e::objects::{self, executor, path_of};
use sparkquota_e2e::process::memory_mib;
use sparkquota_e2e::{Cluster, Operator, eventually, pause};
use sparkquota_reconciler::api;

use crate::load::{in_parallel, namespace};
use crate::{figure, percentile, timed};

const FLAGS: &str = "--lease-seconds=15 --history-seconds=60";

fn median_of_five<T>(work: impl Fn() -> T) -> String {
    figure(percentile(&[(); 5].map(|()| timed(&work)), 0.5))
}

/// The operator's own series, put into the library's gauges.
fn metrics(operator: &Operator) {
    let (text, registry, mut families) = (operator.metrics(), Registry::new(), BTreeMap::new());
    let (before, mut count) = (memory_mib(std::process::id(), "VmRSS:"), 0);
    for line in text.lines().filter(|line| line.contains("{namespace=")) {
        let (name, rest) = line.split_once('{').unwrap();
        let (labels, value) = rest.split_once("} ").unwrap();
        let (keys, values): (Vec<_>, Vec<_>) = labels.split(',').filter_map(|pair| pair.split_once('=')).unzip();
        let family = families.entry(name).or_insert_with(|| {
            let family = GaugeVec::new(Opts::new(name, "help"), &keys).unwrap();
            registry.register(Box::new(family.clone())).unwrap();
            family
        });
        family.with_label_values(&values).set(value.parse().unwrap());
        count += 1;
    }
    let library = median_of_five(|| TextEncoder::new().encode_to_string(&registry.gather()));
    let grown = figure(memory_mib(std::process::id(), "VmHWM:") - before);
    println!("| {count} series: a scrape, ms | {} | {library} |", median_of_five(|| operator.metrics()));
    println!(
        "| Peak memory: the whole operator, against the gauges alone; MiB | {} | {grown} |",
        figure(operator.peak_mib())
    );
}

/// As the administrator, since the operator may only PUT.
async fn status_writes(cluster: &Cluster) {
    let mut samples = [Vec::new(), Vec::new(), Vec::new()];
    for round in 0..900 {
        let (way, team) = (round % 3, namespace(round % 3));
        let path = path_of(&objects::quota(&team, "main", json!({})));
        let mut quota = cluster.get(&path).await;
        quota["status"]["used"]["pods"] = json!(round.to_string());
        let started = Instant::now();
        if way == 0 {
            let path = format!("{path}/status?fieldManager=sparkquota&fieldValidation=Ignore");
            api::write(&cluster.client, http::Method::PUT, &path, &quota).await.unwrap();
        } else if way == 1 {
            let patch = json!([{"op": "add", "path": "/status", "value": quota["status"]}]);
            let path = format!("{path}/status?fieldManager=sparkquota&fieldValidation=Ignore");
            api::patch(&cluster.client, &path, api::JSON_PATCH, &patch).await.unwrap();
        } else {
            let status = json!({"apiVersion": quota["apiVersion"], "kind": "SparkQuota", "status": quota["status"]});
            let quotas = Api::<SparkQuota>::namespaced(cluster.client.clone(), &team);
            quotas
                .patch_status("main", &PatchParams::apply("sparkquota").force(), &Patch::Apply(status))
                .await
                .unwrap();
        }
        samples[way].push(started.elapsed());
    }
    let [put, patch, apply] = samples.map(|samples| figure(percentile(&samples, 0.5)));
    println!("| A status by PUT, against a JSON patch and an apply; p50, ms | {put} | {patch}, {apply} |");
}

async fn cpu_for_changes(cluster: &Cluster, batch_millis: u32) -> String {
    let operator = cluster.operator_with(&format!("{FLAGS} --batch-millis={batch_millis}")).await;
    operator.expect_to_lead().await;
    pause(2.0).await;
    let before = operator.cpu_seconds();
    in_parallel(0..8000, async |change| {
        let message = format!("{batch_millis} {change}");
        cluster.set_status(&executor("default", "busy", change % 100, 1), json!({"message": message})).await;
    })
    .await;
    let cpu = operator.cpu_seconds() - before;
    operator.stop().await;
    figure(cpu)
}

pub async fn run(quotas: usize) {
    let cluster = Cluster::start().await;
    println!("\n| | By hand | The library's way |\n|---|---|---|");
    in_parallel(0..100, async |id| drop(cluster.create(&executor("default", "busy", id, 1)).await)).await;
    let (gathered, one_by_one) = (cpu_for_changes(&cluster, 10).await, cpu_for_changes(&cluster, 0).await);
    println!("| CPU for 8,000 pod changes: gathered for 10 ms, against one by one; s | {gathered} | {one_by_one} |");

    let spec = json!({"hard": {"cpu": 40, "memory": "160Gi"}});
    in_parallel(0..quotas, async |team| drop(cluster.quota(&namespace(team), spec.clone()).await)).await;
    let operator = cluster.operator_with(FLAGS).await;
    let reported = async || operator.metrics().matches(r#"condition="Ready""#).count();
    eventually("every quota has its series", quotas, async || {
        pause(1.0).await;
        reported().await
    })
    .await;
    metrics(&operator);
    operator.stop().await;
    status_writes(&cluster).await;
}
