//! The stop signal and the bounded HTTP server of the long-running commands.

use std::{collections::VecDeque, convert::Infallible, io, net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use berth_gateway::listener::{self, Permit};
use hyper::{
    Request, Response, StatusCode,
    body::Incoming,
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    signal::unix::{SignalKind, signal},
    sync::oneshot,
    time::timeout,
};
use tracing::{debug, info};

/// Further connections wait in the kernel's backlog.
const MAX_CONNECTIONS: u32 = 512;
/// Beyond this many, each new connection closes the oldest, so that idle ones cannot keep others out.
const MAX_KEPT: usize = 256;
/// How long a connection that has to make way gets to finish its request.
const LAST_CHANCE: Duration = Duration::from_secs(1);
const MAX_HEADER_BYTES: usize = 32 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn listen(address: SocketAddr) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    listener.with_context(|| format!("cannot listen on {address} (choose another --listen)"))
}

pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Serves until `stop`, and then lets open requests finish. `header_timeout` also closes idle connections.
pub async fn serve<H, S, A>(
    listener: TcpListener,
    handshake: impl Fn(TcpStream) -> H,
    answer: impl Fn(Request<Incoming>) -> A + Clone + Send + Sync + 'static,
    header_timeout: Duration,
    stop: impl Future<Output = ()>,
) where
    H: Future<Output = io::Result<S>> + Send + 'static,
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    A: Future<Output = Response<String>> + Send + 'static,
{
    let stop = async {
        stop.await;
        info!("stopping");
    };
    // Dropping a sender closes its connection.
    let mut kept = VecDeque::<oneshot::Sender<()>>::new();
    let spawn = move |stream, _, permit| {
        let (keep, displaced) = oneshot::channel();
        kept.retain(|sender| !sender.is_closed());
        kept.drain(..(kept.len() + 1).saturating_sub(MAX_KEPT));
        kept.push_back(keep);
        let connection =
            serve_connection(handshake(stream), answer.clone(), header_timeout, permit, displaced);
        tokio::spawn(async { connection.await.inspect_err(|error| debug!(%error, "a connection failed")) });
    };
    listener::accept(listener, MAX_CONNECTIONS, stop, DRAIN_TIMEOUT, spawn).await;
}

async fn serve_connection<A: Future<Output = Response<String>>>(
    handshake: impl Future<Output = io::Result<impl AsyncRead + AsyncWrite + Unpin>>,
    answer: impl Fn(Request<Incoming>) -> A,
    header_timeout: Duration,
    permit: Permit,
    displaced: oneshot::Receiver<()>,
) -> Result<()> {
    let stream = timeout(HANDSHAKE_TIMEOUT, handshake).await??;
    let service = service_fn(|request| async { Ok::<_, Infallible>(answer(request).await) });
    let mut connection = std::pin::pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(header_timeout)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service)
    );
    let time_left = tokio::select! {
        ended = &mut connection => return Ok(ended?),
        () = permit.stopping() => DRAIN_TIMEOUT,
        _ = displaced => if permit.is_stopping() { DRAIN_TIMEOUT } else { LAST_CHANCE },
    };
    connection.as_mut().graceful_shutdown();
    Ok(timeout(time_left, connection).await??)
}

pub fn text(status: StatusCode, message: &str) -> Response<String> {
    reply(status, "text/plain; charset=utf-8", format!("{message}\n"))
}

pub fn reply(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
