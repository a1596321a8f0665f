//! How the scheduler applies the rules. It counts, or **charges**, the requests that the rules would give a pod,
//! whether or not the pod passed the webhook.
//!
//! It takes no tolerations from the rules, because the kubelet admits the pod as it is stored.

use std::sync::{Arc, OnceLock};

use berth_core::{
    Config,
    config::RequestRules,
    model::{self, DaemonSetAllowance, NodeSelectorTerm, Operator, Quantity, Requirement, Shape},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Rules, Workload, adjust,
    pod::{CLASS, Pod},
    rules::Allowance,
};

/// The request rules of each profile of one configuration.
pub struct Charges {
    config: Config,
    /// The rules of each profile, in order. They are parsed when a pod first needs them.
    tables: Vec<OnceLock<Result<Rules, String>>>,
}

impl Charges {
    pub fn new(config: &Config) -> Self {
        Self { config: config.clone(), tables: config.profiles.iter().map(|_| OnceLock::new()).collect() }
    }

    pub fn apply_to(&self, scheduler_name: &str) -> bool {
        self.rules(scheduler_name).is_some()
    }

    /// The pod with the requests that it is charged, or `None` if the rules raise none. The error says why the
    /// rules refuse the pod.
    pub fn charged(&self, pod: &Value) -> Result<Option<Value>, String> {
        let text = |part: &str, field: &str| pod[part][field].as_str().unwrap_or_default();
        let Some((settings, rules)) = self.rules(text("spec", "schedulerName")) else { return Ok(None) };
        let workload = Workload {
            kind: "Pod",
            namespace: text("metadata", "namespace"),
            name: text("metadata", "name"),
        };
        let adjusted = adjust(rules.as_ref()?, settings.bursting, &workload, pod)
            .map_err(|refusal| refusal.to_string())?;
        Ok(with_raised_requests(pod, &adjusted.template["spec"]))
    }

    /// Gives a decoded pod the rest of what the rules imply: the `refusal` from [`Self::charged`], extended
    /// duration, the DaemonSet allowances and a preference for general-purpose nodes.
    pub fn constrain(&self, pod: &mut model::Pod, json: &Value, refusal: Option<String>) {
        // It is too late to refuse a pod that has a node.
        if let (Some(refusal), None) = (refusal, &pod.node_name) {
            Arc::make_mut(&mut pod.shape).refused = Some(refusal.into());
        }
        let Some((_, Ok(rules))) = self.rules(&pod.shape.scheduler_name) else { return };
        if Pod::read(&Workload { kind: "Pod", namespace: "", name: "" }, json)
            .is_ok_and(|it| it.has_extended_duration())
        {
            pod.extended_duration = Some(rules.extended_duration());
        }
        if !pod.is_daemon() {
            let shape = Arc::make_mut(&mut pod.shape);
            shape.daemon_set_allowances = self.daemon_set_allowances(&shape.scheduler_name);
            prefer_general_purpose_nodes(shape);
        }
    }

    /// The room that pods of this scheduler name must leave for DaemonSet pods.
    pub fn daemon_set_allowances(&self, scheduler_name: &str) -> Vec<DaemonSetAllowance> {
        let Some((_, Ok(rules))) = self.rules(scheduler_name) else { return Vec::new() };
        let allowance = |(accelerator, Allowance { cpu, memory }): (&str, _)| DaemonSetAllowance {
            accelerator: accelerator.into(),
            cpu: cpu.0.millis(),
            memory: memory.0.units(),
        };
        rules.daemon_set_allowances().map(allowance).collect()
    }

    /// `None` if no profile applies request rules to the pods of this scheduler name.
    fn rules(&self, scheduler_name: &str) -> Option<(&RequestRules, &Result<Rules, String>)> {
        let profile = self.config.profile(scheduler_name)?;
        let settings = profile.request_rules.as_ref()?;
        let index = self.config.profiles.iter().position(|other| std::ptr::eq(other, profile))?;
        let parse = || {
            Rules::configured(settings)
                .map_err(|error| format!("berth could not read the request rules: {error}"))
        };
        Some((settings, self.tables[index].get_or_init(parse)))
    }
}

/// Copies the adjusted requests that exceed the pod's own. None is lowered, since the kubelet counts the real one.
fn with_raised_requests(pod: &Value, adjusted: &Value) -> Option<Value> {
    let quantity = |value: &Value| Quantity::deserialize(value).unwrap_or_default();
    let mut charged = None;
    for list in ["initContainers", "containers"] {
        for (index, container) in adjusted[list].as_array().into_iter().flatten().enumerate() {
            let own = &pod["spec"][list][index]["resources"]["requests"];
            let requests = container["resources"]["requests"].as_object().into_iter().flatten();
            let raised: Vec<_> =
                requests.filter(|(name, amount)| quantity(amount) > quantity(&own[name])).collect();
            if !raised.is_empty() {
                // `adjust` has checked the type of each step of these paths.
                let mut requests = own.clone();
                for (name, amount) in raised {
                    requests[name] = amount.clone();
                }
                charged.get_or_insert_with(|| pod.clone())["spec"][list][index]["resources"] =
                    json!({"requests": requests});
            }
        }
    }
    charged
}

/// Adds a preferred term of the lowest weight, so that the pod's own preferences come first.
fn prefer_general_purpose_nodes(shape: &mut Shape) {
    let required = shape.required_node_affinity.iter().flat_map(|affinity| affinity.terms());
    let preferred = shape.preferred_node_affinity.iter().map(|(_, term)| term);
    let in_affinity =
        required.chain(preferred).flat_map(|term| &term.match_expressions).any(|it| it.key == CLASS);
    if !in_affinity && shape.node_selector.get(CLASS).is_none() {
        let no_class =
            Requirement { key: CLASS.into(), operator: Operator::DoesNotExist, values: Vec::new() };
        let term = NodeSelectorTerm { match_expressions: vec![no_class], match_fields: Vec::new() };
        shape.preferred_node_affinity.push((1, term));
    }
}
