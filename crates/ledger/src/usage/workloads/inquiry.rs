//! What lookups have told of a run: a bare driver's settings, or whether a client still runs.

use sparkquota_footprint::Footprint;

use crate::model::{Answer, Hold, Millis};

/// spark-submit creates the ConfigMap up to 1.3 s after the driver, and later on a busy machine.
const CONFIG_MAP_PATIENCE: Millis = 12_000;
/// Each release asks again anyway. This only ends the demand of a client that has died.
const OWNER_CHECKED_EVERY: Millis = 30_000;
const YEAR: Millis = 365 * 24 * 3_600_000;

#[derive(Debug, Default)]
enum Knowledge {
    #[default]
    Nothing,
    /// A lookup came back, and it is too early to guess.
    NotYet,
    /// An answer to act on.
    Answered(Answer),
}

#[derive(Debug, Default)]
pub(crate) struct Inquiry {
    knowledge: Knowledge,
    /// When to ask next. `None` while a lookup is under way.
    due: Option<Millis>,
    was_asked: bool,
}

impl Inquiry {
    /// Why the run's pods must wait for a lookup.
    pub fn hold(&self) -> Option<Hold> {
        match self.knowledge {
            Knowledge::Nothing => Some(Hold::Unread),
            Knowledge::NotYet => Some(Hold::Sizing),
            Knowledge::Answered(_) => None,
        }
    }

    pub fn footprint(&self) -> Option<&Footprint> {
        match &self.knowledge {
            Knowledge::Answered(Answer::Settings(read) | Answer::SettingsMissing(read)) => read.as_deref(),
            _ => None,
        }
    }

    pub fn is_owner_gone(&self) -> bool {
        matches!(self.knowledge, Knowledge::Answered(Answer::OwnerGone))
    }

    /// The answer in force, if the next lookup could give another.
    pub fn provisional_answer(&self) -> Option<&Answer> {
        match &self.knowledge {
            Knowledge::Answered(answer @ (Answer::SettingsMissing(_) | Answer::OwnerRuns)) => Some(answer),
            _ => None,
        }
    }

    /// When to ask next. The first lookup is due at once, whatever the API server's clock says, and the oldest first.
    pub fn due(&self, created: Millis) -> Option<Millis> {
        match &self.knowledge {
            Knowledge::Answered(Answer::Settings(_) | Answer::OwnerGone) => None,
            Knowledge::Nothing if !self.was_asked => Some(created - YEAR),
            _ => self.due,
        }
    }

    /// The owner has turned out to be a driver, which the watch shows.
    pub(super) fn forget_owner(&mut self) {
        if matches!(self.knowledge, Knowledge::Answered(Answer::OwnerRuns | Answer::OwnerGone)) {
            *self = Self::default();
        }
    }

    pub(super) fn mark_asked(&mut self) {
        self.was_asked = true;
        self.due = None;
    }

    /// `age` is that of the run's first pod.
    pub(super) fn learn(&mut self, answer: Answer, age: Millis, now: Millis) {
        let is_final = matches!(self.knowledge, Knowledge::Answered(Answer::Settings(_) | Answer::OwnerGone));
        if is_final && answer != Answer::OwnerGone {
            return;
        }
        let pause = match answer {
            Answer::OwnerRuns => OWNER_CHECKED_EVERY,
            Answer::Unavailable => 2000,
            _ => (100 + age.max(0) / 8).min(60_000),
        };
        self.due = Some(now + pause);
        match answer {
            Answer::Unavailable if matches!(self.knowledge, Knowledge::Answered(_)) => {}
            Answer::Unavailable => self.knowledge = Knowledge::NotYet,
            Answer::SettingsMissing(_) if age < CONFIG_MAP_PATIENCE => self.knowledge = Knowledge::NotYet,
            answer => self.knowledge = Knowledge::Answered(answer),
        }
    }
}
