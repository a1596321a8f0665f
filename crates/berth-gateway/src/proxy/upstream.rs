//! One pod, and the connections to it.

use std::{
    io,
    net::SocketAddr,
    ops::Deref,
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

use super::body::Relay;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_KEPT: usize = 1024;
/// Shorter than servers keep an idle connection. A request that crosses their close could not be sent again.
const LONGEST_IDLE: Duration = Duration::from_secs(1);

pub type Connection = http1::SendRequest<Relay>;

#[derive(Clone)]
pub struct Endpoint(Arc<Pod>);

pub struct Pod {
    pub uid: String,
    pub address: SocketAddr,
    pub speaks_h2c: bool,
    /// The one that was used last comes last.
    kept: Mutex<Vec<Kept>>,
    /// Locked while it is being made, so that a burst makes one.
    shared: tokio::sync::Mutex<Option<http2::SendRequest<Relay>>>,
}

struct Kept {
    connection: Connection,
    thread: ThreadId,
    since: Instant,
}

pub enum Failure {
    /// Not a byte of it has left, so another pod may have it.
    Unsent(Box<Request<Relay>>),
    Sent(hyper::Error),
}

impl Endpoint {
    pub fn new(uid: String, address: SocketAddr, speaks_h2c: bool) -> Self {
        Self(Arc::new(Pod { uid, address, speaks_h2c, kept: Mutex::default(), shared: Default::default() }))
    }
}

impl Deref for Endpoint {
    type Target = Pod;

    fn deref(&self) -> &Pod {
        &self.0
    }
}

impl PartialEq for Endpoint {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Pod {
    pub async fn send_http1(
        &self,
        mut request: Request<Relay>,
    ) -> Result<(Response<Incoming>, Connection), Failure> {
        loop {
            let kept = self.reuse();
            let is_kept = kept.is_some();
            let mut connection = match kept {
                Some(connection) => connection,
                // Boxed, since most requests never need its room.
                None => match Box::pin(self.connect_http1()).await {
                    Ok(connection) => connection,
                    Err(_) => return Err(Failure::Unsent(request.into())),
                },
            };
            match connection.try_send_request(request).await.map_err(Failure::from) {
                Ok(response) => return Ok((response, connection)),
                Err(Failure::Unsent(again)) if is_kept => request = *again,
                Err(failure) => return Err(failure),
            }
        }
    }

    pub async fn send_http2(&self, request: Request<Relay>) -> Result<Response<Incoming>, Failure> {
        match timeout(CONNECT_TIMEOUT, self.connect_http2()).await {
            Ok(Ok(mut connection)) => Ok(connection.try_send_request(request).await?),
            _ => Err(Failure::Unsent(request.into())),
        }
    }

    pub fn keep(&self, connection: Connection) {
        let mut kept = self.kept.lock();
        if kept.len() < MAX_KEPT {
            kept.push(Kept { connection, thread: thread::current().id(), since: Instant::now() });
        }
    }

    pub fn close_idle(&self) {
        self.kept.lock().retain(Kept::is_fresh);
    }

    fn reuse(&self) -> Option<Connection> {
        let (here, mut kept) = (thread::current().id(), self.kept.lock());
        let index = kept.iter().rposition(|kept| kept.thread == here && kept.connection.is_ready())?;
        Some(kept.remove(index)).filter(Kept::is_fresh).map(|kept| kept.connection)
    }

    async fn connect_http1(&self) -> anyhow::Result<Connection> {
        let (sender, connection) = http1::Builder::new().writev(false).handshake(self.dial().await?).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(sender)
    }

    async fn connect_http2(&self) -> anyhow::Result<http2::SendRequest<Relay>> {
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

impl Kept {
    fn is_fresh(&self) -> bool {
        self.since.elapsed() < LONGEST_IDLE && !self.connection.is_closed()
    }
}

impl From<TrySendError<Request<Relay>>> for Failure {
    fn from(mut error: TrySendError<Request<Relay>>) -> Self {
        error
            .take_message()
            .map_or_else(|| Self::Sent(error.into_error()), |request| Self::Unsent(request.into()))
    }
}
