//! A replay as one page.

use anyhow::Result;
use maud::{Html, html};
use sparkquota_history::{DAY, rfc3339};
use sparkquota_ledger::Span;
use sparkquota_simulator::summary::{Figures, Run, Summary};

use super::tables::{Comparison, Table, duration, user_name};
use crate::output::printable;
use crate::page::charts::{self, Series};
use crate::page::{card, document, figure, steps, whole};

const BARS_SHOWN: usize = 10;

pub fn render(comparison: &Comparison) -> Result<String> {
    let Comparison { today, proposed } = *comparison;
    let submitted = |run: Option<&Run>| run.map_or(0, |run| run.submitted);
    let span = Span { start: submitted(proposed.runs.first()), end: submitted(proposed.runs.last()) + 1 };
    let compared = |show: fn(&Figures) -> String| match today {
        Some(today) => format!("{} → {}", show(&today.total), show(&proposed.total)),
        None => show(&proposed.total),
    };
    let quotas = proposed.quotas.iter().map(|it| (format!("{}/{}", it.namespace, it.name), &it.figures));
    let users = proposed.users.iter().map(|it| (user_name(&it.user), &it.figures));
    let body = html! {
        p {
            (proposed.total.jobs) " jobs, submitted from " (rfc3339(span.start)) " to " (rfc3339(span.end)) ". "
            @if today.is_some() { "Figures are under today's quotas → as proposed." }
        }
        div.figures {
            (figure(&compared(|it| it.waited.to_string()), "jobs wait"))
            (figure(&compared(|it| duration(it.mean_wait_seconds)), "mean wait"))
            (figure(&compared(|it| duration(it.p95_wait_seconds)), "95% wait no longer"))
            (figure(&compared(|it| it.never_finished.to_string()), "never finish"))
        }
        h2 { "Waits over time" }
        p { span.blue { "■" } " as proposed  " @if today.is_some() { span.amber { "━" } " today" } }
        div.charts {
            (over_time("Mean minutes to start", comparison, span, |waits| waits.iter().sum::<f64>() / waits.len() as f64)?)
            (over_time("Longest minutes to start", comparison, span, |waits| waits.iter().copied().fold(0.0, f64::max))?)
        }
        h2 { "Who would wait" }
        div.charts { (bars("Mean minutes to start, by quota", quotas)?) (bars("Mean minutes to start, by user", users)?) }
        h2 { "By quota" }
        (table(&comparison.quotas()))
        h2 { "By user" }
        (table(&comparison.users()))
        @if let Some(stuck) = comparison.stuck() { h2 { "Jobs that could never finish" } (table(&stuck)) }
        @for note in &proposed.notes { p { (printable(note)) } }
    };
    Ok(document("What these quotas would do", &body))
}

/// By the time of submission. `sum_up` gets at least one wait.
fn over_time(title: &str, comparison: &Comparison, span: Span, sum_up: fn(&[f64]) -> f64) -> Result<Html> {
    let steps = steps(span, if span.length() > 3 * DAY { DAY } else { DAY / 24 });
    let series = |summary: &Summary, colour, is_filled| {
        let minutes = |step: &Span| {
            let [from, to] =
                [step.start, step.end].map(|time| summary.runs.partition_point(|run| run.submitted < time));
            let waits: Vec<_> = summary.runs[from..to].iter().filter_map(|run| run.wait_seconds).collect();
            (!waits.is_empty()).then(|| sum_up(&waits) / 60.0)
        };
        Series { colour, is_filled, steps: steps.iter().map(|step| (*step, minutes(step))).collect() }
    };
    let mut all = vec![series(comparison.proposed, charts::BLUE, true)];
    all.extend(comparison.today.map(|today| series(today, charts::AMBER, false)));
    Ok(card(title, &charts::over_time(whole(&steps), &all, |minutes| ((minutes * 100.0).round() / 100.0).to_string())?))
}

fn bars<'a>(title: &str, all: impl Iterator<Item = (String, &'a Figures)>) -> Result<Html> {
    let mut minutes: Vec<_> = all.map(|(name, figures)| (name, figures.mean_wait_seconds / 60.0)).collect();
    minutes.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    minutes.truncate(BARS_SHOWN);
    Ok(card(title, &charts::bars(&minutes)?))
}

fn table(table: &Table) -> Html {
    html! {
        div.card { table {
            tr { @for name in &table.header { th { (name.to_lowercase()) } } }
            @for row in &table.rows { tr { @for cell in row { td { (printable(cell)) } } } }
        } }
    }
}
