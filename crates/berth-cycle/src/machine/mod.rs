//! The decisions of a cycle, with no I/O and no clock.
//!
//! [`membership`] follows the nodes that come and go, [`successors`] matches new nodes to old ones, [`drain`]
//! empties a wave, [`calls`] asks the provider for one thing at a time, and [`recovery`] waits for the workloads.

mod calls;
mod drain;
mod membership;
mod recovery;
mod successors;

use std::collections::HashMap;

use jiff::Timestamp;

pub use self::{
    calls::{CallOutcome, Request},
    drain::Eviction,
};
use crate::{
    Record, Rules, after,
    pool::{Marks, Node, Pool},
    record::Stage,
    rules::LONGEST_CYCLE,
    wait::{Refusal, Stall, Wait},
    wave::{Limits, Reason, Wave},
};

/// A driver repeats these steps:
///
/// 1. Read the pool: its nodes first, and then the pods of those that are being drained.
/// 2. Call [`reconcile`](Self::reconcile), and store the record if that has changed it.
/// 3. Carry out the actions, and report back through [`call_ended`](Self::call_ended),
///    [`eviction_refused`](Self::eviction_refused) and [`begin`](Self::begin). Store the record again.
///
/// A driver may die at any point. A new machine on the stored record goes on from there.
pub struct StateMachine {
    pub record: Record,
    pub rules: Rules,
    /// The last refused eviction of each pod, by its UID.
    refusals: HashMap<String, (Timestamp, Refusal)>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Actions {
    pub call: Option<Request>,
    pub marks: Vec<(String, Marks)>,
    pub evictions: Vec<Eviction>,
    /// Set if nothing is under way, and the driver is to choose the next wave.
    pub next_wave: Option<Limits>,
    pub waiting_for: Vec<Wait>,
    pub is_done: bool,
}

impl Actions {
    fn is_idle(&self) -> bool {
        self.call.is_none() && self.marks.is_empty() && self.waiting_for.is_empty()
    }
}

/// Why a cycle has failed. It can still be resumed.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Failure(pub String);

impl StateMachine {
    pub fn new(record: Record, rules: Rules) -> Self {
        Self { record, rules, refusals: HashMap::new() }
    }

    pub fn reconcile(&mut self, pool: &Pool, now: Timestamp) -> Result<Actions, Failure> {
        let mut actions = Actions::default();
        self.record.classify(pool);
        self.update_membership(pool, now);
        if now >= after(self.record.resumed, LONGEST_CYCLE) {
            return Err(Failure("the cycle has not ended in 30 days".into()));
        }
        let drained = self.drain(pool, now, &mut actions)?;
        self.choose_call(pool, drained, now, &mut actions);
        if actions.call.is_none() {
            self.await_nodes(pool, now, &mut actions)?;
        }
        actions.marks = self.missing_marks(pool);
        if actions.is_idle() {
            self.await_recovery(pool, now, &mut actions)?;
        }
        if actions.is_idle() {
            actions.is_done = self.record.count(Stage::is_old) == 0;
            actions.next_wave = (!actions.is_done).then(|| self.limits(pool, now));
        }
        Ok(actions)
    }

    /// Starts the wave that was chosen within these limits. If it is empty, returns why.
    pub fn begin(&mut self, limits: &Limits, wave: Wave, now: Timestamp) -> Result<Option<Stall>, Failure> {
        if !wave.nodes.is_empty() {
            self.record.stalled_since = None;
            self.refusals.clear();
            for (node, remote_pods) in wave.nodes {
                self.record.set_stage(&node, Stage::Draining { since: now, remote_pods });
            }
            return Ok(None);
        }
        let will_expire = wave.obstacles.iter().any(|obstacle| obstacle.reason.expires());
        let stall = match wave.obstacles.is_empty() {
            true => Stall::Unavailable(limits.down.clone()),
            false => Stall::Obstacles(wave.obstacles),
        };
        let has_tried_all = if self.rules.force { limits.forced } else { self.is_stalled_for_too_long(now) };
        if has_tried_all && !will_expire {
            return Err(Failure(format!("no node could be drained within --drain-timeout: {stall}")));
        }
        self.record.stalled_since.get_or_insert(now);
        Ok(Some(stall))
    }

    fn is_stalled_for_too_long(&self, now: Timestamp) -> bool {
        self.record.stalled_since.is_some_and(|since| now >= after(since, self.rules.drain_timeout))
    }

    fn limits(&self, pool: &Pool, now: Timestamp) -> Limits {
        let size = self.record.size;
        let down = pool.nodes.values().filter(|node| !node.is_usable());
        let protection = |node: &Node| {
            Some((node.name.clone(), Reason::of_node(node, &self.rules, self.record.started, now)?))
        };
        Limits {
            candidates: self.record.usability(pool),
            superseded: self.superseded(),
            protected: pool.nodes.values().filter_map(protection).collect(),
            max_nodes: (self.rules.most_nodes(size) - self.rules.fewest_usable(size)).max(1),
            max_usable: self.usable(pool).saturating_sub(self.rules.fewest_usable(size)),
            down: down.map(|node| node.name.clone()).collect(),
            forced: self.rules.force && self.is_stalled_for_too_long(now),
            started: self.record.started,
        }
    }

    /// Counts the usable nodes, leaving out those that the cycle is about to cordon.
    fn usable(&self, pool: &Pool) -> usize {
        let stays =
            |node: &&Node| self.record.nodes.get(&node.name).is_some_and(|it| !it.stage.is_cordoned());
        pool.nodes.values().filter(stays).filter(|node| node.is_usable()).count()
    }

    fn missing_marks(&self, pool: &Pool) -> Vec<(String, Marks)> {
        let missing = |node: &Node| {
            let wanted = match &self.record.nodes.get(&node.name)?.stage {
                Stage::Old => Marks::Tainted,
                Stage::Joining { .. } | Stage::New => Marks::None,
                _ => Marks::Cordoned,
            };
            let has_them = match wanted {
                Marks::Cordoned => node.cordoned && node.marks != Marks::None,
                _ => node.marks == wanted,
            };
            (!has_them).then(|| (node.name.clone(), wanted))
        };
        pool.nodes.values().filter_map(missing).collect()
    }
}
