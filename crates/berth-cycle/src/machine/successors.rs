//! Matches new nodes to old ones: in which zone each is ordered, and whether it offers as much.

use std::collections::{BTreeMap, BTreeSet};

use super::StateMachine;
use crate::{
    pool::{Node, Pool},
    record::{NodeType, Stage},
};

impl StateMachine {
    /// Whether a node that is Ready offers enough to count as new. If so, an old node counts as replaced.
    pub(super) fn accept(&mut self, node: &Node) -> bool {
        if !self.shortfalls(node).is_empty() {
            return false;
        }
        if let Some(old) = self.predecessor(node).and_then(|index| self.record.node_types.get_mut(index)) {
            old.replaced += 1;
        }
        true
    }

    /// What a new node lacks, beside the node that it replaces.
    pub(super) fn shortfalls(&self, node: &Node) -> Vec<String> {
        let old = self.predecessor(node).and_then(|index| self.record.node_types.get(index));
        let old = old.filter(|_| !self.rules.allow_smaller_nodes);
        old.iter().flat_map(|old| node.offer.shortfalls(&old.offer)).collect()
    }

    /// The type of the old node that this one replaces. A re-imaged node replaces itself.
    fn predecessor(&self, node: &Node) -> Option<usize> {
        let types = &self.record.node_types;
        let fit = |&(_, old): &(usize, &NodeType)| {
            // Of the types that it covers, the largest is the one that the fewest other nodes could replace.
            let smaller = types.iter().filter(|other| old.offer.covers(&other.offer)).count();
            (old.replaced < old.nodes, node.offer.covers(&old.offer), old.zone == node.zone, smaller)
        };
        let own = self.record.nodes.get(&node.name).and_then(|member| member.node_type);
        own.or_else(|| types.iter().enumerate().max_by_key(fit).map(|(index, _)| index))
    }

    /// The old nodes for which a successor is Ready already.
    pub(super) fn superseded(&self) -> BTreeSet<String> {
        let staying = self.staying_by_type();
        let has_successor = |index: &usize| {
            let old = self.record.node_types.get(*index);
            old.is_some_and(|old| old.replaced + staying.get(index).unwrap_or(&0) > old.nodes)
        };
        let members = self.record.nodes.iter();
        members
            .filter(|(_, it)| it.node_type.as_ref().is_some_and(has_successor))
            .map(|it| it.0.clone())
            .collect()
    }

    /// The zone for the next order, and how many of `nodes` new nodes belong there. Zones that have lost a node
    /// come first, and then each zone in turn.
    pub(super) fn next_zone(&self, nodes: usize, pool: &Pool) -> (String, usize) {
        let (record, staying) = (&self.record, self.staying_by_type());
        // For each zone, the successors that it still needs and the old nodes that it still has.
        let mut zones: BTreeMap<&str, (isize, isize)> = BTreeMap::new();
        for (index, old) in record.node_types.iter().enumerate() {
            let (needed, old_nodes) = zones.entry(&old.zone).or_default();
            *needed += old.nodes as isize - old.replaced as isize;
            *old_nodes += staying.get(&index).map_or(0, |&nodes| nodes as isize);
        }
        let joining = record.named(|stage| matches!(stage, Stage::Joining { .. }));
        let joining = joining.iter().filter_map(|name| pool.nodes.get(name)).map(|node| &node.zone);
        for zone in joining.chain(&record.ordered_zones) {
            zones.entry(zone).or_default().0 -= 1;
        }
        let mut take_one = || {
            let open = zones.iter_mut().rev().filter(|(_, (needed, _))| *needed > 0);
            let Some((zone, (needed, _))) = open.max_by_key(|(_, (needed, old))| *needed - *old) else {
                return "";
            };
            *needed -= 1;
            *zone
        };
        let zone = take_one();
        (zone.into(), 1 + (1..nodes).filter(|_| take_one() == zone).count())
    }

    fn staying_by_type(&self) -> BTreeMap<usize, usize> {
        let mut staying = BTreeMap::new();
        let members = self.record.nodes.values().filter(|it| !matches!(it.stage, Stage::Removing { .. }));
        for index in members.filter_map(|member| member.node_type) {
            *staying.entry(index).or_default() += 1;
        }
        staying
    }
}
