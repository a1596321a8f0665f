//! From an object's JSON to the engine's model. Watches and files share this one decoder.

use berth_core::{
    Config,
    model::{Key, Kind, LabelSelector, Object},
};
use berth_requests::Charges;
use serde_json::Value;

pub use crate::wire::DecodeError;
use crate::{
    kinds::{self, Watched},
    wire::text_at,
};

/// Decodes an object as it is written. A [`Decoder`] also applies the configuration to it.
pub fn object(kind: Kind, json: &str) -> Result<Object, DecodeError> {
    let unwatched = || DecodeError { field: "kind".into(), problem: format!("{kind:?} is not watched") };
    (row(kind).ok_or_else(unwatched)?.decode)(kind, json)
}

/// The safe substitute for an object that cannot be decoded, such as a node that takes no pods or a budget
/// that allows no eviction. `None` if the object should count as absent.
pub fn stand_in(kind: Kind, json: &str, error: &DecodeError) -> Option<Object> {
    let build = row(kind)?.stand_in?;
    let object: Value = serde_json::from_str(json).ok()?;
    let key = Key::new(text_at(&object, "/metadata/namespace"), text_at(&object, "/metadata/name"));
    Some(build(&key, &object, error))
}

fn row(kind: Kind) -> Option<Watched> {
    kinds::collections().filter_map(|collection| collection.watched).find(|watched| watched.kind == kind)
}

/// Decodes objects as a configuration sees them: a node is in or out of the pool, a pod has the requests that
/// its profile charges, and a derived gang is enforced or not.
pub struct Decoder {
    node_selector: LabelSelector,
    derive_gangs: bool,
    pub charges: Charges,
}

impl Decoder {
    pub fn new(config: &Config) -> Self {
        Self {
            node_selector: config.node_selector.clone(),
            derive_gangs: config.derive_gangs,
            charges: Charges::new(config),
        }
    }

    pub fn object(&self, kind: Kind, json: &str) -> Result<Object, DecodeError> {
        let mut decoded = object(kind, json)?;
        match &mut decoded {
            Object::Node(node) => node.outside_pool = !self.node_selector.matches(&node.labels),
            Object::Pod(pod) if self.charges.apply_to(&pod.shape.scheduler_name) => {
                let raw: Value =
                    serde_json::from_str(json).map_err(|error| DecodeError::new(json, &error))?;
                let charged = self.charges.charged(&raw);
                if let Ok(Some(charged)) = &charged
                    && let Object::Pod(charged) = object(kind, &charged.to_string())?
                {
                    *pod = charged;
                }
                self.charges.constrain(pod, &raw, charged.err());
            }
            _ => {}
        }
        if let Object::Pod(pod) = &mut decoded
            && let Some(gang) = pod.gang.as_mut().filter(|gang| gang.workload.is_some())
        {
            gang.is_advisory &= !self.derive_gangs;
        }
        Ok(decoded)
    }
}
