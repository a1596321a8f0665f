//! Per-node counts under keys that select pods. A pod finds the keys that may select it through its
//! labels, so the work for one pod does not grow with the number of keys.

use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;

use super::NodeId;
use crate::model::{Label, Labels};

/// Nodes with a count of zero are left out.
#[derive(Default)]
pub struct PerNode(FxHashMap<NodeId, i32>);

impl PerNode {
    pub fn add(&mut self, node: NodeId, amount: i32) {
        let count = self.0.entry(node).or_default();
        *count += amount;
        if *count == 0 {
            self.0.remove(&node);
        }
    }

    pub fn get(&self, node: NodeId) -> i32 {
        self.0.get(&node).copied().unwrap_or(0)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeId, i32)> {
        self.0.iter().map(|(&node, &count)| (node, count))
    }
}

/// A key that selects pods. It is filed under its index labels, and a pod looks under each of its own labels.
pub trait Indexed: Clone + Eq + Hash {
    /// Labels of which every selected pod has one. `None` if there is no such list.
    fn index_labels(&self) -> Option<Vec<Label>>;
}

pub struct Counters<K> {
    entries: Slab<(K, PerNode)>,
    by_key: FxHashMap<K, usize>,
    /// Keys without index labels are under `None`.
    by_index_label: FxHashMap<Option<Label>, FxHashSet<usize>>,
}

impl<K> Default for Counters<K> {
    fn default() -> Self {
        Self { entries: Slab::new(), by_key: FxHashMap::default(), by_index_label: FxHashMap::default() }
    }
}

impl<K: Indexed> Counters<K> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn get_or_insert_with(&mut self, key: &K, counts: impl FnOnce() -> PerNode) -> &mut PerNode {
        let index = self.by_key.get(key).copied().unwrap_or_else(|| {
            let index = self.entries.insert((key.clone(), counts()));
            self.by_key.insert(key.clone(), index);
            for index_label in index_labels_of(key) {
                self.by_index_label.entry(index_label).or_default().insert(index);
            }
            index
        });
        &mut self.entries[index].1
    }

    /// Counts under a key that is kept only while it counts something.
    pub fn add(&mut self, key: &K, node: NodeId, amount: i32) {
        let counts = self.get_or_insert_with(key, PerNode::default);
        counts.add(node, amount);
        if counts.0.is_empty()
            && let Some(index) = self.by_key.remove(key)
        {
            self.entries.remove(index);
            for index_label in index_labels_of(key) {
                super::unlist(&mut self.by_index_label, &index_label, &index);
            }
        }
    }

    /// Counts a pod with these labels under every key that `selects` it.
    pub fn add_where(&mut self, labels: &Labels, selects: impl Fn(&K) -> bool, node: NodeId, amount: i32) {
        for index in candidates(&self.by_index_label, labels) {
            let (key, counts) = &mut self.entries[index];
            if selects(key) {
                counts.add(node, amount);
            }
        }
    }

    /// At least the keys that select a pod with these labels.
    pub fn candidates<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = &'a (K, PerNode)> {
        candidates(&self.by_index_label, labels).map(|index| &self.entries[index])
    }
}

fn index_labels_of(key: &impl Indexed) -> Vec<Option<Label>> {
    key.index_labels().map_or(vec![None], |labels| labels.into_iter().map(Some).collect())
}

fn candidates<'a>(
    by_index_label: &'a FxHashMap<Option<Label>, FxHashSet<usize>>,
    labels: &'a Labels,
) -> impl Iterator<Item = usize> {
    let index_labels = labels.iter().cloned().map(Some).chain([None]);
    index_labels.filter_map(|index_label| by_index_label.get(&index_label)).flatten().copied()
}
