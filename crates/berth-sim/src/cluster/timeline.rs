//! The objects that arrive in a simulation, and those that end, each at its own time.

use std::collections::BTreeMap;

use berth_objects::manifest::Packed;
use jiff::Timestamp;

use super::store::Store;

pub enum TimelineEvent {
    /// The object is created, or replaces the one of its name. It must have passed admission.
    Arrive(Packed),
    /// The object is removed with no grace period, as a pod is whose work is done. No controller replaces it.
    End { kind: String, key: String },
}

#[derive(Default)]
pub struct Timeline(BTreeMap<Timestamp, Vec<TimelineEvent>>);

impl Timeline {
    /// Events with the same time happen in the order in which they were added.
    pub fn add(&mut self, time: Timestamp, event: TimelineEvent) {
        self.0.entry(time).or_default().push(event);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn next_time(&self) -> Option<Timestamp> {
        self.0.keys().next().copied()
    }

    /// Applies the events that are due by the store's clock. Returns whether there were any.
    pub(super) fn play(&mut self, store: &mut Store) -> bool {
        let mut played = false;
        while let Some(due) = self.0.first_entry().filter(|first| *first.key() <= store.now()) {
            played = true;
            for event in due.remove() {
                match event {
                    TimelineEvent::Arrive(object) => store.apply(object.unpack()),
                    TimelineEvent::End { kind, key } => store.remove(&kind, &key),
                }
            }
        }
        played
    }
}
