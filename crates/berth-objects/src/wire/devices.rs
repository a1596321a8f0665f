//! DeviceClasses, ResourceSlices and DeviceTaintRules.

use std::collections::BTreeMap;

use berth_core::model::{
    Effect, Key, Kind, Name, NodeSelector, Object, Quantity, Taint, devices as model,
    devices::{Attribute, BindingConditions, Counters, Opaque, PoolId, Reach, qualify},
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{DecodeError, Parts, StandIn, Wire, first_used, meta::time};

pub type Class = Parts<ClassSpec>;
pub type Slice = Parts<SliceSpec>;
pub type TaintRule = Parts<TaintRuleSpec>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClassSpec {
    extended_resource_name: Option<Name>,
    selectors: Vec<Selector>,
    config: Vec<Config>,
}

/// CEL is the only kind of selector, and one of any other kind fails to decode.
#[derive(Deserialize)]
pub struct Selector {
    cel: Cel,
}

#[derive(Deserialize)]
struct Cel {
    expression: Name,
}

#[derive(Deserialize)]
pub struct Config {
    #[serde(default)]
    pub requests: Vec<Name>,
    pub opaque: Opaque,
}

pub fn expressions(selectors: &[Selector]) -> Vec<Name> {
    selectors.iter().map(|selector| selector.cel.expression.clone()).collect()
}

impl Wire for Class {
    const STAND_IN: Option<StandIn> = Some(class_stand_in);

    fn into_model(self, _: Kind) -> Object {
        let config = self.spec.config.into_iter().map(|config| config.opaque).collect();
        let class = model::Class {
            selectors: expressions(&self.spec.selectors),
            config,
            extended_resource: self.spec.extended_resource_name,
            created: self.metadata.creation_timestamp.map(time).unwrap_or_default(),
            problem: None,
        };
        Object::DeviceClass(self.metadata.name, class)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SliceSpec {
    driver: Name,
    pool: Pool,
    node_name: Name,
    node_selector: Option<NodeSelector>,
    all_nodes: bool,
    per_device_node_selection: bool,
    skip_node_operations: Vec<IgnoredAny>,
    devices: Option<Vec<Device>>,
    shared_counters: Vec<CounterSet>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CounterSet {
    #[serde(alias = "counterSet")]
    name: Name,
    counters: BTreeMap<Name, Counter>,
    compatibility_groups: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
struct Counter {
    value: Quantity,
}

fn counters(sets: Vec<CounterSet>) -> Counters {
    let of_set = |CounterSet { name: set, counters, .. }| {
        counters
            .into_iter()
            .map(move |(name, counter): (_, Counter)| ((set.clone(), name), counter.value.millis().max(0)))
    };
    sets.into_iter().flat_map(of_set).collect()
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pool {
    name: Name,
    generation: i64,
    resource_slice_count: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Device {
    name: Name,
    attributes: BTreeMap<Name, WrittenAttribute>,
    capacity: BTreeMap<Name, Capacity>,
    node_name: Name,
    node_selector: Option<NodeSelector>,
    all_nodes: bool,
    taints: Vec<DeviceTaint>,
    consumes_counters: Vec<CounterSet>,
    allow_multiple_allocations: bool,
    binds_to_node: bool,
    binding_conditions: Vec<Name>,
    binding_failure_conditions: Vec<Name>,
    #[serde(alias = "nodeAllocatableResourceMappings")]
    node_allocatable_resources: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct WrittenAttribute {
    int: Option<i64>,
    bool: Option<bool>,
    string: Option<Name>,
    version: Option<Name>,
    ints: Option<Vec<i64>>,
    bools: Option<Vec<bool>>,
    strings: Option<Vec<Name>>,
    versions: Option<Vec<Name>>,
}

impl WrittenAttribute {
    fn into_model(self) -> Option<Attribute> {
        fn one_or_list<T>(one: Option<T>, list: Option<Vec<T>>, of: fn(T) -> Attribute) -> Option<Attribute> {
            one.map(of).or_else(|| Some(Attribute::List(list?.into_iter().map(of).collect())))
        }
        one_or_list(self.string, self.strings, Attribute::String)
            .or(one_or_list(self.version, self.versions, Attribute::Version))
            .or(one_or_list(self.int, self.ints, Attribute::Int))
            .or(one_or_list(self.bool, self.bools, Attribute::Bool))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Capacity {
    value: Quantity,
    #[serde(default)]
    request_policy: RequestPolicy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestPolicy {
    default: Option<Quantity>,
    valid_values: Vec<Quantity>,
    valid_range: Range,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Range {
    min: Quantity,
    max: Option<Quantity>,
    step: Option<Quantity>,
}

impl Capacity {
    fn into_model(self, name: Name) -> model::Capacity {
        let RequestPolicy { default, valid_values, valid_range: Range { min, max, step } } =
            self.request_policy;
        let [default, max, step] = [default, max, step].map(|amount| amount.map(Quantity::millis));
        let valid_values = valid_values.into_iter().map(Quantity::millis).collect();
        let policy = model::RequestPolicy { default, valid_values, min: min.millis(), max, step };
        model::Capacity { name, value: self.value.millis(), policy }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeviceTaint {
    key: Name,
    value: Name,
    effect: Name,
}

impl DeviceTaint {
    /// The API says that an unknown effect counts as `None`.
    fn into_model(self) -> Option<Taint> {
        let effect = match self.effect.as_str() {
            "NoSchedule" => Effect::NoSchedule,
            "NoExecute" => Effect::NoExecute,
            _ => return None,
        };
        Some(Taint { key: self.key, value: self.value, effect })
    }
}

fn reach(node_name: Name, node_selector: Option<NodeSelector>, all_nodes: bool) -> Reach {
    match node_selector {
        _ if !node_name.is_empty() => Reach::Node(node_name),
        Some(selector) => Reach::Selected(selector),
        None if all_nodes => Reach::All,
        None => Reach::Unknown,
    }
}

impl Wire for Slice {
    const STAND_IN: Option<StandIn> = Some(slice_stand_in);

    fn into_model(mut self, _: Kind) -> Object {
        let devices =
            self.spec.devices.take().into_iter().flatten().map(|it| it.into_model(&self.spec)).collect();
        let SliceSpec { driver, pool, node_name, node_selector, all_nodes, shared_counters, .. } = self.spec;
        let slice = model::Slice {
            devices,
            pool: PoolId { driver, name: pool.name },
            generation: pool.generation,
            slice_count: pool.resource_slice_count,
            reach: reach(node_name, node_selector, all_nodes || self.spec.per_device_node_selection),
            counters: counters(shared_counters),
        };
        Object::ResourceSlice(self.metadata.name, slice)
    }
}

impl Device {
    fn into_model(self, slice: &SliceSpec) -> model::Device {
        let (written, driver) = (self.attributes.len(), &slice.driver);
        let attributes = self
            .attributes
            .into_iter()
            .filter_map(|(name, value)| Some((qualify(&name, driver), value.into_model()?)));
        let attributes: BTreeMap<_, _> = attributes.collect();
        let capacity = self
            .capacity
            .into_iter()
            .map(|(name, capacity)| (qualify(&name, driver), capacity.into_model(name)));
        let unsupported = first_used([
            ("skipNodeOperations", !slice.skip_node_operations.is_empty()),
            (
                "compatibilityGroups",
                self.consumes_counters.iter().any(|it| !it.compatibility_groups.is_empty()),
            ),
            ("nodeAllocatableResources", self.node_allocatable_resources.is_some()),
            ("attributes of an unknown type", attributes.len() < written),
        ]);
        model::Device {
            name: self.name,
            attributes,
            capacity: capacity.collect(),
            is_shareable: self.allow_multiple_allocations,
            counters: counters(self.consumes_counters),
            taints: self.taints.into_iter().filter_map(DeviceTaint::into_model).collect(),
            reach: slice
                .per_device_node_selection
                .then(|| reach(self.node_name, self.node_selector, self.all_nodes)),
            binds_to_node: self.binds_to_node,
            conditions: BindingConditions {
                ready: self.binding_conditions,
                failed: self.binding_failure_conditions,
            },
            unsupported,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TaintRuleSpec {
    device_selector: Option<TaintSelector>,
    taint: DeviceTaint,
}

/// The alpha API could also select by class and by CEL. Such a rule taints all that its names select, which errs on the safe side.
#[derive(Deserialize)]
struct TaintSelector {
    driver: Option<Name>,
    pool: Option<Name>,
    device: Option<Name>,
}

impl Wire for TaintRule {
    fn into_model(self, kind: Kind) -> Object {
        let rule = self.spec.device_selector.zip(self.spec.taint.into_model());
        let rule = rule.map(|(TaintSelector { driver, pool, device }, taint)| model::TaintRule {
            driver,
            pool,
            device,
            taint,
        });
        Object::DeviceTaintRule(kind, self.metadata.name, rule)
    }
}

pub fn unreadable(error: &DecodeError) -> Option<Name> {
    Some(format!("cannot be read: {error}").into())
}

fn class_stand_in(key: &Key, _: &Value, error: &DecodeError) -> Object {
    Object::DeviceClass(key.name.clone(), model::Class { problem: unreadable(error), ..Default::default() })
}

/// An unreadable slice has no devices, which leaves its pool incomplete.
fn slice_stand_in(key: &Key, _: &Value, _: &DecodeError) -> Object {
    Object::ResourceSlice(key.name.clone(), model::Slice::default())
}
