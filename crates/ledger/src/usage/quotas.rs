//! All quotas, and which of them an application is charged to.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use slotmap::SlotMap;
use sparkquota_footprint::Labels;
use sparkquota_footprint::launcher::Declared;

use super::quota::Quota;
use super::workloads::{App, Pod, Workloads};
use crate::model::{HashMap, Millis, QuotaId, QuotaKey, QuotaRules};

#[derive(Default)]
pub(crate) struct Quotas {
    quotas: SlotMap<QuotaId, Quota>,
    /// Each sorted by name. Most namespaces have one, for which a map would take 300 bytes.
    namespaces: HashMap<Arc<str>, Vec<QuotaId>>,
}

impl Index<QuotaId> for Quotas {
    type Output = Quota;
    fn index(&self, id: QuotaId) -> &Quota {
        &self.quotas[id]
    }
}

impl IndexMut<QuotaId> for Quotas {
    fn index_mut(&mut self, id: QuotaId) -> &mut Quota {
        &mut self.quotas[id]
    }
}

impl Quotas {
    pub fn iter(&self) -> impl Iterator<Item = (QuotaId, &Quota)> {
        self.quotas.iter()
    }

    pub fn contains(&self, id: QuotaId) -> bool {
        self.quotas.contains_key(id)
    }

    pub fn find(&self, key: &QuotaKey) -> Option<QuotaId> {
        self.named(&key.namespace, &key.name)
    }

    fn named(&self, namespace: &str, name: &str) -> Option<QuotaId> {
        let quotas = self.namespaces.get(namespace)?;
        quotas.binary_search_by_key(&name, |id| &self[*id].key().name).ok().map(|at| quotas[at])
    }

    /// By name.
    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = QuotaId> + use<'_> {
        self.namespaces.get(namespace).into_iter().flatten().copied()
    }

    pub(super) fn insert(&mut self, make: impl FnOnce(QuotaId) -> Quota) -> QuotaId {
        let id = self.quotas.insert_with_key(make);
        let key = self.quotas[id].key();
        let neighbours = self.namespaces.entry(key.namespace.clone()).or_default();
        neighbours.insert(neighbours.partition_point(|other| self.quotas[*other].key() < key), id);
        id
    }

    pub(super) fn remove(&mut self, id: QuotaId) {
        let Some(quota) = self.quotas.remove(id) else { return };
        let key = quota.key();
        if let Some(quotas) = self.namespaces.get_mut(&key.namespace) {
            quotas.retain(|other| *other != id);
            if quotas.is_empty() {
                self.namespaces.remove(&key.namespace);
            }
        }
    }

    /// A released application stays with the quota stamped on it, for as long as that one enforces.
    pub(super) fn charged_for(&self, app: &App, lead: Option<&Pod>) -> Option<QuotaId> {
        if app.is_other_pods() {
            return self.in_namespace(app.namespace()).find(|id| self[*id].rules().count_other_pods);
        }
        if let Some(stamp) = lead.and_then(|lead| lead.stamp.as_ref())
            && let Some(id) = self.named(app.namespace(), &stamp.quota)
            && self[id].rules().enforce
            && !self.has_given_way(id)
        {
            return Some(id);
        }
        let labels = [app.declared().map(|declared| &declared.labels), lead.map(|lead| &lead.shape().labels)];
        self.matching(app.namespace(), labels, lead)
    }

    /// A template's quota is out of force from the moment that a team has its own, though it is deleted only later.
    fn has_given_way(&self, id: QuotaId) -> bool {
        self[id].rules().is_from_template && self.neighbours(self[id].key()).any(|(_, rules)| rules.is_teams_own())
    }

    /// The first by name whose selector matches, else the first by name without one.
    ///
    /// Among those without, one that is younger than the application comes last, so that a new quota takes no running
    /// job and frees no queue. A held one goes to any that enforces, since that may be its own quota, created again.
    pub fn matching(&self, namespace: &str, labels: [Option<&Labels>; 2], lead: Option<&Pod>) -> Option<QuotaId> {
        let rank = |id: QuotaId| {
            let (rules, Some(lead)) = (self[id].rules(), lead) else { return Millis::MIN };
            // Creation times are whole seconds, and a quota of the application's own second counts as younger.
            let is_older = rules.created < lead.age.created_at();
            if is_older || (rules.enforce && lead.state.is_gated()) { Millis::MIN } else { rules.created }
        };
        let mut without_selector = None;
        for id in self.in_namespace(namespace).filter(|id| !self.has_given_way(*id)) {
            match &self[id].rules().selector {
                Some(selector) if labels.iter().flatten().any(|labels| selector.matches(labels)) => return Some(id),
                None if without_selector.is_none_or(|first| rank(id) < rank(first)) => without_selector = Some(id),
                _ => {}
            }
        }
        without_selector
    }

    /// The quota that takes every new application that this one could match.
    pub fn shadowed_by(&self, id: QuotaId) -> Option<&QuotaKey> {
        let ours = (self[id].key(), self[id].rules());
        self.neighbours(ours.0).find(|rival| shadows(*rival, ours)).map(|(key, _)| key)
    }

    /// If a quota had these rules: one that would shadow another, and that other.
    pub fn shadowing(&self, key: &QuotaKey, rules: &QuotaRules) -> Option<(QuotaKey, QuotaKey)> {
        for rival in self.neighbours(key) {
            if shadows(rival, (key, rules)) {
                return Some((rival.0.clone(), key.clone()));
            }
            if shadows((key, rules), rival) {
                return Some((key.clone(), rival.0.clone()));
            }
        }
        None
    }

    /// The other quotas of its namespace.
    fn neighbours<'a>(&'a self, key: &QuotaKey) -> impl Iterator<Item = (&'a QuotaKey, &'a QuotaRules)> {
        let all = self.in_namespace(&key.namespace).map(|id| (self[id].key(), self[id].rules()));
        all.filter(move |(other, _)| *other != key)
    }
}

fn shadows((rival, theirs): (&QuotaKey, &QuotaRules), (key, ours): (&QuotaKey, &QuotaRules)) -> bool {
    // That is a takeover, and no mistake.
    if (theirs.is_from_template && ours.selector.is_none()) || (ours.is_from_template && theirs.selector.is_none()) {
        return false;
    }
    match (&theirs.selector, &ours.selector) {
        (Some(theirs), Some(ours)) => rival < key && theirs.covers(ours),
        (Some(theirs), None) => theirs.0.is_empty(),
        (None, Some(_)) => false,
        (None, None) => rival < key,
    }
}

/// The quota's `perUser.label` if the application has it, and else whoever submitted it.
pub(super) fn user_of<'a>(
    workloads: &'a Workloads,
    rules: Option<&QuotaRules>,
    declared: Option<&'a Declared>,
    lead: Option<&'a Pod>,
) -> Option<&'a str> {
    if let Some(key) = rules.and_then(|rules| rules.per_user.label.as_deref()) {
        let labels = [declared.map(|declared| &declared.labels), lead.map(|lead| &lead.shape().labels)];
        if let Some(user) = labels.into_iter().flatten().find_map(|labels| labels.get(key)) {
            return Some(user);
        }
    }
    let Some(declared) = declared else {
        // On a pod that missed the gate, nobody has checked the name, so no user's limits may depend on it.
        let is_checked = |lead: &&Pod| lead.stamp.is_some() || lead.state.is_gated() || lead.shape().lifted.is_some();
        return lead.filter(|lead| is_checked(lead) || rules.is_none_or(|it| !it.enforce))?.shape().user.as_deref();
    };
    // A schedule's runs are created by the Spark operator's service account, on behalf of the schedule's author.
    if declared.user.as_ref().is_none_or(|user| user.starts_with("system:serviceaccount:"))
        && let Some(author) = workloads.schedule_of(declared).and_then(|schedule| schedule.user.as_deref())
    {
        return Some(author);
    }
    declared.user.as_deref()
}
