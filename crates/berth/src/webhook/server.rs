//! Accepts HTTPS connections, within limits, and lets them finish at a stop.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tracing::{debug, info, warn};

use super::{routes::Routes, tls::Identity};

/// More wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 512;
const MAX_HEADER_BYTES: usize = 32 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// This also ends idle connections. The API server drops its own after 90 seconds, and has to be first: it
/// does not repeat a request that crossed with our close.
const HEADER_TIMEOUT: Duration = Duration::from_secs(100);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// Running out of file descriptors must not become a busy loop.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub async fn serve(
    listener: TcpListener,
    identity: &watch::Receiver<Identity>,
    routes: Routes,
    mut stop: impl Future<Output = ()> + Unpin,
) {
    let (routes, stopping) = (Arc::new(routes), watch::Sender::new(()));
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => {
                    let acceptor = identity.borrow().acceptor.clone();
                    connections.spawn(converse(stream, acceptor, routes.clone(), stopping.subscribe()));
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
    stream: TcpStream,
    acceptor: TlsAcceptor,
    routes: Arc<Routes>,
    mut stopping: watch::Receiver<()>,
) -> Result<()> {
    stream.set_nodelay(true)?;
    let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await??;
    let service = service_fn(|request| async { Ok::<_, Infallible>(routes.answer(request).await) });
    let mut connection = std::pin::pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service)
    );
    tokio::select! {
        ended = &mut connection => return Ok(ended?),
        _ = stopping.changed() => connection.as_mut().graceful_shutdown(),
    }
    Ok(connection.await?)
}
