//! Knative's `config-autoscaler` and `config-defaults`, as the gateway's settings.

use std::collections::BTreeMap;

use berth_gateway::settings::{Defaults, is_in_file};
use serde_json::{Map, Value};

use super::fields::Fields;

/// The operator's KnativeServing holds each ConfigMap under its name, with or without the prefix.
pub fn convert_operator(fields: &mut Fields, gateway: &mut Map<String, Value>) {
    fields.take("/metadata");
    for (name, pointer) in fields.children("/spec/config") {
        convert(fields, &pointer, &name, gateway);
    }
}

/// `data` points to the keys of the ConfigMap of this name.
pub fn convert(fields: &mut Fields, data: &str, name: &str, gateway: &mut Map<String, Value>) {
    fields.take("/metadata");
    fields.take(&format!("{data}/_example"));
    for (key, pointer) in fields.children(data) {
        let written = fields.get(&pointer);
        let text = written.as_str().map_or_else(|| written.to_string(), |text| text.trim().to_lowercase());
        let (key, text) = match (name.trim_start_matches("config-"), key.as_str()) {
            ("autoscaler", key) if is_in_file(key) => (key, text),
            ("defaults", key @ "container-concurrency") => (key, text),
            ("defaults", "revision-timeout-seconds") => ("request-timeout", text + "s"),
            ("defaults", "revision-idle-timeout-seconds") => ("idle-timeout", text + "s"),
            _ => continue,
        };
        fields.take(&pointer);
        let value: Value = serde_json::from_str(&text).unwrap_or(text.into());
        match Defaults::try_from(BTreeMap::from([(key.to_owned(), value.clone())])) {
            Ok(_) => _ = gateway.insert(key.into(), value),
            Err(problem) => fields.remark(&pointer, &format!("not carried over ({problem})")),
        }
    }
}
