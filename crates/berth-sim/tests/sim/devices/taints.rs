//! Devices that are tainted, or not ready yet.

use super::*;

fn rule(selector: Value, effect: &str) -> Value {
    let spec = json!({"deviceSelector": selector, "taint": {"key": "repair", "effect": effect}});
    object("DeviceTaintRule", "repair", json!({"apiVersion": "resource.k8s.io/v1", "spec": spec}))
}

fn tolerant() -> Value {
    gpus(1).with("tolerations", json!([{"key": "repair", "operator": "Exists"}]))
}

#[test]
fn a_taint_bars_a_device_unless_it_is_tolerated_or_has_no_effect() {
    for (effect, request, place) in [
        ("NoSchedule", gpus(1), "waits"),
        ("NoExecute", tolerant(), "a"),
        ("None", gpus(1), "a"),
        ("Later", gpus(1), "a"),
    ] {
        let tainted =
            with_each_device(slice("a", "t4"), "taints", json!([{"key": "repair", "effect": effect}]));
        cluster(&[("a", "")]).add(tainted).ask("p", 0, [request]).expect(&format!("p={place}"));
    }
}

#[test]
fn a_rule_taints_the_devices_that_it_selects_until_it_is_deleted() {
    let mut cluster = cluster(&[("a", "t4 t4")]);
    cluster.add(rule(json!({"pool": "a", "device": "gpu0"}), "NoSchedule"));
    cluster.ask("p", 0, [gpus(1)]).expect_devices("p", "r0=a/gpu1");
    cluster
        .add(rule(json!({}), "NoSchedule"))
        .ask("q", 0, [gpus(1)])
        .expect_message("q", "untolerated taint repair");
    cluster.add(rule(Value::Null, "NoSchedule")).wait(10).expect("q=a");
}

#[test]
fn no_further_pod_joins_a_claim_whose_device_evicts() {
    let mut cluster = cluster(&[("a", "t4")]);
    cluster.ask("p", 0, [gpus(1)]).add(rule(json!({}), "NoSchedule")).add(user("q", "p")).expect("q=a");
    cluster.add(rule(json!({}), "NoExecute")).add(user("r", "p")).expect_message("r", "has the taint repair");
}

/// `p` has been allocated `gpu0`, which its driver has yet to attach.
fn awaiting_attachment() -> Scenario {
    let slow = with_each_device(slice("a", "t4"), "bindingConditions", json!(["Attached"]));
    let mut cluster = cluster(&[("a", "")]);
    cluster.add(with_each_device(slow, "bindingFailureConditions", json!(["Broken"]))).ask("p", 0, [gpus(1)]);
    assert_eq!(raw::node_name(&cluster.expect_devices("p", "r0=a/gpu0").0.pod("default/p").unwrap()), None);
    cluster
}

impl Scenario {
    fn report(&mut self, condition: &str) -> &mut Self {
        let conditions = json!([{"type": condition, "status": "True"}]);
        let devices = json!([{"driver": DRIVER, "pool": "a", "device": "gpu0", "conditions": conditions}]);
        self.add(
            self.0.store.get("ResourceClaim", "default/p").unwrap().clone().with("status.devices", devices),
        )
    }
}

#[test]
fn a_bind_waits_for_its_devices_binding_conditions() {
    awaiting_attachment().wait(3).expect("p=nominated:a").report("Attached").expect("p=a");
}

#[test]
fn a_device_that_fails_or_never_gets_ready_is_given_up() {
    let another = || [node("b", "cpu=8"), slice("b", "t4")];
    let no_more = || rule(json!({"pool": "a"}), "NoSchedule");
    let [mut failed, mut silent] = [(); 2].map(|()| awaiting_attachment());
    for object in another().into_iter().chain([no_more()]) {
        failed.add(object.clone());
        silent.add(object);
    }
    failed.report("Broken").wait(30).expect("p=b");
    silent.wait(590).expect_devices("p", "r0=a/gpu0").wait(40).expect("p=b");
}
