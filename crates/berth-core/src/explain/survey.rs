//! Every node's obstacles, gathered into a few groups of similar nodes.

use std::{cmp::Reverse, collections::BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Cause, Group, Obstacle, OtherPod, Relief, Sample, Survey};
use crate::{
    plugins::filter::{Finding, NodeView, PreparedFilters},
    schedule::TaskView,
    snapshot::{NodeId, PodId, Snapshot},
};

/// Half of the groups shown are the nearest to fitting, and half the largest.
const MAX_GROUPS: usize = 8;
const MAX_NAMES: usize = 3;
const MAX_NEAREST: usize = 3;
/// How many obstacles are shown for the nodes that are in no group.
const MAX_COMMON_OBSTACLES: usize = 6;
/// The distance that an obstacle adds, unless it is a resource shortage.
const STEP: i128 = 1_000_000;

/// A node that the pod does not fit.
pub struct Miss {
    pub node: NodeId,
    pub findings: Vec<Finding>,
    /// The pods in its way that it has a ground to evict, or that are leaving.
    pub removable: Vec<PodId>,
    /// How far it is from fitting.
    distance: i128,
}

pub struct Misses {
    /// The nearest first, within each group and among them.
    pub groups: Vec<Vec<Miss>>,
    pub relief: Relief,
}

impl Misses {
    pub fn find(task: &TaskView) -> Self {
        let (mut misses, mut relief) = (Vec::new(), Relief::default());
        for state in task.filters.snapshot.nodes() {
            let view = task.filters.view(state);
            let findings = task.filters.findings(&view);
            if !findings.is_empty() {
                let (removable, distance) = (removable(task, &view), findings.iter().map(distance).sum());
                let miss = Miss { node: state.id, findings, removable, distance };
                relief.count(&miss, &task.filters, &view);
                misses.push(miss);
            }
        }
        misses.sort_by_key(|miss| miss.distance);
        let causes =
            |miss: &Miss| miss.findings.iter().map(|finding| finding.cause.clone()).collect::<Vec<_>>();
        Self { groups: grouped(misses, causes), relief }
    }

    pub fn survey(&self, snapshot: &Snapshot) -> Survey {
        let mut groups: Vec<_> = self.groups.iter().collect();
        if groups.len() > MAX_GROUPS {
            groups[MAX_GROUPS / 2..].sort_by_key(|group| Reverse(group.len()));
        }
        let rest = groups.split_off(groups.len().min(MAX_GROUPS));
        let other_nodes = (!rest.is_empty()).then(|| {
            let mut group = summary(rest.into_iter().flatten(), snapshot);
            group.obstacles.sort_by_key(|obstacle| Reverse(obstacle.nodes));
            group.obstacles.truncate(MAX_COMMON_OBSTACLES);
            group
        });
        let mut nearest: Vec<_> = self.groups.iter().take(MAX_NEAREST).flatten().collect();
        nearest.sort_by_key(|miss| miss.distance);
        Survey {
            groups: groups.into_iter().map(|group| summary(group, snapshot)).collect(),
            other_nodes,
            nearest: nearest.into_iter().take(MAX_NEAREST).map(|miss| summary([miss], snapshot)).collect(),
        }
    }
}

impl Relief {
    fn count(&mut self, miss: &Miss, filters: &PreparedFilters, view: &NodeView) {
        let nodes = if miss.findings.iter().any(|finding| !finding.resolvable) {
            &mut self.incurable
        } else if miss.removable.is_empty() {
            &mut self.no_victims
        } else if filters.could_be_cleared(view, &miss.removable).is_err() {
            &mut self.not_enough
        } else {
            &mut self.enough
        };
        nodes.count += 1;
        if nodes.count <= MAX_NAMES {
            nodes.first.push(view.node().name.clone());
        }
    }
}

fn removable(TaskView { filters, policy, .. }: &TaskView, view: &NodeView) -> Vec<PodId> {
    let is_removable = |&id: &PodId| {
        let state = filters.snapshot.pod(id);
        (policy.has_ground(state) && !state.pod.mirror) || policy.leaves_in(state).is_some()
    };
    filters.in_the_way(view).filter(is_removable).collect()
}

/// A node that is merely full is nearest, then one that breaks a rule, then one that is too small or outside the pool.
fn distance(finding: &Finding) -> i128 {
    let lacking = |needs: i128| (needs - finding.amount.unwrap_or(0)).saturating_mul(STEP) / needs.max(1);
    match finding.cause {
        Cause::Insufficient { needs, .. } => lacking(needs) / 3,
        Cause::TooSmall { needs, .. } => STEP + 2 * lacking(needs),
        Cause::OutsidePool => 3 * STEP,
        _ => STEP,
    }
}

/// Groups are in order of first appearance, and each keeps the order of its items.
fn grouped<T, K: Eq + std::hash::Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let (mut groups, mut indexes) = (Vec::<Vec<T>>::new(), FxHashMap::default());
    for item in items {
        let index = *indexes.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(index + 1), Vec::new);
        groups[index].push(item);
    }
    groups
}

fn summary<'a>(misses: impl IntoIterator<Item = &'a Miss>, snapshot: &Snapshot) -> Group {
    let misses: Vec<_> = misses.into_iter().collect();
    let findings = misses.iter().flat_map(|miss| miss.findings.iter().map(|finding| (miss.node, finding)));
    let by_cause = grouped(findings, |&(_, finding)| &finding.cause);
    Group {
        nodes: sample(misses.iter().map(|miss| snapshot.node(miss.node).node.name.clone())),
        obstacles: by_cause.iter().map(|same| obstacle(same, snapshot)).collect(),
    }
}

/// Merges one or more findings that have the same cause.
fn obstacle(same: &[(NodeId, &Finding)], snapshot: &Snapshot) -> Obstacle {
    let (cause, findings) = (same[0].1.cause.clone(), || same.iter().map(|(_, finding)| finding));
    let amounts = || findings().filter_map(|finding| finding.amount);
    let values: BTreeSet<_> = findings().filter_map(|finding| finding.value.clone()).collect();
    let holds = |id: PodId| match &cause {
        Cause::Insufficient { resource, .. } => Some(snapshot.pod(id).pod.shape.requests.get(resource)),
        _ => None,
    };
    let (mut seen, mut pods) = (FxHashSet::default(), Vec::new());
    for finding in findings() {
        let from = pods.len();
        pods.extend(finding.pods.iter().copied().filter(|&id| seen.insert(id)));
        // Only the first few are shown, so the rest need no order.
        if from < MAX_NAMES {
            pods[from..].sort_by_key(|&id| (Reverse(holds(id)), &snapshot.pod(id).pod.key));
        }
    }
    let is_label = matches!(cause, Cause::NodeSelector(_) | Cause::NodeAffinity(_));
    Obstacle {
        nodes: same.chunk_by(|a, b| a.0 == b.0).count(),
        range: amounts().min().zip(amounts().max()).map(Into::into),
        found: sample(values.into_iter()),
        absent: is_label && findings().any(|finding| finding.value.is_none()),
        pods: sample(pods.into_iter().map(|id| OtherPod { holds: holds(id), ..OtherPod::new(id, snapshot) })),
        cause,
    }
}

pub fn sample<T>(items: impl ExactSizeIterator<Item = T>) -> Sample<T> {
    Sample { count: items.len(), first: items.take(MAX_NAMES).collect() }
}
