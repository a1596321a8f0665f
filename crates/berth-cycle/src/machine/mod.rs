//! The decisions of a cycle, with no I/O and no clock.
//!
//! [`roster`] follows the nodes that come and go, [`drain`] empties a wave, and [`calls`] asks the
//! provider for one thing at a time.

mod calls;
mod drain;
mod roster;

use std::collections::HashMap;

use jiff::Timestamp;

pub use self::{
    calls::{Ending, Request},
    drain::Eviction,
};
use crate::{
    Record, Rules, after,
    pool::{Marks, Node, Pool},
    record::Stage,
    rules::LONGEST_CYCLE,
    some_of,
    wave::{Room, Wave},
};

/// A driver repeats these steps:
///
/// 1. Read the pool: its nodes first, and then the pods of those that are being drained.
/// 2. Take a [`turn`](Self::turn), and store the record if that has changed it.
/// 3. Do what the turn says, and report back through [`call_ended`](Self::call_ended),
///    [`eviction_refused`](Self::eviction_refused) and [`begin`](Self::begin). Store the record again.
///
/// A driver may die at any point. A new machine on the stored record goes on from there.
pub struct Machine {
    pub record: Record,
    pub rules: Rules,
    /// By the UID of the pod.
    refusals: HashMap<String, drain::Refusal>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Turn {
    pub call: Option<Request>,
    pub marks: Vec<(String, Marks)>,
    pub evictions: Vec<Eviction>,
    /// Nothing is under way, and the next wave is to be chosen.
    pub room: Option<Room>,
    pub waiting_for: Vec<String>,
    pub is_done: bool,
}

/// Why a cycle stops short. It can be resumed.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Failure(pub String);

impl Machine {
    pub fn new(record: Record, rules: Rules) -> Self {
        Self { record, rules, refusals: HashMap::new() }
    }

    pub fn turn(&mut self, pool: &Pool, now: Timestamp) -> Result<Turn, Failure> {
        let mut turn = Turn::default();
        self.follow_roster(pool, now);
        if now >= after(self.record.resumed, LONGEST_CYCLE) {
            return Err(Failure("the cycle has not ended in 30 days".into()));
        }
        let drained = self.drain(pool, now, &mut turn)?;
        self.choose_call(pool, drained, now, &mut turn);
        if turn.call.is_none() {
            self.await_nodes(pool, now, &mut turn)?;
        }
        turn.marks = self.missing_marks(pool);
        if turn.call.is_none() && turn.marks.is_empty() && turn.waiting_for.is_empty() {
            turn.is_done = self.record.count(Stage::is_old) == 0;
            turn.room = (!turn.is_done).then(|| self.room(pool, now));
        }
        Ok(turn)
    }

    /// Starts the wave that was chosen for a turn's room. For an empty one, returns what the cycle waits for.
    pub fn begin(&mut self, room: &Room, wave: Wave, now: Timestamp) -> Result<Option<String>, Failure> {
        if !wave.nodes.is_empty() {
            self.record.stalled_since = None;
            self.refusals.clear();
            for (node, along) in wave.nodes {
                self.record.set_stage(&node, Stage::Draining { since: now, along });
            }
            return Ok(None);
        }
        let why = if wave.obstacles.is_empty() {
            format!(
                "--max-unavailable is used up by nodes that are cordoned or not Ready: {}",
                some_of(&room.down)
            )
        } else {
            some_of(&wave.obstacles)
        };
        let will_pass = wave.obstacles.iter().any(|obstacle| obstacle.reason.passes());
        let has_tried_all = if self.rules.force { room.insists } else { self.is_stalled_for_too_long(now) };
        if has_tried_all && !will_pass {
            return Err(Failure(format!("no node could be drained within --drain-timeout: {why}")));
        }
        self.record.stalled_since.get_or_insert(now);
        Ok(Some(why))
    }

    fn is_stalled_for_too_long(&self, now: Timestamp) -> bool {
        self.record.stalled_since.is_some_and(|since| now >= after(since, self.rules.drain_timeout))
    }

    fn room(&self, pool: &Pool, now: Timestamp) -> Room {
        let size = self.record.size;
        Room {
            candidates: self.record.usability(pool),
            nodes: (self.rules.most_nodes(size) - self.rules.fewest_usable(size)).max(1),
            usable: self.usable(pool).saturating_sub(self.rules.fewest_usable(size)),
            down: pool
                .nodes
                .values()
                .filter(|node| !node.is_usable())
                .map(|node| node.name.clone())
                .collect(),
            insists: self.rules.force && self.is_stalled_for_too_long(now),
            started: self.record.started,
        }
    }

    /// A node that we are about to cordon is usable no more.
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
