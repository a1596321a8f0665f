//! What scheduling reads of Kubernetes' objects, and nothing else.
//!
//! Small parts whose JSON already has the right form derive `Deserialize`. Whole objects are
//! assembled by the decoder in `berth-kube`.

mod budget;
mod labels;
mod node;
mod node_selector;
mod pod;
mod quantity;
mod requests;
mod resources;
mod taint;

use std::fmt;

pub use budget::Budget;
pub use labels::{LabelSelector, Labels, Operator, Requirement};
pub use node::Node;
pub use node_selector::{NodeSelector, NodeSelectorTerm};
pub use pod::{Condition, Owner, Phase, Pod, Shape, Status};
pub use quantity::{Quantity, QuantityError};
pub use requests::{Container, ContainerRole, PodRequests, ResourceList};
pub use resources::{Amount, CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources, is_gpu};
pub use taint::{Effect, Taint, Toleration};

/// A short immutable string that is cheap to clone.
pub type Name = smol_str::SmolStr;

/// An object's identity within its kind. The namespace is empty for cluster-wide kinds.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Name,
    pub name: Name,
}

impl Key {
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn cluster_wide(name: impl Into<Name>) -> Self {
        Self::new("", name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// The kinds of object that the engine follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Node,
    Pod,
    PodDisruptionBudget,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Node(Node),
    Pod(Box<Pod>),
    PodDisruptionBudget(Key, Budget),
}
