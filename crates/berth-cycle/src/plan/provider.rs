//! A provider that does at once whatever the record waits for.

use berth_core::model::HOSTNAME;
use berth_objects::raw;
use jiff::Timestamp;
use serde_json::Value;

use super::Rehearsal;
use crate::{
    Forecast, Record,
    pool::{Marks, Node, Pool},
    record::Stage,
    wave::Room,
};

/// An old node, and what comes with a node like it: its drivers' objects, and its DaemonSet and mirror pods.
#[derive(Clone)]
pub struct Model {
    node: Value,
    belongings: Vec<Value>,
}

/// Nobody knows what a provider will bring, so each new node is like the old one that is next to go.
pub fn models(forecast: &Forecast, pool: &Pool, record: &Record, now: Timestamp) -> Vec<Model> {
    let (store, snapshot) = (&forecast.cluster.store, forecast.cluster.snapshot());
    let room = Room { candidates: record.usability(pool), started: now, ..Room::default() };
    let model = |name: &String| {
        let residents = snapshot.node_named(name)?.residents.iter().map(|&id| &snapshot.pod(id).pod);
        let staying = residents.filter(|pod| pod.is_daemon() || pod.mirror);
        let pods = staying.filter_map(|pod| store.get("Pod", &pod.key.to_string()));
        let slices = store
            .list("ResourceSlice")
            .map(|slice| &**slice)
            .filter(|slice| raw::node_name(slice) == Some(name));
        let belongings = pods.chain(slices).chain(store.get("CSINode", name)).cloned().collect();
        Some(Model { node: store.get("Node", name)?.clone(), belongings })
    };
    forecast.cheapest_first(&room, now).iter().rev().filter_map(model).collect()
}

impl Rehearsal {
    pub(super) fn provide(&mut self) {
        for (name, member) in self.machine.record.nodes.clone() {
            match member.stage {
                Stage::Removing { .. } => {
                    self.pool.nodes.remove(&name);
                    self.forecast.cluster.lose_nodes(&[name]);
                }
                Stage::Reimaging { .. } | Stage::Joining { .. } => self.boot(&name),
                _ => {}
            }
        }
        (0..self.machine.record.ordered()).for_each(|_| self.add_node());
    }

    fn boot(&mut self, name: &str) {
        let store = &mut self.forecast.cluster.store;
        if let Some(mut node) = store.get("Node", name).cloned() {
            drop_passing_taints(&mut node);
            store.apply(node);
        }
        let node = self
            .pool
            .nodes
            .entry(name.into())
            .or_insert_with(|| Node { name: name.into(), ..Node::default() });
        (node.ready, node.boot) = (true, "again".into());
    }

    fn add_node(&mut self) {
        // No node can have such a name.
        let number =
            self.plan.waves.iter().map(|wave| wave.added.len()).sum::<usize>() + self.added.len() + 1;
        let name = format!("new#{number}");
        let model = if self.models.len() > 1 { self.models.pop() } else { self.models.last().cloned() };
        if let Some(Model { mut node, belongings }) = model {
            Marks::None.put_on(&mut node, "");
            raw::set(&mut node, "spec.unschedulable", false);
            raw::set_entry(&mut node, "metadata.labels", HOSTNAME, name.as_str());
            drop_passing_taints(&mut node);
            for object in [node].into_iter().chain(belongings) {
                self.forecast.cluster.store.apply(copy_for(&name, object));
            }
        }
        let node = Node { name: name.clone(), uid: name.clone(), ready: true, ..Node::default() };
        self.pool.nodes.insert(name.clone(), node);
        self.added.push(name);
    }
}

fn copy_for(node: &str, mut object: Value) -> Value {
    let is_named_after_node = matches!(raw::kind(&object), "Node" | "CSINode");
    let name = if is_named_after_node { node.into() } else { format!("{}@{node}", raw::name(&object)) };
    let uid = format!("{}@{node}", raw::uid(&object));
    raw::set(&mut object, "metadata.name", name);
    raw::set(&mut object, "metadata.uid", uid);
    if !is_named_after_node {
        raw::set(&mut object, "spec.nodeName", node);
    }
    if raw::kind(&object) == "ResourceSlice" {
        let pool = format!("{}@{node}", raw::text(&object["spec"]["pool"]["name"]));
        raw::set(&mut object, "spec.pool.name", pool);
    }
    object
}

/// Those that tell of a node's condition, which a fresh one does not share.
fn drop_passing_taints(node: &mut Value) {
    let passes = |taint: &Value| {
        let key = raw::text(&taint["key"]);
        key.starts_with("node.kubernetes.io/") || key.starts_with("node.cloudprovider.kubernetes.io/")
    };
    let taints: Vec<_> =
        raw::items(&node["spec"]["taints"]).iter().filter(|taint| !passes(taint)).cloned().collect();
    raw::set(node, "spec.taints", taints);
}
