//! Nodes.

use berth_core::model::{self, Key, Kind, Name, Object, ResourceList, Taint};
use serde::Deserialize;
use serde_json::Value;

use super::{DecodeError, Parts, StandIn, Wire};

pub type Node = Parts<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    declared_features: Vec<Name>,
    allocatable: ResourceList,
    images: Vec<Image>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Image {
    names: Option<Vec<String>>,
    size_bytes: i64,
}

impl Wire for Node {
    const STAND_IN: Option<StandIn> = Some(stand_in);

    fn into_model(self, _: Kind) -> Object {
        let mut images = Vec::new();
        for Image { names, size_bytes } in self.status.images {
            images.extend(names.iter().flatten().map(|name| (model::image_id(name), size_bytes)));
        }
        images.sort_unstable();
        images.dedup_by_key(|(id, _)| *id);
        Object::Node(model::Node {
            images,
            name: self.metadata.name,
            labels: self.metadata.labels,
            unschedulable: self.spec.unschedulable,
            outside_pool: false,
            taints: self.spec.taints,
            declared_features: self.status.declared_features,
            allocatable: (&self.status.allocatable).into(),
        })
    }
}

/// An unreadable node takes no pods. Its labels are unknown, so it may be in another berth instance's pool.
fn stand_in(key: &Key, _: &Value, _: &DecodeError) -> Object {
    Object::Node(model::Node {
        name: key.name.clone(),
        unschedulable: true,
        outside_pool: true,
        ..Default::default()
    })
}
