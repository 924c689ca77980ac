//! `doctor`: follows an installation from its CRDs to a pod's gate.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client};
use serde::Serialize;
use serde_json::json;
use sparkquota_crd::{LevelStatus, SparkQuotaArchive, SparkQuotaTemplateStatus};
use sparkquota_footprint::launcher::{Object, apache};
use sparkquota_footprint::marks;

use sparkquota_reconciler::api::Failure;

use sparkquota_reconciler::{ConditionKind as Kind, QuotaObject, Source, find_gate};

use crate::cluster::{Access, Cluster};
use crate::leader::{self, Leader};
use crate::output::{Format, Verdict, printable};

const GUARDS: [&str; 8] =
    ["controls", "endings", "deletions", "new-pods", "pod-edits", "fence", "applications", "namespaces"];
/// One failure or two shows a broken webhook; each further one would wait for its timeout.
const NAMESPACES_TRIED: usize = 3;
const REINSTALL: &str = "Install or upgrade the Helm chart, or apply manifests/install.yaml.";

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Ok,
    /// The caller may not look.
    Skipped,
    Failed,
}

#[derive(Serialize)]
struct Check {
    check: String,
    verdict: Outcome,
    found: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    mend: Option<&'static str>,
}

/// What was found, and how to mend it if it is wrong.
type Checked = Result<(String, Option<&'static str>), Failure>;

fn check(name: impl Into<String>, checked: Checked) -> Check {
    let (verdict, found, mend) = match checked {
        Ok((found, None)) => (Outcome::Ok, found, None),
        Ok((found, mend)) => (Outcome::Failed, found, mend),
        Err(failure) if failure.is(403) => (Outcome::Skipped, failure.message, None),
        Err(failure) => (Outcome::Failed, failure.message, Some("Check the kubeconfig and the API server.")),
    };
    Check { check: name.into(), verdict, found, mend }
}

async fn leader(client: &Client) -> Checked {
    let mend = Some("See why its pods do not run: kubectl describe pods -A -l app.kubernetes.io/name=sparkquota");
    Ok(match leader::find(client).await? {
        Leader::Never => ("no operator has ever led".to_owned(), mend),
        Leader::Leads { holder, namespace, .. } => (format!("{holder} leads, in namespace {namespace}"), None),
        Leader::Gone { namespace, seconds_ago } => {
            (format!("no operator leads; the lease in namespace {namespace} was renewed {seconds_ago} s ago"), mend)
        }
    })
}

/// In every namespace that the caller may see, unless one is named.
async fn spark_outside_quotas(access: &Access, cluster: &Cluster) -> Checked {
    const MOST_NAMED: usize = 5;
    let everywhere = cluster.within(access.namespace.clone());
    let (observer, scope) = match everywhere.observe().await {
        Ok(observer) => (observer, everywhere.scope()),
        Err(_) => match cluster.observe().await {
            Ok(observer) => (observer, cluster.scope()),
            Err(error) => return Err(error.downcast().unwrap_or_else(|other| Failure::unanswered(other.to_string()))),
        },
    };
    let ledger = observer.view.ledger();
    let mut found: Vec<_> = ledger.unmatched().filter(|(_, totals, _)| totals.running_apps > 0).collect();
    found.sort_by_key(|(namespace, totals, _)| (std::cmp::Reverse(totals.used.cpu), *namespace));
    if found.is_empty() {
        return Ok((format!("none{scope}"), None));
    }
    let mut named: Vec<_> =
        found.iter().take(MOST_NAMED).map(|(name, it, _)| format!("{} in {name}", it.running_apps)).collect();
    named.extend(
        (found.len() > MOST_NAMED).then(|| format!("and some in {} more namespaces", found.len() - MOST_NAMED)),
    );
    let mend =
        "Apply a SparkQuota there, or a SparkQuotaTemplate for all; `kubectl sparkquota top -A` shows their size.";
    Ok((format!("applications run with no limit: {}", named.join(", ")), Some(mend)))
}

async fn policies(client: &Client, names: &[&str]) -> Checked {
    let policies = Api::<ValidatingAdmissionPolicy>::all(client.clone());
    let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(client.clone());
    for name in names.iter().map(|name| format!("sparkquota-{name}")) {
        if policies.get_metadata_opt(&name).await?.is_none() {
            return Ok((format!("validatingadmissionpolicies/{name} is missing"), Some(REINSTALL)));
        }
        if bindings.get_metadata_opt(&name).await?.is_none() {
            return Ok((format!("validatingadmissionpolicybindings/{name} is missing"), Some(REINSTALL)));
        }
    }
    Ok(("in place".to_owned(), None))
}

/// Sends an executor through admission without storing it.
async fn gates_a_pod(client: &Client, namespace: &str) -> Checked {
    let resources = json!({"limits": {"cpu": "1m", "memory": "1Mi"}});
    let restricted = json!({"allowPrivilegeEscalation": false, "runAsNonRoot": true, "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}});
    let pod = json!({
        "metadata": {"generateName": "sparkquota-doctor-", "labels": {marks::SPARK_ROLE: "executor"}},
        "spec": {"containers": [{"name": "spark", "image": "spark", "resources": resources, "securityContext": restricted}]},
    });
    let pod: Pod = serde_json::from_value(pod).map_err(|error| Failure::caused_by(&error))?;
    let options = PostParams { dry_run: true, ..PostParams::default() };
    let admitted = Api::namespaced(client.clone(), namespace).create(&options, &pod).await?;
    let gates = admitted.spec.and_then(|spec| spec.scheduling_gates).unwrap_or_default();
    Ok(match gates.iter().any(|gate| gate.name == marks::GATE) {
        true => ("a new executor would be gated".to_owned(), None),
        false => (
            "a new executor would skip the queue".to_owned(),
            Some(
                "The API server must reach the operator's Service on its webhook port; check its pods, network policies and firewalls.",
            ),
        ),
    })
}

/// Apache's operator serves `v1` from 0.5 on, and only that version is read. `None` if it is not installed.
async fn apaches_version(client: &Client) -> Option<Checked> {
    let kind = &apache::APPLICATION;
    let group = match client.list_api_groups().await {
        Ok(list) => list.groups.into_iter().find(|group| group.name == kind.group)?,
        Err(error) => return Some(Err(error.into())),
    };
    Some(Ok(if group.versions.iter().any(|served| served.version == kind.version) {
        (format!("serves {}", kind.api_version()), None)
    } else {
        let found = "is older than 0.5, so its applications count only once they have pods";
        (found.to_owned(), Some("Upgrade it to 0.5 or later."))
    }))
}

fn conditions(name: &str, object: &Object) -> Vec<Check> {
    let status: LevelStatus = object.status().unwrap_or_default();
    if status.observed_generation != Some(object.metadata.generation) {
        return vec![check(
            name,
            Ok(("its status is older than its spec".to_owned(), Some("Check the operator's log."))),
        )];
    }
    let troubles = status.conditions.iter().filter_map(|condition| {
        let kind =
            Kind::named(&condition.type_).filter(|kind| kind.is_trouble(&condition.status, &condition.reason))?;
        let mend = match kind {
            Kind::Ready | Kind::Oversubscribed => "Correct its spec.",
            Kind::Enforcing => {
                "See docs/platforms.md if the gate is there and cannot be reached. Else upgrade the chart."
            }
            Kind::PiledUp => "Have its owner set that, for instance to 150.",
            Kind::Overlap => "See docs/enforcing.md, beside a ResourceQuota.",
            Kind::Bypassed => "Keep two replicas running, or gate by policy. The pods need nothing.",
            Kind::Unsizable => "Have its owner correct it; `kubectl sparkquota estimate` checks a file.",
            // A full quota is no fault of the installation.
            Kind::Paused | Kind::Stuck | Kind::NearLimit | Kind::Exceeded | Kind::BudgetSpent | Kind::Starved => {
                return None;
            }
        };
        Some(check(name, Ok((condition.message.clone(), Some(mend)))))
    });
    troubles.collect()
}

fn template_conditions(template: &Object) -> Option<Check> {
    let status: SparkQuotaTemplateStatus = template.status().unwrap_or_default();
    let not_ready = status.conditions.into_iter().find(|it| it.type_ == Kind::Ready.name() && it.status == "False")?;
    Some(check(format!("template {}", template.metadata.name), Ok((not_ready.message, Some("Correct its spec.")))))
}

pub async fn run(access: &Access, format: Format) -> Result<Verdict> {
    let cluster = access.connect().await?;
    let client = &cluster.client;
    let quotas = match cluster.list(Source::Quotas, None).await {
        Ok(quotas) if access.namespace.is_none() => quotas,
        _ => cluster.list(Source::Quotas, cluster.namespace.as_deref()).await?,
    };
    let pools = cluster.list(Source::Pools, None).await;
    let archives = Api::<SparkQuotaArchive>::all(client.clone()).list_metadata(&ListParams::default().limit(1)).await;
    let has_history = !archives.map_err(Failure::from).is_err_and(|failure| failure.is(404));
    let installed = quotas.is_some() && !matches!(pools, Ok(None)) && has_history;
    let mut checks = vec![check(
        "CRDs",
        Ok(if installed { ("installed".to_owned(), None) } else { ("not installed".to_owned(), Some(REINSTALL)) }),
    )];
    let operator = check("operator", leader(client).await);
    let is_led = operator.verdict != Outcome::Failed;
    checks.push(operator);
    checks.push(check("check of amounts", policies(client, &["amounts"]).await));
    checks.extend(apaches_version(client).await.map(|checked| check("Apache's Spark operator", checked)));

    let (quotas, pools) = (quotas.unwrap_or_default(), pools.ok().flatten().unwrap_or_default());
    let enforcing: BTreeSet<_> = quotas
        .iter()
        .filter(|quota| QuotaObject::of(quota).rules.enforce)
        .map(|quota| &quota.metadata.namespace)
        .collect();
    if !enforcing.is_empty() {
        let gate = find_gate(client).await.map(|gate| match gate {
            Some(gate) => (format!("added by {gate}"), None),
            None => ("neither a webhook nor a policy is registered".to_owned(), Some(REINSTALL)),
        });
        checks.extend([check("gate", gate), check("guards", policies(client, &GUARDS).await)]);
    }
    for namespace in enforcing.iter().take(NAMESPACES_TRIED) {
        checks.push(check(format!("namespace {namespace}"), gates_a_pod(client, namespace).await));
    }
    if enforcing.len() > NAMESPACES_TRIED {
        let (name, left) = ("other namespaces".to_owned(), enforcing.len() - NAMESPACES_TRIED);
        let found = format!("those {NAMESPACES_TRIED} are a sample; {left} more were not tried. Use -n NAMESPACE");
        checks.push(Check { check: name, verdict: Outcome::Skipped, found, mend: None });
    }
    checks.push(check("Spark outside any quota", spark_outside_quotas(access, &cluster).await));
    let before = checks.len();
    checks.extend(
        quotas.iter().flat_map(|quota| {
            conditions(&format!("quota {}/{}", quota.metadata.namespace, quota.metadata.name), quota)
        }),
    );
    checks.extend(pools.iter().flat_map(|pool| conditions(&format!("pool {}", pool.metadata.name), pool)));
    let templates = cluster.list(Source::Templates, None).await.ok().flatten().unwrap_or_default();
    checks.extend(templates.iter().flat_map(template_conditions));
    let last_written = quotas.iter().find_map(|quota| leader::last_written(&QuotaObject::of(quota).record));
    if installed && (!is_led || last_written.is_some()) {
        let since = last_written.map(|time| format!("; one was last written at {time}")).unwrap_or_default();
        let found = format!("no operator keeps them, so their figures and conditions are old{since}");
        checks.push(check("statuses", Ok((found, Some("Get the operator running.")))));
    } else if checks.len() == before && installed {
        checks.push(check(
            "statuses",
            Ok((format!("{} quota(s) and {} pool(s) are current", quotas.len(), pools.len()), None)),
        ));
    }

    let line = |check: &Check| {
        let verdict = match check.verdict {
            Outcome::Ok => "ok",
            Outcome::Skipped => "skipped",
            Outcome::Failed => "FAILED",
        };
        let mend = check.mend.map(|mend| format!("{:9}{mend}\n", "")).unwrap_or_default();
        format!("{verdict:9}{}: {}\n{mend}", check.check, printable(&check.found))
    };
    format.print(&json!({"items": checks}), || Ok(checks.iter().map(line).collect()))?;
    Ok(Verdict::problem_if(checks.iter().any(|check| check.verdict == Outcome::Failed)))
}
