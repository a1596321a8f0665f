//! The RuntimeClass admission plugin: gives a pod the overhead, node selector and tolerations of its class.
//! Upstream: `plugin/pkg/admission/runtimeclass/admission.go`.

use std::collections::HashMap;

use berth_objects::raw;
use serde_json::Value;

#[derive(Default)]
pub struct RuntimeClasses(HashMap<String, Value>);

impl RuntimeClasses {
    pub fn learn(&mut self, class: &Value) {
        self.0.insert(raw::name(class).to_owned(), class.clone());
    }

    /// A class that is not in the input adds nothing, since most classes only name a handler.
    pub fn apply(&self, pod: &mut Value) -> Result<(), String> {
        // A pod from a dump was admitted long ago, and its class may have changed since.
        let is_stored = pod["metadata"]["resourceVersion"].is_string();
        let Some(class) = self.0.get(raw::text(&pod["spec"]["runtimeClassName"])).filter(|_| !is_stored)
        else {
            return Ok(());
        };
        if let Some(overhead) = class["overhead"].get("podFixed") {
            raw::set_default(pod, "spec.overhead", overhead.clone());
        }
        for (key, value) in raw::entries(&class["scheduling"]["nodeSelector"]) {
            if pod["spec"]["nodeSelector"].get(key).is_some_and(|own| own != value) {
                let name = raw::name(class);
                return Err(format!("spec.nodeSelector.{key}: RuntimeClass {name} selects {value} instead"));
            }
            raw::set_entry(pod, "spec.nodeSelector", key, value.clone());
        }
        let added = raw::items(&class["scheduling"]["tolerations"]);
        if !added.is_empty() {
            let tolerations = [raw::items(&pod["spec"]["tolerations"]), added].concat();
            raw::set(pod, "spec.tolerations", tolerations);
        }
        Ok(())
    }
}
