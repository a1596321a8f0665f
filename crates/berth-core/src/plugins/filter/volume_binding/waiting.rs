//! A `WaitForFirstConsumer` claim, and the ways in which a node could serve it.
//! Volumes are matched as in `k8s.io/component-helpers/storage/volume/pv_helpers.go`.

use super::{NO_CAPACITY, NO_VOLUME, reaches};
use crate::{
    model::{Key, LabelSelector, Name, Node, PersistentVolume, Pvc, StorageClass},
    snapshot::{PreBindStep, Storage},
};

pub struct WaitingClaim<'a> {
    pub key: Key,
    pub claim: &'a Pvc,
    class: &'a StorageClass,
    /// The node for which a volume is being made already.
    selected_node: Option<&'a Name>,
    /// The volumes that suit it, smallest first.
    volumes: Vec<(&'a Name, &'a PersistentVolume)>,
    /// Where there is room to make its volume. `None` if the driver does not say.
    capacity: Option<Vec<&'a LabelSelector>>,
}

impl<'a> WaitingClaim<'a> {
    pub fn new(key: Key, claim: &'a Pvc, class: &'a StorageClass, storage: &'a Storage) -> Self {
        let reservation = storage.reservation(&key);
        let being_made = reservation.filter(|reservation| reservation.volume.is_none());
        let selected_node = claim.selected_node.as_ref().or(being_made.map(|reservation| &reservation.node));
        let volumes = if selected_node.is_some() { Vec::new() } else { open_volumes(&key, claim, storage) };
        Self { key, claim, class, selected_node, volumes, capacity: capacity(claim, class, storage) }
    }

    /// Claims that are being provisioned come first, as upstream: the first to fail gives the reason.
    pub fn sort_key(&self) -> Option<impl Ord + use<>> {
        self.selected_node.is_none().then_some(self.claim.traits.bytes)
    }

    pub fn is_meant_for_another(&self, node: &Node) -> bool {
        self.selected_node.is_some_and(|selected| *selected != node.name)
    }

    /// A volume that the node can reach, and that `others`, the steps for the pod's other claims, do not take.
    pub fn existing_volume(&self, node: &Node, others: &[PreBindStep]) -> Option<PreBindStep> {
        let taken = |name| {
            others.iter().any(|step| matches!(step, PreBindStep::Volume { volume, .. } if volume == name))
        };
        let (name, volume) =
            self.volumes.iter().find(|(name, volume)| reaches(volume, node) && !taken(*name))?;
        let version = volume.resource_version.clone();
        Some(PreBindStep::Volume { claim: self.key.clone(), volume: (*name).clone(), version })
    }

    pub fn provision(&self, node: &Node) -> Result<PreBindStep, &'static str> {
        let topologies = &self.class.allowed_topologies;
        let allowed =
            topologies.is_empty() || topologies.iter().any(|topology| topology.matches(&node.labels));
        if self.class.provisioner.is_none() || !allowed {
            return Err(NO_VOLUME);
        }
        let capacity = self.capacity.as_ref();
        if capacity.is_some_and(|places| !places.iter().any(|place| place.matches(&node.labels))) {
            return Err(NO_CAPACITY);
        }
        Ok(PreBindStep::Provision { claim: self.key.clone(), version: self.claim.resource_version.clone() })
    }
}

/// The volumes that could bind to the claim, smallest first. One that is pre-bound to it is its only choice.
fn open_volumes<'a>(key: &Key, claim: &Pvc, storage: &'a Storage) -> Vec<(&'a Name, &'a PersistentVolume)> {
    let mut volumes: Vec<_> =
        storage.volumes_open_to(key).filter(|(_, volume)| suits(volume, claim)).collect();
    volumes.sort_by_key(|(name, volume)| (volume.traits.bytes, *name));
    let reserved = storage.reservation(key).and_then(|reservation| reservation.volume.as_ref());
    let promised = volumes.iter().find(|(name, volume)| volume.claim_ref.is_some() || reserved == Some(name));
    match promised {
        Some(&promised) => vec![promised],
        None => volumes,
    }
}

fn capacity<'a>(claim: &Pvc, class: &StorageClass, storage: &'a Storage) -> Option<Vec<&'a LabelSelector>> {
    let tracked = class.provisioner.as_ref().is_some_and(|driver| storage.publishes_capacity(driver));
    let enough = storage.capacities().filter(|capacity| {
        capacity.class == claim.traits.class && capacity.largest_volume >= Some(claim.traits.bytes)
    });
    tracked.then(|| enough.filter_map(|capacity| capacity.topology.as_ref()).collect())
}

/// The volume's `claimRef` must name this claim, or be absent.
fn suits(volume: &PersistentVolume, claim: &Pvc) -> bool {
    let (offered, wanted) = (&volume.traits, &claim.traits);
    let compatible = !volume.deleting
        && offered.class == wanted.class
        && offered.bytes >= wanted.bytes
        && offered.block == wanted.block
        && offered.attributes_class == wanted.attributes_class;
    compatible
        && match &volume.claim_ref {
            Some((_, uid)) => uid.is_empty() || *uid == claim.uid,
            None => {
                volume.available
                    && claim.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
                    && wanted.access_modes.iter().all(|mode| offered.access_modes.contains(mode))
            }
        }
}
