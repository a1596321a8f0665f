//! Node autoscalers simulate kube-scheduler's filters, and add no node for a pod that passes them somewhere. A pod
//! that only a rule of berth's own keeps waiting is therefore told the cause and the remedy.

use super::Tally;
use crate::plugins::filter::{
    NodeView, OUTSIDE_POOL, PreparedFilters, Refusal, TOO_FULL_FOR_DAEMONS, TOO_SMALL_FOR_DAEMONS,
};

const POOL: &str = "A node autoscaler adds no node for this pod, because it would fit one outside berth's pool: \
    give it a nodeSelector for the pool's labels, or taint the other nodes.";
const RESERVATION: &str = "A node autoscaler adds no node for this pod, because it would fit room that is reserved \
    for a pod that has waited longer: add a node yourself, raise its priority, or set reserveAfter to never.";
const ALLOWANCE: &str = "A node autoscaler adds no node for this pod, because it would fit the room that is kept for \
    DaemonSet pods: add a node yourself, or lower its requests.";

/// For a pod that every node has refused, as `tally` says.
pub fn hint(filters: &PreparedFilters, tally: &Tally) -> Option<&'static str> {
    let snapshot = filters.snapshot;
    let policy =
        [(OUTSIDE_POOL, POOL), (TOO_FULL_FOR_DAEMONS, ALLOWANCE), (TOO_SMALL_FOR_DAEMONS, ALLOWANCE)];
    let is_only_obstacle = |rule: &Refusal| {
        snapshot.nodes().any(|state| filters.refusals(&filters.view(state)).all(|it| it == *rule))
    };
    let own_rule = policy.iter().find(|(rule, _)| tally.0.contains_key(rule) && is_only_obstacle(rule));
    own_rule.map(|(_, hint)| *hint).or_else(|| fits_reserved_room(filters).then_some(RESERVATION))
}

fn fits_reserved_room(filters: &PreparedFilters) -> bool {
    let snapshot = filters.snapshot;
    let reserved =
        snapshot.nominees().filter_map(|id| snapshot.existing_node(snapshot.pod(id).place.reserved_on()?));
    // Autoscalers do count nominations.
    let mut only_reserved = reserved
        .filter(|state| state.nominees.iter().all(|&id| snapshot.pod(id).place.nominated_to().is_none()));
    only_reserved.any(|state| filters.check(&NodeView::without_nominees(snapshot, state)).is_ok())
}
