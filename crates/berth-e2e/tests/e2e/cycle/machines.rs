//! As much of Cluster API as a cycle meets: one MachineDeployment, its Machines and their controller.

use std::thread::sleep;

use super::cloud::{DELAY, Fleet, member, node_path};
use crate::harness::*;

const GROUP: &str = "cluster.x-k8s.io";
const KINDS: [&str; 3] = ["Cluster", "Machine", "MachineDeployment"];

#[derive(Clone)]
pub struct Machines {
    api: Api,
    version: &'static str,
}

impl Machines {
    /// Serves the kinds in this version alone, and creates the MachineDeployment `workers`.
    pub fn install(cluster: &Cluster, version: &'static str, replicas: usize) -> Self {
        let this = Self { api: cluster.api.clone(), version };
        for kind in KINDS {
            let plural = kind.to_lowercase() + "s";
            let schema =
                json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let name = format!("{plural}.{GROUP}");
            cluster.create(
                Object::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name)
                    .spec("group", json!(GROUP))
                    .spec("scope", json!("Namespaced"))
                    .spec("names", json!({"kind": kind, "plural": plural}))
                    .spec(
                        "versions",
                        json!([{"name": version, "served": true, "storage": true, "schema": schema}]),
                    ),
            );
        }
        for kind in KINDS {
            eventually("the kind is served", || this.api.text(&this.object(kind, "").collection()).0 == 200);
        }
        this.api.create(&this.deployment().spec("replicas", json!(replicas)));
        this
    }

    pub fn deployment(&self) -> Object {
        self.object("MachineDeployment", "workers")
    }

    pub fn create_paused_cluster(&self, name: &str) {
        self.api.create(&self.object("Cluster", name).spec("paused", json!(true)));
    }

    pub fn list(&self) -> Vec<Object> {
        self.api.list(&self.object("Machine", "").collection())
    }

    /// Creates a Machine, and returns the Node that it will register.
    pub fn create(&self, node: &str) -> Object {
        let machine = self
            .object("Machine", &format!("machine-{node}"))
            .label("cluster.x-k8s.io/deployment-name", "workers")
            .meta("finalizers", json!(["cluster.x-k8s.io/machine"]))
            .with("status", json!({"nodeRef": {"name": node}}));
        self.api.call("POST", &machine.collection(), &machine);
        let annotations = json!({"cluster.x-k8s.io/machine": machine.name(), "cluster.x-k8s.io/cluster-namespace": "default"});
        member(node).meta("annotations", annotations)
    }

    /// With no Machine marked, it shrinks by a new one, which no test expects.
    pub fn reconcile(&self, fleet: &mut Fleet) {
        let replicas = self.api.get(&self.deployment().path())["spec"]["replicas"].as_u64().unwrap() as usize;
        let machines = self.list();
        if machines.len() < replicas {
            let name = fleet.next_name();
            fleet.launch(self.create(&name));
        } else if machines.len() > replicas {
            let is_marked = |machine: &&Object| {
                !machine["metadata"]["annotations"]["cluster.x-k8s.io/delete-machine"].is_null()
            };
            let machine = machines.iter().find(is_marked).unwrap_or(&machines[0]);
            self.api.call("DELETE", &machine.path(), &json!({}));
            sleep(DELAY);
            self.api.remove(&node_path(machine.text("/status/nodeRef/name").unwrap()));
            self.api.remove(&machine.path());
        }
    }

    fn object(&self, kind: &str, name: &str) -> Object {
        Object::new(&format!("{GROUP}/{}", self.version), kind, name).within("default")
    }
}
