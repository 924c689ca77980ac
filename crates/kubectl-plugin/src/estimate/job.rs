//! One job's estimate, as text and as data.

use anyhow::Result;
use serde_json::{Value, json};
use sparkquota_footprint::launcher::Declared;
use sparkquota_footprint::quantity::format;
use sparkquota_footprint::spark::{Estimate, PartKind, PodEstimate};
use sparkquota_footprint::{ExecutorCount, Resource};
use sparkquota_ledger::{Outlook, Reason};
use sparkquota_reconciler::amounts::figures;

use crate::output::{printable, table};

pub struct Job {
    pub declared: Declared,
    /// The error is where the bad value stands, and what is wrong with it.
    pub estimate: Result<Estimate, String>,
    pub remarks: Vec<String>,
    /// Whether the webhook sees it as a request to run.
    pub can_be_refused: bool,
    pub prospect: Prospect,
}

/// What the cluster would do with a job.
pub enum Prospect {
    NotAsked,
    NoQuota,
    Under(Box<Outlook>),
}

impl Job {
    fn kind(&self) -> &'static str {
        self.declared.app.launcher.kind().map_or("spark-submit", |kind| kind.kind)
    }

    pub fn would_fail(&self) -> bool {
        !self.estimate.as_ref().is_ok_and(|estimate| estimate.hazards.is_empty())
    }

    pub fn never_fits(&self) -> bool {
        let Prospect::Under(outlook) = &self.prospect else { return false };
        outlook.enforced && outlook.wait.as_ref().is_some_and(|wait| wait.reason == Reason::NeverFits)
    }

    fn verdict(&self) -> Option<String> {
        if self.would_fail() {
            return None;
        }
        let Outlook { quota, enforced, rejects_when_full, wait } = match &self.prospect {
            Prospect::NotAsked => return None,
            Prospect::NoQuota => {
                let namespace = &self.declared.namespace;
                return Some(format!("It would start now: no SparkQuota in namespace {namespace} matches it."));
            }
            Prospect::Under(outlook) => &**outlook,
        };
        Some(match wait {
            None => format!("It would start now, under quota {quota}."),
            Some(wait) if !enforced => format!("It would start now, and exceed a quota that only observes: {wait}"),
            Some(wait) if *rejects_when_full && self.can_be_refused => {
                format!("It would be refused: {wait}")
            }
            Some(wait) => format!("It would wait: {wait}"),
        })
    }

    pub fn data(&self) -> Value {
        let mut data = json!({"kind": self.kind(), "name": &*self.declared.app.id});
        let estimate = match &self.estimate {
            Ok(estimate) => estimate,
            Err(error) => return json!({"kind": self.kind(), "name": data["name"], "error": error}),
        };
        for (side, pod) in [("driver", &estimate.driver), ("executor", &estimate.executor)] {
            let parts = pod.parts.iter().map(|part| {
                json!({"part": part.what.name(), "resource": part.resource.name(), "amount": format(&part.resource, part.amount), "from": part.source})
            });
            data[side] = json!({"total": figures(pod.total.iter()), "parts": parts.collect::<Vec<_>>()});
        }
        let ExecutorCount { dynamic, initial, min, max } = estimate.count;
        data["executors"] = json!({"dynamic": dynamic, "initial": initial, "min": min, "max": (max != ExecutorCount::UNBOUNDED).then_some(max)});
        data["total"] = json!(figures(estimate.footprint().initial_size().iter()));
        data["hazards"] = estimate.hazards.iter().map(ToString::to_string).collect();
        data["remarks"] = json!(self.remarks);
        if let Some(message) = self.verdict() {
            let waits =
                matches!(&self.prospect, Prospect::Under(outlook) if outlook.enforced && outlook.wait.is_some());
            data["outlook"] = json!({"startsNow": !waits, "message": message});
        }
        data
    }

    pub fn text(&self) -> Result<String> {
        let title = printable(format!("{} {}", self.kind(), self.declared.app.id).trim_end());
        let estimate = match &self.estimate {
            Ok(estimate) => estimate,
            Err(error) => return Ok(format!("{title}\nIt would fail. {}\n", printable(error))),
        };
        let (count, footprint) = (estimate.count, estimate.footprint());
        let executor = if count.max > 0 { rows("executor", &estimate.executor) } else { Vec::new() };
        let mut lines = vec![format!("With {} executor(s): {}", count.initial, footprint.initial_size().to_list())];
        lines.extend(count.dynamic.then(|| match count.max {
            ExecutorCount::UNBOUNDED => "Dynamic allocation has no maximum.".to_owned(),
            max => format!("At its maximum of {max}: {}", footprint.with_executors(max).to_list()),
        }));
        lines.extend(self.remarks.iter().cloned());
        lines.extend(estimate.hazards.iter().map(|hazard| format!("It would fail. {hazard}")));
        lines.extend(self.verdict());
        let table =
            table(&["POD", "PART", "AMOUNT", "FROM"], rows("driver", &estimate.driver).into_iter().chain(executor))?;
        Ok(format!("{title}\n{table}{}", lines.iter().map(|line| printable(line) + "\n").collect::<String>()))
    }
}

fn rows(side: &str, pod: &PodEstimate) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for part in &pod.parts {
        let name = match part.what {
            PartKind::Sidecars | PartKind::Device => format!("{} {}", part.what.name(), part.resource),
            _ => part.what.name().to_owned(),
        };
        rows.push(vec![side.to_owned(), name, format(&part.resource, part.amount), part.source.clone()]);
    }
    if !rows.is_empty() {
        let mut total = pod.total.clone();
        total.set(&Resource::Pods, 0);
        rows.push(vec![side.to_owned(), "total".to_owned(), String::new(), total.to_list()]);
    }
    rows
}
