//! The domains that a group of a gang may be in, in the order in which they are worth trying.

use std::{cmp::Reverse, rc::Rc};

use rustc_hash::FxHashMap;

use super::{
    Job, SchedulingCycle, Task,
    assign::{Goal, Step},
    groups::{GroupId, GroupTree},
    preempt::{self, Cost},
};
use crate::{
    model::Pod,
    plugins::filter::{self, NodeView},
    policy::Rank,
    snapshot::{Domain, NodeId, NodeLevel, Place, PodId, Snapshot},
};

/// What it costs of the budget of work to count one node's room.
const STEPS_PER_NODE: usize = 4;

/// The domain that each group is being tried in.
#[derive(Clone)]
pub struct Confinement<'a> {
    tree: Option<&'a GroupTree>,
    domains: Vec<Option<Rc<Domain>>>,
    /// Where each task stands in the job.
    positions: Option<Rc<FxHashMap<PodId, usize>>>,
    /// The group that fell short last.
    pub stuck: Option<GroupId>,
}

impl<'a> Confinement<'a> {
    pub fn new(job: &'a Job) -> Self {
        let tree = job.groups.as_ref();
        let positions = tree.map(|_| Rc::new(job.ids().zip(0..).collect()));
        Self { tree, domains: vec![None; tree.map_or(0, |tree| tree.groups.len())], positions, stuck: None }
    }

    pub fn position(&self, task: PodId) -> Option<usize> {
        self.positions.as_ref()?.get(&task).copied()
    }

    /// Also frees the group's sub-groups of the domains that they were last tried in.
    pub fn confine(&mut self, group: GroupId, domain: Option<Rc<Domain>>) {
        self.domains[group] = domain;
        for &child in
            self.tree.iter().copied().flat_map(|tree| &tree.groups[group].children).collect::<Vec<_>>()
        {
            self.confine(child, None);
        }
    }

    pub fn domain_of(&self, task: PodId) -> Option<&Domain> {
        self.innermost(self.tree?.group_of(task)).map(Rc::as_ref)
    }

    fn innermost(&self, group: Option<GroupId>) -> Option<&Rc<Domain>> {
        self.tree?.upwards(group).find_map(|group| self.domains[group].as_ref())
    }

    pub fn is_stuck(&self, task: PodId) -> bool {
        self.tree.is_some_and(|tree| tree.groups_of(task).any(|group| Some(group) == self.stuck))
    }

    /// What it costs of the budget of work to look for one task's node. With no domain there is one try, which is free.
    pub fn steps_for(&self, task: PodId) -> usize {
        self.domain_of(task).map_or(0, |domain| 200 + STEPS_PER_NODE * domain.node_ids.len().min(256))
    }
}

/// The members that a group has most of. Domains are compared by their room for these.
struct Replicas {
    first: PodId,
    count: usize,
    /// How many of them must get a node, even if all the other tasks do.
    needed: usize,
}

/// A group's domains, measured by how many of its replicas fit their free room.
pub struct FreeRoom {
    capacities: FxHashMap<NodeId, usize>,
    /// The domains of the preferred level, then of each wider one, and last those of the required level.
    by_level: Vec<Vec<Rc<Domain>>>,
    has_required_level: bool,
    /// The levels by which a domain is divided further.
    sub_levels: Vec<NodeLevel>,
    /// The nodes that the tasks are nominated to or have reserved, and those on which other members run.
    claimed: Vec<NodeId>,
    occupied: Vec<NodeId>,
    replicas: usize,
    needed: usize,
}

impl<'a> SchedulingCycle<'a> {
    pub(super) fn free_room(&self, step: Step<'a>) -> FreeRoom {
        let (snapshot, group) = (&*self.snapshot, &step.tree.groups[step.group]);
        let (allowed, replicas) = (self.allowed_domains(step), self.replicas(step));
        let nodes = || allowed.iter().flat_map(|domain| &domain.node_ids);
        _ = snapshot.work_budget.spend(STEPS_PER_NODE * nodes().count());
        let capacity = |&id: &NodeId| {
            let shape = &snapshot.pod(replicas.as_ref()?.first).pod.shape;
            let view = NodeView::new(snapshot, snapshot.node(id), Rank::of(shape));
            filter::check_local(shape, &view).is_ok().then(|| (id, view.capacity_for(shape)))
        };
        let mut sub_levels = snapshot.levels();
        let position = group.preferred.as_ref().map(|preferred| {
            sub_levels.iter().position(|level| level == preferred).unwrap_or_else(|| {
                sub_levels.push(preferred.clone());
                sub_levels.len() - 1
            })
        });
        let split =
            |level: &NodeLevel| allowed.iter().flat_map(|it| level.split(&it.node_ids, snapshot)).collect();
        let preferred = position.iter().flat_map(|&position| sub_levels[..=position].iter().rev());
        FreeRoom {
            capacities: nodes().filter_map(capacity).collect(),
            by_level: preferred.map(split).chain([allowed.clone()]).collect(),
            has_required_level: group.required.is_some(),
            sub_levels,
            claimed: self.claimed_nodes(step),
            occupied: self.occupied_nodes(step.tree, step.group),
            replicas: replicas.as_ref().map_or(0, |it| it.count),
            needed: replicas.map_or(0, |it| it.needed),
        }
    }

    /// The domains that could hold the group, each with a cost that no plan in it can be below. One that the group
    /// has claimed already comes first, and so wins a tie.
    pub(super) fn domains_by_lower_bound(
        &mut self,
        allowed: Vec<Rc<Domain>>,
        step: Step<'a>,
    ) -> Vec<(Cost, Rc<Domain>)> {
        let claimed = self.claimed_nodes(step);
        let Some(Replicas { first, needed, .. }) = self.replicas(step) else { return Vec::new() };
        let (snapshot, pod) = (&*self.snapshot, &self.snapshot.pod(first).pod);
        let mut bounded = Vec::new();
        for domain in allowed {
            _ = snapshot.work_budget.spend(STEPS_PER_NODE * domain.node_ids.len());
            let is_claimed = claimed.iter().any(|&node| domain.contains(node));
            let capacities = domain.node_ids.iter().map(|&id| (id, capacity_when_empty(pod, id, snapshot)));
            let capacities: Vec<_> = capacities.filter(|&(_, capacity)| capacity > 0).collect();
            let lower_bound = match step.goal {
                _ if capacities.iter().map(|(_, capacity)| capacity).sum::<usize>() < needed => None,
                Goal::Victims { .. } if !is_claimed => {
                    let policy = self.policy.of_task(pod);
                    preempt::lower_bound_for_replicas(
                        pod,
                        needed,
                        &capacities,
                        policy,
                        snapshot,
                        self.planner_cache,
                    )
                }
                _ => Some(Cost::default()),
            };
            bounded.extend(lower_bound.map(|lower_bound| (!is_claimed, lower_bound, domain)));
        }
        bounded.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
        bounded.into_iter().map(|(_, lower_bound, domain)| (lower_bound, domain)).collect()
    }

    /// The domain that the group's first nominee is in, while victims are looked for.
    pub(super) fn nominated_domain(&self, allowed: &[Rc<Domain>], step: Step<'a>) -> Option<Rc<Domain>> {
        let mut tasks = self.tasks_of(step.tree, step.group).filter(|_| step.goal != Goal::Reservation);
        let node = tasks.find_map(|task| task.before.nominated_to())?;
        allowed.iter().find(|domain| domain.contains(node)).cloned()
    }

    /// The domains of the group's required level within its parent's domain, or else that domain itself. A group
    /// that has members on nodes stays where they are.
    pub(super) fn allowed_domains(&self, Step { tree, group, .. }: Step) -> Vec<Rc<Domain>> {
        let outer = self.confinement.innermost(tree.groups[group].parent).cloned();
        let nodes = outer.as_ref().map_or(self.snapshot.node_ids(), |outer| &outer.node_ids);
        let Some(level) = &tree.groups[group].required else {
            return vec![Domain::new(
                outer.as_ref().map(|it| it.name.clone()).unwrap_or_default(),
                nodes.to_vec(),
            )];
        };
        let (occupied, mut domains) = (self.occupied_nodes(tree, group), level.split(nodes, &self.snapshot));
        domains.retain(|domain| occupied.iter().all(|&node| domain.contains(node)));
        if domains.is_empty() {
            domains.push(Domain::new(level.label.to_string(), Vec::new()));
        }
        domains
    }

    /// The nodes of the group's members that have one or are nominated to one. A victim may yet be spared, so it
    /// counts until it terminates.
    pub(super) fn occupied_nodes(&self, tree: &GroupTree, group: GroupId) -> Vec<NodeId> {
        let places = tree.groups[group].pods.iter().map(|&id| self.snapshot.pod(id).place);
        let nodes = places.filter(|place| !matches!(place, Place::Reserved(_))).filter_map(Place::node);
        nodes.filter(|&node| self.snapshot.existing_node(node).is_some()).collect()
    }

    fn claimed_nodes(&self, step: Step<'a>) -> Vec<NodeId> {
        self.tasks_of(step.tree, step.group).filter_map(|task| task.before.node()).collect()
    }

    fn replicas(&self, step: Step<'a>) -> Option<Replicas> {
        let tasks: Vec<&Task> = self.tasks_of(step.tree, step.group).collect();
        let shape = |task: &Task| &self.snapshot.pod(task.id).pod.shape;
        let most = tasks.chunk_by(|a, b| shape(a) == shape(b)).min_by_key(|alike| Reverse(alike.len()))?;
        let needed = step.wanted.at_least.saturating_sub(tasks.len() - most.len());
        Some(Replicas { first: most[0].id, count: most.len(), needed })
    }
}

/// How many replicas of the pod the node would hold if no other pod were on it.
fn capacity_when_empty(pod: &Pod, node: NodeId, snapshot: &Snapshot) -> usize {
    let state = snapshot.node(node);
    let copies =
        pod.shape.requests.iter().map(|(resource, request)| state.allocatable.get(resource) / request);
    copies.min().unwrap_or(1).clamp(0, 1 << 20) as usize
}

impl FreeRoom {
    fn capacity(&self, nodes: &[NodeId]) -> usize {
        nodes.iter().filter_map(|node| self.capacities.get(node)).sum()
    }

    /// Within each level, the tightest fit comes first. Room for the surplus members too counts for more than that.
    pub fn domains_with_room(&self) -> Vec<Rc<Domain>> {
        let mut ordered = Vec::new();
        for (level, domains) in self.by_level.iter().enumerate() {
            for domain in domains {
                let (capacity, lacks) = (self.capacity(&domain.node_ids), |nodes: &[NodeId]| {
                    !nodes.iter().any(|&it| domain.contains(it))
                });
                let is_last = level + 1 == self.by_level.len();
                // A preferred domain is of use to a running gang only if the gang is in it.
                if capacity >= self.needed && (is_last || self.occupied.is_empty() || !lacks(&self.occupied))
                {
                    let fit = (self.replicas.saturating_sub(capacity), capacity);
                    ordered.push(((level, lacks(&self.claimed), fit), domain.clone()));
                }
            }
        }
        ordered.sort_by_key(|&(order, _)| order);
        ordered.into_iter().map(|(_, domain)| domain).collect()
    }

    /// `None` if the group requires no level.
    pub fn nearest_to_fitting(&self) -> Option<Rc<Domain>> {
        let domains = self.by_level.last().filter(|_| self.has_required_level)?;
        domains.iter().min_by_key(|domain| Reverse(self.capacity(&domain.node_ids))).cloned()
    }

    /// The part of a domain that holds the replicas in the fewest sub-domains. `None` if there is no smaller part,
    /// or the tasks have nodes to go to.
    pub fn fewest_sub_domains(&self, domain: &Domain, snapshot: &Snapshot) -> Option<Rc<Domain>> {
        let mut nodes = Vec::new();
        self.take(&domain.node_ids, &self.sub_levels, self.replicas, snapshot, &mut nodes);
        nodes.sort_by_key(|&id| &snapshot.node(id).node.name);
        (nodes.len() < domain.node_ids.len() && self.claimed.is_empty())
            .then(|| Domain::new(domain.name.clone(), nodes))
    }

    /// Takes the roomiest sub-domains, until one holds all the rest: then it takes the tightest such.
    fn take(
        &self,
        nodes: &[NodeId],
        levels: &[NodeLevel],
        mut wanted: usize,
        snapshot: &Snapshot,
        taken: &mut Vec<NodeId>,
    ) {
        let Some((level, narrower)) = levels.split_first() else { return taken.extend(nodes) };
        let mut parts: Vec<_> =
            level.split(nodes, snapshot).into_iter().map(|it| (self.capacity(&it.node_ids), it)).collect();
        if parts.is_empty() {
            return self.take(nodes, narrower, wanted, snapshot, taken);
        }
        parts.sort_by_key(|&(capacity, _)| Reverse(capacity));
        for (position, (capacity, part)) in parts.iter().enumerate() {
            if *capacity >= wanted {
                let enough = parts[position..].iter().filter(|(capacity, _)| *capacity >= wanted);
                let is_apart = |part: &Domain| !self.occupied.iter().any(|&node| part.contains(node));
                let last = enough
                    .min_by_key(|(capacity, part)| (is_apart(part), *capacity))
                    .map_or(part, |(_, it)| it);
                return self.take(&last.node_ids, narrower, wanted, snapshot, taken);
            }
            taken.extend(&part.node_ids);
            wanted -= capacity;
        }
    }
}
