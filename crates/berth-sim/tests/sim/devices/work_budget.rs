//! A decision's budget of work. These clusters are too large for the checker.

use berth_core::{Config, EngineEvent};
use berth_sim::cluster::{Cluster, Entry};
use jiff::SignedDuration;

use super::*;

/// Runs a pod with this claim, and an urgent pod, on nodes of 16 devices that each have a UUID.
fn run(nodes: usize, claim: Value) -> Cluster {
    let mut cluster = Cluster::new(Config::default(), at(0));
    for name in (0..nodes).map(|number| format!("n{number}")) {
        let mut slice = slice(&name, &"h100 ".repeat(16));
        for (index, device) in raw::items_mut(&mut slice["spec"], "devices").enumerate() {
            raw::set(device, "attributes.uuid.string", format!("{name}-{index}"));
            raw::set(device, "attributes.pair.int", index / 2);
        }
        cluster.store.apply(node(&name, "cpu=8"));
        cluster.store.apply(slice);
    }
    for object in [class(), claim, user("p", "p"), pod("other", "cpu=1").created(1)] {
        cluster.store.apply(object);
    }
    cluster.settle();
    assert!(raw::node_name(&cluster.pod("default/other").unwrap()).is_some());
    cluster
}

fn times_over_budget(cluster: &Cluster) -> usize {
    cluster
        .log
        .iter()
        .filter(|(_, entry)| matches!(entry, Entry::Engine(EngineEvent::OverBudget { .. })))
        .count()
}

fn message(cluster: &Cluster) -> String {
    raw::condition(&cluster.pod("default/p").unwrap(), "PodScheduled")["message"].to_string()
}

/// A selector that takes much work, and reads this attribute.
fn costly(attribute: &str) -> Value {
    let ten = "[0,1,2,3,4,5,6,7,8,9]";
    let test = format!("device.attributes['{DRIVER}'].{attribute}.matches('^[a-z0-9-]{{1,100}}$')");
    claim("p", [gpus(1).with("selectors", cel(&format!("{ten}.all(x, {ten}.all(y, {test}))")))])
}

#[test]
fn devices_that_look_alike_to_a_selector_share_its_evaluation() {
    let cluster = run(40, costly("model"));
    assert!(raw::node_name(&cluster.pod("default/p").unwrap()).is_some(), "{}", message(&cluster));
}

#[test]
fn nodes_with_like_devices_share_a_search() {
    let mut requests = vec![gpus(2); 6];
    requests.push(gpus(3));
    let constraints = (0..7)
        .map(|index| json!({"requests": [format!("r{index}")], "matchAttribute": format!("{DRIVER}/pair")}));
    let cluster =
        run(40, claim("p", requests).with("spec.devices.constraints", Value::from_iter(constraints)));
    assert_eq!(times_over_budget(&cluster), 0);
    assert!(message(&cluster).starts_with("\"0/40 nodes are available: 40 "), "{}", message(&cluster));
}

#[test]
fn a_job_that_runs_out_says_so_and_is_not_woken_by_changes() {
    let mut cluster = run(40, costly("uuid"));
    assert!(message(&cluster).contains("used up its budget of work"), "{}", message(&cluster));
    cluster.store.apply(node("new", "cpu=8"));
    cluster.store.apply(slice("new", "t4"));
    cluster.run_for(SignedDuration::from_secs(9));
    assert_eq!(times_over_budget(&cluster), 1);
    // The verdicts of the first attempt are kept, so the second gets through.
    cluster.run_for(SignedDuration::from_secs(1));
    assert!(raw::node_name(&cluster.pod("default/p").unwrap()).is_some());
}
