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
mod cluster;
mod controls;
mod dates;
mod doctor;
mod estimate;
mod explain;
mod history;
mod import;
mod leader;
mod manifests;
mod names;
mod neighbours;
mod output;
mod page;
mod past;
mod pause;
mod prices;
mod queue;
mod quota_file;
mod release;
mod report;
mod simulate;
mod spelling;
mod stored;
mod top;
mod tree;

use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use cluster::Access;
use output::{Format, printable};

const EXIT_CODES: &str = "Exit codes: 0 answered; 1 could not answer; 2 wrong arguments; \
    3 found a problem (estimate, simulate: a job would fail or never start; advise: no limit keeps the wait; doctor: something needs mending).";

/// See and explain Apache Spark usage.
#[derive(Parser)]
#[command(name = "kubectl-sparkquota", bin_name = "kubectl sparkquota", version, after_help = EXIT_CODES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    access: Access,
    /// csv is for history and report, html for report and simulate
    #[arg(short, long, global = true, default_value = "table")]
    output: Format,
}

#[derive(Subcommand)]
enum Command {
    /// Usage by namespace, application or user. Needs nothing installed in the cluster
    Top(top::Arguments),
    /// The pods that a job will get, and the setting behind each part
    Estimate(estimate::Arguments),
    /// Why an application waits, what holds the room, and what would let it start
    Explain {
        /// The name of an application, or of one of its pods
        app: String,
    },
    /// Who waits, in order: place, age, user, size, reason and expected start
    Queue,
    /// Put an application first, with all its executors
    Boost(controls::Boost),
    /// Shrink an application to a number of executors, and keep it there
    Cap(controls::Cap),
    /// Let nothing start or grow in a quota or a pool
    Pause(pause::Arguments),
    /// End a pause
    Resume(pause::Which),
    /// Pools and quotas, with usage, guarantees and shares
    Tree,
    /// The runs: who submitted each, how long it waited, and what it took. Dates are in UTC
    History(history::Arguments),
    /// Who spent what, in this period and the last or between two dates. Dates are in each quota's time zone
    Report(report::Arguments),
    /// How long last month's jobs, or those in a file, would wait under other quotas
    Simulate(simulate::Arguments),
    /// The smallest limits that would have kept a chosen wait, as YAML to apply
    Advise(advise::Arguments),
    /// YARN's queues as pools and quotas. Needs no cluster
    Import(import::Arguments),
    /// Check the installation, and say how to mend it
    Doctor,
    /// Lift the gate from held pods, whatever their quota. For administrators in an emergency
    Release(release::Arguments),
    /// Print a completion script
    Completion { shell: clap_complete::Shell },
}

/// Whether a command found all in order.
type Fine = bool;

async fn run(Arguments { command, access, output }: Arguments) -> Result<Fine> {
    match command {
        Command::Top(arguments) => top::run(&access, output, &arguments).await?,
        Command::Estimate(arguments) => return estimate::run(&access, output, &arguments).await,
        Command::Explain { app } => explain::run(&access, output, &app).await?,
        Command::Queue => queue::run(&access, output).await?,
        Command::Boost(arguments) => controls::boost(&access, output, &arguments).await?,
        Command::Cap(arguments) => controls::cap(&access, output, &arguments).await?,
        Command::Pause(arguments) => pause::pause(&access, output, &arguments).await?,
        Command::Resume(which) => pause::resume(&access, output, &which).await?,
        Command::Tree => tree::run(&access, output).await?,
        Command::History(arguments) => history::run(&access, output, &arguments).await?,
        Command::Report(arguments) => report::run(&access, output, &arguments).await?,
        Command::Simulate(arguments) => return simulate::run(&access, output, &arguments).await,
        Command::Advise(arguments) => return advise::run(&access, output, &arguments).await,
        Command::Import(arguments) => import::run(output, &arguments)?,
        Command::Doctor => return doctor::run(&access, output).await,
        Command::Release(arguments) => release::run(&access, output, &arguments).await?,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "kubectl-sparkquota", &mut script);
            output::write(&String::from_utf8(script)?)?;
        }
    }
    Ok(true)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let refuse = |why| Arguments::command().error(clap::error::ErrorKind::ArgumentConflict, why).exit();
    match (arguments.output, &arguments.command) {
        (Format::Csv, Command::History(_)) | (Format::Html, Command::Simulate(_)) | (_, Command::Report(_)) => {}
        (Format::Csv, _) => refuse("-o csv is for history and report"),
        (Format::Html, _) => refuse("-o html is for report and simulate"),
        _ => {}
    }
    if arguments.access.all_namespaces
        && matches!(arguments.command, Command::Explain { .. } | Command::Pause(_) | Command::Resume(_))
    {
        refuse("this command looks in one namespace; name it with -n");
    }
    match run(arguments).await {
        Ok(fine) => ExitCode::from(if fine { 0 } else { 3 }),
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
