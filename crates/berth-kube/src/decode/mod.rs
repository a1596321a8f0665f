//! From an object's JSON to the engine's model. Watches and files share this one decoder.
//!
//! The structs in these files name only the fields that scheduling reads, and serde skips the rest.

mod budget;
mod meta;
mod node;
mod pod;

use berth_core::model::{Key, Kind, Name, Object};
use serde::Deserialize;

use self::meta::Meta;

/// Where the API serves a kind.
#[derive(Clone, Copy, Debug)]
pub struct Resource {
    pub kind: Kind,
    pub name: &'static str,
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

const fn namespaced(kind: Kind, name: &'static str, group: &'static str, plural: &'static str) -> Resource {
    Resource { kind, name, group, version: "v1", plural, namespaced: true }
}

const fn cluster_wide(kind: Kind, name: &'static str, group: &'static str, plural: &'static str) -> Resource {
    Resource { namespaced: false, ..namespaced(kind, name, group, plural) }
}

/// Every kind that the engine follows.
pub const RESOURCES: &[Resource] = &[
    cluster_wide(Kind::Node, "Node", "", "nodes"),
    namespaced(Kind::Pod, "Pod", "", "pods"),
    namespaced(Kind::PodDisruptionBudget, "PodDisruptionBudget", "policy", "poddisruptionbudgets"),
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct DecodeError {
    pub field: String,
    pub problem: String,
}

pub fn object(kind: Kind, json: &str) -> Result<Object, DecodeError> {
    match kind {
        Kind::Node => convert::<node::Node>(json),
        Kind::Pod => convert::<pod::Pod>(json),
        Kind::PodDisruptionBudget => convert::<budget::Budget>(json),
    }
}

/// The safe stand-in for an object that cannot be decoded: a node that takes no pods, a pod whose
/// needs are unknown, a budget that allows nothing.
pub fn stand_in(kind: Kind, json: &str, error: &DecodeError) -> Option<Object> {
    let value: serde_json::Value = serde_json::from_str(json).ok()?;
    let text =
        |pointer| Name::from(value.pointer(pointer).and_then(|text| text.as_str()).unwrap_or_default());
    let key = Key::new(text("/metadata/namespace"), text("/metadata/name"));
    Some(match kind {
        Kind::Node => node::stand_in(&key),
        Kind::Pod => pod::stand_in(&key, text, error),
        Kind::PodDisruptionBudget => budget::stand_in(&key),
    })
}

/// An object as the API writes it.
trait Wire: for<'de> Deserialize<'de> {
    fn into_model(self) -> Object;
}

fn convert<W: Wire>(json: &str) -> Result<Object, DecodeError> {
    serde_json::from_str(json).or_else(|_| parse_with_path(json)).map(W::into_model)
}

/// Tracking the path is slow, so it is done only for an object that has failed.
fn parse_with_path<W: Wire>(json: &str) -> Result<W, DecodeError> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
        let problem = error.inner().to_string();
        // The position is within JSON that the user has never seen.
        let problem = problem.rsplit_once(" at line ").map_or(&*problem, |(text, _)| text).to_owned();
        DecodeError { field: error.path().to_string(), problem }
    })
}
