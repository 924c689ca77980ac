//! What the advice rests on.

use anyhow::Result;
use serde_json::{Value, json};
use sparkquota_history::DAY;
use sparkquota_ledger::Millis;
use sparkquota_reconciler::amounts::figures;
use sparkquota_simulator::advice::{Advice, FEWEST_RUNS, Outcome, Proposal, Top, Trial};

use crate::dates::duration;
use crate::output::{phrase, table};
use crate::simulate::Comparison;

/// Work has a weekly rhythm, and a 95th percentile rests on one run in twenty.
const ENOUGH_TIME: Millis = 7 * DAY;
const ENOUGH_RUNS: usize = 200;

pub struct Evidence<'a> {
    pub advice: &'a [Advice],
    pub wait: Millis,
    pub notes: &'a [String],
}

fn title(advice: &Advice) -> String {
    match &advice.top {
        Top::Pool(name) => format!("pool {name}"),
        Top::Quota(key) => format!("quota {key}"),
    }
}

impl Evidence<'_> {
    /// Why there is no advice for a tree, or why it may not hold.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for advice in self.advice {
            let (title, runs, span) = (title(advice), advice.runs, duration(advice.span));
            match &advice.outcome {
                Outcome::TooFewRuns => {
                    problems.push(format!("Too little history for {title}: {runs} run(s), and advice needs {FEWEST_RUNS}. Until then, go by `top`."));
                }
                Outcome::OutOfReach(summary) => {
                    let why = match summary.runs.iter().find_map(|run| Some((&run.name, run.stuck.as_ref()?))) {
                        Some((name, why)) => format!("{name:?} never starts: {why}"),
                        None => "Look at inner pools' hard, maxRunningApps, perUser, budgets and devices.".to_owned(),
                    };
                    problems.push(format!("No limit of cpu and memory on {title} keeps that wait. {why}"));
                }
                Outcome::Found(_) if runs < ENOUGH_RUNS || advice.span < ENOUGH_TIME => problems.push(format!(
                    "Too little history to rely on for {title}: {runs} runs in {span}. Ask again with a week and {ENOUGH_RUNS} runs."
                )),
                Outcome::Found(_) => {}
            }
        }
        problems
    }

    fn all_notes(&self) -> Vec<String> {
        let mut notes = self.problems();
        for (advice, proposal) in self.proposals() {
            if let Some(first) = proposal.idle.first() {
                let (count, title) = (proposal.idle.len(), title(advice));
                notes.push(format!(
                    "{count} quota(s) in {title} had no jobs, such as {first}. They are left as they are, and get only their guarantees."
                ));
            }
            notes.extend_from_slice(&proposal.summary.notes);
        }
        notes.extend_from_slice(self.notes);
        notes
    }

    fn proposals(&self) -> impl Iterator<Item = (&Advice, &Proposal)> {
        self.advice.iter().filter_map(|advice| match &advice.outcome {
            Outcome::Found(proposal) => Some((advice, &**proposal)),
            _ => None,
        })
    }

    pub fn text(&self) -> Result<String> {
        let wait = duration(self.wait);
        let mut text =
            format!("The smallest limits under which 95% of each quota's jobs would have started within {wait}.\n");
        for (advice, proposal) in self.proposals() {
            let (title, runs, span) = (title(advice), advice.runs, duration(advice.span));
            let peak = phrase(advice.peak.iter().filter(|(resource, _)| proposal.resources.contains(resource)));
            text += &format!("\nFor {title}: {runs} runs in {span}. With no limit they would take up to {peak}.\n");
            if advice.replayed < runs {
                text += &format!(
                    "Only the busiest stretch, of {} runs, was replayed. With --all-runs a smaller limit may do.\n",
                    advice.replayed
                );
            }
            if proposal.trials.first().is_some_and(|smallest| smallest.keeps_wait) {
                text += "Nothing lower is tried: a limit must hold the jobs' average use, each job's start, and any guarantees.\n";
            }
            if matches!(advice.top, Top::Pool(_)) {
                text += "Each quota is guaranteed what it uses on average, and may borrow the rest of the pool.\n";
            }
            text += &format!("\n{}\n", Comparison { today: None, proposed: &proposal.summary }.quotas().text()?);
            let row = |trial: &Trial| {
                let total = trial.summary.as_ref().map(|summary| &summary.total);
                let quotas = trial.summary.iter().flat_map(|summary| &summary.quotas);
                let worst = quotas.map(|quota| quota.figures.p95_wait_seconds).reduce(f64::max);
                let worst = worst.map_or(format!("over {wait}"), |seconds| duration((seconds * 1000.0) as Millis));
                vec![
                    phrase(trial.hard.iter()),
                    worst,
                    total.map_or("-".to_owned(), |it| format!("{:.2}", it.mean_slowdown)),
                ]
            };
            text += &table(&["HARD TRIED", "P95 WAIT", "SLOWDOWN"], proposal.trials.iter().map(row))?;
        }
        for note in &self.all_notes() {
            text += &format!("\n{}", crate::output::printable(note));
        }
        Ok(text)
    }

    pub fn data(&self) -> Value {
        let tree = |(advice, proposal): (&Advice, &Proposal)| {
            let trial = |it: &Trial| json!({"hard": figures(it.hard.iter()), "keepsWait": it.keeps_wait, "total": it.summary.as_ref().map(|it| &it.total)});
            json!({
                "name": title(advice), "runs": advice.runs, "replayed": advice.replayed, "seconds": advice.span / 1000, "peak": figures(advice.peak.iter()),
                "total": proposal.summary.total, "quotas": proposal.summary.quotas,
                "tried": proposal.trials.iter().map(trial).collect::<Vec<_>>(),
            })
        };
        let notes = self.all_notes();
        json!({"p95WaitSeconds": self.wait / 1000, "sized": self.proposals().map(tree).collect::<Vec<_>>(), "notes": notes})
    }
}
