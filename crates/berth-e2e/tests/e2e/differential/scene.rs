//! One random cluster with its probes, on the API server. Nothing runs there that would change it.

use serde_json::Value;

use super::{
    dice::Dice,
    nodes::{NAMESPACE_LABELS, NODES, random_node},
    pods::{random_pod, random_probe},
    storage::{ephemeral_claims, random_storage, with_held_claim},
};
use crate::harness::*;

const NAMESPACES: [&str; 2] = ["default", "shop"];

pub struct Scene<'a> {
    api: &'a Api,
    /// An older kube-scheduler overlooks the host ports of sidecars, so its pods get none.
    has_sidecar_ports: bool,
    pub probes: Vec<Object>,
    /// The paths of everything but pods.
    created: Vec<String>,
}

impl<'a> Scene<'a> {
    pub fn create(api: &'a Api, seed: u64, probes: usize, has_sidecar_ports: bool) -> Self {
        let dice = &Dice::new(seed);
        let mut scene = Self { api, has_sidecar_ports, probes: Vec::new(), created: Vec::new() };
        for name in NAMESPACES {
            let labels = json!({"team": dice.map(80, NAMESPACE_LABELS)["team"]});
            api.call("PATCH", &namespace(name).path(), &json!({"metadata": {"labels": labels}}));
        }
        let nodes = &NODES[..dice.roll(2..=6) as usize];
        scene.add(nodes.iter().map(|name| random_node(dice, name)).chain(random_storage(dice, nodes)));

        // A finalizer keeps a claim or a volume that is being deleted, and a grace period keeps a pod.
        let protected = scene.created.iter().filter(|path| path.contains("/persistentvolume"));
        let mut leaving: Vec<_> = dice.some(3, protected.cloned());
        for n in 0..dice.roll(1..=4 * nodes.len() as u32) {
            let resident = random_pod(dice, &format!("resident-{n}")).on(dice.pick(nodes)).grace(3600);
            let resident = scene.add_pod(dice, with_held_claim(resident, n));
            leaving.extend(dice.some(15, [resident.path()]));
        }
        for path in leaving {
            api.call("DELETE", &path, &Value::Null);
        }
        for n in 0..probes {
            let probe = scene.add_pod(dice, random_probe(dice, &format!("probe-{n}")));
            scene.probes.push(probe);
        }
        scene
    }

    pub fn remove(self) {
        for name in NAMESPACES {
            let pods = format!("/api/v1/namespaces/{name}/pods");
            self.api.call("DELETE", &pods, &json!({"gracePeriodSeconds": 0}));
        }
        self.created.iter().for_each(|path| self.api.remove(path));
    }

    fn add(&mut self, objects: impl IntoIterator<Item = Object>) {
        self.created.extend(objects.into_iter().map(|object| self.api.create(&object).path()));
    }

    fn add_pod(&mut self, dice: &Dice, mut pod: Object) -> Object {
        let sidecars = pod.0.pointer_mut("/spec/initContainers").and_then(Value::as_array_mut);
        for container in sidecars.filter(|_| !self.has_sidecar_ports).into_iter().flatten() {
            container["ports"] = Value::Null;
        }
        let pod = self.api.create(&pod);
        self.add(ephemeral_claims(dice, &pod));
        pod
    }
}
