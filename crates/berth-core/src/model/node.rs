//! A node. Its conditions are left out: they act through taints, and heartbeats then change nothing.

use super::{Labels, Name, Resources, Taint};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: Name,
    pub labels: Labels,
    /// Cordoned.
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
}
