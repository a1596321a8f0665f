//! The pods, on any node, whose eviction would make room for the preemptor within its queues' limits.

use std::collections::BTreeSet;

use super::cost::{self, Tier};
use crate::{
    plugins::filter::{self, PreparedFilters},
    policy::{Eligibility, Overrun, Policy},
    snapshot::PodId,
};

/// Beyond the cheapest pods that would do, this many more are listed for each limit, to give the search a choice.
const ALTERNATIVES: usize = 32;
const MAX_LISTED: usize = 512;

pub struct UnderLimit {
    pub overruns: Vec<Overrun>,
    pub pods: BTreeSet<PodId>,
}

impl UnderLimit {
    pub fn new(&PreparedFilters { pod, snapshot, .. }: &PreparedFilters, policy: &Policy) -> Self {
        let (overruns, tree, mut pods) =
            (filter::overruns(pod, snapshot), &snapshot.queues.tree, BTreeSet::new());
        for overrun in &overruns {
            let frees = |id| overrun.freed_by(&[id], snapshot);
            let queues = tree.ids().filter(|&queue| tree.is_under(queue, overrun.queue));
            let mut helpful: Vec<_> =
                queues.flat_map(|queue| &snapshot.queues.use_of(queue).running).copied().collect();
            helpful.retain(|&id| {
                !matches!(policy.eligibility_in(snapshot, snapshot.pod(id)), Eligibility::Stays)
                    && frees(id) > 0
            });
            helpful.sort_by_cached_key(|&id| {
                let state = snapshot.pod(id);
                (
                    Tier::at_least(state, policy, snapshot),
                    cost::work_lost(state, false, snapshot, policy.now),
                    &state.pod.key,
                )
            });
            let mut missing = overrun.missing;
            let enough = helpful.iter().take_while(|&&id| {
                missing -= frees(id);
                missing > 0
            });
            pods.extend(helpful.iter().take((enough.count() + 1 + ALTERNATIVES).min(MAX_LISTED)));
        }
        Self { overruns, pods }
    }
}
