//! Volumes that cannot be shared: inline disks within a node, and `ReadWriteOncePod` claims anywhere.
//! Ports `volumerestrictions/volume_restrictions.go`.

use super::{ClusterEvent, Filter, FilterResult, NodeView, Prepared, Refusal};
use crate::{
    model::{Pod, Volume},
    policy::Rank,
    snapshot::{PodId, Snapshot},
};

const DISK_IN_USE: Refusal = Refusal::resolvable("node(s) had no available disk", ClusterEvent::ROOM);
const CLAIM_IN_USE: Refusal = Refusal::resolvable(
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod",
    ClusterEvent::DEPARTURE.union(ClusterEvent::STORAGE),
);

struct Restrictions<'a> {
    disks: Vec<&'a Volume>,
    /// The residents and nominees that use one of the pod's `ReadWriteOncePod` claims.
    users: Vec<PodId>,
}

pub fn prepare<'a>(pod: &'a Pod, snapshot: &'a Snapshot) -> Prepared<'a> {
    let mut users = Vec::new();
    for (key, _) in pod.claims().filter(|(_, ephemeral)| !ephemeral) {
        let Some(claim) = snapshot.storage.claim(&key) else {
            let text = format!("persistentvolumeclaim \"{}\" not found", key.name);
            return Err(Refusal::because(text, ClusterEvent::STORAGE));
        };
        if claim.traits.access_modes.iter().any(|mode| mode == "ReadWriteOncePod") {
            users.extend(snapshot.storage.users(&key).filter(|&id| {
                let user = snapshot.pod(id);
                user.place.resident_on().is_some() || !Rank::of(&pod.shape).outranks(&user.pod)
            }));
        }
    }
    let disks: Vec<_> = pod.volumes.iter().filter(|volume| matches!(volume, Volume::Disk { .. })).collect();
    Ok((!disks.is_empty() || !users.is_empty()).then(|| Box::new(Restrictions { disks, users }) as _))
}

impl Filter for Restrictions<'_> {
    fn check(&self, view: &NodeView) -> FilterResult {
        let in_use =
            |disk: &&Volume| view.occupants().flat_map(|pod| &pod.volumes).any(|other| conflict(disk, other));
        DISK_IN_USE.unless(!self.disks.iter().any(in_use))?;
        CLAIM_IN_USE.unless(self.users.iter().all(|user| view.gone.contains(user)))
    }

    fn obstacles(&self, _: &NodeView) -> Vec<PodId> {
        self.users.clone()
    }
}

fn conflict(a: &Volume, b: &Volume) -> bool {
    match (a, b) {
        (Volume::Disk { identities, read_only }, Volume::Disk { identities: others, read_only: too }) => {
            !(*read_only && *too) && identities.iter().any(|identity| others.contains(identity))
        }
        _ => false,
    }
}
