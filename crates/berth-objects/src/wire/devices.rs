//! DeviceClasses and ResourceSlices.

use std::collections::BTreeMap;

use berth_core::model::{
    Key, Kind, Name, NodeSelector, Object, devices as model,
    devices::{Attribute, Opaque, PoolId, Reach},
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{DecodeError, Parts, StandIn, Wire, first_used};

pub type Class = Parts<ClassSpec>;
pub type Slice = Parts<SliceSpec>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ClassSpec {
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
        let class = model::Class { selectors: expressions(&self.spec.selectors), config, problem: None };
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
    taints: Vec<Taint>,
    consumes_counters: Vec<IgnoredAny>,
    allow_multiple_allocations: bool,
    binds_to_node: bool,
    binding_conditions: Vec<IgnoredAny>,
    #[serde(alias = "nodeAllocatableResourceMappings")]
    node_allocatable_resources: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct WrittenAttribute {
    int: Option<i64>,
    bool: Option<bool>,
    string: Option<Name>,
    version: Option<Name>,
}

#[derive(Deserialize)]
struct Capacity {
    /// A quantity, which a hand-written file may give as a number.
    value: Value,
}

#[derive(Deserialize)]
struct Taint {
    effect: Name,
}

impl Wire for Slice {
    const STAND_IN: Option<StandIn> = Some(slice_stand_in);

    fn into_model(self, _: Kind) -> Object {
        let SliceSpec { driver, pool, node_name, node_selector, devices, .. } = self.spec;
        let is_per_device = self.spec.per_device_node_selection;
        let unsupported = first_used([
            ("perDeviceNodeSelection", is_per_device),
            ("skipNodeOperations", !self.spec.skip_node_operations.is_empty()),
        ]);
        let slice = model::Slice {
            devices: devices
                .into_iter()
                .flatten()
                .map(|device| device.into_model(&driver, unsupported))
                .collect(),
            pool: PoolId { driver, name: pool.name },
            generation: pool.generation,
            slice_count: pool.resource_slice_count,
            reach: match node_selector {
                _ if !node_name.is_empty() => Reach::Node(node_name),
                Some(selector) => Reach::Selected(selector),
                // A pod that wants a device which berth never allocates is then told why, on every node.
                None if self.spec.all_nodes || is_per_device => Reach::All,
                None => Reach::Unknown,
            },
        };
        Object::ResourceSlice(self.metadata.name, slice)
    }
}

impl Device {
    fn into_model(self, driver: &str, of_slice: Option<&'static str>) -> model::Device {
        let written = self.attributes.len();
        let attributes = self.attributes.into_iter().filter_map(|(name, value)| {
            let text = value.string.map(Attribute::String).or(value.version.map(Attribute::Version));
            let value = text.or(value.int.map(Attribute::Int)).or(value.bool.map(Attribute::Bool))?;
            Some((qualify(&name, driver), value))
        });
        let attributes: BTreeMap<_, _> = attributes.collect();
        let capacity = self.capacity.into_iter().map(|(name, Capacity { value })| {
            (qualify(&name, driver), value.as_str().map_or_else(|| value.to_string().into(), Name::from))
        });
        let unsupported = first_used([
            ("device taints", self.taints.iter().any(|taint| taint.effect != "None")),
            ("consumesCounters", !self.consumes_counters.is_empty()),
            ("allowMultipleAllocations", self.allow_multiple_allocations),
            ("bindingConditions", !self.binding_conditions.is_empty()),
            ("bindsToNode", self.binds_to_node),
            ("nodeAllocatableResources", self.node_allocatable_resources.is_some()),
            ("attributes of an unknown type", attributes.len() < written),
        ]);
        model::Device {
            name: self.name,
            attributes,
            capacity: capacity.collect(),
            unsupported: of_slice.or(unsupported),
        }
    }
}

/// Splits a qualified name into domain and name. The domain defaults to the driver.
pub fn qualify(name: &str, driver: &str) -> (Name, Name) {
    let (domain, name) = name.split_once('/').unwrap_or((driver, name));
    (domain.into(), name.into())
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
