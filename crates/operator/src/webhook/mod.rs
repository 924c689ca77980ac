//! The admission webhook. Every replica answers; only validation consults its ledger.

pub mod mutate;
pub mod review;
mod validate;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use serde_json::{Value, json};
use sparkquota_reconciler::Shared;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use review::{Request, Review};
use validate::Validator;

/// An object and its old version, at the API server's limit of 3 MB each.
const LARGEST_REQUEST: usize = 7 << 20;

pub fn serve(runtime: &Handle, address: SocketAddr, shared: Arc<Shared>, tls: RustlsConfig) -> Result<()> {
    let mutating = |delegated: bool| {
        post(async move |State(shared): State<Arc<Shared>>, body: Bytes| {
            review(&shared, &body, |request| mutate::answer(request, delegated))
        })
    };
    // It reads the ledger, and this thread must stay free to gate pods.
    let validator = Arc::new(Validator::new(shared.clone()));
    let validating = post(async move |State(shared): State<Arc<Shared>>, body: Bytes| {
        let answer = spawn_blocking(move || review(&shared, &body, |request| validator.answer(request)));
        answer.await.unwrap_or(Err(StatusCode::INTERNAL_SERVER_ERROR))
    });
    let routes = Router::new()
        .route("/mutate", mutating(false))
        // The webhook's configuration sends here those whom RBAC allows to name another user.
        .route("/mutate/delegated", mutating(true))
        // A path of its own, which the replicas of 0.1 do not serve. During an upgrade they would take a ConfigMap for a pod.
        .route("/mutate/settings", mutating(false))
        .route("/validate", validating)
        .layer(DefaultBodyLimit::max(LARGEST_REQUEST))
        .with_state(shared);
    let _within = runtime.enter();
    let acceptor = RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor::new());
    let server = axum_server::from_tcp(crate::monitoring::listen(address, "--webhook-addr")?)?.acceptor(acceptor);
    runtime.spawn(server.serve(routes.into_make_service()));
    Ok(())
}

fn review(shared: &Shared, body: &[u8], answer: impl FnOnce(&mut Request) -> Value) -> Result<Json<Value>, StatusCode> {
    let _timer = shared.health.webhook.start_timer();
    // But for a resize, the API server ignores a failed call. So an object that we cannot read is let in.
    let Review { mut request } = serde_json::from_slice(body).map_err(|_| StatusCode::BAD_REQUEST)?;
    let mut response = answer(&mut request);
    response["uid"] = request.uid.into();
    Ok(Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})))
}
