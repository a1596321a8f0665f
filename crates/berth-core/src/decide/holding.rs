//! Holds room for a unit that has waited long, so that smaller pods cannot take each piece as it
//! comes free.

use rustc_hash::FxHashMap;

use super::{Member, Seat, Trial, fit};
use crate::{
    filter::Fit,
    snapshot::{NodeId, NodeState, Place, PodId},
};

/// The share of the pool's nodes that may be held, beyond what the first unit to ask needs.
const ONE_NODE_IN: usize = 10;

impl Trial<'_> {
    /// Seats for the minimum on the nodes that are nearest to having room. None if the unit could not
    /// fit even on emptied nodes, or too much is held already.
    pub fn hold(mut self) -> Vec<Seat> {
        let held = self.snapshot.held_nodes(self.unit.priority);
        let limit = self.snapshot.nodes().filter(|state| !state.node.outside_pool).count() / ONE_NODE_IN;
        if held > 0 && held + self.unit.needed > limit {
            return Vec::new();
        }
        self.seat_all(&[Self::nearest_to_fitting], self.unit.needed);
        let complete = self.is_complete();
        let seats = self.take_back();
        if complete { seats } else { Vec::new() }
    }

    fn nearest_to_fitting(&mut self, member: &Member) -> Option<Seat> {
        let fit = fit(self.snapshot, member.id)?;
        let leaving = self.leaving_by_node();
        let mut nearest = None;
        for state in self.snapshot.nodes() {
            let gone = leaving.get(&state.id).map_or(&[][..], Vec::as_slice);
            let Some(shortfall) = shortfall(&fit, state, gone) else { continue };
            // A tie goes to the node that it has already.
            let distance = (shortfall, member.before.node() != Some(state.id));
            if nearest.is_none_or(|(least, _)| distance < least) && self.may_hold(&fit, state) {
                nearest = Some((distance, state.id));
            }
        }
        nearest.map(|(_, node)| Seat::new(member.id, node))
    }

    /// The pods that count as gone already.
    fn leaving_by_node(&self) -> FxHashMap<NodeId, Vec<PodId>> {
        let mut leaving = FxHashMap::<NodeId, Vec<PodId>>::default();
        for (id, state) in self.snapshot.leaving() {
            if let Some(node) = state.place.resident_on()
                && self.may_end(id)
                && self.rules.leaves_in(state).is_some()
            {
                leaving.entry(node).or_default().push(id);
            }
        }
        leaving
    }

    fn may_hold(&self, fit: &Fit, state: &NodeState) -> bool {
        // Holding a nominee's node would waste the evictions that were made for it.
        let yields = |&id: &PodId| {
            let nominee = self.snapshot.pod(id);
            matches!(nominee.place, Place::Holding(_)) && nominee.pod.priority() < self.unit.priority
        };
        let ending = || state.residents.iter().copied().filter(|&id| self.may_end(id)).collect::<Vec<_>>();
        state.nominees.iter().all(yields)
            && fit.pod.shape.requests.fit_within(&state.node.allocatable)
            && fit.could_be_cleared(&fit.site(state), &ending()).is_ok()
    }

    /// Whether waiting could free a pod's room: it does not belong to its node, or to the unit's own gang.
    fn may_end(&self, id: PodId) -> bool {
        let pod = &self.snapshot.pod(id).pod;
        !pod.belongs_to_its_node() && (self.unit.gang.is_none() || pod.gang_key() != self.unit.gang)
    }
}

/// The largest share, in millionths, of any request that a node lacks.
fn shortfall(fit: &Fit, state: &NodeState, gone: &[PodId]) -> Option<i128> {
    let site = fit.site(state).without(gone);
    let lacking =
        |(resource, request): (&str, i128)| (request - site.free(resource)).max(0) * 1_000_000 / request;
    fit.pod.shape.requests.iter().map(lacking).max()
}
