//! The admission webhook. Every replica answers; only warnings and `whenFull: Reject` consult its ledger.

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
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use sparkquota_footprint::launcher::{KINDS, Kind, Launcher, Object, apache};
use sparkquota_footprint::marks;
use sparkquota_ledger::Reason;
use sparkquota_reconciler::Shared;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

/// An object and its old version, at the API server's limit of 3 MB each.
const LARGEST_REQUEST: usize = 7 << 20;

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    uid: String,
    kind: GroupKind,
    #[serde(default)]
    namespace: String,
    user_info: UserInfo,
    object: Object,
    old_object: Option<Object>,
}

#[derive(Deserialize)]
struct GroupKind {
    group: String,
    kind: String,
}

#[derive(Deserialize)]
struct UserInfo {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodSpec {
    node_name: Option<IgnoredAny>,
    scheduling_gates: Option<Vec<Value>>,
}

impl Request {
    fn launcher_kind(&self) -> Option<&'static Kind> {
        KINDS.into_iter().find(|kind| kind.group == self.kind.group && kind.kind == self.kind.kind)
    }
}

pub fn serve(runtime: &Handle, address: SocketAddr, shared: Arc<Shared>, tls: RustlsConfig) -> Result<()> {
    let mutating = |delegated: bool| {
        post(async move |State(shared): State<Arc<Shared>>, body: Bytes| {
            review(&shared, &body, |request| mutate(request, delegated))
        })
    };
    // It reads the ledger, and this thread must stay free to gate pods.
    let validating = post(async |State(shared): State<Arc<Shared>>, body: Bytes| {
        let answer = spawn_blocking(move || review(&shared, &body, |request| validate(&shared, request)));
        answer.await.unwrap_or(Err(StatusCode::INTERNAL_SERVER_ERROR))
    });
    let routes = Router::new()
        .route("/mutate", mutating(false))
        // The webhook's configuration sends here those whom RBAC allows to name another user.
        .route("/mutate/delegated", mutating(true))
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
    // The API server ignores a failed call, so an object that we cannot read is let in.
    let Review { mut request } = serde_json::from_slice(body).map_err(|_| StatusCode::BAD_REQUEST)?;
    let mut response = answer(&mut request);
    response["uid"] = request.uid.into();
    Ok(Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})))
}

fn add(path: impl Into<String>, value: Value) -> Value {
    json!({"op": "add", "path": path.into(), "value": value})
}

fn mutate(request: &Request, delegated: bool) -> Value {
    let mut patch = Vec::new();
    match (request.launcher_kind().map(|kind| kind.launcher), &request.old_object) {
        (None, None) => patch.extend(gate(&request.object)),
        // On an edit too, as `kubectl replace` brings the timeouts back. Unlike kubeflow's, this operator reruns nothing.
        (Some(Launcher::Apache), _) => patch.extend(lift_start_timeouts(&request.object)),
        _ => {}
    }
    patch.extend((!delegated).then(|| name_user(request)).flatten());
    if patch.is_empty() {
        return json!({"allowed": true});
    }
    json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(Value::from(patch).to_string())})
}

fn gate(pod: &Object) -> Option<Value> {
    // The API server refuses a gate on a pod that names its node.
    let spec = pod.spec::<PodSpec>().ok().filter(|spec| spec.node_name.is_none())?;
    let (mut gates, ours) = (spec.scheduling_gates.unwrap_or_default(), json!({"name": marks::GATE}));
    (!gates.contains(&ours)).then(|| {
        gates.push(ours);
        add("/spec/schedulingGates", gates.into())
    })
}

/// The creator, who stays the same through later edits.
fn name_user(request: &Request) -> Option<Value> {
    let user = request
        .old_object
        .as_ref()
        .map_or(Some(request.user_info.username.as_str()), |old| old.metadata.annotation(marks::USER));
    let (meta, path) = (&request.object.metadata, format!("/metadata/annotations/{}", marks::USER.replace('/', "~1")));
    match user {
        _ if meta.annotation(marks::USER) == user => None,
        None => Some(json!({"op": "remove", "path": path})),
        Some(user) if meta.annotations.is_empty() => Some(add("/metadata/annotations", json!({marks::USER: user}))),
        Some(user) => Some(add(path, user.into())),
    }
}

/// Waiting must not fail a job. A timeout that the user set stays.
fn lift_start_timeouts(application: &Object) -> Option<Value> {
    let [tolerations, timeouts] = apache::TIMEOUTS_PATH;
    let mut spec = application.spec::<serde_json::Map<String, Value>>().ok().filter(|spec| !spec.is_empty())?;
    let mut lifted = spec.remove(tolerations).filter(|given| !given.is_null()).unwrap_or_else(|| json!({}));
    let config = lifted.as_object_mut()?.entry(timeouts).or_insert_with(|| json!({})).as_object_mut()?;
    for timeout in apache::START_TIMEOUTS {
        config.entry(timeout).or_insert(0.into());
    }
    Some(add(format!("/spec/{tolerations}"), lifted))
}

fn validate(shared: &Shared, request: &mut Request) -> Value {
    let Some(kind) = request.launcher_kind() else { return json!({"allowed": true}) };
    request.object.metadata.namespace.clone_from(&request.namespace);
    let declared = kind.reduce(&request.object);
    let estimate = (kind.read)(&request.object).and_then(|reading| reading.submission?.estimate());
    let hazards = estimate.map(|estimate| estimate.hazards).unwrap_or_default();
    let mut warnings: Vec<_> =
        hazards.iter().take(5).map(|hazard| format!("This application will fail. {hazard}.")).collect();
    warnings.extend(
        declared
            .footprint
            .as_ref()
            .err()
            .map(|bad| format!("This application cannot be sized, and will likely fail. {bad}.")),
    );

    let outlook = shared.foresee(&declared).filter(|outlook| outlook.enforced);
    let Some((wait, rejects)) = outlook.and_then(|outlook| Some((outlook.wait?, outlook.rejects_when_full))) else {
        return json!({"allowed": true, "warnings": warnings});
    };
    warnings.extend((wait.reason == Reason::NeverFits).then(|| format!("This application {wait}")));
    let would_run =
        request.old_object.is_none() && kind.launcher != Launcher::KubeflowSchedule && declared.stage.is_live();
    if rejects && would_run {
        let message = format!("its SparkQuota has whenFull: Reject, and it would have to wait: {wait}");
        return json!({"allowed": false, "warnings": warnings, "status": {"code": 403, "reason": "Forbidden", "message": message}});
    }
    json!({"allowed": true, "warnings": warnings})
}
