//! Tells an application when it is stuck, and when it is boosted or capped or that is undone.

use slotmap::SecondaryMap;

use super::subjects::{News, notify};
use crate::model::{AppId, Effect, Millis};
use crate::report::{Stuck, stuck};
use crate::usage::Usage;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Told {
    stuck: Option<Stuck>,
    /// When each was set.
    boost: Option<Millis>,
    cap: Option<(Millis, u32)>,
}

#[derive(Default)]
pub(super) struct AppNotices(SecondaryMap<AppId, Told>);

fn news(reason: &'static str, message: String, at: Millis) -> News<(Millis, String)> {
    News { reason, warning: false, occasion: (at, message.clone()), message }
}

impl AppNotices {
    pub fn review(&mut self, usage: &Usage, app: AppId, effects: &mut Vec<Effect>) {
        if usage.enforced_rules(app).is_none() {
            return;
        }
        let (boost, cap) = (usage.boost_of(app), usage.cap_of(app));
        let new = Told {
            stuck: stuck(usage, app),
            boost: boost.map(|boost| boost.at),
            cap: cap.map(|cap| (cap.control.at, cap.executors)),
        };
        let old = self.0.get(app).copied().unwrap_or_default();
        if old == new {
            return;
        }
        let Some(lead) = usage.workloads()[app].lead(usage.workloads().pods()) else { return };
        self.0.insert(app, new);

        if let Some(stuck) = new.stuck.filter(|_| new.stuck != old.stuck) {
            let warning = News { warning: true, ..news("Stuck", format!("It was released, but {stuck}"), 0) };
            notify(usage, app, lead, warning, effects);
        }
        let mut tell = |reason, message, at| notify(usage, app, lead, news(reason, message, at), effects);
        match (boost, old.boost) {
            _ if new.boost == old.boost => {}
            (Some(boost), _) => tell("Boosted", format!("Put first {boost}."), boost.at),
            (None, at) => tell("BoostEnded", "It is no longer put first.".to_owned(), at.unwrap_or(0)),
        }
        match (cap, old.cap) {
            _ if new.cap == old.cap => {}
            (Some(cap), _) => {
                tell("Capped", format!("Capped at {} executor(s) {}.", cap.executors, cap.control), cap.control.at);
            }
            (None, old) => tell("CapEnded", "It is no longer capped.".to_owned(), old.map_or(0, |(at, _)| at)),
        }
    }
}
