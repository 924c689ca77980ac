//! What people type for the plugin.

use clap::Parser;
use kubectl_sparkquota::arguments::Arguments;
use kubectl_sparkquota::{manifests, quota_file};
use sparkquota_simulator::replay::Replay;

/// Command lines, one a line. They reach the parsers of dates, times, prices, capacities, groups and versions.
pub fn words(text: &str) -> Option<()> {
    for line in text.lines() {
        Arguments::try_parse_from(line.split(' ')).ok()?;
    }
    Some(())
}

/// The file of `simulate -f`.
pub fn quotas(bytes: &[u8]) -> Option<()> {
    let file = manifests::File::of("input", bytes, manifests::LARGEST_MANIFESTS).ok()?;
    let levels = quota_file::in_file(&file, "etl").ok()?.into_iter().map(|stated| stated.level);
    Replay::new(levels.collect(), 0).cluster().ledger.check_invariants();
    Some(())
}
