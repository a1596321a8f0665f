//! The pods of each node at one moment.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use berth_core::{
    model::{Key, Name, Resources, Shape, gpu_model},
    plugins::{gpu, gpu::GpuUse},
    snapshot::{NodeState, Snapshot},
};

pub struct Picture {
    pub nodes: BTreeMap<Name, Load>,
    /// By model and resource.
    pub gpus: BTreeMap<(Name, Name), GpuUse>,
}

pub struct Load {
    /// Its values for the levels of the topology, widest first.
    pub domain: Vec<Name>,
    pub model: Option<Name>,
    pub allocatable: Resources,
    pub requested: Resources,
    /// Also those that DRA offers.
    pub gpus: f64,
    pub gpu_use: GpuUse,
    /// From the highest priority down.
    pub pods: Vec<Resident>,
}

#[derive(PartialEq)]
pub struct Resident {
    pub key: Key,
    pub shape: Arc<Shape>,
    /// Also those of its claims.
    pub gpus: f64,
}

impl Picture {
    pub fn of(snapshot: &Snapshot) -> Self {
        let levels = snapshot.levels();
        let load = |state: &NodeState| {
            let pods = state.residents.iter().map(|&id| &snapshot.pod(id).pod);
            let mut pods: Vec<_> = pods
                .map(|pod| Resident {
                    key: pod.key.clone(),
                    shape: pod.shape.clone(),
                    gpus: snapshot.footprint(pod).gpus,
                })
                .collect();
            pods.sort_by_cached_key(|pod| (Reverse(pod.shape.priority), pod.key.clone()));
            Load {
                domain: levels
                    .iter()
                    .filter_map(|level| state.node.labels.get(&level.label))
                    .cloned()
                    .collect(),
                model: gpu_model(&state.node.labels).cloned(),
                allocatable: state.node.allocatable.clone(),
                requested: state.requested.clone(),
                gpus: state.node.allocatable.gpus() as f64 + state.cards.left.len() as f64,
                gpu_use: GpuUse::default(),
                pods,
            }
        };
        let mut nodes: BTreeMap<_, _> = snapshot.nodes().map(|it| (it.node.name.clone(), load(it))).collect();
        for (node, _, gpus) in gpu::by_node(snapshot) {
            nodes.entry(node.name.clone()).and_modify(|load| load.gpu_use += gpus);
        }
        Self { nodes, gpus: gpu::report(snapshot) }
    }
}
