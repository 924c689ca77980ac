//! One quota: its rules, its applications and their users, its line, and its meter.

use std::collections::BTreeSet;
use std::sync::Arc;

use sparkquota_footprint::{Limits, Resources};

use super::account::Account;
use super::line::{Line, Standing};
use super::meter::Meter;
use crate::model::{
    Age, AppId, HashMap, JobKind, LevelId, Millis, Ordering, QueueState, QuotaKey, QuotaRules, RequestId, Share,
    UserTerms,
};

/// An application as it was last assessed.
pub(crate) struct Entry {
    /// Empty if it is unknown.
    pub user: Arc<str>,
    /// The priority and the age of its driver, or else of its first executor.
    pub lead: Option<(i32, Age)>,
    /// Its dominant share of its quota's ceiling.
    pub share: Share,
    pub account: Account,
    pub kind: JobKind,
    /// The run time that it states.
    pub expected_seconds: Option<u32>,
}

impl Entry {
    pub fn known_user(&self) -> Option<&Arc<str>> {
        (!self.user.is_empty()).then_some(&self.user)
    }
}

/// The sums of one user's applications under an enforcing quota.
pub(crate) struct User {
    pub terms: UserTerms,
    pub committed: Resources,
    /// What its requests in line lead to.
    pub waiting: Resources,
    pub running_apps: i64,
    pub standing: Standing,
    apps: usize,
}

pub(crate) struct Quota {
    key: QuotaKey,
    rules: Arc<QuotaRules>,
    level: LevelId,
    apps: BTreeSet<AppId>,
    /// Those with an executor that could be evicted.
    with_spare_executors: BTreeSet<AppId>,
    with_leaving_pods: BTreeSet<AppId>,
    with_coming_executors: BTreeSet<AppId>,
    users: HashMap<Arc<str>, Box<User>>,
    /// `None` while nothing waits.
    line: Option<Box<Line>>,
    queue_state: QueueState,
    meter: Meter,
    is_budget_spent: bool,
}

impl Quota {
    pub(super) fn new(key: QuotaKey, rules: Arc<QuotaRules>, level: LevelId, now: Millis) -> Self {
        Self {
            meter: Meter::new(now, &rules),
            key,
            rules,
            level,
            apps: BTreeSet::new(),
            with_spare_executors: BTreeSet::new(),
            with_leaving_pods: BTreeSet::new(),
            with_coming_executors: BTreeSet::new(),
            users: HashMap::default(),
            line: None,
            queue_state: QueueState::default(),
            is_budget_spent: false,
        }
    }

    pub fn key(&self) -> &QuotaKey {
        &self.key
    }

    pub fn rules(&self) -> &QuotaRules {
        &self.rules
    }

    pub fn shared_rules(&self) -> Arc<QuotaRules> {
        self.rules.clone()
    }

    pub fn level(&self) -> LevelId {
        self.level
    }

    pub fn apps(&self) -> impl Iterator<Item = AppId> {
        self.apps.iter().copied()
    }

    pub fn apps_with_spare_executors(&self) -> impl Iterator<Item = AppId> {
        self.with_spare_executors.iter().copied()
    }

    pub fn apps_with_leaving_pods(&self) -> impl Iterator<Item = AppId> {
        self.with_leaving_pods.iter().copied()
    }

    pub fn apps_with_coming_executors(&self) -> impl Iterator<Item = AppId> {
        self.with_coming_executors.iter().copied()
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        self.users.get(name).map(Box::as_ref)
    }

    pub fn users(&self) -> impl Iterator<Item = (&str, &User)> {
        self.users.iter().map(|(name, user)| (&**name, &**user))
    }

    pub fn line(&self) -> Option<&Line> {
        self.line.as_deref()
    }

    pub fn queue_state(&self) -> &QueueState {
        &self.queue_state
    }

    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    pub fn is_budget_spent(&self) -> bool {
        self.is_budget_spent
    }

    /// An allowance of 0 for a device stops only the applications that need it.
    pub fn has_no_budget_for(&self, need: &Resources) -> bool {
        self.rules.budget.allowance.iter().any(|(resource, allowed)| allowed == 0 && need.get(resource) > 0)
    }

    /// No application may be charged to it.
    pub(super) fn set_rules(&mut self, rules: Arc<QuotaRules>, level: LevelId) {
        debug_assert!(self.apps.is_empty());
        self.meter.change_calendar(&rules.budget.calendar);
        self.rules = rules;
        self.level = level;
    }

    pub(super) fn set_queue_state(&mut self, state: QueueState) {
        self.queue_state = state;
    }

    pub(super) fn set_meter(&mut self, meter: Meter) {
        self.meter = meter;
    }

    /// Bills `used` up to now.
    pub(super) fn advance_meter(&mut self, now: Millis, used: &Resources) {
        self.meter.advance(now, used, &self.rules);
        self.is_budget_spent = self.meter.has_spent(&self.rules.budget.allowance);
    }

    /// Takes an application's old entry out, and puts its new one in.
    pub(super) fn replace_entry(&mut self, app: AppId, old: Option<&Entry>, new: Option<&Entry>, ceiling: &Limits) {
        let update = |set: &mut BTreeSet<AppId>, belongs: fn(&Account) -> bool| {
            let belongs = |entry: Option<&Entry>| entry.is_some_and(|entry| belongs(&entry.account));
            match (belongs(old), belongs(new)) {
                (false, true) => set.insert(app),
                (true, false) => set.remove(&app),
                _ => false,
            };
        };
        update(&mut self.apps, |_| true);
        if !self.rules.enforce {
            return;
        }
        update(&mut self.with_spare_executors, |account| account.has_spare_executors);
        update(&mut self.with_coming_executors, |account| account.coming.is_some());
        update(&mut self.with_leaving_pods, |account| !account.leaving().is_zero());
        if let Some(old) = old {
            self.subtract(app, old);
            if new.is_none_or(|new| new.user != old.user) {
                self.rank_user(&old.user, ceiling);
            }
        }
        if let Some(new) = new {
            self.add(app, new);
            self.rank_user(&new.user, ceiling);
        }
        self.line.take_if(|line| line.len() == 0);
    }

    /// Whose lane its requests are in, and the share that orders them there.
    fn lane_of<'a>(&'a self, entry: &'a Entry) -> (&'a Arc<str>, Share) {
        match self.rules.ordering {
            Ordering::Fair => (&entry.user, entry.share),
            Ordering::Fifo => (&self.key.name, Share::default()),
        }
    }

    fn add(&mut self, app: AppId, entry: &Entry) {
        let user = self.users.entry(entry.user.clone()).or_insert_with(|| {
            let terms = self.rules.per_user.terms(entry.known_user().map(|user| &**user));
            let (committed, waiting) = (Resources::ZERO, Resources::ZERO);
            Box::new(User { terms, committed, waiting, running_apps: 0, standing: Standing::default(), apps: 0 })
        });
        let (Account { totals, requests, .. }, load) = (&entry.account, entry.account.load());
        user.apps += 1;
        user.committed += &load.committed;
        user.running_apps += load.running_apps;
        if requests.first().is_some_and(|first| first.is_in_line()) {
            user.waiting += &totals.waiting;
            user.standing.waiting_apps += 1;
        }
        if requests.is_empty() {
            return;
        }
        let mut line = self.line.take().unwrap_or_default();
        let (owner, share) = self.lane_of(entry);
        for (index, request) in requests.iter().enumerate() {
            line.insert(owner, RequestId { app, index }, request, share);
        }
        self.line = Some(line);
    }

    fn subtract(&mut self, app: AppId, entry: &Entry) {
        let (Account { totals, requests, .. }, load) = (&entry.account, entry.account.load());
        if let Some(user) = self.users.get_mut(&entry.user) {
            user.apps -= 1;
            user.committed -= &load.committed;
            user.running_apps -= load.running_apps;
            if requests.first().is_some_and(|first| first.is_in_line()) {
                user.waiting -= &totals.waiting;
                user.standing.waiting_apps -= 1;
            }
        }
        let Some(mut line) = self.line.take() else { return };
        let (owner, share) = self.lane_of(entry);
        for (index, request) in requests.iter().enumerate() {
            line.remove(owner, RequestId { app, index }, request, share);
        }
        self.line = Some(line);
    }

    fn rank_user(&mut self, name: &Arc<str>, ceiling: &Limits) {
        let Some(user) = self.users.get_mut(name) else { return };
        user.standing.share = Share::dominant(&user.committed, ceiling).per_weight(user.terms.weight);
        match (&mut self.line, self.rules.ordering) {
            (Some(line), Ordering::Fair) => line.rank_user(name, user.standing),
            (Some(line), Ordering::Fifo) => line.rank_user(&self.key.name, Standing::default()),
            (None, _) => {}
        }
        if user.apps == 0 {
            self.users.remove(name);
        }
    }
}
