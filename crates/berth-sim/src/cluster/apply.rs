//! Applies a change to a running cluster, and reconciles the pods of each workload that it updates.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
};

use berth_core::model::Pod;
use berth_objects::{
    manifest::{Packed, Problem},
    raw,
};
use serde_json::Value;

use super::{
    Cluster,
    change::{Change, Update, id},
    controllers::NEW_TEMPLATE,
    rollout::Rollout,
    wire::validate,
};
use crate::admit::{self, workload_id, workload_of};

const SURPLUS: &str = "its workload has fewer replicas";

impl Cluster {
    pub fn apply(&mut self, Change { input, given, updates }: Change) -> Vec<Problem> {
        self.deliver_all();
        let admitted = admit::admit(input, validate);
        let mut wanted = self.store_new_objects(&admitted.objects, &given, &updates);
        let mut present = self.pods_by_workload(&updates);
        for (id, update) in updates.iter().collect::<BTreeMap<_, _>>() {
            // A workload that admission refuses keeps its pods.
            if admitted.problems.iter().all(|problem| problem.object.as_ref() != Some(id)) {
                let (present, wanted) = (present.remove(id), wanted.remove(id));
                self.update(update, present.unwrap_or_default(), wanted.unwrap_or_default());
            }
        }
        admitted.problems
    }

    /// Stores the admitted objects, except the pods of existing workloads, which it returns by workload.
    fn store_new_objects(
        &mut self,
        objects: &[Packed],
        given: &HashSet<String>,
        updates: &HashMap<String, Update>,
    ) -> HashMap<String, Vec<Value>> {
        let mut wanted = HashMap::<_, Vec<_>>::new();
        for mut object in objects.iter().map(Packed::unpack) {
            if raw::kind(&object) == "Pod" {
                // Admission derives the UID from the name, so an existing pod may have the same UID.
                let uid = format!("{}+", raw::uid(&object));
                raw::set(&mut object, "metadata.uid", uid);
                match workload_of(&object).filter(|workload| updates.contains_key(workload)) {
                    Some(workload) => wanted.entry(workload).or_default().push(object),
                    None => _ = self.create(object, None),
                }
            } else if given.contains(&id(&object))
                || self.store.get(&raw::full_kind(&object), &raw::key(&object)).is_none()
            {
                self.store.apply(object);
            }
        }
        wanted
    }

    /// The keys of each workload's active pods, in the order in which a scale-down deletes them.
    fn pods_by_workload(&self, updates: &HashMap<String, Update>) -> HashMap<String, Vec<String>> {
        let workload = |pod: &Pod| {
            let (owner, hash) =
                (pod.controller.as_ref()?, pod.labels.get(raw::TEMPLATE_HASH).map(|hash| hash.as_str()));
            Some(workload_id(&pod.key.namespace, &owner.kind, &owner.name, hash))
                .filter(|id| updates.contains_key(id))
        };
        let active = self.snapshot().pods().map(|(_, state)| &state.pod).filter(|pod| pod.deletion.is_none());
        let mut pods: Vec<_> = active.filter_map(|pod| Some((pod, workload(pod)?))).collect();
        pods.sort_by_key(|&(pod, _)| (pod.node_name.is_some(), pod.ready, Reverse((pod.created, &pod.key))));
        let mut keys = HashMap::<_, Vec<_>>::new();
        for (pod, workload) in pods {
            keys.entry(workload).or_default().push(pod.key.to_string());
        }
        keys
    }

    fn update(&mut self, update: &Update, present: Vec<String>, wanted: Vec<Value>) {
        self.store.scale(raw::namespace(&update.workload), &id(&update.workload), wanted.len());
        match raw::kind(&update.workload) {
            "StatefulSet" => self.update_slots(update, &present, wanted, raw::key),
            "DaemonSet" => self.update_slots(update, &present, wanted, |pod| {
                raw::bound_or_pinned_node(pod).unwrap_or("").into()
            }),
            "Deployment" if update.new_template => {
                self.controllers.rollouts.push(Rollout::new(&update.workload, present, wanted));
            }
            // A bare ReplicaSet keeps its pods, whatever becomes of its template.
            _ => {
                let surplus = present.len().saturating_sub(wanted.len());
                for key in &present[..surplus] {
                    self.retire(key, SURPLUS);
                }
                for pod in wanted.into_iter().skip(present.len()) {
                    self.create(pod, None);
                }
            }
        }
    }

    /// Updates a workload that has one pod in each slot: a name for a StatefulSet, a node for a DaemonSet.
    fn update_slots(
        &mut self,
        update: &Update,
        present: &[String],
        wanted: Vec<Value>,
        slot: fn(&Value) -> String,
    ) {
        let mut present: BTreeMap<_, _> =
            present.iter().filter_map(|key| self.pod(key)).map(|pod| (slot(&pod), pod)).collect();
        for pod in wanted {
            match present.remove(&slot(&pod)) {
                Some(old) if update.new_template => {
                    self.retire(&raw::key(&old), NEW_TEMPLATE);
                    self.create_after(pod, &old);
                }
                Some(_) => {}
                None => _ = self.create(pod, None),
            }
        }
        // A DaemonSet pod stays on a node that was tainted after the pod was created.
        if update.new_template || raw::kind(&update.workload) == "StatefulSet" {
            for pod in present.values() {
                self.retire(&raw::key(pod), SURPLUS);
            }
        }
    }
}
