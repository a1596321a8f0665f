//! Takes in what the watches show.

use std::collections::HashSet;

use super::{Change, Engine, Note, Pending};
use crate::{
    Time,
    filter::Wake,
    model::{Key, Kind, Labels, Name, Node, Object, Pod, StorageObject},
    snapshot::{Place, PodId},
};

impl Engine {
    pub fn handle_change(&mut self, change: Change, now: Time) {
        match change {
            Change::Applied(Object::Node(node)) => self.apply_node(node, now),
            Change::Applied(Object::Pod(pod)) => self.apply_pod(*pod, now),
            Change::Applied(Object::PodDisruptionBudget(key, budget)) => {
                self.snapshot.budgets.insert(key, budget);
            }
            Change::Applied(Object::Namespace(name, labels)) => self.set_namespace(&name, Some(labels)),
            Change::Applied(Object::Selector(kind, key, Some(selector))) => {
                _ = self.snapshot.selectors.insert((kind, key), selector)
            }
            Change::Applied(Object::Storage(kind, key, object)) => {
                self.set_storage(kind, &key, Some(*object), now)
            }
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
            Kind::Pod => self.snapshot.pod_id(key).into_iter().for_each(|id| self.remove_pod(id, now)),
            Kind::PodDisruptionBudget => _ = self.snapshot.budgets.remove(key),
            Kind::DeviceClass => self.set_device_class(&key.name, None),
            Kind::ResourceSlice => self.set_slice(&key.name, None),
            Kind::ResourceClaim => self.set_device_claim(key, None, now),
            Kind::Namespace => self.set_namespace(&key.name, None),
            Kind::Service | Kind::ReplicationController | Kind::ReplicaSet | Kind::StatefulSet => {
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

    fn set_namespace(&mut self, name: &Name, labels: Option<Labels>) {
        if self.snapshot.set_namespace(name, labels) {
            self.defer_parked(Wake::TOPOLOGY, |_| true);
        }
    }

    fn set_storage(&mut self, kind: Kind, key: &Key, object: Option<StorageObject>, now: Time) {
        if self.snapshot.storage.set(kind, key, object) {
            let concerns = |pod: &Pod| match kind {
                Kind::PersistentVolumeClaim => pod.claims().any(|(claim, _)| claim == *key),
                _ => !pod.volumes.is_empty(),
            };
            self.defer_parked(Wake::STORAGE, concerns);
            self.claims_changed(now);
        }
    }

    fn apply_node(&mut self, node: Node, now: Time) {
        if self.snapshot.node_named(&node.name).is_none_or(|known| known.node != node) {
            let (id, before) = self.snapshot.set_node(node);
            self.node_changed(id, before, now);
        }
    }

    fn remove_node(&mut self, name: &str) {
        if let Some(id) = self.snapshot.node_named(name).map(|state| state.id) {
            self.wake_nominees(id);
            self.snapshot.remove_node(name);
            self.defer_parked(Wake::TOPOLOGY, |_| true);
        }
    }

    fn apply_pod(&mut self, pod: Pod, now: Time) {
        let over = pod.phase.is_terminal() || (pod.node_name.is_none() && pod.deletion.is_some());
        match self.snapshot.pod_id(&pod.key) {
            Some(id) if !over && self.snapshot.pod(id).pod.uid == pod.uid => self.update_pod(id, pod, now),
            known => {
                known.into_iter().for_each(|id| self.remove_pod(id, now));
                if !over {
                    self.add_pod(pod, now);
                }
            }
        }
    }

    fn add_pod(&mut self, pod: Pod, now: Time) {
        let ours = pod.node_name.is_none() && self.config.profile(&pod.shape.scheduler_name).is_some();
        let id = self.snapshot.add_pod(pod);
        // This is also how our own nominations come back after a restart.
        self.follow_watch(id, now);
        if ours {
            self.pending.insert(id, Pending::default());
            self.status_seen(id);
            self.enqueue(id, now);
        }
    }

    fn update_pod(&mut self, id: PodId, pod: Pod, now: Time) {
        let before = self.snapshot.update_pod(id, pod);
        let pod = &self.snapshot.pod(id).pod;
        let changed = !pod.schedules_like(&before);
        let new_version = pod.resource_version != before.resource_version;
        let bound = pod.node_name.is_some();
        if changed || pod.deletion != before.deletion {
            self.pod_changed(id, &before, now);
        }
        if bound {
            self.confirm_bind(id);
            self.forget(id, now);
        }
        match self.pending.get(&id) {
            None => self.follow_watch(id, now),
            Some(pending) => {
                if changed && pending.binding.is_none() {
                    self.enqueue(id, now);
                }
                if new_version {
                    self.status_seen(id);
                }
            }
        }
    }

    fn remove_pod(&mut self, id: PodId, now: Time) {
        self.forget(id, now);
        self.move_pod(id, Place::Nowhere, now);
        self.snapshot.remove_pod(id);
    }

    fn enqueue(&mut self, id: PodId, now: Time) {
        let pod = &self.snapshot.pod(id).pod;
        self.queue.admit(id, pod);
        self.notes.push_back(Note::Queued { gated: pod.gated });
        if let Some(pending) = self.pending.get_mut(&id).filter(|_| !pod.gated) {
            pending.queued.get_or_insert(now);
        }
    }

    /// Puts a pod where its object says that it is.
    fn follow_watch(&mut self, id: PodId, now: Time) {
        let pod = &self.snapshot.pod(id).pod;
        let place = match (pod.node_name.clone(), pod.status.nominated_node_name.clone()) {
            (Some(node), _) => Place::Bound(self.snapshot.slot(&node)),
            (None, Some(node)) => Place::Nominated(self.snapshot.slot(&node)),
            (None, None) => Place::Nowhere,
        };
        self.move_pod(id, place, now);
    }

    /// The pod needs no scheduling any more.
    fn forget(&mut self, id: PodId, now: Time) {
        self.spare_victims(id);
        self.end_binding(id, now);
        self.pending.remove(&id);
        self.reports.remove(&id);
        self.queue.remove(id);
    }
}
