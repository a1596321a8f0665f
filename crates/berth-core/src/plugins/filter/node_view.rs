//! A node as one pod would find it.

use crate::{
    model::{Amount, Node, Pod, Shape},
    policy::Rank,
    snapshot::{NodeId, NodeState, PodId, PodState, Snapshot},
};

/// Filters check a view and not a bare node, so that placing and preempting share every rule: the planner asks
/// about a view without its victims.
#[derive(Clone, Copy)]
pub struct NodeView<'a> {
    pub snapshot: &'a Snapshot,
    pub state: &'a NodeState,
    /// The nominees that this rank does not outrank count as present.
    pub rank: Rank,
    /// Residents, of this node or any other, that count as gone.
    pub gone: &'a [PodId],
    /// Whether what departed pods have left behind, such as attached volumes, counts as released. It
    /// does for a nominee that asks whether to keep waiting.
    pub settling: bool,
    /// Whether reserved room counts as free.
    pub backfills: bool,
}

impl<'a> NodeView<'a> {
    pub fn new(snapshot: &'a Snapshot, state: &'a NodeState, rank: Rank) -> Self {
        Self { snapshot, state, rank, gone: &[], settling: false, backfills: false }
    }

    /// The node as other schedulers see it: they know nothing of berth's nominations.
    pub fn without_nominees(snapshot: &'a Snapshot, state: &'a NodeState) -> Self {
        Self::new(snapshot, state, Rank::HIGHEST)
    }

    pub fn without(self, gone: &'a [PodId]) -> Self {
        Self { gone, ..self }
    }

    pub fn node(&self) -> &'a Node {
        &self.state.node
    }

    pub fn nominees(&self) -> impl Iterator<Item = &'a Pod> {
        let nominees = self.state.nominees.iter().map(|&id| self.snapshot.pod(id));
        let nominees = nominees.filter(|state| !(self.backfills && state.place.reserved_on().is_some()));
        nominees
            .map(|state| &state.pod)
            .chain(self.snapshot.held_on(self.state))
            .filter(|nominee| !self.rank.outranks(nominee))
    }

    pub fn gone(&self) -> impl Iterator<Item = &'a PodState> {
        self.gone.iter().map(|&id| self.snapshot.pod(id))
    }

    /// The node of each gone pod that `selects` accepts.
    pub fn gone_where(&self, selects: impl Fn(&Pod) -> bool) -> impl Iterator<Item = NodeId> {
        self.gone().filter(move |gone| selects(&gone.pod)).filter_map(|gone| gone.place.resident_on())
    }

    /// The residents that are not gone.
    pub fn staying(&self) -> impl Iterator<Item = &'a Pod> {
        let staying = self.state.residents.iter().filter(|id| !self.gone.contains(id));
        staying.map(|&id| &self.snapshot.pod(id).pod)
    }

    /// The pods that the node would have: its residents that stay, and its nominees.
    pub fn occupants(&self) -> impl Iterator<Item = &'a Pod> {
        self.staying().chain(self.nominees())
    }

    /// How many pods of this shape its free room would hold.
    pub fn capacity_for(&self, shape: &Shape) -> usize {
        let copies = shape.requests.iter().map(|(resource, request)| self.free(resource).max(0) / request);
        copies.min().unwrap_or(1).min(1 << 20) as usize
    }

    /// Negative if the node is overcommitted.
    pub fn free(&self, resource: &str) -> Amount {
        let free = self.state.allocatable.get(resource) - self.state.requested.get(resource);
        if self.gone.is_empty() && !self.state.has_room_set_aside() {
            return free;
        }
        let request = |pod: &Pod| pod.shape.requests.get(resource);
        let gone_from_here = self.gone().filter(|gone| gone.place.resident_on() == Some(self.state.id));
        free + gone_from_here.map(|gone| request(&gone.pod)).sum::<Amount>()
            - self.nominees().map(request).sum::<Amount>()
    }
}
