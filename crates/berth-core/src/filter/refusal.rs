//! Why a node will not do. Text is rendered last, since most refusals are never shown.

use super::Verdict;
use crate::model::{Name, PODS, Shape};

bitflags::bitflags! {
    /// The kinds of change that are worth another attempt.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Wake: u8 {
        /// A pod or a nomination has left a node, or shrunk.
        const ROOM = 1;
        /// A node has changed. A new node is always worth a look.
        const NODE = 1 << 1;
        /// As `ROOM` and `NODE`, and it is enough that evictions could make the rest of the room.
        const VICTIMS = 1 << 2;
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Refusal {
    reason: Reason,
    /// Whether evicting pods could change the verdict.
    pub curable: bool,
    pub wake: Wake,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Reason {
    Text(Name),
    /// A bit for each of the pod's requests, in their order. The last bit stands for all the rest.
    Insufficient(u64),
}

impl Refusal {
    pub const fn incurable(text: &'static str, wake: Wake) -> Self {
        Self { reason: Reason::Text(Name::new_static(text)), curable: false, wake }
    }

    /// An incurable refusal whose text names something.
    pub fn because(text: String, wake: Wake) -> Self {
        Self { reason: Reason::Text(text.into()), curable: false, wake }
    }

    pub(super) fn insufficient(requests: u64, curable: bool) -> Self {
        Self { reason: Reason::Insufficient(requests), curable, wake: Wake::ROOM | Wake::NODE }
    }

    pub(super) fn request_bit(position: usize) -> u64 {
        1 << position.min(63)
    }

    pub fn unless(self, passes: bool) -> Verdict {
        if passes { Ok(()) } else { Err(self) }
    }

    /// In kube-scheduler's words.
    pub fn reasons(&self, shape: &Shape) -> Vec<String> {
        match &self.reason {
            Reason::Text(text) => vec![text.to_string()],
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
