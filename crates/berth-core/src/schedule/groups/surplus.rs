//! Which members a running gang can do without.

use super::{GroupId, GroupTree};
use crate::snapshot::PodId;

/// A member that the gang can spare, or a sub-group that it can spare only whole.
pub struct Surplus {
    pub pods: Vec<PodId>,
    pub draws: Vec<SurplusTaken>,
}

/// What the loss of some members takes out of what one group has above its minimum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SurplusTaken {
    /// The group, and whether this counts its sub-groups rather than its pods.
    pub on: (GroupId, bool),
    pub amount: usize,
    pub allowed: usize,
}

impl GroupTree {
    /// The least that must go with a pod for the rest of its gang to keep running. `None` if that is all of it.
    /// `counts` has the number of running pods in each group.
    pub fn surplus_with(
        &self,
        pod: PodId,
        counts: &[usize],
        is_running: impl Fn(PodId) -> bool,
    ) -> Option<Surplus> {
        self.group_of(pod)?;
        // `unit` is the group that goes whole, and `None` while the pod can go alone.
        let (mut unit, mut draws): (Option<GroupId>, _) = (None, Vec::new());
        for id in self.groups_of(pod) {
            let group = &self.groups[id];
            let above = counts[id].saturating_sub(group.minimums.members);
            let allowed = if group.minimums.is_evicted_whole { 0 } else { above };
            draws.push(SurplusTaken {
                on: (id, false),
                amount: unit.map_or(1, |unit| counts[unit]),
                allowed,
            });
            if let Some(child) = unit.map(|unit| &self.groups[unit]).filter(|child| child.parent == Some(id))
            {
                let is_choice =
                    |&&other: &&GroupId| self.groups[other].is_optional && self.is_met(other, counts);
                let allowed = match group.minimums.sub_groups {
                    _ if !child.is_optional => 0,
                    0 => usize::MAX,
                    min => group.children.iter().filter(is_choice).count().saturating_sub(min),
                };
                draws.push(SurplusTaken { on: (id, true), amount: 1, allowed });
            }
            if draws.iter().any(|draw| draw.amount > draw.allowed) {
                group.parent?;
                unit = Some(id);
                draws.clear();
            }
        }
        let mut pods = unit.map_or_else(|| vec![pod], |unit| self.groups[unit].pods.clone());
        pods.retain(|&id| is_running(id));
        Some(Surplus { pods, draws })
    }
}
