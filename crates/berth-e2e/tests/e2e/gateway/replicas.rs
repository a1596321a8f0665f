//! Several gateways, of which all serve and one leads.

use super::{client::Crowd, site::*};
use crate::harness::*;

tests![
    the_hard_limit_holds_across_gateways_and_through_a_handover,
    the_leader_scales_on_a_followers_requests_and_its_loss_stops_none,
];

fn the_hard_limit_holds_across_gateways_and_through_a_handover() {
    let site = Site::new();
    site.fixed("web", 2, json!({HARD_LIMIT: "3"}));
    let pods = site.running("web", 2);
    let mut leader = site.gateway(json!({}));
    let follower = site.follower(json!({}));
    leader.reports("web", "ready_replicas", 2);
    let [crowd, staying] = [leader.port, follower.port].map(|port| Crowd::of(12, port, WEB));
    [&crowd, &staying].iter().for_each(|crowd| crowd.is_answered(150));
    let before = crowd.leaves();

    // The leader is told to stop while its requests hold all slots but one.
    let mut held = [(); 5].map(|()| leader.begin(WEB, "/wait"));
    eventually("they have their slots", || site.backends().arrivals("/wait").len() == 5);
    leader.berth.process.signal("TERM");
    follower.berth.reports("berth_gateway_leader", &[], 1.0);
    staying.is_answered(100);
    site.backends().let_go(5);
    held.iter_mut().for_each(|client| assert_eq!(client.reply().body, "done"));
    leader.exits_cleanly();

    staying.is_answered(100);
    assert_eq!(before + staying.leaves(), site.backends().arrivals("/work").len());
    for pod in pods {
        assert_eq!(site.backends().load(pod.name()).peak, 3);
    }
}

fn the_leader_scales_on_a_followers_requests_and_its_loss_stops_none() {
    let site = Site::new();
    let one_each = json!({"autoscaling.knative.dev/target": "1", "autoscaling.knative.dev/target-utilization-percentage": "100"});
    let web = site.cluster.create(site.deployment("web", 0, one_each));
    let (leader, follower) = (site.gateway(shortest_windows()), site.follower(shortest_windows()));

    // Neither gateway has enough requests for two replicas by itself.
    let mut first = leader.begin(WEB, "/stream");
    first.head();
    let mut waiting = follower.begin(WEB, "/stream");
    waiting.head();
    leader.reports("web", "ready_replicas", 2);
    follower.reports("web", "ready_replicas", 2);
    let mut last = follower.begin(WEB, "/stream");
    let pod = last.head().pod().to_owned();
    drop((first, waiting));
    assert_eq!(site.running("web", 1)[0].name(), pod);
    assert_eq!(site.replicas(&web), 1);

    let crowd = Crowd::of(1, follower.port, WEB);
    drop(leader);
    crowd.is_answered(20);
    follower.berth.reports("berth_gateway_leader", &[], 0.0);
    crowd.leaves();
}
