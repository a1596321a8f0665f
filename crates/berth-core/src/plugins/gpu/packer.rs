//! Narrows the choice among GPU nodes to those where a pod costs the [`Mix`] the least.
//!
//! That one measure keeps whole nodes for the jobs that need them, leaves CPU and memory beside each
//! free GPU, and spares the models that other pods cannot do without.

use rustc_hash::FxHashMap;

use super::mix::{Mask, Mix, Room};
use crate::{
    Config,
    model::Shape,
    plugins::score::ScoreInput,
    snapshot::{NodeState, Snapshot},
};

/// The mix is learnt again once this share of the GPU pods has come, gone or moved.
const ONE_CHANGE_IN: u64 = 10;
const MAX_REMEMBERED: usize = 1 << 16;
/// Up to this many demands, computing a node's worth is quicker than looking it up in the cache.
const FEW_DEMANDS: u32 = 16;
/// Losses closer than this, in GPUs, are a tie.
const RESOLUTION: f64 = 1e-4;

/// What a pod costs the mix on a node, and then how many GPUs are free there. Less is better.
pub type Waste = (i32, i32);

#[derive(Default)]
pub struct Packer {
    mix: Mix,
    /// Goes up each time that the mix changes.
    version: u64,
    /// The snapshot's count of changes to GPU pods at which the mix is stale.
    stale_at: u64,
    /// The topology version, and each node's mask at that version.
    masks: (u64, Vec<Option<Mask>>),
    /// A cache of [`Mix::worth`], since many nodes are in the same state.
    worths: FxHashMap<(Mask, Room), f64>,
}

impl Packer {
    /// Which of the feasible nodes remain candidates. `stated` is each node's score by the preferences that
    /// users have written, which outweigh packing.
    pub fn shortlist(
        &mut self,
        &ScoreInput { pod, snapshot, feasible, .. }: &ScoreInput,
        stated: &[i64],
    ) -> Vec<bool> {
        let nodes = || feasible.iter().map(|&id| snapshot.node(id)).zip(stated.iter().copied());
        let best_stated =
            |gpus| nodes().filter(|(state, _)| state.has_gpus() == gpus).map(|(_, score)| score).max();
        let (on_gpu_nodes, on_others) = (best_stated(true), best_stated(false));
        if on_gpu_nodes <= on_others {
            return nodes().map(|(state, _)| !state.has_gpus()).collect();
        }

        let is_candidate = |state: &NodeState, score| state.has_gpus() && Some(score) == on_gpu_nodes;
        let ranks: Vec<_> = nodes()
            .map(|(state, score)| is_candidate(state, score).then(|| self.waste(&pod.shape, state)))
            .collect();
        let best = ranks.iter().flatten().min();
        nodes().zip(&ranks).map(|((state, _), rank)| !state.has_gpus() || rank.as_ref() == best).collect()
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn forget(&mut self) {
        self.stale_at = 0;
    }

    /// Drops stale caches. Call it before scoring nodes for a pod.
    pub fn refresh(&mut self, snapshot: &Snapshot, config: &Config) {
        let version = snapshot.topology.version;
        let stale = self.relearn(snapshot) || !config.caches;
        if stale || self.masks.0 != version {
            self.masks = (version, Vec::new());
        }
        self.masks.1.resize(snapshot.node_id_limit(), None);
        if stale || self.worths.len() > MAX_REMEMBERED {
            self.worths.clear();
        }
    }

    /// True if the mix has changed. A change invalidates every cached node order, so a slight one is ignored.
    fn relearn(&mut self, snapshot: &Snapshot) -> bool {
        if snapshot.gpu_changes() < self.stale_at {
            return false;
        }
        let pods: u64 = snapshot.gpu_shapes().map(|(_, pods)| u64::from(pods.unsigned_abs())).sum();
        let forgotten = self.stale_at == 0;
        self.stale_at = snapshot.gpu_changes() + 1 + pods / ONE_CHANGE_IN;
        let mix = Mix::of(snapshot);
        let changed = forgotten || !mix.resembles(&self.mix);
        if changed {
            self.mix = mix;
            self.version += 1;
        }
        changed
    }

    pub fn waste(&mut self, shape: &Shape, state: &NodeState) -> Waste {
        let mask = *self.masks.1[state.id].get_or_insert_with(|| self.mix.mask(&state.node));
        let before = self.mix.room(state);
        let requests = self.mix.amounts(&shape.requests);
        let after = before.iter().zip(requests).map(|(free, request)| (free - request).max(0)).collect();
        let loss = ((self.worth(mask, before) - self.worth(mask, after)) / RESOLUTION).round() as i32;
        let free = state.node.allocatable.gpus() - state.requested.gpus();
        (loss, if shape.requests.gpus() > 0 { free.try_into().unwrap_or(i32::MAX) } else { 0 })
    }

    fn worth(&mut self, mask: Mask, room: Room) -> f64 {
        if mask.count_ones() <= FEW_DEMANDS {
            return self.mix.worth(mask, &room);
        }
        *self.worths.entry((mask, room)).or_insert_with_key(|(_, room)| self.mix.worth(mask, room))
    }
}
