//! Whether an operator runs. Without one, statuses are old and held pods stay held.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{Api, Client};
use sparkquota_history::rfc3339;
use sparkquota_ledger::Millis;
use sparkquota_reconciler::api::Failure;
use sparkquota_reconciler::{Record, lease};

use crate::dates;

/// A quota in which something runs or waits is written each minute.
const OLD_AFTER: Millis = 150_000;

pub enum Leader {
    Never,
    Leads { holder: String, namespace: String, version: Option<String> },
    Gone { namespace: String, seconds_ago: i64 },
}

pub async fn find(client: &Client) -> Result<Leader, Failure> {
    let Some(namespace) = lease::find_namespace(client).await? else { return Ok(Leader::Never) };
    let lease = Api::<Lease>::namespaced(client.clone(), &namespace).get_opt(lease::NAME).await?;
    let lease = lease.unwrap_or_default();
    let version = lease.metadata.annotations.unwrap_or_default().remove(lease::VERSION);
    let spec = lease.spec.unwrap_or_default();
    let lasts = SignedDuration::from_secs(spec.lease_duration_seconds.unwrap_or(0).into());
    let age = spec.renew_time.map_or(SignedDuration::MAX, |renewed| Timestamp::now().duration_since(renewed.0));
    Ok(match spec.holder_identity {
        Some(holder) if age < lasts && !holder.is_empty() => Leader::Leads { holder, namespace, version },
        _ => Leader::Gone { namespace, seconds_ago: age.as_secs() },
    })
}

/// `None` if nothing shows that the status is old.
pub fn last_written(record: &Record) -> Option<String> {
    let as_of = record.meter.as_ref()?.as_of;
    (record.is_busy && dates::now() - as_of > OLD_AFTER).then(|| rfc3339(as_of))
}

/// A sentence, if there is a sign that no operator runs. A tenant may not read the lease, and goes by the statuses.
pub async fn sign_of_absence(client: &Client, mut records: impl Iterator<Item = &Record>) -> Option<String> {
    let sign = match find(client).await {
        Ok(Leader::Leads { .. }) => return None,
        Ok(_) => "No operator is running".to_owned(),
        Err(_) => format!(
            "No operator seems to be running: the quota was last written at {}",
            records.find_map(last_written)?
        ),
    };
    Some(format!("{sign}. Its status is old, and held pods stay held. Run `kubectl sparkquota doctor`."))
}
