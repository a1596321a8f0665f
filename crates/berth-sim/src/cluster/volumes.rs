//! The controllers of PersistentVolumes and of ephemeral volumes. Upstream: `pkg/controller/volume/`.
//!
//! They note what changes, and act only when a watch is next read. So the order of the input does
//! not matter: a claim is not provisioned just because its volume comes later in a file.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::model::{PersistentVolume, Pvc};
use berth_objects::raw;
use serde_json::{Value, json};

use super::{objects::Objects, provisioner};
use crate::{admit::claim_from_template, typed};

pub const PVC: &str = "PersistentVolumeClaim";
pub const PV: &str = "PersistentVolume";

#[derive(Default)]
pub struct Volumes {
    /// While this is set, no claim is bound.
    pub stalled: bool,
    /// The work queues, which hold keys.
    pods: BTreeSet<String>,
    claims: BTreeSet<String>,
    /// Set by a new volume or class, which may suit any claim.
    requeue_all_claims: bool,
    /// The volumes with no `claimRef`, by name.
    free: BTreeMap<String, PersistentVolume>,
    /// The names of the other volumes, by the key in their `claimRef`.
    reserved: BTreeMap<String, BTreeSet<String>>,
}

impl Volumes {
    pub fn saved(&mut self, object: &Value) {
        let key = raw::key(object);
        match raw::kind(object) {
            "Pod" if raw::is_active(object) && ephemeral_claims(object).next().is_some() => {
                self.pods.insert(key);
            }
            PVC => _ = self.claims.insert(key),
            PV if object["spec"]["claimRef"].is_null() => {
                self.free.extend(typed::volume(object).map(|volume| (key, volume)));
                self.requeue_all_claims = true;
            }
            PV => {
                let claim = claim_key(object);
                self.free.remove(&key);
                self.reserved.entry(claim.clone()).or_default().insert(key);
                self.claims.insert(claim);
            }
            "StorageClass" => self.requeue_all_claims = true,
            _ => {}
        }
    }

    pub fn removed(&mut self, volume: &Value) {
        let (key, claim) = (raw::key(volume), claim_key(volume));
        self.free.remove(&key);
        if self.reserved.get_mut(&claim).is_some_and(|volumes| volumes.remove(&key) && volumes.is_empty()) {
            self.reserved.remove(&claim);
        }
    }

    /// Handles the next key in the queues, and returns the objects to store. `None` if there is no work.
    pub fn reconcile(&mut self, objects: &Objects) -> Option<Vec<Value>> {
        if let Some(key) = self.pods.pop_first() {
            let claims = objects.get("Pod", &key).into_iter().flat_map(ephemeral_claims);
            return Some(claims.filter(|claim| objects.get(PVC, &raw::key(claim)).is_none()).collect());
        }
        if self.stalled {
            return None;
        }
        if std::mem::take(&mut self.requeue_all_claims) {
            self.claims.extend(objects.scan(PVC).map(|claim| raw::key(&claim)));
        }
        let key = self.claims.pop_first()?;
        Some(objects.get(PVC, &key).and_then(|claim| self.bind(objects, claim.clone())).unwrap_or_default())
    }

    /// Returns the bound volume and claim. A claim with no class only gets the default class, and is queued
    /// again when it is stored.
    fn bind(&self, objects: &Objects, mut claim: Value) -> Option<Vec<Value>> {
        // A spec that is not an object cannot be edited, so the claim would be queued for ever.
        let is_editable = claim["spec"].is_object() || claim["spec"].is_null();
        let pvc = typed::pvc(&claim).filter(|pvc| !pvc.bound && is_editable)?;
        if claim["spec"]["storageClassName"].is_null()
            && pvc.traits.class.is_empty()
            && let Some(class) = default_class(objects)
        {
            raw::set(&mut claim, "spec.storageClassName", raw::name(class));
            return Some(vec![claim]);
        }
        let mut volume = self.volume_for(objects, &claim, &pvc)?;
        let reference =
            json!({"namespace": raw::namespace(&claim), "name": raw::name(&claim), "uid": pvc.uid});
        raw::set(&mut volume, "spec.claimRef", reference);
        raw::set(&mut volume, "status.phase", "Bound");
        raw::set(&mut claim, "spec.volumeName", raw::name(&volume));
        raw::set(&mut claim, "status.phase", "Bound");
        raw::set_entry(&mut claim, "metadata.annotations", "pv.kubernetes.io/bind-completed", "yes");
        typed::pvc(&claim)?.bound.then(|| vec![volume, claim])
    }

    fn volume_for(&self, objects: &Objects, claim: &Value, pvc: &Pvc) -> Option<Value> {
        let key = raw::key(claim);
        let if_bindable = |name: &str| {
            let object = objects.get(PV, name)?;
            let volume = typed::volume(object)?;
            let is_ours = (volume.claim_ref.as_ref())
                .is_none_or(|(holder, uid)| holder.to_string() == key && (uid.is_empty() || *uid == pvc.uid));
            (is_ours && is_compatible(&volume, pvc)).then(|| object.clone())
        };
        if let Some(name) = &pvc.volume_name {
            return if_bindable(name);
        }
        if let Some(volume) = self.reserved.get(&key).into_iter().flatten().find_map(|name| if_bindable(name))
        {
            return Some(volume);
        }
        let class = objects.get("StorageClass", &pvc.traits.class).and_then(typed::storage_class);
        if let Some(class) = class.as_ref().filter(|class| class.waits_for_consumer) {
            let node = objects.get("Node", pvc.selected_node.as_ref()?);
            return provisioner::provision(objects, class, claim, pvc, node);
        }
        let matching = self.free.iter().filter(|(_, volume)| is_match(volume, pvc));
        match matching.min_by_key(|(_, volume)| volume.traits.bytes) {
            Some((name, _)) => objects.get(PV, name).cloned(),
            None => provisioner::provision(objects, &class?, claim, pvc, None),
        }
    }
}

/// What every volume must meet, even one that the claim names.
fn is_compatible(PersistentVolume { traits, deleting, .. }: &PersistentVolume, claim: &Pvc) -> bool {
    let wanted = &claim.traits;
    (&traits.class, &traits.attributes_class, traits.block)
        == (&wanted.class, &wanted.attributes_class, wanted.block)
        && traits.bytes >= wanted.bytes
        && !deleting
}

/// What a free volume must meet to be chosen for a claim.
fn is_match(volume: &PersistentVolume, claim: &Pvc) -> bool {
    volume.available
        && is_compatible(volume, claim)
        && claim.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
        && claim.traits.access_modes.iter().all(|mode| volume.traits.access_modes.contains(mode))
}

fn claim_key(volume: &Value) -> String {
    let reference = &volume["spec"]["claimRef"];
    format!("{}/{}", raw::text(&reference["namespace"]), raw::text(&reference["name"]))
}

/// The claims of the pod's generic ephemeral volumes.
pub fn ephemeral_claims(pod: &Value) -> impl Iterator<Item = Value> {
    raw::items(&pod["spec"]["volumes"]).iter().filter_map(|volume| {
        let template = &volume.get("ephemeral")?["volumeClaimTemplate"];
        let name = format!("{}-{}", raw::name(pod), raw::text(&volume["name"]));
        let mut claim = claim_from_template(template, raw::namespace(pod), &name);
        raw::set(&mut claim, "metadata.uid", format!("{}:{name}", raw::uid(pod)));
        raw::set(&mut claim, "metadata.ownerReferences", raw::owned_by_pod(pod));
        Some(claim)
    })
}

/// Of several default classes, Kubernetes takes the newest, and then the first by name.
fn default_class(objects: &Objects) -> Option<&Value> {
    let marks =
        ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
    (objects.list("StorageClass").map(|class| &**class))
        .filter(|class| marks.iter().any(|mark| class["metadata"]["annotations"][mark] == "true"))
        .min_by_key(|class| std::cmp::Reverse(raw::time(&class["metadata"]["creationTimestamp"])))
}
