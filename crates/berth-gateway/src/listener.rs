//! The accept loop of every server in berth: it bounds the open connections, and lets them finish at a stop.

use std::{net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    task::unconstrained,
    time::{sleep, timeout},
};

/// Running out of file descriptors must not become a busy loop.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Counts a connection as open until it is dropped.
pub struct Permit {
    running: watch::Receiver<()>,
    permit: OwnedSemaphorePermit,
}

impl Permit {
    pub fn is_stopping(&self) -> bool {
        self.running.has_changed().is_err()
    }

    /// How many more connections the server can take.
    pub fn room(&self) -> usize {
        self.permit.semaphore().available_permits()
    }

    /// Waits until the server begins to stop.
    pub async fn stopping(&self) {
        _ = self.running.clone().changed().await;
    }
}

/// Hands each connection to `serve` until `stop`, and then waits up to `drain_timeout` for all to end. Connections
/// beyond `max_connections` wait in the kernel's backlog.
pub async fn accept(
    listener: TcpListener,
    max_connections: u32,
    stop: impl Future<Output = ()>,
    drain_timeout: Duration,
    mut serve: impl FnMut(TcpStream, SocketAddr, Permit),
) {
    let (permits, running) = (Arc::new(Semaphore::new(max_connections as usize)), watch::Sender::new(()));
    let next = || async {
        let permit = permits.clone().acquire_owned().await?;
        let (stream, peer) = listener.accept().await?;
        _ = stream.set_nodelay(true);
        anyhow::Ok((stream, peer, Permit { running: running.subscribe(), permit }))
    };
    let mut stop = pin!(stop);
    loop {
        match tokio::select! { accepted = next() => accepted, () = &mut stop => break } {
            Ok((stream, peer, permit)) => serve(stream, peer, permit),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    // Closing the listener would reset the connections that the kernel has already accepted.
    while let Some(Ok((stream, peer, permit))) = unconstrained(next()).now_or_never() {
        serve(stream, peer, permit);
    }
    drop((listener, running));
    if timeout(drain_timeout, permits.acquire_many(max_connections)).await.is_err() {
        tracing::warn!("stopping with requests under way");
    }
}
