//! The ways to find one task a node. Each returns an assignment, and leaves it to its caller to assume that.

use std::time::Duration;

use super::{Assignment, SchedulingCycle, Task, cycle::filters, preempt::Earlier};
use crate::{
    plugins::filter::NodeView,
    policy::{Eligibility, Policy},
    protocol::EvictionReason,
    schedule::preempt::{self, Victim},
};

impl SchedulingCycle<'_> {
    /// Assigns the task to free room on the node that it was nominated to, or had reserved.
    pub(super) fn on_nominated_node(&mut self, task: &Task) -> Option<Assignment> {
        let state = self.snapshot.existing_node(task.before.node()?)?;
        let filters = filters(&self.snapshot, task.id, &self.confinement)?;
        let view = filters.view(state);
        filters.check(&view).ok()?;
        let steps = filters.steps(&view, self.placer.best_card(&filters, state.id));
        Some(Assignment { steps, ..Assignment::new(task.id, state.id) })
    }

    /// Assigns the task to free room on the best node.
    pub(super) fn on_best_node(&mut self, task: &Task) -> Option<Assignment> {
        let filters = filters(&self.snapshot, task.id, &self.confinement)?;
        let node = self.placer.best(&filters)?;
        Some(Assignment {
            steps: filters
                .steps(&filters.view(self.snapshot.node(node)), self.placer.best_card(&filters, node)),
            ..Assignment::new(task.id, node)
        })
    }

    /// A nomination stands while the pod would fit once the leaving pods and its victims have gone.
    pub(super) fn by_keeping_nomination(&mut self, task: &Task) -> Option<Assignment> {
        let state = self.snapshot.existing_node(task.before.nominated_to()?)?;
        let filters = filters(&self.snapshot, task.id, &self.confinement)?;
        let policy = self.policy.of_task(filters.pod);
        let victims = task.planned.iter().filter_map(|victim| self.still_evictable(victim, policy)).collect();
        let assignment = Assignment { victims, new: false, ..Assignment::new(task.id, state.id) };
        if !preempt::is_still_fair(&assignment.victims, &self.earlier().reclaimed, &policy, &self.snapshot) {
            return None;
        }
        let view = filters.view(state);
        let mut gone = self.leaving(&filters, &view, Duration::MAX);
        let waits = gone.iter().filter_map(|&id| self.policy.leaves_in(self.snapshot.pod(id)));
        let waits = waits
            .chain(assignment.victim_pods().map(|id| self.policy.grace_period(&self.snapshot.pod(id).pod)));
        let max_wait = waits.fold(self.max_wait, Duration::max);
        gone.extend(assignment.victim_pods());
        // Until its evictions are sent, a plan is checked as it was made: nothing has been left behind yet.
        // What victims do leave behind, such as an attached volume, gets as long as a stuck victim.
        let settling = task.planned.is_empty()
            && self.policy.now < task.history.room_due + self.policy.preemption().stuck_victim_timeout;
        filters.check(&NodeView { settling, ..view.without(&gone) }).ok()?;
        self.max_wait = max_wait;
        Some(assignment)
    }

    /// Assigns the task to room that new victims would free.
    pub(super) fn by_preemption(&mut self, task: &Task) -> Option<Assignment> {
        let filters = filters(&self.snapshot, task.id, &self.confinement)?;
        let policy = self.policy.of_task(filters.pod);
        if filters.pod.shape.never_preempts || policy.is_filler() {
            return None;
        }
        let earlier = self.earlier();
        match preempt::plan(&filters, policy, &earlier, task.before.node(), self.max_wait, self.planner_cache)
        {
            Ok(plan) => {
                self.max_wait = self.max_wait.max(plan.wait);
                Some(Assignment {
                    victims: plan.victims,
                    wait: plan.cost_of_waiting,
                    ..Assignment::new(task.id, plan.node)
                })
            }
            Err(no_plan) => {
                self.no_plan = no_plan;
                None
            }
        }
    }

    fn earlier(&self) -> Earlier {
        let matters = self.policy.reclaim.is_some() || self.policy.displaceable.is_some();
        if matters { self.plan.earlier() } else { Earlier::default() }
    }

    /// What is left to evict of a victim that was chosen earlier. `None` if the rules now protect it.
    fn still_evictable(&self, victim: &Victim, policy: Policy) -> Option<Victim> {
        let is_displaced = matches!(victim.reason, EvictionReason::Backfill | EvictionReason::Consolidation);
        let mut pods = Vec::new();
        for &id in &victim.pods {
            let Some(state) = self.snapshot.get_pod(id).filter(|state| state.place.resident_on().is_some())
            else {
                continue;
            };
            match policy.eligibility_in(&self.snapshot, state) {
                _ if policy.rank.departure_of(state).is_some() => {}
                Eligibility::Evictable if is_displaced == policy.displaces(state).is_some() => pods.push(id),
                _ => return None,
            }
        }

        let reclaimed = policy
            .reclaim
            .filter(|_| !is_displaced)
            .and_then(|reclaim| reclaim.reclaimed(&pods, &self.snapshot));
        (!pods.is_empty()).then(|| Victim { pods, reclaimed, ..victim.clone() })
    }
}
