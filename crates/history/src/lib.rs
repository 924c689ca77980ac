//! A record of each run, and daily totals of resource-hours. No I/O and no clock.
//!
//! ```text
//! ledger ── inputs ───► Journal ─ snapshot ─► Update ─► Store      for each namespace:
//!    ▲                  (the last minutes,      │                    current   open runs, today, the newest records
//!    └──── meters ───── on every replica) ◄─────┘                    totals    the days that have ended
//!                                                                    runs-…    older records
//! ```
//!
//! One rule keeps every hour from being counted twice: `current` says up to when it has counted, and takes from a
//! journal only what came later. So a write may be repeated, by the same leader or by the next.
//!
//! docs/history.md says what users see, and docs/architecture.md has the stored format.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod columns;
mod current;
mod day;
mod journal;
mod object;
mod reading;
mod recorder;
mod run;
mod thinning;
mod totals;
mod update;

use sparkquota_ledger::Millis;

pub use columns::{Columns, hours, rfc3339};
pub use day::{CARRIED_OVER, Day, NOT_SPARK, OTHERS, Slot, Spender, Spent};
pub use object::{FORMAT, Object, Page, Part, Place, Store, StoreError, Stored};
pub use reading::History;
pub use recorder::{Known, Limits, Recorder};
pub use run::{About, Counts, Facts, Outcome, Run};
pub use update::{Update, Updated};

pub const MINUTE: Millis = 60_000;
pub const DAY: Millis = 24 * 60 * MINUTE;
/// For how long records are kept.
pub const RUNS_KEPT: Millis = 35 * DAY;
/// For how long totals are kept: 13 of the longest months.
pub const TOTALS_KEPT: Millis = 13 * 31 * DAY;
/// This budget period and the last began within this time.
const TWO_PERIODS: Millis = 64 * DAY;
