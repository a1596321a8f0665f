//! Dynamic resource allocation: what the API server makes of berth's writes to claims.

use serde_json::{Value, json};

use crate::harness::*;

tests![
    a_claim_is_allocated_and_reserved_before_the_bind,
    a_device_is_preempted_for_and_handed_on,
    a_claim_that_pins_its_pod_to_a_lost_node_is_allocated_afresh,
    shares_taint_rules_and_extended_resources_work_with_their_gates_on,
];

const API: &str = "resource.k8s.io/v1";
pub const DRIVER: &str = "gpu.example.com";

pub fn resource(kind: &str, name: &str, spec: Value) -> Object {
    let namespace = kind.starts_with("ResourceClaim").then_some("default");
    Object(
        json!({"apiVersion": API, "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec}),
    )
}

pub fn claim_spec() -> Value {
    let expression = format!("device.capacity['{DRIVER}'].memory.compareTo(quantity('40Gi')) >= 0");
    let exactly = json!({"deviceClassName": "gpu", "selectors": [{"cel": {"expression": expression}}]});
    json!({"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}})
}

pub fn user(name: &str, source: &str, claim: &str) -> Object {
    pod(name, 1).spec("resourceClaims", json!([{"name": "gpu", source: claim}]))
}

/// A small GPU on node `a`, and a large one on `b`.
pub fn with_two_gpus() -> Cluster {
    let cluster = Cluster::with([node("a", 8), node("b", 4)]);
    cluster.needs_api(API);
    let config = json!([{"opaque": {"driver": DRIVER, "parameters": {"sharing": "none"}}}]);
    cluster.create(resource("DeviceClass", "gpu", json!({"config": config})));
    for (node, memory) in [("a", "16Gi"), ("b", "80Gi")] {
        let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
        let devices = json!([{"name": "gpu0", "capacity": {"memory": {"value": memory}}}]);
        let spec = json!({"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices});
        cluster.create(resource("ResourceSlice", node, spec));
    }
    cluster
}

fn gpu_cluster() -> (Cluster, Berth) {
    let cluster = with_two_gpus();
    let berth = cluster.berth(&[]);
    (cluster, berth)
}

fn a_claim_is_allocated_and_reserved_before_the_bind() {
    let (cluster, _berth) = gpu_cluster();
    let mut claim = resource("ResourceClaim", "shared", claim_spec());
    claim.0["metadata"]["finalizers"] = json!(["example.com/keep"]);
    let path = cluster.create(claim).path();
    let pods = ["p", "q"].map(|name| cluster.create(user(name, "resourceClaimName", "shared")));
    assert_eq!([cluster.bound("p"), cluster.bound("q")], ["b", "b"]);

    let claim = cluster.api.get(&path);
    let devices = &claim["status"]["allocation"]["devices"];
    assert_eq!(
        devices["results"],
        json!([{"request": "gpu", "driver": DRIVER, "pool": "b", "device": "gpu0"}])
    );
    assert_eq!(devices["config"][0]["opaque"]["parameters"]["sharing"], "none");
    assert_eq!(claim.items("/metadata/finalizers").count(), 2);
    for pod in pods {
        assert!(claim.items("/status/reservedFor").any(|consumer| consumer["uid"] == pod.uid()));
    }

    cluster.create(resource("ResourceClaim", "second", claim_spec()));
    cluster.create(user("r", "resourceClaimName", "second"));
    eventually("r is told why", || cluster.unschedulable("r").contains("2 cannot allocate all claims"));
}

fn a_device_is_preempted_for_and_handed_on() {
    let (cluster, _berth) = gpu_cluster();
    let _controllers = cluster.controllers("resourceclaim-controller");
    cluster.create(resource("ResourceClaimTemplate", "large", json!({"spec": claim_spec()})));
    cluster.create(pod("bystander", 1).on("b"));
    cluster.create(user("batch", "resourceClaimTemplateName", "large"));
    assert_eq!(cluster.bound("batch"), "b");

    cluster.create(user("urgent", "resourceClaimTemplateName", "large").priority(1000));
    assert_eq!(cluster.bound("urgent"), "b");
    assert_eq!(cluster.victims(), ["batch"]);
}

fn a_claim_that_pins_its_pod_to_a_lost_node_is_allocated_afresh() {
    let (cluster, _berth) = gpu_cluster();
    let lost = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["lost"]}]});
    let mut claim = resource("ResourceClaim", "stale", claim_spec());
    claim.0["status"]["allocation"] = json!({
        "devices": {"results": [{"request": "gpu", "driver": DRIVER, "pool": "lost", "device": "gpu0"}]},
        "nodeSelector": {"nodeSelectorTerms": [lost]},
    });
    cluster.create(claim);
    cluster.create(user("p", "resourceClaimName", "stale"));
    assert_eq!(cluster.bound("p"), "b");
}

fn shares_taint_rules_and_extended_resources_work_with_their_gates_on() {
    let cluster = Cluster::with_device_gates();
    cluster.create(node("a", 8));
    cluster.create(resource(
        "DeviceClass",
        "gpu.nvidia.com",
        json!({"extendedResourceName": "nvidia.com/gpu"}),
    ));
    let policy = json!({"default": "80Gi", "validRange": {"min": "1Mi", "step": "1Mi"}});
    let capacity = json!({"memory": {"value": "80Gi", "requestPolicy": policy}});
    let devices = ["gpu0", "gpu1"]
        .map(|name| json!({"name": name, "allowMultipleAllocations": true, "capacity": capacity}));
    let pool = json!({"name": "a", "generation": 1, "resourceSliceCount": 1});
    cluster.create(resource(
        "ResourceSlice",
        "a",
        json!({"driver": DRIVER, "nodeName": "a", "pool": pool, "devices": devices}),
    ));
    let taint =
        json!({"deviceSelector": {"device": "gpu0"}, "taint": {"key": "repair", "effect": "NoSchedule"}});
    let mut rule = resource("DeviceTaintRule", "repair", taint);
    rule.0["apiVersion"] = "resource.k8s.io/v1alpha3".into();
    let rule = cluster.create(rule);

    let _berth = cluster.berth(&[]);
    let template: Value =
        serde_saphyr::from_str(crate::docs::yaml_example(repo_file!("docs/reference/devices.md"))).unwrap();
    let ask = |name| {
        let path = cluster.create(resource("ResourceClaim", name, template["spec"]["spec"].clone())).path();
        cluster.create(user(name, "resourceClaimName", name));
        path
    };
    for name in ["p", "q"] {
        let path = ask(name);
        assert_eq!(cluster.bound(name), "a");
        let result = &cluster.api.get(&path)["status"]["allocation"]["devices"]["results"][0];
        assert_eq!([&result["device"], &result["consumedCapacity"]["memory"]], ["gpu1", "40Gi"]);
    }
    ask("r");
    eventually("r is told why", || cluster.unschedulable("r").contains("cannot allocate all claims"));

    cluster.api.call("DELETE", &rule.path(), &json!({}));
    assert_eq!(cluster.bound("r"), "a");
    let spec = json!({"driver": DRIVER, "nodeName": "b", "pool": {"name": "b", "generation": 1, "resourceSliceCount": 1}, "devices": [{"name": "gpu0"}]});
    cluster.create(node("b", 8));
    cluster.create(resource("ResourceSlice", "b", spec));
    let mut plain = pod("plain", 1);
    plain.0["spec"]["containers"][0]["resources"]["limits"] = json!({"nvidia.com/gpu": 1});
    let path = cluster.create(plain).path();
    assert_eq!(cluster.bound("plain"), "b");
    let status = &cluster.api.get(&path)["status"]["extendedResourceClaimStatus"];
    assert_eq!(status["requestMappings"][0]["resourceName"], "nvidia.com/gpu");
}
