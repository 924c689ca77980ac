//! The command line.

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

use crate::cluster::Access;
use crate::output::Format;
use crate::{advise, controls, estimate, history, import, pause, queue, release, report, simulate, top, tree, version};

const EXIT_CODES: &str = "Exit codes: 0 answered; 1 could not answer; 2 wrong arguments; \
    3 found a problem (estimate, simulate: a job would fail or never start; advise: no limit keeps the wait; doctor: something needs mending).";

/// See and explain Apache Spark usage.
#[derive(Parser)]
#[command(name = "kubectl-sparkquota", bin_name = "kubectl sparkquota", version, after_help = EXIT_CODES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub access: Access,
    /// wide and name are for top, tree, queue and history; csv for history and report; html for report and simulate
    #[arg(short, long, global = true, default_value = "table")]
    pub output: Format,
}

#[derive(Subcommand)]
pub enum Command {
    /// Usage by namespace, quota, application or user. Needs nothing installed in the cluster
    Top(top::Arguments),
    /// The pods that a job will get, and the setting behind each part
    Estimate(estimate::Arguments),
    /// Why an application waits, what holds the room, and what would let it start
    Explain {
        /// The name of an application, or of one of its pods
        app: String,
    },
    /// Who waits, in order: place, age, user, size, reason and expected start
    Queue(queue::Arguments),
    /// Put an application first, with all its executors
    Boost(controls::Boost),
    /// Shrink an application to a number of executors, and keep it there
    Cap(controls::Cap),
    /// Let nothing start or grow in a quota or a pool
    Pause(pause::Arguments),
    /// End a pause
    Resume(pause::Which),
    /// Pools and quotas, with usage, guarantees and shares
    Tree(tree::Arguments),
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
    /// The versions of the plugin and of the operator
    Version(version::Arguments),
    /// Print a completion script for kubectl-sparkquota. After `kubectl sparkquota`, kubectl's own completion does it
    Completion { shell: clap_complete::Shell },
}

impl Arguments {
    /// Exits on wrong arguments.
    pub fn read() -> Self {
        let arguments = Self::parse();
        if let Some(why) = arguments.conflict() {
            Self::command().error(ErrorKind::ArgumentConflict, why).exit();
        }
        arguments
    }

    fn conflict(&self) -> Option<&'static str> {
        let is_listing =
            matches!(self.command, Command::Top(_) | Command::Tree(_) | Command::Queue(_) | Command::History(_));
        match (self.output, &self.command) {
            (Format::Csv, Command::History(_) | Command::Report(_)) => {}
            (Format::Csv, _) => return Some("-o csv is for history and report"),
            (Format::Html, Command::Simulate(_) | Command::Report(_)) => {}
            (Format::Html, _) => return Some("-o html is for report and simulate"),
            (Format::Wide | Format::Name, _) if !is_listing => {
                return Some("-o wide and -o name are for top, tree, queue and history");
            }
            _ => {}
        }
        let needs_a_namespace =
            matches!(self.command, Command::Explain { .. } | Command::Pause(_) | Command::Resume(_));
        (self.access.all_namespaces && needs_a_namespace)
            .then_some("this command looks in one namespace; name it with -n")
    }
}
