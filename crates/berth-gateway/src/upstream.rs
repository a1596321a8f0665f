//! One pod, and the connections to it.
//!
//! A connection carries one request at a time, over HTTP/2 too. Streams that shared one would share its window and
//! its limit on streams, so that a client which stopped reading would stall the others.

use std::{
    io,
    net::SocketAddr,
    sync::Arc,
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use http::{Request, Response, Version};
use hyper::{
    body::Incoming,
    client::conn::{TrySendError, http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::{net::TcpStream, time::timeout};

use crate::request_body::RequestBody;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// How much of a response is held for a client that does not read it.
const WINDOW: u32 = 256 << 10;
const MAX_POOLED: usize = 1024;
/// This is shorter than servers' keep-alive timeouts, because a request that is sent just as the server closes
/// the connection cannot safely be sent again.
const LONGEST_IDLE: Duration = Duration::from_secs(1);

pub enum Connection {
    Http1(http1::SendRequest<RequestBody>),
    Http2(http2::SendRequest<RequestBody>),
}

pub type Endpoint = Arc<Pod>;

pub struct Pod {
    pub uid: String,
    pub address: SocketAddr,
    pub speaks_h2c: bool,
    /// Idle connections, the most recently used last.
    pool: Mutex<Vec<Pooled>>,
}

struct Pooled {
    connection: Connection,
    thread: ThreadId,
    since: Instant,
}

pub enum Failure {
    /// No byte of the request was sent, so it may go to another pod.
    Unsent(Box<Request<RequestBody>>),
    Sent(hyper::Error),
}

/// A pod equals only itself, so that a slot is released to the replica that it was taken from.
impl PartialEq for Pod {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Pod {
    pub fn new(uid: String, address: SocketAddr, speaks_h2c: bool) -> Self {
        Self { uid, address, speaks_h2c, pool: Mutex::default() }
    }

    /// Sends the request in its own version of HTTP.
    pub async fn send(
        &self,
        mut request: Request<RequestBody>,
    ) -> Result<(Response<Incoming>, Connection), Failure> {
        let version = request.version();
        loop {
            let pooled = self.reuse(version);
            let is_pooled = pooled.is_some();
            let mut connection = match pooled {
                Some(connection) => connection,
                // This future is boxed because it is large, and most requests never need it.
                None => match Box::pin(self.connect(version)).await {
                    Ok(connection) => connection,
                    Err(_) => return Err(Failure::Unsent(request.into())),
                },
            };
            match connection.send(request).await {
                Ok(response) => return Ok((response, connection)),
                Err(Failure::Unsent(again)) if is_pooled => request = *again,
                Err(failure) => return Err(failure),
            }
        }
    }

    pub fn return_to_pool(&self, connection: Connection) {
        let mut pool = self.pool.lock();
        if pool.len() < MAX_POOLED {
            pool.push(Pooled { connection, thread: thread::current().id(), since: Instant::now() });
        }
    }

    pub fn close_idle(&self) {
        self.pool.lock().retain(Pooled::is_fresh);
    }

    fn reuse(&self, version: Version) -> Option<Connection> {
        let (here, mut pool) = (thread::current().id(), self.pool.lock());
        let index = pool
            .iter()
            .rposition(|pooled| pooled.thread == here && pooled.connection.is_ready_for(version))?;
        Some(pool.remove(index)).filter(Pooled::is_fresh).map(|pooled| pooled.connection)
    }

    async fn connect(&self, version: Version) -> anyhow::Result<Connection> {
        let socket = self.dial().await?;
        if version == Version::HTTP_2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            let (sender, connection) = builder.initial_stream_window_size(WINDOW).handshake(socket).await?;
            tokio::spawn(connection);
            return Ok(Connection::Http2(sender));
        }
        let (sender, connection) = http1::Builder::new().writev(false).handshake(socket).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(Connection::Http1(sender))
    }

    async fn dial(&self) -> io::Result<TokioIo<TcpStream>> {
        let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(self.address)).await??;
        stream.set_nodelay(true)?;
        Ok(TokioIo::new(stream))
    }
}

impl Connection {
    async fn send(&mut self, request: Request<RequestBody>) -> Result<Response<Incoming>, Failure> {
        Ok(match self {
            Self::Http1(sender) => sender.try_send_request(request).await?,
            Self::Http2(sender) => sender.try_send_request(request).await?,
        })
    }

    fn is_ready_for(&self, version: Version) -> bool {
        match self {
            Self::Http1(sender) => version != Version::HTTP_2 && sender.is_ready(),
            Self::Http2(sender) => version == Version::HTTP_2 && sender.is_ready(),
        }
    }
}

impl Pooled {
    fn is_fresh(&self) -> bool {
        self.since.elapsed() < LONGEST_IDLE
    }
}

impl From<TrySendError<Request<RequestBody>>> for Failure {
    fn from(mut error: TrySendError<Request<RequestBody>>) -> Self {
        match error.take_message() {
            Some(request) => Self::Unsent(request.into()),
            None => Self::Sent(error.into_error()),
        }
    }
}
