//! The stored objects. The controllers read them here, and return their writes to the store.

use std::{cell::OnceCell, collections::BTreeMap, sync::Arc};

use berth_objects::{manifest::Packed, raw};
use serde_json::Value;

/// An object stays packed until it is read, which most pods of a large cluster never are.
struct Stored {
    packed: Packed,
    unpacked: OnceCell<Arc<Value>>,
}

impl Stored {
    fn value(&self) -> &Arc<Value> {
        self.unpacked.get_or_init(|| Arc::new(self.packed.unpack()))
    }
}

/// Indexed by [`raw::full_kind`], then by [`raw::key`].
#[derive(Default)]
pub struct Objects(BTreeMap<String, BTreeMap<String, Stored>>);

impl Objects {
    pub fn get(&self, kind: &str, key: &str) -> Option<&Value> {
        Some(self.0.get(kind)?.get(key)?.value())
    }

    /// Leaves every object of the kind unpacked. For a large cluster's pods, use [`scan`](Self::scan).
    pub fn list(&self, kind: &str) -> impl Iterator<Item = &Arc<Value>> + use<'_> {
        self.stored(kind).map(Stored::value)
    }

    /// Unpacks a copy of each object in turn.
    pub fn scan(&self, kind: &str) -> impl Iterator<Item = Value> + use<'_> {
        self.stored(kind).map(|stored| stored.packed.unpack())
    }

    fn stored(&self, kind: &str) -> impl Iterator<Item = &Stored> + use<'_> {
        self.0.get(kind).into_iter().flat_map(BTreeMap::values)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Packed> {
        self.0.values().flat_map(BTreeMap::values).map(|stored| &stored.packed)
    }

    /// Returns the object that this one replaces.
    pub(super) fn insert(&mut self, object: &Value, packed: Packed) -> Option<Arc<Value>> {
        let of_kind = self.0.entry(raw::full_kind(object)).or_default();
        Some(of_kind.insert(raw::key(object), Stored { packed, unpacked: OnceCell::new() })?.value().clone())
    }

    pub(super) fn take(&mut self, kind: &str, key: &str) -> Option<Arc<Value>> {
        Some(self.0.get_mut(kind)?.remove(key)?.value().clone())
    }
}
