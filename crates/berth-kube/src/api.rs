//! Requests to the API server, each with a deadline, and failures as values.

use std::time::Duration;

use berth_core::model::Name;
use http::{
    Method, Request, Response,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use http_body_util::{BodyExt, Limited};
use hyper::body::Bytes;
use kube::{Client, client::Body};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{describe, without_echo};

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

/// A client of the API server. By default it sends each request once, and waits 15 s for the reply.
#[derive(Clone)]
pub struct Api {
    client: Client,
    timeout: Duration,
    /// How long a request is repeated for while its failures are transient.
    longest_outage: Duration,
    /// How many times a request is repeated in any case, if the server says that it is busy.
    retries_if_busy: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("status {}: {}", .0.code, .0.message)]
    Status(Box<Status>),
    /// The request may have been applied, or may be yet.
    #[error("{0}")]
    NoAnswer(String),
}

/// An answer other than success.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Status {
    pub code: u16,
    pub message: String,
    pub details: Details,
    pub metadata: ListMeta,
    /// How long the server asks to be left alone.
    #[serde(skip)]
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Details {
    pub causes: Vec<Cause>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Cause {
    pub reason: String,
    pub field: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListMeta {
    pub r#continue: String,
    pub resource_version: String,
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
        Self { client, timeout: DEFAULT_TIMEOUT, longest_outage: Duration::ZERO, retries_if_busy: 0 }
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
            let request = request.map_err(|error| Error::no_answer(&error))?;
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
    pub(crate) async fn open(&self, request: Request<Vec<u8>>) -> Result<Body, Error> {
        let response =
            self.client.send(request.map(Body::from)).await.map_err(|error| Error::no_answer(&error))?;
        match response.status().is_success() {
            true => Ok(response.into_body()),
            false => Err(Error::Status(Box::new(Status::of(response).await))),
        }
    }
}

/// Decodes a reply, which must be a JSON object: `null` taken for an empty list would make a node seem drained.
pub fn parse<T: DeserializeOwned>(reply: &[u8]) -> Result<T, Error> {
    if !reply.trim_ascii_start().starts_with(b"{") {
        return Err(Error::NoAnswer("the reply is not a JSON object".into()));
    }
    serde_json::from_slice(reply).map_err(|error| Error::no_answer(&error))
}

/// Turns "not found" into `None`.
pub fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

/// Gives up on a future that takes longer than `limit`.
pub async fn within<T>(limit: Duration, future: impl Future<Output = T>) -> Result<T, Error> {
    tokio::time::timeout(limit, future).await.map_err(|_| Error::NoAnswer(format!("no answer in {limit:?}")))
}

async fn read(body: Body) -> Result<Bytes, Error> {
    let collected = Limited::new(body, MAX_REPLY_BYTES).collect().await;
    Ok(collected.map_err(|error| Error::no_answer(&*error))?.to_bytes())
}

impl Status {
    /// An overloaded server answers in plain text, with its pause in the header alone.
    async fn of(response: Response<Body>) -> Self {
        let (head, body) = response.into_parts();
        let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let status: Self = serde_json::from_slice(&read(body).await.unwrap_or_default()).unwrap_or_default();
        let reason = || head.status.canonical_reason().unwrap_or_default().to_owned();
        Self {
            code: head.status.as_u16(),
            message: if status.message.is_empty() { reason() } else { without_echo(&status.message) },
            retry_after: seconds.map(|seconds| Duration::from_secs(seconds).min(MAX_RETRY_AFTER)),
            ..status
        }
    }

    pub fn has_cause(&self, reason: &str) -> bool {
        self.details.causes.iter().any(|cause| cause.reason == reason)
    }
}

impl Error {
    pub(crate) fn no_answer(error: &dyn std::error::Error) -> Self {
        Self::NoAnswer(describe(error))
    }

    pub fn status(&self) -> Option<&Status> {
        if let Self::Status(status) = self { Some(status) } else { None }
    }

    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether the Eviction API has refused because of a disruption budget. It does so with 429, as if overloaded.
    pub fn is_budget_refusal(&self) -> bool {
        self.status().is_some_and(|status| status.has_cause("DisruptionBudget"))
    }

    /// Whether the server was unreachable, overloaded or failing, so that the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self.code(), None | Some(429 | 500..)) && !self.is_budget_refusal()
    }

    /// The server's own message, or else why there is none.
    pub fn message(&self) -> &str {
        match self {
            Self::Status(status) => &status.message,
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
        self.status().and_then(|status| status.retry_after).unwrap_or_default().max(backoff)
    }
}
