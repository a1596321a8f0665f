//! Requests to the API server, each with a deadline, and failures as values.

use std::time::Duration;

use http::{
    Method, Request, Response,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use http_body_util::{BodyExt, Limited};
use hyper::body::Bytes;
use kube::{Client, client::Body};
use serde::Deserialize;
use serde_json::Value;

use crate::{PATIENCE, describe, without_echo};

const MAX_REPLY_BYTES: usize = 256 << 20;
/// The API server asks for at most 32 s. A proxy could ask for anything.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Api(Client);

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

impl Api {
    pub fn new(client: Client) -> Self {
        Self(client)
    }

    /// Sends a small request, and returns the body of a successful reply.
    pub async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Bytes, Error> {
        // Only a strategic patch merges conditions by their type.
        let content = if method == Method::PATCH {
            "application/strategic-merge-patch+json"
        } else {
            "application/json"
        };
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, content);
        let request = request.body(body.map(Value::to_string).unwrap_or_default().into_bytes());
        self.exchange(request.map_err(|error| Error::no_answer(&error))?, PATIENCE).await
    }

    /// Returns the body of a successful reply.
    pub async fn exchange(&self, request: Request<Vec<u8>>, limit: Duration) -> Result<Bytes, Error> {
        within(limit, async { read(self.open(request).await?).await }).await?
    }

    /// Returns the unread body of a successful reply. The caller sets the deadline.
    pub async fn open(&self, request: Request<Vec<u8>>) -> Result<Body, Error> {
        let response =
            self.0.send(request.map(Body::from)).await.map_err(|error| Error::no_answer(&error))?;
        match response.status().is_success() {
            true => Ok(response.into_body()),
            false => Err(Error::Status(Box::new(Status::of(response).await))),
        }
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

    /// Whether the Eviction API has refused because of a disruption budget. Its code is then that of overload.
    pub fn is_budget_refusal(&self) -> bool {
        self.has_cause("DisruptionBudget")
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

    /// How long to wait before trying again: as the server has asked, and at least `backoff`.
    pub fn pause(&self, backoff: Duration) -> Duration {
        self.status().and_then(|status| status.retry_after).unwrap_or_default().max(backoff)
    }
}
