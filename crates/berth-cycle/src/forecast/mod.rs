//! Asks the scheduling engine, on a copy of the cluster, where the pods of a drained node would go.

mod choice;

use std::collections::{BTreeMap, BTreeSet};

use berth_core::{Config, model::Pod as Model, snapshot::PodId};
use berth_objects::{
    manifest::{Input, Problem},
    raw,
};
use berth_sim::cluster::{Cluster, Entry};
use jiff::SignedDuration;
use serde::Serialize;

use crate::{
    pool::{Marks, Pod},
    wave::{Obstacle, Reason},
};

/// Long enough for a default grace period, and for a pod's first retries.
const HORIZON: SignedDuration = SignedDuration::from_secs(35);

pub struct Forecast {
    pub(crate) cluster: Cluster,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Move {
    pub pod: String,
    pub from: String,
    /// `None` if it finds no node, or if nothing replaces it.
    pub to: Option<String>,
}

/// Nodes that share gangs, with their pods and the rest of those gangs.
pub(crate) type Group = BTreeMap<String, Vec<Pod>>;

impl Forecast {
    /// Room that only a preemption could make does not count. The problems are objects that were left out.
    pub fn new(mut config: Config, input: Input) -> (Self, Vec<Problem>) {
        config.adopt_all = true;
        config.node_selector = Default::default();
        for profile in &mut config.profiles {
            (profile.preemption.enabled, profile.reserve_after) = (false, None);
        }
        let (mut cluster, problems) = Cluster::load(config, input);
        // The pods that are pending now have the first call on free room.
        cluster.settle();
        (Self { cluster }, problems)
    }

    /// Cordons the nodes and evicts their pods. The obstacles are those that then find no node.
    pub(crate) fn drain(&mut self, group: &Group) -> (Vec<Move>, Vec<Obstacle>) {
        let mut pods: BTreeSet<_> = group.values().flatten().map(|pod| pod.id.to_string()).collect();
        for node in group.keys() {
            self.mark(node, Marks::Cordoned);
            // An earlier trial may have sent pods here.
            pods.extend(self.pods(self.residents(node)).iter().map(|pod| pod.id.to_string()));
        }
        let home = |key: &str| Some(raw::node_name(self.cluster.store.get("Pod", key)?)?.to_owned());
        let evicted: Vec<_> = pods.into_iter().filter_map(|key| Some((home(&key)?, key))).collect();
        self.cluster.log.clear();
        evicted.iter().for_each(|(_, key)| self.cluster.evict_at_once(key));
        self.cluster.run_for(HORIZON);

        let heirs = self.heirs();
        let (mut moves, mut stranded) = (Vec::new(), Vec::new());
        for (from, pod) in evicted {
            let heir = heirs.get(&pod).and_then(|heir| self.cluster.store.get("Pod", heir));
            if let Some(heir) = heir.filter(|heir| raw::is_pending(heir)) {
                let message = raw::text(&raw::condition(heir, "PodScheduled")["message"]);
                let message = message.split(" preemption: ").next().unwrap_or_default().into();
                stranded.push(Obstacle {
                    node: from.clone(),
                    pod: pod.clone(),
                    reason: Reason::NowhereToGo { message },
                });
            }
            moves.push(Move { pod, from, to: heir.and_then(raw::node_name).map(str::to_owned) });
        }
        (moves, stranded)
    }

    /// The pods that the last drain evicted, each with its replacement.
    pub(crate) fn heirs(&self) -> BTreeMap<String, String> {
        let heir = |(_, entry): &(_, Entry)| match entry {
            Entry::Created { pod, replaces } => Some((replaces.clone()?, raw::key(pod))),
            _ => None,
        };
        self.cluster.log.iter().filter_map(heir).collect()
    }

    pub(crate) fn mark(&mut self, node: &str, marks: Marks) {
        if let Some(mut node) = self.cluster.store.get("Node", node).cloned() {
            marks.put_on(&mut node, "forecast");
            self.cluster.store.apply(node);
        }
    }

    fn residents(&self, node: &str) -> Vec<PodId> {
        let all =
            self.cluster.snapshot().node_named(node).into_iter().flat_map(|state| &state.residents).copied();
        let is_evicted = |pod: &Model| !pod.is_daemon() && !pod.mirror && pod.deletion.is_none();
        all.filter(|&id| is_evicted(self.model(id))).collect()
    }

    fn model(&self, id: PodId) -> &Model {
        &self.cluster.snapshot().pod(id).pod
    }

    fn pods(&self, ids: Vec<PodId>) -> Vec<Pod> {
        let raw = |id| self.cluster.store.get("Pod", &self.model(id).key.to_string());
        ids.into_iter().filter_map(raw).filter_map(Pod::read).collect()
    }
}
