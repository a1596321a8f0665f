//! Delivers the items of a list one by one, so that only one is in memory at a time.

use serde_json::Value;

use super::{
    packed::Packed,
    walk::{Locations, Parsed},
};
use crate::raw;

/// The items without a kind, which wait for the list's own.
#[derive(Default)]
pub struct Items(Vec<(Packed, Locations)>);

pub fn is_list(object: &Value) -> bool {
    let (kind, items) = (raw::kind(object), &object["items"]);
    kind.ends_with("List") && items.is_array() || kind == "List" && items.is_null()
}

/// For an object that has been read in part. kubectl writes `items` before the list's `kind`.
pub fn may_be_list(kind: &Value) -> bool {
    kind.is_null() || raw::text(kind).ends_with("List")
}

impl Items {
    /// Delivers an item as soon as its kind is known. `list` has the fields that came before the items, and is null for a
    /// bare array.
    pub fn add(&mut self, item: Parsed, list: &Value, deliver: &mut dyn FnMut(Parsed)) {
        let is_described = list.is_null() || list.get("kind").and(list.get("apiVersion")).is_some();
        if is_described || !raw::kind(&item.object).is_empty() {
            deliver(typed(item, list));
        } else {
            self.0.push((Packed::new(&item.object), item.locations));
        }
    }

    pub fn finish(self, list: &Value, deliver: &mut dyn FnMut(Parsed)) {
        self.into_untyped().for_each(|item| deliver(typed(item, list)));
    }

    pub fn into_untyped(self) -> impl Iterator<Item = Parsed> {
        self.0.into_iter().map(|(item, locations)| Parsed { object: item.unpack(), locations })
    }
}

/// The API server leaves the type out of the items of a typed list, such as `PodList`.
fn typed(mut item: Parsed, list: &Value) -> Parsed {
    if let Some(kind) = raw::kind(list).strip_suffix("List").filter(|kind| !kind.is_empty()) {
        raw::set_default(&mut item.object, "kind", kind);
        raw::set_default(&mut item.object, "apiVersion", raw::text(&list["apiVersion"]));
    }
    item
}
