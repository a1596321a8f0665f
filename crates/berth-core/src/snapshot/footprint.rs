//! The one measure of a pod's size, for the cost of evicting it and for the metrics of lost work.

use super::Snapshot;
use crate::model::{Footprint, Pod, devices::ResourceClaim};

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

    /// A claim that is not allocated yet counts as its first choice for each request.
    fn gpus_of(&self, claim: &ResourceClaim) -> usize {
        if let Some(allocation) = self.devices.claims.allocation(claim) {
            return allocation
                .devices
                .iter()
                .filter(|(_, device)| is_accelerator(&device.pool.driver))
                .count();
        }
        let requests = claim.requests.iter().filter_map(|choices| choices.first());
        let counts = requests
            .filter(|request| is_accelerator(&request.class))
            .map(|request| request.count.unwrap_or(1));
        counts.fold(0, usize::saturating_add)
    }
}

fn is_accelerator(name: &str) -> bool {
    name.split(['.', '-']).any(|word| ACCELERATORS.contains(&word))
}
