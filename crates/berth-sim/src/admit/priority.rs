//! The Priority admission plugin: sets a pod's priority and preemption policy from its PriorityClass.
//! Upstream: `plugin/pkg/admission/priority/admission.go`.

use std::collections::HashMap;

use berth_objects::raw;
use serde_json::Value;

use super::defaults::integer;

const PREEMPT: &str = "PreemptLowerPriority";

#[derive(Clone, Copy)]
struct Class {
    value: i32,
    policy: &'static str,
}

pub struct Classes {
    named: HashMap<String, Class>,
    global_default: Option<Class>,
}

impl Default for Classes {
    fn default() -> Self {
        let system = [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];
        let named = system.map(|(name, value)| (name.to_owned(), Class { value, policy: PREEMPT })).into();
        Self { named, global_default: None }
    }
}

impl Classes {
    pub fn learn(&mut self, object: &Value) -> Result<(), String> {
        let policy = match &object["preemptionPolicy"] {
            policy if policy.is_null() || policy == PREEMPT => PREEMPT,
            policy if policy == "Never" => "Never",
            policy => return Err(format!("preemptionPolicy: expected {PREEMPT} or Never, found {policy}")),
        };
        let class = Class { value: integer(object, "value")?.unwrap_or(0), policy };
        // Of several defaults, Kubernetes takes the lowest.
        if object["globalDefault"] == true && self.global_default.is_none_or(|old| class.value < old.value) {
            self.global_default = Some(class);
        }
        self.named.insert(raw::name(object).to_owned(), class);
        Ok(())
    }

    pub fn resolve(&self, pod: &mut Value) -> Result<(), String> {
        // A pod from a dump was admitted long ago, and its class need not be in the dump.
        if !pod["spec"]["priority"].is_null() {
            return Ok(());
        }
        let name = &pod["spec"]["priorityClassName"];
        let class = if name.is_null() || name == "" {
            self.global_default.unwrap_or(Class { value: 0, policy: PREEMPT })
        } else {
            let missing = || format!("spec.priorityClassName: no PriorityClass {name} in the input");
            *self.named.get(raw::text(name)).ok_or_else(missing)?
        };
        raw::set(pod, "spec.priority", class.value);
        raw::set_default(pod, "spec.preemptionPolicy", class.policy);
        Ok(())
    }
}
