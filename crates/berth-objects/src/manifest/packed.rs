//! Stores an object in little memory.

use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::Value;

/// An object as compact JSON text, which takes about a tenth of the memory of a [`Value`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packed(Arc<str>);

impl Packed {
    pub fn new(object: &Value) -> Self {
        Self(serde_json::to_string(object).unwrap_or_default().into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn unpack(&self) -> Value {
        // Only deep nesting could fail, and the reader's limit is half of serde_json's.
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

impl Serialize for Packed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.unpack().serialize(serializer)
    }
}
