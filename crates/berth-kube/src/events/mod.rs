//! Kubernetes events, and the bounded queue in which they wait while more urgent writes go first.

mod scheduler;

use berth_core::{
    model::{Key, Name, escape_controls},
    namespace_queue::NamespaceQueue,
};
use jiff::Timestamp;
use serde_json::{Value, json};

pub use self::scheduler::{CORE_HOURS_LOST, EVICTION_REASON, GPU_HOURS_LOST};
use crate::api::Api;

const MAX_QUEUED: usize = 50_000;
const MAX_TRIES: u8 = 3;
/// The API server's limits, in bytes.
const MAX_NOTE: usize = 1024;
const MAX_INSTANCE: usize = 128;
const MAX_NAME_PREFIX: usize = 230;

pub struct Event {
    class: &'static Class,
    controller: Name,
    regarding: Reference,
    related: Option<Box<Reference>>,
    note: String,
    annotations: Vec<(&'static str, String)>,
    time: Timestamp,
    tries: u8,
}

/// The fields that all events of one reason share.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    pub r#type: &'static str,
    pub reason: &'static str,
    pub action: &'static str,
    /// The version and the kind of the objects that the events are about.
    pub api_version: &'static str,
    pub kind: &'static str,
}

pub struct Reference {
    pub key: Key,
    pub uid: Name,
}

impl Event {
    /// Control characters in the note are escaped, since it may quote an object and will be shown in a terminal.
    pub fn new(class: &'static Class, controller: Name, regarding: Reference, note: &str) -> Self {
        let (note, time) = (escape_controls(note), Timestamp::now());
        Self { class, controller, regarding, related: None, note, annotations: Vec::new(), time, tries: 0 }
    }

    pub fn namespace(&self) -> &Name {
        &self.regarding.key.namespace
    }

    /// Gives the event back if it was not stored, after any pause that the server has asked for.
    pub async fn post(mut self, api: &Api, host: &str) -> Result<(), Self> {
        let path = format!("/apis/events.k8s.io/v1/namespaces/{}/events", self.regarding.key.namespace);
        self.tries += 1;
        match api.create(&path, &self.to_json(host)).await {
            // A conflict means that an earlier try did land.
            Err(error) if !error.is_conflict() => {
                tracing::debug!(object = %self.regarding.key, %error, "cannot post an event");
                tokio::time::sleep(error.requested_pause()).await;
                Err(self)
            }
            _ => Ok(()),
        }
    }

    fn to_json(&self, host: &str) -> Value {
        let controller = &self.controller;
        let prefix = cut(&self.regarding.key.name, MAX_NAME_PREFIX).trim_end_matches(['.', '-']);
        let note = match self.note.len() {
            ..=MAX_NOTE => self.note.clone(),
            _ => format!("{} ...", cut(&self.note, MAX_NOTE - 4)),
        };
        json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {
                "name": format!("{prefix}.{:x}", self.time.as_nanosecond()),
                "annotations": Value::from_iter(self.annotations.iter().cloned()),
            },
            "eventTime": format!("{:.6}", self.time),
            "reportingController": controller,
            "reportingInstance": cut(&format!("{controller}-{host}"), MAX_INSTANCE),
            "type": self.class.r#type,
            "reason": self.class.reason,
            "action": self.class.action,
            "note": note,
            "regarding": self.reference(&self.regarding),
            "related": self.related.as_deref().map(|object| self.reference(object)),
        })
    }

    /// An object of another namespace is known by its UID alone, since its name is not this tenant's to read.
    fn reference(&self, Reference { key, uid }: &Reference) -> Value {
        let mut reference =
            json!({"apiVersion": self.class.api_version, "kind": self.class.kind, "uid": uid});
        if key.namespace == *self.namespace() {
            (reference["namespace"], reference["name"]) = (json!(key.namespace), json!(key.name));
        }
        reference
    }
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The events are boxed, because the queue's tree leaves half of its slots empty.
#[derive(Default)]
pub struct EventQueue(NamespaceQueue<Box<Event>>);

impl EventQueue {
    /// Returns false if an event was dropped: this one if it has failed too often, or, if the queue is full, the newest
    /// of the namespace that has the most.
    pub fn push(&mut self, event: Event) -> bool {
        if event.tries >= MAX_TRIES {
            return false;
        }
        self.0.push(&event.namespace().clone(), 0, event.into());
        self.0.len() <= MAX_QUEUED || self.0.pop_from_longest().is_none()
    }

    /// Takes the oldest event of the namespaces that are `open`.
    pub fn pop(&mut self, open: impl Fn(&str) -> bool) -> Option<Event> {
        self.0.pop(open).map(|event| *event)
    }

    pub fn waiting(&self) -> usize {
        self.0.len()
    }
}

#[cfg(test)]
mod tests {
    use berth_core::{
        EngineEvent,
        model::{Condition, Pod},
        protocol::PodRef,
    };

    use super::*;

    fn failure(name: &str, message: &str) -> Event {
        let pod = PodRef::from(&Pod { key: Key::new("default", name), ..Pod::default() });
        Event::of(EngineEvent::Reported { pod, condition: Condition::new("Unschedulable", message) }).unwrap()
    }

    #[test]
    fn long_names_and_notes_are_cut_to_what_the_server_accepts() {
        let json = failure(&"a-".repeat(126), &"é".repeat(900)).to_json("host");
        let (name, note) = (json["metadata"]["name"].as_str().unwrap(), json["note"].as_str().unwrap());
        assert!(name.len() <= 253 && !name.contains("-."), "{name}");
        assert_eq!((note.len(), &note[1018..]), (1024, "é ..."));
    }

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(failure("p", "a\u{1b}[2J\nb").to_json("host")["note"], r"a\u{1b}[2J\nb");
    }

    #[test]
    fn a_full_queue_drops_the_newest() {
        let mut queue = EventQueue::default();
        assert!((0..MAX_QUEUED).all(|_| queue.push(failure("p", ""))));
        assert!(!queue.push(failure("p", "")));
    }
}
