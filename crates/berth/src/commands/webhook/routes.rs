//! `/mutate`, `/livez` and `/readyz`.

use std::{sync::Arc, time::Duration};

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Body, Incoming},
};
use tokio::{
    sync::{Mutex, Semaphore, watch},
    task::spawn_blocking,
    time::timeout,
};

use super::{review::Reviewer, tls::Identity};
use crate::server::http::{reply, text};

/// The API server takes objects of up to 3 MiB, and wraps them in a review.
const MAX_BODY_BYTES: u32 = 4 << 20;
/// A body of up to this size, as nearly all are, never waits for another.
const SMALL_BODY_BYTES: usize = 128 << 10;
/// The limit on all the larger bodies that are being read at once.
const MAX_BUFFERED_BYTES: usize = 64 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Routes {
    reviewer: Reviewer,
    identity: watch::Receiver<Identity>,
    buffered: Semaphore,
    reviewing_large: Mutex<()>,
}

impl Routes {
    pub fn new(reviewer: Reviewer, identity: watch::Receiver<Identity>) -> Self {
        Self {
            reviewer,
            identity,
            buffered: Semaphore::new(MAX_BUFFERED_BYTES),
            reviewing_large: Mutex::default(),
        }
    }

    async fn mutate(self: Arc<Self>, body: Incoming) -> Response<String> {
        let too_large = || text(StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than the limit of 4 MiB");
        // A body of unknown length is counted as the largest.
        let size = body.size_hint().exact().map_or(Ok(MAX_BODY_BYTES), u32::try_from);
        let Ok(size @ ..=MAX_BODY_BYTES) = size else { return too_large() };
        let (mut body, mut bytes, mut permit) = (Limited::new(body, size as usize), Vec::new(), None);
        while let Some(frame) = body.frame().await {
            match frame {
                Ok(frame) => bytes.extend_from_slice(&frame.into_data().unwrap_or_default()),
                Err(error) if error.is::<LengthLimitError>() => return too_large(),
                Err(error) => return text(StatusCode::BAD_REQUEST, &error.to_string()),
            }
            if bytes.len() > SMALL_BODY_BYTES && permit.is_none() {
                permit = self.buffered.acquire_many(size).await.ok();
            }
        }
        if permit.is_none() {
            return self.review(&bytes);
        }
        // A pod of thousands of containers must not hold up the thread that serves the others.
        let (_turn, this) = (self.reviewing_large.lock().await, self.clone());
        let response = spawn_blocking(move || this.review(&bytes)).await;
        response.unwrap_or_else(|error| text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()))
    }

    fn review(&self, body: &[u8]) -> Response<String> {
        match self.reviewer.review(body) {
            Ok(review) => reply(StatusCode::OK, "application/json", review.to_string()),
            Err(error) => text(StatusCode::BAD_REQUEST, &format!("not an AdmissionReview: {error}")),
        }
    }

    pub async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response<String> {
        match (request.method(), request.uri().path()) {
            (&Method::POST, "/mutate") => timeout(BODY_TIMEOUT, self.mutate(request.into_body()))
                .await
                .unwrap_or_else(|_| text(StatusCode::REQUEST_TIMEOUT, "the body took too long")),
            (&Method::GET, "/readyz") if !self.identity.borrow().published => {
                text(StatusCode::SERVICE_UNAVAILABLE, "the certificate is not published yet")
            }
            (&Method::GET, "/livez" | "/readyz") => text(StatusCode::OK, "ok"),
            _ => text(StatusCode::NOT_FOUND, "expected POST /mutate, GET /livez or GET /readyz"),
        }
    }
}
