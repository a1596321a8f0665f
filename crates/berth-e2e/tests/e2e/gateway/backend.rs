//! The server in each pod. It keeps its own count of requests, to check the gateway's against.
//!
//! | Path | Answer |
//! |---|---|
//! | `/work` | after a few milliseconds |
//! | `/wait` | once the test lets it go |
//! | `/stream` | `first`, and `last` once the test lets it go |
//! | `/endless` | a body that never ends |
//! | `/upload` | the request's body, once all of it has come |
//! | `/echo` | each piece of the request as it comes, then its trailers |
//! | `/socket` | an upgrade, then an echo |
//! | `/empty` | 204 |
//! | `/crash` | none: the connection closes |
//! | any other | the request's target and headers |

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    Request, Response,
    body::{Bytes, Frame, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
    task::JoinSet,
};

type Body = UnsyncBoxBody<Bytes, hyper::Error>;

/// What all the backends of a test have seen.
pub struct Ledger {
    loads: Mutex<HashMap<String, Load>>,
    targets: Mutex<Vec<String>>,
    gate: Semaphore,
}

#[derive(Clone, Copy, Default)]
pub struct Load {
    pub now: usize,
    pub peak: usize,
}

impl Ledger {
    pub fn new() -> Self {
        Self { loads: Mutex::default(), targets: Mutex::default(), gate: Semaphore::new(0) }
    }

    pub fn load(&self, pod: &str) -> Load {
        self.loads.lock().unwrap().get(pod).copied().unwrap_or_default()
    }

    /// The targets of the requests so far that start in this way, in the order of arrival.
    pub fn arrivals(&self, prefix: &str) -> Vec<String> {
        self.targets.lock().unwrap().iter().filter(|target| target.starts_with(prefix)).cloned().collect()
    }

    /// Lets this many requests to `/wait` or `/stream` end, the oldest first.
    pub fn let_go(&self, requests: usize) {
        self.gate.add_permits(requests);
    }
}

#[derive(Clone)]
pub struct Backend {
    pub pod: String,
    pub ledger: Arc<Ledger>,
}

/// A request in progress. It ends before the last byte is sent, so that no count is too high.
struct Visit(Backend);

impl Visit {
    fn begin(backend: Backend, target: String) -> Self {
        backend.ledger.targets.lock().unwrap().push(target);
        let mut loads = backend.ledger.loads.lock().unwrap();
        let load = loads.entry(backend.pod.clone()).or_default();
        load.now += 1;
        load.peak = load.peak.max(load.now);
        drop(loads);
        Self(backend)
    }

    async fn wait(self) {
        self.0.ledger.gate.acquire().await.unwrap().forget();
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.ledger.loads.lock().unwrap().get_mut(&self.0.pod).unwrap().now -= 1;
    }
}

impl Backend {
    /// Serves until the sender of `running` is dropped, and then finishes the requests that it has.
    pub async fn serve(self, listener: TcpListener, mut running: watch::Receiver<()>) {
        let mut connections = JoinSet::new();
        loop {
            let socket = tokio::select! {
                accepted = listener.accept() => accepted.unwrap().0,
                _ = running.changed() => break,
            };
            connections.spawn(self.clone().converse(socket, running.clone()));
        }
        drop(listener);
        connections.join_all().await;
    }

    async fn converse(self, socket: TcpStream, mut running: watch::Receiver<()>) {
        socket.set_nodelay(true).unwrap();
        let builder = auto::Builder::new(TokioExecutor::new());
        let service = service_fn(move |request| self.clone().answer(request));
        let connection = builder.serve_connection_with_upgrades(TokioIo::new(socket), service);
        let mut connection = std::pin::pin!(connection);
        tokio::select! {
            _ = connection.as_mut() => return,
            _ = running.changed() => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }

    async fn answer(self, request: Request<Incoming>) -> anyhow::Result<Response<Body>> {
        let response = Response::builder()
            .header("x-pod", &self.pod)
            .header("x-version", format!("{:?}", request.version()));
        let visit = Visit::begin(self, request.uri().path_and_query().unwrap().to_string());
        let response = match request.uri().path() {
            "/work" => {
                tokio::time::sleep(Duration::from_millis(20)).await;
                response.body(text("done"))
            }
            "/wait" => {
                visit.wait().await;
                response.body(text("done"))
            }
            "/stream" => {
                let last = async {
                    visit.wait().await;
                    "last"
                };
                let pieces = stream::iter(["first"]).chain(stream::once(last));
                response
                    .body(StreamBody::new(pieces.map(|piece| Ok(Frame::data(piece.into())))).boxed_unsync())
            }
            "/endless" => {
                let pieces = stream::repeat_with(|| Ok(Frame::data(Bytes::from_static(&[b'x'; 1 << 14]))));
                response.body(StreamBody::new(pieces).boxed_unsync())
            }
            "/upload" => {
                let body = request.into_body().collect().await?.to_bytes();
                response.body(Full::new(body).map_err(|never| match never {}).boxed_unsync())
            }
            "/echo" => response.body(request.into_body().boxed_unsync()),
            "/socket" => {
                let key = request.headers()["sec-websocket-key"].clone();
                tokio::spawn(echo_after_upgrade(request, visit));
                let response = response.status(101).header("connection", "upgrade");
                response.header("upgrade", "websocket").header("sec-websocket-accept", key).body(text(""))
            }
            "/empty" => response.status(204).body(text("")),
            "/crash" => anyhow::bail!("crashed"),
            _ => {
                let headers = request.headers().iter();
                let lines = headers.map(|(name, value)| format!("{name}: {}\n", value.to_str().unwrap()));
                let page = format!("{}\n{}", request.uri(), lines.collect::<String>());
                let response = response.header("connection", "x-private").header("x-private", "1");
                response.header("keep-alive", "timeout=600").body(text(&page))
            }
        };
        Ok(response?)
    }
}

async fn echo_after_upgrade(request: Request<Incoming>, _visit: Visit) {
    let (mut from, mut to) = tokio::io::split(TokioIo::new(hyper::upgrade::on(request).await.unwrap()));
    let _ = tokio::io::copy(&mut from, &mut to).await;
}

fn text(text: &str) -> Body {
    text.to_owned().map_err(|never| match never {}).boxed_unsync()
}
