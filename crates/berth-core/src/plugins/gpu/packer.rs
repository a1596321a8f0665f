//! Narrows the choice among GPU nodes to those where a pod costs the [`Mix`] the least.
//!
//! That one measure keeps whole nodes for the jobs that need them, leaves CPU and memory beside each
//! free GPU, and spares the models that other pods cannot do without.

use rustc_hash::FxHashMap;

use super::mix::{Mask, Mix, Room};
use crate::{
    Config,
    model::{Amount, Shape},
    plugins::score::ScoreInput,
    snapshot::{ClaimedGpus, NodeState, Part, Snapshot, WHOLE},
};

/// The mix is learnt again once this share of the GPU pods has come, gone or moved.
const ONE_CHANGE_IN: u64 = 10;
const MAX_REMEMBERED: usize = 1 << 16;
/// Up to this many demands, computing a node's worth is quicker than looking it up in the cache.
const FEW_DEMANDS: u32 = 16;
/// Losses closer than this, in GPUs, are a tie.
const RESOLUTION: f64 = 1e-4;

/// What a pod costs the mix on a node, and then how many thousandths of GPUs are free there. Less is better.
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

        let claimed = snapshot.claimed_gpus(pod);
        let is_candidate = |state: &NodeState, score| state.has_gpus() && Some(score) == on_gpu_nodes;
        let ranks: Vec<_> = nodes()
            .map(|(state, score)| is_candidate(state, score).then(|| self.waste(&pod.shape, claimed, state)))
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
        let pods = pods + snapshot.pods_with_device_claims().len() as u64;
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

    pub fn waste(&mut self, shape: &Shape, claimed: Option<ClaimedGpus>, state: &NodeState) -> Waste {
        let loss = self.least_loss(shape, claimed, state).map_or(i32::MAX, |(loss, _)| loss);
        let free = 1000 * (state.node.allocatable.gpus() - state.requested.gpus()).max(0)
            + Amount::from(1000 * state.cards.left.iter().sum::<Part>() / WHOLE);
        let wants_gpus = shape.requests.gpus() > 0 || claimed.is_some();
        (loss, if wants_gpus { free.try_into().unwrap_or(i32::MAX) } else { 0 })
    }

    /// The least that the pod can cost the mix, and what is left on the first card that it takes for that. `None` if the
    /// node's cards are too full.
    pub fn least_loss(
        &mut self,
        shape: &Shape,
        claimed: Option<ClaimedGpus>,
        state: &NodeState,
    ) -> Option<(i32, Option<Part>)> {
        let mask = *self.masks.1[state.id].get_or_insert_with(|| self.mix.mask(state));
        let before = self.mix.room(state);
        let mut after = before.clone();
        for (free, request) in after.amounts.iter_mut().zip(self.mix.amounts(&shape.requests)) {
            *free = (*free - request).max(0);
        }
        let worth = self.worth(mask, before);
        let mut loss = |after| ((worth - self.worth(mask, after)) / RESOLUTION).round() as i32;
        let Some(claimed) = claimed else { return Some((loss(after), None)) };
        let (cards, part) = (&state.cards.left, claimed.part(state.cards.memory));
        let firsts = 0..(cards.len() + 1).saturating_sub(claimed.count.max(1));
        let distinct =
            firsts.filter(|&first| cards[first] >= part && (first == 0 || cards[first - 1] != cards[first]));
        let losses = distinct.map(|first| {
            let mut after = after.clone();
            after.cards[first..first + claimed.count].iter_mut().for_each(|left| *left -= part);
            after.cards.sort_unstable();
            (loss(after), Some(cards[first]))
        });
        losses.min()
    }

    fn worth(&mut self, mask: Mask, room: Room) -> f64 {
        if mask.count_ones() <= FEW_DEMANDS {
            return self.mix.worth(mask, &room);
        }
        *self.worths.entry((mask, room)).or_insert_with_key(|(_, room)| self.mix.worth(mask, room))
    }
}
