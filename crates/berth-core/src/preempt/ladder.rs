//! The nodes in the order of their floors, kept from one plan to the next. Each node is a rung, and each
//! pass from the lowest floor up is a climb.
//!
//! A kept floor is never above the present one: it is redone when its node changes, when it expires, and
//! when a victim that it took to be stranded has somewhere to go. A node is handed out only once its
//! present floor is the lowest, so the order is the same whatever was kept.

use std::{cmp::Reverse, sync::Arc};

use priority_queue::PriorityQueue;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::{
    cost::Cost,
    floor::{Floor, Question},
    refuges::{self, Refuges},
};
use crate::{
    Time,
    config::Preemption,
    model::{Name, Shape},
    snapshot::{Cursor, NodeId, PodState},
};

/// Ladders times nodes that are kept, at about 200 bytes each.
const MAX_RUNGS: usize = 1 << 17;
const MIN_LADDERS: usize = 4;
const MAX_LADDERS: usize = 32;
/// Past this many stranded shapes, starting afresh is no dearer than watching them.
const MAX_STRANDED: usize = 4096;

/// A ladder for each recent kind of preemptor, the latest last.
#[derive(Default)]
pub struct Ladders {
    keep: bool,
    recent: Vec<Ladder>,
}

#[derive(Default)]
pub struct Ladder {
    shape: Arc<Shape>,
    priority: i32,
    settings: Preemption,
    cursor: Cursor,
    last_climb: Time,
    climbs: u64,
    rungs: PriorityQueue<NodeId, Reverse<Rung>, FxBuildHasher>,
    /// Taken off during the last climb.
    handed_out: Vec<(NodeId, Reverse<Rung>)>,
    /// When a node's floor may drop, because a protection ends.
    expiries: PriorityQueue<NodeId, Reverse<Time>, FxBuildHasher>,
    /// By the address of the shape.
    stranded: FxHashMap<usize, Stranded>,
}

/// A shape of victim that the floors of these nodes take to have no room elsewhere.
struct Stranded {
    shape: Arc<Shape>,
    nodes: FxHashSet<NodeId>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rung {
    floor: Cost,
    node: Name,
    /// The climb for which this is the present floor, if any.
    climb: Option<u64>,
}

impl Ladders {
    pub fn new(keep: bool) -> Self {
        Self { keep, recent: Vec::new() }
    }

    /// Starts from the lowest floor.
    pub(super) fn climb(&mut self, question: &Question) -> &mut Ladder {
        let Question { snapshot, shape, rules } = *question;
        let known = self.recent.iter().position(|ladder| {
            ladder.shape == *shape && ladder.priority == rules.priority && ladder.settings == *rules.settings
        });
        let known = known.map(|index| self.recent.remove(index)).filter(|_| self.keep);
        let mut ladder = known.unwrap_or_else(|| Ladder {
            shape: shape.clone(),
            priority: rules.priority,
            settings: rules.settings.clone(),
            ..Ladder::default()
        });
        ladder.refresh(question);
        let limit = (MAX_RUNGS / snapshot.node_ids().len().max(1)).clamp(MIN_LADDERS, MAX_LADDERS);
        self.recent.drain(..(self.recent.len() + 1).saturating_sub(limit));
        let index = self.recent.len();
        self.recent.push(ladder);
        &mut self.recent[index]
    }
}

impl Ladder {
    /// The next node by floor and name. What is not `worth` a search must be followed by nothing that is.
    pub(super) fn next(
        &mut self,
        question: &Question,
        refuges: &mut Refuges,
        worth: impl Fn(&Cost, &Name) -> bool,
    ) -> Option<NodeId> {
        loop {
            let (&id, Reverse(rung)) =
                self.rungs.peek().filter(|(_, rung)| worth(&rung.0.floor, &rung.0.node))?;
            if rung.climb == Some(self.climbs) {
                self.handed_out.extend(self.rungs.pop());
                return Some(id);
            }
            // Where volumes can be reached is not in the change log, so no floor rests on a pod that has any.
            let is_stranded = |state: &PodState| {
                let (pod, shape) = (&state.pod, &state.pod.shape);
                let stranded =
                    pod.claims().next().is_none() && !refuges.has_room_elsewhere(state, question.snapshot);
                if stranded {
                    let new = || Stranded { shape: shape.clone(), nodes: FxHashSet::default() };
                    self.stranded.entry(Arc::as_ptr(shape).addr()).or_insert_with(new).nodes.insert(id);
                }
                stranded
            };
            let floor = question.floor(question.snapshot.node(id), is_stranded);
            self.set(id, floor, Some(self.climbs), question);
        }
    }

    /// Begins a climb: no kept floor is above the present one afterwards.
    fn refresh(&mut self, question: &Question) {
        let (snapshot, now) = (question.snapshot, question.rules.now);
        self.climbs += 1;
        for (id, rung) in self.handed_out.drain(..) {
            self.rungs.push(id, rung);
        }
        let mut due = self.outdated(question).unwrap_or_else(|| {
            self.rungs.clear();
            self.expiries.clear();
            self.stranded.clear();
            snapshot.node_ids().to_vec()
        });
        while let Some((id, _)) = self.expiries.pop_if(|_, expires| expires.0 <= now) {
            due.push(id);
        }
        // Stranding is dear to find out, so it waits until the node is near its turn.
        for id in due {
            let floor = snapshot.existing_node(id).map(|state| question.floor(state, |_| false));
            self.set(id, floor.unwrap_or_default(), None, question);
        }
    }

    /// The nodes whose floors a change may have lowered. `None` if that could be any.
    fn outdated(&mut self, Question { snapshot, rules, .. }: &Question) -> Option<Vec<NodeId>> {
        let changed = self.cursor.read(snapshot);
        let last_climb = std::mem::replace(&mut self.last_climb, rules.now);
        if rules.now < last_climb || self.stranded.len() > MAX_STRANDED {
            return None;
        }
        let changed: FxHashSet<_> = changed?.collect();
        let has_refuge = |shape: &Shape| changed.iter().any(|&id| refuges::has_room(shape, id, snapshot));
        let rescued = self.stranded.extract_if(|_, stranded| has_refuge(&stranded.shape));
        let mut outdated: FxHashSet<_> = rescued.flat_map(|(_, stranded)| stranded.nodes).collect();
        outdated.extend(changed);
        Some(outdated.into_iter().collect())
    }

    fn set(&mut self, id: NodeId, Floor { cost, expires }: Floor, climb: Option<u64>, question: &Question) {
        match cost {
            Some(floor) => {
                let node = question.snapshot.node(id).node.name.clone();
                self.rungs.push(id, Reverse(Rung { floor, node, climb }));
            }
            None => _ = self.rungs.remove(&id),
        }
        match expires {
            Some(time) => _ = self.expiries.push(id, Reverse(time)),
            None => _ = self.expiries.remove(&id),
        }
    }
}
