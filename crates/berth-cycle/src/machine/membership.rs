//! Keeps the record in step with the nodes that come and go, whoever adds or removes them.

use jiff::Timestamp;

use super::{Actions, Failure, StateMachine};
use crate::{
    after,
    pool::{Node, Pool},
    record::{Member, Order, Stage},
    rules::Mode,
    wait::Wait,
};

impl StateMachine {
    pub(super) fn update_membership(&mut self, pool: &Pool, now: Timestamp) {
        let size = self.record.size;
        for (name, member) in self.record.nodes.clone() {
            self.follow(&name, member, pool.nodes.get(&name));
        }
        for node in pool.nodes.values() {
            if !self.record.nodes.contains_key(&node.name) {
                self.admit(node, pool, now);
            }
        }
        if let Some(wanted) = pool.provider_size
            && self.record.call.is_none()
        {
            // Somebody else has resized the pool. A scale-down is counted only once its nodes have gone.
            let ordered = (self.record.ordered() + wanted).saturating_sub(self.record.provider_size());
            self.record.size = (self.record.size + ordered).saturating_sub(self.record.ordered());
            self.record.set_ordered(ordered, now);
            self.record.lost = 0;
        }
        // A node that is lost is ordered again, and a new node is never removed.
        self.record.size = self.record.size.max(size).max(self.record.renewed());
    }

    fn follow(&mut self, name: &str, Member { uid, stage, .. }: Member, node: Option<&Node>) {
        match (stage, node) {
            // A node that is being re-imaged may leave the cluster for a while, and register again.
            (Stage::Reimaging { boot, .. }, node) => {
                if let Some(node) = node.filter(|node| node.ready && node.boot != boot && self.accept(node)) {
                    self.record.nodes.insert(name.into(), Member::new(node, Stage::New));
                }
            }
            (stage, Some(node)) if node.uid == uid => {
                if node.ready && matches!(stage, Stage::Joining { .. }) && self.accept(node) {
                    self.record.set_stage(name, Stage::New);
                }
            }
            (stage, _) => {
                let record = &mut self.record;
                record.nodes.remove(name);
                match stage {
                    Stage::Removing { .. } => {}
                    // The node still counts as ordered. Otherwise an image that cannot boot would empty the pool.
                    Stage::Joining { since } => record.set_ordered(record.ordered() + 1, since),
                    _ => (record.size, record.lost) = (record.size.saturating_sub(1), record.lost + 1),
                }
            }
        }
    }

    fn admit(&mut self, node: &Node, pool: &Pool, now: Timestamp) {
        let record = &mut self.record;
        let reimaging = record.named(|stage| matches!(stage, Stage::Reimaging { .. }));
        // The timeout runs from the order, or nodes that keep registering and leaving would postpone it for ever.
        let since = record.ordered.map_or(now, |order| order.since);
        if record.ordered() > 0 {
            if let Some(index) = record.ordered_zones.iter().position(|zone| *zone == node.zone) {
                record.ordered_zones.remove(index);
            }
            record.set_ordered(record.ordered() - 1, now);
        } else if let Some(renamed) = reimaging.iter().find(|&name| !pool.nodes.contains_key(name)) {
            record.nodes.remove(renamed);
        } else if record.lost > 0 {
            record.lost -= 1;
        } else if record.provider_size() >= record.size {
            record.size += 1;
        }
        let stage = if node.ready && self.accept(node) { Stage::New } else { Stage::Joining { since } };
        self.record.nodes.insert(node.name.clone(), Member::new(node, stage));
    }

    /// Lists the changes that the provider has yet to make, and fails if one outlasts `--node-timeout`.
    pub(super) fn await_nodes(
        &self,
        pool: &Pool,
        now: Timestamp,
        actions: &mut Actions,
    ) -> Result<(), Failure> {
        let mut awaited = Vec::new();
        for (name, member) in &self.record.nodes {
            let lack = || {
                let shortfalls = self.shortfalls(pool.nodes.get(name).filter(|node| node.ready)?);
                (!shortfalls.is_empty()).then(|| Wait::Resources { node: name.clone(), shortfalls })
            };
            awaited.extend(match member.stage {
                Stage::Removing { since } => Some((since, Wait::Removal(name.clone()))),
                Stage::Reimaging { since, .. } => {
                    Some((since, lack().unwrap_or(Wait::Restart(name.clone()))))
                }
                Stage::Joining { since } => Some((since, lack().unwrap_or(Wait::Readiness(name.clone())))),
                _ => None,
            });
        }
        if let Some(Order { nodes, since }) = self.record.ordered {
            awaited.push((since, Wait::Registration { nodes, selector: self.record.selector.clone() }));
        }
        for (since, what) in awaited {
            if now >= after(since, self.rules.node_timeout) && self.record.call.is_none() {
                return Err(Failure(format!("waited in vain, for all of --node-timeout, for {what}")));
            }
            actions.waiting_for.push(what);
        }
        if self.record.mode == Mode::Reimage && self.record.count(Stage::is_old) == 0 && self.record.lost > 0
        {
            return Err(Failure(format!(
                "every node is re-imaged, but the pool has lost {} of its {} nodes; restore them, or --abort",
                self.record.lost, self.record.size
            )));
        }
        if self.is_shrinking(pool) {
            actions.waiting_for.push(Wait::ExternalScaleDown);
        }
        Ok(())
    }

    pub(super) fn is_shrinking(&self, pool: &Pool) -> bool {
        self.record.call.is_none()
            && pool.provider_size.is_some_and(|size| size < self.record.provider_size())
    }
}
