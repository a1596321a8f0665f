//! What the watches have shown, and who belongs to whom.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::watches::{Body, Kind, Object, Pod, Update, child_key};
use crate::deployment::Deployment;

pub struct Cluster {
    objects: HashMap<String, Object>,
    /// UIDs, by [`Object::parent`].
    children: HashMap<String, BTreeSet<String>>,
    stale: HashSet<Kind>,
    /// The UIDs of the Deployments that have changed, or whose pods have.
    pub changed: BTreeSet<String>,
}

pub struct Member<'a> {
    pub uid: &'a str,
    pub replica_set: &'a str,
    pub pod: &'a Pod,
}

impl Cluster {
    pub fn new() -> Self {
        let stale = Kind::ALL.into();
        Self { objects: HashMap::new(), children: HashMap::new(), stale, changed: BTreeSet::new() }
    }

    pub fn is_in_sync(&self) -> bool {
        self.stale.is_empty()
    }

    pub fn take(&mut self, update: Update) {
        match update {
            Update::Object(uid, object) => self.set(uid, object),
            Update::Failed(kind) => _ = self.stale.insert(kind),
            Update::Listed(kind, listed) => {
                let gone =
                    self.objects.iter().filter(|(uid, object)| object.kind == kind && !listed.contains(*uid));
                let gone: Vec<_> = gone.map(|(uid, _)| uid.clone()).collect();
                gone.into_iter().for_each(|uid| self.set(uid, None));
                self.stale.remove(&kind);
            }
        }
    }

    pub fn deployment(&self, uid: &str) -> Option<&Deployment> {
        match &self.objects.get(uid)?.body {
            Body::Deployment(deployment) => Some(deployment),
            _ => None,
        }
    }

    pub fn has_namespace(&self, name: &str) -> bool {
        self.children.contains_key(name)
    }

    pub fn pods_of(&self, deployment: &Deployment) -> Vec<Member<'_>> {
        let mut members = Vec::new();
        for (replica_set, _) in self.children_of(deployment, &deployment.uid) {
            for (uid, body) in self.children_of(deployment, replica_set) {
                if let Body::Pod(pod) = body {
                    members.push(Member { uid, replica_set, pod });
                }
            }
        }
        members
    }

    pub fn autoscaler_of(&self, deployment: &Deployment) -> Option<&str> {
        self.children_of(deployment, &deployment.name).find_map(|(_, body)| match body {
            Body::Autoscaler(name) => Some(name.as_str()),
            _ => None,
        })
    }

    fn children_of(
        &self,
        within: &Deployment,
        parent: &str,
    ) -> impl Iterator<Item = (&str, &Body)> + use<'_> {
        let uids = self.children.get(&child_key(&within.namespace, parent)).into_iter().flatten();
        uids.filter_map(|uid| Some((uid.as_str(), &self.objects.get(uid)?.body)))
    }

    fn set(&mut self, uid: String, object: Option<Object>) {
        if self.objects.get(&uid) == object.as_ref() {
            return;
        }
        self.note_change(&uid);
        if let Some(Object { parent, .. }) = self.objects.remove(&uid)
            && let Some(siblings) = self.children.get_mut(&parent)
            && siblings.remove(&uid)
            && siblings.is_empty()
        {
            self.children.remove(&parent);
        }
        if let Some(object) = object {
            self.children.entry(object.parent.clone()).or_default().insert(uid.clone());
            self.objects.insert(uid.clone(), object);
            self.note_change(&uid);
        }
    }

    fn note_change(&mut self, uid: &str) {
        let parent = |uid: &&str| Some(self.objects.get(*uid)?.parent.split_once('/')?.1);
        // A pod, its ReplicaSet, and that one's Deployment.
        let deployment =
            std::iter::successors(Some(uid), parent).take(3).find(|uid| self.deployment(uid).is_some());
        self.changed.extend(deployment.map(str::to_owned));
    }
}
