//! GPUs by model: allocated, free, and stranded.

use std::{collections::BTreeMap, ops::AddAssign};

use super::mix::Mix;
use crate::{
    model::{Name, Node, gpu_model, is_gpu},
    snapshot::{Part, Snapshot, WHOLE},
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GpuUse {
    pub allocated: f64,
    pub free: f64,
    /// Free, but too few or with too little CPU or memory beside them for any of the cluster's pods
    /// that could otherwise use them.
    pub stranded: f64,
}

impl AddAssign for GpuUse {
    fn add_assign(&mut self, other: Self) {
        self.allocated += other.allocated;
        self.free += other.free;
        self.stranded += other.stranded;
    }
}

/// By model and resource name, for the nodes of the pool.
pub fn report(snapshot: &Snapshot) -> BTreeMap<(Name, Name), GpuUse> {
    let mut report = BTreeMap::<_, GpuUse>::new();
    for (node, resource, gpus) in by_node(snapshot) {
        let model = gpu_model(&node.labels).cloned().unwrap_or(Name::new_static("unknown"));
        *report.entry((model, resource.into())).or_default() += gpus;
    }
    report
}

/// Each GPU resource of each node of the pool. The GPUs of a DRA driver go by its name.
pub fn by_node(snapshot: &Snapshot) -> Vec<(&Node, &str, GpuUse)> {
    let mix = Mix::of(snapshot);
    let mut uses = Vec::new();
    for state in snapshot.nodes().filter(|state| state.has_gpus() && !state.node.outside_pool) {
        let (mask, room) = (mix.mask(state), mix.room(state));
        for (resource, total) in state.node.allocatable.iter().filter(|(resource, _)| is_gpu(resource)) {
            let allocated = state.requested.get(resource);
            let free = (total - allocated).max(0);
            let stranded = mix.most_usable(mask, &room, resource).map_or(0, |usable| free - usable);
            let [allocated, free, stranded] = [allocated, free, stranded].map(|count| count as f64);
            uses.push((&state.node, resource, GpuUse { allocated, free, stranded }));
        }
        if !room.cards.is_empty() {
            let free: Part = room.cards.iter().sum();
            let parts =
                [WHOLE * room.cards.len() as Part - free, free, mix.unusable_cards(mask, &room).unwrap_or(0)];
            let [allocated, free, stranded] = parts.map(|part| part as f64 / WHOLE as f64);
            uses.push((&state.node, &state.cards.driver, GpuUse { allocated, free, stranded }));
        }
    }
    uses
}
