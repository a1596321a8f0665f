//! Namespaces, Services and controllers, of which only labels and selectors matter.

use berth_core::model::{Kind, LabelSelector, Labels, Object};
use serde::Deserialize;

use super::{Meta, Parts, Wire};

#[derive(Deserialize)]
pub struct Namespace {
    metadata: Meta,
}

impl Wire for Namespace {
    fn into_model(self, _: Kind) -> Object {
        Object::Namespace(self.metadata.name, self.metadata.labels)
    }
}

pub type WithSelector<S> = Parts<Spec<S>>;

#[derive(Default, Deserialize)]
pub struct Spec<S> {
    selector: Option<S>,
}

impl Wire for WithSelector<LabelSelector> {
    fn into_model(self, kind: Kind) -> Object {
        Object::Selector(kind, self.metadata.key(), self.spec.selector)
    }
}

/// Services and ReplicationControllers write their selector as a plain map.
impl Wire for WithSelector<Labels> {
    fn into_model(self, kind: Kind) -> Object {
        Object::Selector(kind, self.metadata.key(), self.spec.selector.as_ref().map(LabelSelector::from))
    }
}
