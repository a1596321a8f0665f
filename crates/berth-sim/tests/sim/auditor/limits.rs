//! Works out from the engine's events when a preemption limit may be holding a pod back.

use std::collections::HashMap;

use berth_core::{EngineEvent, config::Preemption};
use berth_objects::raw;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

/// A preemptor that has lost its room this often may pause for this long.
const MAX_LOSSES: u32 = 3;
const PAUSE: SignedDuration = SignedDuration::from_mins(10);

#[derive(Default)]
pub struct Limits {
    /// By UID, when preemption was first considered for each pod. Its `delay` began no later.
    first_tried: HashMap<String, Timestamp>,
    /// By UID.
    paused_until: HashMap<String, Timestamp>,
}

impl Limits {
    pub fn observe(&mut self, event: &EngineEvent, now: Timestamp) {
        match event {
            EngineEvent::Unschedulable { pod, preemption_tried: true } => {
                self.first_tried.entry(pod.uid.to_string()).or_insert(now);
            }
            EngineEvent::RoomLost { pod, times: MAX_LOSSES.. } => {
                self.paused_until.insert(pod.uid.to_string(), now + PAUSE);
            }
            _ => {}
        }
    }

    /// Whether the pod may be within its `delay`, or paused.
    pub fn may_hold_back(&self, pod: &Value, settings: &Preemption, now: Timestamp) -> bool {
        self.first_tried.get(raw::uid(pod)).is_some_and(|&since| now < since + settings.delay)
            || self.paused_until.get(raw::uid(pod)).is_some_and(|&until| now < until)
    }
}
