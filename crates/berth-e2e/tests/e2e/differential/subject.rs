//! berth's engine in this process, fed with the API server's own objects through berth's decoder.

use std::collections::BTreeSet;

use berth_core::{
    Change, Config, Engine, Time, Write,
    model::{self, Kind},
    snapshot::Place,
};
use berth_objects::{decode, kinds};
use serde_json::Value;

use super::Judgement;
use crate::harness::*;

pub struct Subject {
    /// The cluster without its probes.
    objects: Vec<model::Object>,
    nodes: Vec<Object>,
}

impl Subject {
    pub fn read(api: &Api) -> Self {
        let mut objects = Vec::new();
        for (kind, collection) in kinds::watched() {
            let query = if kind == Kind::Pod { "?fieldSelector=spec.nodeName!=" } else { "" };
            let path = collection.path() + query;
            let Some(list) = api.try_call("GET", &path, &Value::Null) else { continue };
            objects.extend(list.items("/items").map(|item| decoded(kind, item)));
        }
        Self { objects, nodes: api.list("/api/v1/nodes") }
    }

    /// Finds every node that fits by closing each one that berth chooses, which changes no other's verdict.
    pub fn judge(&self, probe: &Object) -> Judgement {
        let mut fitting_nodes = BTreeSet::new();
        loop {
            match self.place(probe, &fitting_nodes) {
                Ok(node) => assert!(fitting_nodes.insert(node), "a node that takes no pods was chosen"),
                Err(message) => return Judgement { message, fitting_nodes },
            }
        }
    }

    /// The node that a new engine chooses, or its message.
    fn place(&self, probe: &Object, closed: &BTreeSet<String>) -> Result<String, String> {
        let mut config = Config::default();
        config.profiles[0].preemption.enabled = false;
        let (mut engine, now) = (Engine::new(config), Time::default());
        let closed = self.nodes.iter().filter(|node| closed.contains(node.name()));
        let closed = closed.map(|node| decoded(Kind::Node, &node.clone().offers("pods", "0")));
        for object in self.objects.iter().cloned().chain(closed).chain([decoded(Kind::Pod, probe)]) {
            engine.handle_change(Change::Applied(object), now);
        }
        while engine.step(now) {}

        if let Some((_, Write::Status { status, .. })) = engine.poll_report(|_| true, now) {
            return Err(status.condition.unwrap().message.to_string());
        }
        // A pod that waits for a volume has its node, but no bind yet.
        let snapshot = engine.snapshot();
        let assumed = |&id: &_| matches!(snapshot.pod(id).place, Place::Assumed(_));
        let chosen = snapshot.nodes().find(|state| state.residents.iter().any(assumed));
        Ok(chosen.expect("the probe is refused or placed").node.name.to_string())
    }
}

fn decoded(kind: Kind, object: &Value) -> model::Object {
    decode::object(kind, &object.to_string()).unwrap_or_else(|error| panic!("{error} in {object}"))
}
