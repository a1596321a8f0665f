//! Which nodes to drain next.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::{Time, snapshot::PodId, work_lost};
use berth_objects::raw;
use jiff::Timestamp;

use super::{Forecast, Group};
use crate::{
    Rules,
    pool::{Pod, PodRef},
    wave::{Obstacle, Reason, Room, Wave},
};

/// Each needs a new copy of the cluster.
const MAX_FAILED_TRIALS: usize = 4;

impl Forecast {
    /// The cheapest nodes whose pods may be evicted and have somewhere to go. `copy` makes a new forecast.
    /// `doubted` are the nodes that have failed a trial lately: they come last, so that each gets its turn.
    pub fn choose(
        mut copy: impl FnMut() -> Self,
        room: &Room,
        rules: &Rules,
        doubted: &mut BTreeSet<String>,
        now: Timestamp,
    ) -> Wave {
        let (mut trial, untouched) = (None, copy());
        if room.candidates.keys().all(|node| doubted.contains(node)) {
            doubted.clear();
        }
        let (mut chosen, mut obstacles, mut failures) = (Group::new(), Vec::new(), 0);
        let mut order = untouched.cheapest_first(room, now);
        order.sort_by_key(|node| doubted.contains(node));
        for node in order {
            let Some(group) = untouched.group(&node, room, &chosen) else { continue };
            let mut found = untouched.objections(&group, room, rules, now);
            if found.is_empty() && !room.insists {
                let forecast = trial.get_or_insert_with(&mut copy);
                found = forecast.drain(&group).1;
                if !found.is_empty() {
                    failures += 1;
                    doubted.extend(group.keys().cloned());
                    trial = (!chosen.is_empty()).then(&mut copy);
                    trial.iter_mut().for_each(|forecast| _ = forecast.drain(&chosen));
                }
            }
            if found.is_empty() {
                chosen.extend(group);
            }
            obstacles.extend(found);
            if failures == MAX_FAILED_TRIALS {
                break;
            }
        }
        Wave { nodes: untouched.companions(&chosen), obstacles }
    }

    /// What the pods of these nodes have against their own eviction.
    pub fn own_objections(
        &self,
        nodes: &[String],
        rules: &Rules,
        started: Timestamp,
        now: Timestamp,
    ) -> Vec<Obstacle> {
        let of_node =
            |node: &String| objections_of(node, &self.pods(self.residents(node)), rules, started, now);
        nodes.iter().flat_map(of_node).collect()
    }

    /// Nodes that are down come first, as they cost no availability, and those that a budget keeps come last.
    /// The rest go by the work that their pods would lose.
    pub(crate) fn cheapest_first(&self, room: &Room, now: Timestamp) -> Vec<String> {
        let (snapshot, now) = (self.cluster.snapshot(), Time::from_millis(now.as_millisecond()));
        let mut nodes: Vec<_> = room.candidates.keys().cloned().collect();
        nodes.sort_by_cached_key(|node| {
            let pods = self.with_gangs(node);
            let is_kept =
                |&id: &PodId| snapshot.budgets_of(self.model(id)).any(|(_, it)| it.disruptions_allowed < 1);
            let work =
                pods.iter().map(|&id| work_lost(snapshot.pod(id), false, now)).fold(0, u64::saturating_add);
            (room.candidates.get(node).copied(), pods.iter().any(is_kept), work)
        });
        nodes
    }

    /// A node, and the other old nodes of its gangs as far as there is room. `None` if it cannot join the wave.
    pub(crate) fn group(&self, node: &str, room: &Room, chosen: &Group) -> Option<Group> {
        let fits = |nodes: &[&str]| {
            let all = || chosen.keys().map(String::as_str).chain(nodes.iter().copied());
            all().count() <= room.nodes
                && all().filter(|&node| room.candidates.get(node) == Some(&true)).count() <= room.usable
        };
        let mut nodes = vec![node];
        if chosen.contains_key(node) || !fits(&nodes) {
            return None;
        }
        for other in self.with_gangs(node).into_iter().filter_map(|id| self.model(id).node_name.as_deref()) {
            if room.candidates.contains_key(other) && !chosen.contains_key(other) && !nodes.contains(&other) {
                nodes.push(other);
                if !fits(&nodes) {
                    // A wave of its own may have room for the whole gang.
                    nodes.pop().filter(|_| chosen.is_empty())?;
                }
            }
        }
        Some(nodes.into_iter().map(|node| (node.to_owned(), self.pods(self.with_gangs(node)))).collect())
    }

    /// Those of its pods, and those of budgets that would let only a part of a gang go.
    pub(crate) fn objections(
        &self,
        group: &Group,
        room: &Room,
        rules: &Rules,
        now: Timestamp,
    ) -> Vec<Obstacle> {
        let mut found = Vec::new();
        for (node, pods) in group {
            found.extend(objections_of(node, pods, rules, room.started, now));
            let mut spent = BTreeMap::new();
            let members = self.with_gangs(node).into_iter().map(|id| self.model(id));
            for pod in members.filter(|pod| pod.gang.is_some() && pod.ready && !room.insists) {
                for (key, budget) in self.cluster.snapshot().budgets_of(pod) {
                    let spent = spent.entry(key).or_insert(0);
                    *spent += 1;
                    if *spent == budget.disruptions_allowed + 1 {
                        let reason = Reason::Budget { budgets: vec![key.to_string()] };
                        found.push(Obstacle { node: node.clone(), pod: pod.key.to_string(), reason });
                    }
                }
            }
        }
        found
    }

    /// For each node, its pods that run on a node outside the wave.
    pub(crate) fn companions(&self, wave: &Group) -> BTreeMap<String, Vec<PodRef>> {
        let mut seen = BTreeSet::new();
        let mut is_companion = |pod: &PodRef| {
            let home = self.cluster.store.get("Pod", &pod.to_string()).and_then(raw::node_name);
            home.is_some_and(|home| !wave.contains_key(home)) && seen.insert(pod.clone())
        };
        let mut along =
            |pods: &[Pod]| pods.iter().map(|pod| pod.id.clone()).filter(&mut is_companion).collect();
        wave.iter().map(|(node, pods)| (node.clone(), along(pods))).collect()
    }

    /// A node's pods that a drain evicts, and all the running members of the gangs that this would break.
    fn with_gangs(&self, node: &str) -> Vec<PodId> {
        let (snapshot, mut pods) = (self.cluster.snapshot(), self.residents(node));
        let gangs: BTreeMap<_, _> =
            pods.iter().filter_map(|&id| Some((self.model(id).gang_key()?, id))).collect();
        for (gang, member) in gangs {
            let elsewhere: Vec<_> = snapshot.running_members(&gang).filter(|id| !pods.contains(id)).collect();
            let left = elsewhere.len() + snapshot.succeeded_members(&gang);
            if snapshot.min_members(self.model(member)).is_ok_and(|min| left < min) {
                pods.extend(elsewhere);
            }
        }
        pods.sort_by_key(|&id| &self.model(id).key);
        pods
    }
}

fn objections_of(
    node: &str,
    pods: &[Pod],
    rules: &Rules,
    started: Timestamp,
    now: Timestamp,
) -> Vec<Obstacle> {
    let of_pod = |pod: &Pod| {
        let (reasons, pod) = (Reason::of(pod, rules, started, now), pod.id.to_string());
        reasons.into_iter().map(move |reason| Obstacle { node: node.into(), pod: pod.clone(), reason })
    };
    pods.iter().flat_map(of_pod).collect()
}
