//! Holds room for a unit that has waited long, so that smaller pods cannot take each piece as it
//! comes free.

use super::{Member, Seat, Trial, fit};
use crate::{
    filter::{Fit, Site},
    snapshot::{NodeState, Place, PodId},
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
        let promise = |state: &NodeState| {
            let is_new = member.before.node() != Some(state.id);
            Some(((self.shortfall(&fit, state)?, is_new), state.id))
        };
        let nearest = self.snapshot.nodes().filter_map(promise).min_by_key(|(promise, _)| *promise);
        nearest.map(|(_, node)| Seat::new(member.id, node))
    }

    /// The largest share, in millionths, of any request that a node lacks. `None` if it is not to be held.
    fn shortfall(&self, fit: &Fit, state: &NodeState) -> Option<i128> {
        let snapshot = fit.snapshot;
        // Holding a nominee's node would waste the evictions that were made for it.
        let yields = |&id: &PodId| {
            matches!(snapshot.pod(id).place, Place::Holding(_))
                && snapshot.pod(id).pod.priority() < self.unit.priority
        };
        if !state.nominees.iter().all(yields) {
            return None;
        }
        let may_end = |&id: &PodId| {
            let pod = &snapshot.pod(id).pod;
            !pod.mirror && !pod.is_daemon() && (self.unit.gang.is_none() || pod.gang_key() != self.unit.gang)
        };
        let site = fit.site(state);
        let ending: Vec<_> = state.residents.iter().copied().filter(may_end).collect();
        fit.could_be_cleared(&site, &ending).ok()?;

        let leaving: Vec<_> =
            ending.into_iter().filter(|&id| self.rules.leaves_in(snapshot.pod(id)).is_some()).collect();
        let site: Site = site.without(&leaving);
        let lacking =
            |(resource, request): (&str, i128)| (request - site.free(resource)).max(0) * 1_000_000 / request;
        fit.pod.shape.requests.iter().map(lacking).max()
    }
}
