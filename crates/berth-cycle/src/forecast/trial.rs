//! Drains nodes on the copy of the cluster, and reports what has become of their pods.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::model::Key;
use berth_objects::raw;
use berth_sim::cluster::Entry;
use jiff::SignedDuration;
use serde::Serialize;

use super::{Forecast, Group};
use crate::{
    Rules,
    pod::Pod,
    pool::Marks,
    rules::Mode,
    wave::{Limits, Obstacle, Reason},
    workload::Workload,
};

/// How far a drain is simulated: long enough for a default grace period, and for a pod's first retries.
const HORIZON: SignedDuration = SignedDuration::from_secs(35);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Move {
    pub pod: String,
    pub from: String,
    /// `None` if nothing replaces the pod, or if its replacement stays pending.
    pub to: Option<String>,
    #[serde(skip)]
    pub(crate) replacement: Option<String>,
    #[serde(skip)]
    patience: Patience,
}

/// How long a pod's replacement may stay pending.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Patience {
    None,
    /// Batch work may wait for the nodes that replace those of its wave.
    UntilWaveEnds,
    /// A filler takes room whenever there is some.
    Endless,
}

/// A gang of which a drain evicts every running member.
struct BrokenGang {
    members: BTreeSet<String>,
    old_nodes: BTreeSet<String>,
}

impl Forecast {
    /// Cordons the nodes, evicts their pods and lets the engine place the replacements.
    pub(crate) fn drain(
        &mut self,
        group: &Group,
        limits: &Limits,
        rules: &Rules,
    ) -> (Vec<Move>, Vec<Obstacle>) {
        let mut pods: BTreeMap<_, _> =
            group.values().flatten().map(|pod| (pod.id.to_string(), pod.clone())).collect();
        for node in group.keys() {
            self.mark(node, Marks::Cordoned);
            // An earlier trial may have sent pods here.
            pods.extend(self.pods(self.with_gangs(node)).into_iter().map(|pod| (pod.id.to_string(), pod)));
        }
        let mut moves: Vec<_> = pods.values().filter_map(|pod| self.departure(pod, rules)).collect();
        let gangs = self.broken_gangs(&pods, limits);
        self.cluster.log.clear();
        for it in &moves {
            self.cluster.evict_at_once(&it.pod);
        }
        let replacement = |(_, entry): &(_, Entry)| match entry {
            Entry::Created { pod, replaces } => Some((replaces.clone()?, raw::key(pod))),
            _ => None,
        };
        self.cluster.run_for(HORIZON);
        let mut replacements: BTreeMap<_, _> = self.cluster.log.iter().filter_map(replacement).collect();
        for it in &mut moves {
            it.replacement = replacements.remove(&it.pod);
        }

        let mut obstacles = self.follow(&mut moves, Patience::UntilWaveEnds);
        let repeated =
            gangs.iter().filter_map(|(key, gang)| evicted_again(key, gang, &moves, group, limits, rules));
        for obstacle in repeated {
            // The gang's obstacle names the budget that would give its members room.
            let members = gangs.values().find(|gang| gang.members.contains(&obstacle.pod));
            obstacles.retain(|other| members.is_none_or(|gang| !gang.members.contains(&other.pod)));
            obstacles.push(obstacle);
        }
        (moves, obstacles)
    }

    /// Looks again at replacements that were pending, now that the wave's nodes are back.
    pub(crate) fn end_wave(&mut self, moves: &mut [Move]) -> Vec<Obstacle> {
        if moves.iter().any(|it| it.replacement.is_some() && it.to.is_none()) {
            self.cluster.run_for(HORIZON);
        }
        self.follow(moves, Patience::Endless)
    }

    /// Fills in where each replacement runs, and returns those that are pending without the patience for it.
    fn follow(&self, moves: &mut [Move], needed: Patience) -> Vec<Obstacle> {
        let mut obstacles = Vec::new();
        for it in moves {
            let Some(pod) = it.replacement.as_ref().and_then(|key| self.cluster.store.get("Pod", key)) else {
                continue;
            };
            // A nominated pod only waits for a filler to terminate.
            it.to = raw::node_name(pod).or(raw::nominated_node(pod)).map(str::to_owned);
            if it.to.is_none() && it.patience < needed {
                let message = raw::text(&raw::condition(pod, "PodScheduled")["message"]).into();
                let reason = Reason::NowhereToGo { message };
                obstacles.push(Obstacle { node: it.from.clone(), pod: it.pod.clone(), reason });
            }
        }
        obstacles
    }

    fn departure(&self, pod: &Pod, rules: &Rules) -> Option<Move> {
        let id = self.cluster.snapshot().pod_id(&Key::new(&*pod.id.namespace, &*pod.id.name))?;
        let model = self.model(id);
        let has_successor = rules.mode == Mode::Reimage || !model.shape.is_pinned();
        let patience = if rules.is_filler(pod) {
            Patience::Endless
        } else if has_successor && pod.workload.as_ref().is_some_and(Workload::is_batch) {
            Patience::UntilWaveEnds
        } else {
            Patience::None
        };
        let from = model.node_name.as_deref()?.into();
        Some(Move { pod: pod.id.to_string(), from, to: None, replacement: None, patience })
    }

    fn broken_gangs(&self, evicted: &BTreeMap<String, Pod>, limits: &Limits) -> BTreeMap<Key, BrokenGang> {
        let snapshot = self.cluster.snapshot();
        let ids =
            evicted.values().filter_map(|pod| snapshot.pod_id(&Key::new(&*pod.id.namespace, &*pod.id.name)));
        let keys: BTreeSet<_> = ids.filter_map(|id| self.model(id).gang_key()).collect();
        let if_broken = |key: Key| {
            let running = || snapshot.running_members(&key).map(|id| self.model(id));
            let members: BTreeSet<_> = running().map(|pod| pod.key.to_string()).collect();
            let nodes = running().filter_map(|pod| pod.node_name.as_deref());
            let old_nodes =
                nodes.filter(|&node| limits.candidates.contains_key(node)).map(str::to_owned).collect();
            members
                .iter()
                .all(|pod| evicted.contains_key(pod))
                .then(|| (key.clone(), BrokenGang { members, old_nodes }))
        };
        keys.into_iter().filter_map(if_broken).collect()
    }
}

/// A gang is evicted again if it starts on an old node. One that waits would take back those that it has left.
fn evicted_again(
    key: &Key,
    gang: &BrokenGang,
    moves: &[Move],
    wave: &Group,
    limits: &Limits,
    rules: &Rules,
) -> Option<Obstacle> {
    let leaves_old_nodes = gang.old_nodes.iter().any(|node| !wave.contains_key(node));
    let replaced = moves.iter().filter(|it| it.replacement.is_some() && gang.members.contains(&it.pod));
    let returning = replaced.into_iter().find(|it| match &it.to {
        Some(node) => limits.candidates.contains_key(node),
        None => leaves_old_nodes,
    })?;
    let flag = if rules.mode == Mode::Replace { "--max-surge" } else { "--max-unavailable" };
    let reason = Reason::GangEvictedAgain { gang: key.to_string(), nodes: gang.old_nodes.len(), flag };
    Some(Obstacle { node: returning.from.clone(), pod: returning.pod.clone(), reason })
}
