//! Who holds which device: the claims that the watch shows, and berth's reservations on top of them.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{
    Key, Name,
    devices::{Allocation, ClaimEdit, ClaimWrite, Consumer, DeviceId, ResourceClaim},
};

/// What an assumed pod needs of one claim before it can be bound.
#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    pub claim: Key,
    pub claim_uid: Name,
    pub consumer: Consumer,
    /// The devices chosen for a claim that had none.
    pub allocation: Option<Arc<Allocation>>,
}

#[derive(Default)]
pub struct Claims {
    seen: BTreeMap<Key, ResourceClaim>,
    reservations: FxHashMap<Key, Vec<Reservation>>,
    /// A claim is listed once for its own allocation, and once for each reservation's.
    holders: FxHashMap<DeviceId, Vec<Key>>,
    /// Claims whose present version a deallocation has been sent for. It could land at any moment.
    deallocating: FxHashSet<Key>,
}

impl Claims {
    pub fn get(&self, key: &Key) -> Option<&ResourceClaim> {
        self.seen.get(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.seen.keys()
    }

    pub fn holders(&self, device: &DeviceId) -> &[Key] {
        self.holders.get(device).map_or(&[], Vec::as_slice)
    }

    pub fn reservations(&self, key: &Key) -> &[Reservation] {
        self.reservations.get(key).map_or(&[], Vec::as_slice)
    }

    /// The claim's allocation, or the one that is being written to it.
    pub fn allocation<'a>(&'a self, claim: &'a ResourceClaim) -> Option<&'a Arc<Allocation>> {
        let mut ours = self.reservations(&claim.key).iter().filter(|ours| ours.claim_uid == claim.uid);
        claim.allocation.as_ref().or_else(|| ours.find_map(|ours| ours.allocation.as_ref()))
    }

    /// Those that the claim is reserved for, or is about to be.
    pub fn consumers<'a>(&'a self, claim: &'a ResourceClaim) -> impl Iterator<Item = &'a Consumer> + Clone {
        let coming = self.reservations(&claim.key).iter().map(|ours| &ours.consumer);
        claim.reserved_for.iter().chain(coming.filter(|consumer| !claim.is_reserved_for(&consumer.uid)))
    }

    /// Returns the version that it replaces.
    pub fn set(&mut self, key: &Key, claim: Option<ResourceClaim>) -> Option<ResourceClaim> {
        let before = self.seen.remove(key);
        if before.as_ref().map(|it| &it.resource_version) != claim.as_ref().map(|it| &it.resource_version) {
            self.deallocating.remove(key);
        }
        self.let_go(key, before.as_ref().and_then(|before| before.allocation.as_deref()));
        if let Some(claim) = claim {
            self.hold(key, claim.allocation.as_deref());
            self.seen.insert(key.clone(), claim);
        }
        before
    }

    pub fn is_deallocating(&self, key: &Key) -> bool {
        self.deallocating.contains(key)
    }

    pub fn set_deallocating(&mut self, key: &Key) {
        self.deallocating.insert(key.clone());
    }

    pub fn reserve(&mut self, reservation: &Reservation) {
        self.hold(&reservation.claim, reservation.allocation.as_deref());
        self.reservations.entry(reservation.claim.clone()).or_default().push(reservation.clone());
    }

    pub fn release(&mut self, reservation: &Reservation) {
        if remove_one(&mut self.reservations, &reservation.claim, reservation) {
            self.let_go(&reservation.claim, reservation.allocation.as_deref());
        }
    }

    /// The next write that a reservation needs, `None` once it is in place, or why it cannot be.
    pub fn next_write(&self, reservation: &Reservation) -> Result<Option<ClaimWrite>, String> {
        let Reservation { claim: key, claim_uid, consumer, allocation } = reservation;
        let broken = |what: &str| Err(format!("resourceclaim \"{}\" {what}", key.name));
        let Some(claim) = self.get(key).filter(|claim| claim.uid == *claim_uid && !claim.deleting) else {
            return broken("was deleted");
        };
        let reserve = |allocation| ClaimEdit::Reserve { consumer: consumer.clone(), allocation };
        let is_taken = |(_, device): &(Name, DeviceId)| self.holders(device).iter().any(|other| other != key);
        let edit = match (&claim.allocation, allocation) {
            (Some(_), _) if claim.is_reserved_for(&consumer.uid) => return Ok(None),
            (Some(_), _) if claim.reserved_for.len() >= ResourceClaim::MAX_CONSUMERS => {
                return broken("has too many consumers");
            }
            (Some(_), _) => reserve(None),
            (None, None) => return broken("was deallocated"),
            (None, Some(ours)) if ours.devices.iter().any(is_taken) => {
                return broken("lost a device to another claim");
            }
            (None, Some(_)) if !claim.protected => ClaimEdit::Protect,
            (None, Some(ours)) => reserve(Some(ours.clone())),
        };
        Ok(Some(ClaimWrite::new(claim, edit)))
    }

    fn hold(&mut self, key: &Key, allocation: Option<&Allocation>) {
        for (_, device) in allocation.iter().flat_map(|allocation| &allocation.devices) {
            self.holders.entry(device.clone()).or_default().push(key.clone());
        }
    }

    fn let_go(&mut self, key: &Key, allocation: Option<&Allocation>) {
        for (_, device) in allocation.iter().flat_map(|allocation| &allocation.devices) {
            remove_one(&mut self.holders, device, key);
        }
    }
}

fn remove_one<K: Eq + std::hash::Hash, V: PartialEq>(
    lists: &mut FxHashMap<K, Vec<V>>,
    key: &K,
    value: &V,
) -> bool {
    let Some(list) = lists.get_mut(key) else { return false };
    let removed = list.iter().position(|other| other == value).map(|position| list.remove(position));
    if list.is_empty() {
        lists.remove(key);
    }
    removed.is_some()
}
