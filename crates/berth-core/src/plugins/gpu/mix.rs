//! The shapes of GPU pod that the cluster runs or has waiting, and what a node's room is worth to them.

use std::{cmp::Reverse, sync::Arc};

use rustc_hash::FxHashMap;

use crate::{
    model::{Amount, CPU, MEMORY, Name, PODS, Resources, Shape, is_gpu},
    snapshot::{ClaimedGpus, NodeState, Part, Snapshot, WHOLE},
};

/// Each demand has a bit in a [`Mask`]. The shapes that ask for the most GPUs in total are kept.
const MAX_DEMANDS: usize = Mask::BITS as usize;
/// Added to a supply, so that the last few GPUs that suit a shape do not get an unbounded price.
const SUPPLY_FLOOR: f64 = 8.0;
/// Prices add up to 1. Two mixes whose prices differ by less than this in total count as equal.
const SLIGHT: f64 = 0.02;

/// A bit for each demand whose pods could run on a node if it were empty.
pub type Mask = u128;

/// What is free on a node.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Room {
    /// Of the mix's resources, in their order.
    pub amounts: Vec<i64>,
    /// The GPUs that DRA offers: the memory of one, and what is left of each.
    pub card_memory: Option<i64>,
    pub cards: Vec<Part>,
}

#[derive(Default)]
pub struct Mix {
    resources: Vec<Name>,
    demands: Vec<Demand>,
}

struct Demand {
    shape: Arc<Shape>,
    claimed: Option<ClaimedGpus>,
    requests: Vec<i64>,
    gpus: i64,
    /// The GPUs that its pods ask for, divided by those that the cluster could still give them. The price
    /// is high for a shape that few nodes suit, because it needs a scarce model or a whole node.
    price: f64,
}

impl Mix {
    pub fn of(snapshot: &Snapshot) -> Self {
        let wanted = wanted_gpus(snapshot);
        let mut resources: Vec<Name> = [PODS, CPU, MEMORY].map(Name::from).into();
        for (name, _) in wanted.iter().flat_map(|(shape, ..)| shape.requests.iter()) {
            if is_gpu(name) && resources.iter().all(|known| known != name) {
                resources.push(name.into());
            }
        }
        let mut mix = Self { resources, demands: Vec::new() };
        let nodes: Vec<_> =
            snapshot.nodes().filter(|state| state.has_gpus()).map(|state| (state, mix.room(state))).collect();
        for (shape, claimed, wanted) in wanted {
            let (requests, gpus) = (mix.amounts(&shape.requests).collect(), narrow(shape.requests.gpus()));
            let mut demand = Demand { shape, claimed, requests, gpus, price: 0.0 };
            let open = nodes.iter().filter(|(state, _)| demand.may_use(state));
            let supply: f64 = open.map(|(_, room)| demand.usable(room)).sum();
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
            other
                .demands
                .iter()
                .find(|theirs| (&theirs.shape, theirs.claimed) == (&demand.shape, demand.claimed))
                .map(|theirs| theirs.price)
        };
        let distance: Option<f64> =
            self.demands.iter().map(|demand| Some((price_in_other(demand)? - demand.price).abs())).sum();
        self.demands.len() == other.demands.len() && distance.is_some_and(|distance| distance < SLIGHT)
    }

    pub fn mask(&self, state: &NodeState) -> Mask {
        let open = self.demands.iter().enumerate().filter(|(_, demand)| demand.may_use(state));
        open.map(|(index, _)| 1 << index).sum()
    }

    pub fn room(&self, state: &NodeState) -> Room {
        let free = |name: &Name| {
            let free = narrow(state.allocatable.get(name) - state.requested.get(name));
            let is_of_cards = state.node.allocatable.get(name) == 0;
            if is_of_cards {
                free.min(state.cards.left.iter().filter(|&&left| left == WHOLE).count() as i64)
            } else {
                free
            }
        };
        Room {
            amounts: self.resources.iter().map(free).collect(),
            card_memory: state.cards.memory,
            cards: state.cards.left.clone(),
        }
    }

    pub fn amounts<'a>(&'a self, resources: &'a Resources) -> impl Iterator<Item = i64> {
        self.resources.iter().map(|name| narrow(resources.get(name)))
    }

    /// The GPUs that each demand could use of this room, averaged by their prices.
    pub fn worth(&self, mask: Mask, room: &Room) -> f64 {
        self.open(mask).map(|demand| demand.price * demand.usable(room)).sum()
    }

    /// The most of a GPU resource that any one demand could use. `None` if none asks for it there.
    pub fn most_usable(&self, mask: Mask, room: &Room, resource: &str) -> Option<Amount> {
        let each = self.open(mask).map(|demand| (demand, demand.shape.requests.get(resource)));
        each.filter(|(_, request)| *request > 0)
            .map(|(demand, request)| Amount::from(demand.copies(room)) * request)
            .max()
    }

    /// How much of the cards is on one that is too small for every demand. `None` if none claims GPUs there.
    pub fn unusable_cards(&self, mask: Mask, room: &Room) -> Option<Part> {
        let claims = self
            .open(mask)
            .filter_map(|demand| Some((demand.claimed?.part(room.card_memory), demand.copies(room))));
        let least = claims.map(|(part, copies)| if copies > 0 { part } else { Part::MAX }).min()?;
        Some(room.cards.iter().filter(|&&left| left < least).sum())
    }

    fn open(&self, mask: Mask) -> impl Iterator<Item = &Demand> {
        let open = self.demands.iter().enumerate().filter(move |(index, _)| mask >> index & 1 == 1);
        open.map(|(_, demand)| demand)
    }
}

impl Demand {
    fn may_use(&self, NodeState { node, allocatable, .. }: &NodeState) -> bool {
        let shape = &self.shape;
        !node.unschedulable
            && shape.selects(node)
            && shape.tolerates_hard_taints(node)
            && shape.requests.fit_within(allocatable)
    }

    fn copies(&self, room: &Room) -> i64 {
        let asked = room.amounts.iter().zip(&self.requests).filter(|(_, request)| **request > 0);
        let on_cards = self.claimed.map(|claimed| {
            let part = claimed.part(room.card_memory);
            let each = room
                .cards
                .iter()
                .filter(|&&left| left >= part)
                .map(|left| if claimed.count == 1 { left / part } else { 1 });
            each.sum::<i64>() / claimed.count.max(1) as i64
        });
        asked.map(|(free, request)| free / request).chain(on_cards).min().unwrap_or(0)
    }

    /// In GPUs. What copies of one share would leave on a card counts half, since smaller shares may fill that.
    fn usable(&self, room: &Room) -> f64 {
        let copies = self.copies(room);
        let of_cards = self.claimed.filter(|_| copies > 0).map_or(0.0, |claimed| {
            let part = claimed.part(room.card_memory);
            let open: Part = room.cards.iter().filter(|&&left| left >= part).sum();
            (copies * claimed.count as Part * part + open) as f64 / (2 * WHOLE) as f64
        });
        copies.saturating_mul(self.gpus) as f64 + of_cards
    }
}

/// The GPUs asked for by each shape, after merging shapes that differ only in fields such as images. A pod's claims count as
/// one, or the many small shares would weigh next to nothing.
fn wanted_gpus(snapshot: &Snapshot) -> Vec<(Arc<Shape>, Option<ClaimedGpus>, Amount)> {
    let mut by_shape = FxHashMap::<_, Amount>::default();
    by_shape.extend(snapshot.gpu_shapes().map(|(shape, pods)| ((shape, None), pods.into())));
    for pod in snapshot.pods_with_device_claims() {
        if let Some(claimed) = snapshot.claimed_gpus(pod) {
            *by_shape.entry((&*pod.shape, Some(claimed))).or_default() += 1;
        }
    }
    let mut merged = FxHashMap::<_, Amount>::default();
    for ((shape, claimed), pods) in by_shape {
        let essence = Shape {
            requests: shape.requests.clone(),
            tolerations: shape.tolerations.clone(),
            node_selector: shape.node_selector.clone(),
            required_node_affinity: shape.required_node_affinity.clone(),
            ..Shape::default()
        };
        *merged.entry((essence, claimed)).or_default() +=
            (shape.requests.gpus() + Amount::from(claimed.is_some())) * pods;
    }
    let mut wanted: Vec<_> =
        merged.into_iter().map(|((shape, claimed), gpus)| (Arc::new(shape), claimed, gpus)).collect();
    // The debug text breaks ties, so that the order is deterministic.
    wanted.sort_by_cached_key(|(shape, claimed, gpus)| (Reverse(*gpus), format!("{shape:?}"), *claimed));
    wanted.truncate(MAX_DEMANDS);
    wanted
}

fn narrow(amount: Amount) -> i64 {
    i64::try_from(amount.max(0)).unwrap_or(i64::MAX)
}
