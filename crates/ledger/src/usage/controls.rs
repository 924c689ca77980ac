//! What applies to one application: its quota's limits, a boost or a cap, and whether it is idle.

use sparkquota_footprint::Limits;
use sparkquota_footprint::launcher::Declared;

use super::account::{Account, Terms};
use super::{App, Usage};
use crate::model::{AppId, Cap, Control, Millis, QuotaId, QuotaRules, RunKey};

/// An entry may outlast its application, and another may then take that id.
fn is_for(control: &Control, app: &App) -> bool {
    control.uid.is_none_or(|uid| match app.declared() {
        Some(declared) => declared.uid == uid,
        None => app.run(&RunKey::Owner(uid)).is_some(),
    })
}

pub(super) fn boost<'a>(rules: &'a QuotaRules, app: &App) -> Option<&'a Control> {
    rules.boosts.get(&*app.name().id).filter(|boost| is_for(boost, app))
}

fn cap<'a>(rules: &'a QuotaRules, app: &App) -> Option<&'a Cap> {
    rules.caps.get(&*app.name().id).filter(|cap| is_for(&cap.control, app))
}

impl Usage {
    /// `None` if the application is gone, or no quota enforces on it.
    pub fn enforced_rules(&self, app: AppId) -> Option<&QuotaRules> {
        Some(self.quotas[self.quota_of(app)?].rules()).filter(|rules| rules.enforce)
    }

    pub fn boost_of(&self, id: AppId) -> Option<&Control> {
        boost(self.enforced_rules(id)?, &self.workloads[id])
    }

    pub fn cap_of(&self, id: AppId) -> Option<&Cap> {
        cap(self.enforced_rules(id)?, &self.workloads[id])
    }

    /// Since when all its executors have been idle.
    pub fn idle_since(&self, quota: QuotaId, app: &App) -> Option<Millis> {
        let idle = &self.quotas[quota].queue_state().idle;
        let since = idle[idle.binary_search_by_key(&&app.name().id, |idle| &idle.id).ok()?].since;
        let pods = self.workloads.pods();
        // A later run of the same name has yet to be sampled.
        (pods[app.lead(pods)?].age.created_at() <= since).then_some(since)
    }

    /// `app` is `None` for one that is only imagined.
    pub(super) fn with_terms(
        &self,
        quota: QuotaId,
        user: &str,
        declared: Option<&Declared>,
        app: Option<AppId>,
        assess: impl FnOnce(&Terms) -> Account,
    ) -> Account {
        let (rules, level) = (self.quotas[quota].rules(), &self.tree[self.quotas[quota].level()]);
        let real = app.map(|id| &self.workloads[id]);

        let terms = Terms {
            gang: rules.gang,
            stated_minimum: declared.and_then(|declared| self.workloads.stated_minimum(declared)),
            ceiling: level.ceiling(),
            floor_ceiling: level.floor_ceiling(),
            is_refused: app.is_some_and(|app| self.refused.contains(&app)),
            is_taking_back: app.is_some_and(|app| self.taking_back.contains(&app)),
            is_paused: level.paused_by().is_some(),
            is_boosted: real.is_some_and(|app| boost(rules, app).is_some()),
            is_idle: real.is_some_and(|app| self.idle_since(quota, app).is_some()),
            cap: real.and_then(|app| cap(rules, app)).map(|cap| cap.executors),
        };
        let own = own_limits(rules, user);
        if own.is_empty() {
            return assess(&terms);
        }
        let (ceiling, floor_ceiling) = (own.clone().tightest(terms.ceiling), own.tightest(terms.floor_ceiling));
        assess(&Terms { ceiling: &ceiling, floor_ceiling: &floor_ceiling, ..terms })
    }
}

/// The most that `perApp` and `perUser` allow one application. `user` is empty if it is unknown.
pub(crate) fn own_limits(rules: &QuotaRules, user: &str) -> Limits {
    rules.per_user.terms(Some(user).filter(|it| !it.is_empty())).hard.tightest(&rules.per_app)
}
