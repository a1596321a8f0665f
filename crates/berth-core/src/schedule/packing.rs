//! Finds a gang a placement by backtracking, where placing its tasks one at a time has failed. That happens to members
//! of unlike sizes, to sub-groups that compete for a domain, and to members that share devices.
//!
//! The search is exhaustive within its limit of steps. It reads no scores, and takes the first placement that works.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{
    Assignment, SchedulingCycle,
    groups::{GroupTree, ROOT},
};
use crate::{
    plugins::filter::{self, NodeView, PreparedFilters},
    policy::Rank,
    snapshot::{Domain, NodeId, Place, PodId, PreBindStep},
};

/// A step checks one node, or one group's minimum.
pub const MAX_STEPS: usize = 100_000;
/// What it costs to assume a task and take it back.
const STEPS_PER_TRY: usize = 20;
/// The search recurses once for each task, and begins by checking every node for each shape.
const MAX_TASKS: usize = 512;
const MAX_SHAPES: usize = 32;

/// When the tasks choose their volumes and devices.
#[derive(Clone, Copy, PartialEq)]
pub enum Allocation {
    /// Each as it is placed, so that a shared claim leads the others to its devices.
    InTurn,
    /// Once all are placed, so that no task takes devices that it only prefers and another needs.
    AtTheEnd,
    /// Once their victims have gone.
    Later,
}

/// Tasks of one group that are replicas of each other, and so need not be tried in each other's places.
struct Batch {
    tasks: Vec<PodId>,
    /// The nodes that pass the local filters before any task is placed.
    nodes: Vec<NodeId>,
}

struct Packing<'s, 'a> {
    cycle: &'s mut SchedulingCycle<'a>,
    tree: &'a GroupTree,
    /// The pods that count as gone.
    gone: &'s [PodId],
    allocation: Allocation,
    steps: &'s mut usize,
    /// For each group: its pods that ran before, those that have a node now, and those that have or still could.
    running: Vec<usize>,
    placed: Vec<usize>,
    possible: Vec<usize>,
    /// For each group with a required level, the nodes whose domain it has to share.
    anchors: Vec<Vec<NodeId>>,
}

impl<'a> SchedulingCycle<'a> {
    /// If this fails too, it leaves the plan as it was.
    pub(super) fn pack_in_free_room(&mut self) -> bool {
        let pods = || self.job.ids().map(|id| &self.snapshot.pod(id).pod);
        let Some((tree, first)) = self.job.groups.as_ref().zip(pods().next()) else { return false };
        let has_devices = pods().any(|pod| !pod.device_claims.is_empty());
        let is_simple = tree.groups.len() == 1
            && !has_devices
            && pods().all(|pod| pod.is_replica_of(first) && pod.relations.is_empty());
        if is_simple || self.job.needed < 2 || self.snapshot.work_budget.is_spent() {
            return false;
        }
        let (partial, confinement) = (self.rollback(), self.confinement.clone());
        if self.pack(&[], Allocation::InTurn, &mut { MAX_STEPS })
            || (has_devices && self.pack(&[], Allocation::AtTheEnd, &mut { MAX_STEPS }))
        {
            return true;
        }
        self.confinement = confinement;
        partial.assignments.into_iter().for_each(|assignment| self.assume(assignment));
        false
    }

    /// Assigns the job's minimum as if these pods were `gone`. The plan must be empty, and stays so on failure.
    pub(super) fn pack(&mut self, gone: &[PodId], allocation: Allocation, steps: &mut usize) -> bool {
        let Some(tree) = &self.job.groups else { return false };
        let Some(batches) = self.batches(tree, gone) else { return false };
        let running = tree.counts(|id| self.snapshot.is_running(id));
        let anchors = (0..tree.groups.len()).map(|group| self.occupied_nodes(tree, group)).collect();
        let (placed, possible) = (running.clone(), running.clone());
        let mut packing =
            Packing { cycle: self, tree, gone, allocation, steps, running, placed, possible, anchors };
        for batch in &batches {
            packing.count_possible(batch, batch.tasks.len() as isize);
        }
        let found = packing.begin_batch(&batches);
        if found {
            self.confine_to_plan(tree);
        }
        found
    }

    /// `None` if the job is too large for a search. Tasks that no node has room for are left out.
    fn batches(&self, tree: &GroupTree, gone: &[PodId]) -> Option<Vec<Batch>> {
        let (snapshot, mut tasks) = (&*self.snapshot, self.job.ids().collect::<Vec<_>>());
        let pod = |id: PodId| &snapshot.pod(id).pod;
        tasks.sort_by_key(|&id| !pod(id).relations.affinity.is_empty());
        let (mut by_shape, mut batches) = (FxHashMap::default(), Vec::new());
        for alike in
            tasks.chunk_by(|&a, &b| tree.group_of(a) == tree.group_of(b) && pod(a).is_replica_of(pod(b)))
        {
            let shape = &pod(alike[0]).shape;
            if tasks.len() > MAX_TASKS || by_shape.len() > MAX_SHAPES {
                return None;
            }
            let (nodes, capacity): &(Vec<_>, usize) =
                by_shape.entry(Arc::as_ptr(shape)).or_insert_with(|| {
                    let views = snapshot
                        .nodes()
                        .map(|state| NodeView::new(snapshot, state, Rank::of(shape)).without(gone));
                    let views: Vec<_> =
                        views.filter(|view| filter::check_local(shape, view).is_ok()).collect();
                    (
                        views.iter().map(|view| view.state.id).collect(),
                        views.iter().map(|it| it.capacity_for(shape)).sum(),
                    )
                });
            if *capacity > 0 {
                batches.push(Batch {
                    tasks: alike[..alike.len().min(*capacity)].to_vec(),
                    nodes: nodes.clone(),
                });
            }
        }
        Some(batches)
    }

    /// Keeps each group that requires a level on the nodes that it has got, should a task be moved later.
    fn confine_to_plan(&mut self, tree: &GroupTree) {
        self.confinement.confine(ROOT, None);
        let mut groups: Vec<_> =
            (0..tree.groups.len()).filter(|&id| tree.groups[id].required.is_some()).collect();
        groups.sort_by_key(|&group| tree.upwards(Some(group)).count());
        for group in groups {
            let mut nodes = self.occupied_nodes(tree, group);
            nodes.sort_by_key(|&id| &self.snapshot.node(id).node.name);
            nodes.dedup();
            self.confinement.confine(group, Some(Domain::new(String::new(), nodes)));
        }
    }
}

impl Packing<'_, '_> {
    fn begin_batch(&mut self, batches: &[Batch]) -> bool {
        batches.first().is_some_and(|batch| self.place(batches, 0, &batch.nodes))
    }

    /// Tries the first batch's task at `index` on each of these nodes, and then does without the rest of that batch.
    fn place(&mut self, batches: &[Batch], index: usize, nodes: &[NodeId]) -> bool {
        let (batch, left) = (&batches[0], batches[0].tasks.len() - index);
        let Some(&task) = batch.tasks.get(index) else { return self.begin_batch(&batches[1..]) };
        if !self.spend(nodes.len() + self.tree.groups.len()) {
            return false;
        }
        // A replica that is placed can open a node to the next one only through topology spread.
        let is_spread = !self.cycle.snapshot.pod(task).pod.relations.spread.is_empty();
        let (feasible, capacity) = self.feasible(task, nodes);
        if !self.could_succeed_without(batch, if is_spread { 0 } else { left.saturating_sub(capacity) }) {
            return false;
        }
        if self.tree.groups_of(task).any(|group| !self.tree.is_met(group, &self.placed)) {
            for (position, &node) in feasible.iter().enumerate() {
                let mark = self.cycle.mark();
                if !self.spend(STEPS_PER_TRY) {
                    return false;
                }
                self.assume(task, node);
                let next_nodes = if is_spread { &batch.nodes } else { &feasible[position..] };
                if self.finish() || self.place(batches, index + 1, next_nodes) {
                    return true;
                }
                self.cycle.back_to(mark);
                for group in self.tree.groups_of(task) {
                    self.placed[group] -= 1;
                    self.anchors[group].pop();
                }
            }
        }
        self.count_possible(batch, -(left as isize));
        let found = self.tree.is_met(ROOT, &self.possible) && self.begin_batch(&batches[1..]);
        self.count_possible(batch, left as isize);
        found
    }

    /// The nodes that the task fits now, and how many of its replicas they hold at most.
    fn feasible(&self, task: PodId, nodes: &[NodeId]) -> (Vec<NodeId>, usize) {
        let snapshot = &*self.cycle.snapshot;
        let Ok(filters) = PreparedFilters::new(&snapshot.pod(task).pod, snapshot) else {
            return Default::default();
        };
        let mut levels = Vec::new();
        for group in self.tree.groups_of(task) {
            let Some(level) = &self.tree.groups[group].required else { continue };
            let mut domains: Vec<_> =
                self.anchors[group].iter().map(|&id| level.domain_of(&snapshot.node(id).node)).collect();
            domains.dedup();
            levels.push((level, domains));
        }
        let is_within = |view: &NodeView| {
            levels.iter().all(|(level, domains)| {
                let own = level.domain_of(view.node());
                own.is_some() && domains.iter().all(|domain| *domain == own)
            })
        };
        let views = nodes.iter().map(|&id| filters.view(snapshot.node(id)).without(self.gone));
        let views: Vec<_> = views.filter(|view| is_within(view) && filters.check(view).is_ok()).collect();
        let capacity = views.iter().map(|view| view.capacity_for(&filters.pod.shape)).sum();
        (views.iter().map(|view| view.state.id).collect(), capacity)
    }

    fn assume(&mut self, task: PodId, node: NodeId) {
        let steps =
            if self.allocation == Allocation::InTurn { self.pre_bind_steps(task, node) } else { None };
        self.cycle.assume(Assignment { steps: steps.unwrap_or_default(), ..Assignment::new(task, node) });
        for group in self.tree.groups_of(task) {
            self.placed[group] += 1;
            self.anchors[group].push(node);
        }
    }

    /// `None` if the task, which is nowhere, does not fit the node.
    fn pre_bind_steps(&self, task: PodId, node: NodeId) -> Option<Vec<PreBindStep>> {
        let snapshot = &*self.cycle.snapshot;
        let filters = PreparedFilters::new(&snapshot.pod(task).pod, snapshot).ok()?;
        let view = filters.view(snapshot.node(node));
        filters.check(&view).is_ok().then(|| filters.steps(&view, None))
    }

    /// Whether the job has its minimum, with no sub-group half started.
    fn finish(&mut self) -> bool {
        let is_whole =
            |group| self.placed[group] == self.running[group] || self.tree.is_met(group, &self.placed);
        self.tree.is_met(ROOT, &self.placed)
            && (0..self.tree.groups.len()).all(is_whole)
            && (self.allocation != Allocation::AtTheEnd || self.allocate_all())
    }

    /// Each task chooses with the later ones on their nodes, and the filters leave enough for those.
    fn allocate_all(&mut self) -> bool {
        let (savepoint, mut all_steps) = (self.cycle.snapshot.savepoint(), Vec::new());
        for Assignment { pod, node, .. } in self.cycle.plan.assignments.clone() {
            self.cycle.snapshot.set_place(pod, Place::Nowhere);
            let Some(steps) = self.spend(STEPS_PER_TRY).then(|| self.pre_bind_steps(pod, node)).flatten()
            else {
                self.cycle.snapshot.rollback_to(savepoint);
                return false;
            };
            self.cycle.snapshot.set_place(pod, Place::Assumed(node));
            let name = self.cycle.snapshot.node(node).node.name.clone();
            steps.iter().for_each(|step| self.cycle.snapshot.reserve(step, &name));
            all_steps.push(steps);
        }
        self.cycle
            .plan
            .assignments
            .iter_mut()
            .zip(all_steps)
            .for_each(|(assignment, steps)| assignment.steps = steps);
        true
    }

    fn could_succeed_without(&mut self, batch: &Batch, tasks: usize) -> bool {
        self.count_possible(batch, -(tasks as isize));
        let could = self.tree.is_met(ROOT, &self.possible);
        self.count_possible(batch, tasks as isize);
        could
    }

    fn count_possible(&mut self, batch: &Batch, change: isize) {
        for group in self.tree.groups_of(batch.tasks[0]) {
            self.possible[group] = self.possible[group].saturating_add_signed(change);
        }
    }

    fn spend(&mut self, steps: usize) -> bool {
        *self.steps = self.steps.saturating_sub(steps);
        *self.steps > 0 && !self.cycle.snapshot.work_budget.is_spent()
    }
}
