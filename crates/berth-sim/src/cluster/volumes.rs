//! The controllers of PersistentVolumes and of ephemeral volumes.
//!
//! They note what changes, and act only when a watch is next read. So the order of the input does
//! not matter: a claim is not provisioned just because its volume comes later in a file.

use std::collections::{BTreeMap, BTreeSet};

use berth_objects::raw;
use serde_json::{Value, json};

use super::{Store, provisioner};
use crate::{
    check::volumes::{is_free_for, is_reserved_for, suits},
    storage,
    storage::{CLAIM, VOLUME},
};

#[derive(Debug, Default)]
pub struct Volumes {
    /// No claim is bound meanwhile.
    pub stalled: bool,
    /// The keys of the pods and the claims that need a look.
    pods: BTreeSet<String>,
    claims: BTreeSet<String>,
    /// A new volume or class may serve any claim.
    all_claims: bool,
    /// The volumes that no claim has, and those that name one, by its key.
    free: BTreeSet<String>,
    reserved: BTreeMap<String, BTreeSet<String>>,
}

impl Volumes {
    pub fn saved(&mut self, object: &Value) {
        let (key, holder) = (raw::key(object), &object["spec"]["claimRef"]);
        match raw::kind(object) {
            "Pod" if raw::is_active(object) && ephemeral(object).count() > 0 => _ = self.pods.insert(key),
            CLAIM if !storage::is_bound(object) => _ = self.claims.insert(key),
            VOLUME if holder.is_null() => {
                self.free.insert(key);
                self.all_claims = true;
            }
            VOLUME => {
                let claim = claim_key(object);
                self.free.remove(&key);
                self.reserved.entry(claim.clone()).or_default().insert(key);
                self.claims.insert(claim);
            }
            "StorageClass" => self.all_claims = true,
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
}

fn claim_key(volume: &Value) -> String {
    let holder = &volume["spec"]["claimRef"];
    format!("{}/{}", raw::text(&holder["namespace"]), raw::text(&holder["name"]))
}

pub fn reconcile(store: &mut Store) {
    while let Some(key) = store.volumes.pods.pop_first() {
        let claims: Vec<_> = store.get("Pod", &key).into_iter().flat_map(ephemeral_claims).collect();
        for claim in claims {
            if store.get(CLAIM, &raw::key(&claim)).is_none() {
                store.apply(claim);
            }
        }
    }
    if std::mem::take(&mut store.volumes.all_claims) {
        let keys: Vec<_> = store.scan(CLAIM).map(|claim| raw::key(&claim)).collect();
        store.volumes.claims.extend(keys);
    }
    while !store.volumes.stalled
        && let Some(key) = store.volumes.claims.pop_first()
    {
        if let Some(claim) = store.get(CLAIM, &key).filter(|claim| !storage::is_bound(claim)) {
            serve(store, claim.clone());
        }
    }
}

fn ephemeral(pod: &Value) -> impl Iterator<Item = (String, &Value)> {
    storage::claim_names(pod).filter_map(|(name, source)| Some((name, source.get("ephemeral")?)))
}

pub fn ephemeral_claims(pod: &Value) -> impl Iterator<Item = Value> {
    ephemeral(pod).map(|(name, source)| {
        let template = &source["volumeClaimTemplate"];
        let mut claim = storage::claim_from(template, raw::namespace(pod), &name);
        raw::set(&mut claim, "metadata.uid", format!("{}:{name}", raw::uid(pod)));
        raw::set(&mut claim, "metadata.ownerReferences", raw::owned_by_pod(pod));
        claim
    })
}

/// Collects the claims that a deleted pod owned.
pub fn pod_removed(store: &mut Store, pod: &Value) {
    for key in ephemeral_claims(pod).map(|claim| raw::key(&claim)) {
        store.remove_if_owned(CLAIM, &key, pod);
    }
}

/// Binds the claim if it can. One with no class first gets the default, and comes round again.
fn serve(store: &mut Store, mut claim: Value) {
    if claim["spec"]["storageClassName"].is_null()
        && storage::class_name(&claim).is_empty()
        && let Some(class) = default_class(store)
    {
        raw::set(&mut claim, "spec.storageClassName", raw::name(class));
        // With any other spec the class was not set, and the claim would come round for ever.
        if claim["spec"].is_object() {
            store.apply(claim);
        }
        return;
    }
    let Some(mut volume) = volume_for(store, &claim) else { return };
    let holder =
        json!({"namespace": raw::namespace(&claim), "name": raw::name(&claim), "uid": raw::uid(&claim)});
    raw::set(&mut volume, "spec.claimRef", holder);
    raw::set(&mut volume, "status.phase", "Bound");
    raw::set(&mut claim, "spec.volumeName", raw::name(&volume));
    raw::set(&mut claim, "status.phase", "Bound");
    raw::set_entry(&mut claim, "metadata.annotations", storage::BIND_COMPLETED, "yes");
    if storage::is_bound(&claim) {
        store.apply(volume);
        store.apply(claim);
    }
}

/// Of several, Kubernetes takes the newest, and then the first by name.
fn default_class(store: &Store) -> Option<&Value> {
    let marks =
        ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
    (store.list("StorageClass").map(|class| &**class))
        .filter(|class| marks.iter().any(|mark| class["metadata"]["annotations"][mark] == "true"))
        .min_by_key(|class| std::cmp::Reverse(raw::time(&class["metadata"]["creationTimestamp"])))
}

fn volume_for(store: &Store, claim: &Value) -> Option<Value> {
    if let Some(name) = storage::volume_name(claim) {
        let volume = store.get(VOLUME, name)?;
        let is_unclaimed = volume["spec"]["claimRef"].is_null() && suits(volume, claim);
        return (is_unclaimed || is_reserved_for(volume, claim)).then(|| volume.clone());
    }
    let volume = |name: &String| store.get(VOLUME, name);
    let mut reserved = store.volumes.reserved.get(&raw::key(claim)).into_iter().flatten().filter_map(volume);
    if let Some(volume) = reserved.find(|volume| is_reserved_for(volume, claim)) {
        return Some(volume.clone());
    }
    let class = store.get("StorageClass", storage::class_name(claim));
    if class.is_some_and(storage::waits_for_pod) {
        let node = store.get("Node", storage::selected_node(claim)?).unwrap_or(&Value::Null);
        return provisioner::provision(store, class?, claim, node);
    }
    let free = store.volumes.free.iter().filter_map(volume).filter(|volume| is_free_for(volume, claim));
    let smallest = free.min_by_key(|volume| storage::size(volume));
    smallest.cloned().or_else(|| provisioner::provision(store, class?, claim, &Value::Null))
}
