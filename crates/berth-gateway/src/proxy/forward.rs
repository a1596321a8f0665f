//! Routes one request, waits for a slot, sends the request to a replica, and returns the response.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use http::{
    HeaderValue, Method, Request, Response, StatusCode, Version,
    header::{ALLOW, CONNECTION, CONTENT_TYPE, UPGRADE},
};
use http_body_util::Either;
use hyper::{
    body::Incoming,
    upgrade::{self, OnUpgrade},
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::copy_bidirectional,
    time::{sleep, timeout_at},
};
use tokio_util::io::InspectReader;

use super::{
    headers::{self, Peer},
    reports::{REPORTS_HOST, receive_report},
    response::{Exchange, ResponseBody},
};
use crate::{
    activity::{Activity, InFlight, Timeouts},
    listener::Permit,
    refusal::Refusal,
    request_body::RequestBody,
    upstream::{Connection, Endpoint, Failure},
    workload::{Admission, Routes},
};

pub const MAX_HEADER_BYTES: u32 = 64 << 10;
/// With room for fewer connections than this, idle ones are closed sooner.
const CROWDED_BELOW: usize = 5000;
/// How long refused connections are retried. A pod with no readiness probe is Ready a little before it listens.
const CONNECT_RETRY_TIME: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub type Answer = Response<Either<ResponseBody, String>>;

/// A client's connection. A tunnel keeps this alive after hyper is done with the connection.
pub struct Client {
    pub routes: Arc<Routes>,
    pub peer: Peer,
    pub activity: Arc<Activity>,
    pub timeouts: Timeouts,
    pub permit: Permit,
}

impl Client {
    pub async fn stalled(&self) {
        self.activity.stalled(self.timeouts, || self.permit.room() < CROWDED_BELOW).await
    }
}

pub async fn answer(client: Arc<Client>, request: Request<Incoming>) -> Answer {
    let is_http1 = request.version() < Version::HTTP_2;
    client.activity.is_http2.store(!is_http1, Relaxed);
    let mut response = relay(&client, request).await.unwrap_or_else(|Refusal(status, text)| {
        let mut response = Response::new(Either::Right(text.into()));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        if status == StatusCode::METHOD_NOT_ALLOWED {
            let methods = "GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS";
            response.headers_mut().insert(ALLOW, HeaderValue::from_static(methods));
        }
        response
    });
    if is_http1 && client.permit.is_stopping() {
        response.headers_mut().entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
    }
    response
}

async fn relay(client: &Arc<Client>, mut request: Request<Incoming>) -> Result<Answer, Refusal> {
    let in_flight = InFlight::new(client.activity.clone());
    // hyper refuses a head that is incomplete at the limit, but one read can take it past that.
    if headers::size(&request) > MAX_HEADER_BYTES as usize {
        return Err(Refusal::HEAD_TOO_LARGE);
    }
    if request.method() == Method::CONNECT {
        return Err(Refusal::NO_TUNNELS);
    }
    let host = headers::host(&request).ok_or(Refusal::BAD_HOST)?;
    if host == REPORTS_HOST {
        let reply = Box::pin(receive_report(&client.routes, request)).await;
        return reply.map(|json| Response::new(Either::Right(json))).map_err(|_| Refusal::UNKNOWN_HOST);
    }
    let workload = host.to_str().ok().and_then(|host| client.routes.find(host));
    let mut admission = workload.ok_or(Refusal::UNKNOWN_HOST)?.admit()?;

    let protocol = headers::upgrade(&request);
    let client_side = protocol.is_some().then(|| upgrade::on(&mut request));
    headers::forward(&mut request, &host, &client.peer, protocol);
    let request = request.map(|body| RequestBody::new(body, client.activity.clone()));
    let sent = timeout_at(admission.deadline.into(), send(&mut admission, request, &host)).await;
    let sent = sent.unwrap_or(Err(Refusal::TIMED_OUT));
    let status = sent.as_ref().map_or_else(|refusal| refusal.0, |(response, _)| response.status());
    admission.workload.series.count(status);
    let (mut response, connection) = sent?;

    let exchange = Exchange { admission, connection: Some(connection), in_flight: in_flight.answered() };
    *response.version_mut() = Version::HTTP_11;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        headers::strip_hop_by_hop(response.headers_mut());
        return Ok(response.map(|body| Either::Left(ResponseBody::new(body, exchange))));
    }
    let (client_side, protocol) =
        client_side.zip(response.headers().get(UPGRADE).cloned()).ok_or(Refusal::UPSTREAM_FAILED)?;
    headers::strip_hop_by_hop(response.headers_mut());
    headers::ask_to_upgrade(response.headers_mut(), protocol);
    tokio::spawn(tunnel(client.clone(), [client_side, upgrade::on(&mut response)], exchange));
    Ok(response.map(|_| Either::Right(String::new())))
}

/// Sends the request, and tries other pods for as long as no byte of it has been sent.
async fn send(
    admission: &mut Admission,
    mut request: Request<RequestBody>,
    host: &HeaderValue,
) -> Result<(Response<Incoming>, Connection), Refusal> {
    let (is_grpc, upgrades) = (headers::is_grpc(&request), request.headers().contains_key(UPGRADE));
    let (mut failing_since, mut pause) = (None, FIRST_PAUSE);
    loop {
        let pod = match admission.is_waiting() {
            true => Box::pin(wait(admission, request.body_mut())).await?,
            false => admission.pod().await?,
        };
        if is_grpc || (pod.speaks_h2c && !upgrades) {
            headers::to_http2(&mut request, host).ok_or(Refusal::BAD_HOST)?;
        } else {
            headers::to_http1(&mut request, host);
        }
        request = match pod.send(request).await {
            Ok(sent) => return Ok(sent),
            Err(Failure::Unsent(request)) => *request,
            Err(Failure::Sent(error)) => {
                tracing::debug!(pod = %pod.address, %error, "a request has failed");
                return Err(Refusal::UPSTREAM_FAILED);
            }
        };
        if !admission.try_again() {
            failing_since = None;
        } else if failing_since.get_or_insert_with(Instant::now).elapsed() < CONNECT_RETRY_TIME {
            sleep(pause).await;
            pause = (pause * 3 / 2).min(LONGEST_PAUSE);
        } else {
            tracing::debug!(pod = %pod.address, "no pod takes a connection");
            return Err(Refusal::UPSTREAM_FAILED);
        }
    }
}

/// Waits for a slot, unless the client leaves first.
async fn wait(admission: &mut Admission, body: &mut RequestBody) -> Result<Endpoint, Refusal> {
    let budget = admission.workload.read_ahead.clone();
    tokio::select! {
        biased;
        () = body.read_ahead(&budget) => Err(Refusal::BROKEN_BODY),
        pod = admission.pod() => pod,
    }
}

/// Copies bytes both ways after an upgrade. Until it ends, it holds its slot, and a stopping gateway waits for it.
async fn tunnel(client: Arc<Client>, [near, far]: [OnUpgrade; 2], _exchange: Exchange) {
    let copying = async {
        let watched = |side| InspectReader::new(TokioIo::new(side), |_| client.activity.note_progress());
        let (mut near, mut far) = (watched(near.await?), watched(far.await?));
        anyhow::Ok(copy_bidirectional(&mut near, &mut far).await?)
    };
    tokio::select! {
        _ = copying => {}
        () = client.stalled() => {}
    }
}
