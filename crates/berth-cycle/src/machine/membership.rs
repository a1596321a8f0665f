//! Keeps the record in step with the nodes that come and go, whoever adds or removes them.

use jiff::Timestamp;

use super::{Actions, Failure, StateMachine};
use crate::{
    after,
    pool::{Node, Pool},
    record::{Member, Order, Stage},
    wait::Wait,
};

impl StateMachine {
    pub(super) fn update_membership(&mut self, pool: &Pool, now: Timestamp) {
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
        }
        // The cycle never removes a new node, even if the pool has shrunk since it was ordered.
        self.record.size = self.record.size.max(self.record.renewed());
    }

    fn follow(&mut self, name: &str, Member { uid, stage }: Member, node: Option<&Node>) {
        let record = &mut self.record;
        match (stage, node) {
            // A node that is being re-imaged may leave the cluster for a while, and register again.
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
                    // The node still counts as ordered. Otherwise an image that cannot boot would empty the pool.
                    Stage::Joining { since } => record.set_ordered(record.ordered() + 1, since),
                    _ => record.size = record.size.saturating_sub(1),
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
            record.set_ordered(record.ordered() - 1, now);
        } else if let Some(renamed) = reimaging.iter().find(|&name| !pool.nodes.contains_key(name)) {
            record.nodes.remove(renamed);
        } else {
            record.size += 1;
        }
        let stage = if node.ready { Stage::New } else { Stage::Joining { since } };
        record.nodes.insert(node.name.clone(), Member { uid: node.uid.clone(), stage });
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
            awaited.extend(match member.stage {
                Stage::Removing { since } => Some((since, Wait::Removal(name.clone()))),
                Stage::Reimaging { since, .. } => Some((since, Wait::Restart(name.clone()))),
                Stage::Joining { since } => Some((since, Wait::Readiness(name.clone()))),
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
