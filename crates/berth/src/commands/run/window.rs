//! Sends the engine's writes, and the events that wait for a place among them.

use std::{sync::Arc, time::Instant};

use berth_core::{Outcome, Write, WriteId};
use berth_kube::{
    events::{Event, EventQueue},
    writer::Writer,
};
use prometheus::IntCounter;
use tokio::task::JoinSet;

use super::{
    batching::Batching,
    in_flight::{Class, InFlight, Ticket},
};

pub struct Window {
    pub in_flight: InFlight,
    writer: Writer,
    batching: Batching,
    writes: JoinSet<(Ticket, WriteId, Outcome)>,
    posts: JoinSet<(Ticket, Result<(), Event>)>,
    events: EventQueue,
    events_dropped: IntCounter,
    host: Arc<str>,
}

impl Window {
    pub fn new(writer: Writer, batching: Batching, events_dropped: IntCounter) -> Self {
        let (writes, posts, host) = (JoinSet::new(), JoinSet::new(), berth_kube::host_name().into());
        let (in_flight, events) = Default::default();
        Self { in_flight, writer, batching, writes, posts, events, events_dropped, host }
    }

    pub fn has_room(&self) -> bool {
        self.in_flight.has_room(Class::Write)
    }

    /// Whether any outcome is still owed to the engine.
    pub fn has_writes(&self) -> bool {
        !self.writes.is_empty()
    }

    pub fn events_waiting(&self) -> usize {
        self.events.waiting() + self.posts.len()
    }

    pub fn send(&mut self, class: Class, (id, write): (WriteId, Write)) {
        let ticket = self.in_flight.start(class, write.namespace(), Instant::now());
        let writer = self.writer.clone();
        self.writes.spawn(self.batching.time(async move { (ticket, id, writer.apply(&write).await) }));
    }

    pub fn queue(&mut self, event: Event) {
        if !self.events.push(event) {
            self.events_dropped.inc();
        }
    }

    pub fn post_events(&mut self) {
        while self.in_flight.has_room(Class::Event)
            && let Some(event) =
                self.events.pop(|namespace| self.in_flight.is_open_to(namespace, Class::Event))
        {
            let ticket = self.in_flight.start(Class::Event, event.namespace().clone(), Instant::now());
            let (writer, host) = (self.writer.clone(), self.host.clone());
            self.posts
                .spawn(self.batching.time(async move { (ticket, event.post(&writer.api, &host).await) }));
        }
    }

    /// Takes the outcome of a write that has ended, without waiting.
    pub fn try_ended(&mut self) -> Option<(WriteId, Outcome)> {
        while let Some(Ok(posted)) = self.posts.try_join_next() {
            self.post_ended(posted);
        }
        let ended = self.writes.try_join_next()?.ok()?;
        Some(self.write_ended(ended))
    }

    /// Waits until a request has ended. `None` if it was an event.
    pub async fn ended(&mut self) -> Option<(WriteId, Outcome)> {
        tokio::select! {
            Some(Ok(ended)) = self.writes.join_next() => return Some(self.write_ended(ended)),
            Some(Ok(posted)) = self.posts.join_next() => self.post_ended(posted),
            else => std::future::pending().await,
        }
        None
    }

    fn write_ended(&mut self, (ticket, id, outcome): (Ticket, WriteId, Outcome)) -> (WriteId, Outcome) {
        self.in_flight.end(ticket);
        (id, outcome)
    }

    /// An event that has failed goes back in the queue.
    fn post_ended(&mut self, (ticket, result): (Ticket, Result<(), Event>)) {
        self.in_flight.end(ticket);
        if let Err(event) = result {
            self.queue(event);
        }
    }
}
