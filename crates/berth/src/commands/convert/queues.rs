//! KAI's and Volcano's Queues.

use berth_core::model::Quantity;
use berth_objects::raw;
use serde::Deserialize;
use serde_json::{Value, json};

use super::fields::Fields;

const OPEN_TO_ALL: &str = "any namespace may use the queue, as before, and a pod that names no queue is in the first such \
    queue by name; replace namespaceSelector with the team's namespaces";

/// An empty Queue of the object's name.
pub fn named_like(fields: &mut Fields) -> Value {
    let name = fields.take("/metadata/name");
    let mut queue = queue(raw::text(&name));
    if let labels @ Value::Object(_) = fields.take("/metadata/labels") {
        queue["metadata"]["labels"] = labels;
    }
    queue
}

pub fn queue(name: &str) -> Value {
    json!({"apiVersion": "berth.dev/v1", "kind": "Queue", "metadata": {"name": name}, "spec": {}})
}

pub fn quantity(value: &Value) -> Option<Quantity> {
    Quantity::deserialize(value).ok().filter(|quantity| quantity.millis() >= 0)
}

/// Takes a weight that is a whole number, as berth's are.
pub fn take_weight(fields: &mut Fields, pointer: &str, queue: &mut Value) {
    let whole =
        |value: &Value| i32::try_from(quantity(value).filter(|it| it.millis() % 1000 == 0)?.units()).ok();
    if let Some(weight) = fields.take_if(pointer, whole) {
        queue["spec"]["weight"] = weight.into();
    }
}

pub fn take_parent(fields: &mut Fields, pointer: &str) -> Option<String> {
    fields.take_if(pointer, |name| name.as_str().map(str::to_owned)).filter(|name| !name.is_empty())
}

fn open_to_all(fields: &mut Fields, queue: &mut Value) {
    queue["spec"]["namespaceSelector"] = json!({});
    fields.remark("/spec", OPEN_TO_ALL);
}

/// KAI counts millicores, megabytes and GPUs. -1 is unlimited, and a limit that is left out is 0.
pub fn of_kai(fields: &mut Fields) -> Value {
    let mut queue = named_like(fields);
    if let Some(parent) = take_parent(fields, "/spec/parentQueue") {
        queue["spec"]["parent"] = parent.into();
    }
    take_weight(fields, "/spec/resources/gpu/overQuotaWeight", &mut queue);
    for (name, resource, unit) in
        [("gpu", "nvidia.com/gpu", ""), ("cpu", "cpu", "m"), ("memory", "memory", "M")]
    {
        let pointer = |field: &str| format!("/spec/resources/{name}/{field}");
        if !fields.get(&format!("/spec/resources/{name}")).is_object() {
            continue;
        }
        let weight = queue["spec"]["weight"].as_f64().unwrap_or(1.0);
        fields.take_if(&pointer("overQuotaWeight"), |own| (own.as_f64() == Some(weight)).then_some(()));
        if fields.get(&pointer("limit")).is_null() {
            fields.remark(
                &pointer("limit"),
                "left out, which KAI reads as 0, so the limit is 0; remove it for none",
            );
            queue["spec"]["limit"][resource] = "0".into();
        }
        for field in ["quota", "limit"] {
            match (fields.take_if(&pointer(field), Value::as_f64), field, name) {
                (Some(..0.0), "quota", "gpu") => {
                    fields.remark(&pointer(field), "berth has no unlimited quota; state a number")
                }
                // A quota of no CPU would make a borrower of every job, also of one within its quota of GPUs.
                (None | Some(..0.0), ..) | (Some(0.0), "quota", "cpu" | "memory") => {}
                (Some(amount), ..) => queue["spec"][field][resource] = format!("{amount}{unit}").into(),
            }
        }
    }
    open_to_all(fields, &mut queue);
    queue
}

/// `None` for Volcano's own `root`, which stands for the whole cluster.
pub fn of_volcano(fields: &mut Fields) -> Option<Value> {
    let mut queue = named_like(fields);
    if raw::name(&queue) == "root" {
        fields.take("/spec");
        fields.remark("/metadata/name", "skipped, since berth's tree needs no root");
        return None;
    }
    if let Some(parent) = take_parent(fields, "/spec/parent").filter(|parent| parent != "root") {
        queue["spec"]["parent"] = parent.into();
    }
    take_weight(fields, "/spec/weight", &mut queue);
    fields.take_if("/spec/reclaimable", |value| (*value == true).then_some(()));
    if !fields.children("/spec/guarantee/resource").is_empty() {
        fields.remark("/spec/guarantee", "becomes part of the quota, which berth lends while it is idle");
    }
    for (from, to) in
        [("/spec/guarantee/resource", "quota"), ("/spec/deserved", "quota"), ("/spec/capability", "limit")]
    {
        for (resource, pointer) in fields.children(from) {
            if let Some(amount) = fields.take_if(&pointer, |value| quantity(value).map(|_| value.clone()))
                && quantity(&amount) > quantity(&queue["spec"][to][&resource])
            {
                queue["spec"][to][resource] = amount;
            }
        }
    }
    open_to_all(fields, &mut queue);
    Some(queue)
}
