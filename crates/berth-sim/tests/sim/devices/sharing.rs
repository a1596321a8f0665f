//! Shares of a card, and its partitions.

use berth_core::plugins::gpu::{self, GpuUse};

use super::*;

fn with(slices: impl IntoIterator<Item = Value>) -> Scenario {
    let nodes = slices.into_iter().flat_map(|slice| [node(raw::name(&slice), "cpu=16"), slice]);
    Scenario::new(nodes.chain([class()]))
}

impl Scenario {
    fn consumed_memory(&self, claim: &str) -> &Value {
        &self.claim_status(claim)["allocation"]["devices"]["results"][0]["consumedCapacity"]["memory"]
    }
}

#[test]
fn claims_share_a_card_up_to_its_capacity() {
    let mut cluster = with([shareable("a", 1)]);
    cluster.ask("p", 0, [memory("50Gi")]).ask("q", 0, [memory("30Gi")]).ask("r", 0, [memory("1Mi")]);
    cluster.expect("p=a q=a r=waits").delete("q").wait(60).expect("r=a");
    assert_eq!([cluster.consumed_memory("p"), cluster.consumed_memory("r")], ["50Gi", "1Mi"]);
    let [p, r] =
        ["p", "r"].map(|it| &cluster.claim_status(it)["allocation"]["devices"]["results"][0]["shareID"]);
    assert!(p != r && raw::text(p).len() == 36);
}

#[test]
fn a_request_is_rounded_up_by_the_devices_policy() {
    let range = json!({"default": "8Gi", "validRange": {"min": "8Gi", "step": "5Gi", "max": "28Gi"}});
    let values = json!({"default": "10Gi", "validValues": ["10Gi", "40Gi"]});
    let cases = [
        (&range, memory("1Gi"), json!("8Gi")),
        (&range, memory("14Gi"), json!("18Gi")),
        (&range, memory("29Gi"), Value::Null),
        (&values, memory("11Gi"), json!("40Gi")),
        (&values, memory("41Gi"), Value::Null),
        (&values, gpus(1), json!("10Gi")),
        (&json!({}), gpus(1), json!("80Gi")),
        (&json!({}), gpus(1).with("capacity.requests.cores", "1"), Value::Null),
    ];
    for (policy, request, consumed) in cases {
        let mut cluster =
            with([with_each_device(shareable("a", 1), "capacity.memory.requestPolicy", policy.clone())]);
        assert_eq!(*cluster.ask("p", 0, [request.clone()]).consumed_memory("p"), consumed, "{request}");
    }
}

#[test]
fn of_a_card_that_is_not_shareable_a_request_takes_all() {
    let mut cluster = cluster(&[("a", "t4")]);
    cluster.ask("large", 0, [memory("81Gi")]).ask("p", 0, [memory("1Gi")]).ask("q", 0, [memory("1Gi")]);
    cluster.expect("large=waits p=a q=waits");
}

#[test]
fn a_distinct_attribute_keeps_requests_on_different_cards() {
    let requests = || [memory("10Gi"), memory("10Gi")];
    let apart = json!([{"distinctAttribute": format!("{DRIVER}/index")}]);
    let mut cluster = with([shareable("a", 2)]);
    cluster.ask("p", 0, requests()).expect_devices("p", "r0=a/gpu0 r1=a/gpu0");
    cluster.add(claim("q", requests()).with("spec.devices.constraints", apart)).add(user("q", "q"));
    cluster.expect_devices("q", "r0=a/gpu0 r1=a/gpu1");
}

#[test]
fn shares_are_packed_so_that_whole_cards_stay_whole() {
    let mut cluster = with([shareable("a", 3), shareable("b", 2)]);
    cluster.ask("first", 0, [gpus(1)]).expect_devices("first", "r0=b/gpu0");
    cluster.ask("p", 0, [memory("40Gi")]).ask("q", 0, [memory("20Gi")]).ask("r", 0, [memory("20Gi")]);
    cluster
        .expect_devices("p", "r0=b/gpu1")
        .expect_devices("q", "r0=b/gpu1")
        .expect_devices("r", "r0=b/gpu1");
    cluster.ask("three", 0, [gpus(3)]).expect("three=a");
}

#[test]
fn a_share_counts_as_its_part_in_the_reports() {
    let mut cluster = with([shareable("a", 2)]);
    cluster.ask("p", 0, [memory("60Gi")]);
    let snapshot = cluster.0.snapshot();
    assert_eq!(
        Vec::from_iter(gpu::report(snapshot).into_values()),
        [GpuUse { allocated: 0.75, free: 1.25, stranded: 0.25, reserved: 0.0 }]
    );
    assert_eq!(Vec::from_iter(snapshot.pods().map(|(_, state)| snapshot.footprint(&state.pod).gpus)), [0.75]);
}

#[test]
fn a_share_counts_as_its_part_towards_a_queues_limit() {
    let spec = json!({"namespaces": ["default"], "limit": {"nvidia.com/gpu": "1"}});
    let queue = object("Queue", "team", json!({"apiVersion": "berth.dev/v1", "spec": spec}));
    let mut cluster = with([shareable("a", 2)]);
    cluster.add(queue).ask("p", 0, [memory("40Gi")]).ask("q", 0, [memory("20Gi")]).ask(
        "r",
        0,
        [memory("40Gi")],
    );
    cluster
        .expect("p=a q=a r=waits")
        .expect_message("r", "another 500m nvidia.com/gpu would take queue team past its limit of 1 ");
}

#[test]
fn preemption_frees_just_enough_of_one_card() {
    let mut cluster = with([shareable("a", 1)]);
    cluster.ask("large", 0, [memory("50Gi")]).ask("middle", 0, [memory("20Gi")]).ask(
        "small",
        0,
        [memory("5Gi")],
    );
    cluster.ask("urgent", 9, [memory("25Gi")]).wait(120).expect("urgent=a large=a middle=gone small=a");
}

#[test]
fn a_nominee_keeps_its_share_from_a_pod_that_would_fit_now() {
    let mut cluster = with([shareable("a", 1)]);
    cluster.add(claim("old", [memory("40Gi")])).add(user("old", "old").grace(60));
    cluster.ask("urgent", 9, [memory("70Gi")]).ask("late", 0, [memory("20Gi")]).ask(
        "tiny",
        0,
        [memory("10Gi")],
    );
    cluster.wait(180).expect("urgent=a old=gone late=waits tiny=a");
}

#[test]
fn partitions_of_a_card_exclude_those_that_they_overlap() {
    let mut cluster = with([partitioned("a")]);
    cluster.ask("p", 0, [model("t4")]).ask("whole", 0, [model("h100")]).ask("q", 0, [model("half")]).ask(
        "r",
        0,
        [model("half")],
    );
    cluster
        .expect_devices("p", "r0=a/quarter0")
        .expect_devices("q", "r0=a/half1")
        .expect("whole=waits r=waits");
}

#[test]
fn the_partitions_of_one_claim_are_chosen_together() {
    with([partitioned("a")])
        .ask("p", 0, [model("t4"), model("half"), model("t4")])
        .expect_devices("p", "r0=a/quarter0 r1=a/half1 r2=a/quarter1");
}

#[test]
fn preemption_frees_just_the_partitions_that_are_in_the_way() {
    let mut cluster = with([partitioned("a")]);
    cluster.ask("p", 0, [model("t4")]).ask("q", 0, [model("t4")]).ask("r", 0, [model("t4")]);
    cluster
        .ask("urgent", 9, [model("half")])
        .wait(120)
        .expect("p=a q=a r=gone")
        .expect_devices("urgent", "r0=a/half1");
}
