//! The one measure of a pod's size, for the cost of evicting it and for the metrics of lost work.

use super::{AvailableDevice, Snapshot, devices::is_accelerator};
use crate::model::{
    Footprint, Name, Pod,
    devices::{Allocated, Request, ResourceClaim},
};

impl Snapshot {
    /// Those of the claims in the pod's spec that exist.
    pub fn claims_of(&self, pod: &Pod) -> impl Iterator<Item = &ResourceClaim> {
        pod.written_claim_keys().filter_map(|key| self.devices.claims.get(&key))
    }

    /// The pod's requests, and the GPUs of its ResourceClaims.
    pub fn footprint(&self, pod: &Pod) -> Footprint {
        let mut footprint = Footprint::of_requests(&pod.shape.requests);
        let claims = &self.devices.claims;
        for claim in self.claims_of(pod) {
            footprint.gpus += self.gpus_of(claim) / claims.consumers(claim).count().max(1) as f64;
        }
        footprint
    }

    fn gpus_of(&self, claim: &ResourceClaim) -> f64 {
        self.devices_of(claim)
            .into_iter()
            .filter(|(name, _)| is_accelerator(name))
            .map(|(_, count)| count)
            .sum()
    }

    /// How much of a card the allocation takes, from 0 to 1. A share counts by the capacity that it takes most of.
    fn part_of_card(&self, Allocated { device: id, share, .. }: &Allocated) -> f64 {
        let inventory = &self.devices.inventory;
        let Some(AvailableDevice { device, .. }) = inventory.find(id) else { return 1.0 };
        let of_card = device
            .counters
            .first_key_value()
            .map(|((set, _), _)| inventory.part_of_set(&id.pool, set, &device.counters));
        let of_device = share.as_ref().map(|share| {
            let parts = device
                .capacity
                .values()
                .filter_map(|it| Some(*share.consumed.get(&it.name)? as f64 / it.value.max(1) as f64));
            parts.fold(0.0, f64::max).min(1.0)
        });
        of_card.unwrap_or(1.0) * of_device.unwrap_or(1.0)
    }

    /// How many devices a claim has of which driver. One that is not allocated yet counts as its first choice for
    /// each request, by the name of the class.
    pub(super) fn devices_of<'a>(&'a self, claim: &'a ResourceClaim) -> Vec<(&'a Name, f64)> {
        if let Some(allocation) = self.devices.claims.allocation(claim) {
            return allocation.held().map(|it| (&it.device.pool.driver, self.part_of_card(it))).collect();
        }
        let requests =
            claim.requests.iter().filter_map(|choices| choices.first()).filter(|it| !it.admin_access);
        let part =
            |request: &Request| request.memory().map_or(1.0, |it| self.devices.inventory.largest_part(it));
        requests.map(|request| (&request.class, request.count.unwrap_or(1) as f64 * part(request))).collect()
    }
}
