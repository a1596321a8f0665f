//! What the election allows this process to do.

use std::time::Instant;

use tokio::sync::watch;

#[derive(Clone, Copy, Default)]
pub(super) struct Standing {
    /// Counts the times that the Lease has been lost.
    pub term: u64,
    pub lead: Option<Lead>,
    pub is_heir: bool,
}

#[derive(Clone, Copy)]
pub struct Lead {
    pub since: Instant,
    /// When writes must stop unless the Lease is renewed. `None` if there is no election.
    pub(super) until: Option<Instant>,
    /// The newest pod version that the last leader had seen, if it left with every bind accounted for.
    pub handover: Option<u64>,
}

/// The right to write during one term, which may not have begun yet. Once another instance has led,
/// what was decided before is void, so a mandate that has ended never comes back.
#[derive(Clone)]
pub struct Mandate {
    standing: watch::Receiver<Standing>,
    term: u64,
}

impl Mandate {
    pub(super) fn new(standing: watch::Receiver<Standing>) -> Self {
        let term = standing.borrow().term;
        Self { standing, term }
    }

    /// For an instance that runs alone.
    pub fn uncontested() -> Self {
        let lead = Lead { since: Instant::now(), until: None, handover: None };
        Self::new(watch::channel(Standing { term: 0, lead: Some(lead), is_heir: false }).1)
    }

    /// The mandate for the present term, or the coming one.
    pub fn next(&self) -> Self {
        Self::new(self.standing.clone())
    }

    /// `None` unless this process may write at this moment.
    pub fn lead(&self, now: Instant) -> Option<Lead> {
        let standing = *self.standing.borrow();
        standing.lead.filter(|lead| standing.term == self.term && lead.until.is_none_or(|until| now < until))
    }

    /// Whether this process may write at this moment.
    pub fn leads(&self) -> bool {
        self.lead(Instant::now()).is_some()
    }

    /// Whether another leads, and is about to stop.
    pub fn is_heir(&self) -> bool {
        self.standing.borrow().is_heir
    }

    /// Whether it is the heir, or has led and knows of no later leader.
    pub fn is_in_line(&self) -> bool {
        self.is_heir() || self.standing.borrow().lead.is_some()
    }

    pub fn has_ended(&self) -> bool {
        self.standing.borrow().term != self.term
    }

    /// Waits for news of the election. With no election there never is any.
    pub async fn changed(&mut self) {
        if self.standing.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
