//! Objects as the configuration sees them: a node is in or out of the pool, and a pod is **charged** what
//! its profile's request rules would have it request, whether or not it passed the webhook.
//!
//! Only requests are taken from the rules. The kubelet sees the pod as it is stored, so a toleration
//! that the webhook would have added cannot be assumed.

use std::sync::{Arc, OnceLock};

use berth_core::{
    Config,
    config::RequestRules,
    model::{
        DaemonSetAllowance, Key, Kind, NodeSelectorTerm, Object, Operator, Pod, Quantity, Requirement, Shape,
    },
};
use berth_requests::{CLASS, Rules, Workload};
use serde::Deserialize;
use serde_json::Value;

pub use crate::wire::DecodeError;
use crate::{
    kinds::{self, Watched},
    wire::text_at,
};

/// Decodes an object as it is written. A [`Decoder`] also applies the configuration to it.
pub fn object(kind: Kind, json: &str) -> Result<Object, DecodeError> {
    let unwatched = || DecodeError { field: "kind".into(), problem: format!("{kind:?} is not watched") };
    (row(kind).ok_or_else(unwatched)?.decode)(kind, json)
}

/// The safe substitute for an object that cannot be decoded, such as a node that takes no pods or a budget
/// that allows no eviction. `None` if the object should count as absent.
pub fn stand_in(kind: Kind, json: &str, error: &DecodeError) -> Option<Object> {
    let build = row(kind)?.stand_in?;
    let object: Value = serde_json::from_str(json).ok()?;
    let key = Key::new(text_at(&object, "/metadata/namespace"), text_at(&object, "/metadata/name"));
    Some(build(&key, &object, error))
}

fn row(kind: Kind) -> Option<Watched> {
    kinds::collections().filter_map(|collection| collection.watched).find(|watched| watched.kind == kind)
}

/// Decodes objects for the profiles of one configuration.
pub struct Decoder {
    config: Config,
    /// For each profile, its rules. They are parsed for the first pod that needs them.
    tables: Vec<OnceLock<Result<Rules, String>>>,
}

impl Decoder {
    pub fn new(config: &Config) -> Self {
        Self { config: config.clone(), tables: config.profiles.iter().map(|_| OnceLock::new()).collect() }
    }

    pub fn object(&self, kind: Kind, json: &str) -> Result<Object, DecodeError> {
        let mut object = self::object(kind, json)?;
        match &mut object {
            Object::Node(node) => node.outside_pool = !self.config.node_selector.matches(&node.labels),
            Object::Pod(pod) => self.apply_request_rules(pod, json)?,
            _ => {}
        }
        Ok(object)
    }

    fn apply_request_rules(&self, pod: &mut Pod, json: &str) -> Result<(), DecodeError> {
        let Some((_, rules)) = self.rules(&pod.shape.scheduler_name) else { return Ok(()) };
        let raw: Value = serde_json::from_str(json)
            .map_err(|error| DecodeError { field: ".".into(), problem: error.to_string() })?;
        match self.charged(&raw) {
            Ok(Some(charged)) => {
                if let Object::Pod(charged) = object(Kind::Pod, &charged.to_string())? {
                    *pod = *charged;
                }
            }
            Err(why) if pod.node_name.is_none() => Arc::make_mut(&mut pod.shape).refused = Some(why.into()),
            // It is too late to refuse a pod that has a node.
            Ok(None) | Err(_) => {}
        }
        if let Ok(rules) = rules {
            constrain(pod, &raw, rules);
        }
        Ok(())
    }

    /// The pod with the requests that it is charged, if those are above its own, or why it is refused.
    pub fn charged(&self, pod: &Value) -> Result<Option<Value>, String> {
        let text = |part: &str, field: &str| pod[part][field].as_str().unwrap_or_default();
        let Some((settings, rules)) = self.rules(text("spec", "schedulerName")) else { return Ok(None) };
        let workload = Workload {
            kind: "Pod",
            namespace: text("metadata", "namespace"),
            name: text("metadata", "name"),
        };
        let adjusted = berth_requests::adjust(rules.as_ref()?, settings.bursting, &workload, pod)
            .map_err(|refusal| refusal.to_string())?;
        Ok(with_raised_requests(pod, &adjusted.template["spec"]))
    }

    /// What the pods of this scheduler name leave to DaemonSet pods.
    pub fn daemon_set_allowances(&self, scheduler_name: &str) -> Vec<DaemonSetAllowance> {
        self.rules(scheduler_name)
            .and_then(|(_, rules)| rules.as_ref().ok())
            .map(allowances)
            .unwrap_or_default()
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

/// Never lowers a request, since the kubelet goes by the real one. `None` if none is raised.
fn with_raised_requests(pod: &Value, adjusted: &Value) -> Option<Value> {
    let mut charged = pod.clone();
    let spec = charged.get_mut("spec")?;
    let mut raised = false;
    for list in ["initContainers", "containers"] {
        let containers = spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for (index, container) in containers.enumerate() {
            raised |= raise(container, &adjusted[list][index]);
        }
    }
    raised.then_some(charged)
}

/// Tells whether the container has changed.
fn raise(container: &mut Value, adjusted: &Value) -> bool {
    let quantity = |value: &Value| Quantity::deserialize(value).unwrap_or_default();
    let mut requests = container["resources"]["requests"].as_object().cloned().unwrap_or_default();
    let mut raised = false;
    for (resource, amount) in adjusted["resources"]["requests"].as_object().into_iter().flatten() {
        if quantity(amount) > requests.get(resource).map(quantity).unwrap_or_default() {
            requests.insert(resource.clone(), amount.clone());
            raised = true;
        }
    }
    if let Some(container) = container.as_object_mut().filter(|_| raised) {
        container.insert("resources".into(), serde_json::json!({"requests": requests}));
    }
    raised
}

/// What the rules mean for a pod beside its requests.
fn constrain(pod: &mut Pod, raw: &Value, rules: &Rules) {
    pod.extended_duration = berth_requests::has_extended_duration(raw).then(|| rules.extended_duration());
    if !pod.is_daemon() {
        let shape = Arc::make_mut(&mut pod.shape);
        shape.daemon_set_allowances = allowances(rules);
        prefer_general_purpose_nodes(shape);
    }
}

fn allowances(rules: &Rules) -> Vec<DaemonSetAllowance> {
    let allowance = |(accelerator, cpu, memory): (String, Quantity, Quantity)| DaemonSetAllowance {
        accelerator: accelerator.into(),
        cpu: cpu.millis(),
        memory: memory.units(),
    };
    rules.daemon_set_allowances().into_iter().map(allowance).collect()
}

/// With the least weight, so that the pod's own preferences come first.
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
