//! Finds the objects whose selectors may match a pod, without a look at the others of its namespace.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{Key, Label, LabelSelector, Labels, Name};

/// A namespace and a label. `None` stands for the selectors that require no particular label.
type Slot = (Name, Option<Label>);

#[derive(Default)]
pub struct SelectorIndex {
    names: FxHashMap<Slot, BTreeSet<Name>>,
    slots: FxHashMap<Key, Vec<Slot>>,
}

impl SelectorIndex {
    /// With no `selector`, the object selects nothing or is gone.
    pub fn set(&mut self, key: &Key, selector: Option<&LabelSelector>) {
        for slot in self.slots.remove(key).unwrap_or_default() {
            if self.names.get_mut(&slot).is_some_and(|names| names.remove(&key.name) && names.is_empty()) {
                self.names.remove(&slot);
            }
        }
        let Some(selector) = selector else { return };
        let slots_of = |labels: Vec<Label>| {
            Vec::from_iter(labels.into_iter().map(|it| (key.namespace.clone(), Some(it))))
        };
        // Many selectors share a label such as `component=web`, so each is filed under its rarest.
        let choices = selector.0.iter().filter_map(|requirement| requirement.index_labels()).map(slots_of);
        let rarest = choices.min_by_key(|slots| {
            slots.iter().filter_map(|it| self.names.get(it)).map(BTreeSet::len).sum::<usize>()
        });
        let slots = rarest.unwrap_or_else(|| vec![(key.namespace.clone(), None)]);
        for slot in &slots {
            self.names.entry(slot.clone()).or_default().insert(key.name.clone());
        }
        self.slots.insert(key.clone(), slots);
    }

    /// At least the objects that select a pod with these labels, sorted by name.
    pub fn candidates(&self, namespace: &Name, labels: &Labels) -> Vec<Key> {
        if self.names.is_empty() {
            return Vec::new();
        }
        let slots = labels.iter().cloned().map(Some).chain([None]).map(|label| (namespace.clone(), label));
        let names = slots.filter_map(|slot| self.names.get(&slot)).flatten();
        let mut keys: Vec<_> = names.map(|name| Key::new(namespace.clone(), name.clone())).collect();
        keys.sort_unstable();
        keys
    }
}
