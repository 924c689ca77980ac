//! The last write in each namespace, until the watch shows that all is as it should be. It has no I/O and no clock.

use std::collections::BTreeMap;

use sparkquota_ledger::Millis;

pub(crate) const REPEATED_AFTER: Millis = 5000;

struct Attempt<T> {
    write: T,
    at: Millis,
    refusal: Option<String>,
}

pub(crate) struct Attempts<T>(BTreeMap<String, Attempt<T>>);

impl<T> Default for Attempts<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: PartialEq> Attempts<T> {
    /// False if the same write was sent a moment ago.
    pub fn begin(&mut self, namespace: &str, write: T, now: Millis) -> bool {
        let last = self.0.get(namespace);
        if last.is_some_and(|last| last.write == write && now - last.at < REPEATED_AFTER) {
            return false;
        }
        let refusal = last.and_then(|last| last.refusal.clone());
        self.0.insert(namespace.to_owned(), Attempt { write, at: now, refusal });
        true
    }

    /// Returns whether the refusal is news.
    pub fn note_refusal(&mut self, namespace: &str, message: &str) -> bool {
        let Some(attempt) = self.0.get_mut(namespace) else { return false };
        attempt.refusal.replace(message.to_owned()).is_none_or(|last| last != message)
    }

    pub fn refusal(&self, namespace: &str) -> Option<&str> {
        self.0.get(namespace)?.refusal.as_deref()
    }

    pub fn forget(&mut self, namespace: &str) {
        self.0.remove(namespace);
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_write_waits_its_time_and_another_goes_at_once() {
        let mut attempts = Attempts::default();
        let sent: Vec<_> = (0..12_000).filter(|now| attempts.begin("etl", "label", *now)).collect();
        assert_eq!(sent, [0, 5000, 10_000]);
        assert!(attempts.begin("etl", "unlabel", 12_000) && attempts.begin("ads", "unlabel", 12_000));
    }

    #[test]
    fn a_refusal_is_news_once_and_stays_until_all_is_right() {
        let mut attempts = Attempts::default();
        attempts.begin("etl", "label", 0);
        assert!(attempts.note_refusal("etl", "denied"));
        attempts.begin("etl", "label", 5000);
        assert_eq!(attempts.refusal("etl"), Some("denied"));
        assert!(!attempts.note_refusal("etl", "denied"));
        attempts.forget("etl");
        assert_eq!(attempts.refusal("etl"), None);
    }
}
