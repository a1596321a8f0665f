//! Assigns a job's minimum group by group, each in the best of the domains that it may be in. Tasks are placed one
//! at a time and stay where they are put, which is fast and is exact for members that are alike.

use std::{mem::take, rc::Rc};

use super::{
    SchedulingCycle, Task,
    cycle::{Mark, Strategy},
    groups::{GroupId, GroupTree, ROOT},
    preempt::{Cost, NoPlan},
};
use crate::snapshot::Domain;

/// Which room the tasks are assigned to.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    FreeRoom,
    /// Also room that is being freed, or that victims can free.
    Victims {
        may_evict_more: bool,
    },
    Reservation,
}

/// How many more of a group's tasks are to get a node, for its own minimum and for those above it.
#[derive(Clone, Copy, Default)]
pub struct Wanted {
    pub at_least: usize,
    pub at_most: usize,
}

/// One group of a job, and what is asked of it.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub tree: &'a GroupTree,
    pub group: GroupId,
    pub wanted: Wanted,
    pub goal: Goal,
}

impl<'a> SchedulingCycle<'a> {
    /// Returns whether the job has its minimum.
    pub(super) fn assign_minimum(&mut self, goal: Goal) -> bool {
        let Some(tree) = &self.job.groups else {
            self.assign_tasks(self.job.tasks.iter().collect(), Self::strategies(goal), 1);
            return !self.plan.assignments.is_empty();
        };
        self.assign_group(Step { tree, group: ROOT, wanted: Wanted::default(), goal })
    }

    fn strategies(goal: Goal) -> &'a [Strategy<'a>] {
        // Nominations are tried twice, since a task may count on the victim of one that comes after it.
        let for_victims: &[Strategy<'a>] = &[
            Self::by_keeping_nomination,
            Self::by_keeping_nomination,
            Self::on_best_node,
            Self::by_preemption,
        ];
        match goal {
            Goal::FreeRoom => &[Self::on_nominated_node, Self::on_best_node],
            Goal::Victims { may_evict_more: true } => for_victims,
            Goal::Victims { may_evict_more: false } => &for_victims[..3],
            Goal::Reservation => &[Self::soonest_free],
        }
    }

    fn lacking(&self, tree: &GroupTree, group: GroupId) -> usize {
        tree.lacking(group, &|group| {
            tree.groups[group].pods.iter().filter(|&&id| self.snapshot.is_running(id)).count()
        })
    }

    fn assign_group(&mut self, mut step: Step<'a>) -> bool {
        step.wanted.at_least = step.wanted.at_least.max(self.lacking(step.tree, step.group));
        step.wanted.at_most = step.wanted.at_most.max(step.wanted.at_least);
        let group = &step.tree.groups[step.group];
        match step.goal {
            _ if step.wanted.at_most == 0 => true,
            Goal::FreeRoom if group.required.is_some() || group.preferred.is_some() => {
                self.in_tightest_domain(step)
            }
            // A preferred level is never worth an eviction.
            _ if group.required.is_some() => self.in_cheapest_domain(step),
            _ => self.assign_in(None, step),
        }
    }

    fn in_tightest_domain(&mut self, step: Step<'a>) -> bool {
        let (mark, room) = (self.mark(), self.free_room(step));
        for domain in room.domains_with_room() {
            for domain in room.fewest_sub_domains(&domain, &self.snapshot).into_iter().chain([domain]) {
                if self.assign_in(Some(domain), step) {
                    return true;
                }
                self.back_to(mark);
            }
            if self.snapshot.work_budget.is_spent() {
                return false;
            }
        }
        // What does fit is left in place, to tell the gang what it lacks.
        self.assign_in(room.nearest_to_fitting(), step)
    }

    fn in_cheapest_domain(&mut self, step: Step<'a>) -> bool {
        let (mark, mut no_plan) = (self.mark(), None::<NoPlan>);
        let allowed = self.allowed_domains(step);
        // A gang is decided again for each victim that leaves, and pricing every domain each time would be slow.
        if let Some(domain) = self.nominated_domain(&allowed, step) {
            let keeping = Step { goal: Goal::Victims { may_evict_more: false }, ..step };
            if self.assign_in(Some(domain), keeping)
                && self.is_sound(mark, step.goal)
                && !self.has_new_since(mark)
            {
                return true;
            }
            self.back_to(mark);
        }
        let mut best: Option<(Cost, _)> = None;
        for (lower_bound, domain) in self.domains_by_lower_bound(allowed, step) {
            if best.as_ref().is_some_and(|(least, _)| *least <= lower_bound)
                || self.snapshot.work_budget.is_spent()
            {
                break;
            }
            if self.assign_in(Some(domain), step) && self.is_sound(mark, step.goal) {
                if !self.has_new_since(mark) {
                    return true;
                }
                let cost = self.plan.cost_from(mark.assigned);
                if best.as_ref().is_none_or(|(least, _)| cost < *least) {
                    best = Some((cost, (self.max_wait, self.confinement.clone(), self.back_to(mark))));
                }
            }
            self.back_to(mark);
            let failure = take(&mut self.no_plan);
            no_plan.get_or_insert_with(|| failure.clone()).merge(failure);
        }
        let Some((_, (max_wait, confinement, assignments))) = best else {
            self.no_plan = NoPlan::in_any_domain(no_plan);
            return false;
        };
        (self.max_wait, self.confinement) = (max_wait, confinement);
        assignments.into_iter().for_each(|assignment| self.assume(assignment));
        true
    }

    fn has_new_since(&self, mark: Mark) -> bool {
        self.plan.assignments[mark.assigned..].iter().any(|assignment| assignment.new)
    }

    /// Spares the needless victims before domains are compared. That may move tasks, so it is left until the end
    /// if other groups have been assigned already.
    fn is_sound(&mut self, mark: Mark, goal: Goal) -> bool {
        if mark.assigned > 0 || goal == Goal::Reservation {
            return true;
        }
        self.reprieve();
        self.still_holds()
    }

    /// Assigns the group's sub-groups and then its own tasks. With no `domain`, that of its parent holds.
    fn assign_in(&mut self, domain: Option<Rc<Domain>>, step: Step<'a>) -> bool {
        let Step { tree, group, wanted, goal } = step;
        self.confinement.confine(group, domain);
        let start = self.plan.assignments.len();
        let own: Vec<&Task> =
            self.tasks_of(tree, group).filter(|task| tree.group_of(task.id) == Some(group)).collect();
        let children = self.children_in_order(tree, group);
        let mut choices = tree.groups[group].minimums.sub_groups;
        // What the sub-groups that are still to come could add, and what they have to.
        let mut could_follow = own.len() + children.iter().map(|child| child.tasks).sum::<usize>();
        let must_of = |child: &Child| if tree.groups[child.group].is_optional { 0 } else { child.lacking };
        let mut must_follow: usize = children.iter().map(must_of).sum();
        for (position, child) in children.iter().enumerate() {
            (could_follow, must_follow) = (could_follow - child.tasks, must_follow - must_of(child));
            let (mark, is_optional) = (self.mark(), tree.groups[child.group].is_optional);
            let left = |of: usize, later: usize| of.saturating_sub(mark.assigned - start + later);
            let wanted = Wanted {
                at_least: left(wanted.at_least, could_follow),
                at_most: left(wanted.at_most, must_follow).min(child.tasks),
            };
            if is_optional && choices == 0 && wanted.at_most == 0 {
                continue;
            }
            // The other choices will add their pods too.
            let wanted = if is_optional && choices > 1 { Wanted { at_most: 0, ..wanted } } else { wanted };
            // The optional sub-groups come last.
            let is_needed = wanted.at_least > 0
                || if is_optional { choices >= children.len() - position } else { child.lacking > 0 };
            if self.assign_group(Step { group: child.group, wanted, ..step }) {
                choices = choices.saturating_sub(is_optional.into());
            } else if is_needed {
                return false;
            } else {
                self.back_to(mark);
            }
        }
        self.assign_tasks(own, Self::strategies(goal), start + wanted.at_most);
        let is_met = self.plan.assignments.len() - start >= wanted.at_least && self.lacking(tree, group) == 0;
        self.confinement.stuck = (!is_met).then_some(group);
        is_met
    }

    /// The group's tasks, in the job's order.
    pub(super) fn tasks_of(
        &self,
        tree: &'a GroupTree,
        group: GroupId,
    ) -> impl Iterator<Item = &'a Task> + use<'a> {
        let mut positions: Vec<_> =
            tree.groups[group].pods.iter().filter_map(|&id| self.confinement.position(id)).collect();
        positions.sort_unstable();
        let tasks = &self.job.tasks;
        positions.into_iter().map(|position| &tasks[position])
    }

    /// Required sub-groups come first, then those that are complete or have nominations. One with pod affinity comes
    /// after the others, which may have its partners.
    fn children_in_order(&self, tree: &'a GroupTree, group: GroupId) -> Vec<Child> {
        let child = |&group: &GroupId| Child {
            group,
            tasks: self.tasks_of(tree, group).count(),
            lacking: self.lacking(tree, group),
        };
        let mut children: Vec<_> = tree.groups[group].children.iter().map(child).collect();
        children.sort_by_cached_key(|&Child { group, lacking, .. }| {
            let tasks = || self.tasks_of(tree, group);
            let is_new = lacking > 0 && tasks().all(|task| task.before.node().is_none());
            let has_affinity =
                tasks().any(|task| !self.snapshot.pod(task.id).pod.relations.affinity.is_empty());
            let is_optional = tree.groups[group].is_optional;
            (
                is_optional,
                is_optional && is_new,
                has_affinity,
                tasks().next().map(|task| self.confinement.position(task.id)),
            )
        });
        children
    }
}

struct Child {
    group: GroupId,
    tasks: usize,
    lacking: usize,
}
