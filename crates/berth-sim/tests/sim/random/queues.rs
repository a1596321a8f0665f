//! Random trees of queues, and the teams' pods.

use serde_json::{Value, json};

use super::Dice;
use crate::build::*;

/// Each is a namespace and its queue. The pods of `default` are in no queue.
const TEAMS: [&str; 4] = ["red", "green", "blue", "grey"];
const PARENTS: [&str; 2] = ["east", "west"];

impl Dice {
    pub fn tree_of_queues(&mut self) -> Vec<Value> {
        PARENTS.into_iter().chain(TEAMS).map(|name| self.queue_named(name)).collect()
    }

    pub fn queue(&mut self) -> Value {
        let name = self.pick(&[&PARENTS[..], &TEAMS].concat());
        self.queue_named(name)
    }

    fn queue_named(&mut self, name: &str) -> Value {
        let (is_team, gpus) = (TEAMS.contains(&name), self.pick(&[0, 2, 3, 4, 6, 8]));
        let mut queue = object("Queue", name, json!({"apiVersion": "berth.dev/v1"}))
            .with("spec.weight", self.pick(&[0, 1, 1, 3]));
        if is_team {
            queue = queue.with("spec.namespaces", json!([name]));
        }
        if self.one_in(2) && name != PARENTS[0] {
            queue = queue.with("spec.parent", if is_team { self.pick(&PARENTS) } else { PARENTS[0] });
        }
        if !self.one_in(if is_team { 8 } else { 2 }) {
            let cpu = if self.one_in(4) { "cpu=4" } else { "" };
            queue = queue.with("spec.quota", pairs(&format!("gpu={gpus} {cpu}")));
        }
        // The checker does not know how a limit below a quota, stated or summed, lowers that.
        if self.one_in(3) && !queue["spec"]["quota"].is_null() {
            queue = queue.with("spec.limit", pairs(&format!("gpu={}", gpus + self.pick(&[0, 2, 4]))));
        }
        queue
    }

    pub fn gpu_node(&mut self, name: &str) -> Value {
        node(name, self.pick(&["cpu=8 gpu=4", "cpu=16 gpu=4", "cpu=16 gpu=8"]))
    }

    pub fn team_pod(&mut self, name: &str) -> Value {
        let namespace = if self.one_in(7) { "default" } else { self.pick(&TEAMS) };
        pod(
            name,
            self.pick(&["cpu=1 gpu=1", "cpu=1 gpu=1", "cpu=2 gpu=2", "cpu=1 gpu=3", "cpu=2 gpu=4", "cpu=3"]),
        )
        .priority(self.pick(&[-5, 0, 0, 0, 10, 100]))
        .grace(self.pick(&[0, 5, 30, 120]))
        .with("metadata.namespace", namespace)
    }
}

/// A gang's members must share a namespace.
pub fn in_team_of_gang(member: Value, gang: &str) -> Value {
    member.with("metadata.namespace", TEAMS[gang.len() % TEAMS.len()])
}
