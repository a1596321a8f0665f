//! The storage objects, and the choices about them that are made but not written yet.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Delta, PodId, list};
use crate::model::{
    CsiDriver, Key, Kind, Name, PersistentVolume, Pod, Pvc, StorageCapacity, StorageClass, StorageObject,
};

/// How an unbound claim is going to be served, while a pod waits for that.
#[derive(Debug)]
pub struct Reservation {
    pub node: Name,
    /// `None` if a volume is to be provisioned.
    pub volume: Option<Name>,
    holders: i32,
}

#[derive(Default)]
pub struct Storage {
    objects: BTreeMap<Kind, FxHashMap<Key, StorageObject>>,
    /// The volumes that have no `claimRef`.
    unclaimed: BTreeSet<Name>,
    volumes_by_claim: FxHashMap<Key, FxHashSet<Name>>,
    attachments_by_node: FxHashMap<Name, FxHashSet<Name>>,
    /// The residents and nominees that mount each claim.
    users: FxHashMap<Key, FxHashSet<PodId>>,
    reservations: FxHashMap<Key, Reservation>,
    /// The selected node of each claim that has no volume yet.
    provisioning: FxHashMap<Key, Name>,
    /// The nodes for which a provisioner has failed to make each claim's volume.
    handed_back: FxHashMap<Key, FxHashSet<Name>>,
}

impl Storage {
    pub fn claim(&self, key: &Key) -> Option<&Pvc> {
        let StorageObject::Pvc(claim) = self.get(Kind::PersistentVolumeClaim, key)? else { return None };
        Some(claim)
    }

    pub fn volume(&self, name: &Name) -> Option<&PersistentVolume> {
        let StorageObject::Volume(volume) = self.named(Kind::PersistentVolume, name)? else { return None };
        Some(volume)
    }

    pub fn class(&self, name: &Name) -> Option<&StorageClass> {
        let StorageObject::Class(class) = self.named(Kind::StorageClass, name)? else { return None };
        Some(class)
    }

    pub fn attach_limits(&self, node: &Name) -> &[(Name, usize)] {
        let Some(StorageObject::AttachLimits(limits)) = self.named(Kind::CsiNode, node) else { return &[] };
        limits
    }

    pub fn driver(&self, name: &Name) -> CsiDriver {
        if let Some(StorageObject::Driver(driver)) = self.named(Kind::CsiDriver, name) {
            *driver
        } else {
            CsiDriver::default()
        }
    }

    pub fn capacities(&self) -> impl Iterator<Item = &StorageCapacity> {
        let objects = self.objects.get(&Kind::CsiStorageCapacity).into_iter().flat_map(FxHashMap::values);
        objects.filter_map(|object| match object {
            StorageObject::Capacity(capacity) => Some(capacity),
            _ => None,
        })
    }

    /// Each driver and volume name that is attached to a node.
    pub fn attachments(&self, node: &Name) -> impl Iterator<Item = (&Name, &Name)> {
        let names = self.attachments_by_node.get(node).into_iter().flatten();
        names.filter_map(|name| match self.named(Kind::VolumeAttachment, name)? {
            StorageObject::Attachment { driver, volume, .. } => Some((driver, volume)),
            _ => None,
        })
    }

    pub fn attachment_count(&self, node: &Name) -> usize {
        self.attachments_by_node.get(node).map_or(0, FxHashSet::len)
    }

    /// The volumes that name this claim, and those that are promised to none.
    pub fn volumes_open_to(&self, claim: &Key) -> impl Iterator<Item = (&Name, &PersistentVolume)> {
        let others = self.reservations.iter().filter(|(key, _)| *key != claim);
        let promised: FxHashSet<_> =
            others.filter_map(|(_, reservation)| reservation.volume.as_ref()).collect();
        let names = self.volumes_by_claim.get(claim).into_iter().flatten().chain(&self.unclaimed);
        names.filter(move |name| !promised.contains(name)).filter_map(|name| Some((name, self.volume(name)?)))
    }

    pub fn users(&self, claim: &Key) -> impl Iterator<Item = PodId> {
        self.users.get(claim).into_iter().flatten().copied()
    }

    pub fn reservation(&self, claim: &Key) -> Option<&Reservation> {
        self.reservations.get(claim)
    }

    /// Each claim whose volume is being made, or is about to be, with its node.
    pub fn provisioning(&self) -> impl Iterator<Item = (&Key, &Name)> {
        let unwritten = self.reservations.iter().filter(|(key, reservation)| {
            reservation.volume.is_none()
                && !self.provisioning.contains_key(key)
                && self.claim(key).is_some_and(|claim| claim.volume_name.is_none())
        });
        self.provisioning.iter().chain(unwritten.map(|(key, reservation)| (key, &reservation.node)))
    }

    pub fn handed_back(&self, claim: &Key) -> Option<&FxHashSet<Name>> {
        self.handed_back.get(claim)
    }

    /// Lets every node be tried again for the claim. False if none had failed.
    pub(crate) fn forget_hand_backs(&mut self, claim: &Key) -> bool {
        self.handed_back.remove(claim).is_some()
    }

    /// A provisioner hands a claim back by removing its selected node.
    fn follow_provisioning(&mut self, key: &Key, after: Option<&StorageObject>) {
        let selected_before = self.provisioning.remove(key);
        let Some(StorageObject::Pvc(claim @ Pvc { volume_name: None, .. })) = after else {
            self.handed_back.remove(key);
            return;
        };
        match (&claim.selected_node, selected_before) {
            (Some(node), _) => _ = self.provisioning.insert(key.clone(), node.clone()),
            (None, Some(node)) if self.claim(key).is_some_and(|before| before.uid == claim.uid) => {
                self.handed_back.entry(key.clone()).or_default().insert(node);
            }
            (None, _) => {}
        }
    }

    pub fn keys(&self, kind: Kind) -> impl Iterator<Item = &Key> {
        self.objects.get(&kind).into_iter().flat_map(FxHashMap::keys)
    }

    fn get(&self, kind: Kind, key: &Key) -> Option<&StorageObject> {
        self.objects.get(&kind)?.get(key)
    }

    fn named(&self, kind: Kind, name: &Name) -> Option<&StorageObject> {
        self.get(kind, &Key::cluster_wide(name.clone()))
    }

    /// False if nothing has changed.
    pub(crate) fn set(&mut self, kind: Kind, key: &Key, object: Option<StorageObject>) -> bool {
        if self.get(kind, key) == object.as_ref() {
            return false;
        }
        if kind == Kind::PersistentVolumeClaim {
            self.follow_provisioning(key, object.as_ref());
        }
        if let Some(before) = self.objects.entry(kind).or_default().remove(key) {
            self.index(&key.name, &before, Delta::Remove);
        }
        if let Some(object) = object {
            self.index(&key.name, &object, Delta::Add);
            self.objects.entry(kind).or_default().insert(key.clone(), object);
        }
        true
    }

    fn index(&mut self, name: &Name, object: &StorageObject, delta: Delta) {
        match object {
            StorageObject::Volume(PersistentVolume { claim_ref: Some((claim, _)), .. }) => {
                list(&mut self.volumes_by_claim, claim, name.clone(), delta);
            }
            StorageObject::Volume(_) if delta == Delta::Add => _ = self.unclaimed.insert(name.clone()),
            StorageObject::Volume(_) => _ = self.unclaimed.remove(name),
            StorageObject::Attachment { node, .. } => {
                list(&mut self.attachments_by_node, node, name.clone(), delta)
            }
            _ => {}
        }
    }

    pub(super) fn count_user(&mut self, id: PodId, pod: &Pod, delta: Delta) {
        pod.claim_keys().for_each(|claim| list(&mut self.users, &claim, id, delta));
    }

    /// Takes a reservation, or gives it up. Pods that share a claim share its reservation.
    pub(super) fn reserve(&mut self, claim: &Key, node: &Name, volume: Option<&Name>, delta: Delta) {
        let new = || Reservation { node: node.clone(), volume: volume.cloned(), holders: 0 };
        let reservation = self.reservations.entry(claim.clone()).or_insert_with(new);
        reservation.holders += delta as i32;
        if reservation.holders <= 0 {
            self.reservations.remove(claim);
        }
    }
}
