//! kubectl runs an executable of this name to complete the words after `kubectl sparkquota`. It asks the plugin.

use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let ran = Command::new("kubectl-sparkquota").arg("__complete").args(std::env::args_os().skip(1)).status();
    if ran.is_ok_and(|status| status.success()) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
