//! What still has to be written to a claim before its pod can be bound.

use super::{AvailableDevice, Devices, Reservation, supply::Draw};
use crate::model::devices::{Allocation, ClaimEdit, ClaimWrite, ResourceClaim};

impl Devices {
    /// The next write that a reservation needs, `None` once it is in place, or why it cannot be.
    pub fn next_write(&self, reservation: &Reservation) -> Result<Option<ClaimWrite>, String> {
        let Reservation { claim: key, consumer, allocation, .. } = reservation;
        let broken = |what: &str| Err(format!("resourceclaim \"{}\" {what}", key.name));
        let Some(claim) = self.claims.get(key).filter(|claim| reservation.is_for(claim) && !claim.deleting)
        else {
            return broken("was deleted");
        };
        let reserve = |allocation| ClaimEdit::Reserve { consumer: consumer.clone(), allocation };
        let edit = match (&claim.allocation, allocation) {
            (Some(_), _) if claim.is_reserved_for(&consumer.uid) => return Ok(None),
            (Some(_), _) if claim.reserved_for.len() >= ResourceClaim::MAX_CONSUMERS => {
                return broken("has too many consumers");
            }
            (Some(_), _) => reserve(None),
            (None, None) => return broken("was deallocated"),
            (None, Some(ours)) if !self.is_still_free(claim, ours) => {
                return broken("lost a device to another claim");
            }
            (None, Some(ours))
                if ours.devices.iter().any(|it| self.untolerated(claim, it).next().is_some()) =>
            {
                return broken("was to have a device that has been tainted");
            }
            (None, Some(_)) if !claim.protected => ClaimEdit::Protect,
            (None, Some(ours)) => reserve(Some(ours.clone())),
        };
        Ok(Some(ClaimWrite::new(claim, edit)))
    }

    /// Whether the other claims leave enough for the allocation.
    fn is_still_free(&self, claim: &ResourceClaim, allocation: &Allocation) -> bool {
        let (mut available, mut draws) = (Vec::new(), Vec::new());
        for allocated in allocation.held() {
            let Some(found) = self.inventory.find(&allocated.device) else {
                // A slice that is being replaced does not call the allocation off.
                if self.claims.holders(&allocated.device).any(|holder| holder.claim != claim.key) {
                    return false;
                }
                continue;
            };
            let amount = |name| allocated.share.as_ref().and_then(|share| share.consumed.get(name)).copied();
            let consumed =
                found.device.capacity.values().map(|it| amount(&it.name).unwrap_or(it.value)).collect();
            let known =
                available.iter().position(|other: &AvailableDevice| std::ptr::eq(other.device, found.device));
            draws.push(Draw { device: known.unwrap_or(available.len()), consumed });
            available.extend(known.is_none().then_some(found));
        }
        let supply = self.supply(&available, |key| *key != claim.key);
        (0..draws.len()).all(|index| supply.admits(&draws[index], draws[..index].iter()))
    }
}
