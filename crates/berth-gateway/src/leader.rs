//! Who hands out the slots of a hard limit. Gateways see each other's requests only a second late, so the leader
//! alone does, and the others pass such requests on to it.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Instant,
};

use berth_kube::election::Leadership;
use parking_lot::RwLock;

use crate::{peers::PEER_TIMEOUT, upstream::Endpoint};

pub struct Leader {
    pub leadership: Leadership,
    /// Another gateway that leads, and has answered the last report.
    other: RwLock<Option<Endpoint>>,
    /// The gateway that has handed the Lease over has reported the slots that it still holds.
    pub has_heard_predecessor: AtomicBool,
}

impl Leader {
    pub fn new(leadership: Leadership) -> Self {
        Self { leadership, other: RwLock::default(), has_heard_predecessor: AtomicBool::new(false) }
    }

    pub fn may_fill_slots(&self, now: Instant) -> bool {
        self.leadership.lead(now).is_some_and(|lead| {
            lead.handover.is_none()
                || self.has_heard_predecessor.load(SeqCst)
                || now >= lead.since + PEER_TIMEOUT
        })
    }

    pub fn other(&self) -> Option<Endpoint> {
        self.other.read().clone()
    }

    pub fn set_other(&self, endpoint: Option<Endpoint>) {
        *self.other.write() = endpoint;
    }
}
