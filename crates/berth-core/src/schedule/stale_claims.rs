//! ResourceClaims whose allocations have outlived their use, and keep a pod waiting. Deallocating them is the
//! `PostFilter` of `pkg/scheduler/framework/plugins/dynamicresources`.

use super::Job;
use crate::{
    model::{Key, Pod, devices::ResourceClaim},
    plugins::filter::{self, NodeView, PreparedFilters},
    snapshot::{PodId, Snapshot},
};

/// For a job that fits nowhere: its claims that nobody else uses, and that have a bad device or keep a pod off a node with room.
pub fn of(job: &Job, snapshot: &Snapshot) -> Vec<(PodId, Key)> {
    let keys = job.ids().flat_map(|id| snapshot.pod(id).pod.device_claim_keys().map(move |key| (id, key)));
    keys.filter(|(id, key)| {
        snapshot.devices.claims.is_deallocating(key) || is_stale(key, &snapshot.pod(*id).pod, snapshot)
    })
    .collect()
}

fn is_stale(key: &Key, pod: &Pod, snapshot: &Snapshot) -> bool {
    let claims = &snapshot.devices.claims;
    let Some(claim @ ResourceClaim { allocation: Some(allocation), problem: None, .. }) = claims.get(key)
    else {
        return false;
    };
    let mut out_of_reach = snapshot.nodes().filter(|state| !allocation.reaches(&state.node));
    claims.consumers(claim).all(|consumer| consumer.uid == pod.uid)
        && (filter::bad_device(claim, snapshot).is_some()
            || out_of_reach.any(|state| filter::fits_locally(&pod.shape, state, snapshot)))
}

/// Whether a pod would fit once Kubernetes has deallocated the claims of pods that are gone.
pub fn awaits_released_devices(id: PodId, snapshot: &Snapshot) -> bool {
    let pod = &snapshot.pod(id).pod;
    !pod.device_claims.is_empty()
        && PreparedFilters::new(pod, snapshot).is_ok_and(|filters| {
            let mut views =
                snapshot.nodes_with_unused_devices().into_iter().map(|id| filters.view(snapshot.node(id)));
            views.any(|view| {
                filters.check(&view).is_err() && filters.check(&NodeView { settling: true, ..view }).is_ok()
            })
        })
}
