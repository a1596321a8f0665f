//! Topology domains as small numbers, and counts by domain.

use std::{cell::RefCell, sync::Arc};

use rustc_hash::FxHashMap;

use super::{NodeId, Query, Snapshot};
use crate::model::{Name, Node};

const MAX_KEYS: usize = 64;

/// Which domain of one topology key each node is in.
struct Domains {
    by_node: Vec<Option<u32>>,
    count: usize,
}

/// What is derived from all the nodes together.
#[derive(Default)]
pub struct Topology {
    /// Filled when first asked, and dropped when a node comes, goes or is relabelled.
    domains: RefCell<FxHashMap<Name, Arc<Domains>>>,
    /// How many nodes have each image.
    pub images: FxHashMap<u64, i32>,
    /// How many nodes have a `PreferNoSchedule` taint.
    pub discouraging: i32,
    /// How many nodes have GPUs.
    pub with_gpus: i32,
    /// Goes up with every change to a node.
    pub version: u64,
}

impl Topology {
    pub(super) fn replace(&mut self, before: Option<&Node>, after: Option<&Node>) {
        self.version += 1;
        if before.map(|node| &node.labels) != after.map(|node| &node.labels) {
            self.domains.take();
        }
        for (node, sign) in [(before, -1), (after, 1)] {
            let Some(node) = node else { continue };
            self.with_gpus += sign * i32::from(node.allocatable.gpus() > 0);
            self.discouraging += sign * i32::from(node.taints.iter().any(|taint| !taint.is_hard()));
            for (image, _) in &node.images {
                let nodes = self.images.entry(*image).or_default();
                *nodes += sign;
                if *nodes == 0 {
                    self.images.remove(image);
                }
            }
        }
    }
}

/// A number for each domain of one topology key.
#[derive(Clone)]
pub struct ByDomain {
    domains: Arc<Domains>,
    pub values: Vec<i64>,
}

impl ByDomain {
    /// All zero.
    pub fn new(snapshot: &Snapshot, key: &Name) -> Self {
        let mut known = snapshot.topology.domains.borrow_mut();
        if known.len() > MAX_KEYS {
            known.clear();
        }
        let domains = known.entry(key.clone()).or_insert_with(|| Arc::new(domains(snapshot, key))).clone();
        Self { values: vec![0; domains.count], domains }
    }

    /// The residents that a query selects.
    pub fn counting(snapshot: &Snapshot, key: &Name, query: &Query) -> Self {
        let mut counts = Self::new(snapshot, key);
        snapshot.count_by_node(query, |node, count| counts.add(node, count));
        counts
    }

    /// `None` for a node that lacks the key.
    pub fn domain_of(&self, node: NodeId) -> Option<usize> {
        self.domains.by_node.get(node).copied().flatten().map(|domain| domain as usize)
    }

    pub fn at(&self, node: NodeId) -> Option<i64> {
        self.domain_of(node).map(|domain| self.values[domain])
    }

    pub fn add(&mut self, node: NodeId, amount: impl Into<i64>) {
        if let Some(domain) = self.domain_of(node) {
            self.values[domain] += amount.into();
        }
    }

    pub fn same_domain(&self, a: NodeId, b: NodeId) -> bool {
        self.domain_of(a).is_some_and(|domain| self.domain_of(b) == Some(domain))
    }
}

fn domains(snapshot: &Snapshot, key: &str) -> Domains {
    let mut numbers = FxHashMap::default();
    let mut by_node = vec![None; snapshot.node_id_limit()];
    for state in snapshot.nodes() {
        let next = numbers.len() as u32;
        by_node[state.id] = state.node.labels.get(key).map(|value| *numbers.entry(value).or_insert(next));
    }
    Domains { by_node, count: numbers.len() }
}
