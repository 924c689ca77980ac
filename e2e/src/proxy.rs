//! Stands between an operator and the real API server, and damages what passes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::Cluster;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    None,
    /// Watches stay open and deliver nothing more, ever.
    SilentWatches,
    /// A new watch of pods is answered 500. Lists still pass.
    RefusedWatches,
    /// A new list or watch of pools is answered 500.
    HiddenPools,
    /// A list or watch of nodes is answered 500.
    HiddenNodes,
    /// Each write of a status is answered 429, with a Retry-After of a minute.
    ThrottledStatuses,
    /// Every other request is answered 429 with Retry-After.
    Throttling,
    /// Every other write is carried out, and its reply lost.
    LostReplies,
    /// Nothing passes, and open watches break.
    CutOff,
    /// Releases are kept back, and delivered when this fault ends, whether or not the sender still waits.
    DelayedReleases,
    /// The same, in one namespace.
    DelayedReleasesIn(&'static str),
}

struct Line {
    upstream: kube::Client,
    fault: watch::Receiver<Fault>,
    requests: AtomicUsize,
    writes: AtomicUsize,
    hits: AtomicUsize,
    late_answers: AtomicUsize,
}

pub struct Proxy {
    pub url: String,
    fault: watch::Sender<Fault>,
    line: Arc<Line>,
    server: JoinHandle<()>,
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Proxy {
    pub async fn start(cluster: &Cluster) -> Self {
        // It has no rights of its own: each request carries its sender's token.
        let mut config = kube::Config::new(cluster.server.parse().unwrap());
        config.root_cert_file = Some(cluster.file("tls.crt"));
        // The API server's own 429 and 504 must reach the operator.
        config.default_retry = false;
        let upstream = kube::Client::try_from(config).unwrap();
        let fault = watch::Sender::new(Fault::None);
        let line = Arc::new(Line {
            upstream,
            fault: fault.subscribe(),
            requests: 0.into(),
            writes: 0.into(),
            hits: 0.into(),
            late_answers: 0.into(),
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = axum::Router::new().fallback(relay).with_state(line.clone());
        Self { url, fault, line, server: tokio::spawn(async { axum::serve(listener, routes).await.unwrap() }) }
    }

    pub fn inject(&self, fault: Fault) {
        self.line.hits.store(0, Ordering::Relaxed);
        self.fault.send_replace(fault);
    }

    /// How many of the releases that were kept back the API server has answered.
    pub fn late_answers(&self) -> usize {
        self.line.late_answers.load(Ordering::Relaxed)
    }

    /// How many requests or streams the present fault has struck.
    pub fn hits(&self) -> usize {
        self.line.hits.load(Ordering::Relaxed)
    }
}

fn broken() -> Response {
    Body::from_stream(futures::stream::iter([Err::<Vec<u8>, _>(std::io::Error::other("cut"))])).into_response()
}

async fn relay(State(line): State<Arc<Line>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    head.headers.remove(header::HOST);
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    let (fault, is_odd) = (*line.fault.borrow(), line.requests.fetch_add(1, Ordering::Relaxed) % 2 == 1);
    let is_watch = head.uri.query().is_some_and(|query| query.contains("watch=true"));
    let strikes = match fault {
        Fault::Throttling => is_odd,
        // Counted apart, or a client that reads before each write would lose every reply.
        Fault::LostReplies => head.method != Method::GET && line.writes.fetch_add(1, Ordering::Relaxed) % 2 == 1,
        Fault::CutOff => true,
        Fault::HiddenNodes => head.uri.path().ends_with("/nodes"),
        Fault::ThrottledStatuses => head.uri.path().ends_with("/status"),
        Fault::HiddenPools => head.uri.path().ends_with("/sparkquotapools"),
        Fault::RefusedWatches => is_watch && head.uri.path().ends_with("/pods"),
        Fault::DelayedReleases => head.method == Method::PATCH && head.uri.path().contains("/pods/"),
        Fault::DelayedReleasesIn(namespace) => {
            head.method == Method::PATCH && head.uri.path().contains(&format!("/{namespace}/pods/"))
        }
        Fault::None | Fault::SilentWatches => false,
    };
    line.hits.fetch_add(strikes.into(), Ordering::Relaxed);
    match fault {
        Fault::Throttling if strikes => {
            return (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, "1")]).into_response();
        }
        Fault::ThrottledStatuses if strikes => {
            return (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, "60")]).into_response();
        }
        Fault::RefusedWatches | Fault::HiddenPools | Fault::HiddenNodes if strikes => {
            return StatusCode::INTERNAL_SERVER_ERROR.into_response();
        }
        Fault::CutOff => return broken(),
        _ => {}
    }

    let (shared, is_delayed) =
        (line.clone(), strikes && matches!(fault, Fault::DelayedReleases | Fault::DelayedReleasesIn(_)));
    let forwarded = tokio::spawn(async move {
        if is_delayed {
            drop(shared.fault.clone().wait_for(|now| *now == Fault::None).await);
        }
        let answer = shared.upstream.send(Request::from_parts(head, body.into())).await;
        shared.late_answers.fetch_add(is_delayed.into(), Ordering::Relaxed);
        answer
    });
    let Ok(Ok(response)) = forwarded.await else { return broken() };
    if fault == Fault::LostReplies && strikes {
        return broken();
    }
    let (mut head, body) = response.into_parts();
    head.headers.remove(header::TRANSFER_ENCODING);
    if !is_watch {
        return Response::from_parts(head, Body::new(body));
    }
    let mut faults = line.fault.clone();
    let struck = async move {
        faults.wait_for(|now| matches!(now, Fault::SilentWatches | Fault::CutOff)).await.map(|now| *now).ok()
    };
    let mut events = Box::pin(Body::new(body).into_data_stream().take_until(struck));
    let stream = futures::stream::poll_fn(move |context| match std::task::ready!(events.poll_next_unpin(context)) {
        None if events.is_stopped() && *line.fault.borrow() == Fault::CutOff => {
            Some(Err(axum::Error::new("cut"))).into()
        }
        None if events.is_stopped() && *line.fault.borrow() == Fault::SilentWatches => {
            line.hits.fetch_add(1, Ordering::Relaxed);
            std::task::Poll::Pending
        }
        next => next.into(),
    });
    Response::from_parts(head, Body::from_stream(stream))
}
