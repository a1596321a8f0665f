//! Tells from an object's `kind` and API group which type of `fields.txt` describes it.

use serde_json::{Value, json};

use super::{
    fields::{self, Type},
    snapshot,
};
use crate::{
    kinds,
    raw::{self, group},
};

/// Whether a simulation has any use for the object.
pub fn is_read(object: &Value) -> bool {
    let group = group(object);
    kinds::collections().any(|it| it.kind == raw::kind(object) && group.is_none_or(|name| name == it.group))
}

/// Whether the object is a custom resource, which may reuse the name of a built-in kind such as `Job`. The
/// group of a CRD always has a dot.
pub fn is_custom(object: &Value) -> bool {
    group(object).is_some_and(|name| name.contains('.') && kinds::collections().all(|it| it.group != name))
}

/// `None` for an unknown kind, and for another project's kind of the same name.
pub fn type_of(object: &Value) -> Option<&'static Type> {
    let is_known =
        is_read(object) || snapshot::is_header(object) || !group(object).unwrap_or("").contains('.');
    fields::named(raw::kind(object)).filter(|of| of.is_kind && is_known)
}

/// The type of the items of a typed list, such as `PodList`.
pub fn type_of_items(list: &Value) -> Option<&'static Type> {
    let kind = raw::kind(list).strip_suffix("List")?;
    type_of(&json!({"kind": kind, "apiVersion": list.get("apiVersion")?}))
}
