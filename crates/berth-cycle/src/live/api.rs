//! Plain JSON calls to an API server. Those that fail for a passing reason are made again.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use berth_kube::{Client, describe};
use berth_objects::raw;
use http::{Method, Request, StatusCode, header::CONTENT_TYPE};
use kube::api::ListParams;
use serde_json::Value;
use tokio::time::{sleep, timeout};

const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Long enough for the API server's own upgrade.
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const PAGE_SIZE: u32 = 500;
const MAX_PAGES: usize = 1000;

#[derive(Clone)]
pub struct Api(pub Client);

pub struct Reply {
    pub status: StatusCode,
    pub body: Value,
    call: String,
}

impl Reply {
    pub fn message(&self) -> &str {
        raw::text_or(&self.body["message"], self.status.as_str())
    }

    pub fn ok(self) -> Result<Value> {
        if self.status.is_success() { Ok(self.body) } else { bail!("{}: {}", self.call, self.message()) }
    }

    /// `None` if there is no such object.
    pub fn found(self) -> Result<Option<Value>> {
        (self.status != StatusCode::NOT_FOUND).then(|| self.ok()).transpose()
    }
}

impl Api {
    pub async fn get(&self, path: &str) -> Result<Option<Value>> {
        self.send(Method::GET, path, &Value::Null).await?.found()
    }

    pub async fn list(&self, path: &str, params: ListParams) -> Result<Vec<Value>> {
        let (mut items, mut params) = (Vec::new(), params.limit(PAGE_SIZE));
        for _ in 0..MAX_PAGES {
            let request = kube::core::Request::new(path).list(&params)?;
            let mut page = self.send(Method::GET, &request.uri().to_string(), &Value::Null).await?.ok()?;
            items.extend(raw::items_mut(&mut page, "items").map(Value::take));
            match raw::text(&page["metadata"]["continue"]) {
                "" => return Ok(items),
                token => params = params.continue_token(token),
            }
        }
        bail!("{path}: the list has more than {MAX_PAGES} pages")
    }

    /// For a call that is safe to repeat.
    pub async fn send(&self, method: Method, path: &str, body: &Value) -> Result<Reply> {
        let started = Instant::now();
        loop {
            match self.send_once(method.clone(), path, body).await {
                Ok(reply)
                    if !reply.status.is_server_error() && reply.status != StatusCode::TOO_MANY_REQUESTS =>
                {
                    return Ok(reply);
                }
                last if started.elapsed() > LONGEST_OUTAGE => return last,
                _ => sleep(RETRY_INTERVAL).await,
            }
        }
    }

    pub async fn send_once(&self, method: Method, path: &str, body: &Value) -> Result<Reply> {
        let call = format!("{method} {}", path.split('?').next().unwrap_or(path));
        let form = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request =
            Request::builder().method(method).uri(path).header(CONTENT_TYPE, form).body(body.into())?;
        let exchange = async {
            let response = self.0.send(request).await?;
            Ok::<_, kube::Error>((response.status(), response.into_body().collect_bytes().await?))
        };
        let answer = timeout(CALL_TIMEOUT, exchange).await.with_context(|| format!("{call}: no answer"))?;
        let (status, bytes) = answer.map_err(|error| anyhow!("{call}: {}", describe(&error)))?;
        let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        // Taken for an empty list, it would make a node seem drained.
        if status.is_success() && !body.is_object() {
            bail!("{call}: the reply is not a JSON object");
        }
        Ok(Reply { status, body, call })
    }
}
