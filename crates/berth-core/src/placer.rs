//! Picks the best of all nodes for a pod.
//!
//! Pods come in few shapes, and a bind changes one node. So the local verdicts and scores of a shape
//! are kept, and only the nodes that have changed since are judged again.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    Config,
    config::Placement,
    filter::{self, Fit, Site},
    gpu::Packer,
    model::Shape,
    score::{self, Contest},
    snapshot::{NodeId, PodState, Snapshot},
};

/// Shapes times nodes that are kept, at four bytes each.
const MAX_CELLS: usize = 2 << 20;
const MIN_ROWS: usize = 16;
const MAX_ROWS: usize = 1024;

#[derive(Default)]
pub struct Placer {
    config: Arc<Config>,
    packer: Packer,
    /// By the address of the shape.
    rows: FxHashMap<usize, Row>,
    uses: u64,
}

struct Row {
    /// Held so that no other shape can take its address.
    shape: Arc<Shape>,
    placement: Placement,
    /// By node: the local score, or `None` where a local filter refuses.
    scores: Vec<Option<u16>>,
    feasible: usize,
    /// How far into the snapshot's change log this is up to date.
    position: Option<u64>,
    last_use: u64,
}

impl Placer {
    pub fn new(config: Arc<Config>) -> Self {
        Self { config, ..Self::default() }
    }

    /// The node with the highest score; among equals, the first by name.
    pub fn best(&mut self, fit: &Fit) -> Option<NodeId> {
        let (feasible, totals) = self.totals(fit);
        let highest = totals.iter().max()?;
        Some(feasible[totals.iter().position(|total| total == highest)?])
    }

    /// The nodes that the pod fits, by name, and the score of each. It is negative for a node that GPU
    /// packing passes over.
    pub fn totals(&mut self, fit: &Fit) -> (Vec<NodeId>, Vec<i64>) {
        let snapshot = fit.snapshot;
        let row = self.row(&fit.pod.shape, snapshot);
        if row.feasible == 0 {
            return Default::default();
        }
        let passes = |id| fit.check_prepared(&fit.site(snapshot.node(id))).is_ok();
        let (mut feasible, mut totals) = (Vec::with_capacity(row.feasible), Vec::with_capacity(row.feasible));
        for &id in snapshot.node_ids() {
            if let Some(score) = row.scores[id].filter(|_| fit.is_local() || passes(id)) {
                feasible.push(id);
                totals.push(i64::from(score));
            }
        }
        let contest = Contest { pod: fit.pod, snapshot, feasible: &feasible };
        if row.placement == Placement::GpuAware && snapshot.topology.with_gpus > 0 {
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
        self.packer = Packer::default();
    }

    /// Whether another node has room for a resident, and can reach its volumes.
    pub fn has_room_elsewhere(&mut self, resident: &PodState, snapshot: &Snapshot) -> bool {
        let (storage, here) = (&snapshot.storage, resident.place.node());
        let volumes = resident
            .pod
            .claims()
            .filter_map(|(key, _)| storage.volume(storage.claim(&key)?.volume_name.as_ref()?));
        let pins: Vec<_> = volumes.filter_map(|volume| volume.node_affinity.as_ref()).collect();
        let row = self.row(&resident.pod.shape, snapshot);
        if pins.is_empty() {
            return row.feasible > usize::from(here.is_some_and(|here| row.scores[here].is_some()));
        }
        let mut others =
            snapshot.nodes().filter(|state| row.scores[state.id].is_some() && Some(state.id) != here);
        others.any(|state| pins.iter().all(|pin| pin.matches(&state.node)))
    }

    fn row(&mut self, shape: &Arc<Shape>, snapshot: &Snapshot) -> &Row {
        let address = Arc::as_ptr(shape).addr();
        if !self.rows.contains_key(&address) {
            self.make_room(snapshot.node_id_limit());
        }
        let row = self.rows.entry(address).or_insert_with(|| Row {
            shape: shape.clone(),
            placement: self
                .config
                .profile(&shape.scheduler_name)
                .map(|profile| profile.placement)
                .unwrap_or_default(),
            scores: Vec::new(),
            feasible: 0,
            position: None,
            last_use: 0,
        });
        self.uses += 1;
        row.last_use = self.uses;
        row.refresh(snapshot);
        row
    }

    fn make_room(&mut self, nodes: usize) {
        let limit = (MAX_CELLS / nodes.max(1)).clamp(MIN_ROWS, MAX_ROWS);
        while self.rows.len() >= limit
            && let Some((&oldest, _)) = self.rows.iter().min_by_key(|(_, row)| row.last_use)
        {
            self.rows.remove(&oldest);
        }
    }
}

impl Row {
    fn refresh(&mut self, snapshot: &Snapshot) {
        let limit = snapshot.node_id_limit();
        self.scores.resize(limit, None);
        match self.position.and_then(|position| snapshot.changes.since(position)) {
            Some(changed) if changed.len() < limit => changed.for_each(|id| self.judge(id, snapshot)),
            _ => (0..limit).for_each(|id| self.judge(id, snapshot)),
        }
        self.position = Some(snapshot.changes.end());
    }

    fn judge(&mut self, id: NodeId, snapshot: &Snapshot) {
        let shape = &self.shape;
        let score = (snapshot.existing_node(id))
            .filter(|state| filter::check_local(shape, &Site::new(snapshot, state, shape.priority)).is_ok())
            .map(|state| u16::try_from(score::local(shape, state, self.placement)).unwrap_or(u16::MAX));
        self.feasible += usize::from(score.is_some());
        self.feasible -= usize::from(self.scores[id].is_some());
        self.scores[id] = score;
    }
}
