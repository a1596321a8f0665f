//! Consolidation: running pods are moved, so that a job fits where free room is scattered. The planner chooses them like any
//! victims, and this gives each the place that is held for its replacement.

use super::{
    Job,
    cycle::SchedulingCycle,
    preempt::{self, Destinations},
};
use crate::{
    Config,
    plugins::filter::PreparedFilters,
    policy::{Displaceable, Ground, Policy},
    snapshot::{NodeId, Place, PodId, PodState, Snapshot},
};

/// The pods that may be moved for the job. One that `is_borrowing` moves only those of its own queue.
pub fn movable(
    job: &Job,
    policy: &Policy,
    is_borrowing: bool,
    config: &Config,
    snapshot: &Snapshot,
    cache: &mut preempt::Cache,
) -> Displaceable {
    let may_move = |state: &&PodState| {
        let pod = &state.pod;
        // Only berth gives a replacement its held place. A gang would restart whole, and a claim's devices cannot be held.
        let comes_back = pod.controller.is_some()
            && !pod.belongs_to_its_node()
            && !config.is_foreign(pod)
            && pod.gang.is_none()
            && pod.device_claims.is_empty()
            && snapshot.job_of(pod).is_none_or(|(_, job)| job.failures_left != Some(0));
        comes_back
            && state.leaves_by().is_none()
            && pod.priority() <= policy.rank.priority
            && (!is_borrowing || pod.shape.queue == policy.rank.queue)
            && pod.run_time(policy.now) >= pod.unmovable_for
            && !state.moved_for.iter().any(|&other| job.ids().any(|id| id == other))
    };
    let residents = snapshot.nodes().flat_map(|state| &state.residents).map(|&id| snapshot.pod(id));
    let movable =
        residents.filter(may_move).filter(|state| preempt::has_room_elsewhere(state, snapshot, cache));
    Displaceable { pods: movable.map(|state| state.id).collect(), ground: Ground::Moved }
}

impl SchedulingCycle<'_> {
    /// Gives each pod that the plan moves its destination. False if some have none, or the moves would cost too much.
    pub(super) fn choose_destinations(&mut self) -> bool {
        if self.policy.displaceable.is_none_or(|it| it.ground != Ground::Moved) {
            return true;
        }
        let moved = self.plan.earlier().moved;
        let by_job = self.snapshot.count_by_job(moved.iter().copied());
        if self.plan.cost().of_moves() > preempt::of_gpu_hours(self.policy.profile.max_consolidation_loss)
            || moved
                .iter()
                .any(|&id| self.snapshot.job_failure(&self.snapshot.pod(id).pod, &by_job).is_some())
        {
            return false;
        }
        let Some(places) = Destinations::new(&self.snapshot).of(moved) else { return false };
        for victim in self.plan.assignments.iter_mut().flat_map(|assignment| &mut assignment.victims) {
            victim.destination =
                places.iter().find(|(id, _)| victim.pods.contains(id)).map(|&(_, node)| node);
        }
        self.pass_all_filters(&places)
    }

    fn pass_all_filters(&mut self, places: &[(PodId, NodeId)]) -> bool {
        let mut snapshot = self.snapshot.begin();
        for &(id, _) in places {
            snapshot.set_place(id, Place::Nowhere);
        }
        places.iter().all(|&(id, node)| {
            let passes = PreparedFilters::new(&snapshot.pod(id).pod, &snapshot)
                .is_ok_and(|filters| filters.check(&filters.view(snapshot.node(node))).is_ok());
            snapshot.set_place(id, Place::Assumed(node));
            passes
        })
    }
}
