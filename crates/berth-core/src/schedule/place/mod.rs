//! Picks the best of all nodes for a pod.
//!
//! [`Placer::totals`] defines what is best. Pods come in few shapes and a bind changes one node, so the results of
//! the local filters and scores are cached in a row for each shape. For most pods, scoring only the best node of
//! each class gives the same answer as scoring all.

mod cache;
mod ranking;
mod row;

use std::{cmp::Reverse, sync::Arc};

use rustc_hash::FxHashSet;

use self::{
    cache::{Cache, Entry},
    row::Row,
};
use crate::{
    Config,
    config::Placement,
    plugins::{
        filter::PreparedFilters,
        gpu::Packer,
        score::{self, Distinction, NodeClass, ScoreInput},
    },
    schedule::diagnosis::Tally,
    snapshot::{NodeId, Part, Snapshot},
};

#[derive(Default)]
pub struct Placer {
    config: Arc<Config>,
    packer: Packer,
    cache: Cache,
}

impl Placer {
    pub fn new(config: Arc<Config>) -> Self {
        Self { config, ..Self::default() }
    }

    /// The node with the highest score; among equals, the first by name.
    pub fn best(&mut self, filters: &PreparedFilters) -> Option<NodeId> {
        let Entry { row, searches, .. } = self.cache.entry(filters.pod, filters.snapshot, &self.config);
        *searches += 1;
        if row.feasible == 0 {
            return None;
        }
        // Sorting the nodes does not pay for a shape that comes only once.
        let (nodes, totals) = match (*searches > 1).then(|| Distinction::of(filters)).flatten() {
            Some(distinction) => self.totals_of_finalists(filters, distinction),
            None => self.totals(filters),
        };
        let highest = totals.iter().max()?;
        Some(nodes[totals.iter().position(|total| total == highest)?])
    }

    /// The nodes that the pod fits, by name, and the score of each. It is negative for a node that GPU
    /// packing passes over.
    pub fn totals(&mut self, filters: &PreparedFilters) -> (Vec<NodeId>, Vec<i64>) {
        let PreparedFilters { pod, snapshot, .. } = *filters;
        let row = &self.cache.entry(pod, snapshot, &self.config).row;
        let fits = |&id: &NodeId| row.score(id).is_some() && passes(filters, id);
        let feasible: Vec<_> = filters.node_ids().iter().copied().filter(fits).collect();
        let packer = packer(&mut self.packer, row, snapshot, &self.config);
        let totals = add_up(&ScoreInput { pod, snapshot, feasible: &feasible, outdone: 0 }, row, packer);
        (feasible, totals)
    }

    /// Like [`Self::totals`], but only for the nodes that could win: those that are singled out, and the best other
    /// node of each class.
    fn totals_of_finalists(
        &mut self,
        filters: &PreparedFilters,
        Distinction { criteria, singled_out }: Distinction,
    ) -> (Vec<NodeId>, Vec<i64>) {
        let PreparedFilters { pod, snapshot, .. } = *filters;
        let Entry { row, rankings, .. } = self.cache.entry(pod, snapshot, &self.config);
        let (ranking, claimed) = (rankings.by(&criteria), snapshot.claimed_gpus(pod));
        let mut packer = packer(&mut self.packer, row, snapshot, &self.config);
        ranking.refresh(snapshot, packer.as_ref().map_or(0, |packer| packer.version()), |id| {
            let (score, state) = (row.score(id)?, snapshot.node(id));
            let waste = match &mut packer {
                Some(packer) if state.has_gpus() => Some(packer.waste(&pod.shape, claimed, state)),
                _ => None,
            };
            Some((NodeClass::of(&pod.shape, state, &criteria, snapshot), (waste, Reverse(score))))
        });

        let singled_out = FxHashSet::from_iter(singled_out);
        let mut finalists =
            ranking.best_of_each_class(snapshot, |id| !singled_out.contains(&id) && passes(filters, id));
        finalists.extend(singled_out.iter().filter(|&&id| row.score(id).is_some() && passes(filters, id)));
        ranking.sort_by_name(&mut finalists);
        let outdone = row.feasible - finalists.len();
        let totals = add_up(&ScoreInput { pod, snapshot, feasible: &finalists, outdone }, row, packer);
        (finalists, totals)
    }

    /// Why each node refuses the pod.
    pub fn tally(&mut self, filters: &PreparedFilters) -> Tally {
        let row = &self.cache.entry(filters.pod, filters.snapshot, &self.config).row;
        let mut tally = Tally::from_iter(row.refusals());
        if !filters.is_local() {
            let passed = filters.snapshot.node_ids().iter().filter(|&&id| row.score(id).is_some());
            passed.filter_map(|&id| filters.check_prepared(id).err()).for_each(|refusal| tally.add(refusal));
        }
        tally
    }

    /// What is left on the card of this node that packing would give the pod.
    pub fn best_card(
        &mut self,
        &PreparedFilters { pod, snapshot, .. }: &PreparedFilters,
        node: NodeId,
    ) -> Option<Part> {
        let claimed = snapshot.claimed_gpus(pod)?;
        let packer = packer(
            &mut self.packer,
            &self.cache.entry(pod, snapshot, &self.config).row,
            snapshot,
            &self.config,
        )?;
        packer.least_loss(&pod.shape, Some(claimed), snapshot.node(node))?.1
    }

    /// Has GPU packing learn the mix of pods again, as it does after a restart.
    pub fn forget_mix(&mut self) {
        self.packer.forget();
    }
}

/// The packer, up to date, if GPU packing applies to this shape.
fn packer<'a>(
    packer: &'a mut Packer,
    row: &Row,
    snapshot: &Snapshot,
    config: &Config,
) -> Option<&'a mut Packer> {
    (row.placement == Placement::GpuAware
        && (snapshot.topology.with_gpus > 0 || !snapshot.devices.inventory.is_empty()))
    .then(|| {
        packer.refresh(snapshot, config);
        packer
    })
}

/// Users' stated preferences come before GPU packing, and the other scores after it.
fn add_up(input: &ScoreInput, row: &Row, packer: Option<&mut Packer>) -> Vec<i64> {
    let mut totals = vec![0; input.feasible.len()];
    input.add_scores(score::STATED, &mut totals);
    let shortlist = packer.map(|packer| packer.shortlist(input, &totals));
    for (index, (total, &id)) in totals.iter_mut().zip(input.feasible).enumerate() {
        let listed = shortlist.as_ref().is_none_or(|shortlist| shortlist[index]);
        *total = if listed { *total + row.score(id).map_or(0, i64::from) } else { i64::MIN };
    }
    input.add_scores(score::IMPLIED, &mut totals);
    totals
}

/// Checks the remaining filters on a node that passes the local ones.
fn passes(filters: &PreparedFilters, id: NodeId) -> bool {
    filters.is_local() || filters.check_prepared(id).is_ok()
}
