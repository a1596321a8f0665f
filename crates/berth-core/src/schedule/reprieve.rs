//! Spares the victims that a unit turns out not to need: a later member's victim may have left room
//! over, or other pods may have left since the plan was made. Also checks that no member's
//! victim is a pod that another member needs.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::{Assignment, SchedulingCycle, filters};
use crate::{
    plugins::{filter, filter::NodeView},
    schedule::preempt::{SOON, Victim},
    snapshot::{NodeId, Place, PodId},
};

impl SchedulingCycle<'_> {
    pub(super) fn trim(&mut self) {
        // A single pod's fresh plan is the cheapest there is.
        if matches!(self.assignments.as_slice(), [Assignment { new: true, .. }])
            || self.assignments.iter().all(|assignment| assignment.victims.is_empty())
        {
            return;
        }
        let emptying = self.emptying_nodes();
        // The cheapest victims were chosen first, so the last are the most worth sparing.
        for owner in (0..self.assignments.len()).rev() {
            for index in (0..self.assignments[owner].victims.len()).rev() {
                let victim = self.assignments[owner].victims.remove(index);
                if victim.committed || !self.try_to_spare(&victim, owner, &emptying) {
                    self.assignments[owner].victims.insert(index, victim);
                }
            }
        }
    }

    /// The nodes that some pod is leaving, or may be.
    fn emptying_nodes(&self) -> FxHashSet<NodeId> {
        let victims = self.assignments.iter().flat_map(Assignment::victim_pods);
        let leaving = victims.chain(self.snapshot.leaving().map(|(id, _)| id));
        leaving.filter_map(|id| self.snapshot.pod(id).place.resident_on()).collect()
    }

    /// False if one member's victim is a pod that another member was seated beside, or spread against.
    pub(super) fn keeps_company(&mut self) -> bool {
        let victims: Vec<_> = self.assignments.iter().flat_map(Assignment::victim_pods).collect();
        if self.assignments.len() < 2 || victims.is_empty() {
            return true;
        }
        self.assignments
            .iter()
            .for_each(|assignment| _ = self.snapshot.set_place(assignment.pod, Place::Nowhere));
        (0..self.assignments.len()).all(|index| {
            let assignment = &self.assignments[index];
            let stands = filters(self.snapshot, assignment.pod).is_some_and(|filters| {
                let view = filters.view(self.snapshot.node(assignment.node));
                let mut gone = self.leaving(&filters, &view, Duration::MAX);
                gone.extend(&victims);
                gone.sort_unstable();
                gone.dedup();
                !assignment.needs.is_empty()
                    || filters.check(&NodeView { settling: true, ..view.without(&gone) }).is_ok()
            });
            self.snapshot.set_place(assignment.pod, Place::Assumed(assignment.node));
            stands
        })
    }

    /// Leaves the victim spared if every member still has a seat without it.
    fn try_to_spare(&mut self, victim: &Victim, owner: usize, emptying: &FxHashSet<NodeId>) -> bool {
        victim.pods.iter().for_each(|&id| self.spare(id));
        let nodes: Vec<_> = victim.pods.iter().map(|&id| self.snapshot.pod(id).place.node()).collect();
        let others = (0..self.assignments.len()).filter(|&index| index != owner);
        let mut moves = Vec::new();
        // The owner goes first: it is the likeliest to need the victim, and then nobody else need be asked.
        let spared = std::iter::once(owner).chain(others).all(|index| {
            let Assignment { pod, node, .. } = self.assignments[index];
            let concerned = index == owner || nodes.contains(&Some(node)) || self.reaches_across_nodes(index);
            if !concerned {
                return true;
            }
            self.snapshot.set_place(pod, Place::Nowhere);
            let found = self.room_for(index, emptying);
            self.snapshot.set_place(pod, Place::Assumed(found.unwrap_or(node)));
            moves.extend(found.filter(|&found| found != node).map(|found| (index, found)));
            found.is_some()
        });
        for (index, node) in moves {
            let assignment = &mut self.assignments[index];
            if spared {
                (assignment.node, assignment.new) = (node, true);
            } else {
                self.snapshot.set_place(assignment.pod, Place::Assumed(assignment.node));
            }
        }
        if !spared {
            victim.pods.iter().for_each(|&id| self.condemn(id));
        }
        spared
    }

    /// Whether pods on other nodes can matter to the seat's member.
    fn reaches_across_nodes(&self, assignment: usize) -> bool {
        filters(self.snapshot, self.assignments[assignment].pod).is_none_or(|filters| !filters.is_local())
    }

    /// The seat's own node if it will have room, or else any that will. Only a new gang seat may move.
    fn room_for(&self, assignment: usize, emptying: &FxHashSet<NodeId>) -> Option<NodeId> {
        let assignment = &self.assignments[assignment];
        let filters = filters(self.snapshot, assignment.pod)?;
        let will_have_room = |&node: &NodeId| {
            let view = filters.view(self.snapshot.node(node));
            let gone: Vec<PodId> = self.leaving(&filters, &view, self.max_wait.max(SOON));
            filters.check(&view.without(&gone)).is_ok()
        };
        let may_have_room = |node: &NodeId| {
            emptying.contains(node)
                || filter::check_local(&filters.pod.shape, &filters.view(self.snapshot.node(*node))).is_ok()
        };
        let movable = self.job.gang.is_some() && assignment.new && assignment.needs.is_empty();
        let others = if movable { self.snapshot.node_ids() } else { &[] };
        let others = others.iter().copied().filter(may_have_room);
        std::iter::once(assignment.node).chain(others).find(will_have_room)
    }
}
