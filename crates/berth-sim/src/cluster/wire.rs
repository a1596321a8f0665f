//! Between the store's raw objects and the engine's protocol.

use berth_core::model::{Key, Kind, Status};
use berth_core::{Change, Outcome, Time, Write};
use berth_kube::decode;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::budgets;
use super::store::{Event, Store};
use crate::raw;

/// Whether the object may enter a cluster. The message starts with the field at fault.
pub fn validate(object: &Value) -> Result<(), String> {
    let Some(kind) = kind(object) else { return Ok(()) };
    decode::object(kind, &object.to_string()).map_err(|error| error.to_string())?;
    let spec = &object["spec"];
    let is_bad = |field: &&str| spec.get(field).is_some_and(|amount| budgets::share(amount, 0).is_none());
    match kind {
        Kind::Pod if raw::items(&spec["containers"]).is_empty() => {
            Err("spec.containers: expected at least one container".into())
        }
        Kind::PodDisruptionBudget => match ["minAvailable", "maxUnavailable"].into_iter().find(is_bad) {
            Some(field) => Err(format!("spec.{field}: expected a number of pods or a percentage")),
            None => Ok(()),
        },
        _ => Ok(()),
    }
}

fn kind(object: &Value) -> Option<Kind> {
    decode::RESOURCES.iter().find(|resource| resource.name == raw::kind(object)).map(|resource| resource.kind)
}

pub fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_millisecond(time.as_millis()).unwrap_or(Timestamp::MAX)
}

/// `None` for an object that [`validate`] would have refused.
pub fn change(Event { object, deleted }: &Event) -> Option<Change> {
    let kind = kind(object)?;
    if *deleted {
        return Some(Change::Deleted { kind, key: Key::new(raw::namespace(object), raw::name(object)) });
    }
    decode::object(kind, &object.to_string()).ok().map(Change::Applied)
}

/// Applies a write as the API server would.
pub fn apply(store: &mut Store, write: &Write) -> Outcome {
    if let Write::DeviceClaim(write) = write {
        return super::device_claims::apply(store, write);
    }
    let (Write::Bind { pod: target, .. }
    | Write::Status { pod: target, .. }
    | Write::Evict { victim: target, .. }) = write
    else {
        return Outcome::Refused("the virtual cluster has no volume controller".into());
    };
    let key = target.key.to_string();
    let Some(mut pod) = store.get("Pod", &key).cloned() else { return Outcome::Gone };
    if raw::uid(&pod) != target.uid {
        return Outcome::Conflict;
    }
    match write {
        // A Binding checks neither that the node exists nor that the pod fits.
        Write::Bind { node, .. } if raw::is_pending(&pod) && !raw::is_gated(&pod) => {
            raw::set(&mut pod, "spec.nodeName", node.as_str());
            raw::set_condition(&mut pod, json!({"type": "PodScheduled", "status": "True"}));
            store.apply(pod);
        }
        Write::Status { resource_version, status, .. }
            if pod["metadata"]["resourceVersion"] == resource_version.as_str() =>
        {
            set_status(&mut pod, status);
            store.apply(pod);
        }
        Write::Evict { .. } => {
            let mark =
                json!({"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"});
            raw::set_condition(&mut pod, mark);
            store.apply(pod);
            store.terminate(&key);
        }
        _ => return Outcome::Conflict,
    }
    Outcome::Done
}

fn set_status(pod: &mut Value, status: &Status) {
    if let Some(condition) = &status.condition {
        let (reason, message) = (condition.reason.as_str(), condition.message.as_str());
        let condition =
            json!({"type": "PodScheduled", "status": "False", "reason": reason, "message": message});
        raw::set_condition(pod, condition);
    }
    match &status.nominated_node_name {
        Some(node) => raw::set(pod, "status.nominatedNodeName", node.as_str()),
        None => raw::unset(pod, "status.nominatedNodeName"),
    }
}
