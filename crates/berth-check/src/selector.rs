//! Label selectors, and the requirements that node selectors share with them.

use serde_json::Value;

use crate::raw;

/// An absent selector matches nothing, and an empty one everything.
pub fn matches(selector: &Value, labels: &Value) -> bool {
    !selector.is_null()
        && has_all(&selector["matchLabels"], labels)
        && raw::items(&selector["matchExpressions"]).iter().all(|requirement| meets(requirement, labels))
}

pub(crate) fn has_all(wanted: &Value, labels: &Value) -> bool {
    raw::entries(wanted).all(|(key, value)| labels[key] == *value)
}

/// A malformed requirement is met by nothing.
pub(crate) fn meets(requirement: &Value, labels: &Value) -> bool {
    let label = labels.get(raw::text(&requirement["key"]));
    let values = raw::items(&requirement["values"]);
    let listed = label.is_some_and(|label| values.contains(label));
    let number = |value: &Value| raw::text(value).parse::<i64>().ok();
    let order = || Some(number(label?)?.cmp(&number(values.first()?)?));
    match (raw::text(&requirement["operator"]), values.len()) {
        ("In", 1..) => listed,
        ("NotIn", 1..) => !listed,
        ("Exists", 0) => label.is_some(),
        ("DoesNotExist", 0) => label.is_none(),
        ("Gt", 1) => order().is_some_and(|order| order.is_gt()),
        ("Lt", 1) => order().is_some_and(|order| order.is_lt()),
        _ => false,
    }
}
