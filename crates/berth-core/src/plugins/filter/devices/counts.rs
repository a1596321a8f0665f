//! Devices by their number alone, whatever they match. That is enough to rule out a full node, and to bound what it
//! costs to free one.

use super::{PodClaims, claims::usable_claim};
use crate::{
    model::{Key, Pod, devices::Request},
    plugins::{dra::Demand, filter::NodeView},
    snapshot::Snapshot,
};

/// How many of a node's own devices the pod needs at least. It is zero if the pod may get them from elsewhere: over the
/// network, from a device plugin, or through a claim that is allocated or shared.
pub fn devices_needed(pod: &Pod, snapshot: &Snapshot) -> usize {
    let devices = &snapshot.devices;
    if pod.device_claims.is_empty()
        || pod.extended_claim().is_some()
        || devices.inventory.has_network_attached()
    {
        return 0;
    }
    let is_shared = |key: &Key| snapshot.users_of_claim(key).any(|id| snapshot.pod(id).pod.key != pod.key);
    let mut claims: Vec<_> =
        pod.device_claims.iter().flat_map(|it| usable_claim(it, pod, snapshot)).collect();
    if claims.iter().any(|claim| devices.claims.allocation(claim).is_some() || is_shared(&claim.key)) {
        return 0;
    }
    claims.sort_by_key(|claim| &claim.key);
    claims.dedup_by_key(|claim| &claim.key);
    let requests = claims.iter().flat_map(|claim| &claim.requests);
    requests.filter_map(|choices| choices.iter().map(least_count).min()).fold(0, usize::saturating_add)
}

/// How many of the node's devices are left for a pod once its nominees have theirs. `None` if some can be shared.
pub fn spare_devices(view: &NodeView) -> Option<usize> {
    let free = view.state.devices?.free;
    if view.gone.is_empty() && !view.state.has_room_set_aside() {
        return Some(free);
    }
    let without_claims = Pod::default();
    let available = view.snapshot.devices.inventory.available(view.node());
    let claims = PodClaims::new(&without_claims, view.snapshot).ok()?;
    Some(claims.with_nominees(&[], view, &available, |demands, supplies| {
        let least = |demand: &Demand| demand.alternatives.iter().map(|it| least_count(it.request)).min();
        let promised = demands.iter().filter_map(least).fold(0, usize::saturating_add);
        supplies.now.unheld().min(supplies.later.unheld().saturating_sub(promised))
    }))
}

fn least_count(request: &Request) -> usize {
    request.count.filter(|_| !request.admin_access).unwrap_or(0)
}
