//! The cpu that Spark's pods really use, from `metrics.k8s.io`. Nothing is billed from it.

use std::time::Duration;

use http::Request;
use http::header::ACCEPT;
use kube::Client;
use prost::Message;
use sparkquota_footprint::pod::{Stated, text};
use sparkquota_footprint::quantity;
use sparkquota_ledger::CpuSample;

use crate::api::{self, Failure};
use crate::watch::protobuf::{self, Reader};

const TIMEOUT: Duration = Duration::from_secs(20);
const NANOCORES: i128 = 1_000_000_000;

/// The tags are those of `k8s.io/metrics/pkg/apis/metrics/v1beta1/generated.proto`.
#[derive(Message)]
struct PodMetrics {
    #[prost(message, required, tag = "1")]
    metadata: Name,
    #[prost(message, repeated, tag = "4")]
    containers: Vec<ContainerMetrics>,
}

#[derive(Message)]
struct Name {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "3")]
    namespace: String,
}

#[derive(Message)]
struct ContainerMetrics {
    #[prost(message, repeated, tag = "2")]
    usage: Vec<Stated>,
}

impl PodMetrics {
    /// `None` if a container has no figure, which is not the same as 0.
    fn millicores(&self) -> Option<u32> {
        let mut nanocores: i128 = 0;
        for container in &self.containers {
            let cpu = container.usage.iter().find(|usage| usage.name == "cpu")?;
            nanocores = nanocores.checked_add(quantity::parse_scaled(text(&cpu.quantity.text), NANOCORES).ok()?)?;
        }
        u32::try_from(nanocores.checked_add(500_000)? / 1_000_000).ok().filter(|_| !self.containers.is_empty())
    }
}

/// A pod whose figure cannot be read is left out.
pub async fn read_list(mut reader: Reader) -> Result<CpuSample, Failure> {
    let (end, mut sample) = (reader.open_list().await?, CpuSample::default());
    while let Some((field, bytes)) = reader.next_in_list(end).await? {
        if field == 2
            && let Ok(pod) = protobuf::decode::<PodMetrics>(bytes)
            && let Some(millicores) = pod.millicores()
        {
            sample.insert(&pod.metadata.namespace, &pod.metadata.name, millicores);
        }
    }
    Ok(sample)
}

/// In one namespace, or in all. It fails with 404 where the cluster has no such API.
pub async fn sample(client: &Client, namespace: Option<&str>) -> Result<CpuSample, Failure> {
    let scope = namespace.map_or_else(String::new, |namespace| format!("/namespaces/{namespace}"));
    let path = format!("/apis/metrics.k8s.io/v1beta1{scope}/pods?labelSelector=spark-role");
    let read = async {
        let request = Request::get(path).header(ACCEPT, protobuf::MEDIA_TYPE);
        read_list(Reader::new(api::send(client, request, Vec::new(), |_| None).await?)).await
    };
    tokio::time::timeout(TIMEOUT, read).await.unwrap_or_else(|_| Err(Failure::unanswered("no answer within 20 s")))
}
