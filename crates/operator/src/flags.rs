//! The command line. Every flag has an environment variable.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Parser, Subcommand, ValueEnum};
use sparkquota_reconciler::GRACE_SECONDS;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Reports each namespace's Apache Spark usage in its SparkQuota and, on request, queues what does not fit.
#[derive(Parser)]
#[command(name = "sparkquota", version)]
pub struct Flags {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// Without it: $KUBECONFIG, ~/.kube/config, or the pod's service account
    #[arg(long, env = "SPARKQUOTA_KUBECONFIG", value_name = "FILE", global = true)]
    pub kubeconfig: Option<PathBuf>,

    /// Where to keep the lease and the certificate. Without it: beside an existing lease, else the kubeconfig's namespace
    #[arg(long, env = "SPARKQUOTA_NAMESPACE")]
    pub namespace: Option<String>,

    /// This replica's name in the lease; no two running replicas may share it. Without it: a random one
    #[arg(long, env = "SPARKQUOTA_IDENTITY")]
    pub identity: Option<String>,

    /// How long a standby waits for a silent leader. A silent watch is noticed after twice as long
    #[arg(long, env = "SPARKQUOTA_LEASE_SECONDS", default_value_t = 15, value_parser = clap::value_parser!(u64).range(3..=120))]
    pub lease_seconds: u64,

    /// For how long a deleted quota or pool, and the capacity of nodes that are gone, stay in force
    #[arg(long, env = "SPARKQUOTA_GRACE_SECONDS", default_value_t = GRACE_SECONDS)]
    pub grace_seconds: u32,

    /// The most that history takes in etcd, in MiB
    #[arg(long, env = "SPARKQUOTA_HISTORY_MIB", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..=2048))]
    pub history_mib: u16,

    /// The history of a busy namespace costs one write in this time
    #[arg(long, env = "SPARKQUOTA_HISTORY_SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..=60))]
    pub history_seconds: u32,

    /// Above 200 pod changes a second, gather them for this long. It saves CPU, and can delay a release by as much
    #[arg(long, env = "SPARKQUOTA_BATCH_MILLIS", default_value_t = 10, value_parser = clap::value_parser!(u64).range(..=100))]
    pub batch_millis: u64,

    /// Never change a pod or a namespace
    #[arg(long, env = "SPARKQUOTA_REPORT_ONLY", value_parser = BoolishValueParser::new())]
    pub report_only: bool,

    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, env = "SPARKQUOTA_METRICS_ADDR", value_name = "HOST:PORT", value_parser = address)]
    pub metrics_addr: Option<SocketAddr>,

    /// Serve the admission webhook here, with the certificate in the Secret sparkquota-webhook
    #[arg(long, env = "SPARKQUOTA_WEBHOOK_ADDR", value_name = "HOST:PORT", value_parser = address)]
    pub webhook_addr: Option<SocketAddr>,

    /// The name by which the API server calls the webhook. Without it: sparkquota.NAMESPACE.svc
    #[arg(long, env = "SPARKQUOTA_WEBHOOK_HOST")]
    pub webhook_host: Option<String>,

    /// Something else, such as cert-manager, keeps the Secret and the webhooks' caBundle
    #[arg(long, env = "SPARKQUOTA_EXTERNAL_CERTIFICATE", value_parser = BoolishValueParser::new())]
    pub external_certificate: bool,

    /// How long to go on answering the webhook after a signal to stop
    #[arg(long, env = "SPARKQUOTA_LINGER_SECONDS", default_value_t = 0)]
    pub linger_seconds: u64,

    /// The form of the log, which goes to standard error
    #[arg(long, env = "SPARKQUOTA_LOG_FORMAT", default_value = "text", global = true)]
    log_format: LogFormat,

    /// error, warn, info or debug
    #[arg(long, env = "SPARKQUOTA_LOG_LEVEL", default_value = "info", global = true)]
    log_level: LevelFilter,
}

#[derive(Subcommand)]
pub enum Command {
    /// Unlabel every namespace and release every held pod. Run it once the operator is gone
    Uninstall,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// `:8080` is every interface, over IPv6 and IPv4.
fn address(text: &str) -> std::io::Result<SocketAddr> {
    let host = if text.starts_with(':') { "[::]" } else { "" };
    format!("{host}{text}").to_socket_addrs()?.next().ok_or_else(|| std::io::ErrorKind::AddrNotAvailable.into())
}

impl Flags {
    pub fn start_logging(&self) {
        // Our own crates alone: kube logs the whole body of an answer that it cannot decode, secrets included.
        let ours = Targets::new().with_target("sparkquota", self.log_level);
        let format = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        let format = match self.log_format {
            LogFormat::Text => format.boxed(),
            LogFormat::Json => format.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(format).with(ours).init();
    }
}
