//! What a plan costs, in the order in which plans are compared.

use std::{cmp::Ordering, time::Duration};

use crate::{
    Time,
    model::Footprint,
    policy::{Ground, Policy},
    snapshot::{PodState, Snapshot},
};

/// Charged for starting again: scheduling, pulling images, warming up.
const RESTART: Duration = Duration::from_secs(300);
/// Charged for a victim that no other node has room for, and that will have to wait.
const UNRESCHEDULABLE: Duration = Duration::from_secs(3600);
/// Charged for each pod of a Job that fails, since nothing starts it again until somebody notices.
pub const FAILED_JOB: Duration = Duration::from_secs(24 * 3600);
/// Charged for each pod: 60 core-seconds.
const PER_POD: Work = 60_000;

/// Thousandths of a core-second. Whole numbers, so that sums do not depend on their order.
pub type Work = u64;

pub fn work(size: f64, time: Duration) -> Work {
    (1000.0 * size * time.as_secs_f64()) as Work
}

pub fn of_gpu_hours(hours: u32) -> Work {
    work(Footprint { gpus: 1.0, ..Footprint::default() }.size(), Duration::from_hours(hours.into()))
}

/// What evicting a pod throws away. It is `unreschedulable` if no other node has room for it.
pub fn work_lost(state: &PodState, unreschedulable: bool, snapshot: &Snapshot, now: Time) -> Work {
    let run = state.pod.unsaved_time(now);
    // Start times come in whole seconds, and costs that change less often are cheaper to keep.
    let time = Duration::from_secs(run.as_secs())
        + RESTART
        + if unreschedulable { UNRESCHEDULABLE } else { Duration::ZERO };
    work(snapshot.size_of(state), time).saturating_add(PER_POD)
}

/// Any loss in a lower tier is preferred to the least loss in a higher one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tier {
    pub ground: Ground,
    /// Its priority, or for a pod that is reclaimed the place of that within its queue.
    pub level: i32,
    /// Whether the pod is still within its extended duration.
    pub extended: bool,
    /// False for a member that its gang can spare.
    pub is_needed: bool,
}

impl Tier {
    pub fn of_victim(state: &PodState, policy: &Policy) -> Self {
        let pod = &state.pod;
        let extended = pod.extended_duration.is_some_and(|span| pod.run_time(policy.now) < span);
        Self { extended, ..Self::of_leaving(state, policy) }
    }

    /// The lowest tier that the pod could have as a victim, known without a look at the rest of its gang.
    pub fn at_least(state: &PodState, policy: &Policy, snapshot: &Snapshot) -> Self {
        let pod = &state.pod;
        let may_be_surplus =
            pod.gang.as_ref().is_some_and(|gang| !gang.is_advisory) && snapshot.is_elastic(pod);
        Self { is_needed: !may_be_surplus, ..Self::of_victim(state, policy) }
    }

    /// Waiting for a pod does not cut its extended duration short.
    pub fn of_leaving(state: &PodState, policy: &Policy) -> Self {
        let (ground, level) = policy.ground(state);
        Self { ground, level, extended: false, is_needed: true }
    }
}

/// Taking one more victim never lowers it, which is what lets the search prune.
#[derive(Clone, Debug, Default)]
pub struct Cost {
    /// Evictions that a disruption budget does not allow.
    pub violations: usize,
    /// DaemonSet pods come straight back to the same node, so they are a last resort.
    pub daemons: usize,
    /// The work lost in each tier, from the highest down.
    tiers: Vec<(Tier, Work)>,
    /// The preemptor's own idleness until the last victim has gone. It is charged to the top tier.
    wait: Work,
    /// Set on a cost to beat, if an equal cost should beat it too.
    loses_ties: bool,
}

impl Cost {
    /// A lower bound for the plans that evict a DaemonSet pod.
    pub fn of_a_daemon() -> Self {
        Self { daemons: 1, ..Self::default() }
    }

    pub fn of_violations(violations: usize) -> Self {
        Self { violations, ..Self::default() }
    }

    pub fn losing_ties(&self, loses_ties: bool) -> Self {
        Self { loses_ties, ..self.clone() }
    }

    /// The parts of the cost that outweigh any amount of work.
    pub fn severity(&self) -> (usize, usize, Option<Tier>) {
        (self.violations, self.daemons, self.tiers.first().map(|&(tier, _)| tier))
    }

    pub fn add_work(&mut self, tier: Tier, work: Work) {
        match self.tiers.binary_search_by(|(other, _)| tier.cmp(other)) {
            Ok(index) => self.tiers[index].1 = self.tiers[index].1.saturating_add(work),
            Err(index) => self.tiers.insert(index, (tier, work)),
        }
    }

    /// The work that moves lose.
    pub fn of_moves(&self) -> Work {
        self.tiers
            .iter()
            .filter(|(tier, _)| tier.ground == Ground::Moved)
            .fold(0, |sum, (_, work)| sum.saturating_add(*work))
    }

    /// Victims leave side by side, so only the longest wait counts.
    pub fn add_wait(&mut self, wait: Work) {
        self.wait = self.wait.max(wait);
    }

    pub fn without_wait(self) -> Self {
        Self { wait: 0, ..self }
    }

    /// False if any plan with such a victim must cost more than this one.
    pub fn could_be_beaten_with(&self, tier: Tier, work: Work) -> bool {
        self.violations > 0 || self.daemons > 0 || self.tiers().next().is_some_and(|top| (tier, work) <= top)
    }

    fn tiers(&self) -> impl Iterator<Item = (Tier, Work)> {
        let waits = std::iter::once(self.wait).chain(std::iter::repeat(0));
        self.tiers.iter().zip(waits).map(|(&(tier, work), wait)| (tier, work.saturating_add(wait)))
    }
}

impl<'a> std::iter::Sum<&'a Cost> for Cost {
    fn sum<Costs: Iterator<Item = &'a Cost>>(costs: Costs) -> Self {
        costs.fold(Self::default(), |mut sum, cost| {
            sum.violations += cost.violations;
            sum.daemons += cost.daemons;
            for &(tier, work) in &cost.tiers {
                sum.add_work(tier, work);
            }
            sum.add_wait(cost.wait);
            sum
        })
    }
}

impl Ord for Cost {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.violations, self.daemons)
            .cmp(&(other.violations, other.daemons))
            .then_with(|| self.tiers().cmp(other.tiers()))
            .then((self.wait, self.loses_ties).cmp(&(other.wait, other.loses_ties)))
    }
}

impl PartialOrd for Cost {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cost {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Cost {}
