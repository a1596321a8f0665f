//! The one measure of a pod's size, for the cost of evicting it and for the metrics of lost work.

use super::{AvailableDevice, PodState, Snapshot, devices::is_accelerator};
use crate::model::{
    Footprint, Name, Node, Pod,
    devices::{Allocated, Request, ResourceClaim},
};

impl Snapshot {
    /// Those of the claims in the pod's spec that exist.
    pub fn claims_of(&self, pod: &Pod) -> impl Iterator<Item = &ResourceClaim> {
        pod.written_claim_keys().filter_map(|key| self.devices.claims.get(&key))
    }

    /// The pod's requests, and the GPUs of its ResourceClaims.
    pub fn footprint(&self, pod: &Pod) -> Footprint {
        Footprint::of_requests(&pod.shape.requests).with_gpus(self.gpus_claimed_by(pod))
    }

    /// Pods that share a claim each have a part of its GPUs.
    pub fn gpus_claimed_by(&self, pod: &Pod) -> f64 {
        let part = |claim| self.gpus_of(claim) / self.devices.claims.consumers(claim).count().max(1) as f64;
        self.claims_of(pod).map(part).sum()
    }

    /// The size of a pod's footprint. That of a resident holds until its node is in the change log.
    pub fn size_of(&self, state: &PodState) -> f64 {
        match state.pod.device_claims.is_empty() {
            true => state.size_of_requests,
            false => self.footprint(&state.pod).size(),
        }
    }

    /// How many of its node's devices a resident holds. The claims tell, since a pod's spec lacks that for its extended
    /// resources.
    pub fn devices_held_by(&self, pod: &Pod, node: &Node) -> usize {
        let claims = &self.devices.claims;
        let is_held = |device: &&AvailableDevice| {
            let mut holders = claims.holders(&device.id()).filter_map(|holder| claims.get(&holder.claim));
            holders.any(|claim| claims.consumers(claim).any(|consumer| consumer.uid == pod.uid))
        };
        self.devices.inventory.available(node).devices.iter().filter(is_held).count()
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
