//! Spares the victims that a unit turns out not to need: a later member's victim may have left room
//! over, or other pods may have left since the plan was made. Also checks that no member's
//! victim is a pod that another member needs.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::{Seat, Trial, fit};
use crate::{
    filter::{self, Site},
    preempt::{SOON, Victim},
    snapshot::{NodeId, Place, PodId},
};

impl Trial<'_> {
    pub(super) fn trim(&mut self) {
        // A single pod's fresh plan is the cheapest there is.
        if matches!(self.seats.as_slice(), [Seat { new: true, .. }])
            || self.seats.iter().all(|seat| seat.victims.is_empty())
        {
            return;
        }
        let emptying = self.emptying_nodes();
        // The cheapest victims were chosen first, so the last are the most worth sparing.
        for owner in (0..self.seats.len()).rev() {
            for index in (0..self.seats[owner].victims.len()).rev() {
                let victim = self.seats[owner].victims.remove(index);
                if victim.committed || !self.try_to_spare(&victim, owner, &emptying) {
                    self.seats[owner].victims.insert(index, victim);
                }
            }
        }
    }

    /// The nodes that some pod is leaving, or may be.
    fn emptying_nodes(&self) -> FxHashSet<NodeId> {
        let victims = self.seats.iter().flat_map(Seat::victim_pods);
        let leaving = victims.chain(self.snapshot.leaving().map(|(id, _)| id));
        leaving.filter_map(|id| self.snapshot.pod(id).place.resident_on()).collect()
    }

    /// False if one member's victim is a pod that another member was seated beside, or spread against.
    pub(super) fn keeps_company(&mut self) -> bool {
        let victims: Vec<_> = self.seats.iter().flat_map(Seat::victim_pods).collect();
        if self.seats.len() < 2 || victims.is_empty() {
            return true;
        }
        self.seats.iter().for_each(|seat| _ = self.snapshot.set_place(seat.pod, Place::Nowhere));
        (0..self.seats.len()).all(|index| {
            let seat = &self.seats[index];
            let stands = fit(self.snapshot, seat.pod).is_some_and(|fit| {
                let site = fit.site(self.snapshot.node(seat.node));
                let mut gone = self.leaving(&fit, &site, Duration::MAX);
                gone.extend(&victims);
                gone.sort_unstable();
                gone.dedup();
                !seat.needs.is_empty() || fit.check(&Site { settling: true, ..site.without(&gone) }).is_ok()
            });
            self.snapshot.set_place(seat.pod, Place::Assumed(seat.node));
            stands
        })
    }

    /// Leaves the victim spared if every member still has a seat without it.
    fn try_to_spare(&mut self, victim: &Victim, owner: usize, emptying: &FxHashSet<NodeId>) -> bool {
        victim.pods.iter().for_each(|&id| self.spare(id));
        let nodes: Vec<_> = victim.pods.iter().map(|&id| self.snapshot.pod(id).place.node()).collect();
        let others = (0..self.seats.len()).filter(|&index| index != owner);
        let mut moves = Vec::new();
        // The owner goes first: it is the likeliest to need the victim, and then nobody else need be asked.
        let spared = std::iter::once(owner).chain(others).all(|index| {
            let Seat { pod, node, .. } = self.seats[index];
            let concerned = index == owner || nodes.contains(&Some(node)) || self.reaches_across_nodes(index);
            if !concerned {
                return true;
            }
            self.snapshot.set_place(pod, Place::Nowhere);
            let found = self.room_for(index, emptying);
            self.snapshot.set_place(pod, Place::Assumed(found.unwrap_or(node)));
            moves.extend(found.filter(|&found| found != node).map(|found| (index, found)));
            found.is_some()
        });
        for (index, node) in moves {
            let seat = &mut self.seats[index];
            if spared {
                (seat.node, seat.new) = (node, true);
            } else {
                self.snapshot.set_place(seat.pod, Place::Assumed(seat.node));
            }
        }
        if !spared {
            victim.pods.iter().for_each(|&id| self.condemn(id));
        }
        spared
    }

    /// Whether pods on other nodes can matter to the seat's member.
    fn reaches_across_nodes(&self, seat: usize) -> bool {
        fit(self.snapshot, self.seats[seat].pod).is_none_or(|fit| !fit.is_local())
    }

    /// The seat's own node if it will have room, or else any that will. Only a new gang seat may move.
    fn room_for(&self, seat: usize, emptying: &FxHashSet<NodeId>) -> Option<NodeId> {
        let seat = &self.seats[seat];
        let fit = fit(self.snapshot, seat.pod)?;
        let will_have_room = |&node: &NodeId| {
            let site = fit.site(self.snapshot.node(node));
            let gone: Vec<PodId> = self.leaving(&fit, &site, self.patience.max(SOON));
            fit.check(&site.without(&gone)).is_ok()
        };
        let may_have_room = |node: &NodeId| {
            emptying.contains(node)
                || filter::check_local(&fit.pod.shape, &fit.site(self.snapshot.node(*node))).is_ok()
        };
        let movable = self.unit.gang.is_some() && seat.new && seat.needs.is_empty();
        let others = if movable { self.snapshot.node_ids() } else { &[] };
        let others = others.iter().copied().filter(may_have_room);
        std::iter::once(seat.node).chain(others).find(will_have_room)
    }
}
