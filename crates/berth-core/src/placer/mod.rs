//! Picks the best of all nodes for a pod.
//!
//! [`Placer::totals`] says what is best. Pods come in few shapes and a bind changes one node, so it reads
//! the local verdicts from a shape's row, and most pods get the same answer from its ranking.

mod cache;
mod ranking;
mod row;

use std::{cmp::Reverse, sync::Arc};

use self::{
    cache::{Cache, Entry},
    row::Row,
};
use crate::{
    Config,
    config::Placement,
    filter::Fit,
    gpu::Packer,
    score::{self, Contest},
    snapshot::{NodeId, Snapshot},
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
    pub fn best(&mut self, fit: &Fit) -> Option<NodeId> {
        let (pod, snapshot) = (fit.pod, fit.snapshot);
        let Entry { row, ranking, searches, .. } = self.cache.entry(&pod.shape, snapshot, &self.config);
        *searches += 1;
        if row.feasible == 0 {
            return None;
        }
        // Sorting the nodes does not pay for a shape that comes only once.
        if *searches == 1 || score::has_relative(pod, snapshot) {
            let (feasible, totals) = self.totals(fit);
            let highest = totals.iter().max()?;
            return Some(feasible[totals.iter().position(|total| total == highest)?]);
        }
        let packs = packs(row, snapshot);
        if packs {
            self.packer.refresh(snapshot, &self.config);
        }
        ranking.refresh(snapshot, if packs { self.packer.version() } else { 0 }, |id| {
            let (score, state) = (row.scores[id]?, snapshot.node(id));
            let waste = (packs && state.has_gpus()).then(|| self.packer.waste(&pod.shape, state));
            Some((waste, Reverse(score)))
        });
        ranking.best_first(snapshot).find(|&id| passes(fit, id))
    }

    /// The nodes that the pod fits, by name, and the score of each. It is negative for a node that GPU
    /// packing passes over.
    pub fn totals(&mut self, fit: &Fit) -> (Vec<NodeId>, Vec<i64>) {
        let snapshot = fit.snapshot;
        let row = &self.cache.entry(&fit.pod.shape, snapshot, &self.config).row;
        let (mut feasible, mut totals) = (Vec::with_capacity(row.feasible), Vec::with_capacity(row.feasible));
        for &id in snapshot.node_ids() {
            if let Some(score) = row.scores[id].filter(|_| passes(fit, id)) {
                feasible.push(id);
                totals.push(i64::from(score));
            }
        }
        let contest = Contest { pod: fit.pod, snapshot, feasible: &feasible };
        if packs(row, snapshot) {
            self.packer.refresh(snapshot, &self.config);
            let mut stated = vec![0; feasible.len()];
            contest.add_scores(score::STATED, &mut stated);
            for ((total, score), listed) in
                totals.iter_mut().zip(&stated).zip(self.packer.shortlist(&contest, &stated))
            {
                *total = if listed { *total + score } else { i64::MIN };
            }
        } else {
            contest.add_scores(score::STATED, &mut totals);
        }
        contest.add_scores(score::IMPLIED, &mut totals);
        (feasible, totals)
    }

    /// Has GPU packing learn the mix of pods again, as it does after a restart.
    pub fn forget_mix(&mut self) {
        self.packer.forget();
    }
}

fn packs(row: &Row, snapshot: &Snapshot) -> bool {
    row.placement == Placement::GpuAware && snapshot.topology.with_gpus > 0
}

/// For a node that passes the local filters.
fn passes(fit: &Fit, id: NodeId) -> bool {
    fit.is_local() || fit.check_prepared(&fit.site(fit.snapshot.node(id))).is_ok()
}
