//! Tells when a client's connection has been quiet for too long, without a timer for each request.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::sleep;

const TICK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Activity {
    /// Requests that have no response yet. They have a deadline of their own.
    unanswered: AtomicUsize,
    /// Requests whose replica waits for the rest of the request's body.
    pub uploading: AtomicUsize,
    /// Responses and tunnels that are under way.
    streaming: AtomicUsize,
    has_progressed: AtomicBool,
    /// A request has ended, and the next has not begun.
    is_kept_alive: AtomicBool,
    /// The bytes of HTTP/2 do not tell whether a request has begun.
    pub is_http2: AtomicBool,
}

/// Counts one request in its connection's activity, until it is dropped.
pub struct InFlight {
    pub activity: Arc<Activity>,
    is_answered: bool,
}

#[derive(Clone, Copy)]
pub struct Timeouts {
    /// The limit for the whole head of the next request, however slowly it arrives.
    pub header: Duration,
    /// The limit on silence between requests.
    pub keep_alive: Duration,
    /// The limit on silence while a body or a tunnel is open.
    pub idle: Duration,
}

impl Activity {
    pub fn note_progress(&self) {
        self.has_progressed.store(true, Relaxed);
    }

    /// Notes that bytes have come from the client.
    pub fn note_input(&self) {
        if self.is_kept_alive.load(Relaxed) && !self.is_http2.load(Relaxed) {
            self.is_kept_alive.store(false, Relaxed);
            self.note_progress();
        }
    }

    /// Waits until the connection has timed out. While the server `is_crowded`, idle connections make way sooner.
    pub async fn stalled(&self, timeouts: Timeouts, is_crowded: impl Fn() -> bool) {
        let mut quiet = Duration::ZERO;
        let limit = || match self.streaming.load(Relaxed) + self.uploading.load(Relaxed) {
            1.. => timeouts.idle,
            0 if self.is_kept_alive.load(Relaxed) && !is_crowded() => timeouts.keep_alive,
            0 => timeouts.header,
        };
        while quiet < limit() {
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
        self.activity.is_kept_alive.store(true, Relaxed);
        if self.is_answered { streaming } else { unanswered }.fetch_sub(1, Relaxed);
    }
}
