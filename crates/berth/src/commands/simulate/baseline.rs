//! What would wait or be evicted without the change, and so does not count against it.

use std::collections::HashSet;

use berth_core::{
    EngineEvent,
    model::{Name, Pod},
};
use berth_objects::raw;
use berth_sim::cluster::{Change, Cluster, Entry};

use super::recorder::pending;

/// By default, everything counts.
#[derive(Default)]
pub struct Baseline {
    /// The UIDs of the pods that were pending in a cluster, and that no manifest describes.
    pending: HashSet<Name>,
    /// Those of them that a scheduler had given up on, and the replacements of their victims.
    waiting: HashSet<Name>,
    /// The keys of those victims.
    victims: HashSet<String>,
    /// How many entries the log had before the change.
    entries: usize,
}

impl Baseline {
    /// In files, only a condition shows that a pod has been in a cluster.
    pub fn of(cluster: &Cluster, change: Option<&Change>, is_live: bool) -> Self {
        let is_described = |pod: &Pod| {
            change.is_some_and(|change| {
                cluster.pod(&pod.key.to_string()).is_some_and(|pod| change.has_manifest_of(&pod))
            })
        };
        let others: Vec<_> = pending(cluster)
            .filter(|pod| (is_live || pod.status.condition.is_some()) && !is_described(pod))
            .collect();
        let is_stuck = |pod: &Pod| {
            pod.gated || (pod.status.condition.is_some() && pod.status.nominated_node_name.is_none())
        };
        Self {
            pending: others.iter().map(|pod| pod.uid.clone()).collect(),
            waiting: others.iter().filter(|pod| is_stuck(pod)).map(|pod| pod.uid.clone()).collect(),
            victims: HashSet::new(),
            entries: cluster.log.len(),
        }
    }

    /// Whether the log would have this entry without the change. Call it for each entry in turn.
    pub fn covers(&mut self, index: usize, entry: &Entry) -> bool {
        let is_earlier = index < self.entries;
        match entry {
            Entry::Engine(EngineEvent::Bound { pod, .. } | EngineEvent::Unschedulable { pod, .. }) => {
                is_earlier || self.pending.contains(&pod.uid)
            }
            Entry::Engine(EngineEvent::Evicted(eviction))
                if is_earlier || self.pending.contains(&eviction.preemptor.uid) =>
            {
                self.victims.insert(eviction.victim.key.to_string());
                true
            }
            Entry::Created { pod, replaces: Some(victim) } if self.victims.contains(victim) => {
                self.waiting.insert(raw::uid(pod).into());
                true
            }
            _ => is_earlier,
        }
    }

    pub fn was_waiting(&self, pod: &Pod) -> bool {
        self.waiting.contains(&pod.uid)
    }
}
