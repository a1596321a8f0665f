//! A bound claim's volume must be reachable from the node, and a `WaitForFirstConsumer` claim must be
//! able to get a volume there. Ports `volumebinding/volume_binding.go` and `binder.go`.

mod taken;
mod waiting;

use std::collections::BTreeMap;

pub use self::taken::Taken;
use self::waiting::WaitingClaim;
use super::{ClusterEvent, Filter, FilterResult, NodeView, Prepared, Refusal};
use crate::{
    model::{Amount, Key, Node, PersistentVolume, Pod, Pvc},
    policy::pods_ahead,
    snapshot::{Part, PreBindStep, Snapshot, Storage},
};

const UNREACHABLE: &str = "node(s) didn't match PersistentVolume's node affinity";
const VOLUME_MISSING: &str = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)";
const NO_VOLUME: &str = "node(s) didn't find available persistent volumes to bind";
const NO_CAPACITY: &str = "node(s) did not have enough free storage";
const HANDED_BACK: &str = "node(s) had failed to provision a volume";
const UNBOUND: Refusal =
    Refusal::unresolvable("pod has unbound immediate PersistentVolumeClaims", ClusterEvent::STORAGE);

pub struct Binding<'a> {
    /// The volume of each bound claim. `None` if it does not exist.
    bound: Vec<Option<&'a PersistentVolume>>,
    /// Smallest first, so that a small claim does not take the only volume that suits a large one.
    waiting: Vec<WaitingClaim<'a>>,
}

pub fn prepare<'a>(pod: &'a Pod, snapshot: &'a Snapshot) -> Prepared<'a> {
    if pod.claims().next().is_none() {
        return Ok(None);
    }
    let has_choice = has_unbound_claim(pod, &snapshot.storage);
    let taken = if has_choice { taken_before(pod, snapshot) } else { Taken::new(snapshot) };
    Ok(Some(Box::new(Binding::new(pod, &taken)?)))
}

/// For each node, the part of the storage that the pod's unbound claims would leave free, as a mean over their classes.
pub fn storage_left<'a>(
    pod: &Pod,
    nodes: impl Iterator<Item = &'a Node>,
    snapshot: &Snapshot,
) -> Option<Vec<f64>> {
    let binding = Binding::new(pod, &Taken::new(snapshot)).ok()?;
    let on_node = |node: &Node| {
        let mut by_class = BTreeMap::<_, (Amount, Amount)>::new();
        for waiting in &binding.waiting {
            let Some(capacity) = waiting.capacity_on(node) else { continue };
            by_class.entry(&waiting.claim.traits.class).or_insert((0, capacity)).0 +=
                waiting.claim.traits.bytes;
        }
        let left = by_class
            .values()
            .map(|&(asked, capacity)| (1.0 - asked as f64 / capacity.max(1) as f64).max(0.0));
        left.sum::<f64>() / by_class.len().max(1) as f64
    };
    Some(nodes.map(on_node).collect())
}

fn has_unbound_claim(pod: &Pod, storage: &Storage) -> bool {
    pod.claim_keys().any(|key| storage.claim(&key).is_some_and(|claim| !claim.bound))
}

/// Lets the pods ahead choose first, so that a preemptor keeps the volume that it has evicted for.
pub fn taken_before<'a>(pod: &Pod, snapshot: &'a Snapshot) -> Taken<'a> {
    let mut taken = Taken::new(snapshot);
    for (other, state) in pods_ahead(pod, snapshot) {
        let steps = Binding::new(other, &taken).ok().and_then(|binding| binding.serve(&state.node).ok());
        for step in steps.unwrap_or_default() {
            taken.add(step, &state.node);
        }
    }
    taken
}

fn usable_claim<'a>(pod: &Pod, key: &Key, ephemeral: bool, storage: &'a Storage) -> Result<&'a Pvc, Refusal> {
    let named = || format!("persistentvolumeclaim \"{}\"", key.name);
    let problem = match storage.claim(key) {
        // `volume_restrictions` has refused a pod that lacks any other claim.
        None => format!("waiting for ephemeral volume controller to create the {}", named()),
        Some(claim) if claim.lost => {
            let volume = claim.volume_name.as_deref().unwrap_or_default();
            format!("{} bound to non-existent persistentvolume \"{volume}\"", named())
        }
        Some(claim) if claim.deleting => format!("{} is being deleted", named()),
        Some(claim) if ephemeral && claim.controller_uid.as_ref() != Some(&pod.uid) => {
            format!("PVC {key} was not created for pod {} (pod is not owner)", pod.key)
        }
        Some(claim) => return Ok(claim),
    };
    Err(Refusal::because(problem, ClusterEvent::STORAGE))
}

impl<'a> Binding<'a> {
    pub fn new(pod: &Pod, taken: &Taken<'a>) -> Result<Self, Refusal> {
        let storage = &taken.snapshot.storage;
        let claims =
            pod.claims().map(|(key, ephemeral)| Ok((usable_claim(pod, &key, ephemeral, storage)?, key)));
        let mut binding = Binding { bound: Vec::new(), waiting: Vec::new() };
        for (claim, key) in claims.collect::<Result<Vec<_>, Refusal>>()? {
            match (&claim.volume_name, storage.class(&claim.traits.class)) {
                (Some(volume), _) if claim.bound => binding.bound.push(storage.volume(volume)),
                _ if binding.waiting.iter().any(|waiting| waiting.key == key) => {}
                (None, Some(class)) if class.waits_for_consumer => {
                    binding.waiting.push(WaitingClaim::new(key, claim, class, taken));
                }
                _ => return Err(UNBOUND),
            }
        }
        binding.waiting.sort_by_key(WaitingClaim::sort_key);
        Ok(binding)
    }

    /// Existing volumes are matched first, and the claims left over are provisioned. An error is the refusal's text.
    pub fn serve(&self, node: &Node) -> Result<Vec<PreBindStep>, &'static str> {
        if self.waiting.iter().any(|waiting| waiting.is_meant_for_another(node)) {
            return Err(NO_VOLUME);
        }
        let mut steps = Vec::new();
        for waiting in &self.waiting {
            let earlier = self
                .waiting
                .iter()
                .zip(&steps)
                .filter(|(_, step)| matches!(step, PreBindStep::Provision { .. }));
            let own_bytes =
                earlier.map(|(other, _)| other.unpromised_bytes(&waiting.claim.traits.class)).sum();
            steps.push(
                waiting
                    .existing_volume(node, &steps)
                    .map_or_else(|| waiting.provision(node, own_bytes), Ok)?,
            );
        }
        Ok(steps)
    }
}

impl Filter for Binding<'_> {
    fn check(&self, view: &NodeView) -> FilterResult {
        let bound = self.bound.iter().find_map(|volume| match volume {
            None => Some(VOLUME_MISSING),
            Some(volume) => (!reaches(volume, view.node())).then_some(UNREACHABLE),
        });
        let waiting = self.serve(view.node()).err();
        Refusal::both([bound, waiting], ClusterEvent::STORAGE | ClusterEvent::NODE)
            .unless(bound.or(waiting).is_none())
    }

    fn steps(&self, view: &NodeView, _: Option<Part>) -> Vec<PreBindStep> {
        self.serve(view.node()).unwrap_or_default()
    }
}

fn reaches(volume: &PersistentVolume, node: &Node) -> bool {
    volume.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(node))
}
