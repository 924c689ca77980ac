//! What this process has seen of runs lately. Every replica keeps one, so that a new leader can store what the last one
//! had not.

mod namespace;
mod seen_run;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use sparkquota_footprint::Resources;
use sparkquota_footprint::launcher::Stage;
use sparkquota_ledger::{AppDescription, AppHandle, HistoryInput, Ledger, Millis, QuotaKey, Span};

use namespace::Namespace;
pub(crate) use namespace::{News, Snapshot, hours_of};
pub(crate) use seen_run::{Kind, Payer, SeenRun};

use crate::MINUTE;

/// How far back a standby remembers. A leader stores all within less.
pub(crate) const REMEMBERED: Millis = 15 * MINUTE;
/// The most ended runs that wait to be stored. Each takes 1 to 3 kB.
const MOST_CLOSED: usize = 10_000;
/// Pods and SparkApplications have a watch each. This long after an application ended with no pod, none will show up.
const POD_WATCH_LAG: Millis = 10_000;

struct App {
    namespace: Arc<str>,
    stage: Option<Stage>,
}

/// A SparkApplication that is yet to get a driver.
struct Submission {
    namespace: Arc<str>,
    seen_run: Box<SeenRun>,
    given_up: Option<Millis>,
}

#[derive(Default)]
pub(crate) struct Journal {
    namespaces: HashMap<Arc<str>, Namespace>,
    apps: HashMap<AppHandle, App>,
    submissions: HashMap<AppHandle, Submission>,
    /// `None` while it follows the ledger.
    paused_at: Option<Millis>,
    watched_since: Millis,
    /// At least the number of closed seen runs.
    closed_at_most: usize,
    news: BTreeMap<Arc<str>, News>,
}

impl Journal {
    /// Paused until [`Journal::resume`].
    pub fn new() -> Self {
        Self { paused_at: Some(Millis::MIN), ..Self::default() }
    }

    pub fn is_paused(&self) -> bool {
        self.paused_at.is_some()
    }

    /// The ledger has been out of date since `at`.
    pub fn pause(&mut self, ledger: &mut Ledger, at: Millis) {
        if self.paused_at.is_none() {
            ledger.stop_history_inputs();
            self.paused_at = Some(at);
            self.namespaces.values_mut().for_each(|namespace| namespace.pause(at));
        }
    }

    pub fn resume(&mut self, ledger: &mut Ledger) {
        let Some(paused_at) = self.paused_at.take() else { return };
        self.watched_since = ledger.now();
        self.apps.clear();
        self.submissions.clear();
        let mut described = BTreeSet::new();
        ledger.start_history_inputs(|app| {
            if paused_at > Millis::MIN {
                described.extend(app.runs.iter().map(|run| (app.app, run.key.clone())));
            }
            self.see(&app, Some(paused_at));
        });
        if paused_at > Millis::MIN {
            for (name, namespace) in &mut self.namespaces {
                namespace.close_unseen(paused_at, |run| described.contains(run));
                self.news.insert(name.clone(), News::End);
            }
        }
    }

    /// Returns the quotas whose meters were reset.
    pub fn follow(&mut self, ledger: &mut Ledger) -> Vec<QuotaKey> {
        let mut reset = Vec::new();
        for input in ledger.take_history_inputs() {
            match input {
                HistoryInput::App(app) => self.see(&app, None),
                HistoryInput::AppGone { app, at } => self.close_app(app, at),
                HistoryInput::Event { app, run, at, event } => {
                    if let Some(namespace) = self.apps.get(&app).and_then(|it| self.namespaces.get_mut(&it.namespace)) {
                        namespace.note(app, run, at, event);
                    }
                }
                HistoryInput::MeterReset(key) => reset.push(key),
            }
        }
        reset
    }

    fn see(&mut self, app: &AppDescription, unwatched_since: Option<Millis>) {
        let stage = app.declared.as_ref().map(|declared| declared.stage);
        let known = self.apps.insert(app.app, App { namespace: app.namespace.clone(), stage });
        self.see_submission(app, known.and_then(|known| known.stage));
        if app.runs.is_empty() && !self.namespaces.contains_key(&app.namespace) {
            return;
        }
        let too_old = unwatched_since.unwrap_or(app.at - REMEMBERED);
        let namespace = self.namespaces.entry(app.namespace.clone()).or_default();
        let before = namespace.closed_count();
        let news = namespace.see(app, unwatched_since, too_old);
        let closed = namespace.closed_count() - before;
        self.note_news(&app.namespace, news, closed);
    }

    fn see_submission(&mut self, app: &AppDescription, earlier_stage: Option<Stage>) {
        match &app.declared {
            _ if !app.runs.is_empty() => drop(self.submissions.remove(&app.app)),
            Some(declared) if declared.stage == Stage::Starting => {
                if earlier_stage != Some(Stage::Starting) {
                    let seen_run = Box::new(SeenRun::of_submission(app, declared));
                    let submission = Submission { namespace: app.namespace.clone(), seen_run, given_up: None };
                    self.submissions.insert(app.app, submission);
                }
            }
            Some(declared) if declared.stage == Stage::Finished => self.give_up_submission(app.app, app.at),
            // A submission that failed passes through this stage.
            Some(declared) if declared.stage == Stage::Paused => {}
            _ => drop(self.submissions.remove(&app.app)),
        }
    }

    fn give_up_submission(&mut self, app: AppHandle, at: Millis) {
        if let Some(submission) = self.submissions.get_mut(&app) {
            submission.given_up.get_or_insert(at);
        }
    }

    fn close_app(&mut self, app: AppHandle, at: Millis) {
        self.give_up_submission(app, at);
        let Some(App { namespace: name, .. }) = self.apps.remove(&app) else { return };
        let Some(namespace) = self.namespaces.get_mut(&name) else { return };
        let closed = namespace.close_app(app, at);
        if closed > 0 {
            self.note_news(&name, News::End, closed);
        }
    }

    fn note_news(&mut self, namespace: &Arc<str>, news: News, newly_closed: usize) {
        let known = self.news.entry(namespace.clone()).or_insert(news);
        *known = news.max(*known);
        self.closed_at_most += newly_closed;
        if self.closed_at_most > MOST_CLOSED + MOST_CLOSED / 10 {
            self.make_room();
        }
    }

    /// From the namespace that has most, so that one tenant's flood costs others nothing.
    fn make_room(&mut self) {
        self.closed_at_most = self.namespaces.values().map(Namespace::closed_count).sum();
        while self.closed_at_most > MOST_CLOSED
            && let Some(fullest) = self.namespaces.values_mut().max_by_key(|namespace| namespace.closed_count())
        {
            let before = fullest.closed_count();
            fullest.fold((self.closed_at_most - MOST_CLOSED).min(before.div_ceil(2)));
            // If none could go, this is tried again once as many more have ended.
            self.closed_at_most -= (before - fullest.closed_count()).max(1);
        }
    }

    pub fn take_news(&mut self) -> BTreeMap<Arc<str>, News> {
        std::mem::take(&mut self.news)
    }

    /// To be called every few seconds.
    pub fn close_submissions(&mut self, now: Millis) {
        let is_over = |submission: &Submission| submission.given_up.is_some_and(|at| at + POD_WATCH_LAG <= now);
        for (_, mut submission) in self.submissions.extract_if(|_, it| is_over(it)).collect::<Vec<_>>() {
            submission.seen_run.facts.ended = submission.given_up;
            submission.seen_run.facts.outcome = crate::Outcome::NeverStarted;
            self.namespaces.entry(submission.namespace.clone()).or_default().add_closed(submission.seen_run, now);
            self.note_news(&submission.namespace, News::End, 1);
        }
    }

    /// To be called about once a minute. A leader forgets only what it has stored.
    pub fn tidy(&mut self, now: Millis, is_leader: bool) {
        // What was caught up on at the start reaches further back, and the leader needs time to store it.
        let may_forget = !is_leader && self.watched_since < now - REMEMBERED;
        for namespace in self.namespaces.values_mut() {
            if may_forget {
                namespace.forget_before(now - REMEMBERED);
            }
            namespace.coarsen(now);
        }
        self.namespaces.retain(|_, namespace| !namespace.is_empty());
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &Arc<str>> {
        self.namespaces.keys()
    }

    pub fn has(&self, namespace: &str) -> bool {
        self.namespaces.contains_key(namespace)
    }

    pub fn is_running(&self, namespace: &str) -> bool {
        self.namespaces.get(namespace).is_some_and(Namespace::is_running)
    }

    /// A run that closes at the very time of a snapshot is still open in it.
    pub fn has_closed_since(&self, namespace: &str, time: Millis) -> bool {
        self.namespaces.get(namespace).is_some_and(|namespace| namespace.has_closed_since(time))
    }

    pub fn snapshot(&mut self, namespace: &str, now: Millis) -> Snapshot {
        match self.namespaces.get_mut(namespace) {
            Some(namespace) => namespace.snapshot(now, self.watched_since),
            None => Snapshot { at: now, complete_since: now, ..Snapshot::default() },
        }
    }

    pub fn hours(&mut self, quota: &QuotaKey, span: Span, now: Millis) -> Resources {
        match self.namespaces.get_mut(&quota.namespace) {
            Some(namespace) => namespace.hours(&quota.name, span, now),
            None => Resources::ZERO,
        }
    }

    /// Until it is archived, it is needed again if the namespace is deleted.
    pub fn mark_stored(&mut self, namespace: &str, until: Millis, is_archived: bool) {
        if let Some(namespace) = self.namespaces.get_mut(namespace) {
            namespace.mark_stored(until);
            if is_archived {
                namespace.forget_before(until);
            }
        }
    }
}
