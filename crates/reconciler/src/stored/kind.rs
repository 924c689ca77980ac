//! The kinds of condition, and the words that go with each.

/// The reason for which `Enforcing` is false under mode Observe.
pub(crate) const OBSERVING: &str = "Observing";

/// In the order in which they claim the STATE column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Ready,
    Exceeded,
    Enforcing,
    Paused,
    Stuck,
    BudgetSpent,
    Starved,
    NearLimit,
    Bypassed,
    PiledUp,
    Overlap,
    Unsizable,
    Oversubscribed,
}

/// These are stored in statuses and events.
pub struct Words {
    pub name: &'static str,
    /// The reasons of the events for its trouble beginning and ending.
    pub begun: &'static str,
    pub ended: &'static str,
    /// The command of the plugin that says more.
    pub command: &'static str,
}

impl Kind {
    const ALL: [Self; 13] = [
        Self::Ready,
        Self::Exceeded,
        Self::Enforcing,
        Self::Paused,
        Self::Stuck,
        Self::BudgetSpent,
        Self::Starved,
        Self::NearLimit,
        Self::Bypassed,
        Self::PiledUp,
        Self::Overlap,
        Self::Unsizable,
        Self::Oversubscribed,
    ];

    pub fn words(self) -> Words {
        let (name, begun, ended, command) = match self {
            Self::Ready => ("Ready", "NotReady", "Ready", "doctor"),
            Self::Exceeded => ("Exceeded", "Exceeded", "WithinLimit", "top"),
            Self::Enforcing => ("Enforcing", "NotEnforcing", "Enforcing", "doctor"),
            Self::Paused => ("Paused", "Paused", "Resumed", "queue"),
            Self::Stuck => ("Stuck", "Stuck", "NoneStuck", "top"),
            Self::BudgetSpent => ("BudgetSpent", "BudgetSpent", "BudgetRenewed", "report"),
            Self::Starved => ("Starved", "Starved", "NoLongerStarved", "queue"),
            Self::NearLimit => ("NearLimit", "NearLimit", "BelowThreshold", "top"),
            Self::Bypassed => ("Bypassed", "Bypassed", "NoneBypassed", "doctor"),
            Self::PiledUp => ("PiledUp", "PiledUp", "PileEnded", "top"),
            Self::Overlap => ("Overlap", "Overlap", "OverlapEnded", "doctor"),
            Self::Unsizable => ("Unsizable", "Unsizable", "AllSized", "top"),
            Self::Oversubscribed => ("Oversubscribed", "Oversubscribed", "GuaranteeFits", "tree"),
        };
        Words { name, begun, ended, command }
    }

    pub fn name(self) -> &'static str {
        self.words().name
    }

    /// For the event of a trouble that has ended, where the status no longer has its condition to quote.
    pub(crate) fn end_message(self) -> &'static str {
        match self {
            Self::Paused => "No pause holds its pods any more.",
            Self::Stuck => "No application is stuck any more.",
            Self::BudgetSpent => "It has no budget any more.",
            Self::Bypassed => "No running pod has skipped the queue.",
            Self::PiledUp => "No application has too many held pods any more.",
            Self::Overlap => "No ResourceQuota is in the way any more.",
            Self::Unsizable => "Every application can be sized now.",
            Self::Oversubscribed => "Its guarantee fits again.",
            Self::Starved => "It has no share to be starved of any more.",
            Self::Ready => "The spec is in force.",
            Self::Exceeded | Self::NearLimit => "It is within its limits.",
            Self::Enforcing => "Its gate is no longer in trouble.",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    /// Whether a condition of this kind calls for attention.
    pub fn is_trouble(self, status: &str, reason: &str) -> bool {
        match self {
            Self::Ready | Self::Enforcing => status == "False" && reason != OBSERVING,
            _ => status == "True",
        }
    }
}
