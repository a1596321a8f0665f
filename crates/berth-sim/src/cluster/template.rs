//! Whether a manifest changes a workload's pod template, which starts a rollout.

use berth_core::model::Quantity;
use berth_objects::raw;
use serde_json::{Value, json};

use crate::{admit, typed};

/// The fields that the API server fills in, anywhere in a template. Upstream: `pkg/apis/core/v1/defaults.go`.
const DEFAULTS: [(&str, &str); 17] = [
    ("apiVersion", "v1"),
    ("defaultMode", "420"),
    ("divisor", "0"),
    ("dnsPolicy", "ClusterFirst"),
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

/// The fields in which `false` or 0 is the same as nothing. Any other is a pointer in Go, and the server stores its zero.
const OMITTED_IF_ZERO: [&str; 15] = [
    "failureThreshold",
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "initialDelaySeconds",
    "lun",
    "partition",
    "periodSeconds",
    "readOnly",
    "sslEnabled",
    "stdin",
    "stdinOnce",
    "successThreshold",
    "timeoutSeconds",
    "tty",
];

/// `kubectl rollout restart` writes this annotation, and a manifest without it leaves it as it is.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

/// The fields that a cluster has though no manifest wrote them, or spells in its own way.
const UNCOMPARED: [&str; 5] = ["creationTimestamp", "hostPort", RESTARTED_AT, "serviceAccount", "volumeMode"];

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
    let [last_restart, restart] =
        [old, new].map(|workload| raw::get(workload, "spec.template.metadata.annotations").get(RESTARTED_AT));
    let restarts = restart.is_some() && restart != last_restart;
    !is_held && (restarts || before != after || !schedules_alike(old, new))
}

/// The value of a field without defaults and empty values, and with each quantity as a number. `None` if nothing is left.
/// The `field` is empty for what the user has named, such as an annotation, and for an item of a list.
fn as_written(field: &str, value: &Value) -> Option<Value> {
    let written = match value {
        Value::Object(fields) => {
            let is_written = |name: &str| {
                !UNCOMPARED.contains(&name)
                    && (name != "imagePullPolicy" || value[name] != default_pull_policy(value))
            };
            let fields = fields.iter().filter(|(name, _)| is_written(name));
            let inner = |name| match field {
                "requests" | "limits" => "quantity",
                "annotations" | "labels" | "nodeSelector" => "",
                _ => name,
            };
            Value::from_iter(
                fields.filter_map(|(name, value)| Some((name, as_written(inner(name.as_str()), value)?))),
            )
        }
        Value::Array(items) => Value::from_iter(items.iter().filter_map(|item| as_written("", item))),
        _ => {
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            let quantity =
                text.parse::<Quantity>().ok().filter(|_| matches!(field, "quantity" | "sizeLimit"));
            let is_zero = (*value == false || *value == 0) && OMITTED_IF_ZERO.contains(&field);
            let is_empty = value.is_null() || is_zero || (*value == "" && !field.is_empty());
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
