//! The Warning events on a Deployment, each of which is given once and then seldom.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use berth_kube::events::{Class, Event, Reference};

use crate::deployment::Deployment;

/// By default the API server keeps an event for an hour.
const REPEAT_INTERVAL: Duration = Duration::from_secs(50 * 60);

pub const INVALID_ANNOTATION: Class = class("InvalidAnnotation");
pub const SCALED_ELSEWHERE: Class = class("ScaledElsewhere");
pub const HOST_TAKEN: Class = class("HostTaken");
pub const TRAFFIC_ELSEWHERE: Class = class("TrafficElsewhere");

const fn class(reason: &'static str) -> Class {
    Class { r#type: "Warning", reason, action: "Scaling", api_version: "apps/v1", kind: "Deployment" }
}

/// A class, and a note.
pub type Warning = (&'static Class, String);

/// When each warning that still applies was last given.
#[derive(Default)]
pub struct Warned(BTreeMap<Warning, Instant>);

impl Warned {
    /// Logs those of the current warnings that have not been given lately, and returns them as events.
    pub fn give(
        &mut self,
        mut current: BTreeSet<Warning>,
        deployment: &Deployment,
        now: Instant,
    ) -> Vec<Event> {
        self.0.retain(|warning, at| now < *at + REPEAT_INTERVAL && current.remove(warning));
        let Deployment { namespace, name, uid, .. } = deployment;
        let mut events = Vec::new();
        for (class, note) in current {
            tracing::warn!(namespace, deployment = name, reason = class.reason, note);
            let regarding = Reference { key: deployment.key(), uid: uid.into() };
            events.push(Event::new(class, "berth-gateway".into(), regarding, &note));
            self.0.insert((class, note), now);
        }
        events
    }
}
