//! Serves clients' connections, as HTTP/1.1 or h2c.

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
    time::{sleep, timeout},
};
use tokio_util::io::InspectReader;

use super::{
    forward::{self, Client, MAX_HEADER_BYTES},
    headers::Peer,
    threads::Threads,
};
use crate::{
    activity::Timeouts,
    listener,
    settings::{Defaults, Settings},
    workload::Routes,
};

const MAX_CONNECTIONS: u32 = 20_000;
const MAX_STREAMS: u32 = 256;
/// The window of an HTTP/2 connection holds those of all its streams, so that uploads which wait stall no other.
const STREAM_WINDOW: u32 = 256 << 10;
/// How long a connection stays open after a stop, for a request that is already on its way. The response to that
/// request tells the client to close.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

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
    let Settings { header_timeout: header, keep_alive_timeout: keep_alive, idle_timeout: idle, .. } =
        defaults.0;
    let timeouts = Timeouts { header, keep_alive, idle };
    let dispatch = |stream: TcpStream, peer: SocketAddr, permit| {
        let (routes, peer) = (routes.clone(), Peer::new(peer.ip()));
        let client = Client { routes, peer, activity: Arc::default(), timeouts, permit };
        // The socket is registered again, with the runtime of the thread that serves it.
        let stream = stream.into_std();
        threads.spawn(async {
            if let Ok(stream) = stream.and_then(TcpStream::from_std) {
                serve_connection(stream, Arc::new(client)).await
            }
        });
    };
    listener::accept(listener, MAX_CONNECTIONS, stop, drain_timeout, dispatch).await;
}

async fn serve_connection(stream: TcpStream, client: Arc<Client>) {
    let mut builder = Builder::new(TokioExecutor::new());
    // For small messages, a copy into one buffer is cheaper than a vectored write.
    builder.http1().max_buf_size(MAX_HEADER_BYTES as usize).header_read_timeout(None).writev(false);
    builder.http2().max_header_list_size(MAX_HEADER_BYTES).max_concurrent_streams(MAX_STREAMS);
    builder
        .http2()
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(MAX_STREAMS * STREAM_WINDOW);
    let activity = client.activity.clone();
    let stream = InspectReader::new(stream, move |_| activity.note_input());
    let service = service_fn(|request| forward::answer(client.clone(), request).map(Ok::<_, Infallible>));
    let mut connection = pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));
    let mut stalled = pin!(client.stalled());
    let stopped = async {
        client.permit.stopping().await;
        sleep(SHUTDOWN_GRACE).await;
    };
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = &mut stalled => {
            // An HTTP/2 client is told with a GOAWAY.
            connection.as_mut().graceful_shutdown();
            _ = timeout(SHUTDOWN_GRACE, connection).await;
            return;
        }
        () = stopped => connection.as_mut().graceful_shutdown(),
    }
    tokio::select! {
        _ = connection => {}
        () = stalled => {}
    }
}
