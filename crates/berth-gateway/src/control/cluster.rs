//! The watched objects, indexed by their owners.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
};

use berth_core::model::Key;
use berth_kube::watch::Event;

use super::watches::{self, Body, Kind, Object, Pod, SERVICES, parent_key};
use crate::{deployment::Deployment, settings::Defaults};

#[derive(Default)]
pub struct Cluster {
    /// By UID.
    objects: HashMap<String, Object>,
    uids: HashMap<(Kind, Key), String>,
    /// UIDs, by [`Object::parent`].
    children: HashMap<String, BTreeSet<String>>,
    /// The kinds whose objects are all known and up to date.
    in_sync: HashSet<Kind>,
    /// The UIDs of the Deployments that have changed, or whose pods have.
    pub changed: BTreeSet<String>,
    pub have_namespaces_changed: bool,
}

pub struct OwnedPod<'a> {
    pub uid: &'a str,
    pub replica_set: &'a str,
    pub pod: &'a Pod,
}

impl Cluster {
    pub fn is_in_sync(&self) -> bool {
        watches::collections().all(|collection| self.in_sync.contains(collection.kind))
    }

    pub fn apply(&mut self, kind: Kind, event: Event, defaults: &Defaults) {
        match event {
            Event::Applied(key, json) => {
                let object = watches::read(kind, json.get(), defaults).unwrap_or_else(|error| {
                    tracing::warn!(kind, object = %key, error = error.to_string(), "cannot read an object");
                    None
                });
                self.set((kind, key), object);
            }
            Event::Deleted(key) => self.set((kind, key), None),
            Event::Failed(error) => {
                let error = error.to_string();
                tracing::warn!(kind, error, "watch failed; nothing is scaled down until it is back");
                self.in_sync.remove(kind);
            }
            Event::Listing => _ = self.in_sync.remove(kind),
            Event::Resumed => _ = self.in_sync.insert(kind),
            Event::Listed(listed) => {
                let gone =
                    self.uids.keys().filter(|(its_kind, key)| *its_kind == kind && !listed.contains(key));
                for id in gone.cloned().collect::<Vec<_>>() {
                    self.set(id, None);
                }
                self.in_sync.insert(kind);
            }
        }
    }

    pub fn body(&self, uid: &str) -> Option<&Body> {
        self.objects.get(uid).map(|object| &object.body)
    }

    pub fn deployment(&self, uid: &str) -> Option<&Deployment> {
        match self.body(uid)? {
            Body::Deployment(deployment) => Some(deployment),
            _ => None,
        }
    }

    pub fn has_namespace(&self, name: &str) -> bool {
        self.uids.contains_key(&("Namespace", Key::cluster_wide(name)))
    }

    pub fn address_of(&self, pod: Key) -> Option<IpAddr> {
        match self.body(self.uids.get(&("Pod", pod))?)? {
            Body::Pod(pod) => pod.address,
            _ => None,
        }
    }

    /// The UID of the Deployment that a pod belongs to.
    pub fn deployment_of(&self, pod: Key) -> Option<&str> {
        let replica_set = self.parent(self.uids.get(&("Pod", pod))?)?;
        self.parent(replica_set).filter(|uid| self.objects.contains_key(*uid))
    }

    /// A Service through which clients reach the Deployment's pods without the gateway.
    pub fn service_of(&self, deployment: &Deployment) -> Option<&str> {
        self.children_of(&deployment.namespace, SERVICES).find_map(|(_, body)| match body {
            Body::Service { name, selector } => selector
                .iter()
                .all(|(key, value)| deployment.pod_labels.get(key) == Some(value))
                .then_some(&**name),
            _ => None,
        })
    }

    pub fn pods_of(&self, deployment: &Deployment) -> Vec<OwnedPod<'_>> {
        let mut pods = Vec::new();
        for (replica_set, _) in self.children_of(&deployment.namespace, &deployment.uid) {
            for (uid, body) in self.children_of(&deployment.namespace, replica_set) {
                if let Body::Pod(pod) = body {
                    pods.push(OwnedPod { uid, replica_set, pod });
                }
            }
        }
        pods
    }

    pub fn autoscaler_of(&self, deployment: &Deployment) -> Option<&str> {
        self.children_of(&deployment.namespace, &deployment.name).find_map(|(_, body)| match body {
            Body::Autoscaler { name } => Some(name.as_str()),
            _ => None,
        })
    }

    fn children_of(&self, namespace: &str, parent: &str) -> impl Iterator<Item = (&str, &Body)> + use<'_> {
        let uids = self.children.get(&parent_key(namespace, parent)).into_iter().flatten();
        uids.filter_map(|uid| Some((uid.as_str(), &self.objects.get(uid)?.body)))
    }

    fn set(&mut self, id: (Kind, Key), object: Option<Object>) {
        if self.uids.get(&id).and_then(|uid| self.objects.get(uid)) == object.as_ref() {
            return;
        }
        self.have_namespaces_changed |= id.0 == "Namespace";
        if let Some(uid) = self.uids.remove(&id) {
            self.remove(&uid);
        }
        if let Some(object) = object {
            let uid = object.uid.clone();
            self.children.entry(object.parent.clone()).or_default().insert(uid.clone());
            self.objects.insert(uid.clone(), object);
            self.mark_changed(&uid);
            self.uids.insert(id, uid);
        }
    }

    fn remove(&mut self, uid: &str) {
        self.mark_changed(uid);
        if let Some(Object { parent, .. }) = self.objects.remove(uid)
            && let Some(siblings) = self.children.get_mut(&parent)
            && siblings.remove(uid)
            && siblings.is_empty()
        {
            self.children.remove(&parent);
        }
    }

    fn parent(&self, uid: &str) -> Option<&str> {
        Some(self.objects.get(uid)?.parent.split_once('/')?.1)
    }

    fn mark_changed(&mut self, uid: &str) {
        let parent = |uid: &&str| self.parent(uid);
        // The chain of owners is at most a pod, its ReplicaSet and its Deployment.
        let deployment =
            std::iter::successors(Some(uid), parent).take(3).find(|uid| self.deployment(uid).is_some());
        self.changed.extend(deployment.map(str::to_owned));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{json, value::to_raw_value};

    use super::*;

    fn add_pod(cluster: &mut Cluster, name: &str, uid: &str, replica_set: &str) {
        let owner = json!({"kind": "ReplicaSet", "uid": replica_set, "controller": true});
        let pod =
            json!({"metadata": {"namespace": "ns", "name": name, "uid": uid, "ownerReferences": [owner]}});
        let event = Event::Applied(Key::new("ns", name), to_raw_value(&pod).unwrap());
        cluster.apply("Pod", event, &Defaults::default());
    }

    #[test]
    fn a_list_replaces_a_recreated_object_and_drops_a_missing_one() {
        let mut cluster = Cluster::default();
        for (name, uid) in [("recreated", "first"), ("missing", "other"), ("recreated", "second")] {
            add_pod(&mut cluster, name, uid, "set");
        }
        cluster.apply("Pod", Event::Listed([Key::new("ns", "recreated")].into()), &Defaults::default());
        assert_eq!(Vec::from_iter(cluster.objects.keys()), ["second"]);
        assert_eq!(Vec::from_iter(&cluster.children["ns/set"]), ["second"]);
    }
}
