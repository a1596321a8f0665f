//! The JSON layout of each watched kind, and its conversion to the engine's model.
//!
//! These structs name only the fields that scheduling reads, and serde skips the rest. `ignored.txt` says why
//! each of the others may be skipped.

mod affinity;
mod annotations;
pub mod budget;
#[cfg(test)]
mod coverage;
pub mod device_claims;
pub mod devices;
mod error;
mod gang;
mod meta;
pub mod node;
pub mod pod;
pub mod pod_group;
#[cfg(test)]
pub mod probe;
pub mod queue;
pub mod selector;
pub mod storage;
mod topology;
mod unsupported;
pub mod volume;
mod volume_source;
pub mod workload;

use berth_core::model::{Key, Kind, Name, Object};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

pub use self::error::DecodeError;
use self::meta::Meta;

pub type Decode = fn(Kind, &str) -> Result<Object, DecodeError>;
/// Builds a safe substitute for an object that cannot be decoded.
pub type StandIn = fn(&Key, &Value, &DecodeError) -> Object;

/// The `metadata`, `spec` and `status` that most kinds consist of.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parts<Spec: Default, Status: Default = IgnoredAny> {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

/// An entry of `conditions` in a status.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: Name,
    status: Name,
}

/// An object in the layout of the API, which can be converted to the engine's model.
pub trait Wire: for<'de> Deserialize<'de> {
    const STAND_IN: Option<StandIn> = None;

    fn into_model(self, kind: Kind) -> Object;
}

pub fn decode<W: Wire>(kind: Kind, json: &str) -> Result<Object, DecodeError> {
    let wire: W = serde_json::from_str(json).map_err(|error| DecodeError::new(json, &error))?;
    Ok(wire.into_model(kind))
}

/// The first feature that is in use, given each feature's name and whether the object uses it.
fn first_used<T>(features: impl IntoIterator<Item = (T, bool)>) -> Option<T> {
    features.into_iter().find_map(|(feature, used)| used.then_some(feature))
}

fn non_empty(name: Name) -> Option<Name> {
    (!name.is_empty()).then_some(name)
}

/// The string at a JSON pointer, or an empty one.
pub fn text_at(object: &Value, pointer: &str) -> Name {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default().into()
}
