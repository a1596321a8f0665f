//! Tells the rest of the process whether it leads, and so may write.

use std::time::Instant;

use tokio::sync::watch;

/// What the elector knows after its last round.
#[derive(Default)]
pub(super) struct LeaderState {
    /// Counts the times that this process has lost the Lease.
    pub term: u64,
    pub lead: Option<Lead>,
    pub other_leader: Option<OtherLeader>,
}

#[derive(Clone, Copy)]
pub struct Lead {
    pub since: Instant,
    /// When writes must stop unless the Lease is renewed. `None` if there is no election.
    pub(super) until: Option<Instant>,
    /// What the last leader passed to [`Elector::release`](super::Elector::release).
    pub handover: Option<u64>,
}

/// Another process that holds the Lease.
#[derive(Clone, PartialEq)]
pub struct OtherLeader {
    /// Its [`host_name`](crate::host_name).
    pub host: String,
    /// What it passed to [`Elector::join_with_contact`](super::Elector::join_with_contact).
    pub contact: Option<String>,
}

/// The right to write during one term, which may not have begun yet. A term ends for good once another process
/// has led, because what was decided before that is out of date.
#[derive(Clone)]
pub struct Leadership {
    state: watch::Receiver<LeaderState>,
    /// `None` stands for every term.
    term: Option<u64>,
}

impl Leadership {
    pub(super) fn new(state: watch::Receiver<LeaderState>) -> Self {
        let term = Some(state.borrow().term);
        Self { state, term }
    }

    /// The leadership of a process that runs without an election.
    pub fn uncontested() -> Self {
        let lead = Some(Lead { since: Instant::now(), until: None, handover: None });
        Self::new(watch::channel(LeaderState { lead, ..LeaderState::default() }).1)
    }

    /// The leadership of the present term, or of the coming one.
    pub fn next(&self) -> Self {
        Self::new(self.state.clone())
    }

    /// A leadership that holds in every term, for a caller that keeps no decision from one term to the next.
    pub fn in_any_term(self) -> Self {
        Self { term: None, ..self }
    }

    /// `None` unless this process may write at `now`.
    pub fn lead(&self, now: Instant) -> Option<Lead> {
        let state = self.state.borrow();
        let is_our_term = self.term.is_none_or(|term| term == state.term);
        state.lead.filter(|lead| is_our_term && lead.until.is_none_or(|until| now < until))
    }

    /// Whether this process may write at this moment.
    pub fn leads(&self) -> bool {
        self.lead(Instant::now()).is_some()
    }

    pub fn other_leader(&self) -> Option<OtherLeader> {
        self.state.borrow().other_leader.clone()
    }

    pub fn has_ended(&self) -> bool {
        self.term.is_some_and(|term| term != self.state.borrow().term)
    }

    /// Waits for a renewal or a change of leader. Without an election, it waits for ever.
    pub async fn changed(&mut self) {
        if self.state.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
