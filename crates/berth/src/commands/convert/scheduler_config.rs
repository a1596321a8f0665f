//! A KubeSchedulerConfiguration of any version, as berth's profiles.

use berth_objects::raw;
use serde_json::{Value, json};

use super::fields::Fields;

const PREEMPTION: &str = "DefaultPreemption";

pub fn convert(fields: &mut Fields) -> Vec<Value> {
    let is_disabled = fields.take_if("/disablePreemption", Value::as_bool) == Some(true);
    let mut profiles: Vec<_> = fields.children("/profiles").into_iter().map(|(_, pointer)| pointer).collect();
    // Before v1alpha2, the file itself was the only profile.
    if profiles.is_empty() {
        profiles.push(String::new());
    }
    let convert = |at: &String| {
        let mut profile = json!({"schedulerName": scheduler_name(fields, at)});
        if !has_preemption(fields, at) || is_disabled {
            profile["preemption"] = json!({"enabled": false});
        }
        if let Some(placement) = placement(fields, at) {
            profile["placement"] = placement.into();
        }
        profile
    };
    profiles.iter().map(convert).collect()
}

/// With kube-scheduler's own name, both would take the same pods.
fn scheduler_name(fields: &mut Fields, profile: &str) -> String {
    let pointer = format!("{profile}/schedulerName");
    match fields.take(&pointer).as_str() {
        None => "berth".into(),
        Some("default-scheduler") => {
            fields.remark(
                &pointer,
                "default-scheduler has become berth, since berth runs beside kube-scheduler",
            );
            "berth".into()
        }
        Some(name) => name.into(),
    }
}

/// An extension point's own lists override those of `multiPoint`, and in each `enabled` overrides `disabled`.
fn has_preemption(fields: &mut Fields, profile: &str) -> bool {
    let mut is_enabled = true;
    for point in ["multiPoint", "postFilter"] {
        let list = |name| format!("{profile}/plugins/{point}/{name}");
        let has_wildcard =
            raw::items(fields.get(&list("disabled"))).iter().any(|plugin| plugin["name"] == "*");
        // Under `multiPoint` the wildcard also turns off plugins that berth cannot, so it is still reported.
        if point == "postFilter" {
            take_plugin(fields, &list("disabled"), "*");
        }
        is_enabled &= !(take_plugin(fields, &list("disabled"), PREEMPTION) || has_wildcard);
        is_enabled |= take_plugin(fields, &list("enabled"), PREEMPTION);
    }
    is_enabled
}

fn placement(fields: &mut Fields, profile: &str) -> Option<&'static str> {
    // Until v1beta2, each strategy was a plugin of its own.
    let scores = |name| format!("{profile}/plugins/score/{name}");
    let mut placement =
        take_plugin(fields, &scores("enabled"), "NodeResourcesLeastAllocated").then_some("spread");
    if take_plugin(fields, &scores("enabled"), "NodeResourcesMostAllocated") {
        take_plugin(fields, &scores("disabled"), "NodeResourcesLeastAllocated");
        placement = Some("pack");
    }
    for (_, plugin) in fields.children(&format!("{profile}/pluginConfig")) {
        let name = fields.take(&format!("{plugin}/name"));
        ["apiVersion", "kind"].iter().for_each(|field| _ = fields.take(&format!("{plugin}/args/{field}")));
        if name == "NodeResourcesFit" {
            placement = strategy(fields, &format!("{plugin}/args/scoringStrategy")).or(placement);
        } else if !fields.children(&format!("{plugin}/args")).is_empty() {
            fields.remark(&plugin, &format!("berth has no settings for the plugin {name}"));
        }
    }
    placement
}

/// Of a `RequestedToCapacityRatio`, only the direction is carried over, and its shape is reported.
fn strategy(fields: &mut Fields, at: &str) -> Option<&'static str> {
    let shape = raw::items(fields.get(&format!("{at}/requestedToCapacityRatio/shape")));
    let [first, last] =
        [shape.first(), shape.last()].map(|point| point.and_then(|point| point["score"].as_i64()));
    fields.take_if(&format!("{at}/type"), |name| match name.as_str()? {
        "MostAllocated" => Some("pack"),
        "RequestedToCapacityRatio" if first < last => Some("pack"),
        "LeastAllocated" | "RequestedToCapacityRatio" => Some("spread"),
        _ => None,
    })
}

/// Takes a plugin's name out of a list, and returns whether it was there.
fn take_plugin(fields: &mut Fields, list: &str, name: &str) -> bool {
    let plugins = fields.children(list);
    let take = |(_, plugin): &(_, String)| {
        fields.take_if(&format!("{plugin}/name"), |it| (it == name).then_some(()))
    };
    plugins.iter().filter_map(take).count() > 0
}
