//! Completes the words after `kubectl sparkquota`. kubectl wants one choice on each line, and then a directive.

use std::time::Duration;

use anyhow::Result;
use clap::{Arg, ArgMatches, Command, CommandFactory, FromArgMatches};
use sparkquota_reconciler::Source;

use crate::arguments::Arguments;
use crate::cluster::Access;
use crate::output::{self, printable};

const OFFER_FILES: &str = ":0";
const OFFER_NO_FILES: &str = ":4";
/// A shell hangs meanwhile.
const PATIENCE: Duration = Duration::from_secs(3);

enum Wanted {
    Words(Vec<String>),
    Files,
    Applications,
    Objects(Source),
}

/// The last word is the one being typed, and may be empty.
pub async fn run(words: &[String]) -> Result<()> {
    let (typed, before) = words.split_last().map_or(("", words), |(typed, before)| (typed.as_str(), before));
    let mut root = Arguments::command();
    root.build();
    let matches =
        Arguments::command().ignore_errors(true).try_get_matches_from(std::iter::once(&String::new()).chain(before));
    let matches = matches.unwrap_or_default();
    let command = matches.subcommand_name().and_then(|name| root.find_subcommand(name)).unwrap_or(&root);
    // After `--output=`, kubectl completes what follows the sign.
    let (wanted, typed) = match typed.split_once('=') {
        Some((option, value)) => (option_named(command, option).map_or(Wanted::Files, values_of), value),
        None => (wanted(command, before, typed), typed),
    };
    let mut choices = match wanted {
        Wanted::Files => return output::write(&format!("{OFFER_FILES}\n")),
        Wanted::Words(words) => words,
        Wanted::Applications => names(&matches, None).await,
        Wanted::Objects(source) => names(&matches, Some(source)).await,
    };
    choices.retain(|choice| choice.starts_with(typed));
    choices.sort();
    choices.dedup();
    output::write(&(choices.iter().map(|choice| printable(choice) + "\n").collect::<String>() + OFFER_NO_FILES + "\n"))
}

fn option_named<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|option| {
        option.get_long().is_some_and(|long| word.strip_prefix("--") == Some(long))
            || option.get_short().is_some_and(|short| word == format!("-{short}"))
    })
}

fn wanted(command: &Command, before: &[String], typed: &str) -> Wanted {
    if let Some(option) = before.last().and_then(|word| option_named(command, word))
        && option.get_action().takes_values()
        && !option.is_require_equals_set()
    {
        return values_of(option);
    }
    if typed.starts_with('-') {
        return Wanted::Words(
            command.get_arguments().filter_map(Arg::get_long).map(|long| format!("--{long}")).collect(),
        );
    }
    match command.get_name() {
        _ if command.has_subcommands() => {
            Wanted::Words(command.get_subcommands().map(|it| it.get_name().to_owned()).collect())
        }
        "explain" | "boost" | "cap" | "release" => Wanted::Applications,
        "tree" => Wanted::Objects(Source::Pools),
        "pause" | "resume" if before.iter().any(|word| word == "--pool") => Wanted::Objects(Source::Pools),
        "pause" | "resume" => Wanted::Objects(Source::Quotas),
        _ => command.get_positionals().next().map_or(Wanted::Words(Vec::new()), values_of),
    }
}

fn values_of(option: &Arg) -> Wanted {
    let values = option.get_possible_values();
    match option.get_long() {
        Some("namespace") => Wanted::Objects(Source::AllNamespaces),
        Some("filename" | "jobs" | "kubeconfig") => Wanted::Files,
        _ => Wanted::Words(values.iter().map(|value| value.get_name().to_owned()).collect()),
    }
}

/// Of objects, or with no source of applications. A cluster that cannot be asked has none.
async fn names(matches: &ArgMatches, source: Option<Source>) -> Vec<String> {
    let read = async {
        let cluster = Access::from_arg_matches(matches)?.connect().await?;
        Ok::<Vec<_>, anyhow::Error>(match source {
            Some(source) => {
                let objects = source.list(&cluster.client, cluster.namespace.as_deref(), "").await?;
                objects.into_iter().map(|object| object.metadata.name).collect()
            }
            None => cluster.load().await?.view.ledger().apps().map(|app| app.title).collect(),
        })
    };
    match tokio::time::timeout(PATIENCE, read).await {
        Ok(Ok(names)) => names,
        _ => Vec::new(),
    }
}
