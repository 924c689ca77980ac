//! Measures the operator beside its peers, on a real API server, and prints the tables of docs/performance.md.
//!
//! `cargo benchmark [PART [SIZE]]`, where PART is reporting, burst, ledger, surge, predicted, history, templates, line,
//! files, plumbing, scale or soak; or
//! `cargo benchmark queue FILE=CORES…`; or `cargo benchmark advice FILE…`. Linux only.

mod advice;
mod burst;
mod files;
mod history;
mod kueue_model;
mod ledger;
mod load;
mod on_call;
mod plumbing;
mod predicted;
mod queue;
mod reporting;
mod scale;
mod surge;

use std::time::{Duration, Instant};

use futures::stream::{self, LocalBoxStream};
use futures::{AsyncBufReadExt, Stream, StreamExt};
use serde_json::{Value, from_str, json};
use sparkquota_e2e::Api;

/// The value below which `part` of the samples lie, in milliseconds.
pub fn percentile(samples: &[Duration], part: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort();
    sorted[((sorted.len() - 1) as f64 * part).round() as usize].as_secs_f64() * 1000.0
}

pub fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let started = Instant::now();
    std::hint::black_box(work());
    started.elapsed()
}

/// Three significant digits.
pub fn figure(value: f64) -> String {
    format!("{value:.*}", if value == 0.0 { 0 } else { (2 - value.log10().floor() as i32).max(0) as usize })
}

/// The events of a watch from now on, as lines of JSON. Left unparsed, they take little from what is being measured.
pub async fn watch(api: &Api, path: &str) -> impl Stream<Item = String> + Unpin + use<> {
    let (client, path) = (api.client.clone(), path.to_owned());
    let list = api.get(&format!("{path}?limit=1")).await;
    let lines = events_after(&client, &path, &list).await;
    let start = (client, path, lines, json!({"object": list}).to_string());
    Box::pin(stream::unfold(start, |(client, path, mut lines, last)| async move {
        loop {
            match lines.next().await {
                Some(line) => return Some((line.clone(), (client, path, lines, line))),
                // The API server closes a watch whose reader falls behind.
                None => lines = events_after(&client, &path, &from_str::<Value>(&last).unwrap()["object"]).await,
            }
        }
    }))
}

async fn events_after(client: &kube::Client, path: &str, object: &Value) -> LocalBoxStream<'static, String> {
    let version = object["metadata"]["resourceVersion"].as_str().unwrap();
    let request = http::Request::get(format!("{path}?watch=true&resourceVersion={version}")).body(Vec::new()).unwrap();
    client.request_stream(request).await.unwrap().lines().map(Result::unwrap).boxed_local()
}

/// How many writes the API server has served, from anyone.
pub async fn writes(api: &Api) -> f64 {
    let metrics = api.client.request_text(http::Request::get("/metrics").body(Vec::new()).unwrap()).await.unwrap();
    let is_write = |line: &&str| {
        ["POST", "PUT", "PATCH", "APPLY", "DELETE"].iter().any(|verb| line.contains(&format!("verb=\"{verb}\"")))
    };
    let counts = metrics.lines().filter(|line| line.starts_with("apiserver_request_total")).filter(is_write);
    counts.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let part = arguments.first().map(String::as_str);
    if part == Some("queue") {
        return queue::run(&arguments[1..]);
    }
    if part == Some("advice") {
        return advice::run(&arguments[1..]);
    }
    let size = arguments.get(1).map(|size| size.parse::<usize>().expect("SIZE is a number"));
    match part {
        Some("reporting") => reporting::run(size.unwrap_or(20_000)).await,
        Some("burst") => burst::run(size.unwrap_or(2000)).await,
        Some("ledger") => ledger::run(),
        Some("files") => files::run(),
        Some("surge") => surge::run(size.unwrap_or(100)).await,
        Some("predicted") => predicted::run(size.unwrap_or(1) as u64).await,
        Some("history") => history::run(size.unwrap_or(100_000)).await,
        Some("templates") => on_call::templates(size.unwrap_or(5000)).await,
        Some("line") => on_call::line(size.unwrap_or(10_000)).await,
        Some("plumbing") => plumbing::run(size.unwrap_or(2000)).await,
        Some("scale") => scale::run(size.unwrap_or(5000)).await,
        Some("soak") => scale::soak(Duration::from_secs(60 * size.unwrap_or(15) as u64)).await,
        Some(other) => {
            panic!(
                "{other:?} is not reporting, burst, ledger, queue, advice, surge, predicted, history, templates, line, files, plumbing, scale or soak"
            )
        }
        None => {
            reporting::run(20_000).await;
            burst::run(2000).await;
            ledger::run();
        }
    }
}
