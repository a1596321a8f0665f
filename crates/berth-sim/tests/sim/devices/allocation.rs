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
fn what_is_unsupported_is_named() {
    let requests = [
        ("adminAccess", gpus(1).with("adminAccess", true)),
        ("capacity", gpus(1).with("capacity.requests.memory", "1Gi")),
        ("derivedAttributes", gpus(1).with("derivedAttributes", json!([{"name": "a/b"}]))),
        ("allocationMode", gpus(1).with("allocationMode", "Most")),
        ("request r0: device class tpu does not exist", gpus(1).with("deviceClassName", "tpu")),
    ];
    for (word, request) in requests {
        cluster(&[("a", "t4")]).ask("p", 0, [request]).expect("p=waits").expect_message("p", word);
    }
    let features = [
        ("taints", json!([{"key": "broken", "effect": "NoSchedule"}])),
        ("consumesCounters", json!([{"counterSet": "gpu0"}])),
        ("allowMultipleAllocations", json!(true)),
        ("bindingConditions", json!(["Attached"])),
        ("nodeAllocatableResources", json!({"cpu": {}})),
    ];
    for (field, value) in features {
        let mut cluster = cluster(&[("a", "")]);
        cluster.add(slice("a", "").with("spec.devices", json!([{"name": "gpu0", field: value}])));
        cluster.ask("p", 0, [gpus(1)]).expect("p=waits").expect_message("p", field);
    }
}
