//! Why a node cannot take a pod. Text is rendered last, since most refusals are never shown.

use super::FilterResult;
use crate::model::{Name, PODS, Shape};

bitflags::bitflags! {
    /// The kinds of change that are worth another attempt.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct ClusterEvent: u16 {
        /// A pod or a nomination has left a node, or shrunk.
        const ROOM = 1;
        /// A node has changed. A new node is always worth a look.
        const NODE = 1 << 1;
        /// As `ROOM` and `NODE`, and it is enough that evictions could make the rest of the room.
        const VICTIMS = 1 << 2;
        /// A related pod has come to a node.
        const ARRIVAL = 1 << 3;
        /// A related pod has left a node, or has begun to.
        const DEPARTURE = 1 << 4;
        /// Any node has come or gone, or the labels or taints of a node or a namespace have changed.
        const TOPOLOGY = 1 << 5;
        /// A volume, a claim or another storage object has changed.
        const STORAGE = 1 << 6;
        /// A device, a device class or a resource claim has changed.
        const DEVICES = 1 << 7;
        /// A disruption budget or a gang has changed, and may protect fewer pods.
        const PROTECTION = 1 << 8;
        /// A node is no longer reserved for another pod.
        const RESERVATIONS = 1 << 9;
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Refusal {
    reason: Reason,
    /// Whether evicting pods could change the verdict.
    pub resolvable: bool,
    pub requeue_on: ClusterEvent,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Reason {
    Text(Name),
    /// What is wrong with a pod's bound claims, and with its waiting ones.
    Both([Option<&'static str>; 2]),
    /// A bit for each of the pod's requests, in their order. The last bit stands for all the rest.
    Insufficient(u64),
}

impl Refusal {
    pub const fn resolvable(text: &'static str, requeue_on: ClusterEvent) -> Self {
        Self { reason: Reason::Text(Name::new_static(text)), resolvable: true, requeue_on }
    }

    pub const fn unresolvable(text: &'static str, requeue_on: ClusterEvent) -> Self {
        Self { reason: Reason::Text(Name::new_static(text)), resolvable: false, requeue_on }
    }

    /// An unresolvable refusal whose text names something.
    pub fn because(text: String, requeue_on: ClusterEvent) -> Self {
        Self { reason: Reason::Text(text.into()), resolvable: false, requeue_on }
    }

    pub(super) fn made_resolvable(self) -> Self {
        Self { resolvable: true, ..self }
    }

    pub(super) fn both(texts: [Option<&'static str>; 2], requeue_on: ClusterEvent) -> Self {
        Self { reason: Reason::Both(texts), resolvable: false, requeue_on }
    }

    pub(super) fn insufficient(requests: u64, resolvable: bool) -> Self {
        Self {
            reason: Reason::Insufficient(requests),
            resolvable,
            requeue_on: ClusterEvent::ROOM | ClusterEvent::NODE,
        }
    }

    pub(super) fn request_bit(position: usize) -> u64 {
        1 << position.min(63)
    }

    /// This refusal, unless the node passes.
    pub fn unless(self, passes: bool) -> FilterResult {
        if passes { Ok(()) } else { Err(self) }
    }

    /// In kube-scheduler's words.
    pub fn reasons(&self, shape: &Shape) -> Vec<String> {
        match &self.reason {
            Reason::Text(text) => vec![text.to_string()],
            Reason::Both(texts) => texts.iter().flatten().map(|&text| text.to_owned()).collect(),
            Reason::Insufficient(bits) => (shape.requests.iter().enumerate())
                .filter(|(position, _)| bits & Self::request_bit(*position) != 0)
                .map(|(_, (name, _))| match name {
                    PODS => "Too many pods".to_owned(),
                    _ => format!("Insufficient {name}"),
                })
                .collect(),
        }
    }
}
