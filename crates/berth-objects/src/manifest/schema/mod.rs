//! Each kind's fields, as listed in `fields.txt`. [`slim`] drops the fields that scheduling does not read,
//! and [`typos`] finds misspellings of those that it does.

mod fields;
mod identify;
pub mod snapshot;
mod spelling;
mod typos;

use serde_json::{Map, Value};

use self::fields::{Content, Role, Unlisted};
pub(super) use self::{
    fields::Type,
    identify::{type_of, type_of_items},
};
pub use self::{identify::is_read, typos::typos};

/// Keeps only the fields that are listed as read. Of an unknown kind, only the name is left.
/// A value of the wrong type stays, for the decoder to report.
pub fn slim(object: &mut Value) {
    if let Some(of) = type_of(object).or_else(|| fields::named("Other")) {
        slim_value(object, of);
    }
}

/// Whether [`slim`] keeps the field at this path in an object of this kind.
#[cfg(test)]
pub(crate) fn keeps(kind: &str, path: &[&str]) -> bool {
    let mut of = fields::named(kind);
    for name in path {
        // A field without a type is kept whole.
        let Some(outer) = of else { return true };
        let Some(field) = outer.fields.get(name).filter(|it| it.role != Role::Dropped) else { return false };
        of = field.inner();
    }
    true
}

fn slim_value(value: &mut Value, of: &Type) {
    match value {
        Value::Array(items) => {
            items.retain(|item| passes_filter(item, of));
            for item in items {
                slim_value(item, of);
            }
        }
        Value::Object(fields) => slim_fields(fields, of),
        _ => {}
    }
}

fn slim_fields(fields: &mut Map<String, Value>, of: &Type) {
    let mut is_needed = false;
    fields.retain(|name, value| match of.fields.get(name.as_str()) {
        _ if value.is_null() => false,
        None => of.unlisted == Unlisted::Amounts,
        Some(field) if field.role == Role::Dropped => false,
        Some(field) => {
            is_needed |= field.role != Role::KeptBesideOthers;
            if let Some(inner) = field.inner() {
                slim_value(value, inner);
            }
            true
        }
    });
    // An object with no field of interest is emptied and not removed, so that later items of its list keep
    // their indexes in messages.
    if !is_needed && of.unlisted != Unlisted::Amounts {
        fields.clear();
    }
}

fn passes_filter(item: &Value, of: &Type) -> bool {
    of.fields.iter().all(|(name, field)| match &field.content {
        Content::Filter(wanted) => item[name].as_str().is_none_or(|value| wanted.contains(&value)),
        _ => true,
    })
}
