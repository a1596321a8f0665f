//! The clouds' node groups. A `resize` sets the size of a whole group, so a pool must not be a part of one.

use std::collections::BTreeSet;

use crate::{objects::Node, some_of};

/// The labels, and for OKE the annotation, that name a node's group.
const GROUP_KEYS: [&str; 14] = [
    "agentpool",
    "alibabacloud.com/nodepool-id",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "doks.digitalocean.com/node-pool-id",
    "eks.amazonaws.com/nodegroup",
    "ibm-cloud.kubernetes.io/worker-pool-id",
    "k8s.scaleway.com/pool",
    "kops.k8s.io/instancegroup",
    "kubernetes.azure.com/agentpool",
    "lke.linode.com/pool-id",
    "machine.openshift.io/cluster-api-machineset",
    "oci.oraclecloud.com/node-pool-id",
    "worker.gardener.cloud/pool",
];

/// Refuses a pool that shares a node group with other nodes of the cluster.
pub fn check_whole(selector: &str, pool: &[Node], all: &[Node]) -> Result<(), String> {
    let names: BTreeSet<_> = pool.iter().map(Node::name).collect();
    for key in GROUP_KEYS {
        let group_of = |node: &Node| node.label(key).or(node.annotation(key)).map(str::to_owned);
        for group in pool.iter().filter_map(group_of).collect::<BTreeSet<_>>() {
            let members = all.iter().filter(|node| group_of(node).as_ref() == Some(&group));
            let others: Vec<_> = members.map(Node::name).filter(|name| !names.contains(name)).collect();
            if !others.is_empty() {
                return Err(format!(
                    "--selector finds only a part of the node group {key}={group}, and a resize would shrink the \
                     rest ({}). Select the whole group, and add --only '{selector}' to replace just these nodes",
                    some_of(others)
                ));
            }
        }
    }
    Ok(())
}
