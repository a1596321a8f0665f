//! Claims over time: templates, sharing, preemption and deallocation.

use berth_check::devices::fault;
use berth_core::{EngineEvent, Outcome, Write};
use berth_sim::cluster::Entry;
use rand::{Rng, SeedableRng, rngs::SmallRng};

use super::*;

fn template() -> Value {
    let spec = claim("one", [gpus(1)])["spec"].clone();
    claim("one", []).with("kind", "ResourceClaimTemplate").with("spec", json!({"spec": spec}))
}

fn templated(name: &str) -> Value {
    pod(name, "cpu=1")
        .with("spec.resourceClaims", json!([{"name": "gpu", "resourceClaimTemplateName": "one"}]))
}

#[test]
fn a_pod_waits_for_its_claim_its_class_and_its_slice() {
    let mut cluster = Scenario::new([node("a", "cpu=8"), user("p", "c")]);
    cluster.expect_message("p", "could not find ResourceClaim \"default/c\"");
    cluster.add(claim("c", [gpus(1)])).wait(10).expect_message("p", "device class gpu does not exist");
    cluster.add(class()).wait(10).expect_message("p", "cannot allocate all claims");
    cluster.add(slice("a", "t4")).wait(10).expect("p=a");
}

#[test]
fn each_pod_gets_its_own_claim_from_a_template() {
    let mut cluster = cluster(&[("a", "t4 t4")]);
    cluster.add(templated("p")).expect_message("p", "not created yet").add(template()).expect("p=a");
    cluster.add(templated("q")).add(templated("r")).expect("q=a r=waits");
    cluster.delete("p").wait(60).expect("r=a").expect_devices("r-gpu", "r0=a/gpu0");
}

#[test]
fn pods_that_share_a_claim_follow_its_devices() {
    let mut cluster = cluster(&[("a", "t4"), ("b", "t4")]);
    // Both are decided before anything is written.
    [claim("c", [gpus(1)]), user("p", "c"), user("q", "c")]
        .into_iter()
        .for_each(|it| cluster.0.store.apply(it));
    while cluster.0.deliver() || cluster.0.step() {}
    cluster.wait(10).expect("p=a q=a").delete("p").wait(60).expect_devices("c", "r0=a/gpu0");
    cluster.delete("q").wait(60).expect_devices("c", "");
}

#[test]
fn a_claim_has_256_consumers_at_most() {
    let others = (0..255).map(|n| json!({"resource": "jobs", "name": "j", "uid": n.to_string()}));
    let status = json!({"allocation": {}, "reservedFor": Value::from_iter(others)});
    let mut cluster = cluster(&[("a", "")]);
    cluster.add(claim("c", []).with("status", status)).add(user("p", "c")).add(user("q", "c"));
    cluster.expect("p=a q=waits").expect_message("q", "256").delete("p").wait(60).expect("q=a");
}

#[test]
fn only_the_holder_of_the_right_device_is_preempted() {
    let mut cluster = cluster(&[("a", "t4 h100")]);
    cluster.ask("small", 0, [model("t4")]).ask("big", 5, [model("h100")]).add(pod("idle", "cpu=1"));
    cluster.ask("hopeless", 10, [model("b200")]).expect_message("hopeless", "Preemption is not helpful");
    cluster.ask("p", 10, [model("h100")]).expect("small=a idle=a big=leaving p=nominated:a");
    cluster.restart().wait(60).expect("small=a idle=a p=a").expect_devices("p", "r0=a/gpu1");
}

#[test]
fn a_shared_claim_is_preempted_whole_or_not_at_all() {
    let mut cluster = cluster(&[("a", "t4")]);
    cluster.ask("x", 0, [gpus(1)]).add(user("y", "x").priority(5));
    cluster.ask("p", 3, [gpus(1)]).expect("x=a y=a p=waits");
    cluster.ask("q", 10, [gpus(1)]).expect("x=leaving y=leaving").wait(60).expect("q=a p=waits");
}

#[test]
fn a_nominee_holds_the_free_devices_that_it_needs_and_no_others() {
    let mut cluster = cluster(&[("a", "h100 h100 t4")]);
    cluster.ask("x", 0, [model("h100")]).ask("p", 10, [model("h100").with("count", 2)]);
    cluster.ask("thief", 5, [model("h100")]).ask("other", 5, [gpus(1)]);
    cluster.expect("p=nominated:a thief=waits other=a").expect_devices("other", "r0=a/gpu2");
    cluster.wait(60).expect("p=a thief=waits");
}

#[test]
fn two_members_of_a_gang_do_not_count_on_the_same_device() {
    let member = |name| templated(name).member("g", 2).priority(10);
    let mut cluster = cluster(&[("a", "t4")]);
    cluster.add(template()).add(templated("x")).add(member("g0")).add(member("g1"));
    cluster.wait(60).expect("x=a g0=waits g1=waits");
    cluster.add(node("b", "cpu=8")).add(slice("b", "t4")).wait(100).expect("x=gone");
    assert!(["g0", "g1"].iter().all(|member| raw::node_name(cluster.pod(member)).is_some()));
}

#[test]
fn nobody_is_evicted_for_a_claim_that_would_stay_allocated() {
    let mut cluster = cluster(&[("a", "t4")]);
    cluster.ask("x", 0, [gpus(1)]);
    let manual = cluster.0.store.get("ResourceClaim", "default/x").unwrap().clone();
    cluster.add(manual.with("metadata.finalizers", json!([]))).ask("p", 10, [gpus(1)]).expect("x=a p=waits");
}

#[test]
fn an_unused_claim_that_pins_its_pod_to_a_bad_node_is_allocated_afresh() {
    let mut cluster = cluster(&[("a", "t4"), ("b", "t4")]);
    cluster.ask("x", 0, [gpus(1)]).add(node("a", "cpu=8").cordoned());
    cluster
        .add(user("p", "x"))
        .expect("p=waits")
        .expect_message("p", "resourceclaim not available on the node");
    let unused = cluster.0.store.get("ResourceClaim", "default/x").unwrap().clone();
    cluster.0.store.remove("Pod", "default/x");
    cluster.add(unused.with("status.reservedFor", json!([])));
    cluster.wait(10).expect("p=b").expect_devices("x", "r0=b/gpu0");
}

#[test]
fn explain_says_that_a_pod_fits_once_its_stale_claim_is_deallocated() {
    let mut cluster = cluster(&[("a", "t4"), ("b", "t4")]);
    cluster.ask("x", 0, [gpus(1)]).add(node("a", "cpu=8").cordoned());
    let unused = cluster.0.store.get("ResourceClaim", "default/x").unwrap().clone();
    cluster.0.store.remove("Pod", "default/x");
    cluster.stage([unused.with("status.reservedFor", json!([])), user("p", "x")]);
    let (engine, now) = cluster.0.into_engine();
    let explanation =
        berth_core::explain::explain(engine, &berth_core::model::Key::new("default", "p"), now).unwrap();
    let is_on_b =
        matches!(&explanation.verdict, berth_core::explain::Verdict::Fits(landing) if landing.node == "b");
    assert!(is_on_b, "{explanation:#?}");
}

#[test]
fn an_allocation_in_doubt_keeps_its_devices_after_its_pod_has_gone() {
    let mut cluster = cluster(&[("a", "t4")]);
    let protected = claim("c", [gpus(1)])
        .with("metadata.finalizers", json!([berth_core::model::devices::ResourceClaim::FINALIZER]));
    cluster.add(protected).0.store.apply(user("p", "c"));
    while cluster.0.deliver() || cluster.0.step() {}
    let (id, write) = cluster.0.send().unwrap();
    assert!(matches!(write, Write::DeviceClaim(_)), "{write:?}");
    cluster.0.answer(id, &write, Outcome::Unknown("timed out".into()));
    cluster.delete("p").ask("q", 0, [gpus(1)]).expect("q=waits").wait(100).expect("q=a");
}

#[test]
fn an_allocation_that_was_never_sent_keeps_no_device() {
    let mut cluster = cluster(&[("a", "t4")]);
    let protected = claim("c", [gpus(1)])
        .with("metadata.finalizers", json!([berth_core::model::devices::ResourceClaim::FINALIZER]));
    cluster.add(protected).0.pause_writes(true);
    cluster.0.store.apply(user("p", "c"));
    while cluster.0.deliver() || cluster.0.step() {}
    cluster.0.store.remove("Pod", "default/p");
    cluster.0.deliver_all();
    cluster.0.pause_writes(false);
    cluster.ask("q", 0, [gpus(1)]).expect("q=a");
}

#[test]
fn late_lost_and_reordered_writes_never_give_a_device_twice() {
    for seed in 0..100 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut scenario = cluster(&[("a", "t4 t4"), ("b", "t4")]);
        let cluster = &mut scenario.add(template()).0;
        let (mut sent, mut unanswered) = (Vec::new(), Vec::new());
        for turn in 0..200 {
            match rng.random_range(0..20) {
                0 => cluster
                    .store
                    .apply(templated(&format!("p{turn}")).priority(rng.random_range(0..3)).grace(0)),
                1 => cluster.store.terminate(&format!("default/p{}", rng.random_range(0..=turn))),
                2..10 => _ = cluster.deliver(),
                10..13 => _ = cluster.step(),
                13..16 => sent.extend(cluster.send()),
                16 if !unanswered.is_empty() => _ = cluster.land(&unanswered.remove(0)),
                _ if sent.is_empty() => {}
                _ => {
                    let (id, write) = sent.swap_remove(rng.random_range(0..sent.len()));
                    let outcome = if matches!(write, Write::DeviceClaim(_)) && rng.random_bool(0.3) {
                        unanswered.push(write.clone());
                        Outcome::Unknown("timed out".into())
                    } else {
                        cluster.land(&write)
                    };
                    cluster.answer(id, &write, outcome);
                }
            }
        }
        for (id, write) in sent {
            let outcome = cluster.land(&write);
            cluster.answer(id, &write, outcome);
        }
        let pods: Vec<_> = scenario.wait(100).0.store.list("Pod").collect();
        let running = pods.iter().filter(|pod| raw::node_name(pod).is_some()).count();
        assert_eq!(running, pods.len().min(3), "seed {seed}");
    }
}

#[test]
fn the_checker_notices_each_fault_of_a_claim() {
    let mut cluster = cluster(&[("a", "t4")]);
    let pod = cluster.ask("p", 0, [gpus(1)]).pod("p").clone();
    let good = cluster.0.store.get("ResourceClaim", "default/p").unwrap();
    let edited = |path, value: Value| good.clone().with(path, value);
    let check = |name, claims: &[&Value]| {
        fault(&pod, &node(name, ""), claims, &[&slice("a", "t4")]).unwrap_or_default()
    };
    assert_eq!(check("a", &[good]), "");
    assert!(check("a", &[]).contains("does not exist"));
    assert!(check("a", &[&edited("status.allocation", Value::Null)]).contains("not allocated"));
    assert!(check("a", &[&edited("status.reservedFor", Value::Null)]).contains("not reserved"));
    assert!(check("b", &[&edited("status.allocation.nodeSelector", Value::Null)]).contains("reach"));
    assert!(check("a", &[good, &edited("metadata.name", "other".into())]).contains("twice"));
}

#[test]
fn nobody_is_evicted_while_a_departed_pods_devices_are_being_released() {
    let mut cluster = cluster(&[("a", "t4 t4")]);
    cluster.ask("done", 0, [gpus(1)]).ask("x", 0, [gpus(1)]).add(claim("c", [gpus(1)]));
    cluster.0.store.apply(user("p", "c").priority(5));
    cluster.0.store.remove("Pod", "default/done");
    // The engine hears of both pods, and not yet of the claim.
    assert!(cluster.0.deliver() && cluster.0.deliver() && cluster.0.step());
    let nominates = |(_, entry): &(_, Entry)| matches!(entry, Entry::Engine(EngineEvent::Preempting { .. }));
    assert!(!cluster.0.log.iter().any(nominates));
    cluster.wait(10).expect("x=a p=a");
}

#[test]
fn a_slice_that_completes_its_pool_frees_the_devices_of_other_nodes() {
    let part = |node| {
        slice(node, "t4").with("spec.pool", json!({"name": "both", "generation": 1, "resourceSliceCount": 2}))
    };
    let other = with_each_device(part("b"), "name", "gpu1");
    let mut cluster = Scenario::new([node("a", "cpu=8"), node("b", "cpu=8").cordoned(), class(), part("a")]);
    cluster.ask("p", 0, [gpus(1)]).expect("p=waits").add(other).wait(10).expect("p=a");
}

#[test]
fn the_victim_for_a_device_is_the_one_that_loses_least_on_any_node() {
    let mut cluster = cluster(&[("a", "t4 t4"), ("b", "t4 t4"), ("c", "t4 t4")]);
    for (name, count) in [("oldest", 2), ("old", 1), ("young", 1), ("youngest-but-large", 2)] {
        cluster.ask(name, 0, [gpus(count)]).wait(600);
    }
    cluster
        .ask("urgent", 10, [gpus(1)])
        .expect("oldest=a old=b young=leaving youngest-but-large=c urgent=nominated:b");
}
