//! A chosen victim, with the reason that its owner is told.

use rustc_hash::FxHashSet;

use super::{
    Cost,
    budgets::Allowances,
    candidate::{Candidate, Location, Role},
};
use crate::{
    model::Name,
    policy::{Ground, Policy, Reclaimed},
    protocol::EvictionReason,
    schedule::groups::{GroupTree, ROOT},
    snapshot::{NodeId, PodId, Snapshot},
};

/// Pods that are evicted together or not at all.
#[derive(Clone, Debug, Default)]
pub struct Victim {
    pub pods: Vec<PodId>,
    pub why: Name,
    pub reason: EvictionReason,
    pub cost: Cost,
    /// Part of a gang whose other members have gone, so it can no longer be spared.
    pub committed: bool,
    /// Where room is held for its replacement, if it is moved.
    pub destination: Option<NodeId>,
    /// What it gives back, if it is reclaimed.
    pub reclaimed: Option<Reclaimed>,
}

/// What the victims of a job's earlier tasks mean for those of the next.
#[derive(Default)]
pub struct Earlier {
    /// What they give back to the job's queue, without repeats.
    pub reclaimed: Vec<Reclaimed>,
    pub moved: Vec<PodId>,
}

impl Victim {
    pub(super) fn new(candidate: Candidate, cost: Cost, policy: &Policy, snapshot: &Snapshot) -> Self {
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
        let remote = match candidate.location {
            Location::Local => "",
            Location::Remote => "it blocked that pod from another node; ",
            Location::UnderLimit => {
                "it counted towards a queue's limit that had too little left for that pod; "
            }
        };
        let budget = if cost.violations > 0 { "no plan kept within every disruption budget; " } else { "" };
        let extended =
            if candidate.tier.extended { "no plan as good spared every extended-duration pod; " } else { "" };
        let (pods, nodes) =
            (candidate.pods.iter().map(|&id| &snapshot.pod(id).pod), snapshot.node_ids().len());
        let reason = match candidate.tier.ground {
            Ground::Moved => EvictionReason::Consolidation,
            Ground::Guest => EvictionReason::Backfill,
            _ if candidate.reclaimed.is_some() => EvictionReason::Reclaim,
            _ => EvictionReason::Preemption,
        };
        let why = match (&candidate.reclaimed, snapshot.queue_name(policy.rank.queue)) {
            _ if reason == EvictionReason::Backfill => format!(
                "it was a guest on room that is reserved for a job which can now start; {remote}{part}{budget}it is in the plan that loses the least work"
            ),
            _ if reason == EvictionReason::Consolidation => {
                "it is moved so that a waiting job fits, and room is held for its replacement".into()
            }
            (Some(reclaimed), Some(taker)) => format!(
                "queue {taker} reclaims what queue {} has borrowed; {remote}{part}{budget}{extended}it is in the plan that \
                 takes the borrowers' lowest priorities and loses the least work on {nodes} node(s), where the work of queues \
                 within their fair share weighs more",
                snapshot.queue_name(Some(reclaimed.queue)).cloned().unwrap_or_default(),
            ),
            _ => format!(
                "{remote}{part}{budget}{extended}at priority {}, it is in the plan that evicts the lowest priorities \
                 and loses the least work on {nodes} node(s)",
                pods.map(|pod| pod.priority()).max().unwrap_or_default()
            ),
        };
        Self {
            pods: candidate.pods,
            why: why.into(),
            reason,
            destination: None,
            cost,
            committed: false,
            reclaimed: candidate.reclaimed,
        }
    }
}

/// Whether victims that were chosen earlier would split no gang, take only what is borrowed, and overspend budgets no
/// more than planned. All may have changed while the nomination was being stored. `earlier` is for the job's other tasks.
pub fn is_still_fair(
    victims: &[Victim],
    earlier: &[Reclaimed],
    policy: &Policy,
    snapshot: &Snapshot,
) -> bool {
    let mut open = victims.iter().filter(|victim| !victim.committed);
    let planned: usize = open.clone().map(|victim| victim.cost.violations).sum();
    let reclaimed: Vec<_> = open.clone().filter_map(|victim| victim.reclaimed.as_ref()).collect();
    violations(open.clone(), snapshot) <= planned
        && (reclaimed.is_empty() || policy.reclaim.is_some_and(|it| it.allows(earlier, &reclaimed, snapshot)))
        && open.clone().all(|it| it.reason != EvictionReason::Consolidation || !breaks_a_budget(it, snapshot))
        && !open.any(|victim| splits_gang(victim, victims, policy, snapshot))
}

pub fn breaks_a_budget(victim: &Victim, snapshot: &Snapshot) -> bool {
    violations(std::iter::once(victim), snapshot) > 0
}

/// Whether its gang would be left with some members, and too few, once `all` the victims have gone.
pub fn splits_gang(victim: &Victim, all: &[Victim], policy: &Policy, snapshot: &Snapshot) -> bool {
    let Some(pod) = victim.pods.first().map(|&id| &snapshot.pod(id).pod) else { return false };
    let Some(gang) = pod.gang_key().filter(|_| pod.gang.iter().all(|it| !it.is_advisory)) else {
        return false;
    };
    let is_victim = |id: &PodId| all.iter().any(|other| other.pods.contains(id));
    let left: FxHashSet<_> =
        policy.rank.staying_members(&gang, snapshot).filter(|id| !is_victim(id)).collect();
    let can_run = |tree: GroupTree| tree.is_met(ROOT, &tree.counts(|id| left.contains(&id)));
    !left.is_empty()
        && policy.has_ground_against_gang(&gang, snapshot)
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
