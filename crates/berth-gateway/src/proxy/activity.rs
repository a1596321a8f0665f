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
    /// Of those, the ones whose replica waits for the rest of the body.
    uploading: AtomicUsize,
    /// Responses and tunnels that are under way.
    streaming: AtomicUsize,
    has_moved: AtomicBool,
}

/// One request's part in it.
pub struct Presence {
    pub activity: Arc<Activity>,
    is_answered: bool,
}

/// A request's body, from when it is first read until its end.
pub struct Upload(Arc<Activity>);

#[derive(Clone, Copy)]
pub struct Patience {
    /// For the whole head of the next request, however it trickles in.
    pub header: Duration,
    pub idle: Duration,
}

impl Activity {
    pub fn moved(&self) {
        self.has_moved.store(true, Relaxed);
    }

    pub async fn stalled(&self, patience: Patience) {
        let mut quiet = Duration::ZERO;
        let has_body = || self.streaming.load(Relaxed) + self.uploading.load(Relaxed) > 0;
        while quiet < if has_body() { patience.idle } else { patience.header } {
            sleep(TICK).await;
            let waits_for_us = self.unanswered.load(Relaxed) > self.uploading.load(Relaxed);
            let is_alive = self.has_moved.swap(false, Relaxed) || waits_for_us;
            quiet = if is_alive { Duration::ZERO } else { quiet + TICK };
        }
    }
}

impl Presence {
    pub fn new(activity: Arc<Activity>) -> Self {
        activity.unanswered.fetch_add(1, Relaxed);
        Self { activity, is_answered: false }
    }

    pub fn answered(mut self) -> Self {
        self.is_answered = true;
        self.activity.moved();
        self.activity.streaming.fetch_add(1, Relaxed);
        self.activity.unanswered.fetch_sub(1, Relaxed);
        self
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let Activity { unanswered, streaming, .. } = &*self.activity;
        self.activity.moved();
        if self.is_answered { streaming } else { unanswered }.fetch_sub(1, Relaxed);
    }
}

impl Upload {
    pub fn new(activity: &Arc<Activity>) -> Self {
        activity.uploading.fetch_add(1, Relaxed);
        Self(activity.clone())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.0.uploading.fetch_sub(1, Relaxed);
    }
}
