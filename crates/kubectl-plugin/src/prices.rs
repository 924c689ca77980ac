//! `--price`, and the orders that `history` and `report` share.

use std::collections::BTreeMap;

use clap::{Args, ValueEnum};
use sparkquota_footprint::{Resource, Resources};
use sparkquota_history::hours;
use sparkquota_ledger::CpuUse;
use sparkquota_reconciler::amounts;

#[derive(Args)]
pub struct Pricing {
    /// For an hour of a core, a GiB or a device, as in cpu=0.04,memory=0.005
    #[arg(long, value_name = "PRICES", value_parser = Prices::parse)]
    pub price: Option<Prices>,
}

/// For one hour of a core, a GiB or a piece.
#[derive(Clone, Debug, Default)]
pub struct Prices(BTreeMap<Resource, f64>);

/// Splits `cpu=1,memory=2`, and leaves the values as they are written.
pub fn split_by_resource<'a>(text: &'a str, example: &str) -> Result<BTreeMap<Resource, &'a str>, String> {
    let mut values = BTreeMap::new();
    for pair in text.split(',').map(str::trim) {
        let Some((name, value)) = pair.split_once('=') else {
            return Err(format!("{pair:?} names no resource; write {example}"));
        };
        let resource = amounts::resource(name.trim(), &BTreeMap::new()).map_err(|why| format!("{name:?} {why}"))?;
        if values.insert(resource, value.trim()).is_some() {
            return Err(format!("{name} is given twice"));
        }
    }
    Ok(values)
}

impl Prices {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut prices = BTreeMap::new();
        for (resource, price) in split_by_resource(text, "cpu=0.04,memory=0.005, with a point for decimals")? {
            let Some(price) = price.parse::<f64>().ok().filter(|price| price.is_finite() && *price >= 0.0) else {
                return Err(format!("the price of {resource}, {price:?}, is not a number such as 0.04"));
            };
            prices.insert(resource, price);
        }
        Ok(Self(prices))
    }

    pub fn of(&self, resource: &Resource) -> f64 {
        self.0.get(resource).copied().unwrap_or(0.0)
    }

    pub fn cost(&self, metered: &Resources) -> f64 {
        self.0.iter().map(|(resource, price)| price * hours(resource, metered.get(resource))).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Resource, f64)> {
        self.0.iter().map(|(resource, price)| (resource, *price))
    }
}

/// The most comes first.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum SortBy {
    /// The longest wait to start
    Wait,
    /// By --price, or else by core-hours
    Cost,
    /// Core-hours that were requested and not used
    Waste,
}

/// Without prices, the core-hours.
pub fn cost(prices: Option<&Prices>, metered: &Resources) -> f64 {
    prices.map_or_else(|| hours(&Resource::Cpu, metered.cpu), |prices| prices.cost(metered))
}

/// The core-hours that were not used, if the samples hold for all of them. `None` without a sample.
pub fn waste(cpu_hours: f64, cpu: CpuUse) -> Option<f64> {
    Some(cpu_hours * (1.0 - cpu.percent()? / 100.0).max(0.0))
}

pub const NO_SAMPLES: &str =
    "No cpu use was sampled, so waste is unknown. It needs metrics.k8s.io, as metrics-server serves it.";
