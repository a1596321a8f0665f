//! Host ports, inter-pod affinity and topology spread.

use serde_json::{Value, json};

use crate::{build::*, relations::*, scenario::Scenario};

fn zoned(name: &str, zone: &str) -> Value {
    node(name, "cpu=4").labels(&format!("{HOST}={name} zone={zone}"))
}

fn web(name: &str) -> Value {
    pod(name, "").labels("app=web")
}

#[test]
fn a_host_port_is_waited_for_or_preempted_for() {
    let http = |name| pod(name, "").listens(json!({"hostPort": 80}));
    let udp = pod("udp", "").listens(json!({"hostPort": 80, "protocol": "UDP"}));
    let mut cluster = Scenario::new([zoned("a", "x"), http("x").on("a"), udp, http("p")]);
    cluster
        .expect("udp=a")
        .expect_message("p", "1 node(s) didn't have free ports for the requested pod ports");
    cluster.delete("x").wait(30).expect("p=a");
    cluster.add(http("q").priority(1)).expect("p=leaving udp=a").wait(30).expect("q=a");
}

#[test]
fn affinity_waits_for_company_unless_the_pod_is_the_first() {
    let friend = || term("zone", "app=web");
    let mut cluster = Scenario::new([zoned("a", "x"), zoned("b", "y"), pod("p", "").near(friend())]);
    cluster.expect_message("p", "2 node(s) didn't match pod affinity rules");
    cluster.add(web("first").near(friend()).selects("zone=y")).expect("first=b p=b");
    cluster.add(web("second").near(friend()).selects("zone=x")).expect("second=waits");
}

#[test]
fn a_preemptor_keeps_the_pod_that_it_needs_beside_it() {
    let friend = pod("friend", "cpu=2").labels("app=web").priority(-1).on("a");
    let needy = |name, cpu| pod(name, cpu).priority(5).near(term(HOST, "app=web"));
    let mut cluster =
        Scenario::new([zoned("a", "x"), friend, pod("x", "cpu=2").on("a"), needy("big", "cpu=4")]);
    cluster.expect("big=waits x=a").add(needy("p", "cpu=2")).wait(30).expect("friend=a x=gone p=a");
}

#[test]
fn anti_affinity_holds_in_both_directions() {
    let loner = |name| pod(name, "").avoids(term("zone", "app=web"));
    let mut cluster = Scenario::new([zoned("a", "x"), zoned("b", "x"), web("x").on("a"), loner("p")]);
    cluster.expect_message("p", "2 node(s) didn't match pod anti-affinity rules");
    cluster.edit("x", |x| x.labels("")).edit("x", |x| x.priority(9)).add(web("q"));
    cluster.expect_message("q", "2 node(s) didn't satisfy existing pods anti-affinity rules");
    cluster.add(web("urgent").priority(1)).expect("p=leaving").wait(30).expect("p=gone");
}

#[test]
fn a_namespace_selector_follows_the_namespaces_labels() {
    let friend = term(HOST, "app=web").with("namespaceSelector.matchLabels", pairs("team=ml"));
    let abroad = web("x").with("metadata.namespace", "other").on("a");
    let mut cluster = Scenario::new([zoned("a", "x"), abroad, pod("p", "").near(friend)]);
    cluster.expect("p=waits").add(namespace("other", "team=ml")).wait(10).expect("p=a");
}

#[test]
fn a_nominee_counts_across_its_domain_but_is_no_company() {
    let nominee = pod("nominee", "cpu=4").labels("app=web").priority(5).selects(&format!("{HOST}=a"));
    let mut cluster = Scenario::new([zoned("a", "x"), zoned("b", "x"), pod("x", "cpu=4").on("a"), nominee]);
    cluster
        .add(pod("foe", "").avoids(term("zone", "app=web")))
        .add(pod("fan", "").near(term("zone", "app=web")));
    cluster.expect("nominee=nominated:a foe=waits fan=waits").wait(30).expect("nominee=a foe=waits fan=b");
}

#[test]
fn spread_waits_for_the_emptiest_domain_and_can_preempt() {
    let even = |name| web(name).spreads(spread("zone", "app=web"));
    let nodes = [zoned("a", "x"), zoned("b", "y").taint("t", "NoSchedule"), node("c", "cpu=4")];
    let mut cluster = Scenario::new(nodes.into_iter().chain([web("x").on("a"), even("p")]));
    cluster.expect_message("p", "1 node(s) didn't match pod topology spread constraints, ");
    cluster.expect_message("p", "spread constraints (missing required label)");
    cluster.add(web("y").on("b")).expect("p=a").edit("x", |x| x.priority(9));
    cluster.add(even("q").priority(1)).expect("p=leaving x=a").wait(30).expect("q=a");
}

#[test]
fn spread_policies_choose_what_is_counted() {
    let usual = || spread("zone", "app=web");
    let cases = [
        (usual(), "", "p=waits"),
        (usual().with("nodeTaintsPolicy", "Honor"), "", "p=a"),
        (usual().with("nodeTaintsPolicy", "Honor").with("minDomains", 2), "", "p=waits"),
        (usual(), "zone=x", "p=a"),
        (usual().with("nodeAffinityPolicy", "Ignore"), "zone=x", "p=waits"),
        (usual().with("matchLabelKeys", json!(["rev"])), "", "p=a"),
        (spread("zone", ""), "", "p=a"),
    ];
    for (constraint, selector, expected) in cases {
        let pod = pod("p", "").labels("app=web rev=2").selects(selector).spreads(constraint);
        let tainted = zoned("b", "y").taint("t", "NoSchedule");
        Scenario::new([zoned("a", "x"), tainted, web("x").on("a"), pod]).expect(expected);
    }
}

#[test]
fn a_group_does_not_start_away_from_its_nominee() {
    let member = |name, cpu| pod(name, cpu).labels("app=web").near(term("zone", "app=web"));
    let nominee = member("nominee", "cpu=4").priority(5).selects("zone=x");
    let mut cluster = Scenario::new([zoned("a", "x"), zoned("b", "y"), pod("x", "cpu=4").on("a"), nominee]);
    cluster.add(member("p", "cpu=1")).expect("p=waits").wait(30).expect("nominee=a p=waits");
}

#[test]
fn nobody_is_evicted_for_the_company_of_a_pod_that_is_leaving() {
    let mut cluster =
        Scenario::new([zoned("a", "x"), web("friend").on("a").leaving_at(600), pod("x", "cpu=4").on("a")]);
    cluster.add(pod("p", "cpu=1").priority(1).near(term(HOST, "app=web"))).expect("x=a p=waits");
}

#[test]
fn nobody_is_evicted_for_the_company_of_a_pod_that_is_leaving_another_node() {
    let needy = pod("p", "cpu=4").priority(5).selects(&format!("{HOST}=a")).near(term("zone", "app=web"));
    let pods = [web("friend").on("b").leaving_at(20), pod("x", "cpu=4").on("a"), needy];
    Scenario::new([zoned("a", "x"), zoned("b", "x")].into_iter().chain(pods)).expect("x=a p=waits");
}
