//! A snapshot's header: its first object, which gives its format and when it was taken.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::raw;

const GROUP: &str = "berth.dev";
const API_VERSION: &str = "berth.dev/v1";
pub const KIND: &str = "Snapshot";

/// `taken_at` is `None` for a snapshot made from a plain dump, whose time is unknown.
pub fn header(taken_at: Option<Timestamp>) -> Value {
    let mut header = json!({"apiVersion": API_VERSION, "kind": KIND});
    if let Some(time) = taken_at {
        raw::set(&mut header, "takenAt", time.to_string());
    }
    header
}

/// The last object of a snapshot that failed half way. Every reader reports it as a problem.
pub fn unfinished() -> Value {
    json!({"apiVersion": API_VERSION, "kind": KIND, "unfinished": true})
}

pub fn is_header(object: &Value) -> bool {
    raw::kind(object) == KIND && raw::group(object) == Some(GROUP)
}

/// `None` for any object but a header.
pub fn taken_at(object: &Value) -> Option<Timestamp> {
    if is_header(object) { raw::time(&object["takenAt"]) } else { None }
}

/// The field that makes a header unusable, and why.
pub(super) fn fault(header: &Value) -> Option<String> {
    if header["apiVersion"] != API_VERSION {
        return Some(format!("apiVersion: this berth reads snapshots of format {API_VERSION} only"));
    }
    if header["unfinished"] == true {
        return Some("unfinished: the snapshot failed half way, and lacks objects; take another".into());
    }
    let is_unreadable = !header["takenAt"].is_null() && taken_at(header).is_none();
    is_unreadable.then(|| "takenAt: expected a time such as 2026-01-31T12:00:00Z".into())
}
