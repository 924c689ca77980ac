//! What is so: a function of the cluster's objects, and so the same on every replica and in the CLI.
//!
//! ```text
//! workloads ─ account ─► Entry ─► quota (users, line, meter) ─► tree (sums, shares) ─► agenda
//! ```
//!
//! A change only marks its application. [`Usage::settle`] assesses each one once, however many of its pods changed.

mod account;
mod agenda;
mod assessment;
mod cache;
mod check;
mod controls;
mod endings;
mod estimates;
mod for_history;
mod idleness;
mod imagined;
mod leading;
mod line;
mod meter;
mod metering;
mod quota;
mod quotas;
mod smallest;
mod time_limit;
mod timeline;
mod tree;
mod water_fill;
mod workloads;

use std::collections::BTreeSet;
use std::sync::Arc;

use slotmap::SecondaryMap;
use sparkquota_footprint::{Phase, Uid};

pub(crate) use account::{Account, may_have_executors, stamped_floor};
use agenda::Agenda;
use cache::Cache;
pub(crate) use controls::own_limits;
pub(crate) use endings::{Ending, Endings};
pub(crate) use idleness::Activity;
pub(crate) use line::{Line, Position, Rank};
pub use meter::{HOUR, Meter, Span, metered_part};
pub(crate) use quota::{Entry, Quota};
pub(crate) use quotas::Quotas;
pub(crate) use smallest::Smallest;
pub(crate) use time_limit::TimeLimit;
pub(crate) use timeline::Measure;
use timeline::Timeline;
pub(crate) use tree::{Level, Member, Tree, pause_after_visiting};
pub use tree::{MAX_DEPTH, Problem};
pub(crate) use water_fill::{Sibling, water_fill};
pub(crate) use workloads::{App, GroupKind, Run, State, Workloads};

use crate::deadlines::Deadlines;
use crate::model::{
    Abandoned, AppId, BOOSTED, Change, HashMap, HistoryInput, JobKind, LevelId, Lookup, Millis, PodKey, Precedence,
    QueueState, QuotaId, QuotaKey, QuotaRules, Request, RequestId, Share, Totals, Unseen, earliest,
};

/// A watch that is not interrupted shows a new pod within this time.
const NEW_FOR: Millis = 2000;

struct PlacedEntry {
    /// `None` if it matches no quota.
    quota: Option<QuotaId>,
    namespace: Arc<str>,
    entry: Entry,
}

#[derive(Default)]
pub(crate) struct Usage {
    now: Millis,
    /// When this process had first listed the cluster.
    first_settled: Option<Millis>,
    workloads: Workloads,
    quotas: Quotas,
    tree: Tree,
    agenda: Agenda,
    entries: SecondaryMap<AppId, Box<PlacedEntry>>,
    /// By namespace: the Spark that matches no quota.
    unmatched: HashMap<Arc<str>, Box<Totals>>,
    timelines: Cache<(LevelId, Measure), Timeline>,
    endings: Cache<LevelId, Endings>,
    /// Counts the changes to the entries.
    revision: u64,
    lookups_due: Deadlines<AppId>,
    meters_due: Deadlines<QuotaId>,
    /// Applications with held pods and no quota that enforces.
    stranded: BTreeSet<AppId>,
    /// Applications whose last release the API server refused. Only a leader has any.
    refused: BTreeSet<AppId>,
    /// Those whose lent reservation a leader is taking back.
    taking_back: BTreeSet<AppId>,
    /// What a leader's last sample of cpu use showed. `None` without one.
    sampled: Option<SecondaryMap<AppId, Activity>>,
    /// Those that a leader has yet to tell of. `None` on a standby.
    abandoned: Option<Vec<Abandoned>>,
    /// Those that history has yet to take. `None` where no history is kept.
    history_inputs: Option<Vec<HistoryInput>>,

    /// Since each was last taken: the quotas whose own figures changed, the levels at which a request may have come to
    /// fit, and the applications whose requests changed.
    changed: BTreeSet<QuotaId>,
    dirty_levels: BTreeSet<LevelId>,
    dirty_requests: BTreeSet<AppId>,
    /// On a leader: the applications under an enforcing quota that changed at all.
    dirty_apps: BTreeSet<AppId>,
}

impl Usage {
    pub fn now(&self) -> Millis {
        self.now
    }

    /// Whether a pod that was created then is only just being seen, and was not there before this process looked.
    pub fn is_new(&self, created: Millis) -> bool {
        self.now - created <= NEW_FOR && self.was_watching(created)
    }

    /// Whether this process has seen all that happened since then.
    pub fn was_watching(&self, since: Millis) -> bool {
        self.first_settled.is_some_and(|first| first <= since)
    }

    pub fn workloads(&self) -> &Workloads {
        &self.workloads
    }

    pub fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    pub fn entry(&self, app: AppId) -> &Entry {
        &self.entries[app].entry
    }

    pub fn quota_of(&self, app: AppId) -> Option<QuotaId> {
        self.entries.get(app)?.quota
    }

    pub fn request(&self, id: RequestId) -> &Request {
        &self.entry(id.app).account.requests[id.index]
    }

    /// The request that would release this very pod.
    pub fn request_for(&self, pod: Uid) -> Option<RequestId> {
        let key = PodKey::spark(pod);
        let app = self.workloads.pods().get(key)?.app;
        let index = self.entries.get(app)?.entry.account.requests.iter().position(|request| request.pod == key)?;
        Some(RequestId { app, index })
    }

    pub fn unmatched(&self) -> impl Iterator<Item = (&Arc<str>, &Totals)> {
        self.unmatched.iter().map(|(namespace, totals)| (namespace, &**totals))
    }

    /// The quotas of a tree that have a request of this precedence, in order. For [`Precedence::ByShare`]: the members
    /// of a pool.
    pub fn listed(&self, under: LevelId, precedence: Precedence) -> impl Iterator<Item = LevelId> {
        self.agenda.listed(under, precedence)
    }

    /// A lower bound on the requests below a level; `None` if not even that fits the level's own limits.
    pub fn smallest(&self, id: LevelId) -> Option<Smallest> {
        let level = &self.tree[id];
        match level.quota() {
            Some(quota) => agenda::if_it_may_fit(level, self.quotas[quota].line()?.smallest()),
            None => self.agenda.smallest(id).cloned(),
        }
    }

    pub fn apply(&mut self, change: Change, now: Millis) {
        self.advance(now);
        let now = self.now;
        match change {
            Change::Pod(facts) => {
                if facts.phase != Phase::Live {
                    self.note_if_abandoned(facts.uid);
                    self.describe_before_end(facts.uid);
                    self.learn_run_time(&facts);
                }
                self.workloads.put_pod(*facts, now);
            }
            Change::PodGone(set, uid) => {
                self.note_if_abandoned(uid);
                self.describe_before_end(uid);
                self.workloads.remove_pod(PodKey { set, uid }, now);
            }
            Change::Relisting(set) => self.workloads.begin_list(set),
            Change::Relisted(set) => self.workloads.end_list(set, now),
            Change::Declared(declared) => self.workloads.put_declared(declared),
            Change::DeclaredGone(namespace, app) => self.workloads.remove_declared(&namespace, &app),
            Change::Quota(key, rules) => self.put_quota(key, rules),
            Change::Pool(name, rules) => self.tree.put_pool(name, rules, now),
            Change::Answer(run, answer) => {
                if let Some(app) = self.workloads.find(&run.namespace, &run.app) {
                    self.workloads.learn(app, &run.run, answer, now);
                }
            }
        }
    }

    /// What changed earlier is assessed first, so that the meters bill it from then.
    fn advance(&mut self, now: Millis) {
        if now > self.now {
            self.assess_changes();
            self.now = now;
        }
    }

    /// Brings all figures up to date. Nothing may be read between a change and this.
    pub fn settle(&mut self, now: Millis) {
        self.advance(now);
        self.first_settled.get_or_insert(self.now);
        self.workloads.expire(self.now);
        // A new ceiling changes accounts, and accounts change who is active and so the shares.
        self.settle_tree();
        self.assess_changes();
        self.settle_tree();
        self.assess_changes();
        while let Some(quota) = self.meters_due.pop_due(self.now) {
            self.advance_meter(quota);
            self.schedule_meter(quota);
            self.mark_changed(quota);
        }
    }

    /// When [`Usage::settle`] or [`Usage::take_lookups`] next has something to do, if no change comes first.
    pub fn next_deadline(&self) -> Option<Millis> {
        let stuck = self.workloads.pods().terminating().next().map(|(at, _)| at);
        [self.tree.next_deadline(), self.meters_due.next(), self.lookups_due.next()].into_iter().fold(stuck, earliest)
    }

    fn settle_tree(&mut self) {
        let settled = self.tree.settle(self.now);
        for level in settled.turned {
            self.changed.extend(self.tree[level].quota());
        }
        for quota in settled.resized {
            if self.quotas[quota].rules().enforce {
                self.quotas[quota].apps().for_each(|app| self.workloads.mark_dirty(app));
            }
        }
        if settled.reshaped {
            self.revision += 1;
            self.agenda = self.fresh_agenda();
        }
        self.dirty_levels.extend(settled.solved);
    }

    fn fresh_agenda(&self) -> Agenda {
        let mut agenda = Agenda::default();
        for (_, quota) in
            self.quotas.iter().filter(|(_, quota)| quota.line().is_some() || !quota.rules().boosts.is_empty())
        {
            agenda.update(&self.tree, quota);
        }
        agenda
    }

    /// Assesses the applications that changed.
    pub fn assess_changes(&mut self) {
        self.tell_events();
        while let Some(app) = self.workloads.pop_dirty() {
            let placed = self.assess(app);
            self.replace_entry(app, placed);
            self.tell_of(app);
        }
    }

    /// `None` if it is gone.
    fn assess(&self, id: AppId) -> Option<PlacedEntry> {
        let (app, pods) = (self.workloads.get(id)?, self.workloads.pods());
        let lead = app.lead(pods).map(|key| &pods[key]);
        let quota = self.quotas.charged_for(app, lead);
        let rules = quota.map(|quota| self.quotas[quota].rules());
        let user = quotas::user_of(&self.workloads, rules, app.declared(), lead).unwrap_or_default();

        let account = match quota {
            Some(quota) if rules.is_some_and(|it| it.enforce) && !app.is_other_pods() && !app.is_schedule() => {
                self.with_terms(quota, user, app.declared(), Some(id), |terms| Account::enforced(app, pods, terms))
            }
            _ => Account::observed(app, pods, self.refused.contains(&id)),
        };
        let user = match self.entries.get(id) {
            Some(old) if *old.entry.user == *user => old.entry.user.clone(),
            _ => user.into(),
        };
        let share = match quota {
            Some(quota) => {
                Share::dominant(&account.totals.committed(), self.tree[self.quotas[quota].level()].ceiling())
            }
            None => Share::default(),
        };
        let kind = JobKind::of(&user, app.name().title(lead.map(|pod| &pod.shape().labels)));
        let expected_seconds = self.stated_seconds(app.declared(), lead.map(|pod| pod.shape()));
        let is_boosted = rules.is_some_and(|rules| controls::boost(rules, app).is_some());
        let lead = lead.map(|pod| (if is_boosted { BOOSTED } else { pod.shape().priority }, pod.age));
        let entry = Entry { user, lead, share, account, kind, expected_seconds };
        Some(PlacedEntry { quota, namespace: app.namespace().clone(), entry })
    }

    /// Takes the application's old entry out of every sum, and puts the new one in.
    fn replace_entry(&mut self, app: AppId, new: Option<PlacedEntry>) {
        self.revision += 1;
        let old = self.entries.remove(app);
        match (&old, &new) {
            (Some(old), Some(new)) if old.quota == new.quota => self.replace_entry_at(app, old, Some(old), Some(new)),
            _ => {
                old.iter().for_each(|old| self.replace_entry_at(app, old, Some(old), None));
                new.iter().for_each(|new| self.replace_entry_at(app, new, None, Some(new)));
            }
        }
        let account = new.as_ref().map(|new| &new.entry.account);
        self.lookups_due.set(app, account.and_then(|account| Some(account.lookup.as_ref()?.0)));
        set_membership(&mut self.stranded, app, account.is_some_and(|account| account.is_stranded));
        set_membership(&mut self.dirty_requests, app, account.is_some_and(|account| !account.requests.is_empty()));
        let is_enforced = |it: &PlacedEntry| it.quota.is_some_and(|quota| self.quotas[quota].rules().enforce);
        if self.is_leading() && (new.as_ref().is_some_and(is_enforced) || self.taking_back.contains(&app)) {
            self.dirty_apps.insert(app);
        }
        if let Some(new) = new {
            self.entries.insert(app, Box::new(new));
        }
    }

    /// Both entries are charged where `place` is.
    fn replace_entry_at(
        &mut self,
        app: AppId,
        place: &PlacedEntry,
        old: Option<&PlacedEntry>,
        new: Option<&PlacedEntry>,
    ) {
        let (old, new) = (old.map(|it| &it.entry), new.map(|it| &it.entry));
        let Some(id) = place.quota else {
            // Pods that are not Spark's count only for a quota that asks.
            let is_spark = |entry: &&Entry| !entry.account.is_other_pods;
            let totals = self.unmatched.entry(place.namespace.clone()).or_default();
            old.into_iter().filter(is_spark).for_each(|old| totals.subtract(&old.account.totals));
            new.into_iter().filter(is_spark).for_each(|new| totals.add(&new.account.totals));
            if **totals == Totals::default() {
                self.unmatched.remove(&place.namespace);
            }
            return;
        };
        self.advance_meter(id);
        let level = self.quotas[id].level();
        self.tree.replace_entry(level, old.map(|old| &old.account), new.map(|new| &new.account));
        self.quotas[id].replace_entry(app, old, new, self.tree[level].ceiling());
        if !self.quotas[id].rules().budget.allowance.is_empty() {
            self.schedule_meter(id);
        }
        self.mark_changed(id);
    }

    fn mark_changed(&mut self, id: QuotaId) {
        let quota = &self.quotas[id];
        self.changed.insert(id);
        if quota.rules().enforce {
            self.agenda.update(&self.tree, quota);
            self.dirty_levels.insert(quota.level());
        }
    }

    fn put_quota(&mut self, key: QuotaKey, rules: Option<Arc<QuotaRules>>) {
        let known = self.quotas.find(&key);
        if known.map(|id| self.quotas[id].rules()) == rules.as_deref() {
            return;
        }
        for app in self.workloads.in_namespace(&key.namespace).collect::<Vec<_>>() {
            self.workloads.mark_dirty(app);
        }
        let old_calendar = known.map(|id| &self.quotas[id].rules().budget.calendar);
        if rules.as_ref().is_some_and(|rules| Some(&rules.budget.calendar) != old_calendar) {
            self.tell(HistoryInput::MeterReset(key.clone()));
        }
        if let Some(id) = known {
            self.advance_meter(id);
            for app in self.quotas[id].apps().collect::<Vec<_>>() {
                self.replace_entry(app, None);
            }
            let level = self.quotas[id].level();
            self.dirty_levels.remove(&level);
            self.dirty_levels.extend(self.tree[level].parent());
            self.tree.remove_quota(level);
        }
        match (known, rules) {
            (Some(id), Some(rules)) => {
                let level = self.tree.add_quota(id, &key, &rules, self.now);
                self.quotas[id].set_rules(rules, level);
                self.advance_meter(id);
                self.schedule_meter(id);
            }
            (None, Some(rules)) => {
                let id = self.quotas.insert(|id| {
                    let level = self.tree.add_quota(id, &key, &rules, self.now);
                    Quota::new(key.clone(), rules, level, self.now)
                });
                self.schedule_meter(id);
            }
            (Some(id), None) => {
                self.quotas.remove(id);
                // They name their quotas.
                self.endings.clear();
                self.meters_due.set(id, None);
                self.changed.remove(&id);
            }
            (None, None) => {}
        }
        // Which of them can never be chosen may have changed.
        self.changed.extend(self.quotas.in_namespace(&key.namespace));
    }

    pub fn set_queue_state(&mut self, id: QuotaId, state: QueueState) {
        if *self.quotas[id].queue_state() != state {
            self.revision += u64::from(self.quotas[id].queue_state().run_times != state.run_times);
            if self.quotas[id].queue_state().idle != state.idle {
                self.quotas[id].apps().for_each(|app| self.workloads.mark_dirty(app));
            }
            self.quotas[id].set_queue_state(state);
            self.mark_changed(id);
        }
    }

    pub fn set_unseen(&mut self, pool: &str, unseen: Unseen) {
        self.tree.set_unseen(pool, unseen);
    }

    /// Settles without the pauses that a large tree takes.
    pub fn settle_at_once(&mut self) {
        for _ in 0..2 {
            self.tree.solve_at_once();
            self.settle(self.now);
        }
    }

    /// Its report changed, though none of its figures did.
    pub fn mark_report_changed(&mut self, id: QuotaId) {
        self.changed.insert(id);
    }

    /// The questions that are due, at most `most` of them.
    pub fn take_lookups(&mut self, most: usize) -> Vec<Lookup> {
        let mut lookups = Vec::new();
        while lookups.len() < most
            && let Some(app) = self.lookups_due.pop_due(self.now)
            && let Some((_, key)) = self.entry(app).account.lookup.clone()
        {
            lookups.extend(self.workloads[app].run(&key).and_then(|run| self.workloads.lookup(app, run)));
            self.workloads.mark_asked(app, &key);
            self.assess_changes();
        }
        lookups
    }

    pub fn take_changed(&mut self) -> BTreeSet<QuotaId> {
        std::mem::take(&mut self.changed)
    }
}

fn set_membership(set: &mut BTreeSet<AppId>, app: AppId, is_member: bool) {
    if is_member {
        set.insert(app);
    } else {
        set.remove(&app);
    }
}
