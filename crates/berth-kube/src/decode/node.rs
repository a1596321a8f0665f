//! Nodes.

use berth_core::model::{self, Key, Object, ResourceList, Taint};
use serde::Deserialize;

use super::{Meta, Wire};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    allocatable: ResourceList,
}

impl Wire for Node {
    fn into_model(self) -> Object {
        Object::Node(model::Node {
            name: self.metadata.name,
            labels: self.metadata.labels,
            unschedulable: self.spec.unschedulable,
            taints: self.spec.taints,
            allocatable: (&self.status.allocatable).into(),
        })
    }
}

pub fn stand_in(key: &Key) -> Object {
    Object::Node(model::Node { name: key.name.clone(), unschedulable: true, ..Default::default() })
}
