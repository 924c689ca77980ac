//! Applications, summed by namespace, by quota or by user, or each on its own.

use std::collections::{BTreeMap, BTreeSet};

use clap::ValueEnum;
use serde_json::{Value, json};
use sparkquota_footprint::{Limits, Resources};
use sparkquota_history::rfc3339;
use sparkquota_ledger::{AppReport, CpuSample, CpuUse, Millis, QuotaKey};
use sparkquota_reconciler::View;
use sparkquota_reconciler::amounts::{Fill, figures, shown};

use crate::listing::Selected;
use crate::names::state_of;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum By {
    Namespace,
    Quota,
    #[value(alias = "application")]
    App,
    User,
}

/// Fields and their values.
type Names = Vec<(&'static str, String)>;

impl By {
    /// Whether a row has all that counts against its limits.
    pub fn shows_limits(self) -> bool {
        matches!(self, Self::Namespace | Self::Quota)
    }

    fn names(self, namespace: &str, quota: Option<&QuotaKey>, app: Option<&AppReport>) -> Names {
        let namespace = ("namespace", namespace.to_owned());
        match self {
            Self::Namespace => vec![namespace],
            Self::Quota => vec![namespace, ("quota", quota.map_or("<none>", |key| &key.name).to_owned())],
            Self::App => vec![namespace, ("app", app.map(|app| app.title.clone()).unwrap_or_default())],
            Self::User => vec![("user", app.and_then(|app| app.user.as_deref()).unwrap_or("<unknown>").to_owned())],
        }
    }
}

#[derive(Default)]
pub struct Group {
    pub names: Names,
    quotas: BTreeSet<Option<QuotaKey>>,
    pub running: i64,
    pub waiting_apps: i64,
    pub held_executors: i64,
    pub stuck_apps: i64,
    /// When its oldest application was created.
    pub created: Option<Millis>,
    /// Where the group is one application.
    pub app: Option<AppReport>,
    pub used: Resources,
    pub reserved: Resources,
    pub waiting: Resources,
    pub cpu: CpuUse,
    /// Of the quotas that it is charged to, where all of them limit a resource.
    pub hard: Limits,
    /// Whether one of those quotas is in a pool, or is paused.
    pub is_pooled: bool,
    pub is_paused: bool,
}

/// In the order of their names.
pub fn all(view: &View, by: By, selected: &Selected, sample: Option<&CpuSample>) -> Vec<Group> {
    // Applications of one name are told apart by their ids.
    let mut groups: BTreeMap<_, Group> = BTreeMap::new();
    let ledger = view.ledger();
    for app in ledger.apps().filter(|app| selected.has(app.quota.as_ref())) {
        let names = by.names(&app.namespace, app.quota.as_ref(), Some(&app));
        let group = groups.entry((names, (by == By::App).then(|| app.name.clone()))).or_default();
        group.add(&app);
        if let Some(sample) = sample {
            group.cpu.add(ledger.cpu_use(&app.namespace, &app.name, sample));
        }
        if by == By::App {
            group.app = Some(app);
        }
    }
    for key in view.quotas.keys() {
        if by.shows_limits() && selected.has(Some(key)) && !ledger.is_never_chosen(key) {
            let names = by.names(&key.namespace, Some(key), None);
            groups.entry((names, None)).or_default().quotas.insert(Some(key.clone()));
        }
    }
    let mut finished = Vec::new();
    for ((names, _), mut group) in groups {
        for level in group.quotas.iter().flatten().filter_map(|key| ledger.quota_level_report(key)) {
            group.is_pooled |= level.parent.is_some();
            group.is_paused |= level.pause.is_some();
        }
        finished.push(Group { names, hard: group.sum_of_limits(view), ..group });
    }
    finished
}

impl Group {
    pub fn committed(&self) -> Resources {
        &self.used + &self.reserved
    }

    pub fn is_empty(&self) -> bool {
        self.running + self.waiting_apps == 0 && self.committed().is_zero() && self.waiting.is_zero()
    }

    /// `None` if it has no limit.
    pub fn fullest(&self) -> Option<Fill<'_>> {
        Fill::all(&self.hard, &self.committed()).into_iter().next()
    }

    fn sum_of_limits(&self, view: &View) -> Limits {
        let mut sum: Option<Limits> = None;
        for key in &self.quotas {
            let Some(quota) = key.as_ref().and_then(|key| view.quotas.get(key)) else { return Limits::NONE };
            let hard = quota.rules.sharing.at(view.now).hard;
            sum = Some(match sum {
                Some(sum) => sum.iter().filter_map(|(it, amount)| Some((it.clone(), amount + hard.get(it)?))).collect(),
                None => hard,
            });
        }
        sum.unwrap_or_default()
    }

    fn add(&mut self, app: &AppReport) {
        self.quotas.insert(app.quota.clone());
        self.created = Some(self.created.unwrap_or(Millis::MAX).min(app.created));
        self.running += app.totals.running_apps;
        self.waiting_apps += app.totals.waiting_apps;
        self.held_executors += app.totals.held_executors;
        self.stuck_apps += i64::from(app.stuck.is_some());
        self.used += &app.totals.used;
        self.reserved += &app.totals.reserved;
        self.waiting += &app.totals.waiting;
    }

    pub fn data(&self) -> Value {
        let all = |amounts| figures(shown(amounts, &self.hard));
        let mut data = json!({
            "apps": {"running": self.running, "waiting": self.waiting_apps}, "heldExecutors": self.held_executors, "stuckApps": self.stuck_apps,
            "used": all(&self.used), "reserved": all(&self.reserved), "waiting": all(&self.waiting), "hard": figures(self.hard.iter()),
        });
        if let Some(app) = &self.app {
            data["id"] = json!(app.name.id);
            data["user"] = json!(app.user.as_deref());
            data["quota"] = json!(app.quota.as_ref().map(|key| &*key.name));
            data["created"] = rfc3339(app.created).into();
            data["state"] = state_of(app).into();
        }
        if let Some(percent) = self.cpu.percent() {
            data["cpuUsedPercent"] = ((percent * 10.0).round() / 10.0).into();
        }
        for (field, name) in &self.names {
            data[field] = name.as_str().into();
        }
        data
    }
}
