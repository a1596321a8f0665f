//! Chooses the nodes of the next wave, for a run and for a plan alike.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::{Time, snapshot::PodId, work_lost};
use berth_objects::raw;
use jiff::Timestamp;

use super::{Forecast, Group};
use crate::{
    Rules,
    pod::{Pod, PodRef},
    wave::{Limits, Obstacle, Reason, Wave},
};

/// Each failed trial costs a new copy of the cluster.
const MAX_FAILED_TRIALS: usize = 4;

/// What keeps a node out of a wave.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Checks {
    /// Its pods' own obstacles, and a trial drain that leaves a replacement pending or a gang on an old node.
    All,
    NoTrial,
    /// Nothing but the limits. The obstacles of the chosen nodes are still reported.
    ReportOnly,
}

impl Forecast {
    /// Chooses the cheapest nodes whose pods may be evicted and have somewhere to go. `deferred` collects the
    /// nodes that have failed a trial drain. They are tried last, so that the other nodes get a trial too.
    pub fn choose(
        &self,
        limits: &Limits,
        rules: &Rules,
        deferred: &mut BTreeSet<String>,
        now: Timestamp,
    ) -> Wave {
        if limits.candidates.keys().all(|node| deferred.contains(node)) {
            deferred.clear();
        }
        let (chosen, obstacles) = self.select(Checks::All, limits, rules, deferred, now);
        Wave { nodes: self.remote_pods(&chosen), obstacles }
    }

    pub(crate) fn select(
        &self,
        checks: Checks,
        limits: &Limits,
        rules: &Rules,
        deferred: &mut BTreeSet<String>,
        now: Timestamp,
    ) -> (Group, Vec<Obstacle>) {
        let (mut chosen, mut obstacles, mut failures) = (Group::new(), Vec::new(), 0);
        // A copy of the cluster in which the chosen nodes have been drained.
        let mut trial = None;
        let mut order = self.cheapest_first(limits, now);
        order.sort_by_key(|node| deferred.contains(node));
        for node in order {
            let Some(group) = self.group(&node, limits, &chosen) else { continue };
            let mut found = self.obstacles(&group, limits, rules, now);
            if found.is_empty() && checks == Checks::All && !limits.forced {
                let mut copy = trial.take().unwrap_or_else(|| self.fork_without(&chosen, limits, rules));
                found = copy.drain(&group, limits, rules).1;
                if found.is_empty() {
                    trial = Some(copy);
                } else {
                    failures += 1;
                    deferred.extend(group.keys().cloned());
                }
            }
            if found.is_empty() || checks == Checks::ReportOnly {
                chosen.extend(group);
            }
            obstacles.extend(found);
            if failures == MAX_FAILED_TRIALS {
                break;
            }
        }
        (chosen, obstacles)
    }

    fn fork_without(&self, drained: &Group, limits: &Limits, rules: &Rules) -> Self {
        let mut copy = self.fork();
        if !drained.is_empty() {
            copy.drain(drained, limits, rules);
        }
        copy
    }

    /// The obstacles that lie in these nodes' own pods, whatever the rest of the cluster is like.
    pub fn pod_obstacles(
        &self,
        nodes: &[String],
        rules: &Rules,
        started: Timestamp,
        now: Timestamp,
    ) -> Vec<Obstacle> {
        let of_node =
            |node: &String| obstacles_of(node, &self.pods(self.evictable(node)), rules, started, now);
        nodes.iter().flat_map(of_node).collect()
    }

    /// Nodes that are down come first, as they cost no availability. Nodes with a pod whose disruption budget
    /// is spent come last. Of the rest, those with a successor come first, and then those that lose the least work.
    pub(crate) fn cheapest_first(&self, limits: &Limits, now: Timestamp) -> Vec<String> {
        let (snapshot, now) = (self.cluster.snapshot(), Time::from_millis(now.as_millisecond()));
        let mut nodes: Vec<_> = limits.candidates.keys().cloned().collect();
        nodes.sort_by_cached_key(|node| {
            let pods = self.with_gangs(node);
            let has_spent_budget =
                |&id: &PodId| snapshot.budgets_of(self.model(id)).any(|(_, it)| it.disruptions_allowed < 1);
            let work = pods
                .iter()
                .map(|&id| work_lost(snapshot.pod(id), false, snapshot, now))
                .fold(0, u64::saturating_add);
            let is_usable = limits.candidates.get(node).copied();
            (is_usable, pods.iter().any(has_spent_budget), !limits.superseded.contains(node), work)
        });
        nodes
    }

    /// The node, and as many of its gangs' other old nodes as the limits allow. `None` if it cannot join the wave.
    fn group(&self, node: &str, limits: &Limits, chosen: &Group) -> Option<Group> {
        let fits = |nodes: &[&str]| {
            let all = || chosen.keys().map(String::as_str).chain(nodes.iter().copied());
            all().count() <= limits.max_nodes
                && all().filter(|&node| limits.candidates.get(node) == Some(&true)).count()
                    <= limits.max_usable
        };
        let mut nodes = vec![node];
        if chosen.contains_key(node) || !fits(&nodes) {
            return None;
        }
        for other in self.with_gangs(node).into_iter().filter_map(|id| self.model(id).node_name.as_deref()) {
            if limits.candidates.contains_key(other) && !chosen.contains_key(other) && !nodes.contains(&other)
            {
                nodes.push(other);
                if !fits(&nodes) {
                    // The whole gang may fit in a later wave of its own.
                    if !chosen.is_empty() {
                        return None;
                    }
                    nodes.pop();
                }
            }
        }
        Some(nodes.into_iter().map(|node| (node.to_owned(), self.pods(self.with_gangs(node)))).collect())
    }

    /// The nodes' and the pods' own obstacles, and the disruption budgets that would let only a part of a gang be evicted.
    fn obstacles(&self, group: &Group, limits: &Limits, rules: &Rules, now: Timestamp) -> Vec<Obstacle> {
        let mut found = Vec::new();
        for (node, pods) in group {
            let protection = limits.protected.get(node).cloned();
            found.extend(protection.map(|reason| Obstacle {
                node: node.clone(),
                pod: String::new(),
                reason,
            }));
            found.extend(obstacles_of(node, pods, rules, limits.started, now));
            if limits.forced {
                continue;
            }
            let mut spent = BTreeMap::new();
            let members = self.with_gangs(node).into_iter().map(|id| self.model(id));
            for pod in members.filter(|pod| pod.gang.is_some() && pod.ready) {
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

    /// For each node of the wave, the members of its gangs that run outside the wave. Each is listed once.
    fn remote_pods(&self, wave: &Group) -> BTreeMap<String, Vec<PodRef>> {
        let mut seen = BTreeSet::new();
        let mut is_remote = |pod: &PodRef| {
            let node = self.cluster.store.get("Pod", &pod.to_string()).and_then(raw::node_name);
            node.is_some_and(|node| !wave.contains_key(node)) && seen.insert(pod.clone())
        };
        let mut remote =
            |pods: &[Pod]| pods.iter().map(|pod| pod.id.clone()).filter(&mut is_remote).collect();
        wave.iter().map(|(node, pods)| (node.clone(), remote(pods))).collect()
    }

    /// The pods that a drain of the node evicts, and all running members of the gangs that this would break.
    pub(super) fn with_gangs(&self, node: &str) -> Vec<PodId> {
        let (snapshot, mut pods) = (self.cluster.snapshot(), self.evictable(node));
        let gangs: BTreeMap<_, _> =
            pods.iter().filter_map(|&id| Some((self.model(id).gang_key()?, id))).collect();
        for (gang, member) in gangs {
            let elsewhere: Vec<_> = snapshot.running_members(&gang).filter(|id| !pods.contains(id)).collect();
            let left = elsewhere.len() + snapshot.finished_members(&gang);
            if snapshot.min_members(self.model(member)).is_ok_and(|min| left < min) {
                pods.extend(elsewhere);
            }
        }
        pods.sort_by_key(|&id| &self.model(id).key);
        pods
    }
}

fn obstacles_of(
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
