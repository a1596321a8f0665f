//! Requests to the API server, each with a deadline, and failures as values.

use std::time::Duration;

use berth_core::model::Name;
use berth_objects::{kinds::Collection, protobuf};
use futures::TryStreamExt;
use http::{
    HeaderValue, Method, Request,
    header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER},
};
use http_body_util::{BodyExt, Limited};
use hyper::body::Bytes;
use kube::{
    Client,
    client::Body,
    core::{Status, response::StatusCause},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::{Instant, sleep};

/// How long the API server has to answer one small request.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: usize = 256 << 20;
/// The API server asks for at most 32 s. A proxy could ask for anything.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

/// The pause after a 429 that names none.
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const JSON: &str = "application/json";
const PROTOBUF_OR_JSON: &str = "application/vnd.kubernetes.protobuf, application/json";

/// A client of the API server. By default it sends each request once, and waits 15 s for the reply.
#[derive(Clone)]
pub struct Api {
    client: Client,
    timeout: Duration,
    /// How long a request is repeated for while its failures are transient.
    longest_outage: Duration,
    /// How many times a request is repeated in any case, if the server says that it is busy.
    retries_if_busy: u32,
    accepts_protobuf: bool,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// An answer other than success. `retry_after` is zero unless the server asks to be left alone.
    #[error("status {}: {}", .status.code, .status.message)]
    Status { status: Box<Status>, retry_after: Duration },
    /// The request may have been applied, or may be yet.
    #[error("{0}")]
    NoAnswer(String),
}

/// The fields of an object's `metadata` that identify it and its version.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub namespace: Name,
    pub name: Name,
    pub resource_version: String,
}

impl Api {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            timeout: DEFAULT_TIMEOUT,
            longest_outage: Duration::ZERO,
            retries_if_busy: 0,
            accepts_protobuf: false,
        }
    }

    /// A client that waits this long for each reply.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// A client that repeats a request after a [transient](Error::is_transient) failure, for up to this long.
    /// Use it only for requests that are safe to repeat.
    pub fn retrying_for(&self, longest_outage: Duration) -> Self {
        Self { longest_outage, ..self.clone() }
    }

    pub(crate) fn retrying_if_busy(&self, retries_if_busy: u32) -> Self {
        Self { retries_if_busy, ..self.clone() }
    }

    /// A client for reading this collection alone, whose objects may lack the fields that scheduling does not read. It asks
    /// for [`protobuf`] where it can, and still returns JSON.
    pub fn slimming(&self, collection: &Collection) -> Self {
        Self { accepts_protobuf: protobuf::covers(collection), ..self.clone() }
    }

    /// The namespace of the kubeconfig's context, or of the pod that berth runs in.
    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Returns `None` if there is no such object.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        found(self.read(path).await)?.map(|reply| parse(&reply)).transpose()
    }

    /// Returns the body of the reply, as `create`, `replace` and the patches do. [`parse`] decodes it.
    pub async fn read(&self, path: &str) -> Result<Bytes, Error> {
        self.send(Method::GET, path, JSON, None).await
    }

    pub async fn create(&self, collection: &str, object: &Value) -> Result<Bytes, Error> {
        self.send(Method::POST, collection, JSON, Some(object)).await
    }

    pub async fn replace(&self, path: &str, object: &Value) -> Result<Bytes, Error> {
        self.send(Method::PUT, path, JSON, Some(object)).await
    }

    /// Applies a JSON merge patch (RFC 7386), which replaces lists whole.
    pub async fn merge_patch(&self, path: &str, patch: &Value) -> Result<Bytes, Error> {
        self.send(Method::PATCH, path, "application/merge-patch+json", Some(patch)).await
    }

    /// Applies a JSON patch (RFC 6902).
    pub async fn json_patch(&self, path: &str, patch: &Value) -> Result<Bytes, Error> {
        self.send(Method::PATCH, path, "application/json-patch+json", Some(patch)).await
    }

    /// Applies a strategic merge patch, which merges lists such as conditions by key. Custom resources have none.
    pub async fn strategic_patch(&self, path: &str, patch: &Value) -> Result<Bytes, Error> {
        self.send(Method::PATCH, path, "application/strategic-merge-patch+json", Some(patch)).await
    }

    pub async fn delete(&self, path: &str, options: Option<&Value>) -> Result<(), Error> {
        self.send(Method::DELETE, path, JSON, options).await.map(drop)
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<Bytes, Error> {
        let (started, mut retries, mut pause) = (Instant::now(), 0, FIRST_PAUSE);
        loop {
            let request = Request::builder().method(&method).uri(path).header(CONTENT_TYPE, content_type);
            let request = request.body(body.map(Value::to_string).unwrap_or_default().into_bytes());
            let request = request.map_err(no_answer)?;
            let exchange = async { read(self.open(request).await?).await };
            let error = match within(self.timeout, exchange).await.flatten() {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            let may_retry = started.elapsed() < self.longest_outage
                || (error.status().is_some() && retries < self.retries_if_busy);
            if !(may_retry && error.is_transient()) {
                return Err(error);
            }
            sleep(error.pause(pause)).await;
            (retries, pause) = (retries + 1, (pause * 3).min(LONGEST_PAUSE));
        }
    }

    /// Returns the unread body of a successful reply. The caller sets the deadline.
    pub(crate) async fn open(&self, mut request: Request<Vec<u8>>) -> Result<Body, Error> {
        if self.accepts_protobuf {
            request.headers_mut().insert(ACCEPT, HeaderValue::from_static(PROTOBUF_OR_JSON));
        }
        let (head, body) = self.client.send(request.map(Body::from)).await.map_err(no_answer)?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        // An overloaded server answers in plain text, with its pause in the header alone.
        let reply = read(body).await.unwrap_or_default();
        let mut status = serde_json::from_slice::<Status>(&reply).unwrap_or_default();
        if status.message.is_empty() {
            status.message = head.status.canonical_reason().unwrap_or_default().into();
        }
        let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err(refusal(status.with_code(head.status.as_u16()), Duration::from_secs(seconds.unwrap_or(0))))
    }
}

/// Decodes a reply, which must be a JSON object: `null` taken for an empty list would make a node seem drained.
pub fn parse<T: DeserializeOwned>(reply: &[u8]) -> Result<T, Error> {
    if !reply.trim_ascii_start().starts_with(b"{") {
        return Err(Error::NoAnswer("the reply is not a JSON object".into()));
    }
    serde_json::from_slice(reply).map_err(no_answer)
}

/// Turns "not found" into `None`.
pub fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

/// Gives up on a future that takes longer than `limit`.
pub async fn within<T>(limit: Duration, future: impl Future<Output = T>) -> Result<T, Error> {
    tokio::time::timeout(limit, future).await.map_err(|_| Error::NoAnswer(format!("no answer in {limit:?}")))
}

/// Returns the body as JSON. It copies each frame as it comes, since collecting them first would hold a large page twice.
async fn read(body: Body) -> Result<Bytes, Error> {
    let (mut frames, mut reply) = (Limited::new(body, MAX_REPLY_BYTES).into_data_stream(), Vec::new());
    while let Some(frame) = frames.try_next().await.map_err(|error| no_answer(&*error))? {
        reply.extend_from_slice(&frame);
    }
    match reply.starts_with(protobuf::MAGIC) {
        true => protobuf::object_to_json(&reply).map(Bytes::from).map_err(no_answer),
        false => Ok(reply.into()),
    }
}

pub(crate) fn refusal(status: Status, retry_after: Duration) -> Error {
    let status = Status { message: without_echo(&status.message), ..status }.boxed();
    Error::Status { status, retry_after: retry_after.min(MAX_RETRY_AFTER) }
}

pub(crate) fn no_answer(error: impl std::error::Error) -> Error {
    Error::NoAnswer(describe(&error))
}

/// An error with its causes, on one line. The outermost often says only which layer failed.
pub(crate) fn describe(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    without_echo(&text)
}

/// An error may quote the object that it is about, as JSON, as a Go map or as a diff, and a pod's
/// environment may hold secrets. So a message ends where such a quote would begin.
fn without_echo(message: &str) -> String {
    let start = ["{", "map[", "\n"].into_iter().filter_map(|mark| message.find(mark)).min();
    start.map_or_else(|| message.to_owned(), |start| format!("{}...", &message[..start]))
}

impl Error {
    pub(crate) fn status(&self) -> Option<&Status> {
        if let Self::Status { status, .. } = self { Some(status) } else { None }
    }

    /// The reasons and the fields that the server blames. Unlike its message, these are part of the API.
    pub(crate) fn causes(&self) -> impl Iterator<Item = &StatusCause> {
        self.status().into_iter().flat_map(|status| &status.details).flat_map(|details| &details.causes)
    }

    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether the Eviction API has refused because of a disruption budget. It does so with 429, as if overloaded.
    pub fn is_budget_refusal(&self) -> bool {
        self.causes().any(|cause| cause.reason == "DisruptionBudget")
    }

    /// Whether the server was unreachable, overloaded or failing, so that the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self.code(), None | Some(429 | 500..)) && !self.is_budget_refusal()
    }

    /// The server's own message, or else why there is none.
    pub fn message(&self) -> &str {
        match self {
            Self::Status { status, .. } => &status.message,
            Self::NoAnswer(cause) => cause,
        }
    }

    /// How long a caller that has no backoff of its own should leave the server alone.
    pub fn requested_pause(&self) -> Duration {
        let is_overloaded = self.code() == Some(429) && !self.is_budget_refusal();
        self.pause(if is_overloaded { DEFAULT_RETRY_AFTER } else { Duration::ZERO })
    }

    /// How long to wait before trying again: as long as `Retry-After` says, and at least `backoff`.
    pub fn pause(&self, backoff: Duration) -> Duration {
        if let Self::Status { retry_after, .. } = self { backoff.max(*retry_after) } else { backoff }
    }
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, future::ready};

    use serde_json::json;

    use super::*;

    /// The error of a request to a server that answers with this status and body, and asks for an hour's pause.
    async fn failure(code: u16, body: String) -> Error {
        let server = tower::service_fn(move |_: Request<Body>| {
            let response = http::Response::builder().status(code).header(RETRY_AFTER, "3600");
            ready(Ok::<_, Infallible>(response.body(Body::from(body.clone().into_bytes())).unwrap()))
        });
        Api::new(Client::new(server, "default")).read("/version").await.unwrap_err()
    }

    #[tokio::test]
    async fn a_budget_refusal_is_known_by_its_cause_and_not_by_its_message() {
        let by_cause = json!({"status": "Failure", "details": {"causes": [{"reason": "DisruptionBudget"}]}});
        let by_message =
            json!({"message": "Cannot evict pod as it would violate the pod's disruption budget."});
        assert!(failure(429, by_cause.to_string()).await.is_budget_refusal());
        assert!(!failure(429, by_message.to_string()).await.is_budget_refusal());
    }

    #[tokio::test]
    async fn a_refusal_has_a_bounded_pause_and_quotes_no_object() {
        let busy = failure(429, "plain text".into()).await;
        assert_eq!((busy.message(), busy.requested_pause()), ("Too Many Requests", MAX_RETRY_AFTER));
        let invalid = failure(422, json!({"message": "invalid: map[TOKEN:hush]"}).to_string()).await;
        assert_eq!(invalid.to_string(), "status 422: invalid: ...");
    }
}
