//! Namespaces, Services and controllers, of which only labels and selectors matter.

use berth_core::model::{Kind, LabelSelector, Labels, Object};
use serde::Deserialize;

use super::{Meta, Wire};

#[derive(Deserialize)]
pub struct Namespace {
    metadata: Meta,
}

impl Wire for Namespace {
    fn into_model(self, _: Kind) -> Object {
        Object::Namespace(self.metadata.name, self.metadata.labels)
    }
}

#[derive(Deserialize)]
pub struct WithSelector<S> {
    metadata: Meta,
    spec: Option<Spec<S>>,
}

#[derive(Deserialize)]
struct Spec<S> {
    selector: Option<S>,
}

impl Wire for WithSelector<LabelSelector> {
    fn into_model(self, kind: Kind) -> Object {
        Object::Selector(kind, self.metadata.key(), self.spec.and_then(|spec| spec.selector))
    }
}

/// Services and ReplicationControllers write their selector as a plain map.
impl Wire for WithSelector<Labels> {
    fn into_model(self, kind: Kind) -> Object {
        let labels = self.spec.and_then(|spec| spec.selector);
        Object::Selector(kind, self.metadata.key(), labels.as_ref().map(LabelSelector::from))
    }
}
