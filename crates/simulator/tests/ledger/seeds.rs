//! `SIM_SEEDS=50000` sets how many seeds each random test runs; `SIM_SEED=7` runs that one alone.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

pub fn for_each_seed(by_default: u64, test: impl Fn(Rng)) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("a number"));
    let seeds = number("SIM_SEED").map_or(0..number("SIM_SEEDS").unwrap_or(by_default), |seed| seed..seed + 1);
    let fails = |seed: &u64| catch_unwind(AssertUnwindSafe(|| test(Rng::with_seed(*seed)))).is_err();
    let failed: Vec<_> = seeds.filter(fails).take(5).collect();
    assert!(failed.is_empty(), "failed with SIM_SEED set to each of {failed:?}");
}
