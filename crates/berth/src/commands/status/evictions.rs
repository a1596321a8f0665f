//! The latest evictions: those that events tell of, and the victims that are still terminating.

use std::collections::HashSet;

use berth_core::{
    Time,
    model::{Name, Pod, QUEUE_LABEL},
    snapshot::Snapshot,
};
use berth_kube::events::{CORE_HOURS_LOST, EVICTION_REASON, GPU_HOURS_LOST};
use berth_objects::raw;
use serde::Serialize;
use serde_json::Value;

use crate::input::source::Source;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Eviction {
    pub namespace: Name,
    pub pod: Name,
    pub queue: Option<Name>,
    pub age_seconds: u64,
    /// Only berth's own event tells.
    pub reason: Option<String>,
    pub gpu_hours_lost: Option<f64>,
    pub core_hours_lost: Option<f64>,
    /// The note of its event.
    pub message: Option<String>,
}

/// Adds a sentence to `unavailable` if the events cannot be listed.
pub fn latest(
    source: Option<&Source>,
    namespace: Option<&str>,
    snapshot: &Snapshot,
    now: Time,
    unavailable: &mut Vec<String>,
) -> Vec<Eviction> {
    let events = source.map_or(Ok(Vec::new()), |source| source.events("Preempted", namespace));
    let mut events = events.unwrap_or_else(|error| {
        unavailable.push(format!(
            "Only the victims that are still terminating are shown, since events cannot be listed ({error})."
        ));
        Vec::new()
    });
    events.retain(|event| raw::kind(&event["involvedObject"]) == "Pod");
    let told: HashSet<_> = events.iter().map(|event| raw::text(&event["involvedObject"]["uid"])).collect();
    let leaving = snapshot
        .pods()
        .map(|(_, state)| &state.pod)
        .filter(|pod| pod.preempted && !told.contains(pod.uid.as_str()));
    let leaving = leaving.filter_map(|pod| of_pod(pod, snapshot, now));
    let mut evictions: Vec<_> = events.iter().map(|event| of_event(event, now)).chain(leaving).collect();
    evictions
        .sort_by(|a, b| (a.age_seconds, &a.namespace, &a.pod).cmp(&(b.age_seconds, &b.namespace, &b.pod)));
    evictions
}

fn of_event(event: &Value, now: Time) -> Eviction {
    let annotation = |key: &str| event["metadata"]["annotations"][key].as_str();
    let hours = |key| annotation(key)?.parse().ok().filter(|hours: &f64| hours.is_finite());
    let time = raw::time(&event["eventTime"]).or_else(|| raw::time(&event["metadata"]["creationTimestamp"]));
    Eviction {
        namespace: raw::namespace(event).into(),
        pod: raw::text(&event["involvedObject"]["name"]).into(),
        queue: annotation(QUEUE_LABEL).map(Name::from),
        age_seconds: time.map_or(0, |time| now.since(Time::from_millis(time.as_millisecond())).as_secs()),
        reason: annotation(EVICTION_REASON).map(String::from),
        gpu_hours_lost: hours(GPU_HOURS_LOST),
        core_hours_lost: hours(CORE_HOURS_LOST),
        message: event["message"].as_str().map(String::from),
    }
}

/// The pod is taken to have had its own grace period.
fn of_pod(pod: &Pod, snapshot: &Snapshot, now: Time) -> Option<Eviction> {
    let (age, footprint) = ((now + pod.grace_period).since(pod.deletion?), snapshot.footprint(pod));
    let hours = pod.unsaved_time(now).saturating_sub(age).as_secs_f64() / 3600.0;
    Some(Eviction {
        namespace: pod.key.namespace.clone(),
        pod: pod.key.name.clone(),
        queue: snapshot.queue_name(pod.shape.queue).cloned(),
        age_seconds: age.as_secs(),
        reason: None,
        gpu_hours_lost: Some(footprint.gpus * hours),
        core_hours_lost: Some(footprint.cores * hours),
        message: None,
    })
}
