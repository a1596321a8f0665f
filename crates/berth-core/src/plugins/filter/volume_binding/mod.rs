//! A bound claim's volume must be reachable from the node, and a `WaitForFirstConsumer` claim must be
//! able to get a volume there. Ports `volumebinding/volume_binding.go` and `binder.go`.

mod waiting;

use self::waiting::WaitingClaim;
use super::{ClusterEvent, Filter, FilterResult, NodeView, Prepared, Refusal};
use crate::{
    model::{Key, Node, PersistentVolume, Pod, Pvc},
    snapshot::{PreBindStep, Snapshot, Storage},
};

const UNREACHABLE: &str = "node(s) didn't match PersistentVolume's node affinity";
const VOLUME_MISSING: &str = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)";
const NO_VOLUME: &str = "node(s) didn't find available persistent volumes to bind";
const NO_CAPACITY: &str = "node(s) did not have enough free storage";
const UNBOUND: Refusal =
    Refusal::unresolvable("pod has unbound immediate PersistentVolumeClaims", ClusterEvent::STORAGE);

struct Binding<'a> {
    /// The volume of each bound claim. `None` if it does not exist.
    bound: Vec<Option<&'a PersistentVolume>>,
    /// Smallest first, so that a small claim does not take the only volume that suits a large one.
    waiting: Vec<WaitingClaim<'a>>,
}

pub fn prepare<'a>(pod: &'a Pod, snapshot: &'a Snapshot) -> Prepared<'a> {
    let storage = &snapshot.storage;
    let claims = pod.claims().map(|(key, ephemeral)| Ok((usable_claim(pod, &key, ephemeral, storage)?, key)));
    let claims = claims.collect::<Result<Vec<_>, Refusal>>()?;
    if claims.is_empty() {
        return Ok(None);
    }
    let mut binding = Binding { bound: Vec::new(), waiting: Vec::new() };
    for (claim, key) in claims {
        match (&claim.volume_name, storage.class(&claim.traits.class)) {
            (Some(volume), _) if claim.bound => binding.bound.push(storage.volume(volume)),
            _ if binding.waiting.iter().any(|waiting| waiting.key == key) => {}
            (None, Some(class)) if class.waits_for_consumer => {
                binding.waiting.push(WaitingClaim::new(key, claim, class, storage));
            }
            _ => return Err(UNBOUND),
        }
    }
    binding.waiting.sort_by_key(WaitingClaim::sort_key);
    Ok(Some(Box::new(binding)))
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

impl Binding<'_> {
    /// Existing volumes are matched first, and the claims left over are provisioned. An error is the refusal's text.
    fn serve(&self, node: &Node) -> Result<Vec<PreBindStep>, &'static str> {
        if self.waiting.iter().any(|waiting| waiting.is_meant_for_another(node)) {
            return Err(NO_VOLUME);
        }
        let mut steps = Vec::new();
        for waiting in &self.waiting {
            steps.push(waiting.existing_volume(node, &steps).map_or_else(|| waiting.provision(node), Ok)?);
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

    fn steps(&self, view: &NodeView) -> Vec<PreBindStep> {
        self.serve(view.node()).unwrap_or_default()
    }
}

fn reaches(volume: &PersistentVolume, node: &Node) -> bool {
    volume.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(node))
}
