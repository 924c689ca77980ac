//! `/metrics`, `/healthz` and `/readyz`.

use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use axum::Router;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::routing::get;
use axum_server::accept::NoDelayAcceptor;
use futures::stream;
use prometheus::{TEXT_FORMAT, TextEncoder};
use sparkquota_reconciler::Shared;
use tokio::runtime::Handle;

pub fn listen(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    let mut addresses = vec![address];
    // A node may have no IPv6.
    if address.ip() == Ipv6Addr::UNSPECIFIED {
        addresses.push((Ipv4Addr::UNSPECIFIED, address.port()).into());
    }
    let listener =
        TcpListener::bind(&*addresses).with_context(|| format!("cannot listen on {address}; choose another {flag}"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

fn probe(passes: bool, otherwise: &'static str) -> (StatusCode, &'static str) {
    if passes { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, otherwise) }
}

/// `certificate` tells whether the webhook, if there is one, has a certificate to serve.
pub fn serve(
    runtime: &Handle,
    address: SocketAddr,
    shared: Arc<Shared>,
    certificate: Option<Arc<AtomicBool>>,
) -> Result<()> {
    #[cfg(target_os = "linux")]
    shared.health.registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
    let (alive, ready) = (shared.clone(), shared.clone());
    let metrics = async move || {
        let own = TextEncoder::new().encode_to_string(&shared.health.registry.gather()).unwrap_or_default();
        let pieces = std::iter::once(own).chain(shared.metrics.text()).map(Ok::<_, Infallible>);
        ([(header::CONTENT_TYPE, TEXT_FORMAT)], Body::from_stream(stream::iter(pieces)))
    };
    let readiness = async move || match certificate.as_ref().is_none_or(|serving| serving.load(Ordering::Relaxed)) {
        true => probe(ready.is_loaded(), "loading the cluster\n"),
        false => probe(false, "waiting for the webhook's certificate\n"),
    };
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(async move || probe(alive.is_alive(), "the engine has stopped\n")))
        .route("/readyz", get(readiness));
    let _within = runtime.enter();
    let server = axum_server::from_tcp(listen(address, "--metrics-addr")?)?.acceptor(NoDelayAcceptor::new());
    runtime.spawn(server.serve(routes.into_make_service()));
    Ok(())
}
