//! A replay's figures as tables, for the terminal and for the page.

use std::collections::BTreeMap;

use anyhow::Result;
use sparkquota_history::rfc3339;
use sparkquota_simulator::summary::{Figures, Run, Summary};

use crate::dates;
use crate::output::table;

/// Of users, and of jobs that never finish. `-o json` has all.
const ROWS_SHOWN: usize = 20;
const FIGURES: &[&str] = &["JOBS", "WAITED", "MEAN WAIT", "P95 WAIT", "MAX WAIT", "SLOWDOWN", "EVICTIONS"];

pub struct Comparison<'a> {
    pub today: Option<&'a Summary>,
    pub proposed: &'a Summary,
}

pub struct Table {
    pub header: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn text(self) -> Result<String> {
        table(&self.header, self.rows)
    }
}

pub fn duration(seconds: f64) -> String {
    dates::duration((seconds * 1000.0) as i64)
}

pub fn user_name(user: &str) -> String {
    if user.is_empty() { "<unknown>".to_owned() } else { user.to_owned() }
}

/// Under [`FIGURES`], and then the cpu use.
fn cells(figures: &Figures) -> Vec<String> {
    let if_any = |text: String| if figures.jobs > figures.never_finished { text } else { "-".to_owned() };
    let waits = [figures.mean_wait_seconds, figures.p95_wait_seconds, figures.max_wait_seconds];
    let mut cells = vec![figures.jobs.to_string(), figures.waited.to_string()];
    cells.extend(waits.map(duration).map(if_any));
    cells.push(if_any(format!("{:.2}", figures.mean_slowdown)));
    cells.push(figures.evictions.to_string());
    cells.push(figures.utilisation.map_or("-".to_owned(), |part| format!("{:.0}%", part * 100.0)));
    cells
}

/// A figure that changes is shown as `today → proposed`.
fn row(name: String, today: Option<&Figures>, proposed: &Figures) -> Vec<String> {
    let pairs = cells(today.unwrap_or(proposed)).into_iter().zip(cells(proposed));
    let compared =
        pairs.map(|(today, proposed)| if today == proposed { today } else { format!("{today} → {proposed}") });
    std::iter::once(name).chain(compared).collect()
}

fn by_quota(summary: &Summary) -> BTreeMap<String, &Figures> {
    summary.quotas.iter().map(|quota| (format!("{}/{}", quota.namespace, quota.name), &quota.figures)).collect()
}

impl Comparison<'_> {
    pub fn text(&self, lists_each_job: bool) -> Result<String> {
        let mut parts = Vec::new();
        if self.today.is_some() {
            parts.push("Where figures differ: under today's quotas → as proposed.\n".to_owned());
        }
        for table in [lists_each_job.then(|| self.each_job()), Some(self.quotas()), Some(self.users()), self.stuck()] {
            parts.extend(table.map(Table::text).transpose()?);
        }
        Ok(parts.join("\n"))
    }

    pub fn quotas(&self) -> Table {
        let (today, none) = (self.today.map(by_quota), Figures::default());
        let mut rows = Vec::new();
        for (name, proposed) in by_quota(self.proposed) {
            let before = today.as_ref().map(|today| today.get(&name).copied().unwrap_or(&none));
            rows.push(row(name, before, proposed));
        }
        rows.push(row("total".to_owned(), self.today.map(|today| &today.total), &self.proposed.total));
        Table { header: [&["QUOTA"], FIGURES, &["CPU USE"]].concat(), rows }
    }

    /// Those who would wait longest come first.
    pub fn users(&self) -> Table {
        // Both replays have the same users, in the same order.
        let mut users: Vec<_> = self.proposed.users.iter().enumerate().collect();
        users.sort_by(|(_, a), (_, b)| b.figures.mean_wait_seconds.total_cmp(&a.figures.mean_wait_seconds));
        let mut rows = Vec::new();
        for (at, user) in users.iter().take(ROWS_SHOWN) {
            let mut cells = row(user_name(&user.user), self.today.map(|it| &it.users[*at].figures), &user.figures);
            cells.pop();
            rows.push(cells);
        }
        rows.extend(more_rows(users.len()));
        Table { header: [&["USER"], FIGURES].concat(), rows }
    }

    /// `None` if every job finishes.
    pub fn stuck(&self) -> Option<Table> {
        let mut kinds: BTreeMap<_, (usize, &str)> = BTreeMap::new();
        for run in &self.proposed.runs {
            if let Some(why) = &run.stuck {
                kinds.entry((&run.namespace, &run.user, &run.name)).or_insert((0, why)).0 += 1;
            }
        }
        let mut rows = Vec::new();
        for ((namespace, user, name), (runs, why)) in kinds.iter().take(ROWS_SHOWN) {
            rows.push(vec![format!("{namespace}/{name}"), user_name(user), runs.to_string(), why.to_string()]);
        }
        rows.extend(more_rows(kinds.len()));
        (!rows.is_empty()).then(|| Table { header: vec!["NEVER FINISHES", "USER", "RUNS", "WHY"], rows })
    }

    fn each_job(&self) -> Table {
        let row = |run: &Run| {
            let place = if self.today.is_some() { rfc3339(run.submitted) } else { run.line.to_string() };
            let wait = run.wait_seconds.map_or("never".to_owned(), duration);
            let slowdown = run.slowdown.map_or("-".to_owned(), |slowdown| format!("{slowdown:.2}"));
            vec![
                place,
                run.namespace.clone(),
                run.name.clone(),
                user_name(&run.user),
                wait,
                slowdown,
                run.evictions.to_string(),
            ]
        };
        let place = if self.today.is_some() { "SUBMITTED" } else { "LINE" };
        let header = vec![place, "NAMESPACE", "NAME", "USER", "WAIT", "SLOWDOWN", "EVICTIONS"];
        Table { header, rows: self.proposed.runs.iter().map(row).collect() }
    }
}

fn more_rows(count: usize) -> Option<Vec<String>> {
    (count > ROWS_SHOWN).then(|| vec![format!("and {} more", count - ROWS_SHOWN)])
}
