//! What the engine remembers of its own pods, from their arrival until the watch shows them bound.

use rustc_hash::FxHashMap;

use crate::{Time, schedule::History, snapshot::PodId};

pub type PendingPods = FxHashMap<PodId, Pending>;

#[derive(Default)]
pub struct Pending {
    pub state: State,
    pub history: History,
    /// When the pod first had no scheduling gate.
    pub queued: Option<Time>,
    pub attempts: u32,
    /// How many of its binds and evictions have failed.
    pub failures: u32,
    /// It has been told that the queue which it names is missing.
    pub was_warned: bool,
}

/// `docs/explanation/architecture.md` draws the transitions. In the first two states the pod is in the
/// scheduling queue.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub enum State {
    /// The pod has no node, though it may have reserved room.
    #[default]
    Waiting,
    /// The pod waits for others to leave its node.
    Nominated(Nomination),
    /// The pod fits a node, and keeps the room until the start-up hold ends.
    HeldBack(Option<Nomination>),
    /// The pod is assumed on a node, and the binder is binding it.
    Binding(Option<Nomination>),
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Nomination {
    pub since: Time,
    /// The pod has victims, and does not only wait for pods that were leaving anyway.
    pub evicts: bool,
}

impl Pending {
    /// The pod's present nomination, or the one that it had when it found room.
    pub fn nomination(&self) -> Option<Nomination> {
        match self.state {
            State::Waiting => None,
            State::Nominated(nomination) => Some(nomination),
            State::HeldBack(nomination) | State::Binding(nomination) => nomination,
        }
    }

    pub fn count_attempt(&mut self, is_over_budget: bool) {
        self.attempts = self.attempts.saturating_add(1);
        self.history.over_budget =
            if is_over_budget { self.history.over_budget.saturating_add(1) } else { 0 };
    }

    pub fn evicts(&self) -> bool {
        self.nomination().is_some_and(|nomination| nomination.evicts)
    }

    pub fn is_in_queue(&self) -> bool {
        matches!(self.state, State::Waiting | State::Nominated(_))
    }

    /// Goes on to `HeldBack` or `Binding`.
    pub fn leave_queue(&mut self, state: fn(Option<Nomination>) -> State) {
        self.state = state(self.nomination());
    }

    pub fn return_to_queue(&mut self) {
        self.state = self.nomination().map_or(State::Waiting, State::Nominated);
    }

    /// Records a new nomination, or one that stands. A pod that has had victims still counts as evicting.
    pub fn nominate(&mut self, is_new: bool, evicts: bool, now: Time) {
        let since = if is_new { Some(now) } else { self.nomination().map(|nomination| nomination.since) };
        let evicts = evicts || self.evicts();
        self.state = since.map_or(State::Waiting, |since| State::Nominated(Nomination { since, evicts }));
    }

    /// A preemptor keeps the room that its victims paid for, and a gang its start, through a few failures.
    pub fn keeps_failing(&self) -> bool {
        self.failures > 5
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    #[test]
    fn a_nominee_whose_bind_fails_is_a_nominee_again() {
        let mut pending = Pending::default();
        pending.nominate(true, true, at(1));
        pending.nominate(false, false, at(2));
        pending.leave_queue(State::Binding);
        assert!(!pending.is_in_queue());
        pending.return_to_queue();
        assert_eq!(pending.state, State::Nominated(Nomination { since: at(1), evicts: true }));
    }
}
