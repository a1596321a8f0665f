//! Short stories about the engine. Each action is followed by all that the engine does about it,
//! and the checker judges every decision and every wait.

use berth_core::{Config, EngineEvent, Outcome, Write, WriteId, config::Profile, model::FENCE_TAINT};
use berth_objects::raw;
use berth_sim::cluster::{Cluster, Entry};
use jiff::SignedDuration;
use serde_json::Value;

use crate::{auditor::Audited, build::at};

pub struct Scenario(pub Cluster);

/// A pod is in `default`, unless it is named like `team/pod`.
fn key(pod: &str) -> String {
    if pod.contains('/') { pod.into() } else { format!("default/{pod}") }
}

impl Scenario {
    /// The engine starts with all of these in place.
    pub fn new(objects: impl IntoIterator<Item = Value>) -> Self {
        Self::with_config(Config::default(), objects)
    }

    pub fn with_config(config: Config, objects: impl IntoIterator<Item = Value>) -> Self {
        let mut scenario = Self(Cluster::audited(config, at(0)));
        scenario.act(|cluster| objects.into_iter().for_each(|object| cluster.store.apply(object)));
        scenario
    }

    /// For the rules that the checker does not know, such as how operators label their pods.
    pub fn unchecked(config: Config, objects: impl IntoIterator<Item = Value>) -> Self {
        let mut scenario = Self(Cluster::new(config, at(0)));
        scenario.stage(objects).wait(0);
        scenario
    }

    pub fn tuned(tune: impl FnOnce(&mut Profile), objects: impl IntoIterator<Item = Value>) -> Self {
        let mut config = Config::default();
        tune(&mut config.profiles[0]);
        Self::with_config(config, objects)
    }

    /// Stores objects, and does not tell the engine yet.
    pub fn stage(&mut self, objects: impl IntoIterator<Item = Value>) -> &mut Self {
        objects.into_iter().for_each(|object| self.0.store.apply(object));
        self
    }

    /// Lets the engine see and decide all that it can, and sends none of its writes.
    pub fn decide(&mut self) -> &mut Self {
        while self.0.deliver() || self.0.step() {}
        self
    }

    /// Plays on until the engine sends such a write, which is returned before it lands.
    pub fn until(&mut self, is_wanted: impl Fn(&Write) -> bool) -> (WriteId, Write) {
        self.next_write(&is_wanted).unwrap()
    }

    /// Lets time pass while the API server refuses some writes. Waits are not judged, since pods back off.
    pub fn play(&mut self, seconds: i64, refuses: impl Fn(&Write) -> bool) -> &mut Self {
        let start = self.0.store.now();
        for second in 0..=seconds {
            self.0.store.advance_to(start + SignedDuration::from_secs(second));
            while let Some((id, write)) = self.next_write(&refuses) {
                self.0.answer(id, &write, Outcome::Refused("denied".into()));
            }
        }
        assert_eq!(self.0.violation(), None);
        self
    }

    fn next_write(&mut self, is_wanted: &impl Fn(&Write) -> bool) -> Option<(WriteId, Write)> {
        loop {
            let (id, write) = self.decide().0.send()?;
            if is_wanted(&write) {
                return Some((id, write));
            }
            let outcome = self.0.land(&write);
            self.0.answer(id, &write, outcome);
        }
    }

    pub fn count(&self, counts: impl Fn(&EngineEvent) -> bool) -> usize {
        self.0.log.iter().filter(|(_, entry)| matches!(entry, Entry::Engine(note) if counts(note))).count()
    }

    /// Creates or replaces an object.
    pub fn add(&mut self, object: Value) -> &mut Self {
        self.act(|cluster| cluster.store.apply(object))
    }

    pub fn edit(&mut self, pod: &str, change: impl FnOnce(Value) -> Value) -> &mut Self {
        self.add(change(self.pod(pod).clone()))
    }

    /// Deletes a pod with its grace period.
    pub fn delete(&mut self, pod: &str) -> &mut Self {
        self.act(|cluster| cluster.store.terminate(&key(pod)))
    }

    /// The pod will never finish terminating.
    pub fn hang(&mut self, pod: &str) -> &mut Self {
        self.act(|cluster| cluster.store.hang(&key(pod)))
    }

    pub fn wait(&mut self, seconds: i64) -> &mut Self {
        self.act(|cluster| cluster.run_for(SignedDuration::from_secs(seconds)))
    }

    pub fn restart(&mut self) -> &mut Self {
        self.act(Cluster::restart)
    }

    /// Takes pairs like `p=a`. A pod's state is its node, `waits`, `nominated:NODE`, `leaving` or `gone`.
    #[track_caller]
    pub fn expect(&mut self, states: &str) -> &mut Self {
        let pods = states.split_whitespace().map(|pair| pair.split_once('=').unwrap().0);
        let actual: Vec<_> = pods.map(|pod| format!("{pod}={}", self.state(pod))).collect();
        assert_eq!(actual.join(" "), states);
        self
    }

    #[track_caller]
    pub fn expect_message(&mut self, pod: &str, part: &str) -> &mut Self {
        let message = raw::text(&raw::condition(self.pod(pod), "PodScheduled")["message"]);
        assert!(message.contains(part), "{pod} is told: {message}");
        self
    }

    /// What the owner of the first victim is told.
    pub fn first_eviction(&self) -> &str {
        let why = self.0.log.iter().find_map(|(_, entry)| match entry {
            Entry::Engine(EngineEvent::Evicted(eviction)) => Some(eviction.why.as_str()),
            _ => None,
        });
        why.unwrap()
    }

    pub fn is_fenced(&self, node: &str) -> bool {
        raw::items(&self.0.store.get("Node", node).unwrap()["spec"]["taints"])
            .iter()
            .any(|taint| taint["key"] == FENCE_TAINT)
    }

    pub fn pod(&self, pod: &str) -> &Value {
        self.0.store.get("Pod", &key(pod)).unwrap()
    }

    fn state(&self, pod: &str) -> String {
        let Some(pod) = self.0.store.get("Pod", &key(pod)) else { return "gone".into() };
        match (raw::node_name(pod), raw::nominated_node(pod)) {
            _ if raw::deletion_time(pod).is_some() => "leaving".into(),
            (Some(node), _) => node.into(),
            (None, Some(node)) => format!("nominated:{node}"),
            (None, None) => "waits".into(),
        }
    }

    fn act(&mut self, action: impl FnOnce(&mut Cluster)) -> &mut Self {
        action(&mut self.0);
        self.0.settle();
        if self.0.observer.is_none() {
            return self;
        }
        self.0.check_rest();
        if let Some(violation) = self.0.violation() {
            panic!("{violation}\n{:#?}", self.0.log);
        }
        self
    }
}
