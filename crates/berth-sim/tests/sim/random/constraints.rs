//! Random ports, affinity, spread and volumes, and the objects that they refer to.

use serde_json::{Value, json};

use super::Dice;
use crate::{build::*, relations::*, storage::*};

impl Dice {
    pub(super) fn add_relation(&mut self, pod: Value) -> Value {
        let (key, labels) =
            (self.pick(&[HOST, "zone", "zone"]), self.pick(&["app=web", "app=db", "app=db", ""]));
        let pod = match self.below(11) {
            0 => pod.listens(self.port()),
            1 | 2 => pod.near(self.scoped(term(key, labels))),
            3 | 4 => pod.avoids(self.scoped(term(key, labels))),
            5..=7 => pod.spreads(self.tuned(spread(key, labels))),
            8 => pod.prefers(self.pick(&["podAffinity", "podAntiAffinity"]), term(key, labels)),
            _ => return pod,
        };
        if self.one_in(3) { self.add_relation(pod) } else { pod }
    }

    fn port(&mut self) -> Value {
        let address = self.pick(&["", "10.0.0.1", "10.0.0.2"]);
        json!({"hostPort": 80, "protocol": self.pick(&["TCP", "TCP", "UDP"]), "hostIP": address})
    }

    fn scoped(&mut self, term: Value) -> Value {
        match self.below(8) {
            0 => term.with("namespaces", json!(["other"])),
            1 => term.with("namespaceSelector", json!({})),
            2 => term.with("namespaceSelector.matchLabels", pairs("team=ml")),
            _ => term,
        }
    }

    fn tuned(&mut self, spread: Value) -> Value {
        match self.below(10) {
            0 => spread.with("maxSkew", 2),
            1 | 2 => spread.with("minDomains", 3),
            3 => spread.with("nodeAffinityPolicy", "Ignore"),
            4 => spread.with("nodeTaintsPolicy", "Honor"),
            5 => spread.with("matchLabelKeys", json!(["rev"])),
            6 => spread.with("whenUnsatisfiable", "ScheduleAnyway"),
            _ => spread,
        }
    }

    pub(super) fn add_volume(&mut self, pod: Value) -> Value {
        let pod = match self.below(7) {
            0..=2 => pod.mounts(self.claim_name()),
            3 => pod.scratch(self.class()),
            4 => pod.disk(self.one_in(2)),
            _ => return pod,
        };
        if self.one_in(4) { pod.mounts(self.claim_name()) } else { pod }
    }

    fn claim_name(&mut self) -> &'static str {
        self.pick(&["c1", "c2", "c3"])
    }

    fn class(&mut self) -> &'static str {
        self.pick(&["local", "local", "late", "zonal", "immediate"])
    }

    /// Any object other than a node, a pod or a budget.
    pub fn surrounding(&mut self) -> Value {
        if self.has_queues() {
            return self.queue();
        }
        if self.has_devices() {
            let node = self.node_name();
            return self.slice(node);
        }
        let (size, zone) = (self.pick(&["1Gi", "5Gi"]), self.pick(&["x", "y"]));
        let (claim_name, volume_name) = (self.claim_name(), self.pick(&["v1", "v2", "v3", "v4"]));
        // No two volumes are equally good, or the checker would have to guess which a claim gets.
        let volume = volume(
            volume_name,
            self.class(),
            &format!("{}Gi", volume_name.replace('v', "").repeat(1 + self.below(2))),
        );
        match self.below(20) {
            0..=4 => claim(claim_name, self.class(), size),
            5 | 6 => claim(claim_name, self.class(), size).single_pod(),
            7..=9 => volume.in_zone(zone),
            10 => volume.labels(&format!("topology.kubernetes.io/zone={zone}")),
            11 => volume.in_zone(zone).reserved_for(&volume_name.replace('v', "c")),
            12 | 13 => attach_limit(self.node_name(), 1 + self.below(2)),
            14 => attachment(volume_name, self.node_name()),
            15 => metered_driver(),
            16 => capacity(self.pick(&["late", "zonal"]), zone, size),
            17 => object("Service", "web", json!({"spec": {"selector": pairs("app=web")}})),
            _ => namespace(self.pick(&["default", "other"]), self.pick(&["team=ml", ""])),
        }
    }
}
