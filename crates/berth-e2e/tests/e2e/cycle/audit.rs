//! Replays every change to a collection, so that no bound can be broken between two looks.

use std::{collections::BTreeMap, ops::RangeInclusive};

use serde_json::Value;

use super::cloud::{NODES, member, node_path, set_ready};
use crate::harness::*;

tests![the_audit_sees_a_bound_that_was_broken_for_a_moment];

pub struct Audit {
    api: Api,
    /// With a query.
    path: &'static str,
    start: Object,
}

impl Audit {
    pub fn start(api: &Api, path: &'static str) -> Self {
        Self { api: api.clone(), path, start: api.get(path) }
    }

    /// From the fewest objects that were ever usable at once, to the most that there ever were.
    pub fn range(&self) -> RangeInclusive<usize> {
        let keyed =
            |object: &Value| (object["metadata"]["uid"].to_string(), is_usable(&Object(object.clone())));
        let mut state: BTreeMap<_, _> = self.start.items("/items").map(keyed).collect();
        let usable = |state: &BTreeMap<_, bool>| state.values().filter(|usable| **usable).count();
        let (mut fewest, mut most) = (usable(&state), state.len());

        let watch =
            format!("{}&watch=1&timeoutSeconds=1&resourceVersion={}", self.path, self.start.version());
        let (status, events) = self.api.text(&watch);
        assert_eq!(status, 200, "{events}");
        for line in events.lines() {
            let event: Value = serde_json::from_str(line).unwrap();
            let (uid, is_usable) = keyed(&event["object"]);
            match event["type"].as_str().unwrap() {
                "ADDED" | "MODIFIED" => state.insert(uid, is_usable),
                "DELETED" => state.remove(&uid),
                _ => panic!("the history is lost: {line}"),
            };
            (fewest, most) = (fewest.min(usable(&state)), most.max(state.len()));
        }
        fewest..=most
    }
}

fn is_usable(object: &Object) -> bool {
    object.condition("Ready")["status"] == "True"
        && object["spec"]["unschedulable"] != true
        && !object.is_terminating()
}

fn the_audit_sees_a_bound_that_was_broken_for_a_moment() {
    let cluster = Cluster::with([member("a"), member("b"), member("c"), node("elsewhere", 1)]);
    let audit = Audit::start(&cluster.api, NODES);

    cluster.api.remove(&cluster.create(member("extra")).path());
    set_ready(&cluster.api, "a", false);
    for cordoned in [true, false] {
        cluster.patch(&node_path("b"), json!({"spec": {"unschedulable": cordoned}}));
    }
    set_ready(&cluster.api, "a", true);
    assert_eq!(audit.range(), 1..=4);
}
