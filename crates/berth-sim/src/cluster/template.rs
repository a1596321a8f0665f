//! Whether a manifest changes a workload's pod template, which starts a rollout.

use berth_core::model::Quantity;
use berth_objects::raw;
use serde_json::{Value, json};

use crate::{admit, typed};

/// The fields that the API server fills in, anywhere in a template. Upstream: `pkg/apis/core/v1/defaults.go`.
const DEFAULTS: [(&str, &str); 18] = [
    ("apiVersion", "v1"),
    ("defaultMode", "420"),
    ("divisor", "0"),
    ("dnsPolicy", "ClusterFirst"),
    ("enableServiceLinks", "true"),
    ("expirationSeconds", "3600"),
    ("failureThreshold", "3"),
    ("path", "/"),
    ("periodSeconds", "10"),
    ("protocol", "TCP"),
    ("restartPolicy", "Always"),
    ("schedulerName", "default-scheduler"),
    ("scheme", "HTTP"),
    ("successThreshold", "1"),
    ("terminationGracePeriodSeconds", "30"),
    ("terminationMessagePath", "/dev/termination-log"),
    ("terminationMessagePolicy", "File"),
    ("timeoutSeconds", "1"),
];

/// The fields that a cluster has though no manifest wrote them, or spells in its own way.
const UNCOMPARED: [&str; 5] =
    ["creationTimestamp", "hostPort", "kubectl.kubernetes.io/restartedAt", "serviceAccount", "volumeMode"];

/// Compares decoded pods, so that the API server's defaults and spellings make no difference.
pub fn schedules_alike(old: &Value, new: &Value) -> bool {
    let decoded = |workload: &Value| {
        let mut pod = json!({"kind": "Pod", "metadata": {"namespace": "any", "name": "any"}});
        raw::overlay(&mut pod, &workload["spec"]["template"]);
        admit::apply_defaults(&mut pod);
        Some((typed::pod(&pod)?, raw::text(&pod["spec"]["priorityClassName"]).to_owned()))
    };
    decoded(old).zip(decoded(new)).is_some_and(|((old, old_class), (new, new_class))| {
        old.schedules_like(&new)
            && (old.gang, old.grace_period, old_class) == (new.gang, new.grace_period, new_class)
    })
}

/// Whether the workload replaces its pods. A change to any field does that, such as to `args` or an annotation.
pub fn rolls_out(old: &Value, new: &Value) -> bool {
    let is_held = new["spec"]["paused"] == true || new["spec"]["updateStrategy"]["type"] == "OnDelete";
    let [before, after] = [old, new].map(|workload| as_written("", &workload["spec"]["template"]));
    !is_held && (before != after || !schedules_alike(old, new))
}

/// The value of a field without defaults and empty values, and with each quantity as a number. `None` if nothing is left.
fn as_written(field: &str, value: &Value) -> Option<Value> {
    let written = match value {
        Value::Object(fields) => {
            let is_written = |name: &str| {
                !UNCOMPARED.contains(&name)
                    && (name != "imagePullPolicy" || value[name] != default_pull_policy(value))
            };
            let fields = fields.iter().filter(|(name, _)| is_written(name));
            // The keys of an amount are the names of resources, so its entries go by the name of the amount.
            let inner = |name| if matches!(field, "requests" | "limits") { "quantity" } else { name };
            Value::from_iter(
                fields.filter_map(|(name, value)| Some((name, as_written(inner(name.as_str()), value)?))),
            )
        }
        Value::Array(items) => Value::from_iter(items.iter().filter_map(|item| as_written("", item))),
        _ => {
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            let quantity =
                text.parse::<Quantity>().ok().filter(|_| matches!(field, "quantity" | "sizeLimit"));
            let is_empty = value.is_null() || *value == false || *value == 0 || *value == "";
            return (!is_empty && !DEFAULTS.contains(&(field, &text)))
                .then(|| quantity.map_or(text, |it| it.millis().to_string()).into());
        }
    };
    Some(written).filter(|it| raw::entries(it).next().is_some() || !raw::items(it).is_empty())
}

fn default_pull_policy(container: &Value) -> &'static str {
    let image = raw::text(&container["image"]);
    let is_tagged = image.rfind(':') > image.rfind('/');
    if is_tagged && !image.ends_with(":latest") { "IfNotPresent" } else { "Always" }
}
