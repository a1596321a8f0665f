//! Keeps the record in step with the nodes that come and go, whoever is behind that.

use jiff::Timestamp;

use super::{Failure, Machine, Turn};
use crate::{
    after,
    pool::{Node, Pool},
    record::{Member, Stage},
};

impl Machine {
    pub(super) fn follow_roster(&mut self, pool: &Pool, now: Timestamp) {
        for (name, member) in self.record.nodes.clone() {
            self.follow(&name, member, pool.nodes.get(&name));
        }
        for node in pool.nodes.values() {
            if !self.record.nodes.contains_key(&node.name) {
                self.admit(node, pool, now);
            }
        }
        if let Some(wanted) = pool.provider_size.filter(|_| self.record.call.is_none()) {
            // Somebody else has resized the pool. Nodes that it is to lose are noticed when they go.
            let ordered = (self.record.ordered() + wanted).saturating_sub(self.record.provider_size());
            self.record.size = (self.record.size + ordered).saturating_sub(self.record.ordered());
            self.record.set_ordered(ordered, now);
        }
        // A new node is never given back, even if the pool has shrunk since it was ordered.
        self.record.size = self.record.size.max(self.record.renewed());
    }

    fn follow(&mut self, name: &str, Member { uid, stage }: Member, node: Option<&Node>) {
        let record = &mut self.record;
        match (stage, node) {
            // It may leave the cluster for a while, and register again.
            (Stage::Reimaging { boot, .. }, node) => {
                if let Some(node) = node.filter(|node| node.ready && node.boot != boot) {
                    record.nodes.insert(name.into(), Member { uid: node.uid.clone(), stage: Stage::New });
                }
            }
            (stage, Some(node)) if node.uid == uid => {
                if node.ready && matches!(stage, Stage::Joining { .. }) {
                    record.set_stage(name, Stage::New);
                }
            }
            (stage, _) => {
                record.nodes.remove(name);
                match stage {
                    Stage::Removing { .. } => {}
                    // If this shrank the pool, an image that cannot start would shrink it to nothing.
                    Stage::Joining { since } => record.set_ordered(record.ordered() + 1, since),
                    _ => record.size = record.size.saturating_sub(1),
                }
            }
        }
    }

    fn admit(&mut self, node: &Node, pool: &Pool, now: Timestamp) {
        let record = &mut self.record;
        let reimaging = record.named(|stage| matches!(stage, Stage::Reimaging { .. }));
        // Its wait runs from the order, or nodes that come and go would put the timeout off for ever.
        let since = record.ordered.map_or(now, |order| order.since);
        if record.ordered() > 0 {
            record.set_ordered(record.ordered() - 1, now);
        } else if let Some(renamed) = reimaging.iter().find(|&name| !pool.nodes.contains_key(name)) {
            record.nodes.remove(renamed);
        } else {
            record.size += 1;
        }
        let stage = if node.ready { Stage::New } else { Stage::Joining { since } };
        record.nodes.insert(node.name.clone(), Member { uid: node.uid.clone(), stage });
    }

    /// Says what the provider has yet to bring about, and fails if that takes too long.
    pub(super) fn await_nodes(&self, pool: &Pool, now: Timestamp, turn: &mut Turn) -> Result<(), Failure> {
        let mut awaited = Vec::new();
        for (name, member) in &self.record.nodes {
            awaited.extend(match member.stage {
                Stage::Removing { since } => Some((since, format!("node {name} to leave the cluster"))),
                Stage::Reimaging { since, .. } => {
                    Some((since, format!("node {name} to restart and turn Ready")))
                }
                Stage::Joining { since } => Some((since, format!("new node {name} to turn Ready"))),
                _ => None,
            });
        }
        if let Some(order) = self.record.ordered {
            let nodes =
                if order.nodes == 1 { "a new node".into() } else { format!("{} new nodes", order.nodes) };
            awaited
                .push((order.since, format!("{nodes} to register with the labels {}", self.record.selector)));
        }
        for (since, what) in awaited {
            if now >= after(since, self.rules.node_timeout) && self.record.call.is_none() {
                return Err(Failure(format!("waited in vain, for all of --node-timeout, for {what}")));
            }
            turn.waiting_for.push(what);
        }
        if self.is_shrinking(pool) {
            turn.waiting_for.push("the nodes that somebody else is taking from the pool to go".into());
        }
        Ok(())
    }

    pub(super) fn is_shrinking(&self, pool: &Pool) -> bool {
        self.record.call.is_none()
            && pool.provider_size.is_some_and(|size| size < self.record.provider_size())
    }
}
