//! GPUs by model: allocated, free, reserved and stranded.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::AddAssign,
};

use super::mix::Mix;
use crate::{
    model::{Name, Node, Pod, gpu_model, is_gpu},
    snapshot::{NodeState, Part, Snapshot, WHOLE},
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GpuUse {
    pub allocated: f64,
    pub free: f64,
    /// Free, but too few or with too little CPU or memory beside them for any of the cluster's pods
    /// that could otherwise use them.
    pub stranded: f64,
    /// Free, and reserved for a job that waits for more.
    pub reserved: f64,
}

impl AddAssign for GpuUse {
    fn add_assign(&mut self, other: Self) {
        self.allocated += other.allocated;
        self.free += other.free;
        self.stranded += other.stranded;
        self.reserved += other.reserved;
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
        let reserving = || reserving(state, snapshot);
        for (resource, total) in state.node.allocatable.iter().filter(|(resource, _)| is_gpu(resource)) {
            let allocated = state.requested.get(resource);
            let free = (total - allocated).max(0);
            let stranded = mix.most_usable(mask, &room, resource).map_or(0, |usable| free - usable);
            let reserved = free.min(reserving().map(|pod| pod.shape.requests.get(resource)).sum());
            let [allocated, free, stranded, reserved] =
                [allocated, free, stranded, reserved].map(|count| count as f64);
            uses.push((&state.node, resource, GpuUse { allocated, free, stranded, reserved }));
        }
        if !room.cards.is_empty() {
            let free: Part = room.cards.iter().sum();
            let parts =
                [WHOLE * room.cards.len() as Part - free, free, mix.unusable_cards(mask, &room).unwrap_or(0)];
            let [allocated, free, stranded] = parts.map(|part| part as f64 / WHOLE as f64);
            let wanted: f64 = reserving().map(|pod| snapshot.footprint(pod).gpus).sum();
            let reserved =
                if wanted > 0.0 && state.node.allocatable.gpus() == 0 { free.min(wanted) } else { 0.0 };
            uses.push((&state.node, &state.cards.driver, GpuUse { allocated, free, stranded, reserved }));
        }
    }
    uses
}

/// The sum of [`GpuUse::reserved`]. It reads the reserved nodes alone.
pub fn idle_reserved(snapshot: &Snapshot) -> f64 {
    let nodes: BTreeSet<_> = snapshot.reservations().map(|(_, node)| node).collect();
    nodes.into_iter().map(|id| snapshot.node(id)).fold(0.0, |sum, state| {
        let of_plugin = (state.node.allocatable.gpus() - state.requested.gpus()).max(0);
        let free = of_plugin as f64 + state.cards.left.iter().sum::<Part>() as f64 / WHOLE as f64;
        sum + free.min(reserving(state, snapshot).map(|pod| snapshot.footprint(pod).gpus).sum())
    })
}

fn reserving<'a>(state: &'a NodeState, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a Pod> {
    let nominees = state.nominees.iter().map(|&id| snapshot.pod(id));
    nominees.filter(|it| it.place.reserved_on().is_some()).map(|it| &it.pod)
}
