//! One pod, and the connections to it.

use std::{
    io,
    net::SocketAddr,
    sync::Arc,
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use http::{Request, Response};
use hyper::{
    body::Incoming,
    client::conn::{TrySendError, http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::{net::TcpStream, time::timeout};

use crate::activity::RequestBody;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_POOLED: usize = 1024;
/// This is shorter than servers' keep-alive timeouts, because a request that is sent just as the server closes
/// the connection cannot safely be sent again.
const LONGEST_IDLE: Duration = Duration::from_secs(1);

pub type Connection = http1::SendRequest<RequestBody>;

pub type Endpoint = Arc<Pod>;

pub struct Pod {
    pub uid: String,
    pub address: SocketAddr,
    pub speaks_h2c: bool,
    /// Idle HTTP/1.1 connections, the most recently used last.
    pool: Mutex<Vec<Pooled>>,
    /// The HTTP/2 connection. It is locked while it is being opened, so that a burst of requests opens only one.
    shared: tokio::sync::Mutex<Option<http2::SendRequest<RequestBody>>>,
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
        Self { uid, address, speaks_h2c, pool: Mutex::default(), shared: Default::default() }
    }

    pub async fn send_http1(
        &self,
        mut request: Request<RequestBody>,
    ) -> Result<(Response<Incoming>, Connection), Failure> {
        loop {
            let pooled = self.reuse();
            let is_pooled = pooled.is_some();
            let mut connection = match pooled {
                Some(connection) => connection,
                // This future is boxed because it is large, and most requests never need it.
                None => match Box::pin(self.connect_http1()).await {
                    Ok(connection) => connection,
                    Err(_) => return Err(Failure::Unsent(request.into())),
                },
            };
            match connection.try_send_request(request).await.map_err(Failure::from) {
                Ok(response) => return Ok((response, connection)),
                Err(Failure::Unsent(again)) if is_pooled => request = *again,
                Err(failure) => return Err(failure),
            }
        }
    }

    pub async fn send_http2(&self, request: Request<RequestBody>) -> Result<Response<Incoming>, Failure> {
        match timeout(CONNECT_TIMEOUT, self.connect_http2()).await {
            Ok(Ok(mut connection)) => Ok(connection.try_send_request(request).await?),
            _ => Err(Failure::Unsent(request.into())),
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

    fn reuse(&self) -> Option<Connection> {
        let (here, mut pool) = (thread::current().id(), self.pool.lock());
        let index = pool.iter().rposition(|pooled| pooled.thread == here && pooled.connection.is_ready())?;
        Some(pool.remove(index)).filter(Pooled::is_fresh).map(|pooled| pooled.connection)
    }

    async fn connect_http1(&self) -> anyhow::Result<Connection> {
        let (sender, connection) = http1::Builder::new().writev(false).handshake(self.dial().await?).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(sender)
    }

    async fn connect_http2(&self) -> anyhow::Result<http2::SendRequest<RequestBody>> {
        let mut shared = self.shared.lock().await;
        if let Some(sender) = shared.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(sender.clone());
        }
        let (sender, connection) = http2::handshake(TokioExecutor::new(), self.dial().await?).await?;
        tokio::spawn(connection);
        Ok(shared.insert(sender).clone())
    }

    async fn dial(&self) -> io::Result<TokioIo<TcpStream>> {
        let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(self.address)).await??;
        stream.set_nodelay(true)?;
        Ok(TokioIo::new(stream))
    }
}

impl Pooled {
    fn is_fresh(&self) -> bool {
        self.since.elapsed() < LONGEST_IDLE && !self.connection.is_closed()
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
