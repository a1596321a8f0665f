//! The pods that stand in the way of a domain-wide rule, for the planner to choose among.

use std::{cell::OnceCell, cmp::Reverse};

use rustc_hash::FxHashMap;

use super::NodeView;
use crate::snapshot::{ByDomain, PodId, Snapshot};

/// How many pods are listed for each domain. Only a few pods on other nodes may be evicted, so the cheapest few are enough.
const MAX_LISTED: usize = 32;

/// The pods of each domain, listed when the planner first asks.
#[derive(Default)]
pub struct Obstacles(OnceCell<FxHashMap<usize, Vec<PodId>>>);

impl Obstacles {
    /// The cheapest pods of `all` that are in the node's domain.
    pub fn near(&self, view: &NodeView, domains: &ByDomain, all: impl FnOnce() -> Vec<PodId>) -> &[PodId] {
        let by_domain = self.0.get_or_init(|| cheapest_by_domain(all(), domains, view.snapshot));
        domains.domain_of(view.state.id).and_then(|domain| by_domain.get(&domain)).map_or(&[], Vec::as_slice)
    }
}

/// Pods that are leaving anyway come first, then the lowest priority, then the one with the least unsaved work.
pub fn sort_cheapest_first(pods: &mut [PodId], snapshot: &Snapshot) {
    pods.sort_by_key(|&id| {
        let state = snapshot.pod(id);
        (
            state.leaves_by().is_none(),
            state.pod.priority(),
            Reverse(state.pod.unsaved_since()),
            &state.pod.key,
        )
    });
}

fn cheapest_by_domain(
    mut pods: Vec<PodId>,
    domains: &ByDomain,
    snapshot: &Snapshot,
) -> FxHashMap<usize, Vec<PodId>> {
    sort_cheapest_first(&mut pods, snapshot);
    let mut by_domain = FxHashMap::<usize, Vec<PodId>>::default();
    for id in pods {
        if let Some(domain) = snapshot.pod(id).place.node().and_then(|node| domains.domain_of(node)) {
            let listed = by_domain.entry(domain).or_default();
            if listed.len() < MAX_LISTED {
                listed.push(id);
            }
        }
    }
    by_domain
}
