//! The one way to try something on a snapshot and take it back.

use std::ops::{Deref, DerefMut};

use super::{PendingEviction, Place, PodId, PreBindStep, Snapshot, held_places::HeldPlace};
use crate::model::{Name, Node, Pod};

/// While it lasts, the snapshot logs the inverse of each change to a node, a pod, a pod's place or eviction, a held place, or
/// a pre-bind step's reservation. Dropping it undoes them all. Transactions nest.
pub struct Transaction<'a> {
    snapshot: &'a mut Snapshot,
    start: Savepoint,
}

#[derive(Clone, Copy)]
pub struct Savepoint(usize);

#[derive(Default)]
pub(super) struct UndoLog {
    open_transactions: usize,
    entries: Vec<Undo>,
}

pub(super) enum Undo {
    SetPlace(PodId, Place),
    SetEviction(PodId, Option<PendingEviction>),
    Release(Box<PreBindStep>, Name),
    SetHeldPlace(PodId, Option<Box<HeldPlace>>),
    UpdatePod(PodId, Box<Pod>),
    RemovePod(PodId),
    SetNode(Box<Node>),
    RemoveNode(Name),
}

impl UndoLog {
    pub fn is_open(&self) -> bool {
        self.open_transactions > 0
    }

    pub fn record(&mut self, inverse: impl FnOnce() -> Undo) {
        if self.is_open() {
            self.entries.push(inverse());
        }
    }
}

impl Snapshot {
    /// Begins a transaction in which these pods have reserved nothing.
    pub(crate) fn without_reservations(&mut self, pods: impl IntoIterator<Item = PodId>) -> Transaction<'_> {
        let mut transaction = self.begin();
        for id in pods {
            if transaction.get_pod(id).is_some_and(|state| state.place.reserved_on().is_some()) {
                transaction.set_place(id, Place::Nowhere);
            }
        }
        transaction
    }

    pub(crate) fn begin(&mut self) -> Transaction<'_> {
        self.undo.open_transactions += 1;
        Transaction { start: Savepoint(self.undo.entries.len()), snapshot: self }
    }
}

impl Transaction<'_> {
    pub fn savepoint(&self) -> Savepoint {
        Savepoint(self.undo.entries.len())
    }

    /// Undoes all its changes, and stays open.
    pub fn rollback(&mut self) {
        self.rollback_to(self.start);
    }

    pub fn rollback_to(&mut self, Savepoint(length): Savepoint) {
        while self.undo.entries.len() > length
            && let Some(inverse) = self.undo.entries.pop()
        {
            let remaining = self.undo.entries.len();
            match inverse {
                Undo::SetPlace(id, place) => _ = self.set_place(id, place),
                Undo::SetEviction(id, eviction) => self.set_eviction(id, eviction),
                Undo::SetHeldPlace(id, place) => _ = self.set_held_place(id, place.map(|it| *it)),
                Undo::Release(step, node) => self.release(&step, &node),
                Undo::UpdatePod(id, pod) => _ = self.update_pod(id, *pod),
                Undo::RemovePod(id) => _ = self.remove_pod(id),
                Undo::SetNode(node) => _ = self.set_node(*node),
                Undo::RemoveNode(name) => self.remove_node(&name),
            }
            // Undoing a change has logged an inverse of its own.
            self.undo.entries.truncate(remaining);
        }
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.rollback();
        self.undo.open_transactions -= 1;
    }
}

impl Deref for Transaction<'_> {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        self.snapshot
    }
}

impl DerefMut for Transaction<'_> {
    fn deref_mut(&mut self) -> &mut Snapshot {
        self.snapshot
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::*;

    #[test]
    fn a_savepoint_keeps_the_changes_before_it_and_the_end_keeps_none() {
        let mut snapshot = one_node(4);
        let running = add(&mut snapshot, pod("x", 1), Place::Bound(NODE));
        let mut transaction = snapshot.begin();
        transaction.update_pod(running, pod("x", 2));
        let savepoint = transaction.savepoint();
        transaction.set_eviction(running, Some(PendingEviction { gone_by: at(0), planned_by: None }));
        transaction.set_node(Node { name: "b".into(), ..Node::default() });
        add(&mut transaction, pod("y", 1), Place::Assumed(NODE));
        assert_eq!((transaction.node(NODE).requested.cpu, transaction.node_ids().len()), (3000, 2));

        transaction.rollback_to(savepoint);
        assert_eq!((transaction.node(NODE).requested.cpu, transaction.node_ids().len()), (2000, 1));
        assert_eq!((transaction.pods().len(), transaction.pod(running).leaves_by()), (1, None));
        drop(transaction);
        assert_eq!(snapshot.node(NODE).requested.cpu, 1000);
    }
}
