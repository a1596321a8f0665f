//! A loopback HTTP proxy in front of the API server, which misbehaves on request.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use anyhow::bail;
use axum::body::{Body, to_bytes};
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt, stream};
use http::{Request, Response};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::watch,
    task::{JoinHandle, JoinSet},
};

use super::{
    api::{Api, Kubeconfig, RUNTIME},
    wait::eventually,
};

#[derive(Clone, Copy)]
pub enum Fault {
    /// The server applies the request, and the connection closes with no reply.
    LoseReply,
    /// The proxy answers with this status, and the server never sees the request.
    Status(u16),
    /// The proxy answers as an overloaded server does: 429 in plain text, with these seconds in `Retry-After`.
    Overload(u64),
    /// The connection closes with no reply, and the server never sees the request.
    Disconnect,
    /// The request is never answered, and the server never sees it.
    Swallow,
}

pub struct Proxy {
    /// A kubeconfig for the proxy, which adds the credentials itself.
    pub kubeconfig: Kubeconfig,
    state: Arc<Mutex<State>>,
    server: JoinHandle<()>,
}

type Rule = Box<dyn FnMut(&str) -> Option<Fault> + Send>;

#[derive(Default)]
struct State {
    requests: Vec<String>,
    faults: Vec<(String, Fault)>,
    rule: Option<Rule>,
    corruption: Option<(String, String)>,
    lists: Vec<String>,
    held_lists: watch::Sender<HashSet<String>>,
    held_requests: watch::Sender<Option<String>>,
    stalled: HashSet<String>,
    watches: Vec<(String, watch::Sender<Flow>)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Open,
    Stalled,
    Cut,
    Expired,
}

impl Proxy {
    pub fn to(upstream: &Kubeconfig) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let kubeconfig = Kubeconfig { namespace: upstream.namespace.clone(), ..Kubeconfig::plain_http(port) };
        let state = Arc::<Mutex<State>>::default();
        let server = RUNTIME.spawn(serve(listener, Api::new(upstream).client, state.clone()));
        Self { kubeconfig, state, server }
    }

    /// Injects a fault into the next request whose `METHOD /path?query` contains the pattern. Call it again
    /// for more requests.
    pub fn spoil_next(&self, pattern: &str, fault: Fault) {
        self.state.lock().unwrap().faults.push((pattern.to_owned(), fault));
    }

    /// Lets a rule choose the fault for every later request, given its `METHOD /path?query`. It replaces any
    /// earlier rule.
    pub fn spoil(&self, rule: impl FnMut(&str) -> Option<Fault> + Send + 'static) {
        self.state.lock().unwrap().rule = Some(Box::new(rule));
    }

    /// Replaces a text in every reply and watch event from now on.
    pub fn corrupt(&self, text: &str, replacement: &str) {
        self.state.lock().unwrap().corruption = Some((text.to_owned(), replacement.to_owned()));
    }

    /// The requests so far, each as `METHOD /path?query`, that contain the pattern.
    pub fn requests(&self, pattern: &str) -> Vec<String> {
        self.state.lock().unwrap().requests.iter().filter(|line| line.contains(pattern)).cloned().collect()
    }

    #[track_caller]
    pub fn wait_for_request(&self, pattern: &str) {
        eventually(&format!("a request has {pattern}"), || !self.requests(pattern).is_empty());
    }

    /// Keeps the requests that contain the pattern from the server until `release_requests`.
    pub fn hold_requests(&self, pattern: &str) {
        self.state.lock().unwrap().held_requests.send_replace(Some(pattern.to_owned()));
    }

    pub fn release_requests(&self) {
        self.state.lock().unwrap().held_requests.send_replace(None);
    }

    /// How often all objects of a resource were asked for, by a list or by a watch that begins with one.
    pub fn lists(&self, resource: &str) -> usize {
        self.state.lock().unwrap().lists.iter().filter(|&listed| listed == resource).count()
    }

    /// Leaves the requests that [`Self::lists`] counts unanswered until `release_lists`.
    pub fn hold_lists(&self, resource: &str) {
        self.state.lock().unwrap().held_lists.send_if_modified(|held| held.insert(resource.to_owned()));
    }

    pub fn release_lists(&self) {
        self.state.lock().unwrap().held_lists.send_modify(HashSet::clear);
    }

    /// Holds back the events of a resource, such as `pods`, on open and future watches.
    pub fn stall_watches(&self, resource: &str) {
        self.steer(resource, Flow::Stalled);
    }

    /// Delivers what a stall held back.
    pub fn resume_watches(&self, resource: &str) {
        self.steer(resource, Flow::Open);
    }

    /// Breaks the connections of the open watches, and ends a stall.
    pub fn cut_watches(&self, resource: &str) {
        self.steer(resource, Flow::Cut);
    }

    /// Ends the open watches with 410 Gone, and ends a stall.
    pub fn expire_watches(&self, resource: &str) {
        self.steer(resource, Flow::Expired);
    }

    fn steer(&self, resource: &str, flow: Flow) {
        eventually(&format!("{resource} are watched"), || {
            let mut state = self.state.lock().unwrap();
            let watches = state.watches.iter().filter(|(watched, _)| watched == resource);
            let steered = watches.filter(|(_, watch)| watch.send(flow).is_ok()).count();
            if steered > 0 && flow == Flow::Stalled {
                state.stalled.insert(resource.to_owned());
            } else if steered > 0 {
                state.stalled.remove(resource);
            }
            steered > 0
        });
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl State {
    fn receive(&mut self, line: String) -> Option<Fault> {
        let due = self.faults.iter().position(|(pattern, _)| line.contains(pattern));
        let fault = due.map(|index| self.faults.remove(index).1).or_else(|| self.rule.as_mut()?(&line));
        self.requests.push(line);
        fault
    }

    fn corrupted(&self, reply: String) -> String {
        self.corruption.iter().fold(reply, |reply, (text, replacement)| reply.replace(text, replacement))
    }

    fn open_list(&mut self, resource: &str) -> watch::Receiver<HashSet<String>> {
        self.lists.push(resource.to_owned());
        self.held_lists.subscribe()
    }

    fn open_watch(&mut self, resource: &str) -> watch::Receiver<Flow> {
        let flow = if self.stalled.contains(resource) { Flow::Stalled } else { Flow::Open };
        let (sender, receiver) = watch::channel(flow);
        self.watches.push((resource.to_owned(), sender));
        receiver
    }
}

async fn serve(listener: TcpListener, upstream: kube::Client, state: Arc<Mutex<State>>) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        let (upstream, state) = (upstream.clone(), state.clone());
        let service = service_fn(move |request| forward(request, upstream.clone(), state.clone()));
        let _ = socket.set_nodelay(true);
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

/// Forwards one request. Returning an error closes the connection with no reply.
async fn forward(
    request: Request<Incoming>,
    upstream: kube::Client,
    state: Arc<Mutex<State>>,
) -> anyhow::Result<Response<Body>> {
    let (mut head, body) = request.into_parts();
    let body = to_bytes(Body::new(body), usize::MAX).await?;
    let uri = head.uri.clone();
    let line = format!("{} {uri}", head.method);
    let fault = state.lock().unwrap().receive(line.clone());
    let mut held = state.lock().unwrap().held_requests.subscribe();
    held.wait_for(|pattern| pattern.as_ref().is_none_or(|pattern| !line.contains(pattern))).await?;
    if let Some(Fault::Swallow) = fault {
        return std::future::pending().await;
    }
    if let Some(Fault::Disconnect) = fault {
        bail!("the connection is closed");
    }
    if let Some(Fault::Overload(seconds)) = fault {
        return Ok(Response::builder()
            .status(429)
            .header("retry-after", seconds)
            .body("Too many requests".into())?);
    }
    if let Some(Fault::Status(code)) = fault {
        let reply = Response::builder().status(code).header("content-type", "application/json");
        return Ok(reply.body(failure(code, "Injected").to_string().into())?);
    }

    let resource = uri.path().rsplit('/').next().unwrap();
    let asks = |parameter| uri.query().unwrap_or_default().split('&').any(|given| given == parameter);
    // A list of one object only checks for permission.
    if head.method == "GET" && (asks("sendInitialEvents=true") || !(asks("watch=true") || asks("limit=1"))) {
        let mut held = state.lock().unwrap().open_list(resource);
        held.wait_for(|held| !held.contains(resource)).await?;
    }

    head.headers.remove("host");
    head.headers.remove("accept-encoding");
    // The proxy edits replies as text, so it must not be sent protobuf.
    head.headers.remove("accept");
    let reply = upstream.send(Request::from_parts(head, body.into())).await?.map(Body::new);
    if let Some(Fault::LoseReply) = fault {
        bail!("the reply is lost");
    }
    if !asks("watch=true") {
        let (mut head, body) = reply.into_parts();
        head.headers.remove("content-length");
        let text = String::from_utf8(to_bytes(body, usize::MAX).await?.into())?;
        return Ok(Response::from_parts(head, state.lock().unwrap().corrupted(text).into()));
    }
    let flow = state.lock().unwrap().open_watch(resource);
    Ok(reply.map(|events| steered(events, flow, state)))
}

/// Passes a watch on line by line, so that a stall or an expiry falls between two events.
fn steered(events: Body, flow: watch::Receiver<Flow>, state: Arc<Mutex<State>>) -> Body {
    let lines = events.into_data_stream().map_err(std::io::Error::other).into_async_read().lines();
    let lines = lines.map_ok(move |line| state.lock().unwrap().corrupted(line));
    Body::from_stream(stream::try_unfold(Some((lines, flow)), |watch| async {
        let Some((mut lines, mut flow)) = watch else { return Ok(None) };
        loop {
            let now = *flow.borrow_and_update();
            match now {
                Flow::Cut => bail!("the watch is cut"),
                Flow::Expired => {
                    let event = json!({"type": "ERROR", "object": failure(410, "Expired")});
                    return Ok(Some((format!("{event}\n"), None)));
                }
                Flow::Stalled => flow.changed().await?,
                Flow::Open => tokio::select! {
                    biased;
                    changed = flow.changed() => changed?,
                    line = lines.next() => return Ok(line.transpose()?.map(|line| (line + "\n", Some((lines, flow))))),
                },
            }
        }
    }))
}

fn failure(code: u16, reason: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": "a fault from the test's proxy",
    })
}
