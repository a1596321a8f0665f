//! What deciding a job gives.

use rustc_hash::FxHashSet;

use super::{
    diagnosis::Diagnosis,
    preempt::{Cost, Earlier, Victim},
};
use crate::{
    model::Key,
    protocol::EvictionReason,
    snapshot::{NodeId, PodId, PreBindStep},
};

pub enum Decision {
    /// The plan's room is free now.
    Bind(Plan),
    /// The plan's room will be free once pods have left. The diagnosis says why the job cannot run yet.
    Nominate(Plan, Diagnosis),
    /// The job waits. The plan, which may be empty, is the room to reserve for it meanwhile.
    Wait(Plan, Diagnosis),
    /// These claims of the job's pods are allocated on nodes that have no room, and nobody else uses them.
    Deallocate(Vec<(PodId, Key)>, Diagnosis),
}

impl Decision {
    /// Why the job cannot run now.
    pub fn diagnosis(&self) -> Option<&Diagnosis> {
        match self {
            Self::Bind(_) => None,
            Self::Nominate(_, diagnosis) | Self::Wait(_, diagnosis) | Self::Deallocate(_, diagnosis) => {
                Some(diagnosis)
            }
        }
    }
}

/// A node for enough of a job's tasks.
#[derive(Default)]
pub struct Plan {
    pub assignments: Vec<Assignment>,
}

/// A task's node, and what it takes to have it.
#[derive(Clone)]
pub struct Assignment {
    pub pod: PodId,
    pub node: NodeId,
    pub steps: Vec<PreBindStep>,
    /// The pods whose reserved room it may use.
    pub backfills: Vec<PodId>,
    /// The victims that are yet to be evicted.
    pub victims: Vec<Victim>,
    /// The cost of waiting for pods that are leaving anyway, or for the room that a reservation lacks.
    pub wait: Cost,
    /// False for a nomination that stands as it was.
    pub new: bool,
}

impl Plan {
    pub fn cost(&self) -> Cost {
        self.cost_from(0)
    }

    /// The cost of the assignments from this position on.
    pub fn cost_from(&self, first: usize) -> Cost {
        let assignments = &self.assignments[first..];
        let victims = assignments.iter().flat_map(|assignment| &assignment.victims);
        assignments.iter().map(|assignment| &assignment.wait).chain(victims.map(|victim| &victim.cost)).sum()
    }

    pub fn is_new(&self) -> bool {
        self.assignments.iter().any(|assignment| assignment.new)
    }

    pub fn victim_pods(&self) -> impl Iterator<Item = PodId> {
        self.assignments.iter().flat_map(Assignment::victim_pods)
    }

    /// What its victims mean for those of a further task.
    pub fn earlier(&self) -> Earlier {
        let distinct: FxHashSet<_> = self.victims().filter_map(|victim| victim.reclaimed.as_ref()).collect();
        let moved = self.victims().filter(|victim| victim.reason == EvictionReason::Consolidation);
        Earlier {
            reclaimed: distinct.into_iter().cloned().collect(),
            moved: moved.flat_map(|it| &it.pods).copied().collect(),
        }
    }

    pub fn victims(&self) -> impl Iterator<Item = &Victim> {
        self.assignments.iter().flat_map(|assignment| &assignment.victims)
    }

    /// The victims that no earlier plan for the job had.
    pub fn new_victim_pods(&self) -> impl Iterator<Item = PodId> {
        self.assignments.iter().filter(|assignment| assignment.new).flat_map(Assignment::victim_pods)
    }
}

impl Assignment {
    pub fn new(pod: PodId, node: NodeId) -> Self {
        Self {
            pod,
            node,
            steps: Vec::new(),
            backfills: Vec::new(),
            victims: Vec::new(),
            wait: Cost::default(),
            new: true,
        }
    }

    pub fn victim_pods(&self) -> impl Iterator<Item = PodId> {
        self.victims.iter().flat_map(|victim| &victim.pods).copied()
    }
}
