//! The volumes and the capacity that earlier decisions have taken, and that the objects do not show yet.

use rustc_hash::FxHashMap;

use crate::{
    model::{Amount, Key, Name, Node},
    snapshot::{PreBindStep, Snapshot},
};

pub struct Taken<'a> {
    pub snapshot: &'a Snapshot,
    /// What the pods ahead will choose, by claim: a node, and a volume unless one is to be provisioned.
    planned: FxHashMap<Key, (&'a Name, Option<Name>)>,
}

impl<'a> Taken<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, planned: FxHashMap::default() }
    }

    pub fn add(&mut self, step: PreBindStep, node: &'a Node) {
        let (claim, volume) = match step {
            PreBindStep::Volume { claim, volume, .. } => (claim, Some(volume)),
            PreBindStep::Provision { claim, .. } => (claim, None),
            _ => return,
        };
        if self.snapshot.storage.reservation(&claim).is_none() {
            self.planned.insert(claim, (&node.name, volume));
        }
    }

    /// The node and the volume that have been chosen for a claim.
    pub fn choice(&self, claim: &Key) -> Option<(&'a Name, Option<&Name>)> {
        let reserved = self.snapshot.storage.reservation(claim).map(|it| (&it.node, it.volume.as_ref()));
        reserved.or_else(|| self.planned.get(claim).map(|(node, volume)| (*node, volume.as_ref())))
    }

    /// Whether a pod ahead will give the volume to another claim than this one.
    pub fn is_meant_for_another(&self, volume: &Name, claim: &Key) -> bool {
        self.planned.iter().any(|(other, (_, chosen))| other != claim && chosen.as_ref() == Some(volume))
    }

    /// The node and the size of each volume of the class that is yet to be made.
    pub fn provisioning(&self, class: &Name) -> Vec<(&'a Node, Amount)> {
        let storage = &self.snapshot.storage;
        let planned = self.planned.iter().filter(|(key, (_, volume))| {
            volume.is_none() && storage.claim(key).is_some_and(|claim| claim.selected_node.is_none())
        });
        let claims = storage.provisioning().chain(planned.map(|(key, (node, _))| (key, *node)));
        let sized = claims.filter_map(|(key, node)| {
            let traits = &storage.claim(key).filter(|claim| claim.traits.class == *class)?.traits;
            Some((&self.snapshot.node_named(node)?.node, traits.bytes))
        });
        sized.collect()
    }
}
