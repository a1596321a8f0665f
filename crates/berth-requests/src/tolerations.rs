//! Adds the tolerations that a pod needs on the nodes that it selects, and caps the grace period on Spot
//! nodes.

use serde_json::{Value, json};

use crate::{
    Change, Rule, Rules,
    pod::{ARCHITECTURE, CLASS, Pod, SPOT},
};

const KUBERNETES_GRACE_SECONDS: i64 = 30;

pub fn write(rules: &Rules, pod: &Pod, template: &mut Value) -> Vec<Change> {
    let missing = wanted(rules, pod).into_iter().filter(|&(key, value, _)| !tolerates(pod, key, value));
    let spec = &mut template["spec"];
    let mut changes: Vec<_> = missing.map(|(key, value, rule)| add(spec, key, value, rule)).collect();

    let longest = i64::from(rules.spot_grace_seconds);
    if pod.is_spot() && pod.grace_seconds.unwrap_or(KUBERNETES_GRACE_SECONDS) > longest {
        let field = "terminationGracePeriodSeconds";
        spec[field] = longest.into();
        changes.push(Change {
            container: None,
            field: field.into(),
            before: pod.grace_seconds.map(|seconds| seconds.to_string()),
            after: longest.to_string(),
            rules: vec![Rule::SPOT],
        });
    }
    changes
}

/// The keys and values of the `NoSchedule` taints that the pod must tolerate. `None` stands for any value.
fn wanted<'a>(rules: &'a Rules, pod: &Pod<'a>) -> Vec<(&'a str, Option<&'a str>, Rule)> {
    let (class, has_gpus) = (pod.selected(CLASS), pod.gpus() > 0);
    let is_ordinary = class.is_none() && !has_gpus;
    let selected = [
        (ARCHITECTURE, pod.selected(ARCHITECTURE).or(is_ordinary.then_some("amd64")), Rule::ARCHITECTURE),
        (CLASS, class, Rule::COMPUTE_CLASS),
        (SPOT, pod.is_spot().then_some("true"), Rule::SPOT),
    ];
    let gpu_taints = if has_gpus { &rules.gpu_taints[..] } else { &[] };
    let gpu = gpu_taints.iter().map(|key| (key.as_str(), None, Rule::GPU));
    selected.into_iter().filter(|(_, value, _)| value.is_some()).chain(gpu).collect()
}

fn tolerates(pod: &Pod, key: &str, value: Option<&str>) -> bool {
    pod.tolerations.iter().filter(|it| it.no_schedule).any(|it| match it.value {
        None => it.key == key || it.key.is_empty(),
        Some(_) => it.key == key && it.value == value,
    })
}

fn add(spec: &mut Value, key: &str, value: Option<&str>, rule: Rule) -> Change {
    let toleration = match value {
        Some(value) => json!({"key": key, "operator": "Equal", "value": value, "effect": "NoSchedule"}),
        None => json!({"key": key, "operator": "Exists", "effect": "NoSchedule"}),
    };
    match &mut spec["tolerations"] {
        Value::Array(tolerations) => tolerations.push(toleration),
        absent => *absent = json!([toleration]),
    }
    let after = value.map_or_else(|| key.to_owned(), |value| format!("{key}={value}"));
    Change { container: None, field: "tolerations".into(), before: None, after, rules: vec![rule] }
}
