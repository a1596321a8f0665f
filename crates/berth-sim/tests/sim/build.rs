//! Terse builders for raw objects. Amounts are written like `cpu=4 memory=1Gi gpu=2`.

use berth_objects::raw;
use berth_sim::admit;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

/// The time this many seconds after the start of every test.
pub fn at(seconds: i64) -> Timestamp {
    Timestamp::constant(1_800_000_000, 0) + SignedDuration::from_secs(seconds)
}

pub fn pairs(text: &str) -> Value {
    let pair = |pair: &str| {
        let (key, value) = pair.split_once('=').unwrap();
        (if key == "gpu" { "nvidia.com/gpu" } else { key }.to_owned(), Value::from(value))
    };
    Value::Object(text.split_whitespace().map(pair).collect())
}

pub fn container(name: &str, requests: &str) -> Value {
    json!({"name": name, "resources": {"requests": pairs(requests)}})
}

pub fn sidecar(name: &str, requests: &str) -> Value {
    container(name, requests).with("restartPolicy", "Always")
}

pub fn object(kind: &str, name: &str, body: Value) -> Value {
    let mut object = body.with("kind", kind).with("metadata.name", name);
    if berth_objects::kinds::watched().any(|(_, known)| known.kind == kind && known.namespaced) {
        raw::set(&mut object, "metadata.namespace", "default");
    }
    admit::apply_defaults(&mut object);
    object
}

pub fn node(name: &str, allocatable: &str) -> Value {
    object("Node", name, json!({"status": {"allocatable": pairs(allocatable)}}))
}

pub fn pod(name: &str, requests: &str) -> Value {
    object(
        "Pod",
        name,
        json!({"spec": {"schedulerName": "berth", "containers": [container("main", requests)]}}),
    )
}

/// A PodDisruptionBudget, which still needs `spec.minAvailable` or `spec.maxUnavailable`.
pub fn budget(name: &str, labels: &str) -> Value {
    object("PodDisruptionBudget", name, json!({"spec": {"selector": {"matchLabels": pairs(labels)}}}))
}

pub trait Build: Sized {
    /// Sets any field, by its dotted path.
    fn with(self, path: &str, value: impl Into<Value>) -> Value;

    fn labels(self, labels: &str) -> Value {
        self.with("metadata.labels", pairs(labels))
    }

    /// Adds one label to the others.
    fn label(self, key: &str, value: &str) -> Value;

    /// Adds annotations to the others.
    fn notes(self, annotations: &str) -> Value;

    fn member(self, gang: &str, min: usize) -> Value {
        self.label("pod-group.scheduling.sigs.k8s.io/name", gang)
            .label("pod-group.scheduling.sigs.k8s.io/min-available", &min.to_string())
    }

    fn foreign(self) -> Value {
        self.with("spec.schedulerName", "default-scheduler")
    }

    fn daemon(self) -> Value {
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "controller": true});
        self.with("metadata.ownerReferences", json!([owner]))
    }

    fn of_job(self, name: &str) -> Value {
        self.controlled_by("Job", name)
    }

    fn controlled_by(self, kind: &str, name: &str) -> Value {
        let owner = json!({"kind": kind, "name": name, "uid": name, "controller": true});
        self.with("metadata.ownerReferences", json!([owner]))
    }

    fn annotated(self, annotations: &str) -> Value {
        self.with("metadata.annotations", pairs(annotations))
    }

    fn created(self, second: i64) -> Value {
        self.with("metadata.creationTimestamp", at(second).to_string())
    }

    fn started(self, second: i64) -> Value {
        self.with("status.startTime", at(second).to_string())
    }

    fn cordoned(self) -> Value {
        self.with("spec.unschedulable", true)
    }

    fn taint(self, key: &str, effect: &str) -> Value {
        self.with("spec.taints", json!([{"key": key, "value": "yes", "effect": effect}]))
    }

    fn on(self, node: &str) -> Value {
        self.with("spec.nodeName", node)
    }

    fn priority(self, priority: i32) -> Value {
        self.with("spec.priority", priority)
    }

    fn grace(self, seconds: i64) -> Value {
        self.with("spec.terminationGracePeriodSeconds", seconds)
    }

    fn selects(self, labels: &str) -> Value {
        self.with("spec.nodeSelector", pairs(labels))
    }

    /// Required node affinity of one term with one expression.
    fn requires(self, key: &str, operator: &str, values: &[&str]) -> Value {
        self.terms(json!([{"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]))
    }

    fn terms(self, terms: Value) -> Value {
        let path =
            "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
        self.with(path, terms)
    }

    fn tolerates(self, key: &str) -> Value {
        self.with("spec.tolerations", json!([{"key": key, "operator": "Exists"}]))
    }

    fn gated(self) -> Value {
        self.with("spec.schedulingGates", json!([{"name": "example.com/quota"}]))
    }

    fn never_preempts(self) -> Value {
        self.with("spec.preemptionPolicy", "Never")
    }

    fn mirror(self) -> Value {
        self.with("metadata.annotations", pairs("kubernetes.io/config.mirror=1"))
    }

    fn nominated(self, node: &str) -> Value {
        self.with("status.nominatedNodeName", node)
    }

    /// Terminating, with a grace period that ends at this second.
    fn leaving_at(self, second: i64) -> Value {
        self.with("metadata.deletionTimestamp", at(second).to_string())
    }
}

impl Build for Value {
    fn notes(mut self, annotations: &str) -> Value {
        for (key, value) in raw::entries(&pairs(annotations)) {
            raw::set_entry(&mut self, "metadata.annotations", key, value.clone());
        }
        self
    }

    fn label(mut self, key: &str, value: &str) -> Value {
        raw::set_entry(&mut self, "metadata.labels", key, value);
        self
    }

    fn with(mut self, path: &str, value: impl Into<Value>) -> Value {
        raw::set(&mut self, path, value);
        self
    }
}
