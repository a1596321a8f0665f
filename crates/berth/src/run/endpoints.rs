//! `/metrics`, `/livez` and `/readyz`.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use tokio::net::TcpListener;

/// Whether every watch is in sync, and berth is not stopping.
#[derive(Clone, Default)]
pub struct Readiness(Arc<AtomicBool>);

impl Readiness {
    pub fn set(&self, ready: bool) {
        self.0.store(ready, Ordering::Relaxed);
    }
}

pub async fn serve(listener: TcpListener, registry: Registry, readiness: Readiness) {
    let metrics = async move || match TextEncoder::new().encode_to_string(&registry.gather()) {
        Ok(text) => Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    };
    let ready = async move || match readiness.0.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not in sync with the API server\n"),
    };
    // The engine shares this thread, so an answer also shows that it is not stuck.
    let live = async || "ok\n";
    let routes =
        Router::new().route("/metrics", get(metrics)).route("/readyz", get(ready)).route("/livez", get(live));
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!(%error, "the endpoints have stopped");
    }
}
