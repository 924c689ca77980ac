//! Our labels and stamps on a driver, apart from those of its release. Each is tried once.

use serde_json::{Value, json};
use sparkquota_footprint::launcher::submit;
use sparkquota_footprint::{Lent, marks};
use sparkquota_ledger::{Mark, PodRef};

use super::{JobResult, paths};
use crate::api;
use crate::health::WriteKind;
use crate::leader_client::LeaderClient;

const LONGEST_LABEL: usize = 63;

/// With its content type.
fn patch(pod: &PodRef, mark: &Mark) -> (&'static str, Value) {
    let uid = pod.uid.to_string();
    let (reason, quota, order, footprint) = match mark {
        Mark::Lent(lent) => {
            let annotations = json!({marks::LENT: lent.map(Lent::name)});
            return (api::MERGE_PATCH, json!({"metadata": {"uid": uid, "annotations": annotations}}));
        }
        Mark::Waiting { reason, quota, order, footprint } => (reason, quota, order, footprint),
    };
    let add = |map: &str, key: &str, value: &str| json!({"op": "add", "path": format!("/metadata/{map}/{}", key.replace('/', "~1")), "value": value});
    let mut steps = vec![
        json!({"op": "test", "path": "/metadata/uid", "value": uid}),
        json!({"op": "test", "path": "/spec/schedulingGates", "value": [{"name": marks::GATE}]}),
        add("labels", marks::WAITING, reason.name()),
        add("annotations", marks::ORDER, &order.to_string()),
    ];
    steps.extend((quota.len() <= LONGEST_LABEL).then(|| add("labels", marks::WAITING_IN, quota)));
    steps.extend(footprint.as_ref().map(|it| add("annotations", marks::EXECUTORS, &submit::stamp_of(it))));
    (api::JSON_PATCH, steps.into())
}

pub(super) async fn write(leader: LeaderClient, pod: PodRef, mark: Mark) -> JobResult {
    let (kind, patch) = patch(&pod, &mark);
    let path = paths::edit(&pod, &leader);
    let write = async {
        match api::patch(&leader.client, &path, kind, &patch).await {
            // The pod has gone, or has been released.
            Err(failure) if [404, 409, 422].into_iter().any(|code| failure.is(code)) => Ok(()),
            outcome => outcome.map(drop),
        }
    };
    if let Err(failure) = leader.write(WriteKind::Mark, write).await {
        tracing::warn!(namespace = %pod.namespace, pod = %pod.name, %failure, "cannot mark a driver");
    }
    JobResult::default()
}
