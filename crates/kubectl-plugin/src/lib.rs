//! `kubectl sparkquota`: who uses a quota, why a job waits, and what was spent.
//!
//! ```text
//! top, queue, explain      the operator's own ledger, fed from the cluster with the caller's rights
//! tree, doctor             what the operator has stored in statuses
//! history, report          what it has stored as history
//! simulate, advise         the same ledger on a virtual clock, with jobs from history or from a file
//! import                   YARN's files
//! ```

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod advise;
pub mod arguments;
mod cluster;
mod complete;
mod controls;
mod dates;
mod doctor;
mod dry_run;
pub mod estimate;
mod explain;
mod history;
mod import;
mod leader;
mod listing;
pub mod manifests;
mod names;
mod neighbours;
mod output;
mod page;
mod past;
mod pause;
mod prices;
mod queue;
pub mod quota_file;
mod release;
mod report;
mod simulate;
mod stored;
mod top;
mod tree;
mod version;

use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

use arguments::{Arguments, Command};
use output::{Verdict, printable};

async fn run(Arguments { command, access, output }: Arguments) -> Result<Verdict> {
    match command {
        Command::Top(arguments) => top::run(&access, output, &arguments).await?,
        Command::Estimate(arguments) => return estimate::run(&access, output, &arguments).await,
        Command::Explain { app } => explain::run(&access, output, &app).await?,
        Command::Queue(arguments) => queue::run(&access, output, &arguments).await?,
        Command::Boost(arguments) => controls::boost(&access, output, &arguments).await?,
        Command::Cap(arguments) => controls::cap(&access, output, &arguments).await?,
        Command::Pause(arguments) => pause::pause(&access, output, &arguments).await?,
        Command::Resume(which) => pause::resume(&access, output, &which).await?,
        Command::Tree(arguments) => tree::run(&access, output, &arguments).await?,
        Command::History(arguments) => history::run(&access, output, &arguments).await?,
        Command::Report(arguments) => report::run(&access, output, &arguments).await?,
        Command::Simulate(arguments) => return simulate::run(&access, output, &arguments).await,
        Command::Advise(arguments) => return advise::run(&access, output, &arguments).await,
        Command::Import(arguments) => import::run(output, &arguments)?,
        Command::Doctor => return doctor::run(&access, output).await,
        Command::Release(arguments) => release::run(&access, output, &arguments).await?,
        Command::Version(arguments) => version::run(&access, output, &arguments).await?,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "kubectl-sparkquota", &mut script);
            output::write(&String::from_utf8(script)?)?;
        }
    }
    Ok(Verdict::Fine)
}

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> ExitCode {
    let outcome = if std::env::args_os().nth(1).is_some_and(|word| word == "__complete") {
        let words: Vec<_> = std::env::args_os().skip(2).map(|word| word.to_string_lossy().into_owned()).collect();
        complete::run(&words).await.map(|()| Verdict::Fine)
    } else {
        run(Arguments::read()).await
    };
    match outcome {
        Ok(Verdict::Fine) => ExitCode::SUCCESS,
        Ok(Verdict::Problem) => ExitCode::from(3),
        // As when piped into `head`.
        Err(error) if error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {}", printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
