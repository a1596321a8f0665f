//! Reads a cluster once, a page at a time, with nothing but GET requests.

use std::time::Duration;

use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use kube::{Client, api::ListParams, client::Body};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    decode::{RESOURCES, Resource},
    describe, transport, without_echo,
};

const PAGE_SIZE: u32 = 500;
const MAX_PAGE_BYTES: usize = 256 << 20;
/// Five million objects of one kind. A server that goes on for longer is going in circles.
const MAX_PAGES: usize = 10_000;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
/// For each page, when the list has expired.
const TRIES: u32 = 4;

/// All the objects of one kind, and where the API serves them.
#[derive(Clone, Copy, Debug)]
pub struct Collection {
    pub kind: &'static str,
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

const fn v1(kind: &'static str, group: &'static str, plural: &'static str) -> Collection {
    Collection { kind, group, version: "v1", plural, namespaced: true }
}

/// The kinds that bear on scheduling though the engine does not follow them.
const INDIRECT: [Collection; 5] = [
    v1("ResourceClaimTemplate", "resource.k8s.io", "resourceclaimtemplates"),
    Collection { namespaced: false, ..v1("PriorityClass", "scheduling.k8s.io", "priorityclasses") },
    v1("Deployment", "apps", "deployments"),
    v1("DaemonSet", "apps", "daemonsets"),
    v1("Job", "batch", "jobs"),
];

/// Every kind that a simulation reads.
pub fn collections() -> impl Iterator<Item = Collection> {
    RESOURCES.iter().map(Collection::from).chain(INDIRECT)
}

impl From<&Resource> for Collection {
    fn from(&Resource { name, group, version, plural, namespaced, .. }: &Resource) -> Self {
        Self { kind: name, group, version, plural, namespaced }
    }
}

impl Collection {
    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.into() } else { format!("{}/{}", self.group, self.version) }
    }

    pub fn path(&self) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        format!("/{root}/{}/{}", self.api_version(), self.plural)
    }

    /// As RBAC and kubectl write it, such as `jobs.batch`.
    pub fn resource(&self) -> String {
        format!("{}.{}", self.plural, self.group).trim_end_matches('.').to_owned()
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the server does not have this kind")]
    Unserved,
    #[error("these credentials may not list them in all namespaces")]
    Forbidden,
    #[error("{0}")]
    Failed(String),
}

/// A list under way.
pub struct Pages {
    client: Client,
    collection: Collection,
    /// Where the next page starts. `None` after the last.
    token: Option<String>,
    pages: usize,
}

/// A list, or the `Status` that comes in its place.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    metadata: ReplyMeta,
    items: Option<Vec<Value>>,
    kind: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReplyMeta {
    r#continue: String,
}

impl Pages {
    pub fn new(client: Client, collection: Collection) -> Self {
        Self { client, collection, token: Some(String::new()), pages: 0 }
    }

    /// The next objects, each with its `kind` and `apiVersion`.
    pub async fn next(&mut self) -> Result<Option<Vec<Value>>, Error> {
        let Some(mut token) = self.token.take() else { return Ok(None) };
        self.pages += 1;
        if self.pages > MAX_PAGES {
            return Err(Error::Failed(format!("the list has more than {MAX_PAGES} pages")));
        }
        let mut tries = 0;
        loop {
            tries += 1;
            let (status, reply) = tokio::time::timeout(PAGE_TIMEOUT, self.get(&token))
                .await
                .unwrap_or_else(|_| Err(format!("no answer in {PAGE_TIMEOUT:?}")))
                .map_err(Error::Failed)?;
            match status {
                StatusCode::OK => return Ok(Some(self.accept(reply))),
                StatusCode::NOT_FOUND if self.pages == 1 => return Err(Error::Unserved),
                StatusCode::FORBIDDEN if self.pages == 1 => return Err(Error::Forbidden),
                // The list has expired, and the server offers the rest of it as it is now.
                StatusCode::GONE if tries < TRIES && !reply.metadata.r#continue.is_empty() => {
                    token = reply.metadata.r#continue;
                }
                _ => return Err(Error::Failed(format!("{status}: {}", without_echo(&reply.message)))),
            }
        }
    }

    fn accept(&mut self, reply: Reply) -> Vec<Value> {
        self.token = Some(reply.metadata.r#continue).filter(|token| !token.is_empty());
        let mut items = reply.items.unwrap_or_default();
        for item in items.iter_mut().filter_map(Value::as_object_mut) {
            item.insert("apiVersion".into(), self.collection.api_version().into());
            item.insert("kind".into(), self.collection.kind.into());
        }
        items
    }

    async fn get(&self, token: &str) -> Result<(StatusCode, Reply), String> {
        let response =
            transport::get(&self.client, self.request(token)?).await.map_err(|error| describe(&error))?;
        let status = response.status();
        let body = Limited::new(response.into_body(), MAX_PAGE_BYTES).collect().await;
        match serde_json::from_slice::<Reply>(&body.map_err(|error| describe(&*error))?.to_bytes()) {
            Ok(reply) if status != StatusCode::OK || reply.kind.ends_with("List") => Ok((status, reply)),
            // A proxy's errors are not JSON.
            _ if status != StatusCode::OK => Ok((status, Reply::default())),
            _ => Err("the answer is not a list of objects".into()),
        }
    }

    fn request(&self, token: &str) -> Result<Request<Body>, String> {
        let mut params = ListParams::default().limit(PAGE_SIZE);
        params.continue_token = (!token.is_empty()).then(|| token.to_owned());
        let request = kube::core::Request::new(self.collection.path())
            .list(&params)
            .map_err(|error| describe(&error))?;
        Ok(request.map(Body::from))
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::{Arc, Mutex};

    use serde_json::json;

    use super::*;

    /// The names that are listed from a server with these replies, and the requests that it got.
    async fn list(replies: Vec<(u16, Value)>) -> (Result<Vec<Value>, Error>, Vec<String>) {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let (log, mut replies) = (requests.clone(), replies.into_iter());
        let service = tower::service_fn(move |request: Request<Body>| {
            log.lock().unwrap().push(format!("{} {}", request.method(), request.uri()));
            let (status, body) = replies.next().unwrap();
            let response =
                http::Response::builder().status(status).body(Body::from(body.to_string().into_bytes()));
            std::future::ready(Ok::<_, Infallible>(response.unwrap()))
        });
        let mut pages = Pages::new(Client::new(service, "default"), v1("Job", "batch", "jobs"));
        let mut names = Vec::new();
        let result = loop {
            match pages.next().await {
                Ok(Some(page)) => names.extend(page.iter().map(|it| it["metadata"]["name"].clone())),
                end => break end.map(|_| names),
            }
        };
        (result, requests.lock().unwrap().clone())
    }

    fn page(name: &str, token: &str) -> (u16, Value) {
        (
            200,
            json!({"kind": "JobList", "metadata": {"continue": token}, "items": [{"metadata": {"name": name}}]}),
        )
    }

    #[tokio::test]
    async fn a_list_outlasts_an_expired_token_and_a_busy_server() {
        let expired = (410, json!({"kind": "Status", "metadata": {"continue": "fresh"}}));
        let (names, requests) =
            list(vec![page("a", "old"), expired, (429, json!("wait")), page("b", "")]).await;
        assert_eq!(names, Ok(vec!["a".into(), "b".into()]));
        let tokens: Vec<_> = requests.iter().map(|it| it.split_once("continue=").map(|it| it.1)).collect();
        assert_eq!(tokens, [None, Some("old"), Some("fresh"), Some("fresh")]);
        assert!(
            requests.iter().all(|it| it.starts_with("GET /apis/batch/v1/jobs?") && it.contains("limit=500"))
        );
    }

    #[tokio::test]
    async fn half_a_list_never_passes_for_a_whole_or_a_missing_one() {
        assert_eq!(list(vec![(404, json!({}))]).await.0, Err(Error::Unserved));
        assert_eq!(list(vec![(403, json!({}))]).await.0, Err(Error::Forbidden));
        for status in [200, 403, 404, 410] {
            let (result, _) = list(vec![page("a", "next"), (status, json!({}))]).await;
            assert!(matches!(result, Err(Error::Failed(_))), "{status}: {result:?}");
        }
    }
}
