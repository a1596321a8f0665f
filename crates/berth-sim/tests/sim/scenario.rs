//! Short stories about the engine. Each action is followed by all that the engine does about it,
//! and the checker judges every decision and every wait.

use berth_core::Config;
use berth_sim::cluster::Cluster;
use berth_sim::raw;
use jiff::SignedDuration;
use serde_json::Value;

use crate::build::at;

pub struct Scenario(pub Cluster);

fn key(pod: &str) -> String {
    format!("default/{pod}")
}

impl Scenario {
    /// The engine starts with all of these in place.
    pub fn new(objects: impl IntoIterator<Item = Value>) -> Self {
        Self::with_config(Config::default(), objects)
    }

    pub fn with_config(config: Config, objects: impl IntoIterator<Item = Value>) -> Self {
        let mut scenario = Self(Cluster::checked(config, at(0)));
        scenario.act(|cluster| objects.into_iter().for_each(|object| cluster.store.apply(object)));
        scenario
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
        self.0.check_rest();
        if let Some(violation) = self.0.violation() {
            panic!("{violation}\n{:#?}", self.0.log);
        }
        self
    }
}
