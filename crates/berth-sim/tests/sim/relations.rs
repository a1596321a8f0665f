//! Builders for what ties a pod to others: ports, affinity and spread.

use berth_objects::raw;
use serde_json::{Value, json};

use crate::build::*;

pub const HOST: &str = "kubernetes.io/hostname";

pub fn term(key: &str, labels: &str) -> Value {
    json!({"topologyKey": key, "labelSelector": {"matchLabels": pairs(labels)}})
}

/// A hard constraint with a `maxSkew` of 1.
pub fn spread(key: &str, labels: &str) -> Value {
    term(key, labels).with("maxSkew", 1).with("whenUnsatisfiable", "DoNotSchedule")
}

pub fn namespace(name: &str, labels: &str) -> Value {
    object("Namespace", name, json!({}).labels(labels))
}

pub trait Relate: Sized {
    /// Appends to the list at a dotted path.
    fn push(self, path: &str, item: Value) -> Value;

    fn listens(self, port: Value) -> Value {
        self.push("spec.containers", json!({"name": "proxy", "ports": [port]}))
    }

    fn near(self, term: Value) -> Value {
        self.push("spec.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution", term)
    }

    fn avoids(self, term: Value) -> Value {
        self.push("spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution", term)
    }

    /// `kind` is `podAffinity` or `podAntiAffinity`.
    fn prefers(self, kind: &str, term: Value) -> Value {
        let path = format!("spec.affinity.{kind}.preferredDuringSchedulingIgnoredDuringExecution");
        self.push(&path, json!({"weight": 10, "podAffinityTerm": term}))
    }

    fn spreads(self, constraint: Value) -> Value {
        self.push("spec.topologySpreadConstraints", constraint)
    }
}

impl Relate for Value {
    fn push(self, path: &str, item: Value) -> Value {
        let list = [raw::items(raw::get(&self, path)), &[item]].concat();
        self.with(path, list)
    }
}
