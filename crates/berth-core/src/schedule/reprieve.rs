//! Spares the victims that a job turns out not to need: a later task's victim may have left room over, or other
//! pods may have left since the plan was made. Also checks that no task's victim is a pod that another task needs.

use std::{sync::Arc, time::Duration};

use rustc_hash::FxHashMap;

use super::{Assignment, SchedulingCycle, cycle::filters};
use crate::{
    model::{Rank, Shape},
    plugins::filter::{self, NodeView},
    schedule::preempt::{SOON, Victim, splits_gang},
    snapshot::{NodeId, NodeState, Place, PodId},
};

/// By shape, the nodes with room that the plan leaves over.
type SpareRoom = FxHashMap<Arc<Shape>, Vec<NodeId>>;

impl SchedulingCycle<'_> {
    pub(super) fn reprieve(&mut self) {
        // A single pod's fresh plan is the cheapest there is.
        if matches!(self.plan.assignments.as_slice(), [Assignment { new: true, .. }])
            || self.plan.assignments.iter().all(|assignment| assignment.victims.is_empty())
        {
            return;
        }
        let mut spare_room = SpareRoom::default();
        // The cheapest victims were chosen first, so the last are the most worth sparing.
        for owner in (0..self.plan.assignments.len()).rev() {
            for index in (0..self.plan.assignments[owner].victims.len()).rev() {
                let victim = self.plan.assignments[owner].victims.remove(index);
                if victim.committed || !self.try_to_spare(&victim, owner, &mut spare_room) {
                    self.plan.assignments[owner].victims.insert(index, victim);
                }
            }
        }
    }

    /// The nodes on which a further pod of this shape may fit once the leaving pods have gone.
    fn with_spare_room(&self, shape: &Shape) -> Vec<NodeId> {
        self.snapshot
            .nodes()
            .filter(|state| self.has_room_once_cleared(shape, state))
            .map(|state| state.id)
            .collect()
    }

    fn has_room_once_cleared(&self, shape: &Shape, state: &NodeState) -> bool {
        let mut gone = state.residents.clone();
        gone.retain(|&id| self.snapshot.pod(id).leaves_by().is_some());
        filter::check_local(shape, &NodeView::new(&self.snapshot, state, Rank::of(shape)).without(&gone))
            .is_ok()
    }

    /// False if one task's victim is a pod that another task was placed beside or spread against, or has nowhere to move to.
    pub(super) fn still_holds(&mut self) -> bool {
        self.plan.victim_pods().next().is_none()
            || ((self.plan.assignments.len() < 2 || self.all_fit(true)) && self.choose_destinations())
    }

    /// Checks the tasks' nodes again, in the plan's order. If it `waits`, victims and leaving pods count as gone.
    pub(super) fn all_fit(&mut self, waits: bool) -> bool {
        let victims: Vec<_> = self.plan.victim_pods().collect();
        for assignment in &self.plan.assignments {
            self.snapshot.set_place(assignment.pod, Place::Nowhere);
        }
        (0..self.plan.assignments.len()).all(|index| {
            let assignment = &self.plan.assignments[index];
            let stands = filters(&self.snapshot, assignment.pod, &self.confinement).is_some_and(|filters| {
                let view = filters.view(self.snapshot.node(assignment.node));
                let mut gone = if waits { self.leaving(&filters, &view, Duration::MAX) } else { Vec::new() };
                // Victims on other nodes matter only to the filters that read those nodes.
                gone.extend(if filters.is_local_within_domain() { &[][..] } else { &victims });
                gone.sort_unstable();
                gone.dedup();
                !assignment.steps.is_empty()
                    || filters.check(&NodeView { settling: waits, ..view.without(&gone) }).is_ok()
            });
            self.snapshot.set_place(assignment.pod, Place::Assumed(assignment.node));
            stands
        })
    }

    /// Leaves the victim spared if every task still has a node without it.
    fn try_to_spare(&mut self, victim: &Victim, owner: usize, spare_room: &mut SpareRoom) -> bool {
        let shape = self.snapshot.pod(self.plan.assignments[owner].pod).pod.shape.clone();
        // Finding the spare room reads every pod of the cluster.
        let elsewhere = self.may_move(owner).then(|| {
            spare_room.entry(shape).or_insert_with_key(|shape| self.with_spare_room(shape)).as_slice()
        });
        let savepoint = self.snapshot.savepoint();
        for &id in &victim.pods {
            self.snapshot.set_eviction(id, None);
        }
        let nodes: Vec<_> = victim.pods.iter().map(|&id| self.snapshot.pod(id).place.node()).collect();
        let others = (0..self.plan.assignments.len()).filter(|&index| index != owner);
        let mut moves = Vec::new();
        // The owner goes first: it is the likeliest to need the victim, and then nobody else need be asked.
        let spared = !self.is_left_alone(victim)
            && std::iter::once(owner).chain(others).all(|index| {
                let Assignment { pod, node, .. } = self.plan.assignments[index];
                let concerned =
                    index == owner || nodes.contains(&Some(node)) || self.reaches_across_nodes(index);
                if !concerned {
                    return true;
                }
                self.snapshot.set_place(pod, Place::Nowhere);
                let found = self.room_for(index, elsewhere.filter(|_| index == owner));
                self.snapshot.set_place(pod, Place::Assumed(found.unwrap_or(node)));
                moves.extend(found.filter(|&found| found != node).map(|found| (index, found)));
                found.is_some()
            });
        if spared {
            spare_room.clear();
            for (index, node) in moves {
                let assignment = &mut self.plan.assignments[index];
                (assignment.node, assignment.new) = (node, true);
            }
        } else {
            self.snapshot.rollback_to(savepoint);
        }
        spared
    }

    /// Whether a victim that is spared would be all that is left of its gang, since another task evicts the rest.
    fn is_left_alone(&self, spared: &Victim) -> bool {
        let gang_of =
            |victim: &Victim| victim.pods.first().and_then(|&id| self.snapshot.pod(id).pod.gang_key());
        let (gang, mut others) = (gang_of(spared), self.plan.assignments.iter().flat_map(|it| &it.victims));
        gang.is_some()
            && others.any(|other| gang_of(other) == gang)
            && splits_gang(spared, &[], &self.policy, &self.snapshot)
    }

    /// Whether pods on other nodes can matter to the assignment's pod.
    fn reaches_across_nodes(&self, assignment: usize) -> bool {
        filters(&self.snapshot, self.plan.assignments[assignment].pod, &self.confinement)
            .is_none_or(|filters| !filters.is_local_within_domain())
    }

    /// Only a gang's new assignment may.
    fn may_move(&self, assignment: usize) -> bool {
        let Assignment { new, steps, .. } = &self.plan.assignments[assignment];
        self.job.gang.is_some() && *new && steps.is_empty()
    }

    /// The assignment's own node if it will have room, or else any that it may move to, of those `elsewhere` if they are known.
    fn room_for(&self, assignment: usize, elsewhere: Option<&[NodeId]>) -> Option<NodeId> {
        let (may_move, assignment) = (self.may_move(assignment), &self.plan.assignments[assignment]);
        let (snapshot, shape) = (&*self.snapshot, &self.snapshot.pod(assignment.pod).pod.shape);
        let mut nodes = match elsewhere {
            _ if !may_move => Vec::new(),
            Some(nodes) => nodes.to_vec(),
            None => self.with_spare_room(shape),
        };
        nodes.insert(0, assignment.node);
        // Preparing the other filters is slow for a large gang, and most victims are needed for their room alone.
        nodes.retain(|&node| self.has_room_once_cleared(shape, snapshot.node(node)));
        let filters = nodes.first().and_then(|_| filters(snapshot, assignment.pod, &self.confinement))?;
        nodes.into_iter().find(|&node| {
            let view = filters.view(snapshot.node(node));
            let gone: Vec<PodId> = self.leaving(&filters, &view, self.max_wait.max(SOON));
            filters.check(&view.without(&gone)).is_ok()
        })
    }
}
