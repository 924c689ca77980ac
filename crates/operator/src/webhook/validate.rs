//! Warns of what will go wrong, and refuses what may not wait. It reads the ledger, and so may block.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};
use sparkquota_footprint::launcher::{Declared, Inspection, Kind, Object};
use sparkquota_footprint::pod::{PodSpec, PodStatus};
use sparkquota_footprint::{Resources, Uid, marks};
use sparkquota_ledger::{Outlook, QuotaKey, Reason, Resize, Sharing};
use sparkquota_reconciler::{PoolObject, QuotaObject, Shared};

use super::review::Request;

/// Within this time the watch shows what was allowed, or something else has refused it.
const SHOWS_WITHIN: Duration = Duration::from_secs(10);
/// `kubectl apply` sends a pool and its members within moments, and the watch may not have shown the pool yet.
const POOL_SHOWS_WITHIN: Duration = Duration::from_millis(50);

pub struct Validator {
    shared: Arc<Shared>,
    resizes: Mutex<Vec<(Instant, Resize)>>,
    /// The applications lately let into a quota with `whenFull: Reject`.
    accepted: Mutex<Vec<(Instant, Declared)>>,
}

fn allow(warnings: Vec<String>) -> Value {
    json!({"allowed": true, "warnings": warnings})
}

fn refuse(message: &str, warnings: Vec<String>) -> Value {
    json!({"allowed": false, "warnings": warnings, "status": {"code": 403, "reason": "Forbidden", "message": message}})
}

fn size_of(pod: &Object) -> Option<Resources> {
    pod.spec::<PodSpec>().ok()?.requests(&PodStatus::default()).ok()
}

impl Validator {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, resizes: Mutex::default(), accepted: Mutex::default() }
    }

    pub fn answer(&self, request: &mut Request) -> Value {
        request.object.metadata.namespace.clone_from(&request.namespace);
        match (request.launcher_kind(), request.kind.kind.as_str()) {
            (Some(kind), _) if (kind.predicts)(&request.object) => self.application(kind, request),
            (None, "SparkQuota") => allow(self.quota_warnings(&request.object, request.old_object.as_ref())),
            (None, "SparkQuotaPool") => allow(self.pool_warnings(&PoolObject::of(&request.object).rules.sharing)),
            (None, "Pod") => match self.resize(request) {
                Ok(()) => allow(Vec::new()),
                Err(why) => refuse(&format!("exceeded SparkQuota: {why}"), Vec::new()),
            },
            _ => allow(Vec::new()),
        }
    }

    fn application(&self, kind: &Kind, request: &Request) -> Value {
        let Inspection { declared, estimate, timeouts, .. } = kind.inspect(&request.object);
        let mut warnings = Vec::new();
        for hazard in estimate.map(|estimate| estimate.hazards).unwrap_or_default().iter().take(5) {
            warnings.push(format!("This application will fail. {hazard}."));
        }
        if let Err(bad) = &declared.footprint {
            warnings.push(format!("This application cannot be sized, and will likely fail. {bad}."));
        }

        let would_run = request.old_object.is_none() && declared.asks_to_run();
        let outlook = self.foresee(declared, would_run && !request.dry_run);
        let Some(outlook) = outlook.filter(|outlook| outlook.enforced) else { return allow(warnings) };
        for timeout in timeouts {
            warnings.push(format!("This application may have to wait in quota {}. {timeout}.", outlook.quota));
        }
        let Some(wait) = outlook.wait else { return allow(warnings) };
        if wait.reason == Reason::NeverFits {
            warnings.push(format!("This application {wait}"));
        }
        if outlook.rejects_when_full && would_run {
            return refuse(
                &format!("its SparkQuota has whenFull: Reject, and it would have to wait: {wait}"),
                warnings,
            );
        }
        allow(warnings)
    }

    /// One that will be let in counts at once, so that a burst cannot pass before the watch shows its first.
    fn foresee(&self, declared: Declared, will_run: bool) -> Option<Outlook> {
        let mut accepted = self.accepted.lock();
        let mut ledger = self.shared.ledger()?;
        accepted.retain(|(at, earlier)| at.elapsed() < SHOWS_WITHIN && !ledger.has_seen(earlier));
        let earlier: Vec<_> = accepted.iter().map(|(_, earlier)| earlier.clone()).collect();
        let outlook = ledger.foresee_after(&declared, &earlier)?;
        if will_run && outlook.rejects_when_full && outlook.wait.is_none() {
            accepted.push((Instant::now(), declared));
        }
        Some(outlook)
    }

    fn quota_warnings(&self, object: &Object, old: Option<&Object>) -> Vec<String> {
        let (key, quota) = (QuotaKey::new(&object.metadata.namespace, &object.metadata.name), QuotaObject::of(object));
        let rules = &quota.rules;
        let mut warnings = if rules.enforce { self.pool_warnings(&rules.sharing) } else { Vec::new() };
        if old.is_some_and(|old| quota.departs_from_template(&QuotaObject::of(old))) {
            warnings.push(format!(
                "Template {} keeps this quota, and undoes edits. Edit the template, or remove the label {} to keep yours.",
                key.name, marks::TEMPLATE
            ));
        }
        if let Some((winner, loser)) = self.shared.ledger().and_then(|ledger| ledger.shadowing(&key, rules)) {
            warnings.push(format!(
                "Quota {winner} takes every new application that quota {loser} could; give them different selectors."
            ));
        }
        warnings
    }

    fn pool_warnings(&self, sharing: &Sharing) -> Vec<String> {
        let Some(pool) = &sharing.parent else { return Vec::new() };
        let is_missing = || self.shared.ledger().is_some_and(|ledger| !ledger.has_pool(pool));
        if is_missing() {
            std::thread::sleep(POOL_SHOWS_WITHIN);
        }
        if !is_missing() {
            return Vec::new();
        }
        let has_a_limit = self.shared.ledger().is_some_and(|ledger| !sharing.at(ledger.now()).hard.is_empty());
        let meanwhile = if has_a_limit { "only its own limits apply" } else { "one application runs at a time" };
        vec![format!("Pool {pool:?} does not exist. Until it does, {meanwhile}.")]
    }

    fn resize(&self, request: &Request) -> Result<(), String> {
        let (Some(size), Some(pod)) = (size_of(&request.object), Uid::parse(&request.object.metadata.uid)) else {
            return Err("the pod's size cannot be read.".to_owned());
        };
        let mut allowed = self.resizes.lock();
        allowed.retain(|(at, _)| at.elapsed() < SHOWS_WITHIN);
        let earlier: Vec<_> = allowed.iter().map(|(_, resize)| resize.clone()).collect();
        let resize = Resize { pod, size };
        self.shared.ledger().ok_or("the operator is not ready; try again.")?.check_resize(&resize, &earlier)?;
        if !request.dry_run {
            allowed.retain(|(_, earlier)| earlier.pod != pod);
            allowed.push((Instant::now(), resize));
        }
        Ok(())
    }
}
