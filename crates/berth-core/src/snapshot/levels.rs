//! The levels of the topology that gangs ask for, and their domains.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{ByDomain, NodeId, Snapshot};
use crate::model::{Level, Name, Node};

/// The labels of GKE, EKS, OKE, CoreWeave and NVIDIA, each provider's widest first.
const CLOUD_LEVELS: [&str; 22] = [
    "cloud.google.com/gce-topology-block",
    "cloud.google.com/gce-topology-subblock",
    "topology.k8s.aws/network-node-layer-1",
    "topology.k8s.aws/network-node-layer-2",
    "topology.k8s.aws/network-node-layer-3",
    "topology.k8s.aws/network-node-layer-4",
    "oci.oraclecloud.com/rdma.hpc_island_id",
    "oci.oraclecloud.com/rdma.network_block_id",
    "oci.oraclecloud.com/rdma.local_block_id",
    "ib.coreweave.cloud/fabric",
    "ib.coreweave.cloud/superpod",
    "ib.coreweave.cloud/leafgroup",
    "network.topology.nvidia.com/core",
    "network.topology.nvidia.com/spine",
    "network.topology.nvidia.com/leaf",
    "fabric.topograph.run/tier-2",
    "fabric.topograph.run/tier-1",
    "fabric.topograph.run/tier-0",
    "network.topology.nvidia.com/accelerator",
    "accelerator.topograph.run/domain",
    "topology.k8s.aws/ultraserver-id",
    "nvidia.com/gpu.clique",
];

/// A level, by the node labels that tell its domains apart.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeLevel {
    pub label: Name,
    /// The labels of the levels above it, since two blocks may each have a `rack-1`.
    wider: Vec<Name>,
}

/// Some nodes, such as those of one rack.
#[derive(Debug, Default)]
pub struct Domain {
    /// Like `rack=r1`.
    pub name: String,
    /// Sorted by name.
    pub node_ids: Vec<NodeId>,
    members: FxHashSet<NodeId>,
}

impl Domain {
    pub fn new(name: String, node_ids: Vec<NodeId>) -> Rc<Self> {
        Rc::new(Self { name, members: node_ids.iter().copied().collect(), node_ids })
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.members.contains(&node)
    }
}

impl NodeLevel {
    pub fn of_label(label: &Name) -> Self {
        Self { label: label.clone(), wider: Vec::new() }
    }

    /// What is equal for the nodes of one domain. `None` for a node that lacks the label, and is in no domain.
    pub fn domain_of<'a>(&self, node: &'a Node) -> Option<(&'a Name, Vec<Option<&'a Name>>)> {
        Some((node.labels.get(&self.label)?, self.wider.iter().map(|key| node.labels.get(key)).collect()))
    }

    /// The domains of these nodes, in the order of their first nodes.
    pub fn split(&self, nodes: &[NodeId], snapshot: &Snapshot) -> Vec<Rc<Domain>> {
        let (mut positions, mut domains) = (FxHashMap::default(), Vec::new());
        for &id in nodes {
            let node = &snapshot.node(id).node;
            let Some(path) = self.domain_of(node) else { continue };
            let position = *positions.entry(path).or_insert_with(|| {
                let labels = self.wider.iter().chain([&self.label]);
                let named = labels.filter_map(|key| Some(format!("{key}={}", node.labels.get(key)?)));
                domains.push((named.collect::<Vec<_>>().join(","), Vec::new()));
                domains.len() - 1
            });
            domains[position].1.push(id);
        }
        domains.into_iter().map(|(name, node_ids)| Domain::new(name, node_ids)).collect()
    }
}

impl Snapshot {
    /// The configured levels that some node has, widest first.
    pub fn levels(&self) -> Vec<NodeLevel> {
        let clouds = || CLOUD_LEVELS.map(Name::new_static).into();
        let labels: Vec<Name> = self.topology.levels.clone().unwrap_or_else(clouds);
        let in_use = labels.iter().filter(|label| ByDomain::new(self, label).domain_count() > 0);
        in_use.map(|label| self.level_of_label(label)).collect()
    }

    /// `None` if the configuration has no node label for it.
    pub fn node_level(&self, level: &Level) -> Option<NodeLevel> {
        match level {
            Level::Label(label) => Some(self.level_of_label(label)),
            Level::Tier(tier) => self.levels().into_iter().rev().nth(tier.checked_sub(1)?),
            Level::Named(name) => {
                let name = name.to_lowercase();
                let word = name.strip_suffix("layer").unwrap_or(&name);
                let is_named = |label: String| {
                    label.strip_suffix(word).is_some_and(|rest| !rest.ends_with(char::is_alphanumeric))
                };
                self.levels().into_iter().find(|level| is_named(level.label.to_lowercase()))
            }
        }
    }

    /// The clouds' values are unique, and their levels do not all nest, so only configured levels have wider ones.
    fn level_of_label(&self, label: &Name) -> NodeLevel {
        let levels = self.topology.levels.as_deref().unwrap_or_default();
        let position = levels.iter().position(|known| known == label).unwrap_or(0);
        NodeLevel { label: label.clone(), wider: levels[..position].to_vec() }
    }
}
