//! A simulated provider, which adds, removes and restarts nodes at once.

use berth_core::model::HOSTNAME;
use berth_objects::raw;
use jiff::Timestamp;
use serde_json::Value;

use super::DryRun;
use crate::{
    Forecast, Record,
    pool::{Marks, Node, Pool},
    record::Stage,
    wave::Limits,
};

/// An old node, with the objects that a node like it would get: its CSINode, its ResourceSlices, and its
/// DaemonSet and mirror pods.
#[derive(Clone)]
pub struct Template {
    /// The node as the state machine sees it.
    member: Node,
    node: Value,
    dependents: Vec<Value>,
}

/// What a provider will add is unknown, so each new node is a copy of its zone's old node that is drained next.
pub fn templates(forecast: &Forecast, pool: &Pool, record: &Record, now: Timestamp) -> Vec<Template> {
    let (store, snapshot) = (&forecast.cluster.store, forecast.cluster.snapshot());
    let limits = Limits { candidates: record.usability(pool), started: now, ..Limits::default() };
    let template = |name: &String| {
        let residents = snapshot.node_named(name)?.residents.iter().map(|&id| &snapshot.pod(id).pod);
        let staying = residents.filter(|pod| pod.is_daemon() || pod.mirror);
        let pods = staying.filter_map(|pod| store.get("Pod", &pod.key.to_string()));
        let slices = store
            .list("ResourceSlice")
            .map(|slice| &**slice)
            .filter(|slice| raw::node_name(slice) == Some(name));
        let dependents = pods.chain(slices).chain(store.get("CSINode", name)).cloned().collect();
        Some(Template {
            member: pool.nodes.get(name)?.clone(),
            node: store.get("Node", name)?.clone(),
            dependents,
        })
    };
    forecast.cheapest_first(&limits, now).iter().filter_map(template).collect()
}

impl DryRun {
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
        for index in 0..self.machine.record.ordered() {
            self.add_node(self.machine.record.ordered_zones.get(index).cloned());
        }
    }

    fn boot(&mut self, name: &str) {
        let store = &mut self.forecast.cluster.store;
        if let Some(mut node) = store.get("Node", name).cloned() {
            drop_condition_taints(&mut node);
            store.apply(node);
        }
        let node = self.pool.nodes.entry(name.into()).or_default();
        (node.name, node.ready, node.boot) = (name.into(), true, "again".into());
    }

    fn add_node(&mut self, zone: Option<String>) {
        // The `#` keeps the name apart from any real node's.
        let number =
            self.plan.waves.iter().map(|wave| wave.added.len()).sum::<usize>() + self.added.len() + 1;
        let name = format!("new#{number}");
        let index = self.templates.iter().position(|it| Some(&it.member.zone) == zone.as_ref()).unwrap_or(0);
        let template = match self.templates.len() {
            0 | 1 => self.templates.first().cloned(),
            _ => Some(self.templates.remove(index)),
        };
        let mut new = Node { name: name.clone(), uid: name.clone(), ready: true, ..Node::default() };
        if let Some(Template { member, mut node, dependents }) = template {
            (new.zone, new.offer) = (member.zone, member.offer);
            raw::set(&mut node, "spec.unschedulable", false);
            raw::set_entry(&mut node, "metadata.labels", HOSTNAME, name.as_str());
            drop_condition_taints(&mut node);
            for object in [node].into_iter().chain(dependents) {
                self.forecast.cluster.store.apply(copy_for(&name, object));
            }
            self.forecast.mark(&name, Marks::None);
        }
        self.pool.nodes.insert(name.clone(), new);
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

/// Drops the taints that reflect a node's conditions, which a fresh node would not have.
fn drop_condition_taints(node: &mut Value) {
    let is_condition = |taint: &Value| {
        let key = raw::text(&taint["key"]);
        key.starts_with("node.kubernetes.io/") || key.starts_with("node.cloudprovider.kubernetes.io/")
    };
    let taints: Vec<_> =
        raw::items(&node["spec"]["taints"]).iter().filter(|taint| !is_condition(taint)).cloned().collect();
    raw::set(node, "spec.taints", taints);
}
