//! The state of a claim, on whichever node: whether a pod may use it, and when it will be deallocated.

use crate::{
    model::{
        Effect, Key, Kind, Pod,
        devices::{Consumer, PodClaim, ResourceClaim},
    },
    snapshot::{PodId, Snapshot},
};

/// Why no further pod may use a claim's devices.
pub fn bad_device(claim: &ResourceClaim, snapshot: &Snapshot) -> Option<String> {
    if let Err(failure) = claim.awaited_condition() {
        return Some(failure);
    }
    let mut taints = claim
        .allocation
        .iter()
        .flat_map(|it| &it.devices)
        .flat_map(|it| snapshot.devices.untolerated(claim, it));
    let taint = taints.find(|taint| taint.effect == Effect::NoExecute)?;
    Some(format!("a device of resourceclaim \"{}\" has the taint {}", claim.key.name, taint.key))
}

pub fn usable_claim<'a>(
    reference: &'a PodClaim,
    pod: &Pod,
    snapshot: &'a Snapshot,
) -> Result<&'a ResourceClaim, String> {
    if !snapshot.is_served(Kind::ResourceClaim) {
        return Err("spec.resourceClaims needs the API resource.k8s.io/v1, which this cluster lacks".into());
    }
    let name = match reference {
        PodClaim::Named(name) | PodClaim::Generated(name) => name,
        PodClaim::Extended(extended) if snapshot.devices.claims.get(&extended.claim.key).is_none() => {
            return Ok(&extended.claim);
        }
        PodClaim::Extended(extended) => &extended.claim.key.name,
        PodClaim::Awaited(entry) => {
            return Err(format!("pod \"{}\": ResourceClaim not created yet for {entry}", pod.key));
        }
    };
    let (claims, key) = (&snapshot.devices.claims, Key::new(pod.key.namespace.clone(), name.clone()));
    let claim = claims.get(&key).ok_or_else(|| format!("could not find ResourceClaim \"{key}\""))?;
    let others = claims.consumers(claim).filter(|consumer| consumer.uid != pod.uid);
    let limit = ResourceClaim::MAX_CONSUMERS;
    Err(match &claim.problem {
        Some(problem) => format!("resourceclaim \"{name}\" {problem}"),
        None if claim.deleting => format!("resourceclaim \"{name}\" is being deleted"),
        None if !matches!(reference, PodClaim::Named(_)) && claim.owner.as_ref() != Some(&pod.uid) => {
            format!("ResourceClaim {key} was not created for pod {} (pod is not owner)", pod.key)
        }
        None if others.count() >= limit => {
            format!("resourceclaim \"{name}\" is in use by {limit} consumers, which is the limit")
        }
        None => return Ok(claim),
    })
}

pub fn pod_of(consumer: &Consumer, claim: &Key, snapshot: &Snapshot) -> Option<PodId> {
    let id = snapshot.pod_id(&Key::new(claim.namespace.clone(), consumer.name.clone()))?;
    (snapshot.pod(id).pod.uid == consumer.uid).then_some(id)
}

/// Whether Kubernetes will deallocate the claim once the pods that count as gone have left.
pub fn is_released(key: &Key, snapshot: &Snapshot, settling: bool, is_gone: impl Fn(PodId) -> bool) -> bool {
    let claims = &snapshot.devices.claims;
    let Some(claim) = claims.get(key).filter(|claim| claim.protected || claim.allocation.is_none()) else {
        return false;
    };
    let mut some_go = false;
    for consumer in claims.consumers(claim) {
        match pod_of(consumer, key, snapshot) {
            _ if consumer.resource != "pods" => return false,
            Some(id) if is_gone(id) => some_go = true,
            Some(_) => return false,
            None => some_go |= settling,
        }
    }
    some_go
}
