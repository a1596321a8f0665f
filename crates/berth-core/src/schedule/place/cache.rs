//! The filter results and scores of the most recently used shapes.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{ranking::Rankings, row::Row};
use crate::{
    Config,
    model::{Pod, Shape},
    snapshot::{ClaimedGpus, Interner, Snapshot},
};

/// Shapes times nodes that are kept: 8 bytes each, and about 55 more once the shape is ranked.
const MAX_CELLS: usize = 1 << 20;
const MIN_SHAPES: usize = 64;
const MAX_SHAPES: usize = 1024;

#[derive(Default)]
pub struct Cache {
    /// Keyed by the address of the shape, and the GPUs that its pods claim.
    entries: FxHashMap<(usize, Option<ClaimedGpus>), Entry>,
    uses: u64,
    without_queue: Interner<Shape>,
}

pub struct Entry {
    pub row: Row,
    pub rankings: Rankings,
    /// How many of its pods have looked for a node.
    pub searches: u64,
    last_use: u64,
}

impl Cache {
    /// The entry for the pod's shape, with its row brought up to date.
    pub fn entry(&mut self, pod: &Pod, snapshot: &Snapshot, config: &Config) -> &mut Entry {
        let shape = &self.shared(&pod.shape, snapshot);
        let key = (Arc::as_ptr(shape).addr(), snapshot.claimed_gpus(pod));
        if !config.caches {
            self.entries.clear();
        } else if !self.entries.contains_key(&key) {
            self.make_room(snapshot.node_id_limit());
        }
        let entry = self.entries.entry(key).or_insert_with(|| {
            let placement = config.profile(&shape.scheduler_name).map(|profile| profile.placement);
            let row = Row::new(shape.clone(), placement.unwrap_or_default());

            Entry { row, rankings: Rankings::default(), searches: 0, last_use: 0 }
        });
        self.uses += 1;
        entry.last_use = self.uses;
        entry.row.refresh(snapshot);
        entry
    }

    /// A pod's queue matters to a node only for whose nominations the pod may ignore. While there is none that its priority
    /// would let it ignore, the pods of all queues share one row.
    fn shared(&mut self, shape: &Arc<Shape>, snapshot: &Snapshot) -> Arc<Shape> {
        if shape.queue.is_none()
            || snapshot.nominees().any(|id| snapshot.pod(id).pod.priority() < shape.priority)
        {
            return shape.clone();
        }
        let mut shared = Arc::new(Shape { queue: None, ..Shape::clone(shape) });
        self.without_queue.intern(&mut shared);
        shared
    }

    fn make_room(&mut self, nodes: usize) {
        let limit = (MAX_CELLS / nodes.max(1)).clamp(MIN_SHAPES, MAX_SHAPES);
        while self.entries.len() >= limit
            && let Some((&oldest, _)) = self.entries.iter().min_by_key(|(_, entry)| entry.last_use)
        {
            self.entries.remove(&oldest);
        }
    }
}
