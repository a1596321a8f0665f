//! A node can attach only so many volumes of each CSI driver. Ports `nodevolumelimits/csi.go`.

use rustc_hash::FxHashSet;

use super::{ClusterEvent, Filter, FilterResult, NodeView, Prepared, Refusal};
use crate::{
    model::{Handle, Key, Pod, Volume},
    snapshot::{Snapshot, Storage},
};

const FULL: Refusal =
    Refusal::resolvable("node(s) exceed max volume count", ClusterEvent::ROOM.union(ClusterEvent::STORAGE));

struct Limits {
    wanted: FxHashSet<Handle>,
}

pub fn prepare<'a>(pod: &'a Pod, snapshot: &'a Snapshot) -> Prepared<'a> {
    let wanted: FxHashSet<_> = handles(pod, &snapshot.storage).collect();
    Ok((!wanted.is_empty()).then(|| Box::new(Limits { wanted }) as _))
}

impl Filter for Limits {
    fn check(&self, view: &NodeView) -> FilterResult {
        let (storage, node) = (&view.snapshot.storage, &view.node().name);
        // An upper bound passes most nodes, and is far quicker than listing their volumes.
        let nominated: usize = view.nominees().map(|pod| pod.volumes.len()).sum();
        let at_most =
            view.state.volumes as usize + nominated + storage.attachment_count(node) + self.wanted.len();
        let mut tight = storage.attach_limits(node).iter().filter(|(_, limit)| at_most > *limit).peekable();
        if tight.peek().is_none() {
            return Ok(());
        }
        // A nominee may never arrive, so the pod cannot count on sharing its volumes.
        let without_nominees = attached(view);
        let mut with_nominees = without_nominees.clone();
        with_nominees.extend(view.nominees().flat_map(|pod| handles(pod, storage)));
        FULL.unless(tight.all(|(driver, limit)| {
            [&without_nominees, &with_nominees].iter().all(|attached| {
                let new = self.wanted.difference(attached).filter(|handle| handle.driver == *driver).count();
                new == 0 || new + attached.iter().filter(|handle| handle.driver == *driver).count() <= *limit
            })
        }))
    }
}

/// The volumes of the node's residents, and those that are yet to be detached.
fn attached(view: &NodeView) -> FxHashSet<Handle> {
    let storage = &view.snapshot.storage;
    let mut attached: FxHashSet<_> = view.staying().flat_map(|pod| handles(pod, storage)).collect();
    if !view.settling {
        let leaving: FxHashSet<_> = view.gone().flat_map(|gone| handles(&gone.pod, storage)).collect();
        let lingering = storage.attachments(&view.node().name).filter_map(|(driver, volume)| {
            Some(Handle { driver: driver.clone(), id: storage.volume(volume)?.handle.as_ref()?.id.clone() })
        });
        attached.extend(lingering.filter(|handle| !leaving.contains(handle)));
    }
    attached
}

fn handles(pod: &Pod, storage: &Storage) -> impl Iterator<Item = Handle> {
    pod.volumes.iter().filter_map(|volume| match volume {
        Volume::Attachable(handle) => Some(handle.clone()),
        Volume::Claim { name, .. } => {
            handle_of_claim(&Key::new(pod.key.namespace.clone(), name.clone()), storage)
        }
        Volume::Disk { .. } => None,
    })
}

fn handle_of_claim(key: &Key, storage: &Storage) -> Option<Handle> {
    let claim = storage.claim(key)?;
    match claim.volume_name.as_ref().and_then(|name| storage.volume(name)) {
        Some(volume) => volume.handle.clone(),
        // It will get one volume, whose name is not known yet.
        None => {
            let driver = storage.class(&claim.traits.class)?.driver.clone();
            Some(Handle { driver, id: format!("claim {key}").into() })
        }
    }
}
