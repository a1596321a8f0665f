//! Clients that stop of their own accord: one when the lead is lost, one when a watch falls silent.

use std::{
    future::poll_fn,
    pin::Pin,
    task::Poll,
    time::{Duration, Instant},
};

use futures::stream;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use kube::{Client, client::Body};
use tokio::time::{sleep, timeout};
use tower::{BoxError, service_fn};

use crate::election::Mandate;

const PAGE_TIMEOUT: Duration = Duration::from_secs(90);
const RETRY_MILLIS: [u64; 4] = [50, 150, 400, 900];

type Connection = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Runs a client's connections, and drops each that wakes without the lead. A check before the call
/// would not do: a process can be paused while its requests wait for their sockets.
#[derive(Clone)]
pub struct WhileLeading(pub Mandate);

impl hyper::rt::Executor<Connection> for WhileLeading {
    fn execute(&self, mut connection: Connection) {
        let mandate = self.0.clone();
        tokio::spawn(poll_fn(move |context| match mandate.lead(Instant::now()) {
            Some(_) => connection.as_mut().poll(context),
            None => Poll::Ready(()),
        }));
    }
}

/// A client whose watches fail after this much silence. kube's watcher would reconnect without a word,
/// and what berth knows would pass for fresh meanwhile.
pub fn impatient(client: Client, silence: Duration) -> Client {
    let namespace = client.default_namespace().to_owned();
    let service = service_fn(move |request: Request<Body>| {
        let client = client.clone();
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        let limit = if is_watch { silence } else { PAGE_TIMEOUT };
        let silent = move |_| BoxError::from(format!("the server was silent for {limit:?}"));
        async move {
            let response = timeout(limit, get(&client, request)).await.map_err(silent)??;
            Ok::<_, BoxError>(response.map(|body| {
                StreamBody::new(stream::try_unfold(body, move |mut body| async move {
                    let frame = timeout(limit, body.frame()).await.map_err(silent)?.transpose()?;
                    Ok::<_, BoxError>(frame.map(|frame| (frame, body)))
                }))
            }))
        }
    });
    Client::new(service, namespace)
}

/// Tries a few times while the server is busy. A failed read costs a whole new list, which is the last
/// thing that such a server needs.
async fn get(client: &Client, request: Request<Body>) -> kube::Result<Response<Body>> {
    let (head, _) = request.into_parts();
    let mut pauses = RETRY_MILLIS.into_iter().map(Duration::from_millis);
    loop {
        let response = client.send(Request::from_parts(head.clone(), Body::empty())).await?;
        let is_busy =
            response.status() == StatusCode::TOO_MANY_REQUESTS || response.status().is_server_error();
        match pauses.next().filter(|_| is_busy) {
            Some(pause) => sleep(pause).await,
            None => return Ok(response),
        }
    }
}
