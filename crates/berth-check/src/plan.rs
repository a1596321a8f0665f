//! Checks of a preemption plan.

use serde_json::Value;

use crate::{
    CheckResult,
    Invariant::{FairVictim, NeededVictim, NothingTwice},
    Outlook, World, gangs, raw,
};

/// A pod, and the name of the node that a plan gives it.
pub type Assignment<'a> = (&'a Value, &'a str);

impl World {
    /// Checks a plan against the world just before it. With no victims it is a bare nomination.
    pub fn check_plan(&self, assignments: &[Assignment], victims: &[&Value]) -> CheckResult {
        self.check_start(&assignments.iter().map(|(pod, _)| *pod).collect::<Vec<_>>())?;
        self.check_victims(assignments, victims)?;
        self.check_limits(assignments, victims)?;
        match assignments {
            [(pod, _)] if !victims.is_empty() => self.check_no_free_room(pod),
            [(pod, _), ..] => self.check_no_better_domain(pod, assignments.len(), victims),
            [] => Ok(()),
        }
    }

    /// Checks the victims alone, taking the choice of nodes as given.
    pub fn check_victims(&self, assignments: &[Assignment], victims: &[&Value]) -> CheckResult {
        let Some(&(pod, node_name)) = assignments.first() else { return Ok(()) };
        assignments.iter().try_for_each(|(pod, node)| self.check_candidate(pod, node).map(drop))?;
        for victim in victims {
            if assignments.iter().all(|(pod, _)| self.immunity(victim, pod).is_some()) {
                let reason = self.immunity(victim, pod).unwrap_or_default();
                return FairVictim.broken(victim, format!("is evicted for {}, but {reason}", raw::key(pod)));
            }
            if !raw::is_active(victim) {
                return NothingTwice.broken(victim, "is evicted, but is already leaving");
            }
            let lowest =
                assignments.iter().map(|(pod, _)| *pod).min_by_key(|pod| raw::priority(pod)).unwrap_or(pod);
            self.check_victim_gang(victim, victims, lowest)?;
        }
        self.check_reclaim(assignments, victims)?;
        if !self.all_fit(assignments, |world, pod, node| world.will_fit(pod, node, victims)) {
            return NeededVictim.broken(pod, format!("would not fit on {node_name} even after its plan"));
        }
        self.check_none_spared(pod, assignments, victims)
    }

    /// Checks that the pods would not all fit if any one victim were spared.
    fn check_none_spared(&self, pod: &Value, assignments: &[Assignment], victims: &[&Value]) -> CheckResult {
        for spared in victims.iter().filter(|victim| !self.is_committed(victim, victims)) {
            let mut rest = victims.to_vec();
            rest.retain(|other| !self.go_as_one(spared, other, victims));
            let fits = |world: &World, pod: &Value, node: &Value| {
                world.fits_after(pod, node, Outlook::Worst, |it| {
                    raw::is_among(it.pod, &rest) || (it.is_on(node) && self.is_leaving_soon(it.pod))
                })
            };
            if self.all_fit(assignments, fits) {
                return NeededVictim.broken(spared, format!("could be spared by {}", raw::key(pod)));
            }
        }
        Ok(())
    }

    /// Once part of a gang is terminating, its other members can no longer be spared.
    pub(crate) fn is_committed(&self, victim: &Value, victims: &[&Value]) -> bool {
        self.breaks_gang(victim, victims, Outlook::Worst)
            && self.members(victim).any(|it| !gangs::is_running(it))
    }

    /// A gang that is taken below its minimum counts as one victim.
    pub(crate) fn go_as_one(&self, victim: &Value, other: &Value, victims: &[&Value]) -> bool {
        victim == other
            || (gangs::together(victim, other) && self.breaks_gang(victim, victims, Outlook::Worst))
    }

    /// Whether the pods fit their nodes, placed one after another in some order.
    fn all_fit(&self, assignments: &[Assignment], fits: impl Fn(&World, &Value, &Value) -> bool) -> bool {
        let mut world = self.without(&Vec::from_iter(assignments.iter().map(|(pod, _)| *pod)));
        let mut unplaced = assignments.to_vec();
        while let Some(next) = (unplaced.iter())
            .position(|(pod, node)| self.node(node).is_some_and(|node| fits(&world, pod, node)))
        {
            let (pod, node) = unplaced.remove(next);
            world.assume(pod, node);
        }
        unplaced.is_empty()
    }

    /// Checks disruption budgets, and the limit on victims outside the preemptors' nodes and queues' limits.
    fn check_limits(&self, assignments: &[Assignment], victims: &[&Value]) -> CheckResult {
        let is_local = |victim: &Value| {
            assignments
                .iter()
                .any(|(pod, node)| raw::node_name(victim) == Some(node) || self.share_a_limit(pod, victim))
        };
        let mut remote: Vec<&Value> = Vec::new();
        for victim in victims {
            let as_one = |other: &&Value| self.go_as_one(victim, other, victims);
            let is_remote = !victims.iter().any(|other| as_one(other) && is_local(other));
            if let Some(budget) = self.broken_budget(victim, victims)
                && (is_remote || self.policy.strict_budgets)
            {
                return FairVictim.broken(victim, format!("is evicted against {}", raw::key(budget)));
            }
            if is_remote && !remote.iter().any(as_one) {
                remote.push(victim);
            }
        }
        match remote.get(self.policy.max_remote_victims.saturating_mul(assignments.len())) {
            Some(victim) => FairVictim.broken(victim, "is one victim too many on other nodes"),
            None => Ok(()),
        }
    }

    /// Checks that `count` members of a gang fit no domain for free, or by evicting only lower priorities.
    fn check_no_better_domain(&self, pod: &Value, count: usize, victims: &[&Value]) -> CheckResult {
        let Some(top) = victims.iter().map(|victim| raw::priority(victim)).max() else { return Ok(()) };
        if let Some(domain) = self.domain_with_room(pod, count, |_| false) {
            return NeededVictim.broken(pod, format!("evicts, but its gang has free room in {domain}"));
        }
        // A gang that is nominated already may stay in the domain where it has begun to make room.
        // And it reclaims before it evicts by priority.
        if self.members(pod).any(|member| raw::nominated_node(member).is_some())
            || self.queue_of(pod).is_some()
        {
            return Ok(());
        }
        // Budgets and DaemonSets weigh more than priority in the cost of a plan.
        let is_cheaper = |other: &Value| {
            raw::priority(other) < top
                && self.is_evictable_alone(other, pod)
                && !self.has_budget(other)
                && !raw::is_daemon(other)
        };
        self.domain_with_room(pod, count, is_cheaper).map_or(Ok(()), |domain| {
            NeededVictim.broken(pod, format!("evicts priority {top}, but lower ones would do in {domain}"))
        })
    }

    /// Checks that no node has room for the pod now or within a minute.
    fn check_no_free_room(&self, pod: &Value) -> CheckResult {
        // Volumes that look free may be promised to pods that are waiting for them.
        if self.awaits_volume(pod)
            && self.others(pod, raw::node_name).iter().any(|it| self.awaits_volume(it.pod))
        {
            return Ok(());
        }
        for node in self.nodes() {
            let name = raw::name(node);
            if self.fits_without(pod, node, |other| self.is_leaving_soon(other)) {
                return NeededVictim.broken(pod, format!("evicts, but {name} has room within a minute"));
            }
            if raw::nominated_node(pod) == Some(name) && self.fits_without(pod, node, |p| self.is_leaving(p))
            {
                return NothingTwice.broken(pod, format!("evicts again while room is being made on {name}"));
            }
        }
        Ok(())
    }
}
