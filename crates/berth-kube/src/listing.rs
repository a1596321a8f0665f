//! Reads a cluster once, a page at a time, with nothing but GET requests.

use std::time::Duration;

use hyper::body::Bytes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::api::ListParams;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::api::{self, Api, no_answer};

const PAGE_SIZE: u32 = 500;
/// Five million objects of one kind. A longer list is taken for a server that repeats itself.
const MAX_PAGES: usize = 10_000;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
/// A page that fails costs the whole list, which is the last thing that a busy server needs.
const RETRIES_IF_BUSY: u32 = 4;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the server does not have this kind")]
    Unserved,
    #[error("these credentials may not list them in all namespaces")]
    Forbidden,
    #[error("{0}")]
    Failed(String),
}

/// Which objects the server is to list. An empty selector selects all.
#[derive(Clone, Copy)]
pub enum Selector<'a> {
    All,
    Labels(&'a str),
    Fields(&'a str),
}

/// Every object of the collection at `path` that the selector selects, as of one moment.
pub async fn list(api: &Api, path: &str, selector: Selector<'_>) -> Result<Vec<Value>, api::Error> {
    let (mut pager, mut objects) = (Pager::new(api, path.into(), selector), Vec::new());
    while let Some(page) = pager.next::<Value>().await? {
        objects.extend(page);
    }
    Ok(objects)
}

/// A list of a whole kind, for a caller that can bear pages from different moments.
pub struct Pages {
    pager: Pager,
}

/// A list under way. All its pages are of one moment, so it fails if the server no longer has that version.
pub(crate) struct Pager {
    api: Api,
    path: String,
    params: ListParams,
    pages: usize,
    /// The server makes the next page while the caller works through this one.
    ahead: Option<AbortOnDropHandle<Result<Bytes, api::Error>>>,
    pub resource_version: String,
}

#[derive(Deserialize)]
struct Page<T> {
    kind: String,
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

impl Pages {
    pub fn new(api: &Api, path: String) -> Self {
        Self { pager: Pager::new(api, path, Selector::All) }
    }

    /// The next objects. If the list expires, it goes on from a later version.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<Vec<T>>, Error> {
        let mut page = self.pager.next::<T>().await;
        if let Err(api::Error::Status { status, .. }) = &page
            && let Some(token) = status.metadata.as_ref().and_then(continue_token)
        {
            self.pager.params.continue_token = Some(token);
            page = self.pager.next().await;
        }
        page.map_err(|error| match error.code() {
            Some(404) if self.pager.pages == 0 => Error::Unserved,
            Some(403) if self.pager.pages == 0 => Error::Forbidden,
            _ => Error::Failed(error.to_string()),
        })
    }
}

impl Pager {
    pub fn new(api: &Api, path: String, selector: Selector<'_>) -> Self {
        let params = ListParams::default().limit(PAGE_SIZE);
        let params = match selector {
            Selector::All => params,
            Selector::Labels(labels) => params.labels(labels),
            Selector::Fields(fields) => params.fields(fields),
        };
        let api = api.with_timeout(PAGE_TIMEOUT).retrying_if_busy(RETRIES_IF_BUSY);
        Self { api, path, params, pages: 0, ahead: None, resource_version: String::new() }
    }

    /// Returns `None` after the last page.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<Vec<T>>, api::Error> {
        if self.pages > 0 && self.params.continue_token.is_none() {
            return Ok(None);
        }
        if self.pages == MAX_PAGES {
            return Err(api::Error::NoAnswer(format!("the list has more than {MAX_PAGES} pages")));
        }
        let reply = self.ahead.take().map_or_else(|| self.request(), Ok)?.await.map_err(no_answer)??;
        let page = api::parse::<Page<T>>(&reply).ok();
        let Some(Page { metadata, items, .. }) = page.filter(|page| page.kind.ends_with("List")) else {
            return Err(api::Error::NoAnswer("the answer is not a list of objects".into()));
        };
        self.pages += 1;
        self.params.continue_token = continue_token(&metadata);
        self.resource_version = metadata.resource_version.unwrap_or_default();
        self.ahead = self.params.continue_token.is_some().then(|| self.request()).transpose()?;
        Ok(Some(items.unwrap_or_default()))
    }

    fn request(&self) -> Result<AbortOnDropHandle<Result<Bytes, api::Error>>, api::Error> {
        let request = kube::core::Request::new(&self.path).list(&self.params).map_err(no_answer)?;
        let (api, uri) = (self.api.clone(), request.uri().to_string());
        Ok(AbortOnDropHandle::new(tokio::spawn(async move { api.read(&uri).await })))
    }
}

fn continue_token(metadata: &ListMeta) -> Option<String> {
    metadata.continue_.clone().filter(|token| !token.is_empty())
}

#[cfg(test)]
mod tests {
    use std::{
        convert::Infallible,
        sync::{Arc, Mutex},
    };

    use http::Request;
    use kube::{Client, client::Body};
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
        let mut pages = Pages::new(&Api::new(Client::new(service, "default")), "/apis/batch/v1/jobs".into());
        let mut names = Vec::new();
        let result = loop {
            match pages.next::<Value>().await {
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
