//! `matchLabelKeys` and `mismatchLabelKeys`, which the API server merges into the label selector.

use berth_objects::raw;
use serde_json::{Value, json};

pub fn merge(pod: &mut Value) {
    let labels = raw::labels(pod).clone();
    let Some(spec) = pod.get_mut("spec") else { return };
    let merge = |term: &mut Value| merge_term(term, &labels);
    raw::items_mut(spec, "topologySpreadConstraints").for_each(merge);
    for kind in ["/affinity/podAffinity", "/affinity/podAntiAffinity"] {
        let Some(rules) = spec.pointer_mut(kind) else { continue };
        raw::items_mut(rules, "requiredDuringSchedulingIgnoredDuringExecution").for_each(merge);
        raw::items_mut(rules, "preferredDuringSchedulingIgnoredDuringExecution")
            .filter_map(|weighted| weighted.get_mut("podAffinityTerm"))
            .for_each(merge);
    }
}

fn merge_term(term: &mut Value, labels: &Value) {
    // An absent selector matches nothing, whatever the keys.
    if term["labelSelector"].is_null() {
        return;
    }
    for (field, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
        for key in raw::items(&term[field]).to_vec() {
            let Some(value) = labels.get(raw::text(&key)) else { continue };
            raw::set_default(term, "labelSelector.matchExpressions", json!([]));
            let Some(Value::Array(all)) = term.pointer_mut("/labelSelector/matchExpressions") else { return };
            // A pod from a dump had its keys merged when it was created.
            if !all.iter().any(|old| old["key"] == key && old["operator"] == operator) {
                all.push(json!({"key": key, "operator": operator, "values": [value]}));
            }
        }
    }
}
