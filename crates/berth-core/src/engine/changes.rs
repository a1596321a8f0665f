//! Takes in what the watches show. Pods and their groups have files of their own.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::{Engine, neighbours::fences};
use crate::{
    Time,
    config::ReclaimUpTo,
    model::{Key, Kind, Labels, Name, Node, Object, Pdb, Pod, Shape, StorageObject, devices},
    plugins::filter::ClusterEvent,
    protocol::Change,
};

impl Engine {
    pub fn handle_change(&mut self, change: Change, now: Time) {
        self.out.revision += 1;
        // A pending pod changes the shares, and with them who may reclaim.
        if !shows_in_change_log(&change) || self.config.reclaim == ReclaimUpTo::Share {
            self.scheduler.forget_failures();
        }
        match change {
            Change::Applied(object) => self.apply(object, now),
            Change::Deleted { kind, key } => self.delete(kind, &key, now),
            Change::Listed { kind, keys } => {
                self.snapshot.queues.is_outdated |=
                    self.snapshot.unserved.remove(&kind) && kind == Kind::Queue;
                self.sweep(kind, &keys, now);
                if matches!(kind, Kind::PersistentVolumeClaim | Kind::PersistentVolume) {
                    self.queue.reorder(&self.snapshot);
                }
            }
            Change::Unserved(kind) => {
                self.snapshot.queues.is_outdated |=
                    self.snapshot.unserved.insert(kind) && kind == Kind::Queue;
                self.sweep(kind, &HashSet::new(), now);
            }
        }
        self.queue_status.may_have_changed(&self.snapshot, &mut self.out, now);
    }

    fn apply(&mut self, object: Object, now: Time) {
        match object {
            Object::Node(node) => self.apply_node(node, now),
            Object::Pod(pod) => self.apply_pod(*pod, now),
            Object::PodDisruptionBudget(key, pdb) => self.set_pdb(key, Some(pdb), now),
            Object::PodGroup(kind, key, group) => self.set_pod_group(kind, key, Some(*group), now),
            Object::Workload(kind, key, workload) => self.set_workload(kind, key, Some(*workload), now),
            Object::Namespace(name, labels) => self.set_namespace(&name, Some(labels), now),
            Object::Selector(kind, key, selector) => self.snapshot.set_selector(kind, key, selector),
            Object::Storage(kind, key, object) => self.set_storage(kind, &key, Some(*object), now),
            Object::DaemonSet(key, template) => self.set_daemon_set(key, Some(template)),
            Object::DeviceClass(name, class) => self.set_device_class(name, Some(class), now),
            Object::DeviceTaintRule(kind, name, rule) => self.set_taint_rule(kind, name, rule, now),
            Object::ResourceSlice(name, slice) => self.set_slice(&name, Some(slice), now),
            Object::ResourceClaim(claim) => self.set_resource_claim(&claim.key.clone(), Some(*claim), now),
            Object::Queue(name, queue) => self.set_queue(name, Some(*queue)),
        }
    }

    fn delete(&mut self, kind: Kind, key: &Key, now: Time) {
        match kind {
            Kind::Node => self.remove_node(&key.name, now),
            Kind::Pod => self.delete_pod(key, now),
            Kind::PodDisruptionBudget => self.set_pdb(key.clone(), None, now),
            Kind::PodGroup(..) => self.set_pod_group(kind, key.clone(), None, now),
            Kind::Workload(_) => self.set_workload(kind, key.clone(), None, now),
            Kind::Namespace => self.set_namespace(&key.name, None, now),
            Kind::Selector(_) => self.snapshot.set_selector(kind, key.clone(), None),
            Kind::DaemonSet => self.set_daemon_set(key.clone(), None),
            Kind::DeviceClass => self.set_device_class(key.name.clone(), None, now),
            Kind::DeviceTaintRule(_) => self.set_taint_rule(kind, key.name.clone(), None, now),
            Kind::ResourceSlice => self.set_slice(&key.name, None, now),
            Kind::ResourceClaim => self.set_resource_claim(key, None, now),
            Kind::Queue => self.set_queue(key.name.clone(), None),
            Kind::PersistentVolumeClaim
            | Kind::PersistentVolume
            | Kind::StorageClass
            | Kind::CsiNode
            | Kind::CsiDriver
            | Kind::CsiStorageCapacity
            | Kind::VolumeAttachment => self.set_storage(kind, key, None, now),
        }
    }

    /// A new list reports no deletions, so they are worked out here.
    fn sweep(&mut self, kind: Kind, listed: &HashSet<Key>, now: Time) {
        for key in self.snapshot.keys(kind).iter().filter(|key| !listed.contains(key)) {
            self.delete(kind, key, now);
        }
    }

    fn set_pdb(&mut self, key: Key, pdb: Option<Pdb>, now: Time) {
        if self.snapshot.set_budget(key, pdb) {
            self.requeue(now).defer_all(ClusterEvent::PROTECTION);
        }
    }

    fn set_daemon_set(&mut self, key: Key, template: Option<Arc<Shape>>) {
        if set(&mut self.snapshot.daemon_sets, key, template) {
            self.neighbours.daemon_sets_changed();
        }
    }

    fn set_namespace(&mut self, name: &Name, labels: Option<Labels>, now: Time) {
        if self.snapshot.set_namespace(name, labels) {
            self.requeue(now).defer_all(ClusterEvent::TOPOLOGY);
        }
    }

    fn set_storage(&mut self, kind: Kind, key: &Key, object: Option<StorageObject>, now: Time) {
        if self.snapshot.storage.set(kind, key, object) {
            let concerns = |pod: &Pod| match kind {
                Kind::PersistentVolumeClaim => pod.claim_keys().any(|claim| claim == *key),
                _ => !pod.volumes.is_empty(),
            };
            self.requeue(now).defer_where(ClusterEvent::STORAGE, concerns);
            self.binder.claims_changed(&mut self.out, now);
        }
    }

    fn set_device_class(&mut self, name: Name, class: Option<devices::Class>, now: Time) {
        if self.snapshot.set_device_class(name, class) {
            let concerned = self.snapshot.pods().filter(|(_, state)| state.pod.extended_resources.is_some());
            self.regroup(concerned.map(|(id, _)| id).collect(), now);
            self.requeue(now).defer_all(ClusterEvent::DEVICES);
        }
    }

    fn set_taint_rule(&mut self, kind: Kind, name: Name, rule: Option<devices::TaintRule>, now: Time) {
        if set(&mut self.snapshot.devices.taint_rules, (kind, name), rule) {
            self.snapshot.changes.record_all();
            self.requeue(now).defer_all(ClusterEvent::DEVICES);
        }
    }

    fn set_slice(&mut self, name: &Name, slice: Option<devices::Slice>, now: Time) {
        if self.snapshot.set_slice(name, slice) {
            self.requeue(now).capacity_changed();
            self.requeue(now).defer_all(ClusterEvent::DEVICES);
        }
    }

    fn set_resource_claim(&mut self, key: &Key, claim: Option<devices::ResourceClaim>, now: Time) {
        let frees_devices = self.snapshot.set_resource_claim(key, claim);
        let concerns = |pod: &Pod| frees_devices || pod.device_claim_keys().any(|own| own == *key);
        self.requeue(now).defer_where(ClusterEvent::DEVICES, concerns);
        self.expire_unconfirmed_writes(now);
        self.binder.claims_changed(&mut self.out, now);
    }

    fn apply_node(&mut self, mut node: Node, now: Time) {
        let is_fenced = fences::strip_own_taint(&mut node, &self.config.instance());
        let id = match self.snapshot.node_named(&node.name) {
            Some(known) if known.node == node => known.id,
            _ => {
                let (id, before) = self.snapshot.set_node(node);
                if before.as_ref().is_some_and(|before| before.labels != self.snapshot.node(id).node.labels) {
                    self.reconsider_domains(id, now);
                }
                self.requeue(now).node_changed(id, before);
                id
            }
        };
        // If the reply to the fence's write was lost, this is the only sign that evictions may begin.
        if self.neighbours.fences.seen(id, is_fenced, now) {
            self.requeue(now).activate_nominees(id);
        }
    }

    fn remove_node(&mut self, name: &str, now: Time) {
        if let Some(id) = self.snapshot.node_named(name).map(|state| state.id) {
            self.requeue(now).activate_nominees(id);
            self.snapshot.remove_node(name);
            self.neighbours.fences.remove(id);
            self.requeue(now).capacity_changed();
            self.requeue(now).defer_all(ClusterEvent::TOPOLOGY);
        }
    }
}

/// Inserts, replaces or removes an entry. False if nothing has changed.
pub(super) fn set<K: Ord, V: PartialEq>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> bool {
    let has_changed = map.remove(&key) != value;
    map.extend(value.map(|value| (key, value)));
    has_changed
}

/// Whether every way in which a change could alter a refusal shows in the snapshot's log of changed nodes.
fn shows_in_change_log(change: &Change) -> bool {
    match change {
        Change::Applied(Object::Node(_)) => true,
        Change::Applied(Object::Pod(pod)) => pod.node_name.is_none() && pod.gang.is_none(),
        _ => false,
    }
}
