//! A `WaitForFirstConsumer` claim, and the ways in which a node could serve it.
//! Volumes are matched as in `k8s.io/component-helpers/storage/volume/pv_helpers.go`.

use rustc_hash::FxHashSet;

use super::{HANDED_BACK, NO_CAPACITY, NO_VOLUME, Taken, reaches};
use crate::{
    model::{Amount, Key, Name, Node, PersistentVolume, Pvc, StorageCapacity, StorageClass},
    snapshot::PreBindStep,
};

pub struct WaitingClaim<'a> {
    pub key: Key,
    pub claim: &'a Pvc,
    class: &'a StorageClass,
    /// The node for which a volume is being made already.
    selected_node: Option<&'a Name>,
    /// The volumes that suit it, smallest first.
    volumes: Vec<(&'a Name, &'a PersistentVolume)>,
    /// `None` if the driver does not say where there is room.
    space: Option<Space<'a>>,
    /// The nodes for which the provisioner has failed.
    handed_back: Option<&'a FxHashSet<Name>>,
}

/// The free space of a StorageClass.
struct Space<'a> {
    /// Those that allow a volume of the claim's size.
    capacities: Vec<&'a StorageCapacity>,
    /// The node and the size of each volume that will come out of them first.
    promised: Vec<(&'a Node, Amount)>,
}

impl<'a> WaitingClaim<'a> {
    pub fn new(key: Key, claim: &'a Pvc, class: &'a StorageClass, taken: &Taken<'a>) -> Self {
        let storage = &taken.snapshot.storage;
        let being_made = taken.choice(&key).filter(|(_, volume)| volume.is_none());
        let selected_node = claim.selected_node.as_ref().or(being_made.map(|(node, _)| node));
        let volumes = if selected_node.is_some() { Vec::new() } else { open_volumes(&key, claim, taken) };
        let is_tracked = class.provisioner.as_ref().is_some_and(|it| storage.driver(it).publishes_capacity);
        let suits = |capacity: &&StorageCapacity| {
            capacity.class == claim.traits.class && capacity.largest_volume >= Some(claim.traits.bytes)
        };
        let space = is_tracked.then(|| Space {
            capacities: storage.capacities().filter(suits).collect(),
            promised: if selected_node.is_some() {
                Vec::new()
            } else {
                taken.provisioning(&claim.traits.class)
            },
        });
        Self { handed_back: storage.handed_back(&key), key, claim, class, selected_node, volumes, space }
    }

    /// What the claim will take of its class's free space beyond what is promised already, if it is provisioned.
    pub fn unpromised_bytes(&self, class: &Name) -> Amount {
        if self.selected_node.is_none() && self.claim.traits.class == *class {
            self.claim.traits.bytes
        } else {
            0
        }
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

    /// The size of the volume that it would get, or else the free space that one would be made from.
    pub fn capacity_on(&self, node: &Node) -> Option<Amount> {
        let existing = self.volumes.iter().find(|(_, volume)| reaches(volume, node));
        let capacities = self.space.iter().flat_map(|space| &space.capacities).filter(|it| serves(it, node));
        existing.map(|(_, volume)| volume.traits.bytes).or_else(|| capacities.filter_map(|it| it.total).max())
    }

    /// `own_bytes` are what the pod's other claims take of the same class.
    pub fn provision(&self, node: &Node, own_bytes: Amount) -> Result<PreBindStep, &'static str> {
        let topologies = &self.class.allowed_topologies;
        let allowed =
            topologies.is_empty() || topologies.iter().any(|topology| topology.matches(&node.labels));
        if self.class.provisioner.is_none() || !allowed {
            return Err(NO_VOLUME);
        }
        if self.space.as_ref().is_some_and(|space| !space.holds(self.claim.traits.bytes, own_bytes, node)) {
            return Err(NO_CAPACITY);
        }
        if self.selected_node.is_none() && self.handed_back.is_some_and(|nodes| nodes.contains(&node.name)) {
            return Err(HANDED_BACK);
        }
        Ok(PreBindStep::Provision { claim: self.key.clone(), version: self.claim.resource_version.clone() })
    }
}

impl Space<'_> {
    fn holds(&self, bytes: Amount, own_bytes: Amount, node: &Node) -> bool {
        self.capacities.iter().any(|capacity| {
            serves(capacity, node) && {
                let promised =
                    self.promised.iter().filter(|(other, _)| serves(capacity, other)).map(|(_, bytes)| bytes);
                let others = own_bytes + promised.sum::<Amount>();
                // A thin pool may allow one volume that is larger than its free space.
                others == 0 || capacity.total.is_none_or(|total| bytes + others <= total)
            }
        })
    }
}

fn serves(capacity: &StorageCapacity, node: &Node) -> bool {
    capacity.topology.as_ref().is_some_and(|topology| topology.matches(&node.labels))
}

/// The volumes that could bind to the claim, smallest first. One that is pre-bound to it is its only choice.
fn open_volumes<'a>(key: &Key, claim: &Pvc, taken: &Taken<'a>) -> Vec<(&'a Name, &'a PersistentVolume)> {
    let open = taken.snapshot.storage.volumes_open_to(key);
    let mut volumes: Vec<_> = open
        .filter(|(name, volume)| suits(volume, claim) && !taken.is_meant_for_another(name, key))
        .collect();
    volumes.sort_by_key(|(name, volume)| (volume.traits.bytes, *name));
    let reserved = taken.choice(key).and_then(|(_, volume)| volume);
    let promised = volumes.iter().find(|(name, volume)| volume.claim_ref.is_some() || reserved == Some(name));
    match promised {
        Some(&promised) => vec![promised],
        None => volumes,
    }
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
