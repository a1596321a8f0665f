//! Translates between the store's JSON objects and the engine's changes and writes.

use std::sync::Arc;

use berth_core::{
    Change, Outcome, Time, Write,
    model::{FENCE_TAINT, Key, Kind, Status},
    protocol::{Eviction, PodRef},
};
use berth_objects::{claim_patch, conditions, decode, group_status, kinds, queue_status, raw};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    budgets, device_claims,
    store::{Store, WatchEvent},
    volumes,
};

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// Checks that an API server would accept the object. The message starts with the field at fault.
pub fn validate(object: &Value) -> Result<(), String> {
    let Some(kind) = kind(&raw::full_kind(object)) else {
        // Either the engine does not follow the kind, or it is a PodGroup of an unknown API.
        let known = kinds::watched().filter(|(_, it)| it.kind == raw::kind(object));
        let versions: Vec<_> = known.map(|(_, it)| it.api_version()).collect();
        if versions.is_empty() {
            return Ok(());
        }
        return Err(format!("apiVersion: expected one of {}", versions.join(", ")));
    };
    decode::object(kind, &object.to_string()).map_err(|error| error.to_string())?;
    match kind {
        Kind::Pod => validate_pod(object),
        Kind::PodDisruptionBudget => validate_budget(&object["spec"]),
        _ => Ok(()),
    }
}

fn validate_pod(pod: &Value) -> Result<(), String> {
    if raw::items(&pod["spec"]["containers"]).is_empty() {
        return Err("spec.containers: expected at least one container".into());
    }
    let sources = raw::items(&pod["spec"]["volumes"]).iter().enumerate();
    let ephemeral = sources.filter(|(_, source)| source.get("ephemeral").is_some());
    ephemeral.zip(volumes::ephemeral_claims(pod)).try_for_each(|((index, _), claim)| {
        validate(&claim)
            .map_err(|message| format!("spec.volumes[{index}].ephemeral.volumeClaimTemplate.{message}"))
    })
}

fn validate_budget(spec: &Value) -> Result<(), String> {
    let is_bad = |field: &&str| spec.get(field).is_some_and(|amount| budgets::pod_count(amount, 0).is_none());
    match ["minAvailable", "maxUnavailable"].into_iter().find(is_bad) {
        Some(field) => Err(format!("spec.{field}: expected a number of pods or a percentage")),
        None => Ok(()),
    }
}

pub(super) fn key(object: &Value) -> Key {
    Key::new(raw::namespace(object), raw::name(object))
}

/// Takes a [`raw::full_kind`].
fn kind(full_kind: &str) -> Option<Kind> {
    let (name, version) =
        full_kind.split_once('.').map_or((full_kind, None), |(name, rest)| (name, Some(rest)));
    let mut named = kinds::watched().filter(|(_, it)| it.kind == name);
    named.find(|(_, it)| version.is_none_or(|version| version == it.api_version())).map(|(kind, _)| kind)
}

pub fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_millisecond(time.as_millis()).unwrap_or(Timestamp::MAX)
}

/// `None` for an object that [`validate`] would have refused.
pub fn change(
    WatchEvent { object, json, deleted }: &WatchEvent,
    decoder: &decode::Decoder,
) -> Option<Change> {
    let kind = kind(&raw::full_kind(object))?;
    if *deleted {
        return Some(Change::Deleted { kind, key: key(object) });
    }
    decoder.object(kind, json.as_str()).ok().map(Change::Applied)
}

/// The change that tells the engine that a list has ended, and that it held these objects.
pub fn listed(name: &str, objects: &[Arc<Value>]) -> Option<Change> {
    Some(Change::Listed { kind: kind(name)?, keys: objects.iter().map(|object| key(object)).collect() })
}

/// Applies a write as the API server would.
pub fn apply(store: &mut Store, write: &Write) -> Outcome {
    match write {
        // A Binding checks neither that the node exists nor that the pod fits.
        Write::Bind { pod, node } => {
            let is_bindable = |pod: &Value| raw::is_pending(pod) && !raw::is_gated(pod);
            edit_pod(store, pod, is_bindable, |pod| {
                raw::set(pod, "spec.nodeName", node.as_str());
                raw::set_condition(pod, json!({"type": "PodScheduled", "status": "True"}));
            })
        }
        Write::Status { pod, resource_version, status, .. } => {
            let now = store.now();
            edit_pod(store, pod, is_at(resource_version), |pod| set_status(pod, status, now))
        }
        Write::Guest { pod, resource_version, hosts } => {
            edit_pod(store, pod, is_at(resource_version), |pod| {
                raw::set_condition(pod, conditions::guest(hosts))
            })
        }
        Write::Fence { node, instance, up } => {
            edit(store, "Node", node, |_| true, |node| set_fence(node, instance, *up))
        }
        Write::GroupStatus { kind, group, uid, phase } => {
            let status = group_status::patch(*kind, uid, *phase, store.now())["status"].take();
            let api = kinds::watched().find(|(known, _)| known == kind).map(|(_, it)| it.api_version());
            let (kind, is_same) =
                (format!("PodGroup.{}", api.unwrap_or_default()), |it: &Value| raw::uid(it) == uid);
            edit(store, &kind, &group.to_string(), is_same, |group| raw::set(group, "status", status))
        }
        Write::QueueStatus(report) => edit(
            store,
            "Queue",
            &report.name,
            |_| true,
            |queue| raw::set(queue, "status", queue_status::status(report)),
        ),
        Write::Evict(eviction) => evict(store, eviction),
        Write::BindVolume { volume, resource_version, claim, claim_uid, .. } => {
            let holder = json!({"namespace": claim.namespace, "name": claim.name, "uid": claim_uid});
            edit(store, volumes::PV, volume, is_at(resource_version), |volume| {
                raw::set(volume, "spec.claimRef", holder)
            })
        }
        Write::SelectNode { claim, resource_version, node } => {
            edit(store, volumes::PVC, &claim.to_string(), is_at(resource_version), |claim| {
                raw::set_entry(claim, "metadata.annotations", SELECTED_NODE, node.as_str());
            })
        }
        Write::CreateClaim { extended, .. }
            if store.get(device_claims::CLAIM, &extended.claim.key.to_string()).is_some() =>
        {
            Outcome::Conflict
        }
        Write::CreateClaim { pod, extended } => {
            let mut claim = claim_patch::extended_claim(pod, extended);
            raw::set(&mut claim, "metadata.uid", format!("{}-extended", pod.uid));
            store.apply(claim);
            Outcome::Done
        }
        Write::ClaimStatus { pod, extended } => edit_pod(
            store,
            pod,
            |_| true,
            |pod| raw::set(pod, "status.extendedResourceClaimStatus", claim_patch::extended_status(extended)),
        ),
        Write::DeviceClaim(write) => {
            let key = write.claim.to_string();
            let patch = |claim: &mut Value| device_claims::patch(claim, write);
            let outcome = edit(store, device_claims::CLAIM, &key, is_at(&write.resource_version), patch);
            if outcome == Outcome::Done {
                // The pod may have gone while the write was in flight.
                store.release_claim(&key);
            }
            outcome
        }
    }
}

/// Adds an instance's fence taint to a node, or removes it.
pub fn set_fence(node: &mut Value, instance: &str, up: bool) {
    let fence = json!({"key": FENCE_TAINT, "value": instance, "effect": "NoSchedule"});
    let mut taints = raw::items(&node["spec"]["taints"]).to_vec();
    taints.retain(|taint| *taint != fence);
    taints.extend(up.then_some(fence));
    raw::set(node, "spec.taints", taints);
}

fn evict(store: &mut Store, Eviction { victim, within_budget, grace_period, .. }: &Eviction) -> Outcome {
    let key = victim.key.to_string();
    if *within_budget
        && let Some(pod) = store.get("Pod", &key).filter(|pod| raw::uid(pod) == victim.uid)
        && let Some(refusal) = store.budgets.refusal(pod)
    {
        return Outcome::Refused(refusal.into());
    }
    let mark = json!({"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"});
    let outcome = edit_pod(store, victim, |_| true, |pod| raw::set_condition(pod, mark));
    if outcome == Outcome::Done {
        store.terminate_within(&key, grace_period.as_secs().try_into().unwrap_or(i64::MAX));
    }
    outcome
}

/// The precondition of a write that names a resource version.
fn is_at(version: &str) -> impl Fn(&Value) -> bool {
    move |object| object["metadata"]["resourceVersion"] == version
}

fn edit_pod(
    store: &mut Store,
    target: &PodRef,
    precondition: impl Fn(&Value) -> bool,
    change: impl FnOnce(&mut Value),
) -> Outcome {
    let precondition = |pod: &Value| raw::uid(pod) == target.uid && precondition(pod);
    edit(store, "Pod", &target.key.to_string(), precondition, change)
}

fn edit(
    store: &mut Store,
    kind: &str,
    key: &str,
    precondition: impl Fn(&Value) -> bool,
    change: impl FnOnce(&mut Value),
) -> Outcome {
    let Some(mut object) = store.get(kind, key).cloned() else { return Outcome::Gone };
    if !precondition(&object) {
        return Outcome::Conflict;
    }
    change(&mut object);
    store.apply(object);
    Outcome::Done
}

fn set_status(pod: &mut Value, status: &Status, now: Timestamp) {
    if let Some(condition) = &status.condition {
        let (reason, message) = (condition.reason.as_str(), condition.message.as_str());
        let since = raw::time(&raw::condition(pod, "PodScheduled")["lastTransitionTime"]).unwrap_or(now);
        let mut condition =
            json!({"type": "PodScheduled", "status": "False", "reason": reason, "message": message});
        raw::set(&mut condition, "lastTransitionTime", since.to_string());
        raw::set_condition(pod, condition);
    }
    if status.reserved_node_name.is_some() || !raw::condition(pod, conditions::RESERVED).is_null() {
        raw::set_condition(pod, conditions::reserved(status.reserved_node_name.as_ref()));
    }
    match &status.nominated_node_name {
        Some(node) => raw::set(pod, "status.nominatedNodeName", node.as_str()),
        None => raw::unset(pod, "status.nominatedNodeName"),
    }
}
