//! `/metrics`, `/livez` and `/readyz`.

use std::{
    future,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use hyper::{Method, Request, Response, StatusCode, body::Incoming};
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use tokio::net::TcpListener;

use crate::server::{
    http::{self, reply, text},
    process,
};

/// Short, so that idle connections cannot keep the kubelet's probes out for long.
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether every watch is in sync, and berth is not stopping.
#[derive(Clone, Default)]
pub struct Readiness(Arc<AtomicBool>);

impl Readiness {
    pub fn set(&self, ready: bool) {
        self.0.store(ready, Ordering::Relaxed);
    }
}

pub async fn serve(listener: TcpListener, registry: Registry, readiness: Readiness) {
    let no_tls = |stream| future::ready(Ok(stream));
    let routes = move |request| future::ready(answer(&request, &registry, &readiness));
    http::serve(listener, no_tls, routes, HEADER_TIMEOUT, future::pending()).await;
}

fn answer(request: &Request<Incoming>, registry: &Registry, readiness: &Readiness) -> Response<String> {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return text(StatusCode::METHOD_NOT_ALLOWED, "expected GET");
    }
    match request.uri().path() {
        "/metrics" => match TextEncoder::new().encode_to_string(&registry.gather()) {
            Ok(page) => reply(StatusCode::OK, TEXT_FORMAT, page + &process::metrics()),
            Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
        },
        "/readyz" if !readiness.0.load(Ordering::Relaxed) => {
            text(StatusCode::SERVICE_UNAVAILABLE, "not in sync with the API server")
        }
        // The engine runs on this thread, so an answer also shows that the engine is not stuck.
        "/livez" | "/readyz" => text(StatusCode::OK, "ok"),
        _ => text(StatusCode::NOT_FOUND, "expected /metrics, /livez or /readyz"),
    }
}
