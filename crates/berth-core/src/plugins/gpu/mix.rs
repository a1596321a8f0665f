//! The shapes of GPU pod that the cluster runs or has waiting, and what a node's room is worth to them.

use std::{cmp::Reverse, sync::Arc};

use rustc_hash::FxHashMap;

use crate::{
    model::{Amount, CPU, MEMORY, Name, Node, PODS, Resources, Shape, is_gpu},
    snapshot::{NodeState, Snapshot},
};

/// Each demand has a bit in a [`Mask`]. The shapes that ask for the most GPUs in total are kept.
const MAX_DEMANDS: usize = Mask::BITS as usize;
/// Added to a supply, so that the last few GPUs that suit a shape do not get an unbounded price.
const SUPPLY_FLOOR: f64 = 8.0;
/// Prices add up to 1. Two mixes whose prices differ by less than this in total count as equal.
const SLIGHT: f64 = 0.02;

/// A bit for each demand whose pods could run on a node if it were empty.
pub type Mask = u128;

/// Amounts of the mix's resources, in their order.
pub type Room = Vec<i64>;

#[derive(Default)]
pub struct Mix {
    resources: Vec<Name>,
    demands: Vec<Demand>,
}

struct Demand {
    shape: Arc<Shape>,
    requests: Room,
    gpus: i64,
    /// The GPUs that its pods ask for, divided by those that the cluster could still give them. The price
    /// is high for a shape that few nodes suit, because it needs a scarce model or a whole node.
    price: f64,
}

impl Mix {
    pub fn of(snapshot: &Snapshot) -> Self {
        let wanted = wanted_gpus(snapshot);
        let mut resources: Vec<Name> = [PODS, CPU, MEMORY].map(Name::from).into();
        for (name, _) in wanted.iter().flat_map(|(shape, _)| shape.requests.iter()) {
            if is_gpu(name) && resources.iter().all(|known| known != name) {
                resources.push(name.into());
            }
        }
        let mut mix = Self { resources, demands: Vec::new() };
        let nodes: Vec<_> =
            snapshot.nodes().filter(|state| state.has_gpus()).map(|state| (state, mix.room(state))).collect();
        for (shape, wanted) in wanted {
            let (requests, gpus) = (mix.amounts(&shape.requests).collect(), narrow(shape.requests.gpus()));
            let mut demand = Demand { shape, requests, gpus, price: 0.0 };
            let open = nodes.iter().filter(|(state, _)| demand.may_use(&state.node));
            let supply: f64 = open.map(|(_, room)| demand.usable(room) as f64).sum();
            demand.price = wanted as f64 / (supply + SUPPLY_FLOOR);
            mix.demands.push(demand);
        }
        let total: f64 = mix.demands.iter().map(|demand| demand.price).sum();
        for demand in &mut mix.demands {
            demand.price /= total;
        }
        mix
    }

    pub fn resembles(&self, other: &Self) -> bool {
        let price_in_other = |demand: &Demand| {
            other.demands.iter().find(|theirs| theirs.shape == demand.shape).map(|theirs| theirs.price)
        };
        let distance: Option<f64> =
            self.demands.iter().map(|demand| Some((price_in_other(demand)? - demand.price).abs())).sum();
        self.demands.len() == other.demands.len() && distance.is_some_and(|distance| distance < SLIGHT)
    }

    pub fn mask(&self, node: &Node) -> Mask {
        let open = self.demands.iter().enumerate().filter(|(_, demand)| demand.may_use(node));
        open.map(|(index, _)| 1 << index).sum()
    }

    pub fn room(&self, state: &NodeState) -> Room {
        let free = |name: &Name| narrow(state.node.allocatable.get(name) - state.requested.get(name));
        self.resources.iter().map(free).collect()
    }

    pub fn amounts<'a>(&'a self, resources: &'a Resources) -> impl Iterator<Item = i64> {
        self.resources.iter().map(|name| narrow(resources.get(name)))
    }

    /// The GPUs that each demand could use of this room, averaged by their prices.
    pub fn worth(&self, mask: Mask, room: &[i64]) -> f64 {
        self.open(mask).map(|demand| demand.price * demand.usable(room) as f64).sum()
    }

    /// The most of a GPU resource that any one demand could use. `None` if none asks for it there.
    pub fn most_usable(&self, mask: Mask, room: &[i64], resource: &str) -> Option<Amount> {
        let each = self.open(mask).map(|demand| (demand, demand.shape.requests.get(resource)));
        each.filter(|(_, request)| *request > 0)
            .map(|(demand, request)| Amount::from(demand.copies(room)) * request)
            .max()
    }

    fn open(&self, mask: Mask) -> impl Iterator<Item = &Demand> {
        let open = self.demands.iter().enumerate().filter(move |(index, _)| mask >> index & 1 == 1);
        open.map(|(_, demand)| demand)
    }
}

impl Demand {
    fn may_use(&self, node: &Node) -> bool {
        let shape = &self.shape;
        !node.unschedulable
            && shape.selects(node)
            && shape.tolerates_hard_taints(node)
            && shape.requests.fit_within(&node.allocatable)
    }

    fn copies(&self, room: &[i64]) -> i64 {
        let asked = room.iter().zip(&self.requests).filter(|(_, request)| **request > 0);
        asked.map(|(free, request)| free / request).min().unwrap_or(0)
    }

    fn usable(&self, room: &[i64]) -> i64 {
        self.copies(room).saturating_mul(self.gpus)
    }
}

/// The GPUs asked for by each shape, after merging shapes that differ only in fields such as images.
fn wanted_gpus(snapshot: &Snapshot) -> Vec<(Arc<Shape>, Amount)> {
    let mut merged = FxHashMap::<Shape, Amount>::default();
    for (shape, pods) in snapshot.gpu_shapes() {
        let essence = Shape {
            requests: shape.requests.clone(),
            tolerations: shape.tolerations.clone(),
            node_selector: shape.node_selector.clone(),
            required_node_affinity: shape.required_node_affinity.clone(),
            ..Shape::default()
        };
        *merged.entry(essence).or_default() += shape.requests.gpus() * Amount::from(pods);
    }
    let mut wanted: Vec<_> = merged.into_iter().map(|(shape, gpus)| (Arc::new(shape), gpus)).collect();
    // The debug text breaks ties, so that the order is deterministic.
    wanted.sort_by_cached_key(|(shape, gpus)| (Reverse(*gpus), format!("{shape:?}")));
    wanted.truncate(MAX_DEMANDS);
    wanted
}

fn narrow(amount: Amount) -> i64 {
    i64::try_from(amount.max(0)).unwrap_or(i64::MAX)
}
