//! Whether a victim would find room on another node.
//!
//! Victims come in many shapes, and one other node is answer enough. So the search for each shape stops at
//! the first such node, and goes on from there when that one has filled up.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    model::Shape,
    plugins::filter,
    snapshot::{NodeId, PodId, PodState, Snapshot},
};

#[derive(Default)]
pub struct Reschedulable {
    keep: bool,
    /// Keyed by the address of the shape.
    scans: FxHashMap<usize, Scan>,
    /// The number of searches at which those begun for departed pods are dropped.
    sweep_at: usize,
}

/// A node with room is among those `found`, or has not been tried, or has changed since `position`.
struct Scan {
    /// Held so that no other shape can take its address.
    shape: Arc<Shape>,
    /// The search is dropped some time after this pod has gone.
    begun_for: Option<PodId>,
    found: Vec<NodeId>,
    untried_from: NodeId,
    /// In the snapshot's change log, which is read only as far as the next node with room.
    position: u64,
}

impl Reschedulable {
    pub fn new(keep: bool) -> Self {
        Self { keep, ..Self::default() }
    }

    /// Whether another node has room for a resident, and can reach its volumes.
    pub fn has_room_elsewhere(&mut self, resident: &PodState, snapshot: &Snapshot) -> bool {
        self.scan_for(resident, snapshot).finds_other(resident.place.node(), snapshot)
            && has_room_near_volumes(resident, snapshot)
    }

    fn scan_for(&mut self, resident: &PodState, snapshot: &Snapshot) -> &mut Scan {
        if !self.keep {
            self.scans.clear();
        } else if self.scans.len() > self.sweep_at {
            self.scans.retain(|_, scan| scan.begun_for.is_some_and(|id| snapshot.get_pod(id).is_some()));
            self.sweep_at = 2 * self.scans.len();
        }
        let shape = &resident.pod.shape;
        self.scans.entry(Arc::as_ptr(shape).addr()).or_insert_with(|| Scan {
            shape: shape.clone(),
            begun_for: snapshot.pod_id(&resident.pod.key),
            found: Vec::new(),
            untried_from: 0,
            position: snapshot.changes.end(),
        })
    }
}

impl Scan {
    fn finds_other(&mut self, here: Option<NodeId>, snapshot: &Snapshot) -> bool {
        self.found.retain(|&id| has_room(&self.shape, id, snapshot));
        if self.found.iter().any(|&id| Some(id) != here) {
            return true;
        }
        let limit = snapshot.node_id_limit();
        let changed = snapshot.changes.since(self.position).filter(|changed| changed.len() < limit);
        if changed.is_none() {
            (self.untried_from, self.position) = (0, snapshot.changes.end());
        }
        let changed = changed.into_iter().flatten().inspect(|_| self.position += 1);
        let untried = (self.untried_from..limit).inspect(|id| self.untried_from = id + 1);
        for id in changed.chain(untried).filter(|&id| has_room(&self.shape, id, snapshot)) {
            if !self.found.contains(&id) {
                self.found.push(id);
            }
            if Some(id) != here {
                return true;
            }
        }
        false
    }
}

/// True if no volume ties the pod to some nodes. Volumes are a pod's own, so nothing is kept of this.
fn has_room_near_volumes(resident: &PodState, snapshot: &Snapshot) -> bool {
    let (pod, storage, here) = (&resident.pod, &snapshot.storage, resident.place.node());
    let volumes =
        pod.claim_keys().filter_map(|key| storage.volume(storage.claim(&key)?.volume_name.as_ref()?));
    let pins: Vec<_> = volumes.filter_map(|volume| volume.node_affinity.as_ref()).collect();
    let mut reachable = snapshot.nodes().filter(|state| pins.iter().all(|pin| pin.matches(&state.node)));
    pins.is_empty()
        || reachable.any(|state| Some(state.id) != here && has_room(&pod.shape, state.id, snapshot))
}

/// Checks the local filters alone.
pub fn has_room(shape: &Shape, node: NodeId, snapshot: &Snapshot) -> bool {
    snapshot.existing_node(node).is_some_and(|state| {
        // Most nodes are full where pods are preempted, and these two comparisons show that soonest.
        let (wanted, has, used) = (&shape.requests, &state.node.allocatable, &state.requested);
        wanted.cpu <= (has.cpu - used.cpu).max(0)
            && wanted.memory <= (has.memory - used.memory).max(0)
            && filter::fits_locally(shape, state, snapshot)
    })
}
