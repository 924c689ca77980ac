//! `--dry-run`, for the commands that write.

use clap::{Args, ValueEnum};
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    None,
    /// Send no write
    Client,
    /// Have the API server check the write, and not store it
    Server,
}

#[derive(Args, Clone, Copy)]
pub struct DryRun {
    /// Only show what would be done. Without a value: server
    #[arg(long = "dry-run", num_args = 0..=1, require_equals = true, default_value = "none", default_missing_value = "server")]
    pub mode: Mode,
}

impl DryRun {
    pub fn is_on(self) -> bool {
        self.mode != Mode::None
    }

    /// For the end of what a command says that it has done.
    pub fn suffix(self) -> &'static str {
        if self.is_on() { " (dry run)" } else { "" }
    }

    /// A merge patch, as far as the mode lets it go.
    pub async fn patch<K>(self, api: Api<K>, name: &str, patch: Value) -> Result<(), kube::Error>
    where
        K: Resource + Clone + DeserializeOwned + std::fmt::Debug,
    {
        if self.mode != Mode::Client {
            let options = PatchParams { dry_run: self.is_on(), ..PatchParams::default() };
            api.patch_metadata(name, &options, &Patch::Merge(patch)).await?;
        }
        Ok(())
    }
}
