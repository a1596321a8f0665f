//! `/mutate`, `/livez` and `/readyz`.

use std::{sync::Arc, time::Duration};

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Body, Incoming},
};
use tokio::{
    sync::{Semaphore, watch},
    time::timeout,
};

use super::{review::Reviewer, tls::Identity};
use crate::server::http::{reply, text};

/// The API server takes objects of up to 3 MiB, and wraps them in a review.
const MAX_BODY_BYTES: u32 = 4 << 20;
/// The limit on all the request bodies that are being read at once.
const MAX_BUFFERED_BYTES: usize = 64 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Routes {
    reviewer: Reviewer,
    identity: watch::Receiver<Identity>,
    buffered: Semaphore,
}

impl Routes {
    pub fn new(reviewer: Reviewer, identity: watch::Receiver<Identity>) -> Self {
        Self { reviewer, identity, buffered: Semaphore::new(MAX_BUFFERED_BYTES) }
    }

    async fn mutate(&self, body: Incoming) -> Response<String> {
        let too_large = || text(StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than the limit of 4 MiB");
        // A body of unknown length is counted as the largest.
        let size = body.size_hint().exact().map_or(Ok(MAX_BODY_BYTES), u32::try_from);
        let Ok(size @ ..=MAX_BODY_BYTES) = size else { return too_large() };
        let _permit = self.buffered.acquire_many(size).await;
        let body = match Limited::new(body, size as usize).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => return too_large(),
            Err(error) => return text(StatusCode::BAD_REQUEST, &error.to_string()),
        };
        match self.reviewer.review(&body) {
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
