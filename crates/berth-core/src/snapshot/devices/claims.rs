//! Who holds which device: the claims that the watch shows, and berth's reservations on top of them.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{
    Key, Name,
    devices::{Allocated, Allocation, Consumer, DeviceId, ResourceClaim, Share},
};

/// What an assumed pod needs of one claim before it can be bound.
#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    pub claim: Key,
    /// Empty for a claim that is yet to be created.
    pub claim_uid: Name,
    pub consumer: Consumer,
    /// The devices chosen for a claim that had none.
    pub allocation: Option<Arc<Allocation>>,
}

impl Reservation {
    /// Whether this is its claim, and not another of the same name.
    pub fn is_for(&self, claim: &ResourceClaim) -> bool {
        claim.uid == self.claim_uid
            || (self.claim_uid.is_empty() && claim.owner.as_ref() == Some(&self.consumer.uid))
    }
}

/// A claim that has a device, or a share of it.
#[derive(PartialEq)]
pub struct Holder {
    pub claim: Key,
    pub share: Option<Arc<Share>>,
}

#[derive(Default)]
pub struct Claims {
    seen: BTreeMap<Key, ResourceClaim>,
    reservations: FxHashMap<Key, Vec<Reservation>>,
    /// Each with how often it is listed: once for the claim's own allocation, and once for each reservation's.
    holders: FxHashMap<DeviceId, Vec<(Holder, usize)>>,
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

    pub fn holders(&self, device: &DeviceId) -> impl Iterator<Item = &Holder> + use<'_> {
        self.holders.get(device).into_iter().flatten().map(|(holder, _)| holder)
    }

    pub fn reservations(&self, key: &Key) -> &[Reservation] {
        self.reservations.get(key).map_or(&[], Vec::as_slice)
    }

    /// The claim's allocation, or the one that is being written to it.
    pub fn allocation<'a>(&'a self, claim: &'a ResourceClaim) -> Option<&'a Arc<Allocation>> {
        let mut ours = self.reservations(&claim.key).iter().filter(|ours| ours.is_for(claim));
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
        let Some(list) = self.reservations.get_mut(&reservation.claim) else { return };
        let Some(position) = list.iter().position(|other| other == reservation) else { return };
        list.remove(position);
        if list.is_empty() {
            self.reservations.remove(&reservation.claim);
        }
        self.let_go(&reservation.claim, reservation.allocation.as_deref());
    }

    fn hold(&mut self, key: &Key, allocation: Option<&Allocation>) {
        for Allocated { device, share, .. } in allocation.into_iter().flat_map(Allocation::held) {
            let (holder, list) = (
                Holder { claim: key.clone(), share: share.clone() },
                self.holders.entry(device.clone()).or_default(),
            );
            match list.iter_mut().find(|(other, _)| *other == holder) {
                Some((_, times)) => *times += 1,
                None => list.push((holder, 1)),
            }
        }
    }

    fn let_go(&mut self, key: &Key, allocation: Option<&Allocation>) {
        for Allocated { device, share, .. } in allocation.into_iter().flat_map(Allocation::held) {
            let Some(list) = self.holders.get_mut(device) else { continue };
            list.retain_mut(|(holder, times)| {
                *times -= usize::from(holder.claim == *key && holder.share == *share);
                *times > 0
            });
            if list.is_empty() {
                self.holders.remove(device);
            }
        }
    }
}
