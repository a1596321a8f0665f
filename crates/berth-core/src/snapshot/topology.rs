//! Topology domains as small numbers, and counts by domain.

use std::{cell::RefCell, sync::Arc};

use rustc_hash::FxHashMap;

use super::{Delta, NodeId, Query, Snapshot};
use crate::model::{Name, Node};

const MAX_KEYS: usize = 64;
const FEW_DOMAINS: usize = 8;

/// Which domain of one topology key each node is in.
struct Domains {
    by_node: Vec<Option<u32>>,
    /// The nodes that have the key, each with its domain and sorted by that.
    members: Vec<(u32, NodeId)>,
}

/// What is derived from all the nodes together.
#[derive(Default)]
pub struct Topology {
    /// Filled when first asked, and dropped when a node comes, goes or is relabelled.
    domains: RefCell<FxHashMap<Name, Arc<Domains>>>,
    /// The configuration's `topology.levels`.
    pub levels: Option<Vec<Name>>,
    /// How many nodes have each image.
    pub images: FxHashMap<u64, i32>,
    /// How many nodes have a `PreferNoSchedule` taint.
    pub discouraging: i32,
    /// How many nodes have GPUs.
    pub with_gpus: i32,
    /// Goes up with every change to a node.
    pub version: u64,
    /// Goes up when a node comes or goes.
    pub node_set_version: u64,
}

impl Topology {
    pub(super) fn forget_domains(&mut self) {
        self.domains.take();
    }

    pub(super) fn replace(&mut self, before: Option<&Node>, after: Option<&Node>) {
        self.version += 1;
        self.node_set_version += u64::from(before.is_some() != after.is_some());
        if before.map(|node| &node.labels) != after.map(|node| &node.labels) {
            self.forget_domains();
        }
        for (node, delta) in [(before, Delta::Remove), (after, Delta::Add)] {
            let Some(node) = node else { continue };
            self.with_gpus += delta as i32 * i32::from(node.allocatable.gpus() > 0);
            self.discouraging += delta as i32 * i32::from(node.taints.iter().any(|taint| !taint.is_hard()));
            for (image, _) in &node.images {
                let nodes = self.images.entry(*image).or_default();
                *nodes += delta as i32;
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
    /// For the first domains, which are all that a key such as the zone has.
    first: [i64; FEW_DOMAINS],
    /// A key can have a domain for every node, and nearly all of those stay zero.
    values: FxHashMap<usize, i64>,
}

impl ByDomain {
    /// All zero.
    pub fn new(snapshot: &Snapshot, key: &Name) -> Self {
        let mut known = snapshot.topology.domains.borrow_mut();
        if known.len() > MAX_KEYS {
            known.clear();
        }
        let domains = known.entry(key.clone()).or_insert_with(|| Arc::new(domains(snapshot, key))).clone();
        Self { first: [0; FEW_DOMAINS], values: FxHashMap::default(), domains }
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
        self.domain_of(node).map(|domain| self.get(domain))
    }

    pub fn get(&self, domain: usize) -> i64 {
        self.first.get(domain).or_else(|| self.values.get(&domain)).copied().unwrap_or(0)
    }

    pub fn domain_count(&self) -> usize {
        self.domains.members.last().map_or(0, |&(domain, _)| domain as usize + 1)
    }

    /// How many nodes have the key.
    pub fn node_count(&self) -> usize {
        self.domains.members.len()
    }

    pub fn total(&self) -> i64 {
        self.values.values().chain(&self.first).sum()
    }

    /// The number of each domain that has a node which `counts`.
    pub fn where_any(&self, counts: impl Fn(NodeId) -> bool) -> impl Iterator<Item = i64> {
        let mut rest = self.domains.members.as_slice();
        std::iter::from_fn(move || {
            let &(domain, _) = rest.iter().find(|&&(_, node)| counts(node))?;
            rest = &rest[rest.partition_point(|&(other, _)| other <= domain)..];
            Some(self.get(domain as usize))
        })
    }

    /// How many domains these nodes are in.
    pub fn spanned_by(&self, nodes: impl Iterator<Item = NodeId>) -> usize {
        if self.domain_count() == self.node_count() {
            return nodes.filter_map(|node| self.domain_of(node)).count();
        }
        let mut seen = vec![false; self.domain_count()];
        let domains = nodes.filter_map(|node| self.domain_of(node));
        domains.filter(|&domain| !std::mem::replace(&mut seen[domain], true)).count()
    }

    pub fn add(&mut self, node: NodeId, amount: impl Into<i64>) {
        if let Some(domain) = self.domain_of(node) {
            *self.first.get_mut(domain).unwrap_or_else(|| self.values.entry(domain).or_default()) +=
                amount.into();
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
    let mut members: Vec<_> = snapshot.node_ids().iter().filter_map(|&id| Some((by_node[id]?, id))).collect();
    members.sort_by_key(|&(domain, _)| domain);
    Domains { by_node, members }
}
