//! The requests in flight, and the events that wait for a place among them.
//!
//! There are three kinds of request, from the most pressing down: writes carry out decisions, reports tell
//! pods why they wait, and posts store events.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_core::{Outcome, Write, WriteId};
use berth_kube::{
    events::{Event, EventQueue},
    writer::Writer,
};
use prometheus::IntCounter;
use tokio::task::JoinSet;

use super::pace::Pace;

/// Requests in flight at once.
const SIZE: usize = 32;
/// Places that conditions and events never take, so that a slow server cannot keep a bind behind them.
const RESERVED: usize = 8;
/// Events go out only while fewer writes than this are in flight.
const SLACK: usize = 8;
/// Another scheduler watches nodes and pods separately. If it saw a fence come down before it saw our
/// bind, it would fill the same room.
const FENCE_LINGER: Duration = Duration::from_secs(2);

pub struct Window {
    writer: Writer,
    pace: Pace,
    writes: JoinSet<(WriteId, Outcome)>,
    reports: JoinSet<(WriteId, Outcome)>,
    /// Writes that lift a fence, and when each is due. There is at most one for a node.
    lingering: VecDeque<(Instant, WriteId, Write)>,
    posts: JoinSet<Result<(), Event>>,
    events: EventQueue,
    events_dropped: IntCounter,
    host: Arc<str>,
}

impl Window {
    pub fn new(writer: Writer, pace: Pace, events_dropped: IntCounter) -> Self {
        let (writes, posts, host) = (JoinSet::new(), JoinSet::new(), berth_kube::host_name().into());
        Self {
            writer,
            pace,
            writes,
            reports: JoinSet::new(),
            lingering: VecDeque::new(),
            posts,
            events: EventQueue::default(),
            events_dropped,
            host,
        }
    }

    pub fn has_room(&self) -> bool {
        self.in_flight() < SIZE
    }

    pub fn has_room_for_report(&self) -> bool {
        self.has_room() && self.reports.len() + self.posts.len() < SIZE - RESERVED
    }

    /// Whether any outcome is still owed to the engine.
    pub fn has_writes(&self) -> bool {
        !self.writes.is_empty() || !self.reports.is_empty()
    }

    pub fn events_waiting(&self) -> usize {
        self.events.waiting() + self.posts.len()
    }

    /// Sends a write, though one that lifts a fence only when [`send_due`](Self::send_due) finds it due.
    pub fn send(&mut self, id: WriteId, write: Write) {
        match write {
            Write::Fence { up: false, .. } => {
                self.lingering.push_back((Instant::now() + FENCE_LINGER, id, write))
            }
            _ => self.send_now(id, write),
        }
    }

    pub fn send_due(&mut self, now: Instant) {
        while self.has_room()
            && let Some((_, id, write)) = self.lingering.pop_front_if(|(due, ..)| *due <= now)
        {
            self.send_now(id, write);
        }
    }

    /// When the next fence is to be lifted.
    pub fn next_due(&self) -> Option<Instant> {
        self.lingering.front().map(|&(due, ..)| due)
    }

    pub fn send_now(&mut self, id: WriteId, write: Write) {
        self.writes.spawn(self.apply(id, write));
    }

    pub fn send_report(&mut self, id: WriteId, write: Write) {
        self.reports.spawn(self.apply(id, write));
    }

    pub fn queue(&mut self, event: Event) {
        if !self.events.push(event) {
            self.events_dropped.inc();
        }
    }

    pub fn post_events(&mut self) {
        while self.writes.len() + self.reports.len() < SLACK
            && self.has_room_for_report()
            && let Some(event) = self.events.pop()
        {
            let (writer, host) = (self.writer.clone(), self.host.clone());
            self.posts.spawn(self.pace.time(async move { event.post(&writer, &host).await }));
        }
    }

    /// A write or a report that has ended already. Events that have failed go back in the queue.
    pub fn try_ended(&mut self) -> Option<(WriteId, Outcome)> {
        while let Some(Ok(posted)) = self.posts.try_join_next() {
            posted.unwrap_or_else(|event| self.queue(event));
        }
        self.writes.try_join_next().or_else(|| self.reports.try_join_next())?.ok()
    }

    /// Waits until a place is free. `None` if it was an event that held it.
    pub async fn ended(&mut self) -> Option<(WriteId, Outcome)> {
        tokio::select! {
            Some(Ok(ended)) = self.writes.join_next() => return Some(ended),
            Some(Ok(ended)) = self.reports.join_next() => return Some(ended),
            Some(Ok(posted)) = self.posts.join_next() => posted.unwrap_or_else(|event| self.queue(event)),
            else => std::future::pending().await,
        }
        None
    }

    fn apply(&self, id: WriteId, write: Write) -> impl Future<Output = (WriteId, Outcome)> + use<> {
        let writer = self.writer.clone();
        self.pace.time(async move { (id, writer.apply(&write).await) })
    }

    fn in_flight(&self) -> usize {
        self.writes.len() + self.reports.len() + self.posts.len()
    }
}
