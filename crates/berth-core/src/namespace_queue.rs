//! A priority queue in which the items of one namespace can be passed over, so that a namespace whose requests
//! hang delays no other.

use std::{cmp::Reverse, collections::BTreeMap};

use rustc_hash::FxHashMap;

use crate::model::Name;

/// The highest priority first, then the first to be pushed.
type Order = (Reverse<i32>, u64);

pub struct NamespaceQueue<T> {
    /// No list is empty.
    lists: FxHashMap<Name, BTreeMap<Order, T>>,
    /// The first item of each list.
    heads: BTreeMap<Order, Name>,
    pushed: u64,
    len: usize,
}

/// Where an item is in its queue.
#[derive(Clone)]
pub struct Position(Name, Order);

impl<T> Default for NamespaceQueue<T> {
    fn default() -> Self {
        Self { lists: FxHashMap::default(), heads: BTreeMap::new(), pushed: 0, len: 0 }
    }
}

impl<T> NamespaceQueue<T> {
    pub fn push(&mut self, namespace: &Name, priority: i32, item: T) -> Position {
        self.pushed += 1;
        let order = (Reverse(priority), self.pushed);
        self.edit(namespace, |list| list.insert(order, item));
        Position(namespace.clone(), order)
    }

    /// The first item among the namespaces that are `open`.
    pub fn peek(&self, open: impl Fn(&str) -> bool) -> Option<&T> {
        let (order, namespace) = self.heads.iter().find(|(_, namespace)| open(namespace))?;
        self.lists.get(namespace)?.get(order)
    }

    /// Takes the first item among the namespaces that are `open`.
    pub fn pop(&mut self, open: impl Fn(&str) -> bool) -> Option<T> {
        let (&order, namespace) = self.heads.iter().find(|(_, namespace)| open(namespace))?;
        self.remove(&Position(namespace.clone(), order))
    }

    /// Takes the last item of the namespace that has the most.
    pub fn pop_from_longest(&mut self) -> Option<T> {
        let (namespace, _) = self.lists.iter().max_by_key(|(_, list)| list.len())?;
        self.edit(&namespace.clone(), BTreeMap::pop_last).map(|(_, item)| item)
    }

    pub fn remove(&mut self, Position(namespace, order): &Position) -> Option<T> {
        self.edit(namespace, |list| list.remove(order))
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Changes one namespace's list, and keeps `heads` and `len` in step with it.
    fn edit<R>(&mut self, namespace: &Name, change: impl FnOnce(&mut BTreeMap<Order, T>) -> R) -> R {
        let list = self.lists.entry(namespace.clone()).or_default();
        if let Some(head) = list.keys().next() {
            self.heads.remove(head);
        }
        self.len -= list.len();
        let result = change(list);
        self.len += list.len();
        match list.keys().next() {
            Some(&head) => _ = self.heads.insert(head, namespace.clone()),
            None => _ = self.lists.remove(namespace),
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue(items: &[(&'static str, i32, char)]) -> NamespaceQueue<char> {
        let mut queue = NamespaceQueue::default();
        for &(namespace, priority, item) in items {
            queue.push(&namespace.into(), priority, item);
        }
        queue
    }

    #[test]
    fn items_come_by_priority_and_then_by_arrival_across_namespaces() {
        let mut queue = queue(&[("x", 0, 'b'), ("y", 0, 'c'), ("x", 0, 'd'), ("x", 5, 'a')]);
        assert_eq!(std::iter::from_fn(|| queue.pop(|_| true)).collect::<String>(), "abcd");
        assert!(queue.is_empty());
    }

    #[test]
    fn a_closed_namespace_keeps_its_items_and_blocks_no_other() {
        let mut queue = queue(&[("closed", 9, 'a'), ("open", 0, 'b')]);
        assert_eq!(queue.pop(|namespace| namespace == "open"), Some('b'));
        assert_eq!(queue.pop(|namespace| namespace == "open"), None);
        assert_eq!(queue.peek(|_| true), Some(&'a'));
    }

    #[test]
    fn the_namespace_with_the_most_items_loses_its_last() {
        let mut queue = queue(&[("many", 0, 'a'), ("many", 0, 'b'), ("few", 0, 'c')]);
        assert_eq!((queue.pop_from_longest(), queue.len()), (Some('b'), 2));
    }
}
