//! The scheduler's events, in kube-scheduler's words where it has the same event.

use berth_core::{
    EngineEvent,
    model::QUEUE_LABEL,
    protocol::{Eviction, EvictionReason, PodRef},
};

use super::{Class, Event, Reference};

/// The annotations of a `Preempted` event.
pub const EVICTION_REASON: &str = "berth.dev/eviction-reason";
pub const GPU_HOURS_LOST: &str = "berth.dev/gpu-hours-lost";
pub const CORE_HOURS_LOST: &str = "berth.dev/core-hours-lost";

const SCHEDULED: Class = about_pod("Normal", "Scheduled", "Binding");
const FAILED: Class = about_pod("Warning", "FailedScheduling", "Scheduling");
const NOMINATION_LOST: Class = about_pod("Warning", "NominationLost", "Preempting");
const REJECTED: Class = about_pod("Warning", "RejectedByKubelet", "Binding");
const QUEUE_NOT_FOUND: Class = about_pod("Warning", "QueueNotFound", "Scheduling");
const PREEMPTED: Class = about_pod("Normal", "Preempted", "Preempting");

const fn about_pod(r#type: &'static str, reason: &'static str, action: &'static str) -> Class {
    Class { r#type, reason, action, api_version: "v1", kind: "Pod" }
}

impl Event {
    /// The Kubernetes event that an event of the engine calls for, if any.
    pub fn of(event: EngineEvent) -> Option<Self> {
        let annotations =
            if let EngineEvent::Evicted(eviction) = &event { losses(eviction) } else { Vec::new() };
        let (class, note, regarding, related) = match event {
            EngineEvent::Bound { pod, node, .. } => {
                (&SCHEDULED, format!("Successfully assigned {} to {node}", pod.key), pod, None)
            }
            EngineEvent::Reported { pod, condition } => (&FAILED, condition.message.into(), pod, None),
            EngineEvent::Evicted(eviction) => {
                (&PREEMPTED, eviction_note(&eviction), eviction.victim, Some(eviction.preemptor))
            }
            EngineEvent::RoomLost { pod, times } => {
                let note = format!(
                    "Pods were evicted for this one, but it did not get their room ({times} time(s) so far)"
                );
                (&NOMINATION_LOST, note, pod, None)
            }
            EngineEvent::Rejected { pod, node, why, ours: true } => {
                let note = format!(
                    "The kubelet of {node} did not admit the pod; another scheduler may have filled the same room ({why})"
                );
                (&REJECTED, note, pod, None)
            }
            EngineEvent::QueueNotFound { pod, named, used } => {
                let instead = used.map_or("no queue".into(), |used| format!("queue {used}"));
                (
                    &QUEUE_NOT_FOUND,
                    format!("There is no Queue {named}, so the pod is in {instead}"),
                    pod,
                    None,
                )
            }
            _ => return None,
        };
        // A victim may be any scheduler's pod, so its event is reported by the preemptor's scheduler.
        let controller = related.as_ref().unwrap_or(&regarding).scheduler_name.clone();
        let reference = |PodRef { key, uid, .. }| Reference { key, uid };
        let related = related.map(|pod| Box::new(reference(pod)));
        Some(Self { related, annotations, ..Self::new(class, controller, reference(regarding), &note) })
    }
}

fn losses(Eviction { reason, footprint, unsaved, queue, .. }: &Eviction) -> Vec<(&'static str, String)> {
    let hours = |size: f64| format!("{:.3}", size * unsaved.as_secs_f64() / 3600.0);
    let known = [
        (EVICTION_REASON, reason.name().into()),
        (GPU_HOURS_LOST, hours(footprint.gpus)),
        (CORE_HOURS_LOST, hours(footprint.cores)),
    ];
    known.into_iter().chain(queue.as_ref().map(|queue| (QUEUE_LABEL, queue.to_string()))).collect()
}

/// A preemption's note starts as kube-scheduler's does, for the tools that parse that.
fn eviction_note(Eviction { victim, preemptor, node, why, reason, .. }: &Eviction) -> String {
    if *reason == EvictionReason::PartialGang {
        return format!("Evicted from node {node}: {why}");
    }
    let PodRef { key, uid, priority, .. } = preemptor;
    if *reason == EvictionReason::Reclaim {
        return format!("Preempted by pod {uid} on node {node}: this is a reclaim: {why}");
    }
    if *reason != EvictionReason::Preemption {
        return format!("Preempted by pod {uid} on node {node}: {why}");
    }
    let who = if key.namespace == victim.key.namespace {
        key.to_string()
    } else {
        "a pod of another namespace".into()
    };
    format!("Preempted by pod {uid} on node {node}: {who} (priority {priority}) needed the room; {why}")
}
