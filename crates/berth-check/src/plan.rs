//! Whether a preemption is right.

use serde_json::Value;

use crate::{
    CheckResult,
    Invariant::{FairVictim, NeededVictim, NothingTwice},
    World, devices, gangs, raw,
};

/// A pod, and the name of the node that a plan gives it.
pub type Assignment<'a> = (&'a Value, &'a str);

impl World {
    /// Judges a plan against the world just before it. With no victims it is a bare nomination.
    pub fn check_plan(&self, assignments: &[Assignment], victims: &[&Value]) -> CheckResult {
        self.check_start(&assignments.iter().map(|(pod, _)| *pod).collect::<Vec<_>>())?;
        self.check_victims(assignments, victims)?;
        self.check_limits(assignments, victims)?;
        match assignments {
            [(pod, _)] if !victims.is_empty() && !devices::has_claims(pod) => self.check_no_free_room(pod),
            _ => Ok(()),
        }
    }

    /// Judges the victims alone, taking the choice of nodes as given.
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
            self.check_victim_gang(victim, victims)?;
        }

        // Whether devices would be found is beyond the checker.
        if assignments.iter().any(|(pod, _)| devices::has_claims(pod)) {
            return Ok(());
        }
        if !self.all_fit(assignments, |world, pod, node| world.will_fit(pod, node, victims)) {
            return NeededVictim.broken(pod, format!("would not fit on {node_name} even after its plan"));
        }
        self.check_none_spared(pod, assignments, victims)
    }

    /// The pods would not all fit with any one victim less.
    fn check_none_spared(&self, pod: &Value, assignments: &[Assignment], victims: &[&Value]) -> CheckResult {
        // The rest of a gang that has begun to go can no longer be spared.
        let is_committed = |victim: &Value| {
            self.breaks_gang(victim, victims) && self.members(victim).any(|it| !gangs::is_running(it))
        };
        for spared in victims.iter().filter(|victim| !is_committed(victim)) {
            let mut rest = victims.to_vec();
            rest.retain(|other| !self.go_as_one(spared, other, victims));
            let fits = |world: &World, pod: &Value, node: &Value| {
                world.fits_after(pod, node, |it| {
                    rest.contains(&it.pod) || (it.is_on(node) && self.is_leaving_soon(it.pod))
                })
            };
            if self.all_fit(assignments, fits) {
                return NeededVictim.broken(spared, format!("could be spared by {}", raw::key(pod)));
            }
        }
        Ok(())
    }

    /// A gang that is taken below its minimum counts as one victim.
    fn go_as_one(&self, victim: &Value, other: &Value, victims: &[&Value]) -> bool {
        victim == other || (gangs::together(victim, other) && self.breaks_gang(victim, victims))
    }

    /// Whether the pods can take their assignments one after another.
    fn all_fit(&self, assignments: &[Assignment], fits: impl Fn(&World, &Value, &Value) -> bool) -> bool {
        let (mut world, mut standing) = (self.clone(), assignments.to_vec());
        world.pods.retain(|other| assignments.iter().all(|(pod, _)| raw::uid(pod) != raw::uid(other)));
        while let Some(next) = (standing.iter())
            .position(|(pod, node)| self.node(node).is_some_and(|node| fits(&world, pod, node)))
        {
            let (pod, node) = standing.remove(next);
            world.assume(pod, node);
        }
        standing.is_empty()
    }

    /// Budgets, and how far a plan may reach beyond its own nodes.
    fn check_limits(&self, assignments: &[Assignment], victims: &[&Value]) -> CheckResult {
        let is_local =
            |victim: &Value| assignments.iter().any(|(_, node)| raw::node_name(victim) == Some(node));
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

    /// A pod that evicts has no room that is free, or that soon will be.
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
