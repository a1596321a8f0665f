//! The one measure of a pod's size, for the cost of evicting it and for the metrics of lost work.

use super::Snapshot;
use crate::model::{Footprint, Name, Pod, devices::ResourceClaim};

/// DRA has no field that says what kind of device a driver or a class offers, so their names have to tell.
const ACCELERATORS: [&str; 8] = ["gpu", "mig", "tpu", "npu", "neuron", "gaudi", "ascend", "accelerator"];

impl Snapshot {
    /// The pod's requests, and the GPUs of its ResourceClaims.
    pub fn footprint(&self, pod: &Pod) -> Footprint {
        let mut footprint = Footprint::of_requests(&pod.shape.requests);
        let claims = &self.devices.claims;
        for claim in pod.device_claim_keys().filter_map(|key| claims.get(&key)) {
            footprint.gpus += self.gpus_of(claim) as f64 / claims.consumers(claim).count().max(1) as f64;
        }
        footprint
    }

    fn gpus_of(&self, claim: &ResourceClaim) -> usize {
        let gpus = self.devices_of(claim).into_iter().filter(|(name, _)| is_accelerator(name));
        gpus.fold(0, |sum, (_, count)| sum.saturating_add(count))
    }

    /// How many devices a claim has of which driver. One that is not allocated yet counts as its first choice for
    /// each request, by the name of the class.
    pub(super) fn devices_of<'a>(&'a self, claim: &'a ResourceClaim) -> Vec<(&'a Name, usize)> {
        if let Some(allocation) = self.devices.claims.allocation(claim) {
            return allocation.devices.iter().map(|(_, device)| (&device.pool.driver, 1)).collect();
        }
        let requests = claim.requests.iter().filter_map(|choices| choices.first());
        requests.map(|request| (&request.class, request.count.unwrap_or(1))).collect()
    }
}

pub(super) fn is_accelerator(name: &str) -> bool {
    name.split(['.', '-']).any(|word| ACCELERATORS.contains(&word))
}
