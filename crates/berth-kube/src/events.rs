//! Events in kube-scheduler's format, and the bounded queue in which they wait while writes go first.

use berth_core::{
    EngineEvent, Outcome,
    model::{Name, escape_controls},
    namespace_queue::NamespaceQueue,
    protocol::{Eviction, EvictionReason, PodRef},
};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::writer::{Writer, step};

const MAX_QUEUED: usize = 50_000;
const MAX_TRIES: u8 = 3;
/// The API server's limits, in bytes.
const MAX_NOTE: usize = 1024;
const MAX_INSTANCE: usize = 128;
const MAX_NAME_PREFIX: usize = 230;

pub struct Event {
    regarding: PodRef,
    related: Option<Box<PodRef>>,
    class: &'static Class,
    note: String,
    time: Timestamp,
    tries: u8,
}

struct Class {
    r#type: &'static str,
    reason: &'static str,
    action: &'static str,
}

const SCHEDULED: Class = Class { r#type: "Normal", reason: "Scheduled", action: "Binding" };
const FAILED: Class = Class { r#type: "Warning", reason: "FailedScheduling", action: "Scheduling" };
const ROOM_LOST: Class = Class { r#type: "Warning", reason: "NominationLost", action: "Preempting" };
const REJECTED: Class = Class { r#type: "Warning", reason: "RejectedByKubelet", action: "Binding" };
const PREEMPTED: Class = Class { r#type: "Normal", reason: "Preempted", action: "Preempting" };

impl Event {
    /// The event that a note calls for, if any.
    pub fn of(note: EngineEvent) -> Option<Self> {
        let (class, note, regarding, related) = match note {
            EngineEvent::Bound { pod, node, .. } => {
                (&SCHEDULED, format!("Successfully assigned {} to {node}", pod.key), pod, None)
            }
            EngineEvent::Reported { pod, condition } => (&FAILED, condition.message.into(), pod, None),
            EngineEvent::Evicted(eviction) => {
                (&PREEMPTED, eviction_note(&eviction), eviction.victim, Some(Box::new(eviction.preemptor)))
            }
            EngineEvent::RoomLost { pod, times } => {
                let note = format!(
                    "Pods were evicted for this one, but it did not get their room ({times} time(s) so far)"
                );
                (&ROOM_LOST, note, pod, None)
            }
            EngineEvent::Rejected { pod, node, why, ours: true } => {
                let note = format!(
                    "The kubelet of {node} did not admit the pod; another scheduler may have filled the same room ({why})"
                );
                (&REJECTED, note, pod, None)
            }
            _ => return None,
        };
        Some(Self {
            regarding,
            related,
            class,
            note: escape_controls(&note),
            time: Timestamp::now(),
            tries: 0,
        })
    }

    pub fn namespace(&self) -> &Name {
        &self.regarding.key.namespace
    }

    /// Gives the event back unless it is stored.
    pub async fn post(mut self, writer: &Writer, host: &str) -> Result<(), Self> {
        let path = format!("/apis/events.k8s.io/v1/namespaces/{}/events", self.regarding.key.namespace);
        self.tries += 1;
        match step(writer.api.create(&path, &self.to_json(host)).await).await {
            // A conflict is an earlier try that did land.
            Ok(_) | Err(Outcome::Conflict) => Ok(()),
            Err(outcome) => {
                tracing::debug!(pod = %self.regarding.key, ?outcome, "cannot post an event");
                Err(self)
            }
        }
    }

    fn to_json(&self, host: &str) -> Value {
        // A victim may be any scheduler's pod, so its event is reported by the preemptor's scheduler.
        let controller = &self.related.as_deref().unwrap_or(&self.regarding).scheduler_name;
        let prefix = cut(&self.regarding.key.name, MAX_NAME_PREFIX).trim_end_matches(['.', '-']);
        let note = match self.note.len() {
            ..=MAX_NOTE => self.note.clone(),
            _ => format!("{} ...", cut(&self.note, MAX_NOTE - 4)),
        };
        json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": format!("{prefix}.{:x}", self.time.as_nanosecond())},
            "eventTime": format!("{:.6}", self.time),
            "reportingController": controller,
            "reportingInstance": cut(&format!("{controller}-{host}"), MAX_INSTANCE),
            "type": self.class.r#type,
            "reason": self.class.reason,
            "action": self.class.action,
            "note": note,
            "regarding": self.reference(&self.regarding),
            "related": self.related.as_deref().map(|pod| self.reference(pod)),
        })
    }

    /// A pod of another namespace is known by its UID alone, since its name is not this tenant's to read.
    fn reference(&self, PodRef { key, uid, .. }: &PodRef) -> Value {
        match key.namespace == *self.namespace() {
            true => {
                json!({"apiVersion": "v1", "kind": "Pod", "namespace": key.namespace, "name": key.name, "uid": uid})
            }
            false => json!({"apiVersion": "v1", "kind": "Pod", "uid": uid}),
        }
    }
}

/// It starts as kube-scheduler's does, for the tools that read that.
fn eviction_note(Eviction { victim, preemptor, node, why, reason, .. }: &Eviction) -> String {
    if *reason == EvictionReason::PartialGang {
        return format!("Evicted from node {node}: {why}");
    }
    let PodRef { key, uid, priority, .. } = preemptor;
    let who = if key.namespace == victim.key.namespace {
        key.to_string()
    } else {
        "a pod of another namespace".into()
    };
    format!("Preempted by pod {uid} on node {node}: {who} (priority {priority}) needed the room; {why}")
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

#[derive(Default)]
pub struct EventQueue(NamespaceQueue<Event>);

impl EventQueue {
    /// False if an event was dropped: this one if it has failed too often, or, if the queue is full, the newest
    /// of the namespace that has the most.
    pub fn push(&mut self, event: Event) -> bool {
        if event.tries >= MAX_TRIES {
            return false;
        }
        self.0.push(&event.namespace().clone(), 0, event);
        self.0.len() <= MAX_QUEUED || self.0.pop_from_longest().is_none()
    }

    /// The oldest event of the namespaces that are `open`.
    pub fn pop(&mut self, open: impl Fn(&str) -> bool) -> Option<Event> {
        self.0.pop(open)
    }

    pub fn waiting(&self) -> usize {
        self.0.len()
    }
}

#[cfg(test)]
mod tests {
    use berth_core::model::{Condition, Key, Pod};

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
