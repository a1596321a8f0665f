//! Asks the scheduling engine, on a copy of the cluster, where the pods of a drained node would go.

mod choice;

use std::collections::{BTreeMap, BTreeSet};

use berth_core::{Config, model, snapshot::PodId};
use berth_objects::{
    kinds,
    manifest::{Input, Problem},
    raw,
};
use berth_sim::cluster::{Cluster, Entry};
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub(crate) use self::choice::Checks;
use crate::{
    objects,
    pool::{Marks, Pod},
    wave::{Obstacle, Reason},
};

/// How far a drain is simulated: long enough for a default grace period, and for a pod's first retries.
const HORIZON: SignedDuration = SignedDuration::from_secs(35);

pub struct Forecast {
    pub(crate) cluster: Cluster,
    config: Config,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Move {
    pub pod: String,
    pub from: String,
    /// `None` if nothing replaces the pod, or if its replacement stays pending.
    pub to: Option<String>,
}

/// Nodes that share gangs, with their pods and the rest of those gangs.
pub(crate) type Group = BTreeMap<String, Vec<Pod>>;

impl Forecast {
    /// Also returns the objects that could not be loaded. Preemption is off, so that only free room counts.
    pub fn new(mut config: Config, input: Input) -> (Self, Vec<Problem>) {
        config.adopt_all = true;
        config.node_selector = Default::default();
        for profile in &mut config.profiles {
            (profile.preemption.enabled, profile.reserve_after) = (false, None);
        }
        let (mut cluster, problems) = Cluster::load(config.clone(), input);
        // Pods that are pending already get the free room first.
        cluster.settle();
        (Self { cluster, config }, problems)
    }

    /// A new forecast with the objects that this one has now.
    pub(crate) fn fork(&self) -> Self {
        let mut cluster = Cluster::new(self.config.clone(), self.cluster.store.now());
        let full_kind =
            |it: kinds::Collection| raw::full_kind(&json!({"kind": it.kind, "apiVersion": it.api_version()}));
        let mut kinds: Vec<_> = kinds::collections().map(full_kind).collect();
        // Pods come last, since the store goes through all pods for each budget that is added.
        kinds.sort_by_key(|kind| kind == "Pod");
        for object in kinds.iter().flat_map(|kind| self.cluster.store.scan(kind)) {
            cluster.store.apply(object);
        }
        cluster.settle();
        Self { cluster, config: self.config.clone() }
    }

    /// Cordons the nodes and evicts their pods. The obstacles are the pods whose replacements stay pending.
    pub(crate) fn drain(&mut self, group: &Group) -> (Vec<Move>, Vec<Obstacle>) {
        let mut pods: BTreeSet<_> = group.values().flatten().map(|pod| pod.id.to_string()).collect();
        for node in group.keys() {
            self.mark(node, Marks::Cordoned);
            // An earlier trial may have sent pods here.
            pods.extend(self.pods(self.evictable(node)).iter().map(|pod| pod.id.to_string()));
        }
        let node_of = |key: &str| Some(raw::node_name(self.cluster.store.get("Pod", key)?)?.to_owned());
        let evicted: Vec<_> = pods.into_iter().filter_map(|key| Some((node_of(&key)?, key))).collect();
        self.cluster.log.clear();
        for (_, key) in &evicted {
            self.cluster.evict_at_once(key);
        }
        self.cluster.run_for(HORIZON);

        let replacements = self.replacements();
        let (mut moves, mut obstacles) = (Vec::new(), Vec::new());
        for (from, pod) in evicted {
            let replacement =
                replacements.get(&pod).and_then(|replacement| self.cluster.store.get("Pod", replacement));
            if let Some(replacement) = replacement.filter(|replacement| raw::is_pending(replacement)) {
                let message = raw::text(&raw::condition(replacement, "PodScheduled")["message"]).into();
                let reason = Reason::NowhereToGo { message };
                obstacles.push(Obstacle { node: from.clone(), pod: pod.clone(), reason });
            }
            moves.push(Move { pod, from, to: replacement.and_then(raw::node_name).map(str::to_owned) });
        }
        (moves, obstacles)
    }

    /// The evictions that a disruption budget would never allow.
    ///
    /// A budget that allows one disruption lets its pods go one after another, as their replacements turn Ready.
    /// A budget that allows none blocks the drain. So do two budgets on one pod, which the Eviction API refuses.
    pub(crate) fn budget_blockers(&self, wave: &Group) -> Vec<Obstacle> {
        let (snapshot, mut found) = (self.cluster.snapshot(), Vec::new());
        for (node, pods) in wave {
            for Pod { id: pod, .. } in pods {
                if self.cluster.refuses_eviction(&pod.to_string())
                    && let Some(id) = snapshot.pod_id(&model::Key::new(&*pod.namespace, &*pod.name))
                {
                    let budgets = snapshot.budgets_of(self.model(id)).map(|(key, _)| key.to_string());
                    let reason = Reason::Budget { budgets: budgets.collect() };
                    found.push(Obstacle { node: node.clone(), pod: pod.to_string(), reason });
                }
            }
        }
        found
    }

    /// The pods that the last drain evicted, each with its replacement.
    pub(crate) fn replacements(&self) -> BTreeMap<String, String> {
        let replacement = |(_, entry): &(_, Entry)| match entry {
            Entry::Created { pod, replaces } => Some((replaces.clone()?, raw::key(pod))),
            _ => None,
        };
        self.cluster.log.iter().filter_map(replacement).collect()
    }

    pub(crate) fn mark(&mut self, node: &str, marks: Marks) {
        if let Some(mut node) = self.cluster.store.get("Node", node).cloned()
            && let Ok(object) = objects::Node::deserialize(&node)
        {
            json_patch::merge(&mut node, &marks.patch(&object, "forecast"));
            self.cluster.store.apply(node);
        }
    }

    fn evictable(&self, node: &str) -> Vec<PodId> {
        let all =
            self.cluster.snapshot().node_named(node).into_iter().flat_map(|state| &state.residents).copied();
        let is_evicted = |pod: &model::Pod| !pod.is_daemon() && !pod.mirror && pod.deletion.is_none();
        all.filter(|&id| is_evicted(self.model(id))).collect()
    }

    fn model(&self, id: PodId) -> &model::Pod {
        &self.cluster.snapshot().pod(id).pod
    }

    fn pods(&self, ids: Vec<PodId>) -> Vec<Pod> {
        let raw = |id| self.cluster.store.get("Pod", &self.model(id).key.to_string());
        ids.into_iter().filter_map(raw).filter_map(Pod::from_json).collect()
    }
}
