//! The API server and the kubelets: raw objects, and the watch events that their changes cause.

use std::{
    collections::{BTreeSet, HashSet, VecDeque},
    ops::Deref,
    sync::Arc,
};

use berth_objects::{manifest::Packed, raw};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    budgets::Budgets,
    device_claims,
    objects::Objects,
    volumes::{self, Volumes},
};
use crate::admit;

/// A pod that is still there this long after its grace period is stuck, and never goes.
const STUCK: SignedDuration = SignedDuration::from_mins(2);

pub struct WatchEvent {
    pub object: Arc<Value>,
    pub(super) json: Packed,
    pub deleted: bool,
}

/// Dereferences to its objects, for reading. Every write goes through the store, so that controllers see it.
#[derive(Default)]
pub struct Store {
    now: Timestamp,
    revision: u64,
    objects: Objects,
    pub(super) budgets: Budgets,
    volumes: Volumes,
    /// When each terminating pod will be gone.
    departures: BTreeSet<(Timestamp, String)>,
    /// The keys of the pods that never finish terminating.
    hung: HashSet<String>,
    /// The undelivered watch events: a version of an object, and whether the object was removed.
    events: VecDeque<(Packed, bool)>,
}

impl Deref for Store {
    type Target = Objects;

    fn deref(&self) -> &Objects {
        &self.objects
    }
}

impl Store {
    pub fn new(now: Timestamp) -> Self {
        Self { now, ..Self::default() }
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub(super) fn next_event(&mut self) -> Option<WatchEvent> {
        while let Some(writes) = self.volumes.reconcile(&self.objects) {
            self.apply_all(writes);
        }
        let (object, deleted) = self.events.pop_front()?;
        Some(WatchEvent { deleted, object: Arc::new(object.unpack()), json: object })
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
            self.budgets.track(&mut object, self.objects.scan("Pod"));
        }
        self.apply_all(device_claims::generate(self, &mut object));
        let is_template = raw::kind(&object) == "ResourceClaimTemplate";
        self.save(object);
        if is_template {
            // Some pods may have been created before their template.
            let is_waiting = |pod: &Value| device_claims::ungenerated(pod).next().is_some();
            self.apply_all(self.scan("Pod").filter(is_waiting).collect());
        }
    }

    fn apply_all(&mut self, objects: Vec<Value>) {
        for object in objects {
            self.apply(object);
        }
    }

    /// Tells the disruption controller how many pods a workload wants.
    pub(super) fn scale(&mut self, namespace: &str, workload: &str, replicas: usize) {
        for budget in self.budgets.scaled(namespace, workload, replicas as i64) {
            self.save(budget);
        }
    }

    pub(super) fn release_claim(&mut self, key: &str) {
        if let Some(claim) = device_claims::release(self, key) {
            self.apply(claim);
        }
    }

    fn ensure_namespace(&mut self, name: &str) {
        if !name.is_empty() && self.get("Namespace", name).is_none() {
            let mut namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            admit::apply_defaults(&mut namespace);
            self.apply(namespace);
        }
    }

    /// Starts a pod, as its kubelet would.
    fn start(&self, pod: &mut Value) {
        raw::set(pod, "status.phase", "Running");
        raw::set_default(pod, "status.startTime", self.now.to_string());
        if raw::condition(pod, "Ready").is_null() {
            raw::set_condition(pod, json!({"type": "Ready", "status": "True"}));
        }
    }

    /// Removes an object at once, as a forced deletion does.
    pub fn remove(&mut self, kind: &str, key: &str) {
        let Some(object) = self.objects.take(kind, key) else { return };
        self.events.push_back((Packed::new(&object), true));
        match kind {
            "Pod" => {
                self.pod_changed(Some(&object), None);
                for claim in volumes::ephemeral_claims(&object) {
                    self.remove_if_owned(volumes::PVC, &raw::key(&claim), &object);
                }
            }
            "PodDisruptionBudget" => self.budgets.forget(&object),
            volumes::PV => self.volumes.removed(&object),
            _ => {}
        }
    }

    /// Removes an object that was made for a pod, as the garbage collector does once the pod has gone.
    fn remove_if_owned(&mut self, kind: &str, key: &str, pod: &Value) {
        if self.get(kind, key).is_some_and(|object| raw::is_controlled_by(object, pod)) {
            self.remove(kind, key);
        }
    }

    /// Deletes a pod gracefully. It stays for the whole of its grace period.
    pub fn terminate(&mut self, key: &str) {
        self.terminate_within(key, i64::MAX);
    }

    /// Deletes a pod with its own grace period, or with this many seconds if that is shorter.
    pub(super) fn terminate_within(&mut self, key: &str, seconds: i64) {
        let Some(mut pod) = self.get("Pod", key).filter(|pod| raw::is_active(pod)).cloned() else { return };
        let grace = raw::grace_seconds(&pod).clamp(0, seconds);
        if raw::node_name(&pod).is_none() || grace == 0 {
            return self.remove("Pod", key);
        }
        let due = self.now.checked_add(SignedDuration::from_secs(grace)).unwrap_or(Timestamp::MAX);
        raw::set(&mut pod, "metadata.deletionTimestamp", due.to_string());
        raw::set(&mut pod, "metadata.deletionGracePeriodSeconds", grace);
        self.save(pod);
    }

    /// Keeps a pod terminating for ever, as on a node that has lost its kubelet.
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
        self.events.extend(self.objects.all().map(|object| (object.clone(), false)));
    }

    /// Drops the kind's undelivered events, and returns what a new list would.
    pub(super) fn expire_watch(&mut self, kind: &str) -> Vec<Arc<Value>> {
        self.events.retain(|(object, _)| raw::kind(&object.unpack()) != kind);
        self.list(kind).cloned().collect()
    }

    fn save(&mut self, mut object: Value) {
        let (kind, key) = (raw::full_kind(&object), raw::key(&object));
        if self.get(&kind, &key).is_some_and(|old| raw::uid(old) != raw::uid(&object)) {
            self.remove(&kind, &key);
        }
        self.revision += 1;
        raw::set(&mut object, "metadata.resourceVersion", self.revision.to_string());
        self.volumes.saved(&object);
        let packed = Packed::new(&object);
        self.events.push_back((packed.clone(), false));
        let old = self.objects.insert(&object, packed);
        if raw::kind(&object) == "Pod" {
            self.pod_changed(old.as_deref(), Some(&object));
        }
    }

    fn pod_changed(&mut self, old: Option<&Value>, new: Option<&Value>) {
        let departure = |pod: &Value| Some((raw::deletion_time(pod)?, raw::key(pod)));
        if let Some(departure) = old.and_then(departure) {
            self.departures.remove(&departure);
        }
        let will_go = |(due, key): &(Timestamp, String)| {
            !self.hung.contains(key) && self.now.duration_since(*due) < STUCK
        };
        self.departures.extend(new.and_then(departure).filter(will_go));
        if let Some(pod) = old
            && new.is_none_or(raw::is_finished)
        {
            for key in raw::device_claim_keys(pod) {
                self.release_claim(&key);
                self.remove_if_owned(device_claims::CLAIM, &key, pod);
            }
        }
        for budget in self.budgets.pod_changed(old, new) {
            self.save(budget);
        }
    }
}
