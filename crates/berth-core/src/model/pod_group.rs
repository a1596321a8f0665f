//! PodGroups, whichever API they come from, and the workloads that stand in for one.

use std::fmt;

use super::{LabelSelector, Name, Resources, Unsupported};
use crate::Time;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodGroup {
    pub uid: Name,
    pub minimums: Minimums,
    /// A sub-group comes after its parent.
    pub sub_groups: Vec<SubGroup>,
    /// What the gang needs in all, the pods that are yet to be created included.
    pub min_resources: Resources,
    /// The priority and preemption policy that its pods have in place of their own.
    pub priority: Option<i32>,
    pub never_preempts: bool,
    /// The queue that it names for its pods.
    pub queue: Option<Name>,
    /// Its CompositePodGroup.
    pub parent: Option<Name>,
    /// Its spec has changed since it was created, so the minimum may have been raised.
    pub was_edited: bool,
    pub unsupported: Option<Unsupported>,
    pub phase: GroupPhase,
}

/// What a gang or a sub-group needs in order to run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Minimums {
    pub members: usize,
    pub sub_groups: usize,
    pub topology: TopologyConstraint,
    /// `disruptionMode: all`: its members are evicted together or not at all.
    pub is_evicted_whole: bool,
}

impl Minimums {
    pub fn of_members(members: usize) -> Self {
        Self { members, ..Self::default() }
    }
}

/// A part of a gang. It has the pods whose role is its name, unless it has a selector.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SubGroup {
    pub name: Name,
    /// `None` for a part of the gang itself.
    pub parent: Option<Name>,
    pub selector: Option<LabelSelector>,
    pub minimums: Minimums,
    /// Its parent can run without it. It still starts whole or not at all.
    pub is_optional: bool,
    /// Its pods that have these labels form an optional sub-group for each combination of values.
    pub split_by: Option<(Vec<Name>, Minimums)>,
}

impl SubGroup {
    pub fn role(name: impl Into<Name>, min_members: usize) -> Self {
        Self { name: name.into(), minimums: Minimums::of_members(min_members), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TopologyConstraint {
    pub required: Option<Level>,
    pub preferred: Option<Level>,
}

impl TopologyConstraint {
    pub fn new(level: Level, is_required: bool) -> Self {
        match is_required {
            true => Self { required: Some(level), preferred: None },
            false => Self { required: None, preferred: Some(level) },
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A level of the topology, such as the racks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Label(Name),
    /// Volcano counts the levels from the tightest, which is tier 1.
    Tier(usize),
    /// A name of Volcano's or Koordinator's, such as `spine` or `BlockLayer`, with which the node label ends.
    Named(Name),
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Level::Tier(tier) => write!(f, "tier {tier}"),
            Level::Label(name) | Level::Named(name) => write!(f, "level {name}"),
        }
    }
}

/// How far a PodGroup's status says that it has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum GroupPhase {
    #[default]
    Unset,
    Pending,
    /// Volcano's `Inqueue`, for which operators wait before they create any pod.
    Admitted,
    /// Its minimum has been bound, or it has ended.
    Scheduled,
}

/// A Job, JobSet, LeaderWorkerSet, PyTorchJob, RayCluster or CompositePodGroup.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    /// The PodGroup that it amounts to.
    pub group: PodGroup,
    pub start_order: StartOrder,
    /// It has an annotation that asks for a gang.
    pub is_annotated: bool,
    /// How many pods a Job runs at a time.
    pub parallelism: usize,
    /// How many more of a Job's pods may be evicted before it fails. `None` if evictions do not count.
    pub failures_left: Option<usize>,
    /// When a Job's `activeDeadlineSeconds` run out.
    pub deadline: Option<Time>,
}

/// When a workload creates its pods. Waiting for those that come later would be a deadlock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StartOrder {
    #[default]
    Together,
    /// The workers are created once the leader has a node, or is ready.
    LeaderFirst,
    /// Some roles are created once others are ready or have finished.
    ByRole,
}
