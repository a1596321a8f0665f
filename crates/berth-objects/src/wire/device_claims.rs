//! ResourceClaims, and a pod's references to them.

use std::{collections::BTreeMap, sync::Arc};

use berth_core::model::{
    Amount, Key, Kind, Name, NodeSelector, Object, Quantity, Toleration, Unsupported,
    devices::{self as model, BindingConditions, Consumer, DeviceId, PodClaim, PoolId, Share, qualify},
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    Condition, DecodeError, Parts, StandIn, Wire,
    devices::{Config, Selector, expressions, unreadable},
    first_used,
};
use crate::raw;

const DERIVED: Unsupported =
    Unsupported::new("derivedAttributes", "match an attribute that the devices have");
const MODE: Unsupported = Unsupported::new("an unknown allocationMode", "write ExactCount or All");
const CONSTRAINT: Unsupported =
    Unsupported::new("an unknown constraint", "write matchAttribute or distinctAttribute");
const EMPTY_REQUEST: Unsupported =
    Unsupported::new("a request with neither exactly nor firstAvailable", "write one of them");

pub type ResourceClaim = Parts<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    devices: Devices,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Devices {
    requests: Vec<Request>,
    constraints: Vec<Constraint>,
    config: Vec<Config>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    name: Name,
    exactly: Option<Alternative>,
    first_available: Vec<Alternative>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Alternative {
    name: Name,
    device_class_name: Name,
    selectors: Vec<Selector>,
    allocation_mode: Name,
    count: usize,
    admin_access: bool,
    tolerations: Option<model::Opaque>,
    capacity: Capacity,
    derived_attributes: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Capacity {
    requests: BTreeMap<Name, Quantity>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Constraint {
    requests: Vec<Name>,
    match_attribute: Option<Name>,
    distinct_attribute: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    allocation: Option<Allocation>,
    reserved_for: Vec<Consumer>,
    devices: Vec<DeviceStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeviceStatus {
    driver: Name,
    pool: Name,
    device: Name,
    conditions: Option<Vec<Condition>>,
}

impl DeviceStatus {
    fn true_conditions(self) -> impl Iterator<Item = (DeviceId, Name)> {
        let device = DeviceId { pool: PoolId { driver: self.driver, name: self.pool }, name: self.device };
        let conditions = self.conditions.into_iter().flatten().filter(|condition| condition.status == "True");
        conditions.map(move |condition| (device.clone(), condition.r#type))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allocation {
    devices: Results,
    node_selector: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Results {
    results: Vec<Allocated>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allocated {
    request: Name,
    driver: Name,
    pool: Name,
    device: Name,
    admin_access: Option<bool>,
    #[serde(rename = "shareID")]
    share_id: Option<Name>,
    consumed_capacity: BTreeMap<Name, Quantity>,
    binding_conditions: Vec<Name>,
    binding_failure_conditions: Vec<Name>,
}

impl Wire for ResourceClaim {
    const STAND_IN: Option<StandIn> = Some(stand_in);

    fn into_model(self, _: Kind) -> Object {
        let Self { metadata, spec: Spec { devices }, status } = self;
        let unsupported = devices.unsupported().filter(|_| status.allocation.is_none());
        let constraints = devices.constraints.into_iter().filter_map(|constraint| {
            let is_distinct = constraint.distinct_attribute.is_some();
            let attribute = qualify(&constraint.distinct_attribute.or(constraint.match_attribute)?, "");
            Some(model::Constraint { requests: constraint.requests, attribute, is_distinct })
        });
        let config = |Config { requests, opaque }| model::Config { from_class: false, requests, opaque };
        Object::ResourceClaim(Box::new(model::ResourceClaim {
            key: metadata.key(),
            owner: metadata.controller().map(|owner| owner.uid),
            deleting: metadata.deletion_timestamp.is_some(),
            protected: metadata.finalizers.iter().any(|name| name == model::ResourceClaim::FINALIZER),
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            requests: devices.requests.iter().map(Request::to_model).collect(),
            constraints: constraints.collect(),
            config: devices.config.into_iter().map(config).collect(),
            allocation: status.allocation.map(Allocation::into_model),
            reserved_for: status.reserved_for,
            true_conditions: status.devices.into_iter().flat_map(DeviceStatus::true_conditions).collect(),
            problem: unsupported
                .map(|it| format!("uses {}, which berth does not support; {}", it.field, it.instead).into()),
        }))
    }
}

impl Devices {
    fn unsupported(&self) -> Option<Unsupported> {
        let any =
            |test: fn(&Alternative) -> bool| self.requests.iter().flat_map(Request::alternatives).any(test);
        first_used([
            (DERIVED, any(|request| request.derived_attributes.is_some())),
            (MODE, any(|it| !matches!(&*it.allocation_mode, "" | "ExactCount" | "All"))),
            (EMPTY_REQUEST, self.requests.iter().any(|request| request.alternatives().next().is_none())),
            (
                CONSTRAINT,
                self.constraints
                    .iter()
                    .any(|it| it.match_attribute.is_some() == it.distinct_attribute.is_some()),
            ),
        ])
    }
}

impl Request {
    fn alternatives(&self) -> impl Iterator<Item = &Alternative> {
        self.exactly.iter().chain(&self.first_available)
    }

    fn to_model(&self) -> Vec<model::Request> {
        let alternatives = self.alternatives().map(|alternative| model::Request {
            name: match alternative.name.as_str() {
                "" => self.name.clone(),
                name => format!("{}/{name}", self.name).into(),
            },
            class: alternative.device_class_name.clone(),
            selectors: expressions(&alternative.selectors),
            capacity: alternative
                .capacity
                .requests
                .iter()
                .map(|(name, amount)| (name.clone(), amount.millis()))
                .collect(),
            admin_access: alternative.admin_access,
            // A toleration that cannot be read tolerates nothing.
            tolerations: alternative
                .tolerations
                .iter()
                .flat_map(|all| raw::items(all))
                .filter_map(|it| Toleration::deserialize(it).ok())
                .collect(),
            written_tolerations: alternative.tolerations.clone(),
            count: (alternative.allocation_mode != "All").then_some(alternative.count.max(1)),
        });
        alternatives.collect()
    }
}

impl Allocation {
    fn into_model(self) -> Arc<model::Allocation> {
        let devices = self.devices.results.into_iter().map(|result| {
            let consumed = result
                .consumed_capacity
                .into_iter()
                .map(|(name, amount)| (name, amount.millis().max(0)))
                .collect();
            model::Allocated {
                request: result.request,
                device: DeviceId {
                    pool: PoolId { driver: result.driver, name: result.pool },
                    name: result.device,
                },
                share: result.share_id.map(|id| Arc::new(Share { id, consumed })),
                admin_access: result.admin_access == Some(true),
                conditions: BindingConditions {
                    ready: result.binding_conditions,
                    failed: result.binding_failure_conditions,
                },
            }
        });
        let node_selector = self.node_selector;
        Arc::new(model::Allocation { devices: devices.collect(), node_selector, ..Default::default() })
    }
}

/// An unreadable claim cannot be used by any pod, and keeps its allocated devices.
fn stand_in(key: &Key, object: &Value, error: &DecodeError) -> Object {
    let devices = Results::deserialize(&object["status"]["allocation"]["devices"]).ok();
    Object::ResourceClaim(Box::new(model::ResourceClaim {
        key: key.clone(),
        allocation: devices.map(|devices| Allocation { devices, node_selector: None }.into_model()),
        problem: unreadable(error),
        ..Default::default()
    }))
}

/// An entry of a pod's `spec.resourceClaims` or `status.resourceClaimStatuses`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    name: Name,
    resource_claim_name: Option<Name>,
}

pub fn of_pod(entries: &[Reference], statuses: &[Reference]) -> Vec<PodClaim> {
    let claim = |entry: &Reference| {
        match (&entry.resource_claim_name, statuses.iter().find(|status| status.name == entry.name)) {
            (Some(name), _) => Some(PodClaim::Named(name.clone())),
            // A status without a name says that no claim is needed.
            (None, Some(status)) => status.resource_claim_name.clone().map(PodClaim::Generated),
            (None, None) => Some(PodClaim::Awaited(entry.name.clone())),
        }
    };
    entries.iter().filter_map(claim).collect()
}

/// What the devices of one of a pod's claims take of the node's own resources, such as its CPUs.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DeviceUse {
    containers: Vec<IgnoredAny>,
    mapping: Vec<UsedAmount>,
    overhead: Vec<UsedAmount>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UsedAmount {
    name: Name,
    #[serde(alias = "perPod")]
    quantity: Quantity,
    per_container: Quantity,
}

impl DeviceUse {
    /// Thousandths of each resource.
    pub fn millis(&self) -> impl Iterator<Item = (&Name, Amount)> {
        self.mapping.iter().chain(&self.overhead).map(|used| {
            let of_containers = used.per_container.millis().saturating_mul(self.containers.len() as Amount);
            (&used.name, of_containers.saturating_add(used.quantity.millis()))
        })
    }
}
