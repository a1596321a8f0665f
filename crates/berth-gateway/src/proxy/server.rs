//! Takes clients' connections, within limits, and lets them finish at a stop.

use std::{convert::Infallible, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use futures::FutureExt;
use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{sleep, timeout},
};

use super::{
    Routes, Threads,
    activity::{Activity, Patience},
    forward,
    headers::Peer,
};
use crate::settings::Defaults;

/// More wait in the kernel's backlog.
const MAX_CONNECTIONS: u32 = 20_000;
const MAX_STREAMS: u32 = 256;
pub const MAX_HEADER_BYTES: u32 = 64 << 10;
/// Running out of file descriptors must not become a busy loop.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// For a request that is on its way when the gateway stops. Its answer then tells the client to go.
const LAST_CALL: Duration = Duration::from_secs(1);

/// One connection. It counts until this is dropped, which a tunnel puts off.
pub struct Client {
    pub routes: Arc<Routes>,
    pub peer: Peer,
    pub activity: Arc<Activity>,
    pub patience: Patience,
    stopping: watch::Receiver<()>,
    _permit: OwnedSemaphorePermit,
}

impl Client {
    pub fn is_stopping(&self) -> bool {
        self.stopping.has_changed().is_err()
    }
}

/// Serves until `stop`, and then for as long as requests are under way, up to `drain_timeout`.
pub async fn serve(
    listener: TcpListener,
    mut threads: Threads,
    routes: Arc<Routes>,
    defaults: Defaults,
    stop: impl Future<Output = ()>,
    drain_timeout: Duration,
) {
    // Each client can need two descriptors, and the usual soft limit is 1,024.
    let most = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let patience = Patience { header: defaults.0.header_timeout, idle: defaults.0.idle_timeout };
    let (permits, running) = (Arc::new(Semaphore::new(MAX_CONNECTIONS as usize)), watch::Sender::new(()));
    let accept = async || (permits.clone().acquire_owned().await, listener.accept().await);
    let mut welcome = |stream: TcpStream, peer: SocketAddr, _permit| {
        let (routes, peer, stopping) = (routes.clone(), Peer::new(peer.ip()), running.subscribe());
        let client = Client { routes, peer, activity: Arc::default(), patience, stopping, _permit };
        // It is registered again, with the runtime that serves it.
        let stream = stream.into_std();
        threads.spawn(async {
            if let Ok(stream) = stream.and_then(TcpStream::from_std) {
                converse(stream, Arc::new(client)).await
            }
        });
    };
    let mut stop = pin!(stop);
    loop {
        match tokio::select! { accepted = accept() => accepted, () = &mut stop => break } {
            (Ok(permit), Ok((stream, peer))) => welcome(stream, peer, permit),
            (_, error) => {
                tracing::warn!(error = ?error.err(), "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    // Closing the listener would reset the connections that the kernel has already accepted.
    while let Some((Ok(permit), Ok((stream, peer)))) = tokio::task::unconstrained(accept()).now_or_never() {
        welcome(stream, peer, permit);
    }
    drop((listener, running));
    if timeout(drain_timeout, permits.acquire_many(MAX_CONNECTIONS)).await.is_err() {
        tracing::warn!("stopping with requests under way");
    }
}

async fn converse(stream: TcpStream, client: Arc<Client>) {
    _ = stream.set_nodelay(true);
    let mut builder = Builder::new(TokioExecutor::new());
    // For small messages, a copy into one buffer is cheaper than a vectored write.
    builder.http1().max_buf_size(MAX_HEADER_BYTES as usize).header_read_timeout(None).writev(false);
    builder.http2().max_header_list_size(MAX_HEADER_BYTES).max_concurrent_streams(MAX_STREAMS);
    let service = service_fn(|request| forward::answer(client.clone(), request).map(Ok::<_, Infallible>));
    let mut connection = pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));
    let mut stalled = pin!(client.activity.stalled(client.patience));
    let stopped = async {
        _ = client.stopping.clone().changed().await;
        sleep(LAST_CALL).await;
    };
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = &mut stalled => return,
        () = stopped => connection.as_mut().graceful_shutdown(),
    }
    tokio::select! {
        _ = connection => {}
        () = stalled => {}
    }
}
