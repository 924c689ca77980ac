//! The templates, the namespaces that they choose from, and what each namespace should have.

use std::collections::{BTreeMap, BTreeSet};

use sparkquota_ledger::{Millis, QuotaKey};

use super::View;
use crate::spec::TemplateObject;
use crate::watch::{NamespaceFacts, Source};

#[derive(Default)]
pub(crate) struct Templates {
    by_name: BTreeMap<String, Box<TemplateObject>>,
    namespaces: BTreeMap<String, NamespaceFacts>,
    deleted_at: BTreeMap<String, Millis>,
    /// A template that was never seen counts as deleted then.
    first_listed: Option<Millis>,
    /// The namespaces for which something has changed.
    changed: BTreeSet<String>,
}

/// What is to be done next in one namespace. Each names a quota, which is also its template's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Nothing,
    /// A grace period has yet to end.
    Wait,
    Create(String),
    Update(String),
    Delete(String),
    /// The namespace has its own quota of that name, with a selector.
    NameTaken(String),
}

impl Templates {
    pub fn iter(&self) -> impl Iterator<Item = (&String, &TemplateObject)> {
        self.by_name.iter().map(|(name, template)| (name, &**template))
    }

    pub fn get(&self, name: &str) -> Option<&TemplateObject> {
        self.by_name.get(name).map(Box::as_ref)
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &String> {
        self.namespaces.keys()
    }

    /// By name. The first is the one that applies.
    pub fn matching(&self, namespace: &str) -> impl Iterator<Item = (&String, &TemplateObject)> {
        let labels = self.namespaces.get(namespace).map(|namespace| &namespace.labels);
        self.iter().filter(move |(_, it)| {
            it.selector.as_ref().zip(labels).is_some_and(|(selector, labels)| selector.matches(labels))
        })
    }

    pub fn take_changed(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.changed)
    }

    pub(super) fn note_change(&mut self, namespace: &str) {
        if self.first_listed.is_some() {
            self.changed.insert(namespace.to_owned());
        }
    }

    pub(super) fn note_list(&mut self, now: Millis) {
        self.first_listed.get_or_insert(now);
    }

    pub(super) fn put_namespace(&mut self, name: String, facts: Option<NamespaceFacts>) {
        match facts {
            Some(facts) => self.namespaces.insert(name.clone(), facts),
            None => self.namespaces.remove(&name),
        };
        self.changed.insert(name);
    }

    pub(super) fn put(&mut self, name: String, template: Option<Box<TemplateObject>>, now: Millis) {
        let version = |template: &TemplateObject| (template.checksum, template.selector.clone());
        if self.get(&name).map(version) != template.as_deref().map(version) {
            self.changed.extend(self.namespaces.keys().cloned());
        }
        match template {
            Some(template) => drop(self.by_name.insert(name, template)),
            None => {
                self.by_name.remove(&name);
                self.deleted_at.insert(name, now);
            }
        }
    }

    /// Whether it has been gone for longer than `grace`.
    pub(super) fn is_retired(&self, name: &str, now: Millis, grace: Millis) -> bool {
        let since = self.deleted_at.get(name).copied().or(self.first_listed);
        !self.by_name.contains_key(name) && since.is_some_and(|since| now >= since + grace)
    }
}

impl View {
    /// Whether a quota that no template wants is surely not wanted.
    pub(crate) fn knows_templates(&self) -> bool {
        let is_current = |source| {
            let is_failing = self.failing.get(&source).is_some_and(|(failure, _)| !failure.is(404));
            !self.loading.contains(&source) && !self.wanted.contains(&source) && !is_failing
        };
        is_current(Source::Templates) && is_current(Source::AllNamespaces)
    }

    pub(crate) fn has_own_quota(&self, namespace: &str) -> bool {
        self.quotas_in(namespace).any(|(_, rules)| rules.is_teams_own())
    }

    /// A quota that must go does so before the next is created. It stays in force until then, so there is no gap; and
    /// two in force at once would each let in their whole limit.
    pub(crate) fn template_step(&self, namespace: &str) -> Step {
        let (templates, has_own) = (&self.templates, self.has_own_quota(namespace));
        if templates.namespaces.get(namespace).is_some_and(|namespace| namespace.is_terminating) {
            return Step::Nothing;
        }
        let chosen = templates.matching(namespace).next().filter(|_| !has_own);
        for (key, _) in self.quotas_in(namespace).filter(|(_, rules)| rules.is_from_template) {
            let can_be_judged = match templates.get(&key.name) {
                Some(template) => template.selector.is_some() && templates.namespaces.contains_key(namespace),
                None => templates.is_retired(&key.name, self.now, self.grace),
            };
            if !has_own && !can_be_judged {
                return Step::Wait;
            }
            if chosen.is_none_or(|(name, _)| **name != *key.name) {
                return Step::Delete(key.name.to_string());
            }
        }
        let Some((name, template)) = chosen else { return Step::Nothing };
        match self.quotas.get(&QuotaKey::new(namespace, name)).map(|quota| &quota.templated) {
            Some(Some(stored)) if stored.checksum == template.checksum => Step::Nothing,
            Some(Some(_)) => Step::Update(name.clone()),
            Some(None) => Step::NameTaken(name.clone()),
            None if self.may_be_replacing_its_own(namespace) => Step::Wait,
            None => Step::Create(name.clone()),
        }
    }
}
