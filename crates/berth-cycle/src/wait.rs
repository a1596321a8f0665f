//! What a cycle waits for. The next wave is chosen only when there is nothing.

use std::fmt;

use jiff::Timestamp;

use crate::{pod::PodRef, some_of, wave::Obstacle, workload::Workload};

/// Its text follows "waiting for". A bare `String` is the name of a node.
#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    Lease,
    Drain(String),
    /// The node has been taken out of its wave, and is about to be uncordoned.
    Uncordon(String),
    Eviction(PodRef, Refusal),
    Detach(String),
    Removal(String),
    Restart(String),
    Readiness(String),
    /// A new node is Ready with too little. Its devices may yet appear, as a driver takes time to install.
    Resources {
        node: String,
        shortfalls: Vec<String>,
    },
    Recovery(Unrecovered),
    Registration {
        nodes: usize,
        selector: String,
    },
    /// A call to the provider was interrupted. It is not repeated before this time.
    InterruptedCall {
        node: String,
        until: Timestamp,
    },
    CallInEffect(String),
    ExternalScaleDown,
    DrainableNode(Stall),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{workload} has {ready} of {wanted} pods Ready")]
pub struct Unrecovered {
    pub workload: Workload,
    pub ready: usize,
    pub wanted: usize,
}

/// Why an eviction has failed. Its text follows the name of the pod.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("is kept by disruption budget {}", .0.join(" and "))]
    Budgets(Vec<String>),
    #[error("could not be evicted: {0}")]
    Other(String),
}

/// Why no node could be chosen for a wave.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Stall {
    #[error("--max-unavailable is used up by nodes that are cordoned or not Ready: {}", some_of(.0))]
    Unavailable(Vec<String>),
    #[error("{}", some_of(.0))]
    Obstacles(Vec<Obstacle>),
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lease => write!(f, "the Lease of another run to expire"),
            Self::Drain(node) => write!(f, "node {node} to drain"),
            Self::Uncordon(node) => write!(f, "node {node} to be put back, since the cluster has changed"),
            Self::Eviction(pod, refusal) => write!(f, "pod {pod}, which {refusal}"),
            Self::Detach(node) => write!(f, "the volumes of node {node} to detach"),
            Self::Removal(node) => write!(f, "node {node} to leave the cluster"),
            Self::Restart(node) => write!(f, "node {node} to restart and turn Ready"),
            Self::Readiness(node) => write!(f, "new node {node} to turn Ready"),
            Self::Resources { node, shortfalls } => write!(
                f,
                "new node {node} to offer as much as the node that it replaces ({}; allow less with --allow-smaller-nodes)",
                some_of(shortfalls)
            ),
            Self::Recovery(unrecovered) => write!(f, "a workload to recover: {unrecovered}"),
            Self::Registration { nodes: 1, selector } => {
                write!(f, "a new node to register with the labels {selector}")
            }
            Self::Registration { nodes, selector } => {
                write!(f, "{nodes} new nodes to register with the labels {selector}")
            }
            Self::InterruptedCall { node, until } => {
                write!(f, "an interrupted call for node {node} to take effect, until {until:.0}")
            }
            Self::CallInEffect(node) => write!(f, "node {node}, whose interrupted call has taken effect"),
            Self::ExternalScaleDown => {
                write!(f, "the nodes that somebody else is taking from the pool to go")
            }
            Self::DrainableNode(stall) => write!(f, "a node that can be drained: {stall}"),
        }
    }
}
