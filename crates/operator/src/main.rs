//! The operator: flags, wiring, and its two HTTP servers.
//!
//! ```text
//! main thread:     the engine (watches, ledger, writers) and the certificate keeper
//! second thread:   /metrics, /healthz, /readyz
//! third thread:    the admission webhook; what reads the ledger runs beside it
//! fourth thread:   the lease
//! fifth thread:    history
//! ```

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod certificate;
mod flags;
mod uninstall;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Parser;
use kube::{Client, Config};
use sparkquota::{monitoring, webhook};
use sparkquota_reconciler::api::{self, Failure};
use sparkquota_reconciler::{Engine, Health, HistorySettings, Pace, Settings, lease};
use tokio::runtime::{Builder, Handle};
use tokio::signal::unix::{SignalKind, signal};

use flags::{Command, Flags};

fn main() -> ExitCode {
    let (flags, pace) = (Flags::parse(), Pace::default());
    flags.start_logging();
    let runtime = Builder::new_current_thread()
        .enable_all()
        .on_thread_park(pace.idler(Duration::from_millis(flags.batch_millis)))
        .build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(flags, pace))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(flags: Flags, pace: Pace) -> Result<()> {
    let (config, client) = connect(&flags).await?;
    if let Some(Command::Uninstall) = flags.command {
        return uninstall::run(&client).await;
    }
    let namespace = match flags.namespace.clone() {
        Some(namespace) => namespace,
        None => match lease::find_namespace(&client).await {
            Ok(found) => found.unwrap_or_else(|| config.default_namespace.clone()),
            // Who may not look has the chart's own rights, so try where the chart is usually installed.
            Err(_) => lease::NAME.to_owned(),
        },
    };
    let settings = Settings {
        namespace: namespace.clone(),
        identity: flags.identity.clone().unwrap_or_else(|| format!("sparkquota-{:08x}", fastrand::u32(..))),
        lease: Duration::from_secs(flags.lease_seconds),
        grace_seconds: flags.grace_seconds,
        report_only: flags.report_only,
        pace,
        history: HistorySettings {
            cap: usize::from(flags.history_mib) << 20,
            seconds: flags.history_seconds,
            runtime: own_thread()?.clone(),
        },
    };
    tracing::info!(version = env!("CARGO_PKG_VERSION"), identity = settings.identity, namespace, "starting");
    let engine = Engine::new(&config, settings, Health::new()?)?;

    let keeper = match flags.webhook_addr {
        Some(_) => Some(certificate::Keeper::new(client.clone(), &namespace, &flags).await?),
        None => None,
    };
    if let Some(address) = flags.metrics_addr {
        monitoring::serve(
            own_thread()?,
            address,
            engine.shared.clone(),
            keeper.as_ref().map(certificate::Keeper::is_serving),
        )?;
    }
    if let Some((address, keeper)) = flags.webhook_addr.zip(keeper) {
        webhook::serve(own_thread()?, address, engine.shared.clone(), keeper.tls())?;
        tokio::spawn(keeper.run());
    }

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("shutting down");
    };
    engine.run(shutdown).await.map_err(|problem| anyhow!(problem))?;
    // The Service goes on sending admission requests here for a moment. Unanswered, their pods would skip the queue.
    let linger = tokio::time::sleep(Duration::from_secs(flags.linger_seconds));
    tokio::select! {
        biased;
        () = linger => Ok(()),
        () = uninstall::has_begun(&client) => uninstall::run(&client).await,
    }
}

/// A runtime for one job, so that neither a scrape nor a relist delays an admission. Two workers of one runtime would
/// not do: while one is busy, the other may sleep on with nobody polling the sockets.
fn own_thread() -> Result<&'static Handle> {
    let runtime = Builder::new_multi_thread().worker_threads(1).max_blocking_threads(2).enable_all().build()?;
    Ok(Box::leak(Box::new(runtime)).handle())
}

async fn connect(flags: &Flags) -> Result<(Config, Client)> {
    let config = match &flags.kubeconfig {
        Some(path) => {
            let file = kube::config::Kubeconfig::read_from(path)
                .with_context(|| format!("--kubeconfig {}", path.display()))?;
            Config::from_custom_kubeconfig(file, &Default::default()).await?
        }
        None => Config::infer()
            .await
            .map_err(|_| anyhow!("found no cluster: set KUBECONFIG, pass --kubeconfig, or run in a pod"))?,
    };
    // A request that is never answered must not stop the renewal of the certificate. Its watches are ended sooner.
    let mut own = config.clone();
    own.read_timeout = Some(Duration::from_secs(300));
    let client = Client::try_from(own)?;
    let unreachable = |failure: Failure| {
        anyhow!("cannot use the cluster at {} ({failure}): check the kubeconfig and the network", config.cluster_url)
    };
    api::get::<serde::de::IgnoredAny>(&client, "/version").await.map_err(unreachable)?;
    Ok((config, client))
}
