//! The conditions that berth gives pods. A condition, unlike an annotation, is out of reach of a tenant's `edit` role. Its
//! `reason` has what a later leader reads back, since snapshots drop messages.

use berth_core::model::Name;
use serde_json::{Value, json};

pub const GUEST: &str = "berth.dev/Guest";
pub const RESERVED: &str = "berth.dev/RoomReserved";

/// `hosts` are the UIDs of the pods whose reserved room it uses.
pub fn guest(hosts: &[Name]) -> Value {
    let message =
        "the pod was given room that is reserved for another job, and is evicted if that lets the job start";
    condition(GUEST, &hosts.join(","), message)
}

pub fn reserved(node: Option<&Name>) -> Value {
    condition(
        RESERVED,
        node.map_or("", Name::as_str),
        "room was reserved for the pod on this node while it waited",
    )
}

fn condition(r#type: &str, reason: &str, message: &str) -> Value {
    let (status, message) = if reason.is_empty() { ("False", "") } else { ("True", message) };
    json!({"type": r#type, "status": status, "reason": reason, "message": message})
}
