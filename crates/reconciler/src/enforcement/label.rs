//! The label and the annotations on an enforcing namespace.

use std::collections::BTreeSet;

use kube::Client;
use serde_json::json;
use sparkquota_footprint::marks;

use crate::View;
use crate::api::{self, Failure};
use crate::watch::NamespaceMarks;

/// `None` if no quota enforces there.
pub(super) fn wanted(view: &View, namespace: &str) -> Option<NamespaceMarks> {
    let (mut names, mut keys) = (BTreeSet::new(), BTreeSet::new());
    for (key, rules) in view.quotas_in_force(namespace) {
        names.extend(rules.enforce.then_some(&*key.name));
        let selected = rules.selector.iter().flat_map(|selector| &selector.0);
        keys.extend(selected.map(|requirement| requirement.key.as_str()).chain(rules.per_user.label.as_deref()));
    }
    let [quotas, quota_labels] = [names, keys].map(|words| Vec::from_iter(words).join(","));
    (!quotas.is_empty()).then(|| NamespaceMarks {
        since: view.gated_since(namespace).or(Some(view.now)),
        quotas,
        quota_labels,
    })
}

/// `None` takes them off.
pub(super) async fn label(client: &Client, namespace: &str, wanted: Option<NamespaceMarks>) -> Result<(), Failure> {
    let since = wanted.as_ref().and_then(|wanted| wanted.since).map(|since| (since / 1000).to_string());
    let quota_labels = wanted.as_ref().map(|wanted| &wanted.quota_labels).filter(|keys| !keys.is_empty());
    let quotas = wanted.as_ref().map(|wanted| &wanted.quotas);
    let patch = json!({"metadata": {
        "labels": {marks::ENFORCE_LABEL: wanted.as_ref().map(|_| "true")},
        "annotations": {marks::ENFORCED_SINCE: since, marks::QUOTAS: quotas, marks::QUOTA_LABELS: quota_labels},
    }});
    api::patch(client, &format!("/api/v1/namespaces/{namespace}?fieldManager=sparkquota"), api::MERGE_PATCH, &patch)
        .await
        .map(drop)
}
