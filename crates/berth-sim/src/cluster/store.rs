//! The API server and the kubelets: raw objects, and the watch events that their changes cause.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, HashSet, VecDeque},
    sync::Arc,
};

use berth_objects::{manifest::Packed, raw};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    budgets::Budgets,
    device_claims,
    volumes::{self, Volumes},
};
use crate::admit;

/// What a watch delivers. A pod that fails arrives as deleted.
#[derive(Clone, Debug)]
pub struct Event {
    pub object: Arc<Value>,
    pub deleted: bool,
}

/// An object stays packed until it is asked for, which most pods of a large cluster never are.
#[derive(Debug)]
struct Stored {
    packed: Packed,
    unpacked: OnceCell<Arc<Value>>,
}

impl Stored {
    fn value(&self) -> &Arc<Value> {
        self.unpacked.get_or_init(|| Arc::new(self.packed.unpack()))
    }

    fn into_value(self) -> Arc<Value> {
        self.value().clone()
    }
}

#[derive(Debug)]
pub struct Store {
    now: Timestamp,
    revision: u64,
    /// By [`raw::full_kind`], then by [`raw::key`].
    objects: BTreeMap<String, BTreeMap<String, Stored>>,
    budgets: Budgets,
    pub(super) volumes: Volumes,
    /// When each terminating pod will be gone.
    departures: BTreeSet<(Timestamp, String)>,
    /// The keys of the pods that never finish terminating.
    hung: HashSet<String>,
    /// Each object as it was then, and whether it was removed.
    events: VecDeque<(Packed, bool)>,
}

impl Store {
    pub fn new(now: Timestamp) -> Self {
        Self {
            now,
            revision: 0,
            objects: BTreeMap::new(),
            budgets: Budgets::default(),
            volumes: Volumes::default(),
            departures: BTreeSet::new(),
            hung: HashSet::new(),
            events: VecDeque::new(),
        }
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn get(&self, kind: &str, key: &str) -> Option<&Value> {
        Some(self.objects.get(kind)?.get(key)?.value())
    }

    /// Leaves every object of the kind unpacked. For a large cluster's pods, use [`scan`](Self::scan).
    pub fn list(&self, kind: &str) -> impl Iterator<Item = &Arc<Value>> + use<'_> {
        self.stored(kind).map(Stored::value)
    }

    /// Unpacks a copy of each object in turn.
    pub fn scan(&self, kind: &str) -> impl Iterator<Item = Value> + use<'_> {
        self.stored(kind).map(|stored| stored.packed.unpack())
    }

    fn stored(&self, kind: &str) -> impl Iterator<Item = &Stored> + use<'_> {
        self.objects.get(kind).into_iter().flat_map(BTreeMap::values)
    }

    pub(super) fn next_event(&mut self) -> Option<Event> {
        volumes::reconcile(self);
        let (object, removed) = self.events.pop_front()?;
        let object = Arc::new(object.unpack());
        Some(Event { deleted: removed || !is_watched(&object), object })
    }

    /// Stops or resumes the binding and provisioning of volumes.
    pub fn stall_volumes(&mut self, stalled: bool) {
        self.volumes.stalled = stalled;
    }

    /// Creates or replaces an object. A pod that has a node starts at once, and a namespace is made
    /// when it is first used.
    pub fn apply(&mut self, mut object: Value) {
        self.ensure_namespace(raw::namespace(&object));
        raw::set_default(&mut object, "metadata.creationTimestamp", self.now.to_string());
        if raw::kind(&object) == "Pod" && raw::node_name(&object).is_some() && raw::is_active(&object) {
            self.start(&mut object);
        }
        if raw::kind(&object) == "PodDisruptionBudget" {
            let pods = self.objects.get("Pod").into_iter().flat_map(BTreeMap::values);
            self.budgets.track(&mut object, pods.map(|pod| pod.packed.unpack()));
        }
        device_claims::generate(self, &mut object);
        let is_template = raw::kind(&object) == "ResourceClaimTemplate";
        self.save(object);
        if is_template {
            device_claims::template_added(self);
        }
    }

    fn ensure_namespace(&mut self, name: &str) {
        if !name.is_empty() && self.get("Namespace", name).is_none() {
            let mut namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            admit::apply_defaults(&mut namespace);
            self.apply(namespace);
        }
    }

    /// The kubelet's part.
    fn start(&self, pod: &mut Value) {
        raw::set(pod, "status.phase", "Running");
        raw::set_default(pod, "status.startTime", self.now.to_string());
        if raw::condition(pod, "Ready").is_null() {
            raw::set_condition(pod, json!({"type": "Ready", "status": "True"}));
        }
    }

    /// Removes an object at once, as a forced deletion does.
    pub fn remove(&mut self, kind: &str, key: &str) {
        let Some(stored) = self.objects.get_mut(kind).and_then(|objects| objects.remove(key)) else { return };
        self.events.push_back((stored.packed.clone(), true));
        let object = stored.into_value();
        match kind {
            "Pod" => {
                self.pod_changed(Some(&object), None);
                volumes::pod_removed(self, &object);
            }
            "PodDisruptionBudget" => self.budgets.forget(&object),
            "PersistentVolume" => self.volumes.removed(&object),
            _ => {}
        }
    }

    /// Collects an object that was made for a pod, as the garbage collector does once the pod has gone.
    pub(super) fn remove_if_owned(&mut self, kind: &str, key: &str, pod: &Value) {
        if self.get(kind, key).is_some_and(|object| raw::is_controlled_by(object, pod)) {
            self.remove(kind, key);
        }
    }

    /// Deletes a pod with its own grace period, all of which it uses.
    pub fn terminate(&mut self, key: &str) {
        let Some(mut pod) = self.get("Pod", key).filter(|pod| raw::is_active(pod)).cloned() else { return };
        let grace = raw::grace_seconds(&pod).max(0);
        if raw::node_name(&pod).is_none() || grace == 0 {
            return self.remove("Pod", key);
        }
        let due = self.now.checked_add(SignedDuration::from_secs(grace)).unwrap_or(Timestamp::MAX);
        raw::set(&mut pod, "metadata.deletionTimestamp", due.to_string());
        raw::set(&mut pod, "metadata.deletionGracePeriodSeconds", grace);
        self.save(pod);
    }

    /// Makes a pod outstay any grace period, as on a node that has lost its kubelet.
    pub fn hang(&mut self, key: &str) {
        self.departures.retain(|(_, other)| other != key);
        self.hung.insert(key.to_owned());
    }

    pub fn next_departure(&self) -> Option<Timestamp> {
        self.departures.first().map(|(due, _)| *due)
    }

    pub fn advance_to(&mut self, time: Timestamp) {
        self.now = self.now.max(time);
        while self.next_departure().is_some_and(|due| due <= self.now)
            && let Some((_, key)) = self.departures.pop_first()
        {
            self.remove("Pod", &key);
        }
    }

    /// Queues an event for every object that a new watch would list.
    pub(super) fn replay(&mut self) {
        let listed = self.objects.values().flat_map(BTreeMap::values).map(|stored| &stored.packed);
        let watched = listed.filter(|object| is_watched(&object.unpack()));
        self.events.extend(watched.map(|object| (object.clone(), false)));
    }

    /// Loses the kind's events that are still to be delivered, and lists it instead.
    pub(super) fn expire_watch(&mut self, kind: &str) -> Vec<Arc<Value>> {
        self.events.retain(|(object, _)| raw::kind(&object.unpack()) != kind);
        self.list(kind).filter(|object| is_watched(object)).cloned().collect()
    }

    fn save(&mut self, mut object: Value) {
        let (kind, key) = (raw::full_kind(&object), raw::key(&object));
        if self.get(&kind, &key).is_some_and(|old| raw::uid(old) != raw::uid(&object)) {
            self.remove(&kind, &key);
        }
        self.revision += 1;
        raw::set(&mut object, "metadata.resourceVersion", self.revision.to_string());
        self.volumes.saved(&object);
        let stored = Stored { packed: Packed::new(&object), unpacked: OnceCell::new() };
        self.events.push_back((stored.packed.clone(), false));
        let old = self.objects.entry(kind).or_default().insert(key, stored).map(Stored::into_value);
        if raw::kind(&object) == "Pod" {
            self.pod_changed(old.as_deref(), Some(&object));
        }
    }

    fn pod_changed(&mut self, old: Option<&Value>, new: Option<&Value>) {
        let departure = |pod: &Value| Some((raw::deletion_time(pod)?, raw::key(pod)));
        if let Some(departure) = old.and_then(departure) {
            self.departures.remove(&departure);
        }
        self.departures.extend(new.and_then(departure).filter(|(_, key)| !self.hung.contains(key)));
        if let Some(pod) = old.filter(|_| new.is_none_or(raw::is_finished)) {
            device_claims::pod_left(self, pod);
        }
        for budget in self.budgets.pod_changed(old, new) {
            self.save(budget);
        }
    }
}

/// Pods that have succeeded are watched, because they count towards their gang's minimum.
fn is_watched(object: &Value) -> bool {
    raw::kind(object) != "Pod" || object["status"]["phase"] != "Failed"
}
