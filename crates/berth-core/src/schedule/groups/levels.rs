//! Gives a gang's groups their levels, and adds a group for each set of members that must share a domain.

use std::{cmp::Reverse, collections::BTreeMap};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Group, GroupId, GroupTree, ROOT};
use crate::{
    model::{Name, Pod, PodTerm, Scope, TopologyConstraint},
    snapshot::{NodeLevel, PodId, Query, Snapshot},
};

/// How many of the members' pod affinity terms are read as levels. The filters enforce all of them in any case.
const MAX_TERMS: usize = 64;
/// Groups are followed by recursion.
const MAX_DEPTH: usize = 32;

/// A required and a preferred level.
type Levels = [Option<NodeLevel>; 2];

impl GroupTree {
    /// Fails with what a waiting member is told, if a required level cannot be honoured.
    pub fn add_levels(&mut self, member: &Pod, snapshot: &Snapshot) -> Result<(), String> {
        let members = self.groups[ROOT].pods.clone();
        for group in &mut self.groups {
            [group.required, group.preferred] = resolve(&group.minimums.topology, snapshot)?;
        }
        let mut sizes = self.counts(|_| true);
        let of_workload = snapshot.workload_of(member).map(|workload| &workload.group.minimums.topology);
        let of_workload =
            of_workload.filter(|&it| *it != self.groups[ROOT].minimums.topology && !it.is_empty());
        let of_workload = of_workload.map(|topology| (topology, members.clone()));
        for (topology, pods) in of_workload.into_iter().chain(annotated(&members, snapshot)) {
            if !self.enclose(&pods, resolve(topology, snapshot)?, &mut sizes)
                && let Some(level) = &topology.required
            {
                return Err(format!("the pods that require {level} cut across their gang's other groups"));
            }
        }
        for (levels, pods) in with_affinity(&members, snapshot) {
            self.enclose(&pods, levels, &mut sizes);
        }
        self.link(&members);
        Ok(())
    }

    /// Makes these pods a group with these levels. False if they are only part of some group, and go beyond it.
    /// `sizes` has the number of pods in each group.
    fn enclose(&mut self, pods: &[PodId], [required, preferred]: Levels, sizes: &mut Vec<usize>) -> bool {
        let mut shared = FxHashMap::<GroupId, usize>::default();
        for group in pods.iter().flat_map(|&id| self.groups_of(id)) {
            *shared.entry(group).or_default() += 1;
        }
        let has_all = |group: &GroupId| shared.get(group) == Some(&pods.len());
        let Some(outer) = pods.first().and_then(|&id| self.groups_of(id).find(has_all)) else { return true };
        let (group, is_whole) = (&mut self.groups[outer], sizes[outer] == pods.len());
        let is_free = |known: &Option<NodeLevel>, new: &Option<NodeLevel>| {
            known.is_none() || new.is_none() || known == new
        };
        if is_whole && is_free(&group.required, &required) && is_free(&group.preferred, &preferred) {
            group.required = group.required.take().or(required);
            group.preferred = group.preferred.take().or(preferred);
            return true;
        }
        let inner: Vec<_> =
            shared.keys().copied().filter(|&id| self.groups[id].parent == Some(outer)).collect();
        let splits_choice = !is_whole
            && self.groups[outer].minimums.sub_groups > 0
            && inner.iter().any(|&id| self.groups[id].is_optional);
        if splits_choice
            || inner.iter().any(|id| shared[id] < sizes[*id])
            || pods.iter().any(|&id| self.groups_of(id).count() > MAX_DEPTH)
        {
            return false;
        }
        let new = self.add(Group { parent: Some(outer), required, preferred, ..Group::default() });
        sizes.push(pods.len());
        if is_whole {
            self.groups[new].minimums.sub_groups =
                std::mem::take(&mut self.groups[outer].minimums.sub_groups);
        }
        for id in inner {
            self.groups[id].parent = Some(new);
        }
        for id in pods {
            self.group_of.entry(*id).and_modify(|group| *group = if *group == outer { new } else { *group });
        }
        true
    }
}

/// A preferred level that has no node label is only a wish that cannot be met.
fn resolve(
    TopologyConstraint { required, preferred }: &TopologyConstraint,
    snapshot: &Snapshot,
) -> Result<Levels, String> {
    let unknown = |level| {
        format!(
            "the gang requires topology {level}, which has no node label; list the nodes' labels in topology.levels \
             of berth's configuration"
        )
    };
    let required = required.as_ref().map(|level| snapshot.node_level(level).ok_or_else(|| unknown(level)));
    Ok([required.transpose()?, preferred.as_ref().and_then(|level| snapshot.node_level(level))])
}

/// The sets of members that their annotations keep together, the largest first.
fn annotated<'a>(members: &[PodId], snapshot: &'a Snapshot) -> Vec<(&'a TopologyConstraint, Vec<PodId>)> {
    let gang = |id: PodId| snapshot.pod(id).pod.gang.iter().flat_map(|gang| &gang.topology);
    let mut last_indexes = FxHashMap::<&Name, usize>::default();
    for (scope, _) in members.iter().flat_map(|&id| gang(id)) {
        if let Scope::Slice { pod_set, index, .. } = scope {
            last_indexes.entry(pod_set).and_modify(|last| *last = *index.max(last)).or_insert(*index);
        }
    }
    let mut sets = BTreeMap::<_, Vec<PodId>>::new();
    for &id in members {
        for (scope, topology) in gang(id) {
            let part = match scope {
                Scope::Gang => None,
                Scope::PodSet(name) => Some((name, None)),
                Scope::Slice { pod_set, job, size: None, .. } => Some((pod_set, Some((0, *job)))),
                Scope::Slice { pod_set, job, index, size: Some(size) } => {
                    let parallelism = snapshot.job_of(&snapshot.pod(id).pod).map(|(_, job)| job.parallelism);
                    let per_job = parallelism.unwrap_or(0).max(last_indexes[pod_set].saturating_add(1));
                    Some((pod_set, Some((*size, job.saturating_mul(per_job).saturating_add(*index) / size))))
                }
            };
            sets.entry((part, topology)).or_default().push(id);
        }
    }
    let whole_or_part = |((part, topology), pods): ((Option<_>, _), _)| {
        (topology, if part.is_none() { members.to_vec() } else { pods })
    };
    let mut sets: Vec<_> = sets.into_iter().map(whole_or_part).collect();
    sets.sort_by_key(|(_, pods)| Reverse(pods.len()));
    sets
}

/// The sets of members that pod affinity to each other keeps together, the largest first. The first member to be
/// placed would otherwise choose the domain for all.
fn with_affinity(members: &[PodId], snapshot: &Snapshot) -> Vec<(Levels, Vec<PodId>)> {
    let terms_of = |id: PodId| {
        let relations = &snapshot.pod(id).pod.relations;
        let preferred =
            relations.preferred.iter().filter(|(weight, _)| *weight > 0).map(|(_, term)| (term, false));
        relations.affinity.iter().map(|term| (term, true)).chain(preferred)
    };
    let mut seen = FxHashSet::default();
    let terms = members.iter().flat_map(|&id| terms_of(id)).filter(|&term| seen.insert(term)).take(MAX_TERMS);
    let set_of = |(term, is_required): (&PodTerm, bool)| {
        // A partner that runs already leads the members to its domain, and there may be several such domains.
        let partners = Query::any_matching(&term.pods);
        if snapshot.residents_matching(&partners).any(|id| snapshot.pod(id).pod.deletion.is_none()) {
            return None;
        }
        let is_selected = |id: &PodId| snapshot.selects(&term.pods, &snapshot.pod(*id).pod);
        let mut pods = members.to_vec();
        pods.retain(|&id| terms_of(id).any(|other| other == (term, is_required)));
        if !pods.iter().any(is_selected) {
            pods.push(members.iter().copied().find(is_selected)?);
        }
        let level = Some(NodeLevel::of_label(&term.topology_key));
        (pods.len() > 1).then_some((if is_required { [level, None] } else { [None, level] }, pods))
    };
    let mut sets: Vec<_> = terms.filter_map(set_of).collect();
    sets.sort_by_key(|(_, pods)| Reverse(pods.len()));
    sets
}
