//! Takes in what the watches show.

use std::{collections::HashSet, sync::Arc};

use super::Engine;
use crate::{
    Time,
    model::{Key, Kind, Labels, Name, Node, Object, Pdb, Pod, Shape, StorageObject},
    plugins::filter::ClusterEvent,
    protocol::Change,
};

impl Engine {
    pub fn handle_change(&mut self, change: Change, now: Time) {
        self.out.revision += 1;
        if !keeps_failure_cache(&change) {
            self.failure_cache.forget();
        }
        match change {
            Change::Applied(Object::Node(node)) => self.apply_node(node, now),
            Change::Applied(Object::Pod(pod)) => self.apply_pod(*pod, now),
            Change::Applied(Object::PodDisruptionBudget(key, budget)) => self.set_budget(&key, Some(budget)),
            Change::Applied(Object::PodGroup(kind, key, group)) => {
                self.set_pod_group(kind, &key, Some(group))
            }
            Change::Applied(Object::Namespace(name, labels)) => self.set_namespace(&name, Some(labels)),
            Change::Applied(Object::Selector(kind, key, Some(selector))) => {
                _ = self.snapshot.selectors.insert((kind, key), selector)
            }
            Change::Applied(Object::Storage(kind, key, object)) => {
                self.set_storage(kind, &key, Some(*object), now)
            }
            Change::Applied(Object::DaemonSet(key, template)) => self.set_daemon_set(&key, Some(template)),
            Change::Applied(Object::DeviceClass(name, class)) => self.set_device_class(&name, Some(class)),
            Change::Applied(Object::ResourceSlice(name, slice)) => self.set_slice(&name, Some(slice)),
            Change::Applied(Object::ResourceClaim(claim)) => {
                self.set_device_claim(&claim.key.clone(), Some(*claim), now)
            }
            Change::Applied(Object::Selector(kind, key, None)) | Change::Deleted { kind, key } => {
                self.delete(kind, &key, now)
            }
            Change::Listed { kind, keys } => {
                self.snapshot.unserved.remove(&kind);
                self.sweep(kind, &keys, now);
            }
            Change::Unserved(kind) => {
                self.snapshot.unserved.insert(kind);
                self.sweep(kind, &HashSet::new(), now);
            }
        }
    }

    fn delete(&mut self, kind: Kind, key: &Key, now: Time) {
        match kind {
            Kind::Node => self.remove_node(&key.name),
            Kind::Pod => self.delete_pod(key, now),
            Kind::PodDisruptionBudget => self.set_budget(key, None),
            Kind::PodGroup(..) => self.set_pod_group(kind, key, None),
            Kind::DaemonSet => self.set_daemon_set(key, None),
            Kind::DeviceClass => self.set_device_class(&key.name, None),
            Kind::ResourceSlice => self.set_slice(&key.name, None),
            Kind::ResourceClaim => self.set_device_claim(key, None, now),
            Kind::Namespace => self.set_namespace(&key.name, None),
            Kind::Selector(_) => {
                self.snapshot.selectors.remove(&(kind, key.clone()));
            }
            Kind::PersistentVolumeClaim
            | Kind::PersistentVolume
            | Kind::StorageClass
            | Kind::CsiNode
            | Kind::CsiDriver
            | Kind::CsiStorageCapacity
            | Kind::VolumeAttachment => self.set_storage(kind, key, None, now),
        }
    }

    /// A relist reports no deletions, so they are worked out here.
    fn sweep(&mut self, kind: Kind, listed: &HashSet<Key>, now: Time) {
        let known = self.snapshot.keys(kind);
        known.iter().filter(|key| !listed.contains(key)).for_each(|key| self.delete(kind, key, now));
    }

    fn set_budget(&mut self, key: &Key, budget: Option<Pdb>) {
        if self.snapshot.budgets.get(key) != budget.as_ref() {
            self.snapshot.budgets.remove(key);
            self.snapshot.budgets.extend(budget.map(|budget| (key.clone(), budget)));
            self.defer_parked(ClusterEvent::PROTECTION, |_| true);
        }
    }

    fn set_daemon_set(&mut self, key: &Key, template: Option<Arc<Shape>>) {
        let before = self.snapshot.daemon_sets.remove(key);
        self.all_fences_due |= before != template;
        self.snapshot.daemon_sets.extend(template.map(|template| (key.clone(), template)));
    }

    fn set_namespace(&mut self, name: &Name, labels: Option<Labels>) {
        if self.snapshot.set_namespace(name, labels) {
            self.defer_parked(ClusterEvent::TOPOLOGY, |_| true);
        }
    }

    fn set_storage(&mut self, kind: Kind, key: &Key, object: Option<StorageObject>, now: Time) {
        if self.snapshot.storage.set(kind, key, object) {
            let concerns = |pod: &Pod| match kind {
                Kind::PersistentVolumeClaim => pod.claim_keys().any(|claim| claim == *key),
                _ => !pod.volumes.is_empty(),
            };
            self.defer_parked(ClusterEvent::STORAGE, concerns);
            self.binder.claims_changed(&mut self.out, now);
        }
    }

    fn apply_node(&mut self, mut node: Node, now: Time) {
        let fenced = self.remove_own_fence(&mut node);
        let id = match self.snapshot.node_named(&node.name) {
            Some(known) if known.node == node => known.id,
            _ => {
                let (id, before) = self.snapshot.set_node(node);
                self.node_changed(id, before, now);
                id
            }
        };
        self.fence_seen(id, fenced, now);
    }

    fn remove_node(&mut self, name: &str) {
        if let Some(id) = self.snapshot.node_named(name).map(|state| state.id) {
            self.wake_nominees(id);
            self.snapshot.remove_node(name);
            self.fences.remove(id);
            self.defer_parked(ClusterEvent::TOPOLOGY, |_| true);
        }
    }
}

/// Whether a change can alter no refusal, except in ways that the snapshot's log will show.
fn keeps_failure_cache(change: &Change) -> bool {
    match change {
        Change::Applied(Object::Node(_)) => true,
        Change::Applied(Object::Pod(pod)) => pod.node_name.is_none() && pod.gang.is_none(),
        _ => false,
    }
}
