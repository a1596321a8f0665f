//! Reads stored JSON objects as the engine's model. Each function returns `None` for an invalid object.

use berth_core::model::{Kind, Node, Object, PersistentVolume, Pod, Pvc, StorageClass, StorageObject};
use berth_objects::decode;
use serde_json::Value;

fn decode(kind: Kind, object: &Value) -> Option<Object> {
    decode::object(kind, &object.to_string()).ok()
}

fn storage(kind: Kind, object: &Value) -> Option<StorageObject> {
    if let Object::Storage(_, _, object) = decode(kind, object)? { Some(*object) } else { None }
}

pub fn node(object: &Value) -> Option<Node> {
    if let Object::Node(node) = decode(Kind::Node, object)? { Some(node) } else { None }
}

pub fn pod(object: &Value) -> Option<Box<Pod>> {
    if let Object::Pod(pod) = decode(Kind::Pod, object)? { Some(pod) } else { None }
}

pub fn pvc(object: &Value) -> Option<Pvc> {
    if let StorageObject::Pvc(pvc) = storage(Kind::PersistentVolumeClaim, object)? { Some(pvc) } else { None }
}

pub fn volume(object: &Value) -> Option<PersistentVolume> {
    if let StorageObject::Volume(pv) = storage(Kind::PersistentVolume, object)? { Some(pv) } else { None }
}

pub fn storage_class(object: &Value) -> Option<StorageClass> {
    if let StorageObject::Class(class) = storage(Kind::StorageClass, object)? { Some(class) } else { None }
}
