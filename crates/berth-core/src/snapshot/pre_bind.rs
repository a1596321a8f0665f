//! What has to be true in the API server before a pod may be bound, such as that it has its volumes.
//!
//! Progress is read from the objects alone, so a write that is late, lost or repeated does no harm.
//! Upstream: `PreBind` in the plugins `volumebinding` and `dynamicresources`.

use super::{Delta, PodId, transaction::Undo};
use crate::{
    model::{
        Key, Name, Pod,
        devices::{ExtendedClaim, ResourceClaim},
    },
    protocol::Write,
    snapshot::{Reservation, Snapshot},
};

/// A step names the version of the object that the choice was based on.
#[derive(Clone, Debug, PartialEq)]
pub enum PreBindStep {
    /// Give this volume to the claim.
    Volume { claim: Key, volume: Name, version: Name },
    /// Have a volume made for the claim.
    Provision { claim: Key, version: Name },
    /// Allocate a ResourceClaim, and reserve it for the pod.
    Devices(Reservation),
    /// Create the claim for the pod's extended resources, and name it in the pod's status once it is reserved.
    ExtendedClaim(PodId, Box<ExtendedClaim>),
    /// Mark the pod as the guest of the pods with these UIDs, or take an earlier mark off.
    Guest(PodId, Vec<Name>),
}

/// How far a step has come.
pub enum Progress {
    /// berth has to send this write next.
    Write(Box<Write>),
    /// A controller has to act next.
    Wait,
    Ready,
    /// The step can no longer succeed, for this reason.
    Broken(String),
}

impl Snapshot {
    /// Keeps other pods from making a choice that conflicts with the step.
    pub(crate) fn reserve(&mut self, step: &PreBindStep, node: &Name) {
        self.undo.record(|| Undo::Release(Box::new(step.clone()), node.clone()));
        self.count_step(step, node, Delta::Add);
    }

    pub(crate) fn release(&mut self, step: &PreBindStep, node: &Name) {
        self.count_step(step, node, Delta::Remove);
    }

    fn count_step(&mut self, step: &PreBindStep, node: &Name, delta: Delta) {
        match (step, delta) {
            (PreBindStep::Volume { claim, volume, .. }, _) => {
                self.storage.reserve(claim, node, Some(volume), delta)
            }
            (PreBindStep::Provision { claim, .. }, _) => self.storage.reserve(claim, node, None, delta),
            (PreBindStep::Devices(reservation), Delta::Add) => self.devices.claims.reserve(reservation),
            (PreBindStep::Devices(reservation), Delta::Remove) => self.devices.claims.release(reservation),
            (PreBindStep::ExtendedClaim(..) | PreBindStep::Guest(..), _) => {}
        }
        if let PreBindStep::Devices(reservation) = step {
            self.claim_changed(&reservation.claim);
            self.recount_cards_of(reservation.allocation.as_deref());
        }
    }
}

impl PreBindStep {
    pub fn progress(&self, snapshot: &Snapshot, node: &Name) -> Progress {
        match self {
            PreBindStep::Volume { claim, volume, version } => {
                volume_progress(snapshot, claim, volume, version)
            }
            PreBindStep::Provision { claim, version } => provision_progress(snapshot, claim, node, version),
            PreBindStep::Guest(id, hosts) => match &snapshot.pod(*id).pod {
                pod if pod.hosts == *hosts => Progress::Ready,
                pod => Progress::Write(Box::new(Write::Guest {
                    pod: pod.into(),
                    resource_version: pod.resource_version.clone(),
                    hosts: hosts.clone(),
                })),
            },
            PreBindStep::Devices(reservation) => device_progress(snapshot, reservation),
            PreBindStep::ExtendedClaim(id, extended) => {
                extended_progress(snapshot, &snapshot.pod(*id).pod, extended)
            }
        }
    }
}

fn device_progress(snapshot: &Snapshot, reservation: &Reservation) -> Progress {
    let (devices, claim) = (&snapshot.devices, snapshot.devices.claims.get(&reservation.claim));
    match (devices.next_write(reservation), claim.map(ResourceClaim::awaited_condition)) {
        (_, None) if reservation.claim_uid.is_empty() => Progress::Wait,
        (Err(why), _) => Progress::Broken(why),
        (Ok(Some(write)), _) => Progress::Write(Box::new(Write::DeviceClaim(write))),
        (_, Some(Err(failure))) => Progress::Broken(failure),
        (_, Some(Ok(Some(_)))) => Progress::Wait,
        _ => Progress::Ready,
    }
}

fn extended_progress(snapshot: &Snapshot, pod: &Pod, extended: &ExtendedClaim) -> Progress {
    let (key, written) = (&extended.claim.key, Box::new(extended.clone()));
    let is_in_status = pod.extended_resources.iter().any(|it| it.claim_in_status.as_ref() == Some(&key.name));
    match snapshot.devices.claims.get(key) {
        None => Progress::Write(Box::new(Write::CreateClaim { pod: pod.into(), extended: written })),
        Some(claim) if claim.requests != extended.claim.requests => {
            Progress::Broken(format!("resourceclaim \"{}\" was made for other devices", key.name))
        }
        Some(_) if is_in_status => Progress::Ready,
        Some(claim) if claim.is_reserved_for(&pod.uid) => {
            Progress::Write(Box::new(Write::ClaimStatus { pod: pod.into(), extended: written }))
        }
        Some(_) => Progress::Wait,
    }
}

fn volume_progress(snapshot: &Snapshot, key: &Key, name: &Name, version: &Name) -> Progress {
    let (Some(claim), Some(volume)) = (snapshot.storage.claim(key), snapshot.storage.volume(name)) else {
        return Progress::Broken(format!("claim {key} or volume {name} was deleted"));
    };
    match &volume.claim_ref {
        _ if claim.bound => Progress::Ready,
        Some((claimant, uid)) if claimant == key && *uid == claim.uid => Progress::Wait,
        _ if volume.resource_version == *version => Progress::Write(Box::new(Write::BindVolume {
            volume: name.clone(),
            resource_version: version.clone(),
            claim: key.clone(),
            claim_uid: claim.uid.clone(),
            prebound: volume.claim_ref.is_some(),
        })),
        _ => Progress::Broken(format!("volume {name} changed before claim {key} could have it")),
    }
}

fn provision_progress(snapshot: &Snapshot, key: &Key, node: &Name, version: &Name) -> Progress {
    match snapshot.storage.claim(key) {
        None => Progress::Broken(format!("claim {key} was deleted")),
        Some(claim) if claim.bound => Progress::Ready,
        Some(claim) if claim.selected_node.as_ref() == Some(node) => Progress::Wait,
        Some(claim) if claim.resource_version == *version => Progress::Write(Box::new(Write::SelectNode {
            claim: key.clone(),
            resource_version: version.clone(),
            node: node.clone(),
        })),
        // Taking the annotation away is how a provisioner asks for another node.
        Some(_) => Progress::Broken(format!("claim {key} is no longer being provisioned for node {node}")),
    }
}
