//! Equivalence classes of nodes under the relative scores, so that only the best node of each class needs
//! scoring. The minimum and maximum that normalise a score still occur among those nodes, so no score changes.

use super::{first_available, node_affinity, pod_affinity, storage_capacity, taints, topology_spread};
use crate::{
    model::{HOSTNAME, Name, Shape, ZONE},
    plugins::filter::PreparedFilters,
    snapshot::{ByDomain, NodeId, NodeState},
};

#[derive(PartialEq, Eq, Hash)]
pub struct NodeClass {
    has_gpus: bool,
    discouraging_taints: i64,
    preferred_weight: i64,
    image_sizes: Vec<Option<i64>>,
    zone: Option<Name>,
}

/// What else sets nodes apart for one pod.
pub enum Distinction {
    Nothing,
    /// Default spreading sees zones, and these nodes, which have the pod's peers.
    ZonesAnd(Vec<NodeId>),
    /// Any node may score differently from every other.
    Anything,
}

impl NodeClass {
    pub fn of(shape: &Shape, state: &NodeState, by_zone: bool) -> Self {
        let node = &state.node;
        Self {
            has_gpus: state.has_gpus(),
            discouraging_taints: taints::untolerated(shape, node),
            preferred_weight: node_affinity::matching_weight(shape, node),
            image_sizes: shape.images.iter().map(|&image| node.image_size(image)).collect(),
            zone: if by_zone { node.labels.get(ZONE).cloned() } else { None },
        }
    }
}

impl Distinction {
    pub fn of(filters: &PreparedFilters) -> Self {
        let (pod, snapshot) = (filters.pod, filters.snapshot);
        let beyond_the_node = [
            topology_spread::STATED,
            pod_affinity::PLUGIN,
            first_available::PLUGIN,
            storage_capacity::PLUGIN,
        ];
        if filters.domain.is_some() || beyond_the_node.iter().any(|plugin| (plugin.applies)(pod, snapshot)) {
            return Self::Anything;
        }
        let Some(nodes) = topology_spread::nodes_with_peers(pod, snapshot) else { return Self::Nothing };
        // The weight of a peer depends on how many hosts are feasible, which only a row knows without a scan.
        let hosts_are_nodes =
            ByDomain::new(snapshot, &HOSTNAME.into()).domain_count() == snapshot.node_ids().len();
        if filters.is_local() && hosts_are_nodes { Self::ZonesAnd(nodes) } else { Self::Anything }
    }
}
