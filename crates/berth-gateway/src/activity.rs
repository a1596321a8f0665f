//! Tells when a client's connection has been quiet for too long, without a timer for each request.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use tokio::time::sleep;

const TICK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Activity {
    /// Requests that have no response yet. They have a deadline of their own.
    unanswered: AtomicUsize,
    /// Requests whose replica waits for the rest of the request's body.
    uploading: AtomicUsize,
    /// Responses and tunnels that are under way.
    streaming: AtomicUsize,
    has_progressed: AtomicBool,
}

/// Counts one request in its connection's activity, until it is dropped.
pub struct InFlight {
    pub activity: Arc<Activity>,
    is_answered: bool,
}

/// A request's body, which counts as an upload from when it is first read until it is dropped.
pub struct RequestBody {
    body: Incoming,
    activity: Arc<Activity>,
    is_uploading: bool,
}

#[derive(Clone, Copy)]
pub struct Timeouts {
    /// The limit for the whole head of the next request, however slowly it arrives.
    pub header: Duration,
    /// The limit on silence while a body or a tunnel is open.
    pub idle: Duration,
}

impl Activity {
    pub fn note_progress(&self) {
        self.has_progressed.store(true, Relaxed);
    }

    /// Waits until the connection has timed out.
    pub async fn stalled(&self, timeouts: Timeouts) {
        let mut quiet = Duration::ZERO;
        let has_body = || self.streaming.load(Relaxed) + self.uploading.load(Relaxed) > 0;
        while quiet < if has_body() { timeouts.idle } else { timeouts.header } {
            sleep(TICK).await;
            let waits_for_us = self.unanswered.load(Relaxed) > self.uploading.load(Relaxed);
            let is_alive = self.has_progressed.swap(false, Relaxed) || waits_for_us;
            quiet = if is_alive { Duration::ZERO } else { quiet + TICK };
        }
    }
}

impl InFlight {
    pub fn new(activity: Arc<Activity>) -> Self {
        activity.unanswered.fetch_add(1, Relaxed);
        Self { activity, is_answered: false }
    }

    pub fn answered(mut self) -> Self {
        self.is_answered = true;
        self.activity.note_progress();
        self.activity.streaming.fetch_add(1, Relaxed);
        self.activity.unanswered.fetch_sub(1, Relaxed);
        self
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let Activity { unanswered, streaming, .. } = &*self.activity;
        self.activity.note_progress();
        if self.is_answered { streaming } else { unanswered }.fetch_sub(1, Relaxed);
    }
}

impl RequestBody {
    pub fn new(body: Incoming, activity: Arc<Activity>) -> Self {
        Self { body, activity, is_uploading: false }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if !std::mem::replace(&mut self.is_uploading, true) {
            self.activity.uploading.fetch_add(1, Relaxed);
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        self.activity.note_progress();
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if self.is_uploading {
            self.activity.uploading.fetch_sub(1, Relaxed);
        }
    }
}
