//! Puts each decision before the checker, in the world that the engine could know: what it has been
//! told, plus its own writes in flight.
//!
//! Every fact comes from raw objects, and binds are followed here. From the engine comes only what
//! it intends and has not written yet: whom it has nominated, doomed or still assumes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use berth_core::engine::PodRef;
use berth_core::model::Key;
use berth_core::snapshot::{NodeId, Place, Snapshot};
use berth_core::{Config, Note, Outcome, Write};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::store::Event;
use super::{Entry, wire};
use crate::check::{DOOMED, History, Invariant, Verdict, Violation, World};
use crate::raw;

/// More decisions at one instant than any checked cluster needs.
const MAX_ROUNDS: usize = 2000;

pub struct Referee {
    pub violation: Option<Violation>,
    /// Nothing may be decided, because nothing has changed.
    pub frozen: bool,
    config: Config,
    history: History,
    /// By kind and key.
    told: BTreeMap<(String, String), Arc<Value>>,
    /// By UID, the nodes of binds that await an answer, and of those that have landed.
    sent: HashMap<String, String>,
    landed: HashMap<String, String>,
    /// The UIDs of pods whose eviction is under way or has succeeded.
    evicted: HashSet<String>,
    /// By UID, the engine's nominations before the step.
    nominations: HashMap<String, String>,
    /// Likewise the nodes on which it assumed pods. A victim among them may lose its place at once.
    assumed: HashMap<String, String>,
}

impl Referee {
    pub fn new(config: &Config) -> Self {
        Self {
            violation: None,
            frozen: false,
            config: config.clone(),
            history: History::default(),
            told: BTreeMap::new(),
            sent: HashMap::new(),
            landed: HashMap::new(),
            evicted: HashSet::new(),
            nominations: HashMap::new(),
            assumed: HashMap::new(),
        }
    }

    pub fn restart(&mut self) {
        self.sent.clear();
        self.evicted.clear();
    }

    pub fn told(&mut self, Event { object, deleted }: &Event) {
        let id = (raw::kind(object).to_owned(), raw::key(object));
        if *deleted {
            self.told.remove(&id);
        } else {
            self.told.insert(id, object.clone());
        }
        if raw::kind(object) == "Pod" {
            let unchanged = if self.frozen { self.history.check_unchanged(object) } else { Ok(()) };
            let verdict = unchanged.and(self.history.observe(object));
            self.record(verdict);
        }
    }

    pub fn forget(&mut self, kind: &str) {
        self.told.retain(|(other, _), _| other != kind);
    }

    pub fn landed(&mut self, write: &Write) {
        if let Write::Bind { pod, node } = write {
            self.landed.insert(pod.uid.to_string(), node.to_string());
        }
    }

    pub fn answered(&mut self, write: &Write, outcome: &Outcome) {
        match write {
            Write::Bind { pod, .. } => _ = self.sent.remove(pod.uid.as_str()),
            Write::Evict(eviction) if *outcome != Outcome::Done => {
                _ = self.evicted.remove(eviction.victim.uid.as_str())
            }
            _ => {}
        }
    }

    pub fn before_step(&mut self, snapshot: &Snapshot) {
        self.nominations = places(snapshot, Place::nominated_to);
        self.assumed = places(snapshot, assumed_on);
    }

    pub fn after_step<'a>(
        &mut self,
        snapshot: &Snapshot,
        now: Timestamp,
        entries: impl Iterator<Item = &'a Entry>,
        writes: impl Iterator<Item = &'a Write>,
    ) {
        for entry in entries {
            let Entry::Note(Note::Preempting { nominees, victims, .. }) = entry else { continue };
            for (pod, node) in nominees {
                let victims: Vec<_> = victims.iter().collect();
                self.judge(snapshot, now, pod, &victims, |world, pod, victims| {
                    world.check_plan(pod, node, victims)
                });
            }
        }
        let mut evictions = Vec::new();
        for write in writes {
            match write {
                Write::Bind { pod, node } => {
                    let uid = pod.uid.as_str();
                    let earlier = self.sent.insert(uid.into(), node.to_string());
                    let earlier =
                        earlier.or_else(|| self.landed.get(uid).filter(|other| *other != node).cloned());
                    self.judge(snapshot, now, pod, &[], |world, pod, _| match &earlier {
                        Some(other) => {
                            Invariant::NothingTwice.broken(pod, format!("has a bind to {other} already"))
                        }
                        None => world.check_bind(pod, node),
                    });
                }
                Write::Evict(eviction) => evictions.push((&eviction.victim, &eviction.preemptor)),
                _ => {}
            }
        }
        self.judge_evictions(snapshot, now, &evictions);
    }

    /// The cluster may have changed since the plan, so the victims are judged again as they go.
    fn judge_evictions(&mut self, snapshot: &Snapshot, now: Timestamp, evictions: &[(&PodRef, &PodRef)]) {
        let Some((_, preemptor)) = evictions.first() else { return };
        let victims: Vec<_> = evictions.iter().map(|(victim, _)| *victim).collect();
        let repeats = victims.iter().filter(|victim| !self.evicted.insert(victim.uid.to_string())).count();
        self.judge(snapshot, now, preemptor, &victims, |world, pod, victims| {
            if repeats > 0 {
                return Invariant::NothingTwice.broken(pod, "evicts a pod a second time");
            }
            world.check_victims(
                pod,
                victims.first().and_then(|pod| raw::node_name(pod)).unwrap_or(""),
                victims,
            )
        });
    }

    pub fn check_rest(&mut self, snapshot: &Snapshot, now: Timestamp) {
        let profile = |pod: &Value| self.config.profile(raw::text(&pod["spec"]["schedulerName"]));
        let mut world = self.world(now);
        // Only a wait for a volume excuses a pod that is assumed and not bound.
        for (uid, node) in places(snapshot, assumed_on) {
            let index = world.pods.iter().position(|pod| raw::uid(pod) == uid && world.awaits_volume(pod));
            index
                .into_iter()
                .for_each(|index| raw::set(&mut world.pods[index], "spec.nodeName", node.as_str()));
        }
        let verdict = (world.pods.iter())
            .filter_map(|pod| Some((pod, profile(pod)?.preemption.enabled)))
            .try_for_each(|(pod, preemption)| world.check_wait(pod, preemption));
        self.record(verdict);
    }

    pub fn check_progress(&mut self, rounds: usize) {
        if rounds > MAX_ROUNDS {
            let (pod, detail) = ("the engine".into(), "never comes to rest".into());
            self.record(Err(Violation { invariant: Invariant::FixedPoint, pod, detail }));
        }
    }

    /// Runs a check on the world as it was before the decision about this pod and these victims.
    fn judge(
        &mut self,
        snapshot: &Snapshot,
        now: Timestamp,
        decided: &PodRef,
        victims: &[&PodRef],
        check: impl Fn(&World, &Value, &[&Value]) -> Verdict,
    ) {
        let mut world = self.world(now);
        for pod in &mut world.pods {
            if raw::uid(pod) == decided.uid {
                let before = self.nominations.get(decided.uid.as_str());
                raw::set(pod, "status.nominatedNodeName", before.cloned());
            } else {
                let is_victim = victims.iter().any(|victim| victim.uid == raw::uid(pod));
                self.add_intentions(pod, snapshot, is_victim);
            }
        }
        let find = |wanted: &PodRef| world.pods.iter().find(|pod| raw::uid(pod) == wanted.uid);
        let victims: Option<Vec<_>> = victims.iter().map(|victim| find(victim)).collect();
        let verdict = match find(decided).zip(victims) {
            Some((pod, victims)) => check(&world, pod, &victims),
            None => Err(Violation {
                invariant: Invariant::NothingTwice,
                pod: decided.key.to_string(),
                detail: "is gone, or one of its victims is".into(),
            }),
        };
        self.record(verdict);
    }

    fn add_intentions(&self, pod: &mut Value, snapshot: &Snapshot, is_victim: bool) {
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
        if self.config.profile(raw::text(&pod["spec"]["schedulerName"])).is_some() {
            raw::set(pod, "status.nominatedNodeName", state.place.nominated_to().map(name));
        }
        if let Some(due) = state.doom.map(|doom| doom.gone_by).filter(|_| !is_victim && raw::is_active(pod)) {
            raw::set_entry(pod, "metadata.annotations", DOOMED, true);
            raw::set_default(pod, "metadata.deletionTimestamp", wire::timestamp(due).to_string());
        }
    }

    fn world(&self, now: Timestamp) -> World {
        let all = |kind| {
            self.told.values().filter(|object| raw::kind(object) == kind).map(|o| Value::clone(o)).collect()
        };
        let timeout = self.config.profiles.first().map(|profile| profile.preemption.stuck_victim_timeout);
        let stuck_after = timeout.and_then(|timeout| timeout.try_into().ok()).unwrap_or(SignedDuration::MAX);
        let objects = self.told.values().filter(|object| !matches!(raw::kind(object), "Node" | "Pod"));
        World { nodes: all("Node"), pods: all("Pod"), objects: objects.cloned().collect(), now, stuck_after }
    }

    fn record(&mut self, verdict: Verdict) {
        self.violation = self.violation.take().or(verdict.err());
    }
}

/// By UID, the name of the node that `pick` finds in each pod's place.
fn places(snapshot: &Snapshot, pick: fn(Place) -> Option<NodeId>) -> HashMap<String, String> {
    let name = |node| snapshot.node(node).node.name.to_string();
    snapshot
        .pods()
        .filter_map(|(_, state)| Some((state.pod.uid.to_string(), name(pick(state.place)?))))
        .collect()
}

fn assumed_on(place: Place) -> Option<NodeId> {
    if let Place::Assumed(node) = place { Some(node) } else { None }
}
