//! A gang as a tree of groups. Each has a minimum, and may have a level of the topology to stay within.
//!
//! [`minimums`] builds the tree from the PodGroup, and [`levels`] adds the groups that only share a domain.
//! [`surplus`] reads from it which members a running gang can spare.

mod levels;
mod minimums;
mod surplus;

use rustc_hash::FxHashMap;

pub use self::surplus::{Surplus, SurplusTaken};
use crate::{
    model::{Minimums, Name},
    snapshot::{NodeLevel, PodId},
};

/// An index into [`GroupTree::groups`].
pub type GroupId = usize;

/// The whole gang.
pub const ROOT: GroupId = 0;

#[derive(Default)]
pub struct Group {
    /// Empty unless the PodGroup names it.
    pub name: Name,
    pub parent: Option<GroupId>,
    pub children: Vec<GroupId>,
    /// Its pods and those of its sub-groups.
    pub pods: Vec<PodId>,
    pub minimums: Minimums,
    /// Its parent can run without it.
    pub is_optional: bool,
    pub required: Option<NodeLevel>,
    pub preferred: Option<NodeLevel>,
}

pub struct GroupTree {
    pub groups: Vec<Group>,
    /// The innermost group of each member that is not terminating.
    group_of: FxHashMap<PodId, GroupId>,
}

impl GroupTree {
    pub fn group_of(&self, pod: PodId) -> Option<GroupId> {
        self.group_of.get(&pod).copied()
    }

    /// The group, its parent, and so on up to the root.
    pub fn upwards(&self, group: Option<GroupId>) -> impl Iterator<Item = GroupId> {
        std::iter::successors(group, |&group| self.groups[group].parent)
    }

    pub fn groups_of(&self, pod: PodId) -> impl Iterator<Item = GroupId> {
        self.upwards(self.group_of(pod))
    }

    /// For each group, how many of its pods are `present`.
    pub fn counts(&self, present: impl Fn(PodId) -> bool) -> Vec<usize> {
        self.groups.iter().map(|group| group.pods.iter().filter(|&&id| present(id)).count()).collect()
    }

    /// How many more pods the group needs at least, if `count` tells how many each group has.
    pub fn lacking(&self, group: GroupId, count: &impl Fn(GroupId) -> usize) -> usize {
        let Group { children, minimums, .. } = &self.groups[group];
        let (mut for_children, mut optional, mut wanted) = (0usize, Vec::new(), minimums.sub_groups);
        for &child in children {
            if !self.groups[child].is_optional {
                for_children = for_children.saturating_add(self.lacking(child, count));
            } else if minimums.sub_groups > 0 {
                optional.push(self.lacking(child, count));
            }
        }
        optional.sort_unstable();
        for lacking in optional.into_iter().take(wanted) {
            (for_children, wanted) = (for_children.saturating_add(lacking), wanted - 1);
        }
        // A sub-group that does not exist yet is one more pod than the gang has, whatever its size.
        let absent = if wanted > 0 { self.groups[group].pods.len() + 1 } else { 0 };
        for_children.max(absent).max(minimums.members.saturating_sub(count(group)))
    }

    pub fn is_met(&self, group: GroupId, counts: &[usize]) -> bool {
        self.lacking(group, &|group| counts[group]) == 0
    }

    /// Makes the gang's minimum include an optional group.
    pub fn require(&mut self, group: GroupId) {
        for id in self.upwards(Some(group)).collect::<Vec<_>>() {
            let Group { parent: Some(parent), is_optional: true, .. } = self.groups[id] else { continue };
            self.groups[id].is_optional = false;
            self.groups[parent].minimums.sub_groups =
                self.groups[parent].minimums.sub_groups.saturating_sub(1);
        }
    }

    pub fn has_levels(&self) -> bool {
        self.groups.iter().any(|group| group.required.is_some() || group.preferred.is_some())
    }

    fn add(&mut self, group: Group) -> GroupId {
        self.groups.push(group);
        self.groups.len() - 1
    }

    /// Fills in each group's `children` and `pods`, given the gang's `members` in their order.
    fn link(&mut self, members: &[PodId]) {
        for group in &mut self.groups {
            (group.children, group.pods) = Default::default();
        }
        for id in 0..self.groups.len() {
            if let Some(parent) = self.groups[id].parent {
                self.groups[parent].children.push(id);
            }
        }
        for &pod in members {
            let mut next = self.group_of(pod);
            while let Some(group) = next {
                self.groups[group].pods.push(pod);
                next = self.groups[group].parent;
            }
        }
    }
}
