//! The kinds of `storage.k8s.io`.

use berth_core::model::{
    self, Kind, LabelSelector, Name, Object, Operator, Quantity, Requirement, StorageObject,
};
use serde::Deserialize;

use super::{Meta, Parts, Wire, volume_source::csi_driver};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageClass {
    metadata: Meta,
    provisioner: Name,
    volume_binding_mode: Name,
    allowed_topologies: Vec<Topology>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Topology {
    match_label_expressions: Vec<TopologyLabel>,
}

#[derive(Deserialize)]
struct TopologyLabel {
    key: Name,
    values: Vec<Name>,
}

impl Wire for StorageClass {
    fn into_model(self, kind: Kind) -> Object {
        let requirement = |TopologyLabel { key, values }| Requirement { key, operator: Operator::In, values };
        let selector = |topology: Topology| {
            LabelSelector(topology.match_label_expressions.into_iter().map(requirement).collect())
        };
        let is_static = matches!(self.provisioner.as_str(), "" | "kubernetes.io/no-provisioner");
        let class = model::StorageClass {
            driver: csi_driver(&self.provisioner).into(),
            provisioner: (!is_static).then_some(self.provisioner),
            waits_for_consumer: self.volume_binding_mode == "WaitForFirstConsumer",
            allowed_topologies: self.allowed_topologies.into_iter().map(selector).collect(),
        };
        Object::Storage(kind, self.metadata.key(), Box::new(StorageObject::Class(class)))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Capacity {
    metadata: Meta,
    storage_class_name: Name,
    node_topology: Option<LabelSelector>,
    capacity: Option<Quantity>,
    maximum_volume_size: Option<Quantity>,
}

impl Wire for Capacity {
    fn into_model(self, kind: Kind) -> Object {
        let capacity = model::StorageCapacity {
            class: self.storage_class_name,
            topology: self.node_topology,
            total: self.capacity.map(Quantity::units),
            largest_volume: self.maximum_volume_size.or(self.capacity).map(Quantity::units),
        };
        Object::Storage(kind, self.metadata.key(), Box::new(StorageObject::Capacity(capacity)))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CsiNode {
    drivers: Option<Vec<NodeDriver>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeDriver {
    name: Name,
    allocatable: Allocatable,
}

#[derive(Default, Deserialize)]
struct Allocatable {
    count: Option<usize>,
}

impl Wire for Parts<CsiNode> {
    fn into_model(self, kind: Kind) -> Object {
        let drivers = self.spec.drivers.into_iter().flatten();
        let limits = drivers.map(|driver| (driver.name, driver.allocatable.count.unwrap_or(usize::MAX)));
        Object::Storage(kind, self.metadata.key(), Box::new(StorageObject::AttachLimits(limits.collect())))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsiDriver {
    storage_capacity: bool,
    prevent_pod_scheduling_if_missing: bool,
}

impl Wire for Parts<CsiDriver> {
    fn into_model(self, kind: Kind) -> Object {
        let driver = StorageObject::Driver(model::CsiDriver {
            publishes_capacity: self.spec.storage_capacity,
            must_be_installed: self.spec.prevent_pod_scheduling_if_missing,
        });
        Object::Storage(kind, self.metadata.key(), Box::new(driver))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Attachment {
    attacher: Name,
    node_name: Name,
    source: AttachmentSource,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Name,
}

impl Wire for Parts<Attachment> {
    fn into_model(self, kind: Kind) -> Object {
        let Attachment { attacher: driver, node_name: node, source } = self.spec;
        let attachment = StorageObject::Attachment { node, driver, volume: source.persistent_volume_name };
        Object::Storage(kind, self.metadata.key(), Box::new(attachment))
    }
}
