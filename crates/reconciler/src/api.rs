//! Requests to the API server, and what their failures mean.

use std::error::Error;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER};
use http::{Method, Request, Response};
use kube::api::ListParams;
use kube::client::Body;
use kube::{Api, Client};
pub use prost::bytes::Bytes;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Asks for the object's metadata alone, which saves the API server from encoding the rest.
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
const TIMEOUT: Duration = Duration::from_secs(10);
/// All of history may have to cross a slow link.
const LIST_TIMEOUT: Duration = Duration::from_secs(120);

/// In a query: the API server's cache will do, which is moments behind.
pub const FROM_CACHE: &str = "resourceVersion=0";

pub const JSON_PATCH: &str = "application/json-patch+json";
pub const MERGE_PATCH: &str = "application/merge-patch+json";
pub const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// The HTTP status; `None` if no answer came.
    pub code: Option<u16>,
    pub message: String,
    pub retry_after: Option<Duration>,
    /// The `reason` of each of the status's causes, such as `DisruptionBudget`. Messages are for people alone.
    pub causes: Vec<String>,
}

impl Failure {
    pub fn unanswered(message: impl Into<String>) -> Self {
        Self { code: None, message: message.into(), retry_after: None, causes: Vec::new() }
    }

    /// The innermost cause says the most: "Connection refused", not "client error (Connect)".
    pub fn caused_by(error: &(dyn Error + 'static)) -> Self {
        let causes = std::iter::successors(Some(error), |error| (*error).source());
        let status = causes.clone().find_map(|cause| cause.downcast_ref::<Box<kube::core::Status>>());
        match status {
            Some(status) => Self { code: Some(status.code), ..Self::unanswered(&status.message) },
            None => Self::unanswered(with_advice(causes.last().unwrap_or(error).to_string())),
        }
    }

    pub fn is(&self, code: u16) -> bool {
        self.code == Some(code)
    }

    /// Whether the object or its namespace does not exist, or that namespace is being deleted.
    pub fn is_gone(&self) -> bool {
        self.is(404) || self.causes.iter().any(|cause| cause == "NamespaceTerminating")
    }

    /// Whether the request certainly changed nothing.
    pub fn is_refusal(&self) -> bool {
        self.code.is_some_and(|code| (400..500).contains(&code) && code != 408)
    }
}

/// Go accepts such a certificate, so kubectl and Helm work where we do not. The TLS library gives only its own word for it.
fn with_advice(message: String) -> String {
    if !message.contains("CaUsedAsEndEntity") {
        return message;
    }
    "the API server's own certificate is marked as a certificate authority, which this client does not accept; \
     give the API server one with CA:FALSE, signed by that authority"
        .to_owned()
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        Self::caused_by(&error)
    }
}

/// Waits between attempts: from 0.1 s, doubling to 5 s, or as long as the API server asks, up to a minute.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
    resumed: Option<Instant>,
}

impl Backoff {
    /// One success proves little: a list can succeed before each watch that fails.
    const FORGOTTEN_AFTER: Duration = Duration::from_secs(15);

    pub async fn wait(&mut self, failure: &Failure) {
        if self.resumed.is_some_and(|resumed| resumed.elapsed() > Self::FORGOTTEN_AFTER) {
            self.failures = 0;
        }
        let own = Duration::from_millis((100 << self.failures.min(6)).min(5000)).mul_f32(1.0 - fastrand::f32() / 4.0);
        self.failures += 1;
        tokio::time::sleep(own.max(failure.retry_after.unwrap_or_default().min(Duration::from_secs(60)))).await;
        self.resumed = Some(Instant::now());
    }
}

/// Returns once the headers of a successful answer are in. `message` reads the body of any other.
pub async fn send(
    client: &Client,
    request: http::request::Builder,
    body: Vec<u8>,
    message: fn(&Bytes) -> Option<String>,
) -> Result<Body, Failure> {
    let request = request.body(Body::from(body)).map_err(|error| Failure::caused_by(&error))?;
    let response: Response<Body> = client.send(request).await?;
    let (head, body) = response.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    let body = body.collect_bytes().await.unwrap_or_default();
    let details = serde_json::from_slice::<kube::core::Status>(&body).ok().and_then(|status| status.details);
    Err(Failure {
        code: Some(head.status.as_u16()),
        // What follows the first line may be a diff of a pod, with its environment.
        message: message(&body)
            .and_then(|text| text.lines().next().map(str::to_owned))
            .unwrap_or_else(|| head.status.to_string()),
        retry_after: seconds.map(Duration::from_secs),
        causes: details.into_iter().flat_map(|details| details.causes).map(|cause| cause.reason).collect(),
    })
}

async fn exchange<T: DeserializeOwned>(
    client: &Client,
    request: http::request::Builder,
    body: Vec<u8>,
) -> Result<T, Failure> {
    exchange_within(TIMEOUT, client, request, body).await
}

async fn exchange_within<T: DeserializeOwned>(
    timeout: Duration,
    client: &Client,
    request: http::request::Builder,
    body: Vec<u8>,
) -> Result<T, Failure> {
    let message = |body: &Bytes| serde_json::from_slice::<kube::core::Status>(body).ok().map(|status| status.message);
    let answer = async { Ok::<_, Failure>(send(client, request, body, message).await?.collect_bytes().await?) };
    let too_late = |_| Failure::unanswered(format!("no answer within {} s", timeout.as_secs()));
    let answer = tokio::time::timeout(timeout, answer).await.map_err(too_late)??;
    // serde's message could quote the object, and a ConfigMap may hold secrets.
    serde_json::from_slice(&answer).map_err(|_| Failure::unanswered("the API server's answer could not be read"))
}

/// `None` if it does not exist.
pub async fn get<T: DeserializeOwned>(client: &Client, path: &str) -> Result<Option<T>, Failure> {
    match exchange(client, Request::get(path), Vec::new()).await {
        Err(failure) if failure.is(404) => Ok(None),
        answer => answer.map(Some),
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Written {
    pub metadata: WrittenMetadata,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WrittenMetadata {
    pub uid: String,
    pub resource_version: String,
}

pub async fn patch(client: &Client, path: &str, kind: &str, patch: &Value) -> Result<Written, Failure> {
    let request = Request::patch(path).header(CONTENT_TYPE, kind).header(ACCEPT, METADATA_ONLY);
    exchange(client, request, patch.to_string().into_bytes()).await
}

/// A merge patch, which is answered with the whole object.
pub async fn patch_and_read<T: DeserializeOwned>(client: &Client, path: &str, patch: &Value) -> Result<T, Failure> {
    exchange(client, Request::patch(path).header(CONTENT_TYPE, MERGE_PATCH), patch.to_string().into_bytes()).await
}

/// A POST or a PUT.
pub async fn store<T: DeserializeOwned>(
    client: &Client,
    method: Method,
    path: &str,
    object: &Value,
) -> Result<T, Failure> {
    let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, "application/json");
    exchange(client, request, object.to_string().into_bytes()).await
}

/// A POST or a PUT whose answer is not wanted, beyond its version.
pub async fn write(client: &Client, method: Method, path: &str, object: &impl Serialize) -> Result<Written, Failure> {
    let request = Request::builder().method(method).uri(path);
    let request = request.header(CONTENT_TYPE, "application/json").header(ACCEPT, METADATA_ONLY);
    exchange(client, request, serde_json::to_vec(object).map_err(|error| Failure::caused_by(&error))?).await
}

/// It is no failure if the object is gone already.
pub async fn delete(client: &Client, path: &str) -> Result<(), Failure> {
    match exchange::<IgnoredAny>(client, Request::delete(path), Vec::new()).await {
        Err(failure) if !failure.is(404) => Err(failure),
        _ => Ok(()),
    }
}

/// The same, but that it leaves a newer object of that name alone.
pub async fn delete_exactly(client: &Client, path: &str, uid: &str) -> Result<(), Failure> {
    let options = serde_json::json!({"preconditions": {"uid": uid}, "propagationPolicy": "Background"});
    match store::<IgnoredAny>(client, Method::DELETE, path, &options).await {
        Err(failure) if !failure.is(404) && !failure.is(409) => Err(failure),
        _ => Ok(()),
    }
}

/// How much of each object a list has.
#[derive(Clone, Copy)]
pub enum Listing {
    Whole,
    Metadata,
}

/// All at once: `path` must select few enough. With [`FROM_CACHE`] the API server need not decode every object of the
/// kind to find them.
pub async fn list<T: DeserializeOwned>(client: &Client, path: &str, listing: Listing) -> Result<Vec<T>, Failure> {
    #[derive(Deserialize)]
    struct List<T> {
        items: Option<Vec<T>>,
    }
    let accept = match listing {
        Listing::Whole => "application/json",
        Listing::Metadata => METADATA_LIST,
    };
    let list: List<T> =
        exchange_within(LIST_TIMEOUT, client, Request::get(path).header(ACCEPT, accept), Vec::new()).await?;
    Ok(list.items.unwrap_or_default())
}

/// Lists page by page, so that only one page of whole objects is held at a time.
pub(crate) async fn for_each<K: Clone + DeserializeOwned + Debug>(
    api: &Api<K>,
    mut params: ListParams,
    mut visit: impl FnMut(K),
) -> Result<(), Failure> {
    loop {
        let page = api.list(&params).await?;
        page.items.into_iter().for_each(&mut visit);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

/// Whether text has only the characters of an object's name, and so is safe in a URL.
pub fn is_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(is_plain) && text.chars().all(|c| is_plain(c) || c == '-' || c == '.')
}
