//! What the commands that run until they are stopped have in common: the signal, and a bounded HTTP server.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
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
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::{debug, info, warn};

/// More wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 512;
const MAX_HEADER_BYTES: usize = 32 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// Running out of file descriptors must not become a busy loop.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub trait Routes: Send + Sync + 'static {
    fn answer(&self, request: Request<Incoming>) -> impl Future<Output = Response<String>> + Send;
}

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

/// Accepts connections, within limits, and lets them finish at a stop. `header_timeout` also ends idle ones.
pub async fn serve<H, S>(
    listener: TcpListener,
    handshake: impl Fn(TcpStream) -> H,
    routes: impl Routes,
    header_timeout: Duration,
    mut stop: impl Future<Output = ()> + Unpin,
) where
    H: Future<Output = io::Result<S>> + Send + 'static,
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let (routes, stopping) = (Arc::new(routes), watch::Sender::new(()));
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => {
                    _ = stream.set_nodelay(true);
                    let (routes, stopping) = (routes.clone(), stopping.subscribe());
                    connections.spawn(converse(handshake(stream), routes, header_timeout, stopping));
                }
                Err(error) => {
                    warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            },
            Some(ended) = connections.join_next() => if let Ok(Err(error)) = ended {
                debug!(%error, "a connection failed");
            },
            () = &mut stop => break,
        }
    }
    info!("stopping");
    drop((listener, stopping));
    let drain = async { while connections.join_next().await.is_some() {} };
    if timeout(DRAIN_TIMEOUT, drain).await.is_err() {
        warn!("left requests unanswered");
    }
}

async fn converse(
    handshake: impl Future<Output = io::Result<impl AsyncRead + AsyncWrite + Unpin>>,
    routes: Arc<impl Routes>,
    header_timeout: Duration,
    mut stopping: watch::Receiver<()>,
) -> Result<()> {
    let stream = timeout(HANDSHAKE_TIMEOUT, handshake).await??;
    let service = service_fn(|request| async { Ok::<_, Infallible>(routes.answer(request).await) });
    let mut connection = std::pin::pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(header_timeout)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service)
    );
    tokio::select! {
        ended = &mut connection => return Ok(ended?),
        _ = stopping.changed() => connection.as_mut().graceful_shutdown(),
    }
    Ok(connection.await?)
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
