//! The times that a report covers. Dates are in each quota's own time zone, like its budget.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use sparkquota_footprint::Limits;
use sparkquota_history::{DAY, History};
use sparkquota_ledger::{Budget, Calendar, Millis, Period, Span};
use sparkquota_reconciler::QuotaObject;

use crate::cluster::Cluster;
use crate::dates::{self, Dates};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Which {
    /// As `--from` and `--to` say.
    Range,
    Current,
    Previous,
}

impl Which {
    pub fn name(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::Current => "current",
            Self::Previous => "previous",
        }
    }
}

pub struct Periods {
    dates: Dates,
    pub now: Millis,
    /// Otherwise they are months, so that quotas can be added up.
    are_budget_periods: bool,
    /// By namespace and quota.
    budgets: BTreeMap<(String, String), Budget>,
}

/// The periods of one quota.
pub struct Spans {
    pub zone: TimeZone,
    pub each: Vec<(Which, Span)>,
    /// Its allowance for the current one.
    pub budget: Limits,
}

impl Periods {
    pub async fn read(cluster: &Cluster, dates: Dates, are_budget_periods: bool) -> Self {
        let mut budgets = BTreeMap::new();
        // Without them, history still knows the zone that each quota had last.
        for object in cluster.quotas().await.unwrap_or_default() {
            let budget = QuotaObject::of(&object).rules.budget.clone();
            budgets.insert((object.metadata.namespace, object.metadata.name), budget);
        }
        Self { dates, now: dates::now(), are_budget_periods, budgets }
    }

    /// It holds the periods of every quota.
    pub fn widest(&self) -> Span {
        if self.dates.is_given() {
            return self.dates.widest();
        }
        let months = Calendar::default();
        Span { start: months.span(months.span(self.now - DAY).start - 1).start - DAY, end: Millis::MAX }
    }

    pub fn of(&self, namespace: &str, history: &History, quota: &str) -> Spans {
        let budget = self.budgets.get(&(namespace.to_owned(), quota.to_owned()));
        let last_day = || history.days().filter(|day| day.quota == quota).max_by_key(|day| day.span.end);
        let zone = match budget {
            Some(budget) => budget.calendar.zone.clone(),
            None => last_day().map_or(TimeZone::UTC, |day| day.time_zone()),
        };
        if self.dates.is_given() {
            return Spans { each: vec![(Which::Range, self.dates.span(&zone))], zone, budget: Limits::NONE };
        }
        let budget = budget.filter(|_| self.are_budget_periods);
        let calendar = Calendar { period: budget.map_or(Period::Monthly, |it| it.calendar.period), zone };
        let current = calendar.span(self.now);
        Spans {
            each: vec![(Which::Current, current), (Which::Previous, calendar.span(current.start - 1))],
            zone: calendar.zone,
            budget: budget.map(|budget| budget.allowance.clone()).unwrap_or_default(),
        }
    }
}
