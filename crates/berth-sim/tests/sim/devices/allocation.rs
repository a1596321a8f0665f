//! Which devices a claim gets.

use super::*;

const CANNOT: &str = "cannot allocate all claims";

fn all() -> Value {
    json!({"deviceClassName": "gpu", "allocationMode": "All"})
}

fn same_model(claim: Value) -> Value {
    claim.with("spec.devices.constraints", json!([{"matchAttribute": format!("{DRIVER}/model")}]))
}

#[test]
fn a_device_goes_to_one_claim_at_a_time() {
    let mut cluster = cluster(&[("a", "t4"), ("b", "h100")]);
    cluster.ask("p", 0, [model("h100")]).expect("p=b").expect_devices("p", "r0=b/gpu0");
    cluster.ask("q", 0, [model("h100")]).expect("q=waits").expect_message("q", &format!("2 {CANNOT}"));
    cluster.delete("p").wait(60).expect("q=b").expect_devices("p", "").expect_devices("q", "r0=b/gpu0");
}

#[test]
fn a_loose_request_leaves_the_rare_device_to_a_strict_one() {
    let mut cluster = cluster(&[("a", "h100 t4 t4")]);
    cluster.ask("p", 0, [gpus(2), model("h100")]).expect_devices("p", "r0=a/gpu1 r0=a/gpu2 r1=a/gpu0");
}

#[test]
fn many_like_devices_do_not_exhaust_the_search() {
    let mut cluster = cluster(&[("a", &"t4 ".repeat(31))]);
    cluster.ask("p", 0, [gpus(16), gpus(16)]).expect_message("p", CANNOT);
}

#[test]
fn a_search_without_end_is_given_up() {
    let either = || json!([gpus(1).with("name", "x"), gpus(1).with("name", "y")]);
    let requests = (0..30).map(|_| either()).chain([model("h100")]);
    cluster(&[("a", &"t4 ".repeat(32))]).ask("p", 0, requests).expect_message("p", "timed out");
}

#[test]
fn all_means_every_match_and_at_least_one() {
    let mut cluster = cluster(&[("a", ""), ("b", "h100 t4"), ("c", "t4 t4")]);
    cluster.ask("one", 0, [model("h100")]).ask("p", 0, [all()]).expect_devices("p", "r0=c/gpu0 r0=c/gpu1");
    cluster.ask("q", 0, [all()]).expect("q=waits");
}

#[test]
fn a_claim_gets_32_devices_at_most() {
    cluster(&[("a", &"t4 ".repeat(33))]).ask("p", 0, [all()]).expect("p=waits");
}

#[test]
fn first_available_falls_back_in_order_and_takes_only_its_own_config() {
    let choice = || json!([model("h100").with("name", "big"), model("t4").with("name", "small")]);
    let opaque = |n: i32| json!({"driver": DRIVER, "parameters": {"n": n}});
    let config =
        json!([{"requests": ["r0/big"], "opaque": opaque(1)}, {"requests": ["r0"], "opaque": opaque(2)}]);
    let mut cluster = cluster(&[("a", "t4 h100")]);
    cluster.add(class().with("spec.config", json!([{"opaque": opaque(0)}])));
    cluster.ask("p", 0, [choice()]).expect_devices("p", "r0/big=a/gpu1");
    cluster.add(claim("q", [choice()]).with("spec.devices.config", config)).add(user("q", "q"));
    assert_eq!(
        cluster.expect_devices("q", "r0/small=a/gpu0").claim_status("q")["allocation"]["devices"]["config"],
        json!([
            {"source": "FromClass", "requests": ["r0/small"], "opaque": opaque(0)},
            {"source": "FromClaim", "requests": ["r0"], "opaque": opaque(2)},
        ])
    );
}

#[test]
fn match_attribute_holds_across_requests() {
    let mut cluster = cluster(&[("a", "t4 t4 h100 h100 h100 l4")]);
    cluster.add(same_model(claim("p", [gpus(1), gpus(2)]))).add(user("p", "p"));
    cluster.expect_devices("p", "r0=a/gpu2 r1=a/gpu3 r1=a/gpu4");
    cluster.add(same_model(claim("q", [gpus(3)]))).add(user("q", "q")).expect("q=waits");
}

#[test]
fn only_the_newest_generation_of_a_complete_pool_counts() {
    let part = |name: &str, models| {
        let pool = json!({"name": "a", "generation": 2, "resourceSliceCount": 2});
        slice("a", models).with("metadata.name", name).with("spec.pool", pool)
    };
    let mut cluster = cluster(&[("a", "t4 t4")]);
    cluster.add(part("first", "h100")).ask("old", 0, [model("t4")]).ask("new", 0, [gpus(1)]);
    cluster.expect("old=waits new=waits").add(part("second", "")).wait(10).expect("old=waits new=a");
}

#[test]
fn a_device_on_the_network_serves_the_nodes_that_it_selects() {
    let rack = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "Exists"}]}]});
    let remote = |name, models| slice(name, models).with("spec.nodeName", "");
    let mut cluster = Scenario::new([
        class(),
        node("a", "cpu=8"),
        node("b", "cpu=4").labels("rack=1"),
        remote("rack", "h100").with("spec.nodeSelector", rack.clone()),
        remote("fabric", "t4").with("spec.allNodes", true),
    ]);
    cluster.ask("p", 0, [model("h100")]).ask("q", 0, [model("t4")]).expect("p=b q=a");
    assert_eq!(cluster.claim_status("p")["allocation"]["nodeSelector"], rack);
    assert_eq!(cluster.claim_status("q")["allocation"]["nodeSelector"], Value::Null);
}

#[test]
fn the_node_that_has_the_first_choice_is_preferred() {
    let choice = json!([model("h100").with("name", "best"), gpus(1).with("name", "any")]);
    cluster(&[("a", "t4"), ("z", "h100 h100")]).ask("p", 0, [choice]).expect_devices("p", "r0/best=z/gpu0");
}

#[test]
fn admin_access_takes_a_device_from_nobody() {
    let mut cluster = cluster(&[("a", "t4 t4")]);
    cluster.ask("p", 0, [gpus(1)]).ask("admin", 0, [all().with("adminAccess", true)]).ask("q", 0, [gpus(1)]);
    cluster.expect_devices("admin", "r0=a/gpu0 r0=a/gpu1").expect_devices("q", "r0=a/gpu1");
    assert_eq!(cluster.claim_status("admin")["allocation"]["devices"]["results"][0]["adminAccess"], true);
}

#[test]
fn a_device_can_name_its_own_node() {
    let spread = slice("pool", "t4").with("spec.nodeName", "").with("spec.perDeviceNodeSelection", true);
    cluster(&[("a", ""), ("b", "")])
        .add(with_each_device(spread, "nodeName", "b"))
        .ask("p", 0, [gpus(1)])
        .expect("p=b");
}

#[test]
fn a_list_attribute_rules_out_only_a_constraint_on_it() {
    let mut cluster = cluster(&[("a", "")]);
    cluster.add(with_each_device(slice("a", "t4 t4"), "attributes.model", json!({"strings": ["t4", "l4"]})));
    cluster
        .add(same_model(claim("p", [gpus(1)])))
        .add(user("p", "p"))
        .expect_message("p", "constraints on a list");
    let selectors =
        cel(&format!("'l4' in device.attributes['{DRIVER}'].model && !device.allowMultipleAllocations"));
    cluster.ask("q", 0, [gpus(1).with("selectors", selectors)]).expect("q=a");
}

#[test]
fn what_is_unsupported_is_named() {
    let requests = [
        ("derivedAttributes", gpus(1).with("derivedAttributes", json!([{"name": "a/b"}]))),
        ("allocationMode", gpus(1).with("allocationMode", "Most")),
        ("request r0: device class tpu does not exist", gpus(1).with("deviceClassName", "tpu")),
    ];
    for (word, request) in requests {
        cluster(&[("a", "t4")]).ask("p", 0, [request]).expect("p=waits").expect_message("p", word);
    }
    let mut cluster = cluster(&[("a", "")]);
    cluster.add(with_each_device(slice("a", "t4"), "nodeAllocatableResources", json!({"cpu": {}})));
    cluster.ask("p", 0, [gpus(1)]).expect("p=waits").expect_message("p", "nodeAllocatableResources");
}
