//! A chosen victim, with the reason that its owner is told.

use rustc_hash::FxHashSet;

use super::{
    Cost,
    budgets::Allowances,
    candidate::{Candidate, Role},
};
use crate::{
    model::Name,
    policy::Rank,
    schedule::groups::{GroupTree, ROOT},
    snapshot::{PodId, Snapshot},
};

/// Pods that are evicted together or not at all.
#[derive(Clone, Debug, Default)]
pub struct Victim {
    pub pods: Vec<PodId>,
    pub why: Name,
    pub cost: Cost,
    /// Part of a gang whose other members have gone, so it can no longer be spared.
    pub committed: bool,
}

impl Victim {
    pub(super) fn new(candidate: Candidate, cost: Cost, nodes: usize) -> Self {
        let part = match &candidate.role {
            Role::WholeGang(gang) => {
                format!("its gang {gang} would have fallen below its minimum, so all of it goes; ")
            }
            Role::Surplus(gang, _) => format!("its gang {gang} keeps its minimum; "),
            Role::Outranked(gang) => {
                format!("a member of higher priority does not shield it in gang {gang}; ")
            }
            Role::Alone | Role::Leaving => String::new(),
        };
        let remote = if candidate.remote { "it blocked that pod from another node; " } else { "" };
        let budget = if cost.violations > 0 { "no plan kept within every disruption budget; " } else { "" };
        let extended =
            if candidate.tier.extended { "no plan as good spared every extended-duration pod; " } else { "" };
        let why = format!(
            "{remote}{part}{budget}{extended}at priority {}, it is in the plan that evicts the lowest priorities \
             and loses the least work on {nodes} node(s)",
            candidate.tier.rank.priority()
        );
        Self { pods: candidate.pods, why: why.into(), cost, committed: false }
    }
}

/// Whether victims that were chosen earlier would split no gang, and overspend budgets no more than
/// planned. Both may have changed while the nomination was being stored.
pub fn is_still_fair(victims: &[Victim], snapshot: &Snapshot, rank: Rank) -> bool {
    let mut open = victims.iter().filter(|victim| !victim.committed);
    let planned: usize = open.clone().map(|victim| victim.cost.violations).sum();
    violations(open.clone(), snapshot) <= planned
        && !open.any(|victim| splits_gang(victim, victims, snapshot, rank))
}

pub fn breaks_a_budget(victim: &Victim, snapshot: &Snapshot) -> bool {
    violations(std::iter::once(victim), snapshot) > 0
}

/// Whether its gang would be left with some members, and too few, once `all` the victims have gone.
fn splits_gang(victim: &Victim, all: &[Victim], snapshot: &Snapshot, rank: Rank) -> bool {
    let Some(pod) = victim.pods.first().map(|&id| &snapshot.pod(id).pod) else { return false };
    let Some(gang) = pod.gang_key().filter(|_| pod.gang.iter().all(|it| !it.is_advisory)) else {
        return false;
    };
    let is_victim = |id: &PodId| all.iter().any(|other| other.pods.contains(id));
    let left: FxHashSet<_> = rank.staying_members(&gang, snapshot).filter(|id| !is_victim(id)).collect();
    let can_run = |tree: GroupTree| tree.is_met(ROOT, &tree.counts(|id| left.contains(&id)));
    !left.is_empty()
        && rank.outranks_gang(&gang, snapshot)
        && (snapshot.min_to_keep(pod).is_none() || !GroupTree::declared(pod, snapshot).is_ok_and(can_run))
}

/// How many of these evictions the budgets would not allow now.
fn violations<'a>(victims: impl Iterator<Item = &'a Victim>, snapshot: &Snapshot) -> usize {
    let mut allowances = Allowances::new(snapshot);
    let pods = victims.flat_map(|victim| &victim.pods).map(|&id| &snapshot.pod(id).pod);
    let mut draws: Vec<_> = pods.flat_map(|pod| allowances.charged_for(pod)).collect();
    draws.sort_unstable();
    let overdraft = |draws: &[usize]| (draws.len() as i64 - allowances.allowed(draws[0])).max(0) as usize;
    draws.chunk_by(|a, b| a == b).map(overdraft).sum()
}
