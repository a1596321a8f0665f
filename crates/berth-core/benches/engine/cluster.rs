//! An engine behind an API server that answers at once and never fails. Only the engine is timed.

use std::time::{Duration, Instant};

use berth_core::{
    Change, Config, Engine, Outcome, Time, Write, WriteId,
    model::{Key, Kind, Node, Object, Phase, Pod},
};

use crate::objects::{self, START};

pub struct Cluster {
    pub engine: Engine,
    pub now: Time,
    /// The time spent in the engine, and its longest call.
    pub busy: Duration,
    pub longest_call: Duration,
    pub evicted: Vec<Pod>,
    version: u64,
}

impl Cluster {
    pub fn new(nodes: usize, gpus: usize, residents: impl Fn(&Node, usize) -> Vec<Pod>) -> Self {
        let mut cluster = Self {
            engine: Engine::new(Config::default()),
            now: START,
            busy: Duration::ZERO,
            longest_call: Duration::ZERO,
            evicted: Vec::new(),
            version: 1,
        };
        for index in 0..nodes {
            let node = objects::node(index, gpus);
            let pods = residents(&node, index);
            cluster.change(Change::Applied(Object::Node(node)));
            pods.into_iter().for_each(|pod| cluster.apply(pod));
        }
        cluster
    }

    pub fn change(&mut self, change: Change) {
        self.call(|engine, now| engine.handle_change(change, now));
    }

    pub fn apply(&mut self, mut pod: Pod) {
        self.version += 1;
        pod.resource_version = self.version.to_string().into();
        self.change(Change::Applied(Object::Pod(Box::new(pod))));
    }

    pub fn delete(&mut self, key: Key) {
        self.change(Change::Deleted { kind: Kind::Pod, key });
    }

    pub fn pod(&self, key: &Key) -> Option<&Pod> {
        let snapshot = self.engine.snapshot();
        Some(&snapshot.pod(snapshot.pod_id(key)?).pod)
    }

    pub fn is_bound(&self, key: &Key) -> bool {
        self.pod(key).is_some_and(|pod| pod.node_name.is_some())
    }

    pub fn has_place(&self, key: &Key) -> bool {
        let snapshot = self.engine.snapshot();
        snapshot.pod_id(key).is_some_and(|id| snapshot.pod(id).place.node().is_some())
    }

    /// Runs until there is nothing left to do.
    pub fn settle(&mut self) {
        while self.advance() {}
    }

    /// Serves one write or takes one step. False if there was neither.
    pub fn advance(&mut self) -> bool {
        if let Some(write) = self.call(|engine, now| engine.poll_write(|_| true, now)) {
            self.serve(write);
        } else if !self.call(Engine::step) {
            let Some(report) = self.call(|engine, now| engine.poll_report(|_| true, now)) else {
                return false;
            };
            self.serve(report);
        }
        while self.engine.poll_event().is_some() {}
        true
    }

    fn serve(&mut self, (id, write): (WriteId, Write)) {
        self.call(|engine, now| engine.handle_outcome(id, Outcome::Done, now));
        let started = Some(self.now);
        match write {
            Write::Bind { pod, node } => self.update(&pod.key, |pod| Pod {
                node_name: Some(node),
                phase: Phase::Running,
                started,
                status: Default::default(),
                ..pod
            }),
            Write::Status { pod, status, .. } => self.update(&pod.key, |pod| Pod { status, ..pod }),
            Write::Evict(eviction) => {
                self.evicted.extend(self.pod(&eviction.victim.key).cloned());
                self.delete(eviction.victim.key);
            }
            Write::Fence { .. } | Write::QueueStatus(_) => {}
            other => unreachable!("no workload needs {other:?}"),
        }
    }

    pub fn update(&mut self, key: &Key, edit: impl FnOnce(Pod) -> Pod) {
        if let Some(pod) = self.pod(key).cloned() {
            self.apply(edit(pod));
        }
    }

    fn call<T>(&mut self, call: impl FnOnce(&mut Engine, Time) -> T) -> T {
        let start = Instant::now();
        let result = call(&mut self.engine, self.now);
        let took = start.elapsed();
        self.busy += took;
        self.longest_call = self.longest_call.max(took);
        result
    }
}
