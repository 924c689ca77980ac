//! What `top`, `tree`, `queue` and `history` share: one row for each thing, printed as kubectl would.

use std::borrow::Cow;
use std::collections::BTreeSet;

use anyhow::{Context, Result};
use clap::Args;
use sparkquota_ledger::QuotaKey;

use crate::cluster::Cluster;
use crate::output::{self, Format, printable, table};

#[derive(Args, Clone, Copy)]
pub struct Layout {
    /// Leave out the line with the columns' names
    #[arg(long)]
    no_headers: bool,
}

/// One line of a table. Every row of a table has the same columns.
pub struct Row {
    /// What `-o name` prints.
    name: String,
    is_wide: bool,
    cells: Vec<(Cow<'static, str>, String)>,
}

impl Row {
    pub fn new(name: impl Into<String>, format: Format) -> Self {
        Self { name: name.into(), is_wide: format == Format::Wide, cells: Vec::new() }
    }

    pub fn add(&mut self, column: impl Into<Cow<'static, str>>, cell: impl ToString) {
        let cell = cell.to_string();
        self.cells.push((column.into(), if cell.is_empty() { "-".to_owned() } else { cell }));
    }

    pub fn add_if_wide(&mut self, column: &'static str, cell: impl ToString) {
        if self.is_wide {
            self.add(column, cell);
        }
    }
}

impl Layout {
    pub fn print(self, format: Format, rows: impl IntoIterator<Item = Row>) -> Result<()> {
        let mut rows = rows.into_iter().peekable();
        if format == Format::Name {
            return output::write(&rows.map(|row| printable(&row.name) + "\n").collect::<String>());
        }
        let mut names = Vec::new();
        if let Some(first) = rows.peek()
            && !self.no_headers
        {
            names.extend(first.cells.iter().map(|(name, _)| name.clone()));
        }
        let names: Vec<&str> = names.iter().map(Cow::as_ref).collect();
        output::write(&table(&names, rows.map(|row| row.cells.into_iter().map(|(_, cell)| cell).collect()))?)
    }
}

#[derive(Args)]
pub struct Selection {
    /// Only the quotas with these labels, as in team=data,tier!=dev
    #[arg(short = 'l', long, value_name = "LABELS")]
    pub selector: Option<String>,
}

/// The quotas that a selector matches; `None` where there is no selector.
pub struct Selected(Option<BTreeSet<QuotaKey>>);

impl Selection {
    pub async fn read(&self, cluster: &Cluster) -> Result<Selected> {
        let Some(selector) = &self.selector else { return Ok(Selected(None)) };
        let listed = cluster.quotas_with(selector).await;
        let quotas = listed.with_context(|| format!("cannot list the quotas with -l {selector}"))?;
        let keys = quotas.iter().map(|quota| QuotaKey::new(&quota.metadata.namespace, &quota.metadata.name));
        Ok(Selected(Some(keys.collect())))
    }
}

impl Selected {
    /// What to say in place of an empty table.
    pub fn nothing(&self, usually: &str, cluster: &Cluster) -> String {
        let matches_none = self.0.as_ref().is_some_and(BTreeSet::is_empty);
        format!("{}{}.", if matches_none { "No quota has these labels" } else { usually }, cluster.scope())
    }

    /// What is under no quota has no labels to match.
    pub fn has(&self, quota: Option<&QuotaKey>) -> bool {
        match &self.0 {
            Some(keys) => quota.is_some_and(|key| keys.contains(key)),
            None => true,
        }
    }
}
