//! The world that the engine could know: what it has been told, plus its own writes in flight.
//!
//! Every fact comes from raw objects, and binds are followed here. From the engine comes only what
//! it intends and has not written yet: whom it has nominated, doomed, holds room for or still assumes.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use berth_core::{
    Config, Write,
    config::Profile,
    model::Key,
    protocol::PodRef,
    snapshot::{NodeId, Place, Snapshot},
};
use berth_objects::{decode::Decoder, raw};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{fences, store::Event, wire};
use crate::check::{ALLOWANCES, DOOMED, HOLDS, Policy, REFUSED, World};

/// By UID, the name of a node.
pub type Places = HashMap<String, String>;

#[derive(Default)]
pub struct Knowledge {
    pub config: Config,
    /// By kind and key.
    told: BTreeMap<(String, String), Arc<Value>>,
    /// Binds that await an answer, and those that have landed.
    pub sent: Places,
    pub landed: Places,
    /// The engine's nominations before the step.
    nominations: Places,
    /// Likewise the nodes on which it assumed pods. A victim among them may lose its place at once.
    pub assumed: Places,
}

impl Knowledge {
    pub fn new(config: &Config) -> Self {
        Self { config: config.clone(), ..Self::default() }
    }

    pub fn told(&mut self, Event { object, deleted }: &Event, decoder: &Decoder) {
        let id = (raw::full_kind(object), raw::key(object));
        _ = if *deleted { self.told.remove(&id) } else { self.told.insert(id, under_rules(object, decoder)) };
    }

    pub fn forget(&mut self, kind: &str) {
        self.told.retain(|(other, _), _| other != kind);
    }

    pub fn landed(&mut self, write: &Write) {
        if let Write::Bind { pod, node } = write {
            self.landed.insert(pod.uid.to_string(), node.to_string());
        }
    }

    pub fn before_step(&mut self, snapshot: &Snapshot) {
        self.nominations = places(snapshot, Place::nominated_to);
        self.assumed = places(snapshot, assumed_on);
    }

    pub fn profile(&self, pod: &Value) -> Option<&Profile> {
        self.config.profile(raw::text(&pod["spec"]["schedulerName"]))
    }

    pub fn has_foreign_pending(&self) -> bool {
        self.all("Pod").any(|pod| raw::is_pending(pod) && self.profile(pod).is_none())
    }

    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.told.values().map(Arc::as_ref).filter(move |object| raw::kind(object) == kind)
    }

    /// As the watches show it, with the room that is held, and without our own fences.
    pub fn world(&self, snapshot: &Snapshot, now: Timestamp) -> World {
        let [mut nodes, mut pods] = ["Node", "Pod"].map(|kind| self.all(kind).cloned().collect::<Vec<_>>());
        nodes.iter_mut().for_each(|node| fences::set(node, &self.config.instance(), false));
        let holds = places(snapshot, held_on);
        for pod in &mut pods {
            if let Some(node) = holds.get(raw::uid(pod)) {
                raw::set_entry(pod, "metadata.annotations", HOLDS, node.as_str());
            }
        }
        let objects = self.told.values().filter(|object| !matches!(raw::kind(object), "Node" | "Pod"));
        let policy = self.config.profiles.first().map(policy).unwrap_or_default();
        World { nodes, pods, objects: objects.cloned().collect(), now, policy }
    }

    /// As it was before the decision about these pods and these victims.
    pub fn world_before(
        &self,
        snapshot: &Snapshot,
        now: Timestamp,
        decided: &[&PodRef],
        victims: &[&PodRef],
    ) -> World {
        let mut world = self.world(snapshot, now);
        let priority = decided.iter().map(|pod| pod.priority).min().unwrap_or(i32::MIN);
        for pod in &mut world.pods {
            let is_among = |pods: &[&PodRef]| pods.iter().any(|other| other.uid == raw::uid(pod));
            let is_victim = is_among(victims);
            if is_among(decided) {
                let before = self.nominations.get(raw::uid(pod)).filter(|_| decided.len() == 1);
                raw::set(pod, "status.nominatedNodeName", before.cloned());
            } else {
                self.add_intentions(pod, snapshot, is_victim, priority);
            }
        }
        world
    }

    /// Shows a pod as a decision at this priority finds it: with the node, the nomination and the eviction
    /// that the engine has settled on for it, though no watch shows them yet.
    fn add_intentions(&self, pod: &mut Value, snapshot: &Snapshot, is_victim: bool, priority: i32) {
        let uid = raw::uid(pod).to_owned();
        if let Some(node) =
            self.landed.get(&uid).or(self.sent.get(&uid)).or(self.assumed.get(&uid).filter(|_| is_victim))
        {
            raw::set_default(pod, "spec.nodeName", node.as_str());
        }
        let Some(id) = snapshot.pod_id(&Key::new(raw::namespace(pod), raw::name(pod))) else { return };
        let state = snapshot.pod(id);
        let name = |node| snapshot.node(node).node.name.as_str();
        if let Place::Assumed(node) = state.place {
            raw::set_default(pod, "spec.nodeName", name(node));
        }
        if self.profile(pod).is_some() {
            raw::set(pod, "status.nominatedNodeName", state.place.nominated_to().map(name));
        }
        if let Some(due) = state.leaves_for(priority).filter(|_| !is_victim && raw::is_active(pod)) {
            raw::set_entry(pod, "metadata.annotations", DOOMED, true);
            raw::set_default(pod, "metadata.deletionTimestamp", wire::timestamp(due).to_string());
        }
    }
}

/// The checker takes the request rules' verdict on a pod as given, and judges what is done with it.
fn under_rules(object: &Arc<Value>, decoder: &Decoder) -> Arc<Value> {
    if raw::kind(object) != "Pod" {
        return object.clone();
    }
    let mut pod = object.clone();
    match decoder.charged(object) {
        Ok(Some(charged)) => pod = Arc::new(charged),
        Ok(None) => {}
        Err(why) => raw::set_entry(Arc::make_mut(&mut pod), "metadata.annotations", REFUSED, why),
    }
    let allowances = decoder.daemon_set_allowances(raw::text(&object["spec"]["schedulerName"]));
    if !allowances.is_empty() {
        let entries = allowances.iter().map(|it| {
            (it.accelerator.as_str(), json!({"cpu": format!("{}m", it.cpu), "memory": it.memory.to_string()}))
        });
        raw::set_entry(
            Arc::make_mut(&mut pod),
            "metadata.annotations",
            ALLOWANCES,
            Value::from_iter(entries),
        );
    }
    pod
}

fn policy(profile: &Profile) -> Policy {
    let (settings, signed) =
        (&profile.preemption, |span: Duration| span.try_into().unwrap_or(SignedDuration::MAX));
    Policy {
        stuck_after: signed(settings.stuck_victim_timeout),
        min_runtime: signed(settings.min_runtime),
        fillers_below: profile.fillers_below.into(),
        max_remote_victims: settings.max_remote_victims,
        strict_budgets: settings.strict_budgets,
        honor_do_not_preempt: settings.honor_do_not_preempt,
    }
}

/// The node that `pick` finds in each pod's place.
pub fn places(snapshot: &Snapshot, pick: fn(Place) -> Option<NodeId>) -> Places {
    let name = |node| snapshot.node(node).node.name.to_string();
    snapshot
        .pods()
        .filter_map(|(_, state)| Some((state.pod.uid.to_string(), name(pick(state.place)?))))
        .collect()
}

pub fn assumed_on(place: Place) -> Option<NodeId> {
    if let Place::Assumed(node) = place { Some(node) } else { None }
}

pub fn held_on(place: Place) -> Option<NodeId> {
    if let Place::Reserved(node) = place { Some(node) } else { None }
}
