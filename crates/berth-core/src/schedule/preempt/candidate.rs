//! Pods whose room a plan could use, and the price of a set of them.

use std::time::Duration;

use super::{
    Destinations, Earlier,
    budgets::Allowances,
    cost::{self, Cost, Tier, Work},
};
use crate::{
    model::{Key, Pod},
    policy::{Ground, Policy, Reclaimed},
    schedule::groups::SurplusTaken,
    snapshot::{PodId, Snapshot},
};

/// One pod, a sub-group of a gang, or a whole gang.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub pods: Vec<PodId>,
    pub role: Role,
    /// A gang has the tier of its highest member.
    pub tier: Tier,
    pub work: Work,
    /// How long it takes until its room is free.
    pub wait: Duration,
    /// How many DaemonSet pods it evicts.
    pub daemons: usize,
    /// The budgets that it draws on, once for each pod.
    pub budgets: Vec<usize>,
    pub location: Location,
    pub collateral: Vec<Collateral>,
    /// What it gives back, if the ground for its eviction is that its queue is borrowing.
    pub reclaimed: Option<Reclaimed>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Location {
    /// On the preemptor's node.
    Local,
    /// On another node, and in the way of a rule that spans nodes.
    Remote,
    /// On another node, and in a queue whose limit has too little left for the preemptor.
    UnderLimit,
}

/// The work that a whole workload loses once more than `tolerated` of its pods are evicted.
#[derive(Clone, Debug)]
pub struct Collateral {
    /// The name of the workload's gang.
    pub of: Key,
    /// How many of its pods the candidate has.
    pub pods: usize,
    pub tolerated: usize,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// A pod that is leaving anyway, and only has to be waited for.
    Leaving,
    /// A victim that takes no other pod with it.
    Alone,
    /// Members that their gang can spare, and what that takes of its surplus.
    Surplus(Key, Vec<SurplusTaken>),
    WholeGang(Key),
    /// A member that its gang needs, in a gang that the preemptor does not outrank as a whole.
    Outranked(Key),
}

impl Candidate {
    fn gang(&self) -> Option<&Key> {
        match &self.role {
            Role::Surplus(gang, _) | Role::WholeGang(gang) | Role::Outranked(gang) => Some(gang),
            Role::Leaving | Role::Alone => None,
        }
    }

    pub fn evictions(&self) -> usize {
        if self.role == Role::Leaving { 0 } else { self.pods.len() }
    }
}

/// What it takes to put a cost on a set of candidates, and to tell whether the set is allowed.
pub struct Pricing<'a> {
    pub allowances: Allowances<'a>,
    policy: Policy<'a>,
    snapshot: &'a Snapshot,
    preemptor_size: f64,
    earlier: &'a Earlier,
    destinations: Destinations<'a>,
}

impl<'a> Pricing<'a> {
    pub fn new(preemptor: &Pod, policy: Policy<'a>, earlier: &'a Earlier, snapshot: &'a Snapshot) -> Self {
        let preemptor_size = snapshot.footprint(preemptor).size();
        Self {
            allowances: Allowances::new(snapshot),
            policy,
            snapshot,
            preemptor_size,
            earlier,
            destinations: Destinations::new(snapshot),
        }
    }

    /// The cost once `next` joins those `taken`, which cost `so_far`. `None` if the rules forbid that.
    pub fn with(&self, so_far: &Cost, taken: &[&Candidate], next: &Candidate) -> Option<Cost> {
        let violations = self.violations(taken, next);
        if (violations > 0 && self.policy.preemption().strict_budgets) || !self.admits(taken, next) {
            return None;
        }
        let cost = self.charge(so_far.clone(), violations, taken, next);
        (next.tier.ground != Ground::Moved || (violations == 0 && self.can_move(&cost, taken, next)))
            .then_some(cost)
    }

    /// Whether the moves stay within the limit on their work, and all have a place to go.
    fn can_move(&self, cost: &Cost, taken: &[&Candidate], next: &Candidate) -> bool {
        let moved = taken
            .iter()
            .copied()
            .chain([next])
            .filter(|it| it.tier.ground == Ground::Moved && it.evictions() > 0);
        let pods = moved.flat_map(|it| &it.pods).chain(&self.earlier.moved).copied();
        cost.of_moves() <= cost::of_gpu_hours(self.policy.profile.max_consolidation_loss)
            && self.destinations.of(pods.collect()).is_some()
    }

    /// The cost of `next` by itself, given what those `taken` have left of the budgets.
    pub fn added_cost(&self, taken: &[&Candidate], next: &Candidate) -> Cost {
        self.charge(Cost::default(), self.violations(taken, next), taken, next)
    }

    fn charge(&self, mut cost: Cost, violations: usize, taken: &[&Candidate], candidate: &Candidate) -> Cost {
        for Collateral { of, pods, tolerated, work } in &candidate.collateral {
            let earlier = taken.iter().flat_map(|other| &other.collateral).filter(|other| other.of == *of);
            let earlier: usize = earlier.map(|other| other.pods).sum();
            if (earlier..earlier + pods).contains(tolerated) {
                cost.add_work(candidate.tier, *work);
            }
        }
        cost.violations += violations;
        cost.daemons += candidate.daemons;
        cost.add_work(candidate.tier, candidate.work);
        cost.add_wait(cost::work(self.preemptor_size, candidate.wait));
        cost
    }

    pub fn total(&self, taken: &[&Candidate]) -> Option<Cost> {
        (0..taken.len())
            .try_fold(Cost::default(), |cost, index| self.with(&cost, &taken[..index], taken[index]))
    }

    /// How many of the evictions of `next` its budgets do not allow, after those `taken`.
    pub fn violations(&self, taken: &[&Candidate], next: &Candidate) -> usize {
        let overdrawn = |&(index, &budget): &(usize, &usize)| {
            let earlier = taken.iter().flat_map(|other| &other.budgets).chain(&next.budgets[..index]);
            earlier.filter(|&&other| other == budget).count() as i64 >= self.allowances.allowed(budget)
        };
        next.budgets.iter().enumerate().filter(overdrawn).count()
    }

    /// Whether the gangs, the quotas, the limits on victims elsewhere, and the limit on evictions all allow it.
    fn admits(&self, taken: &[&Candidate], next: &Candidate) -> bool {
        let all = || taken.iter().copied().chain([next]);
        let within_budget = |&budget: &usize| {
            let drawn = all().flat_map(|candidate| &candidate.budgets).filter(|&&other| other == budget);
            drawn.count() as i64 <= self.allowances.allowed(budget)
        };
        let remote =
            || all().filter(|candidate| candidate.location == Location::Remote && candidate.evictions() > 0);
        let keeps_quotas = || {
            let reclaimed: Vec<_> = all().filter_map(|candidate| candidate.reclaimed.as_ref()).collect();
            self.policy
                .reclaim
                .is_some_and(|reclaim| reclaim.allows(&self.earlier.reclaimed, &reclaimed, self.snapshot))
        };
        let settings = self.policy.preemption();
        splits_no_gang(taken, next)
            && (next.reclaimed.is_none() || keeps_quotas())
            && remote().count() <= settings.max_remote_victims
            && remote().flat_map(|candidate| &candidate.budgets).all(within_budget)
            && settings
                .max_evictions_per_minute
                .is_none_or(|limit| all().map(Candidate::evictions).sum::<usize>() <= limit)
    }
}

/// A gang loses only members that it can spare, or else goes whole if it can.
fn splits_no_gang(taken: &[&Candidate], next: &Candidate) -> bool {
    let mut same_gang = taken.iter().filter(|other| other.gang() == next.gang());
    match &next.role {
        Role::Surplus(_, draws) => {
            let mut drawn = draws.clone();
            for other in same_gang {
                let Role::Surplus(_, earlier) = &other.role else { return false };
                if other.pods.iter().any(|id| next.pods.contains(id)) {
                    return false;
                }
                for draw in &mut drawn {
                    draw.amount +=
                        earlier.iter().filter(|it| it.on == draw.on).map(|it| it.amount).sum::<usize>();
                }
            }
            drawn.iter().all(|draw| draw.amount <= draw.allowed)
        }
        Role::WholeGang(_) => same_gang.next().is_none(),
        Role::Outranked(_) => same_gang.all(|other| other.role == next.role),
        Role::Leaving | Role::Alone => true,
    }
}
