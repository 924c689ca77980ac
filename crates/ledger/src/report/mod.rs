//! The ledger's figures and reasons, for statuses, metrics, events, the webhook and tables. It only reads.

mod explain;
mod forecast;
mod message;
mod resize;
mod status;
mod stuck;

pub use explain::{InLine, Outlook};
pub(crate) use explain::{explain, foresee, line_of, obstacle_of, wait_of, why_held};
pub use forecast::ExpectedStart;
pub(crate) use forecast::Forecast;
pub use message::{Wait, describe_pause};
pub use resize::Resize;
pub(crate) use resize::check_resize;
pub use status::{AppReport, LevelReport, QuotaReport};
pub(crate) use status::{app_report, app_with_pod, level_report, quota_report, unsizable};
pub use stuck::Stuck;
pub(crate) use stuck::stuck;
