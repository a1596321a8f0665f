//! The themes with six to nine nodes: ResourceClaims, gangs that must share a rack, and a pool with two profiles.

use berth_core::{
    Config, Profile,
    model::{LabelSelector, Requirement},
};
use serde_json::{Value, json};

use super::{Dice, Theme};
use crate::{build::*, devices, relations::*};

const NODES: [&str; 9] = ["a", "b", "c", "d", "e", "f", "g", "h", "i"];
const TEMPLATES: [&str; 5] = ["one", "two", "t4", "h100", "any-and-t4"];

impl Dice {
    pub fn is_large(&self) -> bool {
        self.node_names().len() > 4
    }

    pub(super) fn node_names(&self) -> &'static [&'static str] {
        match self.1 {
            Theme::Racks => &NODES,
            Theme::Devices | Theme::Shares | Theme::Pools => &NODES[..6],
            _ => &NODES[..4],
        }
    }

    /// The nodes and what comes with them.
    pub fn large_cluster(&mut self) -> Vec<Value> {
        let mut objects = Vec::new();
        for name in self.node_names() {
            objects.push(self.large_node(name));
            objects.push(match self.1 {
                Theme::Devices | Theme::Shares => self.slice(name),
                // Most nodes start with a pod, so that preemptors have a choice of victims.
                _ => self.large_pod(&format!("on-{name}")).on(name),
            });
        }
        if self.has_devices() {
            let (gpus, model, memory) = (devices::gpus, devices::model, devices::memory);
            let shares = self.1 == Theme::Shares;
            let requests = [
                vec![if shares { memory("30Gi") } else { gpus(1) }],
                if shares { vec![memory("20Gi"), memory("45Gi")] } else { vec![gpus(2)] },
                vec![model("t4")],
                vec![model("h100")],
                vec![gpus(1), model("t4")],
            ];
            objects.extend(TEMPLATES.into_iter().zip(requests).map(|(name, requests)| {
                let spec = json!({"spec": devices::claim(name, requests)["spec"]});
                object("ResourceClaimTemplate", name, json!({"spec": spec}))
                    .with("metadata.namespace", "default")
            }));
            objects.extend([devices::class(), devices::claim("shared", [gpus(1)])]);
        }
        objects
    }

    pub(super) fn large_node(&mut self, name: &str) -> Value {
        let rack = NODES.iter().position(|other| *other == name).unwrap() / 3;
        let pool = self.pick(&["ours", "ours", "theirs"]);
        let node =
            node(name, "cpu=4").labels(&format!("{HOST}={name} rack=r{rack} zone=z{rack} pool={pool}"));
        if self.one_in(12) { node.cordoned() } else { node }
    }

    pub(super) fn slice(&mut self, node: &str) -> Value {
        match self.1 {
            // A driver does not change the size of a card that is in use.
            Theme::Shares if NODES[..2].contains(&node) => devices::partitioned(node),
            Theme::Shares => devices::shareable(node, 1 + self.below(2)),
            _ => devices::slice(node, self.pick(&["t4", "h100", "t4 t4", "t4 h100", "h100 t4 t4"])),
        }
    }

    pub(super) fn has_devices(&self) -> bool {
        matches!(self.1, Theme::Devices | Theme::Shares)
    }

    pub(super) fn large_pod(&mut self, name: &str) -> Value {
        let sizes =
            if self.has_devices() { ["cpu=1", "cpu=1", "cpu=2"] } else { ["cpu=2", "cpu=4", "cpu=4"] };
        let pod = pod(name, self.pick(&sizes))
            .priority(self.pick(&[0, 1, 2, 5, 10, 50]))
            .grace(self.pick(&[0, 5, 30, 120]))
            .labels(self.pick(&["app=web", "app=web", "app=db", ""]));
        match self.1 {
            Theme::Devices | Theme::Shares => match self.below(8) {
                0 => pod,
                1 => pod.with("spec.resourceClaims", json!([{"name": "gpu", "resourceClaimName": "shared"}])),
                _ => {
                    let claim = json!({"name": "gpu", "resourceClaimTemplateName": self.pick(&TEMPLATES)});
                    pod.with("spec.resourceClaims", json!([claim]))
                }
            },
            Theme::Pools => {
                let pod = pod.with("spec.schedulerName", self.pick(&["berth", "second"]));
                if self.one_in(3) { self.add_relation(pod) } else { pod }
            }
            _ => pod,
        }
    }

    /// Fits a gang's member to the theme. In racks, the members are alike and require each other's rack.
    pub fn adapt_member(&self, member: Value, gang: &str) -> Value {
        if self.has_queues() {
            return super::queues::in_team_of_gang(member, gang);
        }
        // The checker takes a gang's pods under another scheduler name for another scheduler's.
        if self.1 == Theme::Pools
            && ["berth", "second"].iter().any(|name| member["spec"]["schedulerName"] == *name)
        {
            return member.with(
                "spec.schedulerName",
                if ["low", "high"].contains(&gang) { "berth" } else { "second" },
            );
        }
        if self.1 != Theme::Racks {
            return member;
        }
        let labels = format!("job={gang}");
        let containers = json!([container("main", if gang == "wide" { "cpu=2" } else { "cpu=4" })]);
        let member = member.with("spec.containers", containers).grace(30).labels(&labels);
        match gang {
            "wide" | "high" => member.notes("berth.dev/required-topology=rack"),
            _ => member.near(term("rack", &labels)),
        }
    }

    pub(super) fn add_pool_and_profile(&mut self, config: &mut Config) {
        config.node_selector = LabelSelector(vec![Requirement::equals(&"pool".into(), &"ours".into())]);
        config.profiles[1] = Profile::named("second");
        self.tune(&mut config.profiles[1]);
    }
}
