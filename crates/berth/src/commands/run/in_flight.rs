//! Counts the requests in flight, and says which may follow them.
//!
//! A request that hangs, as behind one namespace's dead admission webhook, must not keep its place from other
//! namespaces. So once it is **overdue** it counts only against its own namespace and the overall limit.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use berth_core::model::Name;

/// Requests in flight at once, overdue ones aside. It is also the limit for one namespace, those included.
const WINDOW: usize = 32;
/// Places that conditions and events never take, so that a slow server cannot keep a bind behind them.
const RESERVED: usize = 8;
/// Events go out only while fewer other requests than this are in flight.
const SLACK: usize = 8;
const OVERDUE_AFTER: Duration = Duration::from_millis(500);
/// A namespace's limit while another has overdue requests. It may be the next to hang, and must not fill the window.
const CAUTIOUS_SHARE: usize = 8;
/// Each request has a connection of its own.
const MAX_REQUESTS: usize = 512;

/// The kinds of request, the most urgent first.
#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    /// A write that carries out a decision.
    Write,
    /// A condition that says why a pod waits.
    Report,
    Event,
}

pub struct Ticket {
    number: u64,
    namespace: Name,
}

#[derive(Default)]
pub struct InFlight {
    /// The requests that are not overdue, oldest first, with when each will be.
    timely: BTreeMap<u64, (Instant, Class, Name)>,
    by_namespace: HashMap<Name, Counts>,
    overdue: usize,
    issued: u64,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    all: usize,
    overdue: usize,
}

impl InFlight {
    pub fn start(&mut self, class: Class, namespace: Name, now: Instant) -> Ticket {
        self.issued += 1;
        self.timely.insert(self.issued, (now + OVERDUE_AFTER, class, namespace.clone()));
        self.by_namespace.entry(namespace.clone()).or_default().all += 1;
        Ticket { number: self.issued, namespace }
    }

    pub fn end(&mut self, Ticket { number, namespace }: Ticket) {
        let counts = self.by_namespace.entry(namespace.clone()).or_default();
        counts.all -= 1;
        if self.timely.remove(&number).is_none() {
            counts.overdue -= 1;
            self.overdue -= 1;
        }
        if counts.all == 0 {
            self.by_namespace.remove(&namespace);
        }
    }

    pub fn mark_overdue(&mut self, now: Instant) {
        while let Some(oldest) = self.timely.first_entry().filter(|oldest| oldest.get().0 <= now) {
            let (_, _, namespace) = oldest.remove();
            self.by_namespace.entry(namespace).or_default().overdue += 1;
            self.overdue += 1;
        }
    }

    pub fn next_overdue(&self) -> Option<Instant> {
        self.timely.values().next().map(|&(due, ..)| due)
    }

    pub fn has_room(&self, class: Class) -> bool {
        let all_but = |class| self.timely.values().filter(|(_, other, _)| *other != class).count();
        match class {
            _ if self.timely.len() >= WINDOW || self.timely.len() + self.overdue >= MAX_REQUESTS => false,
            Class::Write => true,
            Class::Report => all_but(Class::Write) < WINDOW - RESERVED,
            Class::Event => all_but(Class::Write) < WINDOW - RESERVED && all_but(Class::Event) < SLACK,
        }
    }

    /// Whether a namespace is below its own limit.
    pub fn is_open_to(&self, namespace: &str, class: Class) -> bool {
        let own = self.by_namespace.get(namespace).copied().unwrap_or_default();
        let limit = if self.overdue > own.overdue { CAUTIOUS_SHARE } else { WINDOW };
        own.all < if class == Class::Write { limit } else { limit - limit * RESERVED / WINDOW }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends writes until the namespace may send no more.
    fn fill(in_flight: &mut InFlight, namespace: &str, now: Instant) -> Vec<Ticket> {
        let mut tickets = Vec::new();
        while in_flight.has_room(Class::Write) && in_flight.is_open_to(namespace, Class::Write) {
            tickets.push(in_flight.start(Class::Write, namespace.into(), now));
        }
        tickets
    }

    #[test]
    fn requests_that_hang_give_their_places_to_other_namespaces() {
        let (mut in_flight, start) = (InFlight::default(), Instant::now());
        let hanging = fill(&mut in_flight, "noisy", start);
        assert_eq!((hanging.len(), fill(&mut in_flight, "quiet", start).len()), (WINDOW, 0));

        in_flight.mark_overdue(start + OVERDUE_AFTER);
        let [noisy, quiet] =
            ["noisy", "quiet"].map(|namespace| fill(&mut in_flight, namespace, start + OVERDUE_AFTER));
        assert_eq!((noisy.len(), quiet.len()), (0, CAUTIOUS_SHARE));

        hanging.into_iter().chain(quiet).for_each(|ticket| in_flight.end(ticket));
        assert_eq!(fill(&mut in_flight, "quiet", start + OVERDUE_AFTER).len(), WINDOW);
    }

    #[test]
    fn the_requests_of_all_namespaces_together_are_bounded() {
        let (mut in_flight, start) = (InFlight::default(), Instant::now());
        let send = |round: u32| {
            in_flight.mark_overdue(start + round * OVERDUE_AFTER);
            fill(&mut in_flight, &format!("tenant-{round}"), start + round * OVERDUE_AFTER).len()
        };
        assert_eq!((0..100).map(send).sum::<usize>(), MAX_REQUESTS);
    }
}
