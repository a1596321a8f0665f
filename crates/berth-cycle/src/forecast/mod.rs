//! Asks the scheduling engine, on a copy of the cluster, where the pods of a drained node would go.

mod choice;
mod trial;

use std::collections::BTreeMap;

use berth_core::{Config, model, snapshot::PodId};
use berth_objects::{
    kinds,
    manifest::{Input, Manifest, Problem},
    raw,
};
use berth_sim::cluster::Cluster;
use serde::Deserialize;
use serde_json::json;

pub(crate) use self::choice::Checks;
pub use self::trial::Move;
use crate::{
    Rules, objects,
    pod::Pod,
    pool::Marks,
    wave::{Obstacle, Reason},
};

pub struct Forecast {
    pub(crate) cluster: Cluster,
    config: Config,
}

/// Nodes that share gangs, with their pods and the rest of those gangs.
pub(crate) type Group = BTreeMap<String, Vec<Pod>>;

impl Forecast {
    /// Also returns the objects that could not be loaded. Only free room counts, and that of fillers.
    pub fn new(mut config: Config, mut input: Input, rules: &Rules) -> (Self, Vec<Problem>) {
        config.adopt_all = true;
        config.node_selector = Default::default();
        for profile in &mut config.profiles {
            (profile.reserve_after, profile.gang_timeout, profile.fillers_below) =
                (None, None, rules.fillers_below);
        }
        // All other pods get one priority, so that none of them preempts another.
        for manifest in input.manifests.iter_mut().filter(|manifest| manifest.kind == "Pod") {
            let mut pod = manifest.object.unpack();
            if raw::priority(&pod) > rules.fillers_below.into() {
                raw::set(&mut pod, "spec.priority", rules.fillers_below);
                raw::unset(&mut pod, "spec.priorityClassName");
                *manifest = Manifest::new(manifest.source.clone(), &pod);
            }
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
